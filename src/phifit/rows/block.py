"""A block: some rows of [Φ | y] in the working basis, and the products that solvers need of them."""

from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled import gram, tiles
from phifit.compiled.hashing import uniform
from phifit.data.source import Chunk
from phifit.design.base import Design
from phifit.errors import DataError
from phifit.rows.sample import Matrix, Sample

#: On blocks this long and narrow, a kernel beats BLAS and its temporaries by enough to be worth compiling.
FUSED_ROWS, FUSED_COLUMNS = 10_000, 32
#: Rows from which taking sparse entries four at a time is worth its compilation.
FOURS_ROWS = 5000
#: Columns up to which a dense product is as quick as a sparse one.
DENSE_WIDTH = 40

_POSITION = itemgetter(4)
_FLOAT = np.dtype(np.float64)
_NO_WEIGHTS = np.empty(0)


def vector(values: Floats) -> Floats:
    """`values` as the one type that kernels are compiled for: contiguous, writable float64."""
    flags = values.flags
    return values if flags.carray and values.dtype == np.float64 else np.array(values, np.float64, order="C")


class Block:
    """The working basis is the design's, less `centre[0]` and times `centre[1]`.

    y is the response less the design's `offset`, if any. It is shifted but not scaled, so residuals are in
    the user's units. `weights` and `counts` are None where all are one. A block for prediction has no y.
    Methods that speak of one y use the first.
    """

    def __init__(
        self,
        chunk: Chunk,
        design: Design,
        centre: Floats,
        *,
        fitting: bool,
        weights: Floats | None = None,
        counts: Floats | None = None,
    ) -> None:
        self.chunk, self.design, self.centre, self.size = chunk, design, centre, chunk.size
        self.weights = None if weights is None else vector(weights)
        self.counts = None if counts is None else vector(counts)
        self.width = len(design.names)
        columns = design.columns(chunk, fitting=fitting)
        self.sparse, self.missing, self.offset = columns.sparse, columns.missing, columns.offset
        pieces, self.codes = columns.dense, columns.codes
        if fitting:
            y = design.response(chunk)
            pieces = [*pieces, (self.width, y if self.offset is None else y - self.offset)]
        #: The dense columns with their positions. The kernels read them by address, so they are held here.
        self.pieces = [(at, part if part.flags.aligned else part.copy()) for at, part in pieces]
        table = [tiles.ONES] if design.intercept else []
        table += sorted([tiles.panel(part, at) for at, part in self.pieces], key=_POSITION)
        self.panels = np.array(table, np.int64).reshape(-1, 5)
        self.full_width = centre.shape[1] if fitting else self.width
        #: The position in [Φ | y] of each column of a tile.
        self.dense_at: Ints = (
            np.arange(self.full_width)
            if self.sparse is None
            else np.array([at + j for *_, count, at in table for j in range(count)], np.int64)
        )
        if not self._fits(table):
            raise DataError(
                "data_changed",
                "The data's shape or type has changed since it was opened, or a sparse matrix has entries "
                "outside its shape. Fit again, or fit a copy of data that you mean to change.",
            )

    def _fits(self, table: list[tuple[int, int, int, int, int]]) -> bool:
        """Whether the arrays have the extent that kernels, which check no bounds, will take for granted."""
        size, end = self.size, 0
        for _, _, _, count, at in table:
            if at < end or (at > end and self.sparse is None):
                return False
            end = at + count
        for _, part in self.pieces:
            if part.dtype != _FLOAT or part.ndim > 2 or len(part) != size:
                return False
        for values in self.weights, self.counts:
            if values is not None and values.shape != (size,):
                return False
        if self.sparse is None:
            return end == self.full_width
        starts, columns, entries = self.sparse
        whole = len(starts) == size + 1 and starts[-1] <= len(columns) == len(entries)
        return whole and end <= self.full_width and columns.view(np.uint32).max(initial=0) < self.width

    def __reduce__(self) -> Any:
        raise TypeError("A block holds addresses in this process, so it cannot be copied or pickled.")

    def reweighted(self, weights: Floats | None, counts: Floats | None) -> "Block":
        """The same rows with other weights and counts. Rows with a zero in either are left out."""
        zero = [values == 0 for values in (weights, counts) if values is not None and not values.all()]
        block = Block.__new__(Block)
        block.__dict__.update(self.__dict__, weights=weights, counts=counts)
        block.__dict__.pop("_weighted_counts", None)
        return block.subset(np.flatnonzero(~np.any(zero, axis=0))) if zero else block

    def subset(self, index: Ints) -> "Block":
        """A block of the rows at `index`."""
        weights, counts = (None if v is None else v[index] for v in (self.weights, self.counts))
        chunk = self.chunk.take(index)
        return Block(chunk, self.design, self.centre, fitting=True, weights=weights, counts=counts)

    def alone(self, response: int = 0) -> "Block":
        """For products that take one response at most, so that their cost does not grow with the others."""
        if (others := self.full_width - self.width - 1) <= 0:
            return self
        block, panels, end = Block.__new__(Block), self.panels.copy(), self.width + 1
        panels[-1, 0] += 8 * range(others + 1)[response] * panels[-1, 2]
        panels[-1, 3] = 1
        centre = self.centre[:, :end].copy()
        centre[:, -1] = self.centre[:, self.width + response]
        vars(block).update(vars(self), panels=panels, centre=centre, full_width=end)
        block.dense_at = self.dense_at[:-others]
        vars(block).pop("sparse_matrix", None)
        return block

    @property
    def total_weight(self) -> Floats | None:
        """weights · counts."""
        if self.weights is None or self.counts is None:
            return self.counts if self.weights is None else self.weights
        return self._weighted_counts

    @cached_property
    def _weighted_counts(self) -> Floats:
        assert self.weights is not None and self.counts is not None
        return self.weights * self.counts

    def positions(self) -> Ints:
        """The 0-based position in the input of each row."""
        return self.chunk.positions()

    def drawn(self, chances: Floats | float, key: int) -> Ints:
        """The indices of the rows that win a draw, which depends on `key` and their positions alone."""
        return np.flatnonzero(uniform(self.positions(), key) < chances)

    def fitted(self, coef: Floats) -> Floats:
        """Φ·coef, without the shift of y and the offset."""
        return self.alone()._times(coef, 0.0)

    def residuals(self, coef: Floats, response: int = 0) -> Floats:
        """y − Φ·coef."""
        return self.alone(response)._times(-coef, 1.0)

    def transposed(self, values: Floats) -> Floats:
        """Φᵀ·values."""
        one = self.alone()
        dense = np.zeros(one.dense_at.size)
        tiles.multiply_transposed(one.panels, one.centre, vector(values), one.room(), dense)
        if self.sparse is None:
            return dense[: self.width]
        out = self.sparse_matrix.T @ values
        out[one.dense_at] = dense
        return out[: self.width]

    def normal_products(self, values: Floats) -> tuple[Floats, float]:
        """Φᵀ·W·values and valuesᵀ·W·values, with W the rows' total weights."""
        weighted = values if self.total_weight is None else values * self.total_weight
        return self.transposed(weighted), float(weighted @ values)

    def product(self, matrix: Floats) -> Floats:
        """Φ·matrix, in column-major order."""
        at = self.dense_at[self.dense_at < self.width]
        out = (matrix[at].T @ self.alone().unpacked()[: at.size]).T
        if self.sparse is not None:
            out += self.sparse_matrix[:, : self.width] @ matrix
        return out

    def squared_norms(
        self, root: Floats, coef: Floats | None = None, unit: float = 1.0, response: int = 0
    ) -> Floats:
        """‖φᵀ·root‖² for each row φ: with a whitening matrix, the leverage of a row of weight one.

        With `coef`, the square of its residual over `unit` is added, in the same pass where that is possible.
        """
        if self.sparse is None and self.size >= FUSED_ROWS and self.width <= FUSED_COLUMNS:
            one, out, count = self.alone(response), np.zeros(self.size), root.shape[1]
            padded = np.zeros((self.width // 4 * 4 + 4, (count + 3 + (coef is not None)) // 4 * 4))
            padded[: self.width, :count] = root
            if coef is not None:
                padded[: self.width + 1, count] = np.append(-coef, 1.0) / unit
            room = np.zeros_like(tiles.scratch(len(padded) + 4))
            tiles.add_squared_norms(one.panels, one.centre, padded, room, out)
            return out
        if coef is not None:
            return self.squared_norms(root) + np.square(self.residuals(coef, response) / unit)
        if self.sparse is None:
            turned = self.product(root)
            return np.einsum("ij,ij->i", turned, turned)
        at = self.dense_at[self.dense_at < self.width]
        dense, square = self.alone().unpacked()[: at.size], root @ root.T
        out = np.einsum("ji,ji->i", square[np.ix_(at, at)] @ dense, dense)
        gram.add_sparse_quadratic(*self.sparse, dense, at, square, out)
        return np.maximum(out, 0.0, out=out)

    def times_and_squares(self, coef: Floats, of_y: float, diagonal: Floats, response: int = 0) -> Floats:
        """Φ·coef + `of_y`·y and Φ²·diagonal, in one pass over a block with no sparse columns."""
        one, out, factors = self.alone(response), np.empty((2, self.size)), np.zeros((2, self.width + 1))
        factors[0, :-1], factors[0, -1], factors[1, :-1] = coef, of_y, diagonal
        tiles.multiply_and_square(one.panels, one.centre, factors, one.room(), out)
        return out

    def gram(self, weights: Floats | None) -> Floats:
        """[Φ | y]ᵀ·diag(weights)·[Φ | y]. The weights may be of either sign; None stands for ones."""
        gram.check_side(self.full_width)
        weights = _NO_WEIGHTS if weights is None else vector(weights)
        at = self.dense_at
        side = -(-at.size // 4) * 4
        square = np.zeros((side, side))
        gram.dense_gram(
            self.panels, self.centre, self.size, at.size, weights, tiles.scratch(2 * side), square
        )
        square = square[: at.size, : at.size]
        if self.sparse is None:
            return square
        out, cross = np.zeros((self.full_width, self.full_width)), np.zeros((self.full_width, at.size))
        starts, columns, values = self.sparse
        entries = int(starts[-1]) // max(self.size, 1)
        if (
            self.size >= max(FOURS_ROWS, 4 * self.width)
            and entries % 4 == 0
            and (np.diff(starts) == entries).all()
        ):
            used, shape = slice(starts[-1]), (self.size, entries)
            table = columns[used].reshape(shape), values[used].reshape(shape)
            gram.half_gram_by_fours(*table, weights, self.unpacked(), at, out)
            out = out + out.T
            out[np.ix_(at, at)] = square
            return out
        gram.sparse_gram(starts, columns, values, weights, self.unpacked(), cross, out)
        cross[at] = square
        out[:, at], out[at, :] = cross, cross.T
        return out

    def weighted_gram(self) -> Floats:
        """The Gram matrix weighted by `total_weight`."""
        return self.gram(self.total_weight)

    def exact_gram(self) -> Floats:
        """The weighted Gram matrix, as (high, low) × columns × columns, with Φ not rounded."""
        gram.check_side(self.full_width)
        at, weights = self.dense_at, _NO_WEIGHTS if self.total_weight is None else self.total_weight
        dense = np.zeros((2, at.size, self.size))
        for position, low in (self.design.columns(self.chunk, fitting=True, exact=True).low or {}).items():
            dense[1, np.searchsorted(at, position)] = low
        out = np.zeros((2, self.full_width, self.full_width))
        room = tiles.scratch(3 + at.size // tiles.TILE)
        gram.exact_dense_gram(self.panels, self.centre, dense, at, weights, room, out)
        if self.sparse is not None:
            gram.exact_sparse_gram(*self.sparse, weights, dense, at, out)
            out[:, at, :] = out[:, :, at].transpose(0, 2, 1)
        return out

    def dense(self) -> Floats:
        """[Φ | y] as a column-major matrix, sparse columns included."""
        if self.sparse is None:
            return self.unpacked().T
        out = self.sparse_matrix.toarray(order="F")
        out[:, self.dense_at] = self.unpacked().T
        return out

    def dense_rows(self, index: Ints) -> Floats:
        """The rows at `index` of [Φ | y], with zeros in the sparse columns."""
        out = np.zeros((len(index), self.full_width))
        tiles.gather(self.panels, self.centre, index, out)
        return out

    def full_rows(self, index: Ints) -> Floats:
        """The rows at `index` of [Φ | y], sparse columns included."""
        rows = self.dense_rows(index)
        if self.sparse is not None:
            rows += self.sparse_matrix[index].toarray()
        return rows

    def take(self, index: Ints, *, sparse: bool = False) -> Sample:
        """The rows at `index`, an int64 array. If `sparse`, many sparse columns stay sparse."""
        if sparse and self.sparse is not None and self.width > DENSE_WIDTH:
            panels, rows = self.panels.copy(), np.empty((index.size, self.dense_at.size))
            panels[:, 4] = np.searchsorted(self.dense_at, panels[:, 4])
            tiles.gather(panels, self.centre.take(self.dense_at, axis=1), index, rows)
            matrix = Matrix(rows[:, :-1].T, self.dense_at[:-1], self.sparse_matrix[index][:, :-1])
            y = rows[:, -1]
        else:
            rows = self.full_rows(index)
            matrix, y = Matrix(rows[:, : self.width].T, np.arange(self.width)), rows[:, self.width]
        weights = np.ones(len(index)) if self.weights is None else self.weights[index]
        counts = np.ones(len(index)) if self.counts is None else self.counts[index]
        return Sample(matrix, y, weights, counts, self.chunk.positions_at(index))

    def room(self) -> Floats:
        """Scratch space for a kernel that loads this block's tiles."""
        return tiles.scratch(self.dense_at.size)

    @cached_property
    def sparse_matrix(self) -> Any:
        """The sparse columns as a SciPy matrix as wide as [Φ | y]."""
        from scipy.sparse import csr_array

        assert self.sparse is not None
        starts, columns, values = self.sparse
        return csr_array((values, columns, starts.astype(np.int32)), shape=(self.size, self.full_width))

    def _times(self, coef: Floats, of_y: float) -> Floats:
        out, full = np.empty(self.size), np.empty(self.full_width)
        full[: self.width], full[self.width :] = coef, of_y
        tiles.multiply(self.panels, self.centre, full[self.dense_at], self.room(), out)
        if self.sparse is not None:
            out += self.sparse_matrix @ full
        return out

    def unpacked(self) -> Floats:
        """The dense columns, as columns × rows."""
        out = np.empty((self.dense_at.size, self.size))
        tiles.unpack(self.panels, self.centre, self.room(), out)
        return out
