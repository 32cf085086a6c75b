"""The proof that a fit is optimal on all rows.

Duals a in [τ − 1, τ] with Σ w·a·φ = 0 make Σ w·a·r a lower bound on the loss of every fit, so the gap
Σ w·(ρ(r) − a·r) bounds the distance from the optimum. The small solver's duals balance the sum; here
they are held against their bounds, and the gap is measured on the true y.

A wild y makes up nearly all of the loss and has no say in the optimum, so the gap is held against no more
than the loss that typical rows could have.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import ENOUGH, WILD, scattered, tamed, typical_size
from phifit.solvers.quantile.reduced import JITTER, TIE, Jitter, QuantileProblem, Step
from phifit.solvers.quantile.scan import ScanRequest, ScanResult
from phifit.solvers.quantile.working_set import WorkingSet

#: The relative duality gap that counts as a failure.
FAILED_GAP = 1e-9
#: The mean loss, in jitters, above which a jitter costs less than the rounding of y.
CLOSE = 16.0
#: The mean size of a fit's terms, in typical values of y, from which a few rows may make up that mean.
OUTSIZED = 30.0
#: A jitter above this share of a typical y reorders residuals that are far from ties.
COARSE = 1e-3


def term_sizes(factor: GramFactorisation, total_weight: float) -> Floats:
    """A bound on Σ mass·|φ| for each column. Times |coef|, it is what the rounding of the loss goes with."""
    return np.sqrt(factor.gram.diagonal()[:-1]) * np.sqrt(total_weight)


def duals_on_all_rows(goal: QuantileProblem, found: ScanResult, step: Step) -> Floats | None:
    """The kept rows' duals that balance the other rows' signs, if they are within their bounds."""
    if step.duals is None:
        return None
    before = goal.tau - (found.jittered < 0)
    changed = np.flatnonzero((step.duals != before) & (found.chances < 1))
    duals = step.duals.copy()
    # A sampled row stands for many, so it alone must bear the change of all their duals.
    duals[changed] = before[changed] + (duals[changed] - before[changed]) / found.chances[changed]
    outside = np.abs(duals[changed] - (goal.tau - 0.5)) - 0.5
    return None if (outside > goal.tolerance + 4 * EPS / found.chances[changed]).any() else duals


def _coarse_ties(coef: Floats, jitter: Jitter, least: float, block: Block) -> list[WorkingSet]:
    """Some of the rows on the fit whose jitter is wider than `least`."""
    widths = jitter.widths(block.residuals(0 * coef))
    index = np.flatnonzero((np.abs(block.residuals(coef)) <= widths) & (widths > least))
    return [WorkingSet.of(block, index[scattered(index.size, ENOUGH)])]


class OptimalityCheck(NamedTuple):
    """Gives a fit's relative gap, or None if the fit is not proved.

    `sizes` are `term_sizes` over the rows' total `total_weight`.
    """

    sizes: Floats
    total_weight: float
    jitter: Jitter
    pilot: WorkingSet

    def whole(self, goal: QuantileProblem, step: Step) -> tuple[float, float | None]:
        """The loss and the gap of a step that was made on every row."""
        kept = self.pilot
        residuals = kept.y - kept.phi.times(step.coef)
        weighted, signs = kept.total_weight * residuals, goal.tau - (residuals < 0)
        loss = float(weighted.dot(signs))
        if step.duals is None:
            return loss, None
        gap = self._passed(goal, float(weighted.dot(signs - step.duals)), loss, step.coef)
        if gap is None:
            gap = self._passed(
                goal, self._untied(kept, residuals, signs - step.duals, step.coef), loss, step.coef
            )
        return loss, gap

    def fit_size(self, coef: Floats) -> float:
        """What the rounding of a typical row's fitted value goes with."""
        mean = float(self.sizes.dot(np.abs(coef)))
        if mean <= OUTSIZED * self.jitter.scale:
            return mean
        return min(mean, OUTSIZED * float(np.median(self.pilot.phi.absolute().times(np.abs(coef)))))

    def came_from_afar(self, start: Floats, coef: Floats) -> bool:
        """Whether the residuals at `start`, or the step from there, were rounded by more than a tie."""
        way = EPS * float(self.sizes.dot(np.abs(coef - start)))
        return way > JITTER * self.jitter.scale and way > JITTER * self._size(coef)

    def is_swamped(self, rows: Rows, coef: Floats) -> bool:
        """Whether the fit is lost in the rounding of its terms, or of wild rows that bear on other ones."""
        terms = self.sizes * np.abs(coef)
        if terms.sum() <= WILD * self.jitter.scale:
            return False
        size = self._size(coef)
        if JITTER * size > self.jitter.scale + typical_size(self.pilot.phi.times(coef)):
            return True
        tied = WorkingSet.joined(
            rows.sweep(partial(_coarse_ties, coef, self.jitter, COARSE * size))
        ).phi.array()
        return bool(tied.size and np.linalg.matrix_rank(tied) > np.count_nonzero(terms > WILD * size))

    def is_close(self, tau: float, loss: float, coef: Floats) -> bool:
        """Whether the residuals are more than rounding, but so small that the jitter reorders them."""
        return 2 * EPS * min(tau, 1 - tau) < loss / (self.total_weight * self._size(coef)) < CLOSE * JITTER

    def swept(
        self, goal: QuantileProblem, probe: ScanRequest, found: ScanResult, step: Step, duals: Floats | None
    ) -> float | None:
        """The gap of the probed fit, if the step from it moved no further than among ties."""
        if goal.tolerance == 0 and found.loss <= 2 * EPS * self.total_weight * self.fit_size(probe.coef):
            return self._passed(goal, found.loss, found.loss, probe.coef)  # Zero duals prove an exact fit.
        if duals is None:
            return None
        changes = goal.tau - (found.jittered < 0) - duals
        untied = self._untied(found.kept, found.residuals, changes, probe.coef)
        if step.iterations and untied > goal.tolerance * min(
            found.loss, self.total_weight * self._size(probe.coef)
        ):
            return None
        gap = found.gap + float((found.kept.total_weight * changes) @ found.residuals)
        if (relative := self._passed(goal, gap, found.loss, probe.coef)) is not None:
            return relative
        flips = (found.jittered < 0) * 1.0 - (found.residuals < 0)
        unkept = max(
            found.gap * (1 - JITTER) - float((found.kept.total_weight * flips) @ found.residuals), 0.0
        )
        untied = self._untied(found.kept, found.residuals, changes + flips, probe.coef)
        return self._passed(goal, unkept + untied, found.loss, probe.coef)

    def _untied(self, kept: WorkingSet, residuals: Floats, changes: Floats, coef: Floats) -> float:
        """The gap of duals that are `changes` from the residuals' signs, beyond each row's own rounding."""
        index = np.flatnonzero(changes)
        widths = self.jitter.widths(kept.y[index]) + kept.phi.take(index).rounding(coef)
        beyond = np.maximum(np.abs(residuals[index]) - TIE * widths, 0.0)
        return float(np.abs(kept.total_weight[index] * changes[index]) @ tamed(beyond, self._size(coef)))

    def _passed(self, goal: QuantileProblem, gap: float, loss: float, coef: Floats) -> float | None:
        """A loss too small for rounding to resolve to `FAILED_GAP` is replaced by the least that is not."""
        size = self.total_weight * self._size(coef)
        relative = abs(gap) / (min(loss, OUTSIZED * size) + JITTER * size / FAILED_GAP)
        return relative if relative <= max(goal.tolerance, FAILED_GAP) else None

    def _size(self, coef: Floats) -> float:
        return self.jitter.scale + self.fit_size(coef)
