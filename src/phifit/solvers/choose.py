"""The one place that picks a solver. Solvers are imported when chosen, to keep start-up short."""

from importlib import import_module
from typing import Any

from phifit.errors import OptionError, suggestion
from phifit.interrupts import interruptible
from phifit.objective.losses import Loss
from phifit.solvers.estimate import Estimate, Problem
from phifit.solvers.least_squares import solve_least_squares

#: For each family of losses, the module and function for the plain problem, and for one with a
#: penalty or constraints.
_NATIVE = {
    "l2": ("least_squares.solve_least_squares", "penalised.solve.solve_penalised"),
    "quantile": ("quantile.solve_quantile", "piecewise.solve_piecewise"),
    "linf": ("minimax.solve_minimax", "minimax.solve_minimax"),
    "huber": ("robust.huber.solve_huber", "robust.huber.solve_huber"),
    "mm": ("robust.mm.solve_mm", None),
}
_BY_NAME = {"gd": "descent.solve_descent", "cvxpy": "convex.solve_convex"}


def check_supported(loss: Loss, penalty: Any, constraints: tuple[str, ...], solver: Any) -> None:
    """Refuse, before any work, a combination that no solver takes."""
    if penalty is not None and (isinstance(penalty, type) or not hasattr(penalty, "l1_ratio")):
        raise OptionError(f'{penalty!r} is not a penalty. Give one such as Ridge(0.1) or Lasso("auto").')
    if loss.family == "mm" and (penalty is not None or constraints):
        raise OptionError(
            'The loss "mm" is not convex, so it takes no penalty or constraints. Use "huber" or "l1".'
        )
    if loss.family == "linf" and penalty is not None:
        raise OptionError(
            'The loss "linf" is no mean over rows, so it takes no penalty. Use constraints instead.'
        )
    name = _name(solver)
    if name == "cvxpy" and loss.family == "mm":
        raise OptionError('The loss "mm" is not convex, so CVXPY cannot solve it. Use solver="auto".')
    if name == "gd" and (loss.family not in ("l2", "huber") or constraints or (penalty and penalty.l1_ratio)):
        raise OptionError(
            'Gradient descent needs a smooth convex objective: "l2" or "huber", with no constraints and '
            'no penalty but Ridge. Use solver="auto".'
        )


def solve(problem: Problem) -> Estimate:
    """The optimum, by the solver that was asked for or else the native one."""
    return interruptible(problem.rows.width, lambda: _solve(problem))


def _solve(problem: Problem) -> Estimate:
    extras = problem.penalty is not None or bool(problem.constraints)
    name = _name(problem.solver)
    if name == "auto" and problem.loss.family == "l2" and not extras:
        return solve_least_squares(problem)
    path = _BY_NAME.get(name) or _NATIVE[problem.loss.family][extras]
    assert path is not None
    module, function = path.rsplit(".", 1)
    estimate: Estimate = getattr(import_module(f"phifit.solvers.{module}"), function)(problem)
    return estimate


def _name(solver: Any) -> str:
    if not isinstance(solver, str | type) and hasattr(solver, "iterations"):
        return "gd"
    if solver not in ("auto", *_BY_NAME):
        raise OptionError(
            f'There is no solver "{solver}". {suggestion(str(solver), ["auto", *_BY_NAME], "solvers")}'
        )
    return str(solver)
