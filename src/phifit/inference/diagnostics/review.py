"""The checks of one response's rows, from the sweep to the notes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phifit.arrays import Ints
from phifit.data.threads import single_threaded_blas
from phifit.errors import OptionError
from phifit.inference.diagnostics.advice import Adviser, influence_note
from phifit.inference.diagnostics.assumptions import Findings, examine
from phifit.inference.diagnostics.influence import SUSPECT, Screen, flagged_rows, has_remote_rows, screen
from phifit.inference.diagnostics.pattern import MANY_ROWS, learn_pattern
from phifit.inference.diagnostics.predictive import near_rows, searched
from phifit.inference.diagnostics.survey import Drawn, Survey, Surveyor, free_part
from phifit.inference.errors.covariance import is_exact
from phifit.inference.errors.serial import time_of
from phifit.linalg.whitening import leverage_ceiling
from phifit.models.linear import LinearModel
from phifit.notes import Note
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block

if TYPE_CHECKING:
    from phifit.inference.diagnostics.outliers import OutlierRule

#: A sample of this size shows every flaw that is large enough to be spoken of.
SURVEY_ROWS = 2000
#: Residuals below this share of y's size are rounding, in which any pattern is an artefact.
ROUNDING = 1e-13
#: A search towards a limit may stop this share of y's spread short of it, where terms overflow or cancel.
SHORT_OF_LIMIT = 1e-3
#: Rows inflate the scale if they hold this share of the residuals' squares.
INFLATING = 0.5


class Review(NamedTuple):
    notes: tuple[Note, ...]
    #: Whether any row is flagged as an outlier.
    flagged: bool


@single_threaded_blas()
def review(
    problem: Problem,
    estimate: Estimate,
    model: LinearModel,
    errors: Covariance | None,
    rule: "Callable[[], OutlierRule] | None",
    response: int,
) -> Review:
    """One sweep, unless it gives cause to search for outliers by the `rule`, or for other errors."""
    rows, loss, factor, own = problem.rows, problem.loss, estimate.factor, estimate.response(response)
    weighted = loss.weights_are_precisions
    surveyor = Surveyor.of(rows, *free_part(rows, own.coef, factor), weighted=weighted, response=response)
    try:
        time, ordered = time_of(rows), rows.weighting.cluster is None and rows.weighting.counts is None
    except OptionError:
        time, ordered = None, False
    # Columns less their levels are not the model's, so the inputs and the fitted value stand in for them.
    turn = None if (absorbed := model.design.absorbed) else surveyor.turn
    surveyor = replace(surveyor, turn=turn, time=time, cluster=rows.weighting.cluster)
    exact = factor and not problem.regularised and is_exact(factor, factor.rss[response], response)
    if exact or rows.totals.n - estimate.df < 2:
        return Review((), False)
    screening, smooth = None, bool(rows.basis.design.smooth.any())
    # A penalised fit's factor may only name its constant columns, and have no sums of squares.
    scattered = factor is not None and factor.rss.size > 0 and factor.rss[response] > 0
    if factor and scattered and not smooth and 0 < factor.rank + absorbed < rows.totals.n - 1:
        ceiling = leverage_ceiling(factor.whiten, rows.totals.size)
        screening = partial(screen, estimate, rows.totals.n, response, ceiling)
    parts, screened = rows.sweep(
        partial(_visit, surveyor.drawing(rows, SURVEY_ROWS, problem.seed), screening)
    )
    survey = (drawn := surveyor.joined(parts, rows, SURVEY_ROWS)).without_copies()
    trusted, notes, flagged = near_rows(survey), tuple[Note, ...](), None
    shows, pattern = _can_show(problem, own, survey), None
    suspect = smooth or (screened and screened.suspects) or not (trusted.all() and loss.convex)
    if shows and not (rule and suspect):
        # Among few rows, one may hide from the screen in a bend or at a narrow end.
        if (survey.size <= MANY_ROWS if rule else not trusted.all()) and (found := searched(survey, trusted)):
            pattern, suspect = (
                found.pattern,
                found.judge(survey, n := survey.size).p_values.min() < SUSPECT / n,
            )
        else:
            pattern = learn_pattern(survey, trusted)
    if rule and (suspect or not (pattern and pattern.is_plain) or has_remote_rows(survey.phi)):
        flagged, notes = flagged_rows(rows, rule()), rule().notes
        unflagged = ~np.isin(survey.positions, flagged.positions)
        if shows and not (pattern and unflagged.all()):
            pattern = learn_pattern(survey, unflagged)
    # Outliers that inflate the scale make a smooth too stiff, which the checks would take for other faults.
    stiff = bool(smooth and flagged and not loss.bounded_score and _inflate_scale(survey, flagged.positions))
    if absorbed:
        from phifit.inference.diagnostics.panel import dependence_notes

        # Rows of one level are neighbours, so clusters are then the remedy for their correlation.
        within = dependence_notes(problem, estimate, model, errors)
        notes, ordered = within + notes, ordered and not within
    findings = examine(survey, drawn, pattern, loss, ordered=ordered) if pattern and not stiff else Findings()
    notes = (*Adviser(problem, estimate, model, errors, surveyor, survey).notes(findings), *notes)
    if not loss.bounded_score and np.abs(survey.residuals).max() > _shortfall(own, survey):
        alone = screened.influential if screened and loss.quadratic else None
        if flagged and (flagged.pulling or stiff):
            notes += (influence_note(problem, flagged.rows, alone),)
        elif not flagged and screened and screened.influential.total and not any(findings[:2]):
            notes += (influence_note(problem, screened.influential, alone),)
    elif loss.bounded_score and loss.convex and not findings.bend:
        from phifit.inference.diagnostics.bad_leverage import bad_leverage_notes

        notes += bad_leverage_notes(problem, estimate)
    if rows.responses > 1:
        notes = tuple(Note(one.code, f"Response {response}: ", one, **one.fields) for one in notes)
    return Review(notes, bool(flagged and flagged.rows.total))


def _visit(
    draw: Callable[[Block], list[Survey | Drawn]], screening: Callable[[Block], Screen] | None, block: Block
) -> tuple[list[Survey | Drawn], Screen | None]:
    return draw(block), screening(block) if screening else None


def _inflate_scale(survey: Survey, positions: Ints) -> bool:
    errors = survey.residuals * survey.roots
    part, whole = (
        np.hypot.reduce(one, initial=0.0) for one in (errors[np.isin(survey.positions, positions)], errors)
    )
    return bool(part > np.sqrt(INFLATING) * whole)


def _can_show(problem: Problem, estimate: Estimate, survey: Survey) -> bool:
    """Whether the residuals are more than rounding, and more than what a penalty makes of too few rows."""
    if estimate.exact is not None or (problem.penalised and 2 * estimate.df > problem.rows.totals.n):
        return False
    least = max(ROUNDING * np.median(np.abs(survey.y)), _shortfall(estimate, survey))
    return bool(np.median(np.abs(survey.residuals)) > least)


def _shortfall(estimate: Estimate, survey: Survey) -> float:
    """The size of residual that may be the search's own, where an equation's parameters run off."""
    if not (estimate.doubts and estimate.doubts.undetermined):
        return 0.0
    return SHORT_OF_LIMIT * float(np.ptp(np.quantile(survey.y, [0.25, 0.75])))
