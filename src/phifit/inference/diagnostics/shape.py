"""The bend that a fit has missed: a curve in one axis, or a mean for each set of replicates.

A curve is a quadratic, a cubic, or a cubic spline whose knots halve the data again and again. These are
nested, so one factorisation fits them all. BIC chooses, and the F test is corrected for the choice.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.inference.diagnostics.regression import Regression, regress, standardised
from phifit.inference.diagnostics.survey import Survey
from phifit.inference.distributions import f_tail

#: The quantiles at which knots go, in the order in which they are added.
KNOTS = np.concatenate([np.arange(1, 2**k, 2) / 2**k for k in range(1, 5)])
#: They are taken of the rows, and by this share of the range, so that a skewed input's tail gets some.
BY_RANGE = 0.3
#: The columns of each curve, from the constant on, and its share of the test's level.
CURVES = {3: 0.45, 4: 0.15, 5: 0.05, 7: 0.05, 11: 0.05, 19: 0.05}
#: The most sets of replicates that get a mean each, and the share of the level for that.
SETS, SETS_SHARE = 40, 0.2
#: Among more axes than this, a cubic picks the one to try curves along.
FEW_AXES = 3
#: The residual degrees of freedom that a curve must leave, in all and for each that it uses.
LEAST_DF, DF_PER_COLUMN = 2.5, 1.5

#: Takes columns, a row for each of the survey's, to ones whose errors are independent and of one spread.
Whitener = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Curve:
    """The first `width` of the powers and truncated cubes of (axis − centre) / unit."""

    axis: int
    centre: float
    unit: float
    knots: Floats
    width: int = max(CURVES)

    @classmethod
    def along(cls, axis: int, survey: Survey) -> "Curve":
        values = np.sort(survey.axes[:, axis])
        centre, unit = values[values.size // 2], np.ptp(values) or 1.0
        places = (1 - BY_RANGE) * np.linspace(0, 1, values.size) + BY_RANGE * (values - values[0]) / unit
        return cls(axis, centre, unit, (values[places.searchsorted(KNOTS, "right") - 1] - centre) / unit)

    def columns(self, survey: Survey) -> Floats:
        u, knots = (survey.axes[:, self.axis] - self.centre) / self.unit, self.knots[: max(self.width - 4, 0)]
        # Each cube rises away from the centre, which keeps it apart from the powers.
        beyond = np.maximum((u[:, None] - knots) * np.where(knots < 0, -1, 1), 0)
        return np.column_stack([np.vander(u, 4, increasing=True), beyond * beyond * beyond])[:, : self.width]


@dataclass(frozen=True, eq=False)
class Means:
    """A column for each set of replicates."""

    keys: Floats
    axis = None

    def columns(self, survey: Survey) -> Floats:
        return (survey.keys[:, None] == self.keys).astype(float)


class Bend(NamedTuple):
    """`share` is the part of the residuals' squares that the `terms` explain, and `gain` BIC's fall."""

    terms: Curve | Means
    p_value: float
    share: float
    gain: float

    def along(self, survey: Survey) -> Floats:
        return survey.axes[:, -1 if self.terms.axis is None else self.terms.axis]


def find_bend(
    survey: Survey, known: Floats, whitener: Whitener, trust: float = 1.0, fit: Regression | None = None
) -> Bend | None:
    """The likeliest bend beside the columns `known`, if there are rows enough to look for one.

    `trust` is the share of the residual degrees of freedom that stands, where the weights were estimated.
    `fit` is the regression on the whitened `known`, if that is at hand.
    """
    base, values = whitener(known), whitener(survey.residuals[:, None])[:, 0]
    tried = axes = _distinct_axes(survey)
    if len(axes) > FEW_AXES:
        frame = base @ (fit or regress(base, values)).whiten
        tried = [axes[_most_bent(survey.axes[:, axes], frame, values, whitener)]]
    candidates: list[tuple[Curve | Means, dict[int, float]]] = [
        (Curve.along(axis, survey), {width: share / len(axes) for width, share in CURVES.items()})
        for axis in tried
    ]
    if (keys := np.unique(survey.keys)).size <= min(SETS, survey.size - LEAST_DF):
        candidates.append((Means(keys), {keys.size: SETS_SHARE}))
    found, n, start = [], survey.size, base.shape[1]
    for terms, shares in candidates:
        fits = regress(np.hstack([base, whitener(terms.columns(survey))]), values)
        for width, level in shares.items():
            added, df = fits.used[start + width] - fits.used[start], n - fits.used[start + width]
            curve, left = isinstance(terms, Curve), fits.rss[start + width] / (fits.rss[start] or 1.0)
            if added > 0.5 and 0 < left < 1 and df > max(LEAST_DF, curve * DF_PER_COLUMN * added):
                p_value = min(f_tail((1 / left - 1) * df / added, added, trust * df) / level, 1.0)
                gain = -df * log(left) - added * log(n)
                sized = replace(terms, width=width) if isinstance(terms, Curve) else terms
                found.append(Bend(sized, p_value, 1 - left, gain))
    if not found:
        return None
    least = min(one.p_value for one in found)
    # Where curves and means fit alike, the curve comes first: it also says what lies between the replicates.
    return max(found, key=lambda one: round(one.gain, 3))._replace(p_value=least)


def _distinct_axes(survey: Survey) -> list[int]:
    """The fitted value is left out where it only repeats a lone input."""
    count = survey.axes.shape[1]
    if count == 2 and np.unique(survey.axes[:, 0]).size >= np.unique(survey.keys).size:
        return [0]
    return list(range(count))


def _most_bent(axes: Floats, frame: Floats, values: Floats, whitener: Whitener) -> int:
    """The axis whose square and cube explain most, beside the orthonormal columns `frame`."""
    u = standardised(axes)
    powers = whitener(u * u), whitener(u * u * u)
    squares, cubes = (one - frame @ (frame.T @ one) for one in powers)
    floor = 1e-10 * np.square(powers[0]).sum(axis=0) + np.finfo(float).tiny
    squares /= np.sqrt(np.square(squares).sum(axis=0) + floor)
    cubes -= squares * (squares * cubes).sum(axis=0)
    cubes /= np.sqrt(np.square(cubes).sum(axis=0) + floor)
    return int(np.argmax(np.square(values @ squares) + np.square(values @ cubes)))
