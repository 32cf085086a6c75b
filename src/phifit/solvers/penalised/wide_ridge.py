"""A ridge on rows that are held: in its dual, of rows × rows, or by conjugate gradients if that is large too.

Both take Φᵀ, dense or sparse, and y, with each row multiplied by the root of its mass.
"""

from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.linalg.hashing import stream, uniform
from phifit.objective.regulariser import Regulariser
from phifit.solvers.penalised.squares import shifted_solves

#: Relative residuals at which conjugate gradients stop: for coefficients, and for a probe of the trace.
_SOLVED, _PROBED = 1e-13, 1e-4
_MAX_STEPS = 10_000
#: Random vectors for the trace, whose standard error is then at most √(df / 2).
_PROBES = 4


def dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def dual_path(
    columns: Any, y: Floats, mass: float, ridge: Regulariser, strengths: Floats
) -> tuple[Floats, Floats]:
    """The optimum at each strength, and its degrees of freedom. Unpenalised columns are projected out."""
    shrunk = ridge.kept & (ridge.l2 > 0)
    free = np.flatnonzero(ridge.kept & ~shrunk)
    units = np.where(shrunk, ridge.l2 * mass, np.inf) ** -0.5
    scaled = columns * units[:, None]
    left, values, right = np.linalg.svd(dense(columns[free]).T, full_matrices=False)
    rank = np.count_nonzero(values > y.size * EPS * values.max(initial=0.0))
    basis = left[:, :rank]

    def rest(vectors: Floats) -> Floats:
        return vectors - (vectors @ basis) @ basis.T

    kernel = dense(scaled.T @ scaled)
    duals, spectrum = shifted_solves(rest(rest(kernel).T), rest(y), strengths)
    path = (scaled @ (duals := rest(duals)).T).T * units
    path[:, free] = ((y - duals @ kernel) @ basis / values[:rank]) @ right[:rank]
    return path, rank + (spectrum / (spectrum + strengths[:, None])).sum(axis=1)


class Conjugate:
    """The normal equations of the kept columns, scaled to a unit diagonal (Hestenes and Stiefel, 1952)."""

    def __init__(self, columns: Any, mass: float, norms: Floats, ridge: Regulariser) -> None:
        self.kept = ridge.kept & (norms**2 + ridge.l2 > 0)
        self.columns, self.mass = columns[np.flatnonzero(self.kept)], mass
        self.squares, self.l2 = norms[self.kept] ** 2, ridge.l2[self.kept]

    def path(self, y: Floats, strengths: Floats) -> Floats:
        """The optimum at each strength, started from the one before."""
        path, linear, coef = np.zeros((len(strengths), self.kept.size)), self.columns @ y / self.mass, None
        for row, strength in zip(path, strengths, strict=True):
            row[self.kept] = coef = self._solve(linear, strength, _SOLVED, coef)
        return path

    def freedom(self) -> float:
        """The degrees of freedom at strength 1, by Hutchinson's (1989) estimate of a trace."""
        signs = np.sign(uniform(np.arange(_PROBES * self.l2.size), stream(0, "trace")) - 0.5)
        probes = signs.reshape(_PROBES, -1) * np.sqrt(self.l2)
        return self.l2.size - float(np.mean([probe @ self._solve(probe, 1.0, _PROBED) for probe in probes]))

    def _solve(self, right: Floats, strength: float, tolerance: float, start: Floats | None = None) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        units, transposed = (self.squares + strength * self.l2) ** -0.5, self.columns.T

        def times(vector: Floats) -> Floats:
            coef = units * vector
            return units * (self.columns @ (transposed @ coef) / self.mass + strength * self.l2 * coef)

        matrix, guess = (
            LinearOperator((units.size,) * 2, times, dtype=float),
            None if start is None else start / units,
        )
        return units * cg(matrix, units * right, guess, rtol=tolerance, maxiter=_MAX_STEPS)[0]
