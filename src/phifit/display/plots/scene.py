"""Where in the space of inputs a model is drawn: the range of each, and the value at which it is held."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.data.days import in_days
from phifit.display.plot_options import PlotOptions
from phifit.display.plots import edge
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.scales import LINEAR, Scale, is_crowded, logarithmic
from phifit.display.plots.space import DOSE_RATIO, Input
from phifit.errors import OptionError

CURVE_POINTS = 240
#: The points for each wave of a cycle, and the most in all.
WAVE_POINTS, MOST_POINTS = 16, 50_000
#: Inputs whose effects are measured in one prediction.
BATCH = 100
#: The values at which an input's effect is measured. Of many inputs, only the two ends are.
PROBES, MANY_INPUTS = 9, 500
#: A crowded response has a logarithmic axis only if the fit is within this factor of most of its values.
CLOSE_FIT = 3


class Scene:
    """`limits` holds the caller's ranges, by the input's position."""

    def __init__(self, plotted: PlotData, options: PlotOptions) -> None:
        self.plotted, self.inputs, self.points = plotted, plotted.space.inputs, plotted.points
        self.options, self._asked = options, dict(options.limits or {})
        responses = {plotted.response, plotted.undo and plotted.undo.column} - set(plotted.space.names)
        places = {
            plotted.space.position(name): ends for name, ends in self._asked.items() if name not in responses
        }
        self.limits = {at: _checked(self.inputs[at], ends) for at, ends in places.items()}
        self._responses = responses & self._asked.keys()
        #: Each input's scale, and where gross outliers in it are drawn.
        self.scale, self.edges = cache(self._scale), cache(self._edges)

    def response_limits(self, name: str) -> edge.Ends | None:
        """The caller's range for the vertical axis, which shows `name`."""
        for other in self._responses - {name}:
            raise OptionError("bad_option", f'The axis shows "{name}", not "{other}". Give its limits.')
        return _checked(Input(name, "number"), self._asked[name]) if self._responses else None

    def within(self, at: int | None) -> Mask:
        """Which points are inside the caller's range of an input."""
        if self.points is None or at not in self.limits:
            return np.ones(self.points.size if self.points else 0, bool)
        values = self.points.inputs[:, at]
        return (self.limits[at][0] <= values) & (values <= self.limits[at][1])

    def span(self, at: int) -> tuple[float, float]:
        """The range that the model is drawn over."""
        low, high = np.clip(self._whole(at), *self.edges(at))
        return low, high

    def _whole(self, at: int) -> tuple[float, float]:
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

    def _edges(self, at: int | None) -> edge.Ends:
        if at is None or self.points is None or at in self.limits or self.inputs[at].levels:
            return edge.OPEN
        places = (scale := self.scale(at)).forward(self.points.inputs[:, at])
        return scale.edges(edge.edges(places, edge.bulk(places, design=True)))

    def _scale(self, at: int) -> Scale:
        column, asked = self.inputs[at], self.options.is_log("x")
        if column.levels or column.kind == "date" or asked is False:
            return LINEAR
        seen = np.empty(0) if self.points is None else self.points.inputs[:, at]
        if not (asked or column.log_ratio < np.inf or self._is_crowded(at)):
            return LINEAR
        low, high = self._whole(at)
        scale = logarithmic(column.name, low, high, seen, bool(asked))
        ratio = DOSE_RATIO if scale.zero or column.log_ratio == np.inf else column.log_ratio
        return scale if asked or high >= ratio * (scale.least or 0) else LINEAR

    def _is_crowded(self, at: int) -> bool:
        """A straight line stays straight: its input is logarithmic only together with its response."""
        if self.points is None or not is_crowded(seen := self.points.inputs[:, at]):
            return False
        if self.crowded_response:
            return True
        rows = np.tile(self.points.inputs[0], (PROBES, 1))
        rows[:, at] = np.linspace(seen.min(), seen.max(), PROBES)
        curves = self.plotted.curves(rows)
        return bool((np.abs(np.diff(curves, 2, axis=0)) > 1e-6 * np.ptp(curves, axis=0)).any())

    @cached_property
    def crowded_response(self) -> bool:
        """Whether y is crowded, and a curve follows it over the decades: growth or decay, and not a peak."""
        points, plotted = self.points, self.plotted
        plain = plotted.space.is_curves and not plotted.transformed
        if points is None or not plain or self.options.log is not None:
            return False
        y, numbers = points.figures["y"], [at for at, one in enumerate(self.inputs) if not one.levels]
        if not (y.min() > 0 and is_crowded(y) and len(numbers) == 1):
            return False
        ratios, x = plotted.curves(points.inputs) / y[:, None], points.inputs[:, numbers[0]]
        if not (ratios > 0).all() or np.quantile(np.abs(np.log(ratios)), 0.9) > np.log(CLOSE_FIT):
            return False
        rows = np.tile(points.inputs[0], (CURVE_POINTS, 1))
        rows[:, numbers[0]] = np.linspace(x.min(), x.max(), CURVE_POINTS)
        moves = np.diff(self._central(rows))
        straight = np.allclose(moves, moves[0], rtol=1e-6, atol=0)
        steady = abs(moves.sum()) > 0.9 * np.abs(moves).sum()
        return bool(steady and (is_crowded(x) or not straight))

    def grid(self, at: int) -> Floats:
        """Every level; or even steps, and as many again where the data lies, for skewed inputs."""
        if levels := self.inputs[at].levels:
            return np.arange(len(levels), dtype=float)
        low, high = self.span(at)
        wanted = WAVE_POINTS * (high - low) / self.inputs[at].wavelength
        even = np.linspace(low, high, int(np.clip(wanted, CURVE_POINTS, MOST_POINTS)))
        if (scale := self.scale(at)).log:
            even = np.union1d(even, scale.steps((low, high), CURVE_POINTS))
        if self.points is None:
            return even
        seen = np.sort(self.points.inputs[:, at])[:: self.points.size // CURVE_POINTS + 1]
        return np.union1d(even, seen[(low <= seen) & (seen <= high)])

    @cached_property
    def typical(self) -> Floats:
        """Each input's median or commonest level. Without data, its midrange or its first level."""
        if self.points is None:
            return np.array([0.0 if one.levels else self._middle(at) for at, one in enumerate(self.inputs)])
        seen = self.points.inputs[self.points.random]
        values = np.median(seen, axis=0)
        for at, column in enumerate(self.inputs):
            if column.levels:
                values[at] = np.bincount(seen[:, at].astype(int)).argmax()
        return values

    def _middle(self, at: int) -> float:
        low, high = self._whole(at)
        return np.sqrt(low * high) if low > 0 and self.inputs[at].log_ratio < np.inf else (low + high) / 2

    def held(self, varying: Mapping[int, Any]) -> Floats:
        """Rows in which the inputs that are not `varying` are typical."""
        rows = np.tile(self.typical, (np.broadcast(*varying.values(), [0]).size, 1))
        for at, values in varying.items():
            rows[:, at] = values
        return rows

    def heights(self, shown: list[int]) -> Floats:
        """Partial residuals: each y, less what the model ascribes to the inputs that are not shown."""
        y, inputs = self.plotted.rows().figures["y"], self.plotted.rows().inputs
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
            self.grid(at) if self.inputs[at].levels else np.linspace(*self._whole(at), probes)
            for at in inputs
        ]
        sizes = np.array([grid.size for grid in grids])
        rows = np.tile(self.typical, (sizes.sum(), 1))
        rows[np.arange(len(rows)), np.repeat(inputs, sizes)] = np.concatenate(grids)
        values, starts = self._central(rows), np.cumsum(sizes) - sizes
        return np.fmax.reduceat(values, starts) - np.fmin.reduceat(values, starts)

    @cached_property
    def _fitted(self) -> Floats:
        return self._central(self.plotted.rows().inputs)

    def _central(self, rows: Floats) -> Floats:
        return self.plotted.curves(rows)[:, len(self.plotted.levels) // 2]


def _checked(column: Input, ends: Any) -> tuple[float, float]:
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
