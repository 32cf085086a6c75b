"""One `s()` while its knots are being chosen."""

from dataclasses import dataclass, field

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.smooth import LEAST_CYCLE, Smooth, SmoothFactor, phase
from phifit.data.source import Chunk
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.tuning.smoothness import priors
from phifit.tuning.smoothness.knots import Cells
from phifit.tuning.smoothness.reml import Prior

#: The most intervals of a curve, and along a side of a surface; and those that few rows may have too.
MOST_INTERVALS, MOST_SIDE, _ALWAYS = 512, 30, 32
#: A curve with a shape cannot oscillate, and each interval costs the solver a constraint.
_MOST_SHAPED = 48
#: In a gap a curve swings if it leaves the range that it has at the data by this share of that range,
#: with a standard error of this share.
_STRAY, _UNSURE = 0.2, 0.1
_STOPS = np.linspace(0, 1, 8)[1:-1]


@dataclass(eq=False)
class Curve:
    """`variables` are plain arithmetic. `bridges` are the gaps that it crosses in a nearly straight line."""

    factor: SmoothFactor
    variables: list[Node]
    cells: list[Cells]
    origin: float | None
    intervals: int = 0
    bridges: set[tuple[float, float]] = field(default_factory=set)
    #: The scale of the errors over the range of the curve, when the bridges were last looked at.
    noise: float = 1.0

    @property
    def is_surface(self) -> bool:
        return len(self.cells) > 1

    def values(self, chunk: Chunk) -> list[Floats]:
        """Those of each variable, or a cycle's phases."""
        values = [evaluate(node, chunk) for node in self.variables]
        return values if self.origin is None else [phase(values[0], self.origin, self.factor.period)]

    def most(self, n: float) -> int:
        """The intervals that so many rows can bear."""
        most = min(MOST_SIDE, 1.2 * n**0.5) if self.is_surface else min(MOST_INTERVALS, max(_ALWAYS, n / 3))
        most = min(most, _MOST_SHAPED) if self.factor.shape else most
        return int(min(max(most, 2), max(cells.size for cells in self.cells) - 1))

    def first(self, n: float) -> int:
        """Enough for most curves. The best number grows more slowly than this."""
        return min(self.most(n), round(max(2.5 * n**0.2, 8) if self.is_surface else max(4 * n**0.2, 12)))

    def basis(self) -> Smooth:
        knots = [cells.knots(self.intervals) for cells in self.cells]
        if self.origin is not None and knots[0].size <= LEAST_CYCLE:
            knots = [np.linspace(0, self.factor.period, 2 * LEAST_CYCLE + 1)]
        if self.bridges:
            knots = [self._bridged(knots[0])]
        return Smooth(tuple(tuple(each.tolist()) for each in knots), self.origin, self.factor.shape)

    def prior(self, basis: Smooth, columns: Ints, squares: Floats, varying: bool = False) -> Prior:
        if self.is_surface:
            return priors.surface(basis, columns, squares)
        knots = np.array(basis.knots[0])
        fixed, extent = np.full(knots.size, np.nan), knots[-1] - knots[0]
        for low, high in self.bridges:
            # Next to each edge the curve may turn at will. Between, it strays by about its own range.
            if (at := np.flatnonzero((knots > low) & (knots < high))).size == 4:
                lengths = [knots[at[0]] - low, (high - low) / 4, (high - low) / 4, high - knots[at[3]]]
                fixed[at] = np.square(self.noise * np.array(lengths) / extent * [1, 3, 3, 1])
        fixed = fixed[: knots.size - (self.origin is not None)]
        return (priors.varying if varying else priors.even)(basis, columns, squares, fixed)

    def bridge(self, basis: Smooth, coef: Floats, root: Floats, scale: float) -> bool:
        """Bridge the gaps in which this fit swings, and say whether it did. `root` is of its covariance."""
        cells, knots = self.cells[0], np.array(basis.knots[0])
        lows, highs = cells.highs[:-1], cells.lows[1:]
        gaps = np.flatnonzero(highs - lows > min(np.median(np.diff(knots)), np.ptp(knots) / 10))
        if self.is_surface or not (wide := [j for j in gaps if (lows[j], highs[j]) not in self.bridges]):
            return False
        stops = lows[wide, None] + (highs - lows)[wide, None] * _STOPS
        columns, values = basis.entries(np.concatenate([stops.ravel(), cells.lows]) + (self.origin or 0.0))
        assert columns is not None
        inside, held = np.split((coef[columns] * values).sum(axis=1), [stops.size])
        errors = np.einsum("ij,ijk->ik", values[: stops.size], root[columns[: stops.size]])
        errors -= (
            np.bincount(columns[stops.size :].ravel(), values[stops.size :].ravel(), coef.size)
            @ root
            / cells.size
        )
        span = np.ptp(held) + scale
        strays = np.maximum(inside - held.max(), held.min() - inside) > _STRAY * span
        swings = (strays & (np.linalg.norm(errors, axis=1) > _UNSURE * span)).reshape(stops.shape).any(axis=1)
        self.bridges |= {(lows[j], highs[j]) for j in np.compress(swings, wide)}
        self.noise = max(scale / span, 1e-8) if span else 1.0
        return bool(swings.any())

    def _bridged(self, knots: Floats) -> Floats:
        """With a knot at either edge of each bridge, and two close to each edge for the curve to turn on."""
        lows, highs = np.array(sorted(self.bridges)).T
        outside = knots[~((knots[:, None] >= lows) & (knots[:, None] <= highs)).any(axis=1)]
        edges = np.unique([*outside, *lows, *highs])
        steps = np.r_[np.inf, np.diff(edges), np.inf]
        at, typical = np.searchsorted(edges, lows), np.median(np.diff(knots))
        beside = np.maximum(np.minimum(steps[at], steps[at + 2]), typical / 2)
        turn = np.minimum((highs - lows) / 16, beside / 8)
        return np.unique([*edges, *(lows + turn), *(lows + 2 * turn), *(highs - 2 * turn), *(highs - turn)])
