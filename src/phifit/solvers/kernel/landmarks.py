"""Kernel regression on landmarks (Nyström's method), by sweeps, with its error measured.

Pivots drawn from a sample become the landmarks, in whose columns the problem has a plain ridge penalty.
One sweep builds their Gram matrix, which decides least squares; another loss goes to its own solver.

Let E be the part of K that the landmarks miss, and α = score / ridge. The fitted values differ from
the exact ones by no more than E·α does from zero, in the weighted norm. A second sweep computes E·α
exactly at some probe rows, drawn where E's diagonal is large, and so estimates that norm. If it is too
large, the probes join the sample and the fit is repeated with more centres.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from phifit.arrays import EPS, Floats
from phifit.bases.kernel import Landmarks
from phifit.compiled.hashing import stream, uniform
from phifit.design.matrix import MatrixDesign
from phifit.linalg.whitening import scaled
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.sample import Matrix, Sample
from phifit.solvers.choose import solve
from phifit.solvers.kernel.factor import FACTOR_CELLS, ROUNDING, PivotedFactor, checked_diagonal
from phifit.solvers.kernel.inputs import MOST_CELLS, Scaling
from phifit.solvers.kernel.problem import SHARE_OF_NOISE, TOLERANCE, KernelEstimate, KernelProblem

#: Centres are limited to √(WORK / rows), which bounds the time of a sweep, and kept within these ends.
WORK, FEWEST_CENTRES, MOST_CENTRES = 2e12, 1_024, 4_096
#: Another loss makes about this many Gram matrices, so it gets that much less work.
LOSS_SWEEPS = 32
#: Of a tuned fit's noise, the mean and the largest variance that its landmarks may leave unexplained. Once
#: they have taken `QUICK_WORK`, a mean of `HURRIED` is enough.
NEGLIGIBLE, LARGEST, HURRIED, QUICK_WORK = 1e-3, 0.1, 0.3, 6e10
#: Pivots are drawn from this many rows, and a third as many remote ones.
PIVOT_ROWS, PROBES, QUIET = 12_000, 512, 1e-4
#: The share of the ridge that a bound on rounding errors may reach.
RAW_ROUNDING = 0.5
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
        return fit_landmarks(problem, Landmarks(problem.kernel, axes, axes))[0]
    limit = most_centres(problem)
    # Noise that hides the detail also hides which of two nearby rows is the landmark.
    most = PIVOT_ROWS if problem.noise is None or problem.noise < QUIET else PIVOT_ROWS // 2
    if held.size == size <= most:
        more = held.take(slice(0))
    else:
        remote = problem.rows.sweep(partial(_remote, inputs, min(most, held.size) // 3), _Ranked.merged)
        more = inputs.points(remote.rows)
    pool = held.take(slice(None, None, -(-held.size // most)))
    # An entry of E·α sums `size` terms of either sign, each at most E's diagonal times w·spread / ridge.
    allowed = 2 * TOLERANCE * problem.strength * sqrt(size) * problem.spread ** (2 - problem.loss.degree)
    for rounds in range(1, MAX_ROUNDS + 1):
        pool = Sample.joined([pool, more])
        found, more = fit_landmarks(problem, landmarks_among(problem, pool, allowed, limit))
        if found.solution.converged or problem.noise or len(found.coef) == limit or rounds == MAX_ROUNDS:
            break
        allowed *= max(TOLERANCE / found.solution.gap / 4, 1e-3)
    return replace(found, solution=replace(found.solution, iterations=rounds))


def most_centres(problem: KernelProblem) -> int:
    work = WORK if problem.loss.quadratic else WORK / LOSS_SWEEPS
    return int(np.clip(sqrt(work / problem.rows.totals.size), FEWEST_CENTRES, MOST_CENTRES))


def landmarks_among(problem: KernelProblem, points: Sample, allowed: float, limit: int) -> Landmarks:
    """At most `limit` of the points: enough to leave no more than `allowed` of any one's k(x, x).

    A tuned fit takes only as many as its noise lets show.
    """
    x = np.ascontiguousarray(points.matrix.dense)
    factor = PivotedFactor(problem.kernel, x, points.total_weight, limit, problem.seed, problem.threads)
    if (noise := problem.noise) is None:
        factor.complete(allowed)
    else:
        quick = QUICK_WORK / problem.rows.totals.size / (1 if problem.loss.quadratic else LOSS_SWEEPS / 4)
        while factor.grow():
            mean = factor.trace / points.total_weight.sum() / noise
            hurried = factor.rank**2 >= quick and mean <= HURRIED
            if hurried or (mean <= NEGLIGIBLE and factor.left.max() <= LARGEST * noise):
                break
    inverse = np.ascontiguousarray(np.tril(dtrtri(factor.matrix[:, factor.pivots].T, lower=1)[0]))
    return Landmarks(problem.kernel, np.ascontiguousarray(x[:, factor.pivots]), inverse)


def fit_landmarks(problem: KernelProblem, landmarks: Landmarks) -> tuple[KernelEstimate, Sample]:
    """The fit on these landmarks with its error, and the probes."""
    rank, key, inputs = landmarks.width, stream(problem.seed, "kernel probes"), problem.inputs
    # The Gram matrix of the kernel's own values takes half the time, but L⁻¹ magnifies its rounding errors.
    rounding = EPS * problem.rows.totals.total_weight * np.square(landmarks.inverse_root).sum()
    raw = problem.noise is not None and problem.kernel.is_radial and rounding < RAW_ROUNDING * problem.ridge
    rows = problem.rows.costing(min(rank // 2, MOST_CELLS))
    gram, ranked = rows.sweep(partial(_gram, inputs, landmarks, key, raw), _merged_sums)
    if raw:
        gram[:rank] = landmarks.inverse_root @ gram[:rank]
        gram[:, :rank] = gram[:, :rank] @ landmarks.inverse_root.T
    size = rank + problem.intercept
    penalty, own = np.diag(problem.ridge * (np.arange(size) < rank)), None
    if problem.loss.quadratic:
        inverse = problem.cholesky(gram[:size, :size] + penalty)
        fit = inverse(gram[-1, :size])
    else:
        own = _by_the_loss(problem, landmarks)
        fit = np.roll(own.coef, -problem.intercept)
    theta, offset = fit[:rank], float(fit[rank:].sum())
    coef, probes = theta @ landmarks.inverse_root, inputs.points(ranked.rows.take(slice(PROBES)))
    targets = np.hstack([landmarks.centres, probes.matrix.dense])
    rows, totals = problem.rows.costing(rank // CENTRES_PER_CELL), problem.rows.totals
    scores = partial(_scores, problem.loss, totals.total_weight / totals.n, own.scale if own else None)
    rss, sums = rows.sweep(partial(_residual_sums, inputs, landmarks, coef, offset, targets, scores))
    score = landmarks.inverse_root @ sums[:rank]
    columns = landmarks.at(probes.matrix.dense)
    missed = np.square((sums[rank:] - columns.T @ score) / problem.ridge)
    if problem.noise is not None:
        # That bound is far too high where the ridge is small. The prior's variance in E is what to expect.
        left = problem.kernel.diagonal(probes.matrix.dense) - np.square(columns).sum(axis=0)
        amplitude = (problem.tolerance * problem.spread / SHARE_OF_NOISE) ** 2 / problem.noise
        missed = np.minimum(missed, amplitude * np.maximum(left, 0.0))
    # Priority sampling (Duffield, Lund and Thorup): a probe stands for threshold / size rows, or for itself.
    sizes = ranked.priority[:PROBES] * uniform(probes.positions, key)
    stands_for = probes.total_weight * np.maximum(1.0, ranked.priority[PROBES:].sum() / sizes)
    error = sqrt(min(float(stands_for @ missed), rss))
    if own is None:
        step = inverse(np.append(score - problem.ridge * theta, 0.0)[:size])
        error += sqrt(abs(step @ gram[:size, :size] @ step))
    gap = error / (sqrt(totals.total_weight) * problem.spread)
    method = f"{own.solution.method} on" if own else "sweeps over"
    solution = Solution(
        f"{method} {rank:,} landmarks", 1, gap, converged=gap <= problem.tolerance, unique=True
    )
    found = problem.estimate(landmarks.centres, coef, offset, rss, float(theta @ theta), solution)
    if own is not None:
        return replace(found, landmarks=landmarks, objective=own.objective, scale=own.scale), probes

    def residuals_without(points: Sample) -> Floats:
        columns = np.vstack([landmarks.at(points.matrix.dense), np.ones(points.size), points.y])
        rooted = columns * np.sqrt(points.total_weight)
        rest = gram - rooted @ rooted.T
        return points.y - problem.cholesky(rest[:size, :size] + penalty)(rest[-1, :size]) @ columns[:size]

    return replace(found, landmarks=landmarks, residuals_without=residuals_without), probes


def _by_the_loss(problem: KernelProblem, landmarks: Landmarks) -> Estimate:
    """The intercept comes first. Columns that fit in memory are computed once for all sweeps."""
    posed = problem.on(landmarks)
    if problem.rows.totals.size * landmarks.width <= FACTOR_CELLS:
        sample = posed.rows.gather()
        sample = sample._replace(
            matrix=Matrix(sample.matrix.dense[problem.intercept :], np.arange(landmarks.width))
        )
        posed = replace(
            posed, rows=Rows.of(sample).through(MatrixDesign.of(landmarks.width, problem.intercept))
        )
    return solve(posed)


def _scores(loss: Loss, unit: float, scale: float | None, residuals: Floats, block: Block) -> Floats:
    """Σ w times the mean loss's derivative in each residual. `unit` is the mean weight."""
    weights = 1.0 if block.weights is None else block.weights / unit
    return unit * scaled(loss.score(residuals, weights, (scale or EPS) / sqrt(unit)), block.counts)


def _gram(inputs: Scaling, landmarks: Landmarks, key: int, raw: bool, block: Block) -> tuple[Floats, _Ranked]:
    """The Gram matrix of [landmarks | 1 | y], and rows drawn in proportion to w times E's diagonal.

    If `raw`, the columns are the kernel's values, and the draw is in proportion to w alone.
    """
    rank, left = landmarks.width, np.ones(block.size)
    gram, y = np.zeros((rank + 2, rank + 2)), block.residuals(np.zeros(block.width))
    for run, x in inputs.slabs(block):
        diagonal = checked_diagonal(landmarks.kernel, x)
        columns = landmarks.kernel.matrix(landmarks.centres, x) if raw else landmarks.at(x)
        if not raw:
            rest = diagonal - np.einsum("ij,ij->j", columns, columns)
            left[run] = np.where(rest > ROUNDING * diagonal, rest, 0.0)
        roots = None if block.total_weight is None else np.sqrt(block.total_weight[run])
        first, last = scaled(columns, roots), scaled(np.array([np.ones(x.shape[1]), y[run]]), roots)
        gram[:rank, :rank] += first @ first.T
        gram[rank:] += np.hstack([last @ first.T, last @ last.T])
    gram[:rank, rank:] = gram[rank:, :rank].T
    priority = scaled(left, block.total_weight) / uniform(block.positions(), key)
    return gram, _Ranked.of(PROBES + 1, block, priority)


def _merged_sums(left: tuple[Floats, _Ranked], right: tuple[Floats, _Ranked]) -> tuple[Floats, _Ranked]:
    return left[0] + right[0], left[1].merged(right[1])


def _residual_sums(
    inputs: Scaling,
    landmarks: Landmarks,
    coef: Floats,
    offset: float,
    targets: Floats,
    scores: Callable[[Floats, Block], Floats],
    block: Block,
) -> tuple[float, Floats]:
    """Σ w·r², and Σ score·k(x, target) for each target."""
    kernel, sums = landmarks.kernel, np.zeros(targets.shape[1])
    residuals, slabs = block.residuals(np.zeros(block.width)) - offset, partial(inputs.slabs, block)
    for run, x in slabs():
        residuals[run] -= kernel.expand(landmarks.centres, coef, x)
    values = scores(residuals, block)
    for run, x in slabs():
        sums += kernel.expand(x, values[run], targets)
    return float(scaled(residuals, block.total_weight) @ residuals), sums


def _remote(inputs: Scaling, count: int, block: Block) -> _Ranked:
    """The rows farthest from the centre, which a sample would miss and no other row stands in for."""
    reach = np.empty(block.size)
    for run, x in inputs.slabs(block):
        reach[run] = np.square(x).sum(axis=0)
    return _Ranked.of(count, block, reach)
