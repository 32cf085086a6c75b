"""Stretches of a smooth's variable that hold no row: their knots, and how far the truth may stray in them.

A penalty describes the small bends between neighbouring rows, and is too sure of itself over a distance in
which the curve elsewhere turns right round. So in such a gap the true curve may have a further bump, of the
size that the curve on either side of it suggests. No row sees the bump, so it adds to the errors as it is.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.bases.smooth import Smooth

#: The points at which the curve is looked at on each side of a gap.
_FLANK = 24
#: The knots of an open gap. They are closer at its edges, from which a bump must rise quickly.
_OPEN = 0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0
#: The greatest bump, in standard deviations of the curve. Two unrelated curves differ by √2 of those all
#: along, which a bump has to reach away from its peak too.
_UNRELATED = 2.0


class Gap(NamedTuple):
    axis: int
    low: float
    high: float

    def knots(self, spacing: float | None) -> Floats:
        """Those of an open gap; or given the `spacing` beside a bridge, two close to each edge to turn on."""
        _, low, high = self
        if spacing is None:
            return np.interp(_OPEN, [0, 1], [low, high])
        turns = min((high - low) / 16, spacing / 8) * np.arange(3)
        return np.r_[low + turns, high - turns[::-1]]

    def beside(self, basis: Smooth, coef: Floats) -> "Flanks":
        """The curve within the gap's own width of it."""
        knots, width = basis.knots[self.axis], self.high - self.low
        start, stop = max(self.low - width, knots[0]), min(self.high + width, knots[-1])
        x = np.r_[np.linspace(start, self.low, _FLANK), np.linspace(self.high, stop, _FLANK)]
        table = np.r_[0.0, coef].reshape(basis.sizes[0], -1, order="F")
        table = table.T if self.axis else table
        values, line = self._splines(basis, x) @ table, np.vander((x - x.mean()) / width, 2)
        values -= line @ np.linalg.lstsq(line, values)[0]
        bends = np.resize(basis.derivative(2, self.axis) @ table, (len(knots), table.shape[1]))
        bend = np.sqrt(np.interp(x, knots, np.square(bends).mean(axis=1)).mean())
        steps = np.diff(x).clip(1e-6 * width)[:, None]
        slopes = np.delete(np.diff(values, axis=0) / steps, _FLANK - 1, axis=0)
        # Short flanks show only a part of a wave, but its slopes and bends still tell its height.
        height = max(values.std(), np.square(slopes).mean() / max(bend, slopes.std() / width, 1e-300))
        profiles = np.linalg.qr(values / (values.std() or 1.0), mode="r") / np.sqrt(x.size)
        return Flanks(profiles, float(height), float(bend * width**2 / 8))

    def root(self, basis: Smooth, coef: Floats, bridged: bool) -> Floats:
        """That of the bump's covariance. Each B-spline that lies within the gap has a part of its own."""
        knots, flanks = np.array(basis.knots[self.axis]), self.beside(basis, coef)
        inside = self._splines(basis, knots[(knots <= self.low) | (knots >= self.high)]).max(axis=0) < 1e-9
        peak = np.linalg.norm(self._splines(basis, np.array([self.low / 2 + self.high / 2]))[:, inside])
        bump = np.eye(inside.size)[:, inside] * (flanks.miss(bridged) / (peak or 1.0))
        pair = (bump, flanks.profiles.T) if self.axis else (flanks.profiles.T, bump)
        return np.kron(*pair).astype(float)[1:]

    def _splines(self, basis: Smooth, x: Floats) -> Floats:
        """Points × all the B-splines along the gap's axis."""
        own = Smooth((basis.knots[self.axis],), None if basis.origin is None else 0.0)
        (columns, values), matrix = own.entries(x), np.zeros((x.size, own.width))
        assert columns is not None
        np.add.at(matrix, (np.arange(x.size)[:, None], columns), values)
        return np.column_stack([1 - matrix.sum(axis=1), matrix])


class Flanks(NamedTuple):
    """A curve on both sides of a gap.

    Attributes:
        profiles: A root of its covariance about a straight line, scaled to a mean variance of 1. It has a
            column for each of a surface's coefficients across the gap's axis.
        spread: Its standard deviation about that line.
        sag: How far it would leave a chord over the gap, if it bent there as it does here.
    """

    profiles: Floats
    spread: float
    sag: float

    def miss(self, bridged: bool) -> float:
        """The error in the middle of the gap of a chord, or else of a cubic that has the slopes at the edges.

        A cubic misses by f⁗·width⁴ / 384, and a wave's f⁗ is f″² / f.
        """
        error = self.sag if bridged else self.sag**2 / (6 * self.spread or 1.0)
        return min(error, _UNRELATED * self.spread)
