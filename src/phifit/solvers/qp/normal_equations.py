"""The linear system of an interior-point step: (BᵀB + H)·z = Bᵀq − c, with its residuals q − B·z.

Near an optimum that is not a single vertex, the rows of B differ in size by 1e13. BᵀB then forgets the
directions that only the small rows hold, and the method stalls some 1e-5 from the optimum. A QR
factorisation of B keeps them, at several times the cost, so it takes over when the condition says so.
"""

from typing import Protocol

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dormqr, dpocon, dpotrf, dpotrs, dtrtrs

from phifit.arrays import EPS, Floats

#: The condition number of BᵀB + H, with a unit diagonal, up to which a refined Cholesky solve serves.
CHOLESKY_CONDITION = 1e9


class Equations(Protocol):
    def solve(self, q: Floats, c: Floats) -> tuple[Floats, Floats]:
        """z, and the residuals."""


class NormalEquations:
    """Factorised once, for several right sides. H is the Gram matrix of `root`, plus diag(`damping`)."""

    def __init__(self, rows: Floats, root: Floats, damping: Floats) -> None:
        self.rows, self.matrix = rows, rows.T @ rows + root.T @ root + np.diag(damping)
        norms = np.sqrt(self.matrix.diagonal() + np.finfo(float).tiny)
        self.upper, failed = dpotrf(self.matrix)
        self.reflectors = None
        if norms.size and (failed or dpocon(self.upper / norms, 1.0)[0] * CHOLESKY_CONDITION < 1):
            # The first rows fix any direction that nothing else does. With them as pivot rows, and
            # with pivoted columns, small rows are not swamped by large ones (Cox and Higham, 1998).
            stacked = np.vstack([np.diag(EPS * norms + np.sqrt(damping)), rows, root])
            self.reflectors, self.upper, self.order = qr(
                stacked, mode="raw", pivoting=True, check_finite=False
            )

    def solve(self, q: Floats, c: Floats) -> tuple[Floats, Floats]:
        """z, and the residuals."""
        if c.size == 0:
            return c, q
        if self.reflectors is None:
            right = q @ self.rows - c
            z = dpotrs(self.upper, right)[0]
            z += dpotrs(self.upper, right - self.matrix @ z)[0]
            return z, q - self.rows @ z
        padded, own = np.zeros((len(self.reflectors[0]), 1)), slice(c.size, c.size + q.size)
        padded[own, 0] = q
        turned = dormqr("L", "T", *self.reflectors, padded, 1)[0]
        z, forward = np.empty(c.size), dtrtrs(self.upper, c[self.order], trans=1)[0]
        z[self.order] = dtrtrs(self.upper, turned[: c.size, 0] - forward)[0]
        # Taken from the reflectors, the residuals balance c to rounding however large z is.
        turned[: c.size, 0] = forward
        return z, dormqr("L", "N", *self.reflectors, turned, 1)[0][own, 0]
