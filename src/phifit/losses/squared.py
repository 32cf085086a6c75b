"""Least squares."""

from dataclasses import dataclass

import numpy as np

from phifit.arrays import Floats
from phifit.inference.covariance import least_squares_covariance
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.solvers.least_squares.plain import solve_least_squares


@dataclass(frozen=True)
class L2(Loss):
    """Least squares: Σ w·r²."""

    kind = example = "l2"
    title, label = "Least squares", "l2 (least squares)"
    objective_name, scale_name, score_name = "RSS", "residual SD", "mean squared error"
    se_methods = "classical", "HC0", "HC1", "HC2", "HC3", "CR1"
    quadratic = True
    family = "l2"  # TRANSITIONAL

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return weights * np.square(residuals) / 2

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return weights * residuals

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        if problem.penalty is None and not problem.constraints:
            return solve_least_squares(problem)
        from phifit.solvers.least_squares.penalised import solve_penalised

        return solve_penalised(problem, start=start)

    def covariance(self, problem: Problem, estimate: Estimate, method: str, response: int = 0) -> Covariance:
        return least_squares_covariance(problem, estimate, method, response)
