"""Any piecewise-linear QP, by Mehrotra's (1992) predictor-corrector method.

It works on the multipliers low ≤ d ≤ high with Aᵀd = Hz + g. It converges to the middle of the optimal
set, so the rows that are then tight tell whether the optimum is unique; solving for those rows removes
the last error.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.interrupts import checkpoint
from phifit.rows.typical import typical_size
from phifit.solvers.qp.echelon import product
from phifit.solvers.qp.normal_equations import Equations, NormalEquations
from phifit.solvers.qp.program import RANK, PiecewiseLinearQP, PrimalDual, unit_rows

MAX_ITERATIONS = 200
#: The duality gap at which to stop, relative to typical residuals; tight rows stand out long before.
GAP = 1e-13
#: How much of the way to the boundary a step goes.
STEP = 0.995
#: As `RANK` for the root of H, where a penalty on columns in their own units spreads them widely.
CURVED = 1e-13
#: A solution this many times the largest target may have run off along a direction that nothing bounds.
RUNAWAY = 10.0
#: Each step has a proximal term, whose slope at the distance of the largest target is this share of the
#: rows'. That moves no optimum, and keeps rounding from driving z along a direction that nothing bounds.
DAMPING = 1e-12
#: How far apart tied rows may be, relative to the largest target.
PERTURBED = 1e-12

#: From the proximal term's curvatures and the roots of the rows' weights, the system of one step.
Factorise = Callable[[Floats, Floats], Equations]


def central_optimum(program: PiecewiseLinearQP, unit: float) -> PrimalDual:
    """The optimum, or the middle of them if there are many. `unit` is the size of a typical residual."""
    return _polished(program, _drawn_back(program, interior_point(program, unit)))


def _drawn_back(program: PiecewiseLinearQP, near: PrimalDual) -> PrimalDual:
    """An unbounded optimal set has no middle, and the method runs off along it. Go back to its edge."""
    if not np.abs(near.z).max(initial=0.0) > RUNAWAY * np.abs(program.targets).max(initial=0.0):
        return near
    free = _free_directions(np.vstack([program.rows[near.tight], program.root]))
    back, rows = free @ (near.z @ free), program.rows[~near.tight]
    if np.linalg.norm(back) < np.linalg.norm(near.z) / 2:
        return near
    # Measured from the near end, since the far one has lost the digits.
    end = near.z - back
    residuals, rates = program.targets[~near.tight] - rows @ end, rows @ back
    crossed = (residuals * rates > 0) & (np.abs(rates) > np.abs(residuals))
    return near._replace(z=end + (residuals[crossed] / rates[crossed]).max(initial=0.0) * back)


def _free_directions(rows: Floats) -> Floats:
    """Orthonormal directions that none of the rows feels."""
    return null_space(np.linalg.qr(unit_rows(rows), mode="r"), RANK) if rows.size else np.eye(rows.shape[1])


class _Point(NamedTuple):
    """z; and for the lower bounds, then the finite upper ones, d's slack and that side's `part` of r."""

    z: Floats
    slack: Floats
    part: Floats


def interior_point(program: PiecewiseLinearQP, unit: float, factorise: Factorise | None = None) -> PrimalDual:
    """All but the last digits of the optimum. With a way to `factorise` them, the rows may be sparse."""
    factorise = factorise or partial(_dense_equations, program)
    A, size = program.rows, len(program.targets)
    soft = np.flatnonzero(np.isfinite(program.high))
    point = _start(program, soft, unit)
    enough = GAP * unit * typical_size(point.slack) * np.sqrt(size)
    start, damping = point.slack.max(), _damping(program, soft, unit)
    left, iteration = 1.0, 0  # the share of the start's infeasibility that is left
    while iteration < MAX_ITERATIONS and (point.slack @ point.part > enough or left > GAP):
        checkpoint()
        step = _Newton(program, soft, point, partial(factorise, damping))
        products = point.slack * point.part
        affine = step.direction(-products)
        primal, dual = _lengths(program, point, affine, 1.0)
        reached = (point.slack + dual * affine.slack) @ (point.part + primal * affine.part)
        target = products.mean() * (reached / products.sum()) ** 3
        move = step.direction(target - products - affine.slack * affine.part)
        primal, dual = _lengths(program, point, move, STEP)
        point = _Point(
            point.z + primal * move.z, point.slack + dual * move.slack, point.part + primal * move.part
        )
        left, iteration = left * (1 - min(primal, dual)), iteration + 1
        # Multipliers grow without bound where the constraints leave no room between them.
        if products.sum() < enough * EPS or point.slack.max() * EPS**2 > start:
            break
    room = point.slack[:size].copy()
    width = np.full(size, typical_size(program.high[soft]) or 1.0)
    room[soft], width[soft] = np.minimum(room[soft], point.slack[size:]), (program.high - program.low)[soft]
    tight = np.abs(program.targets - A @ point.z) / unit < room / width
    return PrimalDual(point.z, program.low + point.slack[:size], tight, False, iteration)


def _dense_equations(program: PiecewiseLinearQP, damping: Floats, roots: Floats) -> Equations:
    return NormalEquations(program.rows * roots[:, None], program.root, damping)


def _damping(program: PiecewiseLinearQP, soft: Ints, unit: float) -> Floats:
    """The curvature of the proximal term for each entry of z."""
    slopes = (program.high - program.low)[soft] @ np.abs(program.rows[soft])
    felt = slopes + unit * np.square(program.root).sum(axis=0)
    slopes = np.where(felt > (1024 * EPS) ** 2 * felt.max(initial=0.0), slopes, slopes.max(initial=0.0))
    return DAMPING * slopes / np.abs(program.targets).max(initial=unit)


def _start(program: PiecewiseLinearQP, soft: Ints, unit: float) -> _Point:
    """z = 0, with d in the middle of its range."""
    y, span = program.targets, (program.high - program.low)[soft]
    lower = np.full(y.size, span.sum() / np.sqrt(soft.size) if soft.size else 1 / y.size)
    lower[soft] = span / 2
    part = np.concatenate([np.maximum(-y, 0), np.maximum(y[soft], 0)]) + unit
    return _Point(np.zeros(program.rows.shape[1]), np.concatenate([lower, span / 2]), part)


class _Newton:
    """The Newton system at a point, factorised once for the predictor and the corrector."""

    def __init__(
        self, program: PiecewiseLinearQP, soft: Ints, point: _Point, factorise: Callable[[Floats], Equations]
    ) -> None:
        self.A, self.soft, self.point, self.size = program.rows, soft, point, len(program.targets)
        ratio = point.part / point.slack
        ratio[soft] += ratio[self.size :]
        self.root = np.sqrt(1 / ratio[: self.size])
        self.primal = program.targets - self.A @ point.z + self._lower_less_upper(point.part)
        d = program.low + point.slack[: self.size]
        self.dual = program.gradient(point.z) - d @ self.A
        self.equations = factorise(self.root)

    def _lower_less_upper(self, both: Floats) -> Floats:
        out = both[: self.size].copy()
        out[self.soft] -= both[self.size :]
        return out

    def direction(self, change: Floats) -> _Point:
        """The step that changes each product slack · part by `change`, to first order."""
        q = self.primal + self._lower_less_upper(change / self.point.slack)
        z, residuals = self.equations.solve(self.root * q, self.dual)
        d = self.root * residuals
        slack = np.concatenate([d, -d[self.soft]])
        return _Point(z, slack, (change - self.point.part * slack) / self.point.slack)


def _lengths(program: PiecewiseLinearQP, point: _Point, move: _Point, share: float) -> tuple[float, float]:
    primal, dual = (
        share / max(share, -(m / p).min()) for p, m in ((point.part, move.part), (point.slack, move.slack))
    )
    return (min(primal, dual),) * 2 if program.root.size else (primal, dual)


def _on_tight_rows(program: PiecewiseLinearQP, near: PrimalDual, tight: Mask) -> tuple[Floats, Floats, bool]:
    """The optimum with these rows on the fit, its multipliers, and whether it is alone."""
    A = program.rows
    residuals = program.targets - A @ near.z
    d = np.where(tight, near.multipliers, program.subgradient(residuals))
    on = A[tight] / (norms := np.linalg.norm(A[tight], axis=1).clip(np.finfo(float).tiny))[:, None]
    z = near.z + np.linalg.lstsq(on, residuals[tight] * on.any(axis=1) / norms, RANK)[0]
    free = _free_directions(on)
    _, sizes, axes = np.linalg.svd(program.root @ free, full_matrices=False)
    curved = sizes > CURVED * np.abs(program.root).max(initial=0.0)
    axes, unique = free @ axes[curved].T, bool(curved.sum() == free.shape[1])
    z += axes @ ((d @ A - program.gradient(z)) @ axes / sizes[curved] ** 2)
    return z, d, unique


def _polished(program: PiecewiseLinearQP, near: PrimalDual) -> PrimalDual:
    """Put the tight rows exactly on the fit, and balance their multipliers, if that does no harm.

    A row that only a light quadratic presses on has too small a multiplier to seem tight. It shows by
    blocking the way.
    """
    A, tight = program.rows, near.tight.copy()
    residuals = program.targets - A @ near.z
    z, d, unique = _on_tight_rows(program, near, tight)
    for _ in range(z.size if program.root.size else 0):
        after = product(np.column_stack([program.targets, -A]), np.r_[1.0, z])
        if not (crossed := np.flatnonzero(~tight & (after * residuals < 0))).size:
            break
        tight[crossed[np.abs(residuals[crossed] / after[crossed]).argmin()]] = True
        z, d, unique = _on_tight_rows(program, near, tight)
    moved = np.abs(A @ (z - near.z))
    hard = np.isinf(program.high)
    noise = 64 * EPS * (np.abs(A) @ np.maximum(np.abs(z), np.abs(near.z)) + np.abs(program.targets) * tight)
    broken = (program.targets - A @ z > np.maximum(residuals, 0) + noise)[hard].any()
    allowed = np.abs(near.multipliers) @ (noise + np.where(hard & tight, moved, 0.0))
    if program.root.size:
        # Ties are perturbed apart, so not all can be met. Refusing would cost the square root of that.
        apart = np.minimum(np.abs(program.targets - A @ z), PERTURBED * np.abs(program.targets).max())
        allowed += (program.high - program.low)[tight & ~hard] @ apart[tight & ~hard]
    if broken or program.objective_change(near.z, z) > allowed:
        return near._replace(unique=unique)
    room = np.minimum(d - program.low, program.high - d)[tight].clip(0)
    d[tight] += room * np.linalg.lstsq((A[tight] * room[:, None]).T, program.gradient(z) - d @ A)[0]
    exact = PrimalDual(z, d.clip(program.low, program.high), tight, unique, near.iterations)
    # Rows that are all but tight carry small multipliers, which the tight ones cannot always take over.
    lost, before = (np.abs(program.imbalance(x)).max(initial=0.0) for x in (exact, near))
    slight = GAP * (np.abs(d) @ np.abs(A)).max(initial=0.0)
    return exact if lost <= before + slight else exact._replace(multipliers=near.multipliers)
