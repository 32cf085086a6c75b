"""Cluster-robust covariances (Liang and Zeger, 1986), for any loss with an estimating equation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import address_of, floats_at, kernel, prefetch
from phifit.compiled.tiles import PITCH, TILE, load_tile, tile_in
from phifit.data.source import Labels
from phifit.errors import quoted
from phifit.linalg.whitening import narrowed, scaled
from phifit.objective.covariance import Covariance
from phifit.rows.block import Block, vector
from phifit.rows.keys import Keyed, Numbering, numbered, sum_by_key
from phifit.rows.rows import Rows

#: With fewer clusters than this, nominal 95% intervals commonly cover less than 93%.
FEW_CLUSTERS = 30
#: A clustered error this far below the classical one is what rounding leaves of sums that must vanish.
VANISHED = 1e-7
#: Rows by which the fetch of a cluster's sums runs ahead, since with many clusters they miss the cache.
AHEAD = 16


def cluster_sums(rows: Rows, scores: Callable[[Block], Floats]) -> Floats:
    """Σ count · score · φ within each cluster, as clusters × columns, in order of first appearance."""
    key = rows.weighting.cluster
    assert key is not None
    if rows.source.resident:
        return rows.sweep(partial(_Running, key, scores), _Running.merged).total()[:, : rows.width]
    return sum_by_key(rows, partial(_block_sums, key, scores)).sums[:, : rows.width]


def cluster_covariance(
    influence: Floats, rows: Rows, rank: int, method: str, turn: Floats | None = None
) -> Covariance:
    """The covariance from each cluster's influence on the coefficients, with the CR1 small-sample factor.

    With `turn`, the influence is `influence`·`turn`ᵀ.
    """
    clusters, n = len(influence), rows.totals.n
    notes = cluster_notes(clusters, rank)
    if clusters < 2:
        return Covariance(method, None, 0, notes)
    root = narrowed(influence.T) * np.sqrt(clusters / (clusters - 1) * (n - 1) / (n - rank))
    return Covariance(method, root if turn is None else turn @ root, clusters - 1, notes)


def without_vanished(errors: Covariance, rows: Rows, squares: Floats, classical: Floats) -> Covariance:
    """Withhold the errors that the design makes zero. The roots are least squares', clustered and not."""
    clustered, usual = (
        np.hypot.reduce(rows.basis.user_directions(root), axis=1, initial=0.0)
        for root in (squares, classical)
    )
    if not (vanished := np.flatnonzero(clustered < VANISHED * usual).tolist()):
        return errors
    reason = (
        "since the model fits single clusters by terms of their own, which leaves no variation between "
        "clusters to measure."
    )
    if len(vanished) == np.count_nonzero(usual):
        note = f"There are no standard errors, {reason} Cluster by a finer column, or drop those terms."
        return Covariance(errors.method, None, errors.df, (note,))
    note = (
        f"There is no standard error for {quoted([rows.basis.design.names[j] for j in vanished])}, {reason}"
    )
    return replace(errors, notes=(*errors.notes, note), unmeasured=tuple(vanished))


def cluster_notes(clusters: int, rank: int) -> tuple[str, ...]:
    """What to say of too few clusters."""
    if clusters < 2:
        return ("There are no standard errors, since all rows are in one cluster. Leave out cluster=.",)
    if clusters <= rank:
        return (
            f"There are only {clusters:,} clusters for {rank:,} coefficients. Errors are too small for "
            "terms that tell single clusters apart, and not all terms can be tested at once.",
        )
    if clusters < FEW_CLUSTERS:
        return (
            f"There are only {clusters} clusters, so the standard errors are rough and tend to be small.",
        )
    return ()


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


def _add_block(block: Block, index: Ints, values: Floats, sums: Floats) -> None:
    _add_rows(block.panels, block.centre, block.dense_at, index, values, block.room(), sums)
    if block.sparse is not None:
        from scipy.sparse import csc_array

        members = csc_array((values, index, np.arange(block.size + 1)), shape=(len(sums), block.size))
        found = (members @ block.sparse_matrix).tocoo()
        sums[found.row, found.col] += found.data


@kernel
def _add_rows(
    panels: Ints, centre: Floats, positions: Ints, index: Ints, values: Floats, room: Floats, out: Floats
) -> None:
    """Add value · the dense columns of each row to the row `index` of `out`."""
    tile, length = tile_in(room), 8 * out.shape[1]
    for start in range(0, values.size, TILE):
        count = min(TILE, values.size - start)
        load_tile(panels, centre, start, count, tile)
        for i in range(count):
            soon = address_of(out) + length * index[min(start + i + AHEAD, values.size - 1)]
            for offset in range(0, 8 * positions.size + 56, 64):
                prefetch(soon + offset)
            row, value = floats_at(tile + 8 * i), values[start + i]
            target = floats_at(address_of(out) + length * index[start + i])
            for j in range(positions.size):
                target[positions[j]] += value * row[j * (PITCH // 8)]
