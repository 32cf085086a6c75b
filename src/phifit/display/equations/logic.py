"""Conditions as calls that every style can spell, with no number wherever `predict` has none.

| `<`, `<=`, `>`, `>=`, `==`, `!=` | 1 or 0, and no number if a side has none |
| `among(column, level, ...)` | the same for a column of text |
| `where(c, a, b)` | a if c is 1, and b if it is 0 |
"""

from collections.abc import Iterator, Mapping
from functools import reduce

from phifit.data.labels import number_label
from phifit.data.source import Chunk, ColumnType
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.building import ONE, ZERO, call, number, plus, times
from phifit.expressions.conditions import is_literal, literal, sides
from phifit.expressions.syntax import LOGIC, Node

#: What stands for an infinite limit, which a spreadsheet cannot hold.
_ENDLESS = 1e300
_OPPOSITE = {">": "<=", ">=": "<"}


class Lowering:
    """A style that is `run` may fail in a branch that is not taken, and must notice a missing value."""

    def __init__(self, types: Mapping[str, ColumnType], run: bool) -> None:
        self.types, self.run = types, run

    def __call__(self, node: Node) -> Node:
        if node.kind == "test":
            return self._test(node)
        if node.kind == "not":
            return plus([ONE, times(number(-1), self._truth(node.args[0]))])
        if node.kind in LOGIC:
            return reduce(self._both if node.kind == "and" else self._either, map(self._truth, node.args))
        if node.function == "where":
            return self._where(self._truth(node.args[0]), *map(self, node.args[1:]))
        if node.function in ("lookup", "is") and node.args[0].kind != "column":
            levels = node.args[1::2]
            tests = [self._has(node.args[0], float(level.value)) for level in levels]
            if node.function == "is":
                return tests[0]
            known = call("within", plus([*tests, number(-1)]), ZERO)
            return plus([*map(times, map(self, node.args[2::2]), tests), known])
        return node._replace(args=tuple(map(self, node.args))) if node.args else node

    def _has(self, variable: Node, level: float) -> Node:
        if variable.kind in LOGIC:
            return self(variable if level else Node("not", args=(variable,)))
        if (steps := _steps(variable)) is None:
            return call("==", self(variable), number(level))
        # One interval of `cut`: past the break before it, and not past the next.
        at = int(level) - (len(variable.args) - len(steps))
        within = [*steps[:at][-1:], *(x._replace(value=_OPPOSITE[x.value]) for x in steps[at:][:1])]
        return times(*map(self, within))

    def _truth(self, node: Node) -> Node:
        return self(node) if node.kind in LOGIC else call("!=", self(node), ZERO)

    def _test(self, node: Node) -> Node:
        if (found := sides(node)) and self.types[found[0]].kind == "label":
            column, values = Node("column", found[0]), map(literal, found[2])
            texts = dict.fromkeys(x if isinstance(x, str) else number_label(x) for x in values)
            levels = [Node("text", text) for text in texts]
            equal = (
                call("among", column, *levels) if self.run else plus(call("is", column, x) for x in levels)
            )
            return equal if node.value in ("==", "in") else plus([ONE, times(number(-1), equal)])
        if not node.value.endswith("in"):
            return call(node.value, *map(self._side, node.args))
        left, listed = self(node.args[0]), sorted(set(map(literal, node.args[1].args)))
        tests = [
            call("==" if node.value == "in" else "!=", left, self._side(number(float(x)))) for x in listed
        ]
        return plus(tests) if node.value == "in" else times(*tests)

    def _side(self, node: Node) -> Node:
        """A threshold keeps all its digits."""
        if not is_literal(node):
            return self(node)
        value = float(literal(node))
        return times(number(-1 if value < 0 else 1), call("offset", number(min(abs(value), _ENDLESS))))

    def _both(self, first: Node, second: Node) -> Node:
        return self._where(first, second, ZERO) if self.run else times(first, second)

    def _either(self, first: Node, second: Node) -> Node:
        return self._where(first, ONE, second) if self.run else call("maximum", first, second)

    def _where(self, condition: Node, yes: Node, no: Node) -> Node:
        unread = [x for x in dict.fromkeys([*_reads(yes), *_reads(no)]) if x not in _reads(condition)]
        guards = (Node("product", "*", (ZERO, x)) for x in unread if self.run)
        return plus([call("where", condition, yes, no), *guards])


def _steps(variable: Node) -> list[Node] | None:
    """The tests, if it counts the rising limits that one value has passed, from 0 or from 1."""
    if variable.kind != "sum" or "-" in variable.value:
        return None
    tests = list(variable.args[variable.args[0] in (ONE, call("offset", ONE)) :])
    if not all(x.kind == "test" and x.value in _OPPOSITE and x.args[0] == tests[0].args[0] for x in tests):
        return None
    if any(x.args[1].columns() for x in tests):
        return None
    bare = (x.args[1].rewritten(lambda n: n.args[0] if n.function == "offset" else n) for x in tests)
    limits = [float(evaluate(limit, Chunk(1, {}), finite=False)) for limit in bare]
    steps = [x._replace(args=(x.args[0], number(limit))) for x, limit in zip(tests, limits, strict=True)]
    return steps if limits == sorted(set(limits)) else None


def _reads(node: Node) -> Iterator[Node]:
    """The parts that are numbers straight from an input."""
    if node.kind == "column" or node.function in ("among", "lookup"):
        yield node
    else:
        for arg in node.args:
            yield from _reads(arg)
