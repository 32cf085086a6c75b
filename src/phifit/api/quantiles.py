"""`phifit.fit_quantiles`."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from phifit.api.fit import check_seed, working
from phifit.api.inputs import Inputs, open_inputs
from phifit.errors import OptionError
from phifit.inference.covariance import check_se, covariance
from phifit.interrupts import interruptible
from phifit.losses.quantile import Quantile
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.results.quantiles import Quantiles
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.solve import solve_levels

MAX_LEVELS = 10_000


def fit_quantiles(
    model: Any,
    data: Any = None,
    levels: Iterable[float] | float = (0.1, 0.5, 0.9),
    *,
    weights: Any = None,
    counts: Any = None,
    se: str | None = "auto",
    cluster: Any = None,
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
    check_seed(seed)
    if rearrange not in (True, False):
        raise OptionError(f"rearrange is {rearrange!r}. Give True or False.")
    inputs = open_inputs(
        model,
        data,
        intercept=intercept,
        threads=threads,
        progress=progress,
        weights=weights,
        counts=counts,
        cluster=cluster,
    )
    choosing = bool(inputs.formula and inputs.formula.autos)
    check_se(se, losses[0], None, clustered=cluster is not None, choosing=choosing)
    if inputs.responses > 1:
        raise OptionError(f"y has {inputs.responses} columns, but quantiles are of one. Fit them one by one.")
    with working(inputs, progress):
        return _fit_levels(inputs, losses, se, int(seed), bool(rearrange))


def _losses(levels: Any) -> list[Quantile]:
    if isinstance(levels, str):
        raise OptionError(f'levels is the text "{levels}". Give numbers, such as [0.1, 0.5, 0.9].')
    given = list(levels) if isinstance(levels, Iterable) else [levels]
    if not 0 < len(given) <= MAX_LEVELS:
        raise OptionError(
            f"There are {len(given):,} levels. Give from 1 to {MAX_LEVELS:,}, such as [0.1, 0.5, 0.9]."
        )
    losses = sorted(map(Quantile, given), key=lambda loss: loss.tau)
    for low, high in pairwise(losses):
        if low == high:
            raise OptionError(f"The level {low.tau} is given twice. Give each once.")
    return losses


def _fit_levels(
    inputs: Inputs, losses: list[Quantile], se: str | None, seed: int, rearrange: bool
) -> Quantiles:
    formula, selection = inputs.formula, None
    if formula is not None and formula.autos:
        from phifit.tuning.auto import select

        middle = min(losses, key=lambda loss: abs(loss.tau - 0.5))
        formula, chosen, _, selection = select(
            formula, lambda sized: Problem(inputs._replace(formula=sized).rows(), middle, seed=seed)
        )
    rows = inputs.rows() if selection is None else chosen.rows
    problems = [Problem(rows, loss, seed=seed) for loss in losses]
    estimates = solve_levels(rows, factorise(rows), [loss.tau for loss in losses], seed)
    estimates = [one.after(inputs.source.sweeps) for one in estimates]
    errors = _errors(problems, estimates, [loss.tau for loss in losses], se)
    result = Quantiles.of(
        problems, estimates, errors, None if formula is None else str(formula), selection, rearrange
    )
    rows.release()
    return result


def _errors(
    problems: list[Problem], estimates: list[Estimate], levels: list[float], se: str | None
) -> list[Covariance | None]:
    if se is None or se.lower() == "bootstrap":
        return [
            covariance(problem, estimate, se) for problem, estimate in zip(problems, estimates, strict=True)
        ]
    from phifit.inference.quantile_errors import level_errors
    from phifit.inference.sandwich import checked_by_design

    rows, factor = problems[0].rows, estimates[0].factor
    errors = interruptible(
        rows.width, lambda: level_errors(rows, levels, estimates, se.lower(), problems[0].seed)
    )
    return [*(checked_by_design(errors, rows, factor) if factor and rows.weighting.cluster else errors)]
