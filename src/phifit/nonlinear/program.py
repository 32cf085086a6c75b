"""An equation's right side, ready to give its values and exact derivatives."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.expressions.syntax import Node


class Slot(NamedTuple):
    """A parameter as written. With `by`, it has a value for each level of that column, from `first` on in θ."""

    name: str
    by: str | None
    first: int
    size: int


class Program:
    def __init__(self, tree: Node, levels: tuple[tuple[str, int], ...]) -> None:
        self.tree = tree
        nodes = [node for node in tree.walk() if node.kind == "parameter"]
        by = {node.value: node.args[0].value if node.args else None for node in nodes}
        sizes = [dict(levels)[column] if column else 1 for column in by.values()]
        self.slots = tuple(map(Slot, by, by.values(), accumulate(sizes, initial=0), sizes))
        self.size = sum(sizes)
        self.inputs = tuple(name for name in tree.columns() if name not in by.values())

    @staticmethod
    def of(tree: Node, levels: Mapping[str, int] | None = None) -> "Program":
        """The program for `tree`. `levels` counts the levels of each column that indexes a parameter."""
        return _cached(tree, tuple((levels or {}).items()))

    def evaluate(
        self, theta: Floats, columns: Mapping[str, Floats], codes: Mapping[str, Ints] | None = None,
        *, jacobian: bool = True,
    ) -> tuple[Floats, Floats]:  # fmt: skip
        """The value in each row, and a row of derivatives for each slot. Both are NaN outside the domain."""
        from scipy import special

        size = len(next(iter({**columns, **(codes or {})}.values())))
        unit = np.eye(len(self.slots))[:, :, None]
        slopes: dict[str, Any] = {
            "exp": np.exp, "log": lambda u: 1 / u, "log2": lambda u: 1 / u / np.log(2),
            "log10": lambda u: 1 / u / np.log(10), "log1p": lambda u: 1 / (1 + u), "expm1": np.exp,
            "sqrt": lambda u: 0.5 / np.sqrt(u), "abs": np.sign, "sin": np.cos, "cos": lambda u: -np.sin(u),
            "tan": lambda u: np.cos(u) ** -2, "arctan": lambda u: 1 / (1 + u * u), "sinh": np.cosh,
            "cosh": np.sinh, "tanh": lambda u: np.cosh(u) ** -2,
            "erf": lambda u: 2 / np.sqrt(np.pi) * np.exp(-u * u),
        }  # fmt: skip

        def times(slope: Any, change: Any) -> Any:
            return np.where((change == 0) | (slope == 0), 0.0, slope * change)

        def walk(node: Node) -> Any:
            if node.kind in ("number", "column"):
                return np.float64(node.value) if node.kind == "number" else columns[node.value], 0 * unit[0]
            if node.kind == "parameter":
                j, slot = next(each for each in enumerate(self.slots) if each[1].name == node.value)
                return theta[slot.first + (codes[slot.by] if codes and slot.by else 0)], unit[j]
            (u, du), *rest = map(walk, node.args)
            if node.kind == "minus":
                return -u, -du
            if node.kind == "power":
                v, dv = rest[0]
                return u**v, times(v * u ** (v - 1), du) + times(times(u**v, np.log(u)), dv)
            if (name := node.function) in ("maximum", "minimum"):
                v, dv = rest[0]
                return getattr(np, name)(u, v), np.where((u > v) == (name == "maximum"), du, dv)
            if name == "I":
                return u, du
            if name:
                return getattr(special if name == "erf" else np, name)(u), times(slopes[name](u), du)
            for sign, (v, dv) in zip(node.value, rest, strict=True):
                if sign in "+-":
                    u, du = (u + v, du + dv) if sign == "+" else (u - v, du - dv)
                elif sign == "*":
                    u, du = u * v, times(v, du) + times(u, dv)
                else:
                    u, du = u / v, times(1 / v, du - times(u / v, dv))
            return u, du

        with np.errstate(all="ignore"):
            value, change = walk(self.tree)
        return value + np.zeros(size), (change + np.zeros(size))[: len(self.slots) * jacobian]


_cached = lru_cache(maxsize=256)(Program)
