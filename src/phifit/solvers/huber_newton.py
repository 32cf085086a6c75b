"""Damped Newton sweeps for Huber's objective, at a given scale or jointly with it.

The objective is convex in the coefficients and the scale together (Huber and Ronchetti, 2009, §7.7).
Each sweep gives the model of `huber_model`, whose minimum is exact once the right rows are inside.
A step that overshoots is cut back to the minimum along its line, and raises the damping.
"""

from dataclasses import dataclass
from functools import partial
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.errors import SolverError
from phifit.linalg.block import Block
from phifit.linalg.rows import Rows
from phifit.objective.rho import Rho
from phifit.solvers.exact_fit import scale_floor
from phifit.solvers.huber_model import Line, Point, Terrain
from phifit.solvers.robust_sums import (
    FAILED_GAP,
    Rounding,
    Sums,
    finished,
    measure,
    row_counts,
    scaled_residuals,
)

MAX_ITERATIONS = 1000
FIRST_DAMPING, LEAST_DAMPING, DAMPING_RELIEF = 1e-3, 1e-9, 30.0
#: Limits on one step of the joint scale. The inside rows' residual sum is a difference, good to about 1e-14.
SHRINK_LIMIT, GROWTH_LIMIT = 1e-6, 4.0
#: A small given scale is approached by this factor at a time, so that enough rows stay inside to guide a step.
APPROACH = 0.1
#: The mean squared change of u, over the rows inside, below which a point is near the best for its scale.
NEAR = 0.25
_LEAST_SPREAD = 1e-3
#: The step lengths that a line search tries first; and how many cuts each later sweep makes in the bracket.
_LENGTHS = np.r_[0.0, 4.0 ** np.arange(-18, 1)]
_CUTS, _REFINEMENTS = 12, 2


class State(NamedTuple):
    """A point, and what a sweep found there. It is `floored` if the scale is too small to go on falling."""

    point: Point
    sums: Sums
    gap: float
    floored: bool
    damping: float


@dataclass(eq=False)
class Newton:
    """`target` is what Σψ² comes to at the joint scale. `grain` and `margin` are as for `scale_floor`."""

    rows: Rows
    k: float
    terrain: Terrain
    target: float
    grain: float = 0.0
    margin: float = 0.0
    iterations: int = 0

    def look(self, point: Point, damping: float, *, joint: bool) -> State:
        """One sweep, which also measures the distance from optimality."""
        rows, n = self.rows, self.rows.census.n
        sums = measure(rows, Rho(False, self.k), self.terrain.frame, *point, damping)
        rounding = self._rounding(point, sums)
        floored = point.scale <= 2 * self._floor(point, sums)
        left = self.terrain.imbalance(point.coef, sums)
        if joint:
            excess = sqrt(sums.squares / n) - sqrt(self.target / n)
            floored = floored and excess < 0
            left = left if floored else max(left, abs(excess))
        return State(point, sums, left / rounding.yardstick(sums, point.scale, n), floored, damping)

    def joint(self, start: Point) -> State:
        """The optimum over the coefficients and the scale."""
        return self._settle(self.look(start, FIRST_DAMPING, joint=True), joint=True)

    def at_scale(self, state: State, scale: float) -> State:
        """The optimum at `scale`, or at the floor if that is higher, by following the path of optima to it."""
        approach = APPROACH
        while state.point.scale != scale and not (state.floored and scale < state.point.scale):
            point, sums = state.point, state.sums
            line = self._line(state)
            if not self._near(line, sums):
                state, approach = self._step(state, line, 1.0, joint=False), APPROACH
                continue
            goal = max(scale, approach * point.scale, min(self._floor(state.point, state.sums), point.scale))
            coef = self.terrain.best(point, sums, line, min(goal / point.scale, GROWTH_LIMIT))
            state = self.look(Point(coef, goal), state.damping, joint=False)
            # Where no row crossed a corner the path is straight, and longer strides are safe.
            approach = max(approach**2, SHRINK_LIMIT) if state.sums.inside == sums.inside else APPROACH
        return self._settle(state, joint=False)

    def _settle(self, state: State, *, joint: bool) -> State:
        before = inf
        while not finished(state.gap, before):
            if self.iterations >= MAX_ITERATIONS and state.gap <= FAILED_GAP:
                break
            line = self._line(state)
            ratio = self._ratio(state, line) if joint else 1.0
            before, state = state.gap, self._step(state, line, ratio, joint=joint)
        return state

    def _line(self, state: State) -> Line:
        self.iterations += 1
        if self.iterations > MAX_ITERATIONS:
            raise SolverError(
                f"Huber regression did not converge in {MAX_ITERATIONS} steps: its equations are off by "
                f'{state.gap:.1e}. Where almost no residual is within k scales, use loss="l1".'
            )
        return self.terrain.line(state.point, state.sums)

    def _near(self, line: Line, sums: Sums) -> bool:
        return line.decrement(sums) <= NEAR * max(sums.inside, 1.0)

    def _ratio(self, state: State, line: Line) -> float:
        """The next joint scale, over this one."""
        ratio = line.balance(state.sums, self.target)
        if ratio > 1 and not self._near(line, state.sums):
            return 1.0
        least = 1.0 if state.floored else min(self._floor(state.point, state.sums) / state.point.scale, 1.0)
        return min(max(ratio, SHRINK_LIMIT, least), GROWTH_LIMIT)

    def _rounding(self, point: Point, sums: Sums) -> Rounding:
        return Rounding.of(self.rows.basis, point.coef, sums.sizes, sums.held)

    def _floor(self, point: Point, sums: Sums) -> float:
        # The margin is for the residuals, which are far below the scale where a light penalty interpolates.
        spread = max(sqrt(sums.squares / self.rows.census.n), _LEAST_SPREAD)
        return scale_floor(self._rounding(point, sums), self.margin / min(spread, 1.0), self.grain)

    def _step(self, state: State, line: Line, ratio: float, *, joint: bool) -> State:
        """Go to the model's minimum if that lowers the objective, and else as far towards it as is best."""
        old, terrain = state.point, self.terrain
        new = Point(terrain.best(old, state.sums, line, ratio), old.scale * ratio)
        trial = self.look(new, max(state.damping / DAMPING_RELIEF, LEAST_DAMPING), joint=joint)
        rise = terrain.rise(old.coef, new.coef)
        before, after = (one.point.scale * (one.sums.loss + self.target / 2) for one in (state, trial))
        # A few huge residuals can hide any change of the objective, so within its rounding the gap decides.
        change, blur = after - before + rise, 64 * EPS * (before + self.rows.census.n * self._blur(state))
        if change < -blur or (change <= blur and trial.gap < state.gap):
            return trial
        length = self._search(old, new, rise)
        if length == 1:
            return trial
        if length == 0 and ratio != 1:
            return self._step(state, line, 1.0, joint=joint)
        damping = min(1.0, state.damping * (1.0 if length > 0.5 else 2 / max(length, 1e-4)))
        between = Point(old.coef + length * (new.coef - old.coef), old.scale * (1 + length * (ratio - 1)))
        return self.look(between, damping, joint=joint)

    def _blur(self, state: State) -> float:
        return self._rounding(state.point, state.sums).working / EPS

    def _search(self, old: Point, new: Point, rise: float) -> float:
        """Where the objective's slope along the step changes sign. The penalty is bounded by its chord."""
        lengths = _LENGTHS
        for _ in range(1 + _REFINEMENTS):
            slopes = self.rows.sweep(partial(_slopes, self.k, old, new, lengths))
            slopes += (new.scale - old.scale) * self.target / 2 + rise
            if slopes[-1] <= 0 or slopes[0] >= 0:
                return float(lengths[-1 if slopes[-1] <= 0 else 0])
            past = int(np.argmax(slopes > 0))
            low, high = lengths[past - 1 : past + 1]
            lengths = np.linspace(low, high, _CUTS + 1)
        return float(low + (high - low) * slopes[past - 1] / (slopes[past - 1] - slopes[past]))


def _slopes(k: float, old: Point, new: Point, lengths: Floats, block: Block) -> Floats:
    """The derivative of Σ s·ρ(√w·r/s) at each of these fractions of the way from `old` to `new`."""
    residuals, counts = scaled_residuals(old.coef, 1.0, block), row_counts(block)
    moves = block.fitted(new.coef - old.coef)
    if block.weights is not None:
        moves *= np.sqrt(block.weights)
    scales = (1 - lengths) * old.scale + lengths * new.scale
    psi = np.multiply.outer(-lengths, moves)
    psi += residuals
    psi /= scales[:, None]
    np.clip(psi, -k, k, out=psi)
    pull = psi @ (counts * moves)
    return -pull - (new.scale - old.scale) / 2 * (np.square(psi, out=psi) @ counts)
