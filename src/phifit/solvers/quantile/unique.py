"""Whether an optimal vertex is the only optimum.

By complementary slackness every optimum keeps a zero residual where the dual is strictly inside its
bounds, and keeps each other row on its dual's side. So another optimum exists exactly if some mix of
the edges whose duals are at a bound takes no tied row to the wrong side.
"""

from functools import partial

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.linalg.block import Block
from phifit.linalg.hashing import uniform
from phifit.linalg.rows import Rows
from phifit.solvers.quantile.kept import Kept, Matrix
from phifit.solvers.quantile.reduced import TIE, Jitter, Optimum
from phifit.solvers.quantile.simplex import simplex
from phifit.solvers.quantile.vertex import is_blurred

#: A unit step along an edge moves its own row by one; a row that moves by less than this stays put.
STILL = 1e-8
#: Tied rows that a sweep brings back to rule a direction out, and sweeps that may be spent on that.
WITNESSES, MAX_SWEEPS = 256, 6


def is_unique(rows: Rows, optimum: Optimum) -> bool | None:
    """Whether the optimum is the only one; None if that could not be decided."""
    reduced, duals, corner = optimum.reduced, optimum.proof.duals, optimum.proof.detail
    if duals is None or optimum.loss == 0 or corner.basis.size == rows.census.size:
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
    way_out = None if is_blurred(corner.slack[flat], reduced.tau) else False
    index = np.flatnonzero(tied)
    walls = reduced.phi.take(index).times(edges) * np.sign(duals[index] - (reduced.tau - 0.5))[:, None]
    for _ in range(MAX_SWEEPS):
        if (mix := _way_out(walls)) is None:
            return True
        if reduced.y.size == rows.census.size:
            return way_out
        fit = optimum.coef, reduced.offset
        visit = partial(_walls, fit, reduced.jitter, reduced.positions, edges, mix)
        if len(more := rows.sweep(visit, _some)) == 0:
            return way_out
        walls = np.concatenate([walls, more])
    return None


def _tie_widths(jitter: Jitter, y: Floats, shift: float) -> Floats:
    """y was rounded before it was shifted."""
    return TIE * (jitter.widths(y) + EPS * abs(shift))


def _way_out(walls: Floats) -> Floats | None:
    """A mix λ ≥ 0 that sums to one and has walls·λ ≤ 0, if there is one."""
    count = walls.shape[1]
    blocked = (walls > STILL).any(axis=0)
    if not blocked.all():
        return np.eye(count)[np.argmin(blocked)]
    if count == 1:
        return None
    # With the last share eliminated, Σ max(wall·λ, 0) is a check loss at τ = 1.
    walls = np.concatenate([np.unique(walls[(walls > STILL).any(axis=1)].round(12), axis=0), -np.eye(count)])
    phi = Matrix((walls[:, -1:] - walls[:, :-1]).T, np.arange(count - 1))
    residuals = walls[:, -1] - STILL / 16 * uniform(np.arange(len(walls)), 0)
    noise = EPS * float(np.abs(walls).sum())
    step = simplex(phi, residuals, np.ones(len(walls)), np.zeros(count - 1), 1.0, noise).step
    mix = np.append(step, 1 - step.sum())
    return mix if (walls @ mix).max() <= STILL else None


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
    return Kept.of(block, index[wrong]).phi.times(edges) * sides[wrong, None]


def _some(left: Floats, right: Floats) -> Floats:
    return left if len(left) > 4 * WITNESSES else np.concatenate([left, right])
