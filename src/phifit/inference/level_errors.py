"""The sandwich for robust and quantile fits with absorbed categories, which holds for levels of any size.

A level of few rows never pins its effect down, so the theory is that of the objective with the effects
concentrated out. The bread is its Hessian, the Schur complement. The check loss has none, and is rounded off
within a band first, which for large levels is Powell's (1991) kernel estimate. A level's scores sum to 0, and
its columns are centred; the meat allows for that by the variance that centring leaves to each row.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from phifit.absorbed.within import partialled
from phifit.arrays import Floats, Ints
from phifit.compiled.rho import HUBER, Rho
from phifit.inference.quantile_errors import FEWEST_BEYOND, bandwidth
from phifit.inference.sandwich import Sandwich, are_dependent, with_df_at_most
from phifit.linalg.whitening import Whitening, square_root
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.levels.concentrated import Concentrated
from phifit.solvers.levels.gather import Gathered
from phifit.solvers.levels.panel import Panel
from phifit.solvers.levels.quantile import CORNER, band_width, exact_residuals, multipliers, smoothed
from phifit.solvers.levels.smooth import ConcentratedNewton
from phifit.solvers.m_estimation.sums import inverse_root
from phifit.solvers.newton import Differentiable

METHOD = "within sandwich"
#: Residuals below this share of the fit are rounding.
_EXACT = 1e-12
_FLAT = "the rows near the fit do not determine every coefficient"


@dataclass(frozen=True, eq=False)
class ByRow:
    """Values of a panel's rows, as a function of a block."""

    positions: Ints
    values: Floats

    @classmethod
    def of(cls, panel: Panel, values: Floats) -> "ByRow":
        order = np.argsort(panel.sample.positions, kind="stable")
        return cls(panel.sample.positions[order], values[order])

    def __call__(self, block: Block) -> Floats:
        return self.values[np.searchsorted(self.positions, block.positions())]


def m_covariance(problem: Problem, estimate: Estimate, rho: Rho, method: str) -> Covariance:
    """Of a Huber or MM fit. Under symmetric errors, the estimated scale passes nothing on."""
    name = _named(problem, method)
    if not ((scale := estimate.scale) and scale > 0):
        return withheld(name, "the fit is exact and leaves no spread to measure")
    gathered, objective, coef = _at(problem, estimate)
    hessian = objective.measure(rho, coef, scale, 0.0)[0].hessian
    u = objective.residuals(rho, coef, scale) * objective.roots / scale
    scores, weights = scale * objective.roots * rho.terms(u)[1], gathered.panel.sample.weights
    return _sandwich(problem.rows, gathered, hessian, scores, weights * _nearness(u / rho.c), name)


def quantile_covariance(problem: Problem, estimate: Estimate, tau: float, method: str) -> Covariance:
    name = _named(problem, method)
    gathered, plain, coef = _at(problem, estimate)
    objective = smoothed(plain, tau)
    panel, weights = objective.panel, gathered.panel.sample.weights
    residuals, spare = exact_residuals(objective, tau, coef), panel.sample.size - panel.rank
    share, tied = min(2 * bandwidth(tau, max(spare, 1)), 0.5), residuals == 0
    if spare <= 0:
        return withheld(name, "the fit passes through every row")
    if (surplus := (panel.sums(tied * 1.0).clip(1).sum() - panel.rank) / spare) >= share:
        fact = f"{surplus:.1%} of the spare rows lie exactly on the fit."
        return withheld(name, f"{fact} With such ties y has no density at the quantile")
    if panel.n * min(tau, 1 - tau) < FEWEST_BEYOND:
        return withheld(name, "too few rows lie beyond the quantile. Use more, or a level nearer 0.5")
    scores = weights * multipliers(panel, tau, residuals, tied)
    width = 2 * band_width(residuals, share * spare)
    sums = objective.measure(Rho(HUBER, CORNER), coef, width, 0.0)[0]
    # The rows that the slopes pass through are in the band whatever the density.
    inside = np.count_nonzero(np.abs(residuals) <= width / 2) - np.count_nonzero(tied)
    unit = gathered.panel.sample.total_weight.sum() / panel.n
    hessian = sums.hessian * (unit / width * inside / (inside + panel.slopes))
    nearness = weights * _nearness(residuals / typical_size(residuals))
    return with_df_at_most(_sandwich(problem.rows, gathered, hessian, scores, nearness, name), inside)


def smooth_covariance(problem: Problem, estimate: Estimate, loss: Differentiable, method: str) -> Covariance:
    """Below degree 2 the curvature is infinite at 0, so the loss is rounded off as the check loss is."""
    if loss.degree == 1:
        return quantile_covariance(problem, estimate, 0.5, method)
    gathered, objective, coef = _at(problem, estimate)
    newton, sample = ConcentratedNewton(problem, loss, objective), gathered.panel.sample
    point, spare = newton.point(coef, 0.0), max(sample.size - gathered.panel.rank, 1)
    u = newton.residuals(point)
    if not np.median(np.abs(u)) * point.unit > _EXACT * point.size:
        return withheld(_named(problem, method), "most rows lie on the fit, and leave no spread to measure")
    scores = point.unit * sample.weights * loss.derivatives(u, point.width / point.unit)[0]
    width = point.unit * max(2 - loss.degree, 0.0) * band_width(u, bandwidth(0.5, spare) * spare)
    hessian = newton.model(point.narrowed(width))[1]
    nearness = _nearness(u) ** min(max(2 - loss.degree, 0.0), 1.0)
    return _sandwich(
        problem.rows, gathered, hessian, scores, sample.weights * nearness, _named(problem, method)
    )


def _named(problem: Problem, method: str) -> str:
    return method if method != "auto" else METHOD if problem.rows.weighting.cluster is None else "CR1"


def _at(problem: Problem, estimate: Estimate) -> tuple[Gathered, Concentrated, Floats]:
    assert estimate.factor is not None
    gathered = Gathered.of(problem.rows, estimate.factor, resistant=not problem.loss.convex)
    fit, objective = gathered.recovered(estimate), gathered.objective()
    objective.effects = fit.effects
    return gathered, objective, fit.estimate.coef


def _nearness(u: Floats) -> Floats:
    """Stands for a row's expected curvature, which falls as its spread grows. Its own is too noisy."""
    return 1 / (1 + np.minimum(np.abs(u), 1e3) ** 4)


def _sandwich(
    rows: Rows, gathered: Gathered, hessian: Floats, scores: Floats, weights: Floats, method: str
) -> Covariance:
    """The columns are centred under `weights`."""
    panel, counts, df = gathered.panel, gathered.panel.sample.counts, rows.df - gathered.panel.slopes
    if not panel.slopes:
        return Covariance(method, np.zeros((rows.width, 1)), df)
    if (bread := _slopes_bread(hessian, panel.slopes)) is None:
        return withheld(method, _FLAT)
    centring = ByRow.of(panel, weights)
    sandwich = Sandwich(partialled(rows, centring), Whitening(gathered.turn @ bread, True))
    if are_dependent(rows, method):
        return sandwich.dependent(method, None, ByRow.of(panel, scores), centring)
    shares = weights / panel.spread(panel.sums(weights * counts))
    left = 1 - 2 * shares + panel.spread(panel.sums(counts * np.square(shares)))
    (meat,) = sandwich.sums([ByRow.of(panel, np.square(scores) / left.clip(1e-30))])
    inflation = (panel.n - panel.sizes.size) / max(panel.n - panel.rank, 1e-9)
    return Covariance(method, sandwich.root(None, square_root(meat)) * sqrt(inflation), df)


def _slopes_bread(hessian: Floats, slopes: int) -> Floats | None:
    """A root of the slopes' block of the inverse. Further effects that no near row holds are left alone."""
    others = inverse_root(hessian[slopes:, slopes:], steadied=True)
    if others is None:
        return None
    crossed = hessian[:slopes, slopes:] @ others
    return inverse_root(hessian[:slopes, :slopes] - crossed @ crossed.T, steadied=False)
