"""Penalised least squares on a root of the Hessian, where some directions are flat or nearly so.

Along them the penalty decides alone, however faint it is. So optimality and ties are judged relative to
the penalty's own size, by a gradient that keeps its digits.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.objective.regulariser import Regulariser
from phifit.solvers.qp.active_set import FEASIBLE, face_gradient, solve_active_set
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import kkt_residual, penalty_force

#: A singular value below this share of the greatest is rounding.
LOST = 64 * EPS
#: Multiples of a gradient's rounding within which it is tied, and beyond which it breaches optimality.
_TIE_ROUNDINGS, _BREACH_ROUNDINGS = 1024, 64


class SquaresOptimum(NamedTuple):
    """`gap` is the breach of optimality relative to the penalty, where that may be all that decides."""

    coef: Floats
    df: float
    rss: float
    method: str
    steps: int
    unique: bool | None = True
    gap: float = 0.0


def solve_on_root(root: Floats, target: Floats, regulariser: Regulariser, start: Floats) -> SquaresOptimum:
    """Minimise ½‖root·b − target‖² plus the penalty. The root has full row rank."""
    start = start if regulariser.excess(start) <= FEASIBLE else regulariser.feasible
    norms = np.linalg.norm(root, axis=0)
    size = float(np.linalg.norm(target) + norms @ np.abs(start))
    force = penalty_force(regulariser, start, norms)
    norms = np.where(norms > 0, norms, 1.0)
    if 0 < force < EPS * size:
        # A penalty that cannot move the fit by one rounding has the same optimum at any fainter strength.
        least = EPS * size * np.linalg.svd(root / norms, compute_uv=False)[-1] ** 2
        regulariser = regulariser.times(max(least / force, 1.0))
    blocks = regulariser.root
    coef, steps = solve_active_set(root, target, regulariser, start)
    if regulariser.stiff(np.square(root).sum(axis=0)).any():
        gradient, noise = (root @ coef - target) @ root, LOST * size * norms
    else:
        stacked = np.vstack([root, blocks]), np.r_[target, np.zeros(len(blocks))]
        gradient, noise = face_gradient(*stacked, regulariser.without_blocks(), coef)
        gradient -= (blocks @ coef) @ blocks
    left = np.abs(kkt_residual(regulariser, coef, gradient, norms)).max(initial=0.0)
    # No gradient is resolved below the rounding of a rounding, and a flat direction would go unchecked.
    floor = EPS * EPS * size * (len(root) < np.count_nonzero(regulariser.kept))
    breach = max(left - _BREACH_ROUNDINGS * (noise / norms).max(initial=0.0), floor)
    face = Face.within(regulariser, coef, gradient, norms, _TIE_ROUNDINGS * noise)
    used, force = root[:, face.columns], penalty_force(regulariser, coef, norms)
    rss, gap = float(np.square(root @ coef - target).sum()), breach / force if force else 0.0
    return SquaresOptimum(coef, face.effective_df(used), rss, "active set", steps, face.is_unique(used), gap)


def compressed(root: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The same least squares in as many rows as its rank, without the residual that no fit can reach."""
    norms = np.linalg.norm(root, axis=0)
    left, values, _ = np.linalg.svd(root / np.where(norms > 0, norms, 1.0), full_matrices=False)
    left = left[:, values > LOST * values.max(initial=0.0)]
    return left.T @ root, target @ left
