"""The design of a fit to arrays: the columns of X, as they are."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.data.matrices import open_columns
from phifit.data.source import Chunk, Source
from phifit.errors import DataError
from phifit.features.design import Columns, SparseRows, Term, input_rounding


@dataclass(frozen=True)
class MatrixDesign:
    """Reads the matrix "X" and the response "y". A lone column is named `x`; several are `x0`, `x1`, ..."""

    names: tuple[str, ...]
    intercept: bool
    dense_width: int
    precision: float = EPS
    notes: tuple[str, ...] = ()
    response_name = "y"
    to_user = None

    @staticmethod
    @lru_cache(maxsize=64)
    def of(
        width: int, intercept: bool, precision: float = EPS, per_row: int | None = None, dates: bool = False
    ) -> "MatrixDesign":
        """The design for `width` columns, of which a row of a sparse X stores about `per_row`."""
        inputs = ("x",) if width == 1 else tuple(f"x{j}" for j in range(width))
        notes = ("X holds dates, counted in days since 1970-01-01 (UTC).",) if dates else ()
        names = ("Intercept", *inputs) if intercept else inputs
        rounding = precision and input_rounding(precision)
        return MatrixDesign(names, intercept, width if per_row is None else per_row, rounding, notes)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.names[self.intercept :]

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(Term(name, j, j + 1) for j, name in enumerate(self.inputs, self.intercept))

    def uncentred(self) -> "MatrixDesign":
        return self

    def response(self, chunk: Chunk) -> Floats:
        return chunk.columns["y"]

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        matrix, first = chunk.columns["X"], int(self.intercept)
        if isinstance(matrix, np.ndarray):
            return Columns([(first, matrix)])
        columns = (matrix.indices + first).astype(np.int32, copy=False)
        return Columns([], SparseRows(matrix.indptr.astype(np.int64), columns, np.array(matrix.data)))

    def open(self, new: Any) -> Source:
        """`new` is rows × columns. With several columns, a flat array is one row."""
        width = len(self.inputs)
        source, columns = open_columns({"X": new})
        if columns["X"].width == 1 and source.size == width != 1 and np.ndim(new) == 1:
            source, columns = open_columns({"X": columns["X"].values.T})
        if columns["X"].width != width:
            raise DataError(f"X has {columns['X'].width} columns, but the model was fitted to {width}.")
        return source
