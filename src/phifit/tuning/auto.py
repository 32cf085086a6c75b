"""Choosing sizes and a penalty's strength by cross-validation.

Each size is chosen in turn with the others fixed, and scored at its own best strength. A degree is the
lowest within one standard error of the best (Breiman and others, 1984), since the minimum often overfits
by a term or two. Everything else takes the minimum. A size whose curve swings between the data's values is
passed over.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.tuning.folds import Folds
from phifit.tuning.keys import Key
from phifit.tuning.record import Curve, Selection
from phifit.tuning.trial import MINIMUM
from phifit.tuning.validators import tuned, validator_for

_CHOICES = {"degree": "degree {}", "centres": "{} centres", "knots": "{} columns"}


def select(formula: Any, pose: Callable[[Any], Problem]) -> tuple[Any, Problem, Estimate, Selection]:
    """The formula with its sizes chosen, the problem with its strength chosen, its optimum and the record."""
    if formula is not None and formula.autos:
        from phifit.tuning.search import Search

        search = Search(formula, pose)
        choices, last = search.run()
        formula, validator, trial = search.formula(), search.terms[last].validator, choices[last].trial
        curves, (problem, estimate) = [choice.curve for choice in choices], choices[last].fitted
        notes = [
            _size_note(choice.curve, term.validator.filled, choice.passed_over)
            for choice, term in zip(choices, search.terms, strict=True)
        ]
        asked, strengths = search.penalty, tuned(problem, validator, trial)[1]
    else:
        problem, curves, notes = pose(formula), [], []
        asked, response = problem.penalty, Key.learnt(problem.rows, problem.rows.basis.design.response)
        validator = validator_for(problem, response, Folds.by_row(problem.rows, response, problem.seed))
        problem, strengths = tuned(problem, validator, validator.trial(problem))
        estimate = validator.solve(problem)
    if strengths is not None:
        curves.append(strengths)
        notes.append(_strength_note(asked, problem.penalty, validator.filled))
    selection = Selection(tuple(curves), validator.filled, validator.score_name, (*notes, *validator.notes))
    return formula, problem, replace(estimate, notes=selection.notes + estimate.notes), selection


def _size_note(curve: Curve, folds: int, passed_over: list[int]) -> str:
    why = "the best" if curve.rule == MINIMUM else "the lowest within one standard error of the best"
    size = _CHOICES[curve.kind].format(curve.chosen)
    note = f"{curve.name} has {size}: {why} in {folds}-fold cross-validation."
    if others := ", ".join(str(each) for each in sorted(passed_over) if each != curve.chosen):
        note += f" Sizes whose curves swing or stray from the data were passed over: {others}."
    return note + (" No larger size was tried." if curve.chosen == curve.values[-1] else "")


def _strength_note(asked: Any, chosen: Any, folds: int) -> str:
    note = f"The strength is {chosen.strength:.4g}: the best in {folds}-fold cross-validation."
    if chosen.l1_ratio != asked.l1_ratio:
        note += f" The l1_ratio of {asked.l1_ratio:g} is for y standardised; "
        note += f"in y's units it is {chosen.l1_ratio:.6g}."
    return note
