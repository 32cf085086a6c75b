"""One column, from whatever holds it. A library is imported only if the column is one of its own."""

from collections.abc import Mapping, Set
from operator import methodcaller
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.days import in_days
from phifit.data.joining import joined
from phifit.data.labels import coded, respelt
from phifit.data.memory import Column, Converted
from phifit.data.source import ColumnType, Labels
from phifit.data.values import (
    BOOLEANS,
    DATES,
    DURATIONS,
    IDENTIFIERS,
    NUMBERS,
    ZONED_DATES,
    categorical_column,
    identifiers,
    in_zone,
    number_type,
    numpy_column,
    object_column,
    spelt_column,
    text_column,
    unusable,
)
from phifit.errors import DataError
from phifit.forks import polars_works

#: Rows below which Python's own dictionary codes text faster than a call into Polars starts.
_FEW_ROWS = 2000
#: Rows of text from which it pays to look at the first ones before coding all.
_MANY_ROWS = 200_000
_TEXT_TYPES = ("str", "large_str", "object", "<u")


def library_of(value: Any) -> str:
    """The frame library whose class `value` has or inherits, or else ""."""
    for kind in type(value).__mro__:
        if (library := kind.__module__.partition(".")[0]) in _READERS:
            return library
    return ""


def column_of(name: str, values: Any, label: bool = False, expected: ColumnType | None = None) -> Column:
    """A series, array or sequence as a column. `label` says that it is wanted as categories.

    `expected` is how a fit read this column, which settles what its text means.

    >>> column_of("g", ["b", None, "NA"]).values
    Labels(codes=array([ 0, -1,  1], dtype=int32), levels=('b', 'NA'))
    """
    if expected is not None and (expected.kind == "date" or expected.percent) and _holds_text(values):
        labels = column_of(name, values, label=True).values
        if isinstance(labels, Labels) and labels.levels:
            return spelt_column(name, labels, expected)
    many = getattr(values, "shape", ())[:1] >= (_MANY_ROWS,)
    if many and not label and type_name(values).startswith(_TEXT_TYPES):
        head = column_of(name, values[: IDENTIFIERS + IDENTIFIERS // 4]).values
        if isinstance(head, Labels) and len(head.levels) > IDENTIFIERS:
            raise identifiers(name)
    if type(values) is np.ndarray and values.ndim == 1:
        return numpy_column(name, values, label)
    if isinstance(values, list | tuple | range):
        return object_column(name, values, label)
    if (library := library_of(values)) and not hasattr(values, "columns"):
        return _READERS[library](name, values, label)
    if isinstance(values, Mapping | Set) or not hasattr(values, "__len__"):
        raise DataError(
            "bad_shape", f'Column "{name}" is a {type(values).__name__}. Give a list or an array of values.'
        )
    array = np.asanyarray(values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise DataError("bad_shape", f'Column "{name}" has shape {array.shape}. Give one value per row.')
    if isinstance(array, np.ma.MaskedArray):
        return object_column(name, array.ravel().tolist(), label)
    return numpy_column(name, np.asarray(array).reshape(-1), label)


def _holds_text(values: Any) -> bool:
    if isinstance(values, list | tuple) or type_name(values) == "object":
        return any(issubclass(kind, str) for kind in set(map(type, values)))
    return type_name(values).startswith(_TEXT_TYPES)


def type_name(values: Any) -> str:
    """What any library calls the type of its array or series, in lower case."""
    return str(values.dtype if hasattr(values, "dtype") else getattr(values, "type", "")).lower()


def _pandas_column(name: str, values: Any, label: bool) -> Column:
    import pandas as pd

    array = values.array if isinstance(values, pd.Series | pd.Index) else values
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return categorical_column(array.codes, list(np.asarray(dtype.categories)))
    if isinstance(dtype, pd.StringDtype):
        codes, levels = array.factorize()
        return text_column(name, Labels(codes, tuple(levels.tolist())), label)
    if isinstance(dtype, pd.ArrowDtype):
        return _arrow_column(name, array.__arrow_array__(), label)
    if isinstance(dtype, pd.PeriodDtype):
        array = array.to_timestamp()
    elif isinstance(dtype, pd.DatetimeTZDtype):
        return in_zone(numpy_column(name, np.asarray(array.tz_convert(None)), label), True)
    elif dtype.kind in "fiub" and not isinstance(array, pd.arrays.NumpyExtensionArray):
        size = getattr(dtype, "itemsize", 8) if dtype.kind == "f" else 8
        if label and size < 8:
            return numpy_column(name, array.to_numpy(f"f{size}", na_value=np.nan), label)
        if label:
            return object_column(name, array.tolist(), label)
        floats = Converted(array, methodcaller("to_numpy", np.float64, na_value=np.nan))
        return Column(floats, len(array), BOOLEANS if dtype.kind == "b" else number_type(size))
    return numpy_column(name, np.asarray(array), label)


def _polars_column(name: str, series: Any, label: bool) -> Column:
    import polars as pl

    dtype = series.dtype
    if isinstance(dtype, pl.Enum):
        return categorical_column(_polars_codes(series), dtype.categories.to_list())
    if isinstance(dtype, pl.String):
        return text_column(name, polars_labels(series), label)
    if isinstance(dtype, pl.Categorical):
        return text_column(name, polars_labels(series.cast(pl.String)), True)
    if isinstance(dtype, pl.Object | pl.Binary):
        return object_column(name, series.to_list(), label)
    if dtype.is_nested():
        raise unusable(name, dtype)
    if isinstance(dtype, pl.Time):
        series = series.to_physical().cast(pl.Duration("ns"))
    zoned = isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
    if label and not isinstance(dtype, pl.Float64):
        if dtype in (pl.Int128, pl.UInt128) or (series.has_nulls() and not dtype.is_float()):
            return object_column(name, series.to_list(), label)
        return in_zone(numpy_column(name, series.to_numpy(), label), zoned)
    pieces = series.get_chunks() if series.n_chunks() > 1 else [series]
    if isinstance(dtype, pl.Float64 | pl.Int64) and not series.has_nulls():
        return Column(joined([piece.to_numpy() for piece in pieces]), len(series), NUMBERS)
    values = joined([Converted(piece, _polars_floats) for piece in pieces])
    if dtype.is_temporal():
        kind = ZONED_DATES if zoned else DATES if isinstance(dtype, pl.Date | pl.Datetime) else DURATIONS
    else:
        kind = (
            BOOLEANS if dtype == pl.Boolean else number_type({"Float32": 4, "Float16": 2}.get(str(dtype), 8))
        )
    return Column(values, len(series), kind)


def polars_labels(series: Any) -> Labels:
    """A Polars series of text, coded."""
    import polars as pl

    if len(series) <= _FEW_ROWS or not polars_works():
        return respelt(*coded(series.to_list()))
    levels = series.unique().drop_nulls().sort()
    return Labels(_polars_codes(series.cast(pl.Enum(levels))), tuple(levels.to_list()))


def _polars_codes(series: Any) -> Ints:
    import polars as pl

    return series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


def _polars_floats(series: Any) -> Floats:
    if series.dtype.is_temporal():
        return in_days(series.to_numpy())
    if series.dtype.is_decimal():  # through text, which rounds once
        series = series.cast(str)
    return series.cast(float).to_numpy()


def _arrow_column(name: str, array: Any, label: bool) -> Column:
    import pyarrow as pa

    kind, types = array.type, pa.types
    array = array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
    if types.is_dictionary(kind):
        return categorical_column(*_arrow_codes(array), ordered=kind.ordered)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        codes, levels = _arrow_codes(array.dictionary_encode())
        return text_column(name, Labels(codes, tuple(levels)), label)
    dated = types.is_timestamp(kind) or types.is_date(kind)
    zoned = types.is_timestamp(kind) and kind.tz is not None
    whole = types.is_integer(kind) and not (label and array.null_count)
    if not (dated or whole or types.is_duration(kind) or types.is_floating(kind)):
        return object_column(name, array.to_pylist(), label)
    if label and not types.is_float64(kind):
        return in_zone(numpy_column(name, array.to_numpy(), label), zoned)
    pieces = [
        Converted(p, _arrow_floats, pa.Array.take)
        if types.is_temporal(kind) or p.null_count
        else p.to_numpy()
        for p in array.chunks
    ]
    values = joined(pieces or [np.empty(0)])
    if types.is_temporal(kind):
        return Column(values, len(array), ZONED_DATES if zoned else DATES if dated else DURATIONS)
    return Column(values, len(array), number_type(kind.byte_width) if types.is_floating(kind) else NUMBERS)


def _arrow_codes(array: Any) -> tuple[Ints, list[Any]]:
    whole = array.unify_dictionaries().combine_chunks()
    return whole.indices.cast("int32").fill_null(-1).to_numpy(), whole.dictionary.to_pylist()


def _arrow_floats(array: Any) -> Floats:
    values = array.to_numpy(zero_copy_only=False)
    return in_days(values) if values.dtype.kind in "Mm" else values


_READERS = {"pandas": _pandas_column, "polars": _polars_column, "pyarrow": _arrow_column}
