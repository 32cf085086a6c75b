"""Reading one column of a text file, block after block, by the same conventions."""

import re
from collections.abc import Sequence

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.data.cells.dates import is_zoned
from phifit.data.cells.sorts import (
    MARKERS,
    READERS,
    SPREADSHEET_ERRORS,
    CellType,
    column_sort,
    first_quantity,
    sort_of,
    trimmed,
)
from phifit.data.files.notes import ReadNotes
from phifit.data.files.options import read_option
from phifit.data.files.text.grid import CellGrid, Plain
from phifit.data.files.text.spelling import Spelling
from phifit.data.labels import respelt
from phifit.data.source import Labels
from phifit.data.values import IDENTIFIERS, identifiers
from phifit.errors import DataError
from phifit.notes import Note

_NOUNS = {"number": "numbers", "date": "dates", "time": "times", "boolean": "true and false"}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
DATE_NAME = re.compile(r"date|datum|fecha|day|month|time|when", re.IGNORECASE)
_UNREADABLE = {
    "quantity": "Write the number alone, with any unit in the column's name; or empty the cell",
    "odd date": "Write dates in full, as 2024-01-31 or 2024-01-31 13:45+01:00",
}
_WHOLE_WITH_ZEROS = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
#: Distinct labels that are looked at to see whether a column of text has turned into one of numbers.
_LABELS_PROBED = 50


def lines_at(grid: CellGrid, rows: Ints) -> Ints:
    return grid.lines[rows] if isinstance(grid.lines, np.ndarray) else grid.lines + rows


class LabelColumn:
    """Categories. `sort` is what the cells would be otherwise, and `asked` whether the user wants them so."""

    plain: Plain | None = None
    sort: CellType = "text"

    def __init__(
        self, name: str, file: str, position: int, sort: CellType, decimal: str, asked: bool
    ) -> None:
        self._name, self._file, self.position = name, file, position
        self._sort, self._decimal, self._asked = sort, decimal, asked
        self._markers = MARKERS if sort in READERS else SPREADSHEET_ERRORS

    def read(self, grid: CellGrid, read_notes: ReadNotes, captioned: Sequence[int]) -> Labels:
        codes, texts = grid.texts(self.position)
        texts = list(map(trimmed, texts))
        if not self._asked and len(texts) > _LABELS_PROBED:
            self._refuse_values(grid, codes, texts)
            if len(texts) > IDENTIFIERS:
                raise identifiers(self._name)
        marked = np.array([text.lower() in self._markers for text in texts], bool)
        if marked.any():
            _remark_markers(
                self._name, texts, marked, codes, lines_at(grid, np.arange(grid.size)), read_notes
            )
        labels = respelt(
            codes, [None if gone else self._label(t) for t, gone in zip(texts, marked, strict=True)]
        )
        read_notes.see_labels(self._name, labels.levels)
        return labels

    def _label(self, text: str) -> str | None:
        """A number or a truth value is spelt as it is when it comes from a data frame."""
        if self._sort == "boolean":
            text = text.capitalize()
        elif self._sort == "number":
            if self._decimal == "," and READERS["number"][0](text, ",") is not None:
                text = text.replace(".", "").replace(",", ".")
            text = whole[1] if (whole := _WHOLE_WITH_ZEROS.fullmatch(text)) else text
        return text or None

    def _refuse_values(self, grid: CellGrid, codes: Ints, texts: list[str]) -> None:
        probed = texts[:: len(texts) // _LABELS_PROBED]
        if (sort := column_sort(probed)) in READERS and (sort := column_sort(texts)) in READERS:
            code = next(code for code, text in enumerate(texts) if column_sort([text]) == sort)
            raise DataError(
                "stray_cell",
                f'Column "{self._name}" of {self._file} starts with text, but goes on with {_NOUNS[sort]}, '
                f'such as "{texts[code]}" on line {lines_at(grid, np.flatnonzero(codes == code))[0]}. Empty '
                f"the cells with text, or write C({self._name}) if the column holds categories.",
            )


class ValueColumn:
    """Numbers, dates, times or truth values."""

    def __init__(self, name: str, position: int, spelling: Spelling) -> None:
        self._name, self.position, self._spelling = name, position, spelling
        self._file, self.sort, self._sign = spelling.file, spelling.sort, spelling.sign
        self._read = READERS[self.sort][0]

    @property
    def plain(self) -> Plain | None:
        """The spelling that can be read in bulk."""
        if self.sort == "number" and not self._sign:
            marks = self._spelling.conventions
            return "whole" if len(marks) > 1 else "point" if "." in marks else "comma"
        return None if self.sort != "date" else "utc" if self._spelling.zoned else "iso"

    def read(self, grid: CellGrid, read_notes: ReadNotes, captioned: Sequence[int]) -> Floats:
        """The `captioned` rows will not be fitted, so what cannot be read there is no fault."""
        plain = self.plain
        values = np.full(grid.size, np.nan) if plain is None else grid.values(self.position, plain)
        if self._sign == "%":
            read_notes.add(
                "percentages", f'The percentages in column "{self._name}" are read as fractions: 5% is 0.05'
            )
        if self.sort == "number" and DATE_NAME.search(self._name) and _are_serial_dates(values):
            read_notes.add(
                "serial_dates",
                f'Column "{self._name}" is read as plain numbers. If they are the dates of a spreadsheet, '
                "they count days from 1899-12-30, not from 1970",
            )
        if not np.isnan(values).any():
            return values
        values, rows = values.copy(), np.flatnonzero(np.isnan(values))
        if (excused := np.isin(rows, captioned)).any():
            codes, texts = grid.texts(self.position, rows[excused])
            texts, mark = self._spelling.unsigned(list(map(trimmed, texts))), self._spelling.conventions[0]
            values[rows[excused]] = np.array([self._read(text, mark) for text in texts], np.float64)[codes]
        codes, texts = grid.texts(self.position, rows := rows[~excused])
        values[rows] = self._values(list(map(trimmed, texts)), codes, lines_at(grid, rows), read_notes)[codes]
        if self.sort == "time":
            self._remark_times(values, grid, read_notes)
        return values

    def _remark_times(self, values: Floats, grid: CellGrid, read_notes: ReadNotes) -> None:
        read_notes.add("times_in_days", f'The times in column "{self._name}" count in days')
        steps = np.diff(values)
        if (wraps := np.flatnonzero(steps < -0.5)).size and np.count_nonzero(steps < 0) == wraps.size:
            read_notes.add(
                "past_midnight",
                f'Column "{self._name}" starts again from midnight; if the days matter, add their dates',
                lines_at(grid, wraps + 1),
            )

    def _values(self, cells: list[str], codes: Ints, lines: Ints, read_notes: ReadNotes) -> Floats:
        texts = self._spelling.unsigned(cells)
        if (text := self._spelling.settle(texts)) is not None:
            raise self._ambiguous(text, lines[np.argmax(codes == texts.index(text))])
        convention = self._spelling.conventions[0]
        values = np.array([self._read(text, convention) for text in texts], np.float64)
        if self._sign or self.sort == "date":
            values[np.array(list(map(self._unlike, cells)), bool)] = np.nan
        marked = np.zeros(len(texts), bool)
        for code in np.flatnonzero(np.isnan(values)):
            marked[code] = texts[code].lower() in MARKERS
        stray = np.isnan(values) & ~marked & np.array(list(map(bool, texts)), bool)
        if stray.any():
            row = np.argmax(stray[codes])
            raise self._stray(cells[codes[row]], lines[row])
        _remark_markers(self._name, texts, marked, codes, lines, read_notes)
        self._remark_convention(texts, convention, read_notes)
        return values

    def _unlike(self, cell: str) -> bool:
        """Whether the cell lacks the column's sign, or differs from it in having a time zone."""
        return is_zoned(cell) != self._spelling.zoned if self.sort == "date" else self._sign not in cell

    def _remark_convention(self, texts: list[str], convention: str, read_notes: ReadNotes) -> None:
        if self.sort == "number" and any(
            {".": ",", ",": "."}[convention] in t and t[-1].isdigit() for t in texts
        ):
            mark = "Commas" if convention == "." else "Points"
            read_notes.add("thousands", f'{mark} in column "{self._name}" are read as separating thousands')
        if self.sort == "date" and self._spelling.ambiguous(texts[:_LABELS_PROBED], tuple(_ORDERS)):
            read_notes.add("date_order", f'The dates in column "{self._name}" are read {_ORDERS[convention]}')

    def _ambiguous(self, text: str, line: int) -> DataError:
        conventions = self._spelling.conventions
        if self.sort == "number":
            doubt, example = (
                "the column does not show whether a comma or a point is the decimal mark",
                ("decimal", ","),
            )
        else:
            choices = " or ".join(f"{order} ({_ORDERS[order]})" for order in conventions)
            doubt, example = f"its order may be {choices}", ("dates", conventions[0])
        where = f'"{text}" on line {line} of {self._file}, in column "{self._name}",'
        return DataError(
            "ambiguous_cell", f"{where} is ambiguous: {doubt}. Give it, as in ", read_option(*example), "."
        )

    def _stray(self, text: str, line: int) -> DataError:
        others = [other for other in READERS[self.sort][1] if self._read(text, other) is not None]
        sort = "quantity" if first_quantity(self._spelling.sample) == text else sort_of(text)
        remedy = f"Correct the cell or empty it, or write C({self._name}) if the column holds categories."
        if self._sign and self._sign not in text:
            remedy = f'The other cells have "{self._sign}": write all alike.'
        elif sort in _UNREADABLE:
            remedy = f"{_UNREADABLE[sort]}, or write C({self._name}) if the column holds categories."
        elif others and self._unlike(text):
            remedy = f'The first is "{self._spelling.first}": give all times a zone, or none.'
        elif others:
            option, what = ("dates", "order") if self.sort == "date" else ("decimal", "decimal mark")
            advice = f"That needs another {what}: write all alike, or give "
            remedy = Note("stray_cell", advice, read_option(option, others[0]), ".")
        return DataError(
            "stray_cell",
            f'Column "{self._name}" holds {_NOUNS[self.sort]}, but line {line} of {self._file} has '
            f'"{text[:60]}". ',
            remedy,
        )


def _are_serial_dates(values: Floats) -> bool:
    """Whether all are between the serial numbers of 1954 and 2064."""
    known = values[~np.isnan(values)]
    return bool(known.size and known.min() > 20_000 and known.max() < 60_000)


def _remark_markers(
    name: str, texts: list[str], marked: Mask, codes: Ints, lines: Ints, read_notes: ReadNotes
) -> None:
    for marker in dict.fromkeys(texts[code] for code in np.flatnonzero(marked)):
        spelt = np.array([text == marker for text in texts])
        read_notes.add(
            "missing_marker",
            f'"{marker}" in column "{name}" is taken as a missing value',
            lines[spelt[codes]],
        )
