"""Least squares in windows whose two ends only move forwards, without ever subtracting a row.

A window's Gram matrix is the sum from its start up to a cut, plus that from the cut to its end. The first are
all made in one pass back from the cut, which moves to the window's end when the start reaches it. The row
before the cut is in every window that uses it, and so serves as their origin: levels may drift, and a
constant column is exactly zero. The matrices are solved side by side by the sweep operator.
"""

from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np
from numba import types

from phifit.arrays import Floats, Ints, Mask
from phifit.compiled.intrinsics import intrinsic
from phifit.compiled.jit import address_of, floats_at, helper, kernel
from phifit.compiled.lanes import BYTES, WIDTH, WORD, Lanes

#: Windows that are solved side by side.
LANES = 64
#: The condition number up to which float64 keeps ten digits of the coefficients; and the cancellation up to
#: which it keeps eight of the sum of squares.
CONDITION, CANCELLATION = 1e5, 1e7
#: The rows of `Rolled.values`.
VALUES = "n", "df_resid", "objective", "scale", "r2", "residuals"
# The planes of the work space after the matrices: their diagonals as they were, the pivots' columns, and
# single vectors, of which the first two hold 0 and −1.
_SQUARES, _COLUMN, _ZERO, _MINUS_ONE, _INVERSE, _RATIO, _TOTAL, _CUT = -8, -7, -6, -5, -4, -3, -2, -1


class Rolled(NamedTuple):
    """A row of `coef` and `se`, and a column of `values`, for each row of the input. `se` may have none."""

    coef: Floats
    se: Floats
    values: Floats


def roll(columns: Floats, weights: Floats, ends: Ints, units: Floats, intercept: bool, out: Rolled) -> Mask:
    """Fit each window, and say for which float64 is not enough.

    Args:
        columns: [Φ | y], as columns × rows.
        weights: The total weight and the count of each row; or of none, if all are one.
        ends: Each window's first row, the one after its last, its own row or −1, and its place in `out`.
        units: The scale of each column, and the share of its squared origin that adds to its condition.
    """
    side, (starts, stops) = len(columns), ends[:2]
    rows = np.empty((columns.shape[1] + WIDTH, side))
    rows[-WIDTH:] = 0.0  # Vectors are read beyond a row's end.
    _transpose(columns, rows)
    pitch, kept = -(-side // WIDTH) * WIDTH, min((stops - starts).max(), starts[-1] - starts[0] + 1)
    sums, gram = _aligned(kept + 3, side * pitch + WIDTH), _aligned(side - _SQUARES, side, LANES)
    gram[_MINUS_ONE], doubtful = -1.0, np.empty(starts.size, bool)
    _roll(rows, weights, ends, units, int(intercept), np.zeros(pitch), sums, gram, *out, doubtful)
    return doubtful


def _aligned(*shape: int) -> Floats:
    room = np.zeros((size := int(np.prod(shape))) + WIDTH)
    return room[-room.ctypes.data % BYTES // 8 :][:size].reshape(shape)


@kernel
def _transpose(columns: Floats, rows: Floats) -> None:
    """A tile at a time, so that the rows stay in cache."""
    for first in range(0, columns.shape[1], LANES):
        for a in range(columns.shape[0]):
            source, target = floats_at(address_of(columns[a, first:])), floats_at(address_of(rows[first, a:]))
            for k in range(min(LANES, columns.shape[1] - first)):
                target[k * rows.shape[1]] = source[k]


@intrinsic
def _plus_shifted(context: Any, target: Any, source: Any, factor: Any, row: Any, origin: Any) -> Any:
    """target = source + factor·(row − origin), for the vectors at these addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, row, origin = (Lanes.load(builder, values[k]) for k in (1, 3, 4))
        (row - origin).call("fmuladd", Lanes.repeat(builder, values[2]), source).store(values[0])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.float64, types.int64, types.int64), emit


@intrinsic
def _less_product(context: Any, target: Any, source: Any, left: Any, right: Any) -> Any:
    """target = source − left·right, for the `LANES` values at each of these addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for offset in range(0, 8 * LANES, BYTES):
            target, *others = (builder.add(address, WORD(offset)) for address in values)
            source, left, right = (Lanes.load(builder, address) for address in others)
            (source - left * right).store(target)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 4), emit


@kernel
def _roll(
    rows: Floats,
    weights: Floats,
    ends: Ints,
    units: Floats,
    intercept: int,
    origin: Floats,
    sums: Floats,
    gram: Floats,
    coef: Floats,
    se: Floats,
    values: Floats,
    doubtful: Mask,
) -> None:
    """`sums` has zeros, the sum from the cut, and those back to each start. Each ends with its count."""
    side, pitch, size, count = rows.shape[1], origin.size, sums.shape[1], ends.shape[1]
    zeros, cut, base, end, ahead = address_of(sums), 0, 0, 0, 0
    for w in range(count):
        start, stop, lane = ends[0, w], ends[1, w], w % LANES
        if start >= cut:
            cut, base, end, ahead, behind = stop, start - 2, stop, zeros, zeros
            for a in range(1, side * intercept):
                origin[a] = rows[cut - 1, a]
            for k in range(cut - 1, start - 1, -1):
                target = zeros + 8 * size * min(k - base, sums.shape[0] - 1)
                behind = _add_row(target, behind, rows, weights, k, origin)
        for k in range(end, stop):
            ahead = _add_row(zeros + 8 * size, ahead, rows, weights, k, origin)
        end, back, front = stop, floats_at(zeros + 8 * size * (start - base)), floats_at(ahead)
        out = floats_at(address_of(gram) + 8 * lane)
        for a in range(side):
            for b in range(a + 1):
                out[(a * side + b) * LANES] = back[a * pitch + b] + front[a * pitch + b]
        gram[_CUT, 0, lane], values[0, ends[3, w]] = cut, back[side * pitch] + front[side * pitch]
        if lane == LANES - 1 or w == count - 1:
            _sweep(gram, intercept)
            for at in range(w - lane, w + 1):
                own, place = ends[2, at], ends[3, at]
                good = _report(gram, at % LANES, rows, own, units, intercept, place, coef, se, values)
                doubtful[at] = not good


@helper
def _add_row(target: int, source: int, rows: Floats, weights: Floats, k: int, origin: Floats) -> int:
    side, pitch, shift = rows.shape[1], origin.size, address_of(origin)
    row = address_of(rows) + 8 * k * side
    weight, count = (weights[0, k], weights[1, k]) if weights.size else (1.0, 1.0)
    for b in range(0, side, WIDTH):
        for a in range(b, side):
            at, factor = 8 * (a * pitch + b), weight * (floats_at(row)[a] - floats_at(shift)[a])
            _plus_shifted(target + at, source + at, factor, row + 8 * b, shift + 8 * b)
    floats_at(target)[side * pitch] = floats_at(source)[side * pitch] + count
    return target


@helper
def _sweep(gram: Floats, intercept: int) -> None:
    """Leave minus the inverse in the lower triangle, and the coefficients and the RSS in y's row."""
    side, top, step = gram.shape[1], address_of(gram), 8 * LANES
    plane, end = step * side, top + 8 * gram.size
    squares, column, zero = end + _SQUARES * plane, end + _COLUMN * plane, end + _ZERO * plane
    inverse, ratio, minus_one = end + _INVERSE * plane, end + _RATIO * plane, end + _MINUS_ONE * plane
    for a in range(side):
        _less_product(squares + step * a, top + (plane + step) * a, zero, zero)
    for k in range(side):
        if k == intercept:
            _less_product(end + _TOTAL * plane, top + plane * side - step, zero, zero)
        if k == side - 1:
            break
        for a in range(side):
            _less_product(column + step * a, top + plane * max(a, k) + step * min(a, k), zero, zero)
        pivot, square = floats_at(column + step * k), floats_at(squares + step * k)
        for i in range(gram.shape[2]):
            sound = pivot[i] * CONDITION > square[i]
            floats_at(inverse)[i] = -1 / pivot[i] if sound else 0.0 if square[i] == 0 else nan
        _less_product(column + step * k, minus_one, zero, zero)
        for a in range(side):
            _less_product(ratio, zero, column + step * a, inverse)
            for b in range(a + 1):
                cell = top + plane * a + step * b
                _less_product(cell, zero if k in (a, b) else cell, ratio, column + step * b)


@helper
def _report(
    gram: Floats,
    i: int,
    rows: Floats,
    own: int,
    units: Floats,
    intercept: int,
    place: int,
    coef: Floats,
    se: Floats,
    values: Floats,
) -> bool:
    """Write the fit of lane `i` in the user's units, and say whether it is accurate."""
    y, origin = gram.shape[1] - 1, floats_at(address_of(rows) + 8 * rows.shape[1] * int(gram[_CUT, 0, i] - 1))
    level, y_squares, total = origin[y] * intercept, gram[_SQUARES, y, i], gram[_TOTAL, 0, i]
    rss, residual, cancelled, df, condition = (
        gram[y, y, i],
        rows[own, y] - level,
        y_squares,
        values[0, place],
        0.0,
    )
    for a in range(y):
        slope, square, shift = gram[y, a, i], gram[_SQUARES, a, i], origin[a] if intercept and a else 0.0
        condition -= gram[a, a, i] * (square + units[1, a] * shift * shift * gram[_SQUARES, 0, i])
        level -= slope * shift
        residual -= slope * (rows[own, a] - shift)
        cancelled += slope * slope * square
        df -= square > 0
        coef[place, a] = slope * units[0, a] if square > 0 else nan
    coef[place, 0] += level * intercept
    scale = sqrt(rss / df) if df > 0 else nan
    values[1, place], values[2, place], values[3, place] = max(df, 0.0), rss, scale
    values[4, place], values[5, place] = 1 - rss / total, residual if own >= 0 else nan
    if se.size:
        for a in range(y):
            se[place, a] = scale * sqrt(-gram[a, a, i]) * units[0, a] if gram[_SQUARES, a, i] > 0 else nan
        variance = -gram[0, 0, i]
        for a in range(1, y * intercept):
            part = origin[a] * gram[a, a, i] - 2 * gram[a, 0, i]
            for b in range(1, a):
                part += 2 * origin[b] * gram[a, b, i]
            variance -= origin[a] * part
            se[place, 0] = scale * sqrt(variance)
    return condition <= CONDITION and y_squares <= CONDITION * total and cancelled <= CANCELLATION * rss
