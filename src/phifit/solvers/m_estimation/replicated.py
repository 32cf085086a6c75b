"""Bringing back the points of a replicated design that the S-estimate gave up.

Where replicates are more precise than the model is right, the least scale comes from fitting some points
closely and rejecting the rest, most often at an end. A bounded loss has no slope to draw them back, so its
descent is also started from fits that take them in. Any minimum below that of the S-estimate's own descent
has the same breakdown point (Yohai, 1987).
"""

from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.rho import Rho
from phifit.rows.sample import Sample
from phifit.solvers.m_estimation.fast_s import Subsample

#: A row is rejected once it has this share of the greatest loss.
_REJECTED = 0.9
#: The most points that are tried one by one, nearest first.
_MOST_POINTS = 12
#: A smaller gain for each row may only be a further step towards the same minimum.
_GAIN = 1e-4
#: The share of its range by which a fit may move, in root mean square, on the rows that it kept.
_SLIGHT = 0.05


def readmitted(subsample: Subsample, rho: Rho, coef: Floats, scale: float) -> Floats:
    """`coef`, or a fit with a lower Σρ that follows replicates of which it rejects every one."""
    sample = subsample.sample
    if (points := _replicated_points(sample)) is None:
        return coef
    roots, counts = np.sqrt(sample.weights), sample.counts

    def distances(fit: Floats) -> Floats:
        return roots * np.abs(sample.y - sample.matrix.times(fit)) / scale

    def losses(fit: Floats) -> Floats:
        return rho.terms(distances(fit))[0]

    coef = subsample.descend(coef, scale, rho.c) if not subsample.whole else coef
    for _ in range(_MOST_POINTS):
        kept = losses(coef) < _REJECTED
        lost = np.flatnonzero((points >= 0) & ~np.isin(points, points[kept]))
        nearest = list(dict.fromkeys(points[lost[distances(coef)[lost].argsort()]].tolist()))[:_MOST_POINTS]
        groups = [[point] for point in nearest] + [nearest[:k] for k in range(2, len(nearest) + 1)]
        starts = [subsample.through(kept | np.isin(points, group), coef) for group in groups]
        fits = [subsample.descend(start, scale, rho.c) for start in starts]
        best = min(
            filter(partial(_agrees, sample.take(kept), coef), fits),
            key=lambda fit: counts @ losses(fit),
            default=coef,
        )
        if counts @ (losses(coef) - losses(best)) <= _GAIN * counts.sum():
            break
        coef = best
    return coef


def _agrees(kept: Sample, coef: Floats, other: Floats) -> bool:
    """Whether the `other` fit is much the same on these rows. Bad points of leverage would bend it there."""
    fitted = kept.matrix.times(coef)
    moves = np.hypot.reduce(np.sqrt(kept.counts / kept.counts.sum()) * (kept.matrix.times(other) - fitted))
    return bool(abs(moves) <= _SLIGHT * np.ptp(fitted))


def _replicated_points(sample: Sample) -> Ints | None:
    """A number for each row's inputs, or -1 if y does not vary at them. None if that is so of most rows.

    Among inputs that otherwise never repeat, rows that share theirs are more likely a cluster of outliers.
    """
    phi = sample.phi
    if np.unique(phi[:, -1]).size == sample.size:
        return None
    order = np.lexsort(phi.T)
    first = np.r_[True, np.diff(phi[order], axis=0).any(axis=1)]
    y, starts, numbers = sample.y[order], np.flatnonzero(first), first.cumsum() - 1
    varied = np.minimum.reduceat(y, starts) < np.maximum.reduceat(y, starts)
    points = np.where(varied[numbers], numbers, -1)[order.argsort()]
    return points if 2 * sample.counts[points >= 0].sum() > sample.counts.sum() else None
