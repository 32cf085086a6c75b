"""An exponential for use inside compiled loops."""

from math import factorial

import numpy as np

from phifit.compiled.jit import fma, helper

#: Past this exponent a value is zero: its square would be subnormal, and slow every product it enters.
_LAST_EXPONENT = 300.0
#: Adding this leaves the nearest whole number, plus the exponent's bias, in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_LOG2_E, _LN2_HIGH, _LN2_LOW = 1.4426950408889634, 0.6931471805599453, 2.3190468138462996e-17
#: Taylor's series, highest power first: on |r| ≤ ln(2)/2 the next term is below 5e-18.
_SERIES = tuple(1 / factorial(power) for power in range(13, -1, -1))


@helper
def exp_negative(q: float) -> float:
    """exp(−q) for q ≥ 0, to rounding. Unlike the C library's, it vectorises inside a loop."""
    shifted = fma(-q, _LOG2_E, _ROUNDER)
    whole = shifted - _ROUNDER
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, -q))
    series = 0.0
    for coefficient in _SERIES:
        series = fma(series, rest, coefficient)
    power_of_two = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return 0.0 if q > _LAST_EXPONENT else series * power_of_two
