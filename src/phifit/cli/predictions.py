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
from phifit.data.names import folded
from phifit.data.weighting import WeightRule
from phifit.errors import DataError, PhifitWarning
from phifit.expressions.weight_rule import rule_columns, rule_values
from phifit.notes import Note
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
        spread = self._spread_options()
        names = [*dict.fromkeys([*self._types, *self._spread_columns(spread)])]
        for batch in self.table.batches(names, labels):
            given = {
                option: _numbers(batch, each) if isinstance(each, str) else each
                for option, each in spread.items()
            }
            with warnings.catch_warnings(record=True, action="always", category=PhifitWarning) as caught:
                added = (self._inverted if self._wanted.inverse else self._predicted)(batch, given)
            self._said += [each.message.note for each in caught if isinstance(each.message, PhifitWarning)]
            taken = {name.lower() for name in batch.cells.columns}
            frame = pl.DataFrame({_free(name, taken): values for name, values in added.items()}).fill_nan(
                None
            )
            yield batch.cells.hstack(frame) if batch.cells.width else frame

    def _spread_options(self) -> dict[str, float | str]:
        """The flags that say how the new readings scatter."""
        flags = {"weights": self._wanted.weights, "sigma": self._wanted.sigma}
        return {option: number_or_word(text) for option, text in flags.items() if text is not None}

    def _spread_columns(self, given: dict[str, float | str]) -> list[str]:
        """The file's columns that those flags read, or else the model's own rule."""
        held, rule = set(map(folded, self.table.names)), self._result.weight_rule
        if texts := [text for text in given.values() if isinstance(text, str)]:
            return texts
        wanted = self._wanted.interval == "prediction" or self._wanted.inverse
        return (
            [name for name in rule.columns if folded(name) in held] if rule and rule.text and wanted else []
        )

    def _predicted(self, batch: Batch, given: dict[str, Any]) -> dict[str, Any]:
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
            names, values = ("fit", "lower", "upper"), band.of(new, **given)
        return dict(zip(names, values.reshape(chunk.size, len(names)).T, strict=True))

    def _inverted(self, batch: Batch, given: dict[str, Any]) -> dict[str, Any]:
        for name, column in self._types.items():
            if column.loose:  # A version 1 file does not say whether the response was dates.
                _numbers(batch, name)
            else:
                check_types({name: column}, chunk_source(batch.chunk, batch.types))
        y = self._design.response(batch.chunk)
        rule = self._result.weight_rule
        if rule and not rule.columns.keys() <= {*self._design.types, *self._types}:
            given = _by_own_rule(rule, batch, y, given)
        found = self._result.inverse_columns(y, self._wanted.interval, self._level, **given)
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


def _by_own_rule(rule: WeightRule, batch: Batch, y: Floats, given: dict[str, Any]) -> dict[str, Any]:
    """The readings' weights or sigma from the file's own columns, unless the flags give them."""
    per_row = any(isinstance(values, np.ndarray) for values in given.values())
    if per_row or rule.option in given or not rule.columns.keys() <= batch.types.keys():
        return given
    return given | {rule.option: rule_values(rule, rule_columns(rule, batch.chunk), y)}


def _numbers(batch: Batch, name: str) -> Floats:
    if batch.types[name].kind == "label":
        raise DataError("type_mismatch", f'Column "{name}" holds text, where numbers are needed.')
    return batch.chunk.columns[name]


def _free(name: str, taken: set[str]) -> str:
    while name.lower() in taken:
        name += "_phifit"
    taken.add(name.lower())
    return name
