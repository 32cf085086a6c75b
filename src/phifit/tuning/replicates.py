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
#: Shares of a curve's extent: a miss that shows in a picture, and a root mean square that changes its shape.
_VISIBLE, _PLAIN = 0.1, 0.15
#: Below this share of the values, a robust loss may take all of their rows for outliers.
_OUTLYING = 0.25


class LackOfFit(NamedTuple):
    """The replicates' usual standard deviation, and at each of `values` the miss that chance leaves over.

    `extent` is the range of the curve there, or y's spread if that is more. A `robust` loss can reject rows.
    """

    noise: float = 0.0
    values: Floats = np.zeros(1)
    misses: Floats = np.zeros(1)
    extent: float = 0.0
    robust: bool = False
    #: Whether both ends have replicates, so that neither may be a stray row.
    anchored: bool = False
    #: Whether a picture of the curve would show a miss that is beyond chance.
    visible: bool = False

    @property
    def plain(self) -> bool:
        """Whether the curve does not have the data's shape. A few values within the range may be outliers."""
        missed = self.misses > _VISIBLE * self.extent
        if self.robust and not missed[[0, -1]].any() and missed.mean() < _OUTLYING:
            return False
        return bool(np.hypot.reduce(self.misses) > _PLAIN * self.extent * np.sqrt(self.misses.size))

    @property
    def misfit(self) -> float:
        """The root mean square of a residual if all values had equally many rows, or 0 if none is missed."""
        miss = np.hypot.reduce(self.misses) / np.sqrt(self.misses.size)
        return float(miss and np.hypot(miss, self.noise))


class Replicates(NamedTuple):
    """The number of rows at each value of `key`. `unit` is y's spread, and `span` its range."""

    key: Key
    counts: Floats
    unit: float
    span: float

    @classmethod
    def of(cls, rows: Rows, keys: list[Key], response: Key) -> "Replicates | None":
        """For a lone variable with ties."""
        key, *others = keys
        if others or not key.distinct.size < max(rows.totals.size, rows.totals.n):
            return None
        y = response.distinct
        return cls(key, rows.sweep(partial(_counts, key)), y.spread or 1.0, float(np.ptp(y.values)))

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
        (means, squares, curve), counts = sums / totals, self.counts
        varied = (squares - means**2 > _COPIES * squares + _WILD**-2) & (counts >= 2)
        if not varied.any():
            return LackOfFit()
        deviations = np.sqrt((squares - means**2).clip(0) * counts / np.maximum(counts - 1, 1))
        noise, loss = float(np.median(deviations[varied])), problem.loss
        allowed = deviations.clip(noise) * (_CHANCE / np.sqrt(counts) + _off_centre(loss, counts))
        extent = max(self.unit, min(float(np.ptp(curve)), self.span))
        misses = (varied * np.abs(means) - allowed).clip(
            0, extent / self.unit if loss.bounded_score else None
        )
        values, anchored = self.key.distinct.values, bool(varied[[0, -1]].all())
        # The allowance for chance decides whether a miss is real. How large it looks is for the mean to say.
        visible = bool((self.unit * np.abs(means[misses > 0]) > _VISIBLE * extent).any())
        return LackOfFit(
            self.unit * noise, values, self.unit * misses, extent, loss.bounded_score, anchored, visible
        )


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
    """Of the weights, and of the weighted residuals, their squares and the fitted values."""
    residuals, weights = (block.residuals(coef) / unit).clip(-_WILD, _WILD), block.total_weight
    columns = np.array([residuals, residuals**2, block.fitted(coef)])
    return _by_value(key, block, weights, *(columns if weights is None else columns * weights))
