"""Whether a curve along the order of the rows may be following errors that drift.

Two accounts of its partial residuals are compared by how well each predicts a row from those before it, which
is their likelihood: the curve with independent errors, and a slow trend with AR(1) errors.
"""

import numpy as np

from phifit.arrays import Floats
from phifit.notes import Note
from phifit.rows.residuals import root_weights
from phifit.smooths.smoothing import Smoothing

#: The degree of the slow trend; and the standard errors from which the correlation about it counts.
_DEGREE, _BEYOND_CHANCE = 5, 4.0
#: Accounts whose log-likelihoods are this close cannot be told apart.
_TIE = 3.0


def drift_notes(smoothing: Smoothing) -> tuple[Note, ...]:
    """A note on the first such curve."""
    sample, notes = smoothing.sample, []
    if sample.size < smoothing.rows.totals.size or sample.counts is not None:
        return ()
    for (curve, basis, columns), used in zip(smoothing.runs, smoothing.choice.used, strict=True):
        if used < _DEGREE or curve.is_surface or basis.origin is not None:
            continue
        coef = np.zeros(sample.width)
        coef[columns] = smoothing.choice.fit.coef[columns]
        # The curve of a level is 0 at the rows of the others.
        own = np.flatnonzero(values := sample.fitted(coef))
        steps = np.diff(x := curve.values(sample.chunk)[0][own])
        if own.size < 4 * _DEGREE or steps.min() < 0 < steps.max():
            continue
        roots = root_weights(sample)[own]
        errors = smoothing.pseudo_residuals(sample)[own] / roots
        if correlation := _drift(x, roots, values[own] * roots + errors, errors, used):
            name = curve.factor.variables[0]
            text = (
                f"{curve.factor.node} runs along the order of the rows, and errors that drift (correlation "
                f"{correlation:.2f} from row to row) explain its wiggles as well as a curve does. If so, its "
                f'band is too narrow. For the slow trend alone, use ns({name}, 4) with se="HAC".'
            )
            notes.append(Note("smooth_follows_drift", text, correlation=correlation))
    return tuple(notes[:1])


def _drift(x: Floats, roots: Floats, partial: Floats, errors: Floats, used: float) -> float:
    """The correlation of neighbours about a slow trend, unless that is clearly the worse account; else 0."""
    trend = np.polynomial.legendre.legvander(2 * (x - x.min()) / (np.ptp(x) or 1.0) - 1, _DEGREE)
    trend *= roots[:, None]
    left, n = partial - trend @ np.linalg.lstsq(trend, partial)[0], x.size
    correlation = float(left[1:] @ left[:-1] / (left @ left or 1.0))
    by_drift = np.square(left[1:] - correlation * left[:-1]).sum() / (n - _DEGREE - 2)
    # For a cubic smoothing spline, log|ΦᵀΦ + S| − log|S| is about 4 for each degree of freedom.
    by_curve = errors @ errors / max(n - used, 1.0) * np.exp((4 * (used - _DEGREE) + 2 * _TIE) / n)
    return correlation if by_drift < by_curve and correlation * n**0.5 > _BEYOND_CHANCE else 0.0
