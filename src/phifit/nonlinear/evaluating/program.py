"""An equation's right side, ready to give its values and exact derivatives."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.graph import Graph, Listing, Value, derivatives, rounding
from phifit.nonlinear.reading.curves import without_levels

#: The relative rounding that a curve's values may have.
ROUNDING = 64 * EPS
#: The key of the codes that give each row its own row of parameters.
GROUP = " group"
_Wanted = Literal["values", "slopes", "rounding"]


class Slot(NamedTuple):
    """A parameter as written. It has `size` values in θ from `first` on: one, or one a level of `by`."""

    name: str
    by: str | None
    first: int
    size: int

    def places(self, codes: Mapping[str, Ints]) -> Ints | int:
        """Where in θ each row's value is."""
        return self.first + codes[self.by] if self.by else self.first


class Program:
    """`size` counts the values in θ, and `inputs` names the numeric columns."""

    def __init__(self, tree: Node, levels: tuple[tuple[str, int], ...]) -> None:
        nodes = [node for node in tree.walk() if node.kind == "parameter"]
        by = {node.value: node.args[0].value if node.args else None for node in nodes}
        sizes = [dict(levels)[column] if column else 1 for column in by.values()]
        self.tree, self.size = tree, sum(sizes)
        self.slots = tuple(map(Slot, by, by.values(), accumulate(sizes, initial=0), sizes))
        self.factors = tuple(dict.fromkeys(filter(None, by.values())))
        #: The tree with no levels, and the slot of each value in θ.
        self.pooled = tree.rewritten(without_levels)
        self.slot_of = np.repeat(np.arange(len(sizes)), sizes)
        self.inputs, self.is_cornered = self.pooled.columns(), any(map(is_corner, tree.walk()))
        self._tabulation, self.sweeps = cache(self._list_values), cache(self._list_sweeps)

    @staticmethod
    def of(tree: Node, levels: Mapping[str, int] | None = None) -> "Program":
        """The program for `tree`. `levels` counts the levels of each column that indexes a parameter."""
        return _cached(tree, tuple((levels or {}).items()))

    def with_tree(self, tree: Node) -> "Program":
        """Another right side, over the same levels."""
        return Program.of(tree, {slot.by: slot.size for slot in self.slots if slot.by})

    def evaluate(
        self,
        theta: Floats,
        columns: Mapping[str, Floats],
        codes: Mapping[str, Ints] | None = None,
        *,
        jacobian: bool = True,
    ) -> tuple[Floats, Floats]:
        """The value in each row, which is NaN outside the domain, and a row of derivatives for each slot.

        θ may have a row for each `GROUP` in the codes.
        """
        out = self._tabulated("slopes" if jacobian else "values", theta, columns, codes or {})
        return out[0], out[1:]

    def rounding(self, theta: Floats, columns: Mapping[str, Floats], codes: Mapping[str, Ints]) -> Floats:
        """How much more than the usual `ROUNDING` each value may have, where terms cancel."""
        return self._tabulated("rounding", theta, columns, codes)[0]

    def _tabulated(
        self, wanted: _Wanted, theta: Floats, columns: Mapping[str, Floats], codes: Mapping[str, Ints]
    ) -> Floats:
        theta, read = np.ascontiguousarray(theta, float), [columns[name] for name in self.inputs]
        if grouped := theta.ndim > 1:
            read += [theta.take(codes[GROUP] * self.size + slot.places(codes)) for slot in self.slots]
        elif self.factors:
            read += [theta[slot.places(codes)] for slot in self.slots if slot.by]
            theta = theta[[slot.first for slot in self.slots]]
        rows = len((*read, *columns.values(), np.empty(1))[0])
        return self._tabulation(wanted, grouped).tabulate(read, rows, theta)

    def scattered(self, slopes: Floats, codes: Mapping[str, Ints]) -> Floats:
        """The Jacobian as rows × θ, from a row of derivatives for each slot."""
        jacobian, rows = np.zeros((slopes.shape[1], self.size)), np.arange(slopes.shape[1])
        for slot, slope in zip(self.slots, slopes, strict=True):
            jacobian[rows, slot.places(codes)] = slope
        return jacobian

    @cached_property
    def couplings(self) -> list[frozenset[int]]:
        """The slots on which the derivative by each slot depends."""
        value = self._value(Graph())
        return [slope.slots for slope in derivatives(value, value.graph.lift(1), len(self.slots))]

    @cached_property
    def linear(self) -> tuple[int, ...]:
        """The most slots in which the equation is linear all at once; of equal sets, the outermost."""
        depths = _depths(self.pooled, 0)
        alone = [j for j, others in enumerate(self.couplings) if j not in others]
        alone.sort(key=lambda j: depths[self.slots[j].name])
        sets: list[list[int]] = [[]]
        for first in alone:
            sets.append(chosen := [first])
            chosen.extend(j for j in alone if j != first and self.couplings[j].isdisjoint(chosen))
        largest = max(sets, key=len)
        return tuple(sorted(largest))

    @cached_property
    def is_linear(self) -> Mask:
        """Which of θ enter linearly."""
        return np.isin(self.slot_of, self.linear)

    @cached_property
    def roles(self) -> Ints:
        """The order in which to eliminate θ's values, then whether each is linear.

        Values for levels come first, since they fill nothing in.
        """
        linear, shared = self.is_linear, np.array([not slot.by for slot in self.slots])
        return np.concatenate([np.lexsort((~linear, shared[self.slot_of])), linear]).astype(np.int64)

    def _value(self, graph: Graph) -> Value:
        leaves = {("column", name): graph.leaf("column", j) for j, name in enumerate(self.inputs)}
        leaves |= {("parameter", slot.name): graph.leaf("slot", j) for j, slot in enumerate(self.slots)}
        return graph.read(self.pooled, lambda node: leaves[node.kind, node.value])

    def _list_values(self, wanted: _Wanted, grouped: bool) -> Listing:
        """The values of a slot with levels, or of all if they are `grouped`, come as a further column."""
        graph = Graph()
        indexed = [j for j, slot in enumerate(self.slots) if slot.by or grouped]
        for column, j in enumerate(indexed, len(self.inputs)):
            graph.alias("slot", j, graph.leaf("column", column))
        value = self._value(graph)
        if wanted == "rounding":
            return Listing.of([_lost(value)])
        return Listing.of([value, *derivatives(value, graph.lift(1), len(self.slots) * (wanted == "slopes"))])

    def _list_sweeps(self, weighted: bool, wary: bool) -> tuple[Listing, Listing]:
        """√w·[J | r], with all slots and with the linear ones. After the inputs come the columns y and w."""
        value, count = self._value(graph := Graph()), len(self.slots)
        y, weight = (graph.leaf("column", len(self.inputs) + j) for j in range(2))
        root, residual = weight.call("sqrt") if weighted else graph.lift(1), y - value
        if wary:
            residual += residual.call("if_positive", lost := _lost(value), -lost)
        columns = [*derivatives(value, root, count), residual * root]

        def listing(slots: Sequence[int]) -> Listing:
            return Listing.of([columns[j] for j in slots], slots)

        return listing(range(count + 1)), listing([*self.linear, count])


def is_corner(node: Node) -> bool:
    return node.function in ("abs", "maximum", "minimum") or (node.kind == "test" and bool(node.parameters()))


def _lost(value: Value) -> Value:
    """The rounding beyond the usual. A bound that is not finite, as at the foot of a root, says nothing."""
    excess = rounding(value) * EPS - abs(value) * ROUNDING
    return (excess + (excess - excess)).call("if_positive", excess, 0)


def _depths(node: Node, depth: int) -> dict[str, int]:
    """How many sums and functions each parameter first stands in."""
    found = {node.value: depth} if node.kind == "parameter" else {}
    for arg in node.args:
        found = _depths(arg, depth + (node.kind not in ("product", "minus"))) | found
    return found


_cached = lru_cache(maxsize=256)(Program)
