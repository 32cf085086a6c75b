"""The picture of a fit: a curve for one input, a surface for two, and a panel per input for more."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from phifit.display.plots import surface
from phifit.display.plots.canvas import Canvas, legend
from phifit.display.plots.panel import Panel, Style
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.scene import Scene
from phifit.display.plots.space import COLOURED_LEVELS
from phifit.errors import OptionError, quoted

MOST_PANELS, LEVEL = 9, 0.95
#: The most levels of a category that get a confidence band unasked.
BANDED_LEVELS = 4


def draw(
    canvas: Canvas,
    plotted: PlotData,
    *,
    x: str | Sequence[str] | None = None,
    by: str | None = None,
    band: str | None = "auto",
    level: float | None = None,
    data: bool = True,
    limits: Mapping[str, Any] | None = None,
    log: bool | None = None,
) -> None:
    scene, space = Scene(plotted, limits or {}, log), plotted.space
    asked = None if x is None else [space.position(name) for name in dict.fromkeys(np.ravel(x).tolist())]
    hue = _hue(scene, by, asked)
    chosen = asked or [at for at in range(len(space.inputs)) if at != hue]
    bare = hue is None and band in ("auto", None) and level is None and not log
    if _is_surface(plotted, chosen) and bare and len(canvas.given) < 2:
        surface.draw(canvas, scene, chosen, data)
        canvas.title(plotted.title)
        return
    crowded = hue is not None and len(space.inputs[hue].levels) > BANDED_LEVELS
    style = Style(_bands(plotted.band_kinds, band, level, crowded), LEVEL if level is None else level, data)
    count = min(len(chosen), len(canvas.given) or MOST_PANELS)
    if omitted := not asked and count < len(chosen):
        chosen = _strongest(scene, chosen, count)
    axes = canvas.panels(len(chosen) or 1, share_y=True)
    for ax, at in zip_longest(axes, chosen):
        Panel(ax, scene, style, at, hue).draw()
    legend(axes[0], None if hue is None else space.inputs[hue].name)
    canvas.title(plotted.title, f"{count} of {len(space.inputs):,} inputs" if omitted else plotted.remark)


def panel_inputs(plotted: PlotData) -> list[str]:
    """The inputs that get a panel each; none where a single picture shows the whole model."""
    scene, space = Scene(plotted, {}), plotted.space
    hue = _hue(scene, None, None)
    chosen = [at for at in range(len(space.inputs)) if at != hue]
    if len(chosen) < 2 or (hue is None and _is_surface(plotted, chosen)):
        return []
    return [space.names[at] for at in _strongest(scene, chosen, MOST_PANELS)]


def _is_surface(plotted: PlotData, chosen: list[int]) -> bool:
    numbers = not any(plotted.space.inputs[at].levels for at in chosen)
    return len(chosen) == 2 and numbers and len(plotted.labels) == 1 and not plotted.levels


def _strongest(scene: Scene, inputs: list[int], count: int) -> list[int]:
    if len(inputs) <= count:
        return inputs
    order = scene.by_effect()
    return sorted(order[np.isin(order, inputs)][:count].tolist())


def _hue(scene: Scene, by: str | None, shown: list[int] | None) -> int | None:
    """The category that colours the picture: the one asked for, or the second of two inputs."""
    few = [at for at, column in enumerate(scene.inputs) if 0 < len(column.levels) <= COLOURED_LEVELS]
    few = [at for at in few if at not in (shown or ()) and len(scene.inputs) > 1]
    if (by := by or scene.plotted.by) is None:
        return few[-1] if few and len(scene.inputs) == 2 and len(scene.plotted.labels) == 1 else None
    if (at := scene.plotted.space.position(by)) not in few:
        if by == scene.plotted.by:
            return None
        raise OptionError(
            "bad_option",
            f'by="{by}" cannot colour the picture. Give a category with at most {COLOURED_LEVELS} levels '
            "that is not on the axis.",
        )
    return at


def _bands(kinds: tuple[str, ...], band: str | None, level: float | None, crowded: bool) -> tuple[str, ...]:
    if band == "auto":
        band = "confidence" if level is not None or ("confidence" in kinds and not crowded) else None
    if band is None:
        if level is not None:
            raise OptionError("bad_option", "level is for a band, but band is None. Give only one.")
        return ()
    if band not in kinds:
        raise OptionError(
            "no_interval",
            f"This result has no band {band!r}. Give band={quoted(kinds) + ' or ' if kinds else ''}None.",
        )
    return tuple(kind for kind in dict.fromkeys([band, "confidence"]) if kind in kinds)
