"""`phifit predict`."""

import sys
from pathlib import Path
from typing import Annotated

from phifit.cli.messages import tell
from phifit.cli.options import PROGRESS, Data, Model, PredictFlags, ReadFlags, flag, given, refuse_unused
from phifit.cli.output import check_outputs, check_table_path

_FILE = ".csv, .tsv, .txt, .xlsx, .jsonl or .parquet. Default: print CSV."


def predict(
    model: Model,
    data: Data = "-",
    output: Annotated[Path | None, flag(None, "FILE", _FILE, "--output", "-o")] = None,
    *,
    wanted: PredictFlags,
    reading: ReadFlags,
    progress: Annotated[bool | None, flag(None, "", PROGRESS)] = None,
) -> None:
    """Add a saved model's predictions to a file's rows."""
    from phifit.cli.export import write_frames
    from phifit.cli.predictions import Inverses, Predictions
    from phifit.data.open import read
    from phifit.progress import showing
    from phifit.results.load import load

    check_outputs([output], [model, data])
    check_table_path(output)
    if wanted.inverse:
        refuse_unused(given(wanted), ["unseen"], "to --inverse")
    else:
        refuse_unused(given(wanted), ["at", "extrapolate", "recovery"], "without --inverse")
        if wanted.interval is None:
            refuse_unused(given(wanted), ["level", "weights", "sigma"], "without --interval or --inverse")
    rows = (Inverses if wanted.inverse else Predictions)(load(model), read(data, **given(reading)), wanted)
    # Rows that are printed in the terminal would break the bar, and are their own sign of progress.
    with showing(False if progress is None and output is None and sys.stdout.isatty() else progress):
        write_frames(rows, output, rows.table, cells=True)
    for note in rows.notes():
        tell(note)
