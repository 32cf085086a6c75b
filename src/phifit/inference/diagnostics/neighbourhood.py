"""Where the trusted rows' bend and spread can speak for another row. Extrapolated, they would excuse any."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.inference.diagnostics.pattern import Pattern, learn_pattern
from phifit.inference.diagnostics.survey import Survey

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
    pattern = None
    for ranges in SURE_REACH, REACH:
        near = ~(neighbourhood := Neighbourhood.of(survey.axes, trusted, ranges)).lacks(survey.axes)
        if pattern is None or not near.all():
            pattern = learn_pattern(survey := survey.take(near), trusted := trusted[near])
        if pattern is None or pattern.is_sure:
            break
    return pattern, neighbourhood, survey


def _extent(values: Floats, centre: float) -> float:
    """The range, times the factor of the last step outwards."""
    sizes = np.unique(np.abs(values - centre))
    if sizes.size < 2:
        return np.inf
    growth = sizes[-1] / max(sizes[-2], sizes[-1] / MOST_GROWTH)
    return float(growth * np.ptp(values))
