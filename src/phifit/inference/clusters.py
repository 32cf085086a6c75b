"""Cluster-robust covariances (Liang and Zeger, 1986), for any loss with an estimating equation."""

from collections.abc import Callable
from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.inference.errors import Covariance
from phifit.inference.whitened import narrowed, scaled
from phifit.jit import floats_at, kernel
from phifit.linalg.block import Block, vector
from phifit.linalg.keys import Keyed, numbered, sum_by_key
from phifit.linalg.rows import Rows
from phifit.linalg.tiles import PITCH, TILE, load_tile, tile_in

#: With fewer clusters than this, nominal 95% intervals commonly cover less than 93%.
FEW_CLUSTERS = 30


def cluster_sums(rows: Rows, scores: Callable[[Block], Floats]) -> Floats:
    """Σ count · score · φ within each cluster, as clusters × columns."""
    assert rows.weighting.cluster is not None
    return sum_by_key(rows, partial(_block_sums, rows.weighting.cluster, scores)).sums[:, : rows.width]


def cluster_covariance(influence: Floats, rows: Rows, rank: int, method: str) -> Covariance:
    """The covariance from each cluster's influence on the coefficients, with the CR1 small-sample factor."""
    clusters, n = len(influence), rows.census.n
    notes = cluster_notes(clusters, rank)
    if clusters < 2:
        return Covariance(method, None, 0, notes)
    factor = clusters / (clusters - 1) * (n - 1) / (n - rank)
    return Covariance(method, narrowed(influence.T) * np.sqrt(factor), clusters - 1, notes)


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


def _block_sums(key: str, scores: Callable[[Block], Floats], block: Block) -> Keyed:
    index, keys = numbered(block.chunk.columns[key])
    values = vector(scaled(scores(block), block.counts))
    sums = np.zeros((keys.values.size, block.full_width))
    _add_rows(block.panels, block.centre, block.dense_at, index, values, block.room(), sums)
    if block.sparse is not None:
        from scipy.sparse import csc_array

        members = csc_array((values, index, np.arange(block.size + 1)), shape=(len(sums), block.size))
        sums += (members @ block.sparse_matrix).toarray()
    return Keyed(keys, sums)


@kernel
def _add_rows(
    panels: Ints, centre: Floats, positions: Ints, index: Ints, values: Floats, room: Floats, out: Floats
) -> None:
    """Add value · the dense columns of each row to the row `index` of `out`."""
    tile = tile_in(room)
    for start in range(0, values.size, TILE):
        count = min(TILE, values.size - start)
        load_tile(panels, centre, start, count, tile)
        for i in range(count):
            row, key, value = floats_at(tile + 8 * i), index[start + i], values[start + i]
            for j in range(positions.size):
                out[key, positions[j]] += value * row[j * (PITCH // 8)]
