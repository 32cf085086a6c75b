"""What a cell holds, and what a column of such cells holds."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Literal

from phifit.data.cells.dates import PARTIAL_DATE, read_date, read_time
from phifit.data.cells.numbers import read_number
from phifit.data.source import DATE_ORDERS, DECIMALS

CellType = Literal["blank", "marker", "number", "date", "time", "boolean", "quantity", "odd date", "text"]

SPREADSHEET_ERRORS = frozenset(
    {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
    | {"#nv", "#wert!", "#zahl!", "#bezug!", "#valeur!", "#nombre!", "#n/d", "#¡div/0!", "#¡valor!"}
)
#: What stands for a missing value among numbers or dates. Among labels, only a spreadsheet's errors do.
MARKERS = SPREADSHEET_ERRORS | frozenset(
    {"na", "n/a", "n.a.", "<na>", "#na", "nan", "-nan", "nat", "null", "none", "nil", "missing", "\\n"}
    | {"–", "—", "…", ":", "n.d."}
    | {mark * count for mark in "-.?*#" for count in range(1, 25)}
)
BOOLEANS = {"true": 1.0, "false": 0.0}
#: What a spreadsheet's number format adds to a number. A column that has one throughout is read without it.
SIGNS = "%$€£¥"
_FIGURE = r"(?:\d(?:[\d.,' ]*\d)?|\.\d+)(?:[eE][-+]?\d+)?"
_CURRENCY = r"[A-Z]{0,3}[$¢£¥₠-₿]|EUR|USD|GBP|CHF|JPY|CNY|INR|[CA][AU]D|[SND][EOK]K|Rs\.?|kr\.?|zł"
_MULTIPLE = r"[kKM]|[mb]n|(?:m|b|tr)illion"
#: A number with a unit, currency, bound, tolerance or footnote; a fraction; a power; or one guarded as text.
#: It is no number, but neither is it a category.
_QUANTITY = re.compile(
    rf"[-+−(]?(?:[<>≤≥~≈]=?|{_CURRENCY})\s?-?{_FIGURE}\s?(?:{_MULTIPLE}|[mBT%])?\)?"
    rf"|[-+−(]?{_FIGURE}\s?(?:{_CURRENCY}|[kK]|[mb]n|[%‰†‡]+|\[\w{{1,3}}\]|\(\w{{1,3}}\)|°[CF]?)\)?"
    r"|[-+]?\d+[.,]\d+\s?[°\w](?<!\d)[^\d\s]{0,5}\d?|[-+]?\d+[.,]\d+\s?\*+|[-+]?\d+\s[°\w](?<!\d)[^\d\s]{0,2}"
    r"|[-+]?\d+\s?(?:[^\W\d]{1,4}/[^\W\d]{1,3}|[kmµμn](?:g|m|s|V|A|N|W|Pa|Hz|l|L))"
    rf"|[-+−]?{_FIGURE}\s?(?:±|\+/?-)\s?{_FIGURE}\s?\S{{0,6}}"
    r"|-?(?:\d+ )?(?!(?:19|20)\d\d/)\d+[/⁄]\d+\"?|\d* ?[¼-¾⅐-⅞]|\d+' ?\d+\"?"
    rf"|(?:-?{_FIGURE}\s?[x×*·]\s?)?10(?:\^[-+]?\d+|⁻?[⁰¹²³⁴-⁹]+)|(?:'|=\"?)-?{_FIGURE}\"?"
)
#: Any letters may be a unit, but 1st is a rank, and 2B a class or a well.
_WITH_LETTERS = re.compile(
    rf"(?!(?:1[0-2]|[1-9])[A-H]$)-?{_FIGURE}\s?(?!(?i:st|nd|rd|th|er?)$)([^\W\d]{{1,9}}|\*+)"
)
#: Different numbers that must share their letters for those to be a unit, or that do so even if they repeat.
_FEWEST_WITH_UNIT, _FEWEST_REPEATED = 3, 13
_MEANT: dict[CellType, CellType] = {"quantity": "number", "odd date": "date"}
_PADDING = " \t\n\x0b\x0c\x00\xa0\u2007\u2009\u200b\u202f\u3000\ufeff\x1a"


def _read_boolean(text: str, _: str) -> float | None:
    return BOOLEANS.get(text.lower())


#: For each sort of value: how to read it under a convention, and the conventions that there are.
READERS: dict[CellType, tuple[Callable[[str, str], float | None], tuple[str, ...]]] = {
    "number": (read_number, DECIMALS),
    "date": (read_date, DATE_ORDERS),
    "time": (read_time, ("",)),
    "boolean": (_read_boolean, ("",)),
}


def trimmed(text: str) -> str:
    """The cell without padding, and with accents composed, which looks the same."""
    text = text.strip(_PADDING)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


@lru_cache(maxsize=4096)  # the first cells are judged once for each separator tried, and again by column
def sort_of(text: str) -> CellType:
    """What a trimmed cell holds, under any convention."""
    if not text:
        return "blank"
    for sort, (read, conventions) in READERS.items():
        for convention in conventions:
            if read(text, convention) is not None:
                return sort
    if text.lower() in MARKERS:
        return "marker"
    if PARTIAL_DATE.fullmatch(text):
        return "odd date"
    return "quantity" if _QUANTITY.fullmatch(text) else "text"


def shared_sign(texts: Iterable[str]) -> str:
    """The percent or currency sign that most cells have, or else ""."""
    filled = [text for text in texts if text and text.lower() not in MARKERS]
    return next((sign for sign in SIGNS if 2 * sum(sign in text for text in filled) > len(filled)), "")


def unsigned(text: str, sign: str) -> str:
    """The cell without its sign. A hundredth is written as an exponent, so that it is rounded only once.

    >>> unsigned("12.5 %", "%"), unsigned("-$1,200", "$")
    ('12.5e-2', '-1,200')
    """
    if not sign or sign not in text:
        return text
    bare = re.sub(rf"\s*[{sign}]\s*", "", text, count=1)
    return bare if bare.lower() in MARKERS or sign != "%" else f"{bare}e-2"


def column_sort(texts: Iterable[str], size: int = 0) -> CellType:
    """What most trimmed cells hold, by rows or by distinct values: "blank" if none holds anything.

    `size` is the number of rows, where the texts are only their distinct values.

    >>> column_sort(["1.5", "n/a", "oops", "2"]), column_sort(["NA", "EU"])
    ('number', 'text')
    """
    rows, distinct = Counter[CellType](), Counter[CellType]()
    counts = Counter(texts)
    measured = _with_unit(counts, size or counts.total())
    for text, count in counts.items():
        sort = "quantity" if text in measured else sort_of(text)
        sort = _MEANT.get(sort, sort)
        rows[sort] += count
        distinct[sort] += 1
    usual = max(READERS, key=rows.__getitem__)
    if not rows[usual] or (usual == "boolean" and rows["text"]):
        return "text" if rows["text"] else "blank"
    return usual if rows[usual] >= rows["text"] or distinct[usual] > distinct["text"] else "text"


def _with_unit(distinct: Collection[str], size: int) -> set[str]:
    """The numbers that are followed by the same letters, unless they are a few that repeat, as levels do."""
    matches = [
        match for text in distinct if not text[-1:].isdigit() and (match := _WITH_LETTERS.fullmatch(text))
    ]
    units = {match[1].rstrip("s*") for match in matches}
    fewest = _FEWEST_REPEATED if size >= 2 * len(distinct) else _FEWEST_WITH_UNIT
    is_unit = len(matches) >= fewest and len(units) == 1
    return {match[0] for match in matches if is_unit}


def first_quantity(texts: Sequence[str], size: int = 0) -> str | None:
    """A cell such as 2kg, 1/2 or $2.2M, if the column is such numbers in disguise and not categories.

    >>> first_quantity(["500", "2k", "4k"]), first_quantity(["1st", "2nd"]), first_quantity(["2B", "3B"])
    ('2k', None, None)
    """
    measured = _with_unit(set(texts), size or len(texts))
    quantities = (text for text in texts if text in measured or sort_of(text) == "quantity")
    return next(quantities, None) if column_sort(texts, size) == "number" else None


def narrowed(sort: CellType, conventions: tuple[str, ...], texts: Iterable[str]) -> tuple[str, ...]:
    """Those of the conventions under which most of the texts can be read."""
    if len(conventions) == 1:
        return conventions
    read, distinct = READERS[sort][0], set(texts)
    scores = [sum(read(text, convention) is not None for text in distinct) for convention in conventions]
    return tuple(
        convention for convention, score in zip(conventions, scores, strict=True) if score == max(scores)
    )
