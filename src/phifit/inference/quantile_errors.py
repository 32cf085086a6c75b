"""Standard errors of quantile fits (Koenker, 2005, §3.4).

The covariance is τ(1 − τ)·H⁻¹·J·H⁻¹, with J = Σ w²·φφᵀ and H = Σ w·f·φφᵀ, where f is the density of a
row's y at its quantile. The methods differ in how they estimate f:

- "nid": from the distance between the fits at τ − h and τ + h (Hendricks and Koenker, 1992);
- "ker": from a normal kernel on the residuals (Powell, 1991);
- "iid": one density for all rows, from the slope of the smallest residuals against their rank.

h is Hall and Sheather's (1988) bandwidth. As in R, "ker" and "iid" look at weight × residual.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, exp, pi, sqrt
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.inference.errors import Covariance
from phifit.inference.quantile_density import Zero, difference_density, kernel_density, shared_density
from phifit.inference.whitened import Whitening, scaled, square_root
from phifit.linalg.block import Block
from phifit.linalg.rows import Rows
from phifit.solvers.estimate import Estimate, Problem
from phifit.solvers.quantile import solve_levels

#: Rows that must lie beyond the quantile, in all and per coefficient, for "auto" to give errors.
FEWEST_BEYOND, FEWEST_PER_TERM = 5, 2
#: The least ratio of H's eigenvalues, in whitened coordinates, that is not rounding.
SINGULAR = 1e-12
#: Values in the matrices of the levels that share one sweep.
SWEPT_CELLS = 1 << 21


def quantile_errors(problem: Problem, estimate: Estimate, method: str) -> Covariance:
    """The covariance by "auto", "nid", "ker" or "iid"; by cluster if the rows have clusters."""
    loss: Any = problem.loss
    return level_errors(problem.rows, [loss.tau], [estimate], method, problem.seed)[0]


def level_errors(
    rows: Rows, levels: Sequence[float], estimates: Sequence[Estimate], method: str, seed: int
) -> list[Covariance]:
    """The covariance at each level, with the fits and sweeps that they need shared."""
    factor = estimates[0].factor
    assert factor is not None
    name, n, rank = "nid" if method == "auto" else method, rows.census.n, factor.rank
    whitening = Whitening.of(factor, rows.basis.design.dense_width)
    zeros = [Zero.of(rows, factor, estimate.coef) for estimate in estimates]
    tallies, squares = rows.sweep(partial(_tally, zeros, whitening))
    reasons = [
        _why_none(tau, n, rank, Tally(*tally), rows.census.size, method == "auto")
        for tau, tally in zip(levels, tallies, strict=True)
    ]
    wanted = [k for k, reason in enumerate(reasons) if reason is None]
    densities = _densities(
        rows, name, [(levels[k], estimates[k], zeros[k], tallies[k][0]) for k in wanted], seed
    )
    spread = np.eye(rank) if squares is None else square_root(whitening.finish(squares))
    errors = [
        Covariance(name, None, n - rank, (f"There are no standard errors, since {why}",)) for why in reasons
    ]
    batch = max(1, SWEPT_CELLS // rows.width**2)
    for first in range(0, len(wanted), batch):
        totals = rows.sweep(partial(_hessians, whitening, densities[first : first + batch]))
        for k, total in zip(wanted[first:], totals, strict=False):
            bread = _inverse(whitening.finish(total))
            if bread is None:
                errors[k] = replace(errors[k], notes=(_NO_DENSITY,))
            elif rows.weighting.cluster is None:
                root = factor.whiten @ bread @ spread * sqrt(levels[k] * (1 - levels[k]))
                errors[k] = Covariance(name, root, n - rank)
            else:
                errors[k] = _clustered(rows, levels[k], zeros[k], factor.whiten, bread, name)
    return errors


_NO_DENSITY = (
    "There are no standard errors, since the density of y at the quantile cannot be measured for every "
    'term: there are ties, or a category has very few rows. se="bootstrap" may still work.'
)


class Tally(NamedTuple):
    """The rows that the fit passes through: as often as they count, and once each."""

    tied: float
    tied_rows: float


def bandwidth(tau: float, n: float) -> float:
    """Hall and Sheather's half-width, in levels, for 95% intervals."""
    normal = NormalDist()
    z = normal.inv_cdf(tau)
    return float((1.5 * normal.inv_cdf(0.975) ** 2 * exp(-z * z) / (2 * pi) / (2 * z * z + 1) / n) ** (1 / 3))


def _window(tau: float, n: float) -> float:
    """The bandwidth, halved until τ ± h are levels."""
    half = bandwidth(tau, n)
    while half >= min(tau, 1 - tau):
        half /= 2
    return half


def _why_none(tau: float, n: float, rank: int, tally: Tally, size: int, careful: bool) -> str | None:
    if n <= rank or tally.tied_rows == size:
        return "the fit passes through every row."
    if tally.tied_rows > 2 * rank and tally.tied * (1 - rank / tally.tied_rows) > 2 * bandwidth(tau, n) * n:
        return (
            f"{tally.tied / n:.0%} of the rows lie exactly on the fit. With such ties y has no density at "
            "the quantile, and small changes of the data do not move the fit at all."
        )
    beyond = n * min(tau, 1 - tau)
    if careful and beyond < max(FEWEST_BEYOND, FEWEST_PER_TERM * rank):
        return (
            f"only about {beyond:.2g} rows lie {'above' if tau >= 0.5 else 'below'} the quantile, too few for "
            'intervals that cover as they should. Use more rows or a level nearer 0.5; se="nid" gives them anyway.'
        )
    return None


def _densities(
    rows: Rows, name: str, fits: list[tuple[float, Estimate, Zero, float]], seed: int
) -> list[Callable[[Block], Floats]]:
    """For each level, the function that gives a block's weight · density."""
    n = rows.census.n
    if name == "ker":
        return [kernel_density(rows, tau, _window(tau, n), zero) for tau, _, zero, _ in fits]
    if not fits or (factor := fits[0][1].factor) is None:
        return []
    if name == "iid":
        counts = [max(factor.rank + 1, ceil(n * bandwidth(tau, n))) for tau, *_ in fits]
        return [shared_density(rows, factor.rank, k, *fit[2:]) for fit, k in zip(fits, counts, strict=True)]
    halves = [_window(tau, n) for tau, *_ in fits]
    around = [fit[0] + sign * half for fit, half in zip(fits, halves, strict=True) for sign in (-1, 1)]
    known = {tau: estimate.coef for tau, estimate, *_ in fits}
    coefs = [one.coef for one in solve_levels(rows, factor, around, seed, known, check_unique=False)]
    return [
        difference_density(coefs[2 * k + 1] - coefs[2 * k], half, fit[2])
        for k, (fit, half) in enumerate(zip(fits, halves, strict=True))
    ]


def _tally(zeros: list[Zero], whitening: Whitening, block: Block) -> tuple[Floats, Floats | None]:
    """Each fit's `Tally`; and J, unless it is the Gram matrix."""
    tallies = np.empty((len(zeros), 2))
    for k, zero in enumerate(zeros):
        tied = np.abs(block.residuals(zero.coef)) <= zero.width
        count = np.count_nonzero(tied)
        tallies[k] = count if block.counts is None else block.counts @ tied, count
    if block.weights is None:
        return tallies, None
    return tallies, whitening.gram(block, scaled(np.square(block.weights), block.counts))


def _hessians(whitening: Whitening, densities: list[Callable[[Block], Floats]], block: Block) -> Floats:
    return np.array([whitening.gram(block, scaled(density(block), block.counts)) for density in densities])


def _inverse(hessian: Floats) -> Floats | None:
    values, vectors = np.linalg.eigh(hessian)
    return (vectors / values) @ vectors.T if values.size and values[0] > SINGULAR * values[-1] else None


def _clustered(rows: Rows, tau: float, zero: Zero, whiten: Floats, bread: Floats, name: str) -> Covariance:
    """J is replaced by the scatter of the clusters' summed scores (Parente and Santos Silva, 2016)."""
    from phifit.inference.clusters import cluster_covariance, cluster_sums

    turned = cluster_sums(rows, partial(_scores, tau, zero)) @ whiten
    return cluster_covariance(turned @ bread @ whiten.T, rows, whiten.shape[1], name)


def _scores(tau: float, zero: Zero, block: Block) -> Floats:
    residuals = zero.residuals(block)
    return scaled((tau - (residuals < 0)) * (residuals != 0), block.weights)
