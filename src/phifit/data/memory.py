"""Columns that are in memory, as a source whose chunks are views of them."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from math import prod
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import PREVIEW_ROWS, Chunk, ColumnType, Labels, Source, T, add
from phifit.data.threads import map_merge
from phifit.errors import DataError
from phifit.interrupts import checkpoint
from phifit.notes import Note

#: Values in a chunk: 4 MB stays in cache, and takes long enough that Python's share is small.
CHUNK_CELLS = 1 << 19
#: Values below which waking a second thread costs more than it saves.
SERIAL_CELLS = 1 << 17
MIN_CHUNK_ROWS, MAX_CHUNK_ROWS = 1 << 10, 1 << 17

# Having freed one large allocation, glibc keeps the blocks' memory instead of returning it to the system
# each time. Faulting it in again and again can take as long as the sweeps themselves.
np.empty(30 << 20, np.uint8)


class Column(NamedTuple):
    """A whole column. Indexing `values` by a slice or by positions gives those rows.

    They are an array or CSR matrix of any numeric type, or `Labels`.
    """

    values: Any
    size: int
    type: ColumnType
    width: int = 1


class Converted:
    """Values that `convert` turns into a NumPy array only for the rows asked for, so none is copied whole."""

    def __init__(self, values: Any, convert: Callable[[Any], Floats], take: Any = getitem) -> None:
        self._values, self._convert, self._take = values, convert, take

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, rows: slice | Ints) -> Floats:
        return self._convert(
            self._values[rows] if isinstance(rows, slice) else self._take(self._values, rows)
        )


def chunk_bounds(size: int, width: int) -> list[int]:
    """Where to cut `size` rows of `width` values each: into one chunk, or an even number of equal ones."""
    if size * width <= SERIAL_CELLS or size <= MIN_CHUNK_ROWS:
        return [0, size]
    # Each chunk of a wide fit has its own Gram matrix to clear, mirror and add, so it should be long.
    rows = min(max(CHUNK_CELLS // width, MIN_CHUNK_ROWS, min(width, 2 * MIN_CHUNK_ROWS)), MAX_CHUNK_ROWS)
    count = 2 * -(-size // (2 * rows))
    return [size * number // count for number in range(count + 1)]


def spread(size: int, count: int) -> Ints:
    """Up to `count` positions, evenly apart from the first row to the last."""
    count = min(size, count)
    return np.arange(count) * (size - 1) // max(count - 1, 1)


def rows_of(columns: Mapping[str, Column], rows: slice | Ints) -> dict[str, Any]:
    """Some rows of each column, in the form that a chunk holds them."""
    return {
        name: column.values[rows]
        if column.type.kind == "label"
        else column.values[rows].astype(np.float64, copy=False)
        for name, column in columns.items()
    }


class MemorySource(Source):
    """Whole columns of equal length. Other types than float64 are converted a chunk at a time.

    `size` is the number of rows where there is no column to tell it. `positions` is as a chunk's `rows`.
    """

    resident = True
    size: int

    def __init__(
        self,
        columns: Mapping[str, Column],
        *,
        threads: int | None = None,
        pandas: bool = False,
        positions: int | Ints = 0,
        file_lines: int | Ints | None = None,
        notes: tuple[Note, ...] = (),
        size: int = 0,
    ) -> None:
        self._columns, self.threads, self._notes, self.pandas = columns, threads, notes, pandas
        self._whole = Chunk(size, {}, positions, file_lines)
        self.types = {name: column.type for name, column in columns.items()}
        self._width = sum([column.width for column in columns.values()])
        sizes = {column.size for column in columns.values()}
        if len(sizes) > 1:
            lengths = ", ".join(f"{name} has {column.size:,}" for name, column in columns.items())
            raise DataError(
                "unequal_lengths", f"The columns differ in length: {lengths}. Give one value per row in each."
            )
        self.size = sizes.pop() if sizes else size

    def sweep(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T] = add, width: int = 0) -> T:
        checkpoint()
        self.sweeps += 1
        bounds = chunk_bounds(self.size, max(width, self._width, 1))
        if len(bounds) == 2:
            return function(self._chunk(0, self.size))
        cuts = list(pairwise(bounds))
        return map_merge(lambda cut: function(self._chunk(*cut)), cuts, merge, self.threads, len(cuts))

    def preview(self) -> Chunk:
        if self.size <= PREVIEW_ROWS:
            return self._chunk(0, self.size)
        index = spread(self.size, PREVIEW_ROWS)
        return Chunk(PREVIEW_ROWS, rows_of(self._columns, index), *self._whole.whereabouts(index))

    def notes(self) -> tuple[Note, ...]:
        return self._notes

    def whole(self) -> Chunk:
        return self._chunk(0, self.size)

    def _chunk(self, start: int, stop: int) -> Chunk:
        rows = slice(start, stop)
        return Chunk(stop - start, rows_of(self._columns, rows), *self._whole.whereabouts(rows))


def chunk_source(
    chunk: Chunk, types: Mapping[str, ColumnType], threads: int | None = 1, notes: tuple[Note, ...] = ()
) -> Source:
    """Rows that keep their positions and lines in the whole."""
    columns = {
        name: Column(values, chunk.size, types[name], width_of(values))
        for name, values in chunk.columns.items()
    }
    return MemorySource(
        columns,
        threads=threads,
        positions=chunk.rows,
        file_lines=chunk.file_lines,
        notes=notes,
        size=chunk.size,
    )


def width_of(values: Any) -> int:
    """The values in each row of a chunk's column."""
    return prod(getattr(values, "shape", ())[1:])


def already_read(columns: Mapping[str, Floats | Labels], size: int) -> Source:
    """Values in the form that a model holds them, dates as days, which it takes as new rows unchecked."""
    types = {name: ColumnType("label" if isinstance(columns[name], Labels) else "number") for name in columns}
    return MemorySource({name: Column(columns[name], size, types[name]) for name in columns}, size=size)
