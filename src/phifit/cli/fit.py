"""`phifit fit`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import phifit
from phifit.cli import options as shared
from phifit.cli import parse_options
from phifit.cli.data import given, opened
from phifit.cli.options import model, offering, output
from phifit.cli.output import check_outputs, deliver

tuning = partial(
    Option, rich_help_panel="Settings of the loss, penalty, kernel and solver", show_default=False
)


def fit(
    data: shared.Data,
    formula: shared.Formula = None,
    loss: Annotated[
        str | None,
        model(
            metavar="WORD",
            autocompletion=offering("l2 l1 linf huber mm"),
            help="l2 (default), l1, a quantile such as q0.9, linf, huber or mm.",
        ),
    ] = None,
    weights: shared.Weights = None,
    counts: shared.Counts = None,
    se: Annotated[
        str | None,
        model(
            metavar="WORD", help="auto (default), none, classical, HC0 to HC3, nid, ker, iid or bootstrap."
        ),
    ] = None,
    cluster: Annotated[str | None, model(metavar="COLUMN", help="Groups with correlated errors.")] = None,
    penalty: Annotated[
        str | None,
        model(
            metavar="WORD",
            autocompletion=offering("ridge lasso elastic_net"),
            help="ridge, lasso or elastic_net.",
        ),
    ] = None,
    constraints: Annotated[
        list[str] | None, model(metavar="TEXT", help='Such as "x >= 0". May be repeated.')
    ] = None,
    quantiles: Annotated[str | None, model(metavar="LEVELS", help="Fit several: 0.1,0.5,0.9.")] = None,
    kernel: Annotated[
        str | None,
        model(
            metavar="WORD",
            autocompletion=offering("rbf matern laplacian polynomial linear"),
            help="Kernel ridge with rbf, matern, laplacian, polynomial or linear.",
        ),
    ] = None,
    by: Annotated[str | None, model(metavar="COLUMN", help="One fit per group.")] = None,
    solver: Annotated[str | None, model(metavar="WORD", help="auto (default), gd or cvxpy.")] = None,
    as_json: shared.Json = False,
    plot: shared.Plot = None,
    plot_kind: Annotated[
        str | None,
        output(metavar="WORD", help="fit (default), diagnostics, coefficients, path, selection, ..."),
    ] = None,
    report: shared.Report = None,
    save: Annotated[Path | None, output(metavar="FILE", help="Save the model, for phifit predict.")] = None,
    equation: Annotated[
        str | None,
        output(
            metavar="STYLE",
            autocompletion=offering("text latex excel python sql"),
            help="Print it as text, latex, excel, python or sql.",
        ),
    ] = None,
    k: Annotated[
        float | None, tuning("--k", metavar="NUMBER", help="Huber's threshold. Default: 1.345.")
    ] = None,
    scale: Annotated[
        str | None, tuning(metavar="WORD", help="Huber's: joint (default), mad or a number.")
    ] = None,
    efficiency: Annotated[float | None, tuning(metavar="NUMBER", help="MM's. Default: 0.95.")] = None,
    strength: Annotated[
        str | None, tuning(metavar="NUMBER", help="Of the penalty or kernel. Default: auto.")
    ] = None,
    l1_ratio: Annotated[
        float | None, tuning(metavar="NUMBER", help="The elastic net's share of lasso.")
    ] = None,
    factors: Annotated[
        list[str] | None, tuning(metavar="TERM=NUMBER", help="Scales a term's penalty. May be repeated.")
    ] = None,
    standardize: Annotated[
        bool | None, tuning("--standardize/--no-standardize", help="For a penalty or kernel. Default: on.")
    ] = None,
    bandwidth: Annotated[str | None, tuning(metavar="NUMBER", help="The kernel's. Default: auto.")] = None,
    step: Annotated[float | None, tuning(metavar="NUMBER", help="A fixed step for gd.")] = None,
    iterations: Annotated[int | None, tuning(metavar="N", help="A fixed number of steps for gd.")] = None,
    start: Annotated[str | None, tuning(metavar="NUMBERS", help="Where gd starts. Default: zeros.")] = None,
    sheet: shared.Sheet = None,
    separator: shared.Separator = None,
    decimal: shared.Decimal = None,
    dates: shared.Dates = None,
    encoding: shared.Encoding = None,
    header: shared.Header = None,
    seed: shared.Seed = 0,
    threads: shared.Threads = None,
    progress: shared.Progress = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Fit a formula to a file, and print the result."""
    check_outputs([plot, report, save], [data])
    parse_options.check_displays(plot, plot_kind, report, equation)
    of_loss, of_solver = (
        given(loss=loss, k=k, scale=scale, efficiency=efficiency),
        given(step=step, iterations=iterations, start=start),
    )
    linear = given(se=se, cluster=cluster, constraints=constraints or None, solver=solver, by=by)
    function: Any
    if kernel is not None:
        others = given(
            penalty=penalty,
            l1_ratio=l1_ratio,
            factors=factors or None,
            quantiles=quantiles,
            equation=equation,
        )
        parse_options.refuse_unused(of_loss | of_solver | linear | others, "to --kernel")
        function = partial(phifit.fit_kernel, kernel=kernel)
        options = given(
            bandwidth=parse_options.number_or_word(bandwidth),
            strength=parse_options.number_or_word(strength),
            standardize=standardize,
        )
    else:
        parse_options.refuse_unused(given(bandwidth=bandwidth), "without --kernel")
        options = linear | given(
            penalty=parse_options.penalty_of(penalty, strength, l1_ratio, standardize, factors or None),
            solver=parse_options.solver_of(solver, step, iterations, start),
        )
        if se is not None and se.lower() == "none":
            options["se"] = None
        if quantiles is None:
            function = partial(
                phifit.fit if by is None else phifit.fit_groups,
                loss=parse_options.loss_of(loss, k, scale, efficiency),
            )
        else:
            unused = [name for name in options if name not in ("se", "cluster")]
            parse_options.refuse_unused([*of_loss, *unused], "to --quantiles")
            function = partial(phifit.fit_quantiles, levels=parse_options.numbers(quantiles, "--quantiles"))

    reading = given(
        sheet=sheet, separator=separator, decimal=decimal, dates=dates, encoding=encoding, header=header
    )
    with opened(data, formula, [weights, counts, cluster, by], scheduler, **reading) as (text, table):
        result = function(
            text,
            table,
            weights=weights,
            counts=counts,
            seed=seed,
            threads=threads,
            progress=progress,
            **options,
        )
        deliver(
            result,
            data,
            as_json=as_json,
            plot=plot,
            plot_kind=plot_kind or "fit",
            report=report,
            equation=equation,
            save=save,
        )
