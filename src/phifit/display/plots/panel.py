"""One panel of a fit: the response against one input."""

from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from phifit.arrays import Floats
from phifit.display.plots.axis import set_logarithmic, set_up
from phifit.display.plots.canvas import DASHES, GREY, caption, colour, dots, literal, rings
from phifit.display.plots.diagnostics import name_flagged
from phifit.display.plots.scene import Scene
from phifit.display.plots.space import Input

#: A fan of many levels draws lines at those nearest to these.
FAN_LINES = 0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0
#: The part of a category's slot on an axis that its marks take.
SLOT = 0.7
#: More error bars than this hide the points.
BARRED_ROWS = 200
BAND_ALPHAS = {"confidence": 0.22, "prediction": 0.1}
#: Marks the curves, so that a later picture on the same axes takes the next colour.
_CURVE = "phifit-curve"
#: Multiples of this spread evenly over (0, 1), so they jitter points without clumps.
_GOLDEN = 0.6180339887498949


class Style(NamedTuple):
    bands: tuple[str, ...]
    level: float
    data: bool


class Panel:
    """The response against the input `at`, or else the row, with a colour per level of `hue`."""

    def __init__(self, ax: Axes, scene: Scene, style: Style, at: int | None, hue: int | None) -> None:
        self.ax, self.scene, self.plotted = ax, scene, scene.plotted
        self.style, self.at, self.hue = style, at, hue
        self.input = None if at is None else scene.inputs[at]
        self.discrete = bool(self.input and self.input.levels)
        self.groups = ("",) if hue is None else scene.inputs[hue].levels
        self.earlier = sum(line.get_gid() == _CURVE for line in ax.lines)
        self.shown = [one for one in (at, hue) if one is not None]

    def draw(self) -> None:
        adjusted = len(self.shown) < len(self.scene.inputs)
        set_up(self.ax.xaxis, self.input or Input("row", "number"))
        if self.at is not None and (least := self.scene.log_from(self.at)) is not None:
            set_logarithmic(self.ax, least, self.scene.span(self.at)[0] == 0)
        self.ax.set_ylabel(literal(self.plotted.response) + (", other inputs held" if adjusted else ""))
        for group in range(len(self.groups)):
            self._model(group)
        if self.hue is not None:
            self._grey_key()
        if self.style.data and self.scene.points is not None:
            self._data()

    def _grey_key(self) -> None:
        """Where colours stand for levels, the legend explains the bands and dashes in grey."""
        for kind in self.style.bands:
            self.ax.fill(
                [], [], color=GREY, alpha=BAND_ALPHAS[kind], linewidth=0, label=self._band_name(kind)
            )
        if len(self.plotted.labels) > 1 and not self.plotted.levels:
            for label, dash in zip(self.plotted.labels, cycle(DASHES)):
                self.ax.plot([], [], color=GREY, linestyle=dash, label=literal(label))

    def _band_name(self, kind: str) -> str:
        unit = " at weight 1" if kind == "prediction" and self.plotted.weighted else ""
        return f"{100 * self.style.level:g}% {kind}{unit}"

    def _model(self, group: int) -> None:
        scene, plotted = self.scene, self.plotted
        if self.at is None:
            grid = np.array([0, scene.points.figures["row"].max() if scene.points else 1])
            rows = np.empty((2, 0))
        else:
            grid = self._grid(self.at, group)
            rows = scene.held(dict(zip(self.shown, (grid, group), strict=False)))
        x, tint = self._placed(grid, group), colour(self.earlier + group)
        for kind in self.style.bands:
            low, high = plotted.limits(rows, kind, self.style.level).T
            self._shade(
                x, low, high, tint, BAND_ALPHAS[kind], self._band_name(kind) if self.hue is None else None
            )
        curves = plotted.curves(rows).T
        if len(plotted.levels):
            self._fan(x, curves, tint, group)
            return
        for index, (label, curve) in enumerate(zip(plotted.labels, curves, strict=True)):
            if self.hue is None:
                index += self.earlier
                look = {"color": colour(index), "linestyle": DASHES[index % len(DASHES)]}
            else:
                label = self.groups[group] if index == 0 else ""
                look = {"color": tint, "linestyle": DASHES[index % len(DASHES)]}
            self._line(x, curve, label, linewidth=2, gid=_CURVE, **look)

    def _grid(self, at: int, group: int) -> Floats:
        """A category's curve stays within its own data, where that is all known."""
        grid, points = self.scene.grid(at), self.scene.points
        if self.hue is None or self.discrete or points is None or points.share < 1 or at in self.scene.limits:
            return grid
        seen = points.inputs[points.inputs[:, self.hue] == group, at]
        if np.unique(seen).size < 2:
            return grid
        return np.unique(grid.clip(seen.min(), seen.max()))

    def _fan(self, x: Any, curves: Floats, tint: str, group: int) -> None:
        levels, pairs = np.array(self.plotted.levels), len(curves) // 2
        for inner in range(pairs):
            self._shade(x, curves[inner], curves[-1 - inner], tint, 1 - 0.6 ** (1 / (pairs + 1)))
        lines = np.arange(levels.size)
        if levels.size > len(FAN_LINES):
            lines = np.unique(np.abs(levels[:, None] - FAN_LINES).argmin(axis=0))
        for index in lines:
            if index == np.abs(levels - 0.5).argmin():
                self._line(x, curves[index], self.groups[group], color=tint, linewidth=2, gid=_CURVE)
            else:
                self._line(x, curves[index], "", color=tint, linewidth=0.9)
        if group == len(self.groups) - 1 and (self.hue is None or self.discrete):
            self._name_ends(x[-1], curves[lines, -1], [self.plotted.labels[at] for at in lines])

    def _name_ends(self, x: Any, ends: Floats, labels: list[str]) -> None:
        """Label each curve at its right end, unless that would overprint the one below."""
        self.ax.autoscale_view()
        room, last = 0.05 * np.ptp(self.ax.get_ylim()), -np.inf
        x = x + SLOT / len(self.groups) / 2 if self.discrete else x
        scale = self.ax.xaxis.get_transform()
        beyond = scale.transform(np.array([x])) + 0.07 * np.ptp(scale.transform(np.array(self.ax.get_xlim())))
        self.ax.update_datalim([(scale.inverted().transform(beyond)[0], 0)], updatey=False)
        self.ax.autoscale_view()
        for end, label in zip(ends, labels, strict=True):
            if abs(end - last) > room:
                place: dict[str, Any] = {
                    "xytext": (3, 0),
                    "textcoords": "offset points",
                    "va": "center",
                    "annotation_clip": False,
                }
                self.ax.annotate(literal(label), (x, end), fontsize="small", **place)
                last = end

    def _line(self, x: Any, y: Floats, label: str, **look: Any) -> None:
        if self.discrete:
            x, y = self._bars(x), np.repeat(y, 3)
        self.ax.plot(x, y, label=literal(label) or None, zorder=4, **look)

    def _shade(
        self, x: Any, low: Floats, high: Floats, tint: str, alpha: float, label: str | None = None
    ) -> None:
        if self.discrete:
            x, low, high = self._bars(x), np.repeat(low, 3), np.repeat(high, 3)
        self.ax.fill_between(x, low, high, color=tint, alpha=alpha, linewidth=0, label=label)

    def _bars(self, x: Floats) -> Floats:
        """The two ends of a level's slot, and a gap."""
        return (x[:, None] + np.array([-0.5, 0.5, np.nan]) * SLOT / len(self.groups)).ravel()

    def _placed(self, values: Floats, group: Any) -> Any:
        if self.discrete:
            return values + ((group + 0.5) / len(self.groups) - 0.5) * SLOT
        return values

    def _data(self) -> None:
        points = self.scene.points
        assert points is not None
        group = np.zeros(points.size, int) if self.hue is None else points.inputs[:, self.hue].astype(int)
        x = self._placed(points.figures["row"] if self.at is None else points.inputs[:, self.at], group)
        if self.discrete:
            jitter = points.figures["row"] * _GOLDEN % 1 - 0.5
            x = x + 0.7 * jitter * SLOT / len(self.groups)
        y, flagged = self.scene.heights(self.shown), points.flagged
        tints = GREY if self.hue is None else [colour(self.earlier + one) for one in group]
        if "spread" in points.figures and points.size <= BARRED_ROWS:
            reach = points.figures["spread"]
            label = "" if self.earlier or self.hue is not None else "± 1 standard deviation"
            self.ax.vlines(x, y - reach, y + reach, color=tints, label=label, linewidth=0.9, zorder=1.5)
        self.ax.scatter(x, y, color=tints, zorder=2, **dots(points.size))
        if flagged.any():
            self.ax.scatter(x[flagged], y[flagged], label=self.plotted.flag, **rings(points.outliers))
        name_flagged(self.ax, points, x, y)
        caption(self.ax, points.remark)
