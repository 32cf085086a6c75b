"""The arithmetic that a formula may hold: what is allowed, and its value on a chunk of rows."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.errors import DataError, suggestion
from phifit.expressions.syntax import Fault, Node


def _special(name: str, x: Floats) -> Floats:
    from scipy import special

    return getattr(special, name)(x)


_OF_NUMPY = (
    "log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan", "arcsin", "arccos",
    "arctan", "sinh", "cosh", "tanh", "arcsinh", "maximum", "minimum",
)  # fmt: skip
FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _OF_NUMPY},
    **{name: partial(_special, name) for name in ("erf", "erfc")},
    "I": np.asarray,
}
#: What spreadsheets and R call some of them, for a message.
_ELSEWHERE = {"ln": "log", "max": "maximum", "pmax": "maximum", "min": "minimum", "pmin": "minimum"}
_ELSEWHERE |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh")}
_OF_TWO = ("maximum", "minimum")
#: Functions of the whole column, which learning replaces by arithmetic.
LEARNT = ("center", "scale")

_SIGNS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_MISPLACED = {
    "text": "Text cannot stand in arithmetic. Put a column's name in backticks, as in `flow rate`.",
    "dot": '"." stands for all the other columns, and only as a term. Name the column.',
    "list": "A list cannot stand here. Give a column or a number.",
    "keyword": "A keyword cannot stand here. Give the value alone.",
    "parameter": 'A value for each level belongs in an equation, as in "y = a[g]*x". Here write a:g.',
    "cross": '":" joins terms, and has no meaning in arithmetic. Multiply with "*".',
}


def checked(tree: Node, terms: Collection[str] = (), learnt: Collection[str] = LEARNT) -> Node:
    """`tree`, if it is arithmetic on at least one column. The functions `terms` cannot stand in it."""
    check_arithmetic(tree, terms, learnt)
    if not tree.columns():
        raise Fault(
            f"{tree} uses no column. Put arithmetic inside I(), as in I(2*x), and a name that starts with "
            "a digit in backticks.",
            tree.at,
        )
    return tree


def check_arithmetic(
    tree: Node, terms: Collection[str] = (), learnt: Collection[str] = (), curves: Collection[str] = ()
) -> None:
    """Refuse what is not arithmetic. An equation, which has `curves`, may hold parameters."""
    for node in tree.walk():
        if node.kind in _MISPLACED and not (curves and node.kind == "parameter"):
            raise Fault(_MISPLACED[node.kind], node.at)
        if (name := node.function) is None:
            continue
        if name in terms:
            raise Fault(f"{name}() makes a term. Write it on the right of ~, outside any function.", node.at)
        if name not in FUNCTIONS and name not in learnt:
            hint = suggestion(_ELSEWHERE.get(name, name), [*terms, *learnt, *curves, *FUNCTIONS], "functions")
            if name == "pow":
                hint = "Write a power as x**2."
            elif curves and len(node.args) == 1 and len(name) <= 2 and name not in _ELSEWHERE:
                hint = f'A product needs its "*", as in {name}*({node.args[0]}).'
            raise Fault(
                f'No function "{node.value}": a formula never runs code. {hint} '
                "A column's name that has brackets goes in backticks, as in `Mass (kg)`.",
                node.at,
            )
        if len(node.args) != 1 + (name in _OF_TWO):
            count = "two arguments" if name in _OF_TWO else "one argument"
            raise Fault(f"{name}() takes {count}, not {len(node.args)}.", node.at)
        if name in learnt and not node.columns():
            raise Fault(f"{name}() needs a column.", node.at)


def learnt_from(tree: Node) -> list[Node]:
    """The arguments of each `center` and `scale` in `tree`."""
    return [node.args[0] for node in tree.walk() if node.function in LEARNT]


def evaluate(tree: Node, chunk: Chunk, *, finite: bool = True) -> Floats:
    """The value in each row: NaN where an input is missing. Any other that is not `finite` is an error."""
    with np.errstate(all="ignore"):
        return _value(tree, chunk, finite)


def _value(node: Node, chunk: Chunk, finite: bool) -> Any:
    if node.kind == "number":
        return np.float64(node.value)
    if node.kind == "column":
        return _finite(node.value, chunk) if finite else chunk.columns[node.value]
    args = [_value(arg, chunk, finite) for arg in node.args]
    if node.kind == "minus":
        return -args[0]
    if node.kind == "call":
        result = FUNCTIONS[node.function or ""](*args)
    elif node.kind == "power":
        # Adding 0·x keeps a missing value missing, though NaN**0 and 1**NaN are 1.
        base, exponent = args if finite else map(np.sign, args)
        result = args[0] ** args[1] + (0 * base + 0 * exponent)
    else:
        result = args[0]
        for sign, arg in zip(node.value, args[1:], strict=True):
            result = _SIGNS[sign](result, arg)
    if finite and not np.isfinite(result).all():
        _refuse_undefined(node, np.broadcast_to(result, chunk.size), chunk)
    return result


def _finite(name: str, chunk: Chunk) -> Floats:
    values = chunk.columns[name]
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        raise DataError(
            "infinite_value",
            f'Column "{name}" is infinite ({values[row]}) at {chunk.place(row)}. '
            "Correct the value, or make it missing to leave the row out.",
            column=name,
        )
    return values


def _refuse_undefined(node: Node, result: Floats, chunk: Chunk) -> None:
    undefined = ~np.isfinite(result)
    for name in node.columns():
        undefined &= ~np.isnan(chunk.columns[name])
    if undefined.any():
        row = int(undefined.argmax())
        inputs = " and ".join(f'"{name}" is {chunk.columns[name][row]:g}' for name in node.columns())
        raise DataError(
            "undefined_value",
            f"{node} has no finite value at {chunk.place(row)}{', where ' if inputs else ''}{inputs}. "
            "Leave such rows out, or change the term so that it is defined for them.",
        )
