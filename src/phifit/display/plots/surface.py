"""A fit over two numeric inputs: a surface among the points, or a map where the axes are flat."""

from typing import Any

import numpy as np
from matplotlib.colors import Normalize

from phifit.arrays import Floats
from phifit.display.plots.axis import set_up
from phifit.display.plots.canvas import COLOURS, FLAG, Canvas, caption, dots, legend, literal, rings
from phifit.display.plots.scene import Scene

STEPS = 41
#: Azimuths from which both horizontal axes can be read.
VIEWS = -150, -120, -60, -30, 30, 60, 120, 150


def draw(canvas: Canvas, scene: Scene, pair: list[int], data: bool) -> None:
    ax = canvas.panel(projection="3d", height=5.2)
    first, second = np.meshgrid(*(np.linspace(*scene.span(at), STEPS) for at in pair))
    rows = scene.held({pair[0]: first.ravel(), pair[1]: second.ravel()})
    heights = np.ma.masked_invalid(scene.plotted.curves(rows).reshape(first.shape))
    set_up(ax.xaxis, scene.inputs[pair[0]])
    set_up(ax.yaxis, scene.inputs[pair[1]])
    cloud = None
    if data and scene.points is not None:
        cloud = np.array([*scene.points.inputs.T[pair], scene.heights(pair)])
        caption(ax, scene.points.remark)
    (_solid if ax.name == "3d" else _flat)(ax, scene, (first, second, heights), cloud)
    legend(ax, loc="upper left")


def _solid(ax: Any, scene: Scene, mesh: tuple[Any, Any, Any], cloud: Floats | None) -> None:
    first, second, heights = mesh
    ax.computed_zorder = False
    ax.plot_surface(
        first, second, heights.filled(np.nan), cmap="viridis", alpha=0.55, linewidth=0, rasterized=True
    )
    ax.set_zlabel(literal(scene.plotted.response))
    for axis in ax.xaxis, ax.yaxis, ax.zaxis:
        axis.labelpad = 9
        axis.set_tick_params(labelsize="small")
    ax.view_init(elev=20, azim=_side_view(heights.filled(heights.mean())))
    ax.set_box_aspect(None, zoom=0.92)
    if cloud is not None and scene.points is not None:
        look = dots(scene.points.size)
        ax.scatter(*cloud, color=COLOURS[-1], depthshade=False, **look | {"s": 0.6 * look["s"]})
        if (flagged := scene.points.flagged).any():
            ax.scatter(*cloud[:, flagged], marker="x", color=FLAG, depthshade=False, label=scene.plotted.flag)


def _side_view(heights: Floats) -> float:
    """An azimuth from which the surface rises away from the eye and to one side, so is never seen edge-on."""
    across, along = (heights[:, -1] - heights[:, 0]).mean(), (heights[-1] - heights[0]).mean()
    downhill = np.degrees(np.arctan2(-along, -across))
    return min(VIEWS, key=lambda view: abs((view - downhill - 45 + 180) % 360 - 180))


def _flat(ax: Any, scene: Scene, mesh: tuple[Any, Any, Any], cloud: Floats | None) -> None:
    """Points take the colour of their y, so those that the fit misses stand out from the map."""
    filled = ax.contourf(*mesh, levels=14, cmap="viridis")
    ax.figure.colorbar(filled, ax=ax, label=literal(scene.plotted.response))
    if cloud is not None and scene.points is not None:
        look = dots(scene.points.size) | {"alpha": 1, "linewidths": 0.4, "edgecolors": "white"}
        ax.scatter(*cloud[:2], c=cloud[2], cmap="viridis", norm=Normalize(*filled.levels[[0, -1]]), **look)
        if (flagged := scene.points.flagged).any():
            ax.scatter(*cloud[:2, flagged], label=scene.plotted.flag, **rings(scene.points.outliers))
