"""Telling apart several tables in one file."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from phifit.data.files.text.cells import READERS
from phifit.data.files.text.records import Record, extent, is_blank, is_comment, sorts_of
from phifit.data.labels import NUMBER


def _headings(records: Sequence[Record]) -> Iterator[tuple[int, int]]:
    """Where each table's names are, and its first row: words alone, above a row with values."""
    for at, (above, row) in enumerate(pairwise(records), 1):
        if _are_names(above, row):
            yield at - 1 - (at > 1 and _are_names(records[at - 2], row)), at


def _are_names(record: Record, row: Record) -> bool:
    if len(record.cells) < 2 or any(map(NUMBER.fullmatch, record.cells)) or is_comment(record.cells):
        return False
    pairs = list(zip(sorts_of(record), sorts_of(row), strict=False))[
        not record.cells[0] :
    ]  # an index has no name
    over_values = {name for name, sort in pairs if sort in READERS}
    distinct = len(set(filter(None, record.cells)))
    return over_values == {"text"} and distinct > 1 and extent(record.cells) == extent(row.cells)


def first_table(records: list[Record], header: int | None) -> list[Record]:
    """The records above a second table. Settings such as "Gain,5" above the only table are not the first."""
    for (first, row), (second, _) in pairwise(_headings(records)):
        rows = map(sorts_of, records[row : min(row + 3, second)])
        is_alike = len(set(filter(None, records[first].cells)) & set(records[second].cells)) > 1
        if (
            header
            or (is_alike and second > row + 1)
            or sum(len(sorts) > 1 and sorts[0] in READERS for sorts in rows) == 3
        ):
            return records[:second]
    return records


def next_table(records: list[Record], valued: Sequence[int], start: int) -> int | None:
    """The index of names below a table from line `start`. One word among values is a faulty value."""
    filled = [record for record in records if not is_blank(record.cells)]
    for at, _ in _headings(filled) if valued else ():
        words = sum(
            sort == "text" for position, sort in enumerate(sorts_of(filled[at])) if position in valued
        )
        if words > 1 or (filled[at].line > start and is_apart(filled, at)):
            return records.index(filled[at])
    return None


def is_apart(filled: list[Record], at: int) -> bool:
    """Whether a blank line is above the record, with at most titles between them."""
    while at and filled[at].line == filled[at - 1].line + 1:
        at -= 1
        if sum(sort in READERS for sort in sorts_of(filled[at])) * 2 >= len(filled[at].cells) > 1:
            return False
    return True
