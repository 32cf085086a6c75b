"""Undoing a formula's left side: from values of `log(y + 1)`, say, to those of y.

The left side is peeled from the outside in. Each layer is a monotone function, a power, or a ratio
(a·u + b) / (c·u + d) of one inner part u, which covers shifts, scales, reciprocals and odds alike.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.expressions.arithmetic import defined, evaluate, of_scipy
from phifit.expressions.syntax import Node


class _Inverse(NamedTuple):
    """The inverse of a monotone function whose values run from `low` to `high`."""

    function: Callable[[Floats], Floats]
    low: float = -np.inf
    high: float = np.inf


_INVERSES = {
    "log": _Inverse(np.exp),
    "log2": _Inverse(np.exp2),
    "log10": _Inverse(partial(np.power, 10.0)),
    "log1p": _Inverse(np.expm1),
    "exp": _Inverse(np.log, 0),
    "exp2": _Inverse(np.log2, 0),
    "expm1": _Inverse(np.log1p, -1),
    "sqrt": _Inverse(np.square, 0),
    "cbrt": _Inverse(lambda x: x**3),
    "arcsin": _Inverse(np.sin, -np.pi / 2, np.pi / 2),
    "arccos": _Inverse(np.cos, 0, np.pi),
    "arctan": _Inverse(lambda x: np.where(abs(x) == np.pi / 2, x * np.inf, np.tan(x)), -np.pi / 2, np.pi / 2),
    "sinh": _Inverse(np.arcsinh),
    "tanh": _Inverse(np.arctanh, -1, 1),
    "arcsinh": _Inverse(np.sinh),
    "arccosh": _Inverse(np.cosh, 0),
    "arctanh": _Inverse(np.tanh),
    "logit": _Inverse(partial(of_scipy, "expit")),
    "expit": _Inverse(partial(of_scipy, "logit"), 0, 1),
    "pnorm": _Inverse(partial(of_scipy, "ndtri"), 0, 1),
    "radians": _Inverse(np.degrees),
    "degrees": _Inverse(np.radians),
    "erf": _Inverse(partial(of_scipy, "erfinv"), -1, 1),
    "erfc": _Inverse(partial(of_scipy, "erfcinv"), 0, 2),
}
_RATIONAL = "sum", "product", "minus"
#: A polynomial's coefficients, the constant first. Each is a number, or has a value per row.
Polynomial = list[Any]


class Undo(NamedTuple):
    """`left` as a function of `column`. Its `others` are known in each row, as z is in `log(y/z)`."""

    left: Node
    column: str

    @classmethod
    def of(cls, left: Node, inputs: Collection[str] = (), column: str | None = None) -> "Undo | None":
        """None if there is no inverse. By default the column is the first that is none of the `inputs`."""
        names, left = left.columns(), left.rewritten(_as_power)
        undo = cls(left, column or next((name for name in names if name not in inputs), names[0]))
        return undo if undo.column in names and undo._layers()[-1].kind == "column" else None

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(name for name in self.left.columns() if name != self.column)

    @property
    def squared(self) -> list[Node]:
        """The parts that are raised to an even power. They are taken not to be negative."""
        powers = (node for node in self._layers() if node.kind == "power" and self._reads(node.args[0]))
        return [node.args[0] for node in powers if _constant(node.args[1]) % 2 == 0]

    def values(self, values: Floats, others: Mapping[str, Floats] = {}) -> Floats:
        """The column where the left side has these values; NaN for one that it never has."""
        return self.ends(np.array([values] * 3, float), others)[0]

    def forward(self, values: Floats, others: Mapping[str, Floats] = {}) -> Floats:
        """The left side where the column has these values; NaN where it has no finite one."""
        left = evaluate(self.left, Chunk(values.size, {**others, self.column: values}), finite=False)
        return np.where(np.isfinite(left), left, np.nan)

    def ends(self, ends: Floats, others: Mapping[str, Floats]) -> Floats:
        """Undo (value, lower, upper), which is the first axis. The last runs over the rows of `others`.

        Limits stop where the left side's values do, and are infinite at a pole on the way from the value.
        """
        chunk, lost = Chunk(ends.shape[-1], others), np.zeros(ends.shape[1:], bool)
        layers = self._layers()
        with np.errstate(all="ignore"):
            for node, inner in pairwise(layers):
                if node.kind in _RATIONAL:
                    ends = _undo_ratio(ends, *_ratio(node, inner, chunk))
                    continue
                if node.kind == "power" and inner == node.args[0].unwrapped and _constant(node.args[1]) < 0:
                    ends = _undo_ratio(ends, [1.0], [0.0, 1.0])
                function, low, high = _inverse(node, inner, chunk)
                lost |= (ends[0] < low) | (ends[0] > high)
                outside = (ends[2] < low) | (ends[1] > high)
                ends = _ordered(function(np.where(outside, np.nan, ends.clip(low, high))))
        return np.array([np.where(lost, np.nan, ends[0]), *ends[1:]])

    def _layers(self) -> list[Node]:
        """The left side and each part within the last, down to the column or to what has no inverse."""
        layers = [self.left.unwrapped]
        while len(inner := set(self._parts(node := layers[-1]))) == 1 and _is_invertible(node, *inner):
            layers.append(inner.pop())
        return layers

    def _parts(self, node: Node) -> Iterator[Node]:
        """The arguments that read the column; of arithmetic, those that are no arithmetic themselves."""
        for arg in filter(self._reads, node.args):
            if node.kind in _RATIONAL and arg.unwrapped.kind in _RATIONAL:
                yield from self._parts(arg.unwrapped)
            else:
                yield arg.unwrapped

    def _reads(self, node: Node) -> bool:
        return self.column in node.columns()


def _as_power(node: Node) -> Node:
    return defined(node) if node.function in ("square", "pow", "reciprocal") else node


def _constant(node: Node) -> float:
    return np.nan if node.columns() else float(evaluate(node, Chunk(1, {}), finite=False))


def _is_invertible(node: Node, inner: Node) -> bool:
    if node.kind in _RATIONAL:
        return max(map(len, _ratio(node, inner, None))) == 2
    if node.kind == "power":
        return inner != node.args[0].unwrapped or abs(_constant(node.args[1])) > 0
    return len(node.args) == 1 and node.function in _INVERSES


def _inverse(node: Node, inner: Node, chunk: Chunk) -> _Inverse:
    """That of a function or a power, without the sign of its exponent."""
    if node.kind == "call":
        return _INVERSES[node.function or ""]
    if inner != node.args[0].unwrapped:
        return _Inverse(lambda x: np.log(x) / np.log(evaluate(node.args[0], chunk, finite=False)), 0)
    power = abs(_constant(node.args[1]))
    return _Inverse(lambda x: np.sign(x) * np.abs(x) ** (1 / power), -np.inf if power % 2 == 1 else 0)


def _ratio(node: Node, inner: Node, chunk: Chunk | None) -> tuple[Polynomial, Polynomial]:
    """Arithmetic as a numerator and a denominator in `inner`. Without a chunk, only their lengths hold."""
    if (node := node.unwrapped) == inner:
        return [0.0, 1.0], [1.0]
    if node.kind not in _RATIONAL:
        return [1.0 if chunk is None else evaluate(node, chunk, finite=False)], [1.0]
    top, bottom = _ratio(node.args[0], inner, chunk)
    if node.kind == "minus":
        return _times(top, [-1.0]), bottom
    for sign, arg in zip(node.value, node.args[1:], strict=True):
        over, under = _ratio(arg, inner, chunk)[:: -1 if sign == "/" else 1]
        if node.kind == "product":
            top = _times(top, over)
        else:
            top = _plus(_times(top, under), _times(_times(over, bottom), [-1.0 if sign == "-" else 1.0]))
        bottom = _times(bottom, under)
    return top, bottom


def _plus(p: Polynomial, q: Polynomial) -> Polynomial:
    return [a + b for a, b in zip_longest(p, q, fillvalue=0.0)]


def _times(p: Polynomial, q: Polynomial) -> Polynomial:
    first = [p[0] * b for b in q]
    return _plus(first, [0.0, *_times(p[1:], q)]) if p[1:] else first


def _undo_ratio(ends: Floats, top: Polynomial, bottom: Polynomial) -> Floats:
    """v = (a·u + b) / (c·u + d) gives u = (d·v − b) / (a − c·v), which has a pole at v = a / c."""
    (b, a), (d, c) = _plus(top, [0.0, 0.0]), _plus(bottom, [0.0, 0.0])
    slope, under = np.sign(a * d - b * c), a - np.where(c == 0, 0.0, c * ends)
    found = np.where(np.isinf(ends) & (c != 0), np.divide(-d, c), (d * ends - b) / under)
    past = under * under[0] <= 0
    found[1], found[2] = (
        np.where(past[1], -slope * np.inf, found[1]),
        np.where(past[2], slope * np.inf, found[2]),
    )
    return _ordered(np.where(slope == 0, np.nan, found))


def _ordered(ends: Floats) -> Floats:
    return np.array([ends[0], np.minimum(ends[1], ends[2]), np.maximum(ends[1], ends[2])])
