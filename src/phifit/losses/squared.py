"""Least squares."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import ConicRows, Loss, Problem
from phifit.solvers.least_squares.plain import solve_least_squares


@dataclass(frozen=True)
class L2(Loss):
    """Least squares: Σ w·r²."""

    kind = example = "l2"
    title, label = "Least squares", "l2 (least squares)"
    objective_name, scale_name, score_name = "RSS", "residual SD", "mean squared error"
    se_methods = "classical", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "HAC"
    general_solvers = "gd", "cvxpy"
    quadratic, absorbs, degree = True, True, 2.0

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return weights * np.square(residuals) / 2

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return weights * residuals

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        if not problem.regularised:
            return solve_least_squares(problem)
        from phifit.solvers.least_squares.penalised import solve_penalised

        return solve_penalised(problem, start=start)

    def covariance(self, problem: Problem, estimate: Estimate, method: str, response: int = 0) -> Covariance:
        rows, factor = problem.rows, estimate.factor
        assert factor is not None
        own = estimate.response(response)
        scale = own.scale or 0.0
        if method == "classical":
            return Covariance(method, factor.whiten * scale, rows.df - factor.rank)
        from phifit.inference.errors.sandwich import Sandwich, are_dependent, least_squares_score

        sandwich = Sandwich.of(rows, factor)
        score = partial(least_squares_score, own.coef, response)
        if are_dependent(rows, method):
            return sandwich.dependent(method, None, score)
        return sandwich.independent(method, score, scale)

    def descend(self, problem: Problem) -> Estimate:
        from phifit.solvers.descent import SquaresSurface, descend

        return descend(SquaresSurface(problem))

    def conic(self, problem: Problem, rows: ConicRows) -> Any:
        return rows.cp.sum_squares(rows.cp.multiply(np.sqrt(rows.shares * rows.weights), rows.residuals)) / 2
