"""First guesses: from the fits at other levels, or from least squares where the pilot sample agrees."""

from collections.abc import Mapping
from math import sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.solvers.quantile.search import QuantileSearch

#: Standard deviations within which the pilot sample cannot tell a guess from its own optimum.
AGREEMENT = 2.0


def start_for(tau: float, known: Mapping[float, Floats], search: QuantileSearch) -> tuple[Floats, bool]:
    """A guess at the level `tau`, and whether it is so near that fitting the pilot would do no better."""
    if tau in known:
        return known[tau], True
    low = max((level for level in known if level < tau), default=None)
    high = min((level for level in known if level > tau), default=None)
    if low is not None and high is not None:
        from statistics import NormalDist

        # On the scale of normal scores, quantiles run nearly straight.
        below, here, above = map(NormalDist().inv_cdf, (low, tau, high))
        return known[low] + (known[high] - known[low]) * ((here - below) / (above - below or 1.0)), True
    level = high if low is None else low
    coef = search.factor.coef[0] if level is None else known[level]
    near = coef if search.whole else _shifted(coef, level, tau, search)
    return (search.factor.coef[0], False) if near is None else (near, True)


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
