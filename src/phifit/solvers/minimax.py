"""The L∞ fit: minimise the largest √w·|y − φᵀb|, a linear program with two constraints a row.

Only a few rows touch the optimum, so constraints are generated: solve for the rows held, sweep for
those that the solution leaves further out, and add the worst of them with a random share, which bounds
the rounds (Clarkson, 1995). The multipliers give a lower bound that certifies the result on all rows.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.errors import SolverError
from phifit.linalg.block import Block, Sample
from phifit.linalg.hashing import stream, uniform
from phifit.solvers.estimate import Estimate, Problem, Solution
from phifit.solvers.hinges import Hinges, Optimum, solve_hinges
from phifit.solvers.steps import Steps

MAX_ROUNDS = 200
#: The duality gap, relative to the objective, that certifies a fit.
CERTIFIED = 1e-9
#: The half-width of the box on a step.
BOX = 3.0
NOT_UNIQUE = (
    "The optimum is not unique: other coefficients have the same largest residual, which only a few rows "
    "decide. These lie in the middle of them."
)


class _Outside(NamedTuple):
    """The largest residual of all, and rows whose residuals exceed a level, with their sizes."""

    largest: float
    sample: Sample
    sizes: Floats


def solve_minimax(problem: Problem) -> Estimate:
    """The optimum, under the problem's constraints."""
    rows, steps = problem.rows, Steps.of(problem)
    # The loss sees √w, so steps are measured against the number of rows and not against their weight.
    steps = replace(steps, whiten=steps.whiten * np.sqrt(rows.census.n / rows.census.mass))
    batch, key = 200 + 8 * rows.width, stream(problem.seed, "minimax")
    coef, level, held, iterations = steps.start, -1.0, [], 0
    for _ in range(MAX_ROUNDS):
        outside = rows.sweep(partial(_outside, coef, level, batch, key), partial(_merge, batch, key))
        if outside.sizes.size == 0 or outside.largest == 0:
            break
        held.append(outside.sample)
        sample = Sample.joined(held)
        program = _program(sample, steps, coef, outside.largest)
        optimum = solve_hinges(program)
        coef, iterations = (
            steps.moved(coef, outside.largest * optimum.z[:-1]),
            iterations + optimum.iterations,
        )
        bound = outside.largest * _lower_bound(program, optimum)
        noise = _rounding(sample, coef)
        level = float(np.abs(np.sqrt(sample.weights) * (sample.y - sample.phi @ coef)).max()) + noise
        if outside.largest > 1e3 * (level + noise):
            level = -1.0  # so long a step has lost digits: solve once more from here

    gap, unique, certified = 0.0, True, True
    if held and outside.largest > 2 * noise:
        gap, unique = max(outside.largest - bound, 0.0) / outside.largest, optimum.unique
        certified = gap <= CERTIFIED + 2 * noise / outside.largest
    elif held and outside.largest:
        # The fit is exact but for rounding, which is then measured against y.
        gap = outside.largest / float(np.abs(np.sqrt(sample.weights) * sample.y).max(initial=outside.largest))
    if not (certified and steps.is_feasible(coef)):
        raise SolverError(f"The L∞ fit could not be certified: its duality gap is {gap:.1e}.")
    solution = Solution("constraint generation with interior point", iterations, gap, unique=unique)
    return Estimate(
        coef, outside.largest, None, solution, steps.factor, notes=() if unique else (NOT_UNIQUE,)
    )


def _program(sample: Sample, steps: Steps, coef: Floats, unit: float) -> Hinges:
    """The least t with |residual| ≤ t, over a step z from `coef`, in units of its largest residual."""
    root = np.sqrt(sample.weights)
    A, residuals = (sample.phi * root[:, None]) @ steps.whiten, root * (sample.y - sample.phi @ coef) / unit
    limits, room, equal, to = steps.constraints(coef, unit)
    # No better fit is further than 2 from this one in whitened terms, so the box cuts off no optimum.
    # It holds still the directions that the rows held so far leave free.
    box = np.eye(A.shape[1])
    left = np.vstack([A, -A, limits, box, -box])
    sides = np.r_[np.ones(2 * len(A)), np.zeros(len(left) - 2 * len(A))]
    width = A.shape[1] + 1
    return Hinges(
        rows=np.c_[left, sides],
        targets=np.r_[residuals, -residuals, room, np.full(2 * len(box), -BOX)],
        low=np.zeros(len(left)),
        high=np.full(len(left), np.inf),
        linear=np.eye(width)[-1],
        quadratic=np.zeros((width, width)),
        equal=np.c_[equal, np.zeros(len(equal))],
        to=to,
    )


def _lower_bound(program: Hinges, optimum: Optimum) -> float:
    """Weak duality at the solution, less what any imbalance of the multipliers could hide.

    The box is no part of the problem, so its multipliers are not let help.
    """
    d = optimum.multipliers.copy()
    d[len(d) - 2 * (optimum.z.size - 1) :] = 0.0
    slack = d @ (program.rows @ optimum.z - program.targets)
    imbalance = np.linalg.norm(program.imbalance(optimum._replace(multipliers=d)))
    return float(optimum.z[-1] - slack - BOX * optimum.z[-1] * imbalance)


def _rounding(sample: Sample, coef: Floats) -> float:
    """How well a residual can be computed."""
    return (
        8
        * EPS
        * float((np.sqrt(sample.weights) * (np.abs(sample.phi) @ np.abs(coef) + np.abs(sample.y))).max())
    )


def _outside(coef: Floats, level: float, batch: int, key: int, block: Block) -> _Outside:
    sizes = np.abs(block.residuals(coef))
    if block.weights is not None:
        sizes *= np.sqrt(block.weights)
    index = np.flatnonzero(sizes > level)
    if index.size > 2 * batch:
        index = index[_chosen(sizes[index], block.positions()[index], batch, key)]
    return _Outside(float(sizes.max(initial=0.0)), block.take(index), sizes[index])


def _merge(batch: int, key: int, left: _Outside, right: _Outside) -> _Outside:
    sample, sizes = Sample.joined([left.sample, right.sample]), np.r_[left.sizes, right.sizes]
    if sizes.size > 2 * batch:
        index = _chosen(sizes, sample.positions, batch, key)
        sample, sizes = Sample(*(part[index] for part in sample)), sizes[index]
    return _Outside(max(left.largest, right.largest), sample, sizes)


def _chosen(sizes: Floats, positions: Ints, batch: int, key: int) -> Ints:
    """The worst rows, and as many by lot: the worst alone often crowd around one spot."""
    return np.union1d(
        np.argpartition(-sizes, batch)[:batch], np.argpartition(uniform(positions, key), batch)[:batch]
    )
