"""A fit over two numeric inputs: a surface among the points, or a contour map."""

from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.colors import BoundaryNorm

from phifit.arrays import Floats
from phifit.display.plots import edge
from phifit.display.plots.axis import set_scale, set_up
from phifit.display.plots.canvas import COLOURS, FLAG, Canvas, caption, dots, literal, rings
from phifit.display.plots.labels import NARROW, SMALL, font
from phifit.display.plots.scales import Scale
from phifit.display.plots.scene import Scene
from phifit.display.plots.vertical import DRAGGED, DRAGGED_OFF, Vertical
from phifit.errors import OptionError

SURFACE_STEPS, MAP_STEPS, CONTOURS = 41, 81, 12
#: A map is pale further than this from every row, as a part of its sides; or, where rows are few, than
#: `SPARSE` times the side of the square that each would have.
FAR, SPARSE = 0.1, 1.5
#: The part of a map that a cloud of rows leaves empty in any case, which is not worth marking.
CORNERS = 0.15
#: Azimuths from which both horizontal axes can be read.
VIEWS = -150, -120, -60, -30, 30, 60, 120, 150


def draw(canvas: Canvas, scene: Scene, pair: list[int]) -> None:
    """A map where that is asked for, the caller's axes are flat, or an axis is logarithmic."""
    vertical, scales = Vertical(scene), [scene.scale(at) for at in pair]
    inside = scene.within(pair[0]) & scene.within(pair[1])
    points = scene.points.take(np.flatnonzero(inside)) if scene.points and scene.options.data else None
    true = np.empty((3, 0))
    if points is not None:
        true = np.array([*points.inputs.T[pair], vertical.values(scene.heights(pair)[inside])])
    flat = scene.options.contour or vertical.log or any(one.log for one in scales)
    tall = 4.2 if scene.options.size == "column" else 5.2
    ax = canvas.panel() if flat else canvas.panel(projection="3d", height=tall)
    if ax.name == "3d" and flat:
        advice = "A contour map, or a logarithmic axis, needs flat axes. Give such, or leave ax out."
        raise OptionError("bad_option", advice)
    steps = SURFACE_STEPS if ax.name == "3d" else MAP_STEPS
    first, second = np.meshgrid(*(scene.scale(at).steps(scene.span(at), steps) for at in pair))
    rows = scene.held({pair[0]: first.ravel(), pair[1]: second.ravel()})
    heights = np.ma.masked_invalid(vertical.values(scene.plotted.curves(rows)).reshape(first.shape))
    for axis, scale in zip((ax.xaxis, ax.yaxis), scales, strict=True):
        set_scale(axis, scale)
    name = literal(vertical.name) + "\n(other inputs held)" * (len(scene.inputs) > 2)
    drawn = np.array([true[0].clip(*scene.edges(pair[0])), true[1].clip(*scene.edges(pair[1])), true[2]])
    flagged = np.zeros(0, bool) if points is None else points.flagged
    remark = ""
    if ax.name == "3d":
        rest, bare = edge.bulk(true[2], heights.compressed()), edge.bulk(true[2])
        missed = np.median(np.abs(points.figures["residual"])) if points and bare else 0
        if bare and not vertical.limits and min(2 * missed, heights.ptp() / DRAGGED) > (span := np.ptp(bare)):
            rest, remark = bare, DRAGGED_OFF
            heights = np.ma.masked_outside(heights, bare[0] - span / 5, bare[1] + span / 5)
        drawn[2] = true[2].clip(*vertical.limits or edge.edges(true[2], rest))
        _solid(ax, (first, second, heights), name, drawn)
        look = {"marker": "x", "color": FLAG, "depthshade": False}
    else:
        scale = vertical.scale(true[2] if true.size else heights.compressed())
        beyond = _beyond_rows(scene, pair, (first, second))
        levels = _levels(heights[beyond < 1] if (beyond < 1).any() else heights, scale, vertical.limits)
        _flat(ax, (first, second, heights), name, drawn, levels)
        if beyond.any():
            ax.contourf(first, second, beyond, [1, np.inf], colors="white", alpha=0.8, zorder=2.2)
            remark = "Pale: far from every row"
        true, drawn, look = true[:2], drawn[:2], rings(ax, scene.points.outliers if scene.points else 0)
    # Only now: on an axis of dates, Matplotlib would take a mesh of days for microseconds.
    for axis, at in zip((ax.xaxis, ax.yaxis), pair, strict=True):
        set_up(axis, scene.inputs[at])
    if flagged.any():
        ax.scatter(*drawn[:, flagged], label=scene.plotted.flag, **look)
    far = edge.mark(ax, true, drawn, FLAG if ax.name == "3d" else "k")
    caption(ax, scene.points.remark if scene.points and points else "", far, remark, below=ax.name != "3d")
    canvas.legend(ax, place="upper left" if ax.name == "3d" else "below")


def _beyond_rows(scene: Scene, pair: list[int], mesh: tuple[Floats, Floats]) -> Floats:
    """How far each place is from the nearest row, where 1 is as far as the map can be trusted."""
    if scene.points is None:
        return np.zeros(mesh[0].shape)
    from scipy.spatial import KDTree

    def unit(values: Floats, at: int) -> Floats:
        low, high = scene.scale(at).forward(np.array(scene.span(at)))
        return np.nan_to_num((scene.scale(at).forward(values) - low) / (high - low or 1.0), neginf=-9)

    tree = KDTree(np.column_stack([unit(scene.points.inputs[:, at], at) for at in pair]))
    distances = tree.query(np.stack(list(map(unit, mesh, pair)), axis=-1))[0]
    beyond = distances / max(FAR, SPARSE / np.sqrt(len(np.unique(tree.data, axis=0))))
    return beyond * (np.mean(beyond > 1) > CORNERS)


def _solid(ax: Any, mesh: tuple[Any, Any, Any], name: str, cloud: Floats) -> None:
    first, second, heights = mesh
    ax.computed_zorder = False
    ax.plot_surface(
        first, second, heights.filled(np.nan), cmap="viridis", alpha=0.55, linewidth=0, rasterized=True
    )
    ax.set_zlabel(name)
    for axis in ax.xaxis, ax.yaxis, ax.zaxis:
        axis.labelpad = 5 * font(ax) - 41
        axis.set_tick_params(labelsize=font(ax, SMALL), pad=2 * font(ax) - 17)
        if isinstance(axis.get_major_locator(), ticker.AutoLocator):
            axis.get_major_locator().set_params(nbins=5)
    ax.view_init(elev=20, azim=_side_view(heights.filled(heights.mean() if heights.count() else 0)))
    ax.set_box_aspect(None, zoom=0.92 if ax.figure.figure.get_figwidth() > NARROW else 0.85)
    if cloud.size:
        look = dots(ax, cloud.shape[1])
        ax.scatter(*cloud, color=COLOURS[-1], depthshade=False, **look | {"s": 0.6 * look["s"]})


def _side_view(heights: Floats) -> float:
    """An azimuth from which the surface rises away from the eye and to one side, so is never seen edge-on."""
    across, along = (heights[:, -1] - heights[:, 0]).mean(), (heights[-1] - heights[0]).mean()
    downhill = np.degrees(np.arctan2(-along, -across))
    return min(VIEWS, key=lambda view: abs((view - downhill - 45 + 180) % 360 - 180))


def _levels(heights: Any, scale: Scale, limits: edge.Ends | None) -> Floats:
    """Round numbers, at about even steps along the scale."""
    low, high = limits or (heights.min(), heights.max())
    if scale.log and high > 10 * (least := low if low > 0 else scale.least or 1.0):
        decades = np.log10(high / least)
        multiples = [1, 1.5, 2, 3, 5, 7] if decades < 2.2 else [1, 2, 5] if decades < 5 else [1]
        steps = np.outer(10.0 ** np.arange(np.floor(np.log10(least)), np.log10(high) + 1), multiples).ravel()
        return steps[max(np.searchsorted(steps, least, "right") - 1, 0) : np.searchsorted(steps, high) + 1]
    return np.array(ticker.MaxNLocator(CONTOURS, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))


def _flat(ax: Any, mesh: tuple[Any, Any, Any], name: str, cloud: Floats, levels: Floats) -> None:
    """Points take the colour of their y, so those that the fit misses stand out from the map."""
    colours = {"cmap": colormaps["viridis"], "norm": BoundaryNorm(levels, 256)}
    ends = int(mesh[2].min() < levels[0]) + 2 * int(mesh[2].max() > levels[-1])
    filled = ax.contourf(*mesh, levels=levels, extend=("neither", "min", "max", "both")[ends], **colours)
    ax.contour(*mesh, levels=levels, colors="white", linewidths=0.4, linestyles="-", alpha=0.6)
    ax.use_sticky_edges = False
    ax.margins(0.02)
    ax.grid(False)
    bar = ax.figure.colorbar(filled, ax=ax, format="{x:.10g}")
    bar.set_label(name, size=font(ax))
    bar.ax.tick_params(labelsize=font(ax, SMALL))
    bar.minorticks_off()
    bar.outline.set_visible(False)
    if cloud.size:
        look = dots(ax, cloud.shape[1]) | {"alpha": 1, "linewidths": 0.4, "edgecolors": "white"}
        ax.scatter(*cloud[:2], c=cloud[2], zorder=2.5, **colours, **look)
