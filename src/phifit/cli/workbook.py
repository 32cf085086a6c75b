"""Writing a table as an Excel workbook, in which numbers are numbers, dates are dates and text is text."""

import re
from collections.abc import Iterable
from copy import copy
from datetime import date
from decimal import Decimal
from functools import cache
from math import isinf
from typing import IO, Any

import numpy as np
import polars as pl
from xlsxwriter import Workbook

from phifit.arrays import Floats
from phifit.data.files.table import FileTable
from phifit.data.source import ColumnType
from phifit.errors import DataError, OptionError
from phifit.progress import tracked

#: Excel's limits. The rows are those below the names.
MOST_ROWS, MOST_COLUMNS, MOST_LETTERS, MOST_DIGITS = 1_048_575, 16_384, 32_767, 15
#: Excel's calendar has a 29 February 1900, and nothing before that year.
_FIRST_DAY = 1900, 3, 1
_MILLISECONDS_A_DAY = 86_400_000
_FORMATS: dict[object, str] = {
    pl.Date: "yyyy-mm-dd",
    pl.Datetime: "yyyy-mm-dd hh:mm:ss",
    pl.Time: "hh:mm:ss",
    pl.Duration: "[h]:mm:ss",
}
#: A code such as 007, or one of more digits than a cell holds.
_CODE = rf"^\s*[-+]?(0\d+|\d{{{MOST_DIGITS + 1},}})\s*$"
_SLICE_ROWS, _NARROWEST, _WIDEST = 10_000, 11, 60


def write_workbook(table: FileTable | None, frames: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    """`table` is the file whose cells, as text, the frames hold, if they do."""
    whole = _gathered(frames)
    read = {} if table is None else _read_columns(table, whole)
    with Workbook(stream, {"constant_memory": True}) as book:
        sheet, style = book.add_worksheet(), cache(lambda code: book.add_format({"num_format": code}))
        sheet.add_write_handler(str, _write_text)
        sheet.freeze_panes(1, 0)
        for at, name in enumerate(whole.columns):
            values, code = read.get(name, (whole[name], None))
            code = code or _FORMATS.get(values.dtype.base_type(), "")
            texts = [name, code, *(x for x in whole[name].head(100) if isinstance(x, str))]
            sheet.set_column(
                at, at, min(max(_NARROWEST, *map(len, texts)) + 1, _WIDEST), style(code) if code else None
            )
        sheet.write_row(0, 0, whole.columns, book.add_format({"bold": True}))
        typed = whole.with_columns(values.alias(name) for name, (values, _) in read.items())
        starts = range(0, whole.height, _SLICE_ROWS)
        for start in tracked(starts, len(starts), "Writing"):
            rows = (frame.slice(start, _SLICE_ROWS).iter_rows() for frame in (typed, whole))
            for row, (own, cells) in enumerate(zip(*rows, strict=True), start + 1):
                sheet.write_row(row, 0, map(_held, own, cells))


def _read_columns(table: FileTable, whole: pl.DataFrame) -> dict[str, tuple[pl.Series, str | None]]:
    """The numbers and dates that a fit would read, with any format. A column that it refuses has none."""

    def read(names: list[str]) -> dict[str, tuple[pl.Series, str | None]]:
        try:
            parts = [(batch.chunk.columns, batch.types) for batch in copy(table).batches(names)]
        except DataError:
            return read(names[: len(names) // 2]) | read(names[len(names) // 2 :]) if names[1:] else {}
        types = {name: x for name, x in parts[-1][1].items() if x.kind != "label" and not x.zoned}
        return {name: _typed(np.concatenate([x[name] for x, _ in parts]), types[name]) for name in types}

    kinds = {name: kind for name, kind in table.kinds().items() if kind != "label"}
    names = [name for name in kinds if kinds[name] == "date" or not whole[name].str.contains(_CODE).any()]
    return read(names) if names else {}


def _typed(values: Floats, column: ColumnType) -> tuple[pl.Series, str | None]:
    series = pl.Series(values, nan_to_null=True)
    if column.kind == "number":
        code = "0.0##%" if column.percent else f'"{column.currency}"#,##0.00##' if column.currency else None
        return series.cast(pl.Boolean) if column.boolean else series, code
    milliseconds = (series * _MILLISECONDS_A_DAY).round().cast(pl.Int64)
    if column.kind == "duration":
        return milliseconds.cast(pl.Duration("ms")), None
    return milliseconds.cast(pl.Datetime("ms")) if (series % 1 != 0).any() else series.cast(pl.Date), None


def _gathered(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """All the rows, so that what a sheet cannot hold is refused before the slow part."""
    parts, rows = [], 0
    for frame in frames:
        parts.append(frame.with_columns(pl.selectors.float().fill_nan(None)))
        if (rows := rows + frame.height) > MOST_ROWS or frame.width > MOST_COLUMNS:
            limit = f"{MOST_ROWS:,} rows below the names" if rows > MOST_ROWS else f"{MOST_COLUMNS:,} columns"
            raise _too_large(f"A sheet holds {limit}, and this table has more.")
    whole = pl.concat(parts, how="diagonal_relaxed").with_columns(
        (pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String)
    )
    for column in whole.select(pl.selectors.string()):
        if (column.str.len_chars() > MOST_LETTERS).any():
            raise _too_large(f'A cell holds {MOST_LETTERS:,} letters, and one in "{column.name}" has more.')
    return whole


def _too_large(fact: str) -> OptionError:
    return OptionError("too_large", f"{fact} Write a .csv or .parquet file instead.")


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any = None) -> int:
    """XlsxWriter would take "=A1" for a formula, an address for a link, and "<r>…</r>" for its own markup."""
    if re.fullmatch("<r>.*</r>", text, re.DOTALL):
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text, style)


def _held(value: Any, cell: Any) -> Any:
    """The value, or its text where a cell would lose some of it. With no value, what the `cell` said."""
    if isinstance(value, float):
        return str(value) if isinf(value) else value
    if isinstance(value, date):
        lost = getattr(value, "tzinfo", None) or (value.year, value.month, value.day) < _FIRST_DAY
        return value.isoformat() if lost else value
    if isinstance(value, int | Decimal) and abs(value) >= 10**MOST_DIGITS:
        return str(value)
    return cell if value is None else value
