"""The coefficients of a penalised fit along a range of strengths."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Problem
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.choose import solve
from phifit.solvers.least_squares.penalised import (
    is_faint,
    moments_of,
    optimality_gap,
    solve_penalised,
    squares_of,
)
from phifit.solvers.least_squares.plain import FAILED_GAP
from phifit.solvers.regularise import Moments, regulariser_of
from phifit.tuning.strengths import Grid, refit_grid, squares_grid


@dataclass(frozen=True, eq=False)
class Path:
    """`coef` is strengths × coefficients, in the user's units. `strength` is the fit's own."""

    strengths: Floats
    coef: Floats
    names: tuple[str, ...]
    strength: float


def penalty_path(problem: Problem, strengths: Sequence[float] | Floats | None = None) -> Path:
    """The optimum at each of `strengths`; by default, from an empty model to one that is hardly shrunk."""
    if problem.penalty is None:
        raise OptionError("This fit has no penalty, so it has no path. Fit with penalty=Lasso(), say.")
    own, problem = float(problem.penalty.strength), replace(problem, solver="auto")
    rows, given = problem.rows, None if strengths is None else _checked(strengths)
    if problem.loss.family == "l2":
        squares = squares_of(rows)
        moments = moments_of(rows, squares)
        values = _covering(squares_grid(problem, squares, moments), own) if given is None else given
    else:
        values = _covering(refit_grid(problem, Moments.of(rows, None)), own) if given is None else given
    order = np.argsort(-values, kind="stable")
    working = np.empty((values.size, rows.width))
    if problem.loss.family == "l2":
        working[order] = _squares_path(problem, squares, moments, values[order])
    else:
        working[order] = list(refit_path(problem, [_at(problem, value).penalty for value in values[order]]))
    return Path(values, _in_user_units(rows.basis, working), rows.basis.design.names, own)


def refit_path(problem: Problem, penalties: Iterable[Penalty | None]) -> Iterator[Floats]:
    """The working coefficients under each penalty, by a fit for each."""
    for penalty in penalties:
        yield solve(replace(problem, penalty=penalty)).coef


def _at(problem: Problem, strength: float) -> Problem:
    assert problem.penalty is not None
    return replace(problem, penalty=replace(problem.penalty, strength=float(strength)))


def _squares_path(problem: Problem, squares: Any, moments: Moments, strengths: Floats) -> Floats:
    """A point that fails the check of optimality is fitted again, with all the care of a single fit."""
    regulariser = regulariser_of(_at(problem, 1.0), None, moments)
    path = squares.path(regulariser, strengths)[0]
    for coef, gradient, strength in zip(path, squares.gradients(path), strengths, strict=True):
        here = regulariser.times(strength)
        if is_faint(squares, here, coef) or not optimality_gap(squares, here, coef, gradient) < FAILED_GAP:
            coef[:] = solve_penalised(_at(problem, strength), squares).coef
    return path


def _in_user_units(basis: WorkingBasis, working: Floats) -> Floats:
    return np.array([basis.user_coef(coef) for coef in working])


def _covering(grid: Grid, own: float) -> Floats:
    top, bottom = grid.multiples[[0, -1]]
    return np.geomspace(max(top, own), min(bottom, own or bottom), grid.multiples.size)


def _checked(strengths: Any) -> Floats:
    try:
        values = np.atleast_1d(np.array(strengths, float))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise OptionError(f"The strengths are {strengths!r}. Give a list of finite numbers from 0 up.")
    return values
