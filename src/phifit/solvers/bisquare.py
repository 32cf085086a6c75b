"""Damped Newton sweeps to the nearest minimum of the bisquare's Σρ, or of the scale that it defines."""

from dataclasses import dataclass
from math import exp, inf, log, sqrt
from typing import NamedTuple

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.linalg.rows import Rows
from phifit.objective.rho import Rho
from phifit.solvers.exact_fit import scale_floor
from phifit.solvers.fast_s_kernels import scale_step
from phifit.solvers.robust_sums import Frame, Rounding, Sums, finished, inverse_root, measure

MAX_ITERATIONS = 1000
FIRST_DAMPING, DAMPING_RELIEF, DAMPING_RAISE = 1e-3, 10.0, 0.3
#: A log scale that is further off than this is corrected before the coefficients move.
_SCALE_FIRST = 0.1
#: The longest step, in scales and root mean square. A longer one might land in another basin.
_TRUST = 0.5
#: The share of Σρ that rounding may add.
_BLUR = 1e-12


class Minimum(NamedTuple):
    """`floored` says that the scale fell to where the fit may be exact, and that it is that floor."""

    coef: Floats
    scale: float
    loss: float
    gap: float
    floored: bool = False


class _State(NamedTuple):
    coef: Floats
    scale: float
    damping: float
    sums: Sums
    rounding: Rounding


@dataclass(eq=False)
class Descent:
    """`grain` is the rounding of y. Where most of y is exactly 0, the rows near the fit have none to go by."""

    rows: Rows
    frame: Frame
    grain: float
    iterations: int = 0

    def minimum(
        self, rho: Rho, coef: Floats, scale: float, target: float | None = None, *, suspicious: bool = False
    ) -> Minimum:
        """The M-estimate at `scale`; or, with a `target` for Σρ, the S-estimate and its scale."""
        state, before, change, reach = self._look(rho, coef, scale, FIRST_DAMPING), inf, 0.0, 1.0
        n, gap = self.rows.census.n, inf
        for _ in range(MAX_ITERATIONS):
            coef, scale, damping, sums, rounding = state
            excess = 0.0 if target is None else sums.loss - target
            floor = max(scale_floor(rounding, suspicious=suspicious), self.grain * suspicious)
            if target is not None and scale <= 2 * floor and (suspicious or excess <= 0):
                return Minimum(coef, max(scale, floor), sums.loss, 0.0, floored=True)
            if abs(excess) > _SCALE_FIRST * sums.moment:
                change, reach = scale_step(excess, sums.moment, change, reach)
                state = self._look(rho, coef, max(scale * exp(change), floor), damping)
                continue
            root = inverse_root(sums.hessian, steadied=damping == 1)
            if root is None:
                state = self._look(rho, coef, scale, _raised(damping))
                continue
            pull = sums.pull @ root
            left = max(sqrt(pull @ pull / n), abs(excess) / n)
            gap = left / rounding.yardstick(sums, scale, n)
            if finished(gap, before):
                return Minimum(coef, scale, sums.loss, gap)
            before, change, reach = gap, 0.0, 1.0
            state = self._step(rho, state, root, target)
        raise SolverError(
            f"The MM fit did not converge in {MAX_ITERATIONS} steps: its equations are off by {gap:.1e}. "
            'Try another seed, or loss="huber".'
        )

    def _look(self, rho: Rho, coef: Floats, scale: float, damping: float) -> _State:
        self.iterations += 1
        sums = measure(self.rows, rho, self.frame, coef, scale, damping)
        return _State(coef, scale, damping, sums, Rounding.of(self.rows.basis, coef, sums.sizes, sums.held))

    def _step(self, rho: Rho, state: _State, root: Floats, target: float | None) -> _State:
        """Newton's step if it helps. Otherwise the same point, with more of the damping that ensures it."""
        coef, scale, damping, sums, rounding = state
        pull, change = sums.pull @ root, 0.0
        if target is not None and sums.moment > 0:
            change = max((sums.loss - target - pull @ pull / 2) / sums.moment, -2 * _SCALE_FIRST)
        step = pull - change * (1 - damping) * (sums.cross @ root)
        length = sqrt(step @ step / (sums.held or 1.0))
        move = self.frame.working(root @ step) * (scale * min(1.0, _TRUST / (length or 1.0)))
        trial = self._look(rho, coef + move, scale * exp(change), damping / DAMPING_RELIEF)
        blur = _BLUR + rounding.working / scale
        if target is None:
            better = trial.sums.loss <= sums.loss * (1 + blur)
        else:
            # Each estimate of the scale is good to about the square of its correction.
            old, new = (_correction(one.sums, target) for one in (state, trial))
            better = log(trial.scale / scale) + new <= old + old * old + blur
        if better:
            return trial
        return trial if damping == 1 else self._look(rho, coef, scale, _raised(damping))


def _correction(sums: Sums, target: float) -> float:
    """About the logarithm of the fit's own scale over the one that was tried."""
    return (sums.loss - target) / sums.moment if sums.moment > 0 else inf if sums.loss > target else -inf


def _raised(damping: float) -> float:
    return DAMPING_RAISE if damping < DAMPING_RAISE else 1.0
