"""Linear constraints as numbers."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from phifit.arrays import Floats, Mask

_TINY = float(np.finfo(float).tiny)
#: A constraint on several coefficients holds, or binds, within this share of its terms.
_SLACK = 1e-10


@dataclass(frozen=True, eq=False)
class Region:
    """lower ≤ b ≤ upper, and rows·b ≤ limits (= where `equal`). The point `feasible` obeys them all."""

    lower: Floats
    upper: Floats
    rows: Floats
    limits: Floats
    equal: Mask
    feasible: Floats

    @property
    def is_free(self) -> bool:
        """Whether it is `everywhere` itself, and so stands for no constraints."""
        return self is everywhere(self.lower.size)

    def with_rows(self, rows: Floats, limits: Floats, equal: Mask, feasible: Floats) -> Self:
        """With more constraints. `feasible` obeys them all."""
        return replace(
            self, rows=np.vstack([self.rows, rows]), limits=np.r_[self.limits, limits],
            equal=np.r_[self.equal, equal], feasible=feasible,
        )  # fmt: skip

    def keeping(self, rows: Mask | slice) -> Self:
        """With the bounds, and only these of its `rows`."""
        return replace(self, rows=self.rows[rows], limits=self.limits[rows], equal=self.equal[rows])

    def holds(self, coef: Floats) -> Mask:
        """Of a point, or of each row of points."""
        inside = ((coef >= self.lower) & (coef <= self.upper)).all(axis=-1)
        if not self.limits.size:
            return np.asarray(inside)
        excess, slack = self._excess(coef)
        return np.asarray(inside & (np.where(self.equal, np.abs(excess), excess) <= slack).all(axis=-1))

    def binding(self, coef: Floats) -> Mask:
        """The `rows` that hold with equality."""
        excess, slack = self._excess(coef)
        return np.asarray(self.equal | (excess >= -slack))

    def held(self, coef: Floats) -> Mask:
        """The coefficients at a bound."""
        return (coef <= self.lower) | (coef >= self.upper)

    def clipped(self, coef: Floats) -> Floats:
        return np.minimum(np.maximum(coef, self.lower), self.upper)

    def fixing(self, at: int | list[int] | Mask, values: float | Floats) -> Self:
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[at] = upper[at] = values
        return replace(self, lower=lower, upper=upper)

    def directions(self, held: Mask, rows: Mask, units: Floats) -> Floats:
        """Orthonormal columns, in b·units, that span the steps which keep these bounds and rows."""
        free = np.eye(held.size)[:, ~held]
        if not rows.any() or held.all():
            return free
        from scipy.linalg import null_space

        matrix = (self.rows[rows] / units)[:, ~held]
        return free @ null_space(matrix / np.abs(matrix).max(axis=1, keepdims=True).clip(1e-300))

    def freedom(self) -> int:
        """How many coefficients the equalities leave."""
        fixed = self.lower == self.upper
        ties = self.rows[self.equal][:, ~fixed]
        return int(np.count_nonzero(~fixed) - (np.linalg.matrix_rank(ties) if ties.size else 0))

    def slack(self, coef: Floats) -> Floats:
        """limits − rows·coef, relative to the size of its parts."""
        sizes = np.abs(self.rows) @ np.abs(coef) + np.abs(self.limits)
        return (self.limits - self.rows @ coef) / np.maximum(sizes, _TINY)

    def excess(self, coef: Floats) -> float:
        """The worst relative breach of a constraint: 0 if there is none."""
        inside = np.minimum(np.maximum(coef, self.lower), self.upper)
        worst = (np.abs(coef - inside) / np.maximum(np.abs(coef) + np.abs(inside), _TINY)).max(initial=0.0)
        if not self.limits.size:
            return float(worst)
        slack = self.slack(coef)
        return float(max(worst, np.where(self.equal, np.abs(slack), -slack).max()))

    def as_rows(self) -> tuple[Floats, Floats, Floats, Floats]:
        """(A, c, E, e) such that the constraints, bounds included, are A·b ≤ c and E·b = e."""
        return self._rows

    @cached_property
    def _rows(self) -> tuple[Floats, Floats, Floats, Floats]:
        fixed = self.lower == self.upper
        above, below = np.isfinite(self.upper) & ~fixed, np.isfinite(self.lower) & ~fixed
        return (
            np.vstack([self.rows[~self.equal], unit_rows(above), -unit_rows(below)]),
            np.concatenate([self.limits[~self.equal], self.upper[above], -self.lower[below]]),
            np.vstack([self.rows[self.equal], unit_rows(fixed)]),
            np.concatenate([self.limits[self.equal], self.lower[fixed]]),
        )

    def _excess(self, coef: Floats) -> tuple[Floats, Floats]:
        sizes = np.abs(coef) @ np.abs(self.rows.T) + np.abs(self.limits)
        return coef @ self.rows.T - self.limits, _SLACK * sizes


@lru_cache(maxsize=64)
def everywhere(size: int) -> Region:
    infinite, none = np.full(size, np.inf), np.empty(0)
    return Region(-infinite, infinite, np.empty((0, size)), none, none > 0, np.zeros(size))


def unit_rows(chosen: Mask) -> Floats:
    return (np.flatnonzero(chosen)[:, None] == np.arange(chosen.size)).astype(float)
