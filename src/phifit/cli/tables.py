"""The tables that `--table`, `--fitted`, `--outliers` and `--effects` write."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from phifit.arrays import Mask
from phifit.cli.export import beside
from phifit.data.files.table import FileTable
from phifit.data.source import Chunk, ColumnType, has_value
from phifit.errors import DataError, OptionError
from phifit.results.base import Result
from phifit.results.fit_set import FitSet


def values(result: Result, derived: Mapping[str, Mapping[str, Any]], level: float) -> pl.DataFrame:
    """The coefficients; and under them any derived values, with a column `kind` that says which are which."""
    try:
        tables = {"coefficient": result.columns(level), **derived}
    except OptionError:  # a kernel has slopes, and no coefficients
        if not (tables := dict(derived)):
            raise
    frames = [pl.DataFrame(dict(table)) for table in tables.values()]
    if derived:
        frames = [
            beside(frame, {"kind": [kind] * frame.height}) for kind, frame in zip(tables, frames, strict=True)
        ]
    return pl.concat(frames, how="diagonal_relaxed").fill_nan(None)


def of_each_fit(result: Result, name: str) -> pl.DataFrame:
    """What the method `name` gives. Several fits' tables are stacked, under their keys."""

    def table(fit: Any) -> dict[str, Any]:
        if not hasattr(fit, name):
            raise OptionError("unused_option", f"--{name} does not apply to a {fit.kind} model.")
        frame = getattr(fit, name)()
        return {column: frame[column].to_list() for column in frame.columns}

    own = hasattr(result, name) and getattr(result, "by", None) != "model"
    columns = result.gathered(table) if isinstance(result, FitSet) and not own else table(result)
    return pl.DataFrame(columns).fill_nan(None)


def fitted_rows(result: Result, table: FileTable, types: Mapping[str, ColumnType]) -> Iterator[pl.DataFrame]:
    """Each batch's own cells, then `fitted` and `residual`, which are empty where the row was left out.

    The batches have the file's empty rows and totals, and the fit has not. The rows that have a value are
    the same in both, so they are paired by those.
    """
    labels = [name for name, column in types.items() if column.kind == "label"]
    values = np.column_stack([result.fitted, result.residuals])
    filled = np.concatenate(table.select([*types], labels=labels).sweep(_filled))
    if filled.size != len(values):
        raise DataError("data_changed", "The file's rows are not those that were fitted. Use phifit predict.")
    endings = [f"_{output}" for output in result.outputs] if len(result.outputs) > 1 else [""]
    names, values = [name + end for name in ("fitted", "residual") for end in endings], values[filled]
    for batch in table.batches([*types], labels):
        (rows,), own = _filled(batch.chunk), np.full((batch.chunk.size, len(names)), np.nan)
        own[rows], values = np.split(values, [rows.sum()])
        yield beside(batch.cells, dict(zip(names, own.T, strict=True)))


def _filled(chunk: Chunk) -> list[Mask]:
    return [np.any([has_value(column) for column in chunk.columns.values()], axis=0)]
