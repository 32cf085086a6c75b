"""B-splines, by the recurrence of Cox and de Boor, continued as straight lines past their end knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.jit import address_of, floats_at, ints_at, kernel

MAX_SPLINE_DEGREE = 7
_BATCH = 256


@dataclass(frozen=True)
class Spline:
    """The B-splines on increasing `knots`, which include both ends.

    The first is left out, as in R, since together they sum to the intercept.

    >>> columns, values = Spline((0.0, 1.0, 2.0), degree=1).entries(np.array([1.25]))
    >>> columns.tolist(), values.tolist()
    ([[0, 1]], [[0.75, 0.25]])
    """

    knots: tuple[float, ...]
    degree: int = 3

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree - 2

    def suffixes(self) -> list[str]:
        """What each column adds to the term's name."""
        return [f"[{number}]" for number in range(1, self.width + 1)]

    def padded_knots(self) -> Floats:
        """The knots, with each end repeated `degree` more times."""
        return np.array(self.knots[:1] * self.degree + self.knots + self.knots[-1:] * self.degree)

    def entries(self, x: Floats) -> tuple[Ints, Floats]:
        """The columns and values of the degree + 1 splines that each row touches. NaN gives NaN."""
        shape = len(x), self.degree + 1
        columns, values = np.empty(shape, dtype=np.int32), np.empty(shape)
        _fill(np.array(x, dtype=np.float64), *self._tables, np.empty(2 * _BATCH), columns, values)
        return columns, values

    @cached_property
    def _tables(self) -> tuple[Floats, Floats]:
        """The knots, and at [j, order] the reciprocal of the distance from knot j back `order` knots."""
        knots = self.padded_knots()
        back = np.maximum(np.arange(len(knots))[:, None] - np.arange(self.degree + 1), 0)
        distances = knots[:, None] - knots[back]
        return knots, 1 / np.where(distances > 0, distances, np.inf)


@kernel
def _fill(x: Floats, knots: Floats, reciprocals: Floats, room: Floats, columns: Ints, values: Floats) -> None:
    """Each step runs over a batch of rows, whose arithmetic overlaps where one row's would wait on itself."""
    degree = values.shape[1] - 1
    side, knot, reciprocal = degree + 1, floats_at(address_of(knots)), floats_at(address_of(reciprocals))
    inside, span = floats_at(address_of(room)), ints_at(address_of(room) + 8 * _BATCH)
    least, greatest = knots[0], knots[-1]
    for start in range(0, len(x), _BATCH):
        count, given = min(_BATCH, len(x) - start), floats_at(address_of(x) + 8 * start)
        out = floats_at(address_of(values) + 8 * start * side)
        for i in range(count):
            inside[i] = least if given[i] < least else greatest if given[i] > greatest else given[i]
            span[i], out[i * side] = degree, 1.0
        remaining = len(knots) - 2 * degree - 1
        while remaining > 1:
            half = remaining >> 1
            for i in range(count):
                span[i] += half * (knot[span[i] + half] <= inside[i])
            remaining -= half
        for order in range(1, side):
            for k in range(order):
                for i in range(count):
                    right, row = span[i] + k + 1, i * side
                    share = out[row + k] * reciprocal[right * side + order]
                    out[row + k] = (out[row + order] if k else 0.0) + (knot[right] - inside[i]) * share
                    out[row + order] = (inside[i] - knot[right - order]) * share
        for k in range(side):
            for i in range(count):
                columns[np.uint64(start + i), k] = max(span[i] - side + k, 0)
        for i in range(count):
            if given[i] != inside[i]:
                # Only the two outermost splines have a slope at an end, and their slopes cancel.
                rise = (given[i] - inside[i]) * degree * reciprocal[(span[i] + 1) * side + 1]
                k = 0 if given[i] < inside[i] else degree - 1
                out[i * side + k] -= rise
                out[i * side + k + 1] += rise
            out[i * side] = 0.0 if span[i] == degree else out[i * side]
