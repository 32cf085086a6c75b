"""The L∞ fit: minimise the largest √w·|y − φᵀb|, a linear program with two constraints a row.

Only a few rows touch the optimum, so constraints are generated: solve on a working set, sweep for
rows that the solution leaves further out, and add the worst of them with a random share, which bounds
the rounds (Clarkson, 1995). The multipliers give a lower bound that certifies the result on all rows.
Block penalties make the program quadratic. They are added to the loss at weights that average one.
"""

from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.hashing import stream, uniform
from phifit.errors import SolverError
from phifit.notes import Note
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.sample import Sample
from phifit.rows.typical import WILD, typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.qp.program import PiecewiseLinearQP, PrimalDual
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
NOT_UNIQUE = Note(
    "not_unique",
    "The optimum is not unique: other coefficients have the same largest residual, which only a few rows "
    "decide. These lie in the middle of them.",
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


def solve_minimax(problem: Problem, start: Estimate | None = None) -> Estimate:
    """The optimum, under the problem's constraints. The worst rows of `start` make the first working set."""
    rows, factor = problem.rows, factorise(problem.rows)
    root_weight = sqrt(rows.totals.total_weight / rows.totals.n) if problem.blocks else 1.0
    regulariser = regulariser_of(problem, factor).times(root_weight)
    # The loss sees √w, so steps are measured against the number of rows and not against their weight.
    steps = Steps.of(factor, regulariser, rows.totals.n)
    coef = regulariser.feasible if problem.regularised else factor.coef[0]
    if start is not None and steps.can_start(start.coef, factor):
        coef = start.coef
    batch, key = 200 + 8 * rows.width, stream(problem.seed, "minimax")
    level, iterations, box, df = -1.0, 0, BOX, float(steps.whiten.shape[1] - steps.idle)
    parts: list[Sample] = []
    proof = _Proof(0.0, 0.0, 0.0, True)
    for _ in range(MAX_ROUNDS):
        outside = rows.sweep(partial(_outside, coef, level, batch, key), partial(_merge, batch, key))
        value = outside.largest + regulariser.value(coef)
        if value and outside.sizes.size and (level < 0 or _has_new(outside.sample, parts)):
            parts.append(outside.sample)
        elif proof.certifies(value) and steps.is_feasible(coef):
            solution = Solution(METHOD, iterations, proof.gap(value), unique=proof.unique)
            reported, notes = regulariser.reported(factor), () if proof.unique else (NOT_UNIQUE,)
            return Estimate(coef, value / root_weight, None, solution, reported, notes=notes, df=df)
        elif (box := box * BOX_GROWTH) > WIDEST_BOX:
            break
        working = Sample.joined(parts)
        root = np.sqrt(working.weights)
        phi, y = working.phi * root[:, None], working.y * root
        program = _program(phi, root * (working.y - working.phi @ coef), steps, coef, value, box)
        optimum = solve_piecewise_linear(program)
        coef, iterations = steps.moved(coef, value * optimum.z[:-1]), iterations + optimum.iterations
        df = steps.df(program, optimum, 2 * y.size) if problem.regularised else df
        noises = 8 * EPS * (np.abs(phi) @ np.abs(coef) + np.abs(y))
        bound = max(value * _lower_bound(program, optimum, regulariser.value(coef) / value), 0.0)
        proof = _Proof(bound, float(noises.max()), float(np.abs(y).max()), optimum.unique)
        # The rounding of a wild row excuses that row alone.
        noise = min(proof.noise, WILD * typical_size(noises))
        level = float(np.abs(y - phi @ coef)[noises <= noise].max()) + noise
        if value > LONG_STEP * (level + regulariser.value(coef) + proof.noise):
            level = -1.0
    raise SolverError(
        "not_optimal",
        f"The L∞ fit could not be certified: its duality gap is {proof.gap(value):.1e}. "
        "Look for columns that nearly repeat each other, or constraints in very different units.",
    )


def _has_new(sample: Sample, parts: list[Sample]) -> bool:
    return not np.isin(sample.positions, np.concatenate([part.positions for part in parts])).all()


def _program(
    phi: Floats, residuals: Floats, steps: Steps, coef: Floats, unit: float, reach: float
) -> PiecewiseLinearQP:
    """The least t + penalty with |residual| ≤ t, over a step z from `coef`, in units of its objective."""
    # No better fit is further than 2 from this one in whitened terms, so the box cuts off no optimum.
    # It fixes the directions that the working set leaves free.
    A, (limits, room) = phi @ steps.whiten, steps.constraints(coef, unit, reach)
    rows = np.zeros((2 * len(A) + room.size, A.shape[1] + 1))
    rows[:, :-1], rows[: 2 * len(A), -1] = np.concatenate([A, -A, limits]), 1.0
    targets = np.concatenate([residuals / unit, -residuals / unit, room])
    turned = (root := steps.regulariser.quadratic_root()) @ steps.whiten
    linear, root = (
        np.append(root @ coef @ turned, 1.0),
        np.column_stack([sqrt(unit) * turned, np.zeros(len(root))]),
    )
    return PiecewiseLinearQP(rows, targets, np.zeros(len(rows)), np.full(len(rows), np.inf), linear, root)


def _lower_bound(program: PiecewiseLinearQP, optimum: PrimalDual, penalty: float) -> float:
    """Weak duality at the solution, less what any imbalance of the multipliers could hide.

    The box is no part of the problem, so its multipliers do not count.
    """
    d = optimum.multipliers.copy()
    d[len(d) - 2 * (optimum.z.size - 1) :] = 0.0
    slack = d @ (program.rows @ optimum.z - program.targets)
    imbalance, value = program.imbalance(optimum._replace(multipliers=d)), optimum.z[-1] + penalty
    if program.root.size:
        # Along a direction in which the penalty curves, an imbalance hides only its square.
        _, sizes, axes = np.linalg.svd(program.root, full_matrices=False)
        along = axes @ imbalance
        curved = np.abs(along) < BOX * value * sizes**2
        slack += np.square(along[curved] / sizes[curved]).sum() / 2
        imbalance -= along[curved] @ axes[curved]
    return float(value - slack - BOX * value * np.linalg.norm(imbalance))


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
        sample, sizes = sample.take(index), sizes[index]
    return _Outside(max(left.largest, right.largest), sample, sizes)


def _chosen(sizes: Floats, positions: Ints, batch: int, key: int) -> Ints:
    """The worst rows, and as many by lot: the worst alone often crowd around one spot."""
    return np.union1d(
        np.argpartition(-sizes, batch)[:batch], np.argpartition(uniform(positions, key), batch)[:batch]
    )
