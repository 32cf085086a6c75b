"""The factors that are powers and products, however they are written: `x**2`, `I(x*x/2)` or `poly(x, 2)`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from math import comb, prod

from phifit.bases.arguments import MAX_COLUMNS, Arguments
from phifit.bases.base import Factor, Named
from phifit.bases.powers import MAX_DEGREE
from phifit.expressions.syntax import Fault, Node

_EXPONENTS = range(1, MAX_DEGREE + 1)
#: A larger divisor, or a smaller one than its inverse, may be what keeps a power within floating point.
_MAX_DIVISOR = 1e100


class NumberFactor(Factor):
    """A numeric column, or arithmetic on such."""

    def monomials(self) -> list[Named]:
        return [Named(self.node.label, *_multiplied(self.node))]


class OffsetFactor(Factor):
    """`offset(z)`: a part of the fitted value that has no coefficient, and so no column."""

    function, example = "offset", "offset(x)"

    def __init__(self, node: Node) -> None:
        if len(node.args) != 1:
            raise Fault("offset() takes one variable, as in offset(z) or offset(log(n)).", node.at)
        self.node, self.variables = node, node.args


class PolynomialFactor(Factor):
    """Every power and product up to a total degree."""

    function, example = "poly", "poly(x, 3)"
    size_name, size_text = "degree", "degree {}"
    local, nested = False, True

    def __init__(self, node: Node) -> None:
        given = Arguments(node, "degree", "raw")
        if not given.flag("raw", True):
            fact = (
                "poly() gives the coefficients of raw powers, and the same fitted values as orthogonal ones."
            )
            raise Fault(f'{fact} Leave "raw" out.', node.at)
        self.node, self.variables, self.size = node, given.variables, given.count("degree", 1, MAX_DEGREE)
        if self.size is not None and (width := self.width_at(self.size)) > MAX_COLUMNS:
            raise Fault(
                f"This makes {width:,} columns; the limit is {MAX_COLUMNS:,}. Lower the degree.", node.at
            )

    def monomials(self) -> list[Named]:
        return [
            Named(_name(self.variables, numbers), tuple(self.variables[k].unwrapped for k in numbers))
            for numbers in monomials(len(self.variables), self.size or 0)
        ]

    def width_at(self, size: int) -> int:
        return comb(len(self.variables) + size, size) - 1

    def candidates(self) -> Sequence[int]:
        return range(1, 11)


def monomials(variables: int, degree: int) -> Iterator[tuple[int, ...]]:
    """Every product of 1 to `degree` of the variables, as their numbers, lowest degree first.

    >>> list(monomials(2, 2))
    [(0,), (1,), (0, 0), (0, 1), (1, 1)]
    """
    for order in range(1, degree + 1):
        yield from combinations_with_replacement(range(variables), order)


def _name(variables: tuple[Node, ...], numbers: tuple[int, ...]) -> str:
    def power(node: Node, exponent: int) -> str:
        base = f"({node})" if node.kind == "power" else node.label
        return node.label if exponent == 1 else f"{base}**{exponent}"

    return ":".join(power(variables[number], exponent) for number, exponent in Counter(numbers).items())


def _multiplied(node: Node) -> tuple[tuple[Node, ...], float]:
    """The variables whose product, over a divisor, is `node`; itself alone if it is no such product."""
    node = node.unwrapped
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
