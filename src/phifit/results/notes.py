"""Notes made at the time of a fit. Those that need a look at the residuals are in `inference`."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from phifit.design.base import Design
from phifit.errors import quoted
from phifit.linalg.factorisation import NO_PART, GramFactorisation
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.centring import cramped_columns
from phifit.rows.rows import Rows, RowTotals
from phifit.warning import warn

AFTER_SELECTION = Note(
    "after_selection",
    "The errors and p-values take the chosen model as given, so they overstate how sure the fit is.",
)


def problem_notes(problem: Problem, estimate: Estimate) -> tuple[Note, ...]:
    """Those on its rows and its columns."""
    return row_notes(problem.rows) + _redundant_notes(problem, estimate.factor)


def row_notes(rows: Rows) -> tuple[Note, ...]:
    """How the data was read, and which rows were not used."""
    notes = (*rows.source.notes(), *rows.basis.design.notes, *totals_notes(rows.totals))
    if not (low_precision := cramped_columns(rows.basis)):
        return notes
    note = Note(
        "low_precision",
        f"Only the last five digits or fewer of {quoted(low_precision)} vary, and a float64 holds no more. "
        "If the values were finer, as nanosecond times are, subtract the first from all before fitting.",
        columns=tuple(low_precision),
    )
    warn(note)
    return (*notes, note)


def totals_notes(totals: RowTotals) -> tuple[Note, ...]:
    """Which rows were not used."""
    notes = []
    if totals.missing:
        more = f" and {rest:,} more" if (rest := totals.missing - len(totals.missing_places)) else ""
        places = f": {', '.join(totals.missing_places)}{more}" if totals.missing_places else ""
        text = f"{_rows(totals.missing)} left out for a missing value{places}."
        notes.append(Note("missing_rows", text, count=totals.missing))
    if totals.zero_weight:
        text = f"{_rows(totals.zero_weight)} left out for a weight or count of 0."
        notes.append(Note("weightless_rows", text, count=totals.zero_weight))
    return tuple(notes)


def _redundant_notes(problem: Problem, factor: GramFactorisation | None) -> tuple[Note, ...]:
    """Name the redundant columns and the terms that determine them, in a note and in a warning."""
    if factor is None or not factor.null.size or not problem.rows.basis.design.linear:
        return ()
    rows, design = problem.rows, problem.rows.basis.design
    aliased, size = [design.names[j] for j in np.flatnonzero(~factor.kept)], rows.totals.size
    it, its = ("it", "its effect") if len(aliased) == 1 else ("them", "their effects")
    # A penalty fits any number of columns, so too few rows are never why it leaves one out.
    if design.absorbed and not _determining(factor, design):
        from phifit.absorbed.design import absorbed_in

        categories = quoted(each.name for each in absorbed_in(design).levels_of.categories)
        cause = f"the effects of {categories} absorb {it}"
    elif size < rows.width and problem.penalty is None:
        cause = f"there are only {size:,} rows for {rows.width:,} terms"
    elif terms := _determining(factor, design):
        cause = f"{its} cannot be told from that of {quoted(terms)}, whose coefficients include {it}"
    else:
        cause = f"nothing in the fitted rows shows {its}"
    note = Note(
        "redundant", f"Left out as redundant, since {cause}: {quoted(aliased)}.", terms=tuple(aliased)
    )
    warn(note)
    return (note,)


def _determining(factor: GramFactorisation, design: Design) -> list[str]:
    """The terms whose kept columns take part in a vanishing combination."""
    if not factor.gram.size:
        return []
    parts = np.abs(factor.null) * factor.norms[:, None]
    involved = (parts > NO_PART * parts.max(axis=0)).any(axis=1) & factor.kept
    return [name for name, start, stop in design.terms if involved[start:stop].any()]


def positions_by_note(each: Iterable[Iterable[Note]]) -> dict[Note, list[int]]:
    """The fits that each note is about, from the notes of each fit."""
    about: dict[Note, list[int]] = {}
    for position, notes in enumerate(each):
        for note in notes:
            about.setdefault(note, []).append(position)
    return about


def positions_by_code(each: Iterable[Iterable[Note]]) -> dict[str, dict[int, Note]]:
    """For each kind of note, the fits that have one, and theirs."""
    found: dict[str, dict[int, Note]] = {}
    for position, notes in enumerate(each):
        for note in notes:
            found.setdefault(note.code, {})[position] = note
    return found


def keyed_notes(
    about: Mapping[Note, Sequence[int]], count: int, naming: Callable[[Sequence[int]], str]
) -> tuple[Note, ...]:
    """Each note once. One that is not about all `count` fits starts by `naming` those that it is about."""
    return tuple(
        note if len(some) >= count else Note(note.code, f"{naming(some)}: ", note, **note.fields)
        for note, some in about.items()
    )


def _rows(count: int) -> str:
    return "1 row was" if count == 1 else f"{count:,} rows were"


def moments(notes: Iterable[Note]) -> set[str]:
    """The parameters that are dates."""
    found = (note.fields.get("dates") for note in notes if note.code == "as_dates")
    return {name for dates in found if isinstance(dates, dict) for name in dates}
