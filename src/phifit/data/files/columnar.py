"""Tables that Polars scans: Parquet and Arrow files, and lazy frames."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import polars as pl

from phifit.data.columns import column_of
from phifit.data.files import table
from phifit.data.files.agreement import agree, date_orders, disagreement, leave_order_open, settled_dates
from phifit.data.files.notes import ReadNotes
from phifit.data.files.pieces import Piece
from phifit.data.files.query_order import check_order
from phifit.data.files.stream import Part, Scan
from phifit.data.files.table import FileTable, matching_columns
from phifit.data.memory import Column, rows_of
from phifit.data.names import folded
from phifit.data.source import Chunk, ColumnType, Source, Table
from phifit.data.values import NUMBERS, distinct_labels, number_type, stray_value
from phifit.errors import DataError

#: Values in a batch, of which each thread holds one.
BATCH_CELLS = 1 << 20
#: Rows that decide whether a column of text holds labels or dates.
_FIRST_ROWS = 1000


class ColumnarTable(FileTable):
    """Typed columns. Each piece is scanned alone, so whole numbers in one may be fractions in the next."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces, first = pieces, pieces[0]
        self.names = tuple(name for name in first.names() if name not in first.aside)
        self._origins = [piece.origin for piece in pieces if piece.origin is not None]

    def having(self, names: Sequence[str]) -> Self:
        wanted = set(map(folded, names)).difference(map(folded, self.names))
        table, known = copy(self), self._pieces[0].names()
        table.names = (*self.names, *(name for name in known if folded(name) in wanted))
        return table

    def kinds(self) -> dict[str, str]:
        schema = self._pieces[0].schema()
        heads = self._heads([name for name in self.names if not schema[name].is_nested()])
        return {name: _kind(head) for name, head in heads.items()}

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        check = None if self._origins else partial(check_order, self._pieces[0])
        if check and (extra or self._expected is not Table._expected):  # new rows get a result each
            check()
        source = super().select(names, labels=labels, extra=extra, threads=threads)
        source.check_order = check
        return source

    def _scan(self, names: Sequence[str], labels: Sequence[str], threads: int | None, cells: bool) -> Scan:
        types = self._types(names, labels)
        parts, row_bytes = partial(self._parts, types, cells), 8 * max(len(names), 1)
        if not self._origins:
            return Scan(types, parts, True, self._check, partial(self._lazy_memory, row_bytes))
        count = self._size * len(types) // BATCH_CELLS + len(self._pieces)
        return Scan(types, parts, False, self._check, lambda: self._size * row_bytes, self._size, count)

    def _lazy_memory(self, row_bytes: int) -> int:
        first = self._pieces[0]
        head = first.frame.head(table.RESIDENT_BYTES // row_bytes + 1)
        return first.collect(head.select(pl.len())).item() * row_bytes

    @cached_property
    def _size(self) -> int:
        return sum(piece.size() for piece in self._pieces)

    def _check(self) -> None:
        for origin in self._origins:
            origin.check_unchanged()

    def _heads(self, names: Sequence[str]) -> dict[str, pl.Series]:
        """The first values of each column, from the first piece in which it has any."""
        heads: dict[str, pl.Series] = {}
        for piece in self._pieces:
            sources = piece.sources([name for name in names if name not in heads or _is_empty(heads[name])])
            if not sources:
                break
            rows = piece.collect(piece.query(sources).head(_FIRST_ROWS))
            for name, source in sources.items():
                heads[name] = rows[source]
                if rows.height == _FIRST_ROWS and not rows[source].count():
                    values = piece.query({name: source}).drop_nulls().head(_FIRST_ROWS)
                    heads[name] = piece.collect(values).to_series()
        return heads

    def _types(self, names: Sequence[str], labels: Sequence[str]) -> dict[str, ColumnType]:
        """The kind of the first values; with the coarsest precision, and the levels' order, of all pieces."""
        pieces = [(piece, piece.schema(), piece.sources(names)) for piece in self._pieces]
        # A look at any row decodes its whole row group, and shows nothing new of floats in every piece.
        floats = {
            name
            for name in set(names).difference(labels, self._expected)
            if all(schema[at[name]] == pl.Float64 for _, schema, at in pieces)
        }
        types = dict.fromkeys(names, NUMBERS)
        for name, head in self._heads([name for name in names if name not in floats]).items():
            expected = self._expected.get(name)
            if name not in labels and not (expected and expected.dates) and _has_open_dates(head):
                expected = settled_dates(map(date_orders, self._texts(name))) or expected
            column = column_of(
                name,
                pl.Series([None], dtype=pl.Float64) if _is_empty(head) else head,
                name in labels,
                expected,
            ).type
            if column.kind == "label":
                orders = [piece.order(sources[name]) or () for piece, _, sources in pieces]
                longest = max(orders, key=len)
                column = column._replace(
                    order=longest if longest and all(map(set(longest).issuperset, orders)) else None
                )
            elif column.kind == "number" and any(schema[at[name]] == pl.Float32 for _, schema, at in pieces):
                column = column._replace(precision=max(column.precision, number_type(4).precision))
            types[name] = column
        return types

    def _texts(self, name: str) -> Iterator[pl.Series]:
        for piece in self._pieces:
            for frame in piece.batches(piece.query(piece.sources([name])), BATCH_CELLS):
                yield frame.to_series().unique()

    def _like_first(self, piece: Piece) -> Piece:
        first = self._pieces[0].names()
        places = matching_columns(first, piece.names(), piece.origin.name if piece.origin else "")
        columns = (pl.nth(at).alias(name) for name, at in zip(first, places, strict=True))
        return piece._replace(frame=piece.frame.select(columns))

    def _parts(self, types: Mapping[str, ColumnType], cells: bool) -> Generator[Part, None, None]:
        start = 0
        for piece in self._pieces:
            piece = self._like_first(piece) if cells else piece
            sources = piece.sources(list(types))
            query = piece.frame if cells else _with_floats(piece.query(sources), sources, types)
            for frame in piece.batches(query, BATCH_CELLS):
                yield _part(frame, sources, types, start, cells, piece)
                start += frame.height
        if not start:
            yield _part(query.clear().collect(), sources, types, 0, cells, piece)


def _with_floats(
    query: pl.LazyFrame, sources: Mapping[str, str], types: Mapping[str, ColumnType]
) -> pl.LazyFrame:
    """Numbers as a chunk holds them. Polars converts them on all its threads, as it decodes them."""
    labels = {source for name, source in sources.items() if types[name].kind != "number"}
    return query.with_columns(
        pl.nth(at).cast(pl.Float64)
        for at, (source, dtype) in enumerate(query.collect_schema().items())
        if source not in labels and (dtype == pl.Float32 or dtype.is_integer())
    )


def _part(
    frame: pl.DataFrame,
    sources: Mapping[str, str],
    types: Mapping[str, ColumnType],
    start: int,
    cells: bool,
    piece: Piece,
) -> Part:
    place = piece.origin.name if piece.origin else f"the rows from {start:,} on"
    try:
        columns = {
            name: _conformed(name, frame[source], types[name], place) for name, source in sources.items()
        }
    except DataError as error:
        if error.code != "stray_value":
            raise
        fields: dict[str, Any] = dict(error.fields)
        raise stray_value(**fields | {"row": fields["row"] + start}) from None
    return Part(Chunk(frame.height, rows_of(columns, slice(None))), ReadNotes(), frame if cells else None)


def _conformed(name: str, series: pl.Series, expected: ColumnType, place: str) -> Column:
    """The series as the kind of column that the first rows were."""
    if isinstance(series.dtype, pl.Float64) and agree(NUMBERS, expected):
        return Column(series.to_numpy(), len(series), NUMBERS)
    if empty := _is_empty(series):
        series = pl.Series(dtype=pl.Float64).extend_constant(None, len(series))
    column = column_of(name, series, expected.kind == "label", expected)
    if expected.kind == "label" and column.type.kind == "number":
        values = column.values[:]
        return distinct_labels(values, np.isnan(values))
    if empty or agree(column.type, expected):
        return column
    raise disagreement(name, expected, column.type, place)


def _is_empty(series: pl.Series) -> bool:
    return not series.count() or (series.dtype.is_float() and bool(series.is_nan().all()))


def _has_open_dates(head: pl.Series) -> bool:
    return head.dtype == pl.String and leave_order_open(head.drop_nulls().to_list())


def _kind(series: pl.Series) -> str:
    try:
        return column_of(series.name, series).type.kind
    except DataError:
        return "label"
