"""A start for the active-set method among many constraints, from the dual program.

With H positive definite, the multipliers m of rows C·b ≤ c minimise ½mᵀCH⁻¹Cᵀm − mᵀ(CH⁻¹g − c) between
bounds, and b = H⁻¹(g − Cᵀm). A lasso term is a row whose multiplier lies within ±l1. Bounds alone are quick,
as one factor is updated throughout; but the condition number is squared, so the answer is only a guess.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf

from phifit.arrays import EPS, Floats, Mask
from phifit.compiled.bounded_qp import bounded_path
from phifit.objective.regulariser import Regulariser

#: Multipliers for each coefficient, past which the dual is the larger program by too much.
_MOST_MULTIPLIERS = 8


class Guess(NamedTuple):
    """Coefficients that are exactly on the bounds and zeros that hold them, and the rows that are `tight`."""

    coef: Floats
    tight: Mask


def dual_guess(hessian: Floats, linear: Floats, limits: Regulariser) -> Guess | None:
    """Near the least ½bᵀ·hessian·b − linearᵀb plus a penalty without blocks. The diagonal is about one."""
    width, count = linear.size, limits.limits.size
    ends = np.array([limits.upper, limits.lower, np.where(limits.l1 > 0, 0.0, np.inf)])
    kinds, at = np.isfinite(ends).nonzero()
    # The lift lets a direction be flat that the constraints decide.
    lower, failed = dpotrf(hessian + np.diag(limits.l2 + EPS**0.5), lower=True)
    if failed or count + at.size > _MOST_MULTIPLIERS * width:
        return None
    rows = np.vstack([limits.rows, np.eye(width)[at], linear])
    turned = solve_triangular(lower, rows.T, lower=True, check_finite=False)
    turned, free_fit = turned[:, :-1], turned[:, -1]
    least = np.r_[np.where(limits.equal, -np.inf, 0.0), np.choose(kinds, [0.0, -np.inf, -limits.l1[at]])]
    most = np.r_[np.full(count, np.inf), np.choose(kinds, [np.inf, 0.0, limits.l1[at]])]
    breaches = free_fit @ turned - np.r_[limits.limits, ends[kinds, at]]
    multipliers = within_bounds(turned.T @ turned, breaches, least, most, np.zeros(least.size))
    coef = solve_triangular(lower, free_fit - turned @ multipliers, lower=True, trans="T", check_finite=False)
    tight = (least < multipliers) & (multipliers < most)
    coef[at[tight[count:]]] = ends[kinds, at][tight[count:]]
    return Guess(coef, tight[:count]) if np.isfinite(coef).all() else None


def within_bounds(hessian: Floats, linear: Floats, lower: Floats, upper: Floats, start: Floats) -> Floats:
    """The least ½bᵀ·hessian·b − linearᵀb between bounds, as nearly as the condition number allows."""
    zeros = np.zeros(linear.size)
    free = np.flatnonzero((lower < start) & (start < upper))
    path = bounded_path(hessian, (linear, zeros, zeros, lower, upper), np.ones(1), start, free)[0]
    return np.asarray(path[0].clip(lower, upper))
