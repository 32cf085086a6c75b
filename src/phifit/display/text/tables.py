"""Columns of numbers as the listings that summaries and reports show."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from phifit.display.formatting import DIGITS, cells, count, counted, measured, p_value
from phifit.display.text.outline import ListedColumn, Listing


def listing(columns: Mapping[str, Any], limit: int, caption: str = "", digits: int = DIGITS) -> Listing:
    """The first `limit` rows, under the columns' own names."""
    shown = [_column(name, values[:limit], digits) for name, values in columns.items()]
    return Listing(shown, caption, _footer(len(next(iter(columns.values()))), limit))


def coefficient_listing(
    columns: Mapping[str, Any], limit: int, other: str = "", level: float = 0.95
) -> Listing:
    """The first `limit` rows of what `Fit.columns` gives. A long table leaves out terms that are 0.

    A column `other` holds the errors of the method `other`, which stand beside the fit's own.
    """
    zero, caption = columns["estimate"] == 0, ""
    if zero.size > limit and zero.any() and not zero.all():
        columns, caption = _taken(columns, ~zero), f"Not shown: {counted(zero.sum(), 'term')} of exactly 0."
    table = _taken(columns, slice(limit))
    estimates = table["estimate"]
    errors = table.get("se", np.full(len(estimates), np.nan))
    keys = list(table)[: list(table).index("estimate")]
    shown = [ListedColumn(key, cells(table[key]), text=True) for key in keys]
    shown.append(ListedColumn("estimate", list(map(measured, estimates, errors))))
    if "se" in table:
        shown.append(ListedColumn("std. error", list(map(measured, errors, errors))))
    if other:
        sizes = np.where(np.isnan(errors), np.nan, table["other"])
        shown.append(ListedColumn(f"{other} error", list(map(measured, sizes, sizes)), paired=True))
    if "p_value" in table:
        shown += [
            ListedColumn("t", cells(table["statistic"], 3), spare=True),
            ListedColumn("p", list(map(p_value, table["p_value"]))),
        ]
    if "lower" in table:
        for heading, ends in (f"{100 * level:g}% from", table["lower"]), ("to", table["upper"]):
            # One end of a profile interval can be far nearer than the error suggests.
            sizes = np.minimum(errors, np.abs(ends - estimates))
            shown.append(ListedColumn(heading, list(map(measured, ends, sizes)), paired=heading == "to"))
    return Listing(shown, caption, _footer(len(columns["estimate"]), limit))


def smooth_listing(columns: Mapping[str, Any], limit: int) -> Listing:
    """The first `limit` rows of what `Fit.smooths` gives."""
    table = _taken(columns, slice(limit))
    shown = [
        ListedColumn("smooth", cells(table["term"]), text=True),
        ListedColumn("edf", [f"{edf:.2f}" for edf in table["edf"].clip(0)]),
        ListedColumn("of", cells(table["size"]), spare=True),
    ]
    return Listing(shown + _test_columns(table), "", _footer(len(columns["term"]), limit))


def category_listing(columns: Mapping[str, Any], limit: int) -> Listing:
    """A line for each folded `term`: its `size`, and the `statistic` and `p_value` of its joint test."""
    table = _taken(columns, slice(limit))
    shown = [ListedColumn("category", cells(table["term"]), text=True)]
    shown.append(ListedColumn("coefficients", list(map(count, table["size"]))))
    return Listing([*shown, *_test_columns(table)], "", _footer(len(columns["term"]), limit))


def _test_columns(table: Mapping[str, Any]) -> list[ListedColumn]:
    if np.isnan(table["p_value"]).all():
        return []
    return [
        ListedColumn("F", cells(table["statistic"], 3)),
        ListedColumn("p", list(map(p_value, table["p_value"]))),
    ]


def edf_listings(smooths: Mapping[str, Mapping[str, Any]], limit: int) -> list[Listing]:
    """Side by side, from what `Fit.smooths` gives for each of several fits; none if they have no smooths."""
    terms = next(iter(smooths.values()))["term"]
    columns = {"smooth": terms, **{label: each["edf"] for label, each in smooths.items()}}
    return [listing(columns, limit, "Effective degrees of freedom", 3)] if len(terms) else []


def _taken(columns: Mapping[str, Any], index: Any) -> dict[str, Any]:
    return {name: np.asarray(values)[index] for name, values in columns.items()}


def _column(name: str, values: Any, digits: int) -> ListedColumn:
    return ListedColumn(name, cells(values, digits), any(isinstance(value, str) for value in values))


def _footer(size: int, limit: int) -> str:
    return f"… and {count(size - limit)} more." if size > limit else ""
