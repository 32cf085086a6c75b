"""`phifit.fit_kernel`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import sqrt
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from phifit.api.inputs import Inputs
from phifit.api.task import Options, Task, prepare
from phifit.arrays import Floats
from phifit.bases.kernel import Kernel, common_bandwidth, kernel_name
from phifit.data.threads import single_threaded_blas
from phifit.errors import DataError, OptionError, bad_option, quoted
from phifit.inference.kernel.held_out import held_out
from phifit.inference.ranges import input_ranges
from phifit.linalg.moments import Moments
from phifit.losses.registry import as_loss
from phifit.models.kernel import KernelModel
from phifit.notes import Note, Option
from phifit.objective.problem import Loss
from phifit.results.kernel import KernelFit
from phifit.results.kernel.training import KernelTraining
from phifit.results.notes import row_notes
from phifit.results.weights import kept_rule
from phifit.rows.rows import Rows
from phifit.solvers.kernel.inputs import Scaling
from phifit.solvers.kernel.problem import KernelProblem
from phifit.solvers.kernel.solve import held_points, solve_kernel

#: Settings are squared and multiplied by sums of weights, and must stay within float64.
SETTING_RANGE = 1e-100, 1e100


def fit_kernel(
    model: Any,
    data: Any = None,
    *,
    kernel: str = "auto",
    loss: str | Loss = "l2",
    bandwidth: float | str | Sequence[float] | Mapping[str, float] = "auto",
    strength: float | str = "auto",
    standardize: bool = True,
    intercept: bool | None = None,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    where: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> KernelFit:
    """Kernel regression, as `fit_kernel(formula, data)` or `fit_kernel(X, y)`.

    Minimises the mean loss plus strength·‖f‖² / 2, over the intercept b and the functions f that the kernel
    spans. Least squares has the mean loss Σ w·(y − b − f(x))² / (2 Σ w), and the system K + n·strength·I.

    Args:
        model: A formula, whose columns are the kernel's inputs; or X, as rows × columns or one column.
        data: For a formula, a frame, a dict of columns or a path; for X, the response y.
        kernel: `"auto"`, which chooses the kernel and a bandwidth for each input, but is `"rbf"` where a
            `bandwidth` is given. Or `"rbf"`, which is exp(−d² / (2·bandwidth²)); `"matern"` (ν = 1.5),
            `"matern0.5"` or `"matern2.5"`; `"laplacian"`; `"polynomial"` (cubic), `"polynomial2"` and so on;
            `"linear"`.
        loss: As for `fit`, but for `"mm"`, which is not convex.
        bandwidth: The kernel's unit of length; one for each input, in order or by name; or `"auto"`.
        strength: Of the penalty, or `"auto"`.
        standardize: Whether each input is measured in its standard deviations from its mean.
        intercept: For X and y only; True unless given. A formula says `- 1` instead.
        weights: Inverse variances, in any of the forms that `fit` takes. A zero removes the row.
        sigma: Standard deviations, in the place of `weights`.
        counts: How many times each row occurs. May be fractional.
        where: The rows to fit: a condition such as `"run == 1 and line != 24"`, or True or False for each.
        seed: For samples and pivots. The same seed repeats the same result.
        threads: How many to use; by default, all cores. The result does not depend on it.
        progress: Whether long work shows a bar; by default it does in a terminal or notebook.

    Examples:
        >>> x = [0, 1, 2, 3, 4]
        >>> wave = fit_kernel(x, [0, 1, 0, -1, 0], bandwidth=1, strength=0.02, standardize=False)
        >>> wave.predict([1, 3]).round(3)
        array([ 0.844, -0.844])
    """
    widths = _bandwidth(bandwidth)
    automatic = str(kernel).strip().lower() == "auto"
    name = "rbf" if automatic else kernel_name(kernel)
    if name == "linear" and widths is not None:
        raise OptionError(
            "unused_option", f"The linear kernel has no bandwidth, but {bandwidth!r} was given. Leave it out."
        )
    if standardize not in (True, False):
        raise bad_option("standardize", standardize, "True or False")
    # Only a loss that is not convex refuses constraints.
    if as_loss(loss).why_unsupported(penalised=False, constrained=True):
        cause = f'A kernel needs a convex loss, which "{as_loss(loss).name}" is not. Use '
        raise OptionError(
            "unsupported_loss", cause, Option("loss", "huber"), " or ", Option("loss", "l1"), "."
        )
    given = _Given(name, automatic, widths, _setting("strength", strength), bool(standardize), threads)
    task = prepare(model, data, Options.among(locals()), [loss])
    if task.inputs.formula is not None and not task.inputs.formula.linear:
        advice = 'A kernel finds the function itself, so it takes no equation. List the inputs: "y ~ a + b".'
        raise OptionError("bad_formula", advice)
    with task.working(), single_threaded_blas():
        if task.unweighed:
            from phifit.api.weights import Round, weighed

            task = weighed(
                task, lambda task: Round((fit := _fit(task, given)).data().problem.rows, fit.model)
            )
        return _fit(task, given)


class _Given(NamedTuple):
    """The settings, with None for those that are "auto"."""

    name: str
    automatic: bool
    bandwidth: float | tuple[float, ...] | dict[str, float] | None
    strength: float | None
    standardize: bool
    threads: int | None

    @property
    def tuned(self) -> tuple[str, ...]:
        widths = self.bandwidth is None and self.name != "linear"
        free = {"kernel": self.automatic and widths, "bandwidth": widths, "strength": self.strength is None}
        return tuple(name for name, is_free in free.items() if is_free)


def _fit(task: Task, given: _Given) -> KernelFit:
    inputs = task.inputs
    rows, widths = _rows_and_bandwidths(inputs, given)
    design = rows.basis.design
    bandwidth, factors = common_bandwidth(widths)
    function = Kernel(given.name, bandwidth)
    moments, totals = Moments.of(rows, responses=True), rows.totals
    spread = sqrt((moments.variances if design.intercept else moments.squares)[-1])
    scaling = Scaling.of(rows.basis, moments, function, given.standardize)
    problem = KernelProblem(
        rows,
        task.loss,
        seed=task.seed,
        kernel=function,
        inputs=replace(scaling, scale=scaling.scale * factors),
        strength=given.strength or 1.0,
        spread=spread or 1.0,
        threads=given.threads,
    )
    held, choice = held_points(problem), None
    if given.tuned:
        from phifit.tuning.kernel.choose import choose

        choice = choose(problem, held, given.tuned)
        problem, held = choice.problem, choice.sites.rows
    found, ranges = solve_kernel(problem, held), input_ranges(rows)
    if choice is not None and choice.held is None:
        # The solver's matrices serve the held-out fit, and may then go.
        choice = choice._replace(held=held_out(problem, choice.sites, found))
    training = KernelTraining(
        problem, held, replace(found, residuals_without=None) if choice else found, choice
    )
    tuning = training.selection()
    rule, on_spread = kept_rule(problem, found.scale or found.rmse * sqrt(totals.total_weight / totals.n))
    rows.release()
    offset, factors = found.offset + float(rows.basis.response_shift[0]), problem.inputs.scale / scaling.scale
    return KernelFit(
        model=KernelModel(rows.basis, problem.inputs, problem.kernel, found.centres, found.coef, offset),
        formula=None if inputs.formula is None else str(inputs.formula),
        loss=task.loss,
        strength=problem.strength,
        standardize=given.standardize,
        factors=tuple(factors.tolist()) if (factors != 1).any() else (),
        objective=found.objective,
        rmse=found.rmse,
        r2=1 - (found.rmse / spread) ** 2 if spread else 1.0,
        n=totals.n,
        solution=replace(found.solution, sweeps=rows.source.sweeps),
        fit_notes=row_notes(rows) + _constant_notes(rows, moments) + found.notes + on_spread,
        tuning=tuning,
        pandas=rows.source.pandas,
        weight_rule=rule,
        training=training,
        extents=ranges,
    )


def _bandwidth(value: Any) -> float | tuple[float, ...] | dict[str, float] | None:
    if isinstance(value, Mapping):
        return {str(name): _number("bandwidth", one, "positive numbers") for name, one in value.items()}
    if np.ndim(value):
        return tuple(_number("bandwidth", one, "positive numbers") for one in value)
    return _setting("bandwidth", value)


def _rows_and_bandwidths(inputs: Inputs, given: _Given) -> tuple[Rows, Floats]:
    """A category has a column for every level, unless the bandwidths are for those beside a reference.

    The linear kernel always has a reference, since it is to give the fit of `Ridge`.
    """
    widths, offered = given.bandwidth, list[tuple[str, ...]]()
    for every_level in given.name != "linear", False:
        rows = _open_rows(inputs, every_level)
        offered.append(names := rows.basis.design.names[rows.basis.design.intercept :])
        if widths is None or isinstance(widths, float):
            return rows, np.full(len(names), widths or 1.0)
        if isinstance(widths, dict) and widths.keys() == set(names):
            return rows, np.array([widths[name] for name in names])
        if isinstance(widths, tuple) and len(widths) == len(names):
            return rows, np.array(widths)
    raise bad_option("bandwidth", widths, f"one number, or one for each of {quoted(offered[0])}")


def _setting(name: str, value: object) -> float | None:
    """The number, or None for "auto"."""
    auto = isinstance(value, str) and value == "auto"
    return None if auto else _number(name, value, '"auto", or a positive number')


def _number(name: str, value: object, wanted: str) -> float:
    least, most = SETTING_RANGE
    if isinstance(value, bool) or not (isinstance(value, Real) and least <= float(value) <= most):
        raise bad_option(name, value, f"{wanted} ({least:g} to {most:g})")
    return float(value)


def _open_rows(inputs: Inputs, every_level: bool) -> Rows:
    if inputs.formula is not None and inputs.formula.autos:
        raise OptionError(
            "auto_unsupported",
            f'The formula "{inputs.formula}" asks for auto, but a kernel makes its own curves. '
            'Name the inputs alone, as in "y ~ a + b".',
        )
    if inputs.formula is not None and inputs.formula.absorbed:
        raise OptionError(
            "not_absorbable", 'A kernel absorbs no categories. Write them as inputs: "y ~ x + C(g)".'
        )
    formula = inputs.formula and replace(inputs.formula, every_level=every_level)
    rows = inputs._replace(formula=formula).rows(centre_products=False)
    if rows.width == rows.basis.design.intercept:
        raise DataError("no_inputs", 'A kernel needs an input to compare rows by. Give one, as in "y ~ x".')
    return rows


def _constant_notes(rows: Rows, moments: Moments) -> tuple[Note, ...]:
    design = rows.basis.design
    names = [name for name, v in zip(design.names, moments.variances, strict=False) if not v][
        design.intercept :
    ]
    text = f"The same in every row, so the fit learnt nothing of its effect: {quoted(names)}."
    return (Note("constant_input", text, columns=tuple(names)),) if names else ()
