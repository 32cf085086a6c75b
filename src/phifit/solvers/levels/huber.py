"""Huber regression with the effects concentrated out. The objective and the steps are `m_estimation`'s."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.rho import HUBER, INSIDE, Rho, huber_gamma
from phifit.linalg.whitening import Whitening
from phifit.objective.estimate import Estimate, Solution
from phifit.rows.residuals import median_scale
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.solvers.levels.concentrated import Concentrated, LevelFit
from phifit.solvers.levels.uniqueness import uniqueness_notes
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE, SUSPICIOUS, Plane
from phifit.solvers.m_estimation.huber import descend
from phifit.solvers.m_estimation.huber_model import Free, Point
from phifit.solvers.m_estimation.huber_newton import Newton
from phifit.solvers.m_estimation.sums import Rounding, Sums

_METHOD = "Newton, with the effects eliminated"


@dataclass(eq=False, kw_only=True)
class ConcentratedNewton(Newton):
    objective: Concentrated

    @classmethod
    def of(cls, rows: Rows, objective: Concentrated, k: float, rule: str | float) -> "ConcentratedNewton":
        panel = objective.panel
        whiten = objective.whiten(panel.sample.total_weight)
        free, target = (
            Free(Whitening(whiten), whiten / sqrt(panel.n)),
            (panel.n - panel.rank) * huber_gamma(k),
        )
        return cls(rows, k, rule, free, max(target, 0.0), objective.y_resolution, objective=objective)

    def standardised(self, point: Point) -> Floats:
        """√w·r / scale."""
        return self.objective.residuals(Rho(HUBER, self.k), *point) * self.objective.roots / point.scale

    def median_scale(self, point: Point) -> float:
        sample = self.objective.panel.sample
        sizes = Sample.of(
            np.ones((sample.size, 1)), self.standardised(point), np.ones(sample.size), sample.counts
        )
        return point.scale * median_scale(Rows.of(sizes), np.zeros(1))

    def plane(self, point: Point, reach: float) -> Plane | None:
        return self.objective.plane(Rho(HUBER, self.k), *point, reach)

    def _measure(self, point: Point, damping: float) -> tuple[Sums, Rounding]:
        return self.objective.measure(Rho(HUBER, self.k), *point, damping)

    def _slopes(self, old: Point, new: Point, lengths: Floats) -> Floats:
        """They rise, and only where they change sign matters, so bisection spares most of them."""
        slopes, own = np.empty(lengths.size), (new.scale - old.scale) * self.target / 2
        low, high = -1, lengths.size
        while high - low > 1:
            middle = (low + high) // 2
            if (slope := self._slope(old, new, lengths[middle])) + own > 0:
                slopes[middle:high], high = slope, middle
            else:
                slopes[low + 1 : middle + 1], low = slope, middle
        return slopes

    def _slope(self, old: Point, new: Point, length: float) -> float:
        """The effects are best at each point, so their own change adds nothing to the slope."""
        objective, sample, step = self.objective, self.objective.panel.sample, new.coef - old.coef
        between = Point(old.coef + length * step, old.scale + length * (new.scale - old.scale))
        psi = self.standardised(between).clip(-self.k, self.k) + objective.tilt
        moves = sample.matrix.times(step) * objective.roots
        return -float((sample.counts * psi) @ (moves + (new.scale - old.scale) / 2 * psi))


def solve_huber(rows: Rows, k: float, rule: str | float, objective: Concentrated) -> LevelFit:
    """The optimum, from least squares."""
    panel, newton = objective.panel, ConcentratedNewton.of(rows, objective, k, rule)
    coef, residuals = objective.least_squares(np.zeros(panel.width), panel.sample.total_weight)
    scale = np.hypot.reduce(residuals * np.sqrt(panel.sample.total_weight / panel.n))
    # An exact fit shows by a scale that falls to its floor, so the start must be above that.
    least = max(1e3 * SUSPICIOUS * objective.y_resolution, LEAST_SCALE)
    state, plane = descend(None, newton, Point(coef, max(float(scale), least)))
    if plane is not None:
        solution = Solution(_METHOD, newton.iterations, state.gap)
        return LevelFit(plane.estimate(panel.n, inf if plane.off else 0.0, solution, None), objective.effects)
    notes = uniqueness_notes(panel, np.abs(newton.standardised(state.point)) < k * INSIDE)
    solution, (coef, scale) = Solution(_METHOD, newton.iterations, state.gap, unique=not notes), state.point
    return LevelFit(Estimate(coef, state.sums.sum_rho, scale, solution, None, notes=notes), objective.effects)
