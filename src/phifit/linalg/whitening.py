"""Sums over rows in the whitened basis, in which the Gram matrix of Φ is the identity."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import FUSED_COLUMNS, Block
from phifit.rows.rows import Rows

#: The condition number up to which a Gram matrix may be whitened after it is summed, and keep ten digits.
SUM_FIRST_CONDITION = 1e5
#: Values up to which whitening the rows costs less than finding out whether that is needed.
FEW_CELLS = 4000
#: The squares of a smaller norm lose digits to underflow.
LEAST_NORM = 1e-145
#: How near 1 a leverage is taken to be 1. It is computed to about √condition · eps.
FULL_LEVERAGE = 1 - 1e-9
#: The mean up to which a bound on the leverages serves as well as they do.
CEILING = 2e-4


class Whitening(NamedTuple):
    """Sums over rows in coordinates that keep them accurate; `finish` whitens a total of `gram`.

    The coordinates are those of Φ·whiten if `rows_first`, and otherwise Φ's own columns, or those `at`.
    Whitening the rows first is accurate at any condition, but slower, and would fill in sparse columns.
    """

    whiten: Floats
    rows_first: bool = False
    at: Ints | None = None

    @classmethod
    def of(cls, factor: GramFactorisation, rows: Rows) -> "Whitening":
        """The quicker way to ten digits."""
        if rows.totals.size * rows.width <= FEW_CELLS:
            return cls(factor.whiten, True)
        mostly_sparse = rows.width > 4 * rows.basis.design.dense_width + 32
        return cls(factor.whiten, not mostly_sparse and factor.condition() > SUM_FIRST_CONDITION)

    @classmethod
    def past(cls, condition: float, factor: GramFactorisation) -> "Whitening":
        """Coordinates of full rank: the kept columns, or past this condition number the whitened ones."""
        if factor.condition() > condition:
            return cls(factor.whiten, True)
        return cls(factor.whiten, False, None if factor.kept.all() else np.flatnonzero(factor.kept))

    @classmethod
    def unfactorised(cls, width: int) -> "Whitening":
        """All of Φ's columns, for sums that will not be whitened."""
        return cls(np.empty((width, 0)))

    @property
    def rank(self) -> int:
        """The number of coordinates."""
        return self.whiten.shape[1] if self.rows_first or self.at is not None else len(self.whiten)

    def working(self, steps: Floats) -> Floats:
        """A step, or one in each column, as a change of the working coefficients."""
        if self.at is None:
            return self.whiten @ steps if self.rows_first else steps
        out = np.zeros((len(self.whiten), *steps.shape[1:]))
        out[self.at] = steps
        return out

    def project(self, block: Block, values: Floats) -> Floats:
        """Σ values·φ."""
        if self.rows_first:
            return values @ block.product(self.whiten)
        return block.transposed(values) if self.at is None else block.transposed(values)[self.at]

    def gram(self, block: Block, weights: Floats | None, plain: Floats | None = None) -> Floats:
        """Σ weights·φ·φᵀ. `plain` is `block.gram(weights)`, if that is at hand."""
        if self.rows_first:
            turned = block.product(self.whiten)
            return (turned.T if weights is None else turned.T * weights) @ turned
        at = slice(block.width) if self.at is None else self.at
        return (block.alone().gram(weights) if plain is None else plain)[at][:, at]

    def finish(self, total: Floats) -> Floats:
        whiten = self.whiten if self.at is None else self.whiten[self.at]
        return total if self.rows_first else whiten.T @ total @ whiten


def leverages(block: Block, whiten: Floats) -> Floats:
    """The least-squares leverage of one copy of each row."""
    values = scaled(block.squared_norms(whiten) + block.design.absorbed_leverage(block.codes), block.weights)
    values[values > FULL_LEVERAGE] = 1.0
    return values


def scaled(values: Floats, factors: Floats | None) -> Floats:
    """values · factors, where None stands for ones."""
    return values if factors is None else values * factors


def weighted_residuals(block: Block, residuals: Floats) -> Floats:
    """√weight · residual: all have one spread if the weights are inverse variances."""
    return residuals if block.weights is None else residuals * np.sqrt(block.weights)


def leverage_ceiling(whiten: Floats, size: int) -> Floats | None:
    """d with ‖φᵀ·whiten‖² ≤ Σ d·φ² for any φ, if on `size` rows that cheaper bound is still tiny."""
    width, rank = whiten.shape
    if width != rank or not 0 < rank <= min(FUSED_COLUMNS, CEILING * size):
        return None
    norms = np.hypot.reduce(whiten, axis=1, initial=0.0)
    values = np.square(np.linalg.svd(whiten / norms[:, None], compute_uv=False))
    return values[0] * np.square(norms) if values[0] * rank <= CEILING * size * values[-1] else None


def square_root(matrix: Floats) -> Floats:
    """A root of a positive semi-definite matrix, which may be singular; or of each in a stack."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]


def triangular(matrix: Floats) -> Floats:
    """The R of its QR factorisation."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def narrowed(root: Floats) -> Floats:
    """A root of the same covariance with no more columns than rows, so that its size says nothing of n."""
    if root.shape[1] <= root.shape[0]:
        return root
    # Many times faster than QR, and as good where the products are far from singular.
    with np.errstate(over="ignore", invalid="ignore"):
        square = root @ root.T
    norms = np.sqrt(square.diagonal())[:, None]
    if ((norms > LEAST_NORM) & (norms < np.inf)).all():
        values, vectors = np.linalg.eigh(square / norms / norms.T)
        if (values * SUM_FIRST_CONDITION > values[-1:]).all():
            return norms * vectors * np.sqrt(values)
    return np.ascontiguousarray(triangular(root.T).T)
