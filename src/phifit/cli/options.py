"""The arguments and options that several commands share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

model = partial(Option, rich_help_panel="Model", show_default=False)
output = partial(Option, rich_help_panel="Output", show_default=False)
reading = partial(Option, rich_help_panel="Reading the file", show_default=False)
running = partial(Option, rich_help_panel="Running", show_default=False)


def offering(words: str) -> Callable[[], list[str]]:
    """The shell's completions for an option's value."""
    return lambda: words.split()


Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="CSV, TSV, text, xlsx, Parquet, Arrow or JSON Lines; a glob or folder; or - for standard input.",
    ),
]
Formula = Annotated[
    str | None,
    Argument(
        metavar="FORMULA",
        help='Such as "y ~ poly(x, 2) + region". Default: the second of two columns on the first.',
    ),
]

Weights = Annotated[
    str | None,
    model(metavar="COLUMN", help="Inverse variances; for l1 and quantiles, multipliers of the loss."),
]
Counts = Annotated[str | None, model(metavar="COLUMN", help="How many times each row occurs.")]

Json = Annotated[bool, output("--json", help="Print one JSON object instead of the summary.")]
Plot = Annotated[Path | None, output(metavar="FILE", help="Draw the fit, as .png, .svg or .pdf.")]
Report = Annotated[Path | None, output(metavar="FILE", help="Write a self-contained HTML report.")]

Sheet = Annotated[str | None, reading(metavar="NAME", help="The sheet of a workbook.")]
Separator = Annotated[str | None, reading(metavar="CHAR", help="What stands between cells.")]
Decimal = Annotated[str | None, reading(metavar="CHAR", help='The decimal mark, "." or ",".')]
Dates = Annotated[
    str | None,
    reading(
        metavar="ORDER",
        autocompletion=offering("dmy mdy ymd"),
        help="The order of a date's parts: dmy, mdy or ymd.",
    ),
]
Encoding = Annotated[str | None, reading(metavar="NAME", help="The text's encoding, such as cp1252.")]
Header = Annotated[int | None, reading(metavar="LINE", help="The line that holds the names; 0 if none does.")]

Seed = Annotated[int, running(metavar="N", help="For samples, folds and the bootstrap. Default: 0.")]
Threads = Annotated[int | None, running(metavar="N", help="Default: all cores.")]
Progress = Annotated[
    bool | None, running("--progress/--no-progress", help="A bar for long work. Default: in a terminal.")
]
Scheduler = Annotated[
    str | None, running(metavar="ADDRESS", help="Fit on the Dask cluster with this scheduler.")
]
