"""The sandwich for any loss but least squares with absorbed categories, which holds for levels of any size.

A level of few rows never pins its effect down, so the theory is that of the objective with the effects
concentrated out. The bread is its Hessian, the Schur complement. The check loss has none, and is rounded off
within a band first, which for large levels is Powell's (1991) kernel estimate. A level's scores sum to 0, and
its columns are centred; the meat allows for that by the variance that centring leaves to each row.

An effect's own variance grows as the square of its level's spread. That is drawn towards the spread of all
levels, as far as the differences between them are noise.
"""

from dataclasses import replace
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from phifit.absorbed.panel import Panel
from phifit.absorbed.within import partialled
from phifit.arrays import Floats
from phifit.compiled.rho import BISQUARE, HUBER, Rho
from phifit.inference.errors.quantile import FEWEST_BEYOND, bandwidth
from phifit.inference.errors.sandwich import SINGULAR, Sandwich, are_dependent, with_df_at_most
from phifit.linalg.whitening import Whitening, square_root
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.solvers.levels.concentrated import Concentrated
from phifit.solvers.levels.gather import Gathered
from phifit.solvers.levels.quantile import (
    CORNER,
    band_width,
    exact_residuals,
    multipliers,
    smoothed,
)
from phifit.solvers.levels.smooth import ConcentratedNewton
from phifit.solvers.m_estimation.sums import Sums, inverse_root
from phifit.solvers.newton import Differentiable

METHOD = "within sandwich"
#: MM's score is differenced over so many standard errors, but the fit is moved by at most so many scales.
SECANT_ERRORS, SECANT_SCALES = 5.0, 0.25
#: The most that each is multiplied by where the fit rejects the rows that span a direction.
FURTHER_ERRORS, FURTHER_SCALES = 2.4, 1.5
#: Less than this share of the Hessian's curvature is the noise of a few jumps.
FLATTEST = 0.4
#: In usual leverages: the most that a row counts for in choosing the band, and from which its own widens.
MOST_LEVERAGE, WIDER_FROM = 30.0, 4.0
#: The effective rows that a high power needs for each coefficient.
ROWS_PER_TERM = 10
#: Residuals below this share of the fit are rounding.
_EXACT = 1e-12
#: A residual below this share of a usual one is what the interior-point method leaves of a tie.
TIED = 1e-8
#: A row that all but is its level's mean keeps only the rounding of its share.
_LEAST_LEFT = 1e-14
#: Where nearness stops falling: so that no row becomes its level's mean to rounding, and short of overflow.
_FAR, _REJECTED = 5.0, 1e70
#: In median residuals: the most that a row adds to its level's spread.
_WIDEST = 10.0
#: In standard errors: from where the levels' spreads differ, the most that one is drawn in, and its margin.
SURELY, MOST_DRAWN, DOUBT = 1.0, 3.0, 0.75
#: The greatest leverage that a score is corrected for.
_MOST_TAKEN = 0.9
_FLAT = "the rows near the fit do not determine every coefficient"


class _Equation(NamedTuple):
    """The estimating equation of the slopes.

    `bread` is a root of the inverse Hessian, if it has one. `scores` include the weights. `nearness` stands
    for a row's expected curvature, since its own is too noisy, and `curvature` is the mean for a weight of 1.
    `gains` multiply the scores of independent rows.
    """

    bread: Floats | None
    scores: Floats
    nearness: Floats
    curvature: float
    residuals: Floats
    gains: Floats | float = 1.0


def m_covariance(problem: Problem, estimate: Estimate, rho: Rho, method: str) -> Covariance:
    """Of a Huber or MM fit. Under symmetric errors, the estimated scale passes nothing on."""
    if not ((scale := estimate.scale) and scale > 0):
        return withheld(_named(problem, method), "the fit is exact and leaves no spread to measure")
    gathered, objective, coef = _at(problem, estimate)
    panel, sums = gathered.panel, objective.measure(rho, coef, scale, 0.0)[0]
    u = objective.residuals(rho, coef, scale) * objective.roots / scale
    (_, psi, slope, _), bread = rho.terms(u), _bread(sums.hessian, panel.slopes)
    curvature = float(panel.sample.counts @ slope) / panel.n
    gains = _gains(panel, panel.sample.weights * slope.clip(0.0), bread)
    if bread is not None and rho.shape == BISQUARE:
        bread = _with_jumps(objective, rho, coef, scale, sums, bread, curvature)
    # A row that MM rejects may be wild in x, and then must have no say in its level's mean.
    nearness = _nearness(u / rho.c, _REJECTED if rho.shape == BISQUARE else _FAR)
    equation = _Equation(bread, scale * objective.roots * psi, nearness, curvature, u, gains)
    return _sandwich(problem, gathered, equation, method)


def _with_jumps(
    objective: Concentrated, rho: Rho, coef: Floats, scale: float, sums: Sums, bread: Floats, curvature: float
) -> Floats:
    """The bread from differences of the score.

    As the slopes move, the effect of a widely spread level jumps from one clump of its rows to another.
    That flattens the objective, and the Hessian at one point cannot see it. Where the rows that
    span a direction have less than the mean `curvature`, the fit has picked a few of them, and a longer
    step is needed to leave those behind.
    """
    panel, error, effects = objective.panel, sqrt(sums.sum_psi2 / sums.sum_curvature), objective.effects
    with np.errstate(over="ignore", invalid="ignore"):
        spans = np.einsum("ij,ij->j", bread, panel.gram(panel.sample.total_weight) @ bread)
    unseen = np.sqrt(np.fmax(spans * curvature, 1.0))
    steps = np.minimum(
        SECANT_ERRORS * error * unseen.clip(max=FURTHER_ERRORS),
        SECANT_SCALES * sqrt(sums.sum_curvature) * unseen.clip(max=FURTHER_SCALES),
    )
    differences = np.zeros((bread.shape[1], bread.shape[1]))
    for difference, direction, step in zip(differences, bread.T, steps, strict=True):
        for sign in -1, 1:
            objective.effects = effects
            difference -= sign * objective.score(rho, coef + sign * step * scale * direction, scale) @ bread
    differences /= 4 * steps[:, None]
    values, vectors = np.linalg.eigh(differences + differences.T)
    return bread @ vectors / np.sqrt(values.clip(FLATTEST))


def quantile_covariance(
    problem: Problem, estimate: Estimate, tau: float, method: str, *, joint: bool = False
) -> Covariance:
    """A `joint` root has a column for each row or cluster, and so gives covariances with other quantiles."""
    name, (gathered, plain, coef) = _named(problem, method), _at(problem, estimate)
    objective, sample = smoothed(plain, tau), gathered.panel.sample
    panel, residuals = objective.panel, exact_residuals(objective, tau, coef)
    draws = _draws(gathered.panel)
    residuals[np.abs(residuals) < TIED * _size(residuals, draws)] = 0.0
    tied, spare = residuals == 0, sample.size - panel.rank
    if spare <= 0 or tied.all():
        return withheld(name, "the fit passes through every row")
    if (surplus := _beside(panel, 1.0 * tied) / spare) >= _share(tau, spare):
        fact = f"{surplus:.1%} of the spare rows lie exactly on the fit."
        return withheld(name, f"{fact} With such ties y has no density at the quantile")
    if panel.n * min(tau, 1 - tau) < FEWEST_BEYOND:
        return withheld(name, "too few rows lie beyond the quantile. Use more, or a level nearer 0.5")
    # Rows count by their leverage, lest those that decide the slopes all lie outside. The greater it is, the
    # wider a row's own band, or one such row on the fit would pass for a huge density.
    leverages, usual = _leverages(panel, draws), _size(residuals, draws)
    half, inside = _band(residuals, panel.sample.counts * leverages.clip(max=MOST_LEVERAGE), draws, tau)
    widths = np.sqrt(leverages / WIDER_FROM).clip(1.0, max(usual / half, 1.0))
    banded = replace(
        objective, panel=panel.with_rows(weights=widths**-2, counts=panel.sample.counts * widths)
    )
    banded.effects = objective.effects
    hessian = banded.measure(Rho(HUBER, CORNER), coef, 2 * half, 0.0)[0].hessian
    near = np.abs(residuals) <= half
    heavier = np.average(sample.weights, weights=sample.counts * (near & ~tied))
    heavier /= np.average(sample.weights, weights=sample.counts * ~tied)
    equation = _Equation(
        _bread(hessian * (sample.total_weight.sum() / panel.n / (2 * half)), panel.slopes),
        sample.weights * multipliers(panel, tau, residuals, tied),
        _nearness(residuals / usual),
        float(heavier) * _beside(panel, near * draws) / (draws.sum() - panel.rank) / (2 * half),
        residuals,
    )
    return with_df_at_most(_sandwich(problem, gathered, equation, method, joint=joint), inside)


def _draws(panel: Panel) -> Floats:
    """How many rows each stands for. One that counts for less than one is still a row."""
    return panel.sample.counts.clip(1.0)


def _size(values: Floats, draws: Floats, count: float = inf) -> float:
    """The `band_width` of the values as if each were repeated so often; by default, their median size."""
    if draws.max() == 1 or not values.any():
        return band_width(values, min(count, values.size))
    order = np.argsort(sizes := np.abs(values))
    reached = np.cumsum((draws * (values != 0))[order])
    return float(sizes[order[reached.searchsorted(int(min(count, reached[-1] / 2)), "right")]])


def _beside(panel: Panel, chosen: Floats) -> float:
    """How many rows are `chosen` beyond the one that each parameter draws to the fit."""
    return float(panel.sums(chosen).clip(1).sum()) - panel.rank


def _share(tau: float, rows: float) -> float:
    return min(2 * bandwidth(tau, rows), 0.5)


def _leverages(panel: Panel, draws: Floats) -> Floats:
    """Each row's leverage on the slopes over a usual one's, and at least 1."""
    if (bread := _bread(panel.gram(panel.sample.counts), panel.slopes)) is None:
        return np.ones(panel.sample.size)
    leverages = panel.squared_norms(panel.sample.counts, bread)
    return (leverages / (_size(leverages, draws) or 1.0)).clip(1.0)


def _band(residuals: Floats, weights: Floats, draws: Floats, tau: float) -> tuple[float, float]:
    """Half the width of Hall and Sheather's band, and about how many rows off the fit it holds."""
    sizes, weights, draws = (one[residuals != 0] for one in (np.abs(residuals), weights, draws))
    share = _share(tau, rows := weights.sum() ** 2 / (weights @ (weights / draws)))
    return float(np.quantile(sizes, share, weights=weights, method="inverted_cdf")), max(share * rows, 1.0)


def smooth_covariance(problem: Problem, estimate: Estimate, loss: Differentiable, method: str) -> Covariance:
    """Below degree 2 the curvature is infinite at 0, so the loss is rounded off as the check loss is."""
    if loss.degree == 1:
        return quantile_covariance(problem, estimate, 0.5, method)
    gathered, objective, coef = _at(problem, estimate)
    newton, panel, sample = (
        ConcentratedNewton(problem, loss, objective),
        gathered.panel,
        gathered.panel.sample,
    )
    point, draws = newton.point(coef, 0.0), _draws(panel)
    u, sharpness = newton.residuals(point), max(2 - loss.degree, 0.0)
    if not np.quantile(np.abs(u), 0.75) * point.unit > _EXACT * point.size:
        return withheld(_named(problem, method), "most rows lie on the fit, and leave no spread to measure")
    scores, curvatures = loss.derivatives(u, point.width / point.unit)
    # Kish's effective number of rows, among which the curvature is shared.
    effective = float((sample.counts @ curvatures) ** 2 / (sample.counts @ np.square(curvatures)))
    if loss.degree > 2 and method == "auto" and effective < min(panel.n / 4, ROWS_PER_TERM * panel.width):
        return withheld(
            _named(problem, method), "the few largest residuals decide the fit. Use a lower power"
        )
    usual, spare = _size(u, draws), max(draws.sum() - panel.rank, 1)
    width = sharpness * _size(u * (np.abs(u) > 1e-3 * usual), draws, _share(0.5, spare) * spare)
    bread = _bread(newton.model(point.narrowed(width * point.unit))[1], panel.slopes)
    curvatures = loss.derivatives(u, width)[1]
    if loss.degree > 2 and bread is not None:
        # A slope that only rows on the fit bear on has no curvature, but for rounding.
        softest = panel.squared_norms(sample.counts, bread).max() * (sample.weights * curvatures).mean()
        if softest * SINGULAR > 1:
            return withheld(_named(problem, method), _FLAT)
        scores = scores / _left_by_slopes(panel, sample.weights * curvatures, bread)
    equation = _Equation(
        bread,
        point.unit * sample.weights * scores,
        _nearness(u / usual) ** sharpness,
        _left_by_effects(panel, sample.weights * curvatures) / _left_by_effects(panel, sample.weights),
        u * np.sqrt(sample.weights) if problem.loss.weights_are_precisions else u,
        1.0 if loss.degree > 2 else _gains(panel, sample.weights * curvatures, bread),
    )
    errors = _sandwich(problem, gathered, equation, method)
    return with_df_at_most(errors, effective if loss.degree > 2 else inf)


def _left_by_effects(panel: Panel, curvatures: Floats) -> float:
    """Their sum, less the shares that the effects take up. An effect draws its nearest row to the fit."""
    counts = panel.sample.counts
    totals = panel.sums(counted := counts * curvatures)
    taken = panel.elimination(counted).means(panel.sums(counted * np.minimum(counts, 1.0) * curvatures))
    return float((totals - taken).sum())


def _left_by_slopes(panel: Panel, curvatures: Floats, bread: Floats) -> Floats:
    """1 less each row's leverage within its level, as in HC3. A high power leaves the fit to a few rows."""
    counted = panel.sample.counts * curvatures
    apart = 1 - curvatures * panel.spread(panel.elimination(counted).inverses)
    leverages = curvatures * panel.squared_norms(counted, bread) / np.where(apart > TIED, apart, 1.0)
    return 1 - leverages.clip(max=_MOST_TAKEN)


def _gains(panel: Panel, curvatures: Floats, bread: Floats | None) -> Floats | float:
    """The jackknife's factors, over those of equal leverages, for which the meat allows already.

    Where some levels are wide in both x and y, a few of their rows hold the fit and hide their own errors.
    """
    if bread is None or not panel.slopes or (spare := panel.n - panel.rank) <= 0:
        return 1.0
    return spare / (spare + panel.slopes) / _left_by_slopes(panel, curvatures, bread)


def _level_spreads(panel: Panel, residuals: Floats) -> Floats:
    """In no particular unit. The root of a residual's size is near normal, and an outlier moves it little."""
    usual = _size(residuals, _draws(panel))
    # A row on the fit shows nothing, and of the others one is spent on the effect.
    counts = panel.sample.counts * (np.abs(residuals) > TIED * usual)
    free = (panel.sums(panel.sample.counts) - 1).clip(0.0, panel.sums(counts))
    if not free.any():
        return np.ones(free.size)
    roots = np.sqrt(np.abs(residuals).clip(max=_WIDEST * usual) / usual)
    roots = roots / np.average(roots, weights=counts) - 1
    own, total = panel.elimination(counts).means(panel.sums(counts * roots)), counts @ roots**2 / counts.sum()
    levels = np.count_nonzero(free)
    excess = free @ own**2 - total * levels
    surely = excess > SURELY * total * sqrt(2 * levels)
    between = excess / max(free.sum() - levels, free.sum() / 2) if surely else 0.0
    noise = np.divide(total - min(between, total / 2), free, out=np.full(free.size, inf), where=free > 0)
    kept = between / (between + noise.clip(_LEAST_LEFT))
    # A lone level that stands out adds little to the variance between them all, so the pull is limited.
    drawn = (kept * own).clip(own - MOST_DRAWN * np.sqrt(noise), own + MOST_DRAWN * np.sqrt(noise))
    # What is left in doubt widens the interval.
    return np.asarray(np.square(1 + drawn + DOUBT * np.sqrt(between * (1 - kept))))


def _named(problem: Problem, method: str) -> str:
    return method if method != "auto" else METHOD if problem.rows.weighting.cluster is None else "CR1"


def _at(problem: Problem, estimate: Estimate) -> tuple[Gathered, Concentrated, Floats]:
    assert estimate.factor is not None
    gathered = Gathered.of(problem.rows, estimate.factor, resistant=not problem.loss.convex)
    fit, objective = gathered.recovered(estimate), gathered.objective()
    objective.effects = fit.effects
    return gathered, objective, fit.estimate.coef


def _nearness(u: Floats, far: float = _FAR) -> Floats:
    return 1 / (1 + np.square(np.square(u.clip(-far, far))))


def _bread(hessian: Floats, slopes: int) -> Floats | None:
    """Directions, orthonormal under the Hessian, that move the slopes while the further effects follow."""
    if (others := inverse_root(hessian[slopes:, slopes:], steadied=True)) is None:
        return None
    crossed = hessian[:slopes, slopes:] @ others
    root = inverse_root(hessian[:slopes, :slopes] - crossed @ crossed.T, steadied=False)
    return None if root is None else np.vstack([root, -others @ crossed.T @ root])


def _sandwich(
    problem: Problem, gathered: Gathered, equation: _Equation, method: str, *, joint: bool = False
) -> Covariance:
    rows, panel, sample, method = problem.rows, gathered.panel, gathered.panel.sample, _named(problem, method)
    if equation.bread is None:
        return withheld(method, _FLAT)
    bread, weights, df = (
        equation.bread[: panel.slopes],
        sample.weights * equation.nearness,
        rows.df - panel.slopes,
    )
    errors, whiten = Covariance(method, np.zeros((rows.width, 1)), df), gathered.turn @ bread
    if panel.slopes and are_dependent(rows, method):
        centring = gathered.by_row(weights)
        sandwich = Sandwich(partialled(rows, centring), Whitening(whiten, True), by_cluster=joint)
        errors = sandwich.dependent(method, None, gathered.by_row(equation.scores), centring)
    elif panel.slopes:
        meat = _influences(panel, bread, equation.scores * equation.gains, weights)
        errors = replace(errors, root=whiten @ (meat if joint else square_root(meat @ meat.T)))
    if equation.curvature <= 0:
        return errors
    spread, ratios = _effect_spreads(panel, equation, df, problem.loss)
    excess = np.zeros(gathered.design.elimination.first)
    excess[gathered.levels] = (ratios - 1) / panel.sums(sample.total_weight)
    return replace(errors, effect_spread=spread, level_excess=None if np.allclose(ratios, 1) else excess)


def _effect_spreads(panel: Panel, equation: _Equation, df: float, loss: Loss) -> tuple[float, Floats]:
    """The usual spread of a row of weight one, as the effects see it; and each level's square over its."""
    sample, spreads = panel.sample, _level_spreads(panel, equation.residuals)
    totals = panel.sums(sample.total_weight)
    # A loss of this degree gives the usual spread as the root of the mean squared score over the curvature.
    squared, curved = (np.average(spreads**k, weights=totals) for k in (2 * loss.degree - 2, loss.degree - 2))
    ratios = np.square(spreads * curved) / squared
    shares = sample.counts / sample.weights
    if not loss.weights_are_precisions:
        # A weight that multiplies the loss makes a score vary as its square does.
        squares, shares = (
            panel.sums(sample.total_weight * sample.weights),
            sample.counts * panel.n / totals.sum(),
        )
        ratios *= squares / totals / (squares.sum() / totals.sum())
    return float(np.linalg.norm(equation.scores * np.sqrt(shares / df))) / equation.curvature, ratios


def _influences(panel: Panel, bread: Floats, scores: Floats, weights: Floats) -> Floats:
    """A root of the meat of independent rows, whose columns are centred under `weights`."""
    counts, slopes = panel.sample.counts, panel.slopes
    gram, totals = panel.gram(counted := weights * counts), panel.sums(counted)
    others = inverse_root(gram[slopes:, slopes:], steadied=True)
    assert others is not None
    directions = np.vstack([bread, -others @ (others.T @ gram[slopes:, :slopes] @ bread)])
    shares = weights / panel.spread(totals)
    # A row that counts for less than one is still one draw.
    draws = np.minimum(counts, 1.0)
    left = 1 - 2 * draws * shares + panel.spread(panel.sums(counts * draws * np.square(shares)))
    inflation = (panel.n - totals.size) / (panel.n - panel.rank)
    factors = scores * np.sqrt(inflation * counts / left.clip(_LEAST_LEFT))
    return np.hstack(list(panel.centred(counted, directions))) * factors
