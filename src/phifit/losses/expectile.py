"""Asymmetric least squares (Newey and Powell, 1987)."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.losses.smooth import SmoothLoss
from phifit.objective.problem import ConicRows, Problem


@dataclass(frozen=True)
class Expectile(SmoothLoss):
    """Σ w·r²·|τ − [r < 0]|, whose optimum is to the mean what a quantile is to the median.

    Examples:
        >>> Expectile(0.9).name
        'e0.9'
    """

    tau: float
    kind, prefix, example, objective_name = "expectile", "e", "e0.9", "expectile loss"
    degree = 2.0

    def __post_init__(self) -> None:
        if not (isinstance(self.tau, Real) and 0 < self.tau < 1):
            raise OptionError(
                "bad_level",
                f"The expectile {self.tau!r} is not strictly between 0 and 1. For 90%, write 0.9.",
            )
        object.__setattr__(self, "tau", float(self.tau))

    @property
    def name(self) -> str:
        return f"e{self.tau}"

    @property
    def title(self) -> str:
        return f"Expectile regression at {self.tau}"

    @property
    def level(self) -> float:
        return self.tau

    def derivatives(self, residuals: Floats, width: float) -> tuple[Floats, Floats]:
        curvature = np.where(residuals < 0, 2 - 2 * self.tau, 2 * self.tau)
        return curvature * residuals, curvature

    def conic(self, problem: Problem, rows: ConicRows) -> Any:
        """max(r, 0)² as the least (r + v)² for v ≥ 0, which unlike `pos` has no degenerate optimum."""
        cp, weighted = rows.cp, rows.cp.multiply(np.sqrt(rows.shares * rows.weights), rows.residuals)
        heavier = (weighted if self.tau > 0.5 else -weighted) + cp.Variable(rows.shares.size, nonneg=True)
        lighter = min(self.tau, 1 - self.tau)
        return lighter * cp.sum_squares(weighted) + (1 - 2 * lighter) * cp.sum_squares(heavier)
