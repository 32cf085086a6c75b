"""The spread of the errors as a function of the fitted value, for `weights="auto"`.

The variance is a quadratic in the fitted value. That holds constant, proportional, counting and two-component
scatter (Rocke and Lorenzato, 1995), of either sign and on any baseline, and shifting or rescaling y changes
nothing. It is fitted to the residuals by restricted pseudo-likelihood (Davidian and Carroll, 1987): each
counts for 1 − leverage, so a row that the fit is bound to pass through says nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import add
from phifit.data.weighting import SpreadCurve
from phifit.linalg.whitening import square_root

#: A weak prior. Its pull on the log ratio of the ends' spreads, worth this many rows, keeps an end that has
#: one row from taking a spread of nothing. The bulge has this standard deviation.
PULL, BULGE_SD = 0.5, 1.0
#: The ends' spreads differ by at most e to this power, which leaves the solvers their digits.
WIDEST = 11.5
#: Residual degrees of freedom below which a spread cannot be told from a constant one.
FEWEST = 5.0
#: Twice the gain in log-likelihood from which the spread is taken to vary: χ² on 2 df passes it 1 time in 20.
EVIDENCE = 6.0
#: A robust estimate counts a residual fully up to the first number of standard deviations, and not at all
#: from the second.
TAPER = 3.0, 5.0
#: log |z| of a normal z has this median. Rounding the corner of the absolute loss lets Newton's method work.
LOG_MEDIAN, CORNER = -0.39380, 0.3
#: The gaps between values in which a grid is sought, and the finest grid as a share of the widest of them.
GAPS, FINEST = 12, 1e-5
STEPS, TOLERANCE = 60, 1e-5

#: Each row's loss, its slope and a positive curvature, in the log of its standard deviation.
Criterion = Callable[[Floats], tuple[Floats, Floats, Floats]]


class Scatter(NamedTuple):
    """Some rows of a fit. `free` is 1 − leverage, and `counts` says how often each row occurs."""

    observed: Floats
    fitted: Floats
    residuals: Floats
    free: Floats
    counts: Floats

    @property
    def has_outliers(self) -> bool:
        """Whether a robust estimate of one spread for all would ignore any row."""
        sizes = np.abs(self.residuals)
        return bool(sizes.max() > TAPER[1] * np.median(sizes) / np.exp(LOG_MEDIAN))


def estimate_spread(
    scatter: Scatter, robust: bool, tested: bool, start: SpreadCurve | None = None
) -> SpreadCurve | None:
    """The curve, scaled to a geometric mean of 1. None if there is too little evidence that it is not flat.

    `robust` ignores outliers. The evidence is asked for only if the curve is to be `tested`.
    """
    low, high = float(scatter.fitted.min()), float(scatter.fitted.max())
    used = (scatter.free > 0) & (scatter.residuals != 0 if robust else True)
    _, fitted, residuals, free, counts = (values[used] for values in scatter)
    shares, sizes = free * counts, np.abs(residuals) / np.sqrt(free)
    # Readings that round to one value, as blanks do, have no less spread than their rounding.
    sizes = sizes.clip(_step(scatter.observed) / np.sqrt(12))
    if round(shares.sum()) < FEWEST or not sizes.any() or high - low <= 1e-12 * max(-low, high):
        return None
    t, sizes = (fitted - low) / (high - low), sizes / np.average(sizes, weights=shares)
    # Least absolute deviations of the logs find the trend, however wild some of the residuals are.
    logs = np.log(sizes.clip(1e-100)) - LOG_MEDIAN
    theta, kept = np.zeros(3) if start is None else np.array(start[2:5]), shares
    theta[:2] += np.median((logs - np.log(_quadratic(t, *theta)[0]) / 2)[sizes > 0])
    if robust and start is None:
        theta = _minimum(lambda log_sd: _absolute(log_sd - logs), t, shares, theta)
    for _ in range(STEPS if robust else 1):
        if robust:
            z = sizes / np.sqrt(_quadratic(t, *theta)[0])
            kept = shares * np.square(1 - np.square(((z - TAPER[0]) / (TAPER[1] - TAPER[0])).clip(0, 1)))
        before, theta = theta, _minimum(lambda log_sd: _normal(log_sd, sizes), t, kept, theta)
        if np.abs(theta - before).max() < 10 * TOLERANCE:
            break
    variance, slopes = _quadratic(t, *theta)
    squares, mean_log = np.square(sizes) / variance, np.average(np.log(variance), weights=kept)
    # Heavy tails make the residuals' sizes say less than the normal likelihood takes them to.
    excess = max(np.average(np.square(squares - 1), weights=kept) / 2, 1.0)
    flat = np.log(np.average(np.square(sizes), weights=kept))
    gain = kept.sum() * (flat - mean_log - np.log(np.average(squares, weights=kept)))
    if tested and gain < EVIDENCE * excess:
        return None
    covariance = np.linalg.inv(2 / excess * (slopes * kept * free) @ slopes.T + _prior(theta)[2])
    first, last = (theta[:2] - mean_log / 2).tolist()
    return SpreadCurve(low, high, first, last, float(theta[2]), tuple(covariance.ravel().tolist()))


def uncertainty(curve: SpreadCurve, fitted: Floats) -> Floats:
    """Three independent parts, by row, of the error in the log of the curve's variance."""
    t = ((fitted - curve.low) / (curve.high - curve.low)).clip(0, 1)
    slopes = _quadratic(t, curve.start, curve.end, curve.bulge)[1]
    return 2 * square_root(np.reshape(curve.covariance, (3, 3))).T @ slopes


def spread_df(curve: SpreadCurve, fitted: Floats) -> Floats:
    """The degrees of freedom of a sample variance that would be as precise as the curve's is here."""
    return satterthwaite(np.square(uncertainty(curve, fitted)).sum(axis=0))


def satterthwaite(variation: Floats) -> Floats:
    """The degrees of freedom of a variance whose log has this variance.

    Where few rows bear on it, the likelihood is flat towards 0 but still falls steeply upwards, which is the
    side that matters to an interval. Its curvature then overstates the doubt, so there is a floor.
    """
    return np.maximum(2 / np.maximum(variation, 1e-12), FEWEST)


def _step(values: Floats) -> float:
    """The step of the grid that the values lie on, by Euclid's algorithm on their nearest gaps; else 0."""
    gaps = np.sort(np.diff(np.unique(values)))[:GAPS]
    step = float(gaps[0]) if gaps.size else 0.0
    while step and step > gaps[-1] * FINEST:
        rests = np.abs(gaps - step * np.round(gaps / step))
        if rests.max() < step / 1000:
            return step
        step = float(rests[rests >= step / 1000].min())
    return 0.0


def _quadratic(t: Floats, start: float, end: float, bulge: float) -> tuple[Floats, Floats]:
    """A `SpreadCurve`'s variance, and the derivatives of the log standard deviation in the three numbers."""
    left, right = np.exp(start) * (1 - t), np.exp(end) * t
    gap, half = left - right, 2 * np.exp(bulge) * left * right
    variance = gap * gap + 2 * half
    return variance, np.array([half + left * gap, half - right * gap, half]) / variance


def _prior(theta: Floats) -> tuple[float, Floats, Floats]:
    """Its negative log, with the gradient and a positive curvature."""
    size = np.hypot(theta[0] - theta[1], 1.0)
    curvature = np.array([[1, -1, 0], [-1, 1, 0], [0, 0, 0]]) * PULL / size
    curvature[2, 2] = BULGE_SD**-2
    return PULL * size + (theta[2] / BULGE_SD) ** 2 / 2, curvature @ theta, curvature


def _normal(log_sd: Floats, sizes: Floats) -> tuple[Floats, Floats, Floats]:
    squares = np.square(sizes * np.exp(-log_sd))
    return log_sd + squares / 2, 1 - squares, 1 + squares


def _absolute(gaps: Floats) -> tuple[Floats, Floats, Floats]:
    sizes = np.hypot(gaps, CORNER)
    return sizes, gaps / sizes, 1 / sizes


def _minimum(criterion: Criterion, t: Floats, shares: Floats, theta: Floats) -> Floats:
    """Gauss-Newton steps, each halved until it descends."""

    def at(theta: Floats) -> tuple[float, Floats, Floats]:
        variance, slopes = _quadratic(t, *theta)
        losses, scores, curvatures = criterion(np.log(variance) / 2)
        own = shares @ losses, slopes @ (shares * scores), (slopes * (shares * curvatures)) @ slopes.T
        return add(own, _prior(theta))

    value, gradient, curvature = at(theta)
    for _ in range(STEPS):
        step = -np.linalg.solve(curvature, gradient)
        step /= max(np.abs(step).max() / 2, 1.0)
        while np.abs(step).max() > TOLERANCE:
            trial = theta + step
            trial[:2] = trial[:2].clip(trial[:2].max() - WIDEST)
            trial[2] = np.clip(trial[2], -WIDEST, WIDEST)
            if (found := at(trial))[0] < value:
                theta, (value, gradient, curvature) = trial, found
                break
            step /= 2
        else:
            break
    return theta
