"""One panel of a fit: the response against one input."""

from itertools import cycle
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.days import date_text
from phifit.display.plots import edge, labels
from phifit.display.plots.axis import mark_break, set_scale, set_up
from phifit.display.plots.canvas import DASHES, GREY, caption, cloud, colour, literal, weight
from phifit.display.plots.diagnostics import name_flagged
from phifit.display.plots.series import SLOT, Series, Trace
from phifit.display.plots.space import Input
from phifit.display.plots.vertical import DRAGGED_OFF, View

#: A fan of many levels draws lines at those nearest to these.
FAN_LINES = 0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0
#: More error bars than this hide the points.
BARRED_ROWS = 200
BAND_ALPHAS = {"confidence": 0.22, "prediction": 0.1}
#: Marks the curves, so that a later picture on the same axes takes the next colour.
_CURVE = "phifit-curve"


class Panel:
    """Draws a `Series` in the units and the range of a `View`: all of it, or `only` one level of its hue."""

    def __init__(self, ax: Any, series: Series, view: View, only: int | None = None) -> None:
        self.traces = {group: trace for group, trace in enumerate(series.traces) if only in (None, group)}
        self.ax, self.series, self.view = ax, series, view
        self.scene, self.plotted, self.vertical = series.scene, series.scene.plotted, view.vertical
        self.input = Input("row", "number") if series.at is None else self.scene.inputs[series.at]
        self.earlier = sum(line.get_gid() == _CURVE for line in ax.lines)
        #: The points within the caller's limits, where they are drawn along the axis, and their colours.
        self.inside = self.scene.within(series.at) & np.isin(series.group, list(self.traces))
        self.drawn_x = series.x[self.inside].clip(*self.scene.edges(series.at))
        groups = series.group[self.inside]
        self.tints = GREY if series.hue is None else [colour(self.earlier + one) for one in groups]
        self.fan_lines = np.arange((levels := np.array(self.plotted.levels)).size)
        if levels.size > len(FAN_LINES):
            self.fan_lines = np.unique(np.abs(levels[:, None] - FAN_LINES).argmin(axis=0))

    def draw(self) -> None:
        ax, series = self.ax, self.series
        before = ax.dataLim.intervaly.copy()
        set_up(ax.xaxis, self.input)
        set_scale(ax.xaxis, series.scale)
        set_scale(ax.yaxis, self.view.scale)
        ax.set_ylabel(literal(self.vertical.name) + "\n(other inputs held)" * series.adjusted)
        for group, trace in self.traces.items():
            self._model(group, trace)
        if series.hue is not None:
            self._grey_key()
        if self.scene.options.data and self.scene.points is not None:
            self._data()
        if series.at in self.scene.limits:
            ax.margins(x=0.02)
        if (ends := self.view.ends) is not None:
            # The range goes in as that of the data, so that a later picture on these axes can widen it.
            ax.dataLim.intervaly = min(before[0], ends[0]), max(before[1], ends[1])
            ax.autoscale_view()
        if self.vertical.limits:
            ax.set_ylim(self.vertical.limits)
        if self.plotted.levels and (len(self.traces) == 1 or series.discrete):
            self._name_ends(self.traces[max(self.traces)])

    def hand_axis_to(self, below: Any) -> None:
        """The panel below names the input for both."""
        set_up(below.xaxis, self.input)
        if self.series.scale.zero:
            mark_break(below.xaxis, self.series.scale)
        self.ax.set_xlabel("")
        self.ax.tick_params(labelbottom=False)
        self.ax.xaxis.get_offset_text().set_visible(False)

    def _grey_key(self) -> None:
        """Where colours stand for levels, the legend explains the bands and dashes in grey."""
        for kind in self.series.bands:
            self.ax.fill([], [], color=GREY, alpha=BAND_ALPHAS[kind], lw=0, label=self._band_name(kind))
        if len(self.plotted.labels) > 1 and not self.plotted.levels:
            for label, dash in zip(self.plotted.labels, cycle(DASHES)):
                self.ax.plot([], [], color=GREY, linestyle=dash, label=literal(label))

    def _band_name(self, kind: str) -> str:
        unit = " at weight 1" if kind == "prediction" and self.plotted.weighted else ""
        return f"{100 * self.series.level:g}% {kind}{unit}"

    def _model(self, group: int, trace: Trace) -> None:
        x, tint, plain = trace.x, colour(self.earlier + group), self.series.hue is None
        for kind, ends in trace.bands.items() if not self.view.off[group].all() else ():
            low, high = self.vertical.ends(trace.curves[0], ends)
            self._shade(x, low, high, tint, BAND_ALPHAS[kind], self._band_name(kind) if plain else None)
        curves = self.vertical.values(trace.curves)
        if len(self.plotted.levels):
            self._fan(x, curves, tint, group)
            return
        for index, (label, curve) in enumerate(zip(self.plotted.labels, curves, strict=True)):
            label = label if plain else self.series.groups[group] if index == 0 else ""
            label += ", off the scale" * bool(label and self.view.off[group, index])
            index += self.earlier * plain
            look = {"color": colour(index) if plain else tint, "linestyle": DASHES[index % len(DASHES)]}
            self._line(x, curve, label, 2, gid=_CURVE, **look)

    def _fan(self, x: Any, curves: Floats, tint: str, group: int) -> None:
        pairs, middle = len(curves) // 2, np.abs(np.array(self.plotted.levels) - 0.5).argmin()
        for inner in range(pairs):
            self._shade(x, curves[inner], curves[-1 - inner], tint, 1 - 0.6 ** (1 / (pairs + 1)))
        for index in self.fan_lines:
            if index == middle:
                self._line(x, curves[index], self.series.groups[group], 2, color=tint, gid=_CURVE)
            else:
                self._line(x, curves[index], "", 0.9, color=tint)

    def _name_ends(self, trace: Trace) -> None:
        """Label each curve at its right end, unless that would overprint another."""
        ax, series, size = self.ax, self.series, labels.font(self.ax, labels.SMALL)
        x = trace.x[-1] + SLOT / len(series.groups) / 2 * series.discrete
        names = [self.plotted.labels[at] for at in self.fan_lines]
        width, height = ax.bbox.size * 72 / ax.figure.dpi
        along = series.scale.forward(np.array([*ax.get_xlim(), x]))
        room = labels.text_width(max(names, key=len), size) / width * (along[1] - along[0])
        ax.update_datalim([(series.scale.backward(np.array(along[2] + room)), 0)], updatey=False)
        ax.autoscale_view()
        ends = self.vertical.values(trace.curves[self.fan_lines, -1])
        low, high, *places = self.view.scale.forward(np.array([*ax.get_ylim(), *ends]))
        taken: list[float] = []
        # With the outer levels and the middle one named, a reader can count off the rest.
        for at in dict.fromkeys([0, len(names) - 1, len(names) // 2, *range(len(names))]):
            place = (places[at] - low) / (high - low) * height
            if 0 <= place <= height and all(abs(place - other) > 1.1 * size for other in taken):
                look = {"xytext": (3, 0), "textcoords": "offset points", "va": "center", "fontsize": size}
                ax.annotate(literal(names[at]), (x, ends[at]), **look)
                taken.append(place)

    def _line(self, x: Any, y: Floats, label: str, width: float, **look: Any) -> None:
        if self.series.discrete:
            x, y = self._bars(x), np.repeat(y, 3)
        look |= {"linewidth": width * weight(self.ax) ** 2, "zorder": 4}
        self.ax.plot(x, y, label=literal(label, 50) or None, **look)

    def _shade(
        self, x: Any, low: Floats, high: Floats, tint: str, alpha: float, label: str | None = None
    ) -> None:
        if (ends := self.view.ends) is not None:
            # A band that ends at a pole, or below a logarithmic axis, runs off the panel.
            first, last = self.view.scale.forward(np.array(ends))
            far = self.view.scale.backward(np.array([2 * first - last, 2 * last - first]))
            low, high = low.clip(*far), high.clip(*far)
        if self.series.discrete:
            x, low, high = self._bars(x), np.repeat(low, 3), np.repeat(high, 3)
        self.ax.fill_between(x, low, high, color=tint, alpha=alpha, linewidth=0, label=label)

    def _bars(self, x: Floats) -> Floats:
        """The two ends of a level's slot, and a gap."""
        return (x[:, None] + np.array([-0.5, 0.5, np.nan]) * SLOT / len(self.series.groups)).ravel()

    def _data(self) -> None:
        ax, series, tints = self.ax, self.series, self.tints
        points, heights = self.plotted.rows().take(np.flatnonzero(self.inside)), series.y[self.inside]
        true = np.array([series.x[self.inside], self.vertical.values(heights)])
        drawn = np.array([self.drawn_x, true[1].clip(*self.view.edges)])
        if "spread" in points.figures and 0 < points.size <= BARRED_ROWS:
            reach = np.where((true == drawn).all(axis=0), points.figures["spread"], np.nan)
            label = "" if self.earlier or series.hue is not None else "± 1 standard deviation"
            ends = self.vertical.ends(heights, np.array([heights - reach, heights + reach]))
            ax.vlines(drawn[0], *ends, color=tints, label=label, linewidth=0.9 * weight(ax) ** 2, zorder=1.5)
        cloud(ax, drawn, points, self.plotted.flag, color=tints)
        name_flagged(ax, points, *drawn)
        far = edge.mark(ax, true, drawn, shown=date_text if self.input.kind == "date" else None)
        caption(ax, self.plotted.rows().remark, far, DRAGGED_OFF * bool(self.view.off.all()))
