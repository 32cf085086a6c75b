"""Lp and expectile fits with the effects concentrated out. The steps and stages are those of `newton`."""

from dataclasses import dataclass, field, replace

import numpy as np

from phifit.absorbed.panel import Panel, Within
from phifit.arrays import EPS, Floats
from phifit.errors import SolverError
from phifit.interrupts import checkpoint
from phifit.linalg.whitening import Whitening
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.levels.concentrated import Concentrated, LevelFit
from phifit.solvers.newton import LOST_IN_ROUNDING, Differentiable, Newton, Point, descent

#: Halving a level's range so often reaches its rounding, at every second step.
MAX_STEPS = 300


def locations(panel: Panel, loss: Differentiable, values: Floats, width: float, start: Floats) -> Floats:
    """What minimises Σ w·f(value − location) in each level, by Newton's method within a bracket.

    Each level is taken in units of its own range, where no power overflows. It drops out once it is settled.
    """
    low, high = (extreme.reduceat(values, panel.starts[:-1]) for extreme in (np.minimum, np.maximum))
    found, weights, going = start.clip(low, high), panel.sample.total_weight, np.arange(start.size)
    sizes, units = (
        panel.sizes,
        np.where(high > low, high - low, 1.0) if loss.degree > 2 else np.ones(low.size),
    )
    before = 4 * (high - low)
    for _ in range(MAX_STEPS):
        checkpoint()
        at, firsts = found[going], np.cumsum(sizes) - sizes
        residuals = values - np.repeat(at, sizes)
        scores, curvatures = loss.derivatives(residuals / np.repeat(units, sizes), width)
        score, mass, curvature = np.add.reduceat(
            np.array([scores, np.abs(scores), curvatures]) * weights, firsts, axis=1
        )
        low, high = np.where(score > 0, at, low), np.where(score < 0, at, high)
        step = units * np.divide(score, curvature, out=np.zeros_like(score), where=curvature > 0)
        settled = (np.abs(score) <= 64 * EPS * mass) | (
            np.fmin(np.abs(step), high - low) <= 2 * EPS * np.abs(at)
        )
        sound = settled | ((low < at + step) & (at + step < high) & (np.abs(step) <= before / 2))
        found[going] = np.where(sound, (at + step).clip(low, high), low / 2 + high / 2)
        if settled.all():
            break
        rows, before = np.repeat(~settled, sizes), np.where(sound, np.abs(step), high - low)
        values, weights = values[rows], weights[rows]
        going, low, high, before, sizes, units = (
            x[~settled] for x in (going, low, high, before, sizes, units)
        )
    return found


@dataclass(eq=False)
class ConcentratedNewton(Newton):
    problem: Problem
    loss: Differentiable
    objective: Concentrated
    rows: Rows = field(init=False)

    def __post_init__(self) -> None:
        panel, self.rows, self.regularised = self.objective.panel, self.problem.rows, False
        weights = panel.sample.total_weight
        self.whitening, self.total_weight = Whitening(self.objective.whiten(weights)), float(weights.sum())
        gram = panel.gram(weights)
        self.root, self.norms = self.whitening.whiten.T @ gram, np.sqrt(gram.diagonal() / self.total_weight)

    def residuals(self, point: Point) -> Floats:
        """With the effects that are best at this point, in its unit."""
        objective, panel, unit = self.objective, self.objective.panel, point.unit
        values = (panel.sample.y - panel.sample.matrix.times(point.coef)) / unit
        effects = locations(panel, self.loss, values, point.width / unit, objective.effects / unit)
        objective.effects = effects * unit
        return values - panel.spread(effects)

    def _derivatives(self, point: Point) -> tuple[Floats, Within]:
        panel, weights = self.objective.panel, self.objective.panel.sample.total_weight
        scores, curvatures = self.loss.derivatives(self.residuals(point), point.width / point.unit)
        return point.unit * weights * scores, panel.within(weights * curvatures)

    def model(self, point: Point) -> tuple[Floats, Floats]:
        scores, within = self._derivatives(point)
        return within.transposed(scores), within.gram()

    def score_along(self, point: Point, move: Floats) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            scores, within = self._derivatives(point)
            return float(within.transposed(scores) @ move)

    def sizes(self, coef: Floats) -> Floats:
        panel, sample = self.objective.panel, self.objective.panel.sample
        residuals = sample.y - sample.matrix.times(coef) - panel.spread(self.objective.effects)
        terms = typical_size(sample.matrix.rounding(coef) / EPS + np.abs(sample.y))
        return np.array([typical_size(residuals), np.abs(residuals).max(), terms])


def solve_smooth(problem: Problem, loss: Differentiable, objective: Concentrated) -> LevelFit:
    """The optimum, from least squares. Its objective is Σ w·f(r)."""
    newton, weights = ConcentratedNewton(problem, loss, objective), objective.panel.sample.total_weight
    point, step, solution = descent(
        newton, objective.least_squares(np.zeros(objective.panel.width), weights)[0]
    )
    if step.partial:
        raise SolverError("not_optimal", LOST_IN_ROUNDING)
    residuals = newton.residuals(point._replace(coef=step.end)) * point.unit
    with np.errstate(over="ignore"):
        total = float(weights @ problem.loss.value(residuals, 1.0, 1.0))
    solution = replace(solution, method="Newton, with the effects eliminated", unique=True)
    return LevelFit(Estimate(step.end, total, None, solution, None), objective.effects)
