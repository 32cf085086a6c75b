"""The rows as the units that can be left out one at a time.

A row's copies and near-copies would predict it almost perfectly, noise and all, so they make one site.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import stream, uniform
from phifit.rows.sample import Matrix, Sample

#: Near-copies lie within this many standard deviations of each other, and all other rows `GAP` times as far.
NEAR, GAP = 0.1, 5.0
#: Of scattered rows that have a neighbour within some distance, at most a fifth have none in the gap past it.
CLEAR_SHARE, FEWEST_CLEAR = 0.7, 6
PROBES, PROBED_NEIGHBOURS = 128, 256
#: With fewer sites, or fewer values of any input, new rows are expected at the same ones.
FEWEST_SITES = 12
#: So they are if a value has more rows than this share of the number of values.
RECURRING = 0.2


class Sites(NamedTuple):
    """Sites in a random order, in which any first few are a sample. `x` is inputs × sites.

    Attributes:
        weights: The total of each site's rows.
        removed: The part of it that is left out when the site is predicted. Where rows with the same inputs
            stay apart, equal values of y are replicates that happen to tie, and only one leaves.
        rows: The rows themselves, in the order of their sites.
        of_row: The site of each.
    """

    x: Floats
    y: Floats
    weights: Floats
    removed: Floats
    rows: Sample
    of_row: Ints

    @classmethod
    def of(cls, rows: Sample, seed: int, clumps: Ints | None = None, spread_out: bool = False) -> "Sites":
        """The result depends neither on the order of the rows or inputs, nor on their units.

        `clumps` numbers the rows' sites, if those are known. Where they are `spread_out` in some inputs, a
        mean would lie off the curve, so one row stands for each.
        """
        x, total = rows.matrix.dense, rows.total_weight
        standard = x - (x @ total / total.sum())[:, None]
        spreads = np.sqrt(np.square(standard) @ total / total.sum())
        standard /= np.where(spreads > 0, spreads, 1.0)[:, None]
        order = np.lexsort((*x[::-1], np.square(standard).sum(axis=0).astype(np.float32), rows.y))
        place = _by_first(_places(x), order)
        merged = _merged(standard, place, rows) if clumps is None else clumps
        site = _places(np.array([place, rows.y])) if merged is None else merged
        site = _by_first(site, order)
        site = uniform(np.arange(site.max() + 1), stream(seed, "kernel sites")).argsort().argsort()[site]
        order = np.lexsort((rows.y, site))
        x, rows, place, total, site = x[:, order], rows.take(order), place[order], total[order], site[order]
        weights = removed = np.asarray(np.bincount(site, total), float)
        one = np.empty(weights.size, np.int64)
        one[site] = np.arange(site.size)
        if merged is None:
            replicated = np.bincount(place[one])[place[one]] > 1
            removed = np.where(replicated, weights / np.maximum(np.bincount(site, rows.counts), 1.0), weights)
        if spread_out:
            # Neither the highest y nor the lowest: a draw, which follows the rows in any order.
            drawn = uniform(np.arange(weights.size), stream(seed, "kernel rows")) * np.bincount(site)
            one -= drawn.astype(np.int64)
        sites = cls(x[:, one], rows.y[one], weights, removed, rows, site)
        if merged is None or spread_out or weights.size == rows.size:
            return sites
        return sites._replace(x=np.array([sites.means(each) for each in x]), y=sites.means(rows.y))

    @classmethod
    def joined(cls, parts: "list[Sites]") -> "Sites":
        x, y, weights, removed, rows, of_row = zip(*parts, strict=True)
        starts = np.cumsum([0, *map(len, y)])
        numbers = np.concatenate([site + start for site, start in zip(of_row, starts, strict=False)])
        return cls(
            np.hstack(x), np.hstack(y), np.hstack(weights), np.hstack(removed), Sample.joined(rows), numbers
        )

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def spreads(self) -> Floats:
        """Each input's standard deviation, or 1 if it is constant."""
        centred = self.x - np.average(self.x, axis=1, weights=self.weights)[:, None]
        spreads = np.sqrt(np.average(np.square(centred), axis=1, weights=self.weights))
        return np.where(spreads > 0, spreads, 1.0)

    def means(self, values: Floats) -> Floats:
        """Each site's mean of the rows' values."""
        return np.bincount(self.of_row, self.rows.total_weight * values, self.size) / self.weights

    def take(self, index: Ints) -> "Sites":
        """The sites at `index`, with their rows."""
        number = np.full(self.size, -1)
        number[index] = np.arange(len(index))
        kept = np.flatnonzero(number[self.of_row] >= 0)
        parts = self.y[index], self.weights[index], self.removed[index]
        x = np.ascontiguousarray(self.x[:, index])
        return Sites(x, *parts, self.rows.take(kept), number[self.of_row[kept]])

    def scaled(self, factors: Floats) -> "Sites":
        """With each input multiplied by its factor."""
        matrix = Matrix(self.rows.matrix.dense * factors[:, None], self.rows.matrix.at)
        return self._replace(x=self.x * factors[:, None], rows=self.rows._replace(matrix=matrix))


def squared_distances(x: Floats, z: Floats) -> Floats:
    """Less the squared norms of x, which do not affect the order within a row. Points are columns."""
    out = x.T @ (-2 * z)
    out += np.square(z).sum(axis=0)
    return out


def nearest_to_first(x: Floats, pool: Ints, count: int) -> Ints:
    """So many of the points in the `pool`, in order."""
    return np.sort(pool[np.argsort(squared_distances(x[:, pool[:1]], x[:, pool])[0], kind="stable")[:count]])


def _places(x: Floats) -> Ints:
    """A number for each distinct column."""
    order, place = np.lexsort(x), np.empty(x.shape[1], np.int64)
    place[order] = np.append(0, np.cumsum((x[:, order[1:]] != x[:, order[:-1]]).any(axis=0)))
    return place


def _by_first(labels: Ints, order: Ints) -> Ints:
    """The labels, numbered as they first appear in this order of the rows."""
    return np.unique(labels[order], return_index=True)[1].argsort().argsort()[labels]


def _merged(x: Floats, place: Ints, rows: Sample) -> Ints | None:
    """A number for each group of rows that must leave together; None if rows with equal inputs need not."""
    distinct = np.empty((len(x), place.max() + 1))
    distinct[:, place] = x
    if (near := _near_copies(distinct)) is not None:
        return near[place]
    most = max(np.unique(values).size for values in x)
    readings = _places(np.array([place, rows.y])).max() + 1
    recur = max(readings, rows.counts.sum() * (readings > distinct.shape[1])) / distinct.shape[1]
    return place if most >= max(FEWEST_SITES, recur / RECURRING) else None


def _near_copies(x: Floats) -> Ints | None:
    """Groups of the distinct points, if at some distance those with a neighbour have a clear gap past it."""
    size = x.shape[1]
    if size < FEWEST_SITES + FEWEST_CLEAR // 2:
        return None
    probes, count = x[:, :: -(-size // PROBES)], min(PROBED_NEIGHBOURS, size // 4)
    squares = np.partition(squared_distances(probes, x), count, axis=1)[:, : count + 1]
    # Rounding blurs distances below 1e-7, which is the least radius.
    squares = np.sort(squares, axis=1)[:, 1:] + np.square(probes).sum(axis=0)[:, None]
    for radius in NEAR * 2.0 ** -np.arange(0, 20, 0.5):
        near, wider = ((squares <= each**2).sum(axis=1) for each in (radius, GAP * radius))
        if np.count_nonzero(near) < FEWEST_CLEAR:
            return None
        clear = np.count_nonzero((near == wider) & (near > 0) & (wider < count))
        if clear >= max(FEWEST_CLEAR, CLEAR_SHARE * np.count_nonzero(wider)):
            groups = _within(x, radius)
            if groups.max() + 1 >= FEWEST_SITES:
                return groups
    return None


def _within(x: Floats, radius: float) -> Ints:
    """Groups of points that are joined by steps no longer than `radius`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    # One point stands for each small cell, or a crowd would make as many pairs as its size squared.
    cell = _places(np.floor(x * (4 * len(x) ** 0.5 / radius)))
    points = np.empty((cell.max() + 1, len(x)))
    points[cell] = x.T
    pairs = KDTree(points).query_pairs(1.5 * radius, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(points), len(points)))
    return connected_components(links, directed=False)[1][cell]
