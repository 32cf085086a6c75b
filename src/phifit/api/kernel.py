"""`phifit.fit_kernel`."""

from dataclasses import replace
from math import sqrt
from numbers import Real
from typing import Any

from phifit.api.inputs import Inputs
from phifit.api.task import Options, Task, bad_option, prepare
from phifit.bases.kernel import Kernel, kernel_name
from phifit.data.threads import single_threaded_blas
from phifit.errors import DataError, OptionError, quoted
from phifit.inference.ranges import input_ranges
from phifit.linalg.moments import Moments
from phifit.models.kernel import KernelModel
from phifit.notes import Note
from phifit.results.kernel import KernelFit
from phifit.results.notes import row_notes
from phifit.rows.rows import Rows
from phifit.solvers.kernel.inputs import Scaling
from phifit.solvers.kernel.problem import KernelProblem
from phifit.solvers.kernel.solve import held_points, solve_kernel
from phifit.tuning.leave_one_out import tune

#: Settings are squared and multiplied by sums of weights, and must stay within float64.
SETTING_RANGE = 1e-100, 1e100


def fit_kernel(
    model: Any,
    data: Any = None,
    *,
    kernel: str = "rbf",
    bandwidth: float | str = "auto",
    strength: float | str = "auto",
    standardize: bool = True,
    intercept: bool | None = None,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> KernelFit:
    """Kernel ridge regression, as `fit_kernel(formula, data)` or `fit_kernel(X, y)`.

    Minimises Σ w·(y − b − f(x))² / (2 Σ w) + strength·‖f‖² / 2 over the intercept b and the functions f
    that the kernel spans. Without weights, the system is K + n·strength·I.

    Args:
        model: A formula, whose columns are the kernel's inputs; or X, as rows × columns or one column.
        data: For a formula, a frame, a dict of columns or a path; for X, the response y.
        kernel: `"rbf"`, which is exp(−d² / (2·bandwidth²)); `"matern"` (ν = 1.5), `"matern0.5"` or
            `"matern2.5"`; `"laplacian"`; `"polynomial"` (cubic), `"polynomial2"` and so on; `"linear"`.
        bandwidth: The kernel's unit of length, or `"auto"` for the least leave-one-out error.
        strength: Of the penalty, or `"auto"` likewise.
        standardize: Whether each input is measured in its standard deviations from its mean.
        intercept: For X and y only; True unless given. A formula says `- 1` instead.
        weights: Inverse variances, in any of the forms that `fit` takes. A zero removes the row.
        sigma: Standard deviations, in the place of `weights`.
        counts: How many times each row occurs. May be fractional.
        seed: For samples and pivots. The same seed repeats the same result.
        threads: How many to use; by default, all cores. The result does not depend on it.
        progress: Whether long work shows a bar; by default it does in a terminal or notebook.

    Examples:
        >>> x = [0, 1, 2, 3, 4]
        >>> wave = fit_kernel(x, [0, 1, 0, -1, 0], bandwidth=1, strength=0.02, standardize=False)
        >>> wave.predict([1, 3]).round(3)
        array([ 0.844, -0.844])
    """
    name = kernel_name(kernel)
    given = {"bandwidth": _setting("bandwidth", bandwidth), "strength": _setting("strength", strength)}
    if name == "linear":
        if given["bandwidth"] is not None:
            raise OptionError(
                "unused_option",
                f"The linear kernel has no bandwidth, but {bandwidth!r} was given. Leave it out.",
            )
        given["bandwidth"] = 1.0
    if standardize not in (True, False):
        raise bad_option("standardize", standardize, "True or False")
    task = prepare(model, data, Options.among(locals()))
    with task.working(), single_threaded_blas():
        if task.unweighed:
            from phifit.api.weights import Round, weighed

            task = weighed(task, lambda task: Round(*_parts(_fit(task, name, given, standardize, threads))))
        return _fit(task, name, given, standardize, threads)


def _parts(fit: KernelFit) -> tuple[Rows, KernelModel]:
    assert fit.training is not None
    return fit.training, fit.model


def _fit(
    task: Task, name: str, given: dict[str, float | None], standardize: bool, threads: int | None
) -> KernelFit:
    inputs = task.inputs
    rows, function = _open_rows(inputs), Kernel(name, given["bandwidth"] or 1.0)
    moments, totals = Moments.of(rows, responses=True), rows.totals
    spread = sqrt((moments.variances if rows.basis.design.intercept else moments.squares)[-1])
    problem = KernelProblem(
        rows,
        task.loss,
        seed=task.seed,
        kernel=function,
        inputs=Scaling.of(rows.basis, moments, function, standardize),
        strength=given["strength"] or 1.0,
        spread=spread or 1.0,
        threads=threads,
    )
    held, tuning = held_points(problem), None
    if tuned := tuple(setting for setting, value in given.items() if value is None):
        problem, tuning = tune(problem, held, tuned)
    found, ranges = solve_kernel(problem, held), input_ranges(rows)
    rows.release()
    offset = found.offset + float(rows.basis.response_shift[0])
    return KernelFit(
        model=KernelModel(rows.basis, problem.inputs, problem.kernel, found.centres, found.coef, offset),
        formula=None if inputs.formula is None else str(inputs.formula),
        strength=problem.strength,
        standardize=bool(standardize),
        objective=found.objective,
        rmse=found.scale,
        r2=1 - (found.scale / spread) ** 2 if spread else 1.0,
        n=totals.n,
        solution=replace(found.solution, sweeps=rows.source.sweeps),
        fit_notes=row_notes(rows) + _constant_notes(rows, moments) + found.notes,
        tuning=tuning,
        pandas=rows.source.pandas,
        weight_rule=inputs.weighting.rule,
        training=rows,
        extents=ranges,
    )


def _setting(name: str, value: object) -> float | None:
    """The number, or None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    least, most = SETTING_RANGE
    if isinstance(value, bool) or not (isinstance(value, Real) and least <= float(value) <= most):
        raise bad_option(name, value, f'a positive number ({least:g} to {most:g}), or "auto"')
    return float(value)


def _open_rows(inputs: Inputs) -> Rows:
    if inputs.formula is not None and inputs.formula.autos:
        raise OptionError(
            "auto_unsupported",
            f'The formula "{inputs.formula}" asks for auto, but a kernel makes its own curves. '
            'Name the inputs alone, as in "y ~ a + b".',
        )
    rows = inputs.rows(centre_products=False)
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
