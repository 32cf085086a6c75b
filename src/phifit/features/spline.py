"""B-splines, by the recurrence of Cox and de Boor, continued as straight lines past their end knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.jit import kernel

MAX_SPLINE_DEGREE = 7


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
        _fill(np.array(x, dtype=np.float64), *self._tables, columns, values)
        return columns, values

    @cached_property
    def _tables(self) -> tuple[Floats, Floats]:
        """The knots, and at [j, order] the reciprocal of the distance from knot j back `order` knots."""
        knots = self.padded_knots()
        back = np.maximum(np.arange(len(knots))[:, None] - np.arange(self.degree + 1), 0)
        distances = knots[:, None] - knots[back]
        return knots, 1 / np.where(distances > 0, distances, np.inf)


@kernel
def _fill(x: Floats, knots: Floats, reciprocals: Floats, columns: Ints, values: Floats) -> None:
    """Indices are unsigned, which spares a test for negative ones at every access."""
    degree = values.shape[1] - 1
    spans = len(knots) - 2 * degree - 1
    least, greatest = knots[0], knots[-1]
    for i in range(len(x)):
        inside = least if x[i] < least else greatest if x[i] > greatest else x[i]
        span, remaining = degree, spans
        while remaining > 1:
            half = remaining >> 1
            span += half * (knots[np.uint64(span + half)] <= inside)
            remaining -= half
        values[i, 0] = 1.0
        for order in range(1, degree + 1):
            carried = 0.0
            for k in range(order):
                left, right = np.uint64(span + k + 1 - order), np.uint64(span + k + 1)
                share = values[i, k] * reciprocals[right, np.uint64(order)]
                values[i, k] = carried + (knots[right] - inside) * share
                carried = (inside - knots[left]) * share
            values[i, np.uint64(order)] = carried
        if x[i] != inside:
            # Only the two outermost splines have a slope at an end, and their slopes cancel.
            rise = (x[i] - inside) * degree * reciprocals[span + 1, 1]
            k = 0 if x[i] < inside else degree - 1
            values[i, k] -= rise
            values[i, k + 1] += rise
        for k in range(degree + 1):
            columns[i, k] = span - degree - 1 + k
        if span == degree:
            columns[i, 0], values[i, 0] = 0, 0.0
