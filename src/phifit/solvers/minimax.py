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
from phifit.compiled.hashing import stream, uniform
from phifit.errors import SolverError
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.rows.block import Block, Sample
from phifit.rows.typical import WILD, typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.qp.program import Optimum, PiecewiseLinearQP
from phifit.solvers.qp.solve import solve_piecewise_linear
from phifit.solvers.regularise import regulariser_of
from phifit.solvers.steps import Steps

MAX_ROUNDS = 100
#: The duality gap, relative to the objective, that certifies a fit.
CERTIFIED = 1e-9
#: The half-width of the box on a step. It grows while a fit is not certified: where constraints decide
#: among redundant columns, the optimum may lie far along a direction that the rows hardly feel.
BOX, BOX_GROWTH, WIDEST_BOX = 3.0, 10.0, 1e9
#: A step that shrinks the largest residual by this factor has lost digits, and another follows it.
LONG_STEP = 1e3
METHOD = "constraint generation"
NOT_UNIQUE = (
    "The optimum is not unique: other coefficients have the same largest residual, which only a few rows "
    "decide. These lie in the middle of them."
)


class _Outside(NamedTuple):
    """The largest residual of all, and rows whose residuals exceed a level, with their sizes."""

    largest: float
    sample: Sample
    sizes: Floats


class _Proof(NamedTuple):
    """A lower bound on the objective, how well a residual can be computed, and the size of y."""

    bound: float
    noise: float
    size: float
    unique: bool

    def certifies(self, largest: float) -> bool:
        return abs(largest - self.bound) <= CERTIFIED * largest + 2 * self.noise

    def gap(self, largest: float) -> float:
        """Relative to the objective; or to y, if the fit is exact but for rounding."""
        against = largest if largest > 2 * self.noise else max(self.size, largest)
        return abs(largest - self.bound) / against if largest else 0.0


def solve_minimax(problem: Problem, warm: Estimate | None = None) -> Estimate:
    """The optimum, under the problem's constraints."""
    rows, factor = problem.rows, factorise(problem.rows)
    regulariser = regulariser_of(problem, factor)
    steps = Steps.of(factor, regulariser, rows.totals.total_weight)
    start = regulariser.feasible if problem.constraints else factor.coef[0]
    # The loss sees √w, so steps are measured against the number of rows and not against their weight.
    steps = replace(steps, whiten=steps.whiten * np.sqrt(rows.totals.n / rows.totals.total_weight))
    batch, key = 200 + 8 * rows.width, stream(problem.seed, "minimax")
    coef, level, iterations, box = start, -1.0, 0, BOX
    held: list[Sample] = []
    proof = _Proof(0.0, 0.0, 0.0, True)
    for _ in range(MAX_ROUNDS):
        outside = rows.sweep(partial(_outside, coef, level, batch, key), partial(_merge, batch, key))
        if outside.largest and outside.sizes.size and (level < 0 or _has_new(outside.sample, held)):
            held.append(outside.sample)
        elif proof.certifies(outside.largest) and steps.is_feasible(coef):
            solution = Solution(METHOD, iterations, proof.gap(outside.largest), unique=proof.unique)
            notes = () if proof.unique else (NOT_UNIQUE,)
            return Estimate(coef, outside.largest, None, solution, regulariser.reported(factor), notes=notes)
        elif (box := box * BOX_GROWTH) > WIDEST_BOX:
            break
        sample = Sample.joined(held)
        program = _program(sample, steps, coef, outside.largest, box)
        optimum = solve_piecewise_linear(program)
        coef = steps.moved(coef, outside.largest * optimum.z[:-1])
        iterations += optimum.iterations
        root, y = np.sqrt(sample.weights), np.abs(sample.y)
        noises = 8 * EPS * root * (np.abs(sample.phi) @ np.abs(coef) + y)
        bound = max(outside.largest * _lower_bound(program, optimum), 0.0)
        proof = _Proof(bound, float(noises.max()), float((root * y).max()), optimum.unique)
        # The rounding of a wild row excuses that row alone.
        noise = min(proof.noise, WILD * typical_size(noises))
        sizes = np.abs(root * (sample.y - sample.phi @ coef))
        level = float(sizes[noises <= noise].max()) + noise
        if outside.largest > LONG_STEP * (level + proof.noise):
            level = -1.0
    raise SolverError(
        f"The L∞ fit could not be certified: its duality gap is {proof.gap(outside.largest):.1e}. "
        "Look for columns that nearly repeat each other, or constraints in very different units."
    )


def _has_new(sample: Sample, held: list[Sample]) -> bool:
    return not np.isin(sample.positions, np.concatenate([part.positions for part in held])).all()


def _program(sample: Sample, steps: Steps, coef: Floats, unit: float, reach: float) -> PiecewiseLinearQP:
    """The least t with |residual| ≤ t, over a step z from `coef`, in units of its largest residual."""
    root = np.sqrt(sample.weights)
    A, residuals = (sample.phi * root[:, None]) @ steps.whiten, root * (sample.y - sample.phi @ coef) / unit
    limits, room = steps.constraints(coef, unit)
    # No better fit is further than 2 from this one in whitened terms, so the box cuts off no optimum.
    # It holds still the directions that the rows held so far leave free.
    box = np.eye(A.shape[1])
    left = np.vstack([A, -A, limits, box, -box])
    sides = np.r_[np.ones(2 * len(A)), np.zeros(len(left) - 2 * len(A))]
    width = A.shape[1] + 1
    return PiecewiseLinearQP(
        rows=np.c_[left, sides],
        targets=np.r_[residuals, -residuals, room, np.full(2 * len(box), -reach)],
        low=np.zeros(len(left)),
        high=np.full(len(left), np.inf),
        linear=np.eye(width)[-1],
        root=np.empty((0, width)),
    )


def _lower_bound(program: PiecewiseLinearQP, optimum: Optimum) -> float:
    """Weak duality at the solution, less what any imbalance of the multipliers could hide.

    The box is no part of the problem, so its multipliers are not let help.
    """
    d = optimum.multipliers.copy()
    d[len(d) - 2 * (optimum.z.size - 1) :] = 0.0
    slack = d @ (program.rows @ optimum.z - program.targets)
    imbalance = np.linalg.norm(program.imbalance(optimum._replace(multipliers=d)))
    return float(optimum.z[-1] - slack - BOX * optimum.z[-1] * imbalance)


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
        sample, sizes = Sample._make(part[index] for part in sample), sizes[index]
    return _Outside(max(left.largest, right.largest), sample, sizes)


def _chosen(sizes: Floats, positions: Ints, batch: int, key: int) -> Ints:
    """The worst rows, and as many by lot: the worst alone often crowd around one spot."""
    return np.union1d(
        np.argpartition(-sizes, batch)[:batch], np.argpartition(uniform(positions, key), batch)[:batch]
    )
