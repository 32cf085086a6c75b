"""Finding the rows that their words set apart from the data: subtotals, statistics and footnotes."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from phifit.data.files.options import DECIMALS
from phifit.data.files.text.cells import READERS, narrowed, shared_sign, sort_of, trimmed, unsigned
from phifit.data.files.text.layout import Layout
from phifit.data.files.text.numbers import read_number
from phifit.data.files.text.records import Record, is_blank
from phifit.data.names import folded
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


def subtotals(records: Sequence[Record], layout: Layout, proven: bool = False) -> list[int]:
    """The rows such as "East Total" below "East", once the numbers of one have `proven` it."""
    found, firsts, above = [], dict[str, int](), set[str]()
    for at, (_, cells) in enumerate(records):
        texts = list(map(trimmed, cells))
        if (match := next(filter(None, map(CAPTION.search, texts)), None)) is None:
            firsts.update(dict.fromkeys(set(texts) - above, at))
            above = set(texts)
            continue
        group = (match.string[: match.start()] + match.string[match.end() :]).strip(" :-")
        if group and group in firsts:
            is_cut = firsts[group] == 0 and records[0].line > layout.start + 1
            proven = proven or _adds_up(records[firsts[group] : at + 1], layout, is_cut)
        elif not group and match[0].lower().startswith(("sub", "zwischen")):
            proven = True
        elif not group or at:  # the group of a block's first row is out of sight
            continue
        found.append(at)
        firsts, above = {}, set()
    return found if proven else []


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
        if not word or is_misseparated(cells, layout, not apart and _values(records[above].cells) > 0):
            break
        if not _values(cells):
            is_footer = (len(cells) < layout.fields or named or (is_blank(cells[1:]) and " " in word)) or (
                apart and bool(layout.valued)
            )
        elif statistic:
            is_footer = position in layout.valued or (apart and (named or at < filled[-1]))
            is_footer = is_footer or (named and _borne_out(records[: at + 1], layout, word))
            if named and not (position in labels and re.fullmatch(_AVERAGE, word)):
                doubted = f'Line {line} of {file} has the caption "{trimmed(cells[position])}"'
        elif CAPTION.search(word):  # as in "Overall mean", but also in "Total protein"
            is_cut = records[0].line > layout.start + 1
            is_footer = misplaced or (at > 2 and _adds_up(records[: at + 1], layout, is_cut))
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


def is_misseparated(cells: Sequence[str], layout: Layout, follows_data: bool = True) -> bool:
    """Whether the record lacks values that another separator, such as a space for a tab, would give it."""
    text = " ".join(cells).strip()
    parts = re.split(r"[\s;|]+", text) if re.search(r"[\s;|]", text) else text.split(",")
    has_label = follows_data and layout.fields > len(layout.valued) and ": " not in text
    fits = _values(cells) or len(parts) <= layout.fields or (has_label and _values(parts[-1:]))
    return bool(fits) and _values(cells) < len(layout.valued) <= _values(parts)


def _values(cells: Sequence[str]) -> int:
    return sum(sort_of(trimmed(cell)) in READERS for cell in cells)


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
    is_average = re.fullmatch(_AVERAGE, caption) is not None
    sums = set(subtotals(records[:-1], layout))
    return (is_average and records[0].line > layout.start + 1) or any(
        _is_near(value, sum(terms) / len(terms))
        or (not is_average and abs(value) >= 0.99 * abs(sum(terms)) > 0)
        for value, terms in _numbers([row for at, row in enumerate(records) if at not in sums], layout)
    )


def _adds_up(records: Sequence[Record], layout: Layout, is_cut: bool) -> bool:
    """Whether the last record has the sum of a column, or all the means. A group that `is_cut` is longer."""
    columns = list(_numbers(records, layout))
    are_means = [_is_near(value, sum(terms) / len(terms)) for value, terms in columns]
    return set(are_means) == {True} or any(
        sum(map(bool, terms)) > 1 and (_is_near(value, sum(terms)) or (is_cut and value > sum(terms) > 0))
        for value, terms in columns
    )


def _numbers(records: Sequence[Record], layout: Layout) -> Iterator[tuple[float, list[float]]]:
    """Each number of the last record, with those above it."""
    for position in layout.valued:
        texts = [trimmed("".join(cells[position : position + 1])) for _, cells in records]
        sign = shared_sign(texts)
        texts = [unsigned(text, sign) for text in texts]
        decimal = narrowed("number", DECIMALS, texts)[-1 if layout.separator == ";" else 0]
        *terms, value = (read_number(text, decimal) for text in texts)
        if value is not None and (known := [term for term in terms if term is not None]):
            yield value, known


def _is_near(shown: float, exact: float) -> bool:
    return math.isclose(shown, exact, rel_tol=0.01)
