"""The design of a fit to arrays: the columns of X, as they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.bases.powers import Shifted
from phifit.data.arrays import open_columns
from phifit.data.columns import library_of
from phifit.data.expected import check_types
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, ColumnType, Source
from phifit.data.values import NUMBERS
from phifit.design.base import Columns, Design, SparseRows, Term, input_rounding
from phifit.design.products import Product
from phifit.errors import DataError
from phifit.expressions.syntax import Node
from phifit.notes import Note


@dataclass(frozen=True)
class MatrixDesign(Design):
    """Reads the matrix "X" and the response "y". A lone column is named `x`; several are `x0`, `x1`, ..."""

    names: tuple[str, ...]
    intercept: bool
    dense_width: int
    precision: float = EPS
    x_type: ColumnType = NUMBERS
    y_type: ColumnType = NUMBERS
    stacked, response_name, outcome, families, to_user = True, "y", None, (), None

    @staticmethod
    @lru_cache(maxsize=64)
    def of(
        width: int,
        intercept: bool,
        precision: float = EPS,
        per_row: int | None = None,
        x_type: ColumnType = NUMBERS,
        y_type: ColumnType = NUMBERS,
    ) -> "MatrixDesign":
        """The design for `width` columns, of which a row of a sparse X stores about `per_row`."""
        inputs = ("x",) if width == 1 else tuple(f"x{j}" for j in range(width))
        names = ("Intercept", *inputs) if intercept else inputs
        rounding = precision and input_rounding(precision)
        return MatrixDesign(names, intercept, width if per_row is None else per_row, rounding, x_type, y_type)

    @cached_property
    def types(self) -> Mapping[str, ColumnType]:  # type: ignore[override]
        return dict.fromkeys(self.names[self.intercept :], self.x_type)

    @cached_property
    def response_types(self) -> Mapping[str, ColumnType]:  # type: ignore[override]
        return {"y": self.y_type}

    @cached_property
    def notes(self) -> tuple[Note, ...]:  # type: ignore[override]
        dated = self.x_type.kind == "date"
        return (Note("dates_in_days", "X holds dates, counted in days since 1970-01-01 (UTC)."),) * dated

    @cached_property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        return tuple(Term(name, j, j + 1) for j, name in enumerate(self.inputs, self.intercept))

    @cached_property
    def variables(self) -> tuple[Node, ...]:  # type: ignore[override]
        return tuple(Node("column", name) for name in self.inputs)

    @cached_property
    def products(self) -> tuple[Product, ...]:  # type: ignore[override]
        return tuple(Product((Shifted(number),)) for number in range(len(self.inputs)))

    def response(self, chunk: Chunk) -> Floats:
        return chunk.columns["y"]

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        matrix, first = chunk.columns["X"], int(self.intercept)
        if isinstance(matrix, np.ndarray):
            return Columns([(first, matrix)])
        if not fitting and self.dense_width == len(self.names) - first:
            # A fit to dense columns shifted them, which only dense columns can follow.
            return Columns([(first, matrix.toarray())])
        columns = (matrix.indices + first).astype(np.int32, copy=False)
        return Columns([], SparseRows(matrix.indptr.astype(np.int64), columns, np.array(matrix.data)))

    def open(self, new: Any) -> Source:
        """`new` is rows × columns. With several columns, a flat array is one row."""
        if isinstance(new, Source):
            return new
        if library_of(new) in ("polars", "pyarrow") and is_table(new):
            # As one array, their dates and durations would be counts of some unit.
            table = open_table(new)
            check_types(dict.fromkeys(table.names, self.x_type), table.select(table.names))
        width = len(self.inputs)
        source, columns = open_columns({"X": new})
        matrix = columns["X"]
        one_row = matrix.width == 1 and source.size == width != 1 and np.ndim(new) == 1
        if matrix.width != width and not one_row:
            raise DataError(
                "wrong_width", f"X has {matrix.width} columns, but the model was fitted to {width}."
            )
        check_types({"X": self.x_type}, source)
        return open_columns({"X": matrix.values.T})[0] if one_row else source
