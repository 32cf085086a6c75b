"""Cross-validating least squares: one sweep gives each fold's Gram matrix, which serves every model."""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.solvers.least_squares.penalised import moments_of, solve_penalised
from phifit.solvers.least_squares.plain import require_finite
from phifit.solvers.least_squares.squares import Gram
from phifit.solvers.least_squares.wide import Wide, held_rows, is_wide
from phifit.solvers.regularise import regulariser_of
from phifit.tuning.folds import FOLDS, Folds
from phifit.tuning.scorer import Scorer, Scores, Trial, standard_errors
from phifit.tuning.strengths import Grid, squares_grid

#: Scores below this share of y's mean square are the rounding of a Gram matrix, and all count as equal.
_RESOLUTION = 1e-13


class GramScorer(Scorer):
    """Scores by the weighted mean squared error on all rows. A trial holds it for each fold."""

    nests = True

    def __init__(self, folds: Folds) -> None:
        self.folds, self.filled = folds, 0
        self._rows: Rows | None = None

    def trial(self, problem: Problem, columns: Ints | None = None) -> Trial:
        """Every fold has the penalty of the whole, standardised on all rows."""
        if self._rows is not problem.rows:
            self._sweep(problem.rows)
        moments = None if problem.penalty is None else moments_of(problem.rows, self._whole)
        if moments is None or problem.penalty is None or problem.penalty.strength != "auto":
            return Trial(None, self._held_out(regulariser_of(problem, None, moments), np.ones(1), columns))

        def attempt(grid: Grid) -> Trial:
            regulariser = regulariser_of(replace(problem, penalty=grid.penalty), None, moments)
            return Trial(grid, self._held_out(regulariser, grid.multiples, columns))

        return self.along(squares_grid(problem, self._whole, moments), attempt)

    def scores(self, trials: list[Trial]) -> list[Scores]:
        assert self._rows is not None
        # No mean of n squared normal errors is steadier than this.
        least, scores = np.sqrt(2 / max(self._rows.totals.size, self._rows.totals.n)), []
        for _, each in trials:
            means = each @ self._shares
            scores.append(Scores(means, standard_errors(each, self._shares, least), means, np.sqrt(means)))
        return scores

    def solve(self, problem: Problem) -> Estimate:
        """From the sweep that has been made, where it can be."""
        if problem.regularised and problem.solver == "auto" and self._rows is problem.rows:
            return solve_penalised(problem, self._whole)
        return super().solve(problem)

    def _sweep(self, rows: Rows) -> None:
        self._whole: Gram | Wide
        self._weights: Floats
        if is_wide(rows):
            parts, numbers = rows.sweep(partial(_numbered_rows, self.folds))
            self._whole, self._numbers = Wide.joined(parts), np.concatenate(numbers)
            self._weights = np.bincount(self._numbers, np.square(self._whole.roots), FOLDS + 1).astype(float)
        else:
            self._grams, self._weights = rows.sweep(partial(_fold_grams, self.folds))
            self._whole = Gram(require_finite(self._grams.sum(axis=0), rows), self._weights.sum())
        self._rows, self._filled = rows, np.flatnonzero(self._weights[:FOLDS]).tolist()
        self.filled = self.folds.checked(len(self._filled))
        self._shares = (
            self._weights[self._filled] + self._weights[FOLDS] / self.filled
        ) / self._weights.sum()

    def _part(self, folds: list[int], columns: Ints | None) -> Gram | Wide:
        """Summed, not subtracted from the whole: a level that these folds lack must be exactly empty."""
        if isinstance(self._whole, Wide):
            return self._whole.take(np.flatnonzero(np.isin(self._numbers, folds)))
        part = Gram(self._grams[folds].sum(axis=0), self._weights[folds].sum())
        return part if columns is None else part.on(columns)

    def _held_out(self, regulariser: Regulariser, multiples: Floats, columns: Ints | None) -> Floats:
        """Strengths × folds."""
        regulariser, sums = regulariser if columns is None else regulariser.on(columns), []
        ends = self._part([FOLDS], columns) if self._weights[FOLDS] else None
        for fold in self._filled:
            others = [other for other in range(FOLDS + 1) if other != fold]
            path = self._part(others, columns).path(regulariser, multiples)[0]
            sums.append(self._part([fold], columns).rss(path) + (ends.rss(path) / self.filled if ends else 0))
        means = np.column_stack(sums) / (self._shares * self._weights.sum())
        return np.maximum(means, _RESOLUTION * self._whole.norms[-1] ** 2)


def _fold_grams(folds: Folds, block: Block) -> tuple[Floats, Floats]:
    grams, numbers = np.zeros((FOLDS + 1, block.full_width, block.full_width)), folds.numbers(block.chunk)
    weights = np.zeros(FOLDS + 1)
    for fold in range(FOLDS + 1):
        if (index := (numbers == fold).nonzero()[0]).size:
            # One fold's copy is freed before the next is made, which then reuses its warm memory.
            grams[fold] = block.subset(index).weighted_gram()
            weights[fold] = index.size if block.total_weight is None else block.total_weight[index].sum()
    return grams, weights


def _numbered_rows(folds: Folds, block: Block) -> tuple[list[Sample], list[Ints]]:
    return held_rows(block), [folds.numbers(block.chunk)]
