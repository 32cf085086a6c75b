"""Sums of scores by cluster."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import scipy

from phifit.arrays import Floats, Ints
from phifit.compiled.cluster_sums import add_rows
from phifit.data.source import Labels
from phifit.linalg.whitening import scaled
from phifit.notes import Note, Option
from phifit.objective.covariance import withheld
from phifit.rows.block import Block, vector
from phifit.rows.keys import Keyed, Numbering, numbered, sum_by_key
from phifit.rows.rows import Rows

#: With fewer clusters than this, nominal 95% intervals commonly cover less than 93%.
FEW_CLUSTERS = 30


def cluster_sums(rows: Rows, scores: Callable[[Block], Floats]) -> Floats:
    """Σ count · score · φ within each cluster, as clusters × columns, in order of first appearance."""
    key = rows.weighting.cluster
    assert key is not None
    if rows.source.resident:
        return rows.sweep(partial(_Running, key, scores), _Running.merged).total()[:, : rows.width]
    return sum_by_key(rows, partial(_block_sums, key, scores)).sums[:, : rows.width]


def cluster_totals(rows: Rows, *functions: Callable[[Block], Floats]) -> Floats:
    """Each cluster's count, and its Σ count · value for each function, in the order of `cluster_sums`."""
    assert rows.weighting.cluster is not None
    return sum_by_key(rows, partial(_block_totals, rows.weighting.cluster, functions)).sums


def cluster_notes(clusters: int, rank: int) -> tuple[Note, ...]:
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
    return (Note("few_clusters", text, clusters=clusters),)


class _Running:
    """Blocks in this process's memory, whose rows are added to one table as the blocks are merged.

    With many clusters, a table for each block would be as large as the block, and would be added again.
    """

    def __init__(self, key: str, scores: Callable[[Block], Floats], block: Block) -> None:
        self.key, self.numbering, self.sums = key, Numbering(), np.zeros((0, block.full_width))
        self.waiting = [(block, vector(scaled(scores(block), block.counts)))]

    def merged(self, other: "_Running") -> "_Running":
        assert other.waiting, "Blocks in memory are merged one at a time, from the left."
        self.waiting += other.waiting
        self.total()
        return self

    def total(self) -> Floats:
        for block, values in self.waiting:
            keys = block.chunk.columns[self.key]
            index = self.numbering(keys.codes if isinstance(keys, Labels) else keys)
            if self.numbering.count > len(self.sums):
                known, self.sums = self.sums, np.zeros((4 * self.numbering.count, block.full_width))
                self.sums[: len(known)] = known
            _add_block(block, index, values, self.sums)
        self.waiting = []
        return self.sums[: self.numbering.count]


def _block_sums(key: str, scores: Callable[[Block], Floats], block: Block) -> Keyed:
    index, keys = numbered(block.chunk.columns[key])
    sums = np.zeros((keys.values.size, block.full_width))
    _add_block(block, index, vector(scaled(scores(block), block.counts)), sums)
    return Keyed(keys, sums)


def _block_totals(key: str, functions: Sequence[Callable[[Block], Floats]], block: Block) -> Keyed:
    index, keys = numbered(block.chunk.columns[key])
    parts = block.counts, *(scaled(function(block), block.counts) for function in functions)
    return Keyed(keys, np.array([np.bincount(index, one, keys.values.size) for one in parts], float).T)


def _add_block(block: Block, index: Ints, values: Floats, sums: Floats) -> None:
    add_rows(block.panels, block.centre, block.dense_at, index, values, block.room(), sums)
    if block.sparse is not None:
        starts = np.arange(block.size + 1)
        members = scipy.sparse.csc_array((values, index, starts), shape=(len(sums), block.size))
        found = (members @ block.sparse_matrix).tocoo()
        sums[found.row, found.col] += found.data
