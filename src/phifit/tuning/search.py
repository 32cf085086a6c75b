"""Choosing the sizes of a formula's terms."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.distinct import Distinct
from phifit.errors import PhifitError
from phifit.formula.design import FormulaDesign
from phifit.formula.factors import Factor
from phifit.formula.parse import Formula
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.solvers.least_squares.wide import is_wide
from phifit.tuning.folds import FOLDS, Folds
from phifit.tuning.gaps import Gaps, overshoot
from phifit.tuning.keys import Key, of_variables
from phifit.tuning.record import Curve
from phifit.tuning.sizes import (
    KINDS,
    column_degrees,
    is_nested,
    open_factors,
    partners_of,
    sizes_for,
    steadier,
    variable_numbers,
)
from phifit.tuning.trial import Scores, Trial, curve_of
from phifit.tuning.validators import Validator, tuned, validator_for

#: Between two neighbouring values a curve may pass both by this share of its range: a parabola through
#: evenly spaced ones passes them by up to an eighth.
_LEEWAY = 0.15
#: Further out, the next size must agree with it to this share: a peak that the data decides is the same in
#: both, and a swing is not.
_AGREEMENT = 0.1
#: More knots or centres go where the rows are, and leave a gap's curve much as it was. So their agreement
#: vouches for no more than this share.
_MOST_LOCAL = 0.4
#: A curve strays if, at a value of the data, it leaves the range of y by this share of it.
_STRAY = 0.25
#: A polynomial up to this degree that strays, as all higher ones do, is taken to miss only outliers in x.
_PLAIN_DEGREE = 3
#: With fewer values than this, at most one lies between the ends, which is too few to hold out.
_FEWEST_VALUES = 4
#: An input with no more values than this, each in several rows, outranks the clusters in dealing folds.
_FEW_VALUES = 100


class _Term(NamedTuple):
    """What the data says of an open factor. A fold's fit sees `values` distinct values of it."""

    validator: Validator
    gaps: list[Gaps]
    values: float
    distinct: Distinct


class Choice(NamedTuple):
    """A factor's size, with the fit at that size. `passed_over` are sizes with better scores.

    `stray` is 0 for a curve that stays near the data, and infinite for one that swings.
    """

    factor: Factor
    curve: Curve
    trial: Trial
    fitted: tuple[Problem, Estimate]
    passed_over: list[int]
    stray: float

    @property
    def merit(self) -> tuple[float, float]:
        """Lower is better."""
        return self.stray, self.curve.scores[self.curve.values.index(self.curve.chosen)]


class Search:
    """The sizes so far, which start low in their range where there are several."""

    def __init__(self, formula: Formula, pose: Callable[[Formula], Problem]) -> None:
        self.written, self.pose, self.factors = formula, pose, open_factors(formula)
        self.sizes = [sizes_for(factor)[0] for factor in self.factors]
        first = pose(formula.choose(self.sizes))
        self.response = Key.learnt(first.rows, first.rows.basis.design.response)
        self.constrained, self.penalty, totals = bool(first.constraints), first.penalty, first.rows.totals
        self.rows = max(totals.size, totals.n) / len(self.factors)
        self.terms = [self._term(first, factor) for factor in self.factors]
        for at, term in enumerate(self.terms):
            sizes = sizes_for(self.factors[at], self.rows, term.values)
            self.sizes[at] = sizes[len(sizes) // 4]

    def run(self) -> tuple[list[Choice], int]:
        """The choices, and which was made last. Several sizes are each looked at again once."""
        count, choices, written = len(self.sizes), {}, list(self.factors)
        for turn in range(2 * count - 1):
            at = turn % count
            choice = self._choice(at, written[at])
            spare = steadier(written[at], self.terms[at].distinct)
            if spare and choice.curve.values[0] >= self.terms[at].values:
                choice = min(self._choice(at, spare), choice, key=lambda each: each.stray == np.inf)
            elif spare and (choice.passed_over or choice.stray):
                choice = min(choice, self._choice(at, spare), key=lambda each: each.merit)
            choices[at], self.factors[at], self.sizes[at] = choice, choice.factor, int(choice.curve.chosen)
        return list(choices.values()), at

    def formula(self) -> Formula:
        """The formula at the sizes so far."""
        spelt = dict(zip(open_factors(self.written), self.factors, strict=True))
        terms = tuple(tuple(spelt.get(factor, factor) for factor in term) for term in self.written.terms)
        return replace(self.written, terms=terms).choose(self.sizes)

    def _term(self, problem: Problem, factor: Factor) -> _Term:
        rows, design = problem.rows, problem.rows.basis.design
        assert isinstance(design, FormulaDesign)
        numbers = variable_numbers(design, factor)
        key, each = of_variables(rows, [design.variables[number] for number in numbers])
        partners, values = partners_of(self.written, factor), key.distinct.size
        gaps = [Gaps.of(rows, number, one, partners) for number, one in zip(numbers, each, strict=True)]
        shared = values <= min(_FEW_VALUES, max(rows.totals.size, rows.totals.n) / 2)
        if values < _FEWEST_VALUES or (rows.weighting.cluster is not None and not shared):
            folds = Folds.by_row(rows, self.response, problem.seed)
        else:
            folds = Folds.by_value(key, problem.seed, keep_ends=len(each) == 1)
            values = np.floor((values - 2) * (FOLDS - 1) / FOLDS) + 2
        return _Term(validator_for(problem, self.response, folds), gaps, values, key.distinct)

    def _choice(self, at: int, factor: Factor) -> Choice:
        """The size that the scores prefer among those whose curve behaves; failing any, the nearest."""
        self.factors[at], validator = factor, self.terms[at].validator
        trials = self._trials(at)
        best = Scores.best_of_each(validator.scores(list(trials.values())))
        sizes, fits, passed_over = list(trials), dict[int, tuple[Problem, Estimate]](), list[int]()

        def curves(size: int) -> Floats:
            if size not in fits:
                problem = tuned(self._problem(at, size), validator, trials[size])[0]
                fits[size] = problem, validator.solve(problem)
            problem, estimate = fits[size]
            return np.vstack([gaps.curve(problem.rows.basis, estimate.coef) for gaps in self.terms[at].gaps])

        term, choices = self.written.autos[at].term, list[Choice]()
        while (allowed := ~np.isin(sizes, passed_over)).any():
            curve = curve_of(term, KINDS[factor.kind], sizes, best, allowed)
            size = int(curve.chosen)
            steady = self._is_steady(factor, curves, size, sizes[sizes.index(size) + 1 :])
            stray = self._stray(curves(size)[:, [0, -1]]) if steady else np.inf
            choices.append(Choice(factor, curve, trials[size], fits[size], list(passed_over), stray))
            passed_over.append(size)
            first = next((choice for choice in choices if choice.stray < np.inf), choices[-1])
            plain = factor.kind == "poly" and first.curve.chosen <= _PLAIN_DEGREE
            if not stray and not (plain and size < first.curve.chosen):
                return choices[-1]
        return (
            first if plain and first.stray < np.inf else min(choices, key=lambda x: (x.stray, x.curve.chosen))
        )

    def _stray(self, curve: Floats) -> float:
        least, greatest = self.response.distinct.values[[0, -1]]
        beyond = np.abs(curve - curve.clip(least, greatest)).max(initial=0) / (greatest - least or np.inf)
        return max(beyond - _STRAY, 0.0)

    def _is_steady(
        self, factor: Factor, curves: Callable[[int], Floats], size: int, larger: list[int]
    ) -> bool:
        curve = curves(size)
        if not curve.size or not self.response.distinct.spread:
            return True
        extent = max(np.ptp(curve[:, [0, -1]]), self.response.distinct.spread)
        shares = overshoot(curve) / extent
        if shares.max() <= _LEEWAY:
            return True
        if not larger or (factor.kind != "poly" and shares.max() > _MOST_LOCAL):
            return False
        return bool(np.abs(curves(larger[0]) - curve)[shares > _LEEWAY].max() <= _AGREEMENT * extent)

    def _problem(self, at: int, size: int) -> Problem:
        self.sizes[at] = size
        return self.pose(self.formula())

    def _trials(self, at: int) -> dict[int, Trial]:
        """A size that cannot be fitted, for lack of rows or of a constrained coefficient, is no candidate."""
        factor, (validator, _, values, _) = self.factors[at], self.terms[at]
        sizes = sizes_for(factor, self.rows, values)
        if validator.nests and not self.constrained and is_nested(self.written, factor):
            top = self._problem(at, sizes[-1])
            if not is_wide(top.rows):
                degrees = column_degrees(top.rows.basis.design, factor)  # type: ignore[arg-type]
                return {size: validator.trial(top, np.flatnonzero(degrees <= size)) for size in sizes}
        trials, failures = {}, []
        for size in sizes:
            try:
                trials[size] = validator.trial(self._problem(at, size))
            except PhifitError as failure:
                failures.append(failure)
        if not trials:
            raise failures[0]
        return trials
