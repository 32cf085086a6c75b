"""A ridge or an elastic net on rows that are held: in the dual, of rows × rows, or by conjugate gradients.

All take Φᵀ, dense or sparse, and y, with each row multiplied by the root of its weight times its count.
"""

from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats, dense
from phifit.compiled.hashing import stream, uniform
from phifit.errors import DataError, SolverError
from phifit.interrupts import checkpoint
from phifit.objective.regulariser import Regulariser
from phifit.solvers.least_squares.rooted import LOST

#: Relative residuals at which conjugate gradients stop: for coefficients, and for a probe of the trace.
_SOLVED, _PROBED = 1e-13, 1e-4
_MAX_STEPS = 10_000
#: Random vectors for the trace, whose standard error is then at most √(df / 2).
_PROBES = 4
#: The side of the largest matrix that is factorised: 0.8 GB.
MAX_SIDE = 10_000
#: The condition number up to which the dual's kernel keeps ten digits.
_SQUARABLE = 1e6
_NEWTON_STEPS, _BISECTIONS = 200, 20
#: The relative disagreement of the coefficients with their dual at which an elastic net has settled.
_SETTLED = 1e-9


def check_side(side: int) -> None:
    if side > MAX_SIDE:
        raise DataError(
            "too_wide",
            f"This fit needs a dense matrix of side {side:,}, and the limit is {MAX_SIDE:,}. "
            "Use a lasso that is strong enough to keep fewer columns, or fewer columns.",
        )


def shifted_solves(matrix: Floats, vector: Floats, shifts: Floats) -> tuple[Floats, Floats]:
    """(matrix + shift·I)⁻¹·vector for each shift, one a row, and the semidefinite matrix's eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, EPS * values[-1])
    return (vector @ vectors / (values + shifts[:, None])) @ vectors.T, values


def dual_net(
    columns: Any, y: Floats, total_weight: float, norms: Floats, net: Regulariser, start: Floats
) -> tuple[Floats, float]:
    """The elastic net's optimum and its degrees of freedom, by Newton's method on the dual.

    The dual's variable is the residual r, and a coefficient is φᵀr/Σw, soft-thresholded, over its l2 and
    within its bounds. With their signs held, those that can move make a ridge about the centres −l1·sign/l2.
    """
    shrunk = net.kept & (net.l2 > 0)
    inverse, least = 1 / np.where(shrunk, net.l2, np.inf), _SETTLED * norms * np.sqrt(total_weight * y @ y)

    def thresholded(score: Floats) -> Floats:
        return np.clip((score - np.clip(score, -net.l1, net.l1)) * inverse, net.lower, net.upper)

    def face(coef: Floats) -> Floats:
        return np.where(net.held(coef), coef, np.copysign(np.inf, coef))[shrunk]

    coef, residuals = start.copy(), None
    for _ in range(_NEWTON_STEPS):
        checkpoint()
        at, tried = np.flatnonzero(~net.held(coef)), face(coef)
        coef[at] = -(net.l1 * np.sign(coef) * inverse)[at]
        ridge = Dual(columns[at], total_weight, net.on(at))
        coef[at] += ridge.path(y - coef @ columns, np.ones(1))[0]
        goal, beyond = ridge.residuals, ridge.unreached
        if beyond.any() and (np.abs(columns @ beyond) > least).any():
            goal = goal + beyond
        elif beyond.any():
            # No fixed column reaches it either, and its rounding would drown a faint ridge.
            y, residuals = y - beyond, None if residuals is None else residuals - beyond
        score = columns @ goal / total_weight
        wanted = thresholded(score)
        # Far-out rows leave the scores fewer digits than the coefficients, but enough to confirm their face.
        confirmed = np.array_equal(tried, face(wanted)) and np.array_equal(tried, face(coef))
        if confirmed or np.abs(wanted - coef)[shrunk].max() <= _SETTLED * np.abs(score * inverse).max():
            return np.where(shrunk & net.held(wanted), wanted, coef), ridge.effective_df()
        if residuals is not None:
            step, before, low, high = goal - residuals, columns @ residuals / total_weight, 0.0, 1.0
            for _ in range(_BISECTIONS):
                length = (low + high) / 2
                fitted = total_weight * thresholded(before + length * (score - before)) @ (score - before)
                low, high = (
                    (length, high) if (y - residuals - length * step) @ step > fitted else (low, length)
                )
            goal, score = residuals + high * step, before + high * (score - before)
        coef, residuals = thresholded(score), goal
    raise SolverError(
        "not_optimal",
        f"The elastic net did not settle in {_NEWTON_STEPS} steps. Use a stronger penalty, or a Ridge.",
    )


class Dual:
    """A ridge as a system of rows × rows, with the free columns projected out."""

    method = "dual ridge"

    def __init__(self, columns: Any, total_weight: float, ridge: Regulariser) -> None:
        self.columns, self.total_weight, self.ridge = columns, total_weight, ridge

    def path(self, y: Floats, strengths: Floats) -> Floats:
        """The optimum at each strength.

        The last one's `residuals`, over its strength, are kept apart from the y that is `unreached` by any.
        """
        columns, ridge = self.columns, self.ridge
        shrunk = ridge.kept & (ridge.l2 > 0)
        free = np.flatnonzero(ridge.kept & ~shrunk)
        units = np.where(shrunk, ridge.l2 * self.total_weight, np.inf) ** -0.5
        scaled = columns * units[:, None]
        left, values, right = np.linalg.svd(dense(columns[free]).T, full_matrices=False)
        rank = np.count_nonzero(values > y.size * EPS * values.max(initial=0.0))
        basis = left[:, :rank]

        def rest(vectors: Floats) -> Floats:
            return vectors - (vectors @ basis) @ basis.T

        duals, spectrum = shifted_solves(rest(rest(dense(scaled.T @ scaled)).T), rest(y), strengths)
        duals, spectrum, self.unreached = rest(duals), spectrum[rank:], np.zeros(y.size)
        if spectrum[-1] <= _SQUARABLE * (spectrum[0] + strengths.min()):
            path = (scaled @ duals.T).T * units
        else:
            # Rows that repeat or nearly do, under a light ridge: the kernel's rounding would outweigh it.
            check_side(int(np.sqrt(units.size * y.size)))
            across, sizes, along = np.linalg.svd(rest(dense(scaled)), full_matrices=False)
            real = sizes > LOST * sizes[0]
            across, along, spectrum = across[:, real], along[real], np.square(sizes[real])
            turned = along @ y / (spectrum + strengths[:, None])
            path, duals = turned * sizes[real] @ across.T * units, turned @ along
            if len(along) + rank < y.size:
                self.unreached = rest(y) - along @ y @ along
        path[:, free] = ((y - path @ columns) @ basis / values[:rank]) @ right[:rank]
        self.residuals, self._df = duals[-1], rank + (spectrum / (spectrum + strengths[-1])).sum()
        return path

    def effective_df(self) -> float:
        """The degrees of freedom at the last strength that was solved for."""
        return float(self._df)


class Conjugate:
    """The normal equations of the kept columns, scaled to a unit diagonal (Hestenes and Stiefel, 1952)."""

    method = "conjugate gradients"

    def __init__(self, columns: Any, total_weight: float, norms: Floats, ridge: Regulariser) -> None:
        self.kept = ridge.kept & (norms**2 + ridge.l2 > 0)
        self.columns, self.total_weight = columns[np.flatnonzero(self.kept)], total_weight
        self.squares, self.l2 = norms[self.kept] ** 2, ridge.l2[self.kept]

    def path(self, y: Floats, strengths: Floats) -> Floats:
        """The optimum at each strength, started from the one before."""
        path, coef = np.zeros((len(strengths), self.kept.size)), None
        linear = self.columns @ y / self.total_weight
        for row, strength in zip(path, strengths, strict=True):
            row[self.kept] = coef = self._solve(linear, strength, _SOLVED, coef)
        return path

    def effective_df(self) -> float:
        """The degrees of freedom at strength 1, by Hutchinson's (1989) estimate of a trace."""
        signs = np.sign(uniform(np.arange(_PROBES * self.l2.size), stream(0, "trace")) - 0.5)
        probes = signs.reshape(_PROBES, -1) * np.sqrt(self.l2)
        shrinkage = np.mean([probe @ self._solve(probe, 1.0, _PROBED) for probe in probes])
        return float(min(self.l2.size - shrinkage, self.columns.shape[1]))

    def _solve(self, right: Floats, strength: float, tolerance: float, start: Floats | None = None) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        units, transposed = (self.squares + strength * self.l2) ** -0.5, self.columns.T

        def times(vector: Floats) -> Floats:
            checkpoint()
            coef = units * vector
            return units * (
                self.columns @ (transposed @ coef) / self.total_weight + strength * self.l2 * coef
            )

        matrix = LinearOperator((units.size,) * 2, times, dtype=float)
        guess = None if start is None else start / units
        return units * cg(matrix, units * right, guess, rtol=tolerance, maxiter=_MAX_STEPS)[0]
