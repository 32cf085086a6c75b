"""The numbers behind one panel of a fit, in the units of the formula's left side."""

from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.display.plots.scales import LINEAR
from phifit.display.plots.scene import Scene

#: The part of a category's slot on an axis that its marks take.
SLOT = 0.7
#: A stretch of a curve may be a step if it is this many times as steep as both its neighbours, and moves this
#: part of the curve's range. It is one if most of the move is within one of its `PIECES`.
STEEP, STEP_SIZE, PIECES = 8, 0.005, 32
#: Multiples of this spread evenly over (0, 1), so they jitter points without clumps.
_GOLDEN = 0.6180339887498949


class Trace(NamedTuple):
    """The model along an axis: labels × places, and (lower, upper) × places by the kind of band."""

    x: Floats
    curves: Floats
    bands: dict[str, Floats]


class Series:
    """The response against the input `at`, or else the row: a trace per level of `hue`, and the points."""

    def __init__(
        self, scene: Scene, at: int | None, hue: int | None, bands: tuple[str, ...], level: float
    ) -> None:
        self.scene, self.at, self.hue, self.bands, self.level = scene, at, hue, bands, level
        self.discrete = at is not None and bool(scene.inputs[at].levels)
        self.scale = LINEAR if at is None else scene.scale(at)
        self.groups = ("",) if hue is None else scene.inputs[hue].levels
        self.shown = [one for one in (at, hue) if one is not None]
        self.adjusted = len(self.shown) < len(scene.inputs)
        self.traces = [self._trace(group) for group in range(len(self.groups))]
        self.x, self.y, self.group = np.empty(0), np.empty(0), np.empty(0, int)
        if (points := scene.points) is not None:
            rows = points.figures["row"]
            self.group = np.zeros(points.size, int) if hue is None else points.inputs[:, hue].astype(int)
            self.x = self._placed(1.0 * rows if at is None else points.inputs[:, at], self.group)
            if self.discrete:
                self.x = self.x + 0.7 * (rows * _GOLDEN % 1 - 0.5) * SLOT / len(self.groups)
            self.y = scene.heights(self.shown)

    def _trace(self, group: int) -> Trace:
        scene, plotted = self.scene, self.scene.plotted
        if self.at is None:
            grid = np.array([0.0, scene.points.figures["row"].max() if scene.points else 1])
        else:
            grid = self._grid(self.at, group)
        rows = self._rows(grid, group)
        curves = plotted.curves(rows).T
        bands = {kind: plotted.limits(rows, kind, self.level).T for kind in self.bands}
        if not self.discrete and (steps := self._steps(grid, curves, group)).any():
            # A curve that does not step there goes on from its last value.
            after = np.flatnonzero(steps.any(axis=0))
            grid = np.insert(grid, after + 1, grid[after])
            curves = np.insert(curves, after + 1, np.where(steps, np.nan, curves[:, :-1])[:, after], axis=1)
            bands = {kind: np.insert(ends, after + 1, np.nan, axis=1) for kind, ends in bands.items()}
        return Trace(self._placed(grid, group), curves, bands)

    def _rows(self, grid: Floats, group: int) -> Floats:
        if self.at is None:
            return np.empty((grid.size, 0))
        return self.scene.held(dict(zip(self.shown, (grid, group), strict=False)))

    def _grid(self, at: int, group: int) -> Floats:
        """A category's curve stays within its own data, where that is all known."""
        grid, points = self.scene.grid(at), self.scene.points
        if self.hue is None or self.discrete or points is None or points.share < 1 or at in self.scene.limits:
            return grid
        seen = points.inputs[points.inputs[:, self.hue] == group, at]
        own = np.unique(grid.clip(seen.min(), seen.max())) if seen.size else grid
        return own if own.size > 1 else grid

    def _steps(self, grid: Floats, curves: Floats, group: int) -> Any:
        """Where each curve jumps on the way to the next place, so that no line should join the two."""
        moves = np.abs(np.diff(curves))
        slopes = np.pad(moves / np.diff(grid), ((0, 0), (1, 1)))
        spans = np.fmax.reduce(curves, axis=1) - np.fmin.reduce(curves, axis=1)
        steps = slopes[:, 1:-1] > STEEP * np.maximum(slopes[:, :-2], slopes[:, 2:])
        steps &= (moves > STEP_SIZE * spans[:, None]) & (moves > 1e-9 * np.abs(curves[:, 1:]))
        if (at := np.flatnonzero(steps.any(axis=0))).size:
            fine = np.linspace(grid[at], grid[at + 1], PIECES + 1, axis=1)
            values = self.scene.plotted.curves(self._rows(fine.ravel(), group)).T.reshape(-1, *fine.shape)
            steps[:, at] &= np.abs(np.diff(values)).max(axis=2) > 0.9 * moves[:, at]
        return steps

    def _placed(self, values: Floats, group: Any) -> Floats:
        if self.discrete:
            return values + ((group + 0.5) / len(self.groups) - 0.5) * SLOT
        return values
