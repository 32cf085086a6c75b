"""B-splines, continued as straight lines past their end knots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import factorial
from typing import ClassVar

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.bases.arguments import Arguments, read_items, read_number, read_whole
from phifit.bases.base import Basis, Factor, Statistics
from phifit.compiled.splines import BATCH, fill
from phifit.errors import DataError
from phifit.expressions.building import call, less, number, plus, power, times
from phifit.expressions.syntax import Fault, Node

_MAX_DEGREE = 7
#: How much a spline may magnify, half way between two values, a change at the values themselves. Well spaced
#: knots give 1 to 3; each knot in a run on neighbouring values that reaches an end multiplies it by 3.7.
_MOST_MAGNIFICATION = 10.0
#: Knots with this many values between any two are not crowded.
_AMPLE = 3


@dataclass(frozen=True)
class Spline(Basis):
    """The B-splines on increasing `knots`, which include both ends.

    The first is left out, as in R, since together they sum to the intercept.

    >>> columns, values = Spline((0.0, 1.0, 2.0), degree=1).entries(np.array([1.25]))
    >>> columns.tolist(), values.tolist()
    ([[0, 1]], [[0.75, 0.25]])
    """

    kind = "spline"

    knots: tuple[float, ...]
    degree: int = 3

    @property
    def width(self) -> int:
        return len(self.knots) + self.degree - 2

    @property
    def entries_per_row(self) -> int:
        return self.degree + 1

    def padded_knots(self) -> Floats:
        """The knots, with each end repeated `degree` more times."""
        return np.array(self.knots[:1] * self.degree + self.knots + self.knots[-1:] * self.degree)

    def entries(self, *x: Floats) -> tuple[Ints, Floats]:
        shape = len(x[0]), self.degree + 1
        columns, values = np.empty(shape, dtype=np.int32), np.empty(shape)
        fill(np.array(x[0], dtype=np.float64), *self._tables, np.empty(2 * BATCH), columns, values)
        return columns, values

    def expression(self, coef: Floats, *x: Node) -> Node:
        """One polynomial for each stretch between knots, about its left end, and a line beyond each end."""
        from scipy.interpolate import BSpline

        knots, curve = self.knots, BSpline(self.padded_knots(), np.r_[0.0, coef], self.degree)

        def taylor(knot: float, degree: int) -> Node:
            slopes = (number(curve(knot, nu=k) / factorial(k)) for k in range(degree + 1))
            return plus(times(slope, power(less(x[0], knot), k)) for k, slope in enumerate(slopes))

        starts, stops = ([call(test, *x, number(knot)) for knot in knots] for test in ("from", "below"))
        inner = map(times, starts, stops[1:], (taylor(knot, self.degree) for knot in knots))
        return plus([times(stops[0], taylor(knots[0], 1)), *inner, times(starts[-1], taylor(knots[-1], 1))])

    def flaw(self, variables: int) -> str | None:
        if len(self.knots) < 2 or sorted(set(self.knots)) != list(self.knots):
            return "needs two or more increasing knots"
        return None if 1 <= self.degree <= _MAX_DEGREE else f"needs a degree from 1 to {_MAX_DEGREE}"

    @cached_property
    def _tables(self) -> tuple[Floats, Floats]:
        """The knots, and at [j, order] the reciprocal of the distance from knot j back `order` knots."""
        knots = self.padded_knots()
        back = np.maximum(np.arange(len(knots))[:, None] - np.arange(self.degree + 1), 0)
        distances = knots[:, None] - knots[back]
        return knots, 1 / np.where(distances > 0, distances, np.inf)


class SplineFactor(Factor):
    """Knots at the ends of the data and, unless they are given, at even quantiles between."""

    function, example, size_name = "bs", "bs(x, 4)", "knots"
    basis: ClassVar[type[Basis]] = Spline
    keywords: ClassVar[tuple[str, ...]] = ("degree", "knots", "quantiles")

    def __init__(self, node: Node) -> None:
        self.given = given = Arguments(node, "df", *self.keywords)
        self.node, self.variables, self.inner = node, given.one_variable(), list[float]()
        degree = given.options.get("degree")
        self.degree = read_whole(degree, "spline's degree", 1, _MAX_DEGREE) if degree else 3
        self.least, self.distinct = self.on((0.0, 1.0)).width, given.distinct("knots")
        if knots := given.options.get("knots"):
            if given.size:
                raise Fault("Give the knots or the number of columns, not both.", knots.at)
            self.inner = sorted(map(read_number, read_items(knots)))
            if len(set(self.inner)) < len(self.inner):
                raise Fault("A knot is given twice. Give each once.", knots.at)
        self.size = self.least + len(self.inner) if knots else given.count("number of columns", self.least)

    def on(self, knots: tuple[float, ...]) -> Basis:
        """The basis on these knots, which include both ends."""
        return Spline(knots, self.degree)

    def learn(self, stats: Statistics, full: bool = False) -> Basis:
        (x,), inner = self.variables, self.inner
        least, greatest = stats.extent(x, self.node)
        if not inner:
            levels = np.linspace(0, 1, (self.size or 0) - self.least + 2)[1:-1]
            inner = stats.quantiles(x, levels, self.distinct).tolist()
            if inner and (values := stats.tied_values(x)) is not None:
                inner = _uncrowded(sorted(set(inner) - {least, greatest}), values, self)
        elif inner[0] <= least or inner[-1] >= greatest:
            raise DataError(
                "knot_outside_data",
                f"The knots of {self.node} must lie strictly between the least and greatest values, "
                f"{least:g} and {greatest:g}. Remove those that do not.",
            )
        spline = self.on(tuple(sorted({least, *inner, greatest})))
        self.note_ties(stats, spline.width)
        return spline

    def candidates(self) -> Sequence[int]:
        return [self.least, *(size for size in super().candidates() if size > self.least)]

    def on_distinct(self) -> Factor | None:
        return (
            None
            if "quantiles" in self.given.options
            else type(self)(self.given.adding("quantiles", "distinct"))
        )

    def steadier(self, width: float) -> Factor | None:
        """Straight lines from knot to knot."""
        if "degree" in self.given.options:
            return None
        return SplineFactor(self.given.adding("degree", 1.0)._replace(value=SplineFactor.function))


def _uncrowded(inner: list[float], values: Floats, factor: SplineFactor) -> list[float]:
    """The `inner` knots, less those that would leave the curve loose between the sorted, distinct `values`.

    Crowding is judged on the values' ranks, since an uneven spacing is no fault of the knots.
    """
    ranks, degree = np.arange(values.size, dtype=float), factor.degree
    while inner:
        knots = np.interp([values[0], *inner, values[-1]], values, ranks)
        if np.diff(knots).min() > _AMPLE:
            break
        # Values far from any knot say nothing of crowding, and a long stretch needs only its first few.
        near = np.unique((np.rint(knots)[:, None] + np.arange(-degree - 1, degree + 2)).clip(0, ranks[-1]))
        halves = near[:-1] + 0.5
        at_values, at_halves = (_with_constant(factor.on(tuple(knots)), x) for x in (near, halves))
        gram = at_values.T @ at_values + EPS**0.75 * np.eye(at_values.shape[1])
        squares = np.einsum("ij,ji->i", at_halves, np.linalg.solve(gram, at_halves.T))
        if squares.max() <= _MOST_MAGNIFICATION**2:
            break
        del inner[np.abs(knots[1:-1] - halves[squares.argmax()]).argmin()]
    return inner


def _with_constant(basis: Basis, x: Floats) -> Floats:
    """Rows × columns, after one that brings each row's sum to 1: for B-splines, the first."""
    columns, values = basis.entries(x)
    matrix = np.zeros((x.size, basis.width))
    np.add.at(
        matrix, (np.arange(x.size)[:, None], np.arange(basis.width) if columns is None else columns), values
    )
    return np.column_stack([1 - values.sum(axis=1), matrix])
