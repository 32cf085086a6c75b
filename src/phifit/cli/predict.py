"""`phifit predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import phifit
from phifit.cli import options as shared
from phifit.cli.data import given
from phifit.cli.output import check_outputs, tell
from phifit.cli.parse_options import number_or_word, refuse_unused


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model saved by phifit fit --save.")],
    data: shared.Data = "-",
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help=".csv, .tsv, .txt, .jsonl or .parquet. Default: print CSV."
        ),
    ] = None,
    interval: Annotated[
        str | None,
        Option(
            metavar="KIND",
            autocompletion=shared.offering("confidence prediction"),
            help="confidence or prediction.",
        ),
    ] = None,
    level: Annotated[float | None, Option(metavar="NUMBER", help="Of the interval. Default: 0.95.")] = None,
    weights: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The new rows' weights, for a prediction interval. Default: 1."),
    ] = None,
    inverse: Annotated[
        bool, Option("--inverse", help="Read the response, and give the input behind it.")
    ] = False,
    sheet: shared.Sheet = None,
    separator: shared.Separator = None,
    decimal: shared.Decimal = None,
    dates: shared.Dates = None,
    encoding: shared.Encoding = None,
    header: shared.Header = None,
) -> None:
    """Add a saved model's predictions to a file's rows."""
    from phifit.cli.export import write_frames
    from phifit.cli.predictions import Request, additions, types_read
    from phifit.data.files.notes import ReadNotes

    check_outputs([output], [model, data])
    if interval is None and not inverse:
        refuse_unused(given(level=level, weights=weights), "without --interval or --inverse")
    request = Request(interval, 0.95 if level is None else level, number_or_word(weights), inverse)
    result = phifit.load(model)
    table = phifit.read(
        data, sheet=sheet, separator=separator, decimal=decimal, dates=dates, encoding=encoding, header=header
    ).expecting(types_read(result, request))
    read_notes = ReadNotes()
    write_frames(additions(result, table, request, read_notes), output, table.dialect)
    for note in *table.notes(), *read_notes.notes():
        tell(note)
