"""What cross-validating a model gives, whichever way it is done, and the choice that follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.solvers.choose import solve
from phifit.tuning.record import MINIMUM, ONE_ERROR, Curve
from phifit.tuning.strengths import Grid

#: Scores that differ by less than this share of their bulk are equal: the simpler model wins.
_TIE = 1e-9
#: A score that still falls by this share over the weakest tenth of a grid has not reached its minimum.
_STILL_FALLING = 1e-2
_MAX_CONTINUATIONS = 2


class Trial(NamedTuple):
    """`held_out` has a row for each strength of `grid`, or one row if the strength is not being chosen."""

    grid: Grid | None
    held_out: Floats


class Scores(NamedTuple):
    """The mean score at each strength, its standard error, and its `bulk`: the mean less gross outliers.

    `misfit` is a root mean square of the residuals, which is in y's units whatever the loss.
    """

    means: Floats
    errors: Floats
    bulk: Floats
    misfit: Floats


class Scorer(Protocol):
    """A way to cross-validate. `nests` says whether a trial can take some of a problem's columns.

    After a trial, `filled` folds have rows, and they are this `share` of all the rows.
    """

    nests: bool
    filled: int
    share: float = 1.0
    notes: tuple[Note, ...] = ()

    def trial(self, problem: Problem, columns: Ints | None = None) -> Trial:
        """What each fold's fit makes of the rows that it did not see."""

    def scores(self, trials: list[Trial]) -> list[Scores]:
        """On a scale that the trials share."""

    def solve(self, problem: Problem) -> Estimate:
        """The fit to all rows."""
        return solve(problem)

    def along(self, grid: Grid, attempt: Callable[[Grid], Trial]) -> Trial:
        """The trial on `grid`, or on its continuation while the best strength may lie below it."""
        trial, tenth = attempt(grid), grid.multiples.size // 10
        for _ in range(_MAX_CONTINUATIONS):
            means, _, bulk, _ = self.scores([trial])[0]
            if (
                means.size < grid.multiples.size
                or means[-1] > means.min()
                or means[-1 - tenth] - means[-1] <= _STILL_FALLING * bulk[-1 - tenth]
            ):
                break
            trial = attempt(grid := grid.continued())
        return trial

    def tuned(self, problem: Problem, trial: Trial) -> tuple[Problem, Curve | None]:
        """The problem at the trial's best strength, and the scores of all, if that is to be chosen."""
        if (grid := trial.grid) is None:
            return problem, None
        # The best strength falls as rows are added: a lasso's as 1/√n, and a ridge's as 1/n.
        strengths = grid.multiples * self.share ** (0.5 if grid.penalty.l1_ratio else 1.0)
        curve = curve_of("strength", "strength", strengths.tolist(), self.scores([trial])[0], MINIMUM)
        return replace(problem, penalty=grid.at(curve.chosen)), curve


def standard_errors(each: Floats, shares: Floats, least: float) -> Floats:
    """Of the mean of each row of folds' scores. Folds can agree by chance, hence a `least` share of it."""
    means = each @ shares
    relative = each / np.where(means > 0, means, 1.0)[:, None] - 1  # The scores' own squares may overflow.
    return means * np.maximum(np.sqrt(np.square(relative) @ shares / (shares.size - 1)), least)


def curve_of(
    name: str, kind: str, values: Sequence[float], scores: Scores, rule: str, allowed: Mask | bool = True
) -> Curve:
    """Values run from the simplest model, so the first allowed one that is good enough is chosen."""
    means = np.where(allowed, scores.means, np.inf)
    best = int(np.argmin(means))
    enough = means[best] + _TIE * scores.bulk[best] + (scores.errors[best] if rule == ONE_ERROR else 0.0)
    chosen = values[int(np.argmax(means <= enough))]
    return Curve(
        name, kind, tuple(values), tuple(scores.means.tolist()), tuple(scores.errors.tolist()), chosen, rule
    )
