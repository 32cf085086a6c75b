"""The scale on which tolerances, ties and certificates rest. A few wild or tiny values cannot move it."""

from functools import lru_cache

import numpy as np

from phifit.arrays import Floats, Ints

#: A value this many times the typical one is wild. Beside it, the others still keep ten digits.
WILD = 1e6
#: Values that are enough to find the median to within a small factor.
ENOUGH = 255


@lru_cache(64)
def scattered(size: int, count: int) -> Ints:
    """At most `count` positions below `size`, one in each of as many equal stretches."""
    if size <= count:
        return np.arange(size)
    # Steps of the golden ratio keep time with no period in the rows.
    return ((np.arange(count) + np.arange(count) * 0.6180339887 % 1) * (size / count)).astype(np.int64)


def typical_size(values: Floats) -> float:
    """About the median size of the values that are not zero; 0 if all are."""
    sizes = np.abs(values[scattered(values.size, ENOUGH)])
    if (count := np.count_nonzero(sizes)) < sizes.size / 2:
        sizes = values[values != 0]
        sizes = np.abs(sizes[scattered(sizes.size, ENOUGH)])
        count = sizes.size
    sizes.sort()
    return float(sizes[-1 - count // 2]) if count else 0.0


def tamed(values: Floats, size: float) -> Floats:
    """The values, with any that are wild beside `size` drawn in."""
    return values.clip(-WILD * size, WILD * size)
