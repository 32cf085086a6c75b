"""Choosing sizes and a penalty's strength by cross-validation.

Each size is chosen in turn with the others fixed, and scored at its own best strength. A degree is the
lowest within one standard error of the best (Breiman and others, 1984), since the minimum often overfits
by a term or two. Everything else takes the minimum.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from phifit.errors import PhifitError
from phifit.selection.by_squares import BySquares
from phifit.selection.folds import Folds
from phifit.selection.record import Curve, Selection
from phifit.selection.trial import Trial
from phifit.solvers.estimate import Estimate, Problem
from phifit.solvers.penalised.wide import is_wide

_MINIMUM, _ONE_ERROR = "minimum", "one standard error"
#: Scores this close, relatively, are equal: the simpler model wins.
_TIE = 1e-9
_CHOICES = {"degree": "degree {}", "centres": "{} centres", "knots": "{} columns"}


def select(formula: Any, pose: Callable[[Any], Problem]) -> tuple[Any, Problem, Estimate, Selection]:
    """The formula with its sizes chosen, the problem with its strength chosen, its optimum and the record."""
    if formula is not None and formula.autos:
        search = _Search(formula, pose)
        curves, trial = search.run()
        formula, validator = formula.choose(search.sizes), search.validator
        problem = pose(formula)
    else:
        problem, curves = pose(formula), []
        validator = _validator(problem)
        trial = validator.trial(problem)
    notes = [_size_note(curve, validator.filled) for curve in curves]
    if trial.grid is not None:
        grid, (scores,) = validator.for_all_rows(trial.grid), validator.scores([trial])
        curves.append(_curve("strength", "strength", grid.multiples, *scores))
        asked, problem = problem.penalty, replace(problem, penalty=grid.at(curves[-1].chosen))
        notes.append(_strength_note(asked, problem.penalty, validator.filled))
    selection = Selection(tuple(curves), validator.filled, validator.score_name, (*notes, *validator.notes))
    estimate = validator.solve(problem)
    return formula, problem, replace(estimate, notes=selection.notes + estimate.notes), selection


def _validator(problem: Problem) -> Any:
    folds = Folds.of(problem.rows, problem.seed)
    if problem.loss.family == "l2":
        return BySquares(folds)
    from phifit.selection.by_refits import ByRefits

    return ByRefits(folds, problem)


class _Search:
    """The sizes so far, which start in the middle of their range where there are several."""

    def __init__(self, formula: Any, pose: Callable[[Any], Problem]) -> None:
        from phifit.selection.sizes import open_factors, sizes_for

        self.formula, self.pose, factors = formula, pose, open_factors(formula)
        first = pose(formula.choose([sizes_for(factor)[0] for factor in factors]))
        self.constrained, self.validator = bool(first.constraints), _validator(first)
        rows = first.rows.census.size / len(factors)
        self.candidates = {factor: sizes_for(factor, rows) for factor in factors}
        self.sizes = [sizes[len(sizes) // 4] for sizes in self.candidates.values()]

    def run(self) -> tuple[list[Curve], Trial]:
        """The curves, and the trial of the chosen model. Several sizes are each looked at again once."""
        from phifit.selection.sizes import KINDS

        count, curves = len(self.sizes), {}
        for turn in range(2 * count - 1):
            at = turn % count
            trials = self._trials(at)
            scores = self.validator.scores(list(trials.values()))
            best = np.array([(one.means.min(), one.errors[one.means.argmin()]) for one in scores])
            auto = self.formula.autos[at]
            curves[at] = _curve(auto.term, KINDS[auto.kind], list(trials), *best.T)
            self.sizes[at] = int(curves[at].chosen)
        return list(curves.values()), trials[self.sizes[at]]

    def _problem(self, at: int, size: int) -> Problem:
        return self.pose(self.formula.choose([*self.sizes[:at], size, *self.sizes[at + 1 :]]))

    def _trials(self, at: int) -> dict[int, Trial]:
        """A size that cannot be fitted, for lack of rows or of a constrained coefficient, is no candidate."""
        from phifit.selection.sizes import column_degrees, is_nested

        factor, sizes = list(self.candidates.items())[at]
        if self.validator.nests and not self.constrained and is_nested(self.formula, factor):
            top = self._problem(at, sizes[-1])
            if not is_wide(top.rows):
                degrees = column_degrees(top.rows.basis.design, factor)  # type: ignore[arg-type]
                return {size: self.validator.trial(top, np.flatnonzero(degrees <= size)) for size in sizes}
        trials, failures = {}, []
        for size in sizes:
            try:
                trials[size] = self.validator.trial(self._problem(at, size))
            except PhifitError as failure:
                failures.append(failure)
        if not trials:
            raise failures[0]
        return trials


def _curve(name: str, kind: str, values: Any, scores: Any, errors: Any) -> Curve:
    """Values run from the simplest model, so the first that is good enough is chosen."""
    rule, best = _ONE_ERROR if kind == "degree" else _MINIMUM, int(np.argmin(scores))
    enough = scores[best] * (1 + _TIE) + (errors[best] if rule == _ONE_ERROR else 0.0)
    values = tuple(np.asarray(values).tolist())
    chosen = values[int(np.argmax(scores <= enough))]
    return Curve(name, kind, values, tuple(scores.tolist()), tuple(errors.tolist()), chosen, rule)


def _size_note(curve: Curve, folds: int) -> str:
    why = "the best" if curve.rule == _MINIMUM else "the lowest within one standard error of the best"
    size = _CHOICES[curve.kind].format(curve.chosen)
    note = f"{curve.name} has {size}: {why} in {folds}-fold cross-validation."
    return note + (" No larger size was tried." if curve.chosen == curve.values[-1] else "")


def _strength_note(asked: Any, chosen: Any, folds: int) -> str:
    note = f"The strength is {chosen.strength:.4g}: the best in {folds}-fold cross-validation."
    if chosen.l1_ratio != asked.l1_ratio:
        note += f" The l1_ratio of {asked.l1_ratio:g} is for y standardised; "
        note += f"in y's units it is {chosen.l1_ratio:.6g}."
    return note
