"""A quadratic model under a penalty and constraints, and the check of any smooth loss's optimum."""

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.compiled.bounded_qp import bounded_path
from phifit.objective.regulariser import Regulariser
from phifit.solvers.qp.active_set import FEASIBLE, bounded_least_squares, solve_active_set
from phifit.solvers.qp.echelon import Echelon

_ROUNDING = 1024 * EPS


def solve_quadratic(
    hessian: Floats, linear: Floats, regulariser: Regulariser, start: Floats | None = None
) -> Floats:
    """Minimise ½bᵀ·hessian·b − linearᵀb + the penalty, under the constraints. Zeros and bounds are exact."""
    return quadratic_path(hessian, linear, regulariser, np.ones(1), start)[0][0]


def quadratic_path(
    hessian: Floats, linear: Floats, regulariser: Regulariser, strengths: Floats, start: Floats | None = None
) -> tuple[Floats, int]:
    """As `solve_quadratic`, with l1 and l2 times each strength: an optimum a row, and the steps taken.

    The optimum within the bounds alone is quick to find, and is the answer wherever it obeys the rest.
    """
    start = regulariser.feasible if start is None else start
    if regulariser.root.size:
        # A row on one coefficient swamps nothing that it does not decide itself.
        if (regulariser.stiff(hessian.diagonal()) & (np.count_nonzero(regulariser.root, axis=1) > 1)).any():
            unsolved = np.full((len(strengths), start.size), np.nan)
            return _by_active_set(hessian, linear, regulariser, strengths, start, unsolved, 0)
        hessian, regulariser = hessian + regulariser.root.T @ regulariser.root, regulariser.without_blocks()
    inside = np.minimum(np.maximum(start, regulariser.lower), regulariser.upper)
    vectors = linear, regulariser.l1, regulariser.l2, regulariser.lower, regulariser.upper
    path, steps = bounded_path(hessian, vectors, strengths, inside, np.flatnonzero(~regulariser.held(inside)))
    if not regulariser.limits.size:
        return path, steps
    return _by_active_set(hessian, linear, regulariser, strengths, start, path, steps)


def _by_active_set(
    hessian: Floats,
    linear: Floats,
    regulariser: Regulariser,
    strengths: Floats,
    start: Floats,
    path: Floats,
    steps: int,
) -> tuple[Floats, int]:
    """Solve for the points of the `path` that are NaN or break a constraint."""
    root = None
    start = start if regulariser.excess(start) <= FEASIBLE else regulariser.feasible
    for coef, strength in zip(path, strengths, strict=True):
        if regulariser.excess(coef) != 0:
            root = root_of(hessian) if root is None else root
            coef[:], more = solve_active_set(
                root, np.zeros(len(root)), regulariser.at_strength(strength), start, -linear
            )
            steps += more
        start = coef
    return path, steps


def root_of(hessian: Floats) -> Floats:
    """A square R with RᵀR = hessian, but for enough curvature that rounding leaves no flat direction."""
    norms = np.sqrt(hessian.diagonal())
    units = np.where(norms > 0, norms, 1.0)
    values, vectors = np.linalg.eigh(hessian / units / units[:, None])
    return (vectors * np.sqrt(np.maximum(values, EPS * values[-1]))).T * norms


def penalty_force(regulariser: Regulariser, coef: Floats, norms: Floats) -> float:
    """The penalty's greatest slope, in the units of `kkt_residual`."""
    slopes = regulariser.l1 + np.abs(regulariser.smooth_gradient(coef))
    return float((slopes / np.where(norms > 0, norms, np.inf)).max(initial=0.0))


def binding_rows(regulariser: Regulariser, coef: Floats) -> Mask:
    """The rows that are at their limit."""
    return regulariser.equal | (regulariser.slack(coef) <= FEASIBLE)


def kkt_residual(
    regulariser: Regulariser, coef: Floats, gradient: Floats, norms: Floats, scale: float = 1.0
) -> Floats:
    """What no subgradient or multiplier can cancel of the mean loss's gradient, divided by `norms`.

    It is zero exactly where a feasible `coef` is the optimum (Karush, Kuhn and Tucker). The gradient of a
    stiff block is all rounding, so there it is a proximal step instead, for a curvature of norms² / `scale`.
    """
    if regulariser.root.size and regulariser.stiff(norms**2 / scale).any():
        roots = np.where(norms > 0, norms, 1.0) / scale**0.5
        end = solve_active_set(np.diag(roots), roots * coef - gradient / roots, regulariser, coef)[0]
        return (coef - end) * roots / scale**0.5
    norms = np.where(norms > 0, norms, 1.0)
    return (
        _stationarity(regulariser, coef, gradient, best_multipliers(regulariser, coef, gradient, norms))
        / norms
    )


def best_multipliers(regulariser: Regulariser, coef: Floats, gradient: Floats, norms: Floats) -> Floats:
    """For each row, the multiple that brings the gradient closest to optimality; 0 unless it is binding.

    The free coefficients usually decide them. At a degenerate vertex they do not, and a search does.
    """
    solved = np.zeros(regulariser.limits.size)
    if not solved.size or not (binding := binding_rows(regulariser, coef)).any():
        return solved
    free, norms = ~regulariser.held(coef), np.where(norms > 0, norms, 1.0)
    echelon = Echelon.of((regulariser.rows[binding] / norms)[:, free])
    solved[binding] = (
        -((gradient + regulariser.slopes(coef)[0]) / norms)[free][echelon.basic] @ echelon.mixing
    )
    solved = np.where(regulariser.equal, solved, np.maximum(solved, 0.0))

    def worst(multipliers: Floats) -> float:
        return float(np.abs(_stationarity(regulariser, coef, gradient, multipliers) / norms).max())

    enough = _ROUNDING * np.abs(gradient / norms).max()
    # Columns of very different units make rows look parallel, which in the rows' own units they are not.
    degenerate = echelon.basic.size < np.count_nonzero(binding)
    for units in (norms, np.abs(regulariser.rows[binding]).max(axis=0)) if degenerate else (norms,):
        if worst(solved) <= enough:
            break
        searched = np.zeros(solved.size)
        searched[binding] = _searched(regulariser, binding, coef, gradient, units)
        # Multipliers of very different sizes hide each other, so also search with the decided ones fixed.
        completed, rest = solved.copy(), binding & (solved == 0)
        if solved.any() and rest.any():
            completed[rest] = _searched(regulariser, rest, coef, gradient + solved @ regulariser.rows, units)
        solved = min(solved, searched, completed, key=worst)
    return solved


def _stationarity(regulariser: Regulariser, coef: Floats, gradient: Floats, multipliers: Floats) -> Floats:
    least, greatest = regulariser.slopes(coef)
    parts = regulariser.l1 + np.abs(regulariser.smooth_gradient(coef))
    if multipliers.size:
        gradient = gradient + multipliers @ regulariser.rows
        parts += np.abs(multipliers) @ np.abs(regulariser.rows)
    left = gradient + np.minimum(np.maximum(-gradient, least), greatest)
    # A penalty and multipliers that far outweigh the loss cancel each other only to their rounding.
    return np.where(np.abs(left) > _ROUNDING * parts, left, 0.0)


def _searched(
    regulariser: Regulariser, binding: Mask, coef: Floats, gradient: Floats, norms: Floats
) -> Floats:
    """Bounded least squares for the multipliers, with the subgradients of fixed coefficients as needed."""
    rows, floor = regulariser.rows[binding], np.where(regulariser.equal[binding], -np.inf, 0.0)
    least, greatest = regulariser.slopes(coef)
    fixed, multipliers = regulariser.held(coef), np.zeros(len(rows))
    taking_part = rows.any(axis=0) & ~fixed
    while True:
        if (at := np.flatnonzero(taking_part)).size:
            bounded = at[fixed[at]]
            box = Regulariser.box(
                np.r_[floor, least[bounded]], np.r_[np.full(len(rows), np.inf), greatest[bounded]]
            )
            root = np.hstack([rows[:, at].T, at[:, None] == bounded]) / norms[at, None]
            target = -(gradient + np.where(fixed, 0.0, least))[at] / norms[at]
            # From the best subgradients for the present multipliers, few have to move off or onto a bound.
            start = np.r_[multipliers, -(gradient + multipliers @ rows)[bounded]].clip(box.lower, box.upper)
            multipliers = bounded_least_squares(root, target, box, start)[: len(rows)]
        lagrangian = gradient + multipliers @ rows
        unmet = rows.any(axis=0) & ~taking_part & ((-lagrangian < least) | (-lagrangian > greatest))
        if not unmet.any():
            return multipliers
        taking_part |= unmet
