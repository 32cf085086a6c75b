"""Rows kept from a sweep. Unlike a `Sample`, they leave many sparse columns sparse."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled import tiles
from phifit.rows.block import Block

#: Columns up to which a dense product is as quick as a sparse one.
DENSE_WIDTH = 40
_NO_SPARSE = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0)


class Matrix(NamedTuple):
    """Rows of Φ. `dense` is columns × rows, for the positions `at`; `sparse` is CSR, and as wide as Φ."""

    dense: Floats
    at: Ints
    sparse: Any = None

    def times(self, coef: Floats) -> Floats:
        """Φ·coef, for a vector or a matrix."""
        if self.sparse is None:
            return (coef.T @ self.dense).T
        return self.dense.T @ coef[self.at] + self.sparse @ coef

    def rounding(self, coef: Floats) -> Floats:
        """About how far rounding puts each row of Φ·coef off. Terms that cancel make it large beside y."""
        return EPS * self.absolute().times(np.abs(coef))

    def absolute(self) -> "Matrix":
        """|Φ|."""
        return Matrix(np.abs(self.dense), self.at, None if self.sparse is None else abs(self.sparse))

    def transposed(self, values: Floats) -> Floats:
        """Φᵀ·values."""
        if self.sparse is None:
            return self.dense @ values
        out = self.sparse.T @ values
        out[self.at] = self.dense @ values
        return out

    def gram(self, weights: Floats) -> Floats:
        """Φᵀ·diag(weights)·Φ, for weights that are not negative."""
        rooted = self.dense * np.sqrt(weights)
        if self.sparse is None:
            return rooted @ rooted.T
        weighted = self.sparse.T.multiply(weights).tocsr()
        out, cross = (weighted @ self.sparse).toarray(), weighted @ self.dense.T
        cross[self.at] = rooted @ rooted.T
        out[:, self.at], out[self.at] = cross, cross.T
        return out

    def take(self, index: Ints) -> "Matrix":
        """The rows at `index`."""
        sparse = None if self.sparse is None else self.sparse[index]
        return Matrix(self.dense.T[index].T, self.at, sparse)

    def array(self) -> Floats:
        """Φ as rows × columns."""
        if self.sparse is None:
            return self.dense.T
        out = self.sparse.toarray()
        out[:, self.at] = self.dense.T
        return out

    def turned(self, axes: Floats) -> "Matrix":
        """Φ·axes. With sparse columns, `axes` may only choose columns and scale them."""
        if self.sparse is None:
            return Matrix(axes.T @ self.dense, self.at[: axes.shape[1]])
        at = np.flatnonzero(axes[self.at].any(axis=0))
        return Matrix(axes[np.ix_(self.at, at)].T @ self.dense, at, self.sparse @ type(self.sparse)(axes))

    def compressed(self) -> tuple[Ints, Ints, Floats]:
        """The sparse part as kernels take it."""
        if self.sparse is None:
            return _NO_SPARSE
        return self.sparse.indptr.astype(np.int64), self.sparse.indices.astype(np.int32), self.sparse.data


class WorkingSet(NamedTuple):
    """Some rows, in the order of their `positions`."""

    phi: Matrix
    y: Floats
    total_weight: Floats
    positions: Ints

    @staticmethod
    def of(block: Block, index: Ints) -> "WorkingSet":
        """The block's rows at `index`."""
        total_weight = np.ones(index.size) if block.total_weight is None else block.total_weight[index]
        positions = block.chunk.positions_at(index)
        if block.sparse is None:
            rows = block.dense_rows(index)
            return WorkingSet(
                Matrix(rows[:, :-1].T, block.dense_at[:-1]), rows[:, -1], total_weight, positions
            )
        panels, rows = block.panels.copy(), np.empty((index.size, block.dense_at.size))
        panels[:, 4] = np.searchsorted(block.dense_at, panels[:, 4])
        tiles.gather(panels, block.centre.take(block.dense_at, axis=1), index, rows)
        phi = Matrix(rows[:, :-1].T, block.dense_at[:-1], block.sparse_matrix[index][:, :-1])
        if block.width <= DENSE_WIDTH:
            phi = Matrix(phi.array().T, np.arange(block.width))
        return WorkingSet(phi, rows[:, -1], total_weight, positions)

    @staticmethod
    def joined(parts: Sequence["WorkingSet"]) -> "WorkingSet":
        """The parts' rows, one after another."""
        if len(parts) == 1:
            return parts[0]
        matrices, *vectors = zip(*parts, strict=True)
        phi = Matrix(np.concatenate([matrix.dense.T for matrix in matrices]).T, matrices[0].at)
        if matrices[0].sparse is not None:
            from scipy.sparse import vstack

            phi = phi._replace(sparse=vstack([matrix.sparse for matrix in matrices], format="csr"))
        return WorkingSet(phi, *map(np.concatenate, vectors))

    def take(self, index: Ints) -> "WorkingSet":
        """The rows at `index`."""
        return WorkingSet(
            self.phi.take(index), self.y[index], self.total_weight[index], self.positions[index]
        )


def sparse_part(block: Block) -> tuple[Ints, Ints, Floats]:
    """A block's sparse columns as kernels take them."""
    return block.sparse or _NO_SPARSE
