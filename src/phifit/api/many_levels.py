"""Terms that are categories with many levels are eliminated, as those after "|" are.

Under a loss other than least squares, the errors of columns take every coefficient to be well determined. So
a category whose levels are few but small stays as columns, and takes the errors that elimination gives.
"""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from phifit.api.absorbed import why_not_absorbed
from phifit.api.task import Task
from phifit.arrays import EPS
from phifit.errors import FormulaError, PhifitError
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.solvers.choose import solve
from phifit.solvers.least_squares.plain import factorise
from phifit.warning import unwarned

if TYPE_CHECKING:
    from phifit.bases.base import Factor

#: With more levels than this, a category is eliminated, since its columns would take several times as long.
MANY_LEVELS = 300
#: The distinct labels in a preview that show so many.
_MANY_SHOWN = 170
#: More levels than this, with fewer rows each than this, are beyond the errors of a robust fit's columns.
SOME_LEVELS, FEW_ROWS = 10, 10
#: A bounded loss may follow some rows of each level and reject the rest, so it takes fewer.
SOME_LEVELS_TO_SPLIT = 6
#: The rows for a quantile, whose density comes from effects that move in steps from one row to the next.
FEW_ROWS_TO_RANK = 300
#: From this inflation of a variance, float64 residuals keep too few digits for ties, scales and checks.
SWAMPED = 1e10


def posed_with_levels(task: Task) -> Problem:
    """The task's problem, in which terms that are categories with many levels are eliminated."""
    formula, source = task.inputs.formula, task.inputs.source
    lone = [] if formula is None or (source.size or np.inf) <= MANY_LEVELS else _lone_categories(task)
    if not lone or not _may_eliminate(task):
        return task.pose(formula)
    eliminated = partial(_eliminated, task, lone, MANY_LEVELS)
    columns = (source.preview().columns[factor.variables[0].value] for factor in lone)
    # Counting the levels takes a sweep. Unless a few rows show many, it waits for the columns to show them.
    if any(np.unique(getattr(x, "codes", x)).size > _MANY_SHOWN for x in columns):
        return eliminated() or task.pose(formula)
    try:
        problem = task.pose(formula)
    except FormulaError as error:
        if error.code in ("identifier_column", "too_many_columns") and (found := eliminated()):
            return found
        raise
    return (problem.rows.width > MANY_LEVELS and eliminated()) or problem


def unswamped(task: Task, problem: Problem, factor: GramFactorisation | None = None) -> Problem:
    """With the categories eliminated, if their columns all but determine another one; else as it is.

    One shift serves all the rows of a column, so a level that lies far from it loses its digits.
    Elimination gives each level a shift of its own.
    """
    rows, design = problem.rows, problem.rows.basis.design
    if design.absorbed or not design.indicators or problem.regularised or not _may_eliminate(task):
        return problem
    if factor is None:
        factor = factorise(rows)
        rows.known_gram = factor.gram
    # A combination that vanishes exactly has nothing to gain.
    if (inflation := factor.inflation()) < SWAMPED and not (factor.leftover > EPS * factor.norms).any():
        return problem
    lone, better = _lone_categories(task), False
    with suppress(PhifitError), unwarned():
        if lone and (trial := _eliminated(task, lone, 1)):
            own = factorise(trial.rows)
            gained = own.rank + trial.rows.basis.design.absorbed - factor.rank
            better = gained > 0 or (gained == 0 and own.inflation() * SWAMPED**0.5 < inflation)
    return (better and _eliminated(task, lone, 1)) or problem


def has_small_levels(task: Task, problem: Problem) -> bool:
    """Whether the problem has columns for a category that should have the errors of an eliminated one."""
    rows, own = problem.rows, str(task.se).upper() in ("AUTO", "CR1")
    wide = rows.width > _some(problem) and rows.basis.design.linear and not problem.regularised
    if problem.loss.quadratic or not (wide and own and _may_eliminate(task)):
        return False
    lone, design = {factor.node.label for factor in _lone_categories(task)}, rows.basis.design
    levels = max(
        (term.stop - term.start + design.intercept for term in design.terms if term.name in lone), default=0
    )
    few = FEW_ROWS_TO_RANK if problem.loss.degree == 1 and not problem.loss.has_scale else FEW_ROWS
    return levels > _some(problem) and rows.totals.size < few * levels


def small_level_errors(task: Task, problem: Problem, estimate: Estimate) -> Covariance | None:
    """Those errors, if the problem `has_small_levels` and there are any."""
    if estimate.factor is None or not has_small_levels(task, problem):
        return None
    from phifit.inference.errors.covariance import covariance
    from phifit.inference.errors.listed import on_columns

    with suppress(PhifitError), unwarned():
        if posed := _eliminated(task._replace(loss=problem.loss), _lone_categories(task), _some(problem)):
            posed = posed.with_effects(found := solve(posed))
            return on_columns(posed, found, covariance(posed, found, task.se), problem.rows, estimate.factor)
    return None


def _some(problem: Problem) -> int:
    return SOME_LEVELS if problem.loss.convex else SOME_LEVELS_TO_SPLIT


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


def _eliminated(task: Task, lone: list["Factor"], many: int) -> Problem | None:
    from phifit.absorbed.design import absorbed_in
    from phifit.absorbed.listed import listed_rows
    from phifit.bases.arguments import MAX_COLUMNS
    from phifit.solvers.levels.solve import FURTHER_LEVELS, further_levels

    formula, inputs = task.inputs.formula, task.inputs
    assert formula is not None
    rows = listed_rows(formula, inputs.source, inputs.weighting, lone, many)
    if rows is None:
        return None
    design, weighting = absorbed_in(rows.basis.design), inputs.weighting
    # Only columns give the levels such errors, or take so many further levels under another loss.
    hard = str(task.se).upper() == "HAC" or weighting.second_cluster or (weighting.cluster and not rows.width)
    hard = hard or (not task.loss.quadratic and further_levels(design) > FURTHER_LEVELS)
    columns = hard and design.levels_of.size + rows.width <= MAX_COLUMNS
    return None if columns else Problem.posed(rows, task.loss, seed=task.seed)
