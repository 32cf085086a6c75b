"""Finding where a table ends, and its totals and footnotes begin."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from phifit.data.names import folded
from phifit.data.text.cells import READERS, column_sort, sort_of, trimmed
from phifit.data.text.layout import Layout, is_blank
from phifit.data.text.numbers import read_number
from phifit.data.text.records import Record

_TOTAL = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|totale|totaal|suma|somme")
_AVERAGE = re.compile(r"mean|average|avg|mittelwert|durchschnitt|moyenne|promedio")
#: These count only below a total or an average: on its own, SD may be South Dakota.
_STATISTIC = re.compile(
    r"sd|se|sem|st(an)?d?(ard)?\.? ?(dev(iation)?|err(or)?)?|median|min(imum)?|max(imum)?|count|n"
    r"|%? ?(cv|rsd) ?%?|var(iance)?|range|slope|intercept|r2|stabw"
)
_SUBTOTAL = re.compile(r"sub[- ]?total\b.*|(.+) total:?", re.IGNORECASE)
#: The most rows of statistics and remarks that are looked for below a gap.
_FOOTER_ROWS = 20


def subtotals(records: Sequence[Record]) -> list[int]:
    """The rows that start with "Subtotal", or with "East Total" below "East", as a spreadsheet writes it."""
    found, above = [], set[str]()
    for at, (_, cells) in enumerate(records):
        first = trimmed(next(filter(None, cells), ""))
        if (match := _SUBTOTAL.fullmatch(first)) and (match[1] is None or match[1] in above or at == 0):
            found.append(at)
        above = set(map(trimmed, cells))
    return found


def table_end(records: Sequence[Record], layout: Layout, labels: Sequence[int]) -> int:
    """The number of records above the footer. `labels` are the columns that are read as text."""
    end = _above_gap(records)
    for index in reversed(range(end)):
        cells = records[index].cells
        if is_blank(cells):
            end -= end == index + 1
            continue
        position, word = _caption(cells, records) if len(layout.names) > 1 else (0, "")
        leads = is_blank(cells[:position])
        if _TOTAL.fullmatch(word):
            is_footer = leads or word.startswith("total")
        elif _AVERAGE.fullmatch(word):  # beside "good" and "poor" it is a category
            is_footer = leads and position not in labels
        else:
            is_footer = bool(word) and position == 0 and _is_remark(cells, layout)
        if is_footer:
            end = index
        elif not _STATISTIC.fullmatch(word):
            break
    return end


def _above_gap(records: Sequence[Record]) -> int:
    """The number of records above a gap below which there are only statistics, sums and remarks."""
    filled = [at for at, record in enumerate(records) if not is_blank(record.cells)][-_FOOTER_ROWS:]
    gaps = {b for a, b in pairwise(filled) if records[b].line > records[a].line + 1}
    end = len(records)
    if 2 * len(gaps) <= len(filled):  # in double-spaced rows a gap sets nothing apart
        for index in (at for at in reversed(filled) if at >= min(gaps, default=end)):
            cells = records[index].cells
            if not (_is_captioned(cells, records) or _sums_up(cells, records[:index])):
                break
            end = index if index in gaps else end
    return end


def _is_captioned(cells: Sequence[str], records: Sequence[Record]) -> bool:
    """Whether the row starts with the name of a statistic, or with words where the table has values."""
    position, word = _caption(cells, records)
    if not word or not is_blank(cells[:position]):
        return False
    if any(pattern.fullmatch(word) for pattern in (_TOTAL, _AVERAGE, _STATISTIC)):
        return True
    values = sum(sort_of(trimmed(cell)) in READERS for cell in cells)
    column = (trimmed(other[position]) for _, other in records if position < len(other))
    if not values:
        return any(sort_of(trimmed(cell)) in READERS for _, other in records for cell in other)
    return position == 0 and values == 1 and column_sort(column) in READERS


def _sums_up(cells: Sequence[str], above: Sequence[Record]) -> bool:
    """Whether the row holds numbers alone, each the sum of its column."""

    def is_sum(position: int, decimal: str) -> bool:
        column = (trimmed(other[position]) for _, other in above if position < len(other))
        parts = [value for text in column if (value := read_number(text, decimal))]
        total = read_number(trimmed(cells[position]), decimal)
        return len(parts) > 2 and total is not None and math.isclose(sum(parts), total, rel_tol=1e-6)

    return all(is_sum(at, ".") or is_sum(at, ",") for at, cell in enumerate(cells) if trimmed(cell))


def _caption(cells: Sequence[str], records: Sequence[Record]) -> tuple[int, str]:
    """The first cell with words, unless its column repeats it, as it does a category."""
    for position, text in enumerate(map(trimmed, cells)):
        if sort_of(text) == "text":
            column = [trimmed(other[position]) for _, other in records if position < len(other)]
            return position, folded(text).rstrip(":") if column.count(text) == 1 else ""
    return 0, ""


def _is_remark(cells: Sequence[str], layout: Layout) -> bool:
    return (len(cells) < layout.fields and sort_of(trimmed(cells[-1])) == "text") or (
        " " in trimmed(cells[0]) and is_blank(cells[1:])
    )
