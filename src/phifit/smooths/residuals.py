"""What a fit's residuals say of its size: detail that the knots missed, and rows that copy one another."""

from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk, Labels
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: A variable, and its least and greatest value.
Span = tuple[Node, float, float]

#: The rows that are looked at, and the stripes along a variable by which they are picked from more.
WATCHED, _STRIPES = 30_000, 3e3 * np.pi
#: The normal deviate from which neighbours' residuals agree beyond chance.
_BEYOND_CHANCE = 5.0
#: Minus the log of the chance that noise passes for a wave; the intervals for each cycle, and the fewest.
_RARE, _A_CYCLE, _LEAST = 7.0, 4.0, 3.0
#: Copies lie within this share of the mean spacing in the smooth's variable, and of the range in the others.
_NEAR, _NEAR_OTHERS = 0.2, 0.05 * np.pi / 3
#: The correlation from which rows are copies, and the design effect from which that matters.
_ALIKE, _MATTERS = 0.5, 1.5


def watched(rows: Rows, span: Span) -> Block:
    """All the rows, or some that their values pick, and not their order."""
    share = WATCHED / rows.totals.size
    block = rows.block(joined_chunks(rows.source.sweep(partial(_picked, span, share))))
    if block.size > WATCHED / 10 or share >= 1:
        return block
    # The stripes can miss a variable that has few values.
    return rows.block(joined_chunks(rows.sweep(partial(_drawn, share))))


def missed_detail(x: Floats, knots: Floats, scores: Floats, counts: Floats, most: int) -> int:
    """The intervals needed to follow what the residuals' scores still share with their neighbours, or 0.

    In bins ever finer than the knots, the products of different rows' scores have a mean of 0 whatever the
    spread of each.
    """
    intervals = knots.size - 1
    levels = max(int(np.log2(most / intervals)), 0) + 1
    places = np.interp(x, knots, np.arange(knots.size) * 2.0**levels)
    bins = (places + 1e-6).astype(np.intp).clip(0, (intervals << levels) - 1)
    scores = scores / (np.abs(scores).max() or 1.0)
    squares = np.square(scores)
    sums = np.array(
        [np.bincount(bins, counts * part, intervals << levels) for part in (scores, squares, squares**2)]
    )
    best, found = _BEYOND_CHANCE, 0
    for level in range(levels, 0, -1):
        variance = 2 * (np.square(sums[1]) - sums[2]).sum()
        if variance > 0 and (deviate := (np.square(sums[0]) - sums[1]).sum() / variance**0.5) > best:
            best, found = deviate, intervals << level
        sums = sums[:, ::2] + sums[:, 1::2]
    return found


def missed_wave(x: Floats, scores: Floats, counts: Floats, most: int) -> int:
    """The intervals that it takes to follow a wave in the residuals' scores, if `most` can; else 0.

    Neighbours hardly agree on a wave with few rows a cycle, but it stands out of the periodogram, in which
    noise of any spread is exponential (Fisher, 1929).
    """
    size = 1 << (4 * most).bit_length()
    scores = scores / (np.abs(scores).max() or 1.0)
    bins = ((x - x.min()) * (size / 2 / (np.ptp(x) or 1.0))).astype(np.intp)
    # The padding puts frequencies half a cycle apart.
    powers = np.abs(np.fft.rfft(np.bincount(bins, counts * scores, size))[: int(2 * most / _LEAST) + 1]) ** 2
    peak = int(powers.argmax())
    stands_out = powers[peak] > (np.log(powers.size) + _RARE) * (counts @ np.square(scores))
    return min(int(_A_CYCLE * peak / 2), most) if stands_out else 0


def design_effect(block: Block, x: Floats, spacing: float, residuals: Floats, counts: Floats) -> float:
    """How many rows are worth one, where rows that nearly share all inputs nearly share their residual."""
    order, runs = x.argsort(), np.empty(x.size, np.int64)
    runs[order] = np.cumsum(np.diff(x[order], prepend=x.min()) > _NEAR * spacing)
    groups: Ints = runs
    for name in block.design.inputs:
        codes = _coarse(block.chunk.columns[name])
        groups = np.unique(groups * (codes.max() + 1) + codes, return_inverse=True)[1]
    sizes, sums, squares = (np.bincount(groups, counts * part) for part in (1.0, residuals, residuals**2))
    if not (pairs := float((sizes - 1).clip(0) @ squares)):
        return 1.0
    correlation = float((np.square(sums) - squares)[sizes > 1].sum()) / pairs
    effect = 1 + min(correlation, 1.0) * (sizes.sum() / sizes.size - 1)
    return effect if correlation > _ALIKE and effect > _MATTERS else 1.0


def _coarse(column: Floats | Labels) -> Ints:
    if isinstance(column, Labels):
        return column.codes.astype(np.int64)
    return ((column - column.min()) / (_NEAR_OTHERS * np.ptp(column) or 1.0)).astype(np.int64)


def _picked(span: Span, share: float, chunk: Chunk) -> list[Chunk]:
    if share >= 1:
        return [chunk]
    node, low, high = span
    with np.errstate(invalid="ignore"):
        turns = np.abs(evaluate(node, chunk) - (low / 2 + high / 2)) * (_STRIPES / (high - low)) + 0.5
        return [chunk.take(np.flatnonzero(turns - np.floor(turns) < share))]


def _drawn(share: float, block: Block) -> list[Chunk]:
    return [block.chunk.take(block.drawn(share, 0))]
