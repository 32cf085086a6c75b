"""The words that mark a row as a total, such as "Total" or "East Total"."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from phifit.arrays import Ints
from phifit.data.cells.sorts import READERS, trimmed
from phifit.data.files.text.blocks import occurrences
from phifit.data.files.text.grid import CellGrid
from phifit.data.files.text.records import COLUMNS_JUDGED, TextLayout

CAPTION = re.compile(
    r"\b(?:(?P<level>(?:grand|sub)[- ]?|zwischen)?(?:total[se]?|totaal|sum(?:s|a|me)?|somme|gesamt|"
    r"(?:gesamt)?ergebnis)|(?P<mean>means?|average|avg|mittelwert|durchschnitt|moyenne|promedio))\b",
    re.IGNORECASE,
)
#: What is searched for in every block, since a pattern would take as long as the parsing.
_COMMON_WORDS = frozenset({b"otal", b"OTAL"})
#: Captions that are also names: of an oil company, and of a part of France.
_NAMES = frozenset({"total", "somme"})
#: The rows on each side of such a name that are searched for a sum. No peer outweighs half as many.
_NEIGHBOURS = 200


class Caption(NamedTuple):
    """A cell that is nothing but such a word, or a group's name with it.

    Attributes:
        group: The rows next to it that have the group's name.
        firm: Whether the row must not be fitted. Otherwise only its numbers can show that it is a total.
        plain: Whether it names a group or a level, and so may stand anywhere.
        misplaced: Whether it stands in a column of values.
        mean: Whether it names a mean.
        name: Whether it may be the name of a row like any other.
    """

    text: str
    group: slice | None
    firm: bool
    plain: bool
    misplaced: bool
    mean: bool
    name: bool


def caption_words(text: str) -> frozenset[bytes]:
    """The common words of captions, and any others that the text has."""
    found = CAPTION.finditer(" ".join(set(re.findall(r"[A-Za-z]{3,}", text))))
    return _COMMON_WORDS | {match[0].encode() for match in found if "otal" not in match[0].lower()}


def lookalikes(rows: Sequence[list[str]]) -> list[bytes]:
    """Labels that repeat and name no group, such as "Total protein". They are no reason to search a block."""
    counts = Counter(trimmed(cell) for cells in rows for cell in cells if not cell[-1:].isdigit())
    matches = filter(None, (CAPTION.search(text) for text, count in counts.items() if count > 1))
    return [
        match.string.encode()
        for match in matches
        if _group(match) and _group(match) not in counts and not _group(match)[-1].isdigit()
    ]


def _group(match: re.Match[str]) -> str:
    return match.string.replace(match[0], "", 1).strip(" :-")


def captions_of(
    grid: CellGrid,
    data: bytes,
    words: Collection[bytes],
    ignored: Sequence[bytes],
    layout: TextLayout,
    labels: Collection[int],
    last: bool,
    decimal: str,
) -> dict[int, Caption | str]:
    """The captioned rows, and the first row of each label that only sounds like a caption.

    Columns are searched until all the `words` in the block's `data` are accounted for.
    """
    found, left = dict[int, Caption | str](), sum(occurrences(data, word) for word in words)
    if left <= sum(map(data.count, ignored)):
        return found
    for position in sorted(layout.positions[:COLUMNS_JUDGED], key=layout.valued.__contains__):
        if left <= 0 or len(layout.names) == 1:
            break
        codes, texts = grid.texts(position)
        counts = np.bincount(codes, minlength=len(texts))
        matches = {code: match for code, text in enumerate(texts) if (match := CAPTION.search(trimmed(text)))}
        left -= sum(counts[code] * texts[code].encode().count(word) for code in matches for word in words)
        if matches:
            found |= _in_column(codes, texts, matches, position in layout.valued, position in labels, last)
    for row in {min(found), max(found)} if found else ():
        if isinstance(caption := found[row], Caption) and caption.name:
            found[row] = caption._replace(name=not _has_sum(grid, row, layout.valued, decimal))
    return found


def _has_sum(grid: CellGrid, row: int, positions: Sequence[int], decimal: str) -> bool:
    """Whether the row has a sum in any column, used or not, as a total of rates has of their counts."""
    rows = np.arange(max(row - _NEIGHBOURS, 0), min(row + _NEIGHBOURS, grid.size))
    for position in positions[:COLUMNS_JUDGED]:
        codes, texts = grid.texts(position, rows)
        values = np.array([READERS["number"][0](trimmed(text), decimal) for text in texts], np.float64)[codes]
        (value,), others = values[rows == row], values[(rows != row) & ~np.isnan(values) & (values != 0)]
        # Row numbers add up too, as far as 1 + 2 = 3.
        if others.size > 2 and others.min() > 0:
            share = value / others.sum()
            if abs(share - 1) <= 1e-3 or (share > 1 and 2 * others.size >= _NEIGHBOURS):
                return True
    return False


def _in_column(
    codes: Ints, texts: list[str], matches: dict[int, re.Match[str]], valued: bool, used: bool, last: bool
) -> Iterator[tuple[int, Caption | str]]:
    """A label that fills consecutive rows is a category. A group may be named in its first row only."""
    texts, counts = list(map(trimmed, texts)), np.bincount(codes)
    filled = np.flatnonzero(np.array(list(map(bool, texts)))[codes])
    starts = filled[np.diff(codes[filled], prepend=-1) != 0]
    runs, ends = codes[starts], np.append(starts[1:], len(codes))
    # A grand total may follow the last of several subtotals, under the same caption.
    body = codes[:-1] if last and counts[codes[-1]] > 2 else codes
    repeated = set() if valued else set(np.unique(body[1:][body[1:] == body[:-1]]).tolist())
    rests = {code: _group(match) for code, match in matches.items()}
    known = set(texts) | {""}
    for code in repeated.intersection(matches):
        yield int(np.argmax(codes == code)), texts[code]
    chosen = [code for code in matches if code not in repeated and (rests[code] in known or code == codes[0])]
    for row in np.flatnonzero(np.isin(codes, chosen)).tolist():
        match, name = matches[code := codes[row]], rests[code]
        run = int(np.searchsorted(starts, row, "right")) - 1
        beside = (at for at in (run - 1, run + 1) if 0 <= at < len(runs) and texts[runs[at]] == name)
        group = next((slice(starts[at], ends[at]) for at in beside), None)
        mean = match["mean"] is not None
        if group is not None:
            firm = group.stop - group.start > 1
        elif name and row:
            continue
        elif name:  # its group may be in the block before
            firm, group = False, slice(0, 0)
        elif mean:
            firm = last and row == filled[-1] and counts[code] == 1 and not used
        else:
            firm = counts[code] == 1 or not used or match["level"] is not None
        plain, misplaced = bool(name or match["level"]), valued and group != slice(0, 0)
        is_name = texts[code].lower() in _NAMES and group is None and not misplaced
        yield row, Caption(texts[code], group, firm or misplaced, plain, misplaced, mean, is_name)
