"""The front of the solver: by rows, or by columns where those are the more numerous."""

from phifit.errors import SolverError
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.least_squares.wide import Wide, is_wide
from phifit.solvers.qp.active_set import FEASIBLE
from phifit.solvers.quantile.penalised.columns import by_columns
from phifit.solvers.quantile.penalised.rows import by_rows
from phifit.solvers.quantile.solve import NOT_UNIQUE
from phifit.solvers.regularise import regulariser_of


def solve_penalised_quantile(
    problem: Problem, tau: float, multiplier: float, start: Estimate | None
) -> Estimate:
    """The optimum of `multiplier` times the check loss. With a penalty, that is taken as a mean."""
    rows = problem.rows
    if problem.penalty is not None and is_wide(rows) and rows.totals.size < rows.width:
        wide, factor = Wide.of(rows), None
        regulariser = regulariser_of(problem, factor, wide.moments())
        found = by_columns(wide, regulariser.times(1 / multiplier), tau, problem.seed)
    else:
        factor = factorise(rows)
        regulariser = regulariser_of(problem, factor)
        found = by_rows(rows, factor, regulariser.times(1 / multiplier), tau, problem.seed)
    if not regulariser.excess(found.coef) < FEASIBLE:
        raise SolverError("The fit could not be proved optimal under its penalty and constraints.")
    objective = multiplier * found.loss
    if problem.penalty is not None:
        objective = objective / rows.totals.total_weight + regulariser.value(found.coef)
    solution = Solution("simplex or interior point", found.iterations, found.gap, unique=found.unique)
    notes = () if found.unique else (NOT_UNIQUE,)
    return Estimate(found.coef, objective, None, solution, regulariser.reported(factor), notes=notes)
