"""Numbers as people write them."""

import re
from collections.abc import Sequence

from phifit.data.labels import NUMBER

_PLAIN_SIGNS = str.maketrans("−–‐－＋０１２３４５６７８９．，\xa0\u202f\u2009’", "----+0123456789.,   '")
_INFINITY = re.compile(r"[+-]?(inf|infinity|∞)", re.IGNORECASE)
_FORTRAN = re.compile(r"[+-]?[0-9]*\.[0-9]+[dD][+-][0-9]+")
_NEGATIVE = re.compile(r"\(([0-9.,][0-9., ']*)\)|([0-9.,][0-9., ']*)-")
_BELOW_THOUSAND, _PADDED = re.compile(r"-?[1-9][0-9]{0,2}"), re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{2}0")


def _grammar(decimal: str, group: str) -> re.Pattern[str]:
    """Groups have three digits, or two before the last as in India, and one mark between them all."""
    grouped = rf"[1-9][0-9]{{0,2}}([{group} '])(?:(?:[0-9]{{3}}\1)*|(?:[0-9]{{2}}\1)+)[0-9]{{3}}"
    return re.compile(
        rf"[+-]?(?=[{decimal}]?[0-9])(?:{grouped}|[0-9]*)(?:[{decimal}][0-9]*)?(?:[eE][+-]?[0-9]+)?"
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def read_number(text: str, decimal: str) -> float | None:
    """The nearest float to the number that `text` spells with this decimal mark, if it spells one.

    >>> read_number("1.234,5", ","), read_number("(2.5)", "."), read_number("1,5", ".")
    (1234.5, -2.5, None)
    """
    if decimal == "." and NUMBER.fullmatch(text):
        return float(text)
    text = text if text.isascii() else text.translate(_PLAIN_SIGNS)
    if _FORTRAN.fullmatch(text):
        text = text.lower().replace("d", "e")
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if _GRAMMARS[decimal].fullmatch(text):
        return float(text.translate(_TO_PYTHON[decimal]))
    if _INFINITY.fullmatch(text):
        return float(text.replace("∞", "inf"))
    return None


def may_be_grouped(texts: Sequence[str]) -> bool:
    """Whether 500 stands beside 1.000. A format that pads decimals with zeros would have written 500.000."""
    return any(map(_PADDED.fullmatch, texts)) and any(map(_BELOW_THOUSAND.fullmatch, texts))
