"""Numeric arrays, lists and sparse matrices as columns."""

import datetime
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from phifit.data.columns import column_of, library_of
from phifit.data.days import in_days
from phifit.data.memory import Column, MemorySource
from phifit.data.source import ColumnType, Source
from phifit.data.values import DATES, DURATIONS, NUMBERS, number_type
from phifit.errors import DataError

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def open_arrays(arrays: Mapping[str, Any], threads: int | None = None) -> Source:
    """Arrays of equal length as a source. "X" is a matrix even if it comes as one column."""
    columns = {name: array_column(name, values, matrix=name == "X") for name, values in arrays.items()}
    return MemorySource(columns, threads=threads)


def array_column(name: str, values: Any, *, matrix: bool = False) -> Column:
    """`values` as a column, without a copy if they are an array of numbers.

    With `matrix`, chunks are rows × columns. Otherwise they are flat, unless there are several columns.
    """
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values):
        return _sparse_column(name, values, matrix)
    array, kind = _numbers(name, values)
    if array.ndim == 0 and matrix:
        array = array.reshape(1)
    if array.ndim not in (1, 2):
        raise DataError(f"{name} has the shape {array.shape}. Give one value, or one row of values, per row.")
    if array.ndim == 1:
        return Column(array[:, None] if matrix else array, len(array), kind)
    width = array.shape[1]
    return Column(array[:, 0] if width == 1 and not matrix else array, len(array), kind, width)


def _sparse_column(name: str, values: Any, matrix: bool) -> Column:
    if not matrix or values.ndim != 2:
        return array_column(name, values.toarray(), matrix=matrix)
    _refuse_complex(name, values.dtype)
    rows = values.tocsr()
    return Column(rows, rows.shape[0], _number_type(rows.dtype), rows.shape[1])


def _number_type(dtype: np.dtype) -> ColumnType:
    return number_type(dtype.itemsize) if dtype.kind == "f" else NUMBERS


def _numbers(name: str, values: Any) -> tuple[np.ndarray, ColumnType]:
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        array, column_type = _numbers(name, values.data)
        return np.where(np.ma.getmaskarray(values), np.nan, array), column_type
    if type(values) is not np.ndarray and _is_series_of_times(values):
        times = column_of(name, values)
        return times.values[:], times.type
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(
            f"The rows of {name} differ in length. Give the same number of values in each."
        ) from None
    kind = array.dtype.kind
    if kind in "fiub":
        return array, _number_type(array.dtype)
    _refuse_complex(name, array.dtype)
    if kind in "Mm":
        return in_days(array), DURATIONS if kind == "m" else DATES
    if kind == "O" and any(issubclass(each, _TIMES) for each in set(map(type, array.flat))):
        times = column_of(name, array.ravel())
        return times.values[:].reshape(array.shape), times.type
    return _from_objects(name, array), NUMBERS


def _is_series_of_times(values: Any) -> bool:
    """As an array, such a series would lose its zone, or be slow to read."""
    kind = values.dtype if hasattr(values, "dtype") else getattr(values, "type", "")
    return bool(library_of(values)) and str(kind).lower().startswith(("datetime", "timestamp", "period"))


def _refuse_complex(name: str, dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise DataError(f"{name} holds complex numbers. Fit the real and imaginary parts separately.")


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    out = np.empty(array.shape)
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    for index, value in np.ndenumerate(array):
        try:
            out[index] = np.nan if value is None or value is absent else float(value)
        except (TypeError, ValueError):
            place = "".join(f" at row {i}" if axis == 0 else f", column {i}" for axis, i in enumerate(index))
            raise DataError(
                f'{name} holds "{value}"{place}, which is not a number. '
                "Correct it, or use a formula and a table for text and categories."
            ) from None
    return out
