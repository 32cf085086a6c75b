"""Kernels that read a block's dense columns where they lie, in any layout, without a copy.

A block describes its dense columns by a table of *panels*, one row each: address, stride between
rows, stride between columns (both in values), number of columns, position of the first in [Φ | y].
Kernels load `TILE` rows at a time into a cache-resident scratch *tile*, one column after another
and already shifted and scaled, so one compiled signature serves every layout.
"""

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import (
    add_product,
    address_of,
    each,
    floats_at,
    fma,
    helper,
    interpretable,
    ints_at,
    kernel,
    prefetch,
    routine,
    transpose4,
    words_at,
)

TILE = 256
#: Bytes from one column of a tile to the next. The padding keeps columns off the same cache sets.
PITCH = 8 * (TILE + 8)

_EXPONENT = np.uint64(0x7FF0_0000_0000_0000)
_GOLDEN = np.uint64(0x9E37_79B9_7F4A_7C15)
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFF_FFFF)


def panel(values: Floats, position: int = 0) -> tuple[int, int, int, int, int]:
    """Where an aligned float64 column or matrix lies, as a row of the kernels' table."""
    strides = values.strides
    if len(strides) == 1:
        return values.ctypes.data, strides[0] // 8, 0, 1, position
    return values.ctypes.data, strides[0] // 8, strides[1] // 8, values.shape[1], position


_ONE = np.ones(1)
#: The intercept's panel: one value, with no stride.
ONES = _ONE.ctypes.data, 0, 0, 1, 0


def scratch(columns: int) -> Floats:
    """Room for a tile of `columns` columns, and to align it."""
    return np.empty(columns * (PITCH // 8) + 8)


@helper
def tile_in(room: Floats) -> int:
    """The address of a tile in `room`, on a cache line so that vector loads never straddle two."""
    return (address_of(room) + 63) & -64


@routine
def _load_panel(panel: int, shifts: int, scales: int, start: int, count: int, tile: int) -> None:
    table = ints_at(panel)
    step, across, columns = table[1], table[2], table[3]
    corner = table[0] + 8 * start * step
    if columns >= 4 and across == 1 and count >= 4:
        # Row-major: turn 4 × 4 squares. The last square each way overlaps the one before it.
        for row in range(0, count, 4):
            i = row if row + 4 <= count else count - 4
            # The same rows of the next tile arrive while this one is worked on.
            for byte in range(0, 32 * step if step < 2 * columns else 0, 64):
                prefetch(corner + 8 * (row + TILE) * step + byte)
            for column in range(0, columns, 4):
                j = column if column + 4 <= columns else columns - 4
                square, turned = corner + 8 * (i * step + j), tile + j * PITCH + 8 * i
                transpose4(square, 8 * step, shifts + 8 * j, scales + 8 * j, turned, PITCH)
        return
    for j in range(columns):
        source, target = floats_at(corner + 8 * j * across), floats_at(tile + j * PITCH)
        shift, scale = floats_at(shifts)[j], floats_at(scales)[j]
        if step == 1:
            for i in each(count):
                target[i] = (source[i] - shift) * scale
        elif step == 0:
            constant = (source[0] - shift) * scale
            for i in each(count):
                target[i] = constant
        else:
            for i in each(count):
                target[i] = (source[i * step] - shift) * scale


@helper
def load_tile(panels: Ints, centre: Floats, start: int, count: int, tile: int) -> None:
    """Put (value − shift)·scale, for `count` rows from `start`, in the tile's columns."""
    for k in range(panels.shape[0]):
        panel, shifts = address_of(panels) + 8 * k * panels.shape[1], address_of(centre) + 8 * panels[k, 4]
        _load_panel(panel, shifts, shifts + 8 * centre.shape[1], start, count, tile)
        tile += panels[k, 3] * PITCH


@interpretable
def screen(panels: Ints, size: int) -> int:
    """A positive fingerprint of the panels' values and their order, or -1 if any is not finite."""
    digest = top = np.uint64(0)
    for k in range(panels.shape[0]):
        step, across, columns = panels[k, 1], panels[k, 2], panels[k, 3]
        runs, jump, length, stride = columns, across, size if step else min(size, 1), step
        if across == 1 and step == columns:
            runs, length, stride = 1, size * columns, 1
        elif across == 1 and columns >= 8:
            runs, jump, length, stride = size, step, columns, 1
        for run in range(runs):
            words = words_at(panels[k, 0] + 8 * run * jump)
            total, key = np.uint64(0), _GOLDEN
            for i in range(length):
                word = words[i * stride]
                exponent = word & _EXPONENT
                top = exponent if exponent > top else top
                total += ((word ^ (word >> _HALF)) & _LOW_HALF) * (key >> _HALF)
                key += _GOLDEN
            digest = digest * _GOLDEN + total
    return -1 if top == _EXPONENT else np.int64(digest >> np.uint64(1))  # type: ignore[return-value]


@interpretable
def multiply(panels: Ints, centre: Floats, coef: Floats, room: Floats, out: Floats) -> None:
    """out = dense columns · coef."""
    tile = tile_in(room)
    for start in range(0, out.size, TILE):
        count = min(TILE, out.size - start)
        load_tile(panels, centre, start, count, tile)
        target = floats_at(address_of(out) + 8 * start)
        for i in each(count):
            target[i] = 0.0
        for j in range(coef.size):
            column, factor = floats_at(tile + j * PITCH), coef[j]
            for i in each(count):
                target[i] += factor * column[i]


@kernel
def multiply_and_square(panels: Ints, centre: Floats, factors: Floats, room: Floats, out: Floats) -> None:
    """out[0] = dense columns · factors[0], as `multiply` gives it; out[1] = their squares · factors[1]."""
    tile, size = tile_in(room), out.shape[1]
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        load_tile(panels, centre, start, count, tile)
        target = floats_at(address_of(out) + 8 * start)
        squares = floats_at(address_of(out) + 8 * (size + start))
        for i in range(count):
            target[i] = squares[i] = 0.0
        for j in range(factors.shape[1]):
            column, factor, weight = floats_at(tile + j * PITCH), factors[0, j], factors[1, j]
            for i in range(count):
                value = column[i]
                target[i] += factor * value
                squares[i] = fma(weight * value, value, squares[i])


@interpretable
def multiply_transposed(panels: Ints, centre: Floats, values: Floats, room: Floats, out: Floats) -> None:
    """out += dense columnsᵀ · values."""
    tile = tile_in(room)
    for start in range(0, values.size, TILE):
        count = min(TILE, values.size - start)
        load_tile(panels, centre, start, count, tile)
        source = floats_at(address_of(values) + 8 * start)
        for j in range(out.size):
            column, total = floats_at(tile + j * PITCH), 0.0
            for i in each(count):
                total = add_product(total, column[i], source[i])
            out[j] += total


@kernel
def add_squared_norms(panels: Ints, centre: Floats, root: Floats, room: Floats, out: Floats) -> None:
    """Add ‖[φ | y]·root‖² for each row to `out`, skipping the zeros of `root`, which is often triangular.

    It goes by squares of four, to which zeros pad `root`. `room` is zeroed, and has four columns more.
    """
    turned, tile, gap = floats_at(tile_in(room)), tile_in(room) + 4 * PITCH, PITCH // 8
    for start in range(0, out.size, TILE):
        count = min(TILE, out.size - start)
        load_tile(panels, centre, start, count, tile)
        target = floats_at(address_of(out) + 8 * start)
        for k in range(0, root.shape[1], 4):
            for j in range(0, root.shape[0], 4):
                a, b, c, d = (
                    _down(root, j, k),
                    _down(root, j, k + 1),
                    _down(root, j, k + 2),
                    _down(root, j, k + 3),
                )
                x, zero = floats_at(tile + j * PITCH), (0.0, 0.0, 0.0, 0.0)
                for i in range(0 if a == zero and b == zero and c == zero and d == zero else count):
                    x0, x1, x2, x3 = x[i], x[i + gap], x[i + 2 * gap], x[i + 3 * gap]
                    turned[i] = add_dot(turned[i], a, x0, x1, x2, x3)
                    turned[i + gap] = add_dot(turned[i + gap], b, x0, x1, x2, x3)
                    turned[i + 2 * gap] = add_dot(turned[i + 2 * gap], c, x0, x1, x2, x3)
                    turned[i + 3 * gap] = add_dot(turned[i + 3 * gap], d, x0, x1, x2, x3)
            for i in range(count):
                t = turned[i], turned[i + gap], turned[i + 2 * gap], turned[i + 3 * gap]
                target[i] = add_dot(target[i], t, t[0], t[1], t[2], t[3])
                turned[i] = turned[i + gap] = turned[i + 2 * gap] = turned[i + 3 * gap] = 0.0


@helper
def _down(root: Floats, j: int, k: int) -> tuple[float, float, float, float]:
    return root[j, k], root[j + 1, k], root[j + 2, k], root[j + 3, k]


@helper
def add_dot(total: float, c: tuple[float, ...], x0: float, x1: float, x2: float, x3: float) -> float:
    """total + c·x, for four values."""
    return fma(c[3], x3, fma(c[2], x2, fma(c[1], x1, fma(c[0], x0, total))))


@interpretable
def unpack(panels: Ints, centre: Floats, room: Floats, out: Floats) -> None:
    """Write the dense columns to `out`, which is columns × rows."""
    tile, size = tile_in(room), out.shape[1]
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        load_tile(panels, centre, start, count, tile)
        for j in range(out.shape[0]):
            column = floats_at(tile + j * PITCH)
            target = floats_at(address_of(out) + 8 * (j * size + start))
            for i in each(count):
                target[i] = column[i]


@interpretable
def gather(panels: Ints, centre: Floats, index: Ints, out: Floats) -> None:
    """Write the dense columns of the rows at `index` to `out`, which is rows × columns."""
    for i in range(index.size):
        for k in range(panels.shape[0]):
            row, across = floats_at(panels[k, 0] + 8 * index[i] * panels[k, 1]), panels[k, 2]
            for j in range(panels[k, 3]):
                at = panels[k, 4] + j
                out[i, at] = (row[j * across] - centre[0, at]) * centre[1, at]
