"""Building trees of arithmetic that every style of equation can spell.

Beside a formula's arithmetic, such a tree may call:

| `offset(c)` | c, a number that is subtracted from a nearly equal one, so that all its digits matter |
| `from(x, a)`, `below(x, b)` | 1 if x ≥ a, or if x < b; else 0 |
| `bump(q)` | exp(q), which may be 0 far out |
| `faint(f(x), b)` | f(x), which the column has as exactly 0 where its size is below b |
| `mod(x, p)` | what is left of x over a multiple of the number p, from 0 up |
| `lookup(column, level, value, ...)` | the value that follows the column's level |
| `at_zero(x, a, b)` | a if x is 0, where b cannot be computed; else b |
| `within(a, b)` | 0 if |a| ≤ b, and else no number |
"""

from collections.abc import Iterable

from phifit.expressions.syntax import Node

ZERO, ONE = Node("number", 0.0), Node("number", 1.0)


def number(value: float) -> Node:
    """A number; a negative one is the minus of its size, so that a sum can subtract it."""
    value = float(value)
    return Node("minus", args=(Node("number", -value),)) if value < 0 else Node("number", value + 0.0)


def call(function: str, *args: Node) -> Node:
    return Node("call", function, args)


def power(base: Node, exponent: int) -> Node:
    return (ONE, base)[exponent] if exponent < 2 else Node("power", args=(base, number(exponent)))


def times(*factors: Node) -> Node:
    """A product, without its ones, and with its sign in front."""
    negative, kept = False, list[Node]()
    for factor in factors:
        if factor.kind == "minus":
            negative, factor = not negative, factor.args[0]
        if factor == ZERO:
            return ZERO
        kept += (
            factor.args
            if factor.kind == "product" and "/" not in factor.value
            else [factor] * (factor != ONE)
        )
    product = Node("product", "*" * (len(kept) - 1), tuple(kept)) if len(kept) > 1 else (*kept, ONE)[0]
    return Node("minus", args=(product,)) if negative else product


def plus(terms: Iterable[Node]) -> Node:
    """A sum, without its zeros."""
    kept = [term for term in terms if term != ZERO]
    if len(kept) < 2:
        return (*kept, ZERO)[0]
    signs = "".join("-" if term.kind == "minus" else "+" for term in kept[1:])
    return Node(
        "sum", signs, (kept[0], *(term.args[0] if term.kind == "minus" else term for term in kept[1:]))
    )


def less(x: Node, centre: float) -> Node:
    if centre == 0:
        return x
    return Node("sum", "-" if centre > 0 else "+", (x, call("offset", number(abs(centre)))))
