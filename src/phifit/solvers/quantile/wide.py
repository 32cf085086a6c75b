"""The simplex for many dense columns, where each of its many pivots would read every row.

Newton's method on a smoothed loss (after Madsen and Nielsen, 1993) comes near the optimum in a few
passes. The simplex then works on the nearest rows alone, and on more if any of the others change side.
"""

from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.interrupts import checkpoint
from phifit.rows.sample import Matrix
from phifit.solvers.qp.simplex import Vertex, simplex

#: Columns from which this is quicker than the plain simplex: always, and on `LONG` rows or more.
WIDE, NARROW, LONG = 24, 9, 4000
#: Rows per column over which the loss is smoothed, and that the simplex first works on; and the fewest.
SMOOTHED, WORKING, FEWEST_SMOOTHED, FEWEST_WORKING = 5, 7, 270, 440
#: Newton stops at a step this small beside the smoothing, or after this many.
SETTLED, NEWTON_STEPS = 0.12, 16
#: A basis whose duals are on average within this many rows' weight of their bounds is already near.
NEAR = 1.0
#: Added to the curvature, relative to its mean, for directions that no smoothed row bears on.
DAMPING = 1e-2


def wide_simplex(
    phi: Matrix,
    residuals: Floats,
    weights: Floats,
    linear: Floats,
    tau: float,
    noise: float,
    basis: Ints | None = None,
) -> Vertex:
    """As `simplex`."""
    width, size = linear.size, residuals.size
    step, pivots, count = np.zeros(width), 0, max(WORKING * width, FEWEST_WORKING * (size >= LONG))
    if phi.sparse is not None or width < (NARROW if size >= LONG else WIDE) or size < 2 * count:
        return simplex(phi, residuals, weights, linear, tau, noise, basis)
    norms = np.sqrt(np.einsum("ji,ji->i", phi.dense, phi.dense)) + EPS**2
    if basis is None or _violation(phi, residuals, weights, linear, tau, basis) > NEAR:
        (step, residuals), basis = _approach(phi, residuals, weights, linear, tau, norms), None
    while count < size / 2:
        distances = np.abs(residuals) / norms
        if basis is not None:
            distances[basis] = -1.0
        index = np.sort(np.argpartition(distances, count)[:count])
        duals = np.where(residuals < 0, tau - 1, tau)
        duals[index] = 0.0
        rest = linear + phi.transposed(weights * duals)
        inner = None if basis is None else index.searchsorted(basis)
        vertex = simplex(phi[index], residuals[index], weights[index], rest, tau, noise, inner)
        pivots, count = pivots + vertex.pivots, 2 * count
        if vertex.duals is not None:
            residuals, step = residuals - phi.times(vertex.step), step + vertex.step
            basis = index[vertex.basis]
            if (duals * residuals >= 0).all():
                duals[index] = vertex.duals
                return vertex._replace(step=step, basis=basis, duals=duals, pivots=pivots)
    vertex = simplex(phi, residuals, weights, linear, tau, noise, basis)
    return vertex._replace(step=step + vertex.step, pivots=pivots + vertex.pivots)


def _violation(
    phi: Matrix, residuals: Floats, weights: Floats, linear: Floats, tau: float, basis: Ints
) -> float:
    """How far the basis's duals lie outside their bounds, on average."""
    duals = tau - (residuals < 0)
    duals[basis] = 0.0
    score = phi.transposed(weights * duals) + linear
    balancing = np.linalg.solve(phi[basis].array().T, -score) / weights[basis]
    return float(np.maximum(np.abs(balancing - (tau - 0.5)) - 0.5, 0.0).mean())


def _approach(
    phi: Matrix, residuals: Floats, weights: Floats, linear: Floats, tau: float, norms: Floats
) -> tuple[Floats, Floats]:
    """A step towards the optimum, and the residuals after it. A row's dual ramps over ± `half` · ‖φ‖."""
    width = linear.size
    step, moved, start = np.zeros(width), 0.0, residuals
    smoothed = max(SMOOTHED * width, FEWEST_SMOOTHED * (residuals.size >= LONG))
    for _ in range(NEWTON_STEPS):
        checkpoint()
        distances = np.abs(residuals) / norms
        half = max(float(np.partition(distances, smoothed)[smoothed]), moved / 2)
        if half == 0:
            break
        band, ramps = np.flatnonzero(distances <= half), 1 / (2 * half * norms)
        score = phi.transposed(weights * _smoothed_duals(residuals * ramps, tau)) + linear
        curvature = phi[band].gram(weights[band] * ramps[band])
        curvature.flat[:: width + 1] += DAMPING * curvature.trace() / width
        direction = np.asarray(np.linalg.solve(curvature, score), np.float64)
        change = phi.times(direction)
        length = _length(residuals * ramps, change * ramps, weights * change, float(linear @ direction), tau)
        step, residuals = step + length * direction, residuals - length * change
        moved = length * sqrt(float(direction @ direction) / width)
        if moved < SETTLED * half:
            break
    # Repeated or nearly empty rows leave the curvature singular, and the steps may then run away.
    rise = residuals * (tau - (residuals < 0)) - start * (tau - (start < 0))
    return (step, residuals) if weights @ rise < linear @ step else (0 * step, start)


def _smoothed_duals(ramped: Floats, tau: float) -> Floats:
    return np.clip(ramped + (tau - 0.5), tau - 1, tau)


def _length(ramped: Floats, change: Floats, rates: Floats, linear: float, tau: float) -> float:
    """Roughly where the smoothed loss stops falling along a direction: a bracket by fours, and a secant."""
    short, gain, long = 0.0, float(rates @ _smoothed_duals(ramped, tau)) + linear, 1.0
    for _ in range(4):
        beyond = float(rates @ _smoothed_duals(ramped - long * change, tau)) + linear
        if beyond < 0 < gain:
            return short + (long - short) * gain / (gain - beyond)
        short, gain, long = long, beyond, 4 * long
    return 0.0
