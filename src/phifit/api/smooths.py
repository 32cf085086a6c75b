"""Fits of formulas with `s()` terms."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from phifit.api.task import Task
from phifit.arrays import EPS, Floats, Mask
from phifit.errors import OptionError, quoted
from phifit.formula.learn import survey
from phifit.formula.parse import Formula
from phifit.linalg.penalised import LIFT
from phifit.losses.huber import Huber
from phifit.notes import Note, Option
from phifit.objective.constraints import as_matrix
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.results.fit import Fit, Training
from phifit.results.notes import redundant_notes, row_notes
from phifit.smooths.choose import choose
from phifit.smooths.drift import drift_notes
from phifit.smooths.posterior import Posterior
from phifit.smooths.record import SmoothTerm
from phifit.smooths.smoothing import Smoothing
from phifit.smooths.terms import smooth_terms
from phifit.solvers.choose import solve
from phifit.solvers.extreme_weights import ON_GRAM, check_weights
from phifit.tuning.auto import select

#: The relative error from which the Gram matrix's own optimum gives way to the general solver's.
_ACCURATE = 1e-7
#: A scale below this share of the one at which the smoothness was chosen shows that outliers misled it.
_MISLED = 0.8
#: A constraint binds within this share of its terms, or of the errors' scale.
_BINDING = 1e-8


def fit_smooths(task: Task, formula: Formula, losses: Sequence[Loss] = ()) -> list[Fit]:
    """Choose the knots and the smoothness, solve exactly at those, and measure the uncertainty.

    Several `losses` share the knots of the task's own, and each has its own smoothness.
    """
    selection, smoothings = None, {}

    def pose(formula: Formula | None) -> Problem:
        assert formula is not None
        smoothings[str(formula)] = _chosen(task, formula)
        return _posed(task, smoothings[str(formula)])

    if formula.autos or (task.penalty and task.penalty.strength == "auto"):
        chosen, problem, _, selection = select(formula, pose)
        smoothing, formula = smoothings[str(chosen)], chosen or formula
    else:
        problem, smoothing = pose(formula), smoothings[str(formula)]
    fits = []
    for loss in losses or [task.loss]:
        own = smoothing if loss == task.loss else smoothing.under(loss)
        posed = replace(problem, loss=loss, blocks=own.blocks(), df=own.df)
        posed = replace(posed, least_scale=own.floor) if loss.has_scale and loss.bounded_score else posed
        estimate = _solved(posed, own)
        if not loss.convex and own.scores and 0 < (estimate.scale or 0) < _MISLED * own.scores.scale:
            own = own.under(loss, estimate.coef)
            estimate = _solved(posed := replace(posed, blocks=own.blocks()), own)
        estimate, errors, terms = _inferred(posed, estimate, own, task.se)
        notes = row_notes(posed.rows) + redundant_notes(posed, estimate.factor) + _copy_notes(own)
        notes += drift_notes(own)
        training = Training(posed, estimate.after(task.inputs.source.sweeps))
        fit = Fit.of(
            training, errors, str(formula), selection, notes + (selection.notes if selection else ())
        )
        fits.append(replace(fit, smooth_terms=terms, constraints=task.constraints))
    problem.rows.release()
    fits[0].keep_range()
    return fits


def _chosen(task: Task, formula: Formula) -> Smoothing:
    inputs, penalty = task.inputs, task.penalty
    if penalty is not None and all(any(factor.smooth for factor in term) for term in formula.terms):
        cause = " would change nothing, since a smooth has a penalty of its own. "
        raise OptionError("unused_option", Option("penalty"), cause, "Leave it out, or use bs(x, 20).")
    found = survey(formula, inputs.source, inputs.weighting, penalty is None or not penalty.strength)
    # A loss that gives far rows no weight would take any peak that the first knots miss for outliers.
    smoothing = choose(found, task.loss) if task.loss.convex else choose(found, Huber()).under(task.loss)
    check_weights(smoothing.rows, ON_GRAM)
    return smoothing


def _posed(task: Task, smoothing: Smoothing) -> Problem:
    penalty = task.penalty and _beside(task.penalty, smoothing)
    problem = Problem.posed(smoothing.rows, task.loss, penalty, task.constraints, task.solver, task.seed)
    return replace(problem, blocks=smoothing.blocks(), df=smoothing.df)


def _inferred(
    problem: Problem, estimate: Estimate, smoothing: Smoothing, se: str | None
) -> tuple[Estimate, Covariance | None, tuple[SmoothTerm, ...]]:
    """The estimate with the smoother's degrees of freedom and leverages; its errors; a line a curve."""
    kept = np.ones(problem.rows.width, bool) if estimate.factor is None else estimate.factor.kept.copy()
    kept[smoothing.lines.redundant] = False
    posterior = Posterior.of(problem, smoothing.gram, kept, smoothing.scores, smoothing.curvature)
    rows, binding = _binding(problem, estimate.coef, smoothing.spread)
    shares, errors = posterior.holding(rows[binding]).shares(), None
    if problem.penalty is None:
        coef, factor = estimate.coef * kept, posterior.factor(estimate, *smoothing.lines[1:])
        estimate = replace(estimate, coef=coef, df=float(shares[0].sum()), factor=factor)
        # A shape leaves the errors as they are without it: the truth need not rest on the same constraints.
        given = problem.constraints[: len(rows) - len(problem.rows.basis.design.constraints)]
        equal = [k for k, one in enumerate(given) if one.equal]
        errors = posterior.holding(rows[equal]).covariance(
            estimate, se, min(smoothing.n, problem.rows.totals.n)
        )
        if errors and (held := [one.text for k, one in enumerate(given) if binding[k] and not one.equal]):
            errors = withheld(errors.method, f"the fit is held by {quoted(held)}")
        fixed = tuple(j for k in equal if len(given[k].multipliers) == 1 for j in given[k].multipliers)
        errors = errors and replace(errors, fixed=fixed)
    return estimate, errors, smooth_terms(posterior, estimate.coef, shares, errors)


def _beside(penalty: Penalty, smoothing: Smoothing) -> Penalty:
    """The user's penalty, on the other terms alone."""
    starts = [run.columns[0] for run in smoothing.runs]
    terms = smoothing.rows.basis.design.terms
    spared = {name: 0.0 for name, start, stop in terms if any(start <= at < stop for at in starts)}
    return replace(penalty, factors=tuple((dict(penalty.factors) | spared).items()))


def _solved(problem: Problem, smoothing: Smoothing) -> Estimate:
    """REML's last fit is the optimum of least squares, unless columns are nearly redundant or constrained."""
    fit, totals, df = smoothing.choice.fit, problem.rows.totals, smoothing.df
    inflation = float(smoothing.gram.diagonal()[:-1] @ np.square(fit.whiten).sum(axis=1))
    solution = Solution("REML, QR", 0, max(LIFT * inflation, EPS), unique=True)
    rss, spare = smoothing.squares.at(fit.coef), totals.n - df
    scale = sqrt(rss / spare) if spare > 1e-6 else np.nan
    start = Estimate(fit.coef, fit.value / (2 * totals.total_weight), scale, solution, None, df=df)
    plain = problem.loss.quadratic and problem.penalty is None and problem.solver == "auto"
    if plain and not problem.constraints and solution.gap < _ACCURATE:
        return start
    return solve(problem, replace(start, scale=smoothing.scores and smoothing.scores.scale))


def _binding(problem: Problem, coef: Floats, scale: float) -> tuple[Floats, Mask]:
    """The constraints as rows of unit length on the working coefficients, and whether each one binds."""
    basis = problem.rows.basis
    if not problem.constraints:
        return np.empty((0, basis.width)), np.empty(0, bool)
    matrix, limits = as_matrix(problem.constraints, basis.width)
    user, rows = basis.user_coef(coef), matrix @ basis.user_directions(np.eye(basis.width))
    norms = np.linalg.norm(rows, axis=1)
    sizes = np.abs(matrix) @ np.abs(user) + norms * scale
    return rows / norms[:, None], limits - matrix @ user <= _BINDING * sizes


def _copy_notes(smoothing: Smoothing) -> tuple[Note, ...]:
    n = smoothing.rows.totals.n
    text = (
        "Rows with nearly the same inputs have nearly the same errors, so the smoothness and the standard "
        f"errors take the {n:,.0f} rows for {smoothing.n:,.0f} independent ones."
    )
    return (Note("near_copies", text, rows=smoothing.n),) if smoothing.n < 0.9 * n else ()
