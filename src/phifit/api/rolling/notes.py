"""What is said of all the windows together."""

from collections.abc import Iterator

import numpy as np

from phifit.api.rolling.gathering import WindowFits
from phifit.api.rolling.windows import Window, Windows
from phifit.arrays import Floats
from phifit.errors import quoted
from phifit.notes import Note, Option
from phifit.results.fit_set import Coefficients
from phifit.warning import warn

#: The kinds of note on single windows that are repeated.
SHOWN_NOTES = 5


def window_notes(fits: WindowFits, stored: Coefficients, said: set[str]) -> list[Note]:
    """What failed and what is missing, which are warned of too; then what single windows have to say."""
    notes, fitted = [], ~np.isnan(fits.values["n"])
    if failures := fits.failures:
        row = min(failures)
        text = f"{len(failures):,} of the windows could not be fitted, and are NaN. For row {row}: "
        notes.append(Note("failed_windows", text, failures[row].note, count=len(failures)))
    if np.count_nonzero(missing := np.isnan(stored.coef)) > np.count_nonzero(~fitted) * len(stored.names):
        missing &= fitted[:, None]
        terms, rows = (
            np.compress(missing.any(axis=0), stored.names).tolist(),
            np.flatnonzero(missing.any(axis=1)),
        )
        text = (
            f"NaN in {rows.size:,} of the windows, first for row {rows[0]}, whose rows do not determine it: "
            f"{quoted(terms)}. The other coefficients there include its effect, and a category that lacks "
            "its first level compares with the next."
        )
        notes.append(Note("redundant", text, terms=tuple(terms), count=rows.size))
    for note in notes:
        warn(note)
    if (formula := fits.task.inputs.formula) is not None and formula.learns:
        text = "Each window learns its own knots, means and effects, so that none looks ahead. "
        text += "A coefficient that rests on them differs in meaning between windows."
        notes.append(Note("learnt_by_window", text))
    for note, row, count in [one for code, one in fits.notes.items() if code not in said][:SHOWN_NOTES]:
        notes.append(Note(note.code, f"In {count:,} of the windows, as for row {row}: ", note, **note.fields))
    return notes


def time_notes(window: Window, zoned: bool, times: Floats | None, windows: Windows) -> Iterator[Note]:
    if window.span >= 1 and zoned:
        yield Note("fixed_days", "A day is 24 hours, also where the clocks change.")
    if window.span or times is None:
        return
    ordered = times[windows.order]
    if ((ordered[1:] == ordered[:-1]) & (windows.starts[1:] < windows.stops[:-1])).any():
        text = "Some rows share a time, and are taken in the order of the data. A span as the "
        length, by = Option("window", text="window"), Option("by", text="by")
        yield Note("tied_times", text, length, " keeps them together, and ", by, " apart.")
