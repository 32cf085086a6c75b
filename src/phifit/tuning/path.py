"""The coefficients of a penalised fit along a range of strengths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.notes import Option
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Problem
from phifit.solvers.choose import solve
from phifit.solvers.least_squares.penalised import (
    is_faint,
    moments_of,
    optimality_gap,
    solve_penalised,
    squares_of,
)
from phifit.solvers.least_squares.plain import FAILED_GAP
from phifit.solvers.least_squares.squares import Gram
from phifit.solvers.least_squares.wide import Wide
from phifit.solvers.regularise import regulariser_of
from phifit.tuning.strengths import Grid, refit_grid, squares_grid, unit_penalty


@dataclass(frozen=True, eq=False)
class Path:
    """`coef` is strengths × coefficients, in the user's units. `strength` is the fit's own."""

    strengths: Floats
    coef: Floats
    names: tuple[str, ...]
    strength: float


def required(penalty: Penalty | None) -> Penalty:
    """The penalty, without which there is no path."""
    if penalty is None:
        raise OptionError(
            "no_penalty",
            "This fit has no penalty, so it has no path. Fit with ",
            Option("penalty", "lasso", "penalty=Lasso()"),
            ", say.",
        )
    return penalty


def penalty_path(problem: Problem, strengths: Sequence[float] | Floats | None = None) -> Path:
    """The optimum at each of `strengths`; by default, from an empty model to one that is hardly shrunk."""
    own, problem = float(required(problem.penalty).strength), replace(problem, solver="auto")
    rows, squares = problem.rows, squares_of(problem.rows) if problem.loss.quadratic else None
    if strengths is None:
        grid = (
            refit_grid(problem)
            if squares is None
            else squares_grid(problem, squares, moments_of(rows, squares))
        )
        top, bottom = grid.multiples[[0, -1]]
        strengths = np.geomspace(max(top, own), min(bottom, own or bottom), grid.multiples.size)
    values = _checked(strengths)
    order, coef = np.argsort(-values, kind="stable"), np.empty((values.size, rows.width))
    grid = Grid(unit_penalty(problem, 1.0), values[order])
    path = refit_path(problem, grid) if squares is None else _squares_path(problem, squares, grid)
    coef[order] = [rows.basis.user_coef(working) for working in path]
    return Path(values, coef, rows.basis.design.names, own)


def refit_path(problem: Problem, grid: Grid) -> Iterator[Floats]:
    """The working coefficients at each strength, by a fit that starts from the one before."""
    estimate, ends = None, problem.loss.convex and not problem.blocks
    for multiple in grid.multiples.tolist():
        # The least penalty among the fits through every row is the optimum at any weaker strength too.
        if not (ends and estimate and estimate.exact and not estimate.exact.off):
            estimate = solve(replace(problem, penalty=grid.at(multiple)), estimate)
        yield estimate.coef


def _squares_path(problem: Problem, squares: Gram | Wide, grid: Grid) -> Iterator[Floats]:
    """A point that fails the check of optimality is fitted again, with all the care of a single fit."""
    regulariser = regulariser_of(
        replace(problem, penalty=grid.penalty), None, moments_of(problem.rows, squares)
    )
    path = squares.path(regulariser, grid.multiples)[0]
    for coef, gradient, strength in zip(path, squares.gradients(path), grid.multiples.tolist(), strict=True):
        here = regulariser.at_strength(strength)
        if is_faint(squares, here, coef) or not optimality_gap(squares, here, coef, gradient) < FAILED_GAP:
            coef = solve_penalised(replace(problem, penalty=grid.at(strength)), squares).coef
        yield coef


def _checked(strengths: Sequence[float] | Floats) -> Floats:
    try:
        values = np.atleast_1d(np.array(strengths, float))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise OptionError(
            "bad_option", f"The strengths are {strengths!r}. Give a list of finite numbers from 0 up."
        )
    return values
