"""The least-squares optimum of an equation, with no start, for any number of rows, levels or groups."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.threads import map_merge
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.descent import (
    EXACT,
    MAX_TRIALS,
    ONLY,
    ROUGH,
    Descent,
    Optimum,
    Points,
    normal_equations,
)
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.evaluating.sample import Sample, binned, thinned
from phifit.nonlinear.judging.verdict import clear_optima
from phifit.nonlinear.searching.draws import Streams
from phifit.nonlinear.searching.explore import BATCH, SAME, Explorer
from phifit.nonlinear.searching.plan import plan_of
from phifit.nonlinear.searching.reciprocals import flip, in_reciprocals

#: Up to this many rows, the search sees them all; but only half as many if a sweep takes this much work.
_FEW_ROWS, _HEAVY = 2000, 2e6
#: Rows to put in bins, and rows to take as they are. The next size is tried only while some term is not
#: evident.
_BINNED_SIZES, _SAMPLE_SIZES = (1 << 14, 1 << 62), (1 << 10, 1 << 13, 1 << 16)
#: A term is evident if its sum of squares is this many residual variances.
_EVIDENT = 400
#: Optima are kept if their loss is within this factor of the least.
_RIVAL = 1.5
_MAX_OPTIMA = 4
#: A share that is a difference. Curves that tie are far apart, and so leave more than this of the variance.
_POOR = 0.01
#: Beyond this many rows, a step of 1e-4 standard errors is not worth its sweep.
_MANY_ROWS, _SETTLED = 200_000, 1e-8
_LONG_TRIALS = 100
_GROUPS_AT_ONCE = 1024


class GroupOptima(NamedTuple):
    """The optimum of each group, along the first axis. The loss is infinite if all trials failed.

    `runner_up` is the loss of the next best optimum.
    """

    theta: Floats
    objective: Floats
    gram: Floats
    runner_up: Floats


def search(
    program: Program,
    sample: Sample,
    lower: Floats | None = None,
    upper: Floats | None = None,
    hints: Floats | None = None,
    seed: int = 0,
    threads: int | None = 1,
    form: Callable[[Floats], Floats] = np.asarray,
) -> list[Optimum]:
    """The best few distinct optima, best first; none if no trial was inside the domain. A hint may be NaN.

    `form` turns a point into the equivalent one that is wanted. On many rows, knowing that early saves a
    sweep.
    """
    rng, count = np.random.default_rng(seed), len(sample.y)
    hints = None if hints is None or np.isnan(hints).all() else hints
    descent = Descent(program, sample, lower, upper)
    with np.errstate(all="ignore"):
        if count <= _FEW_ROWS // (1 + (descent.work > _HEAVY)):
            return _finished(descent, _explored(descent, hints, rng), EXACT)
        return _search_many_rows(descent, hints, rng, threads, form)


def _explored(
    descent: Descent, hints: Floats | None, rng: np.random.Generator, whole: Sample | None = None
) -> Floats:
    """The best few distinct points that the search finds on all of the descent's rows."""
    program, (twin, flipped) = descent.program, in_reciprocals(descent)
    explorer = Explorer(twin, None if hints is None else flip(hints, flipped), rng, whole)
    explorer.search(ONLY)
    _, theta, losses = explorer.taken_ends()
    theta = flip(theta[_distinct(twin, theta, losses)], flipped)
    return _by_levels(descent, theta, rng) if program.factors and len(theta) else theta


def _distinct(descent: Descent, theta: Floats, losses: Floats, within: float = _RIVAL) -> list[int]:
    chosen = _lowest(losses, within)
    if chosen and len(losses) > 1 and losses[chosen[0]] > _POOR * descent.variation[0]:
        chosen[1:1] = _tied(descent, theta, losses, chosen[0])
    return chosen


def _lowest(losses: Floats, within: float = _RIVAL) -> list[int]:
    """Equivalent optima have one loss, so losses tell optima apart where parameters could not."""
    chosen, last, values = list[int](), -1.0, losses.tolist()
    for k in losses.argsort(kind="stable").tolist():
        if (
            len(chosen) == _MAX_OPTIMA
            or values[k] == np.inf
            or (chosen and values[k] > within * values[chosen[0]])
        ):
            break
        if values[k] > last * (1 + SAME):
            chosen.append(k)
            last = values[k]
    return chosen


def _tied(descent: Descent, theta: Floats, losses: Floats, best: int) -> list[int]:
    """A point with the best one's loss and another curve, as data with a symmetry has."""
    rows = descent.sample
    apart = (np.abs(theta - theta[best]) > _POOR * np.abs(theta[best])).any(axis=1)
    others = np.flatnonzero(apart & (losses <= losses[best] * (1 + SAME))).tolist()
    curves = (descent.program.evaluate(theta[k], rows.columns, rows.codes, jacobian=False)[0] for k in others)
    own = descent.program.evaluate(theta[best], rows.columns, rows.codes, jacobian=False)[0]
    for k, curve in zip(others, curves, strict=True):
        if rows.weighted(np.square(curve - own)).sum() > _POOR * losses[best]:
            return [k]
    return []


def _finished(
    descent: Descent, theta: Floats, tolerance: float, within: float = _RIVAL, trials: int = MAX_TRIALS
) -> list[Optimum]:
    if not len(theta):
        return []
    found, grams = descent.finish(ONLY, theta[None], tolerance, trials=trials)
    return [
        Optimum(found.theta[0, k], float(found.loss[0, k]), bool(found.rested[0, k]), grams[0, k])
        for k in _distinct(descent, found.theta[0], found.loss[0], within)
    ]


def _search_many_rows(
    whole: Descent,
    hints: Floats | None,
    rng: np.random.Generator,
    threads: int | None,
    form: Callable[[Floats], Floats],
) -> list[Optimum]:
    """Search rows that stand for all, choose among the optima on more rows, and finish on all."""
    program, sample, (lower, upper) = whole.program, whole.sample, whole.bounds
    plan, points = plan_of(program, False), list[Floats]()
    in_bins = len(program.inputs) == 1 and not (program.factors or plan.waves)
    for size in _BINNED_SIZES[plan.peaks > 0 :] if in_bins else _SAMPLE_SIZES:
        some = thinned(sample, size, rng)
        seen, more = (
            (binned(some, *program.inputs), some) if in_bins else (some, thinned(sample, 8 * size, rng))
        )
        points += [*_explored(Descent(program, seen, lower, upper), hints, rng, sample)]
        judge = whole if more is sample else Descent(program, more, lower, upper)
        # Only losses within some tens of residual variances are rivals.
        optima = _finished(judge, np.array(points), ROUGH, 1 + 100 / len(more.y), _LONG_TRIALS)
        points = [optimum.theta for optimum in optima]
        if some is sample or (optima and _is_evident(judge, optima[0], len(some.y))):
            break
    tolerance = _SETTLED / len(sample.y) if len(sample.y) > _MANY_ROWS else EXACT
    if (
        len(points) == 1
        and tolerance > EXACT
        and (best := _by_newton(whole, form(points[0]), tolerance, threads))
    ):
        return [best]
    return _finished(whole, np.array(points), tolerance, trials=_LONG_TRIALS)


def _is_evident(descent: Descent, optimum: Optimum, searched: int) -> bool:
    """Whether the curve and each nonlinear term stood far out of the noise of the `searched` rows."""
    program, gram = descent.program, optimum.gram
    least = _EVIDENT * optimum.objective / searched
    places = np.flatnonzero(program.roles[program.size :])
    norms = np.sqrt(gram[places, places])
    if not (optimum.converged and norms.all() and descent.variation[0] - optimum.objective > least):
        return False
    squares = gram[np.ix_(places, places)] / norms / norms[:, None] + 1e-12 * np.eye(len(places))
    gains = (optimum.theta[places] * norms) ** 2 / np.linalg.inv(squares).diagonal()
    shown, shaping = (
        set[int]().union(*(program.couplings[j] for j in slots))
        for slots in (program.slot_of[places[gains > least]], program.linear)
    )
    return shown == shaping


def _by_newton(descent: Descent, theta: Floats, tolerance: float, threads: int | None) -> Optimum | None:
    """The optimum by plain Gauss-Newton steps, whose sweeps threads can share, if they converge fast."""
    (lower, upper), promised = descent.bounds, np.inf
    while True:
        gram = normal_equations(descent.program, descent.sample, theta, threads)
        slopes, loss, norms = gram[-1, :-1], gram[-1, -1], np.sqrt(gram.diagonal()[:-1])
        free = ~(((theta <= lower) & (slopes <= 0)) | ((theta >= upper) & (slopes >= 0)))
        squares = gram[:-1, :-1] / norms / norms[:, None] * np.outer(free, free) + np.diag(1e-15 + ~free)
        if not np.isfinite(squares.sum() + loss):
            return None
        step = np.linalg.solve(squares, free * slopes / norms) / norms
        if not 0 <= (gain := float(step @ slopes)) < min(0.1 * promised, 0.1 * loss):
            return None
        if gain <= tolerance * loss:
            return Optimum(theta, float(loss), True, gram)
        theta, promised = (theta + step).clip(lower, upper), gain


def _by_levels(descent: Descent, theta: Floats, rng: np.random.Generator) -> Floats:
    """The best of the points, which were drawn for all levels at once, and of a search level by level."""
    program = descent.program
    indexed = {slot.by for j, slot in enumerate(program.slots) if slot.by and j not in program.linear}
    if not indexed:
        return theta
    found = descent.run(ONLY, theta[None], 0)
    for factor in (name for name in program.factors if name in indexed):
        starts = [found.theta[0, found.loss[0].argmin()]]
        starts += _from_levels(descent, factor, starts[0], rng, alone=True)
        starts += [
            each for start in starts for each in _from_levels(descent, factor, start, rng, alone=False)
        ]
        more = descent.run(ONLY, np.array(starts)[None], MAX_TRIALS)
        last = _from_levels(descent, factor, more.theta[0, more.loss[0].argmin()], rng, alone=False)
        parts = found, more, descent.run(ONLY, np.array(last)[None], MAX_TRIALS)
        found = Points(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))
    return found.theta[0, _distinct(descent, found.theta[0], found.loss[0])]


def _from_levels(
    descent: Descent, factor: str, theta: Floats, rng: np.random.Generator, *, alone: bool
) -> list[Floats]:
    """θ with each level's values from a search of its rows, in which the other parameters stay as they are.

    If the levels are fitted `alone`, the shared parameters move too, and come from the levels with most rows.
    """
    program = descent.program
    sample = descent.sample.take(np.argsort(descent.sample.codes[factor], kind="stable"))
    levels, counts = np.unique(sample.codes[factor], return_counts=True)
    free = {slot.name: slot for slot in program.slots if slot.by == factor or (alone and not slot.by)}
    columns = dict(sample.columns)
    for slot in (slot for slot in program.slots if slot.name not in free):
        columns[f"`{slot.name}"] = theta[
            slot.first + (sample.codes[slot.by] if slot.by else 0 * sample.codes[factor])
        ]

    def held(node: Node) -> Node:
        return (
            Node("column", f"`{node.value}") if node.kind == "parameter" and node.value not in free else node
        )

    inner = Program.of(program.pooled.rewritten(held))
    slots = [free[slot.name] for slot in inner.slots]
    spans = [descent.bounds[:, slot.first : slot.first + slot.size] for slot in slots]
    lower, upper = np.array([(span[0].min(), span[1].max()) for span in spans]).T
    rows = replace(sample, columns=columns, codes={})
    found = _search_together(Descent(inner, rows, lower, upper, np.r_[0, counts.cumsum()]), None, rng, rng)
    fitted, theta = np.isfinite(found.objective), theta.copy()
    for j, slot in enumerate(slots):
        if slot.by:
            theta[slot.first + levels[fitted]] = found.theta[fitted, j]
    shared = [j for j, slot in enumerate(slots) if not slot.by]
    starts = []
    for level in np.lexsort((found.objective, -counts))[: 3 if shared else 1]:
        theta[[slots[j].first for j in shared]] = found.theta[level, shared]
        starts.append(theta.copy())
    return starts


def search_groups(
    program: Program,
    sample: Sample,
    edges: Ints,
    lower: Floats | None = None,
    upper: Floats | None = None,
    hints: Floats | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> GroupOptima:
    """Each group's best optimum. Group g has the rows from `edges[g]` to `edges[g + 1]`, at least one."""
    edges = np.asarray(edges, np.int64)
    hints = None if hints is None or np.isnan(hints).all() else hints
    by_level = any(slot.by and j not in program.linear for j, slot in enumerate(program.slots))
    apart = np.flatnonzero((np.diff(edges) > _FEW_ROWS) | by_level)
    cuts = np.unique(np.r_[0 : len(edges) - 1 : _GROUPS_AT_ONCE, apart, apart + 1, len(edges) - 1])

    def some(span: tuple[int, int]) -> list[GroupOptima]:
        part = edges[span[0] : span[1] + 1]
        rows = sample.take(slice(part[0], part[-1]))
        if len(part) > 2:
            with np.errstate(all="ignore"):
                descent = Descent(program, rows, lower, upper, part - part[0])
                # Noise has many optima, so only the same draws give a group the one that it gets alone.
                own = defaultdict[int, np.random.Generator](partial(np.random.default_rng, seed))
                return [_search_together(descent, hints, np.random.default_rng([seed, span[0]]), own)]
        nothing = Optimum(
            np.full(program.size, np.nan), np.inf, False, np.full([program.size + 1] * 2, np.nan)
        )
        best, second, *_ = *search(program, rows, lower, upper, hints, seed), nothing, nothing
        found = best.theta, best.objective, best.gram, second.objective
        return [GroupOptima(*(np.array([each]) for each in found))]

    parts = map_merge(
        some, pairwise(cuts.tolist()), list.__iadd__, threads if len(cuts) > 2 else 1, len(cuts) - 1
    )
    return GroupOptima(*map(np.concatenate, zip(*parts, strict=True)))


def _search_together(
    descent: Descent, hints: Floats | None, rng: np.random.Generator, own: Streams
) -> GroupOptima:
    """A quick search that draws from `rng`; and where that leaves doubt, the full one from `own`."""
    twin, flipped = in_reciprocals(descent)
    quick, full = (Explorer(twin, None if hints is None else flip(hints, flipped), x) for x in (rng, own))
    count, size = len(quick.loss), descent.program.size
    found = GroupOptima(*(np.empty((count, *shape)) for shape in [(size,), (), (size + 1, size + 1), ()]))

    def finish(groups: Ints, theta: Floats, runner_up: Floats) -> None:
        """Keep the best of each group's points: one on its way to a limit may yet overtake the first."""
        ends, grams = descent.finish(groups, flip(theta, flipped)[:, None])
        each, firsts = np.unique(groups, return_index=True)
        losses = ends.loss[:, 0]
        best = np.lexsort((losses, groups))[firsts]
        overtaken = np.where(losses[firsts] > losses[best] * (1 + SAME), losses[firsts], np.inf)
        parts = ends.theta[best, 0], losses[best], grams[best, 0], np.minimum(runner_up[each], overtaken)
        for whole, part in zip(found, parts, strict=True):
            whole[each] = part

    if len(sure := quick.glance()):
        finish(sure, quick.theta[sure], quick.runner_up)
        # Descents also agree on a plateau, and on the way to a limit.
        sure = sure[clear_optima(found.theta[sure], found.gram[sure], descent.variation[sure], None)[0]]
    rest = np.delete(np.arange(count), sure)
    for start in range(0, len(rest), BATCH):
        full.search(some := rest[start : start + BATCH])
        groups, theta, losses = full.taken_ends()
        places = (np.flatnonzero(groups == group) for group in some.tolist())
        chosen = np.concatenate([at[_lowest(losses[at]) or [0]] for at in places])
        finish(groups[chosen], theta[chosen], full.runner_up)
    return found
