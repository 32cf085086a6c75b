"""The kernel that adds a block's rows to their clusters' sums."""

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import address_of, floats_at, interpretable, prefetch
from phifit.compiled.tiles import PITCH, TILE, load_tile, tile_in

#: Rows by which the fetch of a cluster's sums runs ahead, since with many clusters they miss the cache.
AHEAD = 16


@interpretable
def add_rows(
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
