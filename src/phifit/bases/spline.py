"""B-splines, by the recurrence of Cox and de Boor, continued as straight lines past their end knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.jit import address_of, floats_at, ints_at, kernel

MAX_SPLINE_DEGREE = 7
_BATCH = 256
#: How much a spline may magnify, half way between two values, a change at the values themselves. Well spaced
#: knots give 1 to 3; each knot in a run on neighbouring values that reaches an end multiplies it by 3.7.
_MOST_MAGNIFICATION = 10.0
#: Knots with this many values between any two are not crowded.
_AMPLE = 3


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


def uncrowded(inner: list[float], values: Floats, degree: int) -> list[float]:
    """The `inner` knots, less those that would leave the curve loose between the sorted, distinct `values`.

    Crowding is judged on the values' ranks, since an uneven spacing is no fault of the knots.

    >>> uncrowded([1.0, 2.0, 3.0, 4.0], np.arange(12.0), 3)
    [2.0, 3.0, 4.0]
    """
    inner, ranks = list(inner), np.arange(values.size, dtype=float)
    while inner:
        knots = np.interp([values[0], *inner, values[-1]], values, ranks)
        if np.diff(knots).min() > _AMPLE:
            break
        # Values far from any knot say nothing of crowding, and a long stretch needs only its first few.
        near = np.unique((np.rint(knots)[:, None] + np.arange(-degree - 1, degree + 2)).clip(0, ranks[-1]))
        halves = near[:-1] + 0.5
        at_values, at_halves = (_dense(Spline(tuple(knots), degree), x) for x in (near, halves))
        gram = at_values.T @ at_values + EPS**0.75 * np.eye(at_values.shape[1])
        squares = np.einsum("ij,ji->i", at_halves, np.linalg.solve(gram, at_halves.T))
        if squares.max() <= _MOST_MAGNIFICATION**2:
            break
        del inner[np.abs(knots[1:-1] - halves[squares.argmax()]).argmin()]
    return inner


def _dense(spline: Spline, x: Floats) -> Floats:
    """Rows × splines, the first included."""
    columns, values = spline.entries(x)
    matrix = np.zeros((x.size, spline.width + 1))
    np.add.at(matrix, (np.arange(x.size)[:, None], columns + 1), values)
    matrix[:, 0] = 1 - values.sum(axis=1)
    return matrix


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
