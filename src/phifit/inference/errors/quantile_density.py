"""Three estimates of weight · density at a quantile fit, each as a function of a block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import pi, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.arrays import open_arrays
from phifit.data.order_statistics import order_statistics, weighted_quantiles
from phifit.data.weighting import Weighting
from phifit.design.matrix import MatrixDesign
from phifit.linalg.whitening import scaled
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.quantile.solve import solve_quantile

Density = Callable[[Block], Floats]
#: The interquartile range of a standard normal, as R rounds it.
NORMAL_IQR = 1.34
#: Ranks beyond which the line through the smallest residuals is fitted to an even selection of them.
MOST_RANKS = 1 << 18


class Zero(NamedTuple):
    """A fit, and the width within which a residual of it is zero but for rounding."""

    coef: Floats
    width: float

    def residuals(self, block: Block) -> Floats:
        residuals = block.residuals(self.coef)
        residuals[np.abs(residuals) <= self.width] = 0.0
        return residuals

    def scores(self, tau: float, block: Block) -> Floats:
        residuals = self.residuals(block)
        return scaled((tau - (residuals < 0)) * (residuals != 0), block.weights)


@dataclass(frozen=True)
class Distances:
    """The density as `levels` over the distance φᵀ·`rise` between two fits that are so many levels apart.

    Where they meet, to within `rounding`, or cross, the distance is `typical`; infinite for no density.
    With a `floor`, a distance is instead raised to ‖φᵀ·floor‖, but to no more than `typical`.
    """

    rise: Floats
    levels: float
    rounding: float
    typical: float
    floor: Floats | None = None

    def __call__(self, block: Block) -> Floats:
        return self.given(block.fitted(self.rise), block)

    def given(self, distances: Floats, block: Block) -> Floats:
        """From the block's φᵀ·`rise`, which is overwritten."""
        return scaled(np.divide(self.levels, self._raised(distances, block), out=distances), block.weights)

    def distances(self, block: Block) -> Floats:
        return self._raised(block.fitted(self.rise), block)

    def _raised(self, distances: Floats, block: Block) -> Floats:
        if self.floor is not None:
            least = np.minimum(np.sqrt(block.squared_norms(self.floor)), self.typical)
            np.maximum(distances, least, out=distances)
        distances[distances <= self.rounding] = self.typical
        return distances


def kernel_density(rows: Rows, tau: float, half: float, zero: Zero) -> Density:
    """A normal kernel, as wide as the window τ ± h would be if the residuals were normal."""
    n, values, normal = rows.totals.n, partial(_weighted_residuals, zero), NormalDist()
    low, high = weighted_quantiles(rows, values, [0.25, 0.75])
    total, squares = rows.sweep(partial(_moments, values, (low + high) / 2))
    deviation = sqrt(max(squares - total**2 / n, 0.0) / (n - 1))
    width = (normal.inv_cdf(tau + half) - normal.inv_cdf(tau - half)) * min(
        deviation, (high - low) / NORMAL_IQR
    )
    return partial(_kernel, values, width) if width > 0 else partial(_constant, 0.0)


def _weighted_residuals(zero: Zero, block: Block) -> tuple[Floats, Floats | None]:
    return scaled(zero.residuals(block), block.weights), block.counts


def _moments(values: Callable[[Block], tuple[Floats, Floats | None]], centre: float, block: Block) -> Floats:
    data, counts = values(block)
    counted = scaled(data := data - centre, counts)
    return np.array([counted.sum(), counted @ data])


def _kernel(values: Callable[[Block], tuple[Floats, Floats | None]], width: float, block: Block) -> Floats:
    return np.exp(-0.5 * np.square(values(block)[0] / width)) * _constant(1 / (sqrt(2 * pi) * width), block)


def shared_density(rows: Rows, rank: int, count: int, zero: Zero, tied: float) -> Density:
    """One over the slope of the median line through the `count` + 1 smallest residuals that are not zero."""
    n = rows.totals.n
    if tied + count + 1 > n:
        return partial(_constant, 0.0)
    (reach,) = order_statistics(rows, partial(_sizes, zero), [tied + count + 1])
    values, counts = np.concatenate(rows.sweep(partial(_within, zero, reach)), axis=1)
    nearest = np.argsort(np.abs(values), kind="stable")
    ranks = np.arange(0, count + 1, count // MOST_RANKS + 1)
    chosen = np.searchsorted(np.cumsum(counts[nearest]), ranks + 0.5).clip(max=values.size - 1)
    source = open_arrays({"X": ranks / (n - rank), "y": np.sort(values[nearest[chosen]])})
    line = Rows.open(source, MatrixDesign.of(1, intercept=True), Weighting())
    sparsity = line.basis.user_coef(solve_quantile(line, 0.5).coef)[1]
    return partial(_constant, 1 / sparsity if sparsity * count / n > zero.width else 0.0)


def _sizes(zero: Zero, block: Block) -> tuple[Floats, Floats | None]:
    return np.abs(_weighted_residuals(zero, block)[0]), block.counts


def _within(zero: Zero, reach: float, block: Block) -> list[Floats]:
    """The distinct values that are not zero and at most `reach` in size, over how often each occurs."""
    values, counts = _weighted_residuals(zero, block)
    inside = (values != 0) & (np.abs(values) <= reach)
    distinct, index = np.unique(values[inside], return_inverse=True)
    return [np.array([distinct, np.bincount(index, None if counts is None else counts[inside])])]


def _constant(density: float, block: Block) -> Floats:
    """A density of weight × residual, as weight · density of the residual."""
    return np.full(block.size, density) if block.weights is None else density * np.square(block.weights)
