"""The columns that `phifit predict` adds to each batch of a file's rows."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from phifit.arrays import Floats
from phifit.cli.options import PredictFlags, number_or_word
from phifit.data.days import date_text
from phifit.data.expected import check_types
from phifit.data.files.notes import ReadNotes
from phifit.data.files.table import Batch, FileTable
from phifit.data.memory import chunk_source
from phifit.errors import DataError, PhifitWarning
from phifit.notes import Note, Option
from phifit.results.base import Result


class Additions:
    """What is `wanted` of a saved result, for the rows of a table."""

    def __init__(self, result: Result, table: FileTable, wanted: PredictFlags) -> None:
        self._result, self._design, self._wanted = result, result.learnt_design, wanted
        self._level = 0.95 if wanted.level is None else wanted.level
        self._types = self._design.response_types if wanted.inverse else result.input_types
        self.table, self._by_line, self._said = table.expecting(self._types), ReadNotes(), list[Note]()
        response = self._design.response_name
        if not wanted.inverse and tuple(self._design.response_types) not in ((), (response,)):
            self._said.append(Note("transformed_response", f"The predictions are of {response}."))

    def notes(self) -> tuple[Note, ...]:
        """What the user should know of the rows so far."""
        return *self.table.notes(), *dict.fromkeys(self._said), *self._by_line.notes()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Each batch's own cells, and the new columns. A name that the file has already gets a suffix."""
        labels = [name for name, column in self._types.items() if column.kind == "label"]
        given = None if self._wanted.weights is None else number_or_word(self._wanted.weights)
        names = [*self._types, given] if isinstance(given, str) else [*self._types]
        for batch in self.table.batches(names, labels):
            weights = _numbers(batch, given) if isinstance(given, str) else given
            with warnings.catch_warnings(record=True, action="always", category=PhifitWarning) as caught:
                added = (self._inverted if self._wanted.inverse else self._predicted)(batch, weights)
            for note in (each.message.note for each in caught if isinstance(each.message, PhifitWarning)):
                advice = (" Use ", Option("weights"), ".") if note.code == "unit_weight" else ()
                self._said.append(Note(note.code, note, *advice))
            taken = {name.lower() for name in batch.cells.columns}
            frame = pl.DataFrame({_free(name, taken): values for name, values in added.items()}).fill_nan(
                None
            )
            yield batch.cells.hstack(frame) if batch.cells.width else frame

    def _predicted(self, batch: Batch, weights: Floats | float | None) -> dict[str, Any]:
        new = chunk_source(chunk := batch.chunk, batch.types)
        check_types(self._design.types, new)
        self._note_extrapolation(batch)
        if self._design.stacked:
            matrix = np.column_stack([chunk.columns[name] for name in self._design.inputs])
            types = {**batch.types, "X": batch.types[self._design.inputs[0]]}
            new = chunk_source(chunk._replace(columns={**chunk.columns, "X": matrix}), types)
        if self._wanted.interval is None:
            names, values = self._result.outputs, self._result.predict(new)
        else:
            band = self._result.band(self._wanted.interval, self._level)
            names, values = ("fit", "lower", "upper"), band.of(new, weights)
        return dict(zip(names, values.reshape(chunk.size, len(names)).T, strict=True))

    def _inverted(self, batch: Batch, weights: Floats | float | None) -> dict[str, Any]:
        for name, column in self._types.items():
            if column.loose:  # A version 1 file does not say whether the response was dates.
                _numbers(batch, name)
            else:
                check_types({name: column}, chunk_source(batch.chunk, batch.types))
        y = self._design.response(batch.chunk)
        found = self._result.inverse_columns(y, self._wanted.interval, self._level, weights)
        names = {"x": self._design.inputs[0], "lower": "lower", "upper": "upper"}
        columns = {name: found[key] for key, name in names.items() if key in found}
        return columns | {"note": pl.Series([note or None for note in found["note"]], dtype=pl.String)}

    def _note_extrapolation(self, batch: Batch) -> None:
        for name, (low, high) in self._result.ranges.items():
            if name in batch.types and batch.types[name].kind != "label":
                values, lines = batch.chunk.columns[name], batch.chunk.lines()
                if (outside := np.flatnonzero((values < low) | (values > high))).size:
                    spelt = date_text if batch.types[name].kind == "date" else "{:g}".format
                    text = (
                        f'The model is extrapolated where "{name}" is outside {spelt(low)} to {spelt(high)}'
                    )
                    self._by_line.add("extrapolated", text, () if lines is None else lines[outside])


def _numbers(batch: Batch, name: str) -> Floats:
    if batch.types[name].kind == "label":
        raise DataError("type_mismatch", f'Column "{name}" holds text, where numbers are needed.')
    return batch.chunk.columns[name]


def _free(name: str, taken: set[str]) -> str:
    while name.lower() in taken:
        name += "_phifit"
    taken.add(name.lower())
    return name
