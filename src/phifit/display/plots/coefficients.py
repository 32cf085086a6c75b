"""Pictures of coefficients: with their intervals, against the quantile level, and along a penalty's path."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.display.plots import edge
from phifit.display.plots.axis import set_up
from phifit.display.plots.canvas import COLOURS, GUIDE, MARKERS, Canvas, caption, colour, literal, name_axes
from phifit.display.plots.space import Input
from phifit.errors import OptionError, suggestion

if TYPE_CHECKING:
    from phifit.tuning.path import Path

MOST_TERMS, NAMED_GROUPS, MOST_PANELS = 30, 15, 9
#: Lines of a path beyond this many are too faint to matter, and slow to draw.
PATH_LINES = 300

#: Columns "term" and "estimate", and "lower" and "upper" if there are intervals.
Estimates: TypeAlias = Mapping[str, Any]


def whiskers(
    canvas: Canvas, tables: Mapping[str, Estimates], terms: Sequence[str] | None, level: float
) -> None:
    """A row per term, a mark per table. The intercept is on another scale, so it waits to be asked for."""
    sizes: dict[str, float] = {}
    for table in tables.values():
        # Standard errors are free of units, so they say best how strong a term is.
        for term, size in zip(table["term"], np.abs(table.get("statistic", table["estimate"])), strict=True):
            sizes[term] = np.fmax(sizes.get(term, 0.0), size)
    names = _asked(terms, list(sizes))
    strongest = set(sorted(names, key=lambda name: -sizes[name])[:MOST_TERMS])
    shown = names if terms else [name for name in names if name in strongest]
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
        canvas.legend(ax, place="beside")
    canvas.title("Coefficients", f"the strongest {len(shown)} of {len(names):,}" if shown != names else "")


def _term_panels(
    canvas: Canvas, table: Estimates, terms: Sequence[str] | None, title: str
) -> Iterator[tuple[Any, str, Ints]]:
    """A panel for each term, with its rows of the table. Once all are drawn, the first gets the legend."""
    names = list(dict.fromkeys(map(str, table["term"])))
    shown = _asked(terms, names) if terms else names[: len(canvas.given) or MOST_PANELS]
    for ax, name in zip(canvas.panels(len(shown)), shown, strict=True):
        yield ax, name, np.flatnonzero(np.asarray(table["term"]) == name)
        if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
            ax.axhline(0, **GUIDE)
    canvas.legend(canvas.axes[0])
    canvas.title(title, "" if terms or shown == names else f"the first {len(shown)} of {len(names):,}")


def _drawn(true: Floats, ends: Floats) -> Floats:
    """Where estimates (axes × rows) go: at the edge, if their intervals' `ends` would flatten the others'."""
    return np.array([true[0], true[1].clip(*edge.edges(true[1], edge.bulk(ends.ravel())))])


def _frame(ax: Any, true: Floats, drawn: Floats, ends: Floats) -> None:
    """Mark the estimates at the edge, and show the others' intervals. One that is wild runs off the panel."""
    caption(ax, edge.mark(ax, true, drawn))
    shown = ends[:, true[1] == drawn[1]].ravel()
    shown = np.r_[drawn[1], shown.clip(*edge.edges(shown, edge.bulk(ends.ravel())))]
    if (low := np.fmin.reduce(shown)) < (high := np.fmax.reduce(shown)) - edge.NEGLIGIBLE * abs(low):
        ax.dataLim.intervaly = low, high
        ax.autoscale_view()


def by_key(canvas: Canvas, table: Estimates, key: Input, terms: Sequence[str] | None, level: float) -> None:
    """A number is an axis; a few groups are named; many are put in order of estimate."""
    keys, ranked = np.asarray(next(iter(table.values()))), len(key.levels) > NAMED_GROUPS
    for ax, name, rows in _term_panels(canvas, table, terms, f"Coefficients by {key.name}"):
        rows = rows[np.argsort(table["estimate"][rows])] if ranked else rows
        x, named = np.arange(rows.size) if key.levels else keys[rows], bool(key.levels) and not ranked
        true = np.array([x, table["estimate"][rows]], float)
        low, high = (table[end][rows] if end in table else true[1] * np.nan for end in ("lower", "upper"))
        # An estimate without an interval stands for it, once.
        ends = np.where(np.isfinite([low, high]), [low, high], [true[1], true[1] * np.nan])
        drawn = _drawn(true, ends)
        if np.isfinite(low).any():
            near, alpha = true[1] == drawn[1], 0.8 if named else 0.2
            look = {"color": COLOURS[0], "alpha": alpha, "label": f"{100 * level:g}% interval"}
            if key.levels:
                ax.vlines(x[near], low[near], high[near], rasterized=ranked, **look)
            else:
                ax.fill_between(x, low, high, where=near, linewidth=0, **look)
        marker, line = "o" if rows.size < 25 else "", "" if named else "-"
        ax.plot(*drawn, color=COLOURS[0], linestyle=line, marker=marker, markersize=4)
        _frame(ax, true, drawn, ends)
        name_axes(ax, f"{key.name}, in order of the estimate" if ranked else key.name, name)
        if named:
            set_up(ax.xaxis, key)
            ax.set_xlim(-0.5, rows.size - 0.5)


def over_time(
    canvas: Canvas,
    results: Mapping[str, tuple[Input, Estimates]],
    terms: Sequence[str] | None,
    level: float,
    windows: str,
) -> None:
    """A panel per term, and a line in its band per result and group. A few very wide bands are cut."""
    axes, tables = zip(*results.values(), strict=True)
    if len({one.kind for one in axes}) > 1:
        raise OptionError(
            "unlike_fits", "These fits run along different kinds of time. Plot them one by one."
        )
    for label, one in zip(results, tables, strict=True):
        one["group"] = np.char.strip(np.char.add(f"{label} ", one["group"]))
    table = {
        name: np.concatenate([one.get(name, one["estimate"]) for one in tables])
        for name in ("time", "group", "term", "estimate", "lower", "upper")
    }
    groups = list(dict.fromkeys(table["group"].tolist()))
    for ax, name, rows in _term_panels(canvas, table, terms, f"Coefficients in {windows}"):
        true = np.array([table["time"][rows], table["estimate"][rows]], float)
        ends = np.array([table["lower"][rows], table["upper"][rows]])
        reach = np.nan_to_num(ends[1] - true[1])
        reach = reach.clip(max=np.quantile(reach[reach > 0], 0.95, method="lower") if reach.any() else 0)
        drawn = _drawn(true, seen := np.array([true[1] - reach, true[1] + reach]))
        for index, group in enumerate(groups):
            at, label = table["group"][rows] == group, literal(group or f"{100 * level:g}% interval")
            ax.plot(*drawn[:, at], color=colour(index), linewidth=1.2, label=label if group else None)
            if reach[at].any():
                look = {"color": colour(index), "alpha": 0.2, "linewidth": 0, "label": "" if group else label}
                ax.fill_between(true[0, at], *ends[:, at], where=(true[1] == drawn[1])[at], **look)
        _frame(ax, true, drawn, seen)
        name_axes(ax, axes[0].name, name)
        set_up(ax.xaxis, axes[0])


def path(canvas: Canvas, found: "Path", terms: Sequence[str] | None) -> None:
    """Each coefficient against the penalty's strength. Those that last longest or grow largest are named."""
    names, ax = list(found.names), canvas.panel()
    places = {name: at for at, name in enumerate(names)}
    wanted = [places[name] for name in _asked(terms, names)]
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
    canvas.legend(ax, place="beside")
    caption(ax, f"{PATH_LINES} of {len(wanted):,} terms" if len(wanted) > PATH_LINES else "")
    canvas.title("Penalty path")


def _asked(terms: Sequence[str] | None, names: list[str]) -> list[str]:
    if not terms:
        return [name for name in names if name != "Intercept"] or names
    wanted = [terms] if isinstance(terms, str) else list(terms)
    for term in wanted:
        if term not in names:
            raise OptionError(
                "unknown_term", f'The model has no term "{term}". {suggestion(str(term), names, "terms")}'
            )
    return wanted
