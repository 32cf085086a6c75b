"""The way of cross-validating that suits a problem, and the strength that it chooses."""

from dataclasses import replace
from typing import Protocol

from phifit.arrays import Ints
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.tuning.folds import Folds
from phifit.tuning.gram_cv import BySquares
from phifit.tuning.keys import Key
from phifit.tuning.record import Curve
from phifit.tuning.strengths import Grid
from phifit.tuning.trial import Scores, Trial, curve_of


class Validator(Protocol):
    """`nests` says whether a trial can take some of a problem's columns. `filled` folds have rows."""

    score_name: str
    nests: bool
    notes: tuple[str, ...]

    @property
    def filled(self) -> int: ...

    def trial(self, problem: Problem, columns: Ints | None = None) -> Trial: ...

    def scores(self, trials: list[Trial]) -> list[Scores]: ...

    def for_all_rows(self, grid: Grid) -> Grid: ...

    def solve(self, problem: Problem) -> Estimate: ...


def validator_for(problem: Problem, response: Key, folds: Folds) -> Validator:
    if problem.loss.family == "l2":
        return BySquares(folds)
    from phifit.tuning.refit_cv import ByRefits

    return ByRefits(folds, problem, response)


def tuned(problem: Problem, validator: Validator, trial: Trial) -> tuple[Problem, Curve | None]:
    """The problem at the trial's best strength, and the scores of all, if its strength is to be chosen."""
    if trial.grid is None:
        return problem, None
    grid, (scores,) = validator.for_all_rows(trial.grid), validator.scores([trial])
    curve = curve_of("strength", "strength", grid.multiples.tolist(), scores)
    return replace(problem, penalty=grid.at(curve.chosen)), curve
