"""The front of the quantile solver: one level or many that share their work, and what counts as a tie."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.errors import SolverError
from phifit.interrupts import interruptible
from phifit.linalg.factorisation import GramFactorisation
from phifit.notes import Note
from phifit.objective.estimate import Estimate, Solution
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.certificate import mean_sizes
from phifit.solvers.quantile.heavy import with_weights_capped
from phifit.solvers.quantile.reduced import PERTURBATION, TIE, CertifiedFit, QuantileProblem
from phifit.solvers.quantile.search import QuantileSearch
from phifit.solvers.quantile.starts import posed
from phifit.solvers.quantile.unique import is_unique
from phifit.solvers.quantile.vertex import VertexSolver

NOT_UNIQUE = Note(
    "not_unique", "The optimum is not unique: other coefficients reach exactly the same objective."
)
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
    solve = partial(_levels, factor, levels, guesses or {}, check_unique)
    return interruptible(rows.width, lambda: with_weights_capped(solve, rows, factor, seed))


def tie_width(rows: Rows, factor: GramFactorisation, coef: Floats) -> float:
    """The width within which a residual of this fit is zero but for rounding."""
    total_weight = rows.totals.total_weight
    # y was rounded before it was shifted; and a coefficient that should be zero may be eps² of y.
    width = PERTURBATION * float(mean_sizes(factor, total_weight) @ np.abs(coef))
    size = sqrt(factor.gram[-1, -1] / total_weight)
    if EPS**2 * size > width:
        # It matters here, so the size must be one that a few wild values cannot set.
        size = typical_size(np.array(rows.sweep(_typical_y)))
    shift = abs(rows.basis.response_shift[0])
    if (origin := rows.basis.design.origin) is not None:
        # An equation's coefficients are a step of next to nothing. Its rounding is that of the curve.
        shift += float(mean_sizes(factor, total_weight) @ np.abs(origin / rows.basis.scale))
        shift += typical_size(np.array(rows.sweep(_typical_offset)))
    return float(TIE * (width + EPS * (shift + EPS * size)))


def _typical_offset(block: Block) -> list[float]:
    return [] if block.offset is None else [typical_size(block.offset)]


def _typical_y(block: Block) -> list[float]:
    return [typical_size(block.residuals(np.zeros(block.width)))]


def _levels(
    factor: GramFactorisation,
    levels: Sequence[float],
    guesses: Mapping[float, Floats],
    check_unique: bool,
    search: QuantileSearch,
) -> list[Estimate]:
    solver = VertexSolver(search.factor, search.total_weight, search.pilot.matrix.sparse is not None)
    known = {tau: _without_redundant(coef, search.factor) for tau, coef in guesses.items()}
    # Capped weights can reveal columns that the true ones hid. Only then is their factor the one to report.
    alike = search.factor is factor or (search.factor.kept == factor.kept).all()
    finish = partial(_estimate, search, factor if alike else search.factor, check_unique)
    found: dict[float, Estimate] = {}
    for wave in _waves(sorted(set(levels)), search.together):
        problems = [posed(tau, solver, known, search) for tau in wave]
        for tau, estimate in zip(wave, search.run(problems, finish), strict=True):
            if search.check.is_close(tau, estimate.objective, estimate.coef):
                with suppress(SolverError):
                    (finer,) = search.finer().run([QuantileProblem(tau, solver, estimate.coef)], finish)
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


def _estimate(
    search: QuantileSearch, factor: GramFactorisation, check_unique: bool, fit: CertifiedFit
) -> Estimate:
    unique = is_unique(search.rows, fit) if check_unique else None
    method = "simplex" if search.whole else "simplex on the rows near the fit"
    solution, vertex = Solution(method, fit.iterations, fit.gap, unique=unique), fit.proof.vertex
    low = vertex.low if vertex and (fit.proof.coef == fit.coef).all() else None
    notes = (NOT_UNIQUE,) if unique is False else ()
    return Estimate(fit.coef, fit.loss, None, solution, factor, low, notes, float(factor.rank))
