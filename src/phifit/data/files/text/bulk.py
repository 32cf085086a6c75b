"""Splitting a block with Polars, where it is regular: every line a row, every row with all its cells.

Polars only reads what is plainly written. Other cells, and other blocks, go by the rules for any file.
"""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from phifit.arrays import Floats, Ints
from phifit.data.columns import polars_labels
from phifit.data.days import in_days
from phifit.data.files.text.blocks import TextBlock, occurrences
from phifit.data.files.text.grid import Plain
from phifit.data.files.text.records import TextLayout
from phifit.data.values import ISO

_PARSED_AS: dict[Plain | None, Any] = {"whole": pl.Int64, "point": pl.Float64}
_DIGIT = re.compile(rb"(?<![A-Za-z_])[0-9]")
_QUOTE, _NEWLINE = b'"\n'


def bulk_grid(
    block: TextBlock, layout: TextLayout, plan: Mapping[int, Plain | None], keep: bool
) -> "FrameGrid | None":
    """The columns in `plan`, if the block is regular apart from blank rows that it need not `keep`."""
    grid = _regular_grid(block, layout, plan)
    if grid is not None or keep or not _has_blank_row(block.data, layout.separator):
        return grid
    lines, padding = block.data.split(b"\n"), b" \t" + layout.separator.encode()
    filled = [number for number, line in enumerate(lines) if line.strip(padding)]
    if any(b > a + 1 and not _DIGIT.search(lines[b]) for a, b in pairwise([-1, *filled])):
        return None  # another table may start there
    data = b"\n".join([*map(lines.__getitem__, filled), b""])
    grid = _regular_grid(TextBlock(data, block.line, len(filled)), layout, plan) if filled else None
    if grid is None or grid.size < len(filled):  # the blank line may have been part of a cell
        return None
    grid.lines = block.line + np.array(filled)
    return grid


def _regular_grid(
    block: TextBlock, layout: TextLayout, plan: Mapping[int, Plain | None]
) -> "FrameGrid | None":
    data, width = block.data, layout.positions[-1] + 1
    if layout.fields < width or not layout.separator.isascii() or _has_comment(data):
        return None
    intricate = b'"' in data or layout.separator == " "
    lines = _row_lines(block, layout) if intricate else None
    if lines is None and (
        intricate or occurrences(data, layout.separator.encode()) != block.size * (layout.fields - 1)
    ):
        return None
    # With the right number of separators in all, a long row implies a short one, which lacks the last cell.
    last_cells = dict.fromkeys(range(min(width, layout.fields - 1), layout.fields))
    grid = FrameGrid(block, layout, {**last_cells, **plan})
    try:
        frame = grid.read()
    except pl.exceptions.PolarsError:
        return None
    if any(frame[str(position)].count() for position in range(width, layout.fields)):
        return None
    if lines is None and frame[str(layout.fields - 1)].has_nulls() and _row_lines(block, layout) is None:
        return None
    no_blanks = any(series.dtype.is_numeric() and not series.has_nulls() for series in frame)
    if not no_blanks and _has_blank_row(data, layout.separator):
        return None
    if lines is not None and len(lines) < block.size:
        grid.lines = lines
    return grid if grid.size == (block.size if lines is None else len(lines)) else None


def _has_comment(data: bytes) -> bool:
    return b"#" in data and (data.startswith(b"#") or re.search(rb"\n#[^A-Z]", data) is not None)


def _has_blank_row(data: bytes, separator: str) -> bool:
    blank = rb'[ \t"' + re.escape(separator.encode()) + rb"]*\n"
    return bool(re.match(blank, data) or re.search(rb"\n" + blank, data))


def _row_lines(block: TextBlock, layout: TextLayout) -> Ints | None:
    """The line of each row, if all have their cells and quotes are only found around whole cells."""
    data, separator = np.frombuffer(block.data, np.uint8), ord(layout.separator)
    places = np.flatnonzero((data == separator) | (data == _NEWLINE) | (data == _QUOTE))
    marks = data[places]
    is_quote = marks == _QUOTE
    quotes = places[is_quote]
    beside = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
    if len(quotes) % 2 or not np.isin(beside, [separator, _NEWLINE, _QUOTE]).all():
        return None
    between_cells = ~(np.logical_xor.accumulate(is_quote) | is_quote)
    ends = marks[between_cells] == _NEWLINE
    if (
        len(ends) != np.count_nonzero(ends) * layout.fields
        or not ends[layout.fields - 1 :: layout.fields].all()
    ):
        return None
    if layout.separator == " " and (b"\t" in block.data or _has_adjacent(places[between_cells])):
        return None
    last_lines = np.flatnonzero(between_cells[marks == _NEWLINE])
    return block.line + np.append(0, last_lines[:-1] + 1)


def _has_adjacent(places: Ints) -> bool:
    return bool((np.diff(places, prepend=-1) == 1).any())


def _iso_days(series: pl.Series, zoned: bool) -> Floats:
    """The ISO dates that are written just as the first is."""
    first = re.fullmatch(ISO, str(series.drop_nulls().first()))
    if first is None or bool(first[3]) != zoned:
        return np.full(len(series), np.nan)
    form = "%F" + (f"{first[1]}%H:%M{'' if first[2] is None else ':%S%.f'}{first[3]}" if first[1] else "")
    moments = series.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.replace_time_zone(
        None
    )
    return np.where(series.str.contains(f"^{ISO}$").fill_null(False), in_days(moments.to_numpy()), np.nan)


class FrameGrid:
    """A regular block. Columns that were parsed as numbers are read again as text if that is asked for."""

    def __init__(self, block: TextBlock, layout: TextLayout, plan: Mapping[int, Plain | None]) -> None:
        self._block, self._layout = block, layout
        self._types = {position: _PARSED_AS.get(plain, pl.String) for position, plain in plan.items()}
        self._parsed: dict[int, pl.Series] = {}
        self._texts: dict[int, pl.Series] = {}
        self.size, self.ends = 0, False
        self.lines: int | Ints = block.line

    def read(self) -> pl.DataFrame:
        frame = self._read(self._types)
        self.size = frame.height
        self._parsed = {int(series.name): series for series in frame}
        self._texts = {at: series for at, series in self._parsed.items() if self._types[at] == pl.String}
        return frame

    def values(self, position: int, plain: Plain) -> Floats:
        series = self._parsed[position]
        if plain in ("iso", "utc"):
            return _iso_days(series, plain == "utc")
        if series.dtype == pl.String:
            series = (
                series.str.replace_many([".", ","], ["!", "."])
                if plain == "comma"
                else series.clear(self.size)
            )
        return series.cast(pl.Float64, strict=False).to_numpy()

    def texts(self, position: int, rows: Ints | None = None) -> tuple[Ints, list[str]]:
        if position not in self._texts:
            self._read_texts({position, *(at for at, series in self._parsed.items() if series.has_nulls())})
        series = self._texts[position]
        labels = polars_labels((series if rows is None else series[rows]).fill_null(""))
        return labels.codes, list(labels.levels)

    def cells(self, position: int) -> pl.Series:
        if position not in self._texts:
            self._read_texts(set(self._layout.positions))
        return self._texts[position]

    def _read_texts(self, positions: set[int]) -> None:
        frame = self._read(dict.fromkeys(positions - self._texts.keys(), pl.String))
        self._texts |= {int(series.name): series for series in frame}

    def _read(self, types: Mapping[int, Any]) -> pl.DataFrame:
        # Polars takes some first bytes, such as x^, for a sign of compression; never a digit.
        lead = b"" if self._block.data[:1].isdigit() else b"0\n"
        return pl.read_csv(
            lead + self._block.data,
            skip_lines=lead.count(b"\n"),
            has_header=False,
            separator=self._layout.separator,
            schema={str(at): types.get(at, pl.String) for at in range(self._layout.fields)},
            columns=sorted(types),
            ignore_errors=True,
        )
