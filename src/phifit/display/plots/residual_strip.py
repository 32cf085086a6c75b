"""The low panel of residuals under each panel of a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from phifit.display.plots import edge
from phifit.display.plots.canvas import GUIDE, MARKERS, cloud, colour, dots, literal
from phifit.display.plots.panel import Panel


def draw(strips: Sequence[Any], panels: Sequence[Panel]) -> None:
    """Residuals are in the units of the left side. Several curves each have theirs, in their colour."""
    scene = panels[0].series.scene
    plotted, points = scene.plotted, scene.plotted.rows()
    if len(plotted.labels) > 1 and not plotted.levels:
        name, residuals = "Residual", points.figures["y"] - plotted.curves(points.inputs).T
    elif "weighted" in points.figures:
        name, residuals = "Weighted\nresidual", points.figures["weighted"][None]
    else:
        name, residuals = "Residual", points.figures["residual"][None]
    if plotted.levels:
        name += f" ({plotted.labels[len(plotted.levels) // 2]})"
    if plotted.transformed:
        name += f"\nin {literal(plotted.response, 14)}"
    # Beside others, a curve that is off the scale has residuals that are too.
    off = panels[0].view.off & ~panels[0].view.off.all()
    kept = np.flatnonzero(~off.all(axis=0)) if len(residuals) > 1 else [0]
    sound = ~off[panels[0].series.group].all(axis=1)
    rest = edge.bulk(values := residuals[kept][:, sound].ravel(), 0.0)
    ends = edge.edges(residuals[kept], rest or (None if sound.all() else (values.min(), values.max())))
    for ax, panel in zip(strips, panels, strict=True):
        if not ax.get_shared_x_axes().joined(ax, panel.ax):
            ax.sharex(panel.ax)
        panel.hand_axis_to(ax)
        ax.axhline(0, **GUIDE)
        for index in kept:
            true = np.array([panel.series.x, residuals[index]])[:, panel.inside]
            drawn = np.array([panel.drawn_x, true[1].clip(*ends)])
            if len(residuals) == 1:
                cloud(ax, drawn, points.take(np.flatnonzero(panel.inside)), color=panel.tints)
            else:
                tints = colour(panel.earlier + int(index)) if panel.series.hue is None else panel.tints
                look = dots(ax, residuals.size) | {"edgecolors": tints, "linewidths": 0.7}
                ax.scatter(*drawn, marker=MARKERS[index % len(MARKERS)], facecolors="none", **look)
            edge.mark(ax, true, drawn)
        ax.margins(y=0.14)
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
        ax.set_ylabel(name)
    strips[0].figure.align_ylabels([*strips, *(panel.ax for panel in panels)])
