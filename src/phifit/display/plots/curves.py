"""The picture of a fit: a curve for one input, a surface for two, and a panel per input for more."""

import numpy as np

from phifit.display.plot_options import LEVEL, PlotOptions, option
from phifit.display.plots import residual_strip, surface
from phifit.display.plots.canvas import Canvas, literal
from phifit.display.plots.labels import font
from phifit.display.plots.panel import Panel
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.scene import Scene
from phifit.display.plots.series import Series
from phifit.display.plots.space import COLOURED_LEVELS
from phifit.display.plots.vertical import Vertical, View
from phifit.errors import OptionError, quoted

MOST_PANELS = 9
#: The most levels of a category that get a confidence band unasked.
BANDED_LEVELS = 4


def draw(canvas: Canvas, plotted: PlotData) -> None:
    options, space = canvas.options, plotted.space
    scene = Scene(plotted, options)
    names = () if options.x is None else dict.fromkeys(np.ravel(options.x).tolist())
    asked = [space.position(name) for name in names]
    hue = _hue(scene, options.by, asked, own_axes=not canvas.given)
    chosen = asked or _unasked(plotted, hue)
    if options.residuals:
        plotted.rows()
    if pair := _pair(canvas, scene, chosen, hue, bool(asked)):
        surface.draw(canvas, scene, pair)
        canvas.title(plotted.title, plotted.remark)
        return
    count = min(len(chosen), -(-len(canvas.given) // (1 + options.residuals)) or MOST_PANELS)
    if omitted := not asked and count < len(chosen):
        chosen = _strongest(scene, chosen, count)
    crowded = hue is not None and len(space.inputs[hue].levels) > BANDED_LEVELS
    bands, level = _bands(plotted.band_kinds, options, crowded), options.level or LEVEL
    series = [Series(scene, at, hue, bands, level) for at in chosen or [None]]  # type: ignore[list-item]
    view = View(Vertical(scene), series)
    apart = _fans_apart(canvas, series)
    axes = canvas.panels(len(apart or series), share_y=True)
    panels = [
        Panel(ax, series[0], view, only=k) if apart else Panel(ax, series[k], view)
        for k, ax in enumerate(axes)
    ]
    for panel in panels:
        panel.draw()
    for group in apart:
        name = f"{space.names[series[0].shown[-1]]}: {series[0].groups[group]}"
        axes[group].set_title(literal(name), fontsize=font(axes[group]))
    if canvas.strips:
        residual_strip.draw(canvas.strips, panels)
    if not canvas.given:
        for ax in axes + canvas.strips:
            if not ax.get_subplotspec().is_first_col():
                ax.set_ylabel("")
                ax.tick_params(labelleft=False)
    if not apart:
        canvas.legend(axes[0], None if hue is None else space.inputs[hue].name)
    canvas.title(plotted.title, f"{count} of {len(space.inputs):,} inputs" if omitted else plotted.remark)


def panel_inputs(plotted: PlotData) -> list[str]:
    """The inputs that get a panel each; none where a single picture shows the whole model."""
    scene, space = Scene(plotted, PlotOptions()), plotted.space
    hue = _hue(scene, None, [])
    chosen = _unasked(plotted, hue)
    if len(chosen) < 2 or (hue is None and _is_surface(plotted, chosen)):
        return []
    return [space.names[at] for at in _strongest(scene, chosen, MOST_PANELS)]


def _fans_apart(canvas: Canvas, series: list[Series]) -> range:
    """The levels of the hue that get a panel each, since fans over one another cannot be read."""
    first, given = series[0], len(canvas.given) // (1 + canvas.options.residuals)
    fans = first.scene.plotted.levels and len(series) == 1 and first.hue is not None and not first.discrete
    return range(len(first.groups) if fans and given in (0, len(first.groups)) else 0)


def _unasked(plotted: PlotData, hue: int | None) -> list[int]:
    others = [at for at in range(len(plotted.space.inputs)) if at != hue]
    return [at for at in others if plotted.space.names[at] not in plotted.incidental] or others


def _pair(canvas: Canvas, scene: Scene, chosen: list[int], hue: int | None, asked: bool) -> list[int]:
    """The two inputs of a surface or a map, if that is the picture."""
    options, plotted = canvas.options, scene.plotted
    bare = hue is None and options.band in ("auto", None) and options.level is None
    if not options.contour:
        bare &= not options.residuals and options.log is not True and len(canvas.given) < 2
        return chosen if bare and _is_surface(plotted, chosen) else []
    if not asked:
        chosen = chosen if len(chosen) > 1 else list(range(len(scene.inputs)))
        chosen = _strongest(scene, [at for at in chosen if not scene.inputs[at].levels], 2)
    if not (bare and _is_surface(plotted, chosen)):
        fact = (
            " maps one fit over two inputs that are numbers, with no band or colour by level. Leave it out."
        )
        raise OptionError("no_picture", option("contour", True), fact)
    return chosen


def _is_surface(plotted: PlotData, chosen: list[int]) -> bool:
    numbers = not any(plotted.space.inputs[at].levels for at in chosen)
    return len(chosen) == 2 and numbers and len(plotted.labels) == 1 and not plotted.levels


def _strongest(scene: Scene, inputs: list[int], count: int) -> list[int]:
    if len(inputs) <= count:
        return inputs
    order = scene.by_effect()
    return sorted(order[np.isin(order, inputs)][:count].tolist())


def _hue(scene: Scene, by: str | None, shown: list[int], own_axes: bool = True) -> int | None:
    """The category that colours the picture: the one asked for, or the second of two inputs."""
    few = [at for at, column in enumerate(scene.inputs) if 0 < len(column.levels) <= COLOURED_LEVELS]
    few = [at for at in few if at not in shown and len(scene.inputs) > 1]
    if (by := by or scene.plotted.by) is None:
        legible = len(scene.plotted.labels) == 1 or (own_axes and scene.plotted.levels)
        return few[-1] if few and len(scene.inputs) == 2 and legible else None
    if (at := scene.plotted.space.position(by)) not in few:
        if by == scene.plotted.by:
            return None
        raise OptionError(
            "bad_option",
            option("by", by),
            f" cannot colour the picture. Give a category with at most {COLOURED_LEVELS} levels "
            "that is not on the axis.",
        )
    return at


def _bands(kinds: tuple[str, ...], options: PlotOptions, crowded: bool) -> tuple[str, ...]:
    if (band := options.band) == "auto":
        band = "confidence" if options.level is not None or ("confidence" in kinds and not crowded) else None
    if band is None:
        return ()
    if band not in kinds:
        fact = f"This result has no band {band!r}. Give {quoted(kinds) + ' or ' if kinds else ''}"
        raise OptionError("no_interval", fact, option("band", "none"), ".")
    return tuple(kind for kind in dict.fromkeys([band, "confidence"]) if kind in kinds)
