"""Seeing the powers and products in a factor, however it is written: `x**2`, `I(x*x/2)` or `poly(x, 2)`."""

from collections import Counter
from math import prod
from typing import NamedTuple

from phifit.bases.polynomial import MAX_DEGREE, monomials
from phifit.expressions.syntax import Node
from phifit.formula.factors import Factor

_EXPONENTS = range(1, MAX_DEGREE + 1)
#: A larger divisor, or a smaller one than its inverse, may be what keeps a power within floating point.
_MAX_DIVISOR = 1e100


class Named(NamedTuple):
    """A column's name, and the variables that it is the product of, with repeats."""

    name: str
    variables: tuple[Node, ...]


def monomials_of(factor: Factor) -> list[Named]:
    """The columns of a number or a polynomial."""
    if factor.kind == "number":
        return [Named(factor.node.label, _multiplied(factor.node)[0])]
    assert factor.size is not None
    variables = [_unwrapped(variable) for variable in factor.variables]
    return [
        Named(_name(factor.variables, numbers), tuple(variables[number] for number in numbers))
        for numbers in monomials(len(variables), factor.size)
    ]


def divisor_of(factor: Factor) -> float:
    """The number that the product of a column's variables is divided by."""
    return _multiplied(factor.node)[1] if factor.kind == "number" else 1.0


def _name(variables: tuple[Node, ...], numbers: tuple[int, ...]) -> str:
    def power(node: Node, exponent: int) -> str:
        base = f"({node})" if node.kind == "power" else node.label
        return node.label if exponent == 1 else f"{base}**{exponent}"

    return ":".join(power(variables[number], exponent) for number, exponent in Counter(numbers).items())


def _unwrapped(node: Node) -> Node:
    return _unwrapped(node.args[0]) if node.function == "I" else node


def _multiplied(node: Node) -> tuple[tuple[Node, ...], float]:
    """The variables whose product, over a divisor, is `node`; itself alone if it is no such product."""
    node = _unwrapped(node)
    if node.kind == "number" and 1 / _MAX_DIVISOR < node.value < _MAX_DIVISOR:
        return (), 1 / node.value
    if node.kind == "power" and node.args[1].kind == "number" and node.args[1].value in _EXPONENTS:
        parts = [("*", _multiplied(node.args[0]))] * int(node.args[1].value)
    elif node.kind == "product":
        parts = list(zip("*" + node.value, map(_multiplied, node.args), strict=True))
    elif node.kind == "minus":
        parts = [("*", _multiplied(node.args[0])), ("*", ((), -1.0))]
    else:
        return (node,), 1.0
    factors = tuple(factor for _, (some, _) in parts for factor in some)
    divisor = prod(number if sign == "*" else 1 / number for sign, (_, number) in parts)
    whole = not any(some for sign, (some, _) in parts if sign == "/") and all(x.columns() for x in factors)
    if whole and len(factors) <= MAX_DEGREE and 1 / _MAX_DIVISOR < abs(divisor) < _MAX_DIVISOR:
        return factors, divisor
    return (node,), 1.0
