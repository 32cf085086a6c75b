"""Columns of numbers as the listings that summaries and reports show."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from phifit.display.formatting import DIGITS, cells, count, counted, measured, moment, p_value
from phifit.display.text.outline import ListedColumn, Listing


def listing(columns: Mapping[str, Any], limit: int, caption: str = "", digits: int = DIGITS) -> Listing:
    """The first `limit` rows, under the columns' own names."""
    shown = [
        ListedColumn(name, cells(values[:limit], digits), any(isinstance(x, str) for x in values[:limit]))
        for name, values in columns.items()
    ]
    return Listing(shown, caption, footer(len(next(iter(columns.values()))), limit))


def coefficient_listing(
    columns: Mapping[str, Any], limit: int, other: str = "", level: float = 0.95, dates: Collection[str] = ()
) -> Listing:
    """The first `limit` rows of what `Fit.columns` gives. A long table leaves out terms that are 0.

    A column `other` holds the errors of the method `other`, which stand beside the fit's own. The
    terms in `dates` are moments, for which a test against 1970 means nothing.
    """
    zero, caption = columns["estimate"] == 0, ""
    if zero.size > limit and zero.any() and not zero.all():
        columns, caption = _taken(columns, ~zero), f"Not shown: {counted(zero.sum(), 'term')} of exactly 0."
    table = _taken(columns, slice(limit))
    estimates = table["estimate"]
    errors = table.get("se", np.full(len(estimates), np.nan))
    keys = list(table)[: list(table).index("estimate")]
    shown = [ListedColumn(key, cells(table[key]), text=True) for key in keys]
    dated = np.isin(table["term"], list(dates)) if dates else np.zeros(len(estimates), bool)

    def spelt(values: Any, sizes: Any) -> list[str]:
        return [(moment if day else measured)(*pair) for day, *pair in zip(dated, values, sizes, strict=True)]

    shown.append(ListedColumn("estimate", spelt(estimates, errors)))
    if "se" in table:
        sized = [measured(x, x) + " d" * bool(day) for x, day in zip(errors, dated, strict=True)]
        shown.append(ListedColumn("std. error", sized))
    if other:
        sizes = np.where(np.isnan(errors), np.nan, table["other"])
        shown.append(ListedColumn(f"{other} error", list(map(measured, sizes, sizes)), paired=True))
    if "p_value" in table:
        t, p = np.where(dated, np.nan, [table["statistic"], table["p_value"]])
        shown.append(ListedColumn("t", cells(t, 3), spare=True))
        shown.append(ListedColumn("p", list(map(p_value, p)), spare=any(dated)))
    if "lower" in table:
        for heading, ends in (f"{100 * level:g}% from", table["lower"]), ("to", table["upper"]):
            # One end of a profile interval can be far nearer than the error suggests.
            sizes = np.minimum(errors, np.abs(ends - estimates))
            shown.append(ListedColumn(heading, spelt(ends, sizes), paired=heading == "to"))
    return Listing(shown, caption, footer(len(columns["estimate"]), limit))


def tested_listing(heading: str, table: Mapping[str, Any], limit: int, *sizes: ListedColumn) -> Listing:
    """A line for each smooth or folded `term`: its `sizes`, and the `statistic` and `p_value` of its test."""
    shown = [ListedColumn(heading, cells(table["term"]), text=True), *sizes]
    if not np.isnan(table["p_value"]).all():
        shown.append(ListedColumn("F", cells(table["statistic"], 3)))
        shown.append(ListedColumn("p", list(map(p_value, table["p_value"]))))
    return Listing([x._replace(cells=x.cells[:limit]) for x in shown], "", footer(len(table["term"]), limit))


def edf_listings(smooths: Mapping[str, Mapping[str, Any]], limit: int) -> list[Listing]:
    """Side by side, from what `Fit.smooths` gives for each of several fits; none if they have no smooths."""
    terms = next(iter(smooths.values()))["term"]
    columns = {"smooth": terms, **{label: each["edf"] for label, each in smooths.items()}}
    return [listing(columns, limit, "Effective degrees of freedom", 3)] if len(terms) else []


def _taken(columns: Mapping[str, Any], index: Any) -> dict[str, Any]:
    return {name: np.asarray(values)[index] for name, values in columns.items()}


def footer(size: int, limit: int) -> str:
    return f"… and {count(size - limit)} more." if size > limit else ""
