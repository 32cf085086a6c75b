"""A model's inputs as pictures hold them: a matrix with a column for each, and a code for each category."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.days import as_dates
from phifit.data.source import Chunk
from phifit.errors import OptionError, suggestion
from phifit.features.categorical import Category, as_labels
from phifit.features.matrix import MatrixDesign


class Input(NamedTuple):
    name: str
    kind: Literal["number", "date", "label"]
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Space:
    """`stacked` inputs are the columns of one matrix, "X"; the others are named columns."""

    inputs: tuple[Input, ...]
    stacked: bool = False

    @classmethod
    def of(cls, design: Any) -> "Space":
        if isinstance(design, MatrixDesign):
            kind: Literal["number", "date"] = "date" if design.notes else "number"
            return cls(tuple(Input(name, kind) for name in design.inputs), stacked=True)
        # A number that also serves as a category has a prediction at its levels only.
        kinds, levels = design.types.items(), design.levels
        return cls(tuple(Input(name, column.kind, levels.get(name, ())) for name, column in kinds))

    @cached_property
    def names(self) -> list[str]:
        return [one.name for one in self.inputs]

    def position(self, name: str) -> int:
        if name not in self.names:
            raise OptionError(
                f'The model has no input "{name}". {suggestion(str(name), self.names, "inputs")}'
            )
        return self.names.index(name)

    def columns(self, chunk: Chunk, limit: int | None = None) -> list[Any]:
        """The chunk's first `limit` inputs."""
        if self.stacked:
            matrix = chunk.columns["X"][:, :limit]
            return list((matrix if isinstance(matrix, np.ndarray) else matrix.toarray()).T)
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
            return matrix
        columns = {one.name: _decoded(one, values) for one, values in zip(self.inputs, matrix.T, strict=True)}
        return columns or {"row": np.arange(len(matrix))}


def _decoded(column: Input, values: Floats) -> Any:
    if not column.levels:
        return as_dates(values) if column.kind == "date" else values
    return np.array(column.levels, object if column.kind == "label" else float)[values.astype(int)]
