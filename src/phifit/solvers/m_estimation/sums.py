"""What one sweep tells a robust solver about a fit and a scale, and the algebra that uses it."""

from functools import partial
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.m_sums import TOTALS, WORK_COLUMNS, dense_sums, row_terms
from phifit.compiled.rho import Rho
from phifit.compiled.tiles import scratch
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import Block, vector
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
_ONES = np.empty(0)


class Sums(NamedTuple):
    """Sums over rows, each taken as often as its count, at u = √w·r / scale.

    The Hessian has the curvature ψ′ + damping·(ψ/u − ψ′): Newton's at a damping of 0, and at 1 that of
    reweighted least squares, whose step never raises the loss. Vectors and the Hessian are in a `Frame`.
    """

    loss: float  # Σ ρ
    squares: float  # Σ ψ²
    moment: float  # Σ ψ·u
    bend: float  # Σ ψ′·u²
    inside: float  # Σ ψ′
    held: float  # Σ |curvature|
    pull: Floats  # Σ √w·ψ·φ
    cross: Floats  # Σ √w·ψ′·u·φ
    hessian: Floats  # Σ w·curvature·φ·φᵀ
    sizes: Floats  # Σ w·curvature·[φ | y]², always in the working basis


class Frame(NamedTuple):
    """The coordinates of a step: the columns `at`, or those of Φ·`whiten`, or with neither all of Φ's."""

    width: int
    at: Ints | None = None
    whiten: Floats | None = None

    @classmethod
    def of(cls, factor: GramFactorisation) -> "Frame":
        width = factor.kept.size
        if factor.condition() > PLAIN_CONDITION:
            return cls(width, whiten=factor.whiten)
        return cls(width, None if factor.rank == width else np.flatnonzero(factor.kept))

    @property
    def rank(self) -> int:
        return (
            self.whiten.shape[1]
            if self.whiten is not None
            else self.width
            if self.at is None
            else self.at.size
        )

    def working(self, steps: Floats) -> Floats:
        """A step, or one a column, as a change of the working coefficients."""
        if self.at is None:
            return steps if self.whiten is None else self.whiten @ steps
        out = np.zeros((self.width, *steps.shape[1:]))
        out[self.at] = steps
        return out

    def project(self, block: Block, values: Floats) -> Floats:
        """Σ values·φ."""
        if self.whiten is not None:
            return values @ block.product(self.whiten)
        return block.transposed(values) if self.at is None else block.transposed(values)[self.at]

    def gram(self, block: Block, weights: Floats) -> tuple[Floats, Floats]:
        """Σ weights·φ·φᵀ, and the diagonal that it has in the working basis, with y's entry."""
        gram = block.gram(weights)
        if self.whiten is not None:
            turned = block.product(self.whiten)
            return (turned.T * weights) @ turned, gram.diagonal().copy()
        return gram[: self.width, : self.width] if self.at is None else gram[self.at][
            :, self.at
        ], gram.diagonal()


def root_weights(block: Block) -> Floats:
    return np.ones(block.size) if block.weights is None else np.sqrt(block.weights)


def row_counts(block: Block) -> Floats:
    return np.ones(block.size) if block.counts is None else block.counts


def squares_and_count(coef: Floats, block: Block) -> tuple[float, float]:
    """Σ w·r² and the number of rows, each taken as often as its count."""
    counts = row_counts(block)
    return float(counts @ np.square(scaled_residuals(coef, 1.0, block))), float(counts.sum())


def scaled_residuals(coef: Floats, scale: float, block: Block) -> Floats:
    """√w·r / scale."""
    u = block.residuals(coef)
    u *= 1 / scale if block.weights is None else np.sqrt(block.weights) / scale
    return u


def measure(rows: Rows, rho: Rho, frame: Frame, coef: Floats, scale: float, damping: float) -> Sums:
    """One sweep."""
    return rows.sweep(partial(_sums, rho, frame, coef, scale, damping))


def _sums(rho: Rho, frame: Frame, coef: Floats, scale: float, damping: float, block: Block) -> Sums:
    totals, settings = np.zeros(TOTALS), (int(rho.shape), float(rho.c), float(damping))
    if block.sparse is not None or frame.whiten is not None:
        parts = np.array([scaled_residuals(coef, scale, block), root_weights(block), row_counts(block)])
        row_terms(*settings, parts, totals)
        pull, cross = frame.project(block, parts[0]), frame.project(block, parts[1])
        return Sums._make([*totals.tolist(), pull, cross, *frame.gram(block, parts[2])])
    side = -(-block.full_width // 4) * 4
    out, room = np.zeros((side + 2, side)), scratch(2 * side + WORK_COLUMNS)
    weights, counts = (
        _ONES if values is None else vector(values) for values in (block.weights, block.counts)
    )
    inputs = *settings, block.panels, block.centre, block.size, weights, counts, vector(coef), float(scale)
    dense_sums(*inputs, room, totals, out)
    at, sizes = slice(block.width) if frame.at is None else frame.at, out.diagonal()[: block.width + 1]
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
        return sqrt(sums.squares / n) + self.working / (TOLERANCE * scale) or 1.0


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


def finished(gap: float, before: float) -> bool:
    """Whether the equations hold: to the tolerance, or nearly and with rounding stopping further progress."""
    return gap <= TOLERANCE or before / 1.2 <= gap <= FAILED_GAP / 10
