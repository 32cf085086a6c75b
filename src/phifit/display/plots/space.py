"""A model's inputs as pictures hold them: a matrix with a column for each, and a code for each category."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from phifit.arrays import Floats, dense
from phifit.bases.categorical import Category, as_labels
from phifit.data.memory import already_read
from phifit.data.source import Chunk, Labels
from phifit.design.base import Design
from phifit.errors import OptionError, suggestion

#: The levels of a category that colours can tell apart.
COLOURED_LEVELS = 8
#: The ratio of the largest dose to the least from which a dose response has a logarithmic axis.
DOSE_RATIO = 20


class Input(NamedTuple):
    name: str
    kind: Literal["number", "date", "duration", "label"]
    levels: tuple[str, ...] = ()
    wavelength: float = np.inf
    #: If the model is a function of its logarithm, the ratio of its ends from which its axis shows that.
    log_ratio: float = np.inf


@dataclass(frozen=True)
class Space:
    """`stacked` inputs are the columns of one matrix, "X"; the others are named columns."""

    inputs: tuple[Input, ...]
    stacked: bool = False

    @classmethod
    def of(cls, design: Design) -> "Space":
        # A number that also serves as a category has a prediction at its levels only.
        kinds, levels = design.types.items(), design.levels
        logarithmic = filter(design.is_logarithmic, [] if design.stacked else design.types)
        ratios = dict.fromkeys(logarithmic, 1 if design.linear else DOSE_RATIO)
        inputs = tuple(
            Input(name, column.kind, levels.get(name, ()), design.wavelength(name), ratios.get(name, np.inf))
            for name, column in kinds
        )
        return cls(inputs, stacked=design.stacked)

    @cached_property
    def names(self) -> list[str]:
        return [one.name for one in self.inputs]

    @property
    def is_curves(self) -> bool:
        """Whether one curve, or one for each colour, covers it, so that no input is held."""
        coloured = any(0 < len(one.levels) <= COLOURED_LEVELS for one in self.inputs)
        return len(self.inputs) == 1 or (len(self.inputs) == 2 and coloured)

    def position(self, name: str) -> int:
        if name not in self.names:
            raise OptionError(
                "unknown_input",
                f'The model has no input "{name}". {suggestion(str(name), self.names, "inputs")}',
            )
        return self.names.index(name)

    def columns(self, chunk: Chunk, limit: int | None = None) -> list[Any]:
        """The chunk's first `limit` inputs."""
        if self.stacked:
            matrix = chunk.columns["X"][:, :limit]
            return list(dense(matrix).T)
        return [
            Category(one.levels).codes(as_labels(chunk.columns[one.name]))
            if one.levels
            else chunk.columns[one.name]
            for one in self.inputs[:limit]
        ]

    def matrix(self, chunk: Chunk) -> Floats:
        return np.array(self.columns(chunk), float).reshape(len(self.inputs), chunk.size).T

    def new(self, matrix: Floats) -> Any:
        """The rows of `matrix` in the form that `predict` takes."""
        if self.stacked:
            return already_read({"X": matrix}, len(matrix))
        columns = {one.name: _decoded(one, values) for one, values in zip(self.inputs, matrix.T, strict=True)}
        return already_read(columns, len(matrix))


def _decoded(column: Input, values: Floats) -> Floats | Labels:
    if column.kind == "label":
        return Labels(values.astype(np.int32), column.levels)
    return np.array(column.levels, float)[values.astype(int)] if column.levels else values
