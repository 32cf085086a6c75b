"""Any loss as least squares near a fit: the pseudo-response is fitted + score / mean curvature (Cox, 1983).

Its least-squares fit has the loss's own estimating equation and variance, and needs no new Gram matrix.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.rows.residuals import NORMAL_MAD, root_weights, row_counts


class Scores(NamedTuple):
    """A loss's derivatives, averaged over residuals within ± `reach` so that a corner has a curvature."""

    loss: Loss
    scale: float
    reach: float

    @classmethod
    def near(cls, loss: Loss, block: Block, coef: Floats, df: float, floor: float) -> "Scores | None":
        """Judged on these rows, for a fit with so many degrees of freedom. None if it passes through all."""
        sizes, counts = np.abs(block.residuals(coef)), row_counts(block)
        sizes = sizes * root_weights(block) if loss.weights_are_precisions else sizes
        n, tail = counts.sum(), 2 * min(loss.level, 1 - loss.level)
        # The rows within reach are a share of the nearer tail, which shrinks as a density's bandwidth does.
        near = tail * min(1.0, 1.5 * (df / (n * tail)) ** 0.25) * 0.8 if loss.bounded_score else 0.1
        spent = min(df / n, 0.5)
        levels = [0.5 + spent / 4, max(near + spent * (1 - near) / 2, spent * 1.2)]
        median, reach, high = np.quantile(sizes, [*levels, 0.9], weights=counts, method="inverted_cdf")
        if not sizes.any():
            return None
        # Most residuals may be 0, as where y has few values.
        least = 1e-3 * (high or counts @ sizes / n) if median <= 1e-9 * high else 0.0
        scale = loss.fixed_scale or max(median / NORMAL_MAD, least, floor)
        return cls(loss, scale, scale / 10 if loss.has_scale else max(reach, scale / 100))

    def of(self, block: Block, coef: Floats) -> tuple[Floats, Floats]:
        """Each row's score and curvature, with its weight and without its count."""
        loss, weights = self.loss, 1.0 if block.weights is None else block.weights
        reach = self.reach / np.sqrt(weights) if loss.weights_are_precisions else self.reach
        residuals = block.residuals(coef)
        # Far out a difference of values would be rounding, and the averaging changes nothing.
        far = np.abs(residuals) > 1e3 * reach
        above, below = residuals + reach, residuals - reach
        rise = loss.value(above, weights, self.scale) - loss.value(below, weights, self.scale)
        scores = rise / (2 * reach)
        if far.any():
            scores[far] = loss.score(residuals, weights, self.scale)[far]
        change = loss.score(above, weights, self.scale) - loss.score(below, weights, self.scale)
        return scores, change / (2 * reach)

    def sums(self, coef: Floats, block: Block) -> tuple[Floats, float, float]:
        """Σ score·φ, Σ score² / weight and Σ curvature."""
        (scores, curvatures), counts = self.of(block, coef), row_counts(block)
        squares = np.square(scores / root_weights(block))
        return block.transposed(scores * counts), float(counts @ squares), float(counts @ curvatures)


def loss_total(loss: Loss, n: float, total_weight: float) -> float:
    """What the sum of the rows' losses is divided by before a penalty is added."""
    return n * (total_weight / n) ** (loss.degree / 2) if loss.weights_are_precisions else total_weight
