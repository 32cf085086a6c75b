"""Finding the table in the first lines of a file: its separator, its column names and its first row.

Rows of data are told from titles, names and units by their numbers and dates. A separator is right
if it exposes those, and if a line above them then has a name for each column.
"""

import re
from collections import Counter
from functools import cached_property

from phifit.data.cells.sorts import READERS, CellType, column_sort, sort_of, trimmed
from phifit.data.files.options import ReadOptions, read_option
from phifit.data.files.text.records import (
    COLUMNS_JUDGED,
    TextLayout,
    TextRecord,
    delimited_records,
    extent,
    is_blank,
    is_comment,
    sorts_of,
)
from phifit.data.files.text.sections import first_table
from phifit.errors import DataError
from phifit.notes import Note

#: In order of preference: a comma or a space may also be part of a value.
SEPARATORS = "\t;|, "
#: How many of the rows are looked at.
_ROWS_JUDGED = 40
#: A comment with more words than this is a sentence, not the name of a single column.
_WORDS_IN_PROSE = 4
_WORDS: tuple[CellType, ...] = ("text", "quantity")
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_NAME_AND_UNIT = re.compile(r"\S+(?: [(\[][^)\]]*[)\]])?")
#: What may stand before the names, between spaces, without being one.
_LEAD = re.compile(r"[#%!;/*]+|.+:")
_DIGITS_ONLY = re.compile(r"([\d\s.,;|+-]|(?<=\d)[eE])*")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°µ/²³$€£¥].*|[Mkmcnu]?(m|g|s|V|A|N|W|J|Pa|Hz|l|L|M)|K|h|min|bar|ppm|psi|rpm|dB|lbf?|kgf"
    r"|yr|mo|dy|hr|mn|hPa|ft|mi|USD|EUR|GBP"
    r"|(?i:(unit|sec|second|minute|hour|volt|amp|ampere|ohm|watt|newton|gram|meter|metre)s?|deg ?[cft]?)"
)


def find_layout(text: str, options: ReadOptions, file: str) -> TextLayout:
    """The layout of the file that starts with `text`."""
    separators = options.separator
    if declared := _EXCEL_SEPARATOR.match(text):
        separators, text = separators or declared[1], text[declared.end() - 1 :]
    if separators is None:
        one_column = next((mark for mark in ",;\t" if mark not in text), "")
        separators = one_column + "".join([mark for mark in SEPARATORS if mark in text])
    splits = [_Split(text, separator, file, options.header) for separator in separators]
    best = max(splits, key=_Split.merit)
    if not best.records and not options.header:
        raise DataError(
            "empty_file", f"{file} is empty. Give a file with a line of column names and rows below it."
        )
    return best.found() if options.header is None else best.given(options.header)


def _is_word(name: str) -> bool:
    """Whether a cell could only be a name: it is no value, nor several that were left unsplit."""
    return sort_of(name) not in READERS and _DIGITS_ONLY.fullmatch(name) is None


def _is_remark(record: TextRecord) -> bool:
    """Above the rows, a # needs no space after it to start a comment."""
    return record.cells[0].startswith("#")


def _is_rule(record: TextRecord) -> bool:
    return re.fullmatch(r"[#\s]*[-=_*+|:\s]{3,}", "".join(record.cells)) is not None


class _Split:
    """The first lines, split at one separator."""

    def __init__(self, text: str, separator: str, file: str, header: int | None) -> None:
        self.separator, self.file = separator, file
        records = delimited_records(text, 1, separator, file, strict=False)
        self.records = [record for record in records if not is_blank(record.cells)]
        self.records = first_table(
            [record for record in self.records if record.line >= (header or 0)], header
        )
        judged = [record for record in self.records[-_ROWS_JUDGED:] if not is_comment(record.cells)]
        values = [sum(sort in READERS for sort in sorts_of(record)) for record in judged]
        votes = Counter[int]()
        for record, count in zip(judged, values, strict=True):
            votes[len(record.cells)] += count if any(values) else 1
        self.fields = max(votes, key=lambda size: (votes[size], size), default=1)
        self.body = [
            r for r, count in zip(judged, values, strict=True) if count and len(r.cells) == self.fields
        ]
        self.share = votes[self.fields] / min(self.fields, COLUMNS_JUDGED) / len(judged) if self.body else 0
        self.covers = 2 * len(self.body) >= len(judged)
        # Details above the names, such as "Operator,Ann,,Date,2024-01-31", may be wider than the table.
        names = [r.line for r, count in zip(judged[: len(judged) // 2], values, strict=False) if not count]
        extents = [extent(record.cells) for record in self.body if record.line > max(names, default=0)]
        self.width = max(extents, default=self.fields)

    def merit(self) -> tuple[bool, bool, float, bool]:
        """Spaces, or a single column, come second: they also fit files that have a real separator."""
        named = bool(self.body) and self.header is not None
        real = self.fields > 1 and self.separator != " "
        return named and real, named, self.share * (named or self.covers), real

    @cached_property
    def typed(self) -> dict[int, CellType]:
        """The columns that hold values rather than labels."""
        columns = range(min(self.width, COLUMNS_JUDGED))
        sorts = {at: column_sort(trimmed(record.cells[at]) for record in self.body) for at in columns}
        return {at: sort for at, sort in sorts.items() if sort in READERS}

    @cached_property
    def in_use(self) -> int:
        """The number of columns that hold anything."""
        return sum(any(trimmed(record.cells[at]) for record in self.body) for at in range(self.width))

    @cached_property
    def first_row(self) -> int:
        """The index of the first record that is plainly data."""
        rows = (index for index, record in enumerate(self.records) if self._is_data(record))
        return next(rows, len(self.records))

    @cached_property
    def last_setting(self) -> int:
        """The index of the last record above the data that has a value, such as "Gain,5"; or -1."""
        above = reversed(range(self.first_row))
        return next((at for at in above if set(sorts_of(self.records[at])[: self.width]) & set(READERS)), -1)

    @cached_property
    def header(self) -> int | None:
        """The index of the record above the data that names most columns."""
        if not self.typed:
            return next(
                (i for i, record in enumerate(self.records) if len(record.cells) == self.fields), None
            )
        ranks = {index: self._rank(index) for index in range(self.first_row)}
        best = max(filter(None, ranks.values()), default=None)
        tied = [index for index, rank in ranks.items() if rank and rank == best]
        while len(tied) > 1 and self._names_and_units(*tied[-2:]):
            tied.pop()
        return tied[-1] if tied else self._names_after_gap()

    def _names_after_gap(self) -> int | None:
        """Names below a blank line, where details such as "Gain,5" passed for the first rows."""
        for index in range(1, min(len(self.records) // 2 + 1, _ROWS_JUDGED)):
            record = self.records[index]
            is_words = all(sort in _WORDS for sort in sorts_of(record)[: self.width])
            if record.line > self.records[index - 1].line + 1 and is_words and self._rank(index):
                return index
        return None

    def _is_data(self, record: TextRecord) -> bool:
        sorts = dict(enumerate(sorts_of(record)))
        if is_comment(record.cells) or any(sorts.get(at) in _WORDS for at in self.typed):
            return False
        agreeing = sum(sorts.get(at) == sort for at, sort in self.typed.items())
        return 2 * agreeing > len(self.typed) and 2 * sum(map(bool, record.cells)) > self.in_use

    def _names(self, index: int) -> list[str]:
        """The record as column names. NumPy puts a # before them, and NIST a caption."""
        names = [" ".join(trimmed(cell).split()) for cell in self.records[index].cells]
        led = self.separator == " " and (names[0] == "#" or len(names) > self.width)
        if led := led and len(names) > 1 and _LEAD.fullmatch(names[0]) is not None:
            names = [name.rstrip(",") for name in names[1:]]
        if self.separator == " " and len(joined := _NAME_AND_UNIT.findall(" ".join(names))) == self.width:
            names = joined if len(names) > self.width else names
        names[0] = names[0].lstrip("# ") or names[0]
        if self.separator in " \t" and len(names) == self.width - 1 > 1 and not led and self._has_row_names():
            return ["", *names]
        return names

    def _has_row_names(self) -> bool:
        """Whether the rows have a cell too many for R's row names, and not a date split from its time."""
        distinct = len({record.cells[0] for record in self.body}) == len(self.body)
        return distinct and "time" not in self.typed.values()

    def _rank(self, index: int) -> tuple[bool, bool, bool, bool, int] | None:
        """How well a record would serve as the names. Cells beside the table do not count."""
        names = self._names(index)
        exact = self.width in (len(names), extent(names)) or len(names) == self.fields
        if len(names) < self.width or 2 * sum(map(bool, names)) < self.in_use:
            return None
        words = {name for name in names[: min(self.width, COLUMNS_JUDGED)] if _is_word(name)}
        mostly = 2 * len(words) > min(self.in_use, COLUMNS_JUDGED)
        plain = not _is_remark(self.records[index])
        is_prose = self.width == 1 and names[0].count(" ") >= _WORDS_IN_PROSE
        if not plain and (is_prose or not self._is_beside_rows(index)):
            return None
        return (
            (mostly, mostly and index > self.last_setting, exact, plain, len(words))
            if words and (exact or self.separator != " ")
            else None
        )

    def _is_beside_rows(self, index: int) -> bool:
        """Whether only units and rules come between a comment and the rows. Any other comment is prose.

        One that a program joined with the separator, with no spaces about it, may stand above a short remark.
        """
        cells = self.records[index].cells
        is_joined = self.separator != " " and len(cells) > 1 and not any(cell[:1] == " " for cell in cells)
        return all(
            self._has_units(record) or _is_rule(record) or (is_joined and len(record.cells) == 1)
            for record in self.records[index + 1 : self.first_row]
        )

    def _names_and_units(self, upper: int, lower: int) -> bool:
        """Whether the upper of two lines of words has the names. In two columns it may be "Operator,Ann"."""
        if self.records[lower].line > self.records[upper].line + 1:
            return False
        may_be_prose = self.separator == " " or _is_remark(self.records[upper])
        is_wide = self.width > 2 or len(self.typed) == 1 < self.width
        return (is_wide and not may_be_prose) or self._has_units(self.records[lower])

    def _has_units(self, record: TextRecord) -> bool:
        cells = [cell for cell in (trimmed(cell).lstrip("# ") for cell in record.cells) if cell]
        return 2 * sum(_UNIT.fullmatch(cell) is not None for cell in cells) >= len(cells)

    def _describes_columns(self, record: TextRecord) -> bool:
        """Whether a record below the names is units or the like. One word among values is a faulty value."""
        sorts = sorts_of(record)
        words = sum(sorts[at] == "text" for at in self.typed if at < len(sorts))
        has_units = words > 1 or (words == 1 and (len(self.typed) > 1 or self._has_units(record)))
        return not set(sorts) & set(READERS) and (has_units or _is_rule(record))

    def given(self, line: int) -> TextLayout:
        """The layout with the names on `line`."""
        if line == 0:
            titles = [at for at in range(self.first_row) if sorts_of(self.records[at])[0] in _WORDS]
            first = titles[-1] + 1 if titles and 0 in self.typed and self.first_row < len(self.records) else 0
            return self._layout(
                [""] * self.width, self.records[first].line if first else 1, self._above(first)
            )
        for index, record in enumerate(self.records):
            if record.line == line:
                return self._below(index, [])
        raise DataError(
            "no_header",
            f"Line {line} of {self.file} has no column names. Lines count from 1; 0 means no names.",
        )

    def found(self) -> TextLayout:
        """The layout that the lines suggest."""
        index = self.header
        if index is None and not self._first_row_is_names():
            note = Note("no_names", "The file has no column names, so they are column1, column2 and so on")
            first = self.records[self.first_row].line
            return self._layout([""] * self.width, first, [*self._above(self.first_row), note])
        index = self.first_row if index is None else index
        return self._below(index, self._above(index))

    def _first_row_is_names(self) -> bool:
        """Whether a first row with numbers, such as years, is the names."""
        if self.first_row == len(self.records):
            raise self._unclear("has no row with a value in most columns")
        row, above = self.records[self.first_row], self.records[: self.first_row][-1:]
        cells = list(map(trimmed, row.cells))
        if above and above[0].line == row.line - 1 and not re.match(r"[#%@>*=-]", above[0].cells[0]):
            raise self._unclear(
                f"has {extent(above[0].cells)} names on line {above[0].line}, but {self.width} cells on "
                f"line {row.line}. A cell or name that holds the separator, as in 1,5, needs quotes"
            )
        if self.width > 1 and cells == [str(at) for at in range(len(cells))]:
            raise self._unclear(f"starts with {', '.join(cells[:3])}, which may be column names or values")
        later = self.records[self.first_row + 1 :]
        labels = [at for at, sort in enumerate(sorts_of(row)) if at not in self.typed and sort != "blank"]
        return bool(labels) and not any(
            r.cells[at : at + 1] == [row.cells[at]] for at in labels for r in later
        )

    def _unclear(self, what: str) -> DataError:
        return DataError(
            "unclear_layout",
            f"{self.file} {what}. Give the line of the column names, or 0 if there are none, as in ",
            read_option("header", 1),
            "; or give the separator, as in ",
            read_option("separator", ";"),
            ".",
        )

    def _above(self, index: int) -> list[Note]:
        if not index:
            return []
        return [
            Note("preamble", f"The lines above line {self.records[index].line} are not part of the table")
        ]

    def _below(self, header: int, notes: list[Note]) -> TextLayout:
        last = header
        while last + 1 < self.first_row and self._describes_columns(self.records[last + 1]):
            last += 1
            notes.append(
                Note(
                    "units_row",
                    f"Line {self.records[last].line} describes the columns, and is not taken as data",
                )
            )
        record = self.records[last]
        names = self._names(header)
        layout = self._layout(names, record.line + 1 + "".join(record.cells).count("\n"), notes)
        return layout._replace(
            header=self.records[header].line, unnamed=not names[0] and 0 in layout.positions
        )

    def _layout(self, names: list[str], start: int, notes: list[Note]) -> TextLayout:
        rows = [
            record.cells for record in self.records if record.line >= start and not is_comment(record.cells)
        ]
        positions = tuple(
            at for at, name in enumerate(names) if name or not all(is_blank(row[at : at + 1]) for row in rows)
        )
        if not positions:
            raise self._unclear("has no columns")
        named = tuple(names[at] or f"column{at + 1}" for at in positions)
        return TextLayout(
            self.separator, named, positions, self.fields, start, tuple(notes), tuple(self.typed)
        )
