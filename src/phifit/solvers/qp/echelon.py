"""Solving a few linear equations for some of their unknowns, by Gauss-Jordan elimination.

The coefficients in a constraint may differ in size by any factor, and the small ones must obey it too. An
orthogonal factorisation is accurate only beside the largest; elimination is accurate entry by entry.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.interrupts import checkpoint

#: A sum below this share of its parts is zero.
CANCELLED = 64 * EPS
#: Along a chain of rows the parts compound as the roundings do not, and would come to hide real entries.
_MOST_GROWTH = 1e6


class Echelon(NamedTuple):
    """rows·b = c holds where b[basic] = mixing·c + through·b[others]. Rows that others imply are left out."""

    basic: Ints
    others: Ints
    through: Floats
    mixing: Floats

    @classmethod
    def of(cls, rows: Floats) -> "Echelon":
        count, width = rows.shape
        table = np.hstack([rows, np.eye(count)])
        parts, waiting, used, basic = np.abs(table), np.ones(count, bool), [], []
        lengths = np.count_nonzero(rows, axis=1)
        while (entries := lengths * waiting).any():
            checkpoint()
            # The shortest row first keeps a triangular system exact.
            row = int(np.where(entries, entries, width + 1).argmin())
            column = int(np.abs(table[row, :width]).argmax())
            pivot_row, pivot_parts = table[row] / table[row, column], parts[row] / abs(table[row, column])
            pivot_parts = np.minimum(pivot_parts, _MOST_GROWTH * np.maximum(np.abs(pivot_row), 1.0))
            # A spline's rows are short, so that a pivot touches few others.
            touched = table[:, column].nonzero()[0]
            left = table[touched]
            parts[touched] = sizes = parts[touched] + np.abs(left[:, column, None]) * pivot_parts
            left -= left[:, column, None] * pivot_row
            left[np.abs(left) <= CANCELLED * sizes] = 0.0
            table[touched], lengths[touched] = left, np.count_nonzero(left[:, :width], axis=1)
            table[row], parts[row], waiting[row] = pivot_row, pivot_parts, False
            used.append(row)
            basic.append(column)
        others = np.delete(np.arange(width), basic)
        return cls(np.array(basic, int), others, -table[used][:, others], table[used, width:])

    def null_space(self) -> Floats:
        """A basis of the vectors that the rows annihilate, with entries of about one at most."""
        basis = np.zeros((self.basic.size + self.others.size, self.others.size))
        basis[self.basic], basis[self.others, np.arange(self.others.size)] = self.through, 1.0
        return basis


def product(matrix: Floats, vector: Floats) -> Floats:
    """matrix·vector, with an exact 0 wherever only rounding is left."""
    values = matrix @ vector
    return np.where(np.abs(values) > CANCELLED * (np.abs(matrix) @ np.abs(vector)), values, 0.0)
