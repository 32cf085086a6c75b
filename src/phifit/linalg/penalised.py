"""Least squares under a quadratic penalty, by a QR factorisation of the two roots one above the other.

Adding a stiff penalty to a Gram matrix would round the data away. Its root is only the square root as stiff.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtpqrt, dtrtri

from phifit.arrays import Floats, Mask

#: Added to the diagonal as a share of it, this keeps a singular Gram matrix positive through its rounding.
LIFT = 1e-13
#: The root of the stiffness, beside the data's, at which a penalty is a constraint.
RIGID = 1e5
_PANEL = 16


class Squares(NamedTuple):
    """A sum of squares about an `origin`: it is ‖triangle · [b − origin, −1]‖² at b."""

    triangle: Floats
    origin: Floats

    @classmethod
    def of(cls, gram: Floats) -> "Squares":
        """From the Gram matrix of [Φ | y]."""
        square, width = gram[:-1, :-1], len(gram) - 1
        squares, triangle, lift, failed = square.diagonal(), np.zeros(gram.shape, order="F"), LIFT, True
        while failed:
            upper, failed = dpotrf(square + np.diag(np.where(squares > 0, lift * squares, 1e-200)))
            lift *= 10
        triangle[:-1, :-1] = upper
        return cls(triangle, np.zeros(width)).about(np.zeros(width), gram[-1, :-1], gram[-1, -1])

    def about(self, origin: Floats, products: Floats, squares: float) -> "Squares":
        """For another response, whose residuals r at `origin` have these ΦᵀWr and rᵀWr."""
        from scipy.linalg.blas import dtrsv

        triangle = self.triangle.copy(order="F")
        triangle[:-1, -1] = turned = dtrsv(triangle[:-1, :-1], products, trans=1)
        triangle[-1, -1] = np.sqrt(max(squares - turned @ turned, LIFT * squares))
        return Squares(triangle, origin)

    def at(self, coef: Floats) -> float:
        return float(np.square(self.triangle @ np.append(coef - self.origin, -1.0)).sum())

    def penalised(self, root: Floats) -> "Penalised":
        """The least of these squares plus ‖root · b‖²."""
        below = np.empty((len(root), len(self.triangle)), order="F")
        below[:, :-1], below[:, -1] = root, -(root @ self.origin)
        both = dtpqrt(0, min(_PANEL, len(self.triangle)), self.triangle, below, overwrite_b=True)[0]
        whiten = dtrtri(both[:-1, :-1])[0]
        return Penalised(self.origin + whiten @ both[:-1, -1], both[-1, -1] ** 2, whiten)


class Penalised(NamedTuple):
    """The optimum and its value. `whiten` is a triangular root of the inverse of ΦᵀWΦ + rootᵀroot."""

    coef: Floats
    value: float
    whiten: Floats


def penalised_whiten(gram: Floats, root: Floats, kept: Mask) -> Floats:
    """`Penalised.whiten` for the `kept` columns of the Gram matrix of [Φ | y], and 0 for the others."""
    at, whiten = np.append(kept, True), np.zeros((kept.size, np.count_nonzero(kept)))
    whiten[kept] = Squares.of(gram[at][:, at]).penalised(root[:, kept]).whiten
    return whiten
