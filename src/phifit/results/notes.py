"""Notes made at the time of a fit. Those that need a look at the residuals are in `inference.checks`."""

from phifit.errors import quoted
from phifit.linalg.centring import cramped_columns
from phifit.linalg.rows import Census, Rows
from phifit.warning import warn

REDUNDANT = "Left out as redundant"
AFTER_SELECTION = (
    "The errors and p-values take the chosen model as given, so they overstate how sure the fit is.",
)


def row_notes(rows: Rows) -> tuple[str, ...]:
    """How the data was read, and which rows were not used."""
    notes = (*rows.source.notes(), *rows.basis.design.notes, *census_notes(rows.census))
    if not (cramped := cramped_columns(rows.basis)):
        return notes
    note = (
        f"Only the last five digits or fewer of {quoted(cramped)} vary, and a float64 holds no more. If the "
        "values were finer, as nanosecond times are, subtract the first from all before fitting."
    )
    warn(note)
    return (*notes, note)


def census_notes(census: Census) -> tuple[str, ...]:
    """Which rows were not used."""
    notes = []
    if census.missing:
        more = ", ..." if census.missing > len(census.missing_places) else ""
        places = f": {', '.join(census.missing_places)}{more}" if census.missing_places else ""
        notes.append(f"{_rows(census.missing)} left out for a missing value{places}.")
    if census.zero_weight:
        notes.append(f"{_rows(census.zero_weight)} left out for a weight or count of 0.")
    return tuple(notes)


def redundancy_notes(aliased: tuple[str, ...], size: int, width: int) -> tuple[str, ...]:
    """Name the redundant columns, in a note and in a warning."""
    if not aliased:
        return ()
    cause = (
        f"there are only {size:,} rows for {width:,} terms" if size < width else "earlier columns determine"
    )
    them = "" if size < width else " it" if len(aliased) == 1 else " them"
    note = f"{REDUNDANT}, since {cause}{them}: {quoted(aliased)}."
    warn(note)
    return (note,)


def _rows(count: int) -> str:
    return "1 row was" if count == 1 else f"{count:,} rows were"
