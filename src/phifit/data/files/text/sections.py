"""Where a table ends: above another table, or above footnotes and statistics."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from phifit.data.cells.sorts import READERS, sort_of, trimmed
from phifit.data.files.text.captions import CAPTION
from phifit.data.files.text.records import (
    TextLayout,
    TextRecord,
    cell_sort,
    extent,
    is_blank,
    is_comment,
    sorts_of,
)
from phifit.data.labels import NUMBER
from phifit.data.names import folded

#: These count only in company: on its own, SD may be South Dakota.
_STATISTIC = (
    r"sd|se|sem|st(an)?d?(ard)?\.? ?(dev(iation)?|err(or)?)?|median|min(imum)?|max(imum)?|count|n"
    r"|%? ?(cv|rsd) ?%?|var(iance)?|range|slope|intercept|r2|stabw"
)


def _headings(records: Sequence[TextRecord]) -> Iterator[tuple[int, int]]:
    """Where each table's names are, and its first row: words alone, above a row with values."""
    for at, (above, row) in enumerate(pairwise(records), 1):
        if _are_names(above, row):
            yield at - 1 - (at > 1 and _are_names(records[at - 2], row)), at


def _are_names(record: TextRecord, row: TextRecord) -> bool:
    if len(record.cells) < 2 or any(map(NUMBER.fullmatch, record.cells)) or is_comment(record.cells):
        return False
    pairs = list(zip(sorts_of(record), sorts_of(row), strict=False))[
        not record.cells[0] :
    ]  # an index has no name
    over_values = {name for name, sort in pairs if sort in READERS}
    distinct = len(set(filter(None, record.cells)))
    return over_values == {"text"} and distinct > 1 and extent(record.cells) == extent(row.cells)


def first_table(records: list[TextRecord], header: int | None) -> list[TextRecord]:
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


def next_table(records: list[TextRecord], valued: Sequence[int], start: int) -> int | None:
    """The index of names below a table from line `start`. One word among values is a faulty value."""
    filled = [record for record in records if not is_blank(record.cells)]
    for at, _ in _headings(filled) if valued else ():
        words = sum(
            sort == "text" for position, sort in enumerate(sorts_of(filled[at])) if position in valued
        )
        if words > 1 or (filled[at].line > start and is_apart(filled, at)):
            return records.index(filled[at])
    return None


def is_apart(filled: list[TextRecord], at: int) -> bool:
    """Whether a blank line is above the record, with at most titles between them."""
    while at and filled[at].line == filled[at - 1].line + 1:
        at -= 1
        if sum(sort in READERS for sort in sorts_of(filled[at])) * 2 >= len(filled[at].cells) > 1:
            return False
    return True


def table_end(records: Sequence[TextRecord], layout: TextLayout, labels: Collection[int]) -> int:
    """The number of records above the footer. `labels` are the columns that are read as text.

    The footer is the last rows that each have a caption of their own, from the first that cannot be data.
    """
    filled = [at for at, record in enumerate(records) if not is_blank(record.cells)]
    end, in_company = filled[-1] + 1 if filled else 0, False
    # Where a blank line follows every row, it sets none apart.
    steps = [records[below].line - records[at].line for at, below in pairwise(filled[-4:-1])]
    step = min(steps) if len(steps) > 1 else 1
    for above, at in reversed(list(pairwise([*filled[:1], *filled]))) if len(layout.names) > 1 else ():
        line, cells = records[at]
        position, word = _caption(cells, records)
        apart, named = line > records[above].line + step, CAPTION.fullmatch(word)
        misplaced = is_blank(cells[:position]) and position in layout.valued
        if not word or is_misseparated(cells, layout, not apart and _values(records[above].cells) > 0):
            break
        if not _values(cells):
            is_remark = len(cells) < layout.fields or bool(named) or (is_blank(cells[1:]) and " " in word)
            is_footer = is_remark or (apart and bool(layout.valued))
        elif named:
            is_level = position in labels and named["mean"]  # as in "min", "average", "max"
            is_footer = apart or position in layout.valued or (in_company and not is_level)
        elif re.fullmatch(_STATISTIC, word):
            is_footer, in_company = position in layout.valued or (apart and at < filled[-1]), True
        elif misplaced:
            is_footer = apart or CAPTION.search(word) is not None
        elif not CAPTION.search(word):
            break
        else:
            is_footer = False
        end = above + (above < at) if is_footer else end
    return end


def is_misseparated(cells: Sequence[str], layout: TextLayout, follows_data: bool = True) -> bool:
    """Whether the record lacks values that another separator, such as a space for a tab, would give it."""
    text = " ".join(cells).strip()
    parts = re.split(r"[\s;|]+", text) if re.search(r"[\s;|]", text) else text.split(",")
    has_label = follows_data and layout.fields > len(layout.valued) and ": " not in text
    fits = _values(cells) or len(parts) <= layout.fields or (has_label and _values(parts[-1:]))
    return bool(fits) and _values(cells) < len(layout.valued) <= _values(parts)


def _values(cells: Sequence[str]) -> int:
    return sum(cell_sort(cell) in READERS for cell in cells)


def _caption(cells: Sequence[str], records: Sequence[TextRecord]) -> tuple[int, str]:
    """The first cell with words, unless its column repeats it, as it does a category."""
    for position, text in enumerate(map(trimmed, cells)):
        if sort_of(text) == "text":
            column = [trimmed(other[position]) for _, other in records if position < len(other)]
            return position, folded(text).rstrip(":") if column.count(text) == 1 else ""
    return 0, ""
