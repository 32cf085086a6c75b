"""Curves that are near the data at its rows, but have a pole or a wild swing between them.

A ratio can spend a parameter on a pole that fits the noise of one row, and a peak can hide between two. Such
an optimum is often the lowest, and predicts nonsense.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import GROUP, Program
from phifit.nonlinear.evaluating.sample import Sample

#: Rows between which a curve is looked at, and where in each gap.
_FEW, _SHARES = 1000, np.linspace(0, 1, 9)
#: So many cuts, so often, come near enough to a root to show a pole, and leave a removable one its digits.
_CUTS, _ROUNDS = np.arange(1, 33), 4


def swing(goal: Goal, theta: Floats) -> dict[str, float]:
    """The inputs at which the curve leaves the range of y by more than that range; none if it is tame."""
    if len(goal.program.linear) == len(goal.program.slots) or not goal.program.inputs:
        return {}
    few = goal.few(_FEW).sample
    starts, ends = _gaps(few)
    lows, highs, shares = _extremes(goal.program, theta, few, starts, ends)
    # The few rows may miss a narrow peak that the others show.
    for y in few.y, goal.sample.y:
        if not _are_wild(lows, highs, y.min(), y.max()).any():
            return {}
    reach = np.fmax(highs - y.max(), y.min() - lows)
    fitted = goal.values(theta)
    if not _are_wild(lows, highs, min(y.min(), fitted.min()), max(y.max(), fitted.max())).any():
        return {}
    at = [int(np.nanargmax(reach))]
    return {
        name: float(x[0]) for name, x in _between(few, starts[at], ends[at], shares[at, None]).columns.items()
    }


def swinging_groups(goal: Goal, thetas: Floats, edges: Ints) -> Mask:
    """Which groups' curves do so, of those that divide or have a peak."""
    found, y = np.zeros(len(thetas), bool), goal.sample.y
    if not _critical_parts(goal.program):
        return found
    groups = np.arange(len(thetas)).repeat(np.diff(edges))
    starts, ends = _gaps(sample := replace(goal.sample, codes={GROUP: groups}))
    lows, highs, _ = _extremes(goal.program, thetas, sample, starts, ends)
    low, high = (one.reduceat(y, edges[:-1])[groups[starts]] for one in (np.minimum, np.maximum))
    found[groups[starts[_are_wild(lows, highs, low, high)]]] = True
    return found


def _are_wild(lows: Floats, highs: Floats, low: Floats | float, high: Floats | float) -> Mask:
    room = high - low + 1e-6 * np.abs(high)
    return np.asarray((lows < low - room) | (highs > high + room))


def _gaps(sample: Sample) -> tuple[Ints, Ints]:
    """The rows at either end of each gap between neighbours that have the same levels."""
    order = np.lexsort([*sample.columns.values(), *sample.codes.values()])
    starts, ends = order[:-1], order[1:]
    for codes in sample.codes.values():
        same = codes[starts] == codes[ends]
        starts, ends = starts[same], ends[same]
    return starts, ends


def _between(sample: Sample, starts: Ints, ends: Ints, shares: Floats) -> Sample:
    """Rows at these shares of each gap. `shares` has one row, or one for each gap."""

    def along(values: Floats) -> Floats:
        return (values[starts, None] + (values[ends] - values[starts])[:, None] * shares).ravel()

    return Sample(
        {name: along(x) for name, x in sample.columns.items()},
        sample.y[:0],
        None,
        {name: codes[starts].repeat(shares.shape[1]) for name, codes in sample.codes.items()},
    )


def _extremes(
    program: Program, theta: Floats, sample: Sample, starts: Ints, ends: Ints
) -> tuple[Floats, Floats, Floats]:
    """The curve's least and greatest value in each gap, and the share of the gap at which it is wildest."""

    def values(part: Program, own: Floats, rows: Sample, width: int) -> Floats:
        return part.evaluate(own, rows.columns, rows.codes, jacobian=False)[0].reshape(-1, width)

    grid = _between(sample, starts, ends, _SHARES[None])
    curve, shares = values(program, theta, grid, _SHARES.size), np.full(starts.size, 0.5)
    lows, highs = np.fmin.reduce(curve, axis=1), np.fmax.reduce(curve, axis=1)
    for part, places in _critical_parts(program):
        below = values(part, theta[..., places], grid, _SHARES.size) < 0
        gaps, steps = np.nonzero(below[:, 1:] != below[:, :-1])
        if not gaps.size:
            continue
        middle, width, pair = _SHARES[steps, None], _SHARES[1], (starts[gaps], ends[gaps])
        for _ in range(_ROUNDS):
            cuts = _between(sample, *pair, middle + (width := width / _CUTS.size) * _CUTS)
            passed = (values(part, theta[..., places], cuts, _CUTS.size) < 0) != below[gaps, steps, None]
            middle = middle + width * passed.argmax(axis=1, keepdims=True)
        near = values(program, theta, _between(sample, *pair, middle + width * np.array([-1, 2])), 2)
        np.fmin.at(lows, gaps, np.fmin.reduce(near, axis=1))
        np.fmax.at(highs, gaps, np.fmax.reduce(near, axis=1))
        shares[gaps] = middle[:, 0]
    return lows, highs, shares


@lru_cache(maxsize=256)
def _critical_parts(program: Program) -> list[tuple[Program, Ints]]:
    """Each part whose moving root may be a pole or a peak; and where its parameters are in θ."""
    slots, found = {slot.name: slot for slot in program.slots}, list[Node]()
    for node in program.tree.walk():
        if node.kind == "product":
            found += [arg for sign, arg in zip(node.value, node.args[1:], strict=True) if sign == "/"]
        elif node.kind == "power" and node.args[1].kind in ("minus", "number"):
            found.append(node.args[0])
        elif node.function == "tan":
            found.append(node._replace(value="cos"))
    factors = dict.fromkeys(factor for node in found for factor in _factors(node))
    parts = [program.with_tree(factor) for factor in factors if factor.parameters()]
    return [
        (part, np.concatenate([slots[slot.name].first + np.arange(slot.size) for slot in part.slots]))
        for part in parts
        if part.inputs
    ]


def _factors(node: Node) -> Iterator[Node]:
    """Those that may change sign."""
    if node.kind in ("product", "minus", "power") or node.function == "abs":
        for arg in node.args[: 1 if node.kind == "power" else None]:
            yield from _factors(arg)
    elif not _is_positive(node):
        yield node


def _is_positive(node: Node) -> bool:
    if node.kind == "sum":
        return "-" not in node.value and all(map(_is_positive, node.args))
    if node.kind == "power":
        return bool(node.args[1].parameters() or node.args[1][:2] == ("number", 2))
    return node.kind == "number" or node.function in ("exp", "cosh", "sqrt")
