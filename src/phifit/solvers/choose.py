"""A loss's own solver, or the general one that was asked for. Those load only when chosen."""

from typing import Any

from phifit.errors import OptionError, suggestion
from phifit.interrupts import interruptible
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem

_NAMES = "auto", "gd", "cvxpy"


def check_supported(loss: Loss, penalty: Any, constraints: tuple[str, ...], solver: Any) -> None:
    """Refuse, before any work, a combination that no solver takes."""
    if penalty is not None and (isinstance(penalty, type) or not hasattr(penalty, "l1_ratio")):
        raise OptionError(f'{penalty!r} is not a penalty. Give one such as Ridge(0.1) or Lasso("auto").')
    if reason := loss.why_unsupported(penalty, bool(constraints)):
        raise OptionError(reason)
    name = _name(solver)
    if name == "cvxpy" and not loss.convex:
        raise OptionError('The loss "mm" is not convex, so CVXPY cannot solve it. Use solver="auto".')
    if name == "gd" and (loss.family not in ("l2", "huber") or constraints or (penalty and penalty.l1_ratio)):
        raise OptionError(
            'Gradient descent needs a smooth convex objective: "l2" or "huber", with no constraints and '
            'no penalty but Ridge. Use solver="auto".'
        )


def solve(problem: Problem, start: Estimate | None = None) -> Estimate:
    """The optimum. `start` is a fit to a similar problem in the same working basis."""
    return interruptible(problem.rows.width, lambda: _solve(problem, start))


def _solve(problem: Problem, start: Estimate | None) -> Estimate:
    if (name := _name(problem.solver)) == "auto":
        return problem.loss.solve(problem, start)
    if name == "gd":
        from phifit.solvers.descent import solve_descent

        return solve_descent(problem)
    from phifit.solvers.cvxpy import solve_convex

    return solve_convex(problem)


def _name(solver: Any) -> str:
    if not isinstance(solver, str | type) and hasattr(solver, "iterations"):
        return "gd"
    if solver not in _NAMES:
        raise OptionError(f'There is no solver "{solver}". {suggestion(str(solver), _NAMES, "solvers")}')
    return str(solver)
