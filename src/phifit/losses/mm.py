"""The MM-estimator, with Tukey's bisquare."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.notes import Note
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem

if TYPE_CHECKING:
    from phifit.compiled.rho import Rho


@dataclass(frozen=True)
class MM(Loss):
    """The bisquare MM-estimator: 50% breakdown, and `efficiency` relative to least squares on normal errors.

    Examples:
        >>> MM(efficiency=0.85).name
        'mm'
    """

    efficiency: float = 0.95
    kind = example = "mm"
    title, score_name, se_methods = "MM regression", "mean bisquare loss", ("lmrob", "CR2", "HAC")
    convex, bounded_score, absorbs, general_solvers = False, True, True, ()

    def __post_init__(self) -> None:
        if not (isinstance(self.efficiency, Real) and 0.5 <= self.efficiency < 1):
            raise OptionError(
                "bad_efficiency",
                f"MM's efficiency is {self.efficiency!r}. Give a number from 0.5 to below 1.",
            )

    @property
    def degree(self) -> float:
        return 0.0

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return self._terms(np.sqrt(weights) * residuals / scale)[0]

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        factors = np.sqrt(weights) / scale
        return factors * self._terms(factors * residuals)[1]

    def why_unsupported(self, penalised: bool, constrained: bool) -> Note | None:
        advice = 'The loss "mm" is not convex, so it takes no penalty or constraints. Use "huber" or "l1".'
        return Note("not_convex", advice) if penalised or constrained else None

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        if problem.blocks:
            from phifit.solvers.m_estimation.mm_penalised import solve_penalised_mm

            return solve_penalised_mm(problem, self.efficiency, start)
        from phifit.solvers.m_estimation.mm import solve_mm

        return solve_mm(problem.rows, self.efficiency, problem.seed, start, thorough=problem.thorough)

    def covariance(self, problem: Problem, estimate: Estimate, method: str, response: int = 0) -> Covariance:
        from phifit.inference.errors.robust import mm_covariance

        return mm_covariance(problem, estimate, self.efficiency, method)

    def solve_absorbed(self, problem: Problem) -> Estimate:
        from phifit.solvers.levels import mm, solve

        return solve.solve_absorbed(
            problem, partial(mm.solve_mm, problem.rows, self.efficiency, problem.seed)
        )

    def absorbed_covariance(self, problem: Problem, estimate: Estimate, method: str) -> Covariance:
        from phifit.inference.errors.absorbed import m_covariance

        return m_covariance(problem, estimate, self._rho(), method)

    def _terms(self, u: Floats) -> Floats:
        return self._rho().terms(u).reshape(4, *u.shape)

    def _rho(self) -> "Rho":
        from phifit.compiled.rho import BISQUARE, Rho, bisquare_constant

        return Rho(BISQUARE, bisquare_constant(self.efficiency))
