"""A Parquet or Arrow file, or a lazy frame, with what pandas and the folders above it add."""

import datetime
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from phifit.data.files.origin import Origin
from phifit.data.labels import label_of
from phifit.data.names import find_columns
from phifit.errors import DataError
from phifit.forks import require_polars

if TYPE_CHECKING:
    import pyarrow as pa

#: Limits on what is read from a file at once.
_SLICE_CELLS, _SLICE_ROWS = 1 << 24, 1 << 20
#: pandas numbers its periods from the one that holds 1970-01-01. These are their lengths in Polars' words.
_PERIODS = {"Y": (12, "mo"), "A": (12, "mo"), "Q": (3, "mo"), "M": (1, "mo"), "W": (7, "d"), "D": (1, "d")}
_PERIODS |= {"h": (1, "h"), "H": (1, "h"), "min": (1, "m"), "T": (1, "m"), "s": (1, "s"), "S": (1, "s")}
_PERIODS |= {"ms": (1, "ms"), "L": (1, "ms"), "us": (1, "us"), "U": (1, "us")}
_MONTHS, _WEEKDAYS = "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC", "SUNMONTUEWEDTHUFRISAT"


class Piece(NamedTuple):
    """A lazy frame, and the file behind it if that is known.

    Attributes:
        aside: Columns that are read only if asked for by name: pandas' index, and folders above the data.
        categorical: Columns that pandas wrote as categories, whose order it keeps even if unordered.
    """

    frame: pl.LazyFrame
    origin: Origin | None = None
    aside: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()

    @contextmanager
    def reading(self) -> Iterator[None]:
        require_polars(f"Reading {self.origin.name if self.origin else 'a lazy frame'}")
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            if self.origin is not None:
                raise self.origin.damaged(error) from None
            raise DataError("bad_query", f"The lazy frame cannot be collected: {error}") from None

    def schema(self) -> pl.Schema:
        with self.reading():
            return self.frame.collect_schema()

    def names(self) -> tuple[str, ...]:
        return tuple(self.schema().names())

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        with self.reading():
            return query.collect(engine="streaming")

    def size(self) -> int:
        return self.collect(self.frame.select(pl.len())).item()

    def batches(self, query: pl.LazyFrame, cells: int) -> Iterator[pl.DataFrame]:
        """A file is read in slices, since Polars' own batches read further ahead the more cores there are.

        Slices and batches end where row groups do, so that none is decoded twice or copied. The first slice
        is short, for those who want only a look.
        """
        width = query.collect_schema().len()
        rows = max(cells // width, 1)
        if self.origin is None:
            with self.reading():
                yield from query.collect_batches(chunk_size=rows)
            return
        step = min(max(_SLICE_CELLS // width, 1), _SLICE_ROWS)
        groups = _packed(self._group_ends(4 * rows), min(rows, step), step)
        for start, stop in pairwise([0, *_packed(groups[1:], step, step)] if groups[1:] else []):
            frame = self.collect(query.slice(start, stop - start))
            cuts = _packed([end - start for end in groups if start <= end <= stop], 0, rows)
            yield from (frame[first:last].rechunk() for first, last in pairwise(cuts))

    def _group_ends(self, few: int) -> list[int]:
        """0, and where each row group ends. A `few` rows are not worth importing Arrow for."""
        size = self.size()
        if size <= few or self.origin is None or self.origin.format != "parquet":
            return [0, size]
        try:
            layout = _arrow_reader(self.origin).metadata
        except (DataError, OSError):  # Arrow lacks some of Polars' types. Polars reports real damage.
            return [0, size]
        return [0, *accumulate(layout.row_group(at).num_rows for at in range(layout.num_row_groups))]

    def sources(self, names: Sequence[str]) -> dict[str, str]:
        """This piece's own spelling of each name."""
        known = self.names()
        try:
            return {name: known[position] for name, position in find_columns(names, known).items()}
        except DataError as error:
            raise DataError(
                error.code, error.note, f" (in {self.origin.name})" if self.origin else "", **error.fields
            ) from None

    def query(self, sources: Mapping[str, str]) -> pl.LazyFrame:
        """The columns used, or one column to count the rows by."""
        known = self.names()
        return self.frame.select(pl.nth(sorted({known.index(name) for name in sources.values()} or {0})))

    def order(self, source: str) -> tuple[str, ...] | None:
        """The declared order of a column's categories. Polars drops that of an Arrow dictionary."""
        dtype = self.schema()[source]
        if isinstance(dtype, pl.Enum):
            return tuple(dtype.categories)
        if self.origin is None or not isinstance(dtype, pl.Categorical) or source in self.origin.folders:
            return None
        with self.reading():
            first = next(_arrow_batches(self.origin, source), None)
        if first is None or not (source in self.categorical or getattr(first[source].type, "ordered", False)):
            return None
        return tuple(map(label_of, first[source].dictionary.to_pylist()))


def _packed(ends: Sequence[int], least: int, most: int) -> list[int]:
    """The ends of stretches of rows, with neighbours joined up to `least` rows and any over `most` split."""
    cuts = [ends[0]]
    for start, stop in pairwise(ends):
        if len(cuts) > 1 and stop - cuts[-2] <= least:
            cuts[-1] = stop
        else:
            count = -((start - stop) // most)
            cuts += [start + (stop - start) * number // count for number in range(1, count + 1)]
    return cuts


def lazy_piece(frame: pl.LazyFrame) -> Piece:
    """A lazy frame of the caller's."""
    return _with_plain_types(Piece(frame))


def file_piece(origin: Origin) -> Piece:
    """A Parquet or Arrow file. Folders named like `year=2020` are further columns, unless it has its own."""
    source: Any = origin.path or origin.read()
    with Piece(pl.LazyFrame(), origin).reading():
        pandas = json.loads(_pandas_metadata(origin) or "{}")
        columns = pandas.get("columns", ())
        categorical = frozenset(
            each.get("field_name") for each in columns if each["pandas_type"] == "categorical"
        )
        if origin.format == "parquet":
            frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        elif origin.format == "arrow" and not categorical:
            frame = pl.scan_ipc(source, glob=False, hive_partitioning=False)
        else:  # Polars' own reader rejects the code that pandas leaves under a missing category
            frame = pl.DataFrame(_arrow_reader(origin).read_all()).lazy()
        own = frame.collect_schema()
    index = {name for name in pandas.get("index_columns", ()) if isinstance(name, str)}
    folders = {name: value for name, value in origin.folders.items() if name not in own}
    if folders:
        frame = frame.with_columns(
            pl.lit(value, pl.Categorical if isinstance(value, str) else None).alias(name)
            for name, value in folders.items()
        )
    aside = frozenset(index | (folders.keys() & origin.outer_folders))
    return _with_plain_types(Piece(frame, origin, aside, categorical))


def _pandas_metadata(origin: Origin) -> str | bytes | None:
    if origin.format != "parquet":
        return (_arrow_reader(origin).schema.metadata or {}).get(b"pandas")
    return pl.read_parquet_metadata(origin.path or origin.read()).get("pandas")


def _with_plain_types(piece: Piece) -> Piece:
    """Periods as their first moments, and other extension types as what they are stored as."""
    plain = [
        _plain(pl.nth(at).ext.storage(), dtype).alias(name)
        for at, (name, dtype) in enumerate(piece.schema().items())
        if isinstance(dtype, pl.BaseExtension)
    ]
    return piece._replace(frame=piece.frame.with_columns(plain)) if plain else piece


def _plain(stored: pl.Expr, dtype: pl.BaseExtension) -> pl.Expr:
    if dtype.ext_name() != "pandas.period":
        return stored
    base, _, end = json.loads(dtype.ext_metadata() or "{}")["freq"].lstrip("0123456789").partition("-")
    if base not in _PERIODS:
        return pl.struct(stored.alias(f"period[{base}]"))  # refused like any nested column, if it is used
    (length, unit), first = _PERIODS[base], 0
    if base == "W":
        first = _WEEKDAYS.index(end) // 3 - 10
    elif end:
        first = _MONTHS.index(end) // 3 - 11
    steps = pl.format("{}" + unit, stored * length + first)
    return pl.lit(datetime.datetime(1970, 1, 1)).dt.offset_by(steps)


def _arrow_reader(origin: Origin) -> Any:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    content = pa.memory_map(origin.path) if origin.path else pa.BufferReader(origin.read())
    readers = {"parquet": ParquetFile, "arrow": pa.ipc.open_file, "arrow stream": pa.ipc.open_stream}
    try:
        return readers[origin.format](content)
    except pa.ArrowException as error:
        raise origin.damaged(error) from None


def _arrow_batches(origin: Origin, column: str) -> Iterator["pa.RecordBatch"]:
    reader = _arrow_reader(origin)
    if origin.format == "parquet":
        return reader.iter_batches(columns=[column], use_threads=False)
    if origin.format == "arrow":
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(reader)
