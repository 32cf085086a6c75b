"""Columns of numbers as the listings that summaries and reports show."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.display.formatting import DIGITS, cells, count, counted, number, p_value
from phifit.display.text.outline import ListedColumn, Listing
from phifit.notes import Note

ERROR_DIGITS = 4
#: The most digits of an estimate. Past these, a tiny standard error is rounding.
MOST_DIGITS = 12


def listing(columns: Mapping[str, Any], limit: int, caption: str = "", digits: int = DIGITS) -> Listing:
    """The first `limit` rows, under the columns' own names."""
    shown = [_column(name, values[:limit], digits) for name, values in columns.items()]
    return Listing(shown, caption, _footer(len(next(iter(columns.values()))), limit))


def coefficient_listing(columns: Mapping[str, Any], limit: int, notes: Sequence[Note] = ()) -> Listing:
    """The first `limit` rows of what `Fit.columns` gives. A long table leaves out terms that are 0.

    Where a note has found that the errors do not hold, those that it gives stand beside them.
    """
    other = next((note.fields for note in notes if "se_method" in note.fields), None)
    columns = {**columns, "other": other["se"]} if other else columns
    zero, caption = columns["estimate"] == 0, ""
    if zero.size > limit and zero.any() and not zero.all():
        columns, caption = _taken(columns, ~zero), f"Not shown: {counted(zero.sum(), 'term')} of exactly 0."
    table = _taken(columns, slice(limit))
    estimates = table["estimate"]
    errors = table.get("se", np.full(len(estimates), np.nan))
    keys = list(table)[: list(table).index("estimate")]
    shown = [ListedColumn(key, cells(table[key]), text=True) for key in keys]
    shown.append(ListedColumn("estimate", _resolved(estimates, errors, DIGITS)))
    if "se" in table:
        shown.append(ListedColumn("std. error", cells(errors, ERROR_DIGITS)))
    if other:
        sizes = np.where(np.isnan(errors), np.nan, table["other"])
        shown.append(ListedColumn(f"{other['se_method']} error", cells(sizes, ERROR_DIGITS), paired=True))
    if "p_value" in table:
        shown += [
            ListedColumn("t", cells(table["statistic"], 3), spare=True),
            ListedColumn("p", list(map(p_value, table["p_value"]))),
        ]
    if "lower" in table:
        shown += [
            ListedColumn("95% from", _resolved(table["lower"], errors, ERROR_DIGITS)),
            ListedColumn("to", _resolved(table["upper"], errors, ERROR_DIGITS), paired=True),
        ]
    return Listing(shown, caption, _footer(len(columns["estimate"]), limit))


def smooth_listing(columns: Mapping[str, Any], limit: int) -> Listing:
    """The first `limit` rows of what `Fit.smooths` gives."""
    table = _taken(columns, slice(limit))
    shown = [
        ListedColumn("smooth", cells(table["term"]), text=True),
        ListedColumn("edf", [f"{edf:.2f}" for edf in table["edf"].clip(0)]),
        ListedColumn("of", cells(table["size"]), spare=True),
    ]
    if not np.isnan(table["p_value"]).all():
        shown += [
            ListedColumn("F", cells(table["statistic"], 3)),
            ListedColumn("p", list(map(p_value, table["p_value"]))),
        ]
    return Listing(shown, "", _footer(len(columns["term"]), limit))


def edf_listings(smooths: Mapping[str, Mapping[str, Any]], limit: int) -> list[Listing]:
    """Side by side, from what `Fit.smooths` gives for each of several fits; none if they have no smooths."""
    terms = next(iter(smooths.values()))["term"]
    columns = {"smooth": terms, **{label: each["edf"] for label, each in smooths.items()}}
    return [listing(columns, limit, "Effective degrees of freedom", 3)] if len(terms) else []


def _taken(columns: Mapping[str, Any], index: Any) -> dict[str, Any]:
    return {name: np.asarray(values)[index] for name, values in columns.items()}


def _resolved(values: Floats, errors: Floats, fewest: int) -> list[str]:
    """With the digits that it takes to reach a tenth of each standard error."""
    with np.errstate(all="ignore"):
        needed = np.nan_to_num(np.ceil(np.log10(np.abs(values) / errors)) + 2)
    return list(map(number, values, needed.clip(fewest, MOST_DIGITS).astype(int).tolist()))


def _column(name: str, values: Any, digits: int) -> ListedColumn:
    return ListedColumn(name, cells(values, digits), any(isinstance(value, str) for value in values))


def _footer(size: int, limit: int) -> str:
    return f"… and {count(size - limit)} more." if size > limit else ""
