"""What `Groups` holds, and the values that it gives row by row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.groups import key_columns, key_roles
from phifit.data.source import Chunk, ColumnType, Source
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import DataError, OptionError
from phifit.notes import Note
from phifit.objective.problem import Loss
from phifit.results.fit import Fit
from phifit.results.fit_set import Coefficients, FitSet
from phifit.results.groups.keys import Group, GroupKeys, groups_in
from phifit.results.groups.models import Stack, by_stack, predict_groups
from phifit.results.groups.rows import GroupRows
from phifit.results.new_rows import opened, undone
from phifit.results.own_rows import RowValues
from phifit.results.tables import frame

if TYPE_CHECKING:
    from phifit.results.groups.bands import GroupBands


class GroupTraining(NamedTuple):
    """`refit` fits the group at a position, which is cheap if the data is resident and not large."""

    refit: Callable[[int], Fit]
    rows: GroupRows


class OwnRule(NamedTuple):
    """The weight rule of the group at a position, with what its fit learnt of the spread."""

    group: int
    rule: WeightRule


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupCore(FitSet[Group]):
    """The part of `Groups` that needs no group's whole fit."""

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

    @property
    def df(self) -> Floats:
        """The degrees of freedom of each group's tests; NaN where it has none."""
        return self.stored.df

    @property
    def learnt_design(self) -> Design:
        return self.stacks[0].design

    @property
    def input_types(self) -> Mapping[str, ColumnType]:
        return self._key.beside(self.learnt_design)

    def keys(self) -> tuple[Group, ...]:
        return self.groups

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

    @cached_property
    def _key(self) -> GroupKeys:
        names = [self.by] if isinstance(self.by, str) else self.by
        return GroupKeys(dict(zip(names, (self.by_type, *self.further_types), strict=True)), self.groups)

    @cached_property
    def _extents(self) -> dict[str, Floats]:
        return self.training.rows.extents(self.stacks) if self.training else self.extents or {}

    @property
    def _bands(self) -> "GroupBands":
        from phifit.results.groups.bands import GroupBands

        scale = self.statistics.get("scale")
        return GroupBands(self.loss, self.stacks, self.df, scale, self.weight_rule, dict(self.rules))

    def _data(self) -> GroupTraining:
        if self.training is None:
            raise DataError(
                "no_rows",
                "These fits were loaded or unpickled, so they no longer have their rows. Fit them again for "
                "this; their table, predictions, intervals and inverses need no rows.",
            )
        return self.training

    def _estimates(self, quantities: Mapping[str, str], level: float) -> dict[str, Any]:
        """From what is stored, but for an equation whose rows are at hand: its own fit has profile limits."""
        from phifit.results.derived import stored_estimates

        design = max((stack.design for stack in self.stacks), key=lambda one: len(one.names))
        quick = design.linear or self.training is None
        if quick and (table := stored_estimates(quantities, level, design, self.stored, self._roots)):
            return self._keyed(table, len(quantities))
        return super()._estimates(quantities, level)

    def _roots(self, names: tuple[str, ...]) -> Floats:
        roots = np.zeros((len(self), len(names), max(stack.slopes.shape[1] for stack in self.stacks)))
        for stack in self.stacks:
            own = np.nan if stack.roots is None else stack.user_roots(names)
            roots[stack.members, :, : stack.slopes.shape[1]] = own
        return roots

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


def _spread(given: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`weights` and `sigma`, which follow the kind and the level."""
    return {name: options.get(name) for name in ("weights", "sigma")} | dict(
        zip(("weights", "sigma"), given[2:], strict=False)
    )
