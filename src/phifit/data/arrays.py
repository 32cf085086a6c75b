"""X, y and the arrays that go with them, as columns and as a source."""

import datetime
import sys
from collections.abc import Mapping
from functools import partial
from string import digits
from typing import Any

import numpy as np

from phifit.data.alignment import shared_index
from phifit.data.columns import column_of, library_of, type_name
from phifit.data.days import in_days
from phifit.data.memory import Column, MemorySource
from phifit.data.source import ColumnType, Source
from phifit.data.values import DATES, DURATIONS, NUMBERS, number_type
from phifit.errors import DataError

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_TIME_TYPES = ("datetime", "timestamp", "period")
#: Roles whose values name groups, and so may be text.
_KEY_ROLES = ("cluster", "second_cluster", "by")


def is_key_role(role: str) -> bool:
    """Groups by several columns have the roles by, by2, by3 and so on."""
    return role.rstrip(digits) in _KEY_ROLES


def open_arrays(arrays: Mapping[str, Any], threads: int | None = None) -> Source:
    """Arrays of equal length in memory, by role. "X" is a matrix even if it comes as one column."""
    return MemorySource(_columns(arrays), threads=threads)


def open_columns(arrays: Mapping[str, Any], threads: int | None = None) -> tuple[Source, dict[str, Column]]:
    """The arrays, by role, as a source; and as columns that show their width and type."""
    dask = sys.modules.get("dask.base")
    if dask is not None and any(map(dask.is_dask_collection, arrays.values())):
        from phifit.data.dask.source import dask_arrays

        source, few = dask_arrays(arrays, partial(open_arrays, threads=threads or 1))
        return source, _columns(few)
    index, columns = shared_index(arrays), _columns(arrays)
    source = MemorySource(columns, threads=threads, pandas=index is not None)
    source.index = index
    return source, columns


def _columns(arrays: Mapping[str, Any]) -> dict[str, Column]:
    columns = {}
    for role, values in arrays.items():
        column = (
            column_of(role, values, True) if is_key_role(role) else array_column(role, values, role == "X")
        )
        if column.width != 1 and role not in ("X", "y"):
            raise DataError("bad_shape", f"{role} has {column.width} columns. Give one value per row.")
        columns[role] = column
    return columns


def array_column(name: str, values: Any, matrix: bool = False) -> Column:
    """`values` as a column, without a copy if they are an array of numbers.

    With `matrix`, chunks are rows × columns. Otherwise they are flat, unless there are several columns.
    """
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values):
        if matrix and values.ndim == 2:
            rows = values.tocsr()
            return Column(rows, rows.shape[0], _numbers(name, rows.data)[1], rows.shape[1])
        values = values.toarray()
    array, kind = _numbers(name, values)
    if array.ndim == 0 and matrix:
        array = array.reshape(1)
    if array.ndim not in (1, 2):
        raise DataError(
            "bad_shape", f"{name} has the shape {array.shape}. Give one value, or one row of values, per row."
        )
    if array.ndim == 1:
        return Column(array[:, None] if matrix else array, len(array), kind)
    width = array.shape[1]
    return Column(array[:, 0] if width == 1 and not matrix else array, len(array), kind, width)


def _numbers(name: str, values: Any) -> tuple[np.ndarray, ColumnType]:
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        array, column_type = _numbers(name, values.data)
        return np.where(np.ma.getmaskarray(values), np.nan, array), column_type
    # As an array, a series of times would lose its zone, or be slow to read.
    if type(values) is not np.ndarray and library_of(values) and type_name(values).startswith(_TIME_TYPES):
        times = column_of(name, values)
        return times.values[:], times.type
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(
            "bad_shape", f"The rows of {name} differ in length. Give the same number of values in each."
        ) from None
    kind = array.dtype.kind
    if kind in "fiub":
        return array, number_type(array.itemsize) if kind == "f" else NUMBERS
    if kind == "c":
        raise DataError(
            "unusable_type", f"{name} holds complex numbers. Fit the real and imaginary parts separately."
        )
    if kind in "Mm":
        return in_days(array), DURATIONS if kind == "m" else DATES
    if kind == "O" and any(issubclass(each, _TIMES) for each in set(map(type, array.flat))):
        times = column_of(name, array.ravel())
        return times.values[:].reshape(array.shape), times.type
    return _from_objects(name, array), NUMBERS


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    out = np.empty(array.shape)
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    for index, value in np.ndenumerate(array):
        try:
            out[index] = np.nan if value is None or value is absent else float(value)
        except (TypeError, ValueError):
            place = "".join(f" at row {i}" if axis == 0 else f", column {i}" for axis, i in enumerate(index))
            raise DataError(
                "stray_value",
                f'{name} holds "{value}"{place}, which is not a number. '
                "Correct it, or use a formula and a table for text and categories.",
            ) from None
    return out
