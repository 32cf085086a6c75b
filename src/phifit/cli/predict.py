"""`phifit predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from phifit.cli.messages import tell
from phifit.cli.options import Data, PredictFlags, ReadFlags, flag, given, refuse_unused
from phifit.cli.output import check_outputs

_FILE = ".csv, .tsv, .txt, .jsonl or .parquet. Default: print CSV."


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model saved by phifit fit --save.")],
    data: Data = "-",
    output: Annotated[Path | None, flag(None, "FILE", _FILE, "--output", "-o")] = None,
    *,
    wanted: PredictFlags,
    reading: ReadFlags,
) -> None:
    """Add a saved model's predictions to a file's rows."""
    from phifit.cli.export import write_frames
    from phifit.cli.predictions import Additions
    from phifit.data.open import read
    from phifit.results.load import load

    check_outputs([output], [model, data])
    if wanted.interval is None and not wanted.inverse:
        refuse_unused(given(wanted), ["level", "weights", "sigma"], "without --interval or --inverse")
    rows = Additions(load(model), read(data, **given(reading)), wanted)
    write_frames(rows, output, rows.table.dialect)
    for note in rows.notes():
        tell(note)
