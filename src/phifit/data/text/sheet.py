"""Workbooks. A sheet is written out as text, one line a row, and then read by the rules for any text file."""

import csv
import datetime
import io
import re
from dataclasses import replace

import fastexcel
import polars as pl

from phifit.data.labels import NUMBER
from phifit.data.options import ReadOptions, both_ways
from phifit.data.origin import Origin
from phifit.data.text.file import TextFile
from phifit.errors import DataError, quoted, suggestion
from phifit.forks import require_polars

#: How a time or a duration, and a date without a time, come out of the workbook's reader.
_DURATIONS, _NO_TIME = ("1899-12-31 ", "1900-01-", "1900-02-"), " 00:00:00"
_MOMENT, _DAY_ZERO = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?$", datetime.datetime(1899, 12, 31)


def sheet_file(origin: Origin, options: ReadOptions) -> TextFile:
    """The chosen sheet, or the only one that holds anything."""
    require_polars(f"Reading {origin.name}")
    options.allow_only(("sheet", "decimal", "dates", "header"), "a workbook")
    try:
        book = fastexcel.read_excel(origin.read())
        name = _filled_sheet(book, origin) if options.sheet is None else _named_sheet(book, options.sheet)
        # As text, numbers are rounded to nine places; as floats, text is lost.
        texts, floats = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise DataError(
            f"{origin.name} is no workbook that can be read ({str(error).splitlines()[0]}). If it is a ZIP "
            "archive, unpack it; if it has a password, remove that; if it is truncated, copy it again."
        ) from None
    output = io.StringIO()
    columns = [_cells(*pair, options.decimal or ".") for pair in zip(texts, floats, strict=True)]
    csv.writer(output, lineterminator="\n").writerows(zip(*columns, strict=True))
    written = replace(options, sheet=None, separator=",", encoding="utf-8")
    return TextFile(
        Origin(f'{origin.name} (sheet "{name}")', output.getvalue().encode()), written, typed=True
    )


def _filled_sheet(book: fastexcel.ExcelReader, origin: Origin) -> str:
    names = book.sheet_names
    if len(names) > 1:
        sheets = [book.load_sheet(name, header_row=None, n_rows=1, dtypes="string") for name in names]
        names = [sheet.name for sheet in sheets if sheet.width and sheet.visible == "visible"] or names[:1]
    if len(names) > 1:
        raise DataError(
            f"{origin.name} has the sheets {quoted(names)}. Name one, as in {both_ways('sheet', names[0])}."
        )
    return names[0]


def _named_sheet(book: fastexcel.ExcelReader, sheet: str | int) -> str:
    """A name, in any letter case, or else a number from 1."""
    names = book.sheet_names
    known = {str(number): name for number, name in enumerate(names, 1)} | {
        name.lower(): name for name in names
    }
    if str(sheet).lower() not in known:
        raise DataError(f'No sheet "{sheet}". {suggestion(str(sheet), names, "sheets")}')
    return known[str(sheet).lower()]


def _cells(texts: pl.Series, floats: pl.Series, decimal: str) -> list[str]:
    cells, moments = [], texts.filter(texts.str.contains(_MOMENT))
    durations = all(text.startswith(_DURATIONS) for text in moments.unique())
    for text, number in zip(texts.fill_null("").to_list(), floats.to_list(), strict=True):
        if number is not None and NUMBER.fullmatch(text):
            text = (text if float(text) == number else repr(number)).replace(".", decimal)
        elif durations and text.startswith(_DURATIONS) and re.match(_MOMENT, text):
            text = str(datetime.datetime.fromisoformat(text) - _DAY_ZERO)
        cells.append(" ".join(text.removesuffix(_NO_TIME).splitlines()))
    return cells
