"""The front of the solver: by rows, or by columns where those are the more numerous."""

from typing import cast

from phifit.errors import SolverError
from phifit.objective.losses import Quantile
from phifit.solvers.estimate import Estimate, Problem, Solution
from phifit.solvers.least_squares import factorise
from phifit.solvers.penalised.active_set import FEASIBLE
from phifit.solvers.penalised.regularise import regulariser_of
from phifit.solvers.penalised.wide import Wide, is_wide
from phifit.solvers.piecewise.columns import by_columns
from phifit.solvers.piecewise.rows import by_rows
from phifit.solvers.quantile.solve import NOT_UNIQUE


def solve_piecewise(problem: Problem) -> Estimate:
    """The optimum. With a penalty, the objective is the mean loss plus the penalty."""
    rows, loss = problem.rows, cast(Quantile, problem.loss)
    if problem.penalty is not None and is_wide(rows) and rows.census.size < rows.width:
        wide, factor = Wide.of(rows), None
        regulariser = regulariser_of(problem, factor, wide.moments())
        found = by_columns(wide, regulariser.times(1 / loss.multiplier), loss.tau, problem.seed)
    else:
        factor = factorise(rows)
        regulariser = regulariser_of(problem, factor)
        found = by_rows(rows, factor, regulariser.times(1 / loss.multiplier), loss.tau, problem.seed)
    if not regulariser.excess(found.coef) < FEASIBLE:
        raise SolverError("The fit could not be proved optimal under its penalty and constraints.")
    objective = loss.multiplier * found.loss
    if problem.penalty is not None:
        objective = objective / rows.census.mass + regulariser.value(found.coef)
    solution = Solution("simplex or interior point", found.iterations, found.gap, unique=found.unique)
    notes = () if found.unique else (NOT_UNIQUE,)
    return Estimate(found.coef, objective, None, solution, regulariser.reported(factor), notes=notes)
