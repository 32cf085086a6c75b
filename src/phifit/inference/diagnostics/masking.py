"""The row that hides among few others by passing for a bend, or by making a narrow end look wide.

Choosing one bend and one spread fails there, since the row has a say in the choice. So each row gets its
predictive p-value, averaged over a family of both, with weights that come from the other rows alone.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.inference.diagnostics.pattern import LEAST_DF, MANY_ROWS, learn_pattern, limit
from phifit.inference.diagnostics.regression import ranks, regress, standardised
from phifit.inference.diagnostics.survey import Survey

#: The spread is constant, or grows evenly from one end of the fitted values, where it is one of these
#: shares of its growth. The two cases are equally likely beforehand.
OFFSETS = np.geomspace(1e-5, 1, 11)
#: The most columns for which so many fits are cheap.
COLUMNS = 16
#: The level at which the oddest row is flagged, and that above which a lone flag is lifted.
FLAGGED, EXCUSED = 0.04, 0.05
#: With fewer residual degrees of freedom than this, a wide end could excuse any row.
EXCUSING_DF = 12
#: The rank correlation with the fitted value from which a spread is like those of the family.
MONOTONE = 0.8


class Oddest(NamedTuple):
    """The survey's `row`, its likeliest t residual, and the chance that any clean row is as far out."""

    row: int
    score: float
    p_value: float


def overruled(survey: Survey, flags: Mask, *, plain: bool) -> tuple[int, float] | None:
    """The position and score of a row that the `flags` miss; or that of a false one, with a score of 0.

    They are `plain` if they allowed for no pattern. One that was found may lie outside the family.
    """
    lone = plain and flags.sum() == 1 and survey.size - survey.phi.shape[1] >= EXCUSING_DF
    if lone and (odd := oddest_row(survey)) and odd.p_value > EXCUSED:
        return int(survey.positions[flags][0]), 0.0
    rest = survey.take(~flags)
    if (odd := oddest_row(rest)) is None or odd.p_value > FLAGGED:
        return None
    # The family is small, so the freer pattern of the other rows must agree.
    pattern = learn_pattern(rest, np.arange(rest.size) != odd.row, settled=True)
    if pattern is None or abs(pattern.scores(rest)[0][odd.row]) <= limit(rest.size, inf):
        return None
    if pattern.spread and not pattern.flags(rest, rest.size)[odd.row]:
        order = standardised(np.column_stack([ranks(pattern.spread.sizes(rest)), ranks(rest.axes[:, -1])]))
        if abs(order[:, 0] @ order[:, 1]) < MONOTONE * rest.size:
            return None
    return int(rest.positions[odd.row]), odd.score


def oddest_row(survey: Survey) -> Oddest | None:
    """None if the rows are too few to judge, or so many that no one row decides their pattern."""
    from scipy.special import stdtr

    n, fitted = survey.size, survey.axes[:, -1]
    if not LEAST_DF < n <= MANY_ROWS or survey.phi.shape[1] > COLUMNS or not np.ptp(fitted):
        return None
    frame, start, values = _frame(survey)
    if n - start <= LEAST_DF or not np.isfinite(values).all():
        return None
    along = (fitted - fitted.min()) / np.ptp(fitted)
    sizes = np.vstack([np.ones(n), along + OFFSETS[:, None], 1 - along + OFFSETS[:, None]])
    q, r = np.linalg.qr(frame / sizes[:, :, None])
    values = values / sizes
    prior = np.r_[0.0, np.full(2 * OFFSETS.size, 2 * np.log(2 * OFFSETS.size))]
    deviances, scores, tails = [], [], []
    for width in range(start, min(frame.shape[1], n - LEAST_DF - 1) + 1):
        own, df = q[:, :, :width], n - width - 1
        errors = values - np.einsum("mij,mj->mi", own, np.einsum("mij,mi->mj", own, values))
        free, rss = (1 - np.square(own).sum(axis=2)).clip(1e-12), np.square(errors).sum(axis=1)[:, None]
        rest = np.maximum(rss - np.square(errors) / free, 1e-12 * rss + np.finfo(float).tiny)
        # The restricted likelihood of the other rows, with BIC's price for each column of a bend.
        logs = np.log(np.abs(r.diagonal(axis1=1, axis2=2)[:, :width])).sum(axis=1) + np.log(sizes).sum(axis=1)
        shared = 2 * logs + prior + (width - start) * np.log(n)
        deviances.append((n - start - 1) * np.log(rest) + np.log(free / np.square(sizes)) + shared[:, None])
        scores.append(np.where(free > 1e-9, errors / np.sqrt(free * rest / df), 0.0))
        tails.append(2 * stdtr(df, -np.abs(scores[-1])))
    deviance = np.vstack(deviances)
    weights = np.exp((deviance.min(axis=0) - deviance) / 2)
    p_values = (weights * np.vstack(tails)).sum(axis=0) / weights.sum(axis=0)
    index = int(p_values.argmin())
    return Oddest(
        index, float(np.vstack(scores)[weights[:, index].argmax(), index]), n * float(p_values[index])
    )


def _frame(survey: Survey) -> tuple[Floats, int, Floats]:
    """Orthonormal columns for Φ and then a cubic, the number that are Φ's, and the residuals from those."""
    u = standardised(survey.axes[:, 0 if survey.axes.shape[1] == 2 else -1])
    columns = np.column_stack([survey.phi, u * u, u * u * u]) * survey.roots[:, None]
    values = survey.residuals * survey.roots
    fit = regress(columns, values)
    kept = np.diff(fit.used) > 0.5
    frame, start = (columns @ fit.whiten)[:, kept], int(kept[:-2].sum())
    return frame, start, values - frame[:, :start] @ (values @ frame[:, :start])
