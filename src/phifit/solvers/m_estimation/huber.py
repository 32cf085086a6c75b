"""Huber regression: minimise Σ ρ(√w·r / s), with the scale s estimated jointly, by the MAD, or given.

The joint scale is Huber's proposal 2 (1964): it minimises Σ s·ρ(√w·r/s) + s·df·γ/2 with the
coefficients, where γ = E ψ² for normal errors. A penalty is added to that sum over √(n·Σw), which is
its mean if there are no weights, and does not depend on their units if there are.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.rho import huber_gamma
from phifit.errors import OptionError, PhifitError, SolverError
from phifit.linalg.factorisation import GramFactorisation
from phifit.notes import Note, Option
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.residuals import median_scale, residual_sizes, row_counts, squares_within
from phifit.solvers.extreme_weights import ON_GRAM, ON_ROOT, check_weights
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE, SUSPICIOUS, Plane, interpolation
from phifit.solvers.m_estimation.huber_model import Free, Point, Regularised
from phifit.solvers.m_estimation.huber_newton import SHRINK_LIMIT, Iterate, Newton
from phifit.solvers.m_estimation.huber_start import condensed_start, factor_and_sample
from phifit.solvers.m_estimation.levels import rare_level_notes
from phifit.solvers.m_estimation.sums import (
    FAILED_GAP,
    TOLERANCE,
    inverse_root,
    on_kept_columns,
    y_resolution,
)

MAX_SCALE_STEPS = 200
#: Least squares' residual sum from one sweep is a difference, so a smaller share of y's is not trusted.
_TRUSTED_RSS = 1e-14
#: A direction is flat if the rows inside hold less than this share of its sum of squares.
_FLAT = 1e-12
#: The scales, in roundings, at which to test for an exact fit: for a free fit, and any other. Where a
#: penalised fit interpolates, the penalty alone decides some directions beside a curvature of 1/s, so the
#: limit is best taken from far above: at the first scale that is below every residual which stays.
_MARGINS = (SUSPICIOUS, 0.0), (1e10, 1e9, 1e8, 1e7, 0.0)
#: The share of the inside rows' squares that may be left in that limit.
_VANISHED = 1e-7
#: Roundings of a residual that a quadratic program on a Gram matrix leaves, for each coefficient in use.
_UNSOLVED = 16
#: A wild y can send the steps far along a flat direction. If the penalty draws them back by this factor,
#: their rounding remains, and the fit is made again from there.
_DRIFT = 1e2
_NOT_UNIQUE = Note(
    "not_unique",
    "The optimum is not unique: the rows within k scales of the fit do not determine every coefficient, "
    "as when columns repeat or a category's few rows lie far apart. This is one of the fits that are "
    "equally good.",
)


def solve_huber(problem: Problem, k: float, rule: str | float, start: Estimate | None = None) -> Estimate:
    """The optimum, with a `rule` for the scale as in `Newton`. `start` is a fit in the same working basis."""
    rows = problem.rows
    wide = problem.penalised and rows.width >= (rows.source.size or rows.totals.size)
    plain, sample = not problem.regularised, None
    factor: GramFactorisation | None
    if plain and isinstance(rule, str) and start is None:
        factor, sample = factor_and_sample(rows)
    else:
        factor = None if wide else factorise(rows)
    if plain and isinstance(rule, str) and factor and (estimate := interpolation(rows, factor)):
        return estimate
    check_weights(rows, ON_ROOT if plain else ON_GRAM, factor)
    newton = huber_newton(problem, k, rule, factor)
    warm = Point(start.coef, start.scale) if start and start.scale and start.scale > 0 else None
    if warm and problem.least_scale and isinstance(rule, str):
        newton.least_scale = problem.least_scale(warm.coef)
    if factor and sample:
        warm = condensed_start(newton, factor, sample, partial(_trial_optimum, factor))
    if wide:
        from phifit.solvers.m_estimation.huber_penalised import on_few_columns

        state, plane = on_few_columns(newton, partial(descend, None), warm, start.coef if start else None)
    else:
        state, plane = descend(factor, newton, warm)
    estimate = huber_estimate(problem, newton, state, factor, plane)
    if not (plain or wide or plane):
        coef, scale = state.point
        if np.abs(coef).sum() > _DRIFT * (np.abs(estimate.coef).sum() + scale):
            state, plane = descend(factor, newton, Point(estimate.coef, scale))
            return huber_estimate(problem, newton, state, factor, plane)
    return estimate


def _trial_optimum(factor: GramFactorisation | None, newton: Newton, warm: Point | None) -> Iterate | None:
    """For rows that only stand in for the data. An exact fit, or a failure, is for all rows to show."""
    try:
        state, plane = descend(factor, newton, warm)
    except PhifitError:
        return None
    return None if plane or state.floored else state


def scale_df(problem: Problem, rank: int) -> float:
    """The joint scale's degrees of freedom. A penalised fit, which may be wide, keeps half the rows."""
    n = problem.rows.totals.n
    return n - rank if not problem.penalised and n > rank else max(n - (problem.df or rank), n / 2)


def huber_scale(newton: Newton, coef: Floats, guess: float | None = None) -> float:
    """The scale for these coefficients: the joint one, the MAD or the given number. It may be 0."""
    if newton.rule != "joint":
        return median_scale(newton.rows, coef) if newton.rule == "mad" else float(newton.rule)
    scale = guess or inf
    # Solving with the present rows inside never falls short of the root, and reaches it once they repeat.
    for _ in range(MAX_SCALE_STEPS):
        squares, outside = newton.rows.sweep(partial(squares_within, coef, newton.k * scale))
        room = newton.target - newton.k**2 * outside
        before, scale = scale, sqrt(squares / room) if room > 0 else inf
        if scale in (before, 0.0):
            break
    return scale


def huber_newton(problem: Problem, k: float, rule: str | float, factor: GramFactorisation | None) -> Newton:
    rows = problem.rows
    if not problem.regularised:
        assert factor is not None
        n, target = rows.totals.n, scale_df(problem, factor.rank) * huber_gamma(k)
        return Newton(rows, k, rule, Free.of(factor, n), target, y_resolution(rows, factor))
    from phifit.linalg.moments import Moments
    from phifit.solvers.regularise import regulariser_of

    moments = Moments.of(rows, None if factor is None else factor.gram)
    regulariser, totals = regulariser_of(problem, factor, moments), rows.totals
    subproblem = Regularised(regulariser, np.sqrt(moments.squares), sqrt(totals.n * totals.total_weight))
    return Newton(rows, k, rule, subproblem, scale_df(problem, int(regulariser.kept.sum())) * huber_gamma(k))


def descend(
    factor: GramFactorisation | None,
    newton: Newton,
    warm: Point | None,
    lacking: Callable[[Iterate], bool] | None = None,
) -> tuple[Iterate, Plane | None]:
    """The optimum, and the exact fit that is its limit if the scale falls to 0.

    The scale goes no further down from an optimum that is `lacking` columns.
    """
    point = _start(newton, factor, warm)
    if not isinstance(newton.rule, str):
        return newton.with_df(_given_optimum(newton, point, newton.rule)), None
    regularised = isinstance(newton.subproblem, Regularised)
    for stage, margin in enumerate(_MARGINS[regularised]):
        newton.margin = margin
        first = newton.evaluate(point)
        if regularised and warm and not stage and point.scale < first.floor:
            # At so small a scale ψ is mostly rounding, and the optimum of another problem would pass.
            first = newton.evaluate(point._replace(scale=first.floor))
        try:
            state = newton.with_df(
                newton.settle(first) if newton.rule == "joint" else _mad_optimum(newton, first)
            )
        except SolverError:
            if margin or not regularised:
                raise
            from phifit.solvers.m_estimation.huber_penalised import absolute_limit

            # The scale is below the last margin, where the quadratic programs run out of digits.
            return state, absolute_limit(newton, state)
        if not state.floored or (lacking and lacking(state)):
            break
        if state.floor == newton.least_scale / 2:
            newton.rule, newton.least_scale = newton.least_scale, 0.0
            newton.margin = 0.0
            return descend(factor, newton, state.point)
        check_weights(newton.rows, ON_ROOT)
        if (plane := _plane(newton, state)) is not None:
            return state, plane
        point = state.point
        if newton.y_resolution >= point.scale / 2:
            # One wild y inflates `y_resolution`, and the test was made too early.
            newton.y_resolution = 0.0
            return descend(factor, newton, point)
    return state, None


def _start(newton: Newton, factor: GramFactorisation | None, warm: Point | None) -> Point:
    """The given fit; or least squares; or, under a penalty or constraints, a point that obeys them."""
    subproblem, n = newton.subproblem, newton.rows.totals.n
    if isinstance(subproblem, Regularised):
        if warm is not None and subproblem.regulariser.excess(warm.coef) <= TOLERANCE:
            return warm
        coef = subproblem.regulariser.feasible
        squares = newton.rows.sweep(partial(squares_within, coef, inf))[0]
    else:
        if warm is not None:
            return warm if factor is None else warm._replace(coef=on_kept_columns(factor, warm.coef))
        assert factor is not None
        coef, squares = factor.coef[0], max(factor.rss[0], _TRUSTED_RSS * factor.gram[-1, -1])
    return Point(coef, max(sqrt(squares / n), LEAST_SCALE))


def _given_optimum(newton: Newton, start: Point, scale: float) -> Iterate:
    state = newton.at_scale(newton.evaluate(start._replace(scale=max(start.scale, scale))), float(scale))
    if state.point.scale != scale:
        raise OptionError(
            "bad_scale",
            f"Huber's scale of {scale:g} is below the rounding of the residuals, which is about "
            f"{state.floor:.0e}. Give it in the units of y, or use ",
            Option("loss", "l1"),
            ", which is the limit.",
        )
    return state


def _mad_optimum(newton: Newton, state: Iterate) -> Iterate:
    """The scale that equals the MAD of its own fit. That is piecewise linear in it, which suits secants."""
    low, high, previous, goal = 0.0, inf, None, newton.median_scale(state.point)
    for step in range(MAX_SCALE_STEPS):
        # A start that is the optimum already stays, and its median is known.
        if step or state.gap > TOLERANCE or abs(goal / state.point.scale - 1) > TOLERANCE:
            state = newton.at_scale(state, max(goal, SHRINK_LIMIT * state.point.scale, LEAST_SCALE))
            goal = newton.median_scale(state.point)
        scale = state.point.scale
        excess = goal - scale
        gap = abs(excess) / (scale + state.rounding.working / TOLERANCE)
        if state.floored and excess < 0:
            return state
        if gap <= TOLERANCE or (high - low <= TOLERANCE * scale and gap <= FAILED_GAP):
            return state._replace(gap=max(gap, state.gap), floored=False)
        if high - low <= TOLERANCE * scale:
            # Where the optimum is not unique the fit drifts, and with it the MAD, so the bracket is stale.
            low, high, previous = 0.0, inf, None
        low, high = (scale, high) if excess > 0 else (low, scale)
        goal = scale + excess
        if previous is not None and scale != previous[0]:
            slope = (excess - previous[1]) / (scale - previous[0])
            goal = scale - excess / slope if slope < 0 else scale * (2.0 if excess > 0 else 0.5)
        if low > 0 and not low < goal < high:
            goal = (low + high) / 2
        previous = scale, excess
    raise SolverError(
        "not_optimal",
        f"The MAD scale did not settle: it is off by {gap:.1e}. Use ",
        Option("scale", "joint", 'Huber(scale="joint")'),
        ".",
    )


def _plane(newton: Newton, state: Iterate) -> Plane | None:
    """The exact fit that a scale at its floor points to, if there is one."""
    rows, subproblem, reach = newton.rows, newton.subproblem, 4 * newton.k * state.point.scale
    if not isinstance(subproblem, Regularised):
        return newton.plane(state.point, reach)
    coef = subproblem.limit(state.point, state.sums)
    (before, _), (squares, off) = (
        rows.sweep(partial(squares_within, b, reach)) for b in (state.point.coef, coef)
    )
    rounding = 16 * state.rounding.inputs + _UNSOLVED * np.count_nonzero(coef) * state.rounding.working
    exact = squares <= _VANISHED * before + rows.totals.n * rounding**2
    return Plane(coef, None, off, reach) if exact else None


def huber_estimate(
    problem: Problem,
    newton: Newton,
    state: Iterate,
    factor: GramFactorisation | None,
    plane: Plane | None = None,
) -> Estimate:
    rows, subproblem, coef = problem.rows, newton.subproblem, (plane or state.point).coef
    objective = state.sums.sum_rho if plane is None else inf if plane.off else 0.0
    notes, df = rare_level_notes(rows, factor), state.df
    unique: bool | None
    if isinstance(subproblem, Free):
        method, unique = "Newton", _is_curved(newton, subproblem.orthonormal, state)
    else:
        from phifit.solvers.m_estimation.huber_penalised import decided

        method, regulariser = "proximal Newton", subproblem.regulariser
        coef, unique = decided(newton, subproblem, state, plane, wide=factor is None)
        factor, plane = regulariser.reported(factor), plane and replace(plane, coef=coef)
        if problem.penalised:
            objective = _scaled_loss(newton, state, plane) / subproblem.total + regulariser.value(coef)
    notes += (_NOT_UNIQUE,) if unique is False else ()
    solution = Solution(method, newton.iterations, state.gap, unique=unique)
    if plane is not None:
        return replace(plane.estimate(rows.totals.n, objective, solution, factor, *notes), df=df)
    return Estimate(coef, objective, state.point.scale, solution, factor, None, notes, df)


def _scaled_loss(newton: Newton, state: Iterate, plane: Plane | None) -> float:
    """Σ s·ρ(√w·r/s), with the joint scale's own term. At a scale of 0 that is k·Σ √w·|r|."""
    if plane is not None:
        return newton.k * newton.rows.sweep(partial(_absolute, plane.coef)) if plane.off else 0.0
    return state.point.scale * (state.sums.sum_rho + (newton.target / 2 if newton.rule == "joint" else 0.0))


def _is_curved(newton: Newton, orthonormal: Floats, state: Iterate) -> bool:
    """Whether the rows inside determine the fit. Damping adds at most its own share of the Gram matrix."""
    n = newton.rows.totals.n
    share = n * (orthonormal.T @ state.sums.hessian @ orthonormal)
    if inverse_root(share - (2 * state.damping + _FLAT) * np.eye(len(share)), steadied=False) is not None:
        return True
    undamped = newton.evaluate(state.point, 0.0).sums.hessian
    if inverse_root(undamped, steadied=False) is None:
        return False
    return bool(np.linalg.eigvalsh(n * (orthonormal.T @ undamped @ orthonormal))[0] > _FLAT)


def _absolute(coef: Floats, block: Block) -> float:
    return float(row_counts(block) @ residual_sizes(coef, block)[0])
