"""A kernel fit's residuals at rows that it did not see."""

from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from phifit.arrays import Floats, Ints
from phifit.inference.kernel.kriging import DENSE_SITES, Deleted, typical_size
from phifit.inference.kernel.sites import Sites
from phifit.objective.problem import Loss
from phifit.solvers.kernel.problem import KernelEstimate, KernelProblem
from phifit.solvers.kernel.solve import solve_kernel

#: A fold is this share of the sites, up to a limit; folds are held out until they have enough, or all.
FOLDS, FOLD_SITES, ENOUGH_SITES = 8, 3_000, 300
#: The loss's slope is averaged over this many spreads times rows^(−1/5) each way: Silverman's rule.
WINDOW = 1.8


class HeldOut(NamedTuple):
    """The residual of each row of the first few `sites`. `variances` are the curve's there, if known."""

    sites: Sites
    residuals: Floats
    variances: Floats | None = None

    @classmethod
    def joined(cls, parts: "list[HeldOut]") -> "HeldOut":
        return cls(
            Sites.joined([part.sites for part in parts]), np.concatenate([part.residuals for part in parts])
        )

    def influence(self, problem: KernelProblem) -> "Influence":
        rows, totals = self.sites.rows, problem.rows.totals
        return Influence.of(
            problem.loss, self.residuals, rows.weights, rows.counts, totals.total_weight / totals.n
        )

    def luck(self, problem: KernelProblem, found: KernelEstimate) -> float:
        """The RMSE that all rows would give, over that of these, as the fit's own residuals show it."""
        rows = self.sites.rows
        if not problem.loss.quadratic or not self.residuals.any():
            return 1.0
        inside, outside = (
            np.average(np.square(each), weights=rows.total_weight)
            for each in (found.residuals(problem.kernel, rows), self.residuals)
        )
        return sqrt((found.rmse**2 + max(outside - inside, 0.0)) / outside)

    def score(self, loss: Loss, scale: float | None) -> float:
        """The root mean square under least squares, and else the mean or the largest loss."""
        rows = self.sites.rows
        unit = rows.total_weight.sum() / rows.counts.sum()
        values = loss.value(self.residuals, rows.weights / unit, (scale or 0.0) / sqrt(unit))
        mean = float(np.average(values, weights=rows.counts))
        return sqrt(2 * mean) if loss.quadratic else mean if loss.additive else float(values.max())


class Influence(NamedTuple):
    """A loss as least squares would mimic it: residuals become `working` ones, of this mean `curvature`."""

    working: Floats
    curvature: float

    @classmethod
    def of(cls, loss: Loss, residuals: Floats, weights: Floats, counts: Floats, unit: float) -> "Influence":
        """About the constant that best fits the residuals. `unit` is the mean weight."""
        if loss.quadratic:
            return cls(residuals, 1.0)
        roots = np.sqrt(weights / unit) if loss.weights_are_precisions else np.ones(len(weights))
        counts, even = counts if loss.weights_are_precisions else counts * weights, roots * residuals
        middle = np.quantile(even, 0.5, weights=counts, method="inverted_cdf")
        spread = typical_size(even - middle, counts) or np.abs(even).max()
        if not spread > 0:
            return cls(residuals, 1.0)
        if not loss.additive:
            # Under uniform noise, a row's log likelihood falls by the largest residual over its size.
            return cls(residuals, float(np.abs(even).max() / np.average(np.square(even), weights=counts)))
        scale = spread if loss.fixed_scale is None else loss.fixed_scale / sqrt(unit)

        def scores(shift: float) -> Floats:
            return loss.score(even - shift, 1.0, scale)

        def mean(shift: float) -> float:
            return float(np.average(scores(shift), weights=counts))

        reach = 2 * np.abs(even).max()
        shift = brentq(mean, -reach, reach, xtol=1e-9 * spread, maxiter=400, disp=False)
        window = WINDOW * spread * np.unique(even).size ** -0.2
        curvature = (mean(shift - window) - mean(shift + window)) / (2 * window) or 1 / spread
        return cls((shift + scores(shift) / curvature) / roots, curvature)


def held_out(problem: KernelProblem, sites: Sites, found: KernelEstimate) -> HeldOut:
    """Each site by itself where a formula gives that, and otherwise by fits without some folds."""
    if (problem.loss.quadratic and sites.size <= DENSE_SITES) or sites.size == 1:
        deleted = Deleted.of(sites, problem.kernel, problem.ridge, problem.intercept)
        return HeldOut(sites, deleted.of_rows, deleted.variances)
    step = min(-(-sites.size // FOLDS), FOLD_SITES)
    starts = range(0, min(ENOUGH_SITES, sites.size), step)
    first = sites.take(np.arange(min(starts[-1] + step, sites.size)))
    residuals = np.empty(first.rows.size)
    # A sample of the rows may have left some of a site's out, which the fit to all rows would still see.
    whole = sites.rows.size == problem.rows.totals.size or sites.size == sites.rows.size
    for start in starts:
        fold: Ints = np.flatnonzero(first.of_row // step == start // step)
        rows = first.rows.take(fold)
        if found.residuals_without is not None and whole:
            residuals[fold] = found.residuals_without(rows)
            continue
        others = sites.rows.take(sites.of_row // step != start // step)
        part = problem.of_points(others)
        ratio = problem.rows.totals.total_weight / others.total_weight.sum()
        refit = solve_kernel(replace(part, strength=problem.strength * ratio), others, found.landmarks)
        residuals[fold] = refit.residuals(problem.kernel, rows)
    return HeldOut(first, residuals)
