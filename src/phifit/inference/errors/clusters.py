"""Sums of scores by cluster."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import scipy

from phifit.arrays import Floats, Ints
from phifit.compiled.cluster_sums import add_rows
from phifit.compiled.hashing import uniform
from phifit.data.source import Labels
from phifit.linalg.whitening import scaled
from phifit.notes import Note, Option
from phifit.objective.covariance import withheld
from phifit.rows.block import Block, vector
from phifit.rows.keys import Keyed, Numbering, key_bits, numbered, sum_by_key
from phifit.rows.rows import Rows

#: With fewer clusters than this, nominal 95% intervals commonly cover less than 93%.
FEW_CLUSTERS = 30
#: A column that makes clusters, or two whose combinations do.
Key = str | tuple[str, str]


def cluster_sums(rows: Rows, key: Key, scores: Callable[[Block], Floats]) -> Floats:
    """Σ count · score · φ within each cluster, as clusters × columns, in order of first appearance."""
    if rows.source.resident:
        return rows.sweep(partial(_Running, key, scores), _Running.merged).total()[:, : rows.width]
    return sum_by_key(rows, partial(_block_sums, key, scores)).sums[:, : rows.width]


def cluster_totals(rows: Rows, *functions: Callable[[Block], Floats]) -> Floats:
    """Each cluster's count, and its Σ count · value for each function, in the order of `cluster_sums`."""
    assert rows.weighting.cluster is not None
    return sum_by_key(rows, partial(_block_totals, rows.weighting.cluster, functions)).sums


def sums_by_time(rows: Rows, time: str, scores: Callable[[Block], Floats]) -> tuple[Floats, Floats]:
    """Σ count · score · φ, and Σ count · score, at each distinct time in ascending order."""
    keys, sums = sum_by_key(rows, partial(_block_sums, time, scores))
    sums = sums[np.argsort(keys.values)]
    return sums[:, : rows.width], sums[:, rows.width]


def cluster_notes(clusters: int, rank: int, remedy: Note | None = None) -> tuple[Note, ...]:
    """What to say of too few clusters."""
    if clusters < 2:
        return withheld("", "all rows are in one cluster. Leave out ", Option("cluster")).notes
    if clusters <= rank:
        text = (
            f"There are only {clusters:,} clusters for {rank:,} coefficients. Errors are too small for "
            "terms that tell single clusters apart, and not all terms can be tested at once."
        )
    elif clusters < FEW_CLUSTERS:
        text = f"There are only {clusters} clusters, so the standard errors are rough and tend to be small."
    else:
        return ()
    return (Note("few_clusters", text, remedy or "", clusters=clusters),)


class _Running:
    """Blocks in this process's memory, whose rows are added to one table as the blocks are merged.

    With many clusters, a table for each block would be as large as the block, and would be added again.
    """

    def __init__(self, key: Key, scores: Callable[[Block], Floats], block: Block) -> None:
        self.key, self.numbering, self.sums = key, Numbering(), np.zeros((0, block.width + 1))
        self.waiting = [(block.alone(), vector(scaled(scores(block), block.counts)))]

    def merged(self, other: "_Running") -> "_Running":
        assert other.waiting, "Blocks in memory are merged one at a time, from the left."
        self.waiting += other.waiting
        self.total()
        return self

    def total(self) -> Floats:
        for block, values in self.waiting:
            keys = _keys(self.key, block, resident=True)
            index = self.numbering(keys.codes if isinstance(keys, Labels) else keys)
            if self.numbering.count > len(self.sums):
                known, self.sums = self.sums, np.zeros((4 * self.numbering.count, block.full_width))
                self.sums[: len(known)] = known
            add_block(block, index, values, self.sums)
        self.waiting = []
        return self.sums[: self.numbering.count]


def _keys(key: Key, block: Block, resident: bool) -> Floats | Labels:
    """A pair's key is a hash of 53 bits. Among a billion pairs some tens merge, which moves no error."""
    if isinstance(key, str):
        column = block.chunk.columns[key]
        return column if isinstance(column, Labels) else column.ravel()
    first, second = (key_bits(block.chunk.columns[name], resident) for name in key)
    return uniform(first ^ uniform(second, 1).view(np.int64), 2)


def _block_sums(key: Key, scores: Callable[[Block], Floats], block: Block) -> Keyed:
    """The column of y holds the sums of the scores themselves."""
    index, keys = numbered(_keys(key, block, resident=False))
    sums, values = np.zeros((keys.values.size, block.width + 1)), vector(scaled(scores(block), block.counts))
    add_block(block.alone(), index, values, sums)
    sums[:, block.width] = np.bincount(index, values, len(sums))
    return Keyed(keys, sums)


def _block_totals(key: str, functions: Sequence[Callable[[Block], Floats]], block: Block) -> Keyed:
    index, keys = numbered(block.chunk.columns[key])
    parts = block.counts, *(scaled(function(block), block.counts) for function in functions)
    return Keyed(keys, np.array([np.bincount(index, one, keys.values.size) for one in parts], float).T)


def add_block(block: Block, index: Ints, values: Floats, sums: Floats) -> None:
    """Add each row's value · φ to the row of `sums` that its `index` names."""
    add_rows(block.panels, block.centre, block.dense_at, index, values, block.room(), sums)
    if block.sparse is not None:
        starts = np.arange(block.size + 1)
        members = scipy.sparse.csc_array((values, index, starts), shape=(len(sums), block.size))
        found = (members @ block.sparse_matrix).tocoo()
        sums[found.row, found.col] += found.data
