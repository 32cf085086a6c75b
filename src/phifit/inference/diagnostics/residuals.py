"""What one sweep over the residuals shows: unequal spread, serial correlation and influential rows.

The test of spread is Breusch and Pagan's (1979) in Koenker's (1981) studentised form: n·R² from
regressing the squared residuals on Φ and a constant.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.inference.diagnostics.per_row import influence
from phifit.inference.distributions import chi2_tail, t_multiplier
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening, leverages, scaled, weighted_residuals
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: A row is influential if its Cook's distance exceeds this, and its residual is one that only
#: `FALSE_ALARMS` of clean data sets would have. The distance alone flags most small data sets.
INFLUENTIAL, FALSE_ALARMS = 0.5, 0.01
NAMED_ROWS = 5
#: An eigenvalue of the centred Gram matrix below this share of its trace belongs to the constant.
CONSTANT = 1e-10


class Spread(NamedTuple):
    """`variation` is the standard deviation of the fitted variance, relative to its mean."""

    statistic: float
    df: int
    p_value: float
    variation: float


class Residuals(NamedTuple):
    """`influential` holds the Cook's distance and the place of the worst few such rows."""

    spread: Spread | None
    durbin_watson: float
    influential: list[tuple[float, str]]


class _Sums(NamedTuple):
    """With u the squared residual in units of the scale: Σu, Σu², Σφ, Σuφ, Σφφᵀ if weighted, Σ step²."""

    first: float
    second: float
    phi: Floats
    cross: Floats
    gram: Floats | None
    steps: float
    #: The worst few of each block.
    influential: list[tuple[float, str]]
    #: The first and the last residual of each block that has rows.
    ends: list[float]


def survey_residuals(
    rows: Rows, loss: Loss, factor: GramFactorisation, coef: Floats, scale: float, response: int
) -> Residuals:
    """For a fit whose `scale` is positive. Spread is tested on the scores, which may be bounded."""
    n, whitening = rows.totals.n, Whitening.of(factor, rows)
    df = n - factor.rank
    cutoff = t_multiplier(1 - max(FALSE_ALARMS / n, EPS), df - 1) if df > 1 and loss.quadratic else np.inf
    sums = rows.sweep(partial(_survey, whitening, coef, scale, response, loss, df, cutoff))
    gram = np.eye(factor.rank) if sums.gram is None else whitening.finish(sums.gram)
    steps = sums.steps + float(np.square(np.diff(sums.ends)[1::2]).sum())
    worst = sorted(sums.influential, reverse=True)[:NAMED_ROWS]
    return Residuals(_spread(sums, gram, factor.whiten, n), steps / sums.first, worst)


def _spread(sums: _Sums, gram: Floats, whiten: Floats, n: float) -> Spread | None:
    mean, phi = sums.first / n, sums.phi @ whiten
    values, vectors = np.linalg.eigh(gram - np.outer(phi, phi) / n)
    varying = values > CONSTANT * gram.trace()
    total = sums.second - n * mean**2
    if not varying.any() or total <= CONSTANT * sums.second:
        return None
    along = (sums.cross @ whiten - mean * phi) @ vectors[:, varying]
    explained, df = float(along @ (along / values[varying])), int(varying.sum())
    statistic = n * explained / total
    return Spread(statistic, df, chi2_tail(statistic, df), float(np.sqrt(explained / n)) / mean)


def _survey(
    whitening: Whitening,
    coef: Floats,
    scale: float,
    response: int,
    loss: Loss,
    df: float,
    cutoff: float,
    block: Block,
) -> _Sums:
    errors = weighted_residuals(block, block.residuals(coef, response)) / scale
    squares, steps = np.square(loss.score(errors, 1.0, 1.0)), np.diff(errors)
    counted = scaled(squares, block.counts)
    return _Sums(
        float(counted.sum()),
        float(counted @ squares),
        block.transposed(np.ones(block.size) if block.counts is None else block.counts),
        block.transposed(counted),
        None if block.weights is None else whitening.gram(block, block.counts),
        float(steps @ steps),
        _influential(block, errors, whitening.whiten, df, cutoff) if cutoff < np.inf else [],
        [*errors[:1], *errors[-1:]],
    )


def _influential(
    block: Block, errors: Floats, whiten: Floats, df: float, cutoff: float
) -> list[tuple[float, str]]:
    leverage, rank = leverages(block, whiten), whiten.shape[1]
    at = np.flatnonzero(np.square(errors) * leverage > INFLUENTIAL * rank * np.square(1 - leverage))
    measures = influence(errors[at], leverage[at], rank, df)
    far = np.abs(measures["studentized"]) > cutoff
    found = zip(measures["cooks_distance"][far].tolist(), map(block.chunk.place, at[far]), strict=True)
    return sorted(found, reverse=True)[:NAMED_ROWS]
