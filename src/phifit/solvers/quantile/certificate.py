"""The proof that a fit is optimal on all rows.

Duals a in [τ − 1, τ] with Σ w·a·φ = 0 make Σ w·a·r a lower bound on the loss of every fit, so the gap
Σ w·(ρ(r) − a·r) bounds the distance from the optimum. The reduced problem's duals balance the sum; here
they are checked against their bounds, and the gap is measured on the true y.

A wild y makes up nearly all of the loss and has no say in the optimum, so the gap is relative to no more
than the loss that typical rows could have.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.quantile_scan import Perturbation
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.rows.typical import ENOUGH, WILD, scattered, tamed, typical_size
from phifit.solvers.quantile.reduced import PERTURBATION, TIE, QuantileProblem, ReducedProblem, Step
from phifit.solvers.quantile.scan import ScanResult

#: The relative duality gap that counts as a failure.
FAILED_GAP = 1e-9
#: Residuals this many times as wide as the perturbation, on average, are seldom reordered by it.
CLOSE = 16.0
#: The mean size of a fit's terms, in typical values of y, from which a few rows may make up that mean.
OUTSIZED = 30.0
#: A perturbation above this share of a typical y reorders residuals that are far from ties.
COARSE = 1e-3


def mean_sizes(factor: GramFactorisation, total_weight: float) -> Floats:
    """A bound on the weighted mean of |φ| for each column. A fit's rounding goes with these times |coef|."""
    return np.sqrt(factor.gram.diagonal()[:-1] / total_weight)


def duals_on_all_rows(problem: QuantileProblem, reduced: ReducedProblem, step: Step) -> Floats | None:
    """The working set's duals that balance the other rows' signs, if they are within their bounds."""
    if step.duals is None:
        return None
    before = problem.tau - (reduced.residuals < 0)
    changed = np.flatnonzero((step.duals != before) & (reduced.probabilities < 1))
    duals = step.duals.copy()
    # A sampled row stands for many, so it alone must bear the change of all their duals.
    duals[changed] = before[changed] + (duals[changed] - before[changed]) / reduced.probabilities[changed]
    outside = np.abs(duals[changed] - (problem.tau - 0.5)) - 0.5
    return None if (outside > problem.tolerance + 4 * EPS / reduced.probabilities[changed]).any() else duals


def _coarse_ties(coef: Floats, perturbation: Perturbation, least: float, block: Block) -> Ints:
    """Some of the rows on the fit whose perturbation is wider than `least`."""
    widths = perturbation.widths(block.residuals(0 * coef))
    index = np.flatnonzero((np.abs(block.residuals(coef)) <= widths) & (widths > least))
    return index[scattered(index.size, ENOUGH)]


class OptimalityCheck(NamedTuple):
    """Gives a fit's relative gap, or None if the fit is not proved. `sizes` are the `mean_sizes`."""

    sizes: Floats
    total_weight: float
    perturbation: Perturbation
    pilot: Sample

    def whole(
        self, problem: QuantileProblem, reduced: ReducedProblem, step: Step
    ) -> tuple[float, float | None]:
        """The loss and the gap of a step that was made on every row."""
        rows, coef = reduced.rows, step.coef
        residuals = rows.y - rows.matrix.times(coef)
        weighted, signs = reduced.weights * residuals, problem.tau - (residuals < 0)
        loss = float(weighted.dot(signs))
        if step.duals is None:
            return loss, None
        changes = signs - step.duals
        if (gap := self._passed(problem, float(weighted.dot(changes)), loss, coef)) is None:
            gap = self._passed(problem, self._beyond_ties(rows, residuals, changes, coef), loss, coef)
        return loss, gap

    def fit_size(self, coef: Floats) -> float:
        """What the rounding of a typical row's fitted value goes with."""
        mean = float(self.sizes.dot(np.abs(coef)))
        if mean <= OUTSIZED * self.perturbation.scale:
            return mean
        return min(mean, OUTSIZED * float(np.median(self.pilot.matrix.absolute().times(np.abs(coef)))))

    def came_from_afar(self, start: Floats, coef: Floats) -> bool:
        """Whether the residuals at `start`, or the step from there, were rounded by more than a tie."""
        way = EPS * float(self.sizes.dot(np.abs(coef - start)))
        return way > PERTURBATION * self.perturbation.scale and way > PERTURBATION * self._size(coef)

    def is_swamped(self, rows: Rows, coef: Floats) -> bool:
        """Whether the fit is lost in the rounding of its terms, or of wild rows that bear on other ones."""
        terms = self.sizes * np.abs(coef)
        if terms.sum() <= WILD * self.perturbation.scale:
            return False
        size = self._size(coef)
        if PERTURBATION * size > self.perturbation.scale + typical_size(self.pilot.matrix.times(coef)):
            return True
        tied = rows.gather(partial(_coarse_ties, coef, self.perturbation, COARSE * size)).phi
        return bool(tied.size and np.linalg.matrix_rank(tied) > np.count_nonzero(terms > WILD * size))

    def is_close(self, tau: float, loss: float, coef: Floats) -> bool:
        """Whether the residuals are more than rounding, but so small that the perturbation reorders them."""
        return (
            2 * EPS * min(tau, 1 - tau) < loss / (self.total_weight * self._size(coef)) < CLOSE * PERTURBATION
        )

    def scanned(
        self, problem: QuantileProblem, found: ScanResult, step: Step, duals: Floats | None
    ) -> float | None:
        """The gap of the scanned fit, if the step from it moved no further than among ties."""
        (reduced, residuals, loss, gap), rows, coef = found, found.reduced.rows, found.reduced.coef
        if problem.tolerance == 0 and loss <= 2 * EPS * self.total_weight * self.fit_size(coef):
            return self._passed(problem, loss, loss, coef)  # Zero duals prove an exact fit.
        if duals is None:
            return None
        changes = problem.tau - (reduced.residuals < 0) - duals
        allowed = problem.tolerance * min(loss, self.total_weight * self._size(coef))
        if step.iterations and self._beyond_ties(rows, residuals, changes, coef) > allowed:
            return None
        weighted = rows.total_weight * residuals
        if (relative := self._passed(problem, gap + float(changes @ weighted), loss, coef)) is not None:
            return relative
        # The ties of wild rows are wide. Excuse each row of the working set its own, and count the others.
        flips = (reduced.residuals < 0) * 1.0 - (residuals < 0)
        others = max(gap * (1 - PERTURBATION) - float(flips @ weighted), 0.0)
        own = self._beyond_ties(rows, residuals, changes + flips, coef)
        return self._passed(problem, others + own, loss, coef)

    def _beyond_ties(self, rows: Sample, residuals: Floats, changes: Floats, coef: Floats) -> float:
        """The gap of duals that are `changes` from the residuals' signs, beyond each row's own rounding."""
        index = np.flatnonzero(changes)
        widths = self.perturbation.widths(rows.y[index]) + rows.matrix[index].rounding(coef)
        beyond = np.maximum(np.abs(residuals[index]) - TIE * widths, 0.0)
        return float(np.abs(rows.total_weight[index] * changes[index]) @ tamed(beyond, self._size(coef)))

    def _passed(self, problem: QuantileProblem, gap: float, loss: float, coef: Floats) -> float | None:
        """A loss too small for rounding to resolve to `FAILED_GAP` is replaced by the least that is not."""
        size = self.total_weight * self._size(coef)
        relative = abs(gap) / (min(loss, OUTSIZED * size) + PERTURBATION * size / FAILED_GAP)
        return relative if relative <= max(problem.tolerance, FAILED_GAP) else None

    def _size(self, coef: Floats) -> float:
        return self.perturbation.scale + self.fit_size(coef)
