"""Least squares: minimise Σ w·(y − φᵀb)², from the Gram matrix of the shifted columns.

One sweep and a Cholesky factor are enough where an error bound says so. A moderate condition number
or a very close fit takes one step of iterative refinement (Björck, 1996, §2.9). Small problems, and
those that float64 cannot resolve, are summed and factorised in double-double.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.errors import DataError, SolverError
from phifit.linalg.block import Block
from phifit.linalg.compensated import add_pairs
from phifit.linalg.factor import Factor, cholesky, exact_factor
from phifit.linalg.rows import Rows
from phifit.solvers.estimate import Estimate, Problem, Solution

#: Rows × columns² up to which double-double costs no more than Python's own overhead.
FREE_EXACT_WORK = 500_000
#: Rows × columns² up to which it is a cheaper remedy than it is worth avoiding: some milliseconds.
CHEAP_EXACT_WORK = 30_000_000
#: Condition numbers of the Gram matrix up to which one sweep, or one refinement, keeps twelve digits.
ONE_SWEEP_CONDITION, REFINABLE_CONDITION = 1e4, 1e8
#: How far the sums of squares may exceed the residual one before their difference loses its eleventh digit.
CANCELLATION = 1e4
#: The relative gradient after refinement that counts as a failure.
FAILED_GAP = 1e-9


def solve_least_squares(problem: Problem) -> Estimate:
    """The optimum for every response."""
    rows = problem.rows
    factor, solution = _solve(rows)
    df = rows.census.n - factor.rank
    scale = np.sqrt(factor.rss / df) if df > 0 else np.full(rows.responses, np.nan)
    if rows.responses > 1:
        return Estimate(factor.coef, factor.rss, scale, solution, factor, factor.coef_low)
    low = None if factor.coef_low is None else factor.coef_low[0]
    return Estimate(factor.coef[0], float(factor.rss[0]), float(scale[0]), solution, factor, low)


def least_squares(rows: Rows) -> Factor:
    """The factor of the rows, with `coef` and `rss` to full accuracy."""
    return _solve(rows)[0]


def factorise(rows: Rows) -> Factor:
    """The factor of the rows, usually in one sweep, for a solver to start from. `coef` and `rss` are rough."""
    return _rough(rows)[0] or _exact(rows)


def _solve(rows: Rows) -> tuple[Factor, Solution]:
    factor, condition = _rough(rows)
    if factor is not None:
        if condition <= ONE_SWEEP_CONDITION and not _cancels(factor):
            return factor, Solution("Cholesky", 0, condition * EPS, unique=True)
        if _work(rows, rows.census.size) > CHEAP_EXACT_WORK:
            return _refined(rows, factor, condition)
    factor = _exact(rows)
    # The Gram matrix is good to about eps², and the sum of the inverse's diagonal bounds its inverse's norm.
    bound = (
        EPS**2
        * rows.width
        * float(np.square(factor.whiten).sum(axis=1) @ factor.gram.diagonal()[: rows.width])
    )
    return factor, Solution("double-double Cholesky", 0, bound, unique=True)


def _work(rows: Rows, size: int) -> int:
    side = rows.width + rows.responses
    return side * side * (size + 8 * side)


def _rough(rows: Rows) -> tuple[Factor | None, float]:
    """The float64 factor and its condition number, unless double-double is needed or free."""
    size = rows.source.size
    if size is not None and _work(rows, size) <= FREE_EXACT_WORK:
        return None, np.inf
    factor = cholesky(require_finite(rows.sweep(_gram), rows), rows.basis)
    condition = np.inf if factor is None else factor.condition()
    return factor if condition <= REFINABLE_CONDITION else None, condition


def _gram(block: Block) -> Floats:
    return block.gram(block.mass)


def _exact(rows: Rows) -> Factor:
    gram = rows.sweep(Block.exact_gram, add_pairs)
    require_finite(gram[0], rows)
    return exact_factor(gram, rows.basis)


def require_finite(gram: Floats, rows: Rows) -> Floats:
    if not gram.trace() < np.inf:
        design, position = rows.basis.design, int(np.argmin(np.isfinite(gram.diagonal())))
        name = design.names[position] if position < rows.width else design.response_name
        raise DataError(
            f'The squares of "{name}" overflow a float64. Look for a huge value that stands for "missing", '
            "or express the column and the weights in other units."
        )
    return gram


def _cancels(factor: Factor) -> bool:
    squares, width = factor.gram.diagonal(), factor.kept.size
    return bool(
        (squares[width:] + np.square(factor.coef) @ squares[:width] > CANCELLATION * factor.rss).any()
    )


def _refined(rows: Rows, factor: Factor, condition: float) -> tuple[Factor, Solution]:
    """One Newton step from the data's own residuals. It shrinks the error by condition · eps."""
    gradient, squares = rows.sweep(partial(_gradient, factor.coef))
    step = gradient @ factor.whiten
    gained = np.einsum("ij,ij->i", step, step)
    total = np.maximum(factor.gram.diagonal()[rows.width :], np.finfo(float).tiny)
    gap = max(EPS, condition * EPS * float(np.sqrt(gained / total).max()))
    if not gap < FAILED_GAP:
        raise SolverError(f"Least squares did not converge: its relative gradient is {gap:.1e}.")
    better = replace(factor, coef=factor.coef + step @ factor.whiten.T, rss=np.maximum(squares - gained, 0.0))
    return better, Solution("Cholesky with refinement", 1, gap, unique=True)


def _gradient(coef: Floats, block: Block) -> tuple[Floats, Floats]:
    gradient, squares = np.empty_like(coef), np.empty(len(coef))
    for response, one in enumerate(coef):
        residuals = block.residuals(one, response)
        weighted = residuals if block.mass is None else residuals * block.mass
        gradient[response], squares[response] = block.transposed(weighted), weighted @ residuals
    return gradient, squares
