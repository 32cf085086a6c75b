"""One `s()` while its knots are being chosen."""

from dataclasses import dataclass, field

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.smooth import LEAST_CYCLE, Smooth, SmoothFactor, phase
from phifit.data.source import Chunk
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.smooths import priors
from phifit.smooths.gaps import Gap
from phifit.smooths.knots import Cells
from phifit.smooths.reml import Prior
from phifit.smooths.residuals import missed_detail, missed_wave

#: The most intervals of a curve, and along a side of a surface; and those that few rows may have too.
MOST_INTERVALS, MOST_SIDE, _ALWAYS = 512, 30, 32
#: A curve with a shape cannot oscillate, and each interval costs the solver a constraint.
_MOST_SHAPED = 48
#: In a gap a curve swings if it leaves the range that it has at the data by this share of that range,
#: with a standard error of this share.
_STRAY, _UNSURE = 0.2, 0.1
#: A miss below this share of the standard error in a gap would not show in the band.
_TELLING = 0.7
#: The most gaps along a variable that are opened, and the knots' usual steps that each must span.
_MOST_OPEN, _WIDE = 3, 1.5
#: The most gaps of a surface that get knots, since each of those brings a whole row of columns.
_SURFACE_GAPS = 6
#: The values that a gap must have on each side.
_FEWEST_BESIDE = 5
#: The root of a penalty's stiffness, beside the data's, from which knots are merged; and the share of the
#: range beyond which they never are.
_STIFFEST, _MERGED = 1e6, 1e-5
_STOPS = np.linspace(0, 1, 8)[1:-1]


@dataclass(eq=False)
class Curve:
    """`variables` are plain arithmetic.

    `gaps` are those with knots of their own, and whether each is bridged: crossed in a nearly straight line.
    """

    factor: SmoothFactor
    variables: list[Node]
    cells: list[Cells]
    origin: float | None
    intervals: int = 0
    gaps: dict[Gap, bool] = field(default_factory=dict)
    #: The scale of the errors over the range of the curve, when the bridges were last looked at.
    noise: float = 1.0
    #: The intervals for a wave that the residuals showed, which is evidence enough for more than rows bear.
    for_wave: int = 0

    @property
    def is_surface(self) -> bool:
        return len(self.cells) > 1

    def values(self, chunk: Chunk) -> list[Floats]:
        """Those of each variable, or a cycle's phases."""
        values = [evaluate(node, chunk) for node in self.variables]
        return values if self.origin is None else [phase(values[0], self.origin, self.factor.period)]

    def most(self, n: float) -> int:
        """The intervals that so many rows can bear."""
        borne = max(_ALWAYS, n / 3, self.for_wave)
        most = min(MOST_SIDE, 1.2 * n**0.5) if self.is_surface else min(MOST_INTERVALS, borne)
        most = min(most, _MOST_SHAPED) if self.factor.shape else most
        return int(min(max(most, 2), max(cells.size for cells in self.cells) - 1))

    def first(self, n: float) -> int:
        """Enough for most curves. The best number grows more slowly than this."""
        return min(self.most(n), round(max(2.5 * n**0.2, 8) if self.is_surface else max(4 * n**0.2, 12)))

    def basis(self) -> Smooth:
        knots = [cells.knots(self.intervals) for cells in self.cells]
        if self.origin is not None and knots[0].size <= LEAST_CYCLE:
            knots = [np.linspace(0, self.factor.period, 2 * LEAST_CYCLE + 1)]
        knots = [self._with_gaps(axis, each) for axis, each in enumerate(knots)]
        return Smooth(tuple(tuple(each.tolist()) for each in knots), self.origin, self.factor.shape)

    def prior(self, basis: Smooth, columns: Ints, squares: Floats, varying: bool = False) -> Prior:
        if self.is_surface:
            return priors.surface(basis, columns, squares)
        knots = np.array(basis.knots[0])
        fixed, extent = np.full(knots.size, np.nan), knots[-1] - knots[0]
        for _, low, high in filter(self.gaps.get, self.gaps):
            # Next to each edge the curve may turn at will. Between, it strays by about its own range.
            if (at := np.flatnonzero((knots > low) & (knots < high))).size == 4:
                lengths = [knots[at[0]] - low, (high - low) / 4, (high - low) / 4, high - knots[at[3]]]
                fixed[at] = np.square(self.noise * np.array(lengths) / extent * [1, 3, 3, 1])
        fixed = fixed[: knots.size - (self.origin is not None)]
        return priors.curve(basis, columns, squares, fixed, varying)

    def thin(self, basis: Smooth, root: Floats, squares: Floats) -> bool:
        """Merge values whose knots are too close for a penalty with this `root`; say whether there were any.

        It holds the curve straight between them anyway, but its rounding there would penalise a line.
        """
        if self.is_surface or basis.origin is not None:
            return False
        (line,), knots, cells = basis.lines(), np.array(basis.knots[0]), self.cells[0]
        excess = np.linalg.norm(root * line) / (_STIFFEST * np.sqrt(squares @ line**2) or np.inf)
        if not excess > 1:
            return False
        # The root grows as the spacing to the power −1.5.
        closest = (np.diff(knots) / (knots[1:] - knots[0])).min()
        self.cells = [cells.merged(min(10 * closest * excess ** (2 / 3), _MERGED))]
        if changed := self.cells[0].size < cells.size:
            self.gaps = {}
        return changed

    def missed(self, basis: Smooth, sample: Chunk, scores: Floats, counts: Floats, n: float) -> int:
        """The intervals for what the residuals still show along a variable, or 0 if they show nothing."""
        needed, most = 0, self.most(n)
        for x, knots in zip(self.values(sample), basis.knots, strict=True):
            # Where many rows share each value, every finer bin shows as much as the next.
            if self.intervals < most:
                needed = max(needed, missed_detail(x, np.array(knots), scores, counts, most))
        if self.is_surface:
            # Each interval brings a whole row of columns.
            return min(needed, 2 * self.intervals)
        if needed or basis.shape:
            return needed
        wave = missed_wave(x, scores, counts, min(self.cells[0].size, MOST_INTERVALS))
        self.for_wave = max(self.for_wave, wave)
        return wave if wave > self.intervals else 0

    def bridge(self, basis: Smooth, coef: Floats, root: Floats, scale: float, sample: Chunk) -> bool:
        """Bridge the gaps in which this fit swings, and open those in which its band is too narrow.

        Returns whether that is a change. `root` is of the fit's covariance.
        """
        if not (gaps := [gap for gap in self._gaps(basis) if not self.gaps.get(gap)]):
            return False
        rows = self.values(sample) if self.is_surface else [self.cells[0].lows + (self.origin or 0.0)]
        columns, values = basis.entries(*rows)
        assert columns is not None
        held = (coef[columns] * values).sum(axis=1)
        level = np.bincount(columns.ravel(), values.ravel(), coef.size) @ root / held.size
        span, before = np.ptp(held) + scale, dict(self.gaps)
        for gap in gaps:
            stops = [
                gap.low + (gap.high - gap.low) * _STOPS if axis == gap.axis else np.array(knots)
                for axis, knots in enumerate(basis.knots)
            ]
            columns, values = basis.entries(*(x.ravel() + (self.origin or 0.0) for x in np.meshgrid(*stops)))
            inside = (coef[columns] * values).sum(axis=1)
            errors = np.linalg.norm(np.einsum("ij,ijk->ik", values, root[columns]) - level, axis=1)
            strays = np.maximum(inside - held.max(), held.min() - inside)
            flanks = gap.beside(basis, coef)
            # A surface's prior measures a bend against its knots' spacing, so is too sure of itself in a gap.
            unsure = (errors > _UNSURE * span) | (self.is_surface and flanks.sag > strays.max())
            if (unsure & (strays > _STRAY * span)).any():
                self.gaps[gap] = True
            elif flanks.miss(bridged=False) > _TELLING * np.median(errors) and self._stands_out(gap):
                self.gaps[gap] = False
        self.noise = max(scale / span, 1e-8) if span else 1.0
        return self.gaps != before

    def _gaps(self, basis: Smooth) -> list[Gap]:
        shares: dict[Gap, float] = {}
        for axis, (cells, knots) in enumerate(zip(self.cells, basis.knots, strict=True)):
            lows, highs, extent = cells.highs[:-1], cells.lows[1:], np.ptp(knots)
            wide = highs - lows > min(np.median(np.diff(knots)), extent / 10)
            for low, high in zip(lows[wide], highs[wide], strict=True):
                shares[Gap(axis, low, high)] = (high - low) / extent
        widest = sorted(shares, key=shares.__getitem__, reverse=True)
        return widest[:_SURFACE_GAPS] if self.is_surface else widest

    def _stands_out(self, gap: Gap) -> bool:
        """The steps of a grid do not, and knots in each of them would multiply the columns.

        Nor do those of a thinning tail, which have hardly a value beyond them within their own width.
        """
        cells, width = self.cells[gap.axis], gap.high - gap.low
        reached = np.searchsorted(cells.lows, [gap.low - width, gap.high, gap.high + width])
        if self.origin is None and np.diff(reached).min() < _FEWEST_BESIDE:
            return False
        wider = np.count_nonzero(cells.lows[1:] - cells.highs[:-1] >= width)
        return bool(wider <= _MOST_OPEN and width > _WIDE * np.median(np.diff(cells.knots(self.intervals))))

    def _with_gaps(self, axis: int, knots: Floats) -> Floats:
        """With the gaps' own knots in the place of those that fall in them."""
        if not (gaps := sorted(gap for gap in self.gaps if gap.axis == axis)):
            return knots
        _, lows, highs = np.array(gaps).T
        outside = knots[~((knots[:, None] >= lows) & (knots[:, None] <= highs)).any(axis=1)]
        edges = np.unique([*outside, *lows, *highs])
        steps = np.r_[np.inf, np.diff(edges), np.inf]
        at, typical = np.searchsorted(edges, lows), np.median(np.diff(knots))
        beside = np.maximum(np.minimum(steps[at], steps[at + 2]), typical / 2)
        own = (gap.knots(step if self.gaps[gap] else None) for gap, step in zip(gaps, beside, strict=True))
        return np.unique(np.concatenate([outside, *own]))
