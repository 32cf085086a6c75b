"""Rows of [Φ | y] that are held in memory, in the working basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: What kernels take for compressed rows where there are no sparse columns.
NO_SPARSE = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0)


@dataclass(eq=False, slots=True)
class Matrix:
    """Rows of Φ. `dense` is columns × rows, for the positions `at`; `sparse` is CSR, and as wide as Φ."""

    dense: Floats
    at: Ints
    sparse: "csr_array | None" = None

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
        """Φᵀ·diag(weights)·Φ. It is quicker if no weight is negative."""
        if weights.min(initial=0.0) < 0:
            square = (self.dense * weights) @ self.dense.T
        else:
            square = (rooted := self.dense * np.sqrt(weights)) @ rooted.T
        if self.sparse is None:
            return square
        weighted = self.sparse.T.multiply(weights).tocsr()
        out, cross = (weighted @ self.sparse).toarray(), weighted @ self.dense.T
        cross[self.at] = square
        out[:, self.at], out[self.at] = cross, cross.T
        return out

    def __getitem__(self, index: Ints | Mask | slice) -> "Matrix":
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
            return NO_SPARSE
        return self.sparse.indptr.astype(np.int64), self.sparse.indices.astype(np.int32), self.sparse.data


class Sample(NamedTuple):
    """Rows taken from blocks, with their `positions` in the input."""

    matrix: Matrix
    y: Floats
    weights: Floats
    counts: Floats
    positions: Ints

    @staticmethod
    def of(phi: Floats, y: Floats, weights: Floats, counts: Floats) -> "Sample":
        """From Φ as rows × columns."""
        return Sample(Matrix(phi.T, np.arange(phi.shape[1])), y, weights, counts, np.arange(len(y)))

    @staticmethod
    def joined(parts: Sequence["Sample"]) -> "Sample":
        """The parts' rows, one after another."""
        if len(parts) == 1:
            return parts[0]
        matrices, *vectors = zip(*parts, strict=True)
        matrix = Matrix(np.concatenate([each.dense.T for each in matrices]).T, matrices[0].at)
        if matrices[0].sparse is not None:
            from scipy.sparse import vstack

            matrix.sparse = vstack([each.sparse for each in matrices], format="csr")
        return Sample(matrix, *map(np.concatenate, vectors))

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def phi(self) -> Floats:
        """Φ as rows × columns: a view, unless there are sparse columns."""
        return self.matrix.array()

    @property
    def total_weight(self) -> Floats:
        return self.weights * self.counts

    def take(self, index: Ints | Mask | slice) -> "Sample":
        """The rows at `index`."""
        return Sample(
            self.matrix[index], self.y[index], self.weights[index], self.counts[index], self.positions[index]
        )
