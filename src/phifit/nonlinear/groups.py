"""The least-squares optima of many groups at once, with the verdicts that each would get alone."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.nonlinear.evaluating.descent import Descent
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import ROUNDING
from phifit.nonlinear.finishing.far_inputs import is_far, is_movable, overflows
from phifit.nonlinear.finishing.rivals import f_limit
from phifit.nonlinear.finishing.squares import SAME_LOSS, featureless, settled
from phifit.nonlinear.judging.canonical import canonical
from phifit.nonlinear.judging.swings import swinging_groups
from phifit.nonlinear.judging.verdict import clear_optima, is_resolved, runs_off
from phifit.nonlinear.searching.search import search_groups


class GroupSolutions(NamedTuple):
    """Each has a first axis for the groups. Those that are not `accurate` need a fit of their own.

    root·rootᵀ is the inverse of JᵀWJ in the `rank` directions that were fitted. The `undetermined` parameters
    of a group are either `running` off to a limit, or inseparable. An `unbounded` one has a value, but its
    profile interval has no end, since a curve without features fits nearly as well.
    """

    theta: Floats
    rss: Floats
    n: Floats
    total: Floats
    root: Floats
    rank: Ints
    undetermined: Mask
    running: Mask
    unbounded: Mask
    accurate: Mask


def solve_groups(goal: Goal, edges: Ints, threads: int | None = None) -> GroupSolutions:
    """Group g has the rows of `goal` from `edges[g]` to `edges[g + 1]`, and at least one."""
    program, sample, region, size = goal.program, goal.sample, goal.region, goal.program.size
    found = search_groups(program, sample, edges, region.lower, region.upper, goal.hints, goal.seed, threads)

    def rows_of(group: int) -> slice:
        return slice(edges[group], edges[group + 1])

    theta = canonical(program, found.theta, region, goal.hints, lambda group: sample.take(rows_of(group)))
    grams, (mass, means, total) = found.gram, sample.moments(edges)
    y_squares = total + mass * means**2
    if (moved := np.flatnonzero((theta != found.theta).any(axis=1) & np.isfinite(found.objective))).size:
        descent = Descent(program, sample, region.lower, region.upper, edges)
        forms, turned = descent.finish(moved, theta[moved, None], trials=2)
        # Terms on their way to infinity may cancel in the other form.
        same = forms.loss[:, 0] <= found.objective[moved] * (1 + SAME_LOSS) + ROUNDING**2 * y_squares[moved]
        theta[moved] = np.where(same[:, None], forms.theta[:, 0], found.theta[moved])
        grams[moved[same]] = turned[same, 0]
    # Errors under a constraint that binds, and inputs far from 0, take more than a Gram matrix.
    accurate = np.isfinite(found.objective) & region.holds(theta) & ~region.held(theta).any(axis=1)
    accurate &= ~_is_far(goal, edges) & (not region.equal.any())
    linear = np.flatnonzero(program.is_linear)
    accurate &= ~overflows(np.sqrt(grams[:, linear, linear])).any(axis=1)
    accurate &= ~swinging_groups(goal, theta, edges)
    clear = accurate & clear_optima(theta, grams, y_squares, None)[0]
    root, rank, rss = np.zeros((len(theta), size, size)), np.full(len(theta), size), grams[:, -1, -1].copy()
    root[clear] = _inverse_roots(grams[clear, :size, :size])
    undetermined, running = np.zeros(theta.shape, bool), np.zeros(len(theta), bool)
    for group in np.flatnonzero(accurate & ~clear).tolist():
        own = goal.take(rows_of(group))
        theta[group], verdict = settled(own, theta[group], grams[group])
        rank[group], undetermined[group] = verdict.rank, verdict.undetermined
        rss[group] = own.rss(theta[group])
        accurate[group] = verdict.root is not None and (
            verdict.is_regular or (verdict.undetermined.any() and is_resolved(own, theta[group]))
        )
        if verdict.root is not None:
            root[group, :, : verdict.rank] = verdict.root
        running[group] = verdict.undetermined.any() and runs_off(own, theta[group], verdict.undetermined)
    n = np.add.reduceat(goal.row_counts, edges[:-1])
    flat, levels = featureless(program, region, theta, means)
    flat &= _is_accepted(total + mass * np.square(means - levels), rss, n - rank)
    # Only its own fit judges and names a rival.
    accurate &= flat | undetermined.any(axis=1) | ~_is_accepted(found.runner_up, rss, n - rank)
    unbounded = flat[:, None] & ~program.is_linear & ~undetermined
    return GroupSolutions(theta, rss, n, total, root, rank, undetermined, running, unbounded, accurate)


def _is_accepted(other: Floats, rss: Floats, df: Floats) -> Mask:
    """Whether a sum of squares is within the profile's limit."""
    levels, which = np.unique(np.where(df > 0, df, 1.0), return_inverse=True)
    shares = np.array([f_limit(one) / one for one in levels])
    return np.asarray((df > 0) & (other <= rss * (1 + shares[which])))


def _is_far(goal: Goal, edges: Ints) -> Mask:
    far = np.zeros(len(edges) - 1, bool)
    for name, x in goal.sample.columns.items():
        if is_movable(goal.program, name):
            far |= is_far(np.minimum.reduceat(x, edges[:-1]), np.maximum.reduceat(x, edges[:-1]))
    return far


def _inverse_roots(grams: Floats) -> Floats:
    units = 1 / np.sqrt(grams.diagonal(0, 1, 2))
    lower = np.linalg.cholesky(grams * units[:, :, None] * units[:, None, :])
    return np.linalg.inv(lower).swapaxes(1, 2) * units[:, :, None]
