"""Double-double arithmetic: a number is the unevaluated sum of a high and a low float64.

The error-free sum and product are those of Knuth and Dekker; see Ogita, Rump and Oishi (2005),
"Accurate sum and dot product".
"""

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.jit import each, fma, helper, interpretable

Pair = tuple[float, float]


@helper
def two_sum(a: float, b: float) -> Pair:
    """a + b rounded, and what the rounding took."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@helper
def plus(a: float, a_low: float, b: float, b_low: float) -> Pair:
    """a + b, to about eps² of the larger."""
    total, error = two_sum(a, b)
    error += a_low + b_low
    high = total + error
    return high, error - (high - total)


@helper
def times(a: float, a_low: float, b: float, b_low: float) -> Pair:
    """a·b, to about eps² of itself."""
    product = a * b
    return product, fma(a, b, -product) + (a * b_low + a_low * b)


@helper
def plus_product(total: float, total_low: float, a: float, a_low: float, b: float, b_low: float) -> Pair:
    """total + a·b."""
    product, product_low = times(a, a_low, b, b_low)
    return plus(total, total_low, product, product_low)


@helper
def over(a: float, a_low: float, b: float, b_low: float) -> Pair:
    """a / b, by one correction of the float64 quotient."""
    quotient = a / b
    return two_sum(quotient, (fma(-quotient, b, a) + a_low - quotient * b_low) / b)


def add_pairs(left: Floats, right: Floats) -> Floats:
    """The sum of two arrays whose first axis holds the high and the low part."""
    total = np.empty_like(left)
    _add_pairs(left.reshape(2, -1), right.reshape(2, -1), total.reshape(2, -1))
    return total


@interpretable
def _add_pairs(left: Floats, right: Floats, out: Floats) -> None:
    for i in each(out.shape[1]):
        out[0, i], out[1, i] = plus(left[0, i], left[1, i], right[0, i], right[1, i])


@interpretable
def add_matrix_product(matrix: Floats, vector: Floats, out: Floats) -> None:
    """out += matrix · vector. The first axis of each holds the high and the low part."""
    for i in each(matrix.shape[1]):
        high, low = out[0, i], out[1, i]
        for j in range(matrix.shape[2]):
            high, low = plus_product(high, low, matrix[0, i, j], matrix[1, i, j], vector[0, j], vector[1, j])
        out[0, i], out[1, i] = high, low
