"""The response's axis in the picture of a fit: its units, its scale, and the stretch of it that is shown."""

from collections.abc import Sequence

import numpy as np

from phifit.arrays import Floats
from phifit.display.plot_options import option
from phifit.display.plots import edge
from phifit.display.plots.scales import LINEAR, Scale, logarithmic
from phifit.display.plots.scene import Scene
from phifit.display.plots.series import Series
from phifit.errors import OptionError

#: Where the range is not that of all that is drawn, bands and curves add at most this part of it to each end.
OVERHANG = 0.5


class Vertical:
    """The left side as it stands; or the column in it, where a logarithmic axis or the caller undoes it."""

    def __init__(self, scene: Scene) -> None:
        self.scene, plotted, options = scene, scene.plotted, scene.options
        undo, asked = plotted.undo, options.is_log("y")
        if options.back and undo is None and plotted.transformed:
            fact = f" needs a left side with an inverse in one column, and {plotted.response} has none."
            raise OptionError("bad_option", option("back", True), fact, " Leave it out.")
        back = (plotted.log_response or asked) if options.back is None else options.back
        self.undo = undo if back else None
        if self.undo and plotted.levels and not self.undo.values(np.array([0.2, 0.3])).argmax():
            fact = f"Undoing {plotted.response} reverses the order of the quantiles. Give "
            raise OptionError("bad_option", fact, option("back", False), ".")
        self.name = self.undo.column if self.undo else plotted.response
        self.limits = scene.response_limits(self.name)
        self._unasked = plotted.log_response if self.undo else scene.crowded_response
        self._asked = asked

    def values(self, values: Floats) -> Floats:
        return self.undo.values(values) if self.undo else values

    def ends(self, centre: Floats, ends: Floats) -> Floats:
        """The lower and upper ends of intervals about `centre`."""
        return self.undo.ends(np.array([centre, *ends]), {})[1:] if self.undo else ends

    def scale(self, seen: Floats) -> Scale:
        """The scale for these values in the axis's units."""
        seen = np.array(self.limits) if self.limits else seen[np.isfinite(seen)]
        if not (self._unasked if self._asked is None else self._asked) or not seen.size:
            return LINEAR
        return logarithmic(self.name, seen.min(), seen.max(), seen, bool(self._asked))


class View:
    """What the panels of one picture share. `edges` is where gross outliers are drawn.

    `ends` is the range that is shown, or None for that of all that is drawn. `off` marks the curves, as
    groups × labels, that an outlier has dragged so far that they would flatten the others.
    """

    def __init__(self, vertical: Vertical, series: Sequence[Series]) -> None:
        self.vertical, own = vertical, vertical.values
        data = vertical.scene.options.data
        points = own(np.concatenate([one.y[vertical.scene.within(one.at)] for one in series]))
        by_group = zip(*(one.traces for one in series), strict=True)
        curves = [own(np.hstack([trace.curves for trace in traces])) for traces in by_group]
        every = np.concatenate([one.ravel() for one in curves])
        self.scale = scale = vertical.scale(points if points.size else every)
        self.off = np.zeros((len(curves), len(curves[0])), bool)
        self.edges, self.ends = edge.OPEN, vertical.limits
        if self.ends:
            low, high = scale.forward(np.array(vertical.limits))
            inset, passed = (high - low) / 50, [(points < self.ends[0]).any(), (points > self.ends[1]).any()]
            self.edges = scale.edges(tuple(np.where(passed, [low + inset, high - inset], edge.OPEN)))
            return
        places = scale.forward(points) if data else np.empty(0)
        ranges = np.array([[_range(scale.forward(curve)) for curve in group] for group in curves])
        if (rest := edge.bulk(places)) is not None:
            # Curves that stay near the other points keep the scale. If none does, the nearest sets it.
            spans = np.fmax(ranges[..., 1], rest[1]) - np.fmin(ranges[..., 0], rest[0])
            self.off = spans > edge.GAP / 2 * spans.min()
            if (rest := edge.bulk(places, ranges[~self.off])) is None:
                self.off[:] = False
        if rest is None and not (scale.log or vertical.undo):
            return
        if rest is not None:
            self.edges = scale.edges(edge.edges(places, rest))
        bands = [
            scale.forward(vertical.ends(trace.curves[0], ends)).ravel()
            for one in series
            for group, trace in enumerate(one.traces)
            for ends in trace.bands.values()
            if not self.off[group].all()
        ]
        low, high = _range(scale.forward(points.clip(*self.edges)) if data and points.size else ranges)
        wide = _range(np.concatenate([[low, high], ranges[~self.off].ravel(), *bands]))
        if rest is not None:
            low, high = min(low, rest[0]), max(high, rest[1])
        over = OVERHANG * (high - low) or np.inf
        shown = scale.backward(np.clip(wide, low - over, high + over))
        self.ends = tuple(shown.clip(*self.edges)) if np.isfinite(shown).all() else None


def _range(values: Floats) -> edge.Ends:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
