"""`phifit.fit`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import TYPE_CHECKING, Any

from phifit.api.inputs import Inputs, has_auto, open_inputs
from phifit.data.threads import single_threaded_blas
from phifit.errors import OptionError
from phifit.inference.covariance import check_se, covariance
from phifit.losses.registry import as_loss
from phifit.objective.problem import Loss, Problem
from phifit.progress import showing
from phifit.results.fit import Fit
from phifit.solvers.choose import check_supported, solve

if TYPE_CHECKING:
    from phifit.objective.penalties import Penalty

SMALL_CELLS = 10_000
#: Least squares seldom sweeps twice, so from this many rows fresh memory for kept blocks is time lost.
ONE_PASS_ROWS = 200_000


def fit(
    model: Any,
    data: Any = None,
    *,
    loss: str | Loss = "l2",
    penalty: "Penalty | None" = None,
    constraints: str | Sequence[str] | None = None,
    weights: Any = None,
    counts: Any = None,
    solver: Any = "auto",
    se: str | None = "auto",
    cluster: Any = None,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit y ≈ Φ(x)·θ, as `fit(formula, data)` or `fit(X, y)`.

    Args:
        model: A formula such as `"y ~ poly(x, 2) + region"`; or X, as rows × columns or one column.
        data: For a formula, a frame, a dict of columns or a path; for X, the response y.
        loss: `"l2"`, `"l1"`, `"q0.9"`, `"linf"`, `"huber"` or `"mm"`; or `Quantile`, `Huber` or `MM`.
        penalty: `Ridge`, `Lasso` or `ElasticNet`.
        constraints: Linear, on coefficient names: `["x >= 0", "a + b == 1"]`.
        weights: Inverse variances; for L1 and quantiles, multipliers of each row's loss. A column
            name or an array. A zero removes the row.
        counts: How many times each row occurs. May be fractional.
        solver: `"auto"`, `"gd"`, `GradientDescent(...)` or `"cvxpy"`.
        se: `"auto"`, `None` to skip standard errors, or a method's name.
        cluster: A column whose groups have errors that may be correlated.
        intercept: For X and y only; True unless given. A formula says `- 1` instead.
        seed: For samples, folds and the bootstrap. The same seed repeats the same result.
        threads: How many to use; by default, all cores. The result does not depend on it.
        progress: Whether long work shows a bar; by default it does in a terminal or notebook.

    Examples:
        >>> line = fit("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
        >>> line.names, line.coef
        (('Intercept', 'x'), array([1., 2.]))
    """
    goal = as_loss(loss)
    rules = as_rules(constraints)
    check_seed(seed)
    check_supported(goal, penalty, rules, solver)
    choosing = cluster is not None and isinstance(model, str) and has_auto(model)
    check_se(se, goal, penalty, clustered=cluster is not None, choosing=choosing)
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
    with working(inputs, progress):
        return fit_inputs(
            inputs, se, loss=goal, penalty=penalty, constraints=rules, solver=solver, seed=int(seed)
        )


def as_rules(constraints: str | Sequence[str] | None) -> tuple[str, ...]:
    if constraints is None:
        return ()
    return (constraints,) if isinstance(constraints, str) else tuple(constraints)


def check_seed(seed: Any) -> None:
    if type(seed) is not int and not isinstance(seed, Integral):
        raise OptionError(f"seed is {seed!r}. Give a whole number.")


def working(inputs: Inputs, progress: bool | None) -> AbstractContextManager[None]:
    """The context in which the inputs are fitted. A small fit skips it, to save a fifth of its time."""
    if progress not in (None, True, False):
        raise OptionError(f"progress is {progress!r}. Give True or False, or leave it out.")
    size, width = inputs.source.size, len(inputs.matrix.names if inputs.matrix else inputs.source.types)
    small = size is not None and size * width <= SMALL_CELLS
    return nullcontext() if small and not progress else _at_length(progress)


@contextmanager
def _at_length(progress: bool | None) -> Iterator[None]:
    with single_threaded_blas(), showing(progress):
        yield


def fit_inputs(inputs: Inputs, se: str | None, **goal: Any) -> Fit:
    """Fit opened inputs, with options that have been checked. `goal` holds the fields of `Problem`."""
    penalty, formula, selection = goal.get("penalty"), inputs.formula, None
    plain = goal["loss"].family == "l2" and penalty is None and not goal.get("constraints")
    if inputs.responses > 1 and not (plain and goal.get("solver", "auto") == "auto"):
        raise OptionError(
            f"y has {inputs.responses} columns, which only plain least squares fits at once. "
            "Fit them one by one."
        )

    def pose(chosen: Any) -> Problem:
        posed, free = inputs._replace(formula=chosen), penalty is None or not penalty.strength
        if penalty is not None and chosen is not None and 0 in dict(penalty.factors).values():
            from phifit.solvers.penalty_scope import ignores_centring

            if ignores_centring(problem := Problem(posed.rows(), **goal)):
                return problem
        return Problem(posed.rows(centre_products=free), **goal)

    if (formula is not None and formula.autos) or (penalty is not None and penalty.strength == "auto"):
        from phifit.tuning.auto import select

        formula, problem, estimate, selection = select(formula, pose)
    else:
        problem = pose(formula)
        if plain and se in ("auto", None) and (inputs.source.size or 0) > ONE_PASS_ROWS:
            problem.rows.release()
        estimate = solve(problem)
    estimate = estimate.after(inputs.source.sweeps)
    errors = covariance(problem, estimate, se)
    problem.rows.release()
    return Fit.of(problem, estimate, errors, None if formula is None else str(formula), selection)
