"""Any convex loss, with its penalty and constraints, as a CVXPY program.

The program is posed in whitened coefficients and in units of a typical residual, since a conic solver's
tolerances are absolute. Its answer is then held to the native solver's standard, on the original data.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError, SolverError
from phifit.notes import Note, Option
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import NATIVE, ConicRows, Problem
from phifit.solvers.least_squares.plain import FAILED_GAP, factorise
from phifit.solvers.least_squares.wide import is_wide
from phifit.solvers.qp.active_set import FEASIBLE
from phifit.solvers.regularise import regulariser_of

#: Rows × columns that CVXPY is given. At this size it takes minutes and some gigabytes.
MAX_CELLS = 5_000_000
#: The program also holds dense squares with a side of this many columns.
MAX_WIDTH = 5000
_TOLERANCES = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-13)
#: The relative excess of the objective past which CVXPY has failed, and not merely stopped a little early.
_FAILED = 1e-6
#: An interior point stays about this far, relatively, from the zeros and bounds that it tends to.
_INTERIOR = 1e-8
#: A mean residual this many times the size of the fit is all outliers.
_DOMINATED = 100.0
_CVXPY = Option("solver", "cvxpy")
_USE_NATIVE = Note("", " Use ", NATIVE, ".")
_REPLACED = Note(
    "native_optimum",
    "CVXPY stopped just short of the least objective, so this is the native solver's optimum.",
)


class _Program:
    """The coefficients are origin + steps·u, and the residuals are measured in `unit`."""

    def __init__(self, problem: Problem) -> None:
        rows, totals = problem.rows, problem.rows.totals
        factor = None if is_wide(rows) else factorise(rows)
        self.problem, self.sample = problem, (sample := rows.gather())
        self.regulariser = regulariser = regulariser_of(problem, factor)
        # The mean loss does not depend on the weights' unit, so they are made to average one.
        self.mean_weight, total_weight = totals.total_weight / totals.n, sample.weights * sample.counts
        self.weights, self.shares = sample.weights / self.mean_weight, sample.counts / totals.n
        # From its own optimum, least squares would leave CVXPY nothing to do.
        plain = not problem.loss.quadratic and not problem.regularised
        self.origin = factor.coef[0] if factor and plain else regulariser.feasible
        typical = np.average(np.abs(sample.y - sample.phi @ self.origin), weights=total_weight)
        self.unit = max(typical, 1e-6 * np.abs(sample.y).mean()) or 1.0
        self.objective_unit = float(self.unit**problem.loss.degree)
        # Whitening would make a penalty's corners ill-conditioned, so with one the columns are only scaled.
        if factor and not problem.penalised and (factor.kept == regulariser.kept).all():
            self.steps = self.unit * np.sqrt(total_weight.sum()) * factor.whiten
        else:
            norms = np.sqrt(total_weight @ np.square(sample.phi) / total_weight.sum())
            self.steps = np.diag(self.unit / np.where(norms > 0, norms, 1.0))[:, regulariser.kept]


def solve_convex(problem: Problem) -> Estimate:
    """CVXPY's optimum if it passes the check. One that only just misses is replaced, and a note says so."""
    rows = problem.rows
    size = rows.totals.size if rows.source.size is None else rows.source.size
    if size * rows.width > MAX_CELLS or rows.width > MAX_WIDTH:
        limit = f"its limit is {MAX_CELLS:,} values in {MAX_WIDTH:,} columns"
        held = f" holds all of Φ, here {size:,} × {rows.width:,} values, and {limit}."
        raise OptionError("too_large", _CVXPY, held, _USE_NATIVE)
    try:
        import cvxpy
    except ImportError:
        needs = " needs CVXPY. Install it with: pip install cvxpy. Or use ", NATIVE
        raise OptionError("missing_package", _CVXPY, *needs, ", which solves the same problems.") from None
    program = _Program(problem)
    coef, iterations = _optimum(cvxpy, program)
    certified = problem.loss.solve(problem)
    best, reached = (_objective(program, one, certified.scale) for one in (certified.coef, coef))
    excess = (reached - best) / (abs(best) + 1e-3 * program.objective_unit)
    if not abs(excess) < _FAILED:
        raise SolverError(
            "not_optimal", f"CVXPY missed the optimum by a relative {abs(excess):.1e}.", _USE_NATIVE
        )
    solution = Solution("CVXPY", iterations, float(abs(excess)), unique=certified.solution.unique)
    if _passes(program, coef, certified, excess):
        return replace(certified, coef=coef, coef_low=None, solution=solution)
    return replace(
        certified, solution=replace(solution, gap=certified.solution.gap), notes=(*certified.notes, _REPLACED)
    )


def _optimum(cp: Any, program: _Program) -> tuple[Floats, int]:
    sample, regulariser, unit, steps = program.sample, program.regulariser, program.unit, program.steps
    if not steps.size:
        return program.origin, 0
    u = cp.Variable(steps.shape[1])
    residuals = (sample.y - sample.phi @ program.origin) / unit - (sample.phi @ steps / unit) @ u
    scale_unit, rank = unit * np.sqrt(program.mean_weight), int(regulariser.kept.sum())
    rows = ConicRows(cp, residuals, program.weights, program.shares, scale_unit, rank)
    goal = program.problem.loss.conic(program.problem, rows)
    if (at := np.flatnonzero(l1 := regulariser.l1 / program.objective_unit)).size:
        goal += cp.norm1(l1[at] * program.origin[at] + (l1[at, None] * steps[at]) @ u)
    if (root := regulariser.quadratic_root() / np.sqrt(program.objective_unit)).size:
        goal += cp.sum_squares(root @ program.origin + (root @ steps) @ u) / 2
    A, c, E, e = regulariser.as_rows()
    constraints = [breach <= 0 for breach in _breaches(A, c, program, u)]
    constraints += [breach == 0 for breach in _breaches(E, e, program, u)]
    posed = cp.Problem(cp.Minimize(goal), constraints)
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")  # The check that follows decides.
        try:
            posed.solve(solver=cp.CLARABEL, **_TOLERANCES)
        except cp.SolverError as error:
            raise SolverError("not_optimal", f"CVXPY failed: {error}", _USE_NATIVE) from error
    if u.value is None:
        raise SolverError(
            "not_optimal", f'CVXPY reports "{posed.status}" for a problem with an optimum. Use ', NATIVE, "."
        )
    coef = program.origin + steps @ u.value
    return regulariser.snapped(coef, _INTERIOR * np.abs(steps).max(axis=1)), int(posed.solver_stats.num_iters)


def _breaches(rows: Floats, limits: Floats, program: _Program, u: Any) -> list[Any]:
    turned = rows @ program.steps
    norms = np.linalg.norm(turned, axis=1)
    at = np.flatnonzero(norms)
    room = (limits - rows @ program.origin)[at] / norms[at]
    return [(turned[at] / norms[at, None]) @ u - room] if at.size else []


def _objective(program: _Program, coef: Floats, scale: float | None) -> float:
    """The mean loss and the penalty, on the original rows."""
    loss, sample = program.problem.loss, program.sample
    residuals = sample.y - sample.phi @ coef
    values = loss.value(residuals, program.weights, (scale or 0.0) / np.sqrt(program.mean_weight))
    return float(program.shares @ values if loss.additive else values.max()) + program.regulariser.value(coef)


def _passes(program: _Program, coef: Floats, certified: Estimate, excess: float) -> bool:
    """Whether the objective meets the certified one; and the coefficients too, where they are unique.

    An objective that is right to twelve digits says only six of the coefficients near a smooth optimum,
    and none if an outlier makes up all of it.
    """
    sample, regulariser = program.sample, program.regulariser
    if not (abs(excess) < FAILED_GAP and regulariser.excess(coef) <= FEASIBLE):
        return False
    norms = np.sqrt(np.square(sample.phi).mean(axis=0))
    size = norms @ np.abs(certified.coef) + np.median(np.abs(sample.y - sample.phi @ certified.coef))
    if certified.solution.unique is False:
        # A very light penalty is too small a part of the objective for that to vouch for it.
        shrunk = regulariser.value(coef) <= (1 + _FAILED) * regulariser.value(certified.coef)
        return bool(shrunk and program.unit <= _DOMINATED * size)
    same_corners = (regulariser.held(coef) == regulariser.held(certified.coef)).all()
    return bool(same_corners and (norms * np.abs(coef - certified.coef)).max() <= FAILED_GAP * size)
