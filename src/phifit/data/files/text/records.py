"""Lines split into cells."""

import csv
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from phifit.data.cells.sorts import CellType, shared_sign, sort_of, trimmed, unsigned
from phifit.data.files.notes import ReadNotes
from phifit.errors import DataError
from phifit.notes import Note

#: How many of the columns are looked at to tell rows of data from other lines.
COLUMNS_JUDGED = 50


class TextRecord(NamedTuple):
    """The cells of a row that starts on `line`. A blank line has none."""

    line: int
    cells: list[str]


class TextLayout(NamedTuple):
    """Rows start on line `start` and mostly have `fields` cells. The `names` are at `positions`.

    The columns at `valued` hold numbers, dates or the like. The names are on line `header`, if any.
    `unnamed` says that the first column has no name there, as the row labels of R and pandas have none.
    """

    separator: str
    names: tuple[str, ...]
    positions: tuple[int, ...]
    fields: int
    start: int
    notes: tuple[Note, ...] = ()
    valued: tuple[int, ...] = ()
    header: int = 0
    unnamed: bool = False


def is_comment(cells: Sequence[str]) -> bool:
    """Whether the record is a remark that starts with "# "."""
    return cells[0].startswith("# ") or cells[0] == "#"


def is_blank(cells: Sequence[str]) -> bool:
    return not (cells and cells[-1][-1:].isdigit()) and not trimmed("".join(cells))


def extent(cells: Sequence[str]) -> int:
    """The number of cells without the empty ones at the end."""
    return next((count for count in range(len(cells), 0, -1) if trimmed(cells[count - 1])), 0)


def sorts_of(record: TextRecord) -> list[CellType]:
    return list(map(cell_sort, record.cells[:COLUMNS_JUDGED]))


def cell_sort(cell: str) -> CellType:
    """What a cell holds, where percentages and money count as numbers."""
    sort = sort_of(text := trimmed(cell))
    return (
        "number" if sort == "quantity" and sort_of(unsigned(text, shared_sign([text]))) == "number" else sort
    )


def delimited_records(
    text: str, line: int, separator: str, file: str, strict: bool = True
) -> list[TextRecord]:
    """The records of `text`, which starts on `line`. The separator " " is any run of white space."""
    lines = text.split("\n")[:-1]
    if separator == " ":
        lines = [content.replace("\t", " ").strip() for content in lines]
    if '"' not in text:
        split = None if separator == " " else separator
        return [
            TextRecord(at, content.split(split) if content else []) for at, content in enumerate(lines, line)
        ]
    # The last line ends a well-formed text with an empty record, and is swallowed by a quote left open.
    reader = csv.reader(
        [f"{content}\n" for content in [*lines, ""]], delimiter=separator, skipinitialspace=True
    )
    records, start = [], line
    try:
        for cells in reader:
            records.append(TextRecord(start, cells))
            start = line + reader.line_num
    except csv.Error:  # a cell past the reader's limit, which is what an open quote makes of the rest
        records.append(TextRecord(start, [""]))
    if records[-1].cells and strict:
        raise DataError(
            "open_quote",
            f"A quote on line {records[-1].line} of {file} is never closed. Close it, or if the file was cut "
            "short, copy or export it again.",
        )
    return records[:-1]


def json_objects(text: str, line: int, file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The object on each line that is not blank. Numbers keep their digits, as bytes, to be read as cells."""
    decode = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode, parse_constant=str.encode).decode
    for at, content in enumerate(text.split("\n"), line):
        if content.strip():
            try:
                value = decode(content)
            except (ValueError, RecursionError):
                value = None
            if not isinstance(value, dict):
                raise DataError(
                    "bad_json",
                    f"Line {at} of {file} is not one JSON object: {content[:40]!r}. JSON Lines has an "
                    "object on each line; if the file was cut short, copy or export it again.",
                )
            yield at, value


def json_records(
    text: str, line: int, names: Sequence[str], file: str, read_notes: ReadNotes
) -> list[TextRecord]:
    """The values of `names` in each object."""
    records, known = [], set(names)
    for at, row in json_objects(text, line, file):
        records.append(TextRecord(at, [_json_cell(row.get(name)) for name in names]))
        if not known.issuperset(row):
            read_notes.add("late_key", "A key that the first lines do not have is left out", [at])
    return records


def _json_cell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, default=json.loads)
