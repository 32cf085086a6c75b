"""Where in the space of inputs a model is drawn: the range of each, and the value at which it is held."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.days import in_days
from phifit.display.plots.plot_data import PlotData
from phifit.errors import OptionError

CURVE_POINTS = 240
#: The points for each wave of a cycle, and the most in all.
WAVE_POINTS, MOST_POINTS = 16, 50_000
#: Inputs whose effects are measured in one prediction.
BATCH = 100
#: The values at which an input's effect is measured. Of many inputs, only the two ends are.
PROBES, MANY_INPUTS = 9, 500
#: The ratio of the largest dose to the least from which an axis is logarithmic unasked; and the one that is
#: shown where the doses start at 0 and the rows are gone.
LOG_RATIO, UNKNOWN_RATIO = 20, 1e4


class Scene:
    """`limits` holds the caller's ranges, by input; and `log` whether numeric axes are logarithmic."""

    def __init__(self, plotted: PlotData, limits: Mapping[str, Any], log: bool | None = None) -> None:
        self.log = log
        self.plotted, self.inputs, self.points = plotted, plotted.space.inputs, plotted.points
        self.limits = {plotted.space.position(name): ends for name, ends in limits.items()}
        for at, ends in self.limits.items():
            self.limits[at] = self._checked(at, ends)

    def span(self, at: int) -> tuple[float, float]:
        name = self.inputs[at].name
        if at in self.limits:
            return self.limits[at]
        if self.points is not None:
            return self.points.inputs[:, at].min(), self.points.inputs[:, at].max()
        if name not in self.plotted.ranges:
            raise OptionError(
                "no_range",
                f'This model has no data, and does not know the range of "{name}". '
                f'Give one, as in limits={{"{name}": (0, 10)}}.',
            )
        return self.plotted.ranges[name]

    def log_from(self, at: int) -> float | None:
        """The least positive value, if the input's axis is logarithmic. A dose of 0 is drawn beside that."""
        column = self.inputs[at]
        if (
            column.levels
            or column.kind == "date"
            or not (column.logarithmic if self.log is None else self.log)
        ):
            return None
        low, high = self.span(at)
        if low < 0 or not high > 0:
            if self.log:
                fact = f'"{column.name}" runs from {low:g} to {high:g}, so its axis cannot be logarithmic.'
                raise OptionError("bad_option", f"{fact} Leave log out, or give limits from 0 up.")
            return None
        seen = np.empty(0) if self.points is None else self.points.inputs[:, at]
        seen = seen[(seen > 0) & (seen < high)]
        least = low or (seen.min() if seen.size else high / UNKNOWN_RATIO)
        return least if self.log or high >= LOG_RATIO * least else None

    def grid(self, at: int) -> Floats:
        """Every level; or even steps, and as many again where the data lies, for skewed inputs."""
        if levels := self.inputs[at].levels:
            return np.arange(len(levels), dtype=float)
        low, high = self.span(at)
        wanted = WAVE_POINTS * (high - low) / self.inputs[at].wavelength
        even = np.linspace(low, high, int(np.clip(wanted, CURVE_POINTS, MOST_POINTS)))
        if (least := self.log_from(at)) is not None:
            even = np.union1d(even, np.geomspace(low or least / 100, high, CURVE_POINTS))
        if self.points is None:
            return even
        seen = np.sort(self.points.inputs[:, at])[:: self.points.size // CURVE_POINTS + 1]
        return np.union1d(even, seen[(low <= seen) & (seen <= high)])

    @cached_property
    def typical(self) -> Floats:
        """Each input's median or commonest level. Without data, its midrange or its first level."""
        if self.points is None:
            return np.array(
                [0.0 if one.levels else np.mean(self.span(at)) for at, one in enumerate(self.inputs)]
            )
        seen = self.points.inputs[self.points.random]
        values = np.median(seen, axis=0)
        for at, column in enumerate(self.inputs):
            if column.levels:
                values[at] = np.bincount(seen[:, at].astype(int)).argmax()
        return values

    def held(self, varying: Mapping[int, Any]) -> Floats:
        """Rows in which the inputs that are not `varying` are typical."""
        rows = np.tile(self.typical, (np.broadcast(*varying.values(), [0]).size, 1))
        for at, values in varying.items():
            rows[:, at] = values
        return rows

    def heights(self, shown: list[int]) -> Floats:
        """Partial residuals: each y, less what the model ascribes to the inputs that are not shown."""
        assert self.points is not None
        y, inputs = self.points.figures["y"], self.points.inputs
        if len(shown) == len(self.inputs):
            return y
        moved = self.held({at: inputs[:, at] for at in shown})
        return y - self._fitted + self._central(moved)

    def by_effect(self) -> Ints:
        """The inputs, starting with the one over whose range the prediction moves most."""
        every = range(len(self.inputs))
        effects = [self._effects(every[start : start + BATCH]) for start in every[::BATCH]]
        return np.argsort(-np.concatenate(effects), kind="stable")

    def _effects(self, inputs: range) -> Floats:
        probes = PROBES if len(self.inputs) <= MANY_INPUTS else 2
        grids = [
            self.grid(at) if self.inputs[at].levels else np.linspace(*self.span(at), probes) for at in inputs
        ]
        sizes = np.array([grid.size for grid in grids])
        rows = np.tile(self.typical, (sizes.sum(), 1))
        rows[np.arange(len(rows)), np.repeat(inputs, sizes)] = np.concatenate(grids)
        values, starts = self._central(rows), np.cumsum(sizes) - sizes
        return np.fmax.reduceat(values, starts) - np.fmin.reduceat(values, starts)

    @cached_property
    def _fitted(self) -> Floats:
        assert self.points is not None
        return self._central(self.points.inputs)

    def _central(self, rows: Floats) -> Floats:
        return self.plotted.curves(rows)[:, len(self.plotted.levels) // 2]

    def _checked(self, at: int, ends: Any) -> tuple[float, float]:
        column = self.inputs[at]
        try:
            values = np.array(ends)
            if column.kind in ("date", "duration") and values.dtype.kind not in "iuf":
                values = in_days(values.astype("M8[us]" if column.kind == "date" else "m8[us]"))
            low, high = map(float, values)
        except (TypeError, ValueError):
            low = high = np.nan
        if column.levels or not -np.inf < low < high < np.inf:
            raise OptionError(
                "bad_option",
                f'The limits of "{column.name}" are {ends!r}. Give (low, high), for a number or a date.',
            )
        return low, high
