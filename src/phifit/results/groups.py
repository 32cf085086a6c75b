"""`Groups`: fits by group, kept as arrays and fitted again one at a time on demand."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.groups import key_columns, key_roles, spelling
from phifit.data.labels import label_of
from phifit.data.source import Chunk, ColumnType, Source
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.display.displayable import Details
from phifit.display.formatting import count, counted
from phifit.display.plots.combine import side_by_side
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.space import Input
from phifit.display.summary import grids
from phifit.display.text.folding import folded_remark, unlisted
from phifit.display.text.outline import ListedColumn, Outline
from phifit.errors import DataError, OptionError, PhifitError, PhifitWarning, suggestion
from phifit.inference.diagnostics.checks import LISTED_WITHIN
from phifit.inference.ranges import Ranges, sole_input
from phifit.notes import Note
from phifit.objective.problem import Loss
from phifit.results.fit import Fit
from phifit.results.fit_set import Checker, Coefficients, FitSet, quick_checks
from phifit.results.group_keys import Group, GroupKeys, groups_in
from phifit.results.group_models import Stack, by_stack, predict_groups
from phifit.results.group_rows import GroupRows
from phifit.results.new_rows import opened, undone
from phifit.results.own_rows import RowValues
from phifit.results.tables import frame, plain
from phifit.results.weights import weight_setting, weight_values

if TYPE_CHECKING:
    from phifit.results.group_bands import GroupBands

#: The groups that a picture shows, and the terms that a summary shows.
SHOWN_GROUPS, SHOWN_TERMS = 8, 8
#: The groups that are checked unasked, each of which is fitted again for that.
CHECKED_GROUPS = 24


class GroupTraining(NamedTuple):
    """`refit` fits the group at a position, which is cheap if the data is resident and not large."""

    refit: Callable[[int], Fit]
    rows: GroupRows


class OwnRule(NamedTuple):
    """The weight rule of the group at a position, with what its fit learnt of the spread."""

    group: int
    rule: WeightRule


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Groups(FitSet[Group]):
    """One fit per group. `result[key]` is that group's whole `Fit`, made again from the data.

    Attributes:
        by: The column that makes the groups, or a tuple of several.
        by_type: How it was read. `further_types` has that for the columns after the first.
        groups: Their keys, in order; tuples, if there are several columns.
        statistics: The columns of `stats`.
        failed: The position of each group that has no fit, and why.
    """

    kind = "groups"

    loss: Loss
    by: str | tuple[str, ...]
    by_type: ColumnType
    further_types: tuple[ColumnType, ...] = ()
    groups: tuple[Group, ...]
    stored: Coefficients
    statistics: dict[str, Floats]
    failed: tuple[tuple[int, Note], ...] = ()
    stacks: tuple[Stack, ...]
    rules: tuple[OwnRule, ...] = ()
    #: Groups × (least, greatest) for each numeric input, once the rows are gone.
    extents: dict[str, Floats] | None = None
    #: A loaded or unpickled result has none.
    training: GroupTraining | None = None

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """With what the checks say of the first groups, if it is quick to fit those again."""
        try:
            return self.fit_notes + (self._checked(quick_checks, CHECKED_GROUPS) if self._is_quick else ())
        except (PhifitError, OSError):
            # The data has changed or gone, as check() says.
            return self.fit_notes

    def check(self) -> tuple[Note, ...]:
        return self._checked(Fit.check, len(self))

    @property
    def key_name(self) -> str:
        return ", ".join(self._key.headings)

    @cached_property
    def coefficients(self) -> Coefficients:
        return self.stored

    @property
    def df(self) -> Floats:
        """The degrees of freedom of each group's tests; NaN where it has none."""
        return self.stored.df

    @cached_property
    def failures(self) -> dict[Group, Note]:
        """Why each group that has no fit has none, by key."""
        return {self.groups[position]: reason for position, reason in self.failed}

    @property
    def n(self) -> float:
        """The rows used in all groups."""
        return float(np.nansum(self.statistics["n"]))

    @property
    def learnt_design(self) -> Design:
        return self.stacks[0].design

    @property
    def input_types(self) -> Mapping[str, ColumnType]:
        return self._key.beside(self.learnt_design)

    @property
    def ranges(self) -> Ranges:
        return {}

    def keys(self) -> tuple[Group, ...]:
        return self.groups

    def __getitem__(self, key: object) -> Fit:
        several = self.further_types and isinstance(key, tuple)
        label = spelling(tuple(map(_label, cast(tuple, key)))) if several else _label(key)
        labels = self._key.labels
        if label not in labels:
            advice = f'There is no group "{label}". {suggestion(label, labels, "groups")}'
            raise DataError("unknown_key", advice)
        return self._data().refit(labels.index(label))

    def stats(self) -> Any:
        """A row per group: `n`, `df_resid`, `objective`, `scale` and `r2` where they apply, and `failure`."""
        failures = [str(self.failures.get(key, "")) for key in self.groups]
        return frame(self._keyed(self.statistics | {"failure": failures}), self.pandas)

    def predict(self, new: Any, by: Any = None, *, unseen: str = "error", back: bool | str = False) -> Floats:
        """Each row's prediction by its own group's fit; NaN where that failed or an input is missing.

        The groups are read from `new`, unless `by` gives their values or other columns.
        """
        self._index(new, by)
        rows = self._opened(new, by, unseen)
        return self._undone(back, new, predict_groups(self.stacks, len(self), *rows), *rows)

    def interval(self, new: Any, *given: Any, by: Any = None, **options: Any) -> Any:
        """As `Fit.interval`, each row by its own group's fit. `by` is as in `predict`."""
        index = self._index(new, by, **_spread(given, options))
        return frame(self.interval_columns(new, *given, by=by, **options), self.pandas, index)

    def interval_columns(
        self,
        new: Any,
        kind: str = "confidence",
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        by: Any = None,
        unseen: str = "error",
        back: bool | str = False,
    ) -> dict[str, Any]:
        rows = self._opened(new, by, unseen)
        ends = self._bands.ends(*rows, new, kind, level, weights, sigma)
        return self._ends(self._undone(back, new, ends, *rows))

    def inverse(self, y: Any, *given: Any, by: Any = None, **options: Any) -> Any:
        """As `Fit.inverse`, each y by its own group's curve and within that group's range.

        `by` is one key for all the readings, or holds a key for each.
        """
        keys = key_columns(by) if self.further_types else [by]
        beside = dict(zip(key_roles(len(keys)), keys, strict=True)) | _spread(given, options)
        index = self._index_of_readings(y, options.get("at"), **beside)
        return frame(self.inverse_columns(y, *given, by=by, **options), self.pandas, index)

    def inverse_columns(
        self,
        y: Any,
        kind: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        by: Any = None,
        at: Mapping[str, Any] | None = None,
        back: bool | str = False,
        extrapolate: bool = False,
    ) -> dict[str, Any]:
        if by is None:
            raise OptionError("no_groups", "Say which group each reading is in: inverse(y, by=keys).")
        one = isinstance(by, tuple) and not np.ndim(by[0]) if self.further_types else not np.ndim(by)
        groups, spread = self._key.positions([by] if one else by), (weights, sigma)
        return self._bands.inverse(self._extents, y, groups, kind, level, spread, at, back, extrapolate)

    def to_dict(self) -> dict[str, Any]:
        """The fits as strict JSON values, keyed by group, as `--json` prints them."""

        def by_group(values: Sequence[object]) -> dict[str, object]:
            return dict(zip(self._key.labels, values, strict=True))

        coef, se = (
            None if v is None else by_group([dict(zip(self.names, row, strict=True)) for row in v.tolist()])
            for v in (self.coef, self.se)
        )
        head = {"formula": self.formula, "loss": self.loss.name, "by": self.by, "coef": coef, "se": se}
        body = {"scale": None} | {name: by_group(values.tolist()) for name, values in self.statistics.items()}
        failures = {spelling(key): reason for key, reason in self.failures.items()}
        return plain(
            head | weight_values(self.weight_rule) | body | {"failures": failures, "notes": self.notes}
        )

    def outline(self, limit: int) -> Outline:
        """A row per group and a column per term."""
        designs = [stack.design for stack in self.stacks]
        hidden = set().union(*(unlisted(design, SHOWN_TERMS) for design in designs))
        terms = [(at, name) for at, name in enumerate(self.names) if name not in hidden]
        cut = f" of the first {SHOWN_TERMS} of {len(terms):,} terms" if len(terms) > SHOWN_TERMS else ""
        cut += folded_remark(designs, SHOWN_TERMS)
        keys = [
            ListedColumn(name, list(map(str, column[:limit])), text=True)
            for name, column in zip(self._key.headings, self._key.columns, strict=True)
        ]
        sizes = ListedColumn("rows", [count(n) for n in np.nan_to_num(self.statistics["n"][:limit])])
        estimates, *errors = grids(self.coef, self.se, dict(terms[:SHOWN_TERMS]), limit, cut)
        listings = [estimates.headed(*keys, sizes), *(table.headed(*keys) for table in errors)]
        setting = [
            counted(self.n, "row"),
            f"{counted(len(self), 'group')} by {self.key_name}",
            *weight_setting(self.weight_rule),
        ]
        first = f" in the first {SHOWN_GROUPS} groups" * (len(self) - len(self.failed) > SHOWN_GROUPS)
        flagged = f"Flagged as outliers{first}" * self._is_quick
        return Outline(self.loss.title, self.formula or "", setting, listings, [], self.notes, flagged)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> PlotData:
        def one(key: Group) -> PlotData:
            if self.training is not None or outliers:
                return self._refitted(key).plot_data(outliers)
            at = self.groups.index(key)
            design = next(stack.design for stack in self.stacks if at in stack.members)
            predict = partial(self._predict_as, at)
            return PlotData.of(design, self.loss.title, self.formula, [self.loss.label], predict)

        fitted = self._fitted_keys()
        remark = f"the first {SHOWN_GROUPS} of {len(fitted):,} groups" if len(fitted) > SHOWN_GROUPS else ""
        each = {spelling(key): one(key) for key in fitted[:SHOWN_GROUPS]}
        return replace(side_by_side(each, self.key_name), remark=remark)

    def details(self) -> Details:
        key = Input(self.key_name, "label", self._key.labels)
        return Details((self.kind, "", ""), flags=True, by_key=(key, self.columns))

    def detached(self) -> Self:
        extents = self.extents
        if self.training and (self.training.rows.source.resident or sole_input(self.learnt_design)):
            with suppress(PhifitError, OSError):  # The data has changed or gone, as inverse() will say.
                extents = self._extents
        return replace(self, fit_notes=self.notes, extents=extents, training=None)

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require, require_shape

        result = codec.restored(
            cls,
            record,
            stacks=codec.each(Stack.from_record),
            further_types=codec.each(partial(codec.restored, ColumnType)),
            rules=codec.each(partial(codec.restored, OwnRule)),
        )
        count = len(result)
        require(len(set(result.groups)) == count, "a group is listed twice")
        widths = {len(key) if isinstance(key, tuple) else None for key in (result.by, *result.groups)}
        width = len(result.further_types) + 1 if result.further_types else None
        require(widths == {width}, "the keys do not match by")
        require(len(result._key.types) == len(result.further_types) + 1, "by names a column twice")
        for column in result._key.columns:
            require(len(set(map(type, column))) == 1, "the groups' keys are of different kinds")
        for name, ends in (result.extents or {}).items():
            require_shape(ends, name, count, 2)
        require(all(0 <= position < count for position, _ in result.failed), "a failed group does not exist")
        require(all(stack.members[-1] < count for stack in result.stacks), "a model's group does not exist")
        require("n" in result.statistics, "the groups' stats have no n")
        for name, values in (result.statistics | {"df": result.df}).items():
            require_shape(values, name, count)
        for name, table in ("coef", result.coef), ("se", result.se), ("term_df", result.stored.term_df):
            require_shape(table, name, count, len(result.names))
        codec.require_same_inputs(stack.design for stack in result.stacks)
        return result

    @cached_property
    def _key(self) -> GroupKeys:
        names = [self.by] if isinstance(self.by, str) else self.by
        return GroupKeys(dict(zip(names, (self.by_type, *self.further_types), strict=True)), self.groups)

    @cached_property
    def _extents(self) -> dict[str, Floats]:
        return self.training.rows.extents(self.stacks) if self.training else self.extents or {}

    @property
    def _bands(self) -> "GroupBands":
        from phifit.results.group_bands import GroupBands

        scale = self.statistics.get("scale")
        return GroupBands(self.loss, self.stacks, self.df, scale, self.weight_rule, dict(self.rules))

    def _data(self) -> GroupTraining:
        if self.training is None:
            raise DataError(
                "no_rows",
                "These fits were loaded or unpickled, so they no longer have their rows. Use table(), "
                "predict(), interval() and inverse(), or fit them again.",
            )
        return self.training

    def _row_values(self, residuals: bool) -> RowValues:
        return self._data().rows.values(self.stacks, residuals)

    def _opened(self, new: Any, by: Any, unseen: str) -> tuple[Source, Callable[[Chunk], Ints]]:
        source, groups_of = self._key.open(self.learnt_design, new, by, unseen == "nan")
        return opened(self.learnt_design, source, unseen), groups_of

    def _undone(
        self, back: bool | str, new: Any, values: Floats, source: Source, groups_of: Callable[[Chunk], Ints]
    ) -> Floats:
        """Each group has its own left side where that learns from the data, as `scale(y)` does."""
        if back is False or len({stack.design.outcome for stack in self.stacks}) == 1:
            return undone(self.learnt_design, back, new, values, values.ndim > 1)
        for stack, rows in by_stack(self.stacks, len(self), groups_in(source, groups_of)):
            values[rows] = undone(stack.design, back, new, values[rows], values.ndim > 1, rows)
        return values

    def _index(self, new: Any, by: Any, **beside: Any) -> Any:
        columns = key_columns(by) if self.further_types else [by]
        return self._index_of(
            new, *self._key.types, **dict(zip(key_roles(len(columns)), columns, strict=True)), **beside
        )

    def _keyed(self, columns: dict[str, Any], repeats: int | list[int] = 1) -> dict[str, Any]:
        names = zip(self._key.headings, key_roles(len(self._key.types)), strict=True)
        headings = [role.replace("by", "group") if name in columns else name for name, role in names]
        rows = np.arange(len(self)).repeat(repeats).tolist()
        keys = [[column[at] for at in rows] for column in self._key.columns]
        return dict(zip(headings, keys, strict=True)) | columns

    @property
    def _is_quick(self) -> bool:
        return self.training is not None and self.training.rows.source.resident and self.n <= LISTED_WITHIN

    def _refitted(self, key: Group) -> Fit:
        """Without its warnings, which were given for all the groups when they were fitted."""
        with warnings.catch_warnings(action="ignore", category=PhifitWarning):
            return self[key]

    def _checked(self, checker: Checker, limit: int) -> tuple[Note, ...]:
        from phifit.results.group_checks import summed_up

        keys = self._fitted_keys()
        return summed_up({spelling(key): checker(self._refitted(key)) for key in keys[:limit]}, len(keys))

    def _fitted_keys(self) -> list[Group]:
        return [key for key in self.groups if key not in self.failures]

    def _predict_as(self, position: int, new: Source) -> Floats:
        return predict_groups(self.stacks, len(self), new, lambda chunk: np.full(chunk.size, position))


def _label(key: object) -> str:
    if isinstance(key, datetime):
        key = np.datetime64(key.astimezone(UTC).replace(tzinfo=None) if key.tzinfo else key)
    return label_of(key)


def _spread(given: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`weights` and `sigma`, which follow the kind and the level."""
    return {name: options.get(name) for name in ("weights", "sigma")} | dict(
        zip(("weights", "sigma"), given[2:], strict=False)
    )
