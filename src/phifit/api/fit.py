"""`phifit.fit`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from phifit.api.absorbed import absorbed_fit
from phifit.api.many_levels import posed_with_levels, small_level_errors, unswamped
from phifit.api.task import Options, Task, prepare
from phifit.inference.errors.covariance import covariance
from phifit.objective.estimate import Estimate
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.results.fit import Fit, Training
from phifit.results.notes import problem_notes
from phifit.solvers.choose import solve
from phifit.solvers.extreme_weights import check_resolved

if TYPE_CHECKING:
    from phifit.formula.parse import Formula
    from phifit.tuning.record import Selection

#: Least squares seldom sweeps twice, so from this many rows fresh memory for kept blocks is time lost.
ONE_PASS_ROWS = 200_000


def fit(
    model: Any,
    data: Any = None,
    *,
    loss: str | Loss = "l2",
    penalty: Penalty | None = None,
    constraints: str | Sequence[str] | None = None,
    start: Mapping[str, float] | None = None,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    where: Any = None,
    solver: str | GradientDescent = "auto",
    se: str | None = "auto",
    cluster: Any = None,
    time: Any = None,
    lags: int | None = None,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit y ≈ f(x; θ), as `fit(formula, data)`, `fit(equation, data)` or `fit(X, y)`.

    Args:
        model: A formula such as `"y ~ poly(x, 2) + region"`; an equation such as `"y = a*exp(-b*x)"`; or X,
            as rows × columns or one column.
        data: For a formula, a frame, a dict of columns or a path; for X, the response y.
        loss: `"l2"`, `"l1"`, `"l1.5"`, `"linf"`, `"q0.9"`, `"e0.9"`, `"huber"` or `"mm"`; or `Lp`,
            `Quantile`, `Expectile`, `Huber` or `MM`.
        penalty: `Ridge`, `Lasso` or `ElasticNet`.
        constraints: Linear, on coefficient names: `["x >= 0", "a + b == 1"]`.
        start: For an equation, a hint at some or all of the parameters: `{"centre1": 52}`. None is needed.
        weights: Inverse variances; for L1 and quantiles, multipliers of each row's loss. An array, a
            column, arithmetic such as `"1/x**2"` or `"1/fitted**2"`, or `"auto"` to estimate the spread as a
            function of the fitted value. A zero removes the row.
        sigma: Known standard deviations, in the place of `weights`: a number, an array, a column or
            arithmetic. The errors then rest on them, and not on the residuals.
        counts: How many times each row occurs. May be fractional.
        where: The rows to fit: a condition such as `"run == 1 and line != 24"`, or True or False for each.
        solver: `"auto"`, `"gd"`, `GradientDescent(...)` or `"cvxpy"`.
        se: `"auto"`, `None` to skip standard errors, or a method's name.
        cluster: A column whose groups have errors that may be correlated; or a list of two.
        time: For `se="HAC"`, the column that orders the rows. By default the model's date input, else none.
        lags: For `se="HAC"`, how many neighbours may be correlated. By default, chosen from the data.
        intercept: For X and y only; True unless given. A formula says `- 1` instead.
        seed: For samples, folds and the bootstrap. The same seed repeats the same result.
        threads: How many to use; by default, all cores. The result does not depend on it.
        progress: Whether long work shows a bar; by default it does in a terminal or notebook.

    Examples:
        >>> line = fit("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
        >>> line.names, line.coef
        (('Intercept', 'x'), array([1., 2.]))
    """
    options = Options.among(locals())
    task = prepare(model, data, options, [loss], several=True)
    with task.working():
        return fit_task(task)


def with_weights(task: Task) -> Task:
    """The task with the weights that its rule gives, if it has one."""
    if not task.unweighed:
        return task
    from phifit.api.weights import Round, weighed

    return weighed(task, lambda task: Round.of(fit_task(task)))


def fit_task(task: Task, solve: Callable[[Problem], Estimate] = solve) -> Fit:
    """Make the automatic choices, solve, and measure the uncertainty."""
    formula = task.inputs.formula
    if task.unweighed and formula and formula.autos and not formula.smooths and (fit := _at_held_sizes(task)):
        return fit
    task = with_weights(task)
    if fits := by_own_method(task, [task.loss]):
        return fits[0]
    if task.chooses:
        from phifit.tuning.auto import select

        return finished(task, *select(task.inputs.formula, task.pose))
    problem = posed_with_levels(task)
    if (task.inputs.source.size or 0) > ONE_PASS_ROWS and task.is_plain and task.se in ("auto", None):
        problem.rows.release()
    # Least squares finds the factor on its way. Other solvers may not survive the columns that it warns of.
    estimate = solve(problem) if problem.loss.quadratic else None
    posed = unswamped(task, problem, estimate.factor if estimate else None)
    return finished(
        task, task.inputs.formula, posed, estimate if estimate and posed is problem else solve(posed)
    )


def _at_held_sizes(task: Task) -> Fit | None:
    """The fit under a weight rule whose rounds keep the sizes once two in a row choose alike.

    None if the settled weights choose other sizes after all, so that every round must choose.
    """
    from phifit.api.weights import Round, weighed
    from phifit.tuning.auto import select

    chosen: list[Formula | None] = []

    def is_held() -> bool:
        return len(chosen) > 1 and chosen[-1] == chosen[-2]

    def fit_round(task: Task) -> Round:
        if is_held():
            return Round.of(fit_task(task.having(formula=chosen[-1])))
        found = select(task.inputs.formula, task.pose)
        chosen.append(found[0])
        return Round.of(finished(task, *found))

    fit = fit_task(weighed(task, fit_round))
    return None if is_held() and fit.formula != str(chosen[-1]) else fit


def by_own_method(task: Task, losses: Sequence[Loss]) -> list[Fit] | None:
    """A fit for each loss, if the model must search for the problem that the loss then solves."""
    if (formula := task.inputs.formula) is None:
        return None
    if formula.smooths:
        from phifit.api.smooths import fit_smooths

        return fit_smooths(task, formula, losses)
    if formula.linear:
        return None
    from phifit.nonlinear.solve import solve_equation

    return [finished(task, formula, *solve_equation(task._replace(loss=x).pose(formula))) for x in losses]


def finished(
    task: Task,
    formula: "Formula | None",
    problem: Problem,
    estimate: Estimate,
    selection: "Selection | None" = None,
) -> Fit:
    """The result of a solved problem, with its uncertainty."""
    problem = problem.with_effects(estimate)
    check_resolved(problem.rows, estimate.factor)
    estimate = estimate.after(task.inputs.source.sweeps)
    if problem.rows.basis.design.absorbed:
        return absorbed_fit(formula, problem, estimate, task.se, selection)
    errors = small_level_errors(task, problem, estimate) or covariance(problem, estimate, task.se)
    problem.rows.release()
    result = Fit.of(Training(problem, estimate), errors, formula, selection, problem_notes(problem, estimate))
    result.keep_range()
    return result
