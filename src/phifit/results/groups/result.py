"""`Groups`: fits by group, kept as arrays and fitted again one at a time on demand."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np

from phifit.data.groups import key_roles, spelling
from phifit.data.labels import label_of
from phifit.data.source import ColumnType
from phifit.display.displayable import Details
from phifit.display.formatting import count, counted
from phifit.display.plots.combine import side_by_side
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.space import Input
from phifit.display.summary import grids
from phifit.display.text.folding import folded_remark, unlisted
from phifit.display.text.outline import ListedColumn, Outline
from phifit.errors import DataError, PhifitError, suggestion
from phifit.inference.diagnostics.checks import LISTED_WITHIN
from phifit.inference.ranges import Ranges, sole_input
from phifit.notes import Note
from phifit.results.accessors import Asked, Columns
from phifit.results.fit import Fit
from phifit.results.fit_set import Checker, quick_checks
from phifit.results.groups.core import GroupCore, OwnRule
from phifit.results.groups.keys import Group
from phifit.results.groups.models import Stack
from phifit.results.notes import moments
from phifit.results.tables import frame, plain
from phifit.results.weights import weight_setting, weight_values
from phifit.warning import unwarned

#: The groups that a picture shows, and the terms that a summary shows.
SHOWN_GROUPS, SHOWN_TERMS = 8, 8
#: The groups that are checked unasked, each of which is fitted again for that.
CHECKED_GROUPS = 24


class Groups(GroupCore):
    """One fit per group. `result[key]` is that group's whole `Fit`, made again from the data.

    Attributes:
        by: The column that makes the groups, or a tuple of several.
        by_type: How it was read. `further_types` has that for the columns after the first.
        groups: Their keys, in order; tuples, if there are several columns.
        failed: The position of each group that has no fit, and why.
    """

    kind = "groups"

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
    def failures(self) -> dict[Group, Note]:
        """Why each group that has no fit has none, by key."""
        return {self.groups[position]: reason for position, reason in self.failed}

    @property
    def n(self) -> float:
        """The rows used in all groups."""
        return float(np.nansum(self.statistics["n"]))

    @property
    def ranges(self) -> Ranges:
        return {}

    def __getitem__(self, key: object) -> Fit:
        several = self.further_types and isinstance(key, tuple)
        label = spelling(tuple(map(_label, cast(tuple, key)))) if several else _label(key)
        if label not in (labels := self._key.position_of):
            advice = f'There is no group "{label}". {suggestion(label, labels, "groups")}'
            raise DataError("unknown_key", advice)
        return self._data().refit(labels[label])

    def stats(self) -> Any:
        """A row per group: `n`, `df_resid`, `objective`, `scale` and `r2` where they apply, and `failure`."""
        failures = [str(self.failures.get(key, "")) for key in self.groups]
        return frame(self._keyed(self.statistics | {"failure": failures}), self.pandas)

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
        dates = moments(notes := self.notes)
        estimates, *errors = grids(self.coef, self.se, dict(terms[:SHOWN_TERMS]), limit, cut, dates)
        listings = [estimates.headed(*keys, sizes), *(table.headed(*keys) for table in errors)]
        setting = [
            counted(self.n, "row"),
            f"{counted(len(self), 'group')} by {self.key_name}",
            *weight_setting(self.weight_rule),
        ]
        first = f" in the first {SHOWN_GROUPS} groups" * (len(self) - len(self.failed) > SHOWN_GROUPS)
        flagged = f"Flagged as outliers{first}" * self._is_quick
        return Outline(self.loss.title, self.formula or "", setting, listings, [], notes, flagged)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> PlotData:
        def one(key: Group) -> PlotData:
            if self.training is not None or outliers:
                return (self._just_checked.pop(key, None) or self._refitted(key)).plot_data(outliers)
            return self._member(self._key.position_of[spelling(key)], self._has_bands).plot_data(False)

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
        result._check_loaded(count)
        codec.require_same_inputs(stack.design for stack in result.stacks)
        return result

    def _interval(self, new: Any, asked: Asked) -> Columns:
        from phifit.results.groups.bands import interval

        return interval(self, new, asked)

    def _inverse(self, y: Any, asked: Asked) -> Columns:
        from phifit.results.groups.bands import inverse

        return inverse(self, y, asked)

    def _keyed(self, columns: dict[str, Any], repeats: int | list[int] = 1) -> dict[str, Any]:
        names = zip(self._key.headings, key_roles(len(self._key.types)), strict=True)
        headings = [role.replace("by", "group") if name in columns else name for name, role in names]
        rows = np.arange(len(self)).repeat(repeats).tolist()
        keys = [[column[at] for at in rows] for column in self._key.columns]
        return dict(zip(headings, keys, strict=True)) | columns

    @property
    def _is_quick(self) -> bool:
        return self.training is not None and self.training.rows.source.resident and self.n <= LISTED_WITHIN

    @cached_property
    def _just_checked(self) -> dict[Group, Fit]:
        """The first groups' fits, from their checks until their rows are listed or drawn."""
        return {}

    def _refitted(self, key: Group) -> Fit:
        """Without its warnings, which were given for all the groups when they were fitted."""
        with unwarned():
            return self[key]

    def _checked(self, checker: Checker, limit: int) -> tuple[Note, ...]:
        from phifit.results.groups.checks import summed_up

        keys, found = self._fitted_keys(), {}
        for at, key in enumerate(keys[:limit]):
            found[spelling(key)] = checker(fit := self._refitted(key))
            if at < SHOWN_GROUPS and self._is_quick:
                self._just_checked[key] = fit
        return summed_up(found, len(keys))

    def _fitted_keys(self) -> list[Group]:
        return [key for key in self.groups if key not in self.failures]


def _label(key: object) -> str:
    if isinstance(key, datetime):
        key = np.datetime64(key.astimezone(UTC).replace(tzinfo=None) if key.tzinfo else key)
    return label_of(key)
