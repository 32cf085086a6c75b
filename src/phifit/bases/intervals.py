"""`cut`: a number as the category of the interval that it lies in."""

from itertools import pairwise

from phifit.bases.arguments import Arguments, read_items, read_number, read_whole
from phifit.bases.base import Basis, Statistics
from phifit.bases.categorical import Category, CategoryFactor
from phifit.errors import DataError
from phifit.expressions.building import ONE, call, number, plus, times
from phifit.expressions.syntax import Fault, Node, number_text
from phifit.notes import Note

MAX_INTERVALS = 100


class IntervalFactor(CategoryFactor):
    """Its variable counts the breaks that x has passed. A row outside them all has no level."""

    function, example = "cut", "cut(x, 3)"

    def __init__(self, node: Node) -> None:
        named = "breaks", "bins", "right", "include.lowest", "include_lowest"
        given = Arguments(node, None, *named)
        rest = [*given.variables[1:], *(given.options[x] for x in named[:2] if x in given.options)]
        if len(rest) != 1 or not given.variables:
            raise Fault("cut() takes a variable and its breaks, as in cut(x, [0, 5, 10]).", node.at)
        self.node, self.x, self.right = node, given.variables[0], given.flag("right", True)
        self.closed = given.flag("include.lowest", False) or given.flag("include_lowest", False)
        if rest[0].kind == "list":
            self.breaks = sorted({*map(_break, read_items(rest[0]))})
            if not 2 <= len(self.breaks) == len(rest[0].args) <= MAX_INTERVALS + 1:
                raise Fault(f"Give from 2 to {MAX_INTERVALS + 1} breaks, each once.", rest[0].at)
            self.count, last = len(self.breaks) - 1, len(self.breaks) - 1
            shut = {0 if self.right else last} if self.closed else set()
            passed = [self._past(number(each), k in shut) for k, each in enumerate(self.breaks)]
        else:
            self.breaks, self.count = [], read_whole(rest[0], "number of intervals", 2, MAX_INTERVALS)
            least, greatest = call("min", self.x), call("max", self.x)
            step = Node("product", "/", (Node("sum", "-", (greatest, least)), number(self.count)))
            passed = [ONE, *(self._past(plus([least, times(number(k), step)])) for k in range(1, self.count))]
        self.variables = (plus(passed),)

    def _past(self, limit: Node, other_way: bool = False) -> Node:
        return Node("test", ">" if self.right != other_way else ">=", (self.x, limit), self.node.at)

    def learn(self, stats: Statistics, full: bool = False) -> Category:
        seen = stats.levels(self.variables[0].label)
        levels = [x for x in seen if 1 <= int(x) <= self.count]
        if not levels:
            raise DataError("no_rows", f"No value lies between the breaks of {self.node}. Widen them.")
        text = f"Some values lie in no interval of {self.node}, and count as missing."
        if levels != seen and text not in stats.notes:
            stats.notes.append(Note("outside_breaks", text, term=str(self.node)))
        return Category(tuple(levels), full, ("0", str(self.count + 1)))

    def suffixes(self, basis: Basis, stats: Statistics) -> list[str]:
        ends = list(map(number_text, self.breaks))
        if not ends:
            least, greatest = stats.extent(self.x, self.node)
            breaks = [least + (greatest - least) * k / self.count for k in range(self.count + 1)]
            spelt = ([f"{each:.{digits}g}" for each in breaks] for digits in range(4, 18))
            ends = next((each for each in spelt if len(set(each)) == len(each)), list(map(repr, breaks)))
        names = [f"({a}, {b}]" if self.right else f"[{a}, {b})" for a, b in pairwise(ends)]
        if self.closed or not self.breaks:
            names[0] = "[" + names[0][1:]
            names[-1] = names[-1][:-1] + "]"
        return Category(
            tuple(names[int(x) - 1] for x in basis.levels), basis.width == len(basis.levels)
        ).suffixes()


def _break(node: Node) -> float:
    """It may be infinite."""
    size = node.args[0] if node.kind == "minus" else node
    return (size.value if size is node else -size.value) if size.kind == "number" else read_number(node)
