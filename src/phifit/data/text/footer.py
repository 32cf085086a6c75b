"""Finding where a table ends, and its totals and footnotes begin."""

import re
from collections.abc import Sequence

from phifit.data.names import folded
from phifit.data.text.cells import sort_of, trimmed
from phifit.data.text.layout import Layout, is_blank
from phifit.data.text.records import Record

_TOTAL = re.compile(r"((grand|sub) ?)?totals?|sum|summe|gesamt|totale|totaal|suma|somme")
_AVERAGE = re.compile(r"mean|average|avg")
#: These count only below a total or an average: on its own, SD may be South Dakota.
_STATISTIC = re.compile(
    r"sd|se|sem|st(an)?d?(ard)?\.? ?(dev(iation)?|err(or)?)?|median|min(imum)?|max(imum)?|count|n"
)


def table_end(records: Sequence[Record], layout: Layout, labels: Sequence[int]) -> int:
    """The number of records above the footer. `labels` are the columns that are read as text."""
    end = len(records)
    for index in reversed(range(len(records))):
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


def _caption(cells: Sequence[str], records: Sequence[Record]) -> tuple[int, str]:
    """The first cell with words, unless its column repeats it, as it does a category."""
    for position, text in enumerate(map(trimmed, cells)):
        if sort_of(text) == "text":
            column = [trimmed(other[position]) for _, other in records if position < len(other)]
            return position, folded(text).rstrip(":") if column.count(text) == 1 else ""
    return 0, ""


def _is_remark(cells: Sequence[str], layout: Layout) -> bool:
    return len(cells) < layout.fields and sort_of(trimmed(cells[-1])) == "text"
