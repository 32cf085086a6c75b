"""Chunks, and pieces of a column, put end to end."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.labels import respelt
from phifit.data.memory import MemorySource
from phifit.data.source import Chunk, Labels, Source


def all_rows(source: Source) -> Chunk:
    """Every row as one chunk, which is a view of those that are in memory."""
    return source.whole() if isinstance(source, MemorySource) else joined_chunks(source.sweep(alone))


def alone(chunk: Chunk) -> list[Chunk]:
    return [chunk]


def joined_chunks(chunks: Sequence[Chunk]) -> Chunk:
    """A copy of all the rows, each with its own position and line."""
    columns = {name: stacked([chunk.columns[name] for chunk in chunks]) for name in chunks[0].columns}
    positions = np.concatenate([chunk.positions() for chunk in chunks])
    lines = [numbers for chunk in chunks if (numbers := chunk.lines()) is not None]
    return Chunk(positions.size, columns, positions, np.concatenate(lines) if lines else None)


def joined(pieces: Sequence[Any]) -> Any:
    """The pieces as one column. Only labels are copied."""
    if isinstance(pieces[0], Labels):
        return _joined_labels(pieces)
    return pieces[0] if len(pieces) == 1 else _Pieces(pieces)


def _joined_labels(pieces: Sequence[Labels]) -> Labels:
    """The pieces as one column, with their levels in order of appearance."""
    codes, levels = [], list[str]()
    for piece in pieces:
        codes.append(np.where(piece.codes < 0, -1, piece.codes.astype(np.int32) + len(levels)))
        levels += piece.levels
    return respelt(np.concatenate(codes), levels)


def stacked(pieces: list[Any]) -> Any:
    """A copy of the pieces as one column."""
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if isinstance(pieces[0], Labels):
        return _joined_labels(pieces)
    from scipy.sparse import vstack

    return vstack(pieces, format="csr")


class _Pieces:
    """Consecutive pieces of one column. Rows that lie within a piece are a view of it."""

    def __init__(self, pieces: Sequence[Any]) -> None:
        self._pieces, self._starts = pieces, [0, *accumulate(map(len, pieces))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, rows: slice | Ints) -> Floats:
        if not isinstance(rows, slice):
            return self._gather(rows)
        start, stop, _ = rows.indices(len(self))
        parts, number = [], bisect_right(self._starts, start) - 1
        while start < stop:
            first = self._starts[number]
            parts.append(self._pieces[number][start - first : stop - first])
            number += 1
            start = self._starts[number]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])

    def _gather(self, rows: Ints) -> Floats:
        values, numbers = np.empty(len(rows)), np.searchsorted(self._starts, rows, side="right") - 1
        for number in np.unique(numbers):
            within = numbers == number
            values[within] = self._pieces[number][rows[within] - self._starts[number]]
        return values
