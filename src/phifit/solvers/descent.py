"""Gradient descent on least squares or Huber's loss, with or without a ridge.

`solver="gd"` descends in coordinates in which the least-squares Hessian is the identity. That bounds the
curvature of both losses by one, whatever the units, so the step is 1; momentum is Nesterov's (1983),
restarted whenever it points uphill (O'Donoghue and Candès, 2015).
`GradientDescent(...)` is the textbook's θ ← θ − step·2Φᵀ(Φθ − y), on the user's own Φ.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.errors import OptionError, SolverError, quoted
from phifit.notes import Note, Option
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.problem import NATIVE, Problem
from phifit.solvers.least_squares.penalised import optimality_gap, residual_products, squares_estimate
from phifit.solvers.least_squares.plain import FAILED_GAP, factorise
from phifit.solvers.least_squares.squares import Gram
from phifit.solvers.least_squares.wide import is_wide
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE
from phifit.solvers.m_estimation.huber import huber_estimate, huber_newton, huber_scale
from phifit.solvers.m_estimation.huber_model import Point
from phifit.solvers.m_estimation.huber_newton import loss_gradient
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import root_of
from phifit.solvers.regularise import regulariser_of, working_coef, working_directions

MAX_STEPS = 5000
#: Restarts without a shorter step after which only rounding is left.
_PATIENCE = 8
#: Numbers in a history: 400 MB.
MAX_HISTORY = 50_000_000
_CHOSEN = Option("solver", "gd")


def descend(surface: "SquaresSurface") -> Estimate:
    """Where the descent ends: the optimum, unless it was given a number of iterations."""
    if isinstance(solver := surface.problem.solver, GradientDescent):
        return _textbook(surface, solver)
    estimate = _accelerated(surface)
    if not estimate.solution.converged:
        raise SolverError(
            "not_optimal",
            f"Gradient descent did not converge: its relative gradient is {estimate.solution.gap:.1e} after "
            f"{estimate.solution.iterations:,} steps. Use ",
            NATIVE,
            ".",
        )
    return estimate


class SquaresSurface:
    """Half the mean squared residual, plus `weight` times a quadratic penalty, whose Hessian is `ridge`."""

    def __init__(self, problem: Problem) -> None:
        if is_wide(problem.rows):
            raise OptionError(
                "too_wide",
                f"Gradient descent needs the Gram matrix of all {problem.rows.width:,} columns, which is too "
                "large for so few values. Use ",
                NATIVE,
                ".",
            )
        self.problem, self.factor = problem, factorise(problem.rows)
        self.regulariser = regulariser_of(problem, self.factor)
        self.squares = Gram(self.factor.gram, problem.rows.totals.total_weight)
        self.kept = np.flatnonzero(self.regulariser.kept)
        root = self.regulariser.quadratic_root()
        self.hessian, self.ridge, self.weight = self.squares.hessian(self.kept), root.T @ root, 1.0

    def gradient(self, coef: Floats) -> Floats:
        """From the data's own residuals."""
        products = self.problem.rows.sweep(partial(residual_products, coef))[0]
        return self.weight * self.ridge @ coef - products / self.squares.total_weight

    def quick_gradient(self, coef: Floats) -> Floats:
        """Without a sweep, where the loss allows."""
        return self.weight * self.ridge @ coef + self.squares.gradients(coef[None])[0]

    def size(self, coef: Floats) -> float:
        """What the rounding of a step goes with."""
        return float(self.squares.norms[-1] + self.squares.norms[:-1] @ np.abs(coef))

    def whitening(self) -> Floats:
        """A matrix whose columns are orthonormal under the bound on the Hessian."""
        if not self.ridge.any():
            return self.factor.whiten * np.sqrt(self.squares.total_weight)
        whiten = np.zeros((len(self.ridge), self.kept.size))
        whiten[self.kept] = np.linalg.inv(
            root_of(self.hessian + self.weight * self.ridge[self.kept][:, self.kept])
        )
        return whiten

    def estimate(self, coef: Floats) -> Estimate:
        """The fit at `coef` and its distance from optimality, both measured on the data."""
        products, rss = self.problem.rows.sweep(partial(residual_products, coef))
        gap = optimality_gap(self.squares, self.regulariser, coef, -products / self.squares.total_weight)
        df = float(self.factor.rank)
        if self.ridge.any():
            face = Face.of(self.regulariser, coef, np.zeros(coef.size), self.squares.norms[:-1], 0.0)
            df = face.effective_df(root_of(self.squares.hessian(face.columns)))
        solution = Solution("", 0, gap)
        return squares_estimate(self.problem, self.regulariser, self.factor, coef, rss, df, solution)


class HuberSurface(SquaresSurface):
    """Huber's loss in units in which its middle is least squares', at the scale that suits the last point."""

    def __init__(self, problem: Problem, k: float, rule: str | float) -> None:
        super().__init__(problem)
        self.newton, self.scale = huber_newton(problem, k, rule, self.factor), 0.0

    def gradient(self, coef: Floats) -> Floats:
        totals, self.scale = self.problem.rows.totals, huber_scale(self.newton, coef, self.scale)
        self.weight = self.scale * np.sqrt(totals.n / totals.total_weight)
        if self.scale == 0:
            return np.zeros(coef.size)
        gradient = self.problem.rows.sweep(partial(loss_gradient, self.newton.k, coef, self.scale))
        return self.weight * self.ridge @ coef + gradient * (self.scale / totals.total_weight)

    quick_gradient = gradient

    def estimate(self, coef: Floats) -> Estimate:
        newton, self.scale = self.newton, huber_scale(self.newton, coef, self.scale)
        # At an exact fit to most rows the loss has a corner, where no gradient shows how near the optimum is.
        if self.scale <= FAILED_GAP * self.size(coef):
            exact = self.problem.loss.solve(self.problem)
            gap = float(self.squares.norms[:-1] @ np.abs(coef - exact.coef)) / (self.size(coef) or 1.0)
            if exact.scale == 0 and gap < FAILED_GAP:
                return replace(exact, solution=replace(exact.solution, gap=gap))
        state = newton.with_df(newton.evaluate(Point(coef, max(self.scale, LEAST_SCALE)), 0.0))
        return huber_estimate(self.problem, newton, state, self.factor)

    def size(self, coef: Floats) -> float:
        """Outliers have no part in it, as their score is bounded."""
        return float(self.scale + self.squares.norms[:-1] @ np.abs(coef))


def _accelerated(surface: SquaresSurface) -> Estimate:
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


def _textbook(surface: SquaresSurface, options: GradientDescent) -> Estimate:
    """Redundant columns stay at 0. A ridge adds 2·Σw times its penalty to the sum of squares."""
    basis, kept, twice = surface.problem.rows.basis, surface.kept, 2 * surface.squares.total_weight
    theta = _start(options, basis.design.names) * surface.regulariser.kept
    origin = working_coef(basis, np.zeros(basis.width))
    directions = working_directions(basis, np.eye(basis.width)[:, kept])
    gradient = surface.quick_gradient(origin + directions @ theta[kept])
    hessian = surface.squares.hessian(np.arange(basis.width)) + surface.weight * surface.ridge
    steepest = twice * float(np.linalg.eigvalsh(directions.T @ hessian @ directions).max(initial=0.0))
    step = options.step or 1 / (steepest or 1.0)
    if step * steepest >= 2:
        raise SolverError(
            "diverged",
            f"A step of {step:g} makes gradient descent diverge: the largest stable step for this data is "
            f"{2 / steepest:.4g}. Take a smaller one, or use ",
            _CHOSEN,
            ", which chooses its own.",
        )
    history = np.tile(theta, (options.iterations + 1, 1))
    for point in history[1:]:
        theta[kept] -= step * twice * (gradient @ directions)
        point[:], coef = theta, origin + directions @ theta[kept]
        gradient = surface.quick_gradient(coef)
    estimate = _finished(surface, coef, "gradient descent", history)
    if estimate.solution.converged:
        return estimate
    note = Note(
        "not_converged",
        f"Gradient descent stopped short of the optimum after {options.iterations:,} steps, with a relative "
        f"gradient of {estimate.solution.gap:.1e}. Take more steps, or use ",
        _CHOSEN,
        ".",
    )
    return replace(estimate, notes=(*estimate.notes, note))


def _start(options: GradientDescent, names: tuple[str, ...]) -> Floats:
    if options.iterations * len(names) > MAX_HISTORY:
        raise OptionError(
            "too_large",
            f"A history of {options.iterations:,} steps in {len(names):,} coefficients passes the limit of "
            f"{MAX_HISTORY:,} numbers. Take fewer steps, or use ",
            _CHOSEN,
            ".",
        )
    if options.start is not None and len(options.start) != len(names):
        raise OptionError(
            "bad_option", f"The start has {len(options.start)} values. Give one for each of {quoted(names)}."
        )
    return np.zeros(len(names)) if options.start is None else np.array(options.start)


def _finished(surface: SquaresSurface, coef: Floats, method: str, history: Floats) -> Estimate:
    estimate = surface.estimate(coef)
    gap, unique = estimate.solution.gap, estimate.solution.unique
    solution = Solution(method, len(history) - 1, gap, 0, bool(gap < FAILED_GAP), unique, history)
    return replace(estimate, solution=solution)
