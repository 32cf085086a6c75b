"""Least squares in every window: in float64 where that is accurate, and else from double-double sums."""

from collections.abc import Iterator

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.compensated import add_pairs
from phifit.compiled.rolling import CONDITION, LANES, Rolled, roll
from phifit.data.source import Chunk, add
from phifit.data.threads import map_merge
from phifit.rows.block import Block
from phifit.rows.keys import Keys
from phifit.rows.residuals import row_counts
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.grouped import Grouped, residual_squares, solve_sums, sums_by_index

#: Columns beyond which a window's own fit is quicker.
MAX_WIDTH = 100
#: The values of a batch's rows, and of its double-double sums: few enough to stay in cache.
ROW_CELLS, SUM_CELLS = 1 << 18, 1 << 19
#: The condition number up to which powers and products, which were rounded, leave ten digits.
ROUNDED_CONDITION = 1e12
#: A column that varies by fewer roundings than this may be redundant, which float64 does not decide.
FEW_ROUNDINGS = 1e3
#: The rows that a batch may go through for its windows' sums of squares, which takes a few seconds.
MOST_VISITS = 2e8


def solve_rolling(rows: Rows, held: Chunk, ends: list[Ints], out: Rolled) -> Ints:
    """Write each window's fit, and give those that need `solve_exactly`.

    `rows` have the user's columns, unshifted. `held` has the complete ones in order. See `roll` for `ends`.
    """
    basis, count = rows.basis, ends[0].size
    shares = np.square(FEW_ROUNDINGS * basis.precision) + (basis.design.degrees > 1) / ROUNDED_CONDITION
    units = np.array([basis.scale, CONDITION * shares])
    size = max(ROW_CELLS // (rows.width + 1), 2 * int((ends[1] - ends[0]).max()), LANES)

    def solve(first: int) -> list[Ints]:
        own = np.array([each[first : first + size] for each in ends])
        block = _block(rows, held, own[0, 0], own[1, -1])
        own[:3] = np.maximum(own[:3] - own[0, 0], -1)
        weights, counts = block.total_weight, row_counts(block)
        both = np.empty((2, 0)) if weights is None else np.array([weights, counts])
        columns = np.ascontiguousarray(block.dense().T)
        return [first + np.flatnonzero(roll(columns, both, own, units, basis.design.intercept, out))]

    firsts = range(0, count, size)
    return np.concatenate(map_merge(solve, firsts, add, rows.source.threads, len(firsts)))


def solve_exactly(rows: Rows, held: Chunk, starts: Ints, stops: Ints) -> Iterator[tuple[slice, Grouped]]:
    """Batches of windows, solved as groups are."""
    size = max(SUM_CELLS // (rows.width + 1) ** 2, LANES)
    for at in (slice(first, first + size) for first in range(0, starts.size, size)):
        cuts = np.unique([starts[at], stops[at]])
        block, pieces = _block(rows, held, cuts[0], cuts[-1]), np.arange(cuts.size - 1)
        sums = sums_by_index(block, pieces.repeat(np.diff(cuts)), pieces.size)
        sums = _run_sums(sums, cuts.searchsorted(starts[at]), cuts.searchsorted(stops[at]))
        solved = solve_sums(rows, Keys(np.arange(sums.shape[1], dtype=float), None), sums)
        if (rows.basis.design.degrees > 1).any():
            # A product of ill-conditioned columns may seem redundant only because it was rounded.
            limit = np.where(np.isnan(solved.coef).any(axis=1), CONDITION, ROUNDED_CONDITION)
            solved.accurate[~(solved.condition <= limit)] = False
        fits = solved.unresolved()
        if (fits := fits[np.cumsum((stops[at] - starts[at])[fits]) <= MOST_VISITS]).size:
            first, last = (each[at][fits] - cuts[0] for each in (starts, stops))
            solved.resolve(fits, residual_squares(block, first, last, solved.residual[fits]))
        yield at, solved


def _block(rows: Rows, held: Chunk, start: int, stop: int) -> Block:
    columns = {name: values[start:stop] for name, values in held.columns.items()}
    weights, counts = (None if name is None else columns[name] for name in rows.weighting[:2])
    chunk, basis = Chunk(int(stop - start), columns), rows.basis
    return Block(chunk, basis.design, basis.centre, fitting=True, weights=weights, counts=counts)


def _run_sums(pieces: Floats, starts: Ints, stops: Ints) -> Floats:
    """The sum of each run of pieces, from runs of 1, 2, 4 and so on, so that nothing is subtracted."""
    total, length = np.zeros((2, starts.size, pieces.shape[2])), 1
    while (starts < stops).any():
        at = np.flatnonzero((stops - starts) & length)
        total[:, at] = add_pairs(total.take(at, axis=1), pieces.take(starts[at], axis=1))
        starts[at] += length
        pieces = add_pairs(pieces[:, :-length].copy(), pieces[:, length:].copy())
        length *= 2
    return total
