"""From an equation's problem to its optimum, linearised there so that the code of formulas serves it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.design.restrictions import Constraint
from phifit.errors import DataError, OptionError, SolverError
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.linalg.factorisation import REDUNDANT_ROUNDINGS, GramFactorisation, cholesky
from phifit.nonlinear.dates import moment_notes
from phifit.nonlinear.design import EquationDesign
from phifit.nonlinear.doses import check_doses
from phifit.nonlinear.evaluating.descent import normal_equations
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.finishing.all_rows import design_of, finished, held_goal, rows_at
from phifit.nonlinear.finishing.optimum import Reached, global_optimum, is_too_wide, local_optimum
from phifit.nonlinear.finishing.outcome import outcome_notes, unbounded_note
from phifit.nonlinear.finishing.profile import Tracer, is_affordable
from phifit.nonlinear.finishing.rivals import unbounded_parameters, without_swing
from phifit.nonlinear.judging.verdict import WEAK, is_resolved
from phifit.nonlinear.searching.search import search
from phifit.notes import Note, Option
from phifit.objective.estimate import Doubts, Estimate, SEstimate, Solution
from phifit.objective.problem import Problem
from phifit.objective.region import Region, everywhere
from phifit.rows.block import Block
from phifit.rows.centring import RESPONSE_RANGE
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.plain import factorise
from phifit.warning import warn

#: Roundings that a derivative is charged with where parameters are open, so that what trades is redundant.
_COARSENESS = WEAK / (2 * REDUNDANT_ROUNDINGS * EPS)
#: Every summary looks for outliers, so that search is shorter than a robust fit's.
_FLAGGING_SUBSETS = 12


def solve_equation(problem: Problem) -> tuple[Problem, Estimate]:
    """The problem linearised at its optimum, and the solution of that, which is a step of next to nothing."""
    design, loss = design_of(problem), problem.loss
    goal = held_goal(problem, region_of(problem.constraints, design), design.hints())
    check_doses(design, goal.sample, problem.rows)
    if not RESPONSE_RANGE[0] ** 2 < goal.y_squares < RESPONSE_RANGE[1] ** 2:
        _check_range(goal, design)
    reached, swings = _optimum(problem, goal)
    if not (reached.verdict.is_regular or is_resolved(goal, reached.theta)):
        reached, swings = _optimum(problem, goal := goal.wary())
    if whole := goal.size == problem.rows.totals.size and not is_too_wide(goal, loss):
        linear, estimate = _linearised(problem, design, goal, reached)
        unbounded = unbounded_parameters(goal, loss, reached)
    else:
        linear, reached = finished(problem, design, goal, reached)
        estimate, unbounded = reached.estimate, ()
    notes, trace, verdict = outcome_notes(goal, loss, reached, design.names), None, reached.verdict
    if undetermined := tuple(verdict.undetermined.nonzero()[0].tolist()):
        warn(notes[0])
    # Parameters that merely trade leave the others' errors right. Those at a limit give only the limit's.
    running = bool(undetermined) and notes[0].code == "no_finite_optimum" and not goal.region.limits.size
    if (
        (running or not undetermined)
        and loss.quadratic
        and whole
        and estimate.objective
        and is_affordable(goal)
    ):
        # Profiles are traced later, from a copy, since the caller's arrays may change.
        own, df = goal.take(np.arange(goal.size)), goal.n - goal.region.freedom()
        trace = Tracer(own, reached.theta, estimate.objective, df, undetermined)
    notes += swings + moment_notes(design, goal.sample, reached.theta, verdict.undetermined)
    if not (notes or unbounded):
        return linear, replace(estimate, trace=trace)
    notes += (unbounded_note(tuple(design.names[j] for j in unbounded)),) if unbounded else ()
    solution = replace(estimate.solution, unique=False) if undetermined else estimate.solution
    doubts = Doubts(undetermined, verdict.edge, unbounded)
    return linear, replace(
        estimate, solution=solution, notes=estimate.notes + notes, doubts=doubts, trace=trace
    )


def _optimum(problem: Problem, goal: Goal) -> tuple[Reached, tuple[Note, ...]]:
    if (reached := global_optimum(goal, problem.loss)) is None:
        _refuse_domain(problem.rows, design_of(problem))
    return without_swing(goal, problem.loss, reached)


def _check_range(goal: Goal, design: EquationDesign) -> None:
    if (size := float(np.abs(goal.sample.y).max())) and not RESPONSE_RANGE[0] < size < RESPONSE_RANGE[1]:
        fact = f'"{design.response_name}" reaches {size:.0e}, and its squares would not fit in a float64.'
        raise DataError("out_of_range", f"{fact} Express it in other units.", column=design.response_name)


def _refuse_domain(rows: Rows, design: EquationDesign) -> NoReturn:
    """Name the row, if some part of the equation is undefined there whatever the parameters."""
    parts = [node for node in design.program.pooled.walk() if node.args and not node.parameters()]
    rows.sweep(partial(_evaluate, parts))
    raise DataError(
        "outside_domain",
        "No parameters were found at which the equation has a finite value in every row. Look for an input "
        "outside its domain, as in the logarithm of 0, or give a ",
        Option("start", text="start"),
        ".",
    )


def _evaluate(parts: list[Node], block: Block) -> None:
    for part in parts:
        evaluate(part, block.chunk)


def refit(problem: Problem, estimate: Estimate) -> Estimate:
    """The nearest optimum of a linearised problem whose rows were reweighted, as a step in its basis."""
    design, basis = design_of(problem), problem.rows.basis
    theta = basis.user_coef(estimate.coef)
    # As a hint, θ keeps the refit in the same form.
    goal = held_goal(problem, region_of(problem.constraints, design), theta)
    reached = local_optimum(goal, problem.loss, theta)
    if reached.verdict.undetermined.any():
        raise SolverError("not_optimal", "The refit leaves a parameter undetermined.")
    return replace(reached.estimate, coef=estimate.coef + (reached.theta - theta) / basis.scale)


def resistant_fit(problem: Problem, efficiency: float) -> tuple[Rows, Estimate | None]:
    """The equation's MM fit, if it has rows to spare; and the rows linearised there, to judge outliers by."""
    from phifit.compiled.rho import BISQUARE, Rho, bisquare_constant
    from phifit.nonlinear.finishing.robust import exact_rows, m_estimate, s_estimates

    design, rows = design_of(problem), problem.rows
    assert design.origin is not None
    goal = held_goal(problem, region_of(problem.constraints, design), None)
    if not problem.loss.weights_are_precisions:
        goal = replace(goal, sample=replace(goal.sample, weights=goal.counts))
    found = s_estimates(goal, [design.origin], _FLAGGING_SUBSETS) if goal.n > design.origin.size + 1 else []
    if not found:
        return rows.holding(), None
    rho = Rho(BISQUARE, bisquare_constant(efficiency))
    theta, scale, rounds, move = m_estimate(goal, found[0], lambda u: rho.terms(u)[3])
    exact = None if scale else exact_rows(goal, theta)
    estimate = Estimate(np.zeros(theta.size), np.nan, scale, Solution("MM", rounds, move), None, exact=exact)
    return rows_at(rows, design, goal, theta), estimate


def distance_to(problem: Problem, fitted: Callable[[Block], Floats]) -> float:
    """The least Σ w·(fitted − f(θ))² on the rows that are held. An F test of two fits needs it to be 0."""
    design = design_of(problem)
    goal = held_goal(problem, everywhere(design.program.size), design.origin, fitted)
    found = search(goal.program, goal.sample, hints=goal.hints, seed=goal.seed, threads=goal.threads)
    return found[0].objective if found else np.inf


def region_of(constraints: tuple[Constraint, ...], design: EquationDesign) -> Region:
    """A curve's mirror image would evade a constraint on its `top` or its `width`, so it is kept upright."""
    size, upright = len(design.names), list[Constraint]()
    if not constraints:
        return everywhere(size)
    from phifit.solvers.regularise import feasible_region

    named = {j for one in constraints for j in one.multipliers}
    spans = {term.name: np.arange(term.start, term.stop) for term in design.terms}
    for curve in design.curves:
        own = {role: spans[node.value] for role, node in curve.parameters if node.kind == "parameter"}
        if own.keys() >= {"top", "bottom", "hill"} and named.isdisjoint(own["hill"]):
            count = max(own["top"].size, own["bottom"].size)
            pairs = np.column_stack([np.resize(own[end], count) for end in ("top", "bottom")]).tolist()
            upright += [Constraint("", {a: -1.0, b: 1.0}, 0.0, False) for a, b in pairs if named & {a, b}]
        sizes = ["width", "period", *["amplitude"] * ("phase" in own and named.isdisjoint(own["phase"]))]
        if any(named.intersection(own.get(role, ())) for role in (*sizes, "amplitude")):
            upright += [
                Constraint("", {int(j): -1.0}, 0.0, False) for role in sizes for j in own.get(role, ())
            ]
    if upright:
        with suppress(OptionError):
            return feasible_region((*constraints, *upright), size)
    return feasible_region(constraints, size)


def _linearised(
    problem: Problem, design: EquationDesign, goal: Goal, reached: Reached
) -> tuple[Problem, Estimate]:
    theta, verdict, estimate = reached[:3]
    rows = problem.rows.at(design.at(theta))
    if verdict.gram is None or (factor := cholesky(verdict.gram, rows.basis)) is None:
        rows = rows_at(rows, design, goal, theta)
        rows.basis.coarseness = np.full(theta.size, _COARSENESS) if verdict.undetermined.any() else None
        factor = factorise(rows)
    if problem.constraints and verdict.is_regular:
        # What only a constraint tells apart is determined all the same.
        factor = replace(factor, kept=np.ones(theta.size, bool), null=factor.null[:, :0])
    if problem.loss.quadratic:
        factor.coef, factor.coef_low, factor.rss = estimate.coef[None], None, np.array([estimate.objective])
    first = None
    if reached.resistant is not None:
        first = SEstimate(_step_to(goal, theta, reached.resistant, factor, rows), factor)
    linear = Problem(rows, problem.loss, None, problem.constraints, problem.solver, problem.seed)
    return linear, replace(estimate, factor=factor, s_estimate=first)


def _step_to(goal: Goal, theta: Floats, other: Floats, factor: GramFactorisation, rows: Rows) -> Floats:
    """The working coefficients that come nearest to another curve, in whatever form that is written."""
    sample = replace(goal.sample, y=goal.values(other))
    gradient = normal_equations(goal.program, sample, theta)[-1, :-1] * rows.basis.scale
    return factor.whiten @ (gradient @ factor.whiten)
