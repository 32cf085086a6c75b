"""Covariances of Huber and MM estimates.

"rlm" is Huber's formula for errors of one spread, with his small-sample factor (Huber and Ronchetti,
2009, §7.6). "lmrob" is the sandwich of Croux, Dhaene and Hoorelbeke (2003), which allows for unequal
spread and for the estimated scale. With clusters, both sum each cluster's influence instead.
"""

from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.rho import Rho, bisquare_constant
from phifit.inference.clusters import cluster_covariance, cluster_sums
from phifit.inference.sandwich import with_lone_rows
from phifit.linalg.whitening import square_root
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.rows.keys import Keyed, numbered, sum_by_key
from phifit.rows.rows import Rows
from phifit.solvers.m_estimation.exact_fit import Plane
from phifit.solvers.m_estimation.mm import S_RHO, SEstimate
from phifit.solvers.m_estimation.sums import (
    Frame,
    Sums,
    inverse_root,
    measure,
    root_weights,
    row_counts,
    scaled_residuals,
)

_FLAT = "the rows near the fit do not determine every coefficient"
#: An eigenvalue below minus this share of the largest is no rounding error.
_NEGATIVE = 1e-10


def huber_covariance(rows: Rows, estimate: Estimate, k: float) -> Covariance:
    return _robust_errors(rows, estimate, Rho(False, k), "rlm")


def mm_covariance(rows: Rows, estimate: Estimate, efficiency: float) -> Covariance:
    return _robust_errors(rows, estimate, Rho(True, bisquare_constant(efficiency)), "lmrob")


def _robust_errors(rows: Rows, estimate: Estimate, rho: Rho, method: str) -> Covariance:
    """The covariance of an unpenalised Huber or MM fit, by the one method that its loss has."""
    factor, mm = estimate.factor, rho.bisquare
    assert factor is not None
    if not estimate.scale > 0:
        return withheld(method, "the fit is exact and leaves no spread to measure")
    frame = estimate.detail.frame if mm else Frame.of(factor)
    sums, df = measure(rows, rho, frame, estimate.coef, estimate.scale, 0.0), rows.totals.n - factor.rank
    if not mm and rows.weighting.cluster is None:
        if sums.inside == 0:
            return withheld(method, "no row is within k scales of the fit")
        return Covariance(method, factor.whiten * estimate.scale * _huber_spread(sums, df, factor.rank), df)
    if (root := inverse_root(sums.hessian, steadied=False)) is None:
        return withheld(method, _FLAT)
    if rows.weighting.cluster is not None:
        return _clustered(rows, rho, estimate, method, frame.working(root), sums.cross @ root)
    meat = _mm_meat(rows, rho, estimate, sums, df)
    errors = Covariance(method, frame.working(root @ square_root(root.T @ meat @ root)) * estimate.scale, df)
    return with_lone_rows(errors, rows, factor, estimate.scale)


def robustness_weights(loss: Loss, estimate: Estimate, block: Block) -> Floats:
    """How much each row counts in the fit: 1 on it, and falling towards 0 with the residual."""
    if isinstance(plane := estimate.detail, Plane):
        return np.where(plane.misses(block), 0.0, 1.0)
    if not estimate.scale > 0:
        return np.ones(block.size)
    u = scaled_residuals(estimate.coef, estimate.scale, block)
    u = np.append(np.where(np.abs(u) < 1e-9, 1e-9, u), 1e-9)
    ratios = loss.score(u, 1.0, 1.0) / u
    return ratios[:-1] / ratios[-1]


def _huber_spread(sums: Sums, df: float, rank: int) -> float:
    """What takes the place of least squares' σ, in scales. ψ′ is 0 or 1, so its mean gives its variance."""
    n = df + rank
    mean = sums.inside / n
    correction = 1 + rank * (1 - mean) / (max(n - 1, df) * mean)
    return sqrt(sums.squares / df) * correction / mean


class _Spread(NamedTuple):
    """Sums of the MM-estimate's ψ with the S-estimate's ρ₀ and ψ₀, in the fit's frame."""

    outer: Floats  # Σ w·ψ²·φ·φᵀ
    mixed: Floats  # Σ √w·ψ·ρ₀·φ
    squares: float  # Σ ρ₀²
    moment: float  # Σ ψ₀·u₀


def _mm_meat(rows: Rows, rho: Rho, estimate: Estimate, sums: Sums, df: float) -> Floats:
    """The covariance of the pull, less what the scale's own error passes on to it."""
    spread, n = (
        rows.sweep(partial(_spread, rho, estimate.coef, estimate.scale, estimate.detail)),
        rows.totals.n,
    )
    passed = sums.cross / spread.moment
    mixed = np.outer(passed, spread.mixed)
    common, through_scale = spread.outer - mixed - mixed.T, np.outer(passed, passed)
    meat = common + (spread.squares - n / 4) * through_scale
    # R takes the mean of ρ₀ to be ½, which on few rows can leave a negative variance. The true mean cannot.
    norms = np.sqrt(np.maximum(spread.outer.diagonal(), np.finfo(float).tiny))
    if meat.size and np.linalg.eigvalsh(meat / norms / norms[:, None])[0] < -_NEGATIVE:
        return common + (spread.squares - df * df / (4 * n)) * through_scale
    return meat


def _spread(rho: Rho, coef: Floats, scale: float, start: SEstimate, block: Block) -> _Spread:
    scores, counts = _scores(rho, coef, scale, block), row_counts(block)
    first = scaled_residuals(start.coef, scale, block)
    loss, psi = S_RHO.terms(first)[:2]
    return _Spread(
        start.frame.gram(block, counts * np.square(scores))[0],
        start.frame.project(block, counts * scores * loss),
        counts @ np.square(loss),
        counts @ (psi * first),
    )


def _scores(rho: Rho, coef: Floats, scale: float, block: Block) -> Floats:
    return rho.terms(scaled_residuals(coef, scale, block))[1] * root_weights(block)


def _clustered(
    rows: Rows, rho: Rho, estimate: Estimate, method: str, root: Floats, cross: Floats
) -> Covariance:
    """`root`·`root`ᵀ is the inverse Hessian, and `cross` is Σ √w·ψ′·u·φ times `root`."""
    scale = estimate.scale
    pulls = cluster_sums(rows, partial(_scores, rho, estimate.coef, scale)) @ root
    if rho.bisquare:
        assert rows.weighting.cluster is not None
        totals = sum_by_key(rows, partial(_scale_sums, rows.weighting.cluster, estimate.detail.coef, scale))
        counts, loss, moment = totals.sums.T
        pulls -= np.outer((loss - counts * loss.sum() / counts.sum()) / moment.sum(), cross)
    return cluster_covariance(scale * pulls @ root.T, rows, root.shape[1], method)


def _scale_sums(key: str, coef: Floats, scale: float, block: Block) -> Keyed:
    """Each cluster's count, Σρ₀ and Σψ₀·u₀."""
    index, keys = numbered(block.chunk.columns[key])
    u, counts = scaled_residuals(coef, scale, block), row_counts(block)
    loss, psi = S_RHO.terms(u)[:2]
    parts = [np.bincount(index, counts * part, keys.values.size) for part in (1.0, loss, psi * u)]
    return Keyed(keys, np.column_stack(parts).astype(float))
