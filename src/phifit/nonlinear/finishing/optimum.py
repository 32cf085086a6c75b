"""The optimum of an equation on rows in memory, under any loss."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import nan, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.errors import SolverError
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.finishing.far_inputs import (
    far_origins,
    is_same_goal,
    moved_back,
    moving,
    shifted,
    too_far,
)
from phifit.nonlinear.finishing.squares import RESTARTS, in_form, pinned, settled, squares_optima
from phifit.nonlinear.finishing.trust_region import Stop, least_squares, minimise, total
from phifit.nonlinear.judging.verdict import DENSE_CELLS, Verdict, freedom, judged
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Loss
from phifit.rows.typical import typical_size

#: Subsets that give a convex loss more starts, and the starts of each kind that are pursued.
_SUBSETS, _PURSUED = 12, 3
#: The share of the loss to which starts are compared.
_ROUGH = 1e-6
#: A gain below this share of the loss is rounding.
_RESOLVED = 1e-12
#: The largest statistic that a test at 5% accepts, which it does with one degree of freedom.
LARGEST_F = 162
#: Rows × parameters² from which a dense step takes a good part of a second.
_DENSE_WORK = 1e9
#: A y this many typical distances from the median is wild.
_WILD = 1e3
#: Residuals within this share of y are the rounding of the data itself.
_EXACT = 8 * EPS


class Reached(NamedTuple):
    """An optimum. Its `estimate` has a step of 0, and as yet no factor.

    `others` holds more optima that were found. A robust fit's scale is that of the curve `resistant`.
    """

    theta: Floats
    verdict: Verdict
    estimate: Estimate
    others: Sequence[Floats] = ()
    resistant: Floats | None = None


def global_optimum(goal: Goal, loss: Loss) -> Reached | None:
    """None if no trial was inside the equation's domain."""
    own_steps = not (loss.quadratic or is_too_wide(goal, loss))
    if own_steps and (origins := far_origins(goal)) and is_same_goal(goal, near := shifted(goal, origins)):
        return (reached := global_optimum(near, loss)) and _from_origins(goal, near, origins, reached)
    if not (optima := squares_optima(goal)):
        return None
    starts = [one.theta for one in optima]
    if (
        own_steps
        and loss.convex
        and loss.bounded_score
        and (reached := _tamed_optimum(goal, loss, starts[0]))
    ):
        return reached
    if own_steps:
        return _convex_optimum(goal, loss, starts) if loss.convex else _robust_optimum(goal, loss, starts)
    limit = optima[0].objective * (1 + LARGEST_F / max(goal.n - goal.program.size, 1))
    others = [one.theta for one in optima[1:] if one.objective <= limit]
    return _of_squares(goal, starts[0], optima[0].gram)._replace(others=others)


def is_too_wide(goal: Goal, loss: Loss) -> bool:
    """Whether a convex loss must step on the sparse rows from least squares, for want of a dense Jacobian."""
    cells = goal.size * goal.program.size
    return (
        loss.convex
        and not loss.quadratic
        and (cells > DENSE_CELLS or cells * goal.program.size > _DENSE_WORK)
    )


def _tamed_optimum(goal: Goal, loss: Loss, untamed: Floats) -> Reached | None:
    """The optimum with wild values drawn in, beside whose loss no step would show; None if there are none.

    A bounded score is the same for a row however far out it is, so long as it stays well clear of the curve.
    """
    y = goal.sample.y
    middle = float(np.median(y[:: 1 + goal.size // 1000]))
    reach = _WILD * typical_size(y - middle)
    if not (wild := np.abs(y - middle) > 2 * reach).any():
        return None
    tame = goal.towards(np.where(wild, middle + np.copysign(reach, y - middle), y))
    if not (optima := squares_optima(tame)):
        return None
    reached = _convex_optimum(tame, loss, [one.theta for one in optima])
    curve, estimate = goal.values(reached.theta), reached.estimate
    if (np.abs(curve - middle)[wild] > reach / 2).any():
        return None
    whole, part = (total(one, loss, one.sample.y - curve, estimate.scale) for one in (goal, tame))
    # The wild values may be a narrow peak, which least squares will have followed.
    if not part or total(goal, loss, goal.residuals(untamed), estimate.scale) < whole * (1 - _ROUGH):
        return None
    return reached._replace(estimate=replace(estimate, objective=estimate.objective * whole / part))


def _from_origins(goal: Goal, near: Goal, origins: dict[str, float], reached: Reached) -> Reached:
    """Far from 0 the curve's own rounding would stop a loss's steps short, so they were taken near it."""
    if (theta := moved_back(goal, near, origins, reached.theta)) is None:
        raise too_far(origins)
    target = goal.towards(near.values(reached.theta))
    theta, verdict = in_form(goal, least_squares(target, theta).theta), reached.verdict
    if verdict.undetermined.any():
        verdict = verdict._replace(undetermined=verdict.undetermined | moving(goal.program, origins))
    resistant = reached.resistant
    if resistant is not None and (resistant := moved_back(goal, near, origins, resistant)) is None:
        resistant = theta
    return Reached(theta, verdict, reached.estimate, resistant=resistant)


def local_optimum(goal: Goal, loss: Loss, start: Floats) -> Reached:
    """That nearest to `start`."""
    if loss.quadratic:
        return _of_squares(goal, (found := least_squares(goal, start)).theta, found.gram)
    if loss.convex:
        return _of_descent(goal, loss, start)
    from phifit.nonlinear.finishing.robust import lowered_scale

    return _of_scale(goal, loss, *lowered_scale(goal, start)[:2])


def _of_squares(goal: Goal, theta: Floats, gram: Floats | None) -> Reached:
    theta, verdict = settled(goal, theta, gram)
    rss = goal.rss(theta) if verdict.gram is None else float(verdict.gram[-1, -1])
    rss = rss if rss > _EXACT**2 * goal.y_squares else 0.0
    scale = sqrt(rss / (goal.n - verdict.rank)) if goal.n > verdict.rank else nan
    solution = Solution("search, then Levenberg-Marquardt", 0, sqrt(verdict.gap))
    return Reached(
        theta, verdict, Estimate(np.zeros(theta.size), rss, scale, solution, None, df=verdict.rank)
    )


def _convex_optimum(goal: Goal, loss: Loss, starts: list[Floats]) -> Reached:
    """Descend from least squares' optima, from resistant curves, and from a search weighted like the loss."""
    from phifit.nonlinear.finishing.robust import best_of, few_rows, resistant_starts

    few = few_rows(goal)

    def pursued(thetas: Sequence[Floats]) -> list[Stop]:
        stops = []
        for theta in thetas:
            # A start that interpolates may defeat the loss's solver, and is no reason to give up the others.
            with suppress(SolverError):
                stops.append(minimise(few, loss, theta, _ROUGH))
        return list(filter(None, stops))

    def ranked(thetas: Sequence[Floats], found: Sequence[Stop], rows: Goal = few) -> list[tuple[float, int]]:
        scale = min((one.estimate.scale or 0.0 for one in found), default=0.0)
        return sorted((total(rows, loss, rows.residuals(theta), scale), k) for k, theta in enumerate(thetas))

    found, others = pursued(starts[:_PURSUED]), list(resistant_starts(few, _SUBSETS))
    found += pursued([others[k] for _, k in ranked(others, found)[:_PURSUED]])
    if not found:
        return _of_descent(goal, loss, starts[0])
    best = found[ranked([one.theta for one in found], found)[0][1]]
    if (sizes := np.abs(residuals := few.residuals(best.theta))).any():
        sizes = np.copysign(sizes + 0.1 * sizes.mean(), residuals) / sizes.max()
        scale = (best.estimate.scale or 0.0) / np.abs(residuals).max() or 1.0
        weights = loss.score(sizes, 1.0, scale) / sizes if loss.additive else np.square(sizes)
        found += pursued(best_of(few.reweighted(weights)))
    # A narrow feature may lie between the few rows, but least squares saw them all.
    thetas = [starts[0], *(one.theta for one in found)]
    return _of_descent(goal, loss, thetas[ranked(thetas, found, goal)[0][1]])._replace(
        others=[one.theta for one in found if one.is_stationary]
    )


def _of_descent(goal: Goal, loss: Loss, start: Floats) -> Reached:
    if (found := minimise(goal, loss, start)) is None:
        raise SolverError(
            "not_optimal", "The equation has no finite slope near its best curve. Bound its parameters."
        )
    for _ in range(RESTARTS * goal.program.is_cornered):
        if found.is_stationary or not (
            stops := list(
                filter(None, (minimise(one, loss, found.theta) for one in pinned(goal, found.theta)))
            )
        ):
            break
        thetas, scale = [found.theta, *(one.theta for one in stops)], found.estimate.scale
        values = np.array([total(goal, loss, goal.residuals(theta), scale) for theta in thetas])
        if not values.min() < values[0] * (1 - _RESOLVED):
            break
        found = minimise(goal, loss, thetas[values.argmin()]) or found
    theta, own = in_form(goal, found.theta), found.estimate
    method = f"search, then trust region with {own.solution.method}"
    verdict = judged(goal, theta, stationary=found.is_stationary)._replace(gap=found.gap)
    # A tangent that is level stands for a level loss, unless the curve's bend or a limit stopped the steps.
    tied = own.solution.unique is False and found.gap <= _RESOLVED and verdict.is_regular
    codes = "exact_fit", "interpolation", *["not_unique"] * tied
    notes = tuple(note for note in own.notes if note.code in codes)
    solution = Solution(method, found.steps, found.gap, unique=False if tied else None)
    step = np.zeros(theta.size)
    estimate = Estimate(step, own.objective, own.scale, solution, None, None, notes, verdict.rank, own.exact)
    return Reached(theta, verdict, estimate)


def _robust_optimum(goal: Goal, loss: Loss, starts: list[Floats]) -> Reached:
    from phifit.nonlinear.finishing.robust import m_estimate, s_estimates

    if goal.n <= freedom(goal) or not (found := s_estimates(goal, starts)):
        return _of_squares(goal, starts[0], None)
    best = found[0]
    weigh, scale = partial(_weights, loss), best.scale
    others = [m_estimate(goal, one._replace(scale=scale), weigh).theta for one in found[1:] if scale]
    return _of_scale(goal, loss, best.theta, scale)._replace(others=others)


def _of_scale(goal: Goal, loss: Loss, start: Floats, scale: float) -> Reached:
    """The second stage of MM."""
    from phifit.nonlinear.finishing.robust import Resistant, exact_rows, m_estimate
    from phifit.solvers.m_estimation.exact_fit import Plane

    found = m_estimate(goal, Resistant(start, scale), weigh := partial(_weights, loss))
    if found.scale == np.inf:
        raise SolverError("not_optimal", "The robust fit left the equation's domain. Bound its parameters.")
    residuals, step = goal.residuals(found.theta), np.zeros(start.size)
    sizes = np.sqrt(goal.row_weights) * np.abs(residuals)
    solution = Solution("S-estimate from subsets, then reweighting", found.rounds, found.move)
    if scale:
        weights = weigh(sizes / scale)
        estimate = Estimate(step, total(goal, loss, residuals, scale), scale, solution, None)
    else:
        off, reach = exact_rows(goal, found.theta)
        weights, estimate = (
            np.where(sizes <= reach, 1.0, 0.0),
            Plane(step, None, off, reach).estimate(goal.n, off, solution, None),
        )
    theta, verdict = settled(goal.reweighted(weights), found.theta)
    estimate = replace(estimate, df=verdict.rank)
    return Reached(theta, verdict._replace(gram=None), estimate, resistant=start if scale else None)


def _weights(loss: Loss, u: Floats) -> Floats:
    sizes = np.abs(u).clip(1e-100, 1e100)
    return loss.score(sizes, 1.0, 1.0) / sizes
