"""What a penalty adds to Huber regression where its loss is flat in some directions.

With far more columns than rows, it is solved by column generation. Along the flat directions the penalty
and the constraints decide, or leave the optimum open.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.rho import INSIDE
from phifit.errors import DataError
from phifit.linalg.factorisation import GramFactorisation
from phifit.notes import Option
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.residuals import root_weights, row_counts, rows_within, scaled_residuals, squares_within
from phifit.rows.rows import Rows
from phifit.solvers.column_generation import WorkingColumns
from phifit.solvers.faint import FAINT, ROUNDING, FaintTerms
from phifit.solvers.least_squares.penalised import least_penalty
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.least_squares.wide import NARROW, VERY_WIDE
from phifit.solvers.least_squares.wide_ridge import check_side
from phifit.solvers.m_estimation.exact_fit import Plane
from phifit.solvers.m_estimation.huber_model import Point, Regularised
from phifit.solvers.m_estimation.huber_newton import Iterate, Newton, loss_gradient
from phifit.solvers.m_estimation.sums import FAILED_GAP
from phifit.solvers.qp.active_set import solve_active_set
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import penalty_force
from phifit.solvers.regularise import takes_part

Descend = Callable[[Newton, Point | None, Callable[[Iterate], bool] | None], tuple[Iterate, Plane | None]]

#: Columns for each row from which a working set pays.
_COLUMNS_PER_ROW = 3
#: The multiple of a gradient's doubt by which a column must violate optimality to enter.
_SURE = 4.0
#: Multiples of a gradient's doubt: below which a penalty decides under eight digits, and for a tie.
_UNRESOLVED, _TIED = 1e8, 16.0
#: A mean score of the outside rows below this is 0.
_BALANCED = 1e-13
#: The most, as a share of the corner, by which a row inside may count as on it.
_EDGE = 1e-6


def on_few_columns(
    newton: Newton, descend: Descend, warm: Point | None, near: Floats | None
) -> tuple[Iterate, Plane | None]:
    """What `descend` gives for all of `newton`'s columns, but for the vectors and matrices of the sums.

    The columns that `near` uses are tried first. It may be an exact fit, which is no `warm` start.
    """
    rows, whole = newton.rows, newton.subproblem
    assert isinstance(whole, Regularised)
    if rows.width <= max(2 * NARROW, _COLUMNS_PER_ROW * rows.totals.size):
        return descend(newton, warm, None)
    sample, limit = rows.gather(sparse=True), max(3 * NARROW, 8 * rows.totals.size)
    working = WorkingColumns(sample, whole.regulariser, whole.norms, near)
    grown = False

    def lacking(state: Iterate) -> bool:
        """Asked at each scale on the way down, since at the last the gradient may be all rounding."""
        nonlocal grown
        coef = part.widened(state.point.coef)
        gradient = rows.sweep(partial(loss_gradient, newton.k, coef, state.point.scale)) / whole.total
        return (grown := working.grow(coef, gradient, _SURE * state.doubt(rows.totals.n)))

    while rows.width <= VERY_WIDE or working.chosen.sum() <= limit:
        part, grown = working.restricted(), False
        norms = np.sqrt(np.average(np.square(part.phi), axis=0, weights=sample.total_weight))
        subproblem = Regularised(part.regulariser, norms, whole.total)
        narrow = Newton(part.rows, newton.k, newton.rule, subproblem, newton.target)
        state, plane = descend(narrow, warm and warm._replace(coef=part.narrowed(warm.coef)), lacking)
        newton.iterations += narrow.iterations
        point = state.point._replace(coef=part.widened(state.point.coef))
        if not (grown or lacking(state)):
            return state._replace(point=point), plane and replace(plane, coef=part.widened(plane.coef))
        # At a scale of 0 the loss has corners, from which no Newton step leads away.
        warm = None if state.floored else point
    raise DataError(
        "too_wide",
        f"This Huber fit uses over {limit:,} of the {rows.width:,} columns, "
        "and would be very slow. Raise the l1_ratio, use a plain Ridge, or use ",
        Option("loss", "l2"),
        ".",
    )


def absolute_limit(newton: Newton, state: Iterate) -> Plane:
    """The optimum at a scale of 0, where the loss is k·Σ √w·|r|, by the L1 solver."""
    from phifit.solvers.quantile.penalised.columns import ByColumns
    from phifit.solvers.quantile.penalised.rows import by_rows

    rows, whole, (near, scale) = newton.rows.mapped(_rooted), newton.subproblem, state.point
    assert isinstance(whole, Regularised)
    regulariser = whole.regulariser.times(whole.total / (2 * newton.k * rows.totals.total_weight))
    if rows.totals.size < rows.width:
        coef = ByColumns(rows.gather(sparse=True), whole.norms, regulariser, 0.5, 0).solve(near).coef
    else:
        coef = by_rows(rows, factorise(rows), regulariser, 0.5, 0, near).coef
    reach = 4 * newton.k * scale
    return Plane(coef, None, newton.rows.sweep(partial(squares_within, coef, reach))[1], reach)


def _rooted(block: Block) -> Block:
    return block if block.weights is None else block.reweighted(np.sqrt(block.weights), block.counts)


def decided(
    newton: Newton, subproblem: Regularised, state: Iterate, plane: Plane | None, *, wide: bool
) -> tuple[Floats, bool | None]:
    """The optimum, and whether it is unique.

    Newton's steps settle the loss, but a faint penalty is lost in the rounding of its gradient.
    """
    rows, coef, (last, scale) = newton.rows, (plane or state.point).coef, state.point
    regulariser, norms, doubt = subproblem.regulariser, subproblem.norms, state.doubt(rows.totals.n)
    corner = np.inf if plane and not plane.off else INSIDE * newton.k * scale
    # Newton's steps may end on the edge of a flat stretch, where rounding alone puts a row inside.
    clear, corner = 0.0 if plane else corner, corner - min(_TIED * state.rounding.working, _EDGE * corner)
    inside = rows.mapped(partial(rows_within, last, corner))
    if wide:
        check_side(int(sqrt(rows.width * inside.totals.size)))
        root, loose = inside.gather().phi, regulariser.kept
    else:
        factor = factorise(inside)
        # A block decides its own columns.
        undecided = takes_part(factor) & ~regulariser.root[:, ~factor.kept].any(axis=0)
        if not (loose := undecided.any(axis=1) & regulariser.kept).any():
            return coef, True
        root = _invariants(factor)
    # On the way to an exact fit, a coefficient may have passed the penalty's corner.
    passed = (coef * last * regulariser.l1 < 0).any()
    least = least_penalty if wide else _least_penalty
    decide = partial(_at_equal_loss, least, rows, root, last, corner, clear)
    size, force = float(norms @ np.abs(coef)) + scale, penalty_force(regulariser, coef, norms)
    terms = FaintTerms.of(regulariser, norms, size)
    if passed or 0 < force < _UNRESOLVED * doubt:
        coef, unique = decide(regulariser, coef)
        if not (terms.force and terms.firm.penalised().any()):
            return coef, unique
    if terms.force:
        best, unique = decide(terms.lifted(FAINT, coef), coef)
        if regulariser.rise(coef, best) <= ROUNDING * size:
            return best, unique
    gradient = rows.sweep(partial(loss_gradient, newton.k, last, scale)) / subproblem.total
    face = Face.within(regulariser, coef, gradient, norms, _TIED * doubt * norms)
    face = face.on(loose[face.columns])
    return coef, face.is_unique(root[:, face.columns])


def _least_penalty(root: Floats, regulariser: Regulariser, coef: Floats) -> tuple[Floats, bool | None]:
    """As `least_penalty`, with `root` as equalities. That is exact beside constraints, but slow if wide."""
    norms, curvatures = np.linalg.norm(root, axis=0), regulariser.l2 + np.square(regulariser.root).sum(axis=0)
    if curvatures.any():
        # The strength is immaterial here, but a curvature far below one would count as none.
        regulariser = regulariser.times(1 / curvatures[curvatures > 0].min())
    held = regulariser.with_rows(root, root @ coef, np.ones(len(root), bool), coef)
    best, zeros = solve_active_set(root[:0], np.empty(0), held, coef)[0], np.zeros(coef.size)
    face = Face.of(held, best, zeros, norms, penalty_force(held, best, norms))
    return best, face.is_unique(root[:, face.columns])


def _at_equal_loss(
    least: Callable[[Floats, Regulariser, Floats], tuple[Floats, bool | None]],
    rows: Rows,
    root: Floats,
    reference: Floats,
    corner: float,
    clear: float,
    regulariser: Regulariser,
    coef: Floats,
) -> tuple[Floats, bool | None]:
    """The least penalty that keeps the fit of the rows inside, and the summed |r| of those outside.

    The outside rows are those beyond the `corner` of the fit `reference`. They must stay `clear` of the fit,
    on their side, which becomes a constraint for each that would not.
    """
    score, count = rows.sweep(partial(_outside_score, reference, corner))
    if count:
        # Where the outside rows balance, what is left of their score is rounding and would fix a tie.
        beyond = score - np.linalg.lstsq(root.T, score)[0] @ root if root.size else score
        root = np.vstack([root, score / count]) if np.abs(beyond).max() > _BALANCED * count else root
    held = np.empty(0, np.int64)
    while True:
        best, unique = least(root, regulariser, coef)
        crossed = rows.gather(partial(_crossing, reference, corner, coef, best, clear))
        # A row that is held already crosses only by rounding, and would do so for ever.
        crossed = crossed.take(np.flatnonzero(~np.isin(crossed.positions, held)))
        if not crossed.y.size:
            return best, unique
        held = np.append(held, crossed.positions)
        sides = np.sign(crossed.y - crossed.phi @ reference)
        limits = np.maximum(
            sides * crossed.y - clear / np.sqrt(crossed.weights), sides * (crossed.phi @ coef)
        )
        regulariser = regulariser.with_rows(sides[:, None] * crossed.phi, limits, sides == 0, coef)


def _sides(coef: Floats, corner: float, block: Block) -> Floats:
    residuals = scaled_residuals(coef, 1.0, block)
    return np.sign(residuals) * (np.abs(residuals) > corner)


def _outside_score(coef: Floats, corner: float, block: Block) -> tuple[Floats, float]:
    scores = _sides(coef, corner, block) * root_weights(block) * row_counts(block)
    return block.transposed(scores), float(np.abs(scores).sum())


def _crossing(reference: Floats, corner: float, old: Floats, new: Floats, clear: float, block: Block) -> Ints:
    """The outside row that the move takes furthest past its limit, if it does so by more than rounding."""
    sides, roots = _sides(reference, corner, block), root_weights(block)
    room = np.maximum(sides * scaled_residuals(old, 1.0, block) - clear, 0.0)
    moves = sides * block.fitted(new - old) * roots
    past = moves - room - FAILED_GAP * roots * (np.abs(old).sum() + np.abs(new).sum())
    return np.argsort(-past)[: min(1, np.count_nonzero(past > 0))]


def _invariants(factor: GramFactorisation) -> Floats:
    """Rows that span the same space as Φ's: each kept coefficient, with the redundant ones moved into it."""
    root = np.eye(factor.kept.size)[factor.kept]
    root[:, ~factor.kept] = -(factor.null * takes_part(factor))[factor.kept]
    return root
