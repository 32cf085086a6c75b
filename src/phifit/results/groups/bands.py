"""Intervals and inverse predictions for groups, from the arrays that they keep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import Chunk, Source
from phifit.data.weighting import WeightRule
from phifit.errors import DataError, OptionError
from phifit.expressions.weight_rule import rule_values
from phifit.inference.calibration.inputs import measured
from phifit.inference.calibration.inverse import Calibration, solve
from phifit.inference.intervals import Band, check_band
from phifit.inference.readings import is_readable
from phifit.inference.spread_curve import spread_df
from phifit.models.base import Model
from phifit.notes import Note, Option
from phifit.objective.problem import Loss
from phifit.results.groups.models import Stack, evaluate_groups, predict_groups
from phifit.results.new_rows import undoing
from phifit.warning import warn


@dataclass(frozen=True, eq=False)
class _MemberBand(Band):
    """The band of the one member of `stack`."""

    stack: Stack = field(kw_only=True)

    def curve(self, new: Any) -> Floats:
        return evaluate_groups([self.stack], 1, new, _first, errors=True)[:, :2].T


def _first(chunk: Chunk) -> Ints:
    return np.zeros(chunk.size, np.int64)


class GroupBands(NamedTuple):
    """`df` and `scale` have a value per group. `rules` has those of the groups that differ from `rule`."""

    loss: Loss
    stacks: Sequence[Stack]
    df: Floats
    scale: Floats | None
    rule: WeightRule | None
    rules: Mapping[int, WeightRule]

    def ends(
        self,
        source: Source,
        groups_of: Callable[[Chunk], Ints],
        new: Any,
        kind: str,
        level: float,
        weights: Any,
        sigma: Any,
    ) -> Floats:
        """Rows × (fit, lower, upper)."""
        self._check(kind, level)
        values = evaluate_groups(self.stacks, self.df.size, source, groups_of, errors=True)
        curve, groups = values[:, :2].T, values[:, 2].astype(np.int64)
        band = self._band(self.stacks[0], groups, kind, level)
        if not self.rules or self.rule is None:
            return band.around(curve, new, weights, sigma)
        df, own = self.df[groups], np.full(groups.size, np.nan)
        for rows in _rows_by_group(groups):
            if (rule := self.rules.get(groups[rows[0]])) is not None:
                own[rows] = rule_values(rule, {}, curve[0, rows]) if rule.is_auto else rule.typical
                if rule.curve is not None:
                    df[rows] = np.minimum(df[rows], spread_df(rule.curve, curve[0, rows]))
        if kind == "prediction" and sigma is None and (weights is None or isinstance(weights, Real)):
            if self.rule.is_auto:
                weights = own if weights is None else own * weights
            elif not is_readable(self.rule, band.model.design, new):
                text = "A new reading's sigma is not known, and was taken to be typical of its group."
                warn(Note("typical_sigma", text, " Give it with ", Option("sigma"), "."))
                sigma = own
        return replace(band, df=cast(float, df)).around(curve, new, weights, sigma)

    def inverse(
        self,
        extents: Mapping[str, Floats],
        y: Any,
        groups: Ints,
        kind: str | None,
        level: float,
        spread: tuple[Any, Any],
        at: Any,
        back: bool | str,
        extrapolate: bool,
    ) -> dict[str, Any]:
        """As `Fit.inverse_columns`, each y by the curve of its group."""
        values = measured(y, self.stacks[0].design, undoing(self.stacks[0].design, back))
        if groups.size not in (1, values.size):
            advice = f"by has {groups.size:,} keys for {values.size:,} readings. Give one, or one for each."
            raise DataError("unequal_lengths", advice)
        groups, stack_of = np.broadcast_to(groups, values.size), self._stack_of()
        unfitted, spare = np.array([group not in stack_of for group in groups.tolist()], bool), min(stack_of)
        # Readings without a curve go through another's as missing ones, and so come out in the same form.
        wanted, own = np.where(unfitted, np.nan, values), np.where(unfitted, spare, groups)
        found: dict[str, Any] = {}
        for rows in _rows_by_group(own) or [np.zeros(0, np.int64)]:
            group = int(own[rows[0]]) if rows.size else spare
            weights, sigma = (_of_readings(given, rows, own.size) for given in spread)
            held = (
                {k: _of_readings(x, rows, own.size) for k, x in at.items()} if isinstance(at, Mapping) else at
            )
            fit = self._calibration(stack_of[group], group, extents)
            undo = undoing(fit.design, back)
            words, columns = solve(fit, wanted[rows], kind, level, weights, sigma, held, undo, extrapolate)
            for name, column in columns.items():
                found.setdefault(name, np.empty(own.size, column.dtype))[rows] = column
        found["note"][unfitted] = "its group has no fit"
        found["note"][groups < 0] = "its group is missing"
        return words.table(found | {"y": values})

    def _stack_of(self) -> dict[int, Stack]:
        return {group: stack for stack in self.stacks for group in stack.members.tolist()}

    @property
    def _has_errors(self) -> bool:
        return any(stack.roots is not None and not stack.design.absorbed for stack in self.stacks)

    def _check(self, kind: str, level: float) -> None:
        check_band(self.loss, kind, level)
        if self.stacks[0].design.absorbed:
            fact = "The errors of absorbed effects are known only to each group's own fit."
            raise OptionError(
                "untestable",
                f"{fact} Fit that group alone, with ",
                Option("where"),
                "; or in Python use result[key].interval(new).",
            )
        if not self._has_errors:
            raise OptionError(
                "untestable",
                "These groups have no intervals: they were fitted with ",
                Option("se", "none", "se=None"),
                ", a penalty or a loss that gives none, or their file is from before those were saved. "
                "Fit them again without.",
            )

    def _band(self, stack: Stack, groups: Any, kind: str, level: float) -> _MemberBand:
        """With the degrees of freedom and the noise of one group, or of each row's."""
        known = self.rule is not None and self.rule.option == "sigma"
        noise = None if kind == "confidence" else 1.0 if known or self.scale is None else self.scale[groups]
        # Of its model, a band with a curve of its own asks only the design.
        return _MemberBand(
            cast(Model, stack), np.empty((0, 0)), level, self.df[groups], noise, self.rule, stack=stack
        )

    def _calibration(self, stack: Stack, group: int, extents: Mapping[str, Floats]) -> Calibration:
        checked, rule = stack.alone(group), self.rules.get(group, self.rule)
        stack = replace(checked, estimability=None)

        def band(kind: str, level: float) -> Band:
            self._check(kind, level)
            return replace(self._band(stack, group, kind, level), rule=rule)

        return Calibration(
            stack.design,
            {name: (float(ends[group, 0]), float(ends[group, 1])) for name, ends in extents.items()},
            partial(predict_groups, [stack], 1, groups_of=_first),
            None if checked.estimability is None else partial(predict_groups, [checked], 1, groups_of=_first),
            band,
            "prediction" if self.loss.has_scale else "confidence",
            self._has_errors,
            rule,
        )


def _rows_by_group(groups: Ints) -> list[Ints]:
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if order.size else []


def _of_readings(given: Any, rows: Ints, size: int) -> Any:
    """What is given for all the readings, or for each, for those at `rows`."""
    if not np.ndim(given):
        return given
    if len(given) != size:
        raise DataError(
            "unequal_lengths", f"There are {len(given):,} values for {size:,} readings. Give one for each."
        )
    return np.asarray(given)[rows]
