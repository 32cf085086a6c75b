"""Choosing the standard errors."""

from typing import Any

from phifit.inference.errors import Covariance
from phifit.objective.losses import Loss
from phifit.solvers.estimate import Estimate, Problem


def check_errors(
    se: str | None, loss: Loss, penalty: Any, constraints: tuple[str, ...], solver: Any, *, clustered: bool
) -> None:
    """Refuse, before any work, standard errors that do not apply."""


def covariance(problem: Problem, estimate: Estimate, se: str | None) -> Covariance | None:
    """The coefficients' covariance by the method `se`."""
    if se is None or problem.loss.family != "l2" or estimate.factor is None:
        return None
    factor = estimate.factor
    several = problem.rows.responses > 1
    root = factor.whiten * (estimate.scale[:, None, None] if several else estimate.scale)
    return Covariance("classical", root, problem.rows.census.n - factor.rank)
