"""First guesses: from the fits at other levels, or from least squares where the pilot sample agrees."""

from collections.abc import Mapping
from math import sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.solvers.quantile.search import Search

#: Standard deviations within which the pilot sample cannot tell a guess from its own optimum.
AGREEMENT = 2.0


def start_for(tau: float, known: Mapping[float, Floats], search: Search) -> Floats | None:
    """A guess at the level `tau`, or None if fitting the pilot sample would do better."""
    if tau in known:
        return known[tau]
    low = max((level for level in known if level < tau), default=None)
    high = min((level for level in known if level > tau), default=None)
    if low is not None and high is not None:
        from statistics import NormalDist

        # On the scale of normal scores, quantiles run nearly straight.
        below, here, above = map(NormalDist().inv_cdf, (low, tau, high))
        return known[low] + (known[high] - known[low]) * ((here - below) / (above - below or 1.0))
    level = high if low is None else low
    if search.whole:
        return None if level is None else known[level]
    return _shifted(search.factor.coef[0] if level is None else known[level], level, tau, search)


def _shifted(coef: Floats, level: float | None, tau: float, search: Search) -> Floats | None:
    """The fit at `level` (None for the mean) moved to `tau` in parallel, if the pilot's score allows that."""
    pilot, weights = search.pilot, search.pilot.total_weight / search.chances
    residuals, total = pilot.y - pilot.phi.times(coef), float(weights.sum())
    # The variance of the share of the sample's weight that lies below the true quantile.
    variance = tau * (1 - tau) * float(weights @ weights) / total**2
    share = float(weights @ (residuals < 0)) / total
    if search.rows.basis.design.intercept and (level or abs(share - tau) > AGREEMENT * sqrt(variance)):
        order = np.argsort(residuals)
        # Where the fit's own level is known, the sample need only measure the way from there.
        wanted = (tau if level is None else share + tau - level) * total
        shift = residuals[order[np.searchsorted(np.cumsum(weights[order[:-1]]), wanted)]]
        coef, residuals = np.r_[coef[0] + shift, coef[1:]], residuals - shift
    score = pilot.phi.transposed(weights * (tau - (residuals < 0))) @ search.factor.whiten
    agrees = score @ score <= variance * total * (score.size + AGREEMENT * sqrt(2 * score.size))
    return coef if agrees else None
