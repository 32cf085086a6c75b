"""Where a variable's values lie, and the knots that suit them, whatever the units and the order of rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.tally import tally
from phifit.data.source import Chunk, Source

#: Each variable's values in a chunk's usable rows, and their counts.
Reader = Callable[[Chunk], tuple[list[Floats], Floats | None]]

_BINS, _LEAST_BINS, _MAX_ROUNDS = 4096, 32, 8
#: Shares of the rows from which a cell is split: if it is near others, and in any case.
_CROWDED, _PACKED = 1 / 256, 1 / 7.5
#: A cell this many of its widths from any other is one value, with jitter. So is one of this relative width.
_ISOLATED, _ROUNDING = 30.0, 1e-13
#: Half of the knots go by length, in which no stretch between quantiles counts as more than so many medians.
_LONGEST = 4.0


class Cells(NamedTuple):
    """Sorted, disjoint and narrow ranges that hold all the values, and the count in each."""

    counts: Floats
    lows: Floats
    highs: Floats

    @property
    def size(self) -> int:
        return self.counts.size

    def crowded(self) -> Ints:
        widths, shares = self.highs - self.lows, self.counts / self.counts.sum()
        gaps = np.concatenate([[np.inf], self.lows[1:] - self.highs[:-1], [np.inf]])
        near = np.minimum(gaps[:-1], gaps[1:]) < _ISOLATED * widths
        # Next to 0 floats are far finer than the data, and knots that close would overwhelm the penalty.
        sizes = np.maximum(np.abs(self.lows), np.abs(self.highs))
        usual = np.quantile(sizes, 0.5, weights=shares, method="inverted_cdf")
        varies = widths > _ROUNDING * np.maximum(sizes, usual)
        return np.flatnonzero(varies & (shares > np.where(near, _CROWDED, _PACKED)))

    def closed(self, period: float) -> "Cells":
        """For phases from 0, with the first value again at the period."""
        counts, lows, highs = (part[self.lows < period * (1 - 1e-6)] for part in self)
        return Cells(np.r_[counts, counts[0]], np.r_[lows, period], np.r_[highs, period])

    def merged(self, share: float) -> "Cells":
        """With those as one that lie within this share of their distance from the least value."""
        starts, distances = [0], (self.lows - self.lows[0]).tolist()
        for k, distance in enumerate(distances):
            if distance - distances[starts[-1]] > share * distance:
                starts.append(k)
        ends = np.maximum.reduceat(self.highs, starts)
        return Cells(np.add.reduceat(self.counts, starts), self.lows[starts], ends)

    def knots(self, intervals: int) -> Floats:
        """At each value if they are few; else half way between quantiles and even steps."""
        places = self.lows / 2 + self.highs / 2
        places[0], places[-1] = self.lows[0], self.highs[-1]
        if self.size <= intervals + 1:
            return places
        # A value that many rows share needs only one knot.
        counts = np.minimum(self.counts, max(self.counts.sum() / intervals, np.median(self.counts)))
        shares, levels = _cumulative(counts[1:] + counts[:-1]), np.linspace(0, 1, intervals + 1)
        lengths = np.diff(np.interp(levels, shares, places))
        damping = np.minimum(1.0, _LONGEST * np.median(lengths) / lengths)
        middles = (shares[1:] + shares[:-1]) / 2
        steps = np.diff(places) * np.interp(middles, (levels[1:] + levels[:-1]) / 2, damping)
        even = _cumulative(np.minimum(steps, _LONGEST * np.median(lengths)))
        return np.unique(np.interp(2 * levels, shares + even, places))


def cells_of(source: Source, read: Reader, extents: Sequence[tuple[float, float]]) -> list[Cells]:
    """Each variable's cells. One sweep serves them all, unless some are skewed."""
    found = [Cells(np.ones(1), np.array([low]), np.array([high])) for low, high in extents]
    split = [np.zeros(1, int)] * len(found)
    for _ in range(_MAX_ROUNDS):
        stretches = [(cells.lows[at], cells.highs[at]) for cells, at in zip(found, split, strict=True)]
        for k, bins in enumerate(source.sweep(partial(_tallies, read, stretches), _merged)):
            table = np.concatenate([np.delete(np.column_stack(found[k]), split[k], 0), bins[bins[:, 0] > 0]])
            found[k] = Cells(*np.ascontiguousarray(table[table[:, 1].argsort(kind="stable")].T))
        split = [cells.crowded() for cells in found]
        if not any(at.size for at in split):
            break
    return found


def _cumulative(steps: Floats) -> Floats:
    sums = np.concatenate([[0.0], steps.cumsum()])
    return np.asarray(sums / sums[-1])


def _tallies(read: Reader, stretches: list[tuple[Floats, Floats]], chunk: Chunk) -> list[Floats]:
    variables, counts = read(chunk)
    counts, tables = np.empty(0) if counts is None else np.array(counts), []
    for x, (lows, highs) in zip(variables, stretches, strict=True):
        table = np.empty((lows.size, max(_BINS // max(lows.size, 1), _LEAST_BINS) | 1, 3))
        table[..., 0], table[..., 1], table[..., 2] = 0.0, np.inf, -np.inf
        if lows.size:
            tally(np.require(x, requirements=["C", "W", "A"]), counts, lows, highs, table)
        tables.append(table.reshape(-1, 3))
    return tables


def _merged(lefts: list[Floats], rights: list[Floats]) -> list[Floats]:
    return [
        np.column_stack([a[:, 0] + b[:, 0], np.minimum(a[:, 1], b[:, 1]), np.maximum(a[:, 2], b[:, 2])])
        for a, b in zip(lefts, rights, strict=True)
    ]
