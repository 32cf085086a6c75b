"""A kernel fit's bands: the Gaussian process's shape, scaled so that they cover the held-out rows."""

from dataclasses import dataclass, field, replace
from math import exp, log, sqrt

import numpy as np
from scipy.optimize import brentq

from phifit.arrays import Floats, Ints
from phifit.bases.kernel import Kernel
from phifit.inference.intervals import Band
from phifit.inference.kernel.held_out import HeldOut
from phifit.inference.kernel.kriging import DENSE_SITES, Deleted, Kriging, typical_size
from phifit.inference.kernel.sites import Sites, squared_distances
from phifit.inference.steep_ends import Ends, end_root
from phifit.models.kernel import KernelModel
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.solvers.kernel.problem import KernelEstimate, KernelProblem

#: Points that are compared with all the sites at once.
STRIP = 512
#: A local spread rests on this many times √rows residuals, and is at least this share of the median one.
NEIGHBOURS, LEAST_SPREAD = 2.0, 0.1
#: A bandwidth that suits the values biases the slopes, so their errors are those under this share of it.
SLOPE_BANDWIDTH = 0.7
#: The share of the points that places an end's pole, and about the fewest of them.
POLE, POLE_POINTS = 0.06, 6


@dataclass(frozen=True, eq=False)
class Posterior:
    """`amplitude`² times the variance of a process that was seen at `points` with this `noise`.

    `scale` is the spread of a new row of weight one, and `df` the number of residuals behind both.
    `residuals` are the fit's mean working residual at each point, which earlier model files lack.
    """

    points: Floats
    noise: Floats
    amplitude: float
    scale: float
    df: float
    residuals: Floats | None = None

    @classmethod
    def of(
        cls, problem: KernelProblem, found: KernelEstimate, sites: Sites, held: HeldOut, correction: float
    ) -> "Posterior":
        """`correction` is the factor by which the held-out residuals are too small."""
        loss, seen, totals = problem.loss, held.sites, problem.rows.totals
        working, curvature = held.influence(problem)
        ridge, kernel, intercept = problem.ridge / curvature, problem.kernel, problem.intercept
        # Among many sites, some that were not held out stand for all the others that are nearest to them.
        first = 0 if sites.size <= DENSE_SITES else seen.size
        points, owners = _summary(sites.x[:, first:])
        weights = np.asarray(np.bincount(owners, sites.weights[first:]), float)
        noise = ridge / (weights * (totals.total_weight / weights.sum()))
        if first:
            variances = Kriging(kernel, points, noise, intercept).variances(seen.x)
        elif loss.quadratic and held.variances is not None:
            variances = held.variances
        else:
            variances = Deleted.of(sites, kernel, ridge, intercept).variances[: seen.size]
        inside = HeldOut(sites, found.residuals(kernel, sites.rows)).influence(problem).working
        residuals = np.bincount(owners, (sites.weights * sites.means(inside))[first:]) / weights
        scores = seen.means(working) / np.sqrt(variances + ridge / seen.removed)
        repeats = seen.weights / seen.removed
        amplitude = sqrt(np.average(np.square(scores), weights=repeats))
        scale = _scale(held, amplitude**2 * variances[seen.of_row], loss.bounded_score)
        if not loss.has_scale:
            noise *= np.square(_local_spreads(held, points, loss))
        df = float(repeats.sum() - intercept)
        return cls(points, noise, correction * amplitude, correction * scale, df, residuals)

    def kriging(self, kernel: Kernel, intercept: bool) -> Kriging:
        if "_kriging" not in vars(self):
            vars(self)["_kriging"] = Kriging(kernel, self.points, self.noise, intercept)
        return vars(self)["_kriging"]

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self))


@dataclass(frozen=True, eq=False)
class _WithEnds(KernelModel):
    """With further columns: the terms at the ends of some axes, and then those of a `narrower` kernel."""

    ends: dict[int, Ends]
    narrower: Kernel

    def terms(self, points: Floats) -> Floats:
        return np.vstack([points[:0], *(ends.terms(points[axis]).T for axis, ends in self.ends.items())])

    def columns(self, points: Floats) -> Floats:
        narrower = KernelModel.columns(replace(self, kernel=self.narrower), points)
        return np.vstack([super().columns(points), self.terms(points), narrower])


@dataclass(frozen=True, eq=False)
class KernelBand(Band):
    model: KernelModel
    posterior: Posterior = field(kw_only=True)

    def linearised(self, name: str) -> tuple[KernelModel, Floats]:
        """The curve through the process's values at the points, since a rough process itself has no slope."""
        model, posterior, points = self.model, self.posterior, self.posterior.points
        kernel, intercept = model.kernel, int(model.design.intercept)
        process, sources = posterior.kriging(kernel, bool(intercept)), model.design.sources[intercept:]
        # A polynomial kernel is a model that the user has chosen, as a formula is.
        axes = [axis for axis, used in enumerate(sources) if name in used and model.kernel.is_radial]
        places = {axis: np.unique(points[axis]) for axis in axes}
        ends = {
            axis: Ends.of(x, max(POLE, POLE_POINTS / (x.size + 4 * POLE_POINTS)))
            for axis, x in places.items()
            if x.size > 2
        }
        narrower = kernel
        if kernel.is_radial:
            narrower = replace(kernel, bandwidth=SLOPE_BANDWIDTH * kernel.bandwidth)
        root = Kriging(narrower, points, posterior.noise, bool(intercept)).coefficient_root()[intercept:]
        zeros = np.zeros(points.shape[1])
        tangent = _WithEnds(model.basis, model.inputs, kernel, points, zeros, 0, ends, narrower)
        terms = tangent.terms(points)
        root = np.pad(posterior.amplitude * root, [(intercept + zeros.size + len(terms), 0), (0, 0)])
        if not ends:
            return tangent, root
        fitted = model.kernel.expand(model.centres, model.coef, points)
        y = fitted + (0.0 if posterior.residuals is None else posterior.residuals)
        missed, errors = process.smoothed(terms.T)
        scores, spreads = process.smoothed(y[:, None])[0][:, 0] @ missed, np.full(len(terms), fitted.std())
        of_ends = np.vstack([errors, -np.eye(len(terms))]) @ end_root(
            missed, scores, posterior.amplitude, spreads
        )
        return tangent, np.hstack([root, np.pad(of_ends, [(0, zeros.size), (0, 0)])])

    def _fit_and_error(self, block: Block) -> Floats:
        process = self.posterior.kriging(self.model.kernel, self.model.design.intercept)
        variances = np.empty(block.size)
        for run, x in self.model.inputs.slabs(block):
            strips = range(0, x.shape[1], STRIP)
            variances[run] = np.concatenate([process.variances(x[:, at : at + STRIP]) for at in strips])
        return np.column_stack([self.model.fitted(block), self.posterior.amplitude * np.sqrt(variances)])


def _summary(x: Floats) -> tuple[Floats, Ints]:
    """As many of the first points as can be factorised, and which of those is nearest to each point."""
    points = np.ascontiguousarray(x[:, :DENSE_SITES])
    strips = range(points.shape[1], x.shape[1], STRIP)
    nearest = [squared_distances(x[:, at : at + STRIP], points).argmin(axis=1) for at in strips]
    return points, np.concatenate([np.arange(points.shape[1]), *nearest])


def _local_spreads(held: HeldOut, points: Floats, loss: Loss) -> Floats:
    """The spread of the residuals near each point, over the one that acts for all of them."""
    rows = held.sites.rows
    # Equal rows are one reading, whether they were repeated or counted.
    keys = np.column_stack([held.sites.of_row, rows.y, rows.weights])
    _, firsts, reading = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    step = -(-firsts.size // DENSE_SITES)
    firsts, counts = firsts[::step], np.bincount(reading, rows.counts)[::step]
    even = (held.residuals * np.sqrt(rows.weights if loss.weights_are_precisions else 1.0))[firsts]
    order, count = np.argsort(even), min(int(NEIGHBOURS * sqrt(even.size)), even.size)
    squares = squared_distances(points, rows.matrix.dense[:, firsts[order]])
    nearest = order[np.sort(np.argpartition(squares, count - 1, axis=1)[:, :count])]
    near, passed = even[nearest], counts[nearest].cumsum(axis=1)
    medians = np.take_along_axis(near, (2 * passed >= passed[:, -1:]).argmax(axis=1, keepdims=True), axis=1)
    ranges = np.average(np.abs(near - medians), weights=counts[nearest], axis=1)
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
