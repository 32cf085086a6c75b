"""Clumps of rows that share their noise, which a narrow kernel would take for detail of the curve.

Where clumps overlap, the spacing of the inputs shows only that there are some. y shows which: detail runs on
from one row to the next, and shared noise steps from clump to clump. So Ward's clustering proposes clumps of
several sizes, in the distance of the kernel that suits the rows. The marginal likelihood then chooses between
that kernel and one tuned on the clumps, with a random effect for each.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf, log, sqrt

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.sparse import csc_array

from phifit.arrays import Floats, Ints, Mask
from phifit.inference.kernel.kriging import Kriging, cholesky
from phifit.inference.kernel.sites import FEWEST_SITES, Sites, nearest_to_first
from phifit.tuning.kernel.likelihood import PILOT, Likelihood, Process

#: A comparison takes this many neighbouring sites. Larger clumps show among every so many of all the sites.
SITES, THINNING = 320, 6
#: Spacing is judged up to this neighbour, and in the inputs that have this share of the greatest spread.
NEIGHBOURS, FLAT = 32, 0.1
#: About two standard deviations of that judgement, times the root of the number of sites.
CHANCE = 3.3
#: A proposal is made between each two of these mean sizes.
SIZES = 1.4, 2.2, 3.3, 5.0, 7.5, 11.0, 17.0, 26.0
#: A proposal is worth tuning from this normal deviate of the score test for its random effect. So is one
#: that the tree's height leaps over by this factor, as the kernel may already take each clump by itself.
PROMISING, CLEAR = 1.2, 3.0
#: It does so too if it leaves under this share of the clumps' effects in its residuals, where the test looks
#: for them, with at most so many degrees of freedom for each.
LEFT, DF_OF_CLUMP = 0.05, 2.5
#: The shares of a clump's noise that may be its rows' own, and the log likelihood that clumps must gain.
OWN, EVIDENCE = (0.4, 0.15, 0.04, 1e-2, 2e-3, 1e-4, 1e-6), 2.0
#: Clumps are spread out in an input if they hold this share of its variance within them.
SPREAD_OUT = 0.25
#: The most sites that are clustered at once.
CLUSTERED = 2_000
#: The more clumps widen the kernel, the more it costs to miss them. So they are credited with this much log
#: likelihood for each factor of e by which they do so, between these factors.
STAKE, WIDENING = 2.5, (2.0, 40.0)
#: The kernels of the rows, and the log likelihood that each must gain: the rough one can mimic steps.
RIVALS = {PILOT: 0.0, "laplacian": 10.0}
#: The cut is made this much higher than the likeliest. Joining two clumps does no harm, and parting one does.
COARSER = 1.5


def merge_clumps(sites: Sites, trusted: Mask, pilot: Process, seed: int) -> Sites | None:
    """One site for each clump, if there are clumps with noise in common."""
    x, pool = sites.x * pilot.factors[:, None], np.flatnonzero(trusted)
    # Readings may be close in one input alone, such as the time.
    spaces = [x, x[[x.var(axis=1).argmax()]]][: len(x)]
    most, chosen, size = EVIDENCE, None, pool.size
    while pool.size >= 2 * FEWEST_SITES:
        patch = sites.take(index := nearest_to_first(x, pool, SITES))
        cost, space, height = min(
            _costs(patch, [each[:, index] for each in spaces], pilot, seed), default=(inf, 0, 0.0)
        )
        # The rivals are tuned only if the pilot, as it is, has lost.
        if cost < inf and _cost(pilot, patch) - cost > most:
            gain = min(_cost(_tuned(patch, name), patch) + lead for name, lead in RIVALS.items()) - cost
            if gain > most:
                # Ward's heights grow as the root of the number of points.
                most, chosen = gain, (spaces[space], COARSER * height * sqrt(size / pool.size))
        pool = pool[: max(pool.size // THINNING, SITES) if pool.size > 1.5 * SITES else 0]
    return _merged(sites, _clustered(*chosen), seed) if chosen else None


def _costs(
    patch: Sites, spaces: Sequence[Floats], pilot: Process, seed: int
) -> Iterator[tuple[float, int, float]]:
    """For each promising proposal: minus its log likelihood, the number of its space, and its height."""
    proposals = [
        (space, clumps, height, leap > CLEAR)
        for space, (x, clumped) in enumerate(zip(spaces, map(_are_clumped, spaces), strict=True))
        for clumps, height, leap in _proposals(x)
        if clumped or leap > CLEAR
    ]
    if not proposals:
        return
    root = Kriging(pilot.kernel, spaces[0], pilot.ridge / patch.weights, intercept=False).root
    precision, y = root @ root.T, patch.y - np.average(patch.y, weights=patch.weights)
    coef = precision @ y / (np.linalg.norm(y @ root) / sqrt(y.size) or 1.0)
    df = y.size - precision.diagonal() @ (pilot.ridge / patch.weights)
    for space, clumps, height, clear in proposals:
        members = csc_array((np.ones(y.size), clumps, np.arange(y.size + 1)))
        covariance = members @ (members @ precision).T
        excess = np.square(members @ coef).sum() - covariance.trace()
        left = covariance.trace() * pilot.ridge / patch.weights.sum()
        taken = left < LEFT and df < DF_OF_CLUMP * len(covariance)
        if clear or taken or excess > PROMISING * sqrt(2) * np.linalg.norm(covariance):
            own = _tuned(_merged(patch, clumps, seed), PILOT)
            narrow, wide = (one.factors / one.kernel.bandwidth for one in (pilot, own))
            widening = np.linalg.norm(narrow * patch.spreads) / np.linalg.norm(wide * patch.spreads)
            credit = STAKE * log(np.clip(widening, *WIDENING) / WIDENING[0])
            # An input that does not even show within the clumps has no effect.
            tried = own, own._replace(factors=np.minimum(narrow, wide) * own.kernel.bandwidth)
            yield min(_cost(one, patch, clumps) for one in tried[: len(spaces)]) - credit, space, height


def _are_clumped(x: Floats) -> bool:
    """Whether points are nearer their nearest neighbours than scattered ones of the same local density.

    Among scattered points a rough curve, such as a random walk, looks just like noise that neighbours share.
    In d dimensions the log ratio of their kth distance to their first averages (1 + ½ + … + 1/(k − 1)) / d.
    """
    from scipy.spatial import KDTree

    # New rows are expected at values that recur, so ties make no clump.
    points, spreads = np.unique(x.T, axis=0), x.std(axis=1)
    if (size := len(points)) < FEWEST_SITES:
        return False
    k, dimensions = min(NEIGHBOURS, size // 3), np.count_nonzero(spreads > FLAT * spreads.max())
    first, last = np.log(KDTree(points).query(points, [2, k + 1])[0].clip(1e-300)).mean(axis=0)
    return bool(dimensions * (last - first) - np.sum(1 / np.arange(1, k)) > CHANCE / sqrt(size))


def _proposals(x: Floats) -> Iterator[tuple[Ints, float, float]]:
    """Between each two `SIZES`, the cut at which the tree's height leaps most: clumps, height and leap."""
    from scipy.cluster.hierarchy import fcluster, ward

    size, tree = x.shape[1], ward(x.T)
    heights = tree[::-1, 2]
    for most, fewest in pairwise(int(size / each) for each in SIZES):
        counts = np.arange(max(fewest + 1, FEWEST_SITES), most + 1)
        if (counts := counts[heights[counts - 1] > 0]).size:
            count = counts[np.argmax(heights[counts - 2] / heights[counts - 1])]
            above, below = heights[count - 2 : count]
            yield fcluster(tree, height := sqrt(above * below), "distance") - 1, height, above / below


def _clustered(x: Floats, height: float) -> Ints:
    """Ward's clusters up to this height. Many points are first parted at a wide gap near their middle."""
    from scipy.cluster.hierarchy import fcluster, ward

    if (size := x.shape[1]) <= CLUSTERED:
        return fcluster(ward(x.T), height, "distance") - 1
    values = x[x.var(axis=1).argmax()]
    order, clumps = np.argsort(values, kind="stable"), np.empty(size, np.int64)
    cut = size // 3 + 1 + np.diff(values[order[size // 3 : -size // 3]]).argmax()
    clumps[order[:cut]] = first = _clustered(x[:, order[:cut]], height)
    clumps[order[cut:]] = first.max() + 1 + _clustered(x[:, order[cut:]], height)
    return clumps


def _merged(sites: Sites, clumps: Ints, seed: int) -> Sites:
    means = np.array([np.bincount(clumps, each) for each in sites.x]) / np.bincount(clumps)
    spread_out = (sites.x - means[:, clumps]).var(axis=1) > SPREAD_OUT * sites.x.var(axis=1)
    return Sites.of(sites.rows, seed, clumps[sites.of_row], bool(spread_out.any()))


def _tuned(sites: Sites, name: str) -> Process:
    likelihood = Likelihood.of(sites, [sites], [np.ones(sites.size, bool)], True, None)
    return likelihood.process(likelihood.climb(name, likelihood.scan(name).logs, inf))


def _cost(process: Process, sites: Sites, clumps: Ints | None = None) -> float:
    """Minus the log likelihood, where a part of the noise is common to each of the `clumps`."""
    x, y = sites.x * process.factors[:, None], sites.y - np.average(sites.y, weights=sites.weights)
    values, common, least = process.kernel.matrix(x, x), np.zeros(1), inf
    if clumps is not None:
        common = (clumps[:, None] == clumps) * (process.ridge * (clumps.max() + 1) / sites.weights.sum())
    for own in (1.0,) if clumps is None else OWN:
        upper = cholesky(values + (1 - own) * common, own * process.ridge / sites.weights)
        squares = np.square(dtrsv(upper, y, trans=1)).sum()
        if (cost := np.log(upper.diagonal()).sum() + y.size / 2 * log(squares or 1.0)) > least:
            break
        least = float(cost)
    return least
