"""The rows that are cross-validated by refitting: a sample by content, in an order of its own."""

from collections.abc import Callable
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.hashing import stream, uniform
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.tuning.folds import Folds
from phifit.tuning.keys import Key, of_content

#: Distinct rows that are cross-validated: at least so many, and so many for each column.
SAMPLE_ROWS, ROWS_PER_COLUMN = 20_000, 100
#: The sample's column of counts. No formula can name it.
COUNTS = "\0counts"


def sample_of(rows: Rows, response: Key, folds: Folds, seed: int) -> tuple[Chunk, bool]:
    """The rows with the least lots, those that are equal as one with a count; and whether they are all."""
    lots = partial(_lots, of_content(rows, response), stream(seed, "sample to tune"))
    wanted, limit = max(SAMPLE_ROWS, ROWS_PER_COLUMN * rows.width), 1.0
    if rows.totals.size > wanted:
        least = rows.sweep(partial(_least_lots, lots, wanted + 1), partial(_least_of_both, wanted + 1))
        limit = least[-1] if least.size > wanted else 1.0
    chunks, marks = rows.sweep(partial(_drawn, lots, limit, folds))
    return _merged(joined_chunks(chunks), np.hstack(marks))[0], limit == 1


def _lots(content: Callable[[Chunk], Floats], salt: int, chunk: Chunk) -> Floats:
    return uniform(np.abs(content(chunk)).astype(np.int64), salt)


def _least_lots(lots: Callable[[Chunk], Floats], count: int, block: Block) -> Floats:
    return np.unique(lots(block.chunk))[:count]


def _least_of_both(count: int, left: Floats, right: Floats) -> Floats:
    return np.union1d(left, right)[:count]


def _drawn(
    lots: Callable[[Chunk], Floats], limit: float, folds: Folds, block: Block
) -> tuple[list[Chunk], list[Floats]]:
    """Rows are equal if they have the same marks, one of which is a random combination of their columns."""
    drawn = lots(block.chunk)
    block, ones = block.subset(index := np.flatnonzero(drawn < limit)), np.ones(index.size)
    weights, counts = (ones if each is None else each for each in (block.weights, block.counts))
    chunk, combination = block.chunk, block.fitted(uniform(np.arange(block.width), 0))
    marks = np.array(
        [folds.numbers(chunk), weights, combination, block.design.explained(chunk), drawn[index]]
    )
    chunk, marks = _merged(chunk._replace(columns={**chunk.columns, COUNTS: counts}), marks)
    return [chunk], [marks]


def _merged(chunk: Chunk, marks: Floats) -> tuple[Chunk, Floats]:
    order = np.lexsort(marks)
    starts = np.flatnonzero(np.diff(marks[:, order], prepend=np.nan).any(axis=0))
    counts = np.add.reduceat(chunk.columns[COUNTS][order], starts)
    chunk = chunk.take(order[starts])
    return chunk._replace(columns={**chunk.columns, COUNTS: counts}), marks[:, order[starts]]
