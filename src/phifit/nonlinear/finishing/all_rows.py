"""An equation's rows in memory; and, where they are too many to hold, the last steps on all of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import as_strided

from phifit.arrays import Floats
from phifit.compiled.hashing import stream
from phifit.design.restrictions import Constraint
from phifit.errors import OptionError
from phifit.nonlinear.design import EquationDesign
from phifit.nonlinear.evaluating.descent import normal_equations
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import ROUNDING
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.finishing.optimum import Reached
from phifit.nonlinear.judging.verdict import judged, runs_off
from phifit.objective.estimate import Estimate, SEstimate
from phifit.objective.problem import Loss, Problem
from phifit.objective.region import Region
from phifit.rows.block import Block
from phifit.rows.residuals import row_counts
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.plain import factorise

#: Rows of a file or a cluster that are searched.
HELD_ROWS = 200_000
MAX_STEPS, MAX_HALVINGS = 40, 12
#: The share of the loss that ends the steps, and that which may be left where none gains.
_RESOLVED, _STATIONARY = 1e-15, 1e-6

_Piece = tuple[Floats, Floats | None, Floats | None, dict[str, Floats], dict[str, np.ndarray]]


def design_of(problem: Problem) -> EquationDesign:
    design = problem.rows.basis.design
    assert isinstance(design, EquationDesign)
    return design


def held_goal(
    problem: Problem, region: Region, hints: Floats | None, target: Callable[[Block], Floats] | None = None
) -> Goal:
    """With all the rows that are in memory; of others, a sample that has every level and extreme.

    A `target` gives the values to fit in the place of y.
    """
    rows, design = problem.rows, design_of(problem)
    chance = 1.0 if rows.source.resident else HELD_ROWS / max(rows.totals.size, 1)
    key = stream(problem.seed, "equation") if chance < 1 else 0
    pieces = rows.sweep(partial(_piece, design, target, chance, key))
    y, weights, counts, columns, codes = zip(*pieces, strict=True)
    sample = Sample(
        {name: _joined([one[name] for one in columns]) for name in columns[0]},
        _joined(y),
        None if weights[0] is None else _joined(weights),
        {name: _joined([one[name] for one in codes]) for name in codes[0]},
    )
    return Goal(
        design.program,
        sample,
        None if counts[0] is None else _joined(counts),
        region,
        hints,
        problem.seed,
        rows.source.threads,
    )


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Slices that follow one another in one array need no copy, which would be a fifth of a large fit."""
    if len(parts) == 1:
        return parts[0]
    adjacent = (a.base is b.base and a.ctypes.data + a.nbytes == b.ctypes.data for a, b in pairwise(parts))
    if (
        parts[0].base is not None
        and all(one.size > 1 and one.flags.c_contiguous for one in parts)
        and all(adjacent)
    ):
        return as_strided(parts[0], (sum(map(len, parts)),))
    return np.concatenate(parts)


def _piece(
    design: EquationDesign, target: Callable[[Block], Floats] | None, chance: float, key: int, block: Block
) -> list[_Piece]:
    inputs = design.program.inputs
    if chance < 1 and block.size:
        numbers = design.numbers(block.chunk)
        ends = [[numbers[name].argmin(), numbers[name].argmax()] for name in inputs]
        firsts = [np.unique(codes, return_index=True)[1] for codes in design.codes(block.chunk).values()]
        block = block.subset(np.unique(np.concatenate([block.drawn(chance, key), *ends, *firsts])))
    numbers = design.numbers(chunk := block.chunk)
    columns = {name: numbers[name] for name in inputs}
    y = design.response(chunk) if target is None else target(block)
    return [(y, block.total_weight, block.counts, columns, design.codes(chunk))]


def rows_at(rows: Rows, design: EquationDesign, goal: Goal, theta: Floats) -> Rows:
    """The rows linearised at θ. The few that set a column's scale may see only the tail of a narrow peak."""
    rows = Rows.open(rows.source, design.at(theta), rows.weighting)
    squares = normal_equations(goal.program, goal.sample, theta, goal.threads).diagonal()[:-1]
    with np.errstate(all="ignore"):
        largest = 2 ** -np.floor(np.log2(squares / goal.total_weight.sum()) / 2)
    # Sparse columns have a scale of 1, which must stay.
    np.fmin(rows.basis.scale, largest.clip(1), out=rows.basis.scale)
    return rows


def finished(
    problem: Problem, design: EquationDesign, goal: Goal, reached: Reached
) -> tuple[Problem, Reached]:
    """The problem linearised at the optimum of all rows, by Gauss-Newton steps from a sample's."""
    loss, rows, theta, undetermined = problem.loss, problem.rows, reached.theta, reached.verdict.undetermined
    # No step reaches a limit, so what runs off stays where the sample left it.
    running = (
        np.flatnonzero(undetermined).tolist()
        if undetermined.any() and runs_off(goal, theta, undetermined)
        else []
    )
    held = (*problem.constraints, *(Constraint("", {j: 1.0}, float(theta[j]), True) for j in running))
    merge: Callable[[Floats, Floats], Floats] = np.add if loss.additive else np.maximum
    for steps in range(1, MAX_STEPS + 1):
        linear = replace(problem, rows=rows_at(rows, design, goal, theta))
        estimate = _step(replace(linear, constraints=held if loss.convex else ()), reached.estimate)
        step = linear.rows.basis.user_coef(estimate.coef) - theta
        if not (loss.convex or goal.region.holds(theta + step)):
            cause = f'Under a constraint that binds, "{loss.name}" streams {HELD_ROWS:,} rows at most.'
            raise OptionError("not_convex", f'{cause} Read the data into memory, or use "huber".')
        for length in 0.5 ** np.arange(MAX_HALVINGS):
            trial = goal.region.clipped(theta + length * step)
            sums = partial(_totals, loss, design, estimate, trial)
            now, promised, after, rounding = linear.rows.sweep(sums, merge)
            if (gap := max(now - promised, 0.0) / now if now > rounding else 0.0) <= _RESOLVED or after < now:
                break
        if gap <= _RESOLVED or not after < now or steps == MAX_STEPS:
            break
        theta = trial
    # The last step is taken on trust if it is too short for the loss to resolve.
    estimate = estimate if gap <= ROUNDING else replace(estimate, coef=np.zeros(theta.size), coef_low=None)
    solution = replace(
        estimate.solution,
        method=f"search, then steps with {estimate.solution.method}",
        iterations=steps,
        gap=gap,
        unique=None,
    )
    notes = tuple(note for note in estimate.notes if note.code != "not_unique")
    verdict = judged(goal, theta, stationary=gap <= _STATIONARY and not running)._replace(gap=gap)
    return linear, Reached(theta, verdict, replace(estimate, solution=solution, notes=notes))


def _step(problem: Problem, near: Estimate) -> Estimate:
    """A loss that is not convex starts from the curve itself, so as to stay in its basin."""
    if problem.loss.convex:
        return problem.loss.solve(problem)
    return problem.loss.solve(
        problem, replace(near, s_estimate=SEstimate(near.coef, factorise(problem.rows)))
    )


def _totals(loss: Loss, design: EquationDesign, estimate: Estimate, trial: Floats, block: Block) -> Floats:
    """The loss before a step, after it in the linearised problem and in truth, and of an exact fit."""
    y = design.response(block.chunk)
    residuals = np.array(
        [
            block.residuals(0 * estimate.coef),
            block.residuals(estimate.coef),
            y - design.values(block.chunk, trial),
            ROUNDING * y,
        ]
    )
    with np.errstate(all="ignore"):
        terms = loss.value(
            residuals, 1.0 if block.weights is None else block.weights, estimate.scale or 1e-300
        )
        return terms @ row_counts(block) if loss.additive else terms.max(axis=1, initial=0.0)
