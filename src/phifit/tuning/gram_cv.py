"""Cross-validating least squares: one sweep gives each fold's Gram matrix, which serves every model."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.solvers.choose import solve
from phifit.solvers.least_squares.penalised import moments_of, solve_penalised
from phifit.solvers.least_squares.plain import require_finite
from phifit.solvers.least_squares.squares import Gram
from phifit.solvers.least_squares.wide import Wide, held_rows, is_wide
from phifit.solvers.regularise import Moments, regulariser_of
from phifit.tuning.folds import FOLDS, Folds
from phifit.tuning.strengths import Grid, squares_grid
from phifit.tuning.trial import Scores, Trial, along, standard_errors

#: Scores below this share of y's mean square are the rounding of a Gram matrix, and all count as equal.
_RESOLUTION = 1e-13


class _Split(NamedTuple):
    """A problem's sum of squares: whole, and for each fold without it and of it alone."""

    problem: Problem
    whole: Gram | Wide
    folds: list[Any]


class BySquares:
    """Scores by the weighted mean squared error on all rows."""

    score_name, nests = "mean squared error", True
    notes: tuple[str, ...] = ()

    def __init__(self, folds: Folds) -> None:
        self.folds = folds
        self._last: _Split | None = None
        self._masses, self._floor, self._noise = np.empty(0), 0.0, 0.0

    @property
    def filled(self) -> int:
        """How many folds have rows."""
        return self._masses.size

    def trial(self, problem: Problem, columns: Ints | None = None) -> Trial:
        """The held-out sum of squares of each fold, for the model with `columns` alone."""
        split = self._split(problem)
        moments = None if problem.penalty is None else moments_of(problem.rows, split.whole)
        if moments is None or problem.penalty is None or problem.penalty.strength != "auto":
            return Trial(None, _held_out(split, regulariser_of(problem, None, moments), np.ones(1), columns))
        attempt = partial(_attempt, split, moments, columns)
        return along(squares_grid(problem, split.whole, moments), attempt, lambda one: self.scores([one])[0])

    def scores(self, trials: list[Trial]) -> list[Scores]:
        shares, scores = self._masses / self._masses.sum(), []
        for trial in trials:
            each = np.maximum(trial.held_out / self._masses, self._floor)
            means = each @ shares
            scores.append(Scores(means, standard_errors(each, shares, self._noise), means))
        return scores

    def for_all_rows(self, grid: Grid) -> Grid:
        return grid

    def solve(self, problem: Problem) -> Estimate:
        """The fit to all rows, from the sweep that has been made where it can be."""
        last, extras = self._last, problem.penalty is not None or problem.constraints
        if extras and problem.solver == "auto" and last is not None and last.problem.rows is problem.rows:
            return solve_penalised(problem, last.whole)
        return solve(problem)

    def _split(self, problem: Problem) -> _Split:
        if self._last is None or self._last.problem.rows is not problem.rows:
            self._last = self._of_rows(problem) if is_wide(problem.rows) else self._of_grams(problem)
            self._floor = _RESOLUTION * self._last.whole.norms[-1] ** 2
            # No mean of n squared normal errors is steadier than this.
            self._noise = np.sqrt(2 / max(problem.rows.totals.size, problem.rows.totals.n))
            self.folds.check(self.filled)
        return self._last

    def _of_grams(self, problem: Problem) -> _Split:
        grams, masses = problem.rows.sweep(partial(_fold_grams, self.folds))
        whole = Gram(require_finite(grams.sum(axis=0), problem.rows), masses.sum())
        filled, folds = np.flatnonzero(masses[:FOLDS]), []
        self._masses = masses[filled]
        for fold in filled:
            # Summed, not subtracted from the whole: a level that only this fold has must be exactly empty.
            others = np.arange(FOLDS + 1) != fold
            folds.append(
                (Gram(grams[others].sum(axis=0), masses[others].sum()), Gram(grams[fold], masses[fold]))
            )
        return _Split(problem, whole, folds)

    def _of_rows(self, problem: Problem) -> _Split:
        parts, numbers = problem.rows.sweep(partial(_numbered_rows, self.folds))
        whole, of_row = Wide.joined(parts), np.concatenate(numbers)
        members = [np.flatnonzero(of_row == fold) for fold in np.unique(of_row[of_row < FOLDS])]
        self._masses = np.array([np.square(whole.roots[index]).sum() for index in members])
        return _Split(problem, whole, members)


def _fold_grams(folds: Folds, block: Block) -> tuple[Floats, Floats]:
    grams, masses = np.zeros((FOLDS + 1, block.full_width, block.full_width)), np.zeros(FOLDS + 1)
    for fold, index in enumerate(folds.members(block.chunk)):
        if index.size:
            # One fold's copy is freed before the next is made, which then reuses its warm memory.
            grams[fold] = block.subset(index).weighted_gram()
            masses[fold] = index.size if block.total_weight is None else block.total_weight[index].sum()
    return grams, masses


def _numbered_rows(folds: Folds, block: Block) -> tuple[list[Wide], list[Ints]]:
    return held_rows(block), [folds.numbers(block.chunk)]


def _attempt(split: _Split, moments: Moments, columns: Ints | None, grid: Grid) -> Trial:
    regulariser = regulariser_of(replace(split.problem, penalty=grid.penalty), None, moments)
    return Trial(grid, _held_out(split, regulariser, grid.multiples, columns))


def _held_out(split: _Split, regulariser: Regulariser, multiples: Floats, columns: Ints | None) -> Floats:
    """Strengths × folds. Every fold has the penalty of the whole, standardised on all rows."""
    sums = []
    if columns is not None:
        regulariser = regulariser.on(columns)
    for fold in split.folds:
        if isinstance(split.whole, Wide):
            rest = np.setdiff1d(np.arange(split.whole.y.size), fold)
            fold = split.whole.take(rest), split.whole.take(fold)
        training, test = fold if columns is None else (part.on(columns) for part in fold)
        sums.append(test.rss(training.path(regulariser, multiples)[0]))
    return np.column_stack(sums)
