"""Tables that Polars scans: Parquet and Arrow files, and lazy frames."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from phifit.data import files
from phifit.data.columns import column_of
from phifit.data.files import FileTable
from phifit.data.memory import Column, rows_of
from phifit.data.names import find_columns
from phifit.data.origin import Origin
from phifit.data.remarks import Remarks
from phifit.data.source import Chunk, ColumnType
from phifit.data.stream import Part, Scan
from phifit.data.values import StrayValueError, distinct_labels
from phifit.errors import DataError
from phifit.forks import require_polars

#: Values in a batch, of which each thread holds one.
BATCH_CELLS = 1 << 20
#: Limits on what is read from a file at once. A power of two rows lines up with Arrow's row groups.
_SLICE_CELLS, _SLICE_ROWS = 1 << 24, 1 << 20
#: Rows that decide whether a column of text holds labels or dates.
_FIRST_ROWS = 1000


class Piece(NamedTuple):
    """A lazy frame, and the file behind it if that is known."""

    frame: pl.LazyFrame
    origin: Origin | None = None

    @contextmanager
    def reading(self) -> Iterator[None]:
        require_polars(f"Reading {self.origin.name if self.origin else 'a lazy frame'}")
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            if self.origin is not None:
                raise self.origin.damaged(error) from None
            raise DataError(f"The lazy frame cannot be collected: {error}") from None

    def names(self) -> tuple[str, ...]:
        with self.reading():
            return tuple(self.frame.collect_schema().names())

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        with self.reading():
            return query.collect(engine="streaming")

    def size(self) -> int:
        return self.collect(self.frame.select(pl.len())).item()

    def batches(self, query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        """A file is read in slices, since Polars' own batches read further ahead the more cores there are."""
        width = query.collect_schema().len()
        rows = max(BATCH_CELLS // width, 1)
        if self.origin is None:
            with self.reading():
                yield from query.collect_batches(chunk_size=rows)
            return
        step = min(1 << (_SLICE_CELLS // width).bit_length() - 1, _SLICE_ROWS)
        for start in range(0, self.size(), step):
            yield from self.collect(query.slice(start, step)).iter_slices(rows)

    def sources(self, names: Sequence[str]) -> dict[str, str]:
        """This piece's own spelling of each name."""
        known = self.names()
        try:
            return {name: known[position] for name, position in find_columns(names, known).items()}
        except DataError as error:
            raise DataError(f"{error} (in {self.origin.name})" if self.origin else str(error)) from None

    def query(self, sources: Mapping[str, str]) -> pl.LazyFrame:
        """The columns used, or one column to count the rows by."""
        known = self.names()
        return self.frame.select(pl.nth(sorted({known.index(name) for name in sources.values()} or {0})))


def file_piece(origin: Origin) -> Piece:
    """A Parquet or Arrow file. Folders named like `year=2020` on the way to it are further columns."""
    source: Any = origin.path or origin.read()
    with Piece(pl.LazyFrame(), origin).reading():
        if origin.format == "arrow stream":
            return Piece(pl.read_ipc_stream(source).lazy(), origin)
        scan = pl.scan_parquet if origin.format == "parquet" else pl.scan_ipc
        return Piece(scan(source, glob=False, hive_partitioning="=" in origin.name), origin)


class ColumnarTable(FileTable):
    """Typed columns. Each piece is scanned alone, so whole numbers in one may be fractions in the next."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces, self.names = pieces, pieces[0].names()
        self._origins = [piece.origin for piece in pieces if piece.origin is not None]

    def kinds(self) -> dict[str, str]:
        first = self._pieces[0]
        head = first.collect(first.frame.head(_FIRST_ROWS))
        return {series.name: _kind(series) for series in head if not series.dtype.is_nested()}

    def _scan(self, names: Sequence[str], labels: Sequence[str], threads: int | None, cells: bool) -> Scan:
        types = self._types(names, labels)
        parts = partial(self._parts, types, cells)
        if not self._origins:
            return Scan(types, parts, True, self._check)
        count = self._size * len(types) // BATCH_CELLS + len(self._pieces)
        return Scan(types, parts, False, self._check, self._size, count)

    def _bytes(self, names: Sequence[str], scan: Scan) -> int:
        row_bytes, first = 8 * max(len(names), 1), self._pieces[0]
        if scan.size is not None:
            return scan.size * row_bytes
        head = first.frame.head(files.RESIDENT_BYTES // row_bytes + 1)
        return first.collect(head.select(pl.len())).item() * row_bytes

    @cached_property
    def _size(self) -> int:
        return sum(piece.size() for piece in self._pieces)

    def _check(self) -> None:
        for origin in self._origins:
            origin.check_unchanged()

    def _types(self, names: Sequence[str], labels: Sequence[str]) -> dict[str, ColumnType]:
        """The types in the first piece that has rows."""
        for piece in self._pieces:
            sources = piece.sources(names)
            head = piece.collect(piece.query(sources).head(_FIRST_ROWS))
            if head.height:
                break
        return {name: column_of(name, head[source], name in labels).type for name, source in sources.items()}

    def _like_first(self, piece: Piece) -> Piece:
        places = self._in_order(piece.names(), piece.origin.name if piece.origin else "")
        columns = (pl.nth(at).alias(name) for name, at in zip(self.names, places, strict=True))
        return piece._replace(frame=piece.frame.select(columns))

    def _parts(self, types: Mapping[str, ColumnType], cells: bool) -> Generator[Part, None, None]:
        start = 0
        for piece in self._pieces:
            piece = self._like_first(piece) if cells else piece
            sources = piece.sources(list(types))
            query = piece.frame if cells else piece.query(sources)
            for frame in piece.batches(query):
                yield _part(frame, sources, types, start, cells)
                start += frame.height
        if not start:
            yield _part(query.clear().collect(), sources, types, 0, cells)


def _part(
    frame: pl.DataFrame, sources: Mapping[str, str], types: Mapping[str, ColumnType], start: int, cells: bool
) -> Part:
    try:
        columns = {
            name: _conformed(name, frame[source], types[name], start) for name, source in sources.items()
        }
    except StrayValueError as error:
        raise error.shifted(start) from None
    return Part(Chunk(frame.height, rows_of(columns, slice(None))), Remarks(), frame if cells else None)


def _conformed(name: str, series: pl.Series, expected: ColumnType, start: int) -> Column:
    """The series as the kind of column that the first rows were."""
    if series.null_count() == len(series):
        series = pl.Series(dtype=pl.Float64).extend_constant(None, len(series))
    column = column_of(name, series, expected.kind == "label")
    if column.type.kind == expected.kind or (expected.kind == "date" and not series.count()):
        return column
    if expected.kind == "label":
        values = column.values[:]
        return distinct_labels(values, np.isnan(values))
    raise DataError(
        f'Column "{name}" holds {expected.kind}s at first, but {series.dtype} values from row {start:,} on. '
        "Give it one type throughout."
    )


def _kind(series: pl.Series) -> str:
    try:
        return column_of(series.name, series).type.kind
    except DataError:
        return "label"
