"""Least squares with a penalty or constraints: minimise Σ w·r² / (2 Σ w) + penalty.

One sweep gives the Gram matrix, on which an active-set method is exact. What follows depends on the
condition of the coefficients that it left free, as for plain least squares: nothing; one Newton step from
the data's own residuals; or a double-double sweep and the active-set method on its root.
"""

from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.interrupts import checkpoint
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.moments import Moments
from phifit.notes import Note
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.precision import coarsen
from phifit.rows.rows import Rows
from phifit.solvers.extreme_weights import ON_ROOT, check_weights
from phifit.solvers.least_squares.plain import (
    CANCELLATION,
    FAILED_GAP,
    ONE_SWEEP_CONDITION,
    REFINABLE_CONDITION,
    exact_gram,
    factor_of,
    screened_cholesky,
)
from phifit.solvers.least_squares.rooted import SquaresOptimum, compressed, solve_on_root
from phifit.solvers.least_squares.squares import Gram, Squares, exact_root
from phifit.solvers.least_squares.wide import Wide, is_wide
from phifit.solvers.least_squares.wide_ridge import Dual
from phifit.solvers.qp.active_set import FEASIBLE
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import kkt_residual, penalty_force, solve_quadratic
from phifit.solvers.regularise import INEXACT, penalty_sees, regulariser_of, takes_part

_ONCE = np.ones(1)
#: A penalty's force over the fit's size: at which a Gram matrix resolves it, and at which it moves no fit.
_RESOLVED, _FAINT = 1e-8, 1e-14
#: A change of a coefficient below this share of the fit's size is the trace of such a penalty.
_UNMOVED = 1e-11
_NOT_UNIQUE = Note(
    "not_unique",
    "The optimum is not unique: collinear columns can share their effect in other ways with the same fitted "
    "values. A ridge or an elastic net decides among them.",
)


def squares_of(rows: Rows) -> Squares:
    """The rows' sum of squares, by one sweep."""
    return Wide.of(rows) if is_wide(rows) else Gram.of(rows)


def moments_of(rows: Rows, squares: Squares) -> Moments:
    return squares.moments() if isinstance(squares, Wide) else Moments.of(rows, squares.matrix)


def solve_penalised(
    problem: Problem, squares: Squares | None = None, start: Estimate | None = None
) -> Estimate:
    """The optimum. `squares` saves the sweep where the caller has made it, and `start` most of the steps."""
    rows = problem.rows
    squares = squares or squares_of(rows)
    moments = None if problem.penalty is None else moments_of(rows, squares)
    factor, suspect = None, False
    if isinstance(squares, Gram) and not problem.penalised:
        # The factor serves standard errors and diagnostics as well. Without one, a column may be redundant.
        factor = screened_cholesky(squares.matrix, rows)
        suspect = factor is None and (coarsen(rows, 1.0) or bool(np.max(rows.basis.precision) > INEXACT))
    regulariser, doubt = regulariser_of(problem, factor, moments), 0.0
    warm = None if start is None or regulariser.excess(start.coef) > FEASIBLE else start.coef
    if isinstance(squares, Wide):
        found = _on_rows(rows, squares, regulariser, warm)
    else:
        (coef,), steps = squares.path(regulariser, _ONCE, warm)
        if not suspect and (quick := _well_conditioned(rows, squares, regulariser, coef, steps)):
            found = quick
        else:
            factor = factor_of(gram := exact_gram(rows), rows)
            check_weights(rows, ON_ROOT, factor)
            regulariser = regulariser_of(problem, factor, moments)
            found, doubt = _on_exact_root(
                rows, gram, factor, regulariser, _resolved(squares, regulariser, coef)
            )
            found = found._replace(steps=steps + found.steps)
    gap = optimality_gap(squares, regulariser, found.coef, squares.gradients(found.coef[None])[0])
    _check(gap := max(gap - doubt, found.gap))
    solution = Solution(found.method, found.steps, gap, unique=found.unique)
    return squares_estimate(problem, regulariser, factor, found.coef, found.rss, found.df, solution)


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
    best = clean if regulariser.excess(clean) <= FEASIBLE else optimum.coef
    return coef if unmoved else best, optimum.unique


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


def _on_exact_root(
    rows: Rows, gram: Floats, factor: GramFactorisation, regulariser: Regulariser, start: Floats
) -> tuple[SquaresOptimum, float]:
    """The optimum, and the share of the gradient that may come of rounding in redundant columns.

    Only a penalty keeps a coefficient from fitting that rounding, so without one the column counts as exact.
    """
    unseen = ~penalty_sees(factor, regulariser, rows.basis)
    rounded, total = np.asarray(takes_part(factor)[:, unseen].any(axis=1)), rows.totals.total_weight
    norms = factor.norms
    doubt = 2 * float((factor.leftover / np.where(norms > 0, norms, 1.0))[rounded].sum())
    if regulariser.root.size and rows.totals.size < rows.width:
        # Elimination in a fixed order is unstable for a spline that can pass through every row.
        wide = Wide.of(rows)
        root, target = compressed(wide.root(np.arange(rows.width)), wide.y / np.sqrt(total))
        found = solve_on_root(root, target, regulariser, start)
        return found._replace(rss=float(wide.rss(found.coef[None])[0])), doubt
    whole = exact_root(gram, rows.basis, rounded) / np.sqrt(total)
    found = solve_on_root(whole[:-1, :-1], whole[:-1, -1], regulariser, start)
    rss = float(total * (found.rss + whole[-1, -1] ** 2))
    return found._replace(rss=rss, method="active set, double-double"), doubt


def _on_rows(
    rows: Rows | None, squares: Wide, regulariser: Regulariser, start: Floats | None = None
) -> SquaresOptimum:
    """Without the `rows`, nothing is refined by a sweep."""
    if ridge := squares.ridge_solver(regulariser):
        path = ridge.path(squares.y, _ONCE)
        return SquaresOptimum(path[0], ridge.effective_df(), float(squares.rss(path)[0]), ridge.method, 0)
    (coef,), steps = squares.path(regulariser, _ONCE, start)
    if not squares.is_crowded(regulariser, coef):
        if rows and (optimum := _well_conditioned(rows, squares, regulariser, coef, steps)):
            return optimum
        coef = _resolved(squares, regulariser, coef)
    if squares.is_crowded(regulariser, coef):
        coef, df = squares.crowded_optimum(regulariser, coef)
        return SquaresOptimum(coef, df, float(squares.rss(coef[None])[0]), Dual.method, steps)
    at, wanted = np.empty(0, int), np.union1d(_face(squares, regulariser, coef).columns, np.flatnonzero(coef))
    while True:
        checkpoint()
        at = np.union1d(at, wanted)
        root, target = compressed(squares.root(at), squares.y / np.sqrt(squares.total_weight))
        found = solve_on_root(root, target, regulariser.on(at), coef[at])
        coef[at], steps = found.coef, steps + found.steps
        if np.isin(wanted := _face(squares, regulariser, coef).columns, at).all():
            return found._replace(coef=coef, rss=float(squares.rss(coef[None])[0]), steps=steps)


def _resolved(squares: Squares, regulariser: Regulariser, coef: Floats) -> Floats:
    """A start: `coef`, or if a Gram matrix cannot resolve the penalty, the optimum for one that it can."""
    if not is_faint(squares, regulariser, coef):
        return coef.copy()
    lift = _RESOLVED * _size(squares, coef) / penalty_force(regulariser, coef, squares.norms[:-1])
    return squares.path(regulariser.times(lift), _ONCE)[0][0]


def _well_conditioned(
    rows: Rows, squares: Squares, regulariser: Regulariser, coef: Floats, steps: int
) -> SquaresOptimum | None:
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
        return SquaresOptimum(coef, df, rss, "active set", steps)
    coef, rss = _refined(rows, squares, regulariser, face, coef)
    return SquaresOptimum(coef, df, rss, "active set with refinement", steps + 1)


def _refined(
    rows: Rows, squares: Squares, regulariser: Regulariser, face: Face, coef: Floats
) -> tuple[Floats, float]:
    """One Newton step on the face, with the gradient and the sum of squares taken from the data."""
    at = np.union1d(face.columns, np.flatnonzero(coef))
    score, rss = rows.sweep(partial(residual_products, coef))
    hessian, score, better = squares.hessian(at), score[at] / squares.total_weight, coef.copy()
    if at.size:
        better[at] = solve_quadratic(hessian, hessian @ coef[at] + score, regulariser.on(at), coef[at])
    step = (better - coef)[at]
    return better, max(float(rss + squares.total_weight * step @ (hessian @ step - 2 * score)), 0.0)


def residual_products(coef: Floats, block: Block) -> tuple[Floats, float]:
    """Φᵀ·W·r and rᵀ·W·r."""
    return block.normal_products(block.residuals(coef))


def _check(gap: float) -> None:
    if not gap < FAILED_GAP:
        raise SolverError(
            "not_optimal",
            f"The penalised or constrained fit missed its optimum by a relative {gap:.1e}. "
            "Remove nearly collinear columns, use a stronger penalty, or add a small Ridge.",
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
    objective = rss / (2 * totals.total_weight) + regulariser.value(coef) if problem.penalised else rss
    scale = float(np.sqrt(rss / (totals.n - df))) if totals.n - df > FAILED_GAP else np.nan
    notes = (_NOT_UNIQUE,) if solution.unique is False else ()
    return Estimate(coef, objective, scale, solution, regulariser.reported(factor), None, notes, df)
