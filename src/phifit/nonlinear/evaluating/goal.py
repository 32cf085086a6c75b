"""What is to be minimised over an equation's parameters, on rows that are held in memory."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.evaluating.sample import Sample
from phifit.objective.region import Region

_TRACE = 1e-280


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
        sample, residuals = self.sample, self.sample.y - self.values(theta)
        if sample.wary:
            residuals += np.copysign(self.program.rounding(theta, sample.columns, sample.codes), residuals)
        return residuals

    def rss(self, theta: Floats) -> float:
        return float(self.total_weight @ np.square(self.sample.y - self.values(theta)))

    def linearised(self, theta: Floats) -> tuple[Floats, Floats]:
        """The Jacobian, as rows × parameters, and the residuals."""
        values, slopes = self.program.evaluate(theta, self.sample.columns, self.sample.codes)
        jacobian = self.program.scattered(slopes, self.sample.codes) if self.sample.codes else slopes.T
        return jacobian, self.sample.y - values

    def take(self, index: Ints | slice) -> "Goal":
        """With the rows at `index`."""
        counts = None if self.counts is None else self.counts[index]
        return Goal(self.program, self.sample.take(index), counts, self.region, self.hints, self.seed)

    def few(self, count: int) -> "Goal":
        """At most `count` rows, at even steps."""
        return self if self.size <= count else self.take(slice(None, None, 1 + self.size // count))

    def reweighted(self, factors: Floats) -> "Goal":
        """A row with a factor of 0 keeps a trace of weight, and so stays inside the equation's domain."""
        return replace(self, sample=replace(self.sample, weights=self.total_weight * factors + _TRACE))

    def towards(self, y: Floats) -> "Goal":
        return replace(self, sample=replace(self.sample, y=y))

    def wary(self) -> "Goal":
        return replace(self, sample=replace(self.sample, wary=True))

    def within(self, region: Region) -> "Goal":
        return replace(self, region=region)
