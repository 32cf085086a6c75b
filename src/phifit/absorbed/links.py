"""What the rows determine of the effects: only their sums, and only among levels that rows connect."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from phifit.absorbed.elimination import Elimination
from phifit.absorbed.levels import Levels
from phifit.absorbed.sums import level_sums
from phifit.arrays import Floats, Ints, Mask

#: Effects of about 1 that cancel on the fitted rows do so to within this, however weak the links.
CANCELLED = 1e-6


class Links(NamedTuple):
    """`groups` numbers each level's connected group, the heaviest first.

    `probe` is a random choice of effects that sum to 0 on every fitted row. The rows determine a sum of
    effects only if it is 0 there too (Searle, 1971, §5.4). `loose` says that `normalised` leaves a choice.
    """

    groups: Ints
    probe: Floats
    loose: bool = False

    @classmethod
    def of(cls, levels: Levels, elimination: Elimination) -> "Links":
        if elimination.cells is None:
            return cls(np.zeros(levels.size, int), np.zeros(levels.size))
        groups = connected_groups(elimination)
        order = np.argsort(-np.bincount(groups, elimination.totals), kind="stable")
        probe = np.random.default_rng(0).standard_normal(levels.size) * (elimination.totals > 0)
        # Which levels are linked does not depend on the weights, and without them none is faint.
        even = Elimination.of(elimination.cells.codes, levels.sizes)
        codes = elimination.cells.codes
        sums = level_sums(codes, None, sum(map(probe.take, codes), np.zeros((1, 1))), levels.size)
        probe -= even.solve(sums)[:, 0]
        loose = len(levels.sizes) > 2 and np.abs(normalised(levels, even, probe[:, None])).max() > CANCELLED
        return cls(np.argsort(order)[groups], probe, bool(loose))

    def undetermined(self, codes: Ints) -> Mask:
        """Of each row, given its levels as categories × rows."""
        return np.asarray(np.abs(self.probe.take(codes).sum(axis=0)) > CANCELLED)


def normalised(levels: Levels, elimination: Elimination, effects: Floats) -> Floats:
    """The effects, as levels × columns, with the same sums on the rows.

    Each category hands its means over the rows to those written before it, in each group that the two form.
    """
    effects, totals = effects.copy(), elimination.totals
    places = [levels.by_size.index(category) for category in levels.categories]
    for later, earlier in combinations(reversed(places), 2) if elimination.cells else ():
        groups = connected_groups(elimination, (later, earlier))
        own, other = elimination.spans[later], elimination.spans[earlier]
        weights = np.bincount(groups[own], totals[own], groups.max() + 1)
        for column in effects.T:
            sums = np.bincount(groups[own], totals[own] * column[own], weights.size)
            means = sums / np.where(weights > 0, weights, 1.0)
            column[own] -= means[groups[own]]
            column[other] += means[groups[other]]
    return effects


def connected_groups(elimination: Elimination, pair: tuple[int, int] | None = None) -> Ints:
    """The group of each level, where a cell joins all its levels, or those of a `pair` of categories."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    assert elimination.cells is not None
    codes, size = elimination.cells.codes, elimination.totals.size
    pairs = [pair] if pair else [(0, k) for k in range(1, len(codes))]
    ends = tuple(codes[list(side)].ravel() for side in zip(*pairs, strict=True))
    graph = coo_array((np.ones(ends[0].size, bool), ends), (size, size))
    return np.asarray(connected_components(graph, directed=False)[1])
