"""Kernel ridge regression on landmarks (Nyström's method), by sweeps, with its error measured.

Pivots drawn from a sample become the centres. With L·Lᵀ their kernel matrix, L⁻¹·k(centres, x) are
features in which the problem is plain ridge regression, and one sweep builds their Gram matrix.

Let E be the part of K that the features miss, and α = w·residual / ridge. The fitted values differ from
the exact ones by no more than E·α does from zero, in the weighted norm. A second sweep computes E·α
exactly at some probe rows, drawn where E's diagonal is large, and so estimates that norm. If it is too
large, the probes join the sample and the fit is repeated with more centres.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from phifit.arrays import Floats
from phifit.bases.kernel import Kernel
from phifit.compiled.hashing import stream, uniform
from phifit.objective.estimate import Solution
from phifit.rows.block import Block
from phifit.solvers.kernel.factor import ROUNDING, PivotedFactor, checked_diagonal
from phifit.solvers.kernel.inputs import Points, Scaling, slabs
from phifit.solvers.kernel.problem import TOLERANCE, Expansion, KernelProblem

#: Centres are limited to √(WORK / rows), which bounds the time of a sweep, and kept within these ends.
WORK, FEWEST_CENTRES, MOST_CENTRES = 2e12, 1_024, 4_096
PIVOT_ROWS, REMOTE_ROWS, PROBES = 12_000, 4_000, 512
MAX_ROUNDS = 3
#: L⁻¹ is applied in this many bands, to skip most of the zeros above its diagonal.
BANDS = 6
#: Blocks shorten as centres are added, to share out the work, but stay long beside their Gram matrix.
CENTRES_PER_CELL = 12


class _Ranked(NamedTuple):
    """The `limit` points of highest priority so far, and the size that each one's priority was drawn from."""

    limit: int
    points: Points
    priority: Floats
    sizes: Floats

    def top(self, count: int) -> "_Ranked":
        index = np.argsort(-self.priority, kind="stable")[:count]
        return _Ranked(count, self.points.take(index), self.priority[index], self.sizes[index])


@dataclass(frozen=True, eq=False)
class _Features:
    """`unmix` is L⁻¹."""

    inputs: Scaling
    kernel: Kernel
    centres: Floats
    unmix: Floats

    def of(self, x: Floats, out: Floats) -> Floats:
        """Features × points, written to `out`."""
        values, rank = self.kernel.matrix(self.centres, x), len(self.unmix)
        for start, stop in pairwise(rank * k // BANDS for k in range(BANDS + 1)):
            np.matmul(self.unmix[start:stop, :stop], values[:stop], out=out[start:stop])
        return out


def solve_landmarks(problem: KernelProblem, held: Points) -> Expansion:
    """The optimum within the span of the landmarks: enough of them to be exact, up to their limit."""
    if problem.kernel.is_linear and len(held.x) <= MOST_CENTRES:
        axes = np.eye(len(held.x))  # As centres, they make the inputs themselves the features.
        return _fit(problem, _Features(problem.inputs, problem.kernel, axes, axes))[0]
    size = problem.rows.totals.size
    limit = int(np.clip(sqrt(WORK / size), FEWEST_CENTRES, MOST_CENTRES))
    remote = problem.rows.sweep(partial(_remote, problem.inputs, min(REMOTE_ROWS, held.size // 3)), _merged)
    pool = held.take(slice(None, None, -(-held.size // PIVOT_ROWS))).joined(remote.points)
    # An entry of E·α sums `size` terms of either sign, each at most E's diagonal times w·spread / ridge.
    allowed = 2 * TOLERANCE * problem.strength * sqrt(size)
    for rounds in range(1, MAX_ROUNDS + 1):
        features = _landmarks(problem, pool, allowed, limit)
        found, probes = _fit(problem, features)
        if found.solution.converged or len(features.unmix) == limit or rounds == MAX_ROUNDS:
            break
        pool = pool.joined(probes)
        allowed *= max(TOLERANCE / found.solution.gap / 4, 1e-3)
    notes = () if found.solution.converged else (_approximation_note(found, size, problem.spread),)
    return replace(found, solution=replace(found.solution, iterations=rounds), notes=notes)


def _landmarks(problem: KernelProblem, pool: Points, allowed: float, limit: int) -> _Features:
    factor = PivotedFactor(problem.kernel, pool.x, pool.total_weight, limit, problem.seed, problem.threads)
    factor.complete(allowed)
    unmix = np.tril(dtrtri(factor.matrix[:, factor.pivots].T, lower=1)[0])
    centres = np.ascontiguousarray(pool.x[:, factor.pivots])
    return _Features(problem.inputs, problem.kernel, centres, np.ascontiguousarray(unmix))


def _fit(problem: KernelProblem, features: _Features) -> tuple[Expansion, Points]:
    """The fit in these features with its error, and the probes."""
    rank = len(features.unmix)
    rows = problem.rows.costing(rank // CENTRES_PER_CELL)
    gram, ranked = rows.sweep(partial(_gram, features, stream(problem.seed, "kernel probes")), _merged_sums)
    theta, offset = _ridge(problem, gram)
    coef = theta @ features.unmix
    probes = ranked.top(PROBES)
    targets = np.concatenate([features.centres, probes.points.x], axis=1)
    rss, sums = rows.sweep(partial(_residual_sums, features, coef, offset, targets))
    pull = features.unmix @ sums[:rank]
    missed = (
        sums[rank:] - pull @ features.of(probes.points.x, np.empty((rank, probes.points.size)))
    ) / problem.ridge
    # Priority sampling (Duffield, Lund and Thorup): a probe stands for threshold / size rows, or for itself.
    threshold = ranked.priority[PROBES] if len(ranked.priority) > PROBES else 0.0
    stands_for = probes.points.total_weight * np.maximum(1.0, threshold / probes.sizes)
    correction, shift = _ridge(problem, gram, np.append(pull - problem.ridge * theta, 0.0))
    step = np.append(correction, shift)
    error = sqrt(min(float(stands_for @ missed**2), rss)) + sqrt(abs(step @ gram[:-1, :-1] @ step))
    gap = error / (sqrt(rows.totals.total_weight) * problem.spread)
    solution = Solution(f"sweeps over {rank:,} landmarks", 1, gap, converged=gap <= TOLERANCE, unique=True)
    return Expansion(features.centres, coef, offset, rss, float(theta @ theta), solution), probes.points


def _ridge(problem: KernelProblem, gram: Floats, right: Floats | None = None) -> tuple[Floats, float]:
    """Coefficients and offset from the Gram matrix of [features | 1 | y]."""
    rank = len(gram) - 2
    size = rank + problem.intercept
    system = gram[:size, :size] + np.diag(np.where(np.arange(size) < rank, problem.ridge, 0.0))
    solved = problem.cholesky(system)((gram[-1] if right is None else right)[:size])
    return solved[:rank], float(solved[rank]) if problem.intercept else 0.0


def _gram(features: _Features, key: int, block: Block) -> tuple[Floats, _Ranked]:
    rank = len(features.unmix)
    gram, sizes = np.zeros((rank + 2, rank + 2)), np.empty(block.size)
    for index in slabs(block, min(rank, 512)):
        points, columns = features.inputs.points(block, index), np.empty((rank + 2, len(index)))
        diagonal, made = checked_diagonal(features.kernel, points.x), features.of(points.x, columns[:rank])
        left = diagonal - np.einsum("ij,ij->j", made, made)
        sizes[index] = points.total_weight * np.where(left > ROUNDING * diagonal, left, 0.0)
        columns[rank], columns[rank + 1] = 1.0, points.y
        if block.total_weight is not None:
            columns *= np.sqrt(points.total_weight)
        gram += columns @ columns.T
    return gram, _highest(features.inputs, block, sizes / uniform(block.positions(), key), sizes, PROBES + 1)


def _residual_sums(
    features: _Features, coef: Floats, offset: float, targets: Floats, block: Block
) -> tuple[float, Floats]:
    """Σ w·r², and Σ w·r·k(x, target) for each target."""
    rss, sums = 0.0, np.zeros(targets.shape[1])
    for index in slabs(block):
        points = features.inputs.points(block, index)
        residuals = points.y - offset - features.kernel.expand(features.centres, coef, points.x)
        rss += float(points.total_weight @ residuals**2)
        sums += features.kernel.expand(points.x, points.total_weight * residuals, targets)
    return rss, sums


def _remote(inputs: Scaling, count: int, block: Block) -> _Ranked:
    """The rows farthest from the centre, which a sample would miss and no other row stands in for."""
    reach = np.empty(block.size)
    for index in slabs(block):
        reach[index] = np.square(inputs.inputs(block, index)).sum(axis=0)
    return _highest(inputs, block, reach, reach, count)


def _highest(inputs: Scaling, block: Block, priority: Floats, sizes: Floats, count: int) -> _Ranked:
    index = np.argpartition(priority, -count)[-count:] if block.size > count else np.arange(block.size)
    index = index[priority[index] > 0]
    return _Ranked(count, inputs.points(block, index), priority[index], sizes[index]).top(count)


def _merged(left: _Ranked, right: _Ranked) -> _Ranked:
    priority, sizes = np.append(left.priority, right.priority), np.append(left.sizes, right.sizes)
    return _Ranked(left.limit, left.points.joined(right.points), priority, sizes).top(left.limit)


def _merged_sums(left: tuple[Floats, _Ranked], right: tuple[Floats, _Ranked]) -> tuple[Floats, _Ranked]:
    return left[0] + right[0], _merged(left[1], right[1])


def _approximation_note(found: Expansion, size: int, spread: float) -> str:
    gap = found.solution.gap
    return (
        f"The fit is approximate: {len(found.coef):,} centres stand for {size:,} rows. Its values are within "
        f"an estimated {gap * spread:.2g} of the exact fit's (root mean square), or {gap:.1e} of y's spread. "
        "A smoother kernel, a wider bandwidth or a larger strength would bring it closer."
    )
