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

#: A band that has no end, or is as wild as an outlier, adds this part of the range to that side.
OVERHANG = 0.25
#: Outliers go to the edge if that widens the rest by this factor. A curve that would narrow it by the next
#: goes off the scale.
WORTHWHILE, DRAGGED = 2.0, 2.5
DRAGGED_OFF = "That drags the fit off the scale too"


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
        unasked = plotted.log_response if self.undo else scene.crowded_response
        self.log = unasked if asked is None else asked

    def values(self, values: Floats) -> Floats:
        return self.undo.values(values) if self.undo else values

    def ends(self, centre: Floats, ends: Floats) -> Floats:
        """The lower and upper ends of intervals about `centre`."""
        return self.undo.ends(np.array([centre, *ends]), {})[1:] if self.undo else ends

    def scale(self, seen: Floats) -> Scale:
        """The scale for these values in the axis's units."""
        seen = np.array(self.limits) if self.limits else seen[np.isfinite(seen)]
        if not (self.log and seen.size):
            return LINEAR
        return logarithmic(self.name, seen.min(), seen.max(), seen, bool(self.scene.options.is_log("y")))


class View:
    """What the panels of one picture share. `edges` is where gross outliers are drawn.

    `ends` is the range that is shown, or None for that of all that is drawn. `off` marks the curves, as
    groups × labels, that an outlier has dragged so far that they would flatten the others.
    """

    def __init__(self, vertical: Vertical, series: Sequence[Series]) -> None:
        self.vertical, own = vertical, vertical.values
        points = own(np.concatenate([one.y[vertical.scene.within(one.at)] for one in series]))
        by_group = zip(*(one.traces for one in series), strict=True)
        curves = [own(np.hstack([trace.curves for trace in traces])) for traces in by_group]
        every = np.concatenate([one.ravel() for one in curves])
        self.scale = scale = vertical.scale(points if points.size else every)
        self.off = np.zeros((len(curves), len(curves[0])), bool)
        self.edges, self.ends = edge.OPEN, vertical.limits
        if self.ends:
            low, high = scale.forward(np.array(self.ends))
            inset, passed = (high - low) / 30, [(points < self.ends[0]).any(), (points > self.ends[1]).any()]
            self.edges = scale.edges(tuple(np.where(passed, [low + inset, high - inset], edge.OPEN)))
            return
        places = scale.forward(points) if vertical.scene.options.data else np.empty(0)
        ranges = np.array([[_range(scale.forward(curve)) for curve in group] for group in curves])
        if (rest := self._without_outliers(series, places, ranges)) is not None:
            self.edges = scale.edges(edges := edge.edges(places, rest))
            self.ends = self._with_bands(series, np.append(places.clip(*edges), rest), tame=True)
        elif scale.log or vertical.undo:
            self.ends = self._with_bands(series, np.append(places, ranges), tame=False)

    def _without_outliers(self, series: Sequence[Series], places: Floats, ranges: Floats) -> edge.Ends | None:
        """The range of the curves and the other points. Those that the model follows are no outliers."""
        if not places.size or (points := self.vertical.scene.points) is None:
            return None
        scene = self.vertical.scene
        figures = [(x.y, points.figures["residual"], x.x == x.x.clip(*scene.edges(x.at))) for x in series]
        inside = np.concatenate([scene.within(one.at) for one in series])
        heights, residuals, near_x = (np.concatenate(each)[inside] for each in zip(*figures, strict=True))
        if (bare := edge.bulk(places)) is None:
            return None
        # A fit vouches for far points that it follows if it is near most others. Any flexible one can
        # follow a lone point, so that must also be far out in an input.
        fitted = self.scale.forward(self.vertical.values(heights - residuals))
        near = (np.abs(fitted - places) < np.ptp(bare) / 2)[places == places.clip(*bare)]
        lone = places.size - near.size <= len(series)
        sound = near.mean() > 0.5 and (not lone or any(edge.bulk(one.x) for one in series))
        followed = sound & near_x & (np.abs(residuals) < np.abs(heights - np.median(heights)) / 2)
        if (rest := edge.bulk(places, places[followed])) is None:
            return None
        spans = np.fmax(ranges[..., 1], rest[1]) - np.fmin(ranges[..., 0], rest[0])
        dragged = np.ptp(_range(np.append(fitted[near_x], rest))) > DRAGGED * np.ptp(rest)
        off = spans > DRAGGED * (np.ptp(rest) if dragged else spans.min())
        rest = _range(np.append(ranges[~off], rest))
        if np.ptp(_range(np.append(places, ranges))) < WORTHWHILE * np.ptp(rest):
            return None
        self.off = off
        return rest

    def _with_bands(self, series: Sequence[Series], places: Floats, tame: bool) -> edge.Ends | None:
        low, high = _range(places)
        bands = [
            self.scale.forward(self.vertical.ends(trace.curves[0], ends)).ravel()
            for one in series
            for group, trace in enumerate(one.traces)
            for ends in trace.bands.values()
            if not self.off[group].all()
        ]
        every = np.concatenate([[low, high], *bands])
        wide, over = np.array([np.fmin.reduce(every), np.fmax.reduce(every)]), OVERHANG * (high - low)
        wide = np.where(tame | np.isinf(wide), wide.clip(low - over, high + over), wide)
        known = np.isfinite(wide).all() and high > low
        return tuple(self.scale.backward(wide).clip(*self.edges)) if known else None


def _range(values: Floats) -> edge.Ends:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if finite.size else (np.nan, np.nan)
