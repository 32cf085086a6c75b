"""The least-squares optima of an equation under any linear constraints, and the last steps to the best."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import ROUNDING, Program
from phifit.nonlinear.finishing.far_inputs import far_origins, is_same_goal, moved_back, shifted, too_far
from phifit.nonlinear.finishing.substitution import substitution
from phifit.nonlinear.finishing.trust_region import least_squares
from phifit.nonlinear.judging.canonical import canonical, images, out_of_form
from phifit.nonlinear.judging.symmetries import SAME_CURVE, Probe
from phifit.nonlinear.judging.verdict import STATIONARY, Verdict, judged
from phifit.nonlinear.searching.search import Optimum, search
from phifit.objective.region import Region

#: Fresh descents from a point that is not stationary.
RESTARTS = 6
#: Parameters that are tried as the corner that stalls a descent.
_CORNERS = 12
#: Two forms are one if their residuals agree to this share, on about so many rows.
SAME_LOSS, _FEW = 1e-6, 1000


def squares_optima(goal: Goal) -> list[Optimum]:
    """The best few, best first; none if no trial was inside the equation's domain."""
    if not (origins := far_origins(goal)):
        return _searched(goal)
    near = shifted(goal, origins)
    found = _searched(near)
    starts = [moved_back(goal, near, origins, one.theta) for one in found]
    optima = [least_squares(goal, start) for start in starts if start is not None]
    lost = bool(found) and starts[0] is None
    if lost or not found or not is_same_goal(goal, near):
        optima += _searched(goal)
    optima, noise = _ranked(optima), ROUNDING**2 * goal.y_squares
    if lost and not (optima and optima[0].objective <= found[0].objective * (1 + 1e-6) + noise):
        raise too_far(origins)
    return optima


def in_form(goal: Goal, theta: Floats) -> Floats:
    """θ in its canonical form, unless terms on their way to infinity cancel in that."""
    form = canonical(goal.program, theta[None], goal.region, goal.hints, lambda _: goal.sample)[0]
    if (form == theta).all():
        return theta
    few = goal.few(_FEW)
    with np.errstate(all="ignore"):
        before, after = few.residuals(theta), few.residuals(form)
        allowed = SAME_LOSS * np.abs(before).mean() + SAME_CURVE * np.abs(few.sample.y).max()
        return form if np.abs(after - before).max() <= allowed else theta


def settled(goal: Goal, theta: Floats, gram: Floats | None = None) -> tuple[Floats, Verdict]:
    """The canonical optimum near θ, with its verdict. `gram` is that at θ, if it is known."""
    for _ in range(RESTARTS):
        form = in_form(goal, theta)
        verdict = judged(goal, form, gram if form is theta else None)
        if verdict.stationary or verdict.undetermined.any():
            break
        best = min(
            (least_squares(one, form) for one in (goal, *pinned(goal, form))),
            key=lambda found: found.objective,
        )
        if not best.objective < goal.rss(form) * (1 - STATIONARY / 1000):
            break
        theta, gram = best.theta, None
    if verdict.undetermined.any() and goal.hints is None and goal.region.is_free:
        verdict = verdict._replace(undetermined=verdict.undetermined | out_of_form(goal.program, form))
    return form, verdict


def pinned(goal: Goal, theta: Floats) -> Iterator[Goal]:
    """The goal with each nonlinear parameter held in turn, since a corner in one stalls the others."""
    for j in np.flatnonzero(~goal.program.is_linear)[:_CORNERS].tolist():
        yield goal.within(goal.region.fixing(j, theta[j]))


def _ranked(optima: list[Optimum]) -> list[Optimum]:
    return sorted((one for one in optima if one.objective < np.inf), key=lambda one: one.objective)


def _searched(goal: Goal) -> list[Optimum]:
    """The search knows bounds only, so other constraints are substituted, or met by the descents after it."""
    program, region = goal.program, goal.region
    bounds, form = (region.lower, region.upper), partial(in_form, goal)
    found = search(program, goal.sample, *bounds, goal.hints, goal.seed, goal.threads, form)
    if not region.limits.size or (found and region.holds(found[0].theta)):
        return found[:1] + [one for one in found[1:] if not region.limits.size or region.holds(one.theta)]
    starts = [start for one in found for start in (one.theta, *images(program, one.theta))]
    if (other := substitution(program, region)) is not None:
        hints = (
            None
            if goal.hints is None
            else np.where(np.isin(other.kept, other.pivots), np.nan, goal.hints[other.kept])
        )
        starts += [
            other.back(one.theta)
            for one in search(other.program, goal.sample, *other.bounds(region), hints, goal.seed)
        ]
    return _ranked([least_squares(goal, start) for start in starts or [region.feasible]])


def featureless(program: Program, region: Region, thetas: Floats, levels: Floats) -> tuple[Mask, Floats]:
    """Whether the linear parameters can make each curve flat, whatever the others are; and at what level.

    That is the level asked for, or 0 if the equation has no constant.
    """
    if (unit := _constant(program)) is None:
        return np.zeros(len(thetas), bool), levels
    return region.holds(np.where(program.is_linear, levels[:, None] * unit, thetas)), levels * unit.any()


@lru_cache(maxsize=256)
def _constant(program: Program) -> Floats | None:
    """The linear parameters of the curve 1, or else of 0; None if some part of the curve has none."""
    probe = Probe(program)
    parts, unit = probe.parts(probe.theta), np.zeros(len(program.slots))
    if parts[:, -1].any() or not np.isfinite(parts).all():
        return None
    coef = np.linalg.lstsq(parts[:, :-1], np.ones(len(parts)))[0].round(9)
    if np.abs(parts[:, :-1] @ coef - 1).max() <= SAME_CURVE:
        unit[probe.linear] = coef
    return unit[program.slot_of]
