"""Solving a few linear equations for some of their unknowns, by Gauss-Jordan elimination.

The coefficients in a constraint may differ in size by any factor, and the small ones must obey it too. An
orthogonal factorisation is accurate only beside the largest; elimination is accurate entry by entry.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.echelon import CANCELLED, reduce_rows


class Echelon(NamedTuple):
    """rows·b = c holds where b[basic] = mixing·c + through·b[others]. Rows that others imply are left out."""

    basic: Ints
    others: Ints
    through: Floats
    mixing: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Echelon":
        count, width = rows.shape
        table, pivots = np.eye(count, width + count, width), np.empty((2, count), np.int64)
        table[:, :width] = rows
        lengths = np.count_nonzero(rows, axis=1)
        rank = reduce_rows(table, np.abs(table), lengths, pivots) if lengths.any() else 0
        used, basic = pivots[:, :rank]
        others = np.delete(np.arange(width), basic)
        return cls(basic, others, -table[used][:, others], table[used, width:])

    def null_space(self) -> Floats:
        """A basis of the vectors that the rows annihilate, with entries of about one at most."""
        basis = np.zeros((self.basic.size + self.others.size, self.others.size))
        basis[self.basic], basis[self.others, np.arange(self.others.size)] = self.through, 1.0
        return basis


def product(matrix: Floats, vector: Floats) -> Floats:
    """matrix·vector, with an exact 0 wherever only rounding is left."""
    values = matrix @ vector
    return np.where(np.abs(values) > CANCELLED * (np.abs(matrix) @ np.abs(vector)), values, 0.0)
