"""Opening whatever the user passed as data."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from phifit.data.columns import library_of
from phifit.data.frames import FrameTable, mapping_table, pandas_table, records_table
from phifit.data.source import Table
from phifit.errors import DataError


def is_table(data: Any) -> bool:
    """Whether `data` has named columns, as opposed to being an array or a single column."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    return isinstance(data, Table | Mapping | str | os.PathLike) or hasattr(type(data), "columns")


def open_table(data: Any) -> Table:
    """A frame, a dict of columns, a list of records, a structured array or a path, as a table.

    >>> open_table({"x": [1, 2], "y": [3, None]}).names
    ('x', 'y')
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping):
        return mapping_table(data)
    if isinstance(data, str | os.PathLike):
        return read(data)
    if isinstance(data, np.ndarray) and (fields := data.dtype.names):
        rows = data.reshape(-1)
        return FrameTable(fields, lambda position: rows[fields[position]], len(rows))
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return records_table(data)
    if is_table(data) and (table := _frame_table(data)) is not None:
        return table
    raise DataError(
        f"The data is a {type(data).__name__}, which has no named columns. Give a pandas, Polars or Arrow "
        "frame, a dict of columns or the path of a file."
    )


def _frame_table(frame: Any) -> Table | None:
    library = library_of(frame)
    if library == "pandas":
        return pandas_table(frame)
    if library == "pyarrow":
        return FrameTable(frame.schema.names, frame.column, frame.num_rows)
    if library == "polars":
        frame = frame.lazy().collect() if hasattr(frame, "collect") else frame
        return FrameTable(frame.columns, frame.to_series, frame.height)
    if hasattr(frame, "__arrow_c_stream__"):
        import polars as pl

        return _frame_table(pl.DataFrame(frame))
    return None


def read(path: str | os.PathLike[str]) -> Table:
    """A CSV or Parquet file."""
    import polars as pl

    parquet = os.fspath(path).endswith(".parquet")
    return open_table(pl.read_parquet(path) if parquet else pl.read_csv(path, infer_schema_length=None))
