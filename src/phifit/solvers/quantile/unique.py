"""Whether an optimal vertex is the only optimum.

By complementary slackness every optimum keeps a zero residual where the dual is strictly inside its
bounds, and keeps each other row on its dual's side. So another optimum exists exactly if some mix of
the edges whose duals are at a bound takes no tied row to the wrong side.
"""

from functools import partial

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.hashing import uniform
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.quantile.reduced import TIE, Jitter, Optimum
from phifit.solvers.quantile.simplex import simplex
from phifit.solvers.quantile.vertex import is_blurred
from phifit.solvers.quantile.working_set import Matrix, WorkingSet

#: A unit step along an edge moves its own row by one; a row that moves by less than this stays put.
STILL = 1e-8
#: Tied rows that a sweep brings back to rule a direction out, and sweeps that may be spent on that.
WITNESSES, MAX_SWEEPS = 256, 6


def is_unique(rows: Rows, optimum: Optimum) -> bool | None:
    """Whether the optimum is the only one; None if that could not be decided."""
    reduced, duals, corner = optimum.reduced, optimum.proof.duals, optimum.proof.detail
    if duals is None or optimum.loss == 0 or corner.basis.size == rows.totals.size:
        return True
    leaning = duals[corner.basis] - (reduced.tau - 0.5)
    flat = 0.5 - np.abs(leaning) <= corner.slack
    if not flat.any():
        return True
    edges = corner.edges[:, flat] * -np.sign(leaning[flat])
    residuals = reduced.y - reduced.phi.times(optimum.coef)
    widths = _tie_widths(reduced.jitter, reduced.y, rows.basis.response_shift[0])
    tied = np.abs(residuals) <= widths + TIE * reduced.phi.rounding(optimum.coef)
    tied[corner.basis] = False
    feasible_direction = None if is_blurred(corner.slack[flat], reduced.tau) else False
    index = np.flatnonzero(tied)
    tie_constraints = (
        reduced.phi.take(index).times(edges) * np.sign(duals[index] - (reduced.tau - 0.5))[:, None]
    )
    for _ in range(MAX_SWEEPS):
        if (mix := _way_out(tie_constraints)) is None:
            return True
        if reduced.y.size == rows.totals.size:
            return feasible_direction
        fit = optimum.coef, reduced.offset
        visit = partial(_walls, fit, reduced.jitter, reduced.positions, edges, mix)
        if len(more := rows.sweep(visit, _some)) == 0:
            return feasible_direction
        tie_constraints = np.concatenate([tie_constraints, more])
    return None


def _tie_widths(jitter: Jitter, y: Floats, shift: float) -> Floats:
    """y was rounded before it was shifted."""
    return TIE * (jitter.widths(y) + EPS * abs(shift))


def _way_out(tie_constraints: Floats) -> Floats | None:
    """A mix λ ≥ 0 that sums to one and has walls·λ ≤ 0, if there is one."""
    count = tie_constraints.shape[1]
    blocked = (tie_constraints > STILL).any(axis=0)
    if not blocked.all():
        return np.eye(count)[np.argmin(blocked)]
    if count == 1:
        return None
    # With the last share eliminated, Σ max(wall·λ, 0) is a check loss at τ = 1.
    tie_constraints = np.concatenate(
        [np.unique(tie_constraints[(tie_constraints > STILL).any(axis=1)].round(12), axis=0), -np.eye(count)]
    )
    phi = Matrix((tie_constraints[:, -1:] - tie_constraints[:, :-1]).T, np.arange(count - 1))
    residuals = tie_constraints[:, -1] - STILL / 16 * uniform(np.arange(len(tie_constraints)), 0)
    noise = EPS * float(np.abs(tie_constraints).sum())
    step = simplex(phi, residuals, np.ones(len(tie_constraints)), np.zeros(count - 1), 1.0, noise).step
    mix = np.append(step, 1 - step.sum())
    return mix if (tie_constraints @ mix).max() <= STILL else None


def _walls(
    fit: tuple[Floats, Floats], jitter: Jitter, known: Ints, edges: Floats, mix: Floats, block: Block
) -> Floats:
    """The walls of tied rows that were not kept and that the mix would take to the wrong side."""
    residuals, y = block.residuals(fit[0]), block.residuals(0 * fit[0])
    tied = np.abs(residuals) <= _tie_widths(jitter, y, block.centre[0, -1])
    index = np.flatnonzero(tied)
    positions = block.positions()[index]
    jittered = residuals[index] + (jitter.of(y[index], positions) - block.fitted(fit[1])[index])
    sides = np.where(jittered < 0, -1.0, 1.0)
    wrong = np.flatnonzero(sides * block.fitted(edges @ mix)[index] > STILL)
    wrong = wrong[~np.isin(positions[wrong], known)][:WITNESSES]
    return WorkingSet.of(block, index[wrong]).phi.times(edges) * sides[wrong, None]


def _some(left: Floats, right: Floats) -> Floats:
    return left if len(left) > 4 * WITNESSES else np.concatenate([left, right])
