"""The check loss of quantile regression, and L1, which is twice that of the median."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import ConicRows, Loss, Problem


class _CheckLoss(Loss):
    """`multiplier` times Σ w·r·(τ − [r < 0])."""

    tau: float
    multiplier = 1.0
    se_methods = "nid", "ker", "iid", "CR2", "HAC"
    weights_are_precisions = has_scale = False
    bounded_score = absorbs = True

    @property
    def level(self) -> float:
        return self.tau

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return self.score(residuals, weights, scale) * residuals

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return self.multiplier * weights * (self.tau - (residuals < 0)) * (residuals != 0)

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        if problem.regularised:
            from phifit.solvers.quantile.penalised.solve import solve_penalised_quantile

            return solve_penalised_quantile(problem, self.tau, self.multiplier, start)
        from phifit.solvers.quantile.solve import solve_quantile

        return self._multiplied(
            solve_quantile(problem.rows, self.tau, problem.seed, None if start is None else start.coef)
        )

    def covariance(self, problem: Problem, estimate: Estimate, method: str, response: int = 0) -> Covariance:
        from phifit.inference.errors.quantile import level_errors

        return level_errors(problem.rows, [self.tau], [estimate], method, problem.seed)[0]

    def solve_absorbed(self, problem: Problem) -> Estimate:
        from phifit.solvers.levels import quantile, solve

        return self._multiplied(
            solve.solve_absorbed(problem, partial(quantile.solve_quantile, problem.rows, self.tau))
        )

    def absorbed_covariance(self, problem: Problem, estimate: Estimate, method: str) -> Covariance:
        from phifit.inference.errors.absorbed import quantile_covariance

        return quantile_covariance(problem, estimate, self.tau, method)

    def _multiplied(self, found: Estimate) -> Estimate:
        return found if self.multiplier == 1 else replace(found, objective=self.multiplier * found.objective)

    def conic(self, problem: Problem, rows: ConicRows) -> Any:
        shares = self.multiplier * rows.shares * rows.weights
        return shares @ rows.cp.abs(rows.residuals) / 2 + (self.tau - 0.5) * (shares @ rows.residuals)


@dataclass(frozen=True)
class L1(_CheckLoss):
    """Least absolute deviations: Σ w·|r|."""

    kind = example = "l1"
    title, label, objective_name = "Least absolute deviations (L1)", "l1 (least absolute)", "Σ|r|"
    tau, multiplier = 0.5, 2.0


@dataclass(frozen=True)
class Quantile(_CheckLoss):
    """The check loss Σ w·r·(τ − [r < 0]), whose optimum has a share `tau` of the rows below it.

    Examples:
        >>> Quantile(0.9).name
        'q0.9'
    """

    tau: float
    kind, prefix, example, objective_name = "quantile", "q", "q0.9", "check loss"

    def __post_init__(self) -> None:
        if not (isinstance(self.tau, Real) and 0 < self.tau < 1):
            raise OptionError(
                "bad_level",
                f"The quantile {self.tau!r} is not strictly between 0 and 1. "
                "For the 90th percentile, write 0.9.",
            )
        object.__setattr__(self, "tau", float(self.tau))

    @property
    def name(self) -> str:
        return f"q{self.tau}"

    @property
    def title(self) -> str:
        return f"Quantile regression at {self.tau}"
