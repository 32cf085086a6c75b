"""A loss's own solver, or the general one that was asked for."""

from dataclasses import replace

import numpy as np

from phifit.errors import OptionError, suggestion
from phifit.interrupts import interruptible
from phifit.objective.constraints import as_matrix
from phifit.objective.estimate import Estimate
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.objective.problem import NATIVE, Loss, Problem
from phifit.solvers.fit_size import DROWNING, check_fit_size

_NAMES = "auto", "gd", "cvxpy"


def check_supported(loss: Loss, penalty: object, constraints: tuple[str, ...], solver: object) -> None:
    """Refuse, before any work, a combination that no solver takes."""
    if penalty is not None and not isinstance(penalty, Penalty):
        raise OptionError(
            "not_a_penalty", f'{penalty!r} is not a penalty. Give one such as Ridge(0.1) or Lasso("auto").'
        )
    if reason := loss.why_unsupported(penalty is not None, bool(constraints)):
        raise OptionError(reason)
    if (name := "gd" if isinstance(solver, GradientDescent) else solver) == "auto":
        return
    if name not in _NAMES:
        hint = suggestion(str(solver), _NAMES, "solvers")
        raise OptionError("unknown_solver", f'There is no solver "{solver}". {hint}')
    if name == "cvxpy" and name not in loss.general_solvers:
        cause = f'The loss "{loss.name}" is not convex, so CVXPY cannot solve it. Use '
        raise OptionError("not_convex", cause, NATIVE, ".")
    if name == "gd" and (name not in loss.general_solvers or constraints or (penalty and penalty.l1_ratio)):
        cause = (
            'Gradient descent takes the loss "l2" or "huber", with no constraints and '
            "no penalty but Ridge. Use "
        )
        raise OptionError("not_smooth", cause, NATIVE, ".")


def solve(problem: Problem, start: Estimate | None = None) -> Estimate:
    """The optimum. `start` is a fit to a similar problem in the same working basis."""
    # Every loss takes the blocks of a smooth, and its shape with them.
    if reason := problem.regularised and problem.loss.why_unsupported(
        problem.penalty is not None, bool(problem.constraints) and not problem.blocks
    ):
        raise OptionError(reason)
    return interruptible(problem.rows.width, lambda: slackened(problem, _solve(problem, start)))


def slackened(problem: Problem, estimate: Estimate) -> Estimate:
    """Collinear columns that only inequalities kept are redundant, if the fit without those obeys them."""
    factor, limiting = estimate.factor, [one for one in problem.constraints if not one.equal]
    if not limiting or problem.penalised or factor is None or factor.rank == factor.kept.sum():
        return estimate
    free = _solve(replace(problem, constraints=tuple(one for one in problem.constraints if one.equal)), None)
    matrix, limits = as_matrix(limiting, problem.rows.width)
    return free if (matrix @ problem.rows.basis.user_coef(free.coef) < limits).all() else estimate


def _solve(problem: Problem, start: Estimate | None) -> Estimate:
    if problem.solver == "auto":
        loss, absorbed = problem.loss, problem.rows.basis.design.absorbed and not problem.regularised
        return _resolved(problem, loss.solve_absorbed(problem) if absorbed else loss.solve(problem, start))
    if problem.solver != "cvxpy":
        return problem.loss.descend(problem)
    from phifit.solvers.cvxpy import solve_convex

    return solve_convex(problem)


def _resolved(problem: Problem, estimate: Estimate) -> Estimate:
    """A robust scale may be lost in the rounding of a wild value that a column of its own fits."""
    if problem.loss.bounded_score and estimate.scale is not None and (factor := estimate.factor):
        # No row's fit exceeds this, so most fits need no sweep.
        norms = np.sqrt(
            factor.gram.diagonal()[:-1] * (problem.rows.totals.n / problem.rows.totals.total_weight)
        )
        if norms.size and norms @ np.abs(estimate.coef) > DROWNING * estimate.scale:
            check_fit_size(problem.rows, estimate.coef)
    return estimate
