"""The columns that `phifit predict` adds to each batch of a file's rows."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from phifit.data.days import date_text
from phifit.data.expected import check_types
from phifit.data.files.notes import ReadNotes
from phifit.data.files.stream import cut
from phifit.data.files.table import Batch, FileTable
from phifit.data.memory import already_read
from phifit.data.source import Chunk, ColumnType, Source, T, add
from phifit.design.base import Design
from phifit.design.matrix import MatrixDesign
from phifit.errors import DataError, OptionError, PhifitWarning
from phifit.inference.intervals import UNIT_WEIGHT
from phifit.inference.inverse import invert


class Request(NamedTuple):
    """`weights` is a column's name or one number for all rows."""

    interval: str | None
    level: float
    weights: str | float | None
    inverse: bool


def additions(
    result: Any, table: FileTable, request: Request, read_notes: ReadNotes
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each batch's own cells, and the columns to add. A name that the file has already gets a suffix."""
    if result.kind != "fit" and (request.interval or request.inverse):
        raise OptionError(f"--interval and --inverse need a single fit, but this is a {result.kind} model.")
    design, types = _design_of(result), types_read(result, request)
    by = [result.by] if result.kind == "groups" and result.by not in types else []
    labels = [name for name, column in types.items() if column.kind == "label"]
    weighted = [request.weights] if isinstance(request.weights, str) else []
    _remark_request(result, design, request, read_notes)
    for batch in table.batches([*types, *by, *weighted], [*labels, *by]):
        weights = _numbers(batch, weighted[0]) if weighted else request.weights
        if request.inverse:
            added = _inverted(result, design, batch, request, weights)
        else:
            with warnings.catch_warnings(record=True, action="always", category=PhifitWarning) as caught:
                added = _predicted(result, design, batch, request, weights)
            for note in dict.fromkeys(str(each.message) for each in caught):
                if note != UNIT_WEIGHT:
                    read_notes.add(note.removesuffix("."))
            _remark_ranges(result.fits[0] if result.kind == "quantiles" else result, batch, read_notes)
        taken = {name.lower() for name in batch.cells.columns}
        frame = pl.DataFrame({_free(name, taken): values for name, values in added.items()})
        yield batch.cells, frame.fill_nan(None)


def types_read(result: Any, request: Request) -> Mapping[str, ColumnType]:
    """The columns that the request reads, as the fit read them."""
    return _design_of(result).response_types if request.inverse else _design_of(result).types


def _design_of(result: Any) -> Design:
    return result.design_state if result.kind == "groups" else result.model.basis.design


def _remark_request(result: Any, design: Design, request: Request, read_notes: ReadNotes) -> None:
    if not request.inverse and tuple(design.response_types) not in ((), (design.response_name,)):
        read_notes.add(f"The predictions are of {design.response_name}")
    of_new_rows = request.interval == "prediction" or (request.inverse and request.interval is None)
    if of_new_rows and result.weighted and request.weights is None:
        read_notes.add(f"{UNIT_WEIGHT.removesuffix('.')}, with --weights")


def _remark_ranges(result: Any, batch: Batch, read_notes: ReadNotes) -> None:
    for name, (low, high) in ({} if result.kind == "groups" else result.ranges).items():
        if name in batch.types and batch.types[name].kind != "label":
            values = batch.chunk.columns[name]
            if (outside := np.flatnonzero((values < low) | (values > high))).size:
                spelt = date_text if batch.types[name].kind == "date" else "{:g}".format
                read_notes.add(
                    f'The model is extrapolated where "{name}" is outside {spelt(low)} to {spelt(high)}',
                    () if (lines := batch.chunk.lines()) is None else lines[outside],
                )


def _numbers(batch: Batch, name: str) -> np.ndarray:
    if batch.types[name].kind == "label":
        raise DataError(f'Column "{name}" holds text, where numbers are needed.')
    return batch.chunk.columns[name]


def _inputs(design: Design, batch: Batch) -> Source:
    if isinstance(design, MatrixDesign):
        matrix = np.column_stack([batch.chunk.columns[name] for name in design.inputs])
        return already_read({"X": matrix}, batch.chunk.size)
    return _BatchSource(batch)


def _predicted(result: Any, design: Design, batch: Batch, request: Request, weights: Any) -> dict[str, Any]:
    check_types(design.types, _BatchSource(batch))
    new = _inputs(design, batch)
    if request.interval is not None:
        ends = result.band(request.interval, request.level).of(new, weights)
        return dict(zip(("fit", "lower", "upper"), ends.T, strict=True))
    values = result.predict(new)
    if values.ndim == 1:
        return {"fit": values}
    names = (
        [f"q{level}" for level in result.levels]
        if result.kind == "quantiles"
        else [f"fit{k}" for k in range(values.shape[1])]
    )
    return dict(zip(names, values.T, strict=True))


def _inverted(fit: Any, design: Design, batch: Batch, request: Request, weights: Any) -> dict[str, Any]:
    for name, column in design.response_types.items():
        # A version 1 file does not say whether the response was dates.
        if column.loose:
            _numbers(batch, name)
        else:
            check_types({name: column}, _BatchSource(batch))
    found = invert(fit, design.response(batch.chunk), request.interval, request.level, weights)
    name = design.inputs[0]
    columns = {name if key == "x" else key: found[key] for key in ("x", "lower", "upper") if key in found}
    return columns | {"note": pl.Series([note or None for note in found["note"]], dtype=pl.String)}


def _free(name: str, taken: set[str]) -> str:
    while name.lower() in taken:
        name += "_phifit"
    taken.add(name.lower())
    return name


class _BatchSource(Source):
    """One batch as new data, so that errors name the file's own lines."""

    def __init__(self, batch: Batch) -> None:
        self._chunk, self.types, self.size = batch.chunk, batch.types, batch.chunk.size

    def sweep(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T] = add, width: int = 0) -> T:
        return reduce(merge, map(function, cut(self._chunk, width or 1)))

    def preview(self) -> Chunk:
        return self._chunk
