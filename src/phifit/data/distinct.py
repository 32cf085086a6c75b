"""The distinct values of a variable, by one sweep in bounded memory, whatever the order of the rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Sweepable

Part = TypeVar("Part")

#: Distinct values that are all listed. Of more, a quarter as many are listed at each end.
LISTED = 4096
#: Steps from the middle to either listed end. It is irrational, so that no round value lies between two.
RESOLUTION = 1e6 * np.pi / 3


class Distinct(NamedTuple):
    """Sorted `values`: all of them if `complete`, and else as many of the least as of the greatest."""

    values: Floats
    complete: bool

    @classmethod
    def of(cls, rows: Sweepable[Part], variable: Callable[[Part], Floats]) -> "Distinct":
        values = rows.sweep(partial(_of_part, variable), _of_both)
        return cls(values, True) if values.size <= LISTED else cls(_ends(values, LISTED // 4), False)

    @property
    def size(self) -> float:
        return self.values.size if self.complete else np.inf

    @property
    def spread(self) -> float:
        """The width of the bulk of the values, which a few wild ones cannot inflate. 0 for a constant."""
        outer = self.values.size // 4 if self.complete else self.values.size // 2 - 1
        return float(self.values[-1 - outer] - self.values[outer])

    def steps(self, x: Floats, resolution: float = RESOLUTION) -> Floats:
        """How far each x is from the middle: in ranks where values are listed, and else in equal steps.

        No shift or scale of the variable changes them, but for their sign.
        """
        middle = (self.values.size - 1) / 2
        if self.complete:
            return np.searchsorted(self.values, x).astype(float) - middle
        low, high = self.values[int(middle) : int(middle) + 2]
        steps = (x.clip(low, high) - (low / 2 + high / 2)) * (resolution / (high / 2 - low / 2))
        outside = np.flatnonzero((x < low) | (x > high))
        steps[outside] += np.trunc(np.searchsorted(self.values, x[outside]) - middle)
        return np.rint(steps)

    def places(self, x: Floats) -> Floats:
        """The steps, as numbers from about −1 to 1."""
        return self.steps(x) / (self.values.size / 2 if self.complete else RESOLUTION)


def _ends(values: Floats, count: int) -> Floats:
    return values if values.size <= 2 * count else np.concatenate([values[:count], values[-count:]])


def _of_part(variable: Callable[[Part], Floats], part: Part) -> Floats:
    return _ends(np.unique(variable(part)), LISTED // 2 + 1)


def _of_both(left: Floats, right: Floats) -> Floats:
    both = np.sort(np.concatenate([left, right]), kind="stable")  # This merges two runs in one pass.
    return _ends(both[np.diff(both, prepend=np.nan) != 0], LISTED // 2 + 1)
