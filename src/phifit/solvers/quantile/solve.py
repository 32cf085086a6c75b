"""The fronts of the quantile solver: one level, or many that share their work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.interrupts import interruptible
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.estimate import Estimate, Solution
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.heavy import Lightened
from phifit.solvers.quantile.reduced import Optimum, QuantileProblem
from phifit.solvers.quantile.search import Search
from phifit.solvers.quantile.starts import start_for
from phifit.solvers.quantile.unique import is_unique
from phifit.solvers.quantile.vertex import VertexSolver

NOT_UNIQUE = "The optimum is not unique: other coefficients reach exactly the same objective."
#: Each wave of levels is this many times as dense as the one before, from which it takes its starts.
REFINEMENT = 4


def solve_quantile(rows: Rows, tau: float, seed: int = 0, start: Floats | None = None) -> Estimate:
    """The optimum of the check loss. `start` is a guess."""
    return solve_levels(rows, factorise(rows), [tau], seed, {} if start is None else {tau: start})[0]


def solve_levels(
    rows: Rows,
    factor: GramFactorisation,
    levels: Sequence[float],
    seed: int = 0,
    guesses: Mapping[float, Floats] | None = None,
    *,
    check_unique: bool = True,
) -> list[Estimate]:
    """The optimum of the check loss at each level. `guesses` are working coefficients at any levels."""
    return interruptible(rows.width, lambda: _optima(rows, factor, levels, seed, guesses or {}, check_unique))


def _optima(
    rows: Rows,
    factor: GramFactorisation,
    levels: Sequence[float],
    seed: int,
    guesses: Mapping[float, Floats],
    check_unique: bool,
) -> list[Estimate]:
    search = Search(rows, factor, seed)
    if light := Lightened.of(search):
        lighter = Search(light.rows, factorise(light.rows), seed)
        estimates = _levels(lighter, levels, guesses, check_unique)
        if all(light.holds(estimate.coef) for estimate in estimates):
            alike = (lighter.factor.kept == factor.kept).all()
            return [replace(estimate, factor=factor) for estimate in estimates] if alike else estimates
    return _levels(search, levels, guesses, check_unique)


def _levels(
    search: Search, levels: Sequence[float], guesses: Mapping[float, Floats], check_unique: bool
) -> list[Estimate]:
    solver = VertexSolver(search.factor, search.total_weight, search.pilot.phi.sparse is not None)
    known = {tau: _without_redundant(coef, search.factor) for tau, coef in guesses.items()}
    found: dict[float, Estimate] = {}
    for wave in _waves(sorted(set(levels)), search.together):
        goals = [QuantileProblem(tau, solver, start_for(tau, known, search)) for tau in wave]
        finish = partial(_estimate, search, check_unique)
        for goal, estimate in zip(goals, search.run(goals, finish), strict=True):
            if search.judge.is_close(tau := goal.tau, estimate.objective, estimate.coef):
                with suppress(SolverError):
                    (finer,) = search.finer().run([goal._replace(start=estimate.coef)], finish)
                    estimate = finer if finer.objective <= estimate.objective else estimate
            found[tau], known[tau] = estimate, estimate.coef
    return [found[tau] for tau in levels]


def _waves(levels: list[float], most: int) -> Iterator[list[float]]:
    """The levels from coarse to fine, beginning with both ends, at most `most` at a time."""
    done: set[float] = set()
    stride = 1
    while len(levels) > stride * 2 * REFINEMENT:
        stride *= REFINEMENT
    while stride:
        wave = sorted({*levels[::stride], *levels[-1:]} - done)
        yield from (wave[first : first + most] for first in range(0, len(wave), most))
        done.update(wave)
        stride //= REFINEMENT


def _without_redundant(coef: Floats, factor: GramFactorisation) -> Floats:
    """The same fit with zeros for the redundant columns."""
    return coef - factor.null @ coef[~factor.kept] if factor.null.size else coef


def _estimate(search: Search, check_unique: bool, optimum: Optimum) -> Estimate:
    unique = is_unique(search.rows, optimum) if check_unique else None
    method = "simplex" if search.whole else "simplex on the rows near the fit"
    solution = Solution(method, optimum.iterations, optimum.gap, unique=unique)
    proof = optimum.proof
    low = proof.detail.low if proof.detail and (proof.coef == optimum.coef).all() else None
    notes = (NOT_UNIQUE,) if unique is False else ()
    return Estimate(optimum.coef, optimum.loss, None, solution, search.factor, low, notes)
