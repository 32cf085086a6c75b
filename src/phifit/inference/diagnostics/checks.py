"""What can be learnt about a fit from its rows, each part worked out once and only when it is asked for."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from phifit.errors import PhifitError, quoted
from phifit.inference.diagnostics.collinearity import nearly_collinear
from phifit.inference.diagnostics.per_row import is_ordinary, marked_sums, require_one_response
from phifit.inference.diagnostics.residuals import residual_tests
from phifit.inference.diagnostics.statistics import (
    Statistics,
    explained_share,
    likelihood,
    ordinary_statistics,
    residual_statistics,
)
from phifit.inference.errors.covariance import is_exact, why_irregular
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem

if TYPE_CHECKING:
    from phifit.inference.diagnostics.outliers import OutlierRule
    from phifit.inference.diagnostics.review import Review

#: Rows × (columns + 8)² that a summary may spend unasked: about half a second.
QUICK_WORK = 3e9
#: What the checks of one response cost in those units, however few its rows.
LEAST_WORK = 3e7
#: Finding outliers takes a robust fit, which costs rows · terms². Past these, it must be asked for.
OUTLIER_ROWS, OUTLIER_WORK = 1_000_000, 5e7
#: Listing flagged rows takes a sweep, which printing should not wait for on more rows than this.
LISTED_WITHIN = 500_000
#: What reading the data again can raise once it has been changed, moved or deleted.
UNREADABLE = PhifitError, OSError

_CHANGED = Note(
    "data_changed",
    "The data has changed since the fit. The fit stands, but its rows can no longer be checked.",
)
_UNCHECKED = Note(
    "unchecked",
    "The rows were not checked for shape, spread, serial correlation or outliers, as that takes another pass "
    "over the data. Use ",
    Option("check", text="check()"),
    " to make it.",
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
        each = max(rows.totals.size * (rows.basis.design.dense_width + 8) ** 2, LEAST_WORK)
        return rows.source.resident and each * rows.responses + 8 * rows.width**3 <= QUICK_WORK

    @property
    def is_listable(self) -> bool:
        return self.rows.totals.size <= LISTED_WITHIN

    @property
    def flags_are_cheap(self) -> bool:
        """Whether outliers are looked for unasked. A fit that is not convex has made the search itself."""
        size, squares = self.rows.totals.size, self.rows.width**2
        return not self.loss.convex or (size <= OUTLIER_ROWS and size * squares <= OUTLIER_WORK)

    @cached_property
    def outlier_rule(self) -> "OutlierRule":
        from phifit.inference.diagnostics.outliers import outlier_rule

        require_one_response(self.problem)
        if self.model.design.absorbed:
            from phifit.inference.diagnostics.level_outliers import level_rule

            return level_rule(self.problem, self.estimate)
        return outlier_rule(self.problem, self.estimate)

    def statistics(self, quick: bool, tests: bool = True) -> Statistics:
        """With `quick`, only those that can be had quickly. The `tests` of the residuals take more sweeps."""
        try:
            if not quick or self.is_quick or "_swept" in self.__dict__:
                return self._free | self._swept | (self._tests if tests else {})
        except UNREADABLE:
            if not quick:
                raise
        return self._free

    def marks(self, quick: bool = False) -> tuple[float, ...]:
        """A shift, and sums of w, w·|y − shift| and w·(y − shift) with a random factor for each position.

        They change with the rows, y or the weights, but not with the design. With `quick` there may be none.
        """
        shift = float(self.model.basis.response_shift[0])
        if self.rows.responses == 1 and (self.is_quick or not quick):
            with suppress(*UNREADABLE * quick):
                return shift, *self.rows.sweep(partial(marked_sums, shift)).tolist()
        return ()

    def notes(self, *, thorough: bool = False) -> tuple[Note, ...]:
        """What the columns and the rows give cause to say. Only if `thorough` may that take long."""
        if not self.estimate.solution.converged:
            return ()
        columns = () if why_irregular(self.loss, self.problem.penalised) else self._column_notes
        if not (thorough or self.is_quick):
            return (*columns, _UNCHECKED)
        try:
            if "_reviews" in self.__dict__:
                self.rows.check()
            return (*columns, *(note for one in self._reviews for note in one.notes))
        except UNREADABLE:
            if thorough:
                raise
            return (*columns, _CHANGED)

    @property
    def found_outliers(self) -> bool:
        """Whether the checks that have been made unasked came upon flagged rows."""
        return self.is_quick and any(one.flagged for one in self.__dict__.get("_reviews", ()))

    @cached_property
    def _reviews(self) -> list["Review"]:
        from phifit.inference.diagnostics.review import review

        # Outliers do not pull on a fit that is not convex, so they are sought only to be listed.
        wanted = self.rows.responses == 1 and (self.loss.convex or self.is_listable)
        rule = (lambda: self.outlier_rule) if wanted and self.flags_are_cheap else None
        # The first response's sweep reads the data, and the others' need not.
        problem = replace(self.problem, rows=self.rows.holding()) if self.rows.responses > 1 else self.problem
        return [
            review(problem, self.estimate, self.model, self.errors, rule, response)
            for response in range(self.rows.responses)
        ]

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
        if not self.ordinary:
            return explained_share(self.problem, self.estimate)
        if self.model.design.origin is None:
            return self._likelihood()
        found, n = explained_share(self.problem, self.estimate), self.rows.totals.n
        if found and n > self.estimate.df:
            found["adj_r2"] = 1 - (1 - found["r2"]) * (n - 1) / (n - self.estimate.df)
        return found | self._likelihood()

    @cached_property
    def _tests(self) -> Statistics:
        if not self.ordinary:
            return {}
        return _stacked([self._tests_of(k) for k in range(self.rows.responses)])

    def _tests_of(self, response: int) -> Statistics:
        from phifit.inference.diagnostics.replicates import lack_of_fit

        factor, one = self.estimate.factor, self.each[response]
        assert factor is not None
        used = factor.rank + self.model.design.absorbed
        if not (one.scale and one.scale > 0 and used) or is_exact(factor, one.objective, response):
            return {}
        found = residual_statistics(residual_tests(self.rows, factor, one.coef, one.scale, response))
        if lack := lack_of_fit(self.rows, one.coef, used, response):
            found |= {f"lack_of_fit_{name}": value for name, value in lack._asdict().items()}
        return found

    def _likelihood(self) -> Statistics:
        assert self.estimate.factor is not None
        rank = self.estimate.factor.rank + self.model.design.absorbed
        return _stacked([likelihood(self.rows, one.objective, rank) for one in self.each])

    @cached_property
    def _column_notes(self) -> tuple[Note, ...]:
        factor = self.estimate.factor
        if (
            factor is None
            or self.model.design.origin is not None
            or self.rows.width**3 > QUICK_WORK
            or not (found := nearly_collinear(self.model, factor))
        ):
            return ()
        text = (
            f"Nearly collinear: {quoted(found)} (variance inflation up to {max(found.values()):.3g}). Their "
            "separate effects are poorly determined, though predictions within the data are not harmed."
        )
        return (Note("nearly_collinear", text, terms=list(found)),)


def _stacked(each: list[Statistics]) -> Statistics:
    """One response's statistics as they are, or several responses' as arrays."""
    if len(each) == 1:
        return each[0]
    names = dict.fromkeys(name for one in each for name in one)
    return {name: np.array([one.get(name, np.nan) for one in each], float) for name in names}
