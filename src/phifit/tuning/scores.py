"""Scoring held-out predictions by the loss that was fitted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.rho import bisquare_constant, bisquare_rho, huber_rho
from phifit.tuning.trial import Scores, standard_errors

SCORE_NAMES = {
    "quantile": "mean loss",
    "linf": "largest absolute error",
    "huber": "mean Huber loss",
    "mm": "mean bisquare loss",
}
#: The median of |z| for a normal z.
_NORMAL_MEDIAN = 0.6745
#: Scales at which residuals are cut for a standard error. What lies beyond, every candidate misses alike.
_CUT = 3.0
#: Residuals below this share of y's spread are rounding, and count as 0.
_RESOLUTION = 1e-10
#: A y is brought this many of its spreads from the best prediction. From there on, every sane candidate's
#: loss grows alike, and a wilder value would round their differences away.
_WILD = 1e4


class HeldOut(NamedTuple):
    """The rows, the indices of those in each fold, and the width of the bulk of y."""

    y: Floats
    weights: Floats
    counts: Floats
    folds: list[Ints]
    spread: float


def held_out_scores(loss: Any, predictions: list[Floats], rows: HeldOut) -> list[Scores]:
    """The scores of each candidate's predictions, which are strengths × rows.

    All are measured at one scale, the best candidate's: at its own, a poor fit would look as good as any.
    """
    held = np.concatenate(rows.folds)
    y, weights, counts = rows.y[held], rows.weights[held], rows.counts[held]
    folds = np.split(np.arange(held.size), np.cumsum([index.size for index in rows.folds])[:-1])
    n = counts.sum()
    counts, roots = (counts * weights, 1.0) if loss.family == "quantile" else (counts, np.sqrt(weights))
    fitted = np.vstack(predictions)[:, held]
    medians = _median(np.abs(y - fitted) * roots, counts)
    spread = rows.spread or abs(y[0]) or 1.0
    if loss.family != "linf":
        best = fitted[medians.argmin()]
        y = y.clip(best - _WILD * spread, best + _WILD * spread)
    candidates = np.split((y - fitted) * roots, np.cumsum([len(each) for each in predictions])[:-1])
    floor = _RESOLUTION * spread * np.min(roots)
    # Where most rows tie, the median says nothing of the others.
    scale = max(medians.min() / _NORMAL_MEDIAN, floor / _RESOLUTION**0.5)
    if isinstance(given := getattr(loss, "scale", ""), float | int):
        scale = given
    masses = np.array([counts[index].sum() for index in folds])
    shares, scores = masses / masses.sum(), []
    for residuals in candidates:
        residuals = np.where(np.abs(residuals) > floor, residuals, 0.0)
        each = cut = _by_fold(loss, residuals, scale, counts, folds)
        if loss.family in ("quantile", "huber"):
            cut = _by_fold(loss, residuals.clip(-_CUT * scale, _CUT * scale), scale, counts, folds)
        # A row's loss varies about as much as it is large.
        errors = standard_errors(cut, shares, max(y.size, n) ** -0.5)
        scores.append(Scores(each @ shares, errors, cut @ shares))
    return scores


def _median(values: Floats, counts: Floats) -> Floats:
    """The lower one, which is the same for counts as for repeats."""
    if counts.min() == counts.max():
        return np.quantile(values, 0.5, axis=1, method="inverted_cdf")
    return np.quantile(values, 0.5, axis=1, weights=counts, method="inverted_cdf")


def _by_fold(loss: Any, residuals: Floats, scale: float, counts: Floats, folds: Sequence[Ints]) -> Floats:
    if loss.family == "linf":
        return np.column_stack([np.abs(residuals[:, index]).max(axis=1) for index in folds])
    if loss.family == "quantile":
        values = loss.multiplier * residuals * (loss.tau - (residuals < 0))
    elif loss.family == "huber":
        values = scale * huber_rho(residuals / scale, loss.k)
    else:
        values = bisquare_rho(residuals / scale, bisquare_constant(loss.efficiency))
    return np.column_stack([values[:, index] @ counts[index] / counts[index].sum() for index in folds])
