"""Choosing a kernel's bandwidth and strength by leave-one-out error.

For one bandwidth, the eigenvectors of a low-rank factor give the leave-one-out residuals of every
strength at once. The search runs on a small sample and a low rank first, and moves to larger ones only
if the best fit strains the rank. From a sample to all rows, the ridge (strength·Σ w) is what carries over:
it is the ratio of noise to signal, which does not change with the number of rows.
"""

from dataclasses import dataclass, replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.bases.kernel import Kernel
from phifit.data.source import add
from phifit.data.threads import map_merge
from phifit.inference.kernel.sites import Sites
from phifit.solvers.kernel.factor import PivotedFactor, over_strips
from phifit.solvers.kernel.problem import KernelProblem
from phifit.tuning.record import Curve, Selection

#: The fewest rows, and the rank, of each stage of the search.
STAGES = (3_000, 320), (6_000, 1_024)
#: Large data shows finer detail, so a stage takes this share of it, up to a limit.
SHARE_OF_ROWS, MOST_ROWS = 1 / 8, 32_000
#: Bandwidths are the typical distance between rows times √2 to a power in this range.
WIDEST, NARROWEST = 8, -32
#: The scan ends once two bandwidths in a row score this much worse than the best.
CLEARLY_WORSE = 1.1
#: Ridges, relative to a row's weight times the kernel's diagonal, are whole powers of this.
RIDGE_STEP = 10**0.25
#: The least such ridge is the larger of these, times √rows and times rows: below it, rounding would keep
#: the fit from its tolerance.
LEAST_RIDGE, LEAST_STRENGTH = 1e-7, 1e-9
#: Scores within this share of the best are ties, which go to the smoother fit.
TIE = 1e-6


class _Profile(NamedTuple):
    """One bandwidth's score at each strength. `missed` is the share of K's trace that the factor left."""

    bandwidth: float
    strengths: Floats
    scores: Floats
    #: Whether the factor was too small to try every strength.
    truncated: bool
    missed: float

    @property
    def best(self) -> int:
        return int(np.flatnonzero(self.scores <= self.scores.min() * (1 + TIE))[-1])

    @property
    def score(self) -> float:
        return float(self.scores[self.best])

    @property
    def strength(self) -> float:
        return float(self.strengths[self.best])

    @property
    def strained(self) -> bool:
        """Whether a larger factor might have found a better strength."""
        return self.truncated and self.best <= 1


@dataclass(frozen=True, eq=False)
class _Stage:
    """Sites, and the rank that they may be factored to."""

    problem: KernelProblem
    points: Sites
    rank: int
    tune_strength: bool

    def curve(self, bandwidth: float) -> _Profile:
        problem, points = self.problem, self.points
        kernel, whole = replace(problem.kernel, bandwidth=bandwidth), problem.rows.totals.total_weight
        x = np.ascontiguousarray(points.x)
        factor = PivotedFactor(kernel, x, points.weights, self.rank, problem.seed, threads=1)
        trace = factor.trace or 1.0
        ridges = self._ridges(trace) if self.tune_strength else np.array([problem.ridge])
        while factor.grow() and factor.trace > ridges[0] / 10:
            pass
        # Below the eigenvalues that the factor leaves out, a ridge would be judged on another model.
        floor = min(factor.trace, factor.gain, ridges[-1])
        tried = ridges[ridges >= floor]
        scores = _leave_one_out(factor.matrix, points, tried, problem.intercept)
        truncated = floor > ridges[0] if self.tune_strength else factor.trace > ridges[0] < factor.gain
        return _Profile(bandwidth, tried / whole, scores, truncated, factor.trace / trace)

    def _ridges(self, trace: float) -> Floats:
        size = self.points.size
        rows = size * self.problem.rows.totals.total_weight / self.points.weights.sum()
        ends = np.log([max(LEAST_RIDGE * sqrt(rows), LEAST_STRENGTH * rows), 100.0 * size]) / np.log(
            RIDGE_STEP
        )
        return trace / size * RIDGE_STEP ** np.arange(*np.round(ends))


def tune(
    problem: KernelProblem, points: Sites, tuned: tuple[str, ...], quick: bool
) -> tuple[KernelProblem, Selection, bool]:
    """The problem with the settings in `tuned` chosen, their curves, and whether the rank was too low.

    A `quick` search has the first stage alone.
    """

    def stage(size: int, rank: int) -> _Stage:
        return _Stage(problem, points.take(np.arange(min(size, points.size))), rank, "strength" in tuned)

    search = _Search(_typical_distance(points.x, problem.kernel), problem.threads)
    share = min(int(SHARE_OF_ROWS * problem.rows.totals.size), MOST_ROWS)
    for size, rank in STAGES if points.size > 2 * STAGES[0][1] else STAGES[1:]:
        current = stage(max(size, share), rank)
        curves = search.run(current) if "bandwidth" in tuned else [current.curve(problem.kernel.bandwidth)]
        best = _best(curves)
        narrower = [curve for curve in curves if curve.bandwidth < best.bandwidth][-1:]
        if quick or not any(curve.strained for curve in [best, *narrower]):
            break
    if (strained := best.strained) and "strength" in tuned and not quick:
        # A rough kernel may want a ridge below all that a factor leaves out: ask fewer rows, exactly.
        exact = stage(rank, rank).curve(best.bandwidth)
        best = exact if exact.strength < best.strength else best
        current = stage(rank, rank) if best is exact else current
    tried = {
        "bandwidth": (tuple(c.bandwidth for c in curves), tuple(c.score for c in curves), best.bandwidth),
        "strength": (tuple(best.strengths.tolist()), tuple(best.scores.tolist()), best.strength),
    }
    found = tuple(Curve(name, name, tried[name][0], tried[name][1], (), tried[name][2]) for name in tuned)
    kernel = replace(problem.kernel, bandwidth=best.bandwidth)
    strength = best.strength if "strength" in tuned else problem.strength
    selection = Selection(found, 0, "leave-one-out RMSE", rows=current.points.size)
    return replace(problem, kernel=kernel, strength=strength), selection, strained


class _Search:
    """A scan from wide to narrow in the first stage; then, in every stage, a walk to the nearest minimum."""

    def __init__(self, distance: float, threads: int | None) -> None:
        self.distance, self.threads = distance, threads
        self.start: int | None = None
        self.curves: dict[int, _Profile] = {}

    def run(self, stage: _Stage) -> list[_Profile]:
        """The curves that were tried, narrowest first."""
        self.curves = {}
        if self.start is None:
            self._scan(stage)
        else:
            self._try(stage, [self.start, self.start - 2])
        stride = 1 if self.start is None else 2
        while untried := self._neighbours(stride):
            self._try(stage, untried)
        self.start = self._best_power()
        return [self.curves[power] for power in sorted(self.curves)]

    def _scan(self, stage: _Stage) -> None:
        for power in range(WIDEST, NARROWEST if stage.problem.kernel.is_radial else -WIDEST, -4):
            last = self._try(stage, [power, power - 2])
            least = self.curves[self._best_power()].score
            if last[-1].missed > 0.5 or min(curve.score for curve in last) > CLEARLY_WORSE * least:
                break

    def _neighbours(self, stride: int) -> list[int]:
        best = self._best_power()
        return [
            p for p in (best - stride, best + stride) if p not in self.curves and NARROWEST <= p <= WIDEST
        ]

    def _best_power(self) -> int:
        best = _best(list(self.curves.values()))
        return next(power for power, curve in self.curves.items() if curve is best)

    def _try(self, stage: _Stage, powers: list[int]) -> list[_Profile]:
        found = map_merge(lambda p: [stage.curve(self.distance * 2 ** (p / 2))], powers, add, self.threads)
        self.curves.update(zip(powers, found, strict=True))
        return found


def _best(curves: list[_Profile]) -> _Profile:
    least = min(curve.score for curve in curves)
    return max((c for c in curves if c.score <= least * (1 + TIE)), key=lambda curve: curve.bandwidth)


def _leave_one_out(factor: Floats, points: Sites, ridges: Floats, intercept: bool) -> Floats:
    """The weighted RMSE, at each ridge, of predicting each row from the others. Overwrites `factor`."""
    share, root = points.weights / points.weights.sum(), np.sqrt(points.weights)
    y = root * (points.y - intercept * (share @ points.y))
    factor -= intercept * (factor @ share)[:, None]
    factor *= root
    eigenvalues, vectors = np.linalg.eigh(factor @ factor.T)
    inverses = 1 / (np.maximum(eigenvalues, 0.0) + ridges[:, None])
    coef, own = inverses * (factor @ y @ vectors), points.removed / points.weights

    def squares(strip: slice) -> Floats:
        turned = vectors.T @ factor[:, strip]
        residuals = y[strip] - coef @ turned
        leverages = (inverses @ np.square(turned, out=turned) + intercept * share[strip]) * own[strip]
        return np.square(residuals / np.maximum(1 - leverages, EPS)).sum(axis=1)

    return np.sqrt(over_strips(squares, points.size, threads=1) / points.weights.sum())


def _typical_distance(x: Floats, kernel: Kernel) -> float:
    """About the distance between two rows as the kernel measures it, or their distance from the origin."""
    offsets = np.abs(x - np.median(x, axis=1, keepdims=True) if kernel.is_radial else x)
    # The median ignores outliers, but is zero for a column that is mostly one value.
    middle = np.median(offsets, axis=1)
    spreads = 2 * np.where(middle > 0, middle, offsets.mean(axis=1))
    return float(np.linalg.norm(spreads, 1 if kernel.name == "laplacian" else 2)) or 1.0
