"""The inclusion probabilities of each sweep, set from the previous sample so as to meet a budget of rows."""

from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.hashing import stream, uniform
from phifit.compiled.quantile_scan import SKETCH, Perturbation, Rates
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.rows import RowTotals
from phifit.solvers.quantile.reduced import ReducedProblem, Step
from phifit.solvers.quantile.scan import ScanRequest

#: The shares of the budget that go to the pilot; and in a round, to rows from everywhere, near the fit,
#: and within the reach of its last move, which finds the groups whose fit has not settled.
PILOT, EVERYWHERE, NEAR, ALONG = 0.5, 0.2, 0.65, 0.15
#: How far a sweep may exceed its budget before it is thinned.
OVERRUN = 3
#: A sketch with few directions may put a leverage far too low, so a share of the typical one is added.
FEW_DIRECTIONS, FLOOR = 3, 0.5
#: The ratio of densities from which leverage alone is a poor guide to how far the fit can move.
UNEVEN = 20.0
#: How much narrower the band is in a sweep that only has to confirm a basis.
CONFIRMING = 1e-3
#: Rounds whose band has steep sides, and so is about three times as wide. Data that takes more rounds has
#: steps that outrun the band, which gentle sides measure better.
STEEP_ROUNDS = 3
#: A rate that includes even the lightest row, once the budget has grown to hold them all.
CERTAIN = 1e100


class Sampler:
    """Makes the requests for one set of rows."""

    def __init__(self, factor: GramFactorisation, totals: RowTotals, seed: int) -> None:
        self.whiten, self.rank, self.seed = factor.whiten, max(factor.rank, 1), seed
        self.mean_leverage, self.size = self.rank / totals.total_weight, totals.size
        self.zero = np.zeros(len(factor.whiten))

    def pilot(self, budget: float) -> ScanRequest:
        """Half of the rows by weight, and half by leverage, which finds the rare categories."""
        rate, zero = PILOT * budget / (2 * self.rank), self.zero
        rates = Rates(rate, rate, 0.0, 0.0, self.mean_leverage, 1.0, 0.0)
        sketch, none = self._sketch(self.whiten, FEW_DIRECTIONS, 0), Perturbation(0.0, 0.0, 0)
        return ScanRequest(0.5, zero, zero, zero, sketch, none, rates, self._key(0), int(OVERRUN * budget))

    def around(
        self, last: ReducedProblem, asked: ScanRequest | None, step: Step, budget: float, number: int
    ) -> ScanRequest:
        """About `budget` rows around the step's fit. `last` is what was `asked` for, or the pilot."""
        rows, offset = last.rows, self.zero + step.offset
        move = (step.coef - last.coef) + (offset - last.offset) if asked else self.zero
        fitted, shift, moved = rows.matrix.times(np.array([step.coef, offset, move]).T).T
        residuals = rows.y - fitted + (last.perturbation.of(rows.y, rows.positions) - shift)
        distances = np.abs(residuals) + EPS**2 * last.perturbation.scale
        if step.duals is not None:
            # The zero residuals of the rows that the fit was made to pass through say nothing of the density.
            distances[np.abs(step.duals - (last.tau - 0.5)) < 0.5 - 4 * EPS] = last.perturbation.scale
        stands_for = 1 / last.probabilities
        root = self._uneven(last, asked, distances) if asked else None
        sketch, leverages, floor = self._leverages(last, root, number)
        errors = np.sqrt(leverages + floor)
        influence = float(last.weights @ errors) / self.size or 1.0
        closeness = np.maximum(last.weights * last.probabilities * errors / influence, 1.0) / distances
        along = min(_rate(np.abs(moved) * closeness, stands_for, ALONG * budget), 1.0) if asked else 0.0
        wanted = (NEAR + ALONG * (not asked)) * budget
        near = _rate(closeness := errors * closeness, stands_for, wanted)
        if steep := number <= STEEP_ROUNDS:
            near *= sqrt(max(_rate(np.square(np.minimum(near * closeness, 1.0)), stands_for, wanted), 1.0))
        # Each side gets half of the sample: in a tail, the few rows beyond the fit decide it.
        shares = last.weights * (leverages + self.mean_leverage)
        total, under = float(shares.sum()), float(shares @ (residuals < 0))
        above, below = (
            EVERYWHERE * budget / 2 / max(share, expected * self.rank)
            for share, expected in ((total - under, 1 - last.tau), (under, last.tau))
        )
        if budget >= self.size:
            above = below = CERTAIN
        rates = Rates(above, below, near, along, self.mean_leverage, influence, floor, steep)
        sampling = sketch, last.perturbation, rates, self._key(number), int(OVERRUN * budget)
        return ScanRequest(last.tau, step.coef, offset, move, *sampling)

    def confirming(self, last: ScanRequest, step: Step) -> ScanRequest | None:
        """Little more than the rows that the step's fit passes through, unless ties crowd around them."""
        rates = last.rates._replace(above=0.0, below=0.0, near=CONFIRMING * last.rates.near, along=0.0)
        if rates.near * sqrt(rates.floor) < last.perturbation.size * last.perturbation.scale:
            return None
        offset = self.zero + step.offset
        return last._replace(coef=step.coef, offset=offset, sketch=last.sketch[:0], rates=rates)

    def _uneven(self, last: ReducedProblem, asked: ScanRequest, distances: Floats) -> Floats | None:
        """A root of the fit's covariance, if the residuals are far denser for some rows than for others.

        It is the inverse of Σ w·φφᵀ / |r|, with |r| no less than the width of the last band.
        """
        phi, rates = last.rows.matrix, asked.rates
        band = rates.near * np.sqrt(np.square(phi.times(asked.sketch.T)).sum(axis=1) + rates.floor)
        weights = last.weights / np.maximum(distances, band)
        if phi.sparse is None:
            curvature = phi.turned(self.whiten).gram(weights)
        else:
            curvature = self.whiten.T @ phi.gram(weights) @ self.whiten
        values, vectors = np.linalg.eigh(curvature)
        if values.size == 0 or values[-1] <= UNEVEN * values[0]:
            return None
        return self.whiten @ (vectors / np.maximum(values / values[-1], 4 * EPS))

    def _leverages(
        self, last: ReducedProblem, root: Floats | None, number: int
    ) -> tuple[Floats, Floats, float]:
        """A sketch of how freely the fit moves at a row, its values in the sample, and the floor for them."""
        sketch = self._sketch(*((self.whiten, FEW_DIRECTIONS) if root is None else (root, SKETCH)), number)
        leverages = np.square(last.rows.matrix.times(sketch.T).T).sum(axis=0)
        if root is None:
            typical = np.exp(np.log(leverages[::8] + EPS * self.mean_leverage).mean())
            return sketch, leverages, FLOOR * float(typical)
        factor = self.rank / float(last.weights @ leverages)
        return sketch * sqrt(factor), leverages * factor, 0.0

    def _key(self, number: int) -> int:
        return stream(self.seed, f"quantile rows {number}")

    def _sketch(self, root: Floats, count: int, number: int) -> Floats:
        """Directions whose squared products with a row φ add up, on average, to ‖φᵀ·root‖²."""
        rank = root.shape[1]
        if rank <= count:
            return np.eye(count, rank) @ root.T
        draws = uniform(np.arange(count * rank), stream(self.seed, f"quantile sketch {number}"))
        return (draws.reshape(count, rank) - 0.5) @ root.T * sqrt(12 / count)


def _rate(closeness: Floats, stands_for: Floats, wanted: float) -> float:
    """The c for which Σ stands_for·min(1, c·closeness) is about `wanted`, from sums by power of two."""
    powers = closeness.view(np.int64) >> 52
    counts, sums = np.bincount(powers, stands_for), np.bincount(powers, stands_for * closeness)
    used = np.flatnonzero(sums)
    if used.size == 0:
        return 0.0
    counts, sums = counts[used], sums[used]
    # The sum is concave in c: the least of the lines that take the closest rows to have a probability of one.
    surely = np.cumsum(counts[::-1])[::-1] - counts
    return float(((wanted - surely) / np.cumsum(sums)).max())
