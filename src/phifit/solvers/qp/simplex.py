"""The simplex method for: minimise Σ w·ρ(r − φᵀd) − linearᵀd, with ρ the check loss.

A vertex is a *basis* of as many rows as there are columns, all with a zero residual. Each pivot frees
the one whose edge descends most steeply, and follows that edge past as many sign changes as still
lower the loss (Barrodale and Roberts, 1973): a weighted median. The start need not be a vertex: slots
of the basis that no row fills yet are free coordinates, and are filled first.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.simplex import FREE, LENGTH, RESIDUAL, SCORE, SIDE, STEP, UNBOUNDED, WEIGHT, pivot
from phifit.interrupts import checkpoint
from phifit.rows.sample import Matrix

#: Pivots per column after which the updated edges and residuals are no longer trusted. Five are usual.
PIVOTS_PER_COLUMN = 60
#: Multiplications in one call of the kernel, during which Ctrl-C goes unheard: about a tenth of a second.
CALL_WORK = 200_000_000
#: A slot that only very light rows bear on has slopes below the heavy rows' noise. It is filled by
#: allowing for less and less of that noise; but not in a part of the rows, where none may bear on it.
NOISE_SHARES = (1.0, 1e-2, 1e-4, 1e-6, 1e-8)


class Vertex(NamedTuple):
    """Where the simplex stopped. `duals` is None unless they prove it optimal.

    Row j of `edges` is the step that raises the fit by one at row `basis[j]` and keeps it at the others.
    `slack` is how far rounding may have put that row's dual off.
    """

    step: Floats
    basis: Ints
    edges: Floats
    duals: Floats | None
    slack: Floats
    pivots: int


def simplex(
    phi: Matrix,
    residuals: Floats,
    weights: Floats,
    linear: Floats,
    tau: float,
    noise: float,
    basis: Ints | None = None,
) -> Vertex:
    """The optimal vertex, starting from d = 0, where the rows of `basis` (if given) have zero residuals.

    The columns should be about orthonormal. `noise` is the norm of the rounding error in the gradient.
    """
    width, size = linear.size, residuals.size
    columns, rows = np.zeros((6, width)), np.empty((6, size))
    rows[RESIDUAL], rows[WEIGHT] = residuals, weights
    sides, duals = np.copysign(1.0, residuals + 0.0, out=rows[SIDE]), tau - (residuals < 0)
    if basis is None:
        basis, edges = np.full(width, FREE), np.eye(width)
    else:
        basis, edges = basis.copy(), np.ascontiguousarray(np.linalg.inv(phi[basis].array().T))
        sides[basis] = duals[basis] = 0.0
    columns[SCORE] = phi.transposed(weights * duals) + linear
    sparsity = 3 * float(residuals.dot(sides)) / max(size, 1)
    pivots, most = 0, PIVOTS_PER_COLUMN * (width + 4)
    turns = min(CALL_WORK // (2 * width * width + phi.dense.size + 8 * size + 1) + 1, most)
    matrix = np.ascontiguousarray(phi.dense), phi.at, *phi.compressed()
    state = basis, edges, columns, rows, np.empty(size, np.int64), np.empty(size, np.int64)
    for share in (1.0,) if linear.any() else NOISE_SHARES:
        for _ in range(0, most, turns):
            checkpoint()
            more, ended = pivot(matrix, tau, share * noise, sparsity, turns, *state)
            pivots += more
            if ended:
                break
        if FREE not in basis:
            break
        columns[UNBOUNDED] = 0.0
    else:
        return Vertex(columns[STEP], basis, edges, None, columns[LENGTH], pivots)
    # The proof does not trust the kernel's running sums: the basis's duals balance a fresh one.
    duals, basic_weights = tau - (sides < 0), weights[basis]
    duals[basis] = 0.0
    duals[basis] = balancing = edges.dot(phi.transposed(weights * duals) + linear) / -basic_weights
    slack = 4 * noise * columns[LENGTH] / basic_weights
    feasible = (np.abs(balancing - (tau - 0.5)) <= 0.5 + slack).all()
    return Vertex(columns[STEP], basis, edges, duals if feasible else None, slack, pivots)
