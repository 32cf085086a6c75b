"""The optimum of an equation on rows in memory, under any loss; and what the user should know of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import nan, sqrt
from typing import NamedTuple

import numpy as np
import scipy

from phifit.arrays import EPS, Floats
from phifit.errors import SolverError, quoted
from phifit.nonlinear.far_inputs import far_origins, is_same_goal, moved_back, moving, shifted, too_far
from phifit.nonlinear.goal import Goal
from phifit.nonlinear.squares import RESTARTS, in_form, pinned, settled, squares_optima
from phifit.nonlinear.trust_region import Stop, least_squares, minimise, total
from phifit.nonlinear.verdict import (
    ROUNDING,
    Verdict,
    freedom,
    is_cornered,
    judged,
    runs_off,
    undetermined_note,
)
from phifit.notes import Note, Option
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Loss

#: Subsets that give a convex loss more starts, and the starts of each kind that are pursued.
_SUBSETS, _PURSUED = 12, 3
#: The share of the loss to which starts are compared.
_ROUGH = 1e-6
#: Optima whose losses differ by less than this share are equally good.
_EQUAL = 1e-9
#: A gain of this share of the loss is the rounding of an ill-conditioned step.
_UNRESOLVED = 1e-7
#: Residuals within this share of y are the rounding of the data itself.
_EXACT = 8 * EPS


class Reached(NamedTuple):
    """An optimum. Its `estimate` has a step of 0, and as yet no factor.

    `others` holds more optima, each with the share by which its squared residuals are larger. A robust fit's
    scale is that of the curve `resistant`.
    """

    theta: Floats
    verdict: Verdict
    estimate: Estimate
    others: Sequence[tuple[Floats, float]] = ()
    resistant: Floats | None = None


def global_optimum(goal: Goal, loss: Loss) -> Reached | None:
    """None if no trial was inside the equation's domain."""
    if (
        not loss.quadratic
        and (origins := far_origins(goal))
        and is_same_goal(goal, near := shifted(goal, origins))
    ):
        return (reached := global_optimum(near, loss)) and _from_origins(goal, near, origins, reached)
    if not (optima := squares_optima(goal)):
        return None
    starts = [one.theta for one in optima]
    if not loss.quadratic:
        return _convex_optimum(goal, loss, starts) if loss.convex else _robust_optimum(goal, loss, starts)
    best = optima[0]
    others = [(one.theta, one.objective / best.objective - 1) for one in optima[1:] if best.objective]
    return _of_squares(goal, best.theta, best.gram)._replace(others=others)


def _from_origins(goal: Goal, near: Goal, origins: dict[str, float], reached: Reached) -> Reached:
    """Far from 0 the curve's own rounding would stop a loss's steps short, so they were taken near it."""
    if (theta := moved_back(goal, near, origins, reached.theta)) is None:
        raise too_far(origins)
    target = replace(goal, sample=replace(goal.sample, y=near.values(reached.theta)))
    theta, verdict = in_form(goal, least_squares(target, theta).theta), reached.verdict
    if verdict.undetermined.any():
        verdict = verdict._replace(undetermined=verdict.undetermined | moving(goal.program, origins))
    resistant = None if reached.resistant is None else moved_back(goal, near, origins, reached.resistant)
    return Reached(
        theta,
        verdict,
        reached.estimate,
        (),
        theta if resistant is None and reached.resistant is not None else resistant,
    )


def local_optimum(goal: Goal, loss: Loss, start: Floats) -> Reached:
    """That nearest to `start`."""
    if loss.quadratic:
        return _of_squares(goal, (found := least_squares(goal, start)).theta, found.gram)
    if loss.convex:
        return _of_descent(goal, loss, start)
    from phifit.nonlinear.robust import lowered_scale

    return _of_scale(goal, loss, *lowered_scale(goal, start)[:2])


def _of_squares(goal: Goal, theta: Floats, gram: Floats | None) -> Reached:
    theta, verdict = settled(goal, theta, gram)
    known = verdict.gram
    rss = float(goal.total_weight @ np.square(goal.residuals(theta)) if known is None else known[-1, -1])
    rss = rss if rss > _EXACT**2 * goal.y_squares else 0.0
    scale = sqrt(rss / (goal.n - verdict.rank)) if goal.n > verdict.rank else nan
    solution = Solution("search, then Levenberg-Marquardt", 0, sqrt(verdict.gap))
    return Reached(
        theta, verdict, Estimate(np.zeros(theta.size), rss, scale, solution, None, df=verdict.rank)
    )


def _convex_optimum(goal: Goal, loss: Loss, starts: list[Floats]) -> Reached:
    """Descend from least squares' optima, from resistant curves, and from a search weighted like the loss."""
    from phifit.nonlinear.robust import best_of, few_rows, resistant_starts

    few = few_rows(goal)

    def pursued(thetas: Sequence[Floats]) -> list[Stop]:
        return list(filter(None, (minimise(few, loss, theta, _ROUGH) for theta in thetas)))

    def ranked(thetas: Sequence[Floats], found: Sequence[Stop]) -> list[tuple[float, int]]:
        scale = min((one.estimate.scale or 0.0 for one in found), default=0.0)
        return sorted((total(few, loss, few.residuals(theta), scale), k) for k, theta in enumerate(thetas))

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
    order = ranked([one.theta for one in found], found)
    least = order[0][0]
    rivals = [(found[k].theta, (value / least - 1) * 2 / loss.degree) for value, k in order[1:] if least]
    reached = _of_descent(goal, loss, found[order[0][1]].theta)
    if few.size == goal.size:
        return reached._replace(
            others=[pair for pair, (_, k) in zip(rivals, order[1:], strict=False) if found[k].is_stationary]
        )
    # A narrow feature may lie between the few rows, but least squares saw them all.
    scale = reached.estimate.scale
    values = [total(goal, loss, goal.residuals(theta), scale) for theta in (starts[0], reached.theta)]
    return _of_descent(goal, loss, starts[0]) if values[0] < values[1] else reached


def _of_descent(goal: Goal, loss: Loss, start: Floats) -> Reached:
    if (found := minimise(goal, loss, start)) is None:
        raise SolverError(
            "not_optimal", "The equation has no finite slope near its best curve. Bound its parameters."
        )
    for _ in range(RESTARTS * is_cornered(goal.program)):
        if found.is_stationary or not (
            stops := list(
                filter(None, (minimise(one, loss, found.theta) for one in pinned(goal, found.theta)))
            )
        ):
            break
        thetas, scale = [found.theta, *(one.theta for one in stops)], found.estimate.scale
        values = np.array([total(goal, loss, goal.residuals(theta), scale) for theta in thetas])
        if not values.min() < values[0] * (1 - _EQUAL / 1000):
            break
        found = minimise(goal, loss, thetas[values.argmin()]) or found
    theta, own = in_form(goal, found.theta), found.estimate
    solution = Solution(f"search, then trust region with {own.solution.method}", found.steps, found.gap)
    verdict = judged(goal, theta, stationary=found.is_stationary)._replace(gap=found.gap)
    notes = tuple(note for note in own.notes if note.code in ("exact_fit", "interpolation"))
    step = np.zeros(theta.size)
    estimate = Estimate(step, own.objective, own.scale, solution, None, None, notes, verdict.rank, own.exact)
    return Reached(theta, verdict, estimate)


def _robust_optimum(goal: Goal, loss: Loss, starts: list[Floats]) -> Reached:
    from phifit.nonlinear.robust import s_estimates

    if goal.n <= freedom(goal) or not (found := s_estimates(goal, starts)):
        return _of_squares(goal, starts[0], None)
    best = found[0]
    others = [(one.theta, (one.scale / best.scale) ** 2 - 1) for one in found[1:] if best.scale]
    return _of_scale(goal, loss, best.theta, best.scale)._replace(others=others)


def _of_scale(goal: Goal, loss: Loss, start: Floats, scale: float) -> Reached:
    """The second stage of MM."""
    from phifit.nonlinear.robust import Resistant, exact_rows, m_estimate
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


def outcome_notes(goal: Goal, reached: Reached, names: tuple[str, ...]) -> tuple[Note, ...]:
    """What is open or has a rival. A point that is no optimum, and leaves nothing open, is an error."""
    theta, verdict = reached.theta, reached.verdict
    if verdict.undetermined.any():
        open_names = tuple(names[j] for j in np.flatnonzero(verdict.undetermined))
        return (undetermined_note(open_names, runs_off(goal, theta, verdict.undetermined)),)
    if verdict.edge or (not verdict.stationary and verdict.gap > _UNRESOLVED):
        return _stalled(goal, verdict, names)
    return _rival(goal, reached, names) if reached.others else ()


def _stalled(goal: Goal, verdict: Verdict, names: tuple[str, ...]) -> tuple[Note, ...]:
    """No step gains, though the slope is not 0: that is a corner of the curve, or the edge of its domain."""
    if edge := [names[j] for j in verdict.edge]:
        text = f"The optimum is on the edge of the equation's domain, so {quoted(edge)} has no error."
        return (Note("domain_edge", text, terms=tuple(edge)),)
    if is_cornered(goal.program):
        return ()
    raise SolverError(
        "not_optimal",
        f"The search ended short of an optimum: a step promises {verdict.gap:.0e} of the loss, but none "
        "gains it. Write the equation with fewer parameters, or give a ",
        Option("start", text="start"),
        ".",
    )


def _rival(goal: Goal, reached: Reached, names: tuple[str, ...]) -> tuple[Note, ...]:
    """Another optimum that a test at 5% would not reject, and that the errors of this one do not reach."""
    if not (df := goal.n - reached.verdict.rank) > 0:
        return ()
    limit, theta = float(scipy.special.stdtrit(df, 0.975)) ** 2, reached.theta
    for other, share in reached.others:
        if share * df > limit:
            break
        jacobian, residuals = goal.linearised(theta)
        spread = (
            np.median(goal.row_weights * np.square(residuals)) / 0.455 + ROUNDING * goal.y_squares / goal.n
        )
        step = (other := in_form(goal, other)) - theta
        if not goal.total_weight @ np.square(jacobian @ step) > 9 * limit * spread:
            continue
        if not judged(goal, other, stationary=None if reached.verdict.gram is not None else True).is_regular:
            continue
        differing = np.argsort(-np.abs(step) / (np.abs(theta) + np.abs(other) + 1e-300))[:4]
        values = {names[j]: float(other[j]) for j in sorted(differing.tolist())}
        text = (
            f"Another optimum fits {'equally' if share <= _EQUAL else 'about as'} well, with "
            f"{', '.join(f'{name} = {value:.4g}' for name, value in values.items())}. The errors describe "
            "this one only. If you know which is right, say so with "
        )
        return (Note("rival_optimum", text, Option("constraints"), ".", values=values),)
    return ()
