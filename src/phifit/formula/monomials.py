"""Seeing the powers and products in a factor, however it is written: `x**2`, `I(x*x)` or `poly(x, 2)`."""

from collections import Counter
from typing import NamedTuple

from phifit.features.polynomial import MAX_DEGREE, monomials
from phifit.formula.factors import Factor
from phifit.formula.syntax import Node


class Named(NamedTuple):
    """A column's name, and the variables that it is the product of, with repeats."""

    name: str
    variables: tuple[Node, ...]


def monomials_of(factor: Factor) -> list[Named]:
    """The columns of a number or a polynomial."""
    if factor.kind == "number":
        return [Named(factor.node.label, _multiplied(factor.node))]
    assert factor.size is not None
    variables = [_unwrapped(variable) for variable in factor.variables]
    return [
        Named(_name(factor.variables, numbers), tuple(variables[number] for number in numbers))
        for numbers in monomials(len(variables), factor.size)
    ]


def _name(variables: tuple[Node, ...], numbers: tuple[int, ...]) -> str:
    def power(node: Node, exponent: int) -> str:
        base = f"({node})" if node.kind == "power" else node.label
        return node.label if exponent == 1 else f"{base}**{exponent}"

    return ":".join(power(variables[number], exponent) for number, exponent in Counter(numbers).items())


def _unwrapped(node: Node) -> Node:
    return _unwrapped(node.args[0]) if node.function == "I" else node


def _multiplied(node: Node) -> tuple[Node, ...]:
    """The factors of `node`, or itself alone if it is not a product of whole powers of variables."""
    node = _unwrapped(node)
    if (
        node.kind == "power"
        and node.args[1].kind == "number"
        and node.args[1].value in range(1, MAX_DEGREE + 1)
    ):
        factors = _multiplied(node.args[0]) * int(node.args[1].value)
    elif node.kind == "product" and "/" not in node.value and all(arg.columns() for arg in node.args):
        factors = tuple(factor for arg in node.args for factor in _multiplied(arg))
    else:
        factors = (node,)
    return factors if len(factors) <= MAX_DEGREE else (node,)
