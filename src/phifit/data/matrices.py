"""X, y and the arrays that go with them, as a source."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from phifit.data.alignment import shared_index
from phifit.data.arrays import array_column
from phifit.data.columns import column_of
from phifit.data.memory import Column, MemorySource
from phifit.data.source import Source
from phifit.errors import DataError

#: Roles whose values name groups, and so may be text.
KEY_ROLES = ("cluster", "by")


def open_columns(arrays: Mapping[str, Any], threads: int | None = None) -> tuple[Source, dict[str, Column]]:
    """The arrays, by role, as a source; and as columns that show their width and type."""
    dask = sys.modules.get("dask.base")
    if dask is not None and any(map(dask.is_dask_collection, arrays.values())):
        from phifit.data.dask.source import dask_arrays

        source, few = dask_arrays(arrays, partial(_in_memory, threads or 1))
        return source, _columns(few)
    index, columns = shared_index(arrays), _columns(arrays)
    source = MemorySource(columns, threads=threads, pandas=index is not None)
    source.index = index
    return source, columns


def _in_memory(threads: int, arrays: Mapping[str, Any]) -> Source:
    return MemorySource(_columns(arrays), threads=threads)


def _columns(arrays: Mapping[str, Any]) -> dict[str, Column]:
    columns = {}
    for role, values in arrays.items():
        key = role in KEY_ROLES
        columns[role] = (
            column_of(role, values, label=True) if key else array_column(role, values, matrix=role == "X")
        )
        if columns[role].width != 1 and role not in ("X", "y"):
            raise DataError(f"{role} has {columns[role].width} columns. Give one value per row.")
    return columns
