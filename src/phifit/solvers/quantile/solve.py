"""The fronts of the quantile solver: one level, or many that share their work."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.linalg.factor import Factor
from phifit.linalg.rows import Rows
from phifit.solvers.estimate import Estimate, Problem, Solution
from phifit.solvers.least_squares import factorise
from phifit.solvers.quantile.search import Goal, Optimum, Search
from phifit.solvers.quantile.unique import is_unique
from phifit.solvers.quantile.vertex import VertexSolver

NOT_UNIQUE = "The optimum is not unique: other coefficients reach exactly the same objective."


def solve_quantile(
    problem: Problem, start: Floats | None = None, *, factor: Factor | None = None
) -> Estimate:
    """The optimum of an L1 or quantile loss. `start` is a guess, and `factor` the rows' own, if known."""
    loss: Any = problem.loss
    factor = factor or factorise(problem.rows)
    (estimate,) = solve_levels(
        problem.rows, factor, [loss.tau], problem.seed, None if start is None else [start]
    )
    return replace(estimate, objective=loss.multiplier * estimate.objective)


def solve_levels(
    rows: Rows, factor: Factor, levels: Sequence[float], seed: int = 0, starts: Sequence[Floats] | None = None
) -> list[Estimate]:
    """The optimum of the check loss at each level."""
    search = Search(rows, factor, seed)
    solver = VertexSolver(factor, search.mass, search.pilot.phi.sparse is not None)
    guesses = [None] * len(levels) if starts is None else [_without_redundant(s, factor) for s in starts]
    goals = [Goal(tau, solver, start) for tau, start in zip(levels, guesses, strict=True)]
    return search.run(goals, partial(_estimate, search))


def _without_redundant(coef: Floats, factor: Factor) -> Floats:
    """The same fit with zeros for the redundant columns."""
    return coef - factor.null @ coef[~factor.kept] if factor.null.size else coef


def _estimate(search: Search, optimum: Optimum) -> Estimate:
    unique = is_unique(search.rows, optimum)
    method = "simplex" if search.whole else "simplex on the rows near the fit"
    solution = Solution(method, optimum.iterations, optimum.gap, unique=unique)
    proof = optimum.proof
    low = proof.detail.low if proof.detail and np.array_equal(proof.coef, optimum.coef) else None
    notes = (NOT_UNIQUE,) if unique is False else ()
    return Estimate(optimum.coef, optimum.loss, None, solution, search.factor, low, notes)
