"""Damped Newton sweeps for Huber's objective, at a given scale or jointly with it.

The objective is convex in the coefficients and the scale together (Huber and Ronchetti, 2009, §7.7).
Each sweep gives the model of `huber_model`, whose minimum is exact once the right rows are inside.
A step that overshoots is cut back to the minimum along its line, and raises the damping.
"""

from dataclasses import dataclass
from functools import partial
from math import inf, nan, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.rho import HUBER, Rho
from phifit.errors import SolverError
from phifit.notes import Option
from phifit.rows.block import Block
from phifit.rows.residuals import median_scale, root_weights, row_counts, scaled_residuals
from phifit.rows.rows import Rows
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE, Plane, plane_through, scale_floor
from phifit.solvers.m_estimation.huber_model import Free, Line, Point, Regularised
from phifit.solvers.m_estimation.sums import FAILED_GAP, TOLERANCE, Rounding, Sums, measure

MAX_ITERATIONS = 1000
#: Steps in a row that may change nothing.
MAX_IDLE = 12
#: Damping is all but absent until a step fails. Each success then eases it again.
LEAST_DAMPING, FIRST_DAMPING, DAMPING_RELIEF = 1e-12, 1e-3, 30.0
#: Limits on one step of the joint scale. The inside rows' residual sum is a difference, good to about 1e-14.
SHRINK_LIMIT, GROWTH_LIMIT = 1e-6, 4.0
#: A small given scale is approached by this factor at a time, so that enough rows stay inside.
APPROACH = 0.1
#: The mean squared change of u, over the rows inside, below which a point is near the best for its scale.
NEAR = 0.25
_LEAST_SPREAD = 1e-3
#: The share of the model's promise that a step must gain (Armijo). Else it may swing between mirror images.
_SUFFICIENT = 1e-3
#: The step lengths that a line search tries first; and how many cuts each later sweep makes in the bracket.
_LENGTHS = np.r_[0.0, 4.0 ** np.arange(-18, 1)]
_CUTS, _REFINEMENTS = 16, 1


class Iterate(NamedTuple):
    """A point, and what a sweep found there. It is `floored` if the scale can fall no further."""

    point: Point
    sums: Sums
    damping: float
    rounding: Rounding
    floor: float
    floored: bool
    gap: float
    df: float = nan

    def doubt(self, n: float) -> float:
        """How far a mean of ψ times a standardised column may be from its value at the optimum."""
        return max(self.gap, TOLERANCE) * self.rounding.tolerance_scale(self.sums, self.point.scale, n)


@dataclass(eq=False)
class Newton:
    """`rule` is "joint", "mad" or a given scale, and `target` what Σψ² comes to at the joint one.

    See `scale_floor` for `y_resolution` and `margin`.
    """

    rows: Rows
    k: float
    rule: str | float
    subproblem: Free | Regularised
    target: float
    y_resolution: float = 0.0
    margin: float = 0.0
    #: An estimated scale is not followed below this.
    least_scale: float = 0.0
    iterations: int = 0
    _idle: int = 0
    _least_gap: float = inf

    def evaluate(self, point: Point, damping: float = LEAST_DAMPING) -> Iterate:
        """One sweep, which also measures the distance from optimality."""
        (sums, rounding), n = self._measure(point, damping), self.rows.totals.n
        spread = sqrt(sums.sum_psi2 / n)
        # The margin is for the residuals, which are far below the scale where a light penalty interpolates.
        floor = scale_floor(rounding, self.margin / min(max(spread, _LEAST_SPREAD), 1.0), self.y_resolution)
        floor = max(floor, self.least_scale / 2)
        left, floored = self.subproblem.imbalance(point, sums), point.scale <= 2 * floor
        if self.rule == "joint":
            excess = spread - sqrt(self.target / n)
            floored = floored and excess < 0
            left = left if floored else max(left, abs(excess))
        gap = left / rounding.tolerance_scale(sums, point.scale, n)
        return Iterate(point, sums, damping, rounding, floor, floored, gap)

    def median_scale(self, point: Point) -> float:
        return median_scale(self.rows, point.coef)

    def plane(self, point: Point, reach: float) -> Plane | None:
        """The exact fit to the rows within `reach`, if there is one."""
        return plane_through(self.rows, point.coef, reach)

    def _measure(self, point: Point, damping: float) -> tuple[Sums, Rounding]:
        sums = measure(self.rows, Rho(HUBER, self.k), self.subproblem.whitening, *point, damping)
        return sums, Rounding.of(self.rows.basis, point.coef, sums.sizes, sums.sum_curvature)

    def _slopes(self, old: Point, new: Point, lengths: Floats) -> Floats:
        return self.rows.sweep(partial(_slopes, self.k, old, new, lengths))

    def with_df(self, state: Iterate) -> Iterate:
        """With the degrees of freedom, which are worth finding only at an optimum."""
        return state._replace(df=self.subproblem.effective_df(state.point, state.sums))

    def at_scale(self, state: Iterate, scale: float) -> Iterate:
        """The optimum at `scale`, or at the floor if that is higher, by following the path of optima."""
        approach = APPROACH
        while state.point.scale != scale and not (state.floored and scale < state.point.scale):
            point, sums = state.point, state.sums
            line = self._line(state)
            if not _is_near(line, sums):
                state, approach = self._step(state, line, 1.0), APPROACH
                continue
            goal = max(scale, approach * point.scale, min(state.floor, point.scale))
            coef = self.subproblem.best(point, sums, line, min(goal / point.scale, GROWTH_LIMIT))
            state = self.evaluate(Point(coef, goal), state.damping)
            # Where no row crossed a corner the path is straight, and longer strides are safe.
            approach = max(approach**2, SHRINK_LIMIT) if state.sums.sum_dpsi == sums.sum_dpsi else APPROACH
        return self.settle(state)

    def settle(self, state: Iterate) -> Iterate:
        """The optimum over the coefficients, and over the scale too if that is joint."""
        while state.gap > TOLERANCE:
            line = self._line(state)
            trial = self._step(state, line, self._ratio(state, line) if self.rule == "joint" else 1.0)
            # Once a step gains nothing on a gap that passes the check, rounding is all that is left.
            if state.gap <= FAILED_GAP / (1 if self._idle else 10) and trial.gap > state.gap / 1.2:
                return min(state, trial, key=lambda one: one.gap)
            state = trial
        return state

    def _line(self, state: Iterate) -> Line:
        self.iterations += 1
        if self.iterations > MAX_ITERATIONS or self._idle > MAX_IDLE:
            raise SolverError(
                "not_optimal",
                f"Huber regression did not converge: after {self.iterations} steps its equations are off by "
                f"{state.gap:.1e}. Look for nearly collinear terms; or, if the scale is tiny, use ",
                Option("loss", "l1"),
                ".",
            )
        return self.subproblem.line(state.point, state.sums)

    def _ratio(self, state: Iterate, line: Line) -> float:
        """The next joint scale, over this one."""
        ratio = line.balance(state.sums, self.target)
        if ratio > 1 and not self._idle and not _is_near(line, state.sums):
            return 1.0
        least = 1.0 if state.floored else min(state.floor / state.point.scale, 1.0)
        return min(max(ratio, SHRINK_LIMIT, least), GROWTH_LIMIT)

    def _step(self, state: Iterate, line: Line, ratio: float) -> Iterate:
        """Go to the model's minimum if that lowers the objective, and else as far towards it as is best."""
        old, subproblem = state.point, self.subproblem
        new = Point(subproblem.best(old, state.sums, line, ratio), old.scale * ratio)
        trial = self.evaluate(new, max(state.damping / DAMPING_RELIEF, LEAST_DAMPING))
        rise = subproblem.rise(old.coef, new.coef)
        before, after = (one.point.scale * (one.sums.sum_rho + self.target / 2) for one in (state, trial))
        # A few huge residuals can hide any change of the objective, so within its rounding the gap decides.
        change, size = after - before + rise, before + subproblem.rise(np.zeros_like(old.coef), old.coef)
        blur = 64 * (EPS * size + self.rows.totals.n * state.rounding.working)
        wanted = _SUFFICIENT * old.scale * line.decrement(state.sums)
        if change < -blur - wanted or (change <= blur - wanted and trial.gap < 0.99 * state.gap):
            return self._noted(state, trial, descended=change < -blur)
        length = self._search(old, new, rise)
        if length == 0 and ratio != 1:
            # A quadratic program's line holds only near by.
            nearer = 1 + (ratio - 1) / 8 if abs(ratio - 1) > 1e-3 else 1.0
            return self._step(state, line, nearer)
        if length < 1:
            raised = (
                state.damping if length > 0.5 else max(2 * state.damping / max(length, 1e-4), FIRST_DAMPING)
            )
            between = Point(old.coef + length * (new.coef - old.coef), old.scale * (1 + length * (ratio - 1)))
            trial = self.evaluate(between, min(raised, 1.0))
        return self._noted(
            state, trial, descended=0 < length < 1 and abs(trial.gap - state.gap) > 1e-6 * state.gap
        )

    def _noted(self, state: Iterate, trial: Iterate, *, descended: bool) -> Iterate:
        """Count the steps since the last progress. A gap that only swings between two values is none."""
        least = min(self._least_gap, state.gap) if self._idle else state.gap
        moved = descended or trial.gap < 0.99 * least or abs(trial.point.scale / state.point.scale - 1) > 1e-6
        self._idle, self._least_gap = 0 if moved else self._idle + 1, least
        return trial

    def _search(self, old: Point, new: Point, rise: float) -> float:
        """Where the objective's slope along the step changes sign. The penalty is bounded by its chord."""
        lengths = _LENGTHS
        for _ in range(1 + _REFINEMENTS):
            slopes = self._slopes(old, new, lengths)
            slopes += (new.scale - old.scale) * self.target / 2 + rise
            if slopes[-1] <= 0 or slopes[0] >= 0:
                return float(lengths[-1 if slopes[-1] <= 0 else 0])
            past = int(np.argmax(slopes > 0))
            low, high = lengths[past - 1 : past + 1]
            lengths = np.linspace(low, high, _CUTS + 1)
        return float(low + (high - low) * slopes[past - 1] / (slopes[past - 1] - slopes[past]))


def loss_gradient(k: float, coef: Floats, scale: float, block: Block) -> Floats:
    """The gradient of Σ s·ρ(√w·r/s) in the coefficients."""
    psi = np.clip(scaled_residuals(coef, max(scale, LEAST_SCALE), block), -k, k)
    return -block.transposed(psi * root_weights(block) * row_counts(block))


def _is_near(line: Line, sums: Sums) -> bool:
    return line.decrement(sums) <= NEAR * max(sums.sum_dpsi, 1.0)


def _slopes(k: float, old: Point, new: Point, lengths: Floats, block: Block) -> Floats:
    """The derivative of Σ s·ρ(√w·r/s) at each of these fractions of the way from `old` to `new`."""
    residuals, counts = scaled_residuals(old.coef, 1.0, block), row_counts(block)
    moves = block.fitted(new.coef - old.coef) * root_weights(block)
    scales = (1 - lengths) * old.scale + lengths * new.scale
    psi = np.multiply.outer(-lengths, moves)
    psi += residuals
    psi /= scales[:, None]
    np.clip(psi, -k, k, out=psi)
    score = psi @ (counts * moves)
    return -score - (new.scale - old.scale) / 2 * (np.square(psi, out=psi) @ counts)
