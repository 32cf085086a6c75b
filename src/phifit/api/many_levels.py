"""Terms that are categories with many levels are eliminated, as those after "|" are."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from phifit.api.absorbed import why_not_absorbed
from phifit.api.task import Task
from phifit.errors import FormulaError
from phifit.objective.problem import Problem

if TYPE_CHECKING:
    from phifit.bases.base import Factor

#: With more levels than this, a category is eliminated, since its columns would take several times as long.
MANY_LEVELS = 300
#: The distinct labels in a preview that show so many.
_MANY_SHOWN = 170


def posed_with_levels(task: Task) -> Problem:
    """The task's problem, in which terms that are categories with many levels are eliminated."""
    formula, source = task.inputs.formula, task.inputs.source
    lone = [] if formula is None or (source.size or np.inf) <= MANY_LEVELS else _lone_categories(task)
    if not lone or not _may_eliminate(task):
        return task.pose(formula)
    columns = (source.preview().columns[factor.variables[0].value] for factor in lone)
    # Counting the levels takes a sweep. Unless a few rows show many, it waits for the columns to show them.
    if any(np.unique(getattr(x, "codes", x)).size > _MANY_SHOWN for x in columns):
        return _eliminated(task, lone) or task.pose(formula)
    try:
        problem = task.pose(formula)
    except FormulaError as error:
        if error.code in ("identifier_column", "too_many_columns") and (found := _eliminated(task, lone)):
            return found
        raise
    return (problem.rows.width > MANY_LEVELS and _eliminated(task, lone)) or problem


def _lone_categories(task: Task) -> list["Factor"]:
    """The terms that are one column of categories, which no other term reads."""
    formula, types = task.inputs.formula, task.inputs.source.types
    assert formula is not None
    if not (found := [term[0] for term in formula.terms if not term[1:] and term[0].is_category(types)]):
        return []
    uses = Counter(name for term in formula.terms for f in term for x in f.variables for name in x.columns())
    plain = (f for f in found if f.variables[0].kind == "column" and not getattr(f, "listed", False))
    return [factor for factor in plain if uses[factor.variables[0].value] == 1]


def _may_eliminate(task: Task) -> bool:
    formula, errors = task.inputs.formula, str(task.se).upper()
    if formula is None or formula.absorbed or "by" in task.inputs.keys or errors == "CR2":
        return False
    plain = task.penalty is None and not task.constraints and task.solver == "auto"
    return plain and why_not_absorbed(formula, [task.loss], False, task.se) is None


def _eliminated(task: Task, lone: list["Factor"]) -> Problem | None:
    from phifit.absorbed.design import absorbed_in
    from phifit.absorbed.listed import listed_rows
    from phifit.bases.arguments import MAX_COLUMNS
    from phifit.solvers.levels.solve import FURTHER_LEVELS, further_levels

    formula, inputs = task.inputs.formula, task.inputs
    assert formula is not None
    rows = listed_rows(formula, inputs.source, inputs.weighting, lone, MANY_LEVELS)
    if rows is None:
        return None
    design, weighting = absorbed_in(rows.basis.design), inputs.weighting
    # Only columns give the levels such errors, or take so many further levels under another loss.
    hard = str(task.se).upper() == "HAC" or weighting.second_cluster or (weighting.cluster and not rows.width)
    hard = hard or (not task.loss.quadratic and further_levels(design) > FURTHER_LEVELS)
    columns = hard and design.levels_of.size + rows.width <= MAX_COLUMNS
    return None if columns else Problem.posed(rows, task.loss, seed=task.seed)
