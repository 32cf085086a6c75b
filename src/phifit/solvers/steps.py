"""Steps from given coefficients, in whitened coordinates, and what the constraints allow of them."""

from dataclasses import dataclass

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.linalg.factor import Factor
from phifit.objective.regulariser import Regulariser
from phifit.solvers.estimate import Problem
from phifit.solvers.least_squares import factorise
from phifit.solvers.regularise import regulariser_of

#: Directions in which the data has less than this share of a column's variance are stretched no further.
FLOOR = 1e-8
FEASIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Steps:
    """A step z changes the coefficients by `whiten`·z, and the fit by at most ‖z‖ in the mean square.

    `start` obeys the constraints. `factor` is the one to report.
    """

    factor: Factor
    regulariser: Regulariser
    whiten: Floats
    start: Floats

    @classmethod
    def of(cls, problem: Problem) -> "Steps":
        factor = factorise(problem.rows)
        regulariser, mass = regulariser_of(problem, factor), problem.rows.census.mass
        kept = np.flatnonzero(regulariser.kept)
        if problem.penalty is None and kept.size == factor.rank:
            whiten = factor.whiten * np.sqrt(mass)
        else:
            gram = factor.gram[np.ix_(kept, kept)] / mass
            norms = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
            variances, axes = np.linalg.eigh(gram / norms / norms[:, None])
            whiten = np.zeros((problem.rows.width, kept.size))
            whiten[kept] = axes / np.sqrt(np.maximum(variances, FLOOR)) / norms[:, None]
        free = problem.penalty is None and not problem.constraints
        return cls(
            regulariser.reported(factor),
            regulariser,
            whiten,
            factor.coef[0] if free else regulariser.feasible,
        )

    def constraints(self, coef: Floats, unit: float) -> tuple[Floats, Floats, Floats, Floats]:
        """(A, y, E, e) with y − A·z ≤ 0 and E·z = e, for a step of unit·z from `coef`. Rows have norm one."""
        below, limits, equal, to = self.regulariser.as_rows()
        return *self._unit_rows(-below, (below @ coef - limits) / unit), *self._unit_rows(
            equal, (to - equal @ coef) / unit
        )

    def _unit_rows(self, rows: Floats, sides: Floats) -> tuple[Floats, Floats]:
        turned = rows @ self.whiten
        norms = np.linalg.norm(turned, axis=1)
        felt = norms > 0
        return turned[felt] / norms[felt, None], sides[felt] / norms[felt]

    def moved(self, coef: Floats, step: Floats, error: float = 0.0) -> Floats:
        """The coefficients after a step known to `error`. Any that land that near a bound or zero are put on it."""
        error += 1024 * EPS * np.abs(step).max(initial=0.0)
        return self.regulariser.snapped(coef + self.whiten @ step, self.rounding(coef, error))

    def rounding(self, coef: Floats, error: float) -> Floats:
        """How well each coefficient is known, if a step is known to `error`."""
        return 64 * EPS * np.abs(coef) + error * np.abs(self.whiten).sum(axis=1)

    def is_feasible(self, coef: Floats) -> bool:
        return self.regulariser.excess(coef) < FEASIBLE
