"""Inputs far from 0, such as Unix time, on which exp(−rate·x) underflows and a phase is lost in rounding.

Most curves are the same family wherever x starts: ∂f/∂x is then a combination of the parameters' own
derivatives, and that combination says how each parameter moves with the origin. So the search is made about
the first x, and its optima are moved back. Where no float64 can hold them there, the fit is refused.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.errors import DataError
from phifit.expressions.syntax import Node, number_text
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.judging.symmetries import SAME_CURVE, Probe
from phifit.nonlinear.judging.verdict import judged
from phifit.nonlinear.searching.search import search
from phifit.objective.region import everywhere

#: An input is far if its least size is this many times its range.
FAR = 3.0
#: The sizes between which a column's squares, and its parameter's variance, are finite.
_EXTREMES = 1e-130, 1e130
#: Rows that are enough to move a fit, which is exact on any.
_FEW = 2000
#: The share of the loss by which one search must beat another to have found a different optimum.
_LOWER = 1e-6
_SHIFT = Node("parameter", " shift")


def far_origins(goal: Goal) -> dict[str, float]:
    """The least value of each input that is far from 0, if the equation is the same family from there."""
    origins = {}
    for name, x in goal.sample.columns.items():
        first, middle, last = float(x[0]), float(x[len(x) // 2]), float(x[-1])
        if abs(first) > FAR * max(abs(last - first), abs(middle - first)):
            low, high = float(x.min()), float(x.max())
            if low < high and is_far(low, high) and is_movable(goal.program, name):
                origins[name] = low
    return origins


def is_far(low: Floats | float, high: Floats | float) -> Mask:
    return np.asarray(FAR * (high - low) < np.minimum(np.abs(low), np.abs(high)))


def is_movable(program: Program, name: str) -> bool:
    return _moving(program, name) is not None


def shifted(goal: Goal, origins: dict[str, float]) -> Goal:
    """About the origins, with only the bounds and hints that mean the same there."""
    region, program, sample = goal.region, goal.program, goal.sample
    moves, signs = moving(program, origins), program.is_linear
    lower = np.where(moves & ~(signs & (region.lower == 0)), -np.inf, region.lower)
    upper = np.where(moves & ~(signs & (region.upper == 0)), np.inf, region.upper)
    box = everywhere(program.size)
    box = box if region.is_free else replace(box, lower=lower, upper=upper)
    columns = {name: x - origins[name] if name in origins else x for name, x in sample.columns.items()}
    hints = None if goal.hints is None else np.where(moves, np.nan, goal.hints)
    return Goal(program, replace(sample, columns=columns), goal.counts, box, hints, goal.seed, goal.threads)


def moving(program: Program, origins: dict[str, float]) -> Mask:
    """The parameters that depend on these origins."""
    return np.asarray(np.array([_moving(program, name) for name in origins]).any(axis=0))


def is_same_goal(goal: Goal, near: Goal) -> bool:
    """Whether every constraint and hint carried over."""
    own, moved = goal.region, near.region
    same = not own.limits.size and np.array_equal([own.lower, own.upper], [moved.lower, moved.upper])
    return same and (goal.hints is None or near.hints is None or np.array_equal(goal.hints, near.hints, True))


def moved_back(goal: Goal, near: Goal, origins: dict[str, float], theta: Floats) -> Floats | None:
    """The parameters that give in `goal` the curve that `theta` gives in `near`, if there are such."""
    count = goal.size if goal.sample.codes else _FEW
    goal, near, linear = goal.few(count), near.few(count), goal.program.is_linear
    curve, moved = near.values(theta), theta.copy()
    with np.errstate(all="ignore"):
        for name, origin in origins.items():
            moves = moving(goal.program, {name: origin})
            rates = _combination(near.linearised(theta)[0][:, moves], _input_slopes(near, name, theta))
            moved[moves] -= origin * rates
        moved[linear] = 0.0
        jacobian, residuals = goal.linearised(moved)
        reach = np.abs(jacobian[:, linear]).max(axis=0, initial=0.0)
        if not ((reach > _EXTREMES[0]) & (reach < _EXTREMES[1])).all():
            return None
        moved[linear] = _combination(jacobian[:, linear], curve - goal.sample.y + residuals)
        return (
            moved
            if np.abs(goal.values(moved) - curve).max() <= 1e-3 * np.ptp(curve) + SAME_CURVE * abs(curve[0])
            else None
        )


def check_overflow(goal: Goal, theta: Floats, *, running: bool) -> None:
    """Refuse a descent that ended where an amplitude fills a float64, if other inputs would let it go on.

    One that seems to be `running` off to a limit may only have met that wall. A true one gets there from any
    origin and in any unit.
    """
    program, sample = goal.program, goal.sample
    sizes = np.abs(program.evaluate(theta, sample.columns, sample.codes)[1][list(program.linear)])
    for row in sizes.argmax(axis=1)[overflows(sizes.max(axis=1, initial=0.0))]:
        inputs = [(name, x) for name, x in sample.columns.items() if x[row]]
        for name, x in inputs:
            if _ends_within_range(goal, theta, name, float(x[row])):
                raise too_far({name: float(x[row])}, "" if is_movable(program, name) else "/")
        for name, x in inputs:
            if not running if (movable := is_movable(program, name)) else is_far(x.min(), x.max()):
                raise too_far({name: float(x[row])}, "" if movable else "/")


def overflows(sizes: Floats) -> Mask:
    """Whether columns of these sizes are near the end of what a float64 can square."""
    return (sizes > 0) & (sizes < _EXTREMES[0]) | (sizes > _EXTREMES[1])


def _ends_within_range(goal: Goal, theta: Floats, name: str, origin: float) -> bool:
    """Whether there is a true optimum below θ once the input is counted from `origin`, or in that unit."""
    goal = goal if goal.sample.codes else goal.few(_FEW)
    program, x, linear = goal.program, goal.sample.columns[name], goal.program.is_linear
    columns = {**goal.sample.columns, name: x - origin if is_movable(program, name) else x / origin}
    sample = replace(goal.sample, columns=columns)
    near = Goal(program, sample, goal.counts, everywhere(program.size), seed=goal.seed)
    lower, upper = np.where(linear, -np.inf, goal.region.lower), np.where(linear, np.inf, goal.region.upper)
    # Another loss may run off where least squares has an optimum as the input stands.
    own = search(program, goal.sample, lower, upper, seed=goal.seed)
    least = min([goal.rss(theta), *(one.objective * (1 - _LOWER) for one in own)])
    return any(
        one.objective < least and judged(near, one.theta, one.gram).is_regular
        for one in search(program, near.sample, lower, upper, seed=goal.seed)[:1]
    )


def too_far(origins: dict[str, float], sign: str = "") -> DataError:
    name, origin = max(origins.items(), key=lambda pair: abs(pair[1]))
    x, sign = Node("column", name), sign or ("-" if origin > 0 else "+")
    return DataError(
        "far_from_origin",
        f'"{name}" is near {origin:.10g}, so far from 0 that the parameters, which refer to 0, do not fit '
        f"in a float64. Write ({x} {sign} {number_text(abs(origin))}) in the place "
        f"of {x}.",
        column=name,
        origin=origin,
    )


@lru_cache(maxsize=256)
def _moving(program: Program, name: str) -> Mask | None:
    """The parameters that move with this input's origin; None if the family of curves does."""
    probe = Probe(program)
    _, slopes = probe.program.evaluate(probe.theta, probe.columns)
    by_input = _with_shift(probe.program, name).evaluate(np.r_[0.0, probe.theta], probe.columns)[1][0]
    rates = _combination(slopes.T, by_input)
    if not np.abs(rates @ slopes - by_input).max() <= SAME_CURVE * np.abs(by_input).max():
        return None
    return (np.abs(rates) > 1e-6)[program.slot_of]


def _with_shift(program: Program, name: str) -> Program:
    """With a new first parameter, which is added to the input."""
    x = Node("column", name)
    tree = program.tree.rewritten(lambda node: Node("sum", "+", (x, _SHIFT)) if node == x else node)
    first = Node("sum", "+", (Node("product", "*", (Node("number", 0.0), _SHIFT)), tree))
    return program.with_tree(first)


def _input_slopes(goal: Goal, name: str, theta: Floats) -> Floats:
    sample = goal.sample
    return _with_shift(goal.program, name).evaluate(np.r_[0.0, theta], sample.columns, sample.codes)[1][0]


def _combination(columns: Floats, target: Floats) -> Floats:
    """Least squares on columns of any sizes; NaN if a value is not finite."""
    if not (np.isfinite(columns).all() and np.isfinite(target).all()):
        return np.full(columns.shape[1], np.nan)
    units = np.abs(columns).max(axis=0, initial=0.0).clip(1e-300)
    return np.linalg.lstsq(columns / units, target)[0] / units
