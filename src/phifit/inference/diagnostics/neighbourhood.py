"""Where the trusted rows' bend and spread can speak for another row. Extrapolated, they would excuse any."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.inference.diagnostics.pattern import Pattern, learn_pattern, limit
from phifit.inference.diagnostics.shape import SETS
from phifit.inference.diagnostics.survey import Survey
from phifit.rows.residuals import NORMAL_MAD

#: So many times the range of the other rows from their middle, a row is beyond a pattern that is sure; and
#: beyond one that is not.
SURE_REACH, REACH = 30.0, 3.0
#: Standards may each be up to this many times the last, and the next step then counts as near.
MOST_GROWTH = 10.0


class Neighbourhood(NamedTuple):
    """The places within `reach` of `centre` along every axis."""

    centre: Floats
    reach: Floats

    @classmethod
    def of(cls, axes: Floats, trusted: Mask, ranges: float) -> "Neighbourhood":
        """That of the `trusted` rows, and of those that a chain of neighbours joins to them."""
        centre = np.median(axes[trusted], axis=0)
        while True:
            known = axes[trusted]
            found = cls(centre, ranges * np.array(list(map(_extent, known.T, centre))))
            if not (near := ~trusted & ~found.lacks(axes)).any():
                return found
            trusted = trusted | near

    def lacks(self, axes: Floats) -> Mask:
        return np.asarray((np.abs(axes - self.centre) > self.reach).any(axis=1))


def local_pattern(survey: Survey, trusted: Mask) -> tuple[Pattern | None, Neighbourhood | None, Survey]:
    """As `learn_pattern`, with the places for which it speaks and the rows that lie there."""
    if not trusted.any():
        return None, None, survey
    near = ~Neighbourhood.of(survey.axes, trusted, SURE_REACH).lacks(survey.axes)
    pattern, trusted = None, trusted | (near & _borne_out(survey, trusted))
    for ranges in SURE_REACH, REACH:
        near = ~(neighbourhood := Neighbourhood.of(survey.axes, trusted, ranges)).lacks(survey.axes)
        if pattern is None or not near.all():
            pattern = learn_pattern(survey := survey.take(near), trusted := trusted[near])
        if pattern is None or pattern.is_sure:
            break
    return pattern, neighbourhood, survey


def _borne_out(survey: Survey, trusted: Mask) -> Mask:
    """Rows that agree with their replicates, in a set that is mostly not trusted: the model misses that set.

    Copies of one reading bear nothing out. Nor does an unusually small set, whose input may be a code.
    """
    keys, sets, sizes = np.unique(survey.keys, return_inverse=True, return_counts=True)
    found, usual = np.zeros(survey.size, bool), np.median(sizes)
    if keys.size > SETS or usual < 2:
        return found
    for missed in np.flatnonzero((2 * np.bincount(sets, trusted) <= sizes) & (2 * sizes >= usual)):
        own = survey.take(members := sets == missed)
        gaps = np.abs(own.residuals - np.median(own.residuals)) * own.roots
        if np.ptp(own.y) and np.count_nonzero(~trusted[members]) > 1:
            found[members] = gaps <= limit(survey.size, own.size) * np.median(gaps) / NORMAL_MAD
    return found


def _extent(values: Floats, centre: float) -> float:
    """The range, times the factor of the last step outwards."""
    sizes = np.unique(np.abs(values - centre))
    if sizes.size < 2:
        return np.inf
    growth = sizes[-1] / max(sizes[-2], sizes[-1] / MOST_GROWTH)
    return float(growth * np.ptp(values))
