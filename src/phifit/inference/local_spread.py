"""Errors of Huber and MM fits to rows whose spread σ varies, though the fit has one scale s.

Where σ is several times s, few rows or none lie where the loss curves, and MM ignores the others. A sandwich
of what those few happen to show is far too small. So σ is fitted as a linear function of the columns, and
such rows enter with the curvature, and for MM the score, that they have on average.

MM's fit there is a mode, which converges more slowly than a sandwich says (Kim and Pollard, 1990). The
variance of the mode of m rows is taken to be at most σ² / √m, as simulation bears out.
"""

from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np
import scipy

from phifit.arrays import Floats, Mask
from phifit.compiled.hashing import stream
from phifit.compiled.rho import HUBER, S_RHO, Rho
from phifit.inference.distributions import chi2_tail
from phifit.inference.sandwich import Sandwich, with_unit_leverage
from phifit.linalg.whitening import scaled, square_root, weighted_residuals
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.rows.block import Block

#: Rows on which the spread is tested and fitted. What so many cannot show moves no error by much.
SAMPLED = 10_000
#: With more columns than this, or fewer rows for each, the spread is a function of the fitted value alone.
MOST_COLUMNS, ROWS_PER_COLUMN = 40, 10
#: The chances that equal spread is rejected for a trend with all columns, and for one with the leverage or
#: the rank of the fitted value.
TOGETHER_LEVEL, ALONE_LEVEL = 0.03, 0.015
#: A feature of size 1 with a smaller variance is a constant.
CONSTANT = 1e-12
#: A correlation below this is a spread that varies by under 4%, however sure it is.
FAINT = 0.05
#: In scales: where residuals are cut off for those tests, and the least that σ may be.
CUT, LEAST = 4.0, 0.2
#: In scales: the σ from which a row's averages begin to replace its own terms. At twice this they have.
WIDE = 1.5
#: So many residuals that differ by less than this share of their mean are a shift, and no scatter.
FEWEST_TOGETHER, TOGETHER = 5, 0.2
#: A step at most doubles σ, so these reach a million scales. They end once none changes by this share.
STEPS, SETTLED = 24, 0.03
#: The bisquare's weight is close to a normal curve whose deviation is this share of c.
BELL = 0.45
#: The most leverage that is corrected for.
MOST_LEVERAGE = 0.9


class _Terms(NamedTuple):
    """Each row's terms of the sandwich, with σ / s = `level` + √w·(φᵀ·`trend` + `along`·offset)."""

    rho: Rho
    coef: Floats
    scale: float
    level: float
    trend: Floats
    along: float

    def of(self, block: Block) -> tuple[Floats, Floats, Floats]:
        """u, σ / s, and the share in which averages replace the row's own terms."""
        rise = block.fitted(self.trend) + (0.0 if block.offset is None else self.along * block.offset)
        spread = np.maximum(self.level + weighted_residuals(block, rise), LEAST)
        u = weighted_residuals(block, block.residuals(self.coef)) / self.scale
        return u, spread, np.clip(spread / WIDE - 1, 0.0, 1.0)

    def bell(self, u: Floats, spread: Floats) -> tuple[Mask, Floats]:
        """Whether the row is no outlier at its own spread, and σ² over the variance of the bell."""
        return np.abs(u) < self.rho.c * np.maximum(spread, 1.0), np.square(spread / (BELL * self.rho.c))

    def average_weight(self, block: Block) -> Floats:
        clean, ratio = self.bell(*self.of(block)[:2])
        return scaled(clean / np.sqrt(1 + ratio), block.weights)

    def both(self, shares: Floats | None, block: Block) -> tuple[Floats, Floats, Floats]:
        """The curvature, and the two parts of the squared score: the row's own, and the average.

        `shares` whitens the Gram matrix of `average_weight`, in which a row's leverage is 1 / m.
        """
        u, spread, blend = self.of(block)
        _, psi, slope, _ = self.rho.terms(u) / self.rho.terms(np.zeros(1))[2]
        if shares is None:
            average = scipy.special.erf(self.rho.c / sqrt(2) / spread)
            return slope + blend * (average - slope), psi * psi, np.zeros(block.size)
        clean, ratio = self.bell(u, spread)
        squares = clean * spread**2 / (1 + 2 * ratio) ** 1.5
        leverage = self.average_weight(block) * block.squared_norms(shares)
        average = np.maximum(clean / (1 + ratio) ** 1.5, np.sqrt(squares * np.sqrt(leverage)) / spread)
        return slope + blend * (average - slope), (1 - blend) * psi * psi, blend * squares

    def curvature(self, shares: Floats | None, block: Block) -> Floats:
        return scaled(self.both(shares, block)[0], block.weights)

    def squares(self, shares: Floats | None, root: Floats, block: Block) -> Floats:
        """A row's own score is corrected for its leverage, as in HC3. `root` is that of H⁻¹."""
        curvature, own, average = self.both(shares, block)
        leverage = np.clip(scaled(curvature, block.weights) * block.squared_norms(root), 0.0, MOST_LEVERAGE)
        return scaled(own / np.square(1 - leverage) + average, block.weights)


def local_covariance(sandwich: Sandwich, estimate: Estimate, rho: Rho, seed: int) -> Covariance | None:
    """The covariance, or None where the formulas for one spread hold."""
    rows, scale, factor = sandwich.rows, estimate.scale, estimate.factor
    assert scale and factor
    narrow = sandwich.rank <= min(MOST_COLUMNS, rows.totals.n / ROWS_PER_COLUMN)
    axes, chance = sandwich.whitening.whiten if narrow else None, SAMPLED / rows.totals.size
    table = np.vstack(
        rows.sweep(partial(_sampled, estimate.coef, axes, chance, stream(seed, "local spread")))
    )
    u, counts, fitted, columns = table[:, 0] / scale, table[:, 1], table[:, 2], table[:, 3:]
    features = np.column_stack([np.einsum("ij,ij->i", columns, columns), _ranks(fitted, counts), columns])
    lengths = np.abs(features).max(axis=0)
    lengths[lengths == 0] = 1.0
    features /= lengths
    if not _is_unequal(u, features, counts):
        return None
    df = rows.totals.n - factor.rank
    line, spread = _fitted_spread(u, features[:, 2:], counts, df / rows.totals.n)
    if (wild := _outliers(u, spread, counts)).any():
        # Outliers that gather in one place look like spread there, so the others are judged without them.
        u, features, counts = u[~wild], features[~wild], counts[~wild]
        if not _is_unequal(u, features, counts):
            return None
        line = _fitted_spread(u, features[:, 2:], counts, df / rows.totals.n)[0]
    slopes, shares = line[1:] / lengths[2:], None
    trend, along = (estimate.coef * slopes[0], slopes[0]) if axes is None else (axes @ slopes, 0.0)
    terms = _Terms(rho, estimate.coef, scale, line[0], trend, along)
    if rho.shape != HUBER:
        if (bread := sandwich.breads([terms.average_weight])[0]) is None:
            return None
        shares = sandwich.root(None, square_root(bread))
    if (bread := sandwich.breads([partial(terms.curvature, shares)])[0]) is None:
        return None
    (meat,) = sandwich.sums([partial(terms.squares, shares, sandwich.root(None, square_root(bread)))])
    errors = Covariance("local-spread", sandwich.root(bread, square_root(meat)) * scale, df)
    return with_unit_leverage(errors, rows, factor, scale)


def _sampled(coef: Floats, axes: Floats | None, chance: float, key: int, block: Block) -> list[Floats]:
    """For each row drawn: √w·r, its count, its fitted value, and √w times Φ·axes or else the fitted value."""
    block = block if chance >= 1 else block.subset(block.drawn(chance, key))
    fitted = block.fitted(coef) + (0.0 if block.offset is None else block.offset)
    columns = fitted[None] if axes is None else block.product(axes).T
    sizes, counts = (
        weighted_residuals(block, block.residuals(coef)),
        scaled(np.ones(block.size), block.counts),
    )
    return [np.vstack([sizes, counts, fitted, weighted_residuals(block, columns)]).T]


def _outliers(u: Floats, spread: Floats, counts: Floats) -> Mask:
    """The rows far out at their own spread; or all that are far at the scale, if they lie together."""
    far = np.abs(u) > CUT
    if counts[far].sum() >= FEWEST_TOGETHER:
        mean = np.average(sizes := u[far] / spread[far], weights=counts[far])
        if np.average(np.square(sizes - mean), weights=counts[far]) < (TOGETHER * mean) ** 2:
            return far
    return np.asarray(np.abs(u) > CUT * np.maximum(spread, 1.0))


def _is_unequal(u: Floats, features: Floats, counts: Floats) -> bool:
    """Glejser's (1969) test on each of the first two features alone, and on the others together.

    The residuals' sizes are cut off, so that outliers cannot decide it.
    """
    n, table = counts.sum(), np.column_stack([np.minimum(np.abs(u), CUT), features])
    table -= counts @ table / n
    products = (table.T * counts) @ table / n
    values, vectors = np.linalg.eigh(products[3:, 3:])
    if not (products[0, 0] > 0 and (varying := values > CONSTANT).any()):
        return False
    together = np.square(products[0, 3:] @ vectors[:, varying]) @ (1 / values[varying])
    first, second = np.square(products[0, 1:3]) / np.maximum(products.diagonal()[1:3], CONSTANT)
    tests = (first, 1, ALONE_LEVEL), (second, 1, ALONE_LEVEL), (together, varying.sum(), TOGETHER_LEVEL)
    return any(
        part > FAINT**2 * products[0, 0] and chi2_tail(n * part / products[0, 0], df) < level
        for part, df, level in tests
    )


def _ranks(values: Floats, counts: Floats) -> Floats:
    """From 0 to 1, and equal where the values are but for rounding."""
    index = np.unique((values / (np.abs(values).max() or 1.0)).round(10), return_inverse=True)[1]
    sizes = np.bincount(index, counts)
    return np.asarray((sizes.cumsum() - sizes / 2)[index] / sizes.sum())


def _fitted_spread(u: Floats, features: Floats, counts: Floats, free: float) -> tuple[Floats, Floats]:
    """The coefficients of σ / s on a constant and the features, and its values.

    They solve the S-estimate's equation for a scale. Starting from s, a cluster of outliers cannot draw σ up.
    """
    table, spread = np.column_stack([np.ones(u.size), features]), np.ones(u.size)
    for _ in range(STEPS):
        target = spread * (1 + 2 * S_RHO.terms(u / spread)[0] - free)
        weighted = table.T * (counts / np.square(spread))
        line = np.linalg.lstsq(weighted @ table, weighted @ target, rcond=1e-13)[0]
        spread, before = np.maximum(table @ line, np.maximum(spread / 2, LEAST)), spread
        if np.abs(spread / before - 1).max() < SETTLED:
            break
    return line, spread
