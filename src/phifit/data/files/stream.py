"""Rows that are read a block at a time, as a source: in bounded memory, or gathered if they are few."""

import pickle
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from phifit.data.files.notes import ReadNotes
from phifit.data.files.scratch import Scratch, can_spare
from phifit.data.joining import joined
from phifit.data.memory import CHUNK_CELLS, Column, MemorySource, chunk_bounds, rows_of, spread
from phifit.data.source import PREVIEW_ROWS, Chunk, ColumnType, Source, T, add
from phifit.data.threads import map_merge
from phifit.errors import DataError
from phifit.notes import Note


class Part(NamedTuple):
    """A block as it was read. Its chunk does not know its rows yet; `cells` is a Polars frame, on request."""

    chunk: Chunk
    read_notes: ReadNotes
    cells: Any = None


class Scan(NamedTuple):
    """Chosen columns of a file, ready to be read. `parts` gives at least one, and always the same cuts.

    `spill` says that it must be read only once: that is very slow, or might give other rows. `check` raises
    if a file changed. `memory` gives about how many bytes the columns would take.
    """

    types: Mapping[str, ColumnType]
    parts: Callable[[], Generator[Part, None, None]]
    spill: bool
    check: Callable[[], None]
    memory: Callable[[], int]
    size: int | None = None
    #: About how many parts there are, for the progress bar.
    part_count: int | None = None

    def numbered(self, read_notes: ReadNotes) -> Generator[Part, None, None]:
        """The parts with their rows counted. What they remark on is added to `read_notes`."""
        start = 0
        self.check()
        try:
            with closing(self.parts()) as parts:
                for part in parts:
                    read_notes.extend(part.read_notes)
                    yield part._replace(chunk=part.chunk._replace(rows=start))
                    start += part.chunk.size
        except DataError:
            self.check()  # a file that is being rewritten also looks damaged
            raise
        self.check()


def gathered(scan: Scan, extra: Mapping[str, Column], threads: int | None) -> MemorySource:
    """The whole scan in memory."""
    read_notes = ReadNotes()
    chunks = [part.chunk for part in scan.numbered(read_notes)]
    size = sum(chunk.size for chunk in chunks)
    columns = {
        name: Column(joined([chunk.columns[name] for chunk in chunks]), size, kind)
        for name, kind in scan.types.items()
    }
    lines = None if chunks[0].file_lines is None else np.concatenate([chunk.lines() for chunk in chunks])
    return MemorySource(
        columns | dict(extra), threads=threads, file_lines=lines, notes=read_notes.notes(), size=size
    )


class StreamSource(Source):
    """A scan that is never in memory as a whole. Once a sweep has spilt it to disk, the others read that.

    A scan that need not spill does so if it is swept more than once and there is room.
    """

    def __init__(self, scan: Scan, extra: Mapping[str, Column], threads: int | None) -> None:
        self._scan, self._extra, self.threads = scan, extra, threads
        self.types = {**scan.types, **{name: column.type for name, column in extra.items()}}
        self.size = scan.size
        self._read_notes = ReadNotes()
        self._spilt: list[_Spilt] | None = None
        self._disk_failed = False

    def sweep(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T] = add, width: int = 0) -> T:
        self.sweeps += 1
        apply = partial(self._apply, function, merge, max(width, len(self.types), 1))
        if self._spilt is not None:
            self._scan.check()
            return map_merge(
                lambda spilt: apply(spilt.load()), self._spilt, merge, self.threads, len(self._spilt)
            )
        if self._scan.spill:
            return self._spill(apply, merge)
        if (self.revisited or self.sweeps > 1) and not self._disk_failed and can_spare(self._scan.memory()):
            try:
                return self._spill(apply, merge)
            except DataError as error:
                if error.code != "no_room":
                    raise
                self._disk_failed = True
        return self._read(apply, merge)

    def _spill(self, apply: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        scratch, spilt = Scratch(), dict[int, _Spilt]()

        def keep_and_apply(chunk: Chunk) -> T:
            spilt[int(chunk.rows)] = _Spilt(scratch, chunk)
            return apply(chunk)

        try:
            result = self._read(keep_and_apply, merge)
        except BaseException:
            scratch.close()  # a traceback that is kept would keep the disk space
            raise
        self._spilt = [spilt[start] for start in sorted(spilt)]
        return result

    def preview(self) -> Chunk:
        return self._first_rows

    def notes(self) -> tuple[Note, ...]:
        return self._read_notes.notes()

    @cached_property
    def _first_rows(self) -> Chunk:
        with closing(self._chunks(ReadNotes())) as chunks:
            chunk = next(chunks)
        return self._with_extra(chunk).take(spread(chunk.size, PREVIEW_ROWS))

    def _read(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        read_notes = ReadNotes()
        with closing(self._chunks(read_notes)) as chunks:
            result = map_merge(function, chunks, merge, self.threads, self._scan.part_count)
        self._read_notes, self.types = read_notes, {**self.types, **self._scan.types}
        return result

    def _chunks(self, read_notes: ReadNotes) -> Generator[Chunk, None, None]:
        """The chunks that have rows, or else one without, as far as the extra columns reach."""
        size, reach = 0, min([column.size for column in self._extra.values()], default=np.inf)
        with closing(self._scan.numbered(read_notes)) as parts:
            for chunk, *_ in parts:
                size += chunk.size
                if chunk.size and size <= reach:
                    yield chunk
        for name, column in self._extra.items():
            if column.size != size:
                raise DataError(
                    "length_mismatch",
                    f"The data has {size:,} rows, but {name} has {column.size:,}. Give one value per row.",
                )
        self.size = size
        if not size:
            yield chunk

    def _apply(
        self, function: Callable[[Chunk], T], merge: Callable[[T, T], T], width: int, chunk: Chunk
    ) -> T:
        chunk = self._with_extra(chunk)
        # No block is kept, so each costs its Python in every sweep: more than a smaller one saves in cache.
        whole = chunk.size * width <= 2 * CHUNK_CELLS
        return function(chunk) if whole else reduce(merge, map(function, cut(chunk, width)))

    def _with_extra(self, chunk: Chunk) -> Chunk:
        rows = slice(chunk.rows, chunk.rows + chunk.size)
        return chunk._replace(columns={**chunk.columns, **rows_of(self._extra, rows)})


def cut(chunk: Chunk, width: int) -> Iterator[Chunk]:
    """Consecutive rows in pieces that stay in cache when each row makes `width` values."""
    for start, stop in pairwise(chunk_bounds(chunk.size, width)):
        columns = {name: values[start:stop] for name, values in chunk.columns.items()}
        yield Chunk(stop - start, columns, *chunk.whereabouts(slice(start, stop)))


class _Spilt:
    """A chunk on disk, in a file that only this process can reach. Its arrays are written as they are."""

    def __init__(self, scratch: Scratch, chunk: Chunk) -> None:
        arrays: list[pickle.PickleBuffer] = []
        rest = memoryview(pickle.dumps(chunk, 5, buffer_callback=arrays.append))
        self._scratch = scratch
        self._places = [(scratch.write(data), len(data)) for data in (rest, *(each.raw() for each in arrays))]

    def load(self) -> Chunk:
        rest, *arrays = buffers = [np.empty(size, np.uint8).data for _, size in self._places]
        for buffer, (start, _) in zip(buffers, self._places, strict=True):
            self._scratch.read_into(buffer, start)
        return pickle.loads(rest, buffers=arrays)
