"""Arithmetic on coefficients, with the delta method's error and an interval that follows its curvature.

The limits are the least and the greatest value over the coefficients that lie within t standard errors of
the estimate. That is the usual interval for a contrast and Fieller's for a ratio, and it does not depend on
how the quantity is written. A function of one coefficient takes that one's own limits, such as a profile's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.design.base import Design
from phifit.errors import OptionError
from phifit.expressions.arithmetic import check_arithmetic
from phifit.expressions.grammar import pointing_into, read_side
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.graph import Graph, Listing, derivatives
from phifit.objective.constraints import spelt_as_arithmetic

#: The shares of a step that are tried at once: evenly, and ever shorter to close in on a peak or an edge.
_SHARES = np.r_[np.linspace(1, 0, 16, endpoint=False), 0.5 ** np.arange(5, 53)]
_MOST_STEPS = 200
#: Functions that may be infinite, or make a denominator zero, where their argument is at this value.
_EDGES = dict.fromkeys(("log", "log2", "log10", "sqrt", "abs"), 0.0) | {"log1p": -1.0}


class Quantity:
    """A function of the coefficients at `used`, whose names are the columns of `tree`."""

    def __init__(self, tree: Node, names: tuple[str, ...]) -> None:
        self.tree, self.names, graph = tree, names, Graph()
        self.used = [names.index(name) for name in tree.columns()]
        slots = {names[j]: k for k, j in enumerate(self.used)}
        for k in slots.values():
            graph.alias("slot", k, graph.leaf("column", k))
        value = graph.read(tree, lambda node: graph.leaf("slot", slots[node.value]))
        self._listing = Listing.of([value, *derivatives(value, graph.lift(1), len(slots))])

    @classmethod
    def read(cls, text: object, design: Design, further: tuple[str, ...] = ()) -> "Quantity":
        """The `further` names that it uses follow the coefficients."""
        if not isinstance(text, str):
            raise OptionError("bad_estimate", f'The quantity {text!r} is not text. Write it like "a/b".')
        with pointing_into(spelt := spelt_as_arithmetic(text, design, further)):
            check_arithmetic(tree := read_side(spelt))
        if not tree.columns():
            raise OptionError("bad_estimate", f'The quantity "{text}" uses no coefficient. Name one.')
        return cls(tree, (*design.names, *(name for name in further if name in tree.columns())))

    def at(self, coef: Floats) -> tuple[Floats, Floats]:
        """The value at each row of coefficients, and its derivatives in those that are used."""
        points = np.atleast_2d(coef)[:, self.used]
        table = self._listing.tabulate(list(points.T), len(points), np.empty(0))
        return table[0], table[1:].T

    def limits(self, region: "Region") -> Floats:
        """Its least and greatest value. Where a denominator may be zero, those are infinite."""
        ends = np.array([self._extreme(region, -1.0), self._extreme(region, 1.0)])
        for operand, edge in _singular(self.tree):
            low, high = Quantity(operand, self.names).limits(region) if operand.columns() else (np.inf, 0)
            if low <= edge <= high:
                beyond = self._with(operand, edge, region.centre)
                ends = np.where(np.isin([-np.inf, np.inf], beyond), [-np.inf, np.inf], ends)
        return ends

    def limits_with_scale(self, values: Floats, reach: Floats, ends: Floats) -> Floats:
        """Likewise, where the last of the `values` is the residual scale s, whose own limits are `ends`.

        The coefficients are b + u/τ and the scale is s/τ, where u is normal, with `reach` the root of its
        region, and τ is an independent χ/√df. The region is in u and τ^⅔, which is nearly normal too
        (Wilson and Hilferty).
        """
        ratio, given = Node("column", self.names[-1]), dict(zip(self.names, values.tolist(), strict=True))

        tau = Node("power", args=(ratio, Node("number", 1.5)))

        def pivotal(node: Node) -> Node:
            if node.kind != "column":
                return node
            value = Node("number", given[node.value])
            if node.value == ratio.value:
                return Node("product", ("/",), (value, tau))
            return Node("sum", ("+",), (value, Node("product", ("/",), (node, tau))))

        (root := np.pad(reach, (0, 1)))[-1, -1] = np.ptp(ratios := (values[-1] / ends) ** (2 / 3)) / 2
        region = Region(np.r_[np.zeros(len(reach)), ratios.mean()], root)
        return Quantity(self.tree.rewritten(pivotal), self.names).limits(region)

    def _extreme(self, region: "Region", sign: float) -> float:
        """The conditional gradient method: towards the point of the region that its tangent ranks first."""
        point, ((best,), (slope,)) = region.centre, self.at(region.centre)
        for _ in range(_MOST_STEPS):
            values, slopes = self.at(points := region.way(point, self.used, sign * slope))
            k = np.where(np.isnan(values), -np.inf, sign * values).argmax()
            if np.isinf(best) or not sign * (values[k] - best) > 4 * EPS * abs(best):
                break
            point, best, slope = points[k], values[k], slopes[k]
        return float(best)

    def _with(self, operand: Node, edge: float, coef: Floats) -> Floats:
        """The values with `operand` at its edge, from either side."""
        names, stand_in = (*self.names, ""), Node("column", "")
        tree = self.tree.rewritten(lambda node: stand_in if node == operand else node)
        return Quantity(tree, names).at(np.column_stack([[coef, coef], [edge, edge or -0.0]]))[0]


class Region(NamedTuple):
    """centre + root·z for ‖z‖ ≤ 1; or, with no root, what lies between `ends`."""

    centre: Floats
    root: Floats | None = None
    ends: tuple[float, float] = (-np.inf, np.inf)

    def way(self, point: Floats, used: list[int], direction: Floats) -> Floats:
        """Points from this one to the furthest in a direction, which is given for the coefficients `used`."""
        points = np.tile(point, (_SHARES.size, 1))
        with np.errstate(all="ignore"):
            if self.root is not None:
                along = direction @ self.root[used]
                target = self.centre + self.root @ (along / np.hypot.reduce(along, initial=0.0))
                return points + np.outer(_SHARES, target - point)
            start, end = point[used[0]], self.ends[int(direction[0] >= 0)]
            endless = np.copysign(abs(start) or 1.0, end) * _SHARES / (1 - _SHARES)
            points[:, used[0]] += endless if np.isinf(end) else _SHARES * (end - start)
        return points


def _singular(tree: Node) -> Iterator[tuple[Node, float]]:
    """Each piece at one value of which the whole may be infinite, with that value."""
    for node in tree.walk():
        if node.kind == "product":
            yield from (
                (arg, 0.0) for sign, arg in zip(node.value, node.args[1:], strict=True) if sign == "/"
            )
        elif node.kind == "power" or node.function in _EDGES:
            yield node.args[0], _EDGES.get(node.function or "", 0.0)
