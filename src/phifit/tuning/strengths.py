"""The range of strengths over which a penalty matters, from a model with nothing in it to nearly none."""

from dataclasses import replace
from functools import partial
from math import hypot
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.order_statistics import weighted_quantiles
from phifit.linalg.whitening import scaled
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.solvers.least_squares.squares import Squares
from phifit.solvers.least_squares.wide import SPARSE_SIDE
from phifit.solvers.regularise import Moments, regulariser_of
from phifit.tuning.keys import Key

#: Strengths in a grid: where they cost next to nothing, and where each is a fit of its own.
FINE, COARSE = 100, 20
#: The weakest strength relative to the strongest. With more columns than rows the fit is exact much sooner.
_LASSO_RANGE, _WIDE_RANGE, _REFIT_RANGE, _RIDGE_RANGE = 1e-4, 1e-2, 2e-3, 1e-9
#: A ridge this many times the Hessian's trace leaves a hundredth of any coefficient.
_CRUSHING = 100.0
_NORMAL_QUARTILES = 1.349
#: The mean of the quantiles this far to either side of a level follows a change of y's sign.
_NUDGE = 1e-9
#: Room for a constant model whose own centre and scale are not quite those of y's quantiles.
_MARGIN = 1.5
#: At the very strength where a coefficient leaves 0, the gradient's rounding decides whether it has.
_PAST_ROUNDING = 1 + 1e-10
#: A weaker strength is too near the end of floating point.
_FAINTEST = 1e-290


class Grid(NamedTuple):
    """Multiples of a penalty, strongest first."""

    penalty: Penalty
    multiples: Floats

    def at(self, multiple: float) -> Penalty:
        return replace(self.penalty, strength=multiple * float(self.penalty.strength))

    def continued(self) -> "Grid":
        """As far again below the weakest."""
        step = self.multiples[1] / self.multiples[0]
        weaker = self.multiples[-1] * step ** np.arange(1, self.multiples.size)
        return Grid(self.penalty, np.append(self.multiples, weaker[weaker > _FAINTEST]))


def unit_penalty(problem: Problem, spread: float) -> Penalty:
    """The problem's penalty at strength 1.

    An elastic net's two parts scale differently with y, so "auto" mixes them as they are for y / `spread`.
    """
    penalty = problem.penalty
    assert penalty is not None
    if penalty.strength == "auto" and 0 < (ratio := penalty.l1_ratio) < 1:
        penalty = replace(penalty, l1_ratio=ratio * spread / (ratio * spread + 1 - ratio))  # type: ignore[arg-type]
    return replace(penalty, strength=1.0)


def squares_spread(squares: Squares, regulariser: Regulariser) -> tuple[float, Floats]:
    """The root mean square of the residuals, and the gradient, of the unpenalised columns' fit."""
    coef = np.zeros((1, regulariser.l1.size))
    free = np.flatnonzero(regulariser.kept & (regulariser.l1 == 0) & (regulariser.l2 == 0))
    if free.size:
        coef[0, free] = np.linalg.lstsq(squares.hessian(free), -squares.gradients(coef)[0, free])[0]
    return float(np.sqrt(squares.rss(coef)[0] / squares.total_weight)) or 1.0, squares.gradients(coef)[0]


def squares_grid(problem: Problem, squares: Squares, moments: Moments) -> Grid:
    """For least squares. A lasso's starts where its first coefficient leaves 0."""
    plain = replace(problem, penalty=unit_penalty(problem, 1.0), constraints=())
    spread, gradient = squares_spread(squares, regulariser_of(plain, None, moments))
    rows = problem.rows
    lasso_range = _WIDE_RANGE if max(rows.totals.size, rows.totals.n) < rows.width else _LASSO_RANGE
    coupled = problem.constraints and regulariser_of(replace(problem, penalty=None), None).limits.size
    count = COARSE if coupled or min(rows.totals.size, rows.width) > SPARSE_SIDE else FINE
    return _grid(problem, moments, spread, _PAST_ROUNDING * np.abs(gradient), 1.0, lasso_range, count)


def refit_grid(problem: Problem) -> Grid:
    """For any loss, from the size of its score where the model is a constant.

    By Cauchy and Schwarz, that size times a column's bounds its gradient. Over y's spread it is a curvature.
    Past degree 2 the curvature fades as a power of the residuals, and the strengths that matter fade with it.
    """
    rows, loss, moments = problem.rows, problem.loss, Moments.of(problem.rows, None)
    levels = np.array([[0.25], [0.75], [loss.level]]) + np.array([-_NUDGE, _NUDGE])
    quantiles = weighted_quantiles(rows, _response, levels.clip(0, 1).ravel().tolist())
    low, high, centre = np.reshape(quantiles, (3, 2)).mean(axis=1)
    spread = float(high - low) / _NORMAL_QUARTILES
    spread = spread or Key.learnt(rows, rows.basis.design.explained).distinct.spread or 1.0
    norm = rows.sweep(partial(_score_norm, loss, centre * rows.basis.design.intercept, spread), hypot)
    slope = _MARGIN * norm / np.sqrt(rows.totals.total_weight) or 1.0
    lasso_range = _WIDE_RANGE if max(rows.totals.size, rows.totals.n) < rows.width else _REFIT_RANGE
    excess = max(loss.degree - 2, 0.0)
    count, fading = min(round(COARSE * np.sqrt(1 + excess)), FINE), lasso_range**excess
    slopes = slope * _sizes(problem, moments)
    return _grid(problem, moments, spread, slopes, slope / spread, lasso_range, count, fading)


def _score_norm(loss: Loss, centre: float, spread: float, block: Block) -> float:
    """The squares of a high power may leave floating point."""
    scores = loss.score(_response(block)[0] - centre, 1.0, loss.fixed_scale or spread)
    unit = np.abs(scores).max(initial=0.0) or 1.0
    return float(unit * np.sqrt(scaled(np.square(scores / unit), block.total_weight).sum()))


def _response(block: Block) -> tuple[Floats, Floats | None]:
    return block.residuals(np.zeros(block.width)), block.counts


def _sizes(problem: Problem, moments: Moments) -> Floats:
    basis = problem.rows.basis
    return moments.deviations(basis) if basis.design.intercept else np.sqrt(moments.squares)


def _grid(
    problem: Problem,
    moments: Moments,
    spread: float,
    slopes: Floats,
    curvature: float,
    lasso_range: float,
    count: int,
    fading: float = 1.0,
) -> Grid:
    """Whichever part of the penalty empties the model first sets the grid."""
    penalty = unit_penalty(problem, spread)
    unit = regulariser_of(replace(problem, penalty=penalty, constraints=()), None, moments)
    sizes = _sizes(problem, moments)
    at = np.flatnonzero(unit.kept & (unit.l1 + unit.l2 > 0) & (sizes > 0))
    ends = []
    # Columns that are not standardised feel the penalty at different strengths: the grid must pass them all.
    if at.size and penalty.l1_ratio > 0 and (top := (slopes[at] / unit.l1[at]).max()) > 0:
        felt = sizes[at] / unit.l1[at]
        ends.append((top, top * lasso_range * felt.min() / felt.max()))
    if at.size and penalty.l1_ratio < 1:
        felt = curvature * sizes[at] ** 2 / unit.l2[at]
        ends.append((_CRUSHING * felt.sum(), _CRUSHING * _RIDGE_RANGE * at.size * felt.min()))
    strongest, weakest = min(ends, default=(1.0, lasso_range))
    return Grid(penalty, np.geomspace(strongest, max(weakest * fading, min(weakest, _FAINTEST)), count))
