"""The p-th power of the residuals."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.losses.quantile import L1
from phifit.losses.smooth import SmoothLoss
from phifit.objective.estimate import Estimate
from phifit.objective.problem import ConicRows, Problem

#: Beyond this, all but the few largest residuals vanish in rounding beside them.
MAX_POWER = 100


@dataclass(frozen=True)
class Lp(SmoothLoss):
    """Σ w·|r|^p, from L1 at p = 1 through least squares towards minimax.

    A penalty is added to the mean of |r|^p / p, which is the mean loss of "l1" at 1 and of "l2" at 2.

    Examples:
        >>> Lp(1.5).name
        'l1.5'
    """

    p: float
    kind, prefix, example, objective_name = "lp", "l", "l1.5", "Σ|r|^p"
    weights_are_precisions = False

    def __post_init__(self) -> None:
        if isinstance(self.p, bool) or not (isinstance(self.p, Real) and 1 <= self.p <= MAX_POWER):
            raise OptionError(
                "bad_power",
                f"The power p is {self.p!r}. Give a number from 1, below which the loss is not convex, to "
                f'{MAX_POWER}, beyond which "linf" serves.',
            )
        object.__setattr__(self, "p", float(self.p))

    @property
    def name(self) -> str:
        return f"l{self.p}"

    @property
    def title(self) -> str:
        return f"Lp regression with p = {self.p:g}"

    @property
    def degree(self) -> float:
        return self.p

    @property
    def bounded_score(self) -> bool:
        return self.p == 1

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return weights * np.sign(residuals) * np.abs(residuals) ** (self.p - 1)

    def derivatives(self, residuals: Floats, width: float) -> tuple[Floats, Floats]:
        """Of (r² + width²)^(p/2) / p."""
        squares = np.square(residuals) + width * width
        powers = squares ** (self.p / 2 - 1)
        rounded = (2 - self.p) * width * width / squares if width else 0.0
        return residuals * powers, powers * (self.p - 1 + rounded)

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        found = L1().solve(problem, start) if self.p == 1 else super().solve(problem, start)
        return found if problem.penalised else replace(found, objective=self.p * found.objective)

    def solve_absorbed(self, problem: Problem) -> Estimate:
        found = L1().solve_absorbed(problem) if self.p == 1 else super().solve_absorbed(problem)
        return replace(found, objective=self.p * found.objective)

    def conic(self, problem: Problem, rows: ConicRows) -> Any:
        powers = rows.cp.power(rows.cp.abs(rows.residuals), self.p, approx=False)
        return (rows.shares * rows.weights) @ powers / self.p
