"""The least-squares optima of an equation under any linear constraints, and the last steps to the best."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.expressions.syntax import Node
from phifit.nonlinear.canonical import canonical, images
from phifit.nonlinear.far_inputs import far_origins, moved_back, shifted, too_far
from phifit.nonlinear.goal import Goal, Region, linear_mask
from phifit.nonlinear.program import Program
from phifit.nonlinear.search import Optimum, search
from phifit.nonlinear.symmetries import SAME_CURVE, Probe
from phifit.nonlinear.trust_region import least_squares
from phifit.nonlinear.verdict import ROUNDING, STATIONARY, Verdict, judged

#: Fresh descents from a point that is not stationary.
_RESTARTS = 6
#: Faces of the constraints that are searched, and parameters tried as the corner that stalls a descent.
_FACES, _CORNERS = 4, 12


def squares_optima(goal: Goal) -> list[Optimum]:
    """The best few, best first; none if no trial was inside the equation's domain."""
    if not (origins := far_origins(goal)):
        return _searched(goal)
    near = shifted(goal, origins)
    found = _searched(near)
    starts = [moved_back(goal, near, origins, one.theta) for one in found]
    optima = [least_squares(goal, start) for start in starts if start is not None]
    lost = bool(found) and starts[0] is None
    if lost or not found or not goal.region.is_free or goal.hints is not None:
        optima += _searched(goal)
    optima = _ranked(optima)
    if lost and not (optima and optima[0].objective <= found[0].objective * (1 + 1e-6) + _noise(goal)):
        raise too_far(origins)
    return optima


def in_form(goal: Goal, theta: Floats) -> Floats:
    """θ in its canonical form."""
    return canonical(goal.program, theta[None], goal.region, goal.hints, lambda _: goal.sample)[0]


def settled(goal: Goal, theta: Floats, gram: Floats | None = None) -> tuple[Floats, Verdict]:
    """The canonical optimum near θ, with its verdict. `gram` is that at θ, if it is known."""
    for _ in range(_RESTARTS):
        form = in_form(goal, theta)
        verdict = judged(goal, form, gram if form is theta or (form == theta).all() else None)
        if verdict.stationary or verdict.undetermined.any():
            break
        before = float(goal.total_weight @ np.square(goal.residuals(form)))
        best = min(_onward(goal, form), key=lambda found: found.objective)
        if not best.objective < before * (1 - STATIONARY / 1000):
            break
        theta, gram = best.theta, None
    return form, verdict


def _onward(goal: Goal, theta: Floats) -> Iterator[Optimum]:
    """A fresh descent; and one with each parameter held, since a corner in one stalls the others."""
    yield least_squares(goal, theta)
    for j in np.flatnonzero(~linear_mask(goal.program))[:_CORNERS].tolist():
        yield least_squares(goal.within(goal.region.fixing(j, theta[j])), theta)


def _noise(goal: Goal) -> float:
    return ROUNDING**2 * goal.y_squares


def _ranked(optima: list[Optimum]) -> list[Optimum]:
    return sorted((one for one in optima if one.objective < np.inf), key=lambda one: one.objective)


def _searched(goal: Goal) -> list[Optimum]:
    """The search knows bounds only. Other constraints are met on their faces, by substitution."""
    program, region = goal.program, goal.region
    found = search(program, goal.sample, region.lower, region.upper, goal.hints, goal.seed)
    if not region.limits.size or (found and not region.equal.any() and region.holds(found[0].theta)):
        return found
    starts = [start for one in found for start in (one.theta, *images(program, one.theta))]
    face = region.equal
    for _ in range(_FACES):
        on_face = _on_face(goal, face) if face.any() else []
        starts += on_face
        best = on_face[0] if on_face else starts[0] if starts else region.feasible
        if (wider := face | region.binding(best)).sum() == face.sum():
            break
        face = wider
    return _ranked([least_squares(goal, start) for start in starts or [region.feasible]])


def _on_face(goal: Goal, face: Mask) -> list[Floats]:
    """The optima where these constraints are equalities, each solved for a parameter that has no levels."""
    program, region, tree = goal.program, goal.region, goal.program.tree
    plain = {slot.first: slot.name for slot in program.slots if not slot.by}
    matrix, solved = np.column_stack([region.rows[face], -region.limits[face]]), dict[int, Floats]()
    bounded, linear = np.isfinite(region.lower) | np.isfinite(region.upper), linear_mask(program)
    for row in matrix:
        used = np.flatnonzero(np.abs(row[:-1]) > SAME_CURVE**2 * np.abs(row[:-1]).max()).tolist()
        if used and all(j in plain for j in used):
            pivot = min(used, key=lambda j: (bounded[j], not linear[j]))
            own = row / row[pivot]
            others = [each for each in matrix if not np.shares_memory(each, row)]
            for other in others:
                other -= other[pivot] * own
            row[:], solved[pivot] = own, row
    if not solved or len(solved) == program.size:
        return []
    nodes = {plain[j]: _solved_for(j, row, plain) for j, row in solved.items()}
    tree = tree.rewritten(lambda node: nodes.get(node.value, node) if node.kind == "parameter" else node)
    smaller = Program.of(tree, {slot.by: slot.size for slot in program.slots if slot.by})
    firsts = {slot.name: slot.first for slot in program.slots}
    kept = [firsts[slot.name] + k for slot in smaller.slots for k in range(slot.size)]
    hints, thetas = None if goal.hints is None else goal.hints[kept], []
    for one in search(smaller, goal.sample, region.lower[kept], region.upper[kept], hints, goal.seed):
        theta = np.zeros(program.size)
        theta[kept] = one.theta
        theta[list(solved)] = [-(row @ np.r_[theta, 1.0]) for row in solved.values()]
        thetas.append(theta)
    return thetas


def _solved_for(pivot: int, row: Floats, names: dict[int, str]) -> Node:
    """What row·(θ, 1) = 0 makes of the pivot, whose multiplier is 1."""
    terms = [
        Node("product", "*", (Node("number", float(-row[j])), Node("parameter", name)))
        for j, name in names.items()
        if row[j] and j != pivot
    ]
    constant = Node("number", float(-row[-1]))
    return Node("sum", "+" * len(terms), (constant, *terms)) if terms else constant


def featureless_rss(program: Program, region: Region, thetas: Floats, sums: Floats) -> Floats:
    """That of the constant, or of 0, if the linear parameters can give it whatever the others are.

    No profile of the others rises above it. `sums` has Σw, Σw·y and Σw·(y − mean)² for each of `thetas`.
    """
    if (unit := _constant(program)) is None:
        return np.full(len(thetas), np.inf)
    weight, mean = sums[:, 0], sums[:, 1] / sums[:, 0]
    flat = np.where(linear_mask(program), mean[:, None] * unit, thetas)
    return np.where(region.holds(flat), sums[:, 2] + (not unit.any()) * weight * mean**2, np.inf)


@lru_cache(maxsize=256)
def _constant(program: Program) -> Floats | None:
    """The linear parameters of the curve 1, or else of 0; None if some part of the curve has none."""
    probe, sizes = Probe(program), [slot.size for slot in program.slots]
    parts, unit = probe.parts(probe.theta), np.zeros(len(sizes))
    if parts[:, -1].any() or not np.isfinite(parts).all():
        return None
    coef = np.linalg.lstsq(parts[:, :-1], np.ones(len(parts)))[0].round(9)
    if np.abs(parts[:, :-1] @ coef - 1).max() <= SAME_CURVE:
        unit[probe.linear] = coef
    return np.repeat(unit, sizes)
