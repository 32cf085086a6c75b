"""Kernel ridge regression on landmarks (Nyström's method), by sweeps, with its error measured.

Pivots drawn from a sample become the landmarks, in whose columns the problem is plain ridge regression.
One sweep builds their Gram matrix.

Let E be the part of K that the landmarks miss, and α = w·residual / ridge. The fitted values differ from
the exact ones by no more than E·α does from zero, in the weighted norm. A second sweep computes E·α
exactly at some probe rows, drawn where E's diagonal is large, and so estimates that norm. If it is too
large, the probes join the sample and the fit is repeated with more centres.
"""

from dataclasses import replace
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from phifit.arrays import Floats
from phifit.bases.kernel import Landmarks
from phifit.compiled.hashing import stream, uniform
from phifit.linalg.whitening import scaled
from phifit.objective.estimate import Solution
from phifit.rows.block import Block
from phifit.rows.sample import Sample
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.kernel.factor import ROUNDING, PivotedFactor, checked_diagonal
from phifit.solvers.kernel.inputs import Scaling
from phifit.solvers.kernel.problem import TOLERANCE, KernelEstimate, KernelProblem

#: Centres are limited to √(WORK / rows), which bounds the time of a sweep, and kept within these ends.
WORK, FEWEST_CENTRES, MOST_CENTRES = 2e12, 1_024, 4_096
PIVOT_ROWS, REMOTE_ROWS, PROBES = 12_000, 4_000, 512
MAX_ROUNDS = 3
#: Blocks shorten as centres are added, to share out the work.
CENTRES_PER_CELL = 12


class _Ranked(NamedTuple):
    """The `limit` rows of highest priority so far, in that order."""

    limit: int
    rows: Sample
    priority: Floats

    @classmethod
    def of(cls, limit: int, block: Block, priority: Floats) -> "_Ranked":
        index = np.argpartition(priority, -limit)[-limit:] if block.size > limit else np.arange(block.size)
        index = index[priority[index] > 0]
        return cls(limit, block.take(index), priority[index]).merged()

    def merged(self, *others: "_Ranked") -> "_Ranked":
        _, samples, priorities = zip(self, *others, strict=True)
        priority = np.concatenate(priorities)
        index = np.argsort(-priority, kind="stable")[: self.limit]
        return _Ranked(self.limit, Sample.joined(samples).take(index), priority[index])


def solve_landmarks(problem: KernelProblem, held: Sample) -> KernelEstimate:
    """The optimum within the span of the landmarks: enough of them to be exact, up to their limit."""
    inputs, size = problem.inputs, problem.rows.totals.size
    if problem.kernel.is_linear and inputs.shift.size <= MOST_CENTRES:
        axes = np.eye(inputs.shift.size)  # As centres, they make the inputs themselves the columns.
        return _fit(problem, Landmarks(problem.kernel, axes, axes))[0]
    limit = int(np.clip(sqrt(WORK / size), FEWEST_CENTRES, MOST_CENTRES))
    remote = problem.rows.sweep(partial(_remote, inputs, min(REMOTE_ROWS, held.size // 3)), _Ranked.merged)
    pool, more = held.take(slice(None, None, -(-held.size // PIVOT_ROWS))), inputs.points(remote.rows)
    # An entry of E·α sums `size` terms of either sign, each at most E's diagonal times w·spread / ridge.
    allowed = 2 * TOLERANCE * problem.strength * sqrt(size)
    for rounds in range(1, MAX_ROUNDS + 1):
        pool = Sample.joined([pool, more])
        found, more = _fit(problem, landmarks_among(problem, pool, allowed, limit))
        if found.solution.converged or len(found.coef) == limit or rounds == MAX_ROUNDS:
            break
        allowed *= max(TOLERANCE / found.solution.gap / 4, 1e-3)
    return replace(found, solution=replace(found.solution, iterations=rounds))


def landmarks_among(problem: KernelProblem, points: Sample, allowed: float, limit: int) -> Landmarks:
    """At most `limit` of the points: enough to leave no more than `allowed` of any one's k(x, x)."""
    x = np.ascontiguousarray(points.matrix.dense)
    factor = PivotedFactor(problem.kernel, x, points.total_weight, limit, problem.seed, problem.threads)
    factor.complete(allowed)
    inverse = np.ascontiguousarray(np.tril(dtrtri(factor.matrix[:, factor.pivots].T, lower=1)[0]))
    return Landmarks(problem.kernel, np.ascontiguousarray(x[:, factor.pivots]), inverse)


def _fit(problem: KernelProblem, landmarks: Landmarks) -> tuple[KernelEstimate, Sample]:
    """The fit on these landmarks with its error, and the probes."""
    rank, key, inputs = landmarks.width, stream(problem.seed, "kernel probes"), problem.inputs
    visit = partial(_gram, problem.rows.basis, inputs, landmarks, key)
    gram, ranked = problem.on(landmarks).rows.sweep(visit, _merged_sums)
    size = rank + problem.intercept
    solve = problem.cholesky(gram[:size, :size] + np.diag(problem.ridge * (np.arange(size) < rank)))
    fit = solve(gram[-1, :size])
    theta, offset = fit[:rank], float(fit[rank:].sum())
    coef, probes = theta @ landmarks.inverse_root, inputs.points(ranked.rows.take(slice(PROBES)))
    targets = np.hstack([landmarks.centres, probes.matrix.dense])
    rows = problem.rows.costing(rank // CENTRES_PER_CELL)
    rss, sums = rows.sweep(partial(_residual_sums, inputs, landmarks, coef, offset, targets))
    score = landmarks.inverse_root @ sums[:rank]
    missed = (sums[rank:] - landmarks.at(probes.matrix.dense).T @ score) / problem.ridge
    # Priority sampling (Duffield, Lund and Thorup): a probe stands for threshold / size rows, or for itself.
    sizes = ranked.priority[:PROBES] * uniform(probes.positions, key)
    stands_for = probes.total_weight * np.maximum(1.0, ranked.priority[PROBES:].sum() / sizes)
    step = solve(np.append(score - problem.ridge * theta, 0.0)[:size])
    error = sqrt(min(float(stands_for @ missed**2), rss)) + sqrt(abs(step @ gram[:size, :size] @ step))
    gap = error / (sqrt(problem.rows.totals.total_weight) * problem.spread)
    solution = Solution(f"sweeps over {rank:,} landmarks", 1, gap, converged=gap <= TOLERANCE, unique=True)
    return problem.estimate(landmarks.centres, coef, offset, rss, float(theta @ theta), solution), probes


def _gram(
    basis: WorkingBasis, inputs: Scaling, landmarks: Landmarks, key: int, block: Block
) -> tuple[Floats, _Ranked]:
    """The Gram matrix of [landmarks | 1 | y], and rows drawn in proportion to w times E's diagonal."""
    (_, columns), (_, y) = block.pieces
    given = Block(
        block.chunk, basis.design, basis.centre, fitting=True, weights=block.weights, counts=block.counts
    )
    left = -np.einsum("ij,ij->i", columns, columns)
    for run, x in inputs.slabs(given):
        diagonal = checked_diagonal(landmarks.kernel, x)
        left[run] = np.where(diagonal + left[run] > ROUNDING * diagonal, diagonal + left[run], 0.0)
    priority = scaled(left, block.total_weight) / uniform(block.positions(), key)
    roots = None if block.total_weight is None else np.sqrt(block.total_weight)
    first, last = scaled(columns.T, roots), scaled(np.array([np.ones(block.size), y]), roots)
    cross = last @ first.T
    gram = np.block([[first @ first.T, cross.T], [cross, last @ last.T]])
    return gram, _Ranked.of(PROBES + 1, given, priority)


def _merged_sums(left: tuple[Floats, _Ranked], right: tuple[Floats, _Ranked]) -> tuple[Floats, _Ranked]:
    return left[0] + right[0], left[1].merged(right[1])


def _residual_sums(
    inputs: Scaling, landmarks: Landmarks, coef: Floats, offset: float, targets: Floats, block: Block
) -> tuple[float, Floats]:
    """Σ w·r², and Σ w·r·k(x, target) for each target."""
    kernel, sums, rss = landmarks.kernel, np.zeros(targets.shape[1]), 0.0
    y = block.residuals(np.zeros(block.width))
    for run, x in inputs.slabs(block):
        residuals = y[run] - offset - kernel.expand(landmarks.centres, coef, x)
        weighted = residuals if block.total_weight is None else residuals * block.total_weight[run]
        rss += float(weighted @ residuals)
        sums += kernel.expand(x, weighted, targets)
    return rss, sums


def _remote(inputs: Scaling, count: int, block: Block) -> _Ranked:
    """The rows farthest from the centre, which a sample would miss and no other row stands in for."""
    reach = np.empty(block.size)
    for run, x in inputs.slabs(block):
        reach[run] = np.square(x).sum(axis=0)
    return _Ranked.of(count, block, reach)
