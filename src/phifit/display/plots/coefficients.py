"""Pictures of coefficients: with their intervals, against the quantile level, and along a penalty's path."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.display.plots.axis import set_up
from phifit.display.plots.canvas import COLOURS, GUIDE, Canvas, caption, colour, legend, literal, name_axes
from phifit.display.plots.space import Input
from phifit.errors import OptionError, suggestion

MOST_TERMS, NAMED_GROUPS, MOST_PANELS = 30, 15, 9
MARKERS = "osD^vP*X"
#: Lines of a path beyond this many are too faint to matter, and slow to draw.
PATH_LINES = 300

#: A table with "term" and "estimate", and "lower" and "upper" if there are intervals.
Table = Mapping[str, Any]


def whiskers(canvas: Canvas, tables: Mapping[str, Table], terms: Sequence[str] | None, level: float) -> None:
    """A row per term, a mark per table. The intercept is on another scale, so it waits to be asked for."""
    sizes: dict[str, float] = {}
    for table in tables.values():
        for term, size in zip(table["term"], _sizes(table), strict=True):
            sizes[term] = max(sizes.get(term, 0.0), size)
    names = _asked(terms, list(sizes))
    shown = names if terms else [names[at] for at in _largest([sizes[name] for name in names], MOST_TERMS)]
    ax = canvas.panel(height=1.4 + len(shown) * (0.2 + 0.08 * min(len(tables), len(COLOURS))))
    ax.axvline(0, **GUIDE)
    for index, (label, table) in enumerate(tables.items()):
        row_of = {term: row for row, term in enumerate(table["term"])}
        slots = np.array([slot for slot, name in enumerate(shown) if name in row_of], int)
        rows, y = [row_of[shown[slot]] for slot in slots], slots + 0.7 * ((index + 0.5) / len(tables) - 0.5)
        if "lower" in table:
            ax.hlines(y, table["lower"][rows], table["upper"][rows], color=colour(index), linewidth=1.6)
        look = {"color": colour(index), "marker": MARKERS[index % len(MARKERS)], "markersize": 5}
        ax.plot(table["estimate"][rows], y, linestyle="", label=literal(label), **look)
    ax.set_yticks(range(len(shown)), [literal(name, 28) for name in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    intervals = any("lower" in table for table in tables.values())
    ax.set_xlabel(f"Estimate and {100 * level:g}% interval" if intervals else "Estimate")
    if 1 < len(tables) <= len(COLOURS):
        legend(ax)
    canvas.title("Coefficients", f"the strongest {len(shown)} of {len(names):,}" if shown != names else "")


def against_level(
    canvas: Canvas, levels: Floats, tables: Sequence[Table], terms: Sequence[str] | None, level: float
) -> None:
    """A panel per term, from a table per quantile. A slope that changes with the level is unequal spread."""
    names = list(tables[0]["term"])
    shown, remark = _panels(canvas, terms, names)
    order = np.argsort(levels)
    for ax, name in zip(canvas.panels(len(shown)), shown, strict=True):
        at = names.index(name)
        estimate, lower, upper = (
            np.array([tables[one][key][at] if key in tables[one] else np.nan for one in order])
            for key in ("estimate", "lower", "upper")
        )
        if np.isfinite(lower).any():
            label = f"{100 * level:g}% interval"
            ax.fill_between(
                levels[order], lower, upper, color=COLOURS[0], alpha=0.2, linewidth=0, label=label
            )
        ax.plot(
            levels[order], estimate, color=COLOURS[0], marker="o" if len(levels) < 25 else "", markersize=4
        )
        if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
            ax.axhline(0, **GUIDE)
        name_axes(ax, "Quantile level", name)
    legend(canvas.axes[0])
    canvas.title("Coefficients against level", remark)


def by_group(canvas: Canvas, table: Table, by: str, terms: Sequence[str] | None, level: float) -> None:
    """A panel per term. A few groups are named; many are put in order of their estimates."""
    shown, remark = _panels(canvas, terms, list(dict.fromkeys(table["term"])))
    keys = next(iter(table.values()))
    for ax, name in zip(canvas.panels(len(shown)), shown, strict=True):
        rows = np.flatnonzero(np.asarray(table["term"]) == name)
        named = rows.size <= NAMED_GROUPS
        rows = rows if named else rows[np.argsort(table["estimate"][rows])]
        if "lower" in table:
            look = {"color": COLOURS[0], "alpha": 0.8 if named else 0.2, "rasterized": not named}
            ends = table["lower"][rows], table["upper"][rows]
            ax.vlines(np.arange(rows.size), *ends, label=f"{100 * level:g}% interval", **look)
        ax.plot(table["estimate"][rows], color=COLOURS[0], linestyle="" if named else "-", marker="o" * named)
        name_axes(ax, f"{by}, in order of the estimate", name)
        if named:
            set_up(ax.xaxis, Input(by, "label", tuple(str(keys[row]) for row in rows)))
            ax.set_xlim(-0.5, rows.size - 0.5)
    legend(canvas.axes[0])
    canvas.title(f"Coefficients by {by}", remark)


def _panels(canvas: Canvas, terms: Sequence[str] | None, names: list[str]) -> tuple[list[str], str]:
    """The terms that get a panel, and a remark if some do not."""
    shown = _asked(terms, names) if terms else names[: len(canvas.given) or MOST_PANELS]
    return shown, "" if terms or shown == names else f"the first {len(shown)} of {len(names):,}"


def path(canvas: Canvas, found: Any, terms: Sequence[str] | None) -> None:
    """Each coefficient against the penalty's strength. Those that last longest or grow largest are named."""
    names, ax = list(found.names), canvas.panel()
    wanted = (
        [names.index(name) for name in _asked(terms, names)]
        if terms
        else range(names[0] == "Intercept", len(names))
    )
    coef = np.nan_to_num(found.coef[:, wanted])
    ranked = np.lexsort((-np.abs(coef).max(axis=0), -np.count_nonzero(coef, axis=0)))
    named = np.sort(ranked[: len(COLOURS)])
    for at in ranked[len(COLOURS) : PATH_LINES]:
        ax.plot(found.strengths, coef[:, at], color="0.75", linewidth=0.7)
    for index, at in enumerate(named):
        ax.plot(found.strengths, coef[:, at], color=colour(index), label=literal(names[wanted[at]], 20))
    if found.strength > 0:
        ax.axvline(found.strength, label="this fit", **GUIDE)
    ax.set_xscale("log")
    name_axes(ax, "Strength of the penalty", "Coefficient")
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    caption(ax, f"{PATH_LINES} of {len(wanted):,} terms" if len(wanted) > PATH_LINES else "")
    canvas.title("Penalty path")


def _asked(terms: Sequence[str] | None, names: list[str]) -> list[str]:
    if not terms:
        return [name for name in names if name != "Intercept"] or names
    wanted = [terms] if isinstance(terms, str) else list(terms)
    for term in wanted:
        if term not in names:
            raise OptionError(f'The model has no term "{term}". {suggestion(str(term), names, "terms")}')
    return wanted


def _sizes(table: Table) -> Floats:
    """How strong each term is: in standard errors where there are any, since those are free of units."""
    return np.nan_to_num(np.abs(table["statistic" if "statistic" in table else "estimate"]))


def _largest(sizes: Sequence[float], count: int) -> Ints:
    return np.sort(np.argsort(-np.array(sizes), kind="stable")[:count])
