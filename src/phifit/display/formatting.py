"""Numbers and users' text, as they are shown to a reader."""

import math
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from phifit.data.days import date_text

DIGITS = 6
#: A standard error is itself uncertain by 1/√(2·df), so a third digit would be noise below 5,000 rows.
ERROR_DIGITS = 2
#: The most digits of an estimate. Past these, a tiny standard error is rounding.
MOST_DIGITS = 12
#: Controls, line separators and lone surrogates, which would act on a terminal or break an encoder.
_UNPRINTABLE = frozenset({"Cc", "Zl", "Zp", "Cs"})
#: These reorder the text around them. Other format characters join letters, and stay.
_BIDIRECTIONAL = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
SMALLEST_P = 1e-16


def plain(text: object) -> str:
    r"""The text, with each character that would act rather than show written as its escape.

    >>> print(plain("a\x1b[2Jb\n"))
    a\x1b[2Jb\n
    """
    text = str(text)
    if text.isprintable():
        return text
    return "".join(ascii(letter)[1:-1] if _acts(letter) else letter for letter in text)


def _acts(letter: str) -> bool:
    return letter in _BIDIRECTIONAL or unicodedata.category(letter) in _UNPRINTABLE


def width(text: str) -> int:
    """The columns that the text takes in a terminal."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def shortened(text: str, limit: int) -> str:
    """The text within `limit` columns. The middle goes, since names tend to differ at their ends."""
    if width(text) <= limit:
        return text
    keep = (limit - 1) // 2
    while width(short := f"{text[:keep]}…{text[len(text) - keep :]}") > limit:
        keep -= 1
    return short


def number(value: float, digits: int = DIGITS) -> str:
    """The value to `digits` significant digits, with an exponent only where that is shorter.

    >>> number(0.67129519), number(1234567.8), number(2e-6), number(float("nan"))
    ('0.671295', '1234568', '2e-06', '–')
    """
    if math.isnan(value):
        return "–"
    if 10 ** (digits - 1) <= abs(value) < 1e10:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"


def measured(value: float, error: float) -> str:
    """The value to the place of its error's second digit; without an error, as any `number`.

    >>> measured(0.885714, 0.2321), measured(0.2321, 0.2321), measured(-123456.7, 1234), measured(2e-7, 3e-8)
    ('0.89', '0.23', '-123500', '2.00e-07')
    """
    if not (0 < error < math.inf and math.isfinite(value)):
        return number(value)
    decimals = ERROR_DIGITS - 1 - _exponent(error, ERROR_DIGITS)
    rounded = round(float(value), decimals) + 0.0
    digits = _exponent(rounded, MOST_DIGITS) + decimals + 1
    if rounded and digits > MOST_DIGITS:
        return number(value, MOST_DIGITS)
    if 1e-5 <= max(abs(rounded), error) < 1e10:
        return f"{rounded:.{max(decimals, 0)}f}"
    return f"{rounded:.{digits - 1}e}" if rounded else "0"


def moment(day: float, error: float) -> str:
    """Days since 1970 as a date in UTC, to the day, minute or second that its error in days calls for.

    >>> moment(19723.5102, 3), moment(19723.5102, 0.08)
    ('2024-01-02', '2024-01-01T12:15')
    """
    parts = 1 if error >= 1 else 1440 if error >= 1 / 1440 else 86_400
    return date_text(round(day * parts) / parts) if math.isfinite(day) else number(day)


def _exponent(value: float, digits: int) -> int:
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def count(value: float) -> str:
    """A number of rows, which counts can make fractional."""
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.2f}"


def counted(value: float, noun: str) -> str:
    return f"{count(value)} {noun}{'' if value == 1 else 's'}"


def p_value(value: float) -> str:
    if value < SMALLEST_P:
        return f"<{SMALLEST_P:.0e}"
    return f"{value:.0e}" if value < 0.001 else "–" if math.isnan(value) else f"{value:.3f}"


def cells(values: Iterable[Any], digits: int = DIGITS) -> list[str]:
    """A column of any type, as text."""
    return [_cell(value, digits) for value in values]


def _cell(value: Any, digits: int) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else ""
    return number(float(value), digits) if isinstance(value, float | np.floating) else plain(value)
