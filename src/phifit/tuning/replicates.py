"""How far a fitted curve misses the values of its input that several rows measure.

A mean loss counts a value by its rows, so it hardly feels a miss where they are fewer, however sure.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.tuning.keys import Key

#: Standard errors of a mean that are put down to chance: many values are looked at, some of few rows.
_CHANCE = 5.0
#: A variance below this share of the mean square is rounding: the rows are copies, and not replicates.
_COPIES = 1e-12
#: In spreads of y. Beyond it a residual's square could overflow, and below its inverse lies rounding.
_WILD = 1e9


class LackOfFit(NamedTuple):
    """The replicates' usual standard deviation, and at each of `values` the miss that chance leaves over."""

    noise: float = 0.0
    values: Floats = np.zeros(1)
    misses: Floats = np.zeros(1)

    @property
    def misfit(self) -> float:
        """The root mean square of a residual if all values had equally many rows, or 0 if none is missed."""
        miss = np.hypot.reduce(self.misses) / np.sqrt(self.misses.size)
        return float(miss and np.hypot(miss, self.noise))


class Replicates(NamedTuple):
    """The number of rows at each value of `key`. `unit` is y's spread."""

    key: Key
    counts: Floats
    unit: float

    @classmethod
    def of(cls, rows: Rows, keys: list[Key], response: Key) -> "Replicates | None":
        """For a lone variable with ties."""
        key, *others = keys
        if others or not key.distinct.size < max(rows.totals.size, rows.totals.n):
            return None
        return cls(key, rows.sweep(partial(_counts, key)), response.distinct.spread or 1.0)

    @property
    def uneven(self) -> bool:
        """Whether ties are common, and draw the rows' quantiles away from those of the values."""
        return bool(
            self.counts.min() < self.counts.max() and self.counts.mean() >= 2 * min(self.counts.min(), 1)
        )

    def lack_of_fit(self, problem: Problem, estimate: Estimate) -> LackOfFit:
        """Rows in clusters share errors, so their scatter does not show how well a mean is known."""
        if problem.rows.weighting.cluster is not None:
            return LackOfFit()
        totals, *sums = problem.rows.sweep(partial(_sums, self.key, estimate.coef, self.unit))
        (means, squares), counts = sums / totals, self.counts
        varied = (squares - means**2 > _COPIES * squares + _WILD**-2) & (counts >= 2)
        if not varied.any():
            return LackOfFit()
        deviations = np.sqrt((squares - means**2).clip(0) * counts / np.maximum(counts - 1, 1))
        noise, loss = float(np.median(deviations[varied])), problem.loss
        allowed = deviations.clip(noise) * (_CHANCE / np.sqrt(counts) + _off_centre(loss, counts))
        misses = (varied * np.abs(means) - allowed).clip(0, 1 if loss.bounded_score else None)
        return LackOfFit(self.unit * noise, self.key.distinct.values, self.unit * misses)


def _off_centre(loss: Loss, counts: Floats) -> Floats | float:
    """The standard deviations by which the loss's own centre of so many rows may differ from their mean.

    Cantelli's inequality bounds a quantile. A high power tends to the midrange, which one row can decide.
    """
    if loss.quadratic:
        return 0.0
    odds = max(loss.level, 1 - loss.level) / min(loss.level, 1 - loss.level)
    return np.maximum(odds**0.5, 0.0 if loss.bounded_score else np.sqrt(counts) / 2)


def _by_value(key: Key, block: Block, *columns: Floats | None) -> Floats:
    index = np.searchsorted(key.distinct.values, key.of_rows(block.chunk))
    return np.array([np.bincount(index, column, key.distinct.values.size) for column in columns], float)


def _counts(key: Key, block: Block) -> Floats:
    return _by_value(key, block, block.counts)[0]


def _sums(key: Key, coef: Floats, unit: float, block: Block) -> Floats:
    """Of the weights, and of the weighted residuals and their squares."""
    residuals, weights = (block.residuals(coef) / unit).clip(-_WILD, _WILD), block.total_weight
    weighted = residuals if weights is None else residuals * weights
    return _by_value(key, block, weights, weighted, weighted * residuals)
