"""Which axes are logarithmic: those asked for, those of the model's logarithms, and those of crowded data."""

import math
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.display.plot_options import option
from phifit.errors import OptionError

#: Values are crowded if they span `WIDE`, and their median is under this part of their ninth decile.
WIDE, CROWDED = 100, 1 / 8
#: The ratio of the ends that is shown where an axis starts at 0, and there are no rows to go by.
UNKNOWN_RATIO = 1e4
#: The decades between 0 and the first power of ten, on an axis that has both.
ZERO_GAP = 0.6


class Scale(NamedTuple):
    """An axis: linear; or logarithmic from `least` up, perhaps with a place for `zero` beside that."""

    least: float | None = None
    zero: bool = False

    @property
    def log(self) -> bool:
        return self.least is not None

    @property
    def knee(self) -> float:
        """The power of ten below which an axis with a zero is linear."""
        return 10.0 ** math.floor(math.log10(self.least)) if self.least and self.zero else 0.0

    def forward(self, values: Floats) -> Floats:
        """Positions along the axis. What lies below a logarithmic one is at minus infinity."""
        if not self.log:
            return values
        with np.errstate(all="ignore"):
            if not self.zero:
                return np.log10(np.maximum(values, 0))
            ratio = values / self.knee
            return np.where(ratio < 1, np.where(ratio < 0, -np.inf, ZERO_GAP * (ratio - 1)), np.log10(ratio))

    def backward(self, places: Floats) -> Floats:
        if not self.zero:
            return 10.0**places if self.log else places
        return self.knee * np.where(places < 0, places / ZERO_GAP + 1, 10.0 ** np.maximum(places, 0))

    def steps(self, ends: tuple[float, float], count: int) -> Floats:
        """Values that lie evenly along the axis."""
        first, last = self.forward(np.array(ends))
        return np.array([ends[0], *self.backward(np.linspace(first, last, count)[1:-1]), ends[1]])

    def edges(self, places: tuple[float, float]) -> tuple[float, float]:
        """The values at two places, of which one at infinity stays there."""
        low, high = np.where(np.isinf(places), places, self.backward(np.array(places)))
        return low, high


LINEAR = Scale()


def logarithmic(name: str, low: float, high: float, seen: Floats, asked: bool) -> Scale:
    """The scale for a range that holds the values `seen`. One below 0 is an error where `asked`."""
    if low < 0 or not high > 0:
        if asked:
            fact = f'"{name}" runs from {low:g} to {high:g}, so its axis cannot be logarithmic. Leave '
            advice = option("log"), " out, or give ", option("limits"), " from 0 up."
            raise OptionError("bad_option", fact, *advice)
        return LINEAR
    seen = seen[(seen > 0) & (seen < high)]
    return Scale(low or (seen.min() if seen.size else high / UNKNOWN_RATIO), bool(low == 0))


def is_crowded(values: Floats) -> bool:
    """Whether a linear axis would pile most of them up at its start, and a logarithmic one would not."""
    if values.size == 0 or values.min() < 0 or np.mean(values == 0) > 0.25:
        return False
    positive = np.unique(values[values > 0])
    if positive.size < 4 or positive[-1] < WIDE * positive[0]:
        return False
    # Without the largest, which may be an outlier, they must still span much.
    top = positive[int(0.9 * positive.size)] if positive.size > 10 else positive[-1]
    return bool(
        np.median(positive) < CROWDED * top and positive[-2] > WIDE / 10 * positive[positive.size // 10]
    )
