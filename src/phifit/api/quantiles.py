"""`phifit.fit_quantiles`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from phifit.api.fit import by_own_method, finished, with_weights
from phifit.api.many_levels import has_small_levels, posed_with_levels, unswamped
from phifit.api.task import Options, Task, prepare
from phifit.errors import OptionError, bad_option
from phifit.inference.errors.covariance import covariance, method_named
from phifit.interrupts import interruptible
from phifit.losses.quantile import Quantile
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.results.fit import Fit, Training
from phifit.results.notes import problem_notes
from phifit.results.quantiles import Quantiles
from phifit.solvers.choose import solve
from phifit.solvers.extreme_weights import check_resolved
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.solve import solve_levels

MAX_LEVELS = 10_000


def fit_quantiles(
    model: Any,
    data: Any = None,
    levels: Iterable[float] | float = (0.1, 0.5, 0.9),
    *,
    start: Mapping[str, float] | None = None,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    where: Any = None,
    se: str | None = "auto",
    cluster: Any = None,
    time: Any = None,
    lags: int | None = None,
    rearrange: bool = True,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Quantiles:
    """Fit several quantiles of y, as `fit_quantiles(formula, data, levels)` or `fit_quantiles(X, y, levels)`.

    Each level τ minimises Σ w·r·(τ − [r < 0]) exactly. The result lists the levels in ascending order:
    `coef` is levels × terms and `predict` is rows × levels. The other options are those of `fit`.

    Args:
        levels: Different numbers strictly between 0 and 1.
        rearrange: Whether each row's predictions are sorted, so that quantiles never cross.

    Examples:
        >>> data = {"x": [0, 0, 0, 1, 1, 1], "y": [1, 2, 3, 10, 20, 30]}
        >>> fit_quantiles("y ~ x", data, [0.25, 0.75], se=None).predict({"x": [0, 1]})
        array([[ 1.,  3.],
               [10., 30.]])
    """
    losses = _losses(levels)
    if rearrange not in (True, False):
        raise bad_option("rearrange", rearrange, "True or False")
    middle = min(losses, key=lambda loss: abs(loss.tau - 0.5))
    options = Options.among(locals())
    task = prepare(model, data, options, [middle])
    with task.working():
        return _fit_levels(with_weights(task), losses, bool(rearrange))


def _losses(levels: Any) -> list[Quantile]:
    if isinstance(levels, str):
        raise OptionError(
            "bad_option", f'levels is the text "{levels}". Give numbers, such as [0.1, 0.5, 0.9].'
        )
    given = list(levels) if isinstance(levels, Iterable) else [levels]
    if not 0 < len(given) <= MAX_LEVELS:
        raise OptionError(
            "bad_option",
            f"There are {len(given):,} levels. Give from 1 to {MAX_LEVELS:,}, such as [0.1, 0.5, 0.9].",
        )
    losses = sorted(map(Quantile, given), key=lambda loss: loss.tau)
    for low, high in pairwise(losses):
        if low == high:
            raise OptionError("bad_option", f"The level {low.tau} is given twice. Give each once.")
    return losses


def _fit_levels(task: Task, losses: list[Quantile], rearrange: bool) -> Quantiles:
    """What the levels share is done once: the choice of sizes, the sweeps, and any warning."""
    formula, selection = task.inputs.formula, None
    if fits := by_own_method(task, losses):
        return Quantiles.of(fits, rearrange)
    if task.chooses:
        from phifit.tuning.auto import select

        formula, posed, _, selection = select(formula, task.pose)
    else:
        posed = unswamped(task, posed_with_levels(task))
    rows, problems = posed.rows, [replace(posed, loss=loss) for loss in losses]
    if rows.basis.design.absorbed or has_small_levels(task, posed):
        # Each level has effects of its own, so only the absorption is shared.
        return Quantiles.of([finished(task, formula, one, solve(one)) for one in problems], rearrange)
    if posed.regularised:  # by a basis
        estimates = list(map(solve, problems))
    else:
        estimates = solve_levels(rows, factorise(rows), [loss.tau for loss in losses], task.seed)
    check_resolved(rows, estimates[0].factor)
    estimates = [one.after(task.inputs.source.sweeps) for one in estimates]
    notes = problem_notes(posed, estimates[0]) + (selection.notes if selection else ())
    errors = _errors(problems, estimates, task.se)
    fits = [
        Fit.of(Training(problem, estimate), error, formula, selection, notes)
        for problem, estimate, error in zip(problems, estimates, errors, strict=True)
    ]
    fits[0].keep_range()
    result = Quantiles.of(fits, rearrange)
    rows.release()
    return result


def _errors(problems: list[Problem], estimates: list[Estimate], se: str | None) -> list[Covariance | None]:
    if se is None or se.lower() == "bootstrap" or problems[0].regularised:
        return [
            covariance(problem, estimate, se) for problem, estimate in zip(problems, estimates, strict=True)
        ]
    from phifit.inference.errors.quantile import level_errors
    from phifit.inference.errors.sandwich import are_dependent, checked_by_design

    rows, factor, levels = problems[0].rows, estimates[0].factor, [one.loss.level for one in problems]
    method, seed = method_named(se, problems[0].loss), problems[0].seed
    errors = interruptible(rows.width, lambda: level_errors(rows, levels, estimates, method, seed))
    return [*(checked_by_design(errors, rows, factor) if factor and are_dependent(rows, method) else errors)]
