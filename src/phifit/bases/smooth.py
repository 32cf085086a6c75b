"""`s()`: cubic B-splines in one variable or two, whose knots and penalty `smooths.choose` chooses."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.arguments import Arguments, read_number
from phifit.bases.base import Basis, Entries, Factor, Statistics
from phifit.bases.spline import Spline
from phifit.errors import FormulaError, quoted
from phifit.expressions.building import call, less, number, plus
from phifit.expressions.syntax import Fault, Node

#: The derivative that each shape restricts, and the sign that it must not have.
SHAPES = {"increasing": (1, -1.0), "decreasing": (1, 1.0), "convex": (2, -1.0), "concave": (2, 1.0)}
#: The intervals that a cycle needs for its B-splines to differ.
LEAST_CYCLE = 4


@dataclass(frozen=True)
class Smooth(Basis):
    """The products of each variable's B-splines, without the first, since together they sum to one.

    With an `origin` it is a cycle: the knots run from 0 to the period, and count from there. The user's
    columns are these less their `means`, so that the term averages 0 over the fitted rows.

    >>> Smooth(((0.0, 1.0, 2.0, 3.0, 4.0),), origin=0.0).entries(np.array([7.0]))[0].tolist()
    [[2, 0, 0, 1]]
    """

    kind, multivariate, smooth = "smooth", True, True

    knots: tuple[tuple[float, ...], ...]
    origin: float | None = None
    shape: str = ""
    means: tuple[float, ...] = ()

    @property
    def sizes(self) -> list[int]:
        """The number of each variable's B-splines."""
        return [len(knots) + (2 if self.origin is None else -1) for knots in self.knots]

    @property
    def width(self) -> int:
        return prod(self.sizes) - 1

    @property
    def entries_per_row(self) -> int:
        return int(4 ** len(self.knots))

    @property
    def wavelength(self) -> float:
        return np.inf if self.origin is None else 4 * self.knots[0][-1] / self.sizes[0]

    def entries(self, *x: Floats) -> Entries:
        if self.origin is not None:
            columns, values = self._splines[0].entries(phase(x[0], self.origin, self.knots[0][-1]))
            return _without_first((columns - 2) % np.int32(self.sizes[0]), values)
        if len(x) == 1:
            return self._splines[0].entries(*x)
        (fast, first), (slow, second) = map(_with_first, self._splines, x)
        columns = slow[:, :, None] * np.int32(self.sizes[0]) + fast[:, None, :]
        values = second[:, :, None] * first[:, None, :]
        return _without_first(columns.reshape(-1, 16), values.reshape(-1, 16))

    def expression(self, coef: Floats, *x: Node) -> Node:
        whole, spline = np.r_[0.0, coef], self._splines[0]
        if self.origin is not None:
            turned = call("mod", less(x[0], self.origin), call("offset", number(self.knots[0][-1])))
            return spline.expression(whole[(np.arange(spline.width) - 2) % whole.size], turned)
        if len(x) == 1:
            return spline.expression(coef, *x)

        def curve(row: Floats) -> Node:
            return plus([number(row[0]), spline.expression(row[1:] - row[0], x[0])])

        table = whole.reshape(self.sizes[::-1])
        return plus(
            [curve(table[0]), self._splines[1].weighted(list(map(curve, table[1:] - table[0])), x[1])]
        )

    def derivative(self, order: int, axis: int = 0) -> Floats:
        """From all of a variable's B-spline coefficients to those of the first or the second derivative.

        The second's are its values at the knots.
        """
        knots = self._splines[axis].padded_knots()
        matrix = np.eye(len(knots) - 4)
        for k in range(1, order + 1):
            matrix = np.diff(matrix, axis=0) * ((4 - k) / (knots[4:-k] - knots[k:-4]))[:, None]
        if self.origin is None:
            return matrix
        size = self.sizes[0]
        return matrix[3 : 3 + size] @ np.eye(size)[(np.arange(matrix.shape[1]) - 3) % size]

    def lines(self) -> Floats:
        """The coefficients of a straight line in each variable, a row each. A cycle has none."""
        padded = [spline.padded_knots() for spline in self._splines if self.origin is None]
        rises = [np.r_[0.0, (t[4:-1] - t[1:-4]).cumsum() / (t[-1] - t[0])] for t in padded]
        return np.reshape(np.meshgrid(*rises), (len(rises), self.width + 1))[:, 1:]

    def constraints(self) -> list[tuple[Floats, float, bool]]:
        """A spline has the sign of its coefficients everywhere, and so have the lines beyond its ends."""
        if not self.shape:
            return []
        order, sign = SHAPES[self.shape]
        rows = self.derivative(order)
        return [(sign * row[1:] / np.abs(row).max(), 0.0, False) for row in rows]

    def as_written(self) -> Basis:
        return _Centred(self.knots, self.origin, self.shape, self.means) if self.means else self

    def flaw(self, variables: int) -> str | None:
        if not len(self.knots) == variables <= (2 if self.origin is None and not self.shape else 1):
            return "needs knots for each of its one or two variables"
        if flaw := next(filter(None, (Spline(knots).flaw(1) for knots in self.knots)), None):
            return flaw
        if self.origin is not None and (self.knots[0][0] or self.sizes[0] < LEAST_CYCLE or self.shape):
            return f"that is a cycle needs {LEAST_CYCLE} intervals from 0, and no shape"
        if self.shape not in ("", *SHAPES):
            return "has an unknown shape"
        return None if len(self.means) in (0, self.width) else "needs a mean for each column"

    @cached_property
    def _splines(self) -> list[Spline]:
        """A cycle's knots go on for three more at either end."""
        if self.origin is None:
            return list(map(Spline, self.knots))
        knots = np.array(self.knots[0])
        return [Spline(tuple(np.r_[knots[-4:-1] - knots[-1], knots, knots[1:4] + knots[-1]].tolist()))]


class _Centred(Smooth):
    """The user's columns, which are dense."""

    @property
    def entries_per_row(self) -> int:
        return self.width

    def entries(self, *x: Floats) -> Entries:
        columns, values = super().entries(*x)
        matrix = np.tile(np.negative(self.means), (len(values), 1))
        assert columns is not None
        np.add.at(matrix, (np.arange(len(values))[:, None], columns), values)
        matrix[np.isnan(values).any(axis=1)] = np.nan
        return None, matrix

    def expression(self, coef: Floats, *x: Node) -> Node:
        return plus([number(-float(coef @ self.means)), super().expression(coef, *x)])


def phase(x: Floats, origin: float, period: float) -> Floats:
    """How far into its cycle each x is."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(x), x, np.mod(x - origin, period))


def _with_first(spline: Spline, x: Floats) -> tuple[Ints, Floats]:
    columns, values = spline.entries(x)
    first = columns[:, 0] == columns[:, 1]
    values[first, 0] = 1 - values[first].sum(axis=1)
    columns[first, 0] = -1
    return columns + 1, values


def _without_first(columns: Ints, values: Floats) -> tuple[Ints, Floats]:
    values[columns == 0] = 0.0
    return np.maximum(columns - 1, 0), values


class SmoothFactor(Factor):
    """`s(x, by=g)` is short for `g + s(x):g`, as which the formula's terms hold it."""

    function, example, basis = "s", "s(x)", Smooth

    def __init__(self, node: Node) -> None:
        given = Arguments(node, None, "by", "shape", "period")
        self.variables, self.by = given.variables, given.options.get("by")
        self.node = node._replace(args=tuple(x for x in node.args if x[:2] != ("keyword", "by")))
        for variable in (x for x in self.variables if not x.columns() or x == Node("column", "auto")):
            raise Fault("s() chooses its own size. Write s(x), or for a fixed size bs(x, 6).", variable.at)
        if not 0 < len(set(self.variables)) == len(self.variables) <= 2:
            raise Fault("s() takes one variable or two: s(x) or s(a, b). For more, use fit_kernel.", node.at)
        shape, period = given.options.get("shape"), given.options.get("period")
        if shape and (shape.kind not in ("text", "column") or shape.value not in SHAPES):
            raise Fault(f"There is no shape {shape}. The shapes are {quoted(SHAPES)}.", shape.at)
        if shape and shape.kind == "column":
            raise Fault(f'Put the shape in quotes: shape="{shape.value}".', shape.at)
        if shape and period:
            raise Fault(f"A cycle that is {shape.value} is constant. Give a shape or a period.", node.at)
        if (shape or period) and len(self.variables) > 1:
            raise Fault("A shape or a period is for one variable. Write s(a, ...) + s(b).", node.at)
        self.shape, self.period = shape.value if shape else "", read_number(period) if period else 0.0
        if period and not self.period > 0:
            raise Fault(f"A period must be positive, not {self.period:g}.", period.at)

    def learn(self, stats: Statistics, full: bool = False) -> Basis:
        if self.node not in stats.chosen:
            raise FormulaError(
                "smooth_unsupported",
                f"{self.node} chooses its smoothness in a fit of terms, so it cannot be used here. "
                f"Use phifit.fit, or a spline of a given size: bs({self.variables[0]}, 6).",
            )
        return stats.chosen[self.node]
