"""An equation's right side, ready to give its values and exact derivatives."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.graph import Graph, Listing, Value, derivatives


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
        self.pooled = tree.rewritten(
            lambda node: node._replace(args=()) if node.kind == "parameter" else node
        )
        self.slot_of = np.repeat(np.arange(len(sizes)), sizes)
        self.inputs = self.pooled.columns()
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
        """The value in each row, which is NaN outside the domain, and a row of derivatives for each slot."""
        theta, codes = np.ascontiguousarray(theta, float), codes or {}
        read = [columns[name] for name in self.inputs]
        if self.factors:
            read += [theta[slot.places(codes)] for slot in self.slots if slot.by]
            theta = theta[[slot.first for slot in self.slots]]
        out = self._tabulation(jacobian).tabulate(
            read, len((*read, *columns.values(), np.empty(1))[0]), theta
        )
        return out[0], out[1:]

    def scattered(self, slopes: Floats, codes: Mapping[str, Ints]) -> Floats:
        """The Jacobian as rows × θ, from a row of derivatives for each slot."""
        jacobian, rows = np.zeros((slopes.shape[1], self.size)), np.arange(slopes.shape[1])
        for slot, slope in zip(self.slots, slopes, strict=True):
            jacobian[rows, slot.places(codes)] = slope
        return jacobian

    def by_group(
        self, thetas: Floats, groups: Ints, columns: Mapping[str, Floats], codes: Mapping[str, Ints]
    ) -> Floats:
        """The value in each row, at the row of `thetas` that `groups` gives it."""
        firsts = groups * self.size
        own = [thetas.take(firsts + slot.places(codes)) for slot in self.slots]
        read = [*(columns[name] for name in self.inputs), *own]
        return self._tabulation(False, True).tabulate(read, len(groups), np.empty(0))[0]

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

    def _list_values(self, jacobian: bool, by_row: bool = False) -> Listing:
        """The values of a slot with levels, or of all if they go `by_row`, come as a further column."""
        graph = Graph()
        indexed = [j for j, slot in enumerate(self.slots) if slot.by or by_row]
        for column, j in enumerate(indexed, len(self.inputs)):
            graph.alias("slot", j, graph.leaf("column", column))
        value = self._value(graph)
        return Listing.of([value, *derivatives(value, graph.lift(1), len(self.slots) * jacobian)])

    def _list_sweeps(self, weighted: bool) -> tuple[Listing, Listing]:
        """√w·[J | r], with all slots and with the linear ones. After the inputs come the columns y and w."""
        value, count = self._value(graph := Graph()), len(self.slots)
        y, weight = (graph.leaf("column", len(self.inputs) + j) for j in range(2))
        root = weight.call("sqrt") if weighted else graph.lift(1)
        columns = [*derivatives(value, root, count), (y - value) * root]

        def listing(slots: Sequence[int]) -> Listing:
            return Listing.of([columns[j] for j in slots], slots)

        return listing(range(count + 1)), listing([*self.linear, count])


def _depths(node: Node, depth: int) -> dict[str, int]:
    """How many sums and functions each parameter first stands in."""
    found = {node.value: depth} if node.kind == "parameter" else {}
    for arg in node.args:
        found = _depths(arg, depth + (node.kind not in ("product", "minus"))) | found
    return found


_cached = lru_cache(maxsize=256)(Program)
