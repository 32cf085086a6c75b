"""Whether the residuals' spread varies, and how.

The test is on the normal scores of their sizes' ranks, as Fligner and Killeen's is for groups, so heavy
tails do not mislead it. The spread is then fitted as a power of the distance from some point on an axis,
which covers a constant plus a proportional part; with many rows a broken line in the log refines it.
"""

from dataclasses import dataclass, replace
from math import log, pi
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.inference.diagnostics.regression import Regression, ranks, regress, standardised
from phifit.inference.diagnostics.survey import Survey
from phifit.inference.distributions import f_tail

#: The shares of the test's level: a trend along an axis, a V along one, and any combination of Φ's columns.
TREND, VEE, COMBINED = 0.65, 0.15, 0.2
#: The distinct sizes that a combination needs for each of its columns.
ROWS_PER_COLUMN = 3
#: The quantiles of the axis at which the spread may be least, and its size there in median distances.
ANCHORS, OFFSETS = (0.0, 1.0), (1e-3, 1e-2, 0.1, 1.0, 10.0)
INNER_ANCHORS, INNER_OFFSETS = (0.2, 0.35, 0.5, 0.65, 0.8), (0.1, 1.0)
#: A least spread within the range, or a power above this, must lower the deviance by so much more.
STEEP, UNUSUAL = 1.5, 3.0
#: The rows that each piece of the broken line needs, and the most pieces.
PIECE_ROWS, PIECES = 25, 16
#: A squared residual counts for at most this many variances, so that one outlier does not widen its place.
CAP = 9.0
STEPS = 6
#: −E log z² for a standard normal z.
_LOG_BIAS = 1.2704
#: The rows on which the anchor and the offset are chosen.
CHOOSING_ROWS = 500
#: The residual of a row of higher leverage says nothing of its spread.
HIGH_LEVERAGE = 0.99
#: The sizes of two normal errors with a small correlation ρ have this multiple of ρ² as theirs.
SIZES_CORRELATION = 1 / (pi - 2)


class Unevenness(NamedTuple):
    """The spread varies most along [axes | Φ]·`direction`: along one `axis`, unless that is None.

    `strength` is the correlation with the sizes' scores, and `trend` its sign, or 0 if there is no one sign.
    """

    p_value: float
    direction: Floats
    axis: int | None
    strength: float
    trend: int


@dataclass(frozen=True, eq=False)
class Spread:
    """log σ² is linear in `features`. `gain` is the fall in deviance from one spread for all rows."""

    direction: Floats
    anchor: float
    offset: float
    knots: Floats
    fit: Regression | None = None
    gain: float = 0.0

    def along(self, survey: Survey) -> Floats:
        return survey.along(self.direction)

    def features(self, survey: Survey) -> Floats:
        along = self.along(survey)
        hats = [np.interp(along, self.knots, unit) for unit in np.eye(self.knots.size)[1:]]
        return np.column_stack(
            [np.ones(along.size), np.log(np.abs(along - self.anchor) + self.offset), *hats]
        )

    def sizes(self, survey: Survey) -> Floats:
        """σ for each row."""
        assert self.fit is not None
        return np.exp((self.features(survey) @ self.fit.coef).clip(-100, 100) / 2)

    def df(self, survey: Survey) -> Floats:
        """The degrees of freedom of a variance that is as uncertain as each row's."""
        assert self.fit is not None
        return 1 / self.fit.leverages(self.features(survey))


def find_unevenness(survey: Survey, errors: Floats) -> Unevenness | None:
    """`errors` are residuals that would have one spread if all were well."""
    from scipy.special import ndtri

    n, count = survey.axes.shape
    # Rounding must not decide the order of sizes that are equal.
    sizes = np.abs(errors / (np.abs(errors).max(initial=0) or 1.0)).round(12)
    if n < 6 or not (scores := standardised(ndtri((1 + ranks(sizes)) / 2))).any():
        return None
    order = standardised(np.array([ranks(axis) for axis in survey.axes.T]).T)
    tests = 1 if count == 2 and abs(order[:, 0] @ order[:, 1]) > 0.999 * n else count
    found, units = [], np.eye(count + survey.phi.shape[1])
    for share, shapes in (TREND, order), (VEE, standardised(np.square(order).round(9))):
        correlations = scores @ shapes[:, :tests] / n
        r = correlations[axis := int(np.abs(correlations).round(9).argmax())]
        p_value = f_tail((n - 2) * r * r / max(1 - r * r, 1e-15), 1, n - 2) * tests / share
        found.append(Unevenness(p_value, units[axis], axis, abs(r), int(np.sign(r)) * (share == TREND)))
    fit = regress(np.column_stack([np.ones(n), survey.phi]), scores)
    added, df = fit.used[-1] - 1, n - fit.used[-1]
    # A combination can follow the noise of few rows, which their copies do nothing to prevent.
    if added > 1.5 and np.unique(scores).size > ROWS_PER_COLUMN * added:
        # Rows that share columns have correlated residuals, which raises F by about n / df.
        f = max(n / max(fit.rss[-1], 1e-15) - 1, 0.0) * df / added * df / n
        strength = float(np.sqrt(max(f - 1, 0.0) * added / (f * added + df)))
        direction = np.r_[np.zeros(count), fit.coef[1:]]
        # An axis says more to the reader, so a combination must do much better to be named instead.
        best = min(found, key=lambda one: one.p_value)
        p_value = f_tail(f, added, df) / COMBINED
        if p_value < best.p_value or strength > 1.25 * best.strength:
            mixed = Unevenness(min(p_value, best.p_value), direction, None, strength, 0)
            return mixed if strength > 1.25 * best.strength else best._replace(p_value=p_value)
    return min(found, key=lambda one: (one.p_value, -one.strength))


def skew_inflation(errors: Floats) -> float:
    """The factor by which the fit's own error, which moves lopsided sizes one way, widens their scores."""
    from scipy.special import ndtri

    u = errors / np.sqrt(np.mean(np.square(errors)))
    sizes, step = np.sort(np.abs(u)), np.median(np.abs(u)) / 2 or 1.0
    low, own, high = (
        ndtri(0.5 + (np.searchsorted(sizes, np.abs(u + shift)) + 0.5) / (2 * u.size + 2))
        for shift in (-step, 0.0, step)
    )
    slope = (high - low).mean() / (2 * step)
    return max(float(np.var(own - slope * u) / (np.var(own) or 1.0)), 1.0)


def leverage_inflation(uneven: Unevenness, survey: Survey, frame: Floats) -> float:
    """The factor by which fitting the orthonormal columns `frame` widens a test along one axis.

    Neighbours under a flexible curve have correlated residuals, so their sizes rise and fall together.
    """
    if uneven.axis is None:
        return 1.0
    order = standardised(ranks(survey.axes[:, uneven.axis]))
    shape = order if uneven.trend else standardised(np.square(order))
    leverages = np.square(frame).sum(axis=1)
    loads = shape * (leverages < HIGH_LEVERAGE) / np.maximum(1 - leverages, 1 - HIGH_LEVERAGE)
    pairs = np.square((frame.T * loads) @ frame).sum() - np.square(loads * leverages).sum()
    return max(float(1 + SIZES_CORRELATION * pairs / shape.size), 1.0)


def fit_spread(survey: Survey, errors: Floats, direction: Floats, whole: Survey) -> Spread:
    """By the normal likelihood. Its anchors are taken from the `whole`, to all of which it must extend."""
    along, span, n = survey.along(direction), np.sort(whole.along(direction)), errors.size
    squares = np.square(errors)
    squares += 1e-4 * (np.quantile(squares[squares > 0], 0.2))
    candidates = []
    for anchors, offsets in (ANCHORS, OFFSETS), (INNER_ANCHORS, INNER_OFFSETS):
        for anchor in span[(np.array(anchors) * (span.size - 1)).astype(int)]:
            distances = np.abs(span - anchor)
            unit = np.median(distances) or distances.max() or 1.0
            candidates += [(anchor, offset * unit, anchors is INNER_ANCHORS) for offset in offsets]
    anchors, offsets, inner = np.array(candidates).T
    some = np.argsort(along)[:: 1 + n // CHOOSING_ROWS]
    logs = standardised(raw := np.log(np.abs(along[some, None] - anchors) + offsets))

    def project(values: Floats) -> Floats:
        return values.mean(axis=0) + logs * (logs * values).mean(axis=0)

    chosen = squares[some, None]
    levels = project(np.log(chosen)) + _LOG_BIAS
    for _ in range(STEPS):
        levels += project(_working(chosen, levels))
    powers = (logs * levels).mean(axis=0) / 2 / raw.std(axis=0).clip(1e-300)
    unusual = UNUSUAL * (inner + (powers > STEEP)) + np.where(powers > 0, 0, np.inf)
    best = np.argmin(_deviance(chosen, levels) + unusual)
    plain, fits = n * (log(squares.mean()) + 1), []
    for pieces in 0, *(2**k for k in range(1, 5) if 2**k <= min(n / PIECE_ROWS, PIECES)):
        knots = np.unique(np.quantile(along, np.linspace(0, 1, pieces + 1))) if pieces else np.empty(0)
        spread = Spread(direction, anchors[best], offsets[best], knots)
        features = spread.features(survey)
        fit = regress(features, np.log(squares) + _LOG_BIAS)
        coef, frame = fit.coef, features @ fit.whiten
        for _ in range(STEPS):
            coef = coef + fit.whiten @ (_working(squares, features @ coef) @ frame)
        gain = plain - _deviance(squares, features @ coef) - (fit.used[-1] - 2) * log(n)
        fits.append(replace(spread, fit=fit._replace(coef=coef), gain=float(gain)))
    return max(fits, key=lambda one: one.gain)


def _working(squares: Floats, levels: Floats) -> Floats:
    """A step of Fisher scoring for the log of the variance."""
    return np.minimum(_ratios(squares, levels), CAP) - 1


def _deviance(squares: Floats, levels: Floats) -> Floats:
    return (levels + _ratios(squares, levels)).sum(axis=0)


def _ratios(squares: Floats, levels: Floats) -> Floats:
    """To the variances, of which a wild step may make some all but 0."""
    return squares * np.exp(-np.maximum(levels, -300))
