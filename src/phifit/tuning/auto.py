"""Choosing sizes and a penalty's strength by cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Problem
from phifit.tuning.folds import Folds
from phifit.tuning.gram_cv import GramScorer
from phifit.tuning.keys import Key
from phifit.tuning.record import Selection
from phifit.tuning.scorer import Scorer

if TYPE_CHECKING:
    from phifit.formula.parse import Formula


def select(
    formula: "Formula | None", pose: Callable[["Formula | None"], Problem]
) -> tuple["Formula | None", Problem, Estimate, Selection]:
    """The formula with its sizes chosen, the problem with its strength chosen, its optimum and the record."""
    if formula is not None and formula.autos:
        from phifit.tuning.search import Search

        search = Search(formula, pose, _scorer)
        choices, scorer, (problem, estimate, strengths) = search.run()
        curves = [one.curve for one in choices]
        notes = [note for one in choices for note in one.notes(scorer.filled)]
        formula, asked = search.formula(), search.first.penalty
    else:
        problem, curves, notes = pose(formula), [], []
        asked, response = problem.penalty, Key.learnt(problem.rows, problem.rows.basis.design.explained)
        scorer = _scorer(Folds.by_row(problem.rows, response, problem.seed), problem, response)
        problem, strengths = scorer.tuned(problem, scorer.trial(problem))
        estimate = scorer.solve(problem)
    if strengths and asked and problem.penalty:
        curves.append(strengths)
        notes.append(_strength_note(asked, problem.penalty, scorer.filled))
    rows = round(scorer.share * problem.rows.totals.n)
    selection = Selection(
        tuple(curves), scorer.filled, problem.loss.score_name, (*notes, *scorer.notes), rows
    )
    return formula, problem, replace(estimate, notes=selection.notes + estimate.notes), selection


def _scorer(folds: Folds, problem: Problem, response: Key) -> Scorer:
    if problem.loss.quadratic and not folds.splits:
        return GramScorer(folds)
    from phifit.tuning.refit_cv import RefitScorer

    return RefitScorer(folds, problem, response)


def _strength_note(asked: Penalty, chosen: Penalty, folds: int) -> Note:
    text = f"The strength is {chosen.strength:.4g}: the best in {folds}-fold cross-validation."
    if chosen.l1_ratio != asked.l1_ratio:
        text += f" The l1_ratio of {asked.l1_ratio:g} is for y standardised; "
        text += f"in y's units it is {chosen.l1_ratio:.6g}."
    return Note("chosen_strength", text, strength=float(chosen.strength))
