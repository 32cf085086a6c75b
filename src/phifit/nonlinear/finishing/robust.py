"""Starts that outliers do not decide, and the MM-estimate of an equation (Stromberg, 1993).

Least squares follows the outliers, also into another basin. So curves are fitted to a running median of y
and to small subsets of the rows as well. Reweighted least squares lowers a bisquare's sum at every round,
under any constraints, so both stages of MM take them as they are.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phifit.arrays import Floats
from phifit.compiled.fast_s import m_scale
from phifit.compiled.rho import BREAKDOWN_CONSTANT, S_RHO
from phifit.errors import DataError
from phifit.interrupts import checkpoint
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import ROUNDING
from phifit.nonlinear.finishing.squares import in_form, squares_optima
from phifit.nonlinear.finishing.substitution import substitution
from phifit.nonlinear.finishing.trust_region import least_squares
from phifit.nonlinear.judging.verdict import freedom
from phifit.objective.estimate import ExactFit
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE

#: A row's share of the next round, ψ(u)/u, from u = √w·r / scale.
Weigh: TypeAlias = Callable[[Floats], Floats]

#: Rows on which starts are sought and compared.
START_ROWS = 1000
#: With a quarter of the rows spoilt, a subset of six is clean with a chance of 0.18; so one of these is.
SUBSETS = 48
#: Past this many parameters hardly a subset is clean, or determines them all.
_SUBSET_SIZE = 15
#: Starts that are taken to their end, and the rounds that all get first.
_FINALISTS, _FIRST_ROUNDS = 5, 2
MAX_ROUNDS = 1000
#: A curve with a residual beyond this is as good as outside the domain, since its square overflows.
_WILDEST = 1e150
#: Moves of the curve, in scales, that end the rounds. The scale is stationary, so its error is the square.
_ROUGH, _S_MOVE, _M_MOVE = 1e-3, 1e-7, 1e-10


class Resistant(NamedTuple):
    """A curve and its scale, which is 0 where it passes through most rows. `move` is the last round's."""

    theta: Floats
    scale: float
    rounds: int = 0
    move: float = 0.0


def few_rows(goal: Goal) -> Goal:
    """Rows from all through the first input, in an order that owes nothing to the data's."""
    sample = goal.sample
    if goal.size > 100 * START_ROWS:
        return few_rows(
            goal.take(np.random.default_rng(goal.seed).choice(goal.size, 100 * START_ROWS, False))
        )
    order = np.lexsort([sample.y, *[*sample.columns.values()][::-1], *sample.codes.values()])
    wanted = START_ROWS + 20 * goal.program.size
    return goal.take(
        order if goal.size <= wanted else order[np.linspace(0, goal.size - 1, wanted).astype(int)]
    )


def resistant_starts(few: Goal, subsets: int) -> Iterator[Floats]:
    """Curves of which some ignore the outliers. `few` is in the order that `few_rows` gives."""
    if (region := few.region).limits.size and substitution(few.program, region) is None:
        # Such constraints are slow to meet, and the descents from these starts will meet them.
        few = few.within(region.keeping(slice(0)))
    y, size, rng = few.sample.y, few.size, np.random.default_rng(few.seed)
    for reach in {1, 2, 4, size // 40} & set(range(1, size // 4)):
        medians = np.median(sliding_window_view(np.pad(y, reach, "reflect"), 2 * reach + 1), axis=1)
        yield from best_of(few.towards(medians))
    for number in range(subsets if few.program.size <= _SUBSET_SIZE else 0):
        count = min(few.program.size + 1 + number % 3, size - 1)
        if number % 2:
            rows = rng.choice(size, count, replace=False)
        else:
            # One row from each stretch of x determines a curve best; but outliers may fill a stretch.
            rows = ((np.arange(count) + rng.random(count)) * size / count).astype(int)
        yield from best_of(few.take(rows)) if count else ()


def best_of(goal: Goal) -> list[Floats]:
    checkpoint()
    with suppress(DataError):
        return [one.theta for one in squares_optima(goal)[:1]]
    return []


def s_estimates(goal: Goal, starts: list[Floats], subsets: int = SUBSETS) -> list[Resistant]:
    """The curves of least scale from these and other starts, best first, finished on all rows."""
    few = few_rows(goal)
    starts = [*starts, *resistant_starts(few, subsets)]
    ranked = _least([lowered_scale(few, theta, _FIRST_ROUNDS) for theta in starts])
    ranked = _least([lowered_scale(few, one.theta, tolerance=_ROUGH) for one in ranked[: 2 * _FINALISTS]])
    # Few subsets are clean if there are many parameters, but a search of the rows near the best may mend it.
    for _ in range(_FINALISTS):
        if not (ranked and (best := ranked[0]).scale):
            break
        weights = _s_weight(np.sqrt(few.row_weights) * few.residuals(best.theta) / (3 * best.scale))
        others = best_of(few.reweighted(weights).take(np.flatnonzero(weights)))
        ranked = _least([*ranked, *(lowered_scale(few, theta, tolerance=_ROUGH) for theta in others)])
        if ranked[0].scale > best.scale * (1 - _ROUGH):
            break
    close = [one for one in ranked[:_FINALISTS] if one.scale <= 1.05 * ranked[0].scale]
    close = [one for k, one in enumerate(close) if not k or one.scale > close[k - 1].scale * (1 + 1e-5)]
    return _least([lowered_scale(goal, in_form(goal, one.theta)) for one in close])


def _least(found: list[Resistant]) -> list[Resistant]:
    return sorted((one for one in found if one.scale < np.inf), key=lambda one: one.scale)


def lowered_scale(
    goal: Goal, theta: Floats, rounds: int = MAX_ROUNDS, tolerance: float = _S_MOVE
) -> Resistant:
    """The S-estimate nearest to θ."""
    return _reweighted(goal, theta, _s_weight, None, rounds, tolerance)


def m_estimate(goal: Goal, start: Resistant, weigh: Weigh) -> Resistant:
    """The nearest minimum, at the start's scale, of the loss that has these weights."""
    return _reweighted(goal, start.theta, weigh, start.scale, MAX_ROUNDS, _M_MOVE) if start.scale else start


def exact_rows(goal: Goal, theta: Floats) -> ExactFit:
    """The rows that a curve with a scale of 0 misses."""
    reach = 4 * max(ROUNDING * goal.typical_y, LEAST_SCALE)
    return ExactFit(
        float(goal.row_counts @ (np.sqrt(goal.row_weights) * np.abs(goal.residuals(theta)) > reach)), reach
    )


def _s_weight(u: Floats) -> Floats:
    return S_RHO.terms(u)[3]


def _reweighted(
    goal: Goal, theta: Floats, weigh: Weigh, fixed: float | None, rounds: int, tolerance: float
) -> Resistant:
    roots, scale, move = np.sqrt(goal.row_weights), fixed or 0.0, np.inf
    floor, target = max(ROUNDING * goal.typical_y, LEAST_SCALE), (goal.n - freedom(goal)) / 2
    residuals, done = roots * goal.residuals(theta), 0
    while np.abs(residuals).max() < _WILDEST:
        scale = fixed or _scale(residuals, goal.row_counts, target, floor, scale)
        if scale <= floor or done == rounds or move <= tolerance + floor / scale:
            return Resistant(theta, scale if scale > floor else 0.0, done, move if scale > floor else 0.0)
        checkpoint()
        weights = weigh(residuals / scale)
        theta, before, done = least_squares(goal.reweighted(weights), theta).theta, residuals, done + 1
        residuals = roots * goal.residuals(theta)
        with np.errstate(all="ignore"):
            move = float(np.sqrt(weights @ np.square(residuals - before) / weights.sum()) / scale)
    return Resistant(theta, np.inf)


def _scale(residuals: Floats, counts: Floats, target: float, floor: float, guess: float) -> float:
    """The s at which Σρ(r/s) = `target`."""
    scale, counts = guess or float(np.abs(residuals).mean()) + floor, np.array(counts)
    # From far above the steps may overshoot to the floor, where they stop; from there they cannot.
    for _ in range(2):
        if (scale := m_scale(residuals, counts, BREAKDOWN_CONSTANT, target, floor, scale, 1e-12)) > floor:
            break
    return scale
