"""Profile limits (Bates and Watts, 1988, §6.1).

A limit is the value of a parameter at which the least sum of squares over the others has risen by a given
amount. The root of that rise is nearly linear in the parameter, so secants find it in a few descents. Where
the rise never comes, the limit is a bound, the edge of the equation's domain, or infinite.
"""

from dataclasses import dataclass, replace
from math import inf, sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.interrupts import checkpoint
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.finishing.squares import featureless
from phifit.nonlinear.finishing.trust_region import least_squares
from phifit.nonlinear.judging.verdict import judged
from phifit.nonlinear.searching.search import search

#: Rows, and rows × parameters × slots², up to which a table's profiles take well under a second.
MOST_ROWS, MOST_WORK, MOST_PARAMETERS = 100_000, 2e7, 100
#: The error in the root of the rise at which a limit is found, as a share of it.
_TOLERANCE = 1e-7
#: A profile never gets there if, this many plain half-widths away, a stride climbs only this share of what is
#: left. Further on, terms cancel and the descents stall, which would pass for a rise.
_ENDLESS, _LEVEL = 200, 0.1
_MAX_POINTS = 80
#: The share of the way to 0 at which a trace stops before it crosses.
_NEARLY = 0.99


def is_affordable(goal: Goal) -> bool:
    size = goal.program.size
    work = goal.size * size * len(goal.program.slots) ** 2
    return goal.size <= MOST_ROWS and work <= MOST_WORK and size <= MOST_PARAMETERS


@dataclass(frozen=True, eq=False)
class Tracer:
    """Gives, for a rise of the sum of squares from `rss`, the lower and the upper limit of each parameter."""

    goal: Goal
    theta: Floats
    rss: float
    df: float
    #: The parameters that have run off. They get no limits, and no descent finds its way back from theirs.
    running: tuple[int, ...] = ()

    def __call__(self, rise: float) -> Floats:
        goal, theta, region = self.goal, self.theta, self.goal.region
        fixed = region.lower == region.upper
        # The tangent of each trace is that of the fit without its inequalities.
        loose = replace(region, lower=np.where(fixed, theta, -inf), upper=np.where(fixed, theta, inf))
        root = judged(goal.within(loose.keeping(region.equal)), theta, stationary=True).root
        assert root is not None
        weights, y = goal.total_weight, goal.sample.y
        (flat,), (level,) = featureless(
            goal.program, region, theta[None], np.array([weights @ y / weights.sum()])
        )
        flat &= weights @ np.square(y - level) <= self.rss + rise
        ends = np.array([theta, theta])
        for j, (row, linear) in enumerate(zip(root, goal.program.is_linear, strict=True)):
            if j in self.running:
                ends[:, j] = np.nan
            elif (error := float(np.hypot.reduce(row, initial=0.0))) > 1e-12 * abs(theta[j]) / sqrt(rise):
                reach = root @ (row / error) * sqrt(rise)
                ends[:, j] = [
                    self._limit(j, side * reach, rise, linear, flat and not linear) for side in (-1, 1)
                ]
        return ends

    def _limit(self, j: int, reach: Floats, rise: float, linear: bool, flat: bool) -> float:
        """Distances count in `reach`, the step to the plain limit, and heights in the root of `rise`."""
        theta, region = self.theta, self.goal.region
        bound = (region.upper if reach[j] > 0 else region.lower)[j]
        room = (bound - theta[j]) / reach[j]
        near, low, point, slope = 0.0, 0.0, theta, reach
        last, distance, far, beyond = (0.0, 0.0), min(0.5, room), inf, inf
        # Beyond 0, a rate or a power may give the same curves with other parameters swapped.
        pause = -inf if linear else -_NEARLY * theta[j] / reach[j]
        for _ in range(_MAX_POINTS):
            distance = pause if near < pause < distance else distance
            value = bound if distance == room else theta[j] + distance * reach[j]
            found, height = self._height(j, value, point + (distance - near) * slope, point, rise)
            height = 0.0 if flat and height < inf else height
            if abs(height - 1) <= _TOLERANCE or (height < 1 and distance == room):
                return float(value)
            # A rise just past a level stretch may be no more than a descent that stalled on a long stride.
            level = abs(height - low) <= _LEVEL * (1 - height) and (far == inf or beyond < inf)
            if height > 1:
                far, beyond = distance, height
            elif level and distance > _ENDLESS:
                return float(bound)
            else:
                near, low, point, slope = distance, height, found, (found - point) / (distance - near)
            if far - near <= _TOLERANCE * near:
                break
            with np.errstate(all="ignore"):
                secant = distance + (1 - height) * np.divide(distance - last[0], height - last[1])
            last = (distance, height) if height < inf else (near, low)
            if level and far < inf:
                distance, far, beyond = far, inf, inf
            elif far == inf:
                distance = min(secant if secant > near else inf, (2 if near < 16 else 8) * near, room)
            else:
                distance = secant if near < secant < far else (near + far) / 2
        edge, outside = theta[j] + near * reach[j], point.copy()
        if beyond < inf:
            return float(edge)
        # Beyond a domain the curve is NaN. One that only overflows has not come to an end.
        outside[j] = theta[j] + far * reach[j] if far < inf else edge
        if not np.isnan(self.goal.values(outside)).any():
            return float(bound)
        return 0.0 if abs(edge) <= 2 * _TOLERANCE * abs(theta[j]) else float(edge)

    def _height(
        self, j: int, value: float, guess: Floats, point: Floats, rise: float
    ) -> tuple[Floats, float]:
        """The optimum with θ[j] at `value`. A trace that bends is followed from its last point too."""
        checkpoint()
        held = self.goal.within(self.goal.region.fixing(j, value))
        found = least_squares(held, guess)
        if not found.objective < self.rss + 4 * rise:
            found = min(found, least_squares(held, point), key=lambda one: one.objective)
        if self.running and not found.objective < self.rss + rise:
            afresh = search(held.program, held.sample, held.region.lower, held.region.upper, seed=held.seed)
            if afresh and afresh[0].objective < found.objective:
                found = least_squares(held, afresh[0].theta)
        return found.theta, sqrt(max(found.objective - self.rss, 0.0) / rise)
