"""What a fit with absorbed categories can have."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan, sqrt
from typing import TYPE_CHECKING

from phifit.errors import OptionError
from phifit.inference.errors.covariance import covariance
from phifit.notes import Note, Option
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.results.fit import Fit, Training
from phifit.results.notes import problem_notes

if TYPE_CHECKING:
    from phifit.formula.parse import Formula
    from phifit.tuning.record import Selection

#: The other methods take every coefficient, each effect too, to be well determined.
_FOR_ANY_LOSS = "none", "auto", "cr1", "cr2", "hac"


def why_not_absorbed(
    formula: "Formula", losses: Sequence[Loss], regularised: bool, se: str | None
) -> Note | None:
    """Why its categories must be columns, if they must. `regularised`: it has a penalty or constraints."""
    cause: tuple[str, ...] = ()
    if unable := [loss.name for loss in losses if not loss.absorbs]:
        cause = (f'The loss "{unable[0]}"',)
    elif regularised and not all(loss.quadratic for loss in losses):
        cause = ("A penalty, constraint or solver, under any loss but least squares,",)
    elif regularised and not formula.terms:
        cause = ("With no other terms, a penalty, constraint or solver",)
    elif formula.smooths or formula.autos:
        cause = (
            f"{(*formula.smooths, *formula.autos)[0].node}, unlike a term of a given size such as ns(x, 5),",
        )
    elif str(se).lower() == "bootstrap":
        cause = (Option("se", "bootstrap"),)
    elif str(se).lower() not in _FOR_ANY_LOSS and not all(loss.quadratic for loss in losses):
        cause = Option("se", str(se)), ", under any loss but least squares,"
    remedy = ' cannot be used with categories after "|". Write them as terms, as in "y ~ x + C(firm)".'
    return Note("not_absorbable", *cause, remedy) if cause else None


def check_absorbed(formula: "Formula", losses: Sequence[Loss], regularised: bool, se: str | None) -> None:
    if reason := why_not_absorbed(formula, losses, regularised, se):
        raise OptionError(reason)


def absorbed_fit(
    formula: "Formula | None",
    problem: Problem,
    estimate: Estimate,
    se: str | None,
    selection: "Selection | None",
) -> Fit:
    """The result, with the effects counted; and listed, if their categories were written as terms."""
    from phifit.inference.errors.listed import with_level_errors
    from phifit.results.fit.listed import with_listed_levels

    estimate = _charged(problem, estimate)
    if (errors := covariance(problem, estimate, se)) is not None:
        errors = with_level_errors(problem, estimate, errors)
    problem.rows.release()
    notes = problem_notes(problem, estimate)
    return with_listed_levels(Fit.of(Training(problem, estimate), errors, formula, selection, notes))


def _charged(problem: Problem, estimate: Estimate) -> Estimate:
    """With the effects' degrees of freedom, which the solvers for penalties and constraints leave out."""
    if not (problem.regularised or problem.solver != "auto"):
        return estimate
    before, spare = problem.rows.totals.n - estimate.df, problem.rows.df - estimate.df
    scale = estimate.scale and estimate.scale * (sqrt(before / spare) if spare > 0 else nan)
    return replace(estimate, df=estimate.df + problem.rows.basis.design.absorbed, scale=scale)
