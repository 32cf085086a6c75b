"""Gradient descent on least squares or Huber's loss, with or without a ridge.

`solver="gd"` descends in coordinates in which the least-squares Hessian is the identity. That bounds the
curvature of both losses by one, whatever the units, so the step is 1; momentum is Nesterov's (1983),
restarted whenever it points uphill (O'Donoghue and Candès, 2015).
`GradientDescent(...)` is the textbook's θ ← θ − step·2Φᵀ(Φθ − y), on the user's own Φ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.errors import OptionError, SolverError, quoted
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.solvers.least_squares.penalised import data_pull, optimality_gap, squares_estimate
from phifit.solvers.least_squares.plain import FAILED_GAP, factorise
from phifit.solvers.least_squares.squares import Gram
from phifit.solvers.least_squares.wide import is_wide
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import root_of
from phifit.solvers.regularise import regulariser_of, working_coef, working_directions

MAX_STEPS = 5000
#: Restarts without a shorter step after which only rounding is left.
_PATIENCE = 8
#: Numbers in a history: 400 MB.
MAX_HISTORY = 50_000_000


@dataclass(frozen=True)
class GradientDescent:
    """`iterations` plain steps θ ← θ − step·∇ on Σ w·r², from `start` (zeros), kept in `solution.history`.

    The fit is wherever the last step lands, and says so if that is short of the optimum. The step is by
    default half the largest stable one.

    Examples:
        >>> from phifit import fit
        >>> fit([1, 2], [2, 4], intercept=False, solver=GradientDescent(0.05, 2)).solution.history
        array([[0. ],
               [1. ],
               [1.5]])
    """

    step: float | None = None
    iterations: int = 1000
    start: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.step is not None and not (isinstance(self.step, Real) and 0 < self.step < np.inf):
            raise OptionError(f"The step is {self.step!r}. Give a positive number, or leave it out.")
        if not (isinstance(self.iterations, Integral) and self.iterations > 0):
            raise OptionError(f"iterations is {self.iterations!r}. Give a whole number from 1 up.")
        if self.start is not None:
            try:
                start = np.array(self.start, float).ravel()
            except (TypeError, ValueError):
                start = np.array([np.nan])
            if not np.isfinite(start).all():
                raise OptionError(f"The start is {self.start!r}. Give a finite number for each coefficient.")
            object.__setattr__(self, "start", tuple(start.tolist()))


def solve_descent(problem: Problem) -> Estimate:
    """Where the descent ends: the optimum, unless it was given a number of iterations."""
    if is_wide(problem.rows):
        raise OptionError(
            f"Gradient descent needs the Gram matrix of all {problem.rows.width:,} columns, which is too "
            'large for so few values. Use solver="auto".'
        )
    surface = _Squares(problem) if problem.loss.family == "l2" else _Huber(problem)
    if not isinstance(problem.solver, str):
        return _textbook(surface, problem.solver)
    estimate = _accelerated(surface)
    if not estimate.solution.converged:
        raise SolverError(
            f"Gradient descent did not converge: its relative gradient is {estimate.solution.gap:.1e} after "
            f'{estimate.solution.iterations:,} steps. Use solver="auto".'
        )
    return estimate


class _Squares:
    """Half the mean squared residual, plus `ridge`·b²/2. Its Hessian is at most `hessian` + diag(`ridge`)."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.factor = problem, factorise(problem.rows)
        self.regulariser = regulariser_of(problem, self.factor)
        self.squares = Gram(self.factor.gram, problem.rows.totals.total_weight)
        self.kept = np.flatnonzero(self.regulariser.kept)
        self.hessian, self.ridge = self.squares.hessian(self.kept), self.regulariser.l2

    def gradient(self, coef: Floats) -> Floats:
        """From the data's own residuals."""
        return (
            self.ridge * coef
            - self.problem.rows.sweep(partial(data_pull, coef))[0] / self.squares.total_weight
        )

    def quick_gradient(self, coef: Floats) -> Floats:
        """Without a sweep, where the loss allows."""
        return self.ridge * coef + self.squares.gradients(coef[None])[0]

    def size(self, coef: Floats) -> float:
        """What the rounding of a step goes with."""
        return float(self.squares.norms[-1] + self.squares.norms[:-1] @ np.abs(coef))

    def whitening(self) -> Floats:
        """A matrix whose columns are orthonormal under the bound on the Hessian."""
        if not self.ridge.any():
            return self.factor.whiten * np.sqrt(self.squares.total_weight)
        whiten = np.zeros((self.ridge.size, self.kept.size))
        whiten[self.kept] = np.linalg.inv(root_of(self.hessian + np.diag(self.ridge[self.kept])))
        return whiten

    def estimate(self, coef: Floats, solution: Solution) -> Estimate:
        """With the objective and the gap measured on the data."""
        pull, rss = self.problem.rows.sweep(partial(data_pull, coef))
        gap = optimality_gap(self.squares, self.regulariser, coef, -pull / self.squares.total_weight)
        df = float(self.factor.rank)
        if self.ridge.any():
            face = Face.of(self.regulariser, coef, np.zeros(coef.size), self.squares.norms[:-1], 0.0)
            df = face.effective_df(root_of(self.squares.hessian(face.columns)))
        solution = replace(solution, gap=gap)
        return squares_estimate(self.problem, self.regulariser, self.factor, coef, rss, df, solution)


class _Huber(_Squares):
    """Huber's loss in the units in which its middle is `_Squares`, at the scale that suits the last point."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.loss: Any = problem.loss
        self.scale: float | None = None

    def gradient(self, coef: Floats) -> Floats:
        from phifit.solvers.m_estimation.huber import huber_gradient

        totals, scale = self.problem.rows.totals, self._rescaled(coef)
        self.ridge = self.regulariser.l2 * scale * np.sqrt(totals.n / totals.total_weight)
        if scale == 0:
            return np.zeros(coef.size)
        return self.ridge * coef + huber_gradient(self.problem, self.loss, coef, scale) * (
            scale / totals.total_weight
        )

    quick_gradient = gradient

    def estimate(self, coef: Floats, solution: Solution) -> Estimate:
        from phifit.solvers.m_estimation.huber import huber_estimate, solve_huber

        scale = self._rescaled(coef)
        # At an exact fit to most rows the loss has a corner, where no gradient shows how near the optimum is.
        if (
            scale <= FAILED_GAP * self.size(coef)
            and (exact := solve_huber(self.problem, self.loss)).scale == 0
        ):
            gap = float(self.squares.norms[:-1] @ np.abs(coef - exact.coef)) / (self.size(coef) or 1.0)
            if gap < FAILED_GAP:
                return replace(exact, solution=replace(solution, gap=gap))
        return huber_estimate(self.problem, self.loss, coef, scale, self.factor, solution)

    def size(self, coef: Floats) -> float:
        """Outliers have no part in it, as their pull is bounded."""
        return float((self.scale or 0.0) + self.squares.norms[:-1] @ np.abs(coef))

    def _rescaled(self, coef: Floats) -> float:
        from phifit.solvers.m_estimation.huber import huber_scale

        self.scale = huber_scale(self.problem, self.loss, coef, self.kept.size, self.scale or None)
        return self.scale


def _accelerated(surface: _Squares) -> Estimate:
    basis = surface.problem.rows.basis
    coef = ahead = np.where(surface.regulariser.kept, working_coef(basis, np.zeros(basis.width)), 0.0)
    history, run, shortest, waited = [coef], 0, np.inf, 0
    while len(history) <= MAX_STEPS and waited < _PATIENCE:
        gradient = surface.gradient(ahead)
        whiten = surface.whitening()
        turned = gradient @ whiten
        # A constant y is all zeros here. So is the optimum, which steps of relative accuracy never reach.
        previous, coef = coef, ahead - whiten @ turned if surface.squares.norms[-1] else np.zeros(coef.size)
        history.append(coef)
        length = float(np.linalg.norm(turned))
        if length <= 4 * EPS * surface.size(coef):
            break
        run = 0 if gradient @ (coef - previous) >= 0 else run + 1
        shortest, waited = (length, 0) if length < shortest else (shortest, waited + (run == 0))
        ahead = coef + max(run - 1, 0) / (run + 2) * (coef - previous)
    steps = np.array([basis.user_coef(one) for one in history])
    return _finished(surface, coef, "accelerated gradient descent", steps)


def _textbook(surface: _Squares, options: GradientDescent) -> Estimate:
    """Redundant columns stay at 0. A ridge adds 2·Σw times its penalty to the sum of squares."""
    basis, kept, twice = surface.problem.rows.basis, surface.kept, 2 * surface.squares.total_weight
    theta = _start(options, basis.design.names) * surface.regulariser.kept
    origin, directions = (
        working_coef(basis, np.zeros(basis.width)),
        working_directions(basis, np.eye(basis.width)[:, kept]),
    )
    gradient = surface.quick_gradient(origin + directions @ theta[kept])
    hessian = surface.squares.hessian(np.arange(basis.width)) + np.diag(surface.ridge)
    steepest = twice * float(np.linalg.eigvalsh(directions.T @ hessian @ directions).max(initial=0.0))
    step = options.step or 1 / (steepest or 1.0)
    if step * steepest >= 2:
        raise SolverError(
            f"A step of {step:g} makes gradient descent diverge: the largest stable step for this data is "
            f'{2 / steepest:.4g}. Take a smaller one, or use solver="gd", which chooses its own.'
        )
    history = np.tile(theta, (options.iterations + 1, 1))
    for point in history[1:]:
        theta[kept] -= step * twice * (gradient @ directions)
        point[:], coef = theta, origin + directions @ theta[kept]
        gradient = surface.quick_gradient(coef)
    estimate = _finished(surface, coef, "gradient descent", history)
    if estimate.solution.converged:
        return estimate
    note = (
        f"Gradient descent stopped short of the optimum after {options.iterations:,} steps, with a relative "
        f'gradient of {estimate.solution.gap:.1e}. Take more steps, or use solver="gd".'
    )
    return replace(estimate, notes=(*estimate.notes, note))


def _start(options: GradientDescent, names: tuple[str, ...]) -> Floats:
    if options.iterations * len(names) > MAX_HISTORY:
        raise OptionError(
            f"A history of {options.iterations:,} steps in {len(names):,} coefficients passes the limit of "
            f'{MAX_HISTORY:,} numbers. Take fewer steps, or use solver="gd".'
        )
    if options.start is not None and len(options.start) != len(names):
        raise OptionError(f"The start has {len(options.start)} values. Give one for each of {quoted(names)}.")
    return np.zeros(len(names)) if options.start is None else np.array(options.start)


def _finished(surface: _Squares, coef: Floats, method: str, history: Floats) -> Estimate:
    estimate = surface.estimate(coef, Solution(method, len(history) - 1, np.nan, history=history))
    return replace(
        estimate, solution=replace(estimate.solution, converged=bool(estimate.solution.gap < FAILED_GAP))
    )
