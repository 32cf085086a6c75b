"""Columns of numbers as the listings that summaries and reports show."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from phifit.display.formatting import DIGITS, cells, count, p_value
from phifit.display.outline import Column, Listing

_HEADINGS = {
    "se": "std. error",
    "statistic": "t",
    "p_value": "p",
    "lower": "95% from",
    "upper": "to",
}
_DIGITS = {"se": 4, "statistic": 3, "lower": 5, "upper": 5}


def listing(
    columns: Mapping[str, Any], limit: int, *, more: str, caption: str = "", digits: int = DIGITS
) -> Listing:
    """The first `limit` rows. `more` follows the number of those left out, and says where to find them."""
    size = len(next(iter(columns.values())))
    left_out = max(size - limit, 0)
    shown = [_column(name, values[:limit], digits) for name, values in columns.items()]
    return Listing(shown, caption, f"… and {count(left_out)} more {more}." if left_out else "")


def _column(name: str, values: Any, digits: int) -> Column:
    if name == "p_value":
        return Column(_HEADINGS[name], list(map(p_value, values)))
    text = any(isinstance(value, str) for value in values)
    return Column(_HEADINGS.get(name, name), cells(values, _DIGITS.get(name, digits)), text)


def taken(columns: Mapping[str, Any], index: Any) -> dict[str, Any]:
    """The rows at `index`."""
    return {name: np.asarray(values)[index] for name, values in columns.items()}
