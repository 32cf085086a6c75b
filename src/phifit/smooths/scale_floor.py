"""The least scale that a robust loss may take under a smooth.

A curve can pass through half of the rows where they are quiet or tied, and a robust scale then falls so far
that all the others are outliers. But outliers are a minority among their neighbours, so the scale is held
above a share of that of the noisiest stretch of each smooth's variables.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.rows.block import Block
from phifit.rows.residuals import root_weights, row_counts

#: The most stretches along a variable, and the rows that one needs lest outliers fill it by chance.
_STRETCHES, _ROWS = 16, 25
#: The quantile of a stretch's absolute residuals that gives its scale, and that of the normal distribution.
_LEVEL, _NORMAL = 1 / 3, 0.4307
#: The shares of that scale, of the step between tied values of y, and of the spread of y.
_OF_LOCAL, _OF_STEP, _OF_SPREAD = 0.5, 0.5, 1e-6
#: Noise beyond so many times this quantile of the stretches', and this share of y's spread, is a burst.
_UNEVEN, _USUAL, _BURST = 3.0, 0.75, 0.05


@dataclass(frozen=True, eq=False)
class ScaleFloor:
    """`stretches` number the `sample`'s rows, once for each variable. `step` is 0 unless y is discrete."""

    sample: Block
    y: Floats
    stretches: Sequence[Ints]
    step: float
    #: A floor that is known otherwise.
    least: float = 0.0

    @classmethod
    def of(cls, sample: Block, variables: Iterable[Floats]) -> "ScaleFloor":
        counts = row_counts(sample)
        levels = np.linspace(0, 1, int(np.clip(counts.sum() // _ROWS, 1, _STRETCHES)) + 1)[1:-1]
        stretches = [
            np.searchsorted(np.quantile(x, levels, weights=counts, method="inverted_cdf"), x).astype(np.int8)
            for x in variables
        ]
        steps = np.diff(np.unique(y := sample.residuals(np.zeros(sample.width))))
        # Two values may be a constant and the code for a failed reading.
        discrete = (
            1 < steps.size < counts.sum() / 2 and np.quantile(steps, 0.25, method="lower") < 1.5 * steps.min()
        )
        return cls(sample, y, stretches, steps.min() if discrete else 0.0)

    def __call__(self, coef: Floats) -> float:
        """For the weighted residuals of this fit."""
        roots = root_weights(self.sample)
        sizes = np.abs(self.sample.residuals(coef)) * roots
        order, counts, local = sizes.argsort(), row_counts(self.sample), 0.0
        # Wild values of y inflate the one spread, and those of a linear term the other.
        limits = np.quantile([self.sample.fitted(coef), self.y], [0.05, 0.95], axis=1)
        unit = float(np.median(roots))
        spread = unit * np.ptp(limits, axis=0).min()
        for numbers in self.stretches:
            rows, totals = order[numbers[order].argsort(kind="stable")], np.bincount(numbers, counts)
            places = (totals.cumsum() - (1 - _LEVEL) * totals)[totals > 0.8 * _ROWS]
            if places.size:
                scales = (
                    np.sort(sizes[rows[np.searchsorted(counts[rows].cumsum(), places)]]) * _OF_LOCAL / _NORMAL
                )
                most = max(_UNEVEN * scales[int(_USUAL * scales.size)], _BURST * spread)
                local = max(local, min(scales[-1], most))
        # Exact data may be flat for most rows, beside whose rounding any bend would be an outlier.
        return float(max(local, self.least, _OF_STEP * self.step * unit, _OF_SPREAD * spread))
