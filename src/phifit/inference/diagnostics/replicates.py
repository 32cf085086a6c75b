"""The F test of lack of fit: the scatter of replicates' means about the fit, against that among them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.hashing import stream
from phifit.inference.diagnostics.survey import replicate_keys
from phifit.inference.distributions import f_tail
from phifit.rows.block import Block
from phifit.rows.keys import Keyed, numbered, sum_by_key
from phifit.rows.residuals import total_weights
from phifit.rows.rows import Rows

#: A table of the distinct rows among more than these is made only if half of a sample repeat others.
MANY_ROWS, SAMPLE_ROWS = 200_000, 20_000
#: Pure error below this share of the residuals' squares is rounding: the replicates are copies.
_COPIES = 1e-12


class LackOfFit(NamedTuple):
    f: float
    df1: float
    df2: float
    p_value: float


def lack_of_fit(rows: Rows, coef: Floats, used: float, response: int) -> LackOfFit | None:
    """For least squares with `used` degrees of freedom, in a sweep. None without replicates to spare."""
    if rows.totals.size > MANY_ROWS:
        keys = np.concatenate(rows.sweep(partial(_some_keys, SAMPLE_ROWS / rows.totals.size)))
        if 2 * np.unique(keys).size > keys.size:
            return None
    weights, sums, squares = sum_by_key(rows, partial(_sums, coef, response)).sums.T
    between, total = float((sums * (sums / weights)).sum()), float(squares.sum())
    df1, df2 = weights.size - used, rows.totals.n - weights.size
    if df1 < 0.5 or df2 <= 0 or total - between <= _COPIES * total:
        return None
    f = between / df1 / ((total - between) / df2)
    return LackOfFit(f, df1, df2, f_tail(f, df1, df2))


def _some_keys(chance: float, block: Block) -> list[Floats]:
    return [replicate_keys(block.subset(block.drawn(chance, stream(0, "replicate sample"))))]


def _sums(coef: Floats, response: int, block: Block) -> Keyed:
    index, keys = numbered(replicate_keys(block))
    weights = total_weights(block)
    residuals = block.residuals(coef, response)
    parts = weights, weights * residuals, weights * residuals * residuals
    return Keyed(keys, np.column_stack([np.bincount(index, part).astype(float) for part in parts]))
