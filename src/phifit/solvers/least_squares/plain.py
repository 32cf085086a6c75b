"""Least squares: minimise Σ w·(y − φᵀb)², from the Gram matrix of the shifted columns.

One sweep and a Cholesky factor are enough where an error bound says so. A moderate condition number
or a very close fit takes one step of iterative refinement (Björck, 1996, §2.9), and so does a column
that looks redundant, to see whether its residual vanishes. Small problems, and those that float64 cannot
resolve or convert to raw powers, are summed and factorised in double-double.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import nan, sqrt
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.compensated import add_pairs
from phifit.compiled.gram import check_side
from phifit.errors import DataError
from phifit.linalg.factorisation import (
    FEW_COLUMNS,
    GramFactorisation,
    cholesky,
    ranked_factor,
    rounding_of,
    surely_kept,
)
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.centring import RESPONSE_RANGE
from phifit.rows.precision import coarsen
from phifit.rows.rows import Rows

#: Rows × columns² up to which double-double costs no more than Python's own overhead.
FREE_EXACT_WORK = 200_000
#: Rows × columns² up to which it is a cheaper remedy than it is worth avoiding: some milliseconds.
CHEAP_EXACT_WORK = 30_000_000
#: Condition numbers of the Gram matrix up to which one sweep, or one refinement, keeps twelve digits.
ONE_SWEEP_CONDITION, REFINABLE_CONDITION = 1e4, 1e8
#: Up to this one, double-double adds little to what one refinement gives.
MILD_CONDITION = 1e6
#: How far the sums of squares may exceed the residual one before their difference loses its eleventh digit.
CANCELLATION = 1e4
#: Columns for each one that looks redundant, from which checking those costs less than double-double.
COLUMNS_PER_SUSPECT = 4
#: The relative error that float64 may leave in a coefficient of a raw power.
RAW_POWERS_ERROR = 1e-8
#: The share of the rows' roundings that remains in their sum. Where few values repeat, up to 0.3 does.
AVERAGED = 0.4
#: The relative gradient that counts as a failure of an iterative solver.
FAILED_GAP = 1e-9


def solve_least_squares(problem: Problem) -> Estimate:
    """The optimum for every response."""
    rows = problem.rows
    factor, solution = _solve(rows)
    spare, low, each = rows.df - factor.rank, factor.coef_low, []
    used = factor.rank + rows.basis.design.absorbed
    if rows.basis.design.absorbed:
        from phifit.absorbed.design import absorbed_in

        done = absorbed_in(rows.basis.design).elimination
        method = f"elimination{' and conjugate gradients' * bool(done.steps)}, then {solution.method}"
        solution = replace(solution, method=method, iterations=done.steps, gap=max(solution.gap, done.gap))
    for k, rss in enumerate(factor.rss.tolist()):
        scale, own_low = sqrt(rss / spare) if spare > 0 else nan, None if low is None else low[k]
        each.append(Estimate(factor.coef[k], rss, scale, solution, factor, own_low, df=used))
    return (
        each[0] if len(each) == 1 else replace(each[0], coef=factor.coef, coef_low=low, responses=tuple(each))
    )


def least_squares(rows: Rows) -> GramFactorisation:
    """The factor of the rows, with `coef` and `rss` to full accuracy."""
    return _solve(rows)[0]


def factorise(rows: Rows) -> GramFactorisation:
    """The factor of the rows, usually in one sweep, to start a solver from. `coef` and `rss` are rough."""
    return _rough(rows)[0] or factor_of(exact_gram(rows), rows)


def _solve(rows: Rows) -> tuple[GramFactorisation, Solution]:
    factor, condition = _rough(rows)
    if factor is not None:
        if (
            condition <= ONE_SWEEP_CONDITION
            and not _cancels(factor)
            and _converts(rows, factor, refined=False)
        ):
            return factor, Solution("Cholesky", 0, _error(rows, condition), unique=True)
        refined = None if _exact_pays(rows, condition) else _refined(rows, factor, condition)
        if refined and _converts(rows, refined[0], refined=True):
            return refined
    factor = factor_of(exact_gram(rows), rows)
    # The Gram matrix is good to about eps², and the sum of the inverse's diagonal bounds its inverse's norm.
    inflation = factor.gram.diagonal()[: rows.width].dot(np.square(factor.whiten))
    bound = EPS**2 * rows.width * sum(inflation.tolist())
    return factor, Solution("double-double Cholesky", 0, max(bound, EPS), unique=True)


def _error(rows: Rows, condition: float) -> float:
    """A bound on the relative error of the float64 solution. Roundings in a sum of n terms grow like √n."""
    return condition * EPS * sqrt(rows.totals.size)


def _work(rows: Rows, size: int) -> int:
    side = rows.width + rows.responses
    return side * side * (size + 8 * side)


def _exact_pays(rows: Rows, condition: float = 1.0) -> bool:
    """Whether double-double is cheap, and gains digits: the way back from centred powers cancels many."""
    gains = condition > MILD_CONDITION or rows.basis.design.to_user is not None
    return gains and _work(rows, rows.totals.size) <= CHEAP_EXACT_WORK


def _rough(rows: Rows) -> tuple[GramFactorisation | None, float]:
    """The float64 factor and its condition number, unless double-double is needed or free."""
    size = rows.source.size
    check_side(rows.width - rows.basis.design.intercept, size)
    # Absorbed categories may leave no column at all.
    if not rows.width or (size is not None and _work(rows, size) <= FREE_EXACT_WORK):
        return None, np.inf
    gram = require_finite(_gram(rows) if rows.known_gram is None else rows.known_gram, rows)
    factor = screened_cholesky(gram, rows)
    if factor is not None and (condition := factor.condition()) <= REFINABLE_CONDITION:
        return factor, condition
    return (None, np.inf) if _exact_pays(rows) else _without_redundant(rows, gram)


def _gram(rows: Rows) -> Floats:
    """Of [Φ | y]. No fit reads the products of two different responses, so among many they are left at 0."""
    if rows.responses <= (width := rows.width):
        return rows.sweep(Block.weighted_gram)
    gram = np.zeros((width + rows.responses,) * 2)
    gram[:width, :width], gram[width:, :width], squares = rows.sweep(_bordered)
    gram[:width, width:] = gram[width:, :width].T
    np.fill_diagonal(gram[width:, width:], squares)
    return gram


def _bordered(block: Block) -> tuple[Floats, Floats, Floats]:
    """Φᵀ·W·Φ, Yᵀ·W·Φ and the diagonal of Yᵀ·W·Y."""
    one, y = block.alone(), block.unpacked()[block.width - block.full_width :]
    with np.errstate(over="ignore", invalid="ignore"):  # `require_finite` names the column
        weighted = y if block.total_weight is None else y * block.total_weight
        cross = weighted @ one.dense()[:, :-1] if block.sparse is None else [*map(one.transposed, weighted)]
        return one.weighted_gram()[:-1, :-1], np.asarray(cross), np.vecdot(weighted, y)


def screened_cholesky(gram: Floats, rows: Rows, order: Ints | None = None) -> GramFactorisation | None:
    """The float64 factor, unless a column may be redundant at the precision that the values show."""
    factor = cholesky(gram, rows.basis, order)
    return cholesky(gram, rows.basis, order) if factor and coarsen(rows, factor.closeness) else factor


def _without_redundant(rows: Rows, gram: Floats) -> tuple[GramFactorisation | None, float]:
    """The float64 factor of the other columns, if the data confirms that the suspects are redundant."""
    basis, width, order = rows.basis, rows.width, rows.basis.precedence()
    sure = surely_kept(gram, order)
    suspects = np.setdiff1d(order, sure)
    # A column of zeros, such as an empty cell's, needs no look at the rows.
    checked = np.flatnonzero(gram.diagonal()[suspects])
    if sure.size in (0, width) or checked.size > 1 + basis.design.dense_width / COLUMNS_PER_SUSPECT:
        return None, np.inf
    factor = screened_cholesky(gram, rows, sure)
    if factor is None or (condition := factor.condition()) > REFINABLE_CONDITION:
        return None, np.inf
    places, whiten, leftover = order.argsort(), factor.whiten, np.zeros(width)
    earlier = places[sure] < places[suspects, None]
    null = np.eye(width)[:, suspects] - whiten @ (gram[suspects, :width] @ whiten * earlier).T
    if checked.size:
        gradient, sums = rows.sweep(partial(_gradient, Block.fitted, [(x,) for x in null.T[checked]]))
        step = gradient @ whiten * earlier[checked]
        leftover[suspects[checked]] = np.sqrt(np.abs(sums - np.einsum("ij,ij->i", step, step)))
        null[:, checked] -= whiten @ step.T

    def vanish() -> bool:
        return bool((leftover[suspects] <= rounding_of(gram.diagonal(), basis)[:width] @ np.abs(null)).all())

    if vanish() or (coarsen(rows, 1.0) and vanish()):
        return replace(factor, null=null, leftover=leftover), condition
    return None, np.inf


def exact_gram(rows: Rows) -> Floats:
    """The Gram matrix in double-double, by one sweep."""
    gram = rows.sweep(Block.exact_gram, add_pairs)
    require_finite(gram[0], rows)
    return gram


def factor_of(gram: Floats, rows: Rows) -> GramFactorisation:
    """The factor of the rows' double-double Gram matrix, at the precision that their values show."""
    factor = ranked_factor(gram, rows.basis)
    return ranked_factor(gram, rows.basis) if coarsen(rows, factor.closeness) else factor


def require_finite(gram: Floats, rows: Rows) -> Floats:
    """The Gram matrix, unless it overflowed, or the weights took y's squares out of range."""
    if not sum(gram.diagonal().tolist()) < np.inf:
        design, position = rows.basis.design, int(np.argmin(np.isfinite(gram.diagonal())))
        name = design.names[position] if position < rows.width else design.response_name
        raise DataError(
            "overflow",
            f'The squares of "{name}" overflow a float64. Look for a huge value that stands for "missing", '
            "or express the column and the weights in other units.",
            column=name,
        )
    if rows.weighting.weights is not None and rows.basis.design.linear:
        totals = rows.totals
        faint = gram.diagonal()[rows.width :] < totals.n * RESPONSE_RANGE[0] ** 2
        # Squares that underflow look like those of a constant y.
        if faint.any() and rows.sweep(partial(_nonzero, np.flatnonzero(faint).tolist())) > 0:
            raise DataError(
                "underflow",
                f"With weights of about {totals.total_weight / totals.n:.0e}, the weighted squares of "
                f'"{rows.basis.design.response_name}" underflow a float64. Scale the weights up.',
            )
    return gram


def _nonzero(responses: list[int], block: Block) -> int:
    return int(np.count_nonzero([block.residuals(np.zeros(block.width), k) for k in responses]))


def _sizes(factor: GramFactorisation) -> Floats:
    """For each response, the sums of squares that cancel in its residual one."""
    squares, width = factor.gram.diagonal(), factor.kept.size
    return squares[width:] + np.square(factor.coef) @ squares[:width]


def _cancels(factor: GramFactorisation) -> bool:
    return bool((_sizes(factor) > CANCELLATION * factor.rss).any())


def _converts(rows: Rows, factor: GramFactorisation, *, refined: bool) -> bool:
    """Whether the coefficients of raw powers keep their digits, which the way back from centred ones cancels.

    To first order, one sweep errs by the rounding of the Gram matrix times the coefficients. After
    refinement, what remains is the rounding of the residuals, and of their products with the columns.
    """
    basis, whiten = rows.basis, factor.whiten
    if basis.design.to_user is None or rows.width > max(FEW_COLUMNS, 2 * basis.design.dense_width):
        return True
    root, size = basis.user_directions(whiten), sqrt(_sizes(factor)[0])
    sensitivity = np.abs(root @ whiten.T) @ factor.norms
    if refined:
        errors = AVERAGED * (np.hypot.reduce(root, axis=1) * size + sensitivity * sqrt(factor.rss[0]))
    else:
        errors = 2 * sensitivity * size
    return bool(
        (EPS * errors <= RAW_POWERS_ERROR * np.abs(basis.user_coef(factor.coef[0])))[factor.kept].all()
    )


def _refined(
    rows: Rows, factor: GramFactorisation, condition: float
) -> tuple[GramFactorisation, Solution] | None:
    """One Newton step from the data's own residuals, or None if it is longer than the factor can explain.

    The step shrinks the error by condition · eps. What then remains is the rounding of the residuals and
    of their gradient, as in any backward stable method.
    """
    fits = [(coef, response) for response, coef in enumerate(factor.coef)]
    gradient, squares = rows.sweep(partial(_gradient, Block.residuals, fits))
    step, sizes = gradient @ factor.whiten, np.maximum(_sizes(factor), np.finfo(float).tiny)
    gained = np.einsum("ij,ij->i", step, step)
    if not np.sqrt(gained / sizes).max() <= _error(rows, condition):
        return None
    rss, change = np.maximum(squares - gained, 0.0), step @ factor.whiten.T
    coef = factor.coef + change
    gap = EPS * float(np.sqrt(condition) + condition * np.sqrt(rss / sizes).max())
    # The step's last digits are worth keeping, since the way back to the user's intercept cancels.
    better = replace(factor, coef=coef, coef_low=(factor.coef - coef) + change, rss=rss)
    return better, Solution("Cholesky with refinement", 1, gap, unique=True)


def _gradient(
    values: Callable[..., Floats], arguments: Sequence[tuple[Any, ...]], block: Block
) -> tuple[Floats, Floats]:
    """Φᵀ·W·r and rᵀ·W·r, for the r that `values` makes of the block with each set of arguments."""
    gradient, squares = np.empty((len(arguments), block.width)), np.empty(len(arguments))
    for k, each in enumerate(arguments):
        gradient[k], squares[k] = block.normal_products(values(block, *each))
    return gradient, squares
