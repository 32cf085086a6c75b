"""A block as rows and columns of cells."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.labels import coded
from phifit.data.values import iso_days

#: The commonest ways to write a value, which a grid reads a column at a time.
Plain = Literal["whole", "point", "comma", "iso", "utc"]

_NOT_PLAIN = {
    "whole": re.compile(r"[^0-9+\- ]"),
    "point": re.compile(r"[^0-9eE+\-. ]"),
    "comma": re.compile(r"[^0-9eE+\-, ]"),
}


class CellGrid(Protocol):
    """`lines` is the line of the first row, or of each if they are not consecutive.

    `ends` says that the table stops in this block, though the file goes on.
    """

    ends: bool
    size: int
    lines: int | Ints

    def values(self, position: int, plain: Plain) -> Floats:
        """A column's values as far as they can be read in bulk, with NaN for the cells that are left."""

    def texts(self, position: int, rows: Ints | None = None) -> tuple[Ints, list[str]]:
        """For all of a column's cells or some: a code for each, and the text of each code."""

    def cells(self, position: int) -> Any:
        """A column's cells as text, in a form that Polars takes."""


class ListGrid:
    """Rows of equal length. The values of those from `end` on count as missing."""

    def __init__(self, rows: Sequence[list[str]], lines: Sequence[int], end: int, ends: bool) -> None:
        self._rows, self._end, self.ends = rows, end, ends
        self.size = len(rows)
        self.lines: int | Ints = np.array(lines, np.int64)

    def values(self, position: int, plain: Plain) -> Floats:
        texts = self._column(position)
        if plain in ("iso", "utc"):
            return iso_days([text if text.endswith("Z") == (plain == "utc") else "" for text in texts])
        with suppress(ValueError):
            odd = _NOT_PLAIN[plain].search
            if odd("".join(texts)):
                texts = ["" if odd(text) else text for text in texts]
            return np.array([text.replace(",", ".") or "nan" for text in texts], np.float64)
        return np.full(self.size, np.nan)

    def texts(self, position: int, rows: Ints | None = None) -> tuple[Ints, list[str]]:
        texts = self._column(position)
        return coded(texts if rows is None else [texts[row] for row in rows.tolist()])

    def cells(self, position: int) -> list[str | None]:
        return [row[position] or None for row in self._rows]

    def _column(self, position: int) -> list[str]:
        return [row[position] for row in self._rows[: self._end]] + [""] * (self.size - self._end)
