"""A piecewise-linear program with no quadratic, by the quantile simplex.

Each row is a check loss at τ = 1 plus a linear term, and a constraint is one with a steep side.
"""

import numpy as np

from phifit.arrays import EPS
from phifit.rows.sample import Matrix
from phifit.solvers.qp.program import PiecewiseLinearQP, PrimalDual
from phifit.solvers.qp.simplex import simplex

#: The slope of a broken constraint, beside all other slopes together.
STEEP = 16.0
#: How many times its rounding a vertex's dual must lie inside its bounds to rule out other optima.
PLAIN = 1e3


def sole_vertex(program: PiecewiseLinearQP) -> PrimalDual | None:
    """The optimum if it is plainly the only one, else None."""
    A, soft = program.rows, np.isfinite(program.high)
    if program.root.size or not A.shape[1]:
        return None
    spans = np.where(soft, program.high - program.low, 0.0)
    parts = (spans + np.abs(program.low)) @ np.abs(A) + np.abs(program.linear)
    size = float(np.linalg.norm(parts))
    weights, linear = np.where(soft, spans, STEEP * size), program.low @ A - program.linear
    phi = Matrix(np.ascontiguousarray(A.T), np.arange(A.shape[1]))
    vertex = simplex(phi, program.targets, weights, linear, 1.0, 4 * EPS * STEEP * size)
    if vertex.duals is None or (vertex.duals[~soft] > 0.5).any():
        return None
    basis, duals = vertex.basis, vertex.duals
    margins = np.minimum(duals[basis], 1 - duals[basis])
    if not (margins > PLAIN * vertex.slack).all():
        return None
    z = vertex.step + (program.targets[basis] - A[basis] @ vertex.step) @ vertex.edges
    tight = np.zeros(len(A), bool)
    tight[basis] = True
    optimum = PrimalDual(z, program.low + weights * duals, tight, True, vertex.pivots)
    # The edges have drifted with every pivot, so the multipliers are refined once, as z is.
    optimum.multipliers[basis] += vertex.edges @ program.imbalance(optimum)
    residuals = program.targets - A @ z
    noise = 64 * EPS * (np.abs(A) @ np.abs(z) + np.abs(program.targets))
    sided = (np.where(duals > 0, -residuals, residuals) <= noise) | tight
    balanced = np.abs(program.imbalance(optimum)).max() <= 512 * EPS * size
    return optimum if balanced and sided.all() else None
