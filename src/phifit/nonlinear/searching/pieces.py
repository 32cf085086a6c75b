"""Taking an equation's tree apart, for the search."""

from collections.abc import Iterator
from math import log

from phifit.expressions.building import ONE, ZERO, call, number
from phifit.expressions.syntax import Node

WAVES = ("sin", "cos", "tan")


def simplified(node: Node) -> Node:
    """The same value, with fewer kinds of function."""
    match node.function:
        case "I":
            return node.args[0]
        case "sqrt":
            return Node("power", args=(node.args[0], number(0.5)))
        case "expm1":
            return Node("sum", "-", (call("exp", *node.args), ONE))
        case "log1p":
            return call("log", Node("sum", "+", (ONE, *node.args)))
        case "log2" | "log10" as name:
            return Node("product", "/", (call("log", *node.args), number(log(int(name[3:])))))
    if node.kind == "power" and node.parameters():
        base, exponent = node.args
        if exponent.columns() or not (base.columns() or base.parameters()):
            return call("exp", Node("product", "*", (exponent, call("log", base))))
    return node


def terms_of(node: Node) -> Iterator[Node]:
    """What a sum adds, each with its sign."""
    if node.kind not in ("sum", "minus"):
        yield node
        return
    for sign, arg in zip("+" + node.value if node.kind == "sum" else "-", node.args, strict=True):
        for term in terms_of(arg):
            yield term if sign == "+" else Node("product", "*", (Node("number", -1.0), term))


def factors_of(node: Node, sign: str = "*") -> Iterator[tuple[str, Node]]:
    """What a product multiplies or divides by."""
    if node.kind == "minus":
        yield "*", Node("number", -1.0)
        yield from factors_of(node.args[0], sign)
    elif node.kind == "product":
        for each, arg in zip("*" + node.value, node.args, strict=True):
            yield from factors_of(arg, "*" if each == sign else "/")
    else:
        yield sign, node


def product_of(factors: list[tuple[str, Node]]) -> Node:
    return Node("product", "".join(sign for sign, _ in factors), (ONE, *(node for _, node in factors)))


def sum_of(terms: list[Node]) -> Node:
    return Node("sum", "+" * len(terms), (ZERO, *terms))


def moves_of(node: Node, nonlinear: set[str]) -> Iterator[set[str]]:
    """The parameters of each term or factor, less those that it shares; and so on within the large ones."""
    args = list(terms_of(node)) if node.kind == "sum" else node.args
    parts = list(dict.fromkeys(frozenset(arg.parameters()) & nonlinear for arg in args))
    for part in parts:
        own = part.difference(*(other for other in parts if other != part)) or part
        if own and own != nonlinear:
            yield set(own)
    for arg in args:
        if (inside := nonlinear.intersection(arg.parameters())) == nonlinear or len(inside) > 3:
            yield from moves_of(arg, nonlinear)


def mixes_waves(term: Node) -> bool:
    """Whether it has several waves, or one along several inputs: no periodogram shows such frequencies."""
    angles = {node.args[0] for node in term.walk() if node.function in WAVES and node.columns()}
    return len(angles) > 1 or any(len(angle.columns()) > 1 for angle in angles)


def feature_of(node: Node) -> Node:
    """The first piece that has data and no parameter, without its constant factors."""
    first = next(each for each in node.walk() if each.columns() and not each.parameters())
    return product_of([(sign, factor) for sign, factor in factors_of(first) if factor.columns()])
