"""Arithmetic on coefficients, with the delta method's error and an interval that follows its curvature.

The limits are the least and the greatest value over the coefficients that lie within t standard errors of
the estimate. That is the usual interval for a contrast and Fieller's for a ratio, and it does not depend on
how the quantity is written. A function of one coefficient takes that one's own limits, such as a profile's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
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
    """A function of the coefficients `names`, for many fits at once. Those are the first axis of arrays."""

    def __init__(self, tree: Node, names: tuple[str, ...]) -> None:
        self.tree, self.names, graph = tree, names, Graph()
        for k in range(len(names)):
            graph.alias("slot", k, graph.leaf("column", k))
        value = graph.read(tree, lambda node: graph.leaf("slot", names.index(node.value)))
        self._listing = Listing.of([value, *derivatives(value, graph.lift(1), len(names))])

    @classmethod
    def read(cls, text: object, design: Design, further: tuple[str, ...] = ()) -> "Quantity":
        """Of the names that it uses, in their order. The `further` ones follow the design's."""
        if not isinstance(text, str):
            raise OptionError("bad_estimate", f'The quantity {text!r} is not text. Write it like "a/b".')
        with pointing_into(spelt := spelt_as_arithmetic(text, design, further)):
            check_arithmetic(tree := read_side(spelt))
        if not (used := tree.columns()):
            raise OptionError("bad_estimate", f'The quantity "{text}" uses no coefficient. Name one.')
        return cls(tree, tuple(name for name in (*design.names, *further) if name in used))

    def at(self, coef: Floats) -> tuple[Floats, Floats]:
        """The value at each vector of coefficients, and its derivatives."""
        points = coef.reshape(-1, coef.shape[-1])
        table = self._listing.tabulate(list(np.ascontiguousarray(points.T)), len(points), np.empty(0))
        return table[0].reshape(coef.shape[:-1]), table[1:].T.reshape(coef.shape)

    def limits(self, region: "Region") -> Floats:
        """Its least and greatest values, as 2 × fits. Where a denominator may be zero, those are infinite."""
        return self._search(region)[0]

    def limits_with_scale(self, values: Floats, reach: Floats, ends: Floats) -> Floats:
        """Likewise, where the last of the `values` is the residual scale s, whose own limits are `ends`.

        The coefficients are b + u/τ and the scale is s/τ, where u is normal, with `reach` the root of its
        region, and τ is an independent χ/√df. The region is in u and τ^⅔, which is nearly normal too
        (Wilson and Hilferty). Its last column and row are for that.
        """
        moving = tuple(f"\0{name}" for name in self.names)
        tau = Node("power", args=(Node("column", moving[-1]), Node("number", 1.5)))

        def pivotal(node: Node) -> Node:
            if node.kind != "column" or node.value not in self.names:
                return node
            if node.value == self.names[-1]:
                return Node("product", ("/",), (node, tau))
            u = Node("column", moving[self.names.index(node.value)])
            return Node("sum", ("+",), (node, Node("product", ("/",), (u, tau))))

        ratios = np.divide(values[:, -1], ends, out=np.ones_like(ends), where=ends > 0) ** (2 / 3)
        centre, root = np.hstack([values, 0 * values]), np.hstack([0 * reach, reach])
        centre[:, -1], root[:, -1, -1] = ratios.mean(axis=0), np.ptp(ratios, axis=0) / 2
        return Quantity(self.tree.rewritten(pivotal), (*self.names, *moving)).limits(Region(centre, root))

    def _search(self, region: "Region") -> tuple[Floats, list[Floats]]:
        """The limits, and the two points that are reached from the centre."""
        ends, points = self._extremes(region, region.centre)
        for operand, edge in _singular(self.tree):
            if not operand.columns():
                continue
            (low, high), starts = (inner := Quantity(operand, self.names))._search(region)
            # An operand that only touches its edge, as a square does, is followed to within rounding of it.
            near = EPS * np.abs(inner.at(region.centre)[0] - edge)
            if (at := np.flatnonzero((low - near <= edge) & (edge <= high + near))).size:
                # No step crosses a pole, so the search starts again on each side of it.
                found = [self._extremes(region.of(at), start[at])[0] for start in starts]
                beyond = self._with(operand, edge, region.centre[at])
                reached = np.isinf(beyond) & np.array([high[at] > edge, low[at] < edge])
                every = np.vstack([ends[:, at], *found, np.where(reached, beyond, np.nan)])
                ends[:, at] = np.fmin.reduce(every), np.fmax.reduce(every)
        return ends, points

    def _extremes(self, region: "Region", start: Floats) -> tuple[Floats, list[Floats]]:
        ends, points = zip(*(self._extreme(region, start, sign) for sign in (-1.0, 1.0)), strict=True)
        return np.array(ends), list(points)

    def _extreme(self, region: "Region", start: Floats, sign: float) -> tuple[Floats, Floats]:
        """The conditional gradient method: towards the point of the region that its tangent ranks first."""
        point, (best, slope), at = start.copy(), self.at(start), np.arange(len(start))
        for _ in range(_MOST_STEPS):
            if not (at := at[np.isfinite(best[at])]).size:
                break
            values, slopes = self.at(points := region.of(at).way(point[at], sign * slope[at]))
            k = np.where(np.isnan(values), -np.inf, sign * values).argmax(axis=1)
            gain = sign * (values[np.arange(at.size), k] - best[at])
            rows = np.flatnonzero(gain > 4 * EPS * np.abs(best[at]))
            at, chosen = at[rows], (rows, k[rows])
            point[at], best[at], slope[at] = points[chosen], values[chosen], slopes[chosen]
        return best, point

    def _with(self, operand: Node, edge: float, coef: Floats) -> Floats:
        """The values with `operand` at its edge, from above and from below."""
        names, stand_in = (*self.names, ""), Node("column", "")
        tree = self.tree.rewritten(lambda node: stand_in if node == operand else node)
        sides = [np.column_stack([coef, np.full(len(coef), side)]) for side in (edge, edge or -0.0)]
        return Quantity(tree, names).at(np.array(sides))[0]


class Region(NamedTuple):
    """For each fit, centre + root·z for ‖z‖ ≤ 1; or, with no root, what lies between its two `ends`."""

    centre: Floats
    root: Floats | None = None
    ends: Floats | None = None

    def of(self, fits: Ints) -> "Region":
        return Region(self.centre[fits], *(None if each is None else each[fits] for each in self[1:]))

    def way(self, point: Floats, direction: Floats) -> Floats:
        """Fits × shares × coefficients: the points from this one to the furthest in a direction."""
        shares, start = _SHARES[:, None], point[:, None]
        with np.errstate(all="ignore"):
            if self.root is not None:
                along = np.einsum("fk,fkm->fm", direction, self.root)
                along /= np.hypot.reduce(along, axis=1, initial=0.0, keepdims=True)
                target = self.centre + np.einsum("fkm,fm->fk", self.root, along)
                return start + shares * (target - point)[:, None]
            assert self.ends is not None
            end = np.where(np.signbit(direction), self.ends[:, :1], self.ends[:, 1:])[:, None]
            endless = np.copysign(np.abs(start) + (start == 0), end) * shares / (1 - shares)
            return start + np.where(np.isinf(end), endless, shares * (end - start))


def _singular(tree: Node) -> Iterator[tuple[Node, float]]:
    """Each piece at one value of which the whole may be infinite, with that value."""
    for node in tree.walk():
        if node.kind == "product":
            yield from (
                (arg, 0.0) for sign, arg in zip(node.value, node.args[1:], strict=True) if sign == "/"
            )
        elif node.function == "tan":
            yield node._replace(value="cos"), 0.0
        elif node.kind == "power" or node.function in _EDGES:
            yield node.args[0], _EDGES.get(node.function or "", 0.0)
