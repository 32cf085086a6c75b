"""`phifit compare`."""

from typing import Annotated

import phifit
from phifit.cli import options as shared
from phifit.cli.data import given, opened
from phifit.cli.output import check_outputs, deliver
from phifit.cli.parse_options import check_displays


def compare(
    data: shared.Data,
    formula: shared.Formula = None,
    losses: Annotated[str | None, shared.model(metavar="WORDS", help="Default: l2,l1,huber,mm.")] = None,
    weights: shared.Weights = None,
    counts: shared.Counts = None,
    as_json: shared.Json = False,
    plot: shared.Plot = None,
    report: shared.Report = None,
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
    """Fit several losses side by side, and show which rows make them differ."""
    check_outputs([plot, report], [data])
    check_displays(plot, None, report, None)
    options = given(losses=losses and losses.split(","), weights=weights, counts=counts, threads=threads)
    reading = given(
        sheet=sheet, separator=separator, decimal=decimal, dates=dates, encoding=encoding, header=header
    )
    with opened(data, formula, [weights, counts], scheduler, **reading) as (text, table):
        result = phifit.compare(text, table, seed=seed, progress=progress, **options)
        deliver(result, data, as_json=as_json, plot=plot, report=report)
