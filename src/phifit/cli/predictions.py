"""The columns that `phifit predict` adds to each batch of a file's rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from phifit.arrays import Floats
from phifit.cli.at import read_at
from phifit.cli.export import beside
from phifit.cli.messages import noting
from phifit.cli.options import PredictFlags, number_or_word
from phifit.data.days import date_text
from phifit.data.expected import check_types
from phifit.data.files.notes import ReadNotes
from phifit.data.files.table import Batch, FileTable
from phifit.data.memory import chunk_source
from phifit.data.names import folded
from phifit.data.source import ColumnType, Labels
from phifit.data.weighting import WeightRule
from phifit.errors import DataError, OptionError, quoted
from phifit.expressions.undo import Undo
from phifit.expressions.weight_rule import rule_columns, rule_values
from phifit.notes import Note, Option
from phifit.results.base import Result
from phifit.results.new_rows import undoing


class Additions(ABC):
    """What is `wanted` of a saved result, for the rows of a table. It reads the columns `types`."""

    def __init__(self, result: Result, table: FileTable, wanted: PredictFlags) -> None:
        self._result = replace(result, pandas=False) if result.pandas else result
        self._design, self._wanted, self._back = (
            result.learnt_design,
            wanted,
            wanted.back_to or bool(wanted.back),
        )
        self._level = 0.95 if wanted.level is None else wanted.level
        self._by_line, self._said = ReadNotes(), list[Note]()
        self.types = self._prepared()
        self.table = table.expecting(self.types)

    def notes(self) -> tuple[Note, ...]:
        """What the user should know of the rows so far."""
        return *self.table.notes(), *dict.fromkeys(self._said), *self._by_line.notes()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Each batch's own cells, and the new columns."""
        labels = [name for name, column in self.types.items() if column.kind == "label"]
        spread = self._spread_options()
        names = [*dict.fromkeys([*self.types, *self._spread_columns(spread)])]
        for batch in self.table.batches(names, labels):
            given = {
                option: _numbers(batch, each) if isinstance(each, str) else each
                for option, each in spread.items()
            }
            with noting(self._said):
                added = self._added(batch, given)
            yield beside(batch.cells, added)

    @abstractmethod
    def _prepared(self) -> Mapping[str, ColumnType]:
        """Settle what the flags mean for this model, and give the columns to read."""

    @abstractmethod
    def _added(self, batch: Batch, given: dict[str, Any]) -> Mapping[str, Any]: ...

    def _undo(self) -> Undo | None:
        """What undoes the left side: as asked, or else if anything does."""
        if self._back:
            return undoing(self._design, self._back)
        left = self._design.outcome
        return None if left is None or left.kind == "column" else Undo.of(left, self._design.inputs)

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


class Predictions(Additions):
    """The response at each row's inputs."""

    def _prepared(self) -> Mapping[str, ColumnType]:
        design, undo = self._design, self._undo()
        if not self._back and tuple(design.response_types) not in ((), (design.response_name,)):
            hint = (" Add ", Option("back"), f" for {undo.column}.") if undo else ()
            text = f"The predictions are of {design.response_name}."
            self._said.append(Note("transformed_response", text, *hint))
        others = undo.others if undo and self._back else ()
        return {**{name: design.response_types[name] for name in others}, **self._result.input_types}

    def _added(self, batch: Batch, given: dict[str, Any]) -> Mapping[str, Any]:
        new, result = chunk_source(chunk := batch.chunk, batch.types), self._result
        check_types(self._design.types, new)
        self._note_extrapolation(batch)
        if self._design.stacked:
            matrix = np.column_stack([chunk.columns[name] for name in self._design.inputs])
            types = {**batch.types, "X": batch.types[self._design.inputs[0]]}
            new = chunk_source(chunk._replace(columns={**chunk.columns, "X": matrix}), types)
        options: dict[str, Any] = {"unseen": self._wanted.unseen or "error", "back": self._back}
        try:
            if (kind := self._wanted.interval) is not None:
                return result.interval(new, kind, self._level, **given, **options).to_dict()
            values = result.predict(new, **options).reshape(chunk.size, len(result.outputs))
        except DataError as error:
            if error.code != "unseen_level" or any(isinstance(part, Option) for part in error.note.parts):
                raise
            hint = " To leave such rows empty, use ", Option("unseen", "nan"), "."
            raise DataError(error.code, error.note, *hint) from None
        return dict(zip(result.outputs, values.T, strict=True))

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


class Inverses(Additions):
    """The input behind each row's response, which the file has in its own units."""

    def _prepared(self) -> Mapping[str, ColumnType]:
        design, inputs = self._design, self._result.input_types
        at = read_at(self._wanted.at or [], design)
        self._at = {name: values[0] if len(values) == 1 else values for name, values in at.items()}
        self._x = next((name for name in design.inputs if name not in at), "")
        self._left = self._undo()
        known = (*design.inputs, *at) if self._left else ()
        types = {name: column for name, column in design.response_types.items() if name not in known}
        if self._wanted.recovery and self._x:
            if inputs[self._x].kind == "date":
                raise OptionError("unused_option", f'--recovery does not apply to the dates of "{self._x}".')
            types[self._x] = inputs[self._x]
        return types | {name: inputs[name] for name in self._result.group_columns}

    def _added(self, batch: Batch, given: dict[str, Any]) -> Mapping[str, Any]:
        chunk, undo, rule = batch.chunk, self._left, self._result.weight_rule
        if held := [name for name in self._at if folded(name) in map(folded, batch.cells.columns)]:
            text = f" holds {quoted(held)} for every row, whatever the file has there."
            self._said.append(Note("held_input", Option("at"), text))
        for name, column in self.types.items():
            if column.loose and column.kind != "label":  # A version 1 file does not say if these were dates.
                _numbers(batch, name)
            else:
                check_types({name: column}, chunk_source(chunk, batch.types))
        y, at = self._design.response(chunk) if undo is None else chunk.columns[undo.column], self._at
        if undo is not None:
            at = at | {
                name: chunk.columns[name] for name in undo.others if name not in (*at, *self._design.inputs)
            }
        if rule and not rule.columns.keys() <= {*self._design.types, *self._design.response_types, *at}:
            given = _by_own_rule(rule, batch, y if undo is None else undo.forward(y, chunk.columns), given)
        if keys := [_keys(chunk.columns[name]) for name in self._result.group_columns]:
            given = given | {"by": keys if len(keys) > 1 else keys[0]}
        options: dict[str, Any] = {
            "back": undo.column if undo else False,
            "extrapolate": bool(self._wanted.extrapolate),
        }
        found = self._result.inverse(y, self._wanted.interval, self._level, at=at, **given, **options)
        return dict(pair for column in found.drop("y") for pair in self._named(column, batch))

    def _named(self, column: pl.Series, batch: Batch) -> Iterator[tuple[str, Any]]:
        """Each of several fits has its name at the end of its columns'."""
        name, sign, fit = column.name.partition("_")
        if name != "x":
            yield column.name, column.cast(pl.String).replace("", None) if name == "note" else column
            return
        yield self._x + sign + fit, column
        if self._wanted.recovery:
            stated = np.where(np.isin(np.abs(x := batch.chunk.columns[self._x]), (0, np.inf)), np.nan, x)
            found = column.dt.total_microseconds() / 864e8 if column.dtype == pl.Duration else column
            yield "recovery" + sign + fit, 100 * found.to_numpy() / stated


def _keys(column: Labels | Floats) -> np.ndarray:
    return np.array([*column.levels, None], object)[column.codes] if isinstance(column, Labels) else column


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
