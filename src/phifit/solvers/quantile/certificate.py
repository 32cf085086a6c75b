"""The proof that a fit is optimal on all rows.

Duals a in [τ − 1, τ] with Σ w·a·φ = 0 make Σ w·a·r a lower bound on the loss of every fit, so the gap
Σ w·(ρ(r) − a·r) bounds the distance from the optimum. The small solver's duals balance the sum; here
they are held against their bounds, and the gap is measured on the true y.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.linalg.factor import Factor
from phifit.solvers.quantile.kept import Kept
from phifit.solvers.quantile.reduced import JITTER, TIE, Goal, Step
from phifit.solvers.quantile.survey import Probe, Survey

#: The relative duality gap that counts as a failure.
FAILED_GAP = 1e-9
#: The mean loss, in jitters, above which a jitter costs less than the rounding of y.
CLOSE = 16.0


def term_sizes(factor: Factor, mass: float) -> Floats:
    """A bound on Σ mass·|φ| for each column. Times |coef|, it is what the rounding of the loss goes with."""
    return np.sqrt(factor.gram.diagonal()[:-1]) * np.sqrt(mass)


def duals_on_all_rows(goal: Goal, found: Survey, step: Step) -> Floats | None:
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


class Judge(NamedTuple):
    """Gives a fit's relative gap, or None if the fit is not proved. `y_size` is Σ mass × a typical |y|."""

    sizes: Floats
    y_size: float

    def whole(self, goal: Goal, kept: Kept, step: Step) -> tuple[float, float | None]:
        """The loss and the gap of a step that was made on every row."""
        residuals = kept.y - kept.phi.times(step.coef)
        weighted, signs = kept.mass * residuals, goal.tau - (residuals < 0)
        loss = float(weighted @ signs)
        if step.duals is None:
            return loss, None
        return loss, self._passed(goal, float(weighted @ (signs - step.duals)), loss, step.coef)

    def came_from_afar(self, start: Floats, coef: Floats) -> bool:
        """Whether the residuals at `start` were rounded by more than a tie at `coef`.

        The gap cannot tell: a wild y that drags the start away also swamps the loss.
        """
        return bool(EPS * (self.sizes @ np.abs(start)) > self._rounding(coef))

    def is_close(self, tau: float, loss: float, coef: Floats) -> bool:
        """Whether the residuals are more than rounding, but so small that the jitter reorders them."""
        return 2 * EPS * min(tau, 1 - tau) < JITTER * loss / self._rounding(coef) < CLOSE * JITTER

    def swept(
        self, goal: Goal, probe: Probe, found: Survey, step: Step, duals: Floats | None
    ) -> float | None:
        """The gap of the probed fit, if the step from it moved no further than among ties."""
        if goal.tolerance == 0 and found.loss <= 2 * EPS * (self.sizes @ np.abs(probe.coef)):
            return self._passed(goal, found.loss, found.loss, probe.coef)  # Zero duals prove an exact fit.
        if duals is None:
            return None
        changes = goal.tau - (found.jittered < 0) - duals
        index = np.flatnonzero(changes)
        changes, residuals = found.kept.mass[index] * changes[index], found.residuals[index]
        widths = probe.jitter.widths(found.kept.y[index]) + found.kept.phi.take(index).rounding(probe.coef)
        untied = np.maximum(np.abs(residuals) - TIE * widths, 0.0)
        if step.iterations and np.abs(changes) @ untied > goal.tolerance * found.loss:
            return None
        return self._passed(goal, found.gap + float(changes @ residuals), found.loss, probe.coef)

    def _passed(self, goal: Goal, gap: float, loss: float, coef: Floats) -> float | None:
        """A loss too small for rounding to resolve to `FAILED_GAP` is replaced by the least that is not."""
        relative = abs(gap) / (loss + self._rounding(coef) / FAILED_GAP)
        return relative if relative <= max(goal.tolerance, FAILED_GAP) else None

    def _rounding(self, coef: Floats) -> float:
        return JITTER * (self.y_size + float(self.sizes @ np.abs(coef)))
