"""The nearest optimum of an equation under any convex loss and linear constraints.

Each step is the loss's own solution of the linearised problem, within a box in the fitted values (Madsen,
1975). Least squares then finds the parameters that give the step's fitted values most nearly, so that a
curved valley in the parameters costs no steps.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.design.restrictions import Constraint
from phifit.errors import DataError, OptionError, SolverError
from phifit.nonlinear.evaluating.descent import Optimum, descend, normal_equations
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.finishing.substitution import substitution
from phifit.nonlinear.judging.verdict import saturated
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample as LinearRows

#: Steps in all, and before they must be near an optimum. Large residuals make the last digits slow.
MAX_STEPS, _FAR_STEPS = 600, 60
#: A gain below this share of the loss is rounding, and a box below this share of the residuals is a point.
_RESOLVED, _LEAST_RADIUS = 1e-14, 1e-10
#: Between vertices the steps end with the parameters good to √eps, and so leave a gain of that order.
_STATIONARY = 1e-5
#: A step that gains less than this share of the loss leaves the scale as it is.
_NEAR = 1e-3
#: Directions of the unit-norm Jacobian that are weaker than this are rounding.
_WEAKEST = 1e-10


class Stop(NamedTuple):
    """Where the steps ended, and the last linearised solution.

    `gap` is the share of the loss that a whole step promised there.
    """

    theta: Floats
    estimate: Estimate
    steps: int
    gap: float

    @property
    def is_stationary(self) -> bool:
        return self.gap <= _STATIONARY


@dataclass(frozen=True)
class _Squares(Loss):
    """Σ w·r², for the rounds of a robust fit and the points of a profile."""

    kind = example = "l2"
    title = "Least squares"

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return 2 * weights * residuals

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return weights * np.square(residuals)

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        from phifit.solvers.least_squares.penalised import solve_penalised
        from phifit.solvers.least_squares.plain import solve_least_squares

        return solve_penalised(problem) if problem.constraints else solve_least_squares(problem)


def least_squares(goal: Goal, start: Floats) -> Optimum:
    """The nearest least-squares optimum. Its objective is infinite if `start` leads to none."""
    region, start = goal.region, goal.region.clipped(start)
    if not region.limits.size:
        return descend(goal.program, goal.sample, start, region.lower, region.upper)
    if (other := substitution(goal.program, region)) is None:
        theta, _, rested, _ = descend(goal.program, goal.sample, start, region.lower, region.upper)
    else:
        phi, _, rested, _ = descend(
            other.program, goal.sample, other.forth(region, start), *other.bounds(region)
        )
        theta = other.back(phi)
    if not region.holds(theta):
        if (reached := minimise(goal, _Squares(), start)) is None:
            return Optimum(start, np.inf, False, np.full((start.size + 1,) * 2, np.nan))
        theta, rested = reached.theta, reached.is_stationary
    gram = normal_equations(goal.program, goal.sample, theta)
    return Optimum(theta, float(gram[-1, -1]) if gram[-1, -1] < np.inf else np.inf, rested, gram)


def total(goal: Goal, loss: Loss, residuals: Floats, scale: float | None = None) -> float:
    """The loss of these residuals; infinite outside the domain."""
    with np.errstate(all="ignore"):
        terms = loss.value(residuals, goal.row_weights, scale or 0.0)
        value = float(terms @ goal.row_counts if loss.additive else terms.max())
    return value if value < np.inf else np.inf


def minimise(goal: Goal, loss: Loss, start: Floats, tolerance: float = _RESOLVED) -> Stop | None:
    """Step until less than `tolerance` of the loss is promised. None if `start` cannot be made feasible."""
    if (theta := _feasible(goal, start)) is None:
        return None
    radius, found, move = np.inf, None, np.zeros(goal.size)
    for steps in range(1, MAX_STEPS + 1):
        if (ahead := _Tangent.at(goal, loss, theta)) is None:
            break
        tangent = ahead
        estimate = tangent.solve(np.inf)
        now = total(goal, loss, tangent.residuals, estimate.scale)
        gap = tangent.gain(estimate) / now if now > tangent.rounding(estimate) else 0.0
        found = Stop(theta, estimate, steps, 1.0 if tangent.frozen.any() else gap)
        # A smooth loss stops resolving steps at √eps, so the last whole step is taken on trust.
        if gap <= tolerance:
            last = tangent.moved(estimate)
            near = total(goal, loss, goal.residuals(last), estimate.scale) <= now * (1 + _RESOLVED)
            return found._replace(theta=last if near else theta, estimate=tangent.in_place(estimate))
        final = steps == MAX_STEPS or (steps >= _FAR_STEPS and (found.gap > _NEAR or tolerance > _RESOLVED))
        if np.abs(estimate.coef).max() > radius:
            estimate = tangent.solve(radius)
        while True:
            before, promised = total(goal, loss, tangent.residuals, estimate.scale), tangent.gain(estimate)
            length = float(np.abs(estimate.coef).max())
            if promised <= tolerance * before or length <= _LEAST_RADIUS * tangent.unit or final:
                return found._replace(estimate=tangent.in_place(estimate))
            trial, after = tangent.reached(estimate, before - 0.75 * promised)
            if after < before:
                break
            estimate = tangent.solve(radius := length / 4)
        # Steps that go to and fro overshoot, though each may gain at a scale of its own.
        previous, move = move, tangent.columns @ estimate.coef
        share = (before - after) / promised if (goal.total_weight * move) @ previous >= 0 else 0.0
        radius = max(radius, 2 * length) if share > 0.75 else length / (1 if share > 0.25 else 3)
        theta = trial
    return found and found._replace(estimate=tangent.in_place(found.estimate))


def _feasible(goal: Goal, start: Floats) -> Floats | None:
    """The point that obeys the constraints and moves each parameter's part of the curve least."""
    region = goal.region
    if region.holds(theta := region.clipped(start)):
        return theta
    jacobian = goal.linearised(theta)[0]
    units = np.sqrt(goal.total_weight @ np.square(jacobian))
    if not np.isfinite(units).all():
        return None
    from phifit.objective.regulariser import Regulariser
    from phifit.solvers.qp.active_set import feasible_point, solve_active_set

    limits = Regulariser.box(region.lower, region.upper)
    limits = limits.with_rows(region.rows, region.limits, region.equal, limits.feasible)
    if (inside := region.feasible if region.holds(region.feasible) else feasible_point(limits)) is None:
        return None
    units = np.where(units > 0, units, 1.0)
    with suppress(SolverError):
        return region.clipped(solve_active_set(np.diag(units), units * theta, limits, inside)[0])
    return None


class _Tangent(NamedTuple):
    """The problem linearised at θ, in coordinates z whose columns have a mean square of 1: step = axes·z."""

    goal: Goal
    loss: Loss
    theta: Floats
    residuals: Floats
    axes: Floats
    columns: Floats
    rows: Rows
    #: A typical residual, and the parameters that are left still since the curve has ceased to feel them.
    unit: float
    frozen: Mask

    @staticmethod
    def at(goal: Goal, loss: Loss, theta: Floats) -> "_Tangent | None":
        region, (jacobian, residuals) = goal.region, goal.linearised(theta)
        shares = goal.total_weight / goal.total_weight.sum()
        with np.errstate(all="ignore"):
            norms = np.sqrt(shares @ np.square(jacobian))
        if not (np.isfinite(norms).all() and np.isfinite(residuals).all()):
            return None
        # A solver would take the rounding of an exact fit for a spread, having only the residuals for y.
        roots = np.sqrt(goal.row_weights)
        residuals[
            np.abs(residuals) <= 8 * EPS * np.maximum(np.abs(goal.sample.y), goal.typical_y / roots)
        ] = 0.0
        sizes = np.abs(residuals)
        unit = float(np.median(sizes[:: 1 + goal.size // 1000]) or sizes.max())
        fixed = region.lower == region.upper
        frozen = ~fixed & saturated(goal, theta, norms, unit, shares)
        norms[norms == 0] = 1.0
        axes = region.directions(fixed | frozen, region.equal, norms) / norms[:, None]
        root = np.linalg.qr(jacobian @ axes * np.sqrt(shares)[:, None], "r")
        _, values, turn = np.linalg.svd(root, full_matrices=False)
        axes = axes @ turn[values > _WEAKEST].T / values[values > _WEAKEST]
        # A solver needs a column, also where the constraints leave nothing to fit.
        axes = axes if axes.size else np.zeros((theta.size, 1))
        columns = jacobian @ axes
        rows = Rows.of(LinearRows.of(columns, residuals, goal.row_weights, goal.row_counts))
        return _Tangent(goal, loss, theta, residuals, axes, columns, rows, unit, frozen)

    def solve(self, radius: float) -> Estimate:
        """The best step that obeys the constraints, with no coordinate beyond `radius`."""
        problem, (matrix, limits) = Problem(self.rows, self.loss, seed=self.goal.seed), self._inequalities()
        if radius == np.inf and (matrix @ (free := self.loss.solve(problem)).coef <= limits).all():
            return free
        # What the box cannot reach would only spoil the solver's scaling.
        near = limits < radius * np.abs(matrix).sum(axis=1)
        pairs = [(dict(enumerate(row)), limit) for row, limit in zip(matrix[near], limits[near], strict=True)]
        pairs += [
            ({j: sign}, radius) for j in range(matrix.shape[1]) for sign in (1.0, -1.0) if radius < np.inf
        ]
        constraints = tuple(Constraint("", multipliers, float(limit), False) for multipliers, limit in pairs)
        try:
            return self.loss.solve(replace(problem, constraints=constraints))
        except (DataError, OptionError, SolverError):
            if radius == np.inf:
                raise
        # A box of a few roundings defeats a solver's own check. By convexity, part of a step gains too.
        whole = self.solve(np.inf)
        return replace(self.in_place(whole), coef=whole.coef * min(1.0, radius / np.abs(whole.coef).max()))

    def gain(self, estimate: Estimate) -> float:
        before, after = (self._total(one, estimate) for one in (self.residuals, self._left(estimate)))
        return max(before - after, 0.0) if before < np.inf else 0.0

    def rounding(self, estimate: Estimate) -> float:
        """The loss of an exact fit."""
        return self._total(64 * EPS * np.abs(self.goal.sample.y), estimate)

    def in_place(self, estimate: Estimate) -> Estimate:
        """With the objective of θ, and not of the step."""
        before, after = (self._total(one, estimate) for one in (self.residuals, self._left(estimate)))
        if before <= (1 + _NEAR) * after:
            return replace(
                estimate, objective=estimate.objective * (before / after if 0 < after < np.inf else 1.0)
            )
        # The scale of a step that is never taken is not the curve's, so the loss gets no column to fit.
        still = LinearRows.of(
            np.zeros((self.goal.size, 1)), self.residuals, self.goal.row_weights, self.goal.row_counts
        )
        return self.loss.solve(Problem(Rows.of(still), self.loss))

    def moved(self, estimate: Estimate) -> Floats:
        """θ after a step, and on any bound that only the step's rounding keeps it off."""
        region, moved = self.goal.region, self.theta + self.axes @ estimate.coef
        slack = (
            _LEAST_RADIUS
            * np.abs(self.axes)
            @ (np.abs(estimate.coef) + EPS * self.unit + np.abs(estimate.coef).max())
        )
        for bound in region.lower, region.upper:
            moved = np.where(np.abs(moved - bound) <= slack, bound, moved)
        return region.clipped(moved)

    def reached(self, estimate: Estimate, enough: float) -> tuple[Floats, float]:
        """The parameters after a step, and their loss. The straight step serves if that is low `enough`."""
        goal, region = self.goal, self.goal.region
        straight = self.moved(estimate)
        if (value := self._total(goal.residuals(straight), estimate)) <= enough or region.equal.any():
            return straight, value
        target = replace(goal.sample, y=goal.sample.y - self._left(estimate))
        kept = region.fixing(held := self.frozen | region.held(straight), straight[held])
        bent = descend(goal.program, target, kept.clipped(self.theta), kept.lower, kept.upper).theta
        other = self._total(goal.residuals(bent), estimate) if region.holds(bent) else np.inf
        return (bent, other) if other < value else (straight, value)

    def _left(self, estimate: Estimate) -> Floats:
        return self.residuals - self.columns @ estimate.coef

    def _total(self, residuals: Floats, estimate: Estimate) -> float:
        return total(self.goal, self.loss, residuals, estimate.scale)

    def _inequalities(self) -> tuple[Floats, Floats]:
        """matrix·z ≤ limits, with rows of unit length."""
        region, theta = self.goal.region, self.theta
        rows = region.rows[~region.equal]
        matrix = np.vstack([self.axes, -self.axes, rows @ self.axes])
        limits = np.r_[
            region.upper - theta, theta - region.lower, region.limits[~region.equal] - rows @ theta
        ]
        lengths = np.hypot.reduce(matrix, axis=1, initial=0.0)
        used = (lengths > 0) & (limits < np.inf)
        return matrix[used] / lengths[used, None], limits[used].clip(0.0) / lengths[used]
