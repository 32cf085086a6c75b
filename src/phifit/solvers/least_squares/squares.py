"""A weighted sum of squares as a function of the coefficients, held as its Gram matrix or as its rows.

Derivatives are those of the mean loss, Σ w·(y − φᵀb)² / (2 Σ w). A path has a row for each point.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.linalg.factorisation import exact_factor
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.plain import require_finite
from phifit.solvers.least_squares.wide import Wide
from phifit.solvers.least_squares.wide_ridge import shifted_solves
from phifit.solvers.qp.quadratic import quadratic_path

#: Strengths from which one eigendecomposition is cheaper than a Cholesky factor for each.
MANY_STRENGTHS = 8


@dataclass(frozen=True, eq=False)
class Gram:
    """The Gram matrix of [Φ | y]."""

    matrix: Floats
    total_weight: float

    @classmethod
    def of(cls, rows: Rows) -> "Gram":
        """By one sweep."""
        return cls(require_finite(rows.sweep(Block.weighted_gram), rows), rows.totals.total_weight)

    def on(self, columns: Ints) -> "Gram":
        """Of a model with these columns alone."""
        at = np.append(columns, -1)
        return Gram(self.matrix[at][:, at], self.total_weight)

    @cached_property
    def norms(self) -> Floats:
        """The root mean square of each column of [Φ | y]."""
        return np.sqrt(self.matrix.diagonal() / self.total_weight)

    def rss(self, path: Floats) -> Floats:
        products = path @ self.matrix[:-1, :-1] - 2 * self.matrix[-1, :-1]
        return np.maximum(self.matrix[-1, -1] + np.einsum("ij,ij->i", products, path), 0.0)

    def gradients(self, path: Floats) -> Floats:
        return (path @ self.matrix[:-1, :-1] - self.matrix[-1, :-1]) / self.total_weight

    def hessian(self, columns: Ints) -> Floats:
        return self.matrix[columns][:, columns] / self.total_weight

    def path(
        self, regulariser: Regulariser, strengths: Floats, start: Floats | None = None
    ) -> tuple[Floats, int]:
        """The optimum with the penalty times each strength, strongest first, and the steps taken."""
        hessian, linear = self.matrix[:-1, :-1] / self.total_weight, self.matrix[-1, :-1] / self.total_weight
        if len(strengths) >= MANY_STRENGTHS and strengths.all() and regulariser.is_plain_ridge():
            return _ridge_path(hessian, linear, regulariser, strengths), 0
        return quadratic_path(hessian, linear, regulariser, strengths, start)


Squares: TypeAlias = Gram | Wide


def exact_root(gram: Floats, basis: WorkingBasis, rounded: Mask) -> Floats:
    """[R | z], with which the sum of squares is ‖R·b − z‖², from a double-double Gram matrix.

    Rounding R changes each column by eps of its norm, so it serves bases that float64 cannot square. Columns
    count as given, even what may be their inputs' rounding, unless they are marked as `rounded`.
    """
    coarseness = np.where(rounded, 1.0 if basis.coarseness is None else basis.coarseness, 0.0)
    given = exact_factor(gram, replace(basis, coarseness=coarseness))
    unit_triangle = (np.triu(gram[0], 1) + np.eye(basis.width + 1))[np.append(given.kept, True)]
    pivots = np.append(1 / given.whiten[given.kept].diagonal(), np.sqrt(given.rss))
    return unit_triangle * pivots[:, None]


def _ridge_path(hessian: Floats, linear: Floats, regulariser: Regulariser, strengths: Floats) -> Floats:
    """Eliminate the unpenalised coefficients, and scale the others so that their penalty is the identity."""
    shrunk = np.flatnonzero(regulariser.kept & (regulariser.l2 > 0))
    free = np.flatnonzero(regulariser.kept & (regulariser.l2 == 0))
    units, across = regulariser.l2[shrunk] ** -0.5, hessian[free][:, shrunk]
    through = np.linalg.lstsq(hessian[free][:, free], np.column_stack([across, linear[free]]))[0]
    rest = (hessian[shrunk][:, shrunk] - across.T @ through[:, :-1]) * units * units[:, None]
    path = np.zeros((len(strengths), linear.size))
    if shrunk.size:
        vector = (linear[shrunk] - through[:, -1] @ across) * units
        path[:, shrunk] = shifted_solves(rest, vector, strengths)[0] * units
    path[:, free] = through[:, -1] - path[:, shrunk] @ through[:, :-1].T
    return path
