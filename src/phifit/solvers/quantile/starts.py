"""First guesses: from the fits at other levels, or from least squares where the pilot sample agrees."""

from collections.abc import Mapping
from math import sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.solvers.quantile.reduced import QuantileProblem
from phifit.solvers.quantile.search import QuantileSearch
from phifit.solvers.quantile.vertex import VertexSolver

#: Standard deviations within which the pilot sample cannot tell a guess from its own optimum.
AGREEMENT = 2.0
#: Between fits at levels this close, a guess is so good that this share of a working set reaches the optimum.
CLOSE_LEVELS, CLOSE_SHARE = 0.05, 0.6


def posed(
    tau: float, solver: VertexSolver, known: Mapping[float, Floats], search: QuantileSearch
) -> QuantileProblem:
    """The level `tau` with a guess, which is `near` if fitting the pilot would do no better."""
    if tau in known:
        return QuantileProblem(tau, solver, known[tau])
    low = max((level for level in known if level < tau), default=None)
    high = min((level for level in known if level > tau), default=None)
    if low is not None and high is not None:
        from statistics import NormalDist

        # On the scale of normal scores, quantiles run nearly straight.
        below, here, above = map(NormalDist().inv_cdf, (low, tau, high))
        start = known[low] + (known[high] - known[low]) * ((here - below) / (above - below or 1.0))
        return QuantileProblem(tau, solver, start, share=CLOSE_SHARE if high - low < CLOSE_LEVELS else 1.0)
    level = high if low is None else low
    coef = search.factor.coef[0] if level is None else known[level]
    near = coef if search.whole else _shifted(coef, level, tau, search)
    return QuantileProblem(tau, solver, search.factor.coef[0] if near is None else near, near is not None)


def _shifted(coef: Floats, level: float | None, tau: float, search: QuantileSearch) -> Floats | None:
    """The fit at `level` (None for the mean) moved to `tau` in parallel, if the pilot's score allows that."""
    pilot, weights = search.pilot, search.weights
    residuals, total = pilot.y - pilot.matrix.times(coef), float(weights.sum())
    # The variance of the share of the sample's weight that lies below the true quantile.
    variance = tau * (1 - tau) * float(weights @ weights) / total**2
    share = float(weights @ (residuals < 0)) / total
    if search.rows.basis.design.intercept and (level or abs(share - tau) > AGREEMENT * sqrt(variance)):
        order = np.argsort(residuals)
        # Where the fit's own level is known, the sample need only measure the way from there.
        wanted = (tau if level is None else share + tau - level) * total
        shift = residuals[order[np.searchsorted(np.cumsum(weights[order[:-1]]), wanted)]]
        coef, residuals = np.r_[coef[0] + shift, coef[1:]], residuals - shift
    score = pilot.matrix.transposed(weights * (tau - (residuals < 0))) @ search.factor.whiten
    agrees = score @ score <= variance * total * (score.size + AGREEMENT * sqrt(2 * score.size))
    return coef if agrees else None
