"""Quantile regression with very many levels: smoothing, and then a linear program on the rows near the fit.

The check loss, rounded off within a band, is Huber's with a tilt (Madsen and Nielsen, 1993). Newton's method
follows its optimum as the band narrows, until few levels have a second row inside. Any other level adds
only a linear term. The smoothed scores are feasible multipliers, so the program on the rest is bounded,
and the interior-point method solves it with the effects eliminated. If a row that was left out turns out to
have changed side, the band is widened.
"""

from functools import partial

import numpy as np

from phifit.absorbed.panel import Panel
from phifit.arrays import EPS, Floats, Mask
from phifit.errors import SolverError
from phifit.objective.estimate import Estimate, Solution
from phifit.rows.rows import Rows
from phifit.solvers.levels.concentrated import Concentrated, LevelFit
from phifit.solvers.levels.huber import ConcentratedNewton
from phifit.solvers.levels.uniqueness import uniqueness_notes
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE, SUSPICIOUS
from phifit.solvers.m_estimation.huber_model import Point
from phifit.solvers.qp.interior import interior_point
from phifit.solvers.qp.normal_equations import NormalEquations
from phifit.solvers.qp.program import PiecewiseLinearQP

#: With its corner here, Huber's ψ spans 1, as the check loss's slopes do. The scale is then the band's width.
CORNER = 0.5
#: The band is to hold so many second rows, or so many for each column, or this multiple of √rows.
BAND_ROWS, BAND_ROWS_PER_TERM, BAND_ROWS_PER_ROOT = 200, 5, 2.0
#: The most that one stage narrows the band; and the factor by which it is widened.
NARROWING, WIDENING = 1e-2, 4.0
#: A residual within this many roundings of its terms is zero.
TIE = 64.0
#: The relative duality gap, and imbalance of the multipliers, past which a fit is not optimal.
FAILED_GAP = 1e-9


def smoothed(objective: Concentrated, tau: float) -> Concentrated:
    """The tilted objective, in which weights multiply the loss as counts do."""
    panel, weights = objective.panel, objective.panel.sample.total_weight
    panel = panel.with_rows(weights=np.ones(weights.size), counts=weights * (panel.n / weights.sum()))
    return Concentrated(panel, objective.blur, tau - 0.5)


def solve_quantile(rows: Rows, tau: float, objective: Concentrated) -> LevelFit:
    """The optimum of the check loss."""
    weights, objective = objective.panel.sample.total_weight, smoothed(objective, tau)
    panel, newton = objective.panel, ConcentratedNewton.of(rows, objective, CORNER, 1.0)
    point, gap, steps = Point(np.zeros(panel.width), 1.0), 0.0, 0
    coef, holding = point.coef, np.zeros(panel.sample.size, bool)
    if panel.width:
        point = _approach(newton, tau)
        coef, holding, gap, steps = _finish(objective, tau, point, newton.standardised(point))
    residuals = exact_residuals(objective, tau, coef)
    notes = uniqueness_notes(panel, holding | (residuals == 0))
    method = "interior point on the rows near the fit, with the effects eliminated"
    solution = Solution(method, newton.iterations + steps, gap, unique=not notes)
    loss = float(weights @ (residuals * (tau - (residuals < 0))))
    return LevelFit(Estimate(coef, loss, None, solution, None, notes=notes), objective.effects)


def exact_residuals(objective: Concentrated, tau: float, coef: Floats) -> Floats:
    """From each level's quantile, which is left in `effects`. They are 0 where they are only rounding."""
    panel, sample = objective.panel, objective.panel.sample
    partial_residuals = sample.y - sample.matrix.times(coef)
    objective.effects = panel.quantiles(partial_residuals, sample.counts, tau, objective.effects)
    effects = panel.spread(objective.effects)
    residuals, inputs = partial_residuals - effects, objective.input_rounding(coef)
    rounding = TIE * (sample.matrix.rounding(coef) + EPS * np.abs(effects)) + 2 * inputs
    residuals[np.abs(residuals) <= rounding] = 0.0
    return residuals


def multipliers(panel: Panel, tau: float, residuals: Floats, free: Mask) -> Floats:
    """Each row's slope of the check loss. The `free` rows of a level share what balances its others."""
    counts, slopes = panel.sample.counts, np.where(free, 0.0, tau - (residuals < 0))
    return slopes - free * panel.spread(panel.elimination(counts * free).means(panel.sums(counts * slopes)))


def band_width(residuals: Floats, count: float) -> float:
    """The distance within which so many rows, or half, lie beside those on the fit; 0 if all are on it."""
    sizes = np.abs(residuals[residuals != 0])
    at = min(int(count), sizes.size // 2)
    return float(np.partition(sizes, at)[at]) if sizes.size else 0.0


def median_size(values: Floats) -> float:
    """Of those that are not 0. That of a sample would depend on the order of the rows."""
    return band_width(values, values.size)


def _approach(newton: ConcentratedNewton, tau: float) -> Point:
    """The smoothed optimum at a narrow band. Where many rows tie, that is one not far above rounding."""
    objective, panel = newton.objective, newton.objective.panel
    count = max(BAND_ROWS, BAND_ROWS_PER_TERM * panel.width, BAND_ROWS_PER_ROOT * panel.sample.size**0.5)
    newton.margin, newton.y_resolution = SUSPICIOUS, 0.0
    state = newton.evaluate(Point(np.zeros(panel.width), median_size(panel.sample.y) or 1.0))
    while True:
        state = newton.settle(state)
        coef, width = state.point
        goal = band_width(exact_residuals(objective, tau, coef), count)
        if state.floored or not LEAST_SCALE < goal < width / 2:
            return state.point
        state = newton.at_scale(state, max(goal, NARROWING * width))


def _finish(objective: Concentrated, tau: float, start: Point, u: Floats) -> tuple[Floats, Mask, float, int]:
    """The coefficients, the rows that hold them, the certified gap and the steps. `u` is r over the width."""
    panel, sample, steps, reach = objective.panel, objective.panel.sample, 0, 2.0
    counts, norms = sample.counts, sample.matrix.absolute().transposed(sample.counts)
    while True:
        near = np.abs(u) <= reach
        working = near & panel.spread(panel.sums(near.astype(np.int64)) > 1)
        duals = counts * multipliers(panel, tau, u, near) * ~working
        coef, tight = start.coef, np.zeros(u.size, bool)
        if working.any():
            step, duals[working], tight[working], taken = _reduced(panel, working, tau, u, duals)
            coef, steps = coef + start.scale * step, steps + taken
        residuals = exact_residuals(objective, tau, coef)
        gaps = (counts * (tau - (residuals < 0)) - duals) * residuals
        sizes = np.minimum(np.abs(residuals), max(median_size(residuals), start.scale))
        gap = float(np.abs(gaps).sum() / max(counts @ sizes, start.scale))
        off = np.append(
            np.abs(sample.matrix.transposed(duals)) / norms, np.abs(panel.sums(duals)) / panel.sums(counts)
        )
        outside = np.abs(duals / counts - (tau - 0.5)).max() - 0.5
        gap = max(gap, float(off.max()), float(outside))
        if gap <= FAILED_GAP and not (gaps > 1e-9 * counts * np.abs(residuals))[~working].any():
            return coef, tight, gap, steps
        if near.all():
            raise SolverError(
                "not_optimal",
                f"The quantile fit is a relative {gap:.1e} from the optimum. Look for nearly collinear "
                "terms, or weights of very different sizes.",
            )
        reach = WIDENING * max(reach, float(np.abs(u[~near]).min()))


def _reduced(
    panel: Panel, working: Mask, tau: float, u: Floats, duals: Floats
) -> tuple[Floats, Floats, Mask, int]:
    """The step, and the multipliers and tightness of the `working` rows, while the others keep theirs."""
    from scipy.sparse import csr_array, hstack

    part = panel.take(working)
    columns, counts = part.sample.phi, part.sample.counts
    units = np.abs(columns).max(axis=0)
    units[units == 0] = 1.0
    columns, levels = columns / units, panel.sums(working.astype(np.int64)) > 0
    rows = hstack([csr_array(columns), part.indicators(np.ones(counts.size)).T], format="csr")
    linear = -np.append(panel.sample.matrix.transposed(duals) / units, panel.sums(duals)[levels])
    program = PiecewiseLinearQP(
        rows, u[working], (tau - 1) * counts, tau * counts, linear, np.empty((0, linear.size))
    )
    found = interior_point(program, 1.0, partial(_Eliminated, part, columns))
    return found.z[: panel.width] / units, found.multipliers, found.tight, found.iterations


class _Eliminated:
    """The system of an interior-point step, with the columns about each level's weighted mean.

    The effects are not damped: each has rows on both sides, or one whose multiplier is free to move.
    """

    def __init__(self, panel: Panel, columns: Floats, damping: Floats, roots: Floats) -> None:
        weights, width = np.square(roots), columns.shape[1]
        self.panel, self.roots, self.levels = panel, roots, panel.elimination(weights)
        self.means = self.levels.means(panel.sums(columns.T * weights))
        centred = (columns.T - panel.spread(self.means)) * roots
        self.inner = NormalEquations(centred.T, np.empty((0, width)), damping[:width])

    def solve(self, q: Floats, c: Floats) -> tuple[Floats, Floats]:
        panel, roots, (own, levels) = self.panel, self.roots, np.split(c, [len(self.means)])
        centre = self.levels.means(panel.sums(roots * q))
        z, residuals = self.inner.solve(q - roots * panel.spread(centre), own - self.means @ levels)
        # Taking the residuals' own sums balances each level whatever the rounding of the means.
        rest = self.levels.means(levels - panel.sums(roots * residuals))
        return np.append(z, centre - rest - z @ self.means), residuals + roots * panel.spread(rest)
