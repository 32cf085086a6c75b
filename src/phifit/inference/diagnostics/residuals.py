"""The classical statistics of all residuals, in one sweep: Breusch-Pagan and Durbin-Watson.

The test of spread is Breusch and Pagan's (1979) in Koenker's (1981) studentised form: n·R² from
regressing the squared residuals on Φ and a constant.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.inference.distributions import chi2_tail
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening, scaled, weighted_residuals
from phifit.rows.block import Block
from phifit.rows.residuals import row_counts
from phifit.rows.rows import Rows

#: An eigenvalue of the centred Gram matrix below this share of its trace belongs to the constant.
CONSTANT = 1e-10


class Spread(NamedTuple):
    statistic: float
    df: int
    p_value: float


class Residuals(NamedTuple):
    spread: Spread | None
    durbin_watson: float


class _Sums(NamedTuple):
    """With u the squared residual in units of the scale: Σu, Σu², Σφ, Σuφ, Σφφᵀ if weighted, Σ step²."""

    first: float
    second: float
    phi: Floats
    cross: Floats
    gram: Floats | None
    steps: float
    #: The first and the last residual of each block that has rows.
    ends: list[float]


def residual_tests(
    rows: Rows, factor: GramFactorisation, coef: Floats, scale: float, response: int
) -> Residuals:
    """For least squares whose `scale` is positive."""
    n, whitening = rows.totals.n, Whitening.of(factor, rows)
    sums = rows.sweep(partial(_sums, whitening, coef, scale, response))
    gram = np.eye(factor.rank) if sums.gram is None else whitening.finish(sums.gram)
    steps = sums.steps + float(np.square(np.diff(sums.ends)[1::2]).sum())
    between = 0.0, 0
    if (design := rows.basis.design).absorbed:
        from phifit.absorbed.design import absorbed_in
        from phifit.absorbed.sums import Tally, tallied

        if sums.gram is not None:  # the levels were eliminated with weights, which this regression has not
            return Residuals(None, steps / sums.first)
        elimination = absorbed_in(design).elimination
        totals = tallied(rows, partial(_by_level, partial(Tally.of, elimination.totals.size), coef, scale))
        between = float((totals * elimination.solve(totals)).sum() - sums.first**2 / n), design.absorbed - 1
    return Residuals(_spread(sums, gram, factor.whiten, n, *between), steps / sums.first)


def _by_level(tally: Any, coef: Floats, scale: float, block: Block) -> Any:
    return tally(block.codes, block.counts, np.square(block.residuals(coef) / scale)[None])


def _spread(sums: _Sums, gram: Floats, whiten: Floats, n: float, between: float, more: int) -> Spread | None:
    """Absorbed levels explain `between` of the squares, with `more` degrees of freedom."""
    mean, phi = sums.first / n, sums.phi @ whiten
    values, vectors = np.linalg.eigh(gram - np.outer(phi, phi) / n)
    varying = values > CONSTANT * gram.trace()
    total = sums.second - n * mean**2
    if not (varying.any() or more) or total <= CONSTANT * sums.second:
        return None
    along = (sums.cross @ whiten - mean * phi) @ vectors[:, varying]
    explained, df = float(along @ (along / values[varying])) + between, int(varying.sum()) + more
    statistic = n * explained / total
    return Spread(statistic, df, chi2_tail(statistic, df))


def _sums(whitening: Whitening, coef: Floats, scale: float, response: int, block: Block) -> _Sums:
    errors = weighted_residuals(block, block.residuals(coef, response)) / scale
    squares, steps = np.square(errors), np.diff(errors)
    counted = scaled(squares, block.counts)
    return _Sums(
        float(counted.sum()),
        float(counted @ squares),
        block.transposed(row_counts(block)),
        block.transposed(counted),
        None if block.weights is None else whitening.gram(block, block.counts),
        float(steps @ steps),
        [*errors[:1], *errors[-1:]],
    )
