"""Kernels for the weighted Gram matrix of a block, in float64 and in double-double.

An empty array of weights stands for ones. Unsigned indices spare a test for negative ones at every access.
"""

from math import sqrt

from numpy import uint64

from phifit.arrays import Floats, Ints
from phifit.compiled.compensated import plus, plus_product, times
from phifit.compiled.jit import (
    add_product,
    add_scaled4,
    add_unordered,
    address_of,
    each,
    floats_at,
    fma,
    helper,
    interpretable,
    kernel,
)
from phifit.compiled.tiles import PITCH, TILE, load_tile, tile_in
from phifit.errors import DataError
from phifit.notes import Option

#: The side of the largest Gram matrix: 3.2 GB, of which a fit holds several.
MAX_SIDE = 20_000
#: The same where there are fewer rows than columns, so that most of the matrix would only name surplus ones.
MAX_SURPLUS_SIDE = 6_000
#: Columns of a tile that stay in the second-level cache while all the others pass them.
CACHED_COLUMNS = 192


def check_side(side: int, rows: int | None = None) -> None:
    """Refuse a Gram matrix that is too large to hold, before it is made."""
    few = rows is not None and rows < side
    if side > (limit := MAX_SURPLUS_SIDE if few else MAX_SIDE):
        shape = f"{side:,} columns" + (f" and only {rows:,} rows" if few else "")
        raise DataError(
            "too_wide",
            f"This fit has {shape}. Each matrix of their products would take {8e-9 * side * side:.2g} GB, "
            f"and the limit is {limit:,} columns. Use fewer, or add ",
            Option("penalty", "ridge", "penalty=Ridge()"),
            " or Lasso(), with which least squares needs no such matrix.",
            columns=side,
            limit=limit,
        )


@interpretable
def dense_gram(
    panels: Ints, centre: Floats, size: int, width: int, weights: Floats, room: Floats, out: Floats
) -> None:
    """Put the Gram matrix of the `width` dense columns in the corner of `out`, which comes zeroed.

    The side of `out` is a multiple of four, and `room` holds twice as many columns.
    """
    side, tile = out.shape[0], tile_in(room)
    weighted = tile + side * PITCH if weights.size else tile
    padding = floats_at(tile + width * PITCH)
    for i in each((side - width) * (PITCH // 8)):
        padding[i] = 0.0
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        load_tile(panels, centre, start, count, tile)
        w = floats_at(address_of(weights) + 8 * start)
        for j in range(side if weights.size else 0):
            source, target = floats_at(tile + j * PITCH), floats_at(weighted + j * PITCH)
            for i in each(count):
                target[i] = w[i] * source[i]
        add_upper_gram(weighted, tile, count, width, address_of(out), side)
    for a in range(width):
        for b in range(a):
            out[a, b] = out[b, a]


@helper
def add_upper_gram(weighted: int, tile: int, count: int, width: int, out: int, side: int) -> None:
    """Add the products of two tiles' first `width` columns to the upper triangle of the square at `out`."""
    for first in range(0, width, CACHED_COLUMNS):
        last = min(first + CACHED_COLUMNS, width)
        for b in range(0, last, 4):
            for a in range(max(first, b), last, 2):
                _add_strip(weighted + a * PITCH, tile + b * PITCH, count, out + 8 * (b * side + a), side)


@helper
def _add_strip(left: int, right: int, count: int, corner: int, side: int) -> None:
    """Two by four dot products at once: enough sums to hide latency, and few enough for 16 registers."""
    x, y, out = floats_at(left), floats_at(right), floats_at(corner)
    gap = PITCH // 8
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
    for i in each(count):
        y0, y1, y2, y3 = y[i], y[i + gap], y[i + 2 * gap], y[i + 3 * gap]
        s00, s01, s02, s03 = _add_four(s00, s01, s02, s03, x[i], y0, y1, y2, y3)
        s10, s11, s12, s13 = _add_four(s10, s11, s12, s13, x[i + gap], y0, y1, y2, y3)
    sums = (s00, s01, s02, s03, s10, s11, s12, s13)
    for k in range(8):
        out[(k & 3) * side + (k >> 2)] += sums[k]


@helper
def _add_four(
    s0: float, s1: float, s2: float, s3: float, x: float, y0: float, y1: float, y2: float, y3: float
) -> tuple[float, float, float, float]:
    return add_product(s0, x, y0), add_product(s1, x, y1), add_product(s2, x, y2), add_product(s3, x, y3)


@interpretable
def sparse_gram(
    starts: Ints, columns: Ints, values: Floats, weights: Floats, dense: Floats, cross: Floats, out: Floats
) -> None:
    """Add sparseᵀ·W·sparse to `out`, and sparseᵀ·W·dense to `cross`. `dense` is columns × rows."""
    for i in range(dense.shape[1]):
        first, stop = uint64(starts[i]), uint64(starts[i + 1])
        for k in range(first, stop):
            value, column = values[k] * weights[i] if weights.size else values[k], uint64(columns[k])
            for j in range(dense.shape[0]):
                cross[column, j] += value * dense[j, i]
            for other in range(first, stop):
                out[column, uint64(columns[other])] += value * values[other]


@kernel
def half_gram_by_fours(
    columns: Ints, values: Floats, weights: Floats, dense: Floats, positions: Ints, out: Floats
) -> None:
    """Add to `out` what gives the sparse columns' part of the Gram matrix, once its transpose is added.

    `columns` and `values` are rows × entries, in fours that mostly lie side by side, as a cubic spline's do.
    """
    corner, pitch = address_of(out), 8 * out.shape[1]
    for i in range(len(values)):
        at, row, weight = columns[i], values[i], weights[i] if weights.size else 1.0
        for first in range(0, row.size, 4):
            a, four = at[first], address_of(row) + 8 * first
            if (at[first + 1] == a + 1) & (at[first + 2] == a + 2) & (at[first + 3] == a + 3):
                for j in range(positions.size):
                    add_scaled4(corner + positions[j] * pitch + 8 * a, weight * dense[j, i], four)
                for k in range(first):
                    add_scaled4(corner + at[k] * pitch + 8 * a, weight * row[k], four)
                for k in range(4):
                    add_scaled4(corner + (a + k) * pitch + 8 * a, weight / 2 * row[first + k], four)
                continue
            for own in range(first, first + 4):
                for j in range(positions.size):
                    out[positions[j], at[own]] += weight * dense[j, i] * row[own]
                for k in range(first + 4):
                    out[at[k], at[own]] += (weight if k < first else weight / 2) * row[k] * row[own]


@interpretable
def add_sparse_quadratic(
    starts: Ints, columns: Ints, values: Floats, dense: Floats, positions: Ints, square: Floats, out: Floats
) -> None:
    """Add to `out` the part of φᵀ·square·φ that involves a sparse column. `dense` is columns × rows."""
    for i in range(out.size):
        for k in range(starts[i], starts[i + 1]):
            column, total = columns[k], 0.0
            for j in range(positions.size):
                total += 2 * square[column, positions[j]] * dense[j, i]
            for other in range(starts[i], starts[i + 1]):
                total += square[column, columns[other]] * values[other]
            out[i] += values[k] * total


@helper
def _load_exactly(
    panels: Ints, centre: Floats, start: int, count: int, corner: int, width: int, size: int
) -> None:
    """Shift and scale rows without rounding, into high parts and onto the low parts that are there."""
    for k in range(panels.shape[0]):
        step = panels[k, 1]
        for j in range(panels[k, 3]):
            source = floats_at(panels[k, 0] + 8 * (start * step + j * panels[k, 2]))
            highs, lows = floats_at(corner), floats_at(corner + 8 * width * size)
            shift, scale = centre[0, panels[k, 4] + j], centre[1, panels[k, 4] + j]
            for i in each(count):
                high, low = plus(source[i * step], lows[i], -shift, 0.0)
                highs[i], lows[i] = high * scale, low * scale
            corner += 8 * size


@interpretable
def exact_dense_gram(
    panels: Ints, centre: Floats, dense: Floats, positions: Ints, weights: Floats, room: Floats, out: Floats
) -> None:
    """Add the Gram matrix of the dense columns to `out`, which is (high, low) × columns × columns.

    `dense`, (high, low) × columns × rows, comes with the design's low parts and leaves with the columns.

    Adding a product to a constant far above every partial sum, and taking the constant off again,
    rounds the product to a common grid. Sums on that grid are exact in any order, so they vectorise;
    what the rounding took is summed beside them (Rump, Ogita and Oishi's extraction, 2008). The
    product's own low part has a third sum: mixed in, its roundings would all lean one way on repeated rows.
    """
    width, size = dense.shape[1], dense.shape[2]
    left, left_low = floats_at(tile_in(room)), floats_at(tile_in(room) + PITCH)
    norms = floats_at(tile_in(room) + 2 * PITCH)
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        corner, w = address_of(dense) + 8 * start, floats_at(address_of(weights) + 8 * start)
        _load_exactly(panels, centre, start, count, corner, width, size)
        for a in range(width):
            right, right_low = floats_at(corner + 8 * a * size), floats_at(corner + 8 * (width + a) * size)
            square = 0.0
            for i in each(count):
                weight = w[i] if weights.size else 1.0
                left[i], left_low[i] = times(right[i], right_low[i], weight, 0.0)
                square = add_product(square, left[i], right[i])
            norms[a] = sqrt(square)
            for b in range(a + 1):
                right, right_low = (
                    floats_at(corner + 8 * b * size),
                    floats_at(corner + 8 * (width + b) * size),
                )
                grid, high, middle, low = 2.5 * norms[a] * norms[b], 0.0, 0.0, 0.0
                for i in each(count):
                    product = left[i] * right[i]
                    rounded, rest = (product + grid) - grid, fma(left[i], right[i], -product)
                    high, middle = add_unordered(high, rounded), add_unordered(middle, product - rounded)
                    low = add_unordered(low, fma(left[i], right_low[i], fma(left_low[i], right[i], rest)))
                p, q = positions[a], positions[b]
                high, low = plus(high, low, middle, 0.0)
                high, low = plus(out[0, p, q], out[1, p, q], high, low)
                out[0, p, q] = out[0, q, p] = high
                out[1, p, q] = out[1, q, p] = low


@interpretable
def exact_sparse_gram(
    starts: Ints, columns: Ints, values: Floats, weights: Floats, dense: Floats, positions: Ints, out: Floats
) -> None:
    """Add the sparse columns' rows of the Gram matrix to `out`. Shapes are as in `exact_dense_gram`."""
    width = positions.size
    for i in range(dense.shape[2]):
        first, stop = starts[i], starts[i + 1]
        for k in range(first, stop):
            p = columns[k]
            value, value_low = times(values[k], 0.0, weights[i] if weights.size else 1.0, 0.0)
            for j in range(width + stop - first):
                if j < width:
                    q, other, other_low = positions[j], dense[0, j, i], dense[1, j, i]
                else:
                    q, other, other_low = columns[first + j - width], values[first + j - width], 0.0
                high, low = plus_product(out[0, p, q], out[1, p, q], value, value_low, other, other_low)
                out[0, p, q], out[1, p, q] = high, low
