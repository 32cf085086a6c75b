"""Pictures of the residuals, which show where a model's assumptions fail."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from phifit.arrays import Floats
from phifit.display.plots import edge
from phifit.display.plots.canvas import COLOURS, GREY, GUIDE, Canvas, caption, cloud, name_axes
from phifit.display.plots.labels import font, name_point, text_width
from phifit.display.plots.sample import EXTREME_ROWS, Points
from phifit.errors import OptionError
from phifit.notes import Option

TITLES = {
    "residuals": "Residuals against the fit",
    "qq": "Normal Q-Q",
    "scale-location": "Spread against the fit",
    "leverage": "Residuals against leverage",
}
NAMED_ROWS = 5
#: A trend is a running median over this many windows, of which each needs enough rows to be steady.
WINDOWS, TREND_ROWS = 12, 30
COOK_CONTOURS = 0.5, 1.0


def available(points: Points) -> list[str]:
    return [name for name in TITLES if name != "leverage" or name in points.figures]


def draw(canvas: Canvas, points: Points, names: Sequence[str], title: str = "") -> None:
    """The panels `names`, of which there is one or all."""
    if not (names := [name for name in names if name in available(points)]):
        other = Option("plot_kind", "residuals", 'kind="residuals"')
        raise OptionError("no_picture", "This result has no leverages. Plot ", other, " instead.")
    canvas.title(title if len(names) > 1 else TITLES[names[0]])
    painters = dict(zip(TITLES, (residuals, qq, scale_location, leverage), strict=True))
    caption((axes := canvas.panels(len(names)))[0], points.remark)
    for ax, name in zip(axes, names, strict=True):
        painters[name](ax, points)
        if text_width(ax.get_ylabel(), font(ax)) > 1.3 * ax.bbox.height * 72 / ax.figure.dpi:
            # The name of a low panel's axis would run into the one above, or into the title.
            ax.set_ylabel(ax.get_ylabel().replace("tandardised", "td."), loc="top")
        fits = text_width(max(TITLES.values(), key=len), font(ax)) < 1.1 * ax.bbox.width * 72 / ax.figure.dpi
        if len(names) > 1 and not ax.get_title() and fits:
            ax.set_title(TITLES[name], fontsize=font(ax))


def residuals(ax: Axes, points: Points) -> None:
    """A pattern here is something that the features have missed."""
    weighted = "weighted" in points.figures
    fitted, residual = points.figures["fitted"], points.figures["weighted" if weighted else "residual"]
    ax.axhline(0, **GUIDE)
    _trend(ax, *_cloud(ax, points, fitted, residual)[:, points.random])
    name_axes(ax, "Fitted value", "Weighted residual" if weighted else "Residual")


def scale_location(ax: Axes, points: Points) -> None:
    """A slope here is unequal spread."""
    fitted, size = points.figures["fitted"], np.abs(points.figures["standardized"])
    _trend(ax, *_cloud(ax, points, fitted, size, np.sqrt)[:, points.random])
    _from_zero(ax, "y")
    name_axes(ax, "Fitted value", "√|standardised residual|")


def qq(ax: Axes, points: Points) -> None:
    """Normal errors follow the line through the quartiles."""
    from scipy.special import ndtri

    finite = points.take(np.flatnonzero(np.isfinite(points.figures["standardized"])))
    ranked = finite.take(np.argsort(finite.figures["standardized"], kind="stable"))
    counts = _rows_represented(ranked)
    ranked, counts = ranked.take(np.flatnonzero(counts)), counts[counts > 0]
    values, shares = ranked.figures["standardized"], (np.cumsum(counts) - counts / 2) / counts.sum()
    if ranked.size:
        low, high = np.interp([0.25, 0.75], shares, values)
        ends = ndtri(shares[[0, -1]])
        ax.plot(ends, (low + high) / 2 + ends * (high - low) / (2 * ndtri(0.75)), **GUIDE)
    _cloud(ax, ranked, ndtri(shares), values)
    name_axes(ax, "Normal quantile", "Standardised residual")


def _rows_represented(ranked: Points) -> Floats:
    """The rows that each stands for. The two ends are complete, and the random sample stands for the rest."""
    counts = ranked.figures["count"].copy()
    if ranked.share < 1:
        inner = slice(EXTREME_ROWS, -EXTREME_ROWS)
        counts[inner] *= ranked.random[inner] / ranked.share
    return counts


def leverage(ax: Axes, points: Points) -> None:
    """Rows far to the right and far from zero steer the fit. Least squares has Cook's contours."""
    ax.axhline(0, **GUIDE)
    _cloud(ax, points, points.figures["leverage"], points.figures["standardized"])
    _from_zero(ax, "x")
    ax.locator_params(axis="x", nbins=5)
    ax.ticklabel_format(axis="x", scilimits=(-3, 3))
    name_axes(ax, "Leverage", "Standardised residual")
    if rank := points.rank:
        (_, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
        hat = np.linspace(0.005, 1, 200) * min(right, 1.0)
        for distance, sign in product(COOK_CONTOURS, (1, -1)):
            curve = sign * np.sqrt(distance * rank * (1 - hat) / hat)
            if (inside := (bottom < curve) & (curve < top)).any():
                # As an artist it leaves the limits alone.
                ax.add_artist(Line2D(hat, curve, color=COLOURS[1], linewidth=0.9, linestyle=":"))
                at = np.flatnonzero(inside)[inside.sum() // 2]
                name_point(ax, f"Cook {distance:g}", (hat[at], curve[at]), color=GREY)


def _from_zero(ax: Axes, axis: str) -> None:
    """Start an axis at 0, with the margin of that whole range at its other end."""
    ax.update_datalim([(0, 0)], updatex=axis == "x", updatey=axis == "y")
    getattr(ax.collections[0].sticky_edges, axis).append(0)
    ax.autoscale_view()


def _cloud(
    ax: Axes, points: Points, x: Floats, y: Floats, shown: Callable[[Any], Any] = np.asarray
) -> Floats:
    """Draw x and `shown` of y, with gross outliers at the edge. Returns where the points are drawn."""
    across, up = edge.edges(x, edge.bulk(x, design=True)), edge.edges(y, edge.bulk(y, 0.0))
    drawn = np.array([x.clip(*across), shown(y.clip(*up))])
    cloud(ax, drawn, points, color=COLOURS[0])
    name_flagged(ax, points, *drawn)
    caption(ax, edge.mark(ax, np.array([x, shown(y)]), drawn))
    return drawn


def name_flagged(ax: Axes, points: Points, x: Floats, y: Floats) -> None:
    """Write the line or row beside the worst of the flagged points, where there is room."""
    flagged = points.worst_flagged
    for at in flagged[np.isfinite(x[flagged]) & np.isfinite(y[flagged])][:NAMED_ROWS]:
        name_point(ax, points.place(at), (x[at], y[at]))


def _trend(ax: Axes, x: Floats, y: Floats) -> None:
    order = np.argsort(x, kind="stable")
    order = order[np.isfinite(y[order])]
    if order.size >= TREND_ROWS:
        span = max(order.size // 5, TREND_ROWS // 2)
        starts = np.linspace(0, order.size - span, WINDOWS).astype(int)
        windows = order[starts[:, None] + np.arange(span)]
        ax.plot(x[windows].mean(axis=1), np.median(y[windows], axis=1), color=COLOURS[1], linewidth=1.6)
