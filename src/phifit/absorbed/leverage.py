"""The leverage that a row has through its levels: dᵀ·(Dᵀ·W·D)⁻·d, for its indicators d.

With the largest category eliminated, that is 1 / (its level's weight) + zᵀ·S⁻·z, where z is the row's
indicators of the other categories less their means in that level.
"""

from typing import Any, NamedTuple

import numpy as np

from phifit.absorbed.elimination import Elimination
from phifit.arrays import Floats, Ints
from phifit.compiled.jit import kernel

#: The levels, beside those of the largest category, up to which S is inverted: some seconds.
MOST_OTHERS = 5000
TOO_MANY = f"which is found only with up to {MOST_OTHERS:,} levels beside those of the largest category"
#: The share of a level's weight below which a pivot of S is rounding.
_VANISHED = 1e-11


class Leverage(NamedTuple):
    """`own` is the part that a level of the largest category decides alone, and `rank` is that of D."""

    own: Floats
    rank: int
    inverse: Floats | None = None
    shares: Any = None

    @classmethod
    def of(cls, elimination: Elimination) -> "Leverage | None":
        """None if the further categories have too many levels, or their cells are not known."""
        first, own = elimination.first, elimination.inverses[: elimination.first]
        rank = int(np.count_nonzero(own))
        if len(elimination.sizes) == 1:
            return cls(own, rank)
        if elimination.cells is None or elimination.totals.size - first > MOST_OTHERS:
            return None
        inverse, more = _generalised_inverse(elimination.schur(), np.sqrt(elimination.inverses[first:]))
        found, shares = cls(own, rank + more, inverse, elimination.shares), elimination.shares
        level = np.repeat(np.arange(first), np.diff(shares.indptr))
        squares = np.bincount(level, shares.data * found.towards_mean(level, shares.indices), first)
        return found._replace(own=own + squares)

    def at(self, codes: Ints) -> Floats:
        """For a row of weight one, given the levels as categories × rows."""
        values, others = self.own.take(codes[0]), codes[1:] - self.own.size
        for own in others:
            assert self.inverse is not None
            values += self.inverse[own, others].sum(axis=0) - 2 * self.towards_mean(codes[0], own)
        return values

    def towards_mean(self, levels: Ints, others: Ints) -> Floats:
        """S⁻ between each of `others` and the mean indicators in its level of the largest category."""
        assert self.inverse is not None
        shares, out = self.shares, np.zeros(levels.size)
        starts, columns, sparse, dense = (
            np.require(x, np.int64, ["C", "W"]) for x in (shares.indptr, shares.indices, levels, others)
        )
        _add_sparse_products(starts, columns, sparse, dense, shares.data, self.inverse, out)
        return out


def _generalised_inverse(matrix: Floats, scales: Floats) -> tuple[Floats, int]:
    """With its rank, by Cholesky's method with pivots."""
    from scipy.linalg.lapack import dpotri, dpstrf

    matrix *= np.outer(scales, scales)
    inverse = np.zeros_like(matrix)
    if matrix.diagonal().max() <= _VANISHED:
        return inverse, 0
    upper, pivots, rank, _ = dpstrf(matrix.T, tol=_VANISHED, overwrite_a=True)
    kept, upper = pivots[:rank] - 1, np.triu(dpotri(upper[:rank, :rank])[0])
    inverse[np.ix_(kept, kept)] = (upper + np.triu(upper, 1).T) * np.outer(scales[kept], scales[kept])
    return inverse, int(rank)


@kernel
def _add_sparse_products(
    starts: Ints, columns: Ints, sparse: Ints, dense: Ints, values: Floats, matrix: Floats, out: Floats
) -> None:
    """Add the product of the compressed row `sparse[i]` with the row `dense[i]` of `matrix`."""
    for i in range(out.size):
        for k in range(starts[sparse[i]], starts[sparse[i] + 1]):
            out[i] += values[k] * matrix[dense[i], columns[k]]
