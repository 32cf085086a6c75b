"""Random numbers and random rows, as symbols: each is a column that a listing will read."""

from collections.abc import Callable
from math import log
from typing import NamedTuple

from phifit.nonlinear.evaluating.graph import Graph, Value

#: What a column of the listing holds: a uniform number; an input, or y, at a row; a value to keep; a
#: frequency; the log of the number of rows.
UNIFORM, ROW, KEPT, FREQUENCY, DEPTH = range(5)
#: The first two rows hold each input's least and greatest value. Then guided and plain random rows alternate.
LEAST, GREATEST, FIRST_RANDOM = range(3)

Point = Callable[[str], Value]


class Anchor(NamedTuple):
    """A random row with its y, and a point some way from it towards another."""

    at: Point
    near: Point
    y: Value


class Chance:
    """`columns` has each column's kind and number; `uniforms` and `rows` count what a draw takes."""

    def __init__(self, inputs: tuple[str, ...]) -> None:
        self.graph, self.inputs = Graph(), inputs
        self.columns: dict[tuple[int, int], Value] = {}
        self.uniforms, self.rows = 0, FIRST_RANDOM

    def column(self, kind: int, index: int) -> Value:
        if (kind, index) not in self.columns:
            self.columns[kind, index] = self.graph.leaf("column", len(self.columns))
        return self.columns[kind, index]

    def uniform(self) -> Value:
        self.uniforms += 1
        return self.column(UNIFORM, self.uniforms - 1)

    def either(self, chance: float, this: Value, that: Value) -> Value:
        return (chance - self.uniform()).call("if_positive", this, that)

    def about(self, usual: float, factor: float) -> Value:
        """A positive number near `usual`, and at times up to `factor` from it."""
        t = self.uniform() * 2 - 1
        return (t * (t * t + 1) * (log(factor) / 2)).call("exp") * usual

    def row(self, row: int) -> Point:
        return lambda name: self.column(ROW, row * (len(self.inputs) + 1) + self.inputs.index(name))

    def anchor(self, rarity: int = 0) -> Anchor:
        """The second point is as little as one row's spacing away, more seldom for a higher `rarity`."""
        at, other = self.row(self.rows), self.row(self.rows + 1)
        y = self.column(ROW, (self.rows + 1) * (len(self.inputs) + 1) - 1)
        self.rows += 2
        if not rarity:
            return Anchor(at, other, y)
        share = (-(self.uniform() ** rarity) * self.column(DEPTH, 0)).call("exp")
        return Anchor(at, lambda name: at(name) + (other(name) - at(name)) * share, y)
