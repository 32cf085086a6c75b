"""A kernel fit's bands: the Gaussian process's shape, scaled so that they cover the held-out rows."""

from dataclasses import dataclass, field, replace
from math import exp, log, sqrt

import numpy as np
from scipy.optimize import brentq

from phifit.arrays import Floats
from phifit.bases.kernel import Kernel
from phifit.inference.intervals import Band
from phifit.inference.kernel.held_out import HeldOut
from phifit.inference.kernel.kriging import DENSE_SITES, Deleted, Kriging, typical_size
from phifit.inference.kernel.sites import Sites, squared_distances
from phifit.models.kernel import KernelModel
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.solvers.kernel.problem import KernelProblem

#: Points that are compared with all the sites at once.
STRIP = 512
#: A local spread rests on this many times √rows residuals, and is at least this share of the median one.
NEIGHBOURS, LEAST_SPREAD = 2.0, 0.1
#: A bandwidth that suits the values biases the slopes, so their errors are those under this share of it.
SLOPE_BANDWIDTH = 0.5


@dataclass(frozen=True, eq=False)
class Posterior:
    """`amplitude`² times the variance of a process that was seen at `points` with this `noise`.

    `scale` is the spread of a new row of weight one, and `df` the number of residuals behind both.
    """

    points: Floats
    noise: Floats
    amplitude: float
    scale: float
    df: float

    @classmethod
    def of(cls, problem: KernelProblem, sites: Sites, held: HeldOut, correction: float) -> "Posterior":
        """`correction` is the factor by which the held-out residuals are too small."""
        loss, seen, totals = problem.loss, held.sites, problem.rows.totals
        working, curvature = held.influence(problem)
        ridge, kernel, intercept = problem.ridge / curvature, problem.kernel, problem.intercept
        if sites.size <= DENSE_SITES:
            points, weights = sites.x, sites.weights
            variances = held.variances if loss.quadratic else None
            if variances is None:
                everyone = np.ones(sites.size, bool)
                variances = Deleted.of(sites, kernel, ridge, intercept, everyone).variances[: seen.size]
        else:
            points, weights = _summary(sites, seen.size)
        noise = ridge / (weights * (totals.total_weight / weights.sum()))
        if sites.size > DENSE_SITES:
            variances = Kriging(kernel, points, noise, intercept).variances(seen.x)
        assert variances is not None
        scores = seen.means(working) / np.sqrt(variances + ridge / seen.removed)
        repeats = seen.weights / seen.removed
        amplitude = sqrt(np.average(np.square(scores), weights=repeats))
        scale = _scale(held, amplitude**2 * variances[seen.of_row], loss.bounded_score)
        if not loss.has_scale:
            noise *= np.square(_local_spreads(held, points, loss))
        return cls(
            points, noise, correction * amplitude, correction * scale, float(repeats.sum() - intercept)
        )

    def kriging(self, kernel: Kernel, intercept: bool) -> Kriging:
        if "_kriging" not in vars(self):
            vars(self)["_kriging"] = Kriging(kernel, self.points, self.noise, intercept)
        return vars(self)["_kriging"]

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self))


@dataclass(frozen=True, eq=False)
class KernelBand(Band):
    model: KernelModel
    posterior: Posterior = field(kw_only=True)

    def linearised(self) -> tuple[KernelModel, Floats]:
        """The curve through the process's values at the points, since a rough process itself has no slope."""
        points, kernel = self.posterior.points, self.model.kernel
        kernel = replace(kernel, bandwidth=SLOPE_BANDWIDTH * kernel.bandwidth) if kernel.is_radial else kernel
        process = Kriging(kernel, points, self.posterior.noise, self.model.design.intercept)
        tangent = replace(self.model, kernel=kernel, centres=points, coef=np.zeros(points.shape[1]))
        return tangent, self.posterior.amplitude * process.coefficient_root()

    def _fit_and_error(self, block: Block) -> Floats:
        process, variances = (
            self.posterior.kriging(self.model.kernel, self.model.design.intercept),
            np.empty(block.size),
        )
        for run, x in self.model.inputs.slabs(block):
            strips = range(0, x.shape[1], STRIP)
            variances[run] = np.concatenate([process.variances(x[:, at : at + STRIP]) for at in strips])
        return np.column_stack([self.model.fitted(block), self.posterior.amplitude * np.sqrt(variances)])


def _summary(sites: Sites, skipped: int) -> tuple[Floats, Floats]:
    """Some of the sites after the first few, each with the weight of all those that are nearest to it."""
    points = np.ascontiguousarray(sites.x[:, skipped : skipped + DENSE_SITES])
    strips = range(skipped + points.shape[1], sites.size, STRIP)
    nearest = [squared_distances(sites.x[:, at : at + STRIP], points).argmin(axis=1) for at in strips]
    owners = np.concatenate([np.arange(points.shape[1]), *nearest])
    return points, np.asarray(np.bincount(owners, sites.weights[skipped:]), float)


def _local_spreads(held: HeldOut, points: Floats, loss: Loss) -> Floats:
    """The spread of the residuals near each point, over the one that acts for all of them."""
    rows, step = held.sites.rows, -(-held.residuals.size // DENSE_SITES)
    even = (held.residuals * np.sqrt(rows.weights if loss.weights_are_precisions else 1.0))[::step]
    count = min(int(NEIGHBOURS * sqrt(even.size)), even.size)
    squares = squared_distances(points, rows.matrix.dense[:, ::step])
    near = even[np.argpartition(squares, count - 1, axis=1)[:, :count]]
    ranges = np.abs(near - np.median(near, axis=1, keepdims=True)).mean(axis=1)
    if not (floor := LEAST_SPREAD * np.median(ranges)) > 0:
        return np.ones(len(near))
    ranges = np.maximum(ranges, floor)
    # A quantile's curvature is the mean density, and another loss's score has the mean variance.
    return ranges * ((1 / ranges).mean() if loss.bounded_score else np.square(ranges).mean() ** -0.5)


def _scale(held: HeldOut, variances: Floats, robust: bool) -> float:
    """The noise which, beside the curve's `variances`, gives the residuals a standard deviation of one."""
    rows, residuals = held.sites.rows, held.residuals

    def excess(log_scale: float) -> float:
        scores = residuals / np.sqrt(variances + exp(2 * log_scale) / rows.weights)
        near = np.abs(scores) <= (3.5 * typical_size(scores, rows.counts) if robust else np.inf)
        return float(np.average(np.square(scores[near]), weights=rows.counts[near])) - 1

    if not (largest := float(np.abs(np.sqrt(rows.weights) * residuals).max())):
        return 0.0
    low, high = log(largest) - 60, log(largest) + 1
    return exp(brentq(excess, low, high, xtol=1e-9)) if excess(low) > 0 else 0.0
