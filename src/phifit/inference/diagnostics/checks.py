"""What can be learnt about a fit from its rows, each part worked out once and only when it is asked for."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from phifit.errors import PhifitError, quoted
from phifit.inference.covariance import is_exact, why_irregular
from phifit.inference.diagnostics.collinearity import nearly_collinear
from phifit.inference.diagnostics.per_row import is_ordinary
from phifit.inference.diagnostics.residuals import Residuals, survey_residuals
from phifit.inference.diagnostics.statistics import (
    Statistics,
    explained_share,
    likelihood,
    ordinary_statistics,
    residual_statistics,
)
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem

#: Rows × (columns + 8)² that a summary may spend unasked: about half a second.
QUICK_WORK = 3e9
#: Unequal spread is noted if it is this unlikely by chance, and the variance varies by this share of itself.
SPREAD_P_VALUE, SPREAD_VARIATION = 1e-3, 0.2
#: What reading the data again can raise once it has been changed, moved or deleted.
UNREADABLE = PhifitError, OSError
#: The errors that assume one spread for all rows, and what to use where that fails.
_EQUAL_SPREAD = {"classical": "HC3", "rlm": "bootstrap"}

_CHANGED = Note(
    "data_changed",
    "The data has changed since the fit. The fit stands, but its rows can no longer be checked.",
)
_UNCHECKED = Note(
    "unchecked",
    "The rows were not checked for unequal spread or influence, as that takes another pass over the data. "
    "Call stats() to make it.",
)


class Checks:
    """The statistics and the diagnostic notes of one fit."""

    def __init__(
        self, problem: Problem, estimate: Estimate, model: LinearModel, errors: Covariance | None
    ) -> None:
        self.problem, self.estimate, self.model, self.errors = problem, estimate, model, errors
        self.rows, self.loss = problem.rows, problem.loss
        self.ordinary = is_ordinary(problem, estimate) and estimate.factor is not None
        self.each = [estimate.response(k) for k in range(self.rows.responses)]

    @property
    def is_quick(self) -> bool:
        """Whether a few more sweeps take no time to speak of."""
        rows = self.rows
        work = (
            rows.totals.size * (rows.basis.design.dense_width + 8) ** 2 * rows.responses + 8 * rows.width**3
        )
        return rows.source.resident and work <= QUICK_WORK

    def statistics(self, quick: bool) -> Statistics:
        """With `quick`, only those that are known already or can be had quickly."""
        if not quick or "_swept" in self.__dict__:
            return self._free | self._swept
        try:
            return self._free | self._swept if self.is_quick else self._free
        except UNREADABLE:
            return self._free

    def notes(self) -> tuple[Note, ...]:
        """What the columns and the residuals give cause to say."""
        regular = not why_irregular(self.loss, self.problem.penalised) and self.estimate.solution.converged
        columns = self._column_notes if regular else ()
        if not self.is_quick:
            known = "_residuals" in self.__dict__
            return (*columns, *(self._row_notes if known else (_UNCHECKED,) if self.ordinary else ()))
        try:
            self.rows.check()
            return (*columns, *(self._row_notes if regular else ()))
        except UNREADABLE:
            return (*columns, *self.__dict__.get("_row_notes", ()), _CHANGED)

    @cached_property
    def _free(self) -> Statistics:
        if not self.ordinary:
            return {}
        each = [
            ordinary_statistics(self.rows, self.estimate, self.errors, k) for k in range(self.rows.responses)
        ]
        return _stacked(each) | (self._likelihood() if self.rows.weighting.weights is None else {})

    @cached_property
    def _swept(self) -> Statistics:
        if self.ordinary:
            each = [{} if found is None else residual_statistics(found) for found in self._residuals]
            return self._likelihood() | _stacked(each)
        return explained_share(self.problem, self.estimate)

    def _likelihood(self) -> Statistics:
        assert self.estimate.factor is not None
        rank = self.estimate.factor.rank
        return _stacked([likelihood(self.rows, one.objective, rank) for one in self.each])

    @cached_property
    def _residuals(self) -> list[Residuals | None]:
        factor = self.estimate.factor
        assert factor is not None
        return [
            survey_residuals(self.rows, self.loss, factor, one.coef, one.scale, k)
            if one.scale
            and one.scale > 0
            and factor.rank
            and not (self.ordinary and is_exact(factor, one.objective, k))
            else None
            for k, one in enumerate(self.each)
        ]

    @cached_property
    def _column_notes(self) -> tuple[Note, ...]:
        factor = self.estimate.factor
        if (
            factor is None
            or self.rows.width**3 > QUICK_WORK
            or not (found := nearly_collinear(self.model, factor))
        ):
            return ()
        text = (
            f"Nearly collinear: {quoted(found)} (variance inflation up to {max(found.values()):.3g}). Their "
            "separate effects are poorly determined, though predictions within the data are not harmed."
        )
        return (Note("nearly_collinear", text, terms=list(found)),)

    @cached_property
    def _row_notes(self) -> tuple[Note, ...]:
        notes: list[Note] = []
        method = None if self.errors is None or self.errors.root is None else self.errors.method
        if self.ordinary or (method in _EQUAL_SPREAD and not self.rows.weighting.cluster):
            for response, found in enumerate(self._residuals):
                prefix = f"Response {response}: " if self.rows.responses > 1 else ""
                notes += [Note(one.code, prefix, one, **one.fields) for one in _residual_notes(found, method)]
        if self.loss.convex and self.loss.bounded_score:
            from phifit.inference.diagnostics.bad_leverage import bad_leverage_notes

            notes += bad_leverage_notes(self.problem, self.estimate)
        return tuple(notes)


def _residual_notes(found: Residuals | None, method: str | None) -> Iterator[Note]:
    if found is None:
        return
    spread, remedy = found.spread, _EQUAL_SPREAD.get(method or "")
    if remedy and spread and spread.p_value < SPREAD_P_VALUE and spread.variation > SPREAD_VARIATION:
        chance = f"p = {spread.p_value:.1g}" if spread.p_value > 1e-16 else "p < 1e-16"
        text = (
            f"The spread of the residuals changes with the inputs (Breusch-Pagan {chance}), so the standard "
            "errors may mislead. Use "
        )
        yield Note("unequal_spread", text, Option("se", remedy), ", or weights.", p_value=spread.p_value)
    if found.influential:
        places = ", ".join(f"{place} (Cook's distance {size:.3g})" for size, place in found.influential)
        text = f"Far from the fit and pulling on it strongly: {places}. Compare with "
        yield Note("influential_rows", text, Option("loss", "mm"), ".")


def _stacked(each: list[Statistics]) -> Statistics:
    """One response's statistics as they are, or several responses' as arrays."""
    if len(each) == 1:
        return each[0]
    names = dict.fromkeys(name for one in each for name in one)
    return {name: np.array([one.get(name, np.nan) for one in each], float) for name in names}
