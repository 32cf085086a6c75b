"""A small dense program with quadratic and piecewise-linear terms, and its solution.

    minimise ½·zᵀHz + gᵀz + Σ max(low_i·r_i, high_i·r_i),   r = y − A·z

An infinite `high` makes its row the constraint r ≤ 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.rows.typical import typical_size

#: Singular values of unit rows below this leave a direction free.
RANK = 1e-9


@dataclass(frozen=True, eq=False)
class PiecewiseLinearQP:
    """The program. The columns of A should be of like size."""

    rows: Floats
    targets: Floats
    low: Floats
    high: Floats
    linear: Floats
    #: Rows whose Gram matrix is H. They keep the directions that H leaves free, which rounding H would not.
    root: Floats

    def gradient(self, z: Floats) -> Floats:
        """Hz + g."""
        return self.root @ z @ self.root + self.linear

    @cached_property
    def slopes(self) -> Floats:
        """The jump in the gradient at each row's kink; 0 for a constraint."""
        spans = np.where(np.isfinite(self.high), self.high - self.low, 0.0)
        return spans * np.sqrt(np.einsum("ij,ij->i", self.rows, self.rows))

    def typical_slope(self, unit: float) -> float:
        """Of the kinks, and of the quadratic's rows after a step of `unit`."""
        return typical_size(np.concatenate([self.slopes, unit * np.square(self.root).sum(axis=1)]))

    def objective_change(self, start: Floats, end: Floats) -> float:
        """The objective at `end` less that at `start`, constraints aside, summed so huge terms cancel."""
        step, soft = end - start, np.isfinite(self.high)
        before, move = (self.targets - self.rows @ start)[soft], -(self.rows @ step)[soft]
        low, high = self.low[soft], self.high[soft]
        slope, other = np.where(before > 0, [high, low], [low, high])
        crossed = np.maximum((other - slope) * (before + move), 0.0)
        return float(slope @ move + crossed.sum() + step @ self.gradient(start + step / 2))

    def subgradient(self, residuals: Floats) -> Floats:
        """Each row's multiplier if it is not tight."""
        return np.where((residuals > 0) & np.isfinite(self.high), self.high, self.low)

    def gaps(self, optimum: "PrimalDual") -> Floats:
        """Each row's share of the duality gap. A broken constraint counts like a slack one."""
        residuals = self.targets - self.rows @ optimum.z
        return np.abs((self.subgradient(residuals) - optimum.multipliers) * residuals)

    def imbalance(self, optimum: "PrimalDual") -> Floats:
        """Hz + g − Aᵀd, which is zero at the optimum."""
        return self.gradient(optimum.z) - optimum.multipliers @ self.rows


class PrimalDual(NamedTuple):
    """`tight` marks rows with a zero residual; `multipliers` are the d in [low, high] with Aᵀd = Hz + g."""

    z: Floats
    multipliers: Floats
    tight: Mask
    unique: bool
    iterations: int


def unit_rows(rows: Floats) -> Floats:
    """The rows at length one, unless they are zero."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(np.finfo(float).tiny)
