"""What one sweep tells a robust solver about a fit and a scale, and the algebra that uses it."""

from functools import partial
from math import hypot, sqrt
from operator import add
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.m_sums import TOTALS, WORK_COLUMNS, dense_sums, row_terms
from phifit.compiled.rho import Rho
from phifit.compiled.tiles import scratch
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening
from phifit.rows.block import Block, vector
from phifit.rows.residuals import root_weights, row_counts, scaled_residuals
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis

#: The relative size of the equations at which an iteration stops, and past which a stalled one has failed.
TOLERANCE, FAILED_GAP = 1e-12, 1e-9
#: Roundings of a residual that no iteration can remove.
ROUNDINGS = 4.0
#: Up to this condition number a float64 Hessian keeps half its digits. Past it, rows are whitened first.
PLAIN_CONDITION = 1e8
#: A pivot below this share of its diagonal entry is rounding. The ridge then keeps that direction still.
_LOST_PIVOT, _RIDGE = 1e-13, 1e-10
_NONE = np.empty(0)


class Sums(NamedTuple):
    """Sums over rows, each taken as often as its count, at u = √w·r / scale.

    The Hessian has the curvature ψ′ + damping·(ψ/u − ψ′), with ψ′ written dpsi: Newton's at a damping of 0,
    and at 1 that of reweighted least squares, whose step never raises the loss. Vectors and the Hessian are
    in the coordinates of a `Whitening`.
    """

    sum_rho: float
    sum_psi2: float
    sum_psi_u: float
    sum_dpsi_u2: float
    sum_dpsi: float
    sum_curvature: float  # Of its size, since the bisquare's may be negative.
    score: Floats  # Σ √w·ψ·φ
    cross: Floats  # Σ √w·ψ′·u·φ
    hessian: Floats  # Σ w·curvature·φ·φᵀ
    sizes: Floats  # Σ w·curvature·[φ | y]², always in the working basis


def whitening_of(factor: GramFactorisation) -> Whitening:
    return Whitening.past(PLAIN_CONDITION, factor)


def y_resolution(rows: Rows, factor: GramFactorisation) -> float:
    """One rounding of y's root mean square."""
    return EPS * sqrt(factor.gram[-1, -1] / rows.totals.n)


def on_kept_columns(factor: GramFactorisation, coef: Floats) -> Floats:
    """The same fit, with zeros for the redundant columns."""
    return coef - factor.null @ coef[~factor.kept]


def measure(rows: Rows, rho: Rho, whitening: Whitening, coef: Floats, scale: float, damping: float) -> Sums:
    """One sweep."""
    return rows.sweep(partial(block_sums, rho, whitening, coef, scale, damping), added)


def added(left: Sums, right: Sums) -> Sums:
    """The sweep's general merge would cost a twentieth of an MM fit."""
    return Sums._make(map(add, left, right))


def block_sums(
    rho: Rho,
    whitening: Whitening,
    coef: Floats,
    scale: float,
    damping: float,
    block: Block,
    u: Floats = _NONE,
) -> Sums:
    """A `u` that is given receives each row's, which saves a pass over the block."""
    totals, settings = np.zeros(TOTALS), (rho.shape, float(rho.c), float(damping))
    if block.sparse is not None or whitening.rows_first:
        parts = np.array([scaled_residuals(coef, scale, block), root_weights(block), row_counts(block)])
        u[:] = parts[0, : u.size]
        row_terms(*settings, parts, totals)
        score, cross = whitening.project(block, parts[0]), whitening.project(block, parts[1])
        plain = block.gram(parts[2])
        hessian = whitening.gram(block, parts[2], plain)
        return Sums._make([*totals.tolist(), score, cross, hessian, plain.diagonal()])
    side = -(-block.full_width // 4) * 4
    out, room = np.zeros((side + 2, side)), scratch(2 * side + WORK_COLUMNS)
    weights, counts = (
        _NONE if values is None else vector(values) for values in (block.weights, block.counts)
    )
    inputs = *settings, block.panels, block.centre, block.size, weights, counts, vector(coef), float(scale)
    dense_sums(*inputs, room, totals, out, u)
    at, sizes = (
        slice(block.width) if whitening.at is None else whitening.at,
        out.diagonal()[: block.width + 1],
    )
    return Sums._make([*totals.tolist(), out[side, at], out[side + 1, at], out[at][:, at], sizes])


class Rounding(NamedTuple):
    """The size of a typical residual's rounding error: in the working basis, and with that of the inputs."""

    working: float
    inputs: float

    @classmethod
    def of(cls, basis: WorkingBasis, coef: Floats, sizes: Floats, count: float) -> "Rounding":
        """From the sums of squares of [Φ | y] over `count` rows, which should be those near the fit.

        Their y is as large as their fit, so it is left out: one huge outlier would swamp it at any weight.
        """
        means = np.abs(sizes) / (count or 1.0)
        working = ROUNDINGS * EPS * sqrt(np.square(coef) @ means[:-1])
        # Columns are shifted only where there is an intercept, whose mean square is the mean weight.
        shifts = coef * basis.shift * basis.scale
        shifted = hypot(sqrt(shifts @ shifts), basis.response_shift[0]) * sqrt(means[0])
        return cls(working, working + EPS * shifted)

    def tolerance_scale(self, sums: Sums, scale: float, n: float) -> float:
        """What a mean of ψ is measured against: its own size, and enough that rounding alone passes."""
        return sqrt(sums.sum_psi2 / n) + self.working / (TOLERANCE * scale) or 1.0


def inverse_root(hessian: Floats, *, steadied: bool) -> Floats | None:
    """R with R·Rᵀ the inverse, or None unless the matrix is positive definite.

    If `steadied`, a semidefinite matrix is given a small ridge instead.
    """
    from scipy.linalg.lapack import dpotrf, dtrtri

    if hessian.size == 0:
        return hessian
    diagonal = hessian.diagonal()
    upper, failed = dpotrf(hessian)
    if failed or not (np.square(upper.diagonal()) > _LOST_PIVOT * diagonal).all():
        if not steadied:
            return None
        upper, failed = dpotrf(hessian + np.diag(np.where(diagonal > 0, _RIDGE * diagonal, 1.0)))
    return None if failed else dtrtri(upper)[0]
