"""Newton sweeps to the nearest minimum of the bisquare's Σρ, or of the scale that it defines.

The loss is not convex. Where the Hessian is indefinite, or its step fails, each of its eigenvalues
relative to the matrix of reweighted least squares is replaced by its size, and by at least a damping.
At a damping of 1 no step is longer than that of reweighting, which cannot raise the loss. Treating the
directions apart matters for categories, where each level has its own saddles to pass.
"""

from dataclasses import dataclass
from math import exp, inf, log, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.fast_s import scale_step
from phifit.compiled.rho import Rho
from phifit.errors import SolverError
from phifit.linalg.whitening import Whitening
from phifit.notes import Option
from phifit.rows.rows import Rows
from phifit.solvers.m_estimation.exact_fit import SUSPICIOUS, Plane, plane_through, scale_floor
from phifit.solvers.m_estimation.sums import FAILED_GAP, TOLERANCE, Rounding, Sums, inverse_root, measure

MAX_ITERATIONS = 500
#: The damping starts from, and is dropped below, `LEAST_DAMPING`.
LEAST_DAMPING, DAMPING_RAISE, DAMPING_RELIEF = 0.05, 4.0, 2.0
#: A log scale that is further off than this is corrected before the coefficients move.
_SCALE_FIRST = 0.1
#: The longest step, in scales and root mean square. A longer one might land in another basin.
_TRUST = 0.5
#: A direction whose curvature is below minus `_SADDLE` is left by at least `_KICK`, even with no slope.
_SADDLE, _KICK = 1e-3, 0.3
#: The share of Σρ that rounding may add.
_BLUR = 1e-12
#: A Σρ that meets its target, and changes by less than this with the log scale, does so at any smaller scale.
_FLAT = 1e-6


class Minimum(NamedTuple):
    """`floored` says that the scale fell to where the fit may be exact, and that it is that floor."""

    coef: Floats
    scale: float
    loss: float
    gap: float
    floored: bool = False


class State(NamedTuple):
    coef: Floats
    scale: float
    sums: Sums
    rounding: Rounding


class Curvature(NamedTuple):
    """`root`·`root`ᵀ stands for the inverse Hessian. `kicks` is the least step along each of its columns."""

    root: Floats
    kicks: Floats | None = None


@dataclass(eq=False)
class DampedNewton:
    """`y_resolution` is as for `scale_floor`."""

    rows: Rows
    whitening: Whitening
    y_resolution: float
    iterations: int = 0

    def minimum(
        self, rho: Rho, coef: Floats, scale: float, target: float | None = None, *, suspicious: bool = False
    ) -> Minimum:
        """The M-estimate at `scale`; or, with a `target` for Σρ, the S-estimate and its scale.

        If `suspicious`, the scale stops falling where an exact fit is to be tested for.
        """
        state, n = self._evaluate(rho, coef, scale), self.rows.totals.n
        gap, before, damping, change, reach = inf, inf, 0.0, 0.0, 1.0
        for _ in range(MAX_ITERATIONS):
            coef, scale, sums, rounding = state
            excess = 0.0 if target is None else sums.sum_rho - target
            floor = scale_floor(rounding, SUSPICIOUS * suspicious, self.y_resolution)
            # With no row near the fit, its rounding and so the floor are still unknown.
            lowest = scale <= 2 * floor and ((suspicious and sums.sum_curvature > 0) or excess <= 0)
            if target is not None and (lowest or (suspicious and max(sums.sum_psi_u, abs(excess)) < _FLAT)):
                return Minimum(coef, max(scale, floor), sums.sum_rho, 0.0, floored=True)
            if abs(excess) > _SCALE_FIRST * sums.sum_psi_u:
                change, reach = scale_step(excess, sums.sum_psi_u, change, reach)
                state = self._evaluate(rho, coef, max(scale * exp(change), floor))
                continue
            curvature = self._curvature(rho, state, damping)
            score = self._allowed(state, curvature.root, sums.score @ curvature.root)
            gap = max(sqrt(score @ score / n), abs(excess) / n) / rounding.tolerance_scale(sums, scale, n)
            # Near the tolerance, rounding may stop further progress.
            if (gap <= TOLERANCE or before / 1.2 <= gap <= FAILED_GAP / 10) and curvature.kicks is None:
                return Minimum(coef, scale, sums.sum_rho, gap)
            trial, change, reach = self._step(rho, state, curvature, target), 0.0, 1.0
            if damping == 1 or _is_better(trial, state, target):
                state, before, damping = trial, gap, damping / DAMPING_RELIEF * (damping > LEAST_DAMPING)
            else:
                damping = min(DAMPING_RAISE * max(damping, LEAST_DAMPING), 1.0)
        # Along a direction that only a faint penalty decides, the steps may crawl.
        if gap <= FAILED_GAP and curvature.kicks is None:
            return Minimum(coef, scale, sums.sum_rho, gap)
        raise SolverError(
            "not_optimal",
            f"The MM fit did not converge in {MAX_ITERATIONS} steps: its equations are off by {gap:.1e}. "
            "Try another seed, or ",
            Option("loss", "huber"),
            ".",
        )

    def plane(self, minimum: Minimum) -> Plane | None:
        """The exact fit that a scale at its floor points to, if there is one."""
        return plane_through(self.rows, minimum.coef, 4 * minimum.scale, self.whitening.rank)

    def _measure(self, rho: Rho, coef: Floats, scale: float, damping: float) -> Sums:
        return measure(self.rows, rho, self.whitening, coef, scale, damping)

    def _allowed(self, state: State, root: Floats, step: Floats) -> Floats:
        """The nearest step along the columns of `root` that breaks no constraint."""
        return step

    def _evaluate(self, rho: Rho, coef: Floats, scale: float) -> State:
        self.iterations += 1
        sums = self._measure(rho, coef, scale, 0.0)
        return State(coef, scale, sums, Rounding.of(self.rows.basis, coef, sums.sizes, sums.sum_curvature))

    def _curvature(self, rho: Rho, state: State, damping: float) -> Curvature:
        hessian = state.sums.hessian
        if damping == 0 and (root := inverse_root(hessian, steadied=False)) is not None:
            return Curvature(root)
        reweighting = self._measure(rho, state.coef, state.scale, 1.0).hessian
        if (root := inverse_root(reweighting, steadied=True)) is None:
            raise SolverError(
                "overflow", "The MM fit's Hessian overflows a float64. Express the columns in other units."
            )
        values, vectors = np.linalg.eigh(root.T @ hessian @ root)
        sizes = np.sqrt(np.maximum(np.abs(values), max(damping, LEAST_DAMPING)))
        kicks = (values < -_SADDLE) * sizes * (_KICK * (1 - damping))
        return Curvature(root @ vectors / sizes, kicks if kicks.any() else None)

    def _step(self, rho: Rho, state: State, curvature: Curvature, target: float | None) -> State:
        (coef, scale, sums, _), (root, kicks) = state, curvature
        step, change = sums.score @ root, 0.0
        if target is not None and sums.sum_psi_u > 0:
            change = max((sums.sum_rho - target - float(step @ step) / 2) / sums.sum_psi_u, -2 * _SCALE_FIRST)
            step -= change * (sums.cross @ root)
        if kicks is not None:
            step = np.copysign(np.maximum(np.abs(step), kicks), step)
        step = self._allowed(state, root, step)
        length = sqrt(step @ step / (sums.sum_curvature or 1.0))
        # A penalty beyond the loss of giving up every row is in no basin worth keeping to.
        trust = _TRUST * sqrt(max(sums.sum_rho / self.rows.totals.n, 1.0))
        move = self.whitening.working(root @ step) * (scale * min(1.0, trust / (length or 1.0)))
        return self._evaluate(rho, coef + move, scale * exp(change))


def _is_better(trial: State, state: State, target: float | None) -> bool:
    blur = _BLUR + state.rounding.working / state.scale
    if target is None:
        return trial.sums.sum_rho <= state.sums.sum_rho * (1 + blur)
    # Each estimate of the fit's own scale is good to about the square of its correction.
    old, new = (_correction(one.sums, target) for one in (state, trial))
    return log(trial.scale / state.scale) + new <= old + old * old + blur


def _correction(sums: Sums, target: float) -> float:
    """About the logarithm of the fit's own scale over the one that was tried."""
    excess = sums.sum_rho - target
    return excess / sums.sum_psi_u if sums.sum_psi_u > 0 else inf if excess > 0 else -inf
