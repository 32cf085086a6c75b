"""The directions in which Huber's loss is flat: what a penalty or constraints decide, and leave open."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.compiled.rho import INSIDE
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.penalised import least_penalty
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.m_estimation.exact_fit import Plane, rows_within
from phifit.solvers.m_estimation.huber_model import Regularised
from phifit.solvers.m_estimation.huber_newton import Newton, State, loss_gradient
from phifit.solvers.m_estimation.huber_wide import held_sample
from phifit.solvers.m_estimation.sums import FAILED_GAP, root_weights, row_counts, scaled_residuals
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import penalty_force

#: Multiples of a gradient's doubt: below which a penalty decides under eight digits, and for a tie.
_UNRESOLVED, _TIED = 1e8, 16.0
#: A column with less than this share in a vanishing combination takes no part in it.
_NO_PART = 1e-9


def decided(newton: Newton, state: State, plane: Plane | None, *, wide: bool) -> tuple[Floats, bool | None]:
    """The optimum, and whether it is unique.

    Newton's steps settle the loss, but a faint penalty is lost in the rounding of its gradient.
    """
    rows, subproblem, coef = newton.rows, cast(Regularised, newton.subproblem), (plane or state.point).coef
    regulariser, doubt = subproblem.regulariser, state.doubt(rows.totals.n)
    corner = np.inf if plane and not plane.off else INSIDE * newton.k * state.point.scale
    inside = rows.mapped(partial(rows_within, state.point.coef, corner))
    if wide:
        root, loose = held_sample(inside).phi, regulariser.kept
    else:
        factor = factorise(inside)
        if not (loose := _takes_part(factor).any(axis=1) & regulariser.kept).any():
            return coef, True
        root = _invariants(factor)
    # On the way to an exact fit, a coefficient may have passed the penalty's corner.
    passed = (coef * state.point.coef * regulariser.l1 < 0).any()
    if passed or 0 < penalty_force(regulariser, coef, subproblem.norms) < _UNRESOLVED * doubt:
        return _at_equal_loss(
            rows, root, regulariser, coef, state.point.coef, corner, 0.0 if plane else corner
        )
    gradient = rows.sweep(partial(loss_gradient, newton.k, *state.point)) / subproblem.total
    face = Face.within(regulariser, coef, gradient, subproblem.norms, _TIED * doubt * subproblem.norms)
    face = face.on(loose[face.columns])
    return coef, face.is_unique(root[:, face.columns])


def _at_equal_loss(
    rows: Rows,
    root: Floats,
    regulariser: Regulariser,
    coef: Floats,
    judge: Floats,
    corner: float,
    clear: float,
) -> tuple[Floats, bool | None]:
    """The least penalty that keeps the fit of the rows inside, and the summed |r| of those outside.

    The outside rows are those beyond the `corner` of the fit `judge`. They must stay `clear` of the fit, on
    their side, which becomes a constraint for each that would not.
    """
    pull, count = rows.sweep(partial(_outside_pull, judge, corner))
    root = np.vstack([root, pull / count]) if count else root
    while True:
        best, unique = least_penalty(root, regulariser, coef)
        crossed = rows.gather(partial(_crossing, judge, corner, coef, best, clear))
        if not crossed.y.size:
            return best, unique
        sides = np.sign(crossed.y - crossed.phi @ judge)
        limits = np.maximum(
            sides * crossed.y - clear / np.sqrt(crossed.weights), sides * (crossed.phi @ coef)
        )
        regulariser = replace(
            regulariser, rows=np.vstack([regulariser.rows, sides[:, None] * crossed.phi]), feasible=coef,
            limits=np.r_[regulariser.limits, limits], equal=np.r_[regulariser.equal, sides == 0],
        )  # fmt: skip


def _sides(coef: Floats, corner: float, block: Block) -> Floats:
    residuals = scaled_residuals(coef, 1.0, block)
    return np.sign(residuals) * (np.abs(residuals) > corner)


def _outside_pull(coef: Floats, corner: float, block: Block) -> tuple[Floats, float]:
    pulls = _sides(coef, corner, block) * root_weights(block) * row_counts(block)
    return block.transposed(pulls), float(np.abs(pulls).sum())


def _crossing(judge: Floats, corner: float, old: Floats, new: Floats, clear: float, block: Block) -> Ints:
    """The outside row that the move takes furthest past its limit, if it does so by more than rounding."""
    sides, roots = _sides(judge, corner, block), root_weights(block)
    room = np.maximum(sides * scaled_residuals(old, 1.0, block) - clear, 0.0)
    moves = sides * block.fitted(new - old) * roots
    past = moves - room - FAILED_GAP * roots * (np.abs(old).sum() + np.abs(new).sum())
    return np.argsort(-past)[: min(1, np.count_nonzero(past > 0))]


def _takes_part(factor: GramFactorisation) -> Mask:
    parts = np.abs(factor.null) * np.sqrt(factor.gram.diagonal()[: factor.kept.size, None])
    return (parts > _NO_PART * parts.max(axis=0, initial=0.0)) | ((factor.null != 0) & ~factor.kept[:, None])


def _invariants(factor: GramFactorisation) -> Floats:
    """Rows that span the same space as Φ's: each kept coefficient, with the redundant ones moved into it."""
    root = np.eye(factor.kept.size)[factor.kept]
    root[:, ~factor.kept] = -(factor.null * _takes_part(factor))[factor.kept]
    return root
