"""Models that are linear in their coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.errors import quoted
from phifit.linalg.estimability import Estimability
from phifit.linalg.factorisation import (
    NO_PART,
    REDUNDANT_ROUNDINGS,
    RESOLUTION,
    GramFactorisation,
    rounding_of,
)
from phifit.models.base import Model
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.plain import factorise
from phifit.warning import warn


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    """`working` holds the coefficients in the working basis, and `coef` the same in the user's units.

    Both have a leading axis if there are several responses or levels. Columns that are not `kept`
    are redundant: 0 in `working`, NaN in `coef`. `null` holds, for each, a working combination that
    vanishes on the training rows. `estimability` is None if every prediction is determined. One that is
    not gives a warning, and NaN if the model is `strict`.
    """

    basis: WorkingBasis
    working: Floats
    coef: Floats
    kept: Mask
    null: Floats
    estimability: Estimability | None = None
    strict: bool = True

    @classmethod
    def solved(cls, problem: Problem, estimate: Estimate) -> "LinearModel":
        """The model of an optimum."""
        basis, working, factor, low = problem.rows.basis, estimate.coef, estimate.factor, estimate.coef_low
        if working.ndim == 1:
            coef = basis.user_coef(working, low)
        else:
            lows = np.zeros_like(working) if low is None else low
            coef = np.array([basis.user_coef(one, lows[k], k) for k, one in enumerate(working)])
        if factor is None:
            return cls(basis, working, coef, np.ones(basis.width, bool), np.empty((basis.width, 0)))
        if factor.null.size:
            coef = _without_redundant(coef.T, basis, factor.kept, factor.null).T
        test = None if factor.rank == basis.width else _estimability(problem, estimate, factor)
        return cls(basis, working, coef, factor.kept, factor.null, test)

    @property
    def names(self) -> tuple[str, ...]:
        return self.basis.design.names

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(self.names[j] for j in np.flatnonzero(~self.kept)) if self.null.size else ()

    def unchecked(self) -> "LinearModel":
        """The model that predicts everywhere, with 0 for what is undetermined."""
        return replace(self, estimability=None)

    def beside(self, others: Sequence["LinearModel"]) -> "LinearModel":
        """One model with an output for itself and for each other fit to the same rows."""
        models = self, *others
        working, coef = np.array([one.working for one in models]), np.array([one.coef for one in models])
        return replace(self, working=working, coef=coef)

    def user_directions(self, directions: Floats) -> Floats:
        """Changes of the working coefficients, one a column, as changes of `coef`."""
        user = self.basis.user_directions(directions)
        return _without_redundant(user, self.basis, self.kept, self.null) if self.null.size else user

    def fitted(self, block: Block) -> Floats:
        shift = self.basis.response_shift
        values = block.fitted(self.working) if self.working.ndim == 1 else block.product(self.working.T)
        values += shift
        return values if block.offset is None else (values.T + block.offset).T

    def predict(self, new: Any) -> Floats:
        values = self.evaluate(self.fitted, new)
        return values.ravel() if self.working.ndim == 1 else values

    def evaluate(self, function: Callable[[Block], Floats], new: Any) -> Floats:
        if self.estimability is None:
            return self.basis.evaluate(function, new)
        both = self.basis.evaluate(partial(_flagged, self.estimability, function), new)
        values, undetermined = both[:, :-1].copy(), both[:, -1] == 1
        warn_undetermined(undetermined, self.aliased, self.strict)
        values[undetermined & self.strict] = np.nan
        return values

    def jacobian(self, block: Block) -> Block:
        return block

    def magnitude(self) -> float:
        parts = self.working if (origin := self.design.origin) is None else origin / self.basis.scale
        return float(np.abs(self.basis.response_shift).sum() + np.abs(parts).sum())

    def design_matrix(self, new: Any) -> Floats:
        """Φ in the user's units."""
        return WorkingBasis.unshifted(self.basis.design.uncentred()).evaluate(Block.dense, new)


def warn_undetermined(undetermined: Mask, aliased: Sequence[str] = (), strict: bool = True) -> None:
    """Warn of the new rows, if any, at which the fit does not determine a prediction."""
    if not undetermined.any():
        return
    named = f" (redundant: {quoted(aliased)})" if aliased else ""
    outcome = "It is NaN" if strict else "Redundant columns count as 0"
    text = (
        "The data does not determine the prediction for some of the new rows, which lie in an empty "
        f"cell or break a relation that held among the fitted columns{named}. {outcome} there. "
        "Fit such rows too, or use fewer terms."
    )
    warn(Note("undetermined_prediction", text, terms=aliased))


def _flagged(test: Estimability, function: Callable[[Block], Floats], block: Block) -> Floats:
    return np.column_stack([function(block), test.undetermined(block)])


def _estimability(problem: Problem, estimate: Estimate, factor: GramFactorisation) -> Estimability | None:
    """The test of the combinations that neither the rows, the penalty nor the constraints decide."""
    rows, basis, width = problem.rows, problem.rows.basis, problem.rows.width
    null, leftover = factor.null, np.broadcast_to(factor.leftover, width)[~factor.kept]
    if problem.regularised:
        from phifit.solvers.penalty_scope import penalised_columns
        from phifit.solvers.regularise import regulariser_of

        # A penalty leaves out only its constant columns. It holds an input's effect at 0, as for a word that
        # no document had; but 0 is no estimate for an empty cell, whose columns may carry its whole level.
        penalised = penalised_columns(problem)
        free = (~penalised | ~basis.design.plain)[~factor.kept]
        null, leftover = null[:, free], leftover[free]
        if factor.rank < factor.kept.sum() and not estimate.solution.unique and not penalised.any():
            equalities = regulariser_of(replace(problem, penalty=None), None).as_rows()[2]
            factor = factorise(rows)
            mixtures = _unseen(equalities, factor)
            leftover = np.broadcast_to(factor.leftover, width)[~factor.kept] @ np.abs(mixtures)
            null = factor.null @ mixtures
    if not null.size:
        return None
    # A solver that made no Gram matrix found constant columns only, which have no norm once shifted.
    squares = factor.gram.diagonal() if factor.gram.size else np.eye(1, width)[0]
    noise, size = rounding_of(squares, basis)[:width] @ np.abs(null), rows.totals.size
    return Estimability.of(
        null.T[None],
        RESOLUTION + REDUNDANT_ROUNDINGS * np.broadcast_to(basis.precision, width),
        (basis.shift * basis.scale)[None],
        noise[None],
        leftover[None] * sqrt(size / rows.totals.total_weight),
        np.linalg.norm(factor.whiten, axis=1)[None],
        np.array([size]),
    )


def _unseen(equalities: Floats, factor: GramFactorisation) -> Floats:
    """The mixtures of the vanishing combinations that keep these equalities."""
    from scipy.linalg import null_space

    seen, sizes = equalities @ factor.null, np.abs(equalities) @ np.abs(factor.null)
    seen[np.abs(seen) <= NO_PART * sizes] = 0.0
    if not (seen := seen[seen.any(axis=1)]).size:
        return np.eye(factor.null.shape[1])
    return null_space(seen / np.abs(seen).max(axis=1, keepdims=True), NO_PART)


def _without_redundant(user: Floats, basis: WorkingBasis, kept: Mask, null: Floats) -> Floats:
    """Centring a product lends its parents a coefficient; where a parent is redundant, pass that on."""
    if basis.design.to_user is not None and user[~kept].any():
        vanishing = basis.user_directions(null)
        vanishing /= np.abs(vanishing[~kept]).max(axis=0).clip(np.finfo(float).tiny)
        user = user - vanishing @ np.linalg.lstsq(vanishing[~kept], user[~kept])[0]
    user[~kept] = np.nan
    return user
