"""Whether an optimal vertex is the only optimum.

By complementary slackness every optimum keeps a zero residual where the dual is strictly inside its
bounds, and keeps each other row on its dual's side. So another optimum exists exactly if some mix of
the edges whose duals are at a bound takes no tied row to the wrong side.
"""

from functools import partial

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.hashing import uniform
from phifit.compiled.quantile_scan import Perturbation
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.sample import Matrix
from phifit.solvers.qp.simplex import simplex
from phifit.solvers.quantile.reduced import TIE, CertifiedFit
from phifit.solvers.quantile.vertex import is_blurred

#: A unit step along an edge moves its own row by one; a row that moves by less than this stays put.
STILL = 1e-8
#: Tied rows that a sweep brings back to rule a direction out, and sweeps that may be spent on that.
WITNESSES, MAX_SWEEPS = 256, 6


def is_unique(rows: Rows, fit: CertifiedFit) -> bool | None:
    """Whether the optimum is the only one; None if that could not be decided."""
    reduced, duals, vertex = fit.reduced, fit.proof.duals, fit.proof.vertex
    if duals is None or vertex is None or fit.loss == 0 or vertex.basis.size == rows.totals.size:
        return True
    leaning = duals[vertex.basis] - (reduced.tau - 0.5)
    flat = 0.5 - np.abs(leaning) <= vertex.slack
    if not flat.any():
        return True
    edges, phi, y = vertex.edges[:, flat] * -np.sign(leaning[flat]), reduced.rows.matrix, reduced.rows.y
    widths = _tie_widths(reduced.perturbation, y, rows.basis.response_shift[0])
    tied = np.abs(y - phi.times(fit.coef)) <= widths + TIE * phi.rounding(fit.coef)
    tied[vertex.basis] = False
    sides = np.sign(duals[tied] - (reduced.tau - 0.5))
    constraints = phi[tied].times(edges) * sides[:, None]
    known = fit.coef, reduced.offset, reduced.perturbation, reduced.rows.positions
    for _ in range(MAX_SWEEPS):
        if (mix := _feasible_direction(constraints)) is None:
            return True
        visit = partial(_violated, *known, edges, mix)
        if y.size == rows.totals.size or len(more := rows.sweep(visit, _some)) == 0:
            return None if is_blurred(vertex.slack[flat], reduced.tau) else False
        constraints = np.concatenate([constraints, more])
    return None


def _tie_widths(perturbation: Perturbation, y: Floats, shift: float) -> Floats:
    """y was rounded before it was shifted."""
    return TIE * (perturbation.widths(y) + EPS * abs(shift))


def _feasible_direction(constraints: Floats) -> Floats | None:
    """A mix λ ≥ 0 that sums to one and has constraints·λ ≤ 0, if there is one."""
    count = constraints.shape[1]
    blocked = (constraints > STILL).any(axis=0)
    if not blocked.all():
        return np.eye(count)[np.argmin(blocked)]
    if count == 1:
        return None
    # With the last share eliminated, the sum of the violations is a check loss at τ = 1.
    distinct = np.unique(constraints[(constraints > STILL).any(axis=1)].round(12), axis=0)
    constraints = np.concatenate([distinct, -np.eye(count)])
    phi = Matrix((constraints[:, -1:] - constraints[:, :-1]).T, np.arange(count - 1))
    residuals = constraints[:, -1] - STILL / 16 * uniform(np.arange(len(constraints)), 0)
    noise = EPS * float(np.abs(constraints).sum())
    step = simplex(phi, residuals, np.ones(len(constraints)), np.zeros(count - 1), 1.0, noise).step
    mix = np.append(step, 1 - step.sum())
    return mix if (constraints @ mix).max() <= STILL else None


def _violated(
    coef: Floats,
    offset: Floats,
    perturbation: Perturbation,
    known: Ints,
    edges: Floats,
    mix: Floats,
    block: Block,
) -> Floats:
    """The constraints that the mix violates, of tied rows outside the working set."""
    residuals, y = block.residuals(coef), block.residuals(0 * coef)
    tied = np.abs(residuals) <= _tie_widths(perturbation, y, block.centre[0, -1])
    index = np.flatnonzero(tied)
    positions = block.positions()[index]
    perturbed = residuals[index] + (perturbation.of(y[index], positions) - block.fitted(offset)[index])
    sides = np.where(perturbed < 0, -1.0, 1.0)
    wrong = np.flatnonzero(sides * block.fitted(edges @ mix)[index] > STILL)
    wrong = wrong[~np.isin(positions[wrong], known)][:WITNESSES]
    return block.take(index[wrong], sparse=True).matrix.times(edges) * sides[wrong, None]


def _some(left: Floats, right: Floats) -> Floats:
    return left if len(left) > 4 * WITNESSES else np.concatenate([left, right])
