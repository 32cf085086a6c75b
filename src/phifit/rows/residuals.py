"""The weighted residuals √w·r of a fit, and the rows that lie near it."""

from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.data.order_statistics import HELD, weighted_quantiles
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: The median of |u| for normal errors, to the digits that R's rlm uses.
NORMAL_MAD = 0.6745


def root_weights(block: Block) -> Floats:
    return np.ones(block.size) if block.weights is None else np.sqrt(block.weights)


def total_weights(block: Block) -> Floats:
    return np.ones(block.size) if block.total_weight is None else block.total_weight


def row_counts(block: Block) -> Floats:
    return np.ones(block.size) if block.counts is None else block.counts


def scaled_residuals(coef: Floats, scale: float, block: Block) -> Floats:
    """√w·r / scale."""
    u = block.residuals(coef)
    u *= 1 / scale if block.weights is None else np.sqrt(block.weights) / scale
    return u


def residual_sizes(coef: Floats, block: Block) -> tuple[Floats, Floats | None]:
    """√w·|r|, and the counts."""
    return np.abs(scaled_residuals(coef, 1.0, block)), block.counts


def rows_within(coef: Floats, reach: float, block: Block) -> Block:
    """The rows whose √w·|r| is at most `reach`."""
    return block.subset(np.flatnonzero(residual_sizes(coef, block)[0] <= reach))


def squares_within(coef: Floats, reach: float, block: Block) -> tuple[float, float]:
    """Σ w·r² over the rows within `reach`, and the count of the others."""
    sizes, counts = residual_sizes(coef, block)[0], row_counts(block)
    outside = sizes > reach
    sizes[outside] = 0.0
    return float(counts @ np.square(sizes)), float(counts @ outside)


def median_scale(rows: Rows, coef: Floats) -> float:
    """median(√w·|r|) / 0.6745."""
    if rows.totals.size <= HELD and rows.totals.n == rows.totals.size:
        parts = rows.sweep(partial(_listed_sizes, coef))
        # Without counts, a partition finds it much faster than the sorting that counts need.
        if all(counts is None for _, counts in parts):
            return float(np.median(np.concatenate([sizes for sizes, _ in parts]))) / NORMAL_MAD
    return float(weighted_quantiles(rows, partial(residual_sizes, coef), [0.5])[0]) / NORMAL_MAD


def _listed_sizes(coef: Floats, block: Block) -> list[tuple[Floats, Floats | None]]:
    return [residual_sizes(coef, block)]
