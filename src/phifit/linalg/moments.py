"""The weighted mean and variance of each working column."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.linalg.factorisation import REDUNDANT_ROUNDINGS
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis

#: A variance below this share of the mean square is the rounding of their difference.
_CANCELLED = 1e-13


class Moments(NamedTuple):
    """The variance of a constant column is exactly 0."""

    means: Floats
    variances: Floats

    @classmethod
    def raw(cls, means: Floats, squares: Floats) -> "Moments":
        """From the means and the mean squares."""
        variances = squares - means**2
        return cls(means, np.where(variances > _CANCELLED * squares, variances, 0.0))

    @classmethod
    def of(cls, rows: Rows, gram: Floats | None = None, *, responses: bool = False) -> "Moments":
        """Of Φ, or [Φ | y]: from the Gram matrix if that has a column of ones, else by a sweep."""
        side = rows.width + responses * rows.responses
        if gram is not None and rows.basis.design.intercept:
            return cls.raw(gram[0, :side] / gram[0, 0], gram.diagonal()[:side] / gram[0, 0])
        return cls._make(part[:side] for part in rows.sweep(_of_block, _pooled)[1])

    @property
    def squares(self) -> Floats:
        """The mean squares."""
        return self.variances + self.means**2

    def deviations(self, basis: WorkingBasis) -> Floats:
        """The standard deviations of Φ; 0 for a column that varies by rounding alone."""
        rounding = REDUNDANT_ROUNDINGS * basis.precision * (basis.shift * basis.scale + self.means)
        return np.sqrt(np.where(self.variances > rounding**2, self.variances, 0.0))


def _of_block(block: Block) -> tuple[float, Moments]:
    """Summed about the heaviest row, so that no offset cancels."""
    sums = np.zeros((2, block.full_width))
    if block.size == 0:
        return 0.0, Moments(*sums)
    weights = np.ones(block.size) if block.total_weight is None else block.total_weight
    total, origin = float(weights.sum()), block.full_rows(weights.argmax(0, keepdims=True))[0]
    if block.sparse is not None:
        matrix = block.sparse_matrix.copy()
        matrix.sum_duplicates()
        at, stored = matrix.indices, np.repeat(weights, np.diff(matrix.indptr))
        offsets = matrix.data - origin[at]
        parts = None, stored, stored * offsets, stored * offsets**2
        count, present, first, second = (np.bincount(at, part, block.full_width) for part in parts)
        absent = np.where(count < block.size, total - present, 0.0)
        sums[:] = first - absent * origin, second + absent * origin**2
    dense = block.unpacked()
    dense -= origin[block.dense_at, None]
    sums[:, block.dense_at] = dense @ weights, np.square(dense, out=dense) @ weights
    means, variances = Moments.raw(*sums / total)
    return total, Moments(origin + means, variances)


def _pooled(left: tuple[float, Moments], right: tuple[float, Moments]) -> tuple[float, Moments]:
    """The update of Chan, Golub and LeVeque."""
    if not (left[0] and right[0]):
        return left if left[0] else right
    total, a, b = left[0] + right[0], left[1], right[1]
    p, q, step = left[0] / total, right[0] / total, b.means - a.means
    return total, Moments(a.means + q * step, p * a.variances + q * b.variances + p * q * step**2)
