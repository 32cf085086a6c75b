"""Columns that are converted or joined only for the rows asked for, so that none is copied whole."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints


class Converted:
    """Values that `convert` turns into a NumPy array once rows have been taken from them."""

    def __init__(self, values: Any, convert: Callable[[Any], Floats]) -> None:
        self._values, self._convert = values, convert

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, rows: slice | Ints) -> Floats:
        return self._convert(self._values[rows])


class Taken:
    """An Arrow array, which takes rows by position through a method instead of by indexing."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: Any) -> Any:
        return self._array[rows] if isinstance(rows, slice) else self._array.take(rows)


class Pieces:
    """Consecutive pieces of one column. Rows that lie within a piece are a view of it."""

    def __init__(self, pieces: Sequence[Any]) -> None:
        self._pieces, self._starts = pieces, [0, *accumulate(map(len, pieces))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, rows: slice | Ints) -> Floats:
        return self._stretch(*rows.indices(len(self))[:2]) if isinstance(rows, slice) else self._gather(rows)

    def _stretch(self, start: int, stop: int) -> Floats:
        parts, number = [], bisect_right(self._starts, start) - 1
        while start < stop:
            first = self._starts[number]
            parts.append(self._pieces[number][start - first : stop - first])
            number += 1
            start = self._starts[number]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])

    def _gather(self, rows: Ints) -> Floats:
        values, numbers = np.empty(len(rows)), np.searchsorted(self._starts, rows, side="right") - 1
        for number in np.unique(numbers):
            within = numbers == number
            values[within] = self._pieces[number][rows[within] - self._starts[number]]
        return values


def joined(pieces: Sequence[Any]) -> Any:
    """The pieces as one column."""
    return pieces[0] if len(pieces) == 1 else Pieces(pieces)
