"""Huber's loss."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.notes import Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import ConicRows, Loss, Problem


@dataclass(frozen=True)
class Huber(Loss):
    """Σ ρ(r / scale), with ρ(u) = u²/2 up to `k` and linear beyond.

    `scale` is "joint" (Huber's proposal 2), "mad" (median |r| / 0.6745) or a number in y's units.

    Examples:
        >>> Huber(k=2.0, scale="mad").name
        'huber'
    """

    k: float = 1.345
    scale: Literal["joint", "mad"] | float = "joint"
    kind = example = "huber"
    title, score_name, se_methods = "Huber regression", "mean Huber loss", ("rlm", "CR2", "HAC")
    bounded_score, absorbs, general_solvers = True, True, ("gd", "cvxpy")

    def __post_init__(self) -> None:
        if not _positive(self.k):
            raise OptionError("bad_k", f"Huber's k is {self.k!r}. Give a positive number; 1.345 is usual.")
        if self.scale not in ("joint", "mad") and not _positive(self.scale):
            raise OptionError(
                "bad_scale", f'Huber\'s scale is {self.scale!r}. Give "joint", "mad" or a positive number.'
            )

    @property
    def fixed_scale(self) -> float | None:
        return None if isinstance(self.scale, str) else float(self.scale)

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        sizes = np.sqrt(weights) * np.abs(residuals)
        inside = np.minimum(sizes, self.k * scale)
        return inside * (inside / (2 * scale or 1.0)) + self.k * (sizes - inside)

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        roots = np.sqrt(weights)
        return roots * np.clip(roots * residuals / scale, -self.k, self.k)

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        from phifit.solvers.m_estimation.huber import solve_huber

        return solve_huber(problem, self.k, self.scale, start)

    def covariance(self, problem: Problem, estimate: Estimate, method: str, response: int = 0) -> Covariance:
        from phifit.inference.errors.robust import huber_covariance

        return huber_covariance(problem, estimate, self.k, method)

    def solve_absorbed(self, problem: Problem) -> Estimate:
        from phifit.solvers.levels import huber, solve

        return solve.solve_absorbed(problem, partial(huber.solve_huber, problem.rows, self.k, self.scale))

    def absorbed_covariance(self, problem: Problem, estimate: Estimate, method: str) -> Covariance:
        from phifit.compiled.rho import HUBER, Rho
        from phifit.inference.errors.absorbed import m_covariance

        return m_covariance(problem, estimate, Rho(HUBER, self.k), method)

    def descend(self, problem: Problem) -> Estimate:
        from phifit.solvers.descent import HuberSurface, descend

        return descend(HuberSurface(problem, self.k, self.scale))

    def conic(self, problem: Problem, rows: ConicRows) -> Any:
        """s·ρ(r/s) is the least of (r − v)²/2s + k·|v|, which is jointly convex (Owen, 2007)."""
        from phifit.compiled.rho import huber_gamma
        from phifit.solvers.m_estimation.huber import scale_df

        if self.scale == "mad":
            remedy = Option("scale", "joint"), ", or ", Option("solver", "auto"), "."
            raise OptionError("not_convex", "Huber's MAD scale makes no convex program. Use ", *remedy)
        cp, beyond = rows.cp, rows.cp.Variable(rows.shares.size)
        scale = cp.Variable(nonneg=True) if self.fixed_scale is None else self.fixed_scale / rows.scale_unit
        inside = cp.multiply(np.sqrt(rows.weights), rows.residuals) - beyond
        loss = cp.quad_over_lin(cp.multiply(np.sqrt(rows.shares), inside), scale) / 2
        proposal_2 = scale_df(problem, rows.rank) * huber_gamma(self.k) / (2 * problem.rows.totals.n)
        return loss + self.k * (rows.shares @ cp.abs(beyond)) + (self.scale == "joint") * proposal_2 * scale


def _positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < float("inf")
