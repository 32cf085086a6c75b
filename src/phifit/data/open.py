"""Opening whatever the user passed as data."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.data.columns import library_of
from phifit.data.frames import FrameTable, PandasTable, mapping_table, records_table
from phifit.data.source import Table
from phifit.errors import DataError

if TYPE_CHECKING:
    from phifit.data.files.options import ReadOptions
    from phifit.data.files.origin import Origin
    from phifit.data.files.table import FileTable


def is_table(data: Any) -> bool:
    """Whether `data` has named columns, as opposed to being an array or a single column."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    if isinstance(data, Table | Mapping | str | os.PathLike):
        return True
    return hasattr(type(data), "columns") and not type(data).__name__.endswith("Series")


def open_table(data: Any) -> Table:
    """A frame, a dict of columns, a list of records, a structured array or a path, as a table.

    Examples:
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
        "not_a_table",
        f"The data is a {type(data).__name__}, which has no named columns. Give a pandas, Polars or Arrow "
        "frame, a dict of columns or the path of a file.",
    )


def _frame_table(frame: Any) -> Table | None:
    library = library_of(frame)
    if library == "pandas":
        return PandasTable(frame)
    if type(frame).__module__.startswith("dask"):
        from phifit.data.dask.frames import DaskTable

        return DaskTable(frame)
    if library == "pyarrow":
        return FrameTable(frame.schema.names, frame.column, frame.num_rows)
    if library == "polars" and hasattr(type(frame), "collect_batches"):
        from phifit.data.files.columnar import ColumnarTable
        from phifit.data.files.pieces import lazy_piece

        return ColumnarTable([lazy_piece(frame)])
    if library == "polars":
        return FrameTable(frame.columns, frame.to_series, frame.height)
    if hasattr(frame, "__arrow_c_stream__"):
        import polars as pl

        return _frame_table(pl.DataFrame(frame))
    return None


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
) -> "FileTable":
    """Open a file, a glob, a folder of Parquet files, or "-" for standard input, to pass as data.

    A path can be passed as data directly. This is for the options, each of which is otherwise worked
    out from the file: a workbook's `sheet`, by name or number from 1; the `separator` between cells;
    the `decimal` mark, "." or ","; the order of `dates`, "dmy", "mdy" or "ymd"; the `encoding`; and the
    line of the `header` with the column names, or 0 if there is none.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "run.csv")).write_text("day;mass\\n03/04/2020;1,234\\n")
        ...     read(path, decimal=",", dates="dmy").kinds()
        {'day': 'date', 'mass': 'number'}
    """
    from phifit.data.files.options import ReadOptions
    from phifit.data.files.origin import find_origins

    options = ReadOptions(sheet, separator, decimal, dates, encoding, header)
    return table_of(find_origins(path), options)


def table_of(origins: Sequence["Origin"], options: "ReadOptions") -> "FileTable":
    """Files that continue each other."""
    textual = {origin.format in ("text", "sheet"): origin for origin in origins}
    if len(textual) > 1:
        raise DataError(
            "mixed_formats",
            f"{textual[False].name} is {textual[False].format}, but {textual[True].name} is not, or is "
            "damaged. Give files of one kind.",
        )
    if any(origin.format == "sheet" for origin in origins):
        from phifit.data.files.workbook.table import workbook_table

        return workbook_table(origins, options)
    if True in textual:
        from phifit.data.files.options import TEXT_OPTIONS
        from phifit.data.files.text.file import TextFile
        from phifit.data.files.text.table import TextTable

        options.allow_only(TEXT_OPTIONS, "a text file")
        return TextTable([TextFile(origin, options) for origin in origins])
    from phifit.data.files.columnar import ColumnarTable
    from phifit.data.files.pieces import file_piece

    options.allow_only((), f"a file in the {origins[0].format} format")
    return ColumnarTable([file_piece(origin) for origin in origins])
