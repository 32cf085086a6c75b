"""Scoring held-out residuals by the loss that was fitted."""

from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.objective.rho import bisquare_constant, bisquare_rho, huber_rho
from phifit.selection.trial import Scores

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
#: Residuals below this share of the largest typical one are rounding, and count as 0.
_RESOLUTION = 1e-10


def held_out_scores(
    loss: Any, candidates: list[Floats], weights: Floats, counts: Floats, folds: list[Ints]
) -> list[Scores]:
    """The scores of each candidate's residuals, which are strengths × rows.

    All are measured at one scale, the best candidate's: at its own, a poor fit would look as good as any.
    """
    if loss.family == "quantile":
        counts = counts * weights
    else:
        candidates = [residuals * np.sqrt(weights) for residuals in candidates]
    medians = np.concatenate([_median(np.abs(residuals), counts) for residuals in candidates])
    largest = max(np.abs(residuals).mean(axis=1).max() for residuals in candidates)
    floor = _RESOLUTION * (medians.max() or largest or 1.0)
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
        variance = np.square(cut - (cut @ shares)[:, None]) @ shares
        scores.append(Scores(each @ shares, np.sqrt(variance / (shares.size - 1))))
    return scores


def _median(values: Floats, counts: Floats) -> Floats:
    if counts.min() == counts.max():
        return np.median(values, axis=1)
    return np.quantile(values, 0.5, axis=1, weights=counts, method="inverted_cdf")


def _by_fold(loss: Any, residuals: Floats, scale: float, counts: Floats, folds: list[Ints]) -> Floats:
    if loss.family == "linf":
        return np.column_stack([np.abs(residuals[:, index]).max(axis=1) for index in folds])
    if loss.family == "quantile":
        values = loss.multiplier * residuals * (loss.tau - (residuals < 0))
    elif loss.family == "huber":
        values = scale * huber_rho(residuals / scale, loss.k)
    else:
        values = bisquare_rho(residuals / scale, bisquare_constant(loss.efficiency))
    return np.column_stack([values[:, index] @ counts[index] / counts[index].sum() for index in folds])
