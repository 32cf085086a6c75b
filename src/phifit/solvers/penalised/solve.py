"""Least squares with a penalty or constraints: minimise Σ w·r² / (2 Σ w) + penalty.

One sweep gives the Gram matrix, on which an active-set method is exact. What follows depends on the
condition of the coefficients that it left free, as for plain least squares: nothing; one Newton step from
the data's own residuals; or a double-double sweep and the active-set method on its root.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.linalg.block import Block
from phifit.linalg.factor import Factor, cholesky
from phifit.linalg.rows import Rows
from phifit.objective.regulariser import Regulariser
from phifit.solvers.estimate import Estimate, Problem, Solution
from phifit.solvers.least_squares import CANCELLATION, FAILED_GAP, ONE_SWEEP_CONDITION, REFINABLE_CONDITION
from phifit.solvers.penalised.active_set import FEASIBLE, solve_active_set
from phifit.solvers.penalised.faces import Face
from phifit.solvers.penalised.quadratic import kkt_residual, solve_quadratic
from phifit.solvers.penalised.regularise import Moments, regulariser_of
from phifit.solvers.penalised.squares import Gram, Squares, exact_root
from phifit.solvers.penalised.wide import Wide, is_wide

_ONCE = np.ones(1)
_NOT_UNIQUE = (
    "The optimum is not unique: collinear columns can share their effect in other ways with the same fitted "
    "values. A ridge or an elastic net decides among them."
)


class Shrinkage(NamedTuple):
    """The effective degrees of freedom, with the intercept's, and the weighted residual sum of squares."""

    df: float
    rss: float


class _Optimum(NamedTuple):
    regulariser: Regulariser
    factor: Factor | None
    coef: Floats
    shrinkage: Shrinkage
    method: str
    steps: int
    unique: bool | None = True


def squares_of(rows: Rows) -> Gram | Wide:
    """The rows' sum of squares, by one sweep."""
    return Wide.of(rows) if is_wide(rows) else Gram.of(rows)


def moments_of(rows: Rows, squares: Gram | Wide) -> Moments:
    return squares.moments() if isinstance(squares, Wide) else Moments.of(rows, squares.matrix)


def solve_penalised(problem: Problem, squares: Gram | Wide | None = None) -> Estimate:
    """The optimum. `squares` saves the sweep where the caller has made it."""
    rows = problem.rows
    squares = squares or squares_of(rows)
    moments = None if problem.penalty is None else moments_of(rows, squares)
    # Without a penalty the factor serves standard errors and diagnostics as well.
    factor = cholesky(squares.matrix, rows.basis) if moments is None and isinstance(squares, Gram) else None
    regulariser = regulariser_of(problem, factor, moments)
    if isinstance(squares, Wide) and (method := squares.ridge_method(regulariser)):
        coef, df = squares.ridge(regulariser)
        optimum = _Optimum(
            regulariser, None, coef, Shrinkage(df, float(squares.rss(coef[None])[0])), method, 0
        )
    else:
        optimum = _by_active_set(problem, squares, regulariser, factor, moments)
    return _checked(problem, squares, optimum)


def optimality_gap(squares: Squares, regulariser: Regulariser, coef: Floats, gradient: Floats) -> float:
    """The worst breach of a constraint or of the optimality conditions, relative to y and the fit."""
    residual = kkt_residual(regulariser, coef, gradient, squares.norms[:-1])
    return max(float(np.abs(residual).max()) / _size(squares, coef), regulariser.excess(coef))


def _size(squares: Squares, coef: Floats) -> float:
    return float(squares.norms[-1] + squares.norms[:-1] @ np.abs(coef)) or 1.0


def _face(squares: Squares, regulariser: Regulariser, coef: Floats) -> Face:
    return Face.of(
        regulariser, coef, squares.gradients(coef[None])[0], squares.norms[:-1], _size(squares, coef)
    )


def _by_active_set(
    problem: Problem,
    squares: Gram | Wide,
    regulariser: Regulariser,
    factor: Factor | None,
    moments: Moments | None,
) -> _Optimum:
    (coef,), steps = squares.path(regulariser, _ONCE)
    face = _face(squares, regulariser, coef)
    too_many_ties = isinstance(squares, Wide) and np.count_nonzero(face.l2 == 0) > 2 * squares.y.size
    condition, df = (np.inf, 0.0) if too_many_ties else face.condition(squares.hessian(face.columns))
    if condition > REFINABLE_CONDITION:
        if isinstance(squares, Wide):
            return _on_rows(squares, regulariser, face, coef, steps)
        return _on_exact_root(problem, squares, moments, coef, steps)
    rss = float(squares.rss(coef[None])[0])
    parts = squares.mass * (squares.norms[-1] ** 2 + np.square(squares.norms[:-1]) @ np.square(coef))
    if condition <= ONE_SWEEP_CONDITION and (isinstance(squares, Wide) or parts <= CANCELLATION * rss):
        return _Optimum(regulariser, factor, coef, Shrinkage(df, rss), "active set", steps)
    coef, rss = _refined(problem.rows, squares, regulariser, face, coef)
    return _Optimum(regulariser, factor, coef, Shrinkage(df, rss), "active set with refinement", steps + 1)


def _refined(
    rows: Rows, squares: Squares, regulariser: Regulariser, face: Face, coef: Floats
) -> tuple[Floats, float]:
    """One Newton step on the face, with the gradient and the sum of squares taken from the data."""
    at = np.union1d(face.columns, np.flatnonzero(coef))
    pull, rss = rows.sweep(partial(data_pull, coef))
    hessian, pull, better = squares.hessian(at), pull[at] / squares.mass, coef.copy()
    if at.size:
        better[at] = solve_quadratic(hessian, hessian @ coef[at] + pull, regulariser.on(at), coef[at])
    step = (better - coef)[at]
    return better, max(float(rss + squares.mass * step @ (hessian @ step - 2 * pull)), 0.0)


def data_pull(coef: Floats, block: Block) -> tuple[Floats, float]:
    """Φᵀ·W·r and rᵀ·W·r."""
    return block.pull(block.residuals(coef))


def _on_exact_root(
    problem: Problem, squares: Gram, moments: Moments | None, start: Floats, steps: int
) -> _Optimum:
    whole, factor = exact_root(problem.rows)
    regulariser = regulariser_of(problem, factor, moments)
    root, target = whole[:, :-1] / np.sqrt(squares.mass), whole[:, -1] / np.sqrt(squares.mass)
    start = start if regulariser.excess(start) <= FEASIBLE else regulariser.feasible
    coef, more = solve_active_set(root[:-1], target[:-1], regulariser, start)
    face = _face(squares, regulariser, coef)
    rss = float(squares.mass * np.square(root @ coef - target).sum())
    shrinkage, unique = (
        Shrinkage(face.freedom(root[:, face.columns]), rss),
        face.is_unique(root[:, face.columns]),
    )
    return _Optimum(regulariser, factor, coef, shrinkage, "active set, double-double", steps + more, unique)


def _on_rows(squares: Wide, regulariser: Regulariser, face: Face, coef: Floats, steps: int) -> _Optimum:
    at, coef = np.union1d(face.columns, np.flatnonzero(coef)), coef.copy()
    coef[at], more = solve_active_set(
        squares.root(at), squares.y / np.sqrt(squares.mass), regulariser.on(at), coef[at]
    )
    face = _face(squares, regulariser, coef)
    root = squares.root(face.columns)
    shrinkage = Shrinkage(face.freedom(root), float(squares.rss(coef[None])[0]))
    return _Optimum(regulariser, None, coef, shrinkage, "active set", steps + more, face.is_unique(root))


def _checked(problem: Problem, squares: Squares, optimum: _Optimum) -> Estimate:
    regulariser, factor, coef, shrinkage, method, steps, unique = optimum
    gap = optimality_gap(squares, regulariser, coef, squares.gradients(coef[None])[0])
    if not gap < FAILED_GAP:
        raise SolverError(
            f"Penalised or constrained least squares missed its optimum by a relative {gap:.1e}. "
            "Remove nearly collinear columns, or add a small Ridge."
        )
    solution = Solution(method, steps, gap, unique=unique)
    return squares_estimate(problem, regulariser, factor, coef, shrinkage.rss, shrinkage.df, solution)


def squares_estimate(
    problem: Problem,
    regulariser: Regulariser,
    factor: Factor | None,
    coef: Floats,
    rss: float,
    df: float,
    solution: Solution,
) -> Estimate:
    """The estimate at `coef`, which leaves the sum of squares `rss` with `df` degrees of freedom used."""
    census = problem.rows.census
    objective = rss if problem.penalty is None else rss / (2 * census.mass) + regulariser.value(coef)
    scale = float(np.sqrt(rss / (census.n - df))) if census.n - df > FAILED_GAP else np.nan
    notes = (_NOT_UNIQUE,) if solution.unique is False else ()
    return Estimate(
        coef, objective, scale, solution, regulariser.reported(factor), None, notes, Shrinkage(df, rss)
    )
