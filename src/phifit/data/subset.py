"""Some of a source's rows, which keep their positions and lines in the whole."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.joining import joined_chunks
from phifit.data.memory import chunk_source
from phifit.data.source import PREVIEW_ROWS, Chunk, MappedSource, Source, add
from phifit.notes import Note


class Tally(NamedTuple):
    """The rows of the whole; those that were kept; and those for which the test had no answer."""

    rows: int
    kept: int
    undecided: int


class _Streamed(MappedSource):
    """Rows that stay where they are. The whole's preview may hold none of them, so some are held."""

    def __init__(
        self, whole: Source, change: Callable[[Chunk], Chunk], some: Chunk, notes: tuple[Note, ...]
    ) -> None:
        super().__init__(whole, change)
        self._some, self._notes = some, notes

    def preview(self) -> Chunk:
        return self._some

    def notes(self) -> tuple[Note, ...]:
        return self._whole.notes() + self._notes


def subset(
    whole: Source,
    test: Callable[[Chunk], Floats],
    names: Collection[str],
    report: Callable[[Tally], tuple[Note, ...]],
) -> Source:
    """The columns `names`, in the rows where `test` is 1. It takes a sweep, which copies rows in memory."""
    most = None if whole.resident else PREVIEW_ROWS
    tally, pieces = whole.sweep(partial(_survey, test, names, most), partial(_merged, most))
    notes, held, types = report(tally), joined_chunks(pieces), {name: whole.types[name] for name in names}
    if whole.resident:
        source = chunk_source(held, types, whole.threads, whole.notes() + notes)
    else:
        source = _Streamed(whole, partial(_kept, test, names), held, notes)
        source.types, source.size, source.threads = types, tally.kept, whole.threads
    source.belongs_to(whole)
    source.sweeps = whole.sweeps
    return source


def _kept(test: Callable[[Chunk], Floats], names: Collection[str], chunk: Chunk) -> Chunk:
    return _only(names, chunk).take(np.flatnonzero(test(chunk) == 1))


def _only(names: Collection[str], chunk: Chunk) -> Chunk:
    return chunk._replace(columns={name: chunk.columns[name] for name in names})


def _survey(
    test: Callable[[Chunk], Floats], names: Collection[str], most: int | None, chunk: Chunk
) -> tuple[Tally, list[Chunk]]:
    index = np.flatnonzero((answers := test(chunk)) == 1)
    tally = Tally(chunk.size, index.size, int(np.isnan(answers).sum()))
    return tally, [_only(names, chunk).take(index[:most])]


def _merged(
    most: int | None, left: tuple[Tally, list[Chunk]], right: tuple[Tally, list[Chunk]]
) -> tuple[Tally, list[Chunk]]:
    tally, pieces = add(left, right)
    if most is None:
        return tally, pieces
    first = left[1][0] if left[1][0].size >= most else joined_chunks(pieces)
    return tally, [first.take(np.arange(min(first.size, most)))]
