"""Refusing an equation that jumps where a parameter says.

The loss then has no slope in that parameter, so no descent finds it and no standard error describes it.
Pieces that meet at their threshold, as in where(x < c, a + b*x, a + b*c), are a kink like any other.
"""

from collections.abc import Iterator

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.expressions.arithmetic import truth
from phifit.expressions.conditions import sides
from phifit.expressions.syntax import LOGIC, Fault, Node

#: Random values for all the names. Some of them must put several thresholds in their order.
_DRAWS, _SECANTS = 512, 8
#: A curve that is continuous, even a cube root, changes far less over the first step than over the second.
_ACROSS, _WIDER, _ASIDE = 1e-13, 1e-9, 1e-2


def check_jumps(right: Node) -> None:
    """`right` has arithmetic in the place of named curves and of functions that are defined by others."""
    for node in right.walk():
        if node.function == "floor" and node.parameters():
            raise _jump("Rounding, or a remainder,", node)
    if not (tests := list(dict.fromkeys(_thresholds(right)))):
        return
    tree, rng = right.rewritten(_as_numbers), np.random.default_rng(0)
    values = {name: rng.uniform(0.5, 2, _DRAWS) for name in tree.columns()}
    joined = np.ones(_DRAWS, bool)
    for test in tests:
        joined &= test.kind == "test" and _joins(tree, test.rewritten(_as_numbers), values)
        if not joined.any():
            raise _jump(f"At {test} the curve", test)


def _thresholds(tree: Node) -> Iterator[Node]:
    """The comparisons with a parameter, and the arithmetic on one that is taken as true or false."""
    for node in tree.walk():
        truths = node.args[:1] if node.function == "where" else node.args if node.kind in LOGIC[1:] else ()
        yield from (arg for arg in truths if arg.unwrapped.kind not in LOGIC and arg.parameters())
        if node.kind == "test" and node.parameters():
            yield node


def _as_numbers(node: Node) -> Node:
    """Parameters as columns. A test for labels or dates becomes a column of its own, which is drawn too."""
    if (found := sides(node)) and not found[0].startswith("`"):
        return Node("test", ">", (Node("column", f"({node})"), Node("number", 1.25)))
    return Node("column", f"`{node.value}") if node.kind == "parameter" else node


def _joins(tree: Node, test: Node, values: dict[str, Floats]) -> Floats:
    """The draws in which the curve is continuous where `test` turns, and in which that test matters."""
    if test.value not in ("<", "<=", ">", ">="):
        return np.zeros(_DRAWS, bool)
    gap, names = Node("sum", "-", test.args), test.columns()
    name = next((x for x in names if not x.startswith("`")), names[0])

    def at(node: Node, x: Floats) -> Floats:
        return truth(node, Chunk(_DRAWS, values | {name: x}))

    with np.errstate(all="ignore"):
        before, root = values[name] + 0.1, values[name]
        for _ in range(_SECANTS):
            step = at(gap, root) * (root - before) / (at(gap, root) - at(gap, before))
            before, root = root, root - np.where(np.isfinite(step), step, 0)
        below, above = root - _ACROSS, root + _ACROSS
        flipped = tree.rewritten(lambda node: Node("not", args=(node,)) if node == test else node)
        matters = np.any([at(tree, x) != at(flipped, x) for x in (root - _ASIDE, root + _ASIDE)], axis=0)
        turns = at(test, below) + at(test, above) == 1
        for other in (node for node in tree.walk() if node.kind == "test"):
            # It must matter by itself, and not through another threshold that happens to be near.
            sides_of = [at(other, x) for x in (root - _ASIDE, below, above, root + _ASIDE)]
            matters &= (sides_of[0] == sides_of[3]) | (sides_of[1] != sides_of[2])
        near, far = (np.abs(at(tree, root + step) - at(tree, root - step)) for step in (_ACROSS, _WIDER))
        return turns & matters & (near <= far / 2 + _WIDER)


def _jump(subject: str, node: Node) -> Fault:
    return Fault(
        f'{subject} jumps, at a place that "{node.parameters()[0]}" sets. The loss has no slope in such a '
        "parameter. Give the threshold as a number; or make the pieces meet, as in where(x < c, a + b*x, "
        "a + b*c); or smooth the step, as in a + b*expit((x - c)/w).",
        node.at,
    )
