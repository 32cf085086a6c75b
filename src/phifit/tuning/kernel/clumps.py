"""Clumps of rows that share their noise, which a narrow kernel would take for detail of the curve.

The spacing of the inputs proposes the clumps, and y decides: a curve that is tuned on the rows and one that
is tuned on the clumps each predict the clumps that they did not see.
"""

from math import exp, inf, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.kernel import Kernel
from phifit.inference.kernel.kriging import Deleted, Kriging, isolated_readings
from phifit.inference.kernel.sites import FEWEST_SITES, Sites, near_copies, squared_distances
from phifit.tuning.kernel.likelihood import PILOT, Likelihood

#: Clumps in all inputs at once are within this many standard deviations, and the rest this many times as far.
NEAR, GAP = 0.4, 2.0
#: The share of the sites with a neighbour that must have that gap. Scattered ones give a quarter at most.
CLEAR_SHARE = 0.4
#: An input's gaps are of two kinds if a split explains this share of their variance or of their logs', or
#: their logs' means are this far apart. Those of scattered points give 0.65 and 2.1.
TWO_KINDS, FAR_APART = 0.78, 2.7
#: In up to this many inputs, a tree over so many neighbours finds clumps that nearly touch. Its gaps are
#: less clearly split than those along a line.
TREE_INPUTS, TREE_NEIGHBOURS, TREE_CLARITY = 3, 12, 0.88
#: Gaps whose logs differ by less than this are of one kind.
LEAST_APART = 0.25
#: The most by which the average site's clump exceeds the average clump. Geometric sizes give under 2.
UNEVEN = 2.5
#: The comparison takes about this many sites of neighbouring clumps, and no more than so many of one clump.
SITES, SITES_OF_CLUMP = 320, 4
#: One mean square is clearly below another at this share of it, and surely by so many standard errors.
CLEARLY, STANDARD_ERRORS = 0.85, 2.5
#: Shares of the mean square error at a new clump: the variance within clumps below which their rows are
#: copies, and the most of it that may be detail of the curve.
COPIES, DETAIL = 0.1, 0.25


class _Clumps(NamedTuple):
    """Each site's clump, where they lie in the inputs that make them, and whether there are other inputs."""

    of_site: Ints
    x: Floats
    spread_out: bool


def merge_clumps(sites: Sites, seed: int) -> Sites:
    """One site for each clump, if there are clumps with noise in common."""
    x = sites.x - sites.x.mean(axis=1, keepdims=True)
    varies = np.ptp(x, axis=1) > 0
    x = x[varies] / x[varies].std(axis=1, keepdims=True)
    if not x.size or sites.size < 2 * FEWEST_SITES:
        return sites
    proposals = []
    if len(x) > 1 and (groups := near_copies(x, NEAR, GAP, CLEAR_SHARE)) is not None:
        proposals.append(_Clumps(groups, x, spread_out=False))
    elif 1 < len(x) <= TREE_INPUTS and (tree := _branches(x))[0] >= TREE_CLARITY:
        proposals.append(_Clumps(tree[1], x, spread_out=False))
    clarity, runs, values = max(((*_split(values), values) for values in x), key=lambda split: split[0])
    if clarity >= 1:
        proposals.append(_Clumps(runs, values[None], spread_out=len(x) > 1))
    # The coarser first: a category may cut each clump into parts that still share their noise.
    for clumps in sorted(proposals, key=lambda one: one.of_site.max()):
        if _are_alike(clumps.of_site) and _share_noise(sites, clumps, seed):
            return Sites.of(sites.rows, seed, clumps.of_site[sites.of_row], clumps.spread_out)
    return sites


def _split(values: Floats) -> tuple[float, Ints]:
    """How clearly one input has short and long gaps, and the runs between the long ones."""
    levels, level = np.unique(values, return_inverse=True)
    # New rows are expected at values that recur.
    if levels.size < max(2 * FEWEST_SITES, values.size / 2):
        return 0.0, level
    clarity, limit = _two_kinds(gaps := np.diff(levels))
    return clarity, np.append(0, np.cumsum(gaps > limit))[level]


def _branches(x: Floats) -> tuple[float, Ints]:
    """The same for points in a plane or a space, whose gaps are the edges of their shortest spanning tree."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
    from scipy.spatial import KDTree

    size = x.shape[1]
    lengths, near = KDTree(x.T).query(x.T, TREE_NEIGHBOURS)
    starts = TREE_NEIGHBOURS * np.arange(size + 1)
    # A sparse graph takes a length of 0 for no edge.
    tree = minimum_spanning_tree(csr_array((lengths.ravel() + 1e-9, near.ravel(), starts), (size, size)))
    clarity, limit = _two_kinds(tree.data)
    tree.data[tree.data > limit] = 0
    tree.eliminate_zeros()
    return clarity, connected_components(tree, directed=False)[1]


def _two_kinds(gaps: Floats) -> tuple[float, float]:
    """How clearly the gaps are short or long, from 1 up, and the limit between them: Otsu's split."""
    ordered, count = np.sort(gaps), gaps.size
    # A few long pauses would otherwise make the split.
    ordered = np.minimum(ordered, ordered[-1 - min(count // 40, FEWEST_SITES)])
    logs, short, best = np.log(ordered), np.arange(1, count), (0.0, 0.0)
    for scale in ordered, logs:
        explained = np.square(np.cumsum(scale - scale.mean())[:-1]) / (short * (count - short))
        at = int(np.argmax(explained)) + 1
        if (apart := logs[at:].mean() - logs[:at].mean()) > LEAST_APART and at >= count / 4:
            clarity = max(explained.max() / scale.var() / TWO_KINDS, (scale is logs) * apart / FAR_APART)
            best = max(best, (clarity, ordered[at - 1 : at + 1].mean()))
    return best


def _are_alike(clump: Ints) -> bool:
    """Whether most sites have mates, in clumps of like size. A skewed input makes a few huge ones."""
    sizes = np.bincount(clump)
    return bool(np.median(sizes[clump]) > 1 and sizes[clump].mean() < UNEVEN * sizes.mean())


def _share_noise(sites: Sites, clumps: _Clumps, seed: int) -> bool:
    index = _neighbouring(clumps.x, clumps.of_site)
    index = index[~isolated_readings(sites.take(index), robust=False)]
    patch, clump = sites.take(index), np.unique(clumps.of_site[index], return_inverse=True)[1]
    if min(clump.max() + 1, mates := patch.size - clump.max() - 1) < FEWEST_SITES:
        return False
    merged = Sites.of(patch.rows, seed, clump[patch.of_row], clumps.spread_out)
    merged, ridge = _tuned(merged)
    errors = Deleted.of(merged, Kernel(PILOT), ridge, True, np.ones(merged.size, bool)).of_rows
    # Only rows with mates are compared: a lone one is in a sparse place, where every curve does worse.
    weights = merged.rows.total_weight * (paired := np.bincount(merged.of_row)[merged.of_row] > 1)
    by_clumps = np.average(np.square(errors), weights=weights)
    within = np.average(np.square(errors - merged.means(errors)[merged.of_row]), weights=weights)
    within *= paired.sum() / (merged.rows.size - merged.size)
    # Chance may leave so few mates this much closer than other rows.
    chance = exp(-STANDARD_ERRORS * sqrt(2 / mates + 2 / merged.size))
    if not within < chance * by_clumps:
        return False
    patch, ridge = _tuned(patch)
    y = patch.y - np.average(patch.y, weights=patch.weights)
    root = Kriging(Kernel(PILOT), patch.x, ridge / patch.weights, intercept=False).root
    precision = root @ root.T
    coef, blocks = precision @ y, precision * (clump[:, None] == clump)
    at_rows, by_rows, by_mean = (
        np.average(np.square(each), weights=patch.weights * (np.bincount(clump)[clump] > 1))
        for each in (coef / precision.diagonal(), np.linalg.solve(blocks, coef), y)
    )
    # A clump's own mean then tells far more about its rows than any curve does.
    if within < chance * at_rows:
        return True
    if by_rows < CLEARLY * by_clumps or within - at_rows > DETAIL * by_clumps:
        return False
    # A random walk's rows also predict each other, but tuning on them does well enough across the gaps.
    lost_in_gaps = by_clumps < CLEARLY * by_rows or by_rows > CLEARLY * by_mean
    return bool(within < COPIES * by_clumps or (at_rows < chance * by_clumps and lost_in_gaps))


def _tuned(sites: Sites) -> tuple[Sites, float]:
    """The sites in units of their bandwidths, and the ridge."""
    spreads = np.where(np.ptp(sites.x, axis=1) > 0, sites.x.std(axis=1), 1.0)
    likelihood = Likelihood.of([sites], [np.ones(sites.size, bool)], spreads, True, None)
    setting = likelihood.climb(PILOT, likelihood.scan(PILOT).logs, inf)
    return sites.scaled(np.exp(-setting.logs[:-1])), likelihood.unit * setting.ridge


def _neighbouring(x: Floats, clump: Ints) -> Ints:
    """The first few sites of each of the clumps around the first site."""
    order = np.argsort(clump, kind="stable")
    starts = np.searchsorted(clump[order], clump[order])
    kept = np.arange(clump.size) - starts < SITES_OF_CLUMP
    distances = squared_distances(x[:, :1], x[:, order[starts[kept]]])[0]
    return np.sort(order[kept][np.argsort(distances, kind="stable")[:SITES]])
