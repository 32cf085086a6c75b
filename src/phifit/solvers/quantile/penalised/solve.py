"""The front of the solver: by rows, or by columns where those are the more numerous."""

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.linalg.moments import Moments
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.least_squares.wide import is_wide
from phifit.solvers.qp.active_set import FEASIBLE
from phifit.solvers.quantile.certificate import mean_sizes
from phifit.solvers.quantile.penalised.columns import ByColumns
from phifit.solvers.quantile.penalised.rows import by_rows
from phifit.solvers.quantile.penalised.ties import with_ties_decided
from phifit.solvers.quantile.reduced import CertifiedFit
from phifit.solvers.quantile.solve import NOT_UNIQUE
from phifit.solvers.regularise import regulariser_of


def solve_penalised_quantile(
    problem: Problem, tau: float, multiplier: float, start: Estimate | None
) -> Estimate:
    """The optimum of `multiplier` times the check loss. With a penalty, that is taken as a mean."""
    rows, seed, warm = problem.rows, problem.seed, None if start is None else start.coef
    if problem.penalised and is_wide(rows) and rows.totals.size < rows.width:
        factor, moments = None, Moments.of(rows)
        regulariser = regulariser_of(problem, factor, moments)
        sample, norms = rows.gather(sparse=True), np.sqrt(moments.squares)

        def solve(regulariser: Regulariser, start: Floats | None) -> CertifiedFit:
            return ByColumns(sample, norms, regulariser, tau, seed).solve(start)

    else:
        factor = whole = factorise(rows)
        regulariser, norms = regulariser_of(problem, factor), mean_sizes(factor, rows.totals.total_weight)

        def solve(regulariser: Regulariser, start: Floats | None) -> CertifiedFit:
            return by_rows(rows, whole, regulariser, tau, seed, start)

    fit = solve(scaled := regulariser.times(1 / multiplier), warm)
    fit, notes = with_ties_decided(solve, rows, scaled, norms, fit)
    if not regulariser.excess(fit.coef) < FEASIBLE:
        raise SolverError(
            "not_optimal", "The fit could not be proved optimal under its penalty and constraints."
        )
    objective, unique = multiplier * fit.loss, fit.proof.unique
    if problem.penalised:
        objective = objective / rows.totals.total_weight + regulariser.value(fit.coef)
    solution = Solution("simplex or interior point", fit.iterations, fit.gap, unique=unique)
    factor, notes = regulariser.reported(factor), notes or (() if unique else (NOT_UNIQUE,))
    return Estimate(fit.coef, objective, None, solution, factor, notes=notes, df=fit.proof.df)
