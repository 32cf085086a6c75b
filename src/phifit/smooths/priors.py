"""The forms of a smooth's penalty. Each leaves straight lines, or a cycle's constant, free.

Every form is scaled by `squares`, the columns' sums of squares, so that θ = 0 is a rough curve in any units.
"""

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.bases.smooth import Smooth
from phifit.smooths.reml import Prior

#: The precision of a log strength, and of the log ratio of two strengths.
_VAGUE, _RATIO = 1e-3, 0.05
#: The usual weight of f″ beside f‴, for a variable that spans 1.
_TENSION = 10.0
#: The places at which a varying strength is free, and the precision of its log's step between two.
_PLACES, _STEP = 9, 0.1
#: The log of the penalty's curvature over the data's at θ = 0.
_START = 2.0


def curve(basis: Smooth, columns: Ints, squares: Floats, fixed: Floats, varying: bool) -> Prior:
    """Where `fixed` is not NaN, it is the strength on the change of slope at that knot."""
    knots, free = np.array(basis.knots[0]), np.isnan(fixed)
    extent = knots[-1] - knots[0]
    steps = np.diff(knots) / extent
    # f″ at each knot, and the length that it stands for, where the knots span 1.
    curvatures = basis.derivative(2)[:, 1:] * extent * extent
    lengths = (
        np.r_[steps, 0.0] + np.r_[0.0, steps] if basis.origin is None else steps + np.roll(steps, 1)
    ) / 2
    contrasts = (curvatures * np.sqrt(lengths)[:, None])[free]
    level = np.log(squares.mean() or 1.0) - np.log(np.square(contrasts).sum(axis=1)).mean() + _START
    if varying:
        prior = _varying(columns, contrasts, level, free)
    else:
        prior = _even(columns, contrasts, level, free, np.sqrt(lengths), cyclic=basis.origin is not None)
    return prior.with_fixed((curvatures * lengths[:, None])[~free], fixed[~free])


def _even(columns: Ints, contrasts: Floats, level: float, free: Mask, roots: Floats, cyclic: bool) -> Prior:
    """∫ λ₂·f″² + λ₃·f‴²: the second suits a rough truth and the third a smooth one."""
    # Differences of f″ from knot to knot, in units in which any spacing leaves them well conditioned.
    steps = np.roll(np.diag(1 / roots), -1, axis=0) - np.diag(1 / roots)
    steps *= np.minimum(roots, np.roll(roots, -1))[:, None] * (free & np.roll(free, -1))[:, None]
    steps = steps[: free.size - (not cyclic), free]
    values, vectors = np.linalg.eigh(steps.T @ steps)
    turned = vectors.T @ contrasts
    if cyclic and free.all():
        # Round a cycle f″ averages 0, so that one contrast follows from the others.
        turned, values = turned[1:], values[1:]
    offsets = level + np.log([np.full(values.size, _TENSION / free.size**2), np.maximum(values, 1e-12)])
    slopes = np.ones((2, values.size, 2))
    slopes[1, :, 1] = 0.0
    return Prior(columns, turned, offsets, slopes, np.diag([_VAGUE, _RATIO]))


def _varying(columns: Ints, contrasts: Floats, level: float, free: Mask) -> Prior:
    """∫ λ(x)·f″², where log λ is linear from each of a few evenly spaced knots to the next."""
    places = np.linspace(0, _PLACES - 1, free.size)[free]
    slopes = np.maximum(1 - np.abs(places[:, None] - np.arange(_PLACES)), 0.0)
    steps = np.diff(np.eye(_PLACES), axis=0)
    precision = _STEP * steps.T @ steps + _VAGUE / _PLACES * np.eye(_PLACES)
    offsets = np.full((1, places.size), level)
    return Prior(columns, contrasts, offsets, slopes[None], precision)


def surface(basis: Smooth, columns: Ints, squares: Floats) -> Prior:
    """A strength each for bending along a, bending along b, and twisting, so that units do not matter.

    A bend is measured against the spacing of its knots, which bounds what the surface does in a gap.
    """
    (fast, bend_a, slope_a), (slow, bend_b, slope_b) = (_modes(basis, axis) for axis in (0, 1))
    parts = [
        np.outer(np.ones(len(slow)), bend_a),
        np.outer(bend_b, np.ones(len(fast))),
        np.outer(slope_b, slope_a),
    ]
    strengths = np.reshape(parts, (3, -1))
    penalised = strengths.any(axis=0)
    with np.errstate(divide="ignore"):
        offsets = np.log(strengths[:, penalised] * squares.mean() / 6) + _START - 2
    slopes = np.repeat(np.eye(3)[:, None, :], offsets.shape[1], axis=1)
    precision = _VAGUE * np.eye(3) + _RATIO * (np.eye(3) - 1 / 3)
    return Prior(columns, np.kron(slow, fast).astype(float)[penalised, 1:], offsets, slopes, precision)


def _modes(basis: Smooth, axis: int) -> tuple[Floats, Floats, Floats]:
    """Orthonormal coefficients of the constant, the line and ever rougher curves; their bends and slopes."""
    rows = basis.derivative(2, axis)
    rows /= np.abs(rows).max(axis=1, keepdims=True) / 2
    _, values, modes = np.linalg.svd(rows)
    modes, size = modes[::-1].copy(), rows.shape[1]
    along = modes[:2].sum(axis=1) / np.sqrt(size)
    modes[:2] = np.array([along, [-along[1], along[0]]]) @ modes[:2]
    slopes = np.square(np.diff(modes, axis=1)).sum(axis=1)
    return modes, np.r_[0.0, 0.0, np.square(values[::-1])], np.r_[0.0, slopes[1:]]
