"""Recognising float32 values that were stored as float64, written as text, or converted to other units."""

from decimal import Decimal
from fractions import Fraction
from itertools import islice, pairwise, product
from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.rows.lattice import grid_positions
from phifit.rows.typical import scattered

_SINGLE_EPS, _SINGLE_MAX = 2.0**-23, 3.4e38
#: Distinct values that are looked at, and the chance below which their agreement is no accident.
_VALUES, _ACCIDENT = 64, 1e-6
#: A float32 that is exact in so few digits, or ends in so many zero bits, may well be meant as it stands.
_SHORT_DIGITS, _SPARE_BITS = 9, 4
#: Gaps between neighbouring values that show a grid's step, and how many such runs are looked at.
_RUN, _RUNS = 6, 16
#: The relative error of a difference of values that were converted; and also written to 15 digits.
_ERRORS = EPS, 1e-14
#: A step above this share of a column's range is how it was measured, and no rounding.
_MEASURED = 1e-5
#: Values from which a grid is found, down to about 2⁻⁴⁰ of their range; and the fewest that rule one out.
_GRID_VALUES, _TELLING = 8, 5
#: A step below this share of the values is a clock's tick, as in Unix times, and no float32's after a shift.
_FINEST = 2.0**-30


def epsilon_of(values: Floats) -> float:
    """The relative spacing of a column that was once float32, in these units or in others; else 0.

    >>> rates = np.geomspace(1, 20, 40).round(1)
    >>> epsilon_of(np.float32(rates).astype(float) / 2.54 + 32) > 0, epsilon_of(rates / 2.54 + 32)
    (True, 0.0)
    """
    distinct = list(islice(dict.fromkeys(values[np.isfinite(values)].tolist()), _VALUES))
    # Text of 8 to 12 digits keeps its digits in units that differ by a power of ten.
    short = [Decimal(f"{x:.12g}") for x in distinct if _has_digits(x, 12) and not _has_digits(x, 7)]
    moved = ([float(x.scaleb(power)) for x in short] for power in range(-6, 7))
    if was_float32(distinct) or any(map(was_float32, moved)):
        return _SINGLE_EPS
    ordered = np.unique(values[np.isfinite(values)])
    step = max(_halving_step(ordered, error) for error in _ERRORS)
    return step and min(step / float(np.abs(ordered).mean()), _SINGLE_EPS)


def grid_epsilon(values: Floats) -> float | None:
    """The relative spacing of values that could be float32's in other units; None if they could not.

    It is 0 where they show no rounding. A few values are enough, but exact ones can lie on such a grid too.
    """
    distinct = np.unique(values[np.isfinite(values)])
    ordered = distinct[scattered(distinct.size, _GRID_VALUES)]
    if ordered.size < 3:
        return 0.0
    size = float(np.abs(ordered).max())
    # A change of units alone keeps 0 on the grid, which is one more value to go by.
    tries = [np.union1d(ordered, [0.0]), ordered] if ordered.size < _GRID_VALUES else [ordered]
    for error, points in product(_ERRORS, tries):
        if (positions := grid_positions(points, 4 * error * size)) and _fits_float32(positions):
            step = float(points[-1] - points[0]) * max(1 / positions[-1], _SINGLE_EPS / 2)
            exact = positions[-1] * _MEASURED < 1 or all(_has_digits(x, 12) for x in ordered.tolist())
            epsilon = step / float(np.abs(ordered).mean())
            return 0.0 if exact or epsilon < _FINEST else min(2 * epsilon, _SINGLE_EPS)
    return None if ordered.size >= _TELLING else 0.0


def _fits_float32(positions: list[int]) -> bool:
    """Whether the gaps coarsen as those of 24 bits must, away from one of the values: the nearest to 0."""
    return any(
        all(
            (high - low) % 2 ** max(min(abs(low - origin), abs(high - origin)).bit_length() - 25, 0) == 0
            for low, high in pairwise(positions)
        )
        for origin in positions
    )


def _has_digits(value: float, digits: int) -> bool:
    return abs(float(f"{value:.{digits}g}") - value) <= 4 * EPS * abs(value)


def _halving_step(ordered: Floats, error: float) -> float:
    """The coarsest step, if the values lie on grids whose steps differ by powers of two; else 0.

    That is the mark of floating point in any units. Whole numbers and decimals have one step throughout.
    """
    if (count := min(ordered.size // _RUN, _RUNS)) < 2:
        return 0.0
    # Values that were shifted towards 0 keep the error that they had.
    floor = EPS * float(np.abs(ordered).mean())
    starts = np.linspace(0, ordered.size - _RUN - 1, count).astype(int)
    runs = (ordered[start : start + _RUN + 1] for start in starts)
    steps = np.array([_common_step(run, floor + error * float(np.abs(run).max())) for run in runs])
    powers = np.log2(steps[:, None] / steps)
    whole = (np.abs(powers - powers.round()) < _ACCIDENT) & (powers > 0.5)
    whole[steps > _MEASURED * (ordered[-1] - ordered[0])] = False
    # On a single grid, one run in 64 has only even gaps. So many doublings are a chance in thousands.
    convincing = (powers * whole).sum(axis=0) > 2 + count / 8
    return float(steps[whole[:, convincing].any(axis=1)].max(initial=0.0))


def _common_step(run: Floats, noise: float) -> float:
    """The greatest common divisor of the gaps, each of which may be off by `noise`."""
    least, *gaps = np.sort(np.diff(run)).tolist()
    parts = 1
    for gap in gaps:
        ratio = gap / least * parts
        # Fractions with denominators up to this are further apart than the ratio's error.
        most = int(sqrt(least / (4 * noise * ratio)))
        parts *= Fraction(ratio).limit_denominator(most).denominator if most else 1
    return least / parts


def was_float32(values: list[float]) -> bool:
    """Whether each value is a float32 to all the digits that it has, and that is no accident.

    Whole numbers, binary fractions and decimals of up to seven digits always are, and so say nothing.

    >>> was_float32(np.float32([8.1, -1.2, 1.3]).tolist()), was_float32([8.1, 0.25, 86400.0])
    (True, False)
    """
    chance = 1.0
    for value in values:
        if not abs(value) < _SINGLE_MAX or value.is_integer():
            continue
        single, (_, digits, exponent) = np.float32(value), Decimal(repr(value)).as_tuple()
        step, error = 10.0 ** int(exponent), abs(value - float(single))
        # Not every reader of text rounds to the nearest float64.
        if error > step / 2 + 4 * EPS * abs(value):
            return False
        if error or (len(digits) > _SHORT_DIGITS and single.view(np.uint32) % 2**_SPARE_BITS):
            chance *= min(1.0, step / float(np.spacing(abs(single))))
    return chance < _ACCIDENT
