"""B-splines, by the recurrence of Cox and de Boor, continued as straight lines past their end knots."""

from dataclasses import dataclass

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
        _fill(np.array(x, dtype=np.float64), self.padded_knots(), columns, values)
        return columns, values


@kernel
def _fill(x: Floats, knots: Floats, columns: Ints, values: Floats) -> None:
    degree = values.shape[1] - 1
    spans = len(knots) - 2 * degree - 1
    for i in range(len(x)):
        inside = knots[0] if x[i] < knots[0] else knots[-1] if x[i] > knots[-1] else x[i]
        span, remaining = degree, spans
        while remaining > 1:
            half = remaining >> 1
            span += half * (knots[span + half] <= inside)
            remaining -= half
        values[i, 0] = 1.0
        for order in range(1, degree + 1):
            carried = 0.0
            for k in range(order):
                left, right = knots[span + k + 1 - order], knots[span + k + 1]
                share = values[i, k] / (right - left)
                values[i, k] = carried + (right - inside) * share
                carried = (inside - left) * share
            values[i, order] = carried
        if x[i] != inside:
            # Only the two outermost splines have a slope at an end, and their slopes cancel.
            rise = (x[i] - inside) * degree / (knots[span + 1] - knots[span])
            k = 0 if x[i] < inside else degree - 1
            values[i, k] -= rise
            values[i, k + 1] += rise
        for k in range(degree + 1):
            columns[i, k] = span - degree - 1 + k
        if span == degree:
            columns[i, 0], values[i, 0] = 0, 0.0
