"""What is to be minimised over an equation's parameters, on rows that are held in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.design.restrictions import Constraint
from phifit.nonlinear.program import Program
from phifit.nonlinear.sample import Sample

#: A constraint on several parameters holds, or binds, within this share of its terms.
_SLACK = 1e-10
_TRACE = 1e-280


class Region(NamedTuple):
    """lower ≤ θ ≤ upper, and rows·θ ≤ limits (= where `equal`). The point `feasible` obeys them all."""

    lower: Floats
    upper: Floats
    rows: Floats
    limits: Floats
    equal: Mask
    feasible: Floats

    @staticmethod
    def of(constraints: Sequence[Constraint], size: int) -> "Region":
        """Constraints that conflict are an error."""
        if not constraints:
            return _everywhere(size)
        from phifit.solvers.regularise import feasible_region

        found = feasible_region(constraints, size)
        return Region(found.lower, found.upper, found.rows, found.limits, found.equal, found.feasible)

    @property
    def is_free(self) -> bool:
        return self is _everywhere(self.lower.size)

    def holds(self, thetas: Floats) -> Mask:
        """Of a point, or of each row of points."""
        inside = ((thetas >= self.lower) & (thetas <= self.upper)).all(axis=-1)
        if not self.limits.size:
            return np.asarray(inside)
        excess, slack = self._excess(thetas)
        return np.asarray(inside & (np.where(self.equal, np.abs(excess), excess) <= slack).all(axis=-1))

    def binding(self, theta: Floats) -> Mask:
        """The `rows` that hold with equality."""
        excess, slack = self._excess(theta)
        return np.asarray(self.equal | (excess >= -slack))

    def held(self, thetas: Floats) -> Mask:
        """The parameters at a bound."""
        return (thetas <= self.lower) | (thetas >= self.upper)

    def clipped(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    def fixing(self, at: int | list[int] | Mask, values: float | Floats) -> "Region":
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[at] = upper[at] = values
        return self._replace(lower=lower, upper=upper)

    def directions(self, held: Mask, rows: Mask, units: Floats) -> Floats:
        """Orthonormal columns, in θ·units, that span the steps which keep these bounds and rows."""
        free = np.eye(held.size)[:, ~held]
        if not rows.any() or held.all():
            return free
        from scipy.linalg import null_space

        matrix = (self.rows[rows] / units)[:, ~held]
        return free @ null_space(matrix / np.abs(matrix).max(axis=1, keepdims=True).clip(1e-300))

    def freedom(self) -> int:
        """How many parameters the equalities leave."""
        fixed = self.lower == self.upper
        ties = self.rows[self.equal][:, ~fixed]
        return int(np.count_nonzero(~fixed) - (np.linalg.matrix_rank(ties) if ties.size else 0))

    def _excess(self, thetas: Floats) -> tuple[Floats, Floats]:
        sizes = np.abs(thetas) @ np.abs(self.rows.T) + np.abs(self.limits)
        return thetas @ self.rows.T - self.limits, _SLACK * sizes


@lru_cache(maxsize=64)
def _everywhere(size: int) -> Region:
    infinite, none = np.full(size, np.inf), np.empty(0)
    return Region(-infinite, infinite, np.empty((0, size)), none, none > 0, np.zeros(size))


@dataclass(frozen=True, eq=False)
class Goal:
    """The weights of the `sample` are the rows' own times their `counts`, as least squares takes them."""

    program: Program
    sample: Sample
    counts: Floats | None
    region: Region
    hints: Floats | None = None
    seed: int = 0
    threads: int | None = 1

    @property
    def size(self) -> int:
        return len(self.sample.y)

    @cached_property
    def n(self) -> float:
        return self.size if self.counts is None else float(self.counts.sum())

    @cached_property
    def row_counts(self) -> Floats:
        return np.ones(self.size) if self.counts is None else self.counts

    @cached_property
    def total_weight(self) -> Floats:
        return np.ones(self.size) if self.sample.weights is None else self.sample.weights

    @cached_property
    def row_weights(self) -> Floats:
        return self.total_weight if self.counts is None else self.total_weight / self.counts

    @cached_property
    def y_squares(self) -> float:
        """Σ w·y², by which rounding is judged."""
        y, weights = self.sample.y, self.sample.weights
        return float(np.vdot(y, y if weights is None else weights * y))

    @cached_property
    def typical_y(self) -> float:
        """A size of √w·y that wild values do not inflate, nor zeros in half of the rows cancel."""
        sizes = np.sort((np.sqrt(self.row_weights) * np.abs(self.sample.y))[:: 1 + self.size // 1000])
        return float(sizes[3 * sizes.size // 5])

    def values(self, theta: Floats) -> Floats:
        return self.program.evaluate(theta, self.sample.columns, self.sample.codes, jacobian=False)[0]

    def residuals(self, theta: Floats) -> Floats:
        return self.sample.y - self.values(theta)

    def rss(self, theta: Floats) -> float:
        return float(self.total_weight @ np.square(self.residuals(theta)))

    def linearised(self, theta: Floats) -> tuple[Floats, Floats]:
        """The Jacobian, as rows × parameters, and the residuals."""
        values, slopes = self.program.evaluate(theta, self.sample.columns, self.sample.codes)
        if not self.sample.codes:
            return slopes.T, self.sample.y - values
        jacobian, rows = np.zeros((self.size, self.program.size)), np.arange(self.size)
        for slot, slope in zip(self.program.slots, slopes, strict=True):
            jacobian[rows, slot.first + (self.sample.codes[slot.by] if slot.by else 0)] = slope
        return jacobian, self.sample.y - values

    def take(self, index: Ints | slice) -> "Goal":
        """With the rows at `index`."""
        counts = None if self.counts is None else self.counts[index]
        return Goal(self.program, self.sample.take(index), counts, self.region, self.hints, self.seed)

    def reweighted(self, factors: Floats) -> "Goal":
        """A row with a factor of 0 keeps a trace of weight, and so stays inside the equation's domain."""
        return replace(self, sample=replace(self.sample, weights=self.total_weight * factors + _TRACE))

    def towards(self, y: Floats) -> "Goal":
        return replace(self, sample=replace(self.sample, y=y))

    def within(self, region: Region) -> "Goal":
        return replace(self, region=region)


@lru_cache(maxsize=256)
def linear_mask(program: Program) -> Mask:
    """Which of θ enter linearly."""
    return np.isin(program.slot_of, program.linear)
