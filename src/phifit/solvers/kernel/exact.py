"""Kernel ridge regression with every row as a centre, by preconditioned conjugate gradients.

With u = √w the system is (u·K·u + ridge)·a + b·u = u·y, where uᵀa = 0 if there is an intercept. The
preconditioner is the system's own Cholesky factor when it is small, and otherwise comes from a
low-rank factor of K (Díaz, Epperly, Frangella, Tropp and Webber, "Robust, randomized preconditioning
for kernel ridge regression"). The residual's norm bounds that of the error in the fitted values.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.data.source import add
from phifit.data.threads import map_merge
from phifit.objective.estimate import Solution
from phifit.rows.sample import Sample
from phifit.solvers.kernel.factor import PivotedFactor, checked_diagonal
from phifit.solvers.kernel.problem import TOLERANCE, KernelEstimate, KernelProblem

#: The most rows for which the kernel matrix is formed.
DENSE_ROWS = 1_500
#: Between these two sizes, it is formed unless one block of pivots leaves at most this many ridges of trace.
ALWAYS_DENSE_ROWS, EASY_TRACE = 700, 30
MAX_STEPS, MAX_RESTARTS = 500, 4
#: Past this share of y's spread, an error that rounding causes fails the fit.
WORST_GAP = 1e-3
#: Operations of a matrix product that take as long as one kernel value, and as each input adds to it.
VALUE_COST, INPUT_COST = 40, 4
#: A tuned fit aims this far below its tolerance.
MARGIN = 1.5
#: A fit that only measures the held-out error may stop this much further off.
ROUGHER = 3
BAND_POINTS = 256
#: With this many inputs or more, and up to this many rows, half of the kernel matrix is kept: 600 MB.
KEPT_INPUTS, KEPT_ROWS = 24, 12_000

Operator = Callable[[Floats], Floats]


class _Iterate(NamedTuple):
    a: Floats
    offset: float
    residual: Floats
    steps: int


def solve_exact(problem: KernelProblem, points: Sample) -> KernelEstimate:
    """The optimum over `points`, which are all the rows."""
    x, unit = points.matrix.dense, float(points.total_weight.mean())
    total_weight, ridge = points.total_weight / unit, problem.ridge / unit
    root = np.sqrt(total_weight)
    times = _System(problem, x, root, ridge)
    low_rank = None
    if (factor := _worthwhile_factor(problem, x, total_weight, ridge)) is None:
        method, inverse = "Cholesky", _dense_inverse(problem, x, root, ridge)
    else:
        method = f"conjugate gradients, preconditioned at rank {factor.rank:,}"
        low_rank = _LowRank(problem, factor, root, ridge)
        inverse = low_rank.inverse(np.ones(points.size, bool))
    # A residual ρ moves a radial kernel's prediction, wherever it is made, by at most ‖ρ‖ / (2·√ridge).
    target = TOLERANCE * problem.spread * min(1.0, 2 * sqrt(ridge))
    if problem.tolerance > TOLERANCE:
        # The fit is then the exact one to a y that is off by the residual, which is far below its noise.
        target = problem.tolerance * problem.spread * sqrt(points.size) / MARGIN
    found = _refine(times, inverse, root if problem.intercept else None, root * points.y, target)
    gap = float(np.linalg.norm(found.residual)) / (sqrt(points.size) * problem.spread)
    if not gap <= max(WORST_GAP, problem.tolerance):
        raise problem.too_weak(f"the fit cannot be brought nearer its optimum than {gap:.0e} of y's spread")
    errors = ridge * found.a + found.residual
    squared_norm = float(found.a @ (root * (points.y - found.offset) - errors))
    solution = Solution(method, found.steps, gap, converged=gap <= problem.tolerance, unique=True)
    estimate = problem.estimate(
        x, root * found.a, found.offset, unit * float(errors @ errors), squared_norm, solution
    )
    if low_rank is None or problem.noise is None:
        return estimate

    def residuals_without(rows: Sample) -> Floats:
        """The same iteration on the other rows, from this optimum and with this factor."""
        kept = ~np.isin(points.positions, rows.positions)
        free, rest, start = (
            np.where(kept, root, 0.0) if problem.intercept else None,
            low_rank.inverse(kept),
            kept * found.a,
        )
        if free is not None:
            # The coefficients must still sum to zero.
            start -= free @ start / (free @ (turned := rest(free))) * turned
        right = kept * (root * (points.y - found.offset) - times(start))
        step = _refine(lambda a: kept * times(a), rest, free, right, ROUGHER * target)
        refit = replace(estimate, coef=root * (start + step.a), offset=found.offset + step.offset)
        return refit.residuals(problem.kernel, rows)

    return replace(estimate, residuals_without=residuals_without)


def _refine(
    times: Operator, inverse: Operator, free: Floats | None, right: Floats, target: float
) -> _Iterate:
    """Restart from the true residual until it meets the target, or rounding stops it from falling."""
    best = _Iterate(np.zeros(len(right)), 0.0, right, 0)
    for _ in range(MAX_RESTARTS):
        step = _conjugate_gradients(times, inverse, free, best.residual, target)
        a, offset = best.a + step.a, best.offset + step.offset
        residual = step.residual
        if best.steps + step.steps > 1:  # After a single step the updated residual is the true one.
            residual = right - times(a) - (0.0 if free is None else offset * free)
        before, after = np.linalg.norm(best.residual), np.linalg.norm(residual)
        if after < before:
            best = _Iterate(a, offset, residual, best.steps + step.steps)
        if after <= target or not after < before / 10:
            break
    return best


def _conjugate_gradients(
    times: Operator, inverse: Operator, free: Floats | None, right: Floats, target: float
) -> _Iterate:
    """Iterates stay orthogonal to `free`, whose multiple in the residual passes to the offset."""
    a, residual, offset = np.zeros(len(right)), right.copy(), 0.0
    direction, energy = np.zeros(len(right)), 1.0
    turned = None if free is None else inverse(free)
    for steps in range(MAX_STEPS + 1):
        if free is not None and turned is not None:
            share = float(turned @ residual / (turned @ free))
            residual -= share * free
            offset += share
        if steps == MAX_STEPS or np.linalg.norm(residual) <= target:
            break
        descent = inverse(residual)
        if free is not None and turned is not None:
            descent -= free @ descent / (turned @ free) * turned
        previous, energy = energy, float(residual @ descent)
        direction = descent + energy / previous * direction
        image = times(direction)
        if not (energy > 0 and (curvature := direction @ image) > 0):
            break
        a += energy / curvature * direction
        residual -= energy / curvature * image
    return _Iterate(a, offset, residual, steps)


class _System:
    """Multiplies by the system's matrix in bands of its upper triangle, to evaluate each pair once."""

    def __init__(self, problem: KernelProblem, x: Floats, root: Floats, ridge: float) -> None:
        self.problem, self.x, self.root, self.ridge = problem, x, root, ridge
        self.starts = range(0, len(root), BAND_POINTS)
        self.kept: dict[int, Floats] | None = {} if _keeps_bands(x) else None

    def __call__(self, a: Floats) -> Floats:
        band = partial(self._band, self.root * a)
        threads = self.problem.threads if len(self.starts) > 2 else 1
        return self.root * map_merge(band, self.starts, add, threads) + self.ridge * a

    def _band(self, coef: Floats, start: int) -> Floats:
        kernel, stop, out = self.problem.kernel, start + BAND_POINTS, np.zeros(len(coef))
        centres, points = self.x[:, start:stop], self.x[:, start:]
        later = np.where(np.arange(start, len(coef)) < stop, 0.0, coef[start:])
        if self.kept is None:
            out[start:], back = kernel.expand_both(centres, coef[start:stop], points, later)
        else:
            if start not in self.kept:
                self.kept[start] = kernel.matrix(centres, points)
            out[start:], back = coef[start:stop] @ self.kept[start], self.kept[start] @ later
        out[start:stop] += back
        return out


def _keeps_bands(x: Floats) -> bool:
    """With few inputs, computing a value again is as quick as reading it from memory."""
    return len(x) >= KEPT_INPUTS and x.shape[1] <= KEPT_ROWS


def _dense_inverse(problem: KernelProblem, x: Floats, root: Floats, ridge: float) -> Operator:
    checked_diagonal(problem.kernel, x)
    system = problem.kernel.matrix(x, x)
    system.flat[:: len(root) + 1] += ridge / root**2
    solve = problem.cholesky(system)
    return lambda values: solve(values / root) / root


def _worthwhile_factor(
    problem: KernelProblem, x: Floats, total_weight: Floats, ridge: float
) -> PivotedFactor | None:
    """A factor that cost about half as much as the iterations it leaves; None if a dense one is quicker."""
    inputs, size = x.shape
    if size <= ALWAYS_DENSE_ROWS:
        return None
    factor = PivotedFactor(problem.kernel, x, total_weight, size, problem.seed, problem.threads)
    product_cost = (VALUE_COST + (0 if _keeps_bands(x) else INPUT_COST * inputs)) * size / 2
    while factor.grow():
        if size <= DENSE_ROWS and factor.trace > EASY_TRACE * ridge:
            return None
        excess = min(factor.trace, 4 * factor.gain) / ridge
        steps = _expected_steps(excess, 1e9 if problem.tolerance == TOLERANCE else MARGIN / problem.tolerance)
        if 4 * factor.rank**2 > steps * product_cost or excess < problem.tolerance**2:
            break
    return factor


def _expected_steps(excess: float, reduction: float) -> float:
    """Chebyshev's bound for reducing the error by this factor, at a condition number of 1 + excess."""
    root = sqrt(1 + max(excess, 0.0))
    return 0.0 if root == 1 else log(reduction) / np.log1p(2 / (root - 1))


class _LowRank:
    """FᵀF plus a diagonal: the ridge, and what F leaves of K's own. Overwrites F."""

    def __init__(self, problem: KernelProblem, factor: PivotedFactor, root: Floats, ridge: float) -> None:
        self.problem, self.matrix = problem, factor.matrix
        self.outer = 1 / np.sqrt(ridge + factor.total_weight * factor.left)
        self.matrix *= root * self.outer
        self.gram = self._gram(self.matrix)

    def inverse(self, kept: Mask) -> Operator:
        """Woodbury's inverse of the part that belongs to these points."""
        matrix, outer = self.matrix, kept * self.outer
        if not len(matrix):
            return lambda values: values * outer**2
        system = self.gram.copy() if kept.all() else self.gram - self._gram(matrix[:, ~kept])
        system.flat[:: len(system) + 1] += 1
        solve = self.problem.cholesky(system)
        return lambda values: outer * (outer * values - solve(matrix @ (outer * values)) @ matrix)

    def _gram(self, matrix: Floats) -> Floats:
        """Its upper triangle, a band at a time."""
        gram = np.zeros((len(matrix), len(matrix)))

        def band(start: int) -> int:
            rows = slice(start, start + BAND_POINTS)
            np.matmul(matrix[rows], matrix[start:].T, out=gram[rows, start:])
            return 0

        if len(matrix):
            map_merge(band, range(0, len(matrix), BAND_POINTS), add, self.problem.threads)
        return gram
