"""How unlikely a row's inputs are. The less likely, the surer a pattern must be to excuse the row.

A far value is no surprise in a skewed input, whose gaps widen outwards. A crowd beyond a gap is one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask

#: The chance that one more value widens the range by a factor is taken to fall as this power of it.
TAIL_POWER = 3.0
#: No pattern reaches across a gap of so many times the range of the values before it.
WIDEST_GAP = 30.0
#: Values are one place, set inexactly, if their gap is below this share of one of the two on either side.
INEXACT = 0.04


class _Tail(NamedTuple):
    """The upper half of an axis's distinct `values`, each with the greatest surprise on the way to it."""

    least: float
    values: Floats
    surprises: Floats

    @classmethod
    def of(cls, axis: Floats, trusted: Mask) -> "_Tail | None":
        values, index = np.unique(axis, return_inverse=True)
        if (start := max(values.size // 2, 2)) >= values.size:
            return None
        left, kept = (
            np.bincount(index[one], minlength=values.size)[:start:-1].cumsum()[::-1]
            for one in (~trusted, trusted)
        )
        least, usual, values = values[0], _usual_crowd(values), values[start:]
        gaps = np.diff(values)
        # The chance that so many rows, spread evenly, would leave such a gap before them or before fewer.
        spans = (values[-1] - values[1:]).clip(gaps.min(initial=np.inf))
        crowds = (left / usual - 1) * np.log1p(gaps / spans) - np.log(left.clip(1))
        surprises = _widening(gaps, values[:-1] - least) + crowds.clip(0)
        # Where the fit follows most rows beyond a gap, their inputs are not what is wrong.
        surprises[(left <= kept) & np.isfinite(surprises)] = 0.0
        return cls(least, values, np.maximum.accumulate(np.r_[0.0, surprises]))

    @property
    def reach(self) -> float:
        """Where the surprise becomes infinite."""
        last = self.values[np.isfinite(self.surprises)][-1]
        return float(last + WIDEST_GAP * (last - self.least))

    def surprise(self, axis: Floats) -> Floats:
        # A row counts as the nearest value, since a fitted one is not read twice to the last digit.
        within = self.surprises[((self.values[1:] + self.values[:-1]) / 2).searchsorted(axis)]
        return within + _widening((axis - self.values[-1]).clip(0), self.values[-1] - self.least)


def _usual_crowd(values: Floats) -> float:
    """The distinct values to a place. Among inexact triplicates, three together are no surprise."""
    gaps = np.diff(values)
    widest = np.lib.stride_tricks.sliding_window_view(np.r_[0, 0, gaps, 0, 0], 5).max(axis=1)
    return round(values.size / (1 + np.count_nonzero(gaps > INEXACT * widest)))


def _widening(gaps: Floats, ranges: Floats) -> Floats:
    """Beyond the surprise of 1 that is usual."""
    return np.where(gaps > WIDEST_GAP * ranges, np.inf, (TAIL_POWER * np.log1p(gaps / ranges) - 1).clip(0))


@dataclass(frozen=True, eq=False)
class Remoteness:
    """Gives each row's greatest surprise, as −log of a chance, in either direction along any axis."""

    tails: list[tuple[int, int, _Tail]]

    @classmethod
    def of(cls, axes: Floats, trusted: Mask) -> "Remoteness":
        ways = ((axis, way) for axis in range(axes.shape[1]) for way in (1, -1))
        return cls(
            [(axis, way, one) for axis, way in ways if (one := _Tail.of(way * axes[:, axis], trusted))]
        )

    def __call__(self, axes: Floats) -> Floats:
        each = [tail.surprise(way * axes[:, axis]) for axis, way, tail in self.tails]
        return np.max([np.zeros(len(axes)), *each], axis=0)

    def reaches(self, axes: Floats) -> Mask:
        beyond = [way * axes[:, axis] > tail.reach for axis, way, tail in self.tails]
        return ~np.any([np.zeros(len(axes), bool), *beyond], axis=0)
