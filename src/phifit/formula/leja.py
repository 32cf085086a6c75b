"""Newton's basis at Leja points, for powers of a variable that is skewed or has far values.

There every high power about one centre is decided by the same few rows, so the powers look dependent.
The products (x − x₀)(x − x₁)… span the same polynomials, and each new one vanishes where the one before
was largest. This is Gaussian elimination of the powers with partial pivoting (Reichel, 1990, "Newton
interpolation at Leja points"), and the pivots of blocks are merged by a tournament.
"""

import math

import numpy as np

from phifit.arrays import Floats
from phifit.bases.powers import MAX_DEGREE

#: Values taken evenly from a block, to stand for all that lie within their range.
_SAMPLE = 256
#: Candidates past this number are cut down to their Leja points.
_MOST_CANDIDATES = 2048


def candidates_of(values: Floats) -> Floats:
    """A few of the values, among which nodes serve as well as among all: a sample, and the tails past it."""
    sample = values[:: len(values) // _SAMPLE + 1]
    return thinned(sample, values[(values < sample.min()) | (values > sample.max())])


def thinned(left: Floats, right: Floats) -> Floats:
    """Candidates that stand for both sets."""
    both = np.concatenate([left, right])
    return both if len(both) <= _MOST_CANDIDATES else np.array(leja_points(both, 0, MAX_DEGREE + 1))


def leja_points(values: Floats, first: int, count: int) -> list[float]:
    """Up to `count` distinct values, each with the largest product of distances to those before it.

    >>> leja_points(np.array([0.0, 1, 2, 3, 100]), 1, 4)
    [1.0, 100.0, 3.0, 0.0]
    """
    points, product = [float(values[first])], np.ones(len(values))
    while len(points) < count:
        product *= np.abs(values - points[-1])
        if not 0 < product[at := product.argmax()] < math.inf:
            break
        product /= product[at]
        points.append(float(values[at]))
    return points


def heights(points: list[float]) -> list[float]:
    """log₂ of the largest size that each of Newton's products takes at these Leja points."""
    return [sum(math.log2(abs(point - other)) for other in points[:k]) for k, point in enumerate(points)]
