"""Pictures of the residuals, which show where a model's assumptions fail."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from phifit.arrays import Floats
from phifit.display.plots.canvas import COLOURS, GREY, GUIDE, Canvas, caption, dots, name_axes, rings
from phifit.display.plots.sample import EXTREME_ROWS, Points
from phifit.errors import OptionError
from phifit.notes import Option

TITLES = {
    "residuals": "Residuals against the fit",
    "qq": "Normal Q-Q",
    "scale-location": "Spread against the fit",
    "leverage": "Residuals against leverage",
}
#: The rows that are named, and the least distance between two names as a part of the picture.
NAMED_ROWS, NAME_GAP = 5, (0.16, 0.06)
#: A trend is a running median over this many windows, of which each needs enough rows to be steady.
WINDOWS, TREND_ROWS = 12, 30
COOK_CONTOURS = 0.5, 1.0
#: Flagged rows this many times as far out as all others would flatten those. They are drawn at `EDGE` times.
FAR, EDGE = 10.0, 2.0
#: Below this part of the largest residual, the others are rounding errors and have no pattern to show.
NEGLIGIBLE = 1e-9


def available(points: Points) -> list[str]:
    return [name for name in TITLES if name != "leverage" or name in points.figures]


def draw(canvas: Canvas, points: Points, names: Sequence[str]) -> None:
    """The panels `names`, of which there is one or all."""
    if not (names := [name for name in names if name in available(points)]):
        other = Option("plot_kind", "residuals", 'kind="residuals"')
        raise OptionError("no_picture", "This result has no leverages. Plot ", other, " instead.")
    painters = dict(zip(TITLES, (residuals, qq, scale_location, leverage), strict=True))
    for ax, name in zip(canvas.panels(len(names)), names, strict=True):
        painters[name](ax, points)
        ax.set_title(ax.get_title() or TITLES[name], fontsize="medium")


def residuals(ax: Axes, points: Points) -> None:
    """A pattern here is something that the features have missed."""
    weighted = "weighted" in points.figures
    fitted, residual = points.figures["fitted"], points.figures["weighted" if weighted else "residual"]
    ax.axhline(0, **GUIDE)
    _cloud(ax, points, fitted, residual, closer=True)
    _trend(ax, fitted[points.random], residual[points.random])
    name_axes(ax, "Fitted value", "Weighted residual" if weighted else "Residual")


def scale_location(ax: Axes, points: Points) -> None:
    """A slope here is unequal spread."""
    fitted, size = points.figures["fitted"], np.sqrt(np.abs(points.figures["standardized"]))
    _cloud(ax, points, fitted, size)
    _trend(ax, fitted[points.random], size[points.random])
    ax.set_ylim(bottom=0)
    name_axes(ax, "Fitted value", "√|standardised residual|")


def qq(ax: Axes, points: Points) -> None:
    """Normal errors follow the line through the quartiles."""
    from scipy.special import ndtri

    finite = points.take(np.flatnonzero(np.isfinite(points.figures["standardized"])))
    ranked = finite.take(np.argsort(finite.figures["standardized"], kind="stable"))
    counts = _rows_represented(ranked)
    ranked, counts = ranked.take(np.flatnonzero(counts)), counts[counts > 0]
    values, shares = (
        ranked.figures["standardized"],
        (np.cumsum(counts) - counts / 2) / counts.sum(),
    )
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
    ax.set_xlim(left=0)
    ax.ticklabel_format(axis="x", scilimits=(-3, 3))
    name_axes(ax, "Leverage", "Standardised residual")
    if rank := points.rank:
        ax.autoscale(False)
        reach = min(ax.get_xlim()[1], 1.0)
        hat = np.linspace(reach / 200, reach, 200)
        for distance in COOK_CONTOURS:
            for sign in 1, -1:
                edge = sign * np.sqrt(distance * rank * (1 - hat) / hat)
                ax.plot(hat, edge, color=COLOURS[1], linewidth=0.9, linestyle=":")
                ax.annotate(
                    f"Cook {distance:g}", (hat[-2], edge[-2]), ha="right", fontsize="x-small", color=GREY
                )


def _cloud(ax: Axes, points: Points, x: Floats, y: Floats, closer: bool = False) -> None:
    """`closer` brings flagged rows that are far out to the edge, so that the pattern of the rest shows."""
    flagged, remarks = points.flagged, [points.remark]
    reach, furthest = (np.abs(y[rows]).max(initial=0) for rows in (~flagged, flagged))
    if closer and furthest > FAR * reach > NEGLIGIBLE * furthest:
        y = y.clip(-EDGE * reach, EDGE * reach)
        ax.margins(y=0.12)
        remarks.append(f"Rows at the edge lie further out, up to {furthest:.3g}")
    ax.scatter(x, y, color=COLOURS[0], **dots(points.size))
    if flagged.any():
        ax.scatter(x[flagged], y[flagged], **rings(points.outliers))
    name_flagged(ax, points, x, y)
    caption(ax, "; ".join(filter(None, remarks)))


def name_flagged(ax: Axes, points: Points, x: Floats, y: Floats) -> None:
    """Write the line or row beside the worst of the flagged points, where there is room."""
    flagged = points.worst_flagged
    flagged = flagged[np.isfinite(x[flagged]) & np.isfinite(y[flagged])]
    ax.autoscale_view()
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    taken: list[Floats] = []
    for at in flagged[:NAMED_ROWS]:
        spot = np.array([(x[at] - left) / (right - left), (y[at] - bottom) / (top - bottom)])
        if all((np.abs(spot - other) > NAME_GAP).any() for other in taken):
            taken.append(spot)
            shift, side = (-8, "right") if spot[0] > 0.75 else (8, "left")
            # Away from the fit, which would otherwise run through the name of a point that lies near it.
            lift = 11 * np.sign(points.figures["residual"][at]) * (0.15 < spot[1] < 0.85)
            shift, side = (0, "center") if lift and 0.05 < spot[0] < 0.95 else (shift, side)
            place: dict[str, Any] = {
                "xytext": (shift, lift),
                "textcoords": "offset points",
                "ha": side,
                "va": "center",
            }
            ax.annotate(points.place(at), (x[at], y[at]), fontsize="x-small", **place)


def _trend(ax: Axes, x: Floats, y: Floats) -> None:
    order = np.argsort(x, kind="stable")
    order = order[np.isfinite(y[order])]
    if order.size >= TREND_ROWS:
        span = max(order.size // 5, TREND_ROWS // 2)
        starts = np.linspace(0, order.size - span, WINDOWS).astype(int)
        windows = order[starts[:, None] + np.arange(span)]
        ax.plot(x[windows].mean(axis=1), np.median(y[windows], axis=1), color=COLOURS[1], linewidth=1.6)
