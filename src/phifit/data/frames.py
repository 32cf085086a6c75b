"""Tables that are in memory: data frames, dicts of columns and structured arrays."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.data.alignment import shared_index
from phifit.data.columns import column_of
from phifit.data.memory import Column, MemorySource
from phifit.data.names import find_columns, folded
from phifit.data.source import Source, Table
from phifit.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

#: The versions whose private `_get_column_array` is relied on. A test compares it with `iloc`.
_TESTED_PANDAS = ("2.", "3.")


class FrameTable(Table):
    """`size` rows of named columns, which `column_at` gives by position."""

    #: The frame whose index labels the rows.
    _frame: "pd.DataFrame | None" = None

    def __init__(
        self, names: Iterable[Any], column_at: Callable[[int], Any], size: int, *, pandas: bool = False
    ) -> None:
        self.names = tuple(map(str, names))
        self._column_at, self._size, self._pandas = column_at, size, pandas

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        given = {name: self._column_at(position) for name, position in self._positions(names).items()}
        index = shared_index({"The frame": self._frame, **given, **(extra or {})})
        columns = {
            name: column_of(name, values, name in labels, self._expected.get(name))
            for name, values in given.items()
        }
        columns |= extra_columns(extra, labels) if extra else {}
        source = MemorySource(columns, threads=threads, pandas=self._pandas, size=self._size)
        source.index = index
        return source

    def _positions(self, names: Sequence[str]) -> dict[str, int]:
        return find_columns(names, self.names)


def extra_columns(extra: Mapping[str, Any] | None, labels: Sequence[str]) -> dict[str, Column]:
    """The caller's arrays as columns."""
    shared_index(extra := extra or {})
    return {name: column_of(name, values, name in labels) for name, values in extra.items()}


class PandasTable(FrameTable):
    """A pandas frame. Its index labels the rows, and is no column."""

    def __init__(self, frame: "pd.DataFrame") -> None:
        # A Series takes 7 to 14 µs to build, which over a few columns is a fifth of a small fit.
        known = sys.modules["pandas"].__version__.startswith(_TESTED_PANDAS)
        column_at = frame._get_column_array if known else lambda position: frame.iloc[:, position]
        super().__init__(np.asarray(frame.columns).tolist(), column_at, len(frame), pandas=True)
        self._frame = frame

    def _positions(self, names: Sequence[str]) -> dict[str, int]:
        try:
            return super()._positions(names)
        except DataError:
            assert self._frame is not None
            levels = {folded("index" if level is None else str(level)) for level in self._frame.index.names}
            only_in_index = levels - set(map(folded, self.names))
            for name in names:
                if folded(name) in only_in_index:
                    raise DataError(
                        "missing_column",
                        f'"{name}" is in the index of the frame, not a column. Pass frame.reset_index().',
                    ) from None
            raise


def mapping_table(columns: Mapping[Any, Any]) -> Table:
    """A dict of columns, in which a single value stands for a column that repeats it."""
    values = list(columns.values())
    size = next((len(column) for column in values if not _is_scalar(column)), min(len(values), 1))

    def column_at(position: int) -> Any:
        column = values[position]
        if not _is_scalar(column):
            return column
        return np.broadcast_to(column, size) if isinstance(column, np.ndarray) else [column] * size

    pandas = any(type(column).__module__.startswith("pandas") for column in values if not _is_scalar(column))
    return FrameTable(columns, column_at, size, pandas=pandas)


def records_table(records: Sequence[Mapping[Any, Any]]) -> Table:
    """A list of rows, each a dict. A key that a row lacks is a missing value."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    return FrameTable(keys, lambda position: [record.get(keys[position]) for record in records], len(records))


def _is_scalar(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")
