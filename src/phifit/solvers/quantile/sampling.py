"""Which rows each sweep keeps: rates that are set from the previous sample so as to meet a budget."""

from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.linalg.factor import Factor
from phifit.linalg.hashing import stream, uniform
from phifit.linalg.rows import Census
from phifit.solvers.quantile.reduced import Jitter, Reduced, Step
from phifit.solvers.quantile.survey import SKETCH, Probe, Rates

#: The shares of the budget that go to the pilot; and in a round, to rows from everywhere, near the fit,
#: and within the reach of its last move, which finds the groups whose fit has not settled.
PILOT, EVERYWHERE, NEAR, ALONG = 0.5, 0.2, 0.65, 0.15
#: How far a sweep may exceed its budget before it is thinned.
OVERRUN = 3
#: The sketch may put a row's leverage far too low, so this share of its geometric mean is added.
FLOOR = 0.5
#: How much narrower the band is in a sweep that only has to confirm a basis.
CONFIRMING = 1e-3


class Sampler:
    """Makes the probes for one set of rows."""

    def __init__(self, factor: Factor, census: Census, seed: int) -> None:
        self.whiten, self.rank, self.seed = factor.whiten, max(factor.rank, 1), seed
        self.even, self.usual_mass = self.rank / census.mass, census.mass / census.size
        self.zero = np.zeros(len(factor.whiten))

    def pilot(self, budget: float) -> Probe:
        """Half of the rows by mass, and half by leverage, which finds the rare categories."""
        rate, zero = PILOT * budget / (2 * self.rank), self.zero
        rates = Rates(rate, rate, 0.0, 0.0, self.even, self.usual_mass, 0.0)
        jitter, limit = Jitter(0.0, 0.0, 0), int(OVERRUN * budget)
        return Probe(0.5, zero, zero, zero, self._sketch(0), jitter, rates, self._key(0), limit)

    def around(self, last: Reduced, step: Step, budget: float, number: int) -> Probe:
        """About `budget` rows around the step's fit."""
        offset, sketch = self.zero + step.offset, self._sketch(number)
        move = (step.coef - last.coef) + (offset - last.offset) if number > 1 else self.zero
        fitted, shift, moved, *sketched = last.phi.times(np.array([step.coef, offset, move, *sketch]).T).T
        residuals = last.y - fitted + (last.jitter.of(last.y, last.positions) - shift)
        leverages, stands_for = np.square(sketched).sum(axis=0), 1 / last.chances
        floor = FLOOR * float(np.exp(np.log(leverages[::8] + EPS * self.even).mean()))
        closeness = np.maximum(last.weights * last.chances / self.usual_mass, 1.0)
        closeness /= np.abs(residuals) + EPS**2 * last.jitter.scale
        if step.duals is not None:  # Rows that the fit was made to pass through stand for no others.
            stands_for[np.abs(step.duals - (last.tau - 0.5)) < 0.5 - 4 * EPS] = 1.0
        # Each side gets half of the sample: in a tail, the few rows beyond the fit are what holds it.
        shares = last.weights * (leverages + self.even)
        total, under = float(shares.sum()), float(shares @ (residuals < 0))
        above, below = (
            EVERYWHERE * budget / 2 / max(share, expected * self.rank)
            for share, expected in ((total - under, 1 - last.tau), (under, last.tau))
        )
        near = _rate(
            np.sqrt(leverages + floor) * closeness, stands_for, (NEAR + ALONG * (number == 1)) * budget
        )
        along = min(_rate(np.abs(moved) * closeness, stands_for, ALONG * budget), 1.0) if number > 1 else 0.0
        rates, limit = (
            Rates(above, below, near, along, self.even, self.usual_mass, floor),
            int(OVERRUN * budget),
        )
        return Probe(last.tau, step.coef, offset, move, sketch, last.jitter, rates, self._key(number), limit)

    def confirming(self, last: Probe, step: Step) -> Probe:
        """Little more than the rows that the step's fit passes through."""
        rates = last.rates._replace(above=0.0, below=0.0, near=CONFIRMING * last.rates.near, along=0.0)
        return last._replace(
            coef=step.coef, offset=self.zero + step.offset, sketch=last.sketch[:0], rates=rates
        )

    def _key(self, number: int) -> int:
        return stream(self.seed, f"quantile rows {number}")

    def _sketch(self, number: int) -> Floats:
        """Directions whose squared products with a row add up, on average, to its leverage."""
        rank = self.whiten.shape[1]
        if rank <= SKETCH:
            return np.eye(SKETCH, rank) @ self.whiten.T
        draws = uniform(np.arange(SKETCH * rank), stream(self.seed, f"quantile sketch {number}"))
        return np.where(draws.reshape(SKETCH, rank) < 0.5, -1.0, 1.0) @ self.whiten.T / sqrt(SKETCH)


def _rate(closeness: Floats, stands_for: Floats, wanted: float) -> float:
    """The c for which Σ stands_for·min(1, c·closeness) is about `wanted`, from sums by power of two."""
    powers = closeness.view(np.int64) >> 52
    counts, sums = np.bincount(powers, stands_for), np.bincount(powers, stands_for * closeness)
    used = np.flatnonzero(sums)
    if used.size == 0:
        return 0.0
    counts, sums = counts[used], sums[used]
    # The sum is concave in c: the least of the lines that take the closest rows to be kept for sure.
    surely = np.cumsum(counts[::-1])[::-1] - counts
    return float(((wanted - surely) / np.cumsum(sums)).max())
