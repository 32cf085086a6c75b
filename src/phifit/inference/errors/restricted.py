"""Errors under equality constraints: those of the smaller model in which the constraints are solved for.

The coefficients can move only in the constraints' null space. A factor whose `whiten` spans just that space
makes every covariance, with its leverages and degrees of freedom, the smaller model's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from phifit.arrays import Floats
from phifit.design.restrictions import Constraint
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.constraints import as_matrix
from phifit.rows.working_basis import WorkingBasis

#: What is left of a length or a singular value below this share is rounding.
ROUNDING = 1e-10
#: A coefficient with a smaller part than this in every solution of the homogeneous equations is fixed.
FIXED = 1e-14


def restricted(
    factor: GramFactorisation, basis: WorkingBasis, equations: Sequence[Constraint]
) -> tuple[GramFactorisation, tuple[int, ...]] | None:
    """The factor, and the user's coefficients that are fixed; None if the others are not all determined."""
    directions = np.hstack([factor.whiten, _decided(factor)])
    matrix, user = as_matrix(equations, basis.width)[0], basis.user_directions(directions)
    rates = matrix @ user
    lengths = np.hypot.reduce(rates, axis=1, keepdims=True, initial=0.0)
    free = scipy.linalg.null_space(rates / np.where(lengths > 0, lengths, 1.0), ROUNDING)
    if directions.shape[1] > factor.rank:
        _, values, turn = np.linalg.svd(free[: factor.rank], full_matrices=False)
        if np.count_nonzero(values > ROUNDING) < free.shape[1]:
            return None
        free = free @ turn.T / values
    # In the user's units a free coefficient can lose nearly all its variance, so the equations decide.
    spanned = scipy.linalg.null_space(matrix / np.hypot.reduce(matrix, axis=1, keepdims=True), ROUNDING)
    fixed = np.flatnonzero(np.abs(spanned).max(axis=1, initial=0.0) < FIXED)
    return replace(factor, whiten=directions @ free), tuple(fixed.tolist())


def _decided(factor: GramFactorisation) -> Floats:
    """The vanishing combinations of the columns that are kept only because a constraint decides them."""
    extra = np.flatnonzero(factor.kept & ~factor.whiten.any(axis=1))
    null = -factor.whiten @ (factor.whiten.T @ factor.gram[: factor.kept.size, extra])
    null[extra, np.arange(extra.size)] = 1.0
    return null * (np.abs(factor.whiten).max(initial=0.0) or 1.0)
