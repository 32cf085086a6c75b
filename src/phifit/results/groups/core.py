"""What `Groups` holds, its predictions, and each group's model as that is made from its arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.groups import spelling
from phifit.data.source import Chunk, ColumnType, Source
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.notes import Note
from phifit.objective.estimate import Solution
from phifit.results.fit import Fit
from phifit.results.fit.core import Stored
from phifit.results.groups.keys import Group, GroupKeys, groups_in
from phifit.results.groups.models import Stack, by_stack, evaluate_groups
from phifit.results.groups.rows import GroupRows
from phifit.results.new_rows import opened, undone
from phifit.results.own_rows import RowValues
from phifit.results.stored_set import StoredSet


class GroupTraining(NamedTuple):
    """`refit` fits the group at a position, which is cheap if the data is resident and not large."""

    refit: Callable[[int], Fit]
    rows: GroupRows


class OwnRule(NamedTuple):
    """The weight rule of the group at a position, with what its fit learnt of the spread."""

    group: int
    rule: WeightRule


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupCore(StoredSet[Group]):
    """The part of `Groups` that needs no group's whole fit."""

    by: str | tuple[str, ...]
    by_type: ColumnType
    further_types: tuple[ColumnType, ...] = ()
    groups: tuple[Group, ...]
    failed: tuple[tuple[int, Note], ...] = ()
    stacks: tuple[Stack, ...]
    rules: tuple[OwnRule, ...] = ()
    #: Groups × (least, greatest) for each numeric input, once the rows are gone.
    extents: dict[str, Floats] | None = None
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

    @property
    def group_columns(self) -> tuple[str, ...]:
        return (self.by,) if isinstance(self.by, str) else self.by

    def keys(self) -> tuple[Group, ...]:
        return self.groups

    def predict(self, new: Any, by: Any = None, *, unseen: str = "error", back: bool | str = False) -> Floats:
        """Each row's prediction by its own group's fit; NaN where that failed or an input is missing.

        The groups are read from `new`, unless `by` gives their values or other columns.
        """
        self._index_of(new, by)
        values = evaluate_groups(self.stacks, len(self), *(rows := self._opened(new, by, unseen)), False)
        return self._undone(back, new, values[:, 0].copy(), *rows)

    @cached_property
    def _key(self) -> GroupKeys:
        types = zip(self.group_columns, (self.by_type, *self.further_types), strict=True)
        return GroupKeys(dict(types), self.groups)

    @cached_property
    def _extents(self) -> dict[str, Floats]:
        return self.training.rows.extents(self.stacks) if self.training else self.extents or {}

    @cached_property
    def _stack_of(self) -> dict[int, Stack]:
        return {group: stack for stack in self.stacks for group in stack.members.tolist()}

    @cached_property
    def _rule_of(self) -> dict[int, WeightRule]:
        return dict(self.rules)

    @cached_property
    def _has_errors(self) -> bool:
        return any(stack.roots is not None for stack in self.stacks)

    @cached_property
    def _has_bands(self) -> bool:
        return any(stack.roots is not None and not stack.design.absorbed for stack in self.stacks)

    def _member(self, group: int, errors: bool) -> Fit:
        """The group at a position as a fit without rows: its model, any `errors`, its spread and its ranges.

        How it was penalised and solved is not kept, so this serves for what follows from those alone.
        """
        stack, rule = self._stack_of[group], self._rule_of.get(group, self.weight_rule)
        known = {name: float(values[group]) for name, values in self.statistics.items()}
        n, objective, scale = known["n"], known.get("objective", np.nan), known.get("scale")
        own = dict(zip(self.names, self.coef[group], strict=True))
        coef = np.array([own.get(name, np.nan) for name in stack.design.names])
        spread = np.nan_to_num(objective / n if scale is None else scale)
        model, covariance = stack.model_of(group, coef, spread)
        ranges = {name: (float(x[group, 0]), float(x[group, 1])) for name, x in self._extents.items()}
        return Fit(
            formula=self.formula,
            weight_rule=rule,
            weighted=rule is not None,
            model=model,
            loss=self.loss,
            objective=objective,
            scale=scale,
            n=n,
            df_resid=known.get("df_resid", np.nan),
            solution=Solution("", 0, np.nan),
            errors=replace(covariance, df=self.df[group]) if errors else None,
            stored=Stored({}, (), ranges),
        )

    def _model_of(self, key: Group) -> Fit:
        at = self._key.position_of[spelling(key)]
        return self[key] if self.training else self._member(at, self._has_errors)

    def _covariances(self) -> tuple[Design, Callable[[tuple[str, ...]], Floats]]:
        return max((stack.design for stack in self.stacks), key=lambda one: len(one.names)), self._roots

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
