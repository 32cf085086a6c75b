"""The optimum that a very faint penalty chooses among the check loss's ties.

A linear program has the same optimum under every strength of a penalty up to some limit: of its own optima,
the one of least penalty (Mangasarian and Meyer, 1979). So the penalty is raised until it is well resolved.
The answer stands if it loses nothing by the true objective, and else the limit is lower.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.linalg.whitening import scaled
from phifit.notes import Note
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.faint import FAINT, ROUNDING, FaintTerms
from phifit.solvers.qp.active_set import FEASIBLE
from phifit.solvers.quantile.reduced import CertifiedFit

Solve = Callable[[Regulariser, Floats | None], CertifiedFit]

#: The shares of the loss's slope to which the faint terms are raised in turn.
_FORCES = 1e-4, 1e-6, 1e-8, 1e-10
#: A share of the loss's slope that decides eight digits by itself.
_EIGHT_DIGITS = 1e-8
_UNRESOLVED = Note(
    "tie_not_resolved",
    "The penalty is too faint to decide among fits with the same loss, so this may not be the one that it "
    "prefers. A stronger penalty decides.",
)


def with_ties_decided(
    solve: Solve, rows: Rows, regulariser: Regulariser, norms: Floats, fit: CertifiedFit
) -> tuple[CertifiedFit, tuple[Note, ...]]:
    """`fit` is optimal to the rounding of the objective. `norms` are the columns' root mean squares."""
    size, total = float(norms @ np.abs(fit.coef)) + fit.reduced.perturbation.scale, rows.totals.total_weight
    terms = FaintTerms.of(regulariser, norms, size)
    if not terms.force or _is_pinned(fit, int(regulariser.kept.sum())):
        return fit, ()
    notes: tuple[Note, ...] = ()
    for force in (force for force in _FORCES if force > terms.force):
        lifted = terms.lifted(force, fit.coef)
        try:
            other, notes = solve(lifted, fit.coef), ()
        except SolverError:
            notes = (_UNRESOLVED,) if terms.force < _EIGHT_DIGITS else ()
            continue
        if other.reduced.rows.size < rows.totals.size:
            # Sweeps prove a fit by a last step, whose gain is slight but which a light penalty can make long.
            other = other._replace(coef=other.proof.coef)
        if force > FAINT:
            # Some terms may be faint even beside the faint ones.
            other, notes = with_ties_decided(solve, rows, lifted, norms, other)
        rise = rows.sweep(partial(_rise, fit.reduced.tau, fit.coef, other.coef))
        no_worse = rise / total + regulariser.rise(fit.coef, other.coef) <= ROUNDING * size
        if no_worse and regulariser.excess(other.coef) < FEASIBLE:
            held = terms.firm.l2.any() or terms.firm.root.size
            proof = other.proof._replace(df=fit.proof.df) if held else other.proof
            iterations = fit.iterations + other.iterations
            return fit._replace(
                coef=other.coef, loss=fit.loss + rise, proof=proof, iterations=iterations
            ), notes
    return fit, notes


def _is_pinned(fit: CertifiedFit, width: int) -> bool:
    """Whether the rows whose duals are well inside their bounds, and so stay on the fit, determine it."""
    assert fit.proof.duals is not None
    inside = np.flatnonzero(np.abs(fit.proof.duals - (fit.reduced.tau - 0.5)) < 0.5 - 1e-3)
    return inside.size >= width and bool(np.linalg.matrix_rank(fit.reduced.rows.take(inside).phi) >= width)


def _rise(tau: float, old: Floats, new: Floats, block: Block) -> float:
    """The change of the summed check loss, taken from the move so that a wild y hides none of it."""
    before, move = block.residuals(old), block.fitted(new - old)
    crossed = np.maximum(np.where(before < 0, before - move, move - before), 0.0)
    return float(scaled(crossed - (tau - (before < 0)) * move, block.total_weight).sum())
