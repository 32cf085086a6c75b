"""Finding the rows that their words set apart from the data: subtotals, statistics and footnotes."""

import math
import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from phifit.data.names import folded
from phifit.data.options import DECIMALS
from phifit.data.text.cells import READERS, narrowed, shared_sign, sort_of, trimmed, unsigned
from phifit.data.text.layout import Layout, is_blank
from phifit.data.text.numbers import read_number
from phifit.data.text.records import Record
from phifit.errors import DataError

_TOTAL = (
    r"(?:(?:grand|sub)[- ]?)?totals?|sums?|"
    r"(?:zwischen)?summe|gesamt|(?:gesamt)?ergebnis|totale|totaal|suma|somme"
)
_AVERAGE = r"means?|average|avg|mittelwert|durchschnitt|moyenne|promedio"
#: These count only in company: on its own, SD may be South Dakota.
_STATISTIC = (
    r"sd|se|sem|st(an)?d?(ard)?\.? ?(dev(iation)?|err(or)?)?|median|min(imum)?|max(imum)?|count|n"
    r"|%? ?(cv|rsd) ?%?|var(iance)?|range|slope|intercept|r2|stabw"
)
CAPTION = re.compile(rf"\b(?:{_TOTAL}|{_AVERAGE})\b", re.IGNORECASE)
#: The commonest subtotals, in a pattern that starts with a literal and so searches megabytes quickly.
SUBTOTAL_BYTES = re.compile(rb"otal(?:(?<=[ b-][Tt]otal)|(?<=Total) )")


def subtotals(records: Sequence[Record]) -> list[int]:
    """The rows that start with "Subtotal", or with "East Total" below "East", as a spreadsheet writes it."""
    found, above = [], set[str]()
    for at, (_, cells) in enumerate(records):
        texts = list(map(trimmed, cells))
        for text in texts:
            if match := CAPTION.search(text):
                group = (text[: match.start()] + text[match.end() :]).strip(" :-")
                if match[0].lower().startswith(("sub", "zwischen")) or (group and group in above):
                    found.append(at)
                break
        else:
            above = set(texts)
    return found


def table_end(records: Sequence[Record], layout: Layout, labels: Collection[int], file: str) -> int:
    """The number of records above the footer. `labels` are the columns that are read as text.

    The footer is the last rows that each have a caption of their own, from the first that cannot be data.
    """
    filled = [at for at, record in enumerate(records) if not is_blank(record.cells)]
    end, doubted = filled[-1] + 1 if filled else 0, None
    for above, at in reversed(list(pairwise([*filled[:1], *filled]))) if len(layout.names) > 1 else ():
        line, cells = records[at]
        position, word = _caption(cells, records)
        leads, apart = is_blank(cells[:position]), line > records[above].line + 1
        misplaced, named = leads and position in layout.valued, CAPTION.fullmatch(word) is not None
        statistic = named or re.fullmatch(_STATISTIC, word) is not None
        if not word or is_misseparated(cells, layout):
            break
        if not any(sort_of(trimmed(cell)) in READERS for cell in cells):
            is_footer = (len(cells) < layout.fields or named or (is_blank(cells[1:]) and " " in word)) or (
                apart and bool(layout.valued)
            )
        elif statistic:
            is_footer = position in layout.valued or (apart and (named or at < filled[-1]))
            is_footer = is_footer or (named and _borne_out(records[: at + 1], layout, word))
            if named and not (position in labels and re.fullmatch(_AVERAGE, word)):
                doubted = f'Line {line} of {file} has the caption "{trimmed(cells[position])}"'
        elif misplaced:
            is_footer = apart
        else:
            break
        if is_footer:
            end, doubted = above + (above < at), None
    if doubted:
        raise DataError(
            f"{doubted}, but its numbers do not follow from the rows above. If it sums them up, delete it; "
            "if it is data, move it between the other rows."
        )
    return end


def is_misseparated(cells: Sequence[str], layout: Layout) -> bool:
    """Whether the record lacks values that another separator, such as a space for a tab, would give it."""
    text = " ".join(cells).strip()
    parts = re.split(r"[\s;|]+", text) if re.search(r"[\s;|]", text) else text.split(",")
    values, split = (sum(sort_of(trimmed(text)) in READERS for text in texts) for texts in (cells, parts))
    return values < len(layout.valued) <= split and (values > 0 or len(parts) <= layout.fields)


def _caption(cells: Sequence[str], records: Sequence[Record]) -> tuple[int, str]:
    """The first cell with words, unless its column repeats it, as it does a category."""
    for position, text in enumerate(map(trimmed, cells)):
        if sort_of(text) == "text":
            column = [trimmed(other[position]) for _, other in records if position < len(other)]
            return position, folded(text).rstrip(":") if column.count(text) == 1 else ""
    return 0, ""


def _borne_out(records: Sequence[Record], layout: Layout, caption: str) -> bool:
    """Whether some number in the last record is the mean of its column, or at least about the sum.

    The records may be only the end of a large file, whose mean they do not show.
    """
    if records[0].line > layout.start + 1 and re.fullmatch(_AVERAGE, caption):
        return True
    sums = set(subtotals(records[:-1]))
    rows = [cells for at, (_, cells) in enumerate(records) if at not in sums]
    for position in layout.valued:
        texts = [trimmed("".join(cells[position : position + 1])) for cells in rows]
        sign = shared_sign(texts)
        texts = [unsigned(text, sign) for text in texts]
        decimal = narrowed("number", DECIMALS, texts)[0]
        *terms, value = (read_number(text, decimal) for text in texts)
        known = [term for term in terms if term is not None]
        if value is None or not known:
            continue
        is_sum = re.fullmatch(_TOTAL, caption) and abs(value) >= 0.99 * abs(sum(known)) > 0
        if is_sum or math.isclose(value, sum(known) / len(known), rel_tol=0.02):
            return True
    return False
