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
from phifit.linalg.factorisation import GramFactorisation, cholesky
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.extreme_weights import ON_ROOT, check_weights
from phifit.solvers.least_squares.plain import (
    CANCELLATION,
    FAILED_GAP,
    ONE_SWEEP_CONDITION,
    REFINABLE_CONDITION,
)
from phifit.solvers.least_squares.rooted import compressed, solve_on_root
from phifit.solvers.least_squares.squares import Gram, Squares, exact_root
from phifit.solvers.least_squares.wide import DUAL, Wide, is_wide
from phifit.solvers.least_squares.wide_ridge import dual_net
from phifit.solvers.qp.active_set import FEASIBLE
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import kkt_residual, penalty_force, solve_quadratic
from phifit.solvers.regularise import Moments, regulariser_of

_ONCE = np.ones(1)
#: A penalty's force over the fit's size: at which a Gram matrix resolves it, and at which it moves no fit.
_RESOLVED, _FAINT = 1e-8, 1e-14
#: A change of a coefficient below this share of the fit's size is the trace of such a penalty.
_UNMOVED = 1e-11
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
    factor: GramFactorisation | None
    coef: Floats
    shrinkage: Shrinkage
    method: str
    steps: int
    unique: bool | None = True
    #: The breach of optimality relative to the penalty, where that may be all that decides.
    gap: float = 0.0


def squares_of(rows: Rows) -> Gram | Wide:
    """The rows' sum of squares, by one sweep."""
    return Wide.of(rows) if is_wide(rows) else Gram.of(rows)


def moments_of(rows: Rows, squares: Gram | Wide) -> Moments:
    return squares.moments() if isinstance(squares, Wide) else Moments.of(rows, squares.matrix)


def solve_penalised(
    problem: Problem, squares: Gram | Wide | None = None, start: Estimate | None = None
) -> Estimate:
    """The optimum. `squares` saves the sweep where the caller has made it."""
    rows = problem.rows
    squares = squares or squares_of(rows)
    moments = None if problem.penalty is None else moments_of(rows, squares)
    # Without a penalty the factor serves standard errors and diagnostics as well.
    factor = cholesky(squares.matrix, rows.basis) if moments is None and isinstance(squares, Gram) else None
    regulariser = regulariser_of(problem, factor, moments)
    if isinstance(squares, Wide):
        return _checked(problem, squares, _on_rows(problem.rows, squares, regulariser))
    return _checked(problem, squares, _on_gram(problem, squares, regulariser, factor, moments))


def least_penalty(root: Floats, regulariser: Regulariser, coef: Floats) -> tuple[Floats, bool | None]:
    """Of the points with the same `root`·b as `coef`, the one of least penalty; and whether it is alone.

    That is least squares on orthonormal rows, with a penalty too faint to move the fit.
    """
    norms = np.linalg.norm(root, axis=0)
    units = np.where(norms > 0, norms, 1.0)
    rows = compressed(root / units, np.zeros(len(root)))[0]
    rows *= units / np.linalg.norm(rows, axis=1)[:, None]
    squares = Wide(rows.T, rows @ coef, np.ones(len(rows)))
    size, force = _size(squares, coef), penalty_force(regulariser, coef, squares.norms[:-1])
    if not force:
        return coef, None
    optimum = _on_rows(None, squares, regulariser.times(_FAINT * size / force))
    _check(optimum.gap)
    unmoved = (squares.norms[:-1] * np.abs(optimum.coef - coef)).max() <= _UNMOVED * size
    clean = regulariser.snapped(optimum.coef, _UNMOVED * size / np.where(norms > 0, squares.norms[:-1], 1.0))
    return coef if unmoved else clean if regulariser.excess(
        clean
    ) <= FEASIBLE else optimum.coef, optimum.unique


def optimality_gap(squares: Squares, regulariser: Regulariser, coef: Floats, gradient: Floats) -> float:
    """The worst breach of a constraint or of the optimality conditions, relative to y and the fit."""
    residual = kkt_residual(regulariser, coef, gradient, squares.norms[:-1])
    return max(float(np.abs(residual).max()) / _size(squares, coef), regulariser.excess(coef))


def is_faint(squares: Squares, regulariser: Regulariser, coef: Floats) -> bool:
    """Whether the penalty is too faint for a Gram matrix to resolve, or for `optimality_gap` to check."""
    return 0 < penalty_force(regulariser, coef, squares.norms[:-1]) < _RESOLVED * _size(squares, coef)


def _size(squares: Squares, coef: Floats) -> float:
    return float(squares.norms[-1] + squares.norms[:-1] @ np.abs(coef)) or 1.0


def _face(squares: Squares, regulariser: Regulariser, coef: Floats) -> Face:
    return Face.of(
        regulariser, coef, squares.gradients(coef[None])[0], squares.norms[:-1], _size(squares, coef)
    )


def _on_gram(
    problem: Problem,
    squares: Gram,
    regulariser: Regulariser,
    factor: GramFactorisation | None,
    moments: Moments | None,
) -> _Optimum:
    (coef,), steps = squares.path(regulariser, _ONCE)
    if optimum := _well_conditioned(problem.rows, squares, regulariser, coef, steps):
        return optimum._replace(factor=factor)
    whole, factor = exact_root(problem.rows)
    check_weights(problem.rows, ON_ROOT, factor)
    regulariser = regulariser_of(problem, factor, moments)
    root, target = whole[:, :-1] / np.sqrt(squares.total_weight), whole[:, -1] / np.sqrt(squares.total_weight)
    found = solve_on_root(root[:-1], target[:-1], regulariser, _resolved(squares, regulariser, coef))
    shrinkage = Shrinkage(found.df, float(squares.total_weight * np.square(root @ found.coef - target).sum()))
    method = "active set, double-double"
    return _Optimum(
        regulariser, factor, found.coef, shrinkage, method, steps + found.steps, found.unique, found.gap
    )


def _on_rows(rows: Rows | None, squares: Wide, regulariser: Regulariser) -> _Optimum:
    """Without the `rows`, nothing is refined by a sweep."""
    if method := squares.ridge_method(regulariser):
        coef, df = squares.ridge(regulariser)
        return _Optimum(regulariser, None, coef, Shrinkage(df, float(squares.rss(coef[None])[0])), method, 0)
    (coef,), steps = squares.path(regulariser, _ONCE)
    if not squares.is_crowded(regulariser, coef):
        if rows and (optimum := _well_conditioned(rows, squares, regulariser, coef, steps)):
            return optimum
        coef = _resolved(squares, regulariser, coef)
    if squares.is_crowded(regulariser, coef):
        coef, df = dual_net(squares.columns, squares.y, squares.total_weight, regulariser, coef)
        return _Optimum(
            regulariser, None, coef, Shrinkage(df, float(squares.rss(coef[None])[0])), DUAL, steps
        )
    at, wanted = np.empty(0, int), np.union1d(_face(squares, regulariser, coef).columns, np.flatnonzero(coef))
    while True:
        at = np.union1d(at, wanted)
        root, target = compressed(squares.root(at), squares.y / np.sqrt(squares.total_weight))
        found = solve_on_root(root, target, regulariser.on(at), coef[at])
        coef[at], steps = found.coef, steps + found.steps
        if np.isin(wanted := _face(squares, regulariser, coef).columns, at).all():
            shrinkage = Shrinkage(found.df, float(squares.rss(coef[None])[0]))
            return _Optimum(regulariser, None, coef, shrinkage, "active set", steps, found.unique, found.gap)


def _resolved(squares: Squares, regulariser: Regulariser, coef: Floats) -> Floats:
    """A start: `coef`, or if a Gram matrix cannot resolve the penalty, the optimum for one that it can."""
    if not is_faint(squares, regulariser, coef):
        return coef.copy()
    lift = _RESOLVED * _size(squares, coef) / penalty_force(regulariser, coef, squares.norms[:-1])
    return squares.path(regulariser.times(lift), _ONCE)[0][0]


def _well_conditioned(
    rows: Rows, squares: Gram | Wide, regulariser: Regulariser, coef: Floats, steps: int
) -> _Optimum | None:
    """The optimum, if the columns that are free or tied leave no direction that float64 finds flat."""
    face = _face(squares, regulariser, coef)
    if isinstance(squares, Wide) and np.count_nonzero((face.l2 == 0) | ~face.free) > 2 * squares.y.size:
        return None
    condition, df = face.condition(squares.hessian(face.columns))
    if condition > REFINABLE_CONDITION:
        return None
    rss = float(squares.rss(coef[None])[0])
    parts = squares.total_weight * (squares.norms[-1] ** 2 + np.square(squares.norms[:-1]) @ np.square(coef))
    if condition <= ONE_SWEEP_CONDITION and (isinstance(squares, Wide) or parts <= CANCELLATION * rss):
        return _Optimum(regulariser, None, coef, Shrinkage(df, rss), "active set", steps)
    coef, rss = _refined(rows, squares, regulariser, face, coef)
    return _Optimum(regulariser, None, coef, Shrinkage(df, rss), "active set with refinement", steps + 1)


def _refined(
    rows: Rows, squares: Squares, regulariser: Regulariser, face: Face, coef: Floats
) -> tuple[Floats, float]:
    """One Newton step on the face, with the gradient and the sum of squares taken from the data."""
    at = np.union1d(face.columns, np.flatnonzero(coef))
    pull, rss = rows.sweep(partial(data_pull, coef))
    hessian, pull, better = squares.hessian(at), pull[at] / squares.total_weight, coef.copy()
    if at.size:
        better[at] = solve_quadratic(hessian, hessian @ coef[at] + pull, regulariser.on(at), coef[at])
    step = (better - coef)[at]
    return better, max(float(rss + squares.total_weight * step @ (hessian @ step - 2 * pull)), 0.0)


def data_pull(coef: Floats, block: Block) -> tuple[Floats, float]:
    """Φᵀ·W·r and rᵀ·W·r."""
    return block.pull(block.residuals(coef))


def _checked(problem: Problem, squares: Squares, optimum: _Optimum) -> Estimate:
    regulariser, factor, coef, shrinkage, method, steps, unique, gap = optimum
    _check(gap := max(optimality_gap(squares, regulariser, coef, squares.gradients(coef[None])[0]), gap))
    solution = Solution(method, steps, gap, unique=unique)
    return squares_estimate(problem, regulariser, factor, coef, shrinkage.rss, shrinkage.df, solution)


def _check(gap: float) -> None:
    if not gap < FAILED_GAP:
        raise SolverError(
            f"The penalised or constrained fit missed its optimum by a relative {gap:.1e}. "
            "Remove nearly collinear columns, use a stronger penalty, or add a small Ridge."
        )


def squares_estimate(
    problem: Problem,
    regulariser: Regulariser,
    factor: GramFactorisation | None,
    coef: Floats,
    rss: float,
    df: float,
    solution: Solution,
) -> Estimate:
    """The estimate at `coef`, which leaves the sum of squares `rss` with `df` degrees of freedom used."""
    totals = problem.rows.totals
    objective = rss if problem.penalty is None else rss / (2 * totals.total_weight) + regulariser.value(coef)
    scale = float(np.sqrt(rss / (totals.n - df))) if totals.n - df > FAILED_GAP else np.nan
    notes = (_NOT_UNIQUE,) if solution.unique is False else ()
    return Estimate(coef, objective, scale, solution, regulariser.reported(factor), None, notes, df)
