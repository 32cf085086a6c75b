"""Fits of formulas with `s()` terms."""

from collections.abc import Sequence
from dataclasses import replace

from phifit.api.task import Task
from phifit.errors import OptionError
from phifit.formula.learn import survey
from phifit.formula.parse import Formula
from phifit.losses.huber import Huber
from phifit.notes import Option
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.results.fit import Fit, Training
from phifit.results.notes import problem_notes
from phifit.smooths.choose import choose
from phifit.smooths.drift import drift_notes
from phifit.smooths.smoothing import Smoothing
from phifit.smooths.solve import copy_notes, inferred, solve_smooths
from phifit.solvers.extreme_weights import ON_GRAM, check_weights
from phifit.tuning.auto import select


def fit_smooths(task: Task, formula: Formula, losses: Sequence[Loss]) -> list[Fit]:
    """Choose the knots and the smoothness, solve exactly at those, and measure the uncertainty.

    Several `losses` share the knots of the task's own, and each has its own smoothness.
    """
    selection, smoothings = None, {}

    def pose(formula: Formula | None) -> Problem:
        assert formula is not None
        smoothings[str(formula)] = _chosen(task, formula)
        return _posed(task, smoothings[str(formula)])

    if task.chooses:
        chosen, problem, _, selection = select(formula, pose)
        smoothing, formula = smoothings[str(chosen)], chosen or formula
    else:
        problem, smoothing = pose(formula), smoothings[str(formula)]
    fits = []
    for loss in losses:
        own = smoothing if loss == task.loss else smoothing.under(loss)
        posed, estimate, own = solve_smooths(replace(problem, loss=loss), own)
        estimate, errors, terms = inferred(posed, estimate, own, task.se)
        notes = problem_notes(posed, estimate) + copy_notes(own) + drift_notes(own)
        training = Training(posed, estimate.after(task.inputs.source.sweeps))
        fit = Fit.of(training, errors, formula, selection, notes + (selection.notes if selection else ()))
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


def _beside(penalty: Penalty, smoothing: Smoothing) -> Penalty:
    """The user's penalty, on the other terms alone."""
    starts = [run.columns[0] for run in smoothing.runs]
    terms = smoothing.rows.basis.design.terms
    spared = {name: 0.0 for name, start, stop in terms if any(start <= at < stop for at in starts)}
    return replace(penalty, factors=tuple((dict(penalty.factors) | spared).items()))
