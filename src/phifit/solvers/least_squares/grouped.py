"""Least squares in many groups at once, from one sweep that sums a Gram matrix by key.

No one shift suits every group, so the columns are not shifted at all and the sums are double-double,
which leaves twelve digits for a minute of Unix times. A group whose error bound is too large is left
for a fit of its own.
"""

from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.compiled.compensated import add_pairs, plus_product, times
from phifit.compiled.jit import kernel
from phifit.linalg.estimability import Estimability
from phifit.linalg.factorisation import REDUNDANT_ROUNDINGS, RESOLUTION, eliminate
from phifit.rows.block import Block
from phifit.rows.keys import Keyed, Keys, numbered, sum_by_key
from phifit.rows.precision import coarsen
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.extreme_weights import ON_GRAM, weight_ratio

#: Columns beyond which a group's own fit, on vectorised kernels, is quicker than these scalar sums.
MAX_WIDTH = 24
#: Condition numbers up to which twelve digits remain: of exact columns, and of rounded powers and products.
EXACT_CONDITION, ROUNDED_CONDITION = 1e-13 / EPS**2, 1e6

#: A sum of squares keeps eight digits while it is this many times what the Gram matrix resolves.
RESOLVED = 1e7

_ONES = np.empty(0)


class Grouped(NamedTuple):
    """The first axis of each runs over `keys`. Only the groups that are `accurate` are to be used.

    A prediction is (φ − shift[:-1])·slopes + shift[-1], in the design's basis. `coef` and `unit_se`,
    its standard errors at a scale of 1, are in the user's units, with NaN where a column is redundant.
    `unit_root` is the root of the covariance there, for φ less the shift but with the intercept's 1.
    `residual` is the double-double combination of [Φ | y] that leaves a row's residual, and `resolution`
    the least `rss` that the Gram matrix tells from 0.
    """

    keys: Keys
    accurate: Mask
    shift: Floats
    slopes: Floats
    coef: Floats
    unit_se: Floats
    unit_root: Floats
    n: Floats
    rss: Floats
    total: Floats
    estimability: Estimability
    condition: Floats
    residual: Floats
    resolution: Floats

    def unresolved(self) -> Ints:
        """The fits whose residuals are so small beside the levels that `rss` must be summed from the rows."""
        spare = self.n > np.count_nonzero(~np.isnan(self.coef), axis=1)
        return np.flatnonzero(
            self.accurate & spare & (self.total > 0) & (self.rss < RESOLVED * self.resolution)
        )

    def resolve(self, fits: Ints, rss: Floats) -> None:
        """As in a fit of its own, a sum within the rounding of the centred y and its fitted value is 0."""
        floor = np.maximum(self.resolution[fits] / RESOLVED, (2 * RESOLUTION) ** 2 * self.total[fits])
        self.rss[fits] = np.where(rss > floor, rss, 0.0)


def solve_grouped(rows: Rows, by: str) -> Grouped:
    """The fit of each group. `rows` must serve nothing else, since their shift is taken away."""
    rows.basis.centre[0] = 0.0
    solved = solve_sums(rows, *sum_by_key(rows, partial(_block_sums, by), _add_pairs_at))
    if (fits := solved.unresolved()).size:
        keys = solved.keys.spelt()
        places = {keys[fit]: k for k, fit in enumerate(fits.tolist())}
        solved.resolve(fits, rows.sweep(partial(_block_squares, by, places, solved.residual[fits])))
    return solved


def solve_sums(rows: Rows, keys: Keys, sums: Floats) -> Grouped:
    """The fit of each key, from `sums_by_index` of unshifted `rows`."""
    basis, width = rows.basis, rows.width
    count, side = keys.values.size, width + 1
    combinations, pivots = np.zeros((count, 2, side, side)), np.zeros((count, 2, side))
    shift, squares = np.zeros((count, side)), np.zeros((count, side + 1))
    intercept = int(basis.design.intercept)
    room = np.empty((2, side, side)), np.empty(side)
    _solve_each(sums, _rounding(basis), intercept, *room, combinations, pivots, shift, squares)
    kept, working = pivots[:, 0, :width] > 0, 0.0 - combinations[:, 0, width, :width]
    with np.errstate(over="ignore", invalid="ignore"):
        root = (
            combinations[:, 0, :width, :width]
            / np.sqrt(np.where(kept, pivots[:, 0, :width], np.inf))[..., None]
        )
        condition = np.einsum("gkj,gkj,gj->g", root, root, squares[:, :width])
    # A group's condition number bounds the square of its closeness, in units of the inputs' rounding.
    if coarsen(rows, sqrt(np.fmax.reduce(condition, initial=0.0) * width) * _rounding(basis).max()):
        return solve_sums(rows, keys, sums)
    estimability = _estimability(rows, combinations[:, 0], pivots, root, shift, squares, sums[0, :, -1])
    slopes, root = working * basis.scale, root * basis.scale
    # The other combinations are orthogonal to the intercept, so about the means it has no part in them.
    unit_root = root.swapaxes(1, 2).copy()
    unit_root[:, :intercept, intercept:] = 0.0
    coef, accurate = slopes.copy(), condition <= EXACT_CONDITION
    if (to_user := basis.design.to_user) is not None:
        coef, root, accurate = coef @ to_user[0].T, root @ to_user[0].T, condition <= ROUNDED_CONDITION
    if to_user is not None or basis.design.levels:
        # Which of such columns is redundant depends on the centres and the levels that the group has.
        accurate &= kept.all(axis=1)
    elif not kept.all() and weight_ratio(rows) > ON_GRAM:
        # The weights may be what hides a column, which a group's own fit finds out.
        accurate &= kept.all(axis=1)
    slopes[:, :intercept], shift[:, :width] = 0.0, shift[:, :width] / basis.scale
    coef, unit_se = (np.where(kept, values, np.nan) for values in (coef, np.hypot.reduce(root, axis=1)))
    accurate &= np.isfinite(squares).all(axis=1)
    n, rss, total = sums[0, :, -1], pivots[:, 0, width], squares[:, -1]
    residual = combinations[:, :, width].copy()
    with np.errstate(over="ignore", invalid="ignore"):
        resolution = np.square(
            RESOLUTION * np.einsum("gj,gj->g", abs(residual[:, 0]), np.sqrt(squares[:, :side]))
        )
    checks = estimability, condition, residual, resolution
    return Grouped(keys, accurate, shift, slopes, coef, unit_se, unit_root, n, rss, total, *checks)


def _estimability(
    rows: Rows, combinations: Floats, pivots: Floats, root: Floats, means: Floats, squares: Floats, n: Floats
) -> Estimability:
    """Each group's test, of a row in the design's basis less the group's means."""
    basis, width, weight = rows.basis, rows.width, rows.totals.total_weight / rows.totals.size
    first = int(basis.design.intercept)
    redundant, rounding = pivots[:, 0, :width] == 0, _rounding(basis)[:width]
    test = Estimability.everywhere(len(pivots), width)
    if (at := np.flatnonzero(redundant.any(axis=1) & np.isfinite(squares).all(axis=1))).size:
        null, norms = combinations[at, :width, :width] * redundant[at, :, None], np.sqrt(squares[at, :width])
        noise, reach = np.einsum("gkj,gj->gk", np.abs(null), rounding * norms), np.hypot.reduce(root[at], 1)
        # About the means, the intercept takes no part in a combination, and its error is that of a mean.
        null[..., :first], reach[:, :first] = 0.0, 1 / norms[:, :first]
        leftover = pivots[at, 1, :width] * redundant[at] / sqrt(weight)
        probe, slack, floor = Estimability.of(
            null, rounding, means[at, :width], noise, leftover, reach, n[at]
        )
        test.probe[at], test.slack[at] = probe * basis.scale, slack * basis.scale
        test.floor[at] = floor + slack[:, :first].sum(axis=1)
    return test


def _rounding(basis: WorkingBasis) -> Floats:
    """The residual that rounding can leave of each column, relative to its norm."""
    rounding = np.full(basis.width + 1, RESOLUTION)
    rounding[: basis.width] += REDUNDANT_ROUNDINGS * basis.precision
    rounding[: basis.design.intercept] = RESOLUTION
    return rounding


def _block_sums(by: str, block: Block) -> Keyed:
    index, keys = numbered(block.chunk.columns[by])
    return Keyed(keys, sums_by_index(block, index, keys.values.size))


def _block_squares(by: str, places: dict[Any, int], residual: Floats, block: Block) -> Floats:
    index, keys = numbered(block.chunk.columns[by])
    own = np.array([places.get(key, -1) for key in keys.spelt()], np.int64)[index]
    rows = np.flatnonzero(own >= 0)
    squares = residual_squares(block, rows, rows + 1, residual[own[rows]])
    return np.bincount(own[rows], squares, len(places)).astype(float)


def residual_squares(block: Block, starts: Ints, stops: Ints, residual: Floats) -> Floats:
    """The weighted sum of squares in each run of rows, of its own `Grouped.residual`."""
    out, weights = np.zeros(starts.size), _ONES if block.total_weight is None else block.total_weight
    _add_squares(np.ascontiguousarray(block.dense()), weights, starts, stops, residual, out)
    return out


def sums_by_index(block: Block, index: Ints, count: int) -> Floats:
    """The lower triangle of each group's Gram matrix, row by row, and then its count of rows."""
    side = block.full_width
    sums = np.zeros((2, count, side * (side + 1) // 2 + 1))
    _add_rows(
        np.ascontiguousarray(block.dense().T),
        index,
        _ONES if block.total_weight is None else block.total_weight,
        sums,
    )
    sums[0, :, -1] = np.bincount(index, block.counts, count)
    return sums


def _add_pairs_at(total: Floats, index: Ints, sums: Floats) -> None:
    total[:, index] = add_pairs(total.take(index, axis=1), sums)


@kernel
def _add_rows(columns: Floats, index: Ints, total_weight: Floats, out: Floats) -> None:
    for i in range(index.size):
        key, at = index[i], 0
        for a in range(columns.shape[0]):
            left, left_low = times(columns[a, i], 0.0, total_weight[i] if total_weight.size else 1.0, 0.0)
            for b in range(a + 1):
                high, low = plus_product(out[0, key, at], out[1, key, at], left, left_low, columns[b, i], 0.0)
                out[0, key, at], out[1, key, at] = high, low
                at += 1


@kernel
def _add_squares(
    rows: Floats, weights: Floats, starts: Ints, stops: Ints, residual: Floats, out: Floats
) -> None:
    for k in range(out.size):
        for i in range(starts[k], stops[k]):
            high = low = 0.0
            for a in range(rows.shape[1]):
                high, low = plus_product(high, low, residual[k, 0, a], residual[k, 1, a], rows[i, a], 0.0)
            out[k] += (high + low) ** 2 * (weights[i] if weights.size else 1.0)


@kernel
def _solve_each(
    sums: Floats,
    relative: Floats,
    intercept: int,
    gram: Floats,
    rounding: Floats,
    combinations: Floats,
    pivots: Floats,
    shift: Floats,
    squares: Floats,
) -> None:
    """Factorise each group's matrix. `squares` gets its diagonal and then y's total sum of squares.

    With an intercept, `shift` gets the columns' means and the prediction there, so that predictions
    do not cancel.
    """
    y = relative.size - 1
    for group in range(sums.shape[1]):
        at = 0
        for a in range(y + 1):
            for b in range(a + 1):
                gram[0, a, b] = gram[0, b, a] = sums[0, group, at]
                gram[1, a, b] = gram[1, b, a] = sums[1, group, at]
                at += 1
            squares[group, a] = gram[0, a, a]
            rounding[a] = relative[a] * sqrt(gram[0, a, a])
        total, total_low, sum_y, sum_y_low = gram[0, y, y], gram[1, y, y], gram[0, y, 0], gram[1, y, 0]
        eliminate(gram, rounding, y, combinations[group], pivots[group])
        if intercept:
            level = level_low = 0.0
            for a in range(y):
                shift[group, a] = mean = gram[0, a, 0] if a else 1.0
                part, part_low = combinations[group, 0, y, a], combinations[group, 1, y, a]
                level, level_low = plus_product(level, level_low, -part, -part_low, mean, 0.0)
            shift[group, y] = level
            total = plus_product(total, total_low, -sum_y, -sum_y_low, gram[0, y, 0], gram[1, y, 0])[0]
        squares[group, y + 1] = total if total > rounding[y] ** 2 else 0.0
