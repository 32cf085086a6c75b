"""Named curves: short equations in `x`, which a call such as `gaussian(t, width=2)` is replaced by."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import NamedTuple

from phifit.errors import suggestion
from phifit.expressions.grammar import read_side, shallow
from phifit.expressions.syntax import Fault, Node, with_pi

CURVES = {
    "exponential": "amplitude*exp(-rate*x) + offset",
    "biexponential": "amplitude1*exp(-rate1*x) + amplitude2*exp(-rate2*x)",
    "power": "amplitude*x**exponent",
    "michaelis_menten": "vmax*x/(km + x)",
    "logistic": "top/(1 + exp(-rate*(x - centre)))",
    "logistic4": "bottom + (top - bottom)/(1 + (ec50/x)**hill)",
    # 1/(1 + u·(2^(1/g) − 1))^g is ½ at u = 1. Spelt so, it keeps its digits as g grows, which it often does.
    "logistic5": "bottom + (top - bottom)/exp(log1p((ec50/x)**hill*expm1(log(2)/asymmetry))*asymmetry)",
    "gompertz": "top*exp(-exp(-rate*(x - centre)))",
    "gaussian": "height*exp(-0.5*((x - centre)/width)**2)",
    "lorentzian": "height/(1 + ((x - centre)/width)**2)",
    "sine": "amplitude*sin(2*pi*x/period + phase) + offset",
    "segments": "",
}
#: The curves whose amplitude is their size at x = 0, which for a date would be 1970.
DECAYS = "exponential", "biexponential"
#: The curves of a dose. A negative `ec50` would let them half fit its logarithm.
DOSE_RESPONSES = "logistic4", "logistic5"
MAX_SEGMENTS = 12
#: The parts of a right side, once its named curves are spelt out.
MAX_NODES = 5000
_X = Node("column", "x")


class Curve(NamedTuple):
    """A named curve in an equation: its argument, and what stands for each parameter of the table's."""

    name: str
    x: Node
    parameters: tuple[tuple[str, Node], ...]


def expand_curves(tree: Node) -> tuple[Node, tuple[Curve, ...]]:
    """`tree` with arithmetic in the place of each named curve.

    A name that several curves have is numbered from the left. Constants cannot be told apart, so a sum keeps
    one `offset`, or none if it has a constant of its own. A name that an input has gets an underscore.
    """
    calls = [node for node in tree.walk() if node.function in CURVES]
    if not calls:
        return tree, ()
    addends = list(operands(tree, "sum", "minus"))
    constant = any(node.kind == "parameter" for node in addends)
    constant |= any({"bottom", "intercept"} & {*_free(node)} for node in addends if node.function in CURVES)
    free: dict[int, list[str]] = {}
    for call in calls:
        names = free[id(call)] = _free(call)
        if "offset" in names and any(call is node for node in addends):
            if constant:
                names.remove("offset")
            constant = True
    counts = Counter(_stem(name) for names in free.values() for name in names)
    seen, curves, inputs = Counter[str](), list[Curve](), tree.columns()

    def named(name: str, at: Node) -> Node:
        seen[stem := _stem(name)] += 1
        name = f"{stem}{seen[stem]}" if counts[stem] > 1 else name
        while name in inputs:
            name += "_"
        return Node("parameter", name, at=at.at)

    def expanded(node: Node) -> Node:
        if node.function not in CURVES:
            return node._replace(args=tuple(map(expanded, node.args)))
        body, x = _body(node), expanded(node.args[0])
        given = {name: expanded(value) for name, value in _given(node).items()}
        given |= {name: named(name, node) for name in free[id(node)]}
        if "offset" in body.parameters() and "offset" not in given:
            body = body.args[0]
        curves.append(Curve(node.function, x, tuple((name, given[name]) for name in body.parameters())))
        return within_limit(_filled(body, x, given))

    return expanded(tree).rewritten(_flattened), tuple(curves)


def counted_from(tree: Node, origins: Mapping[Node, float]) -> Node:
    """`tree` in which a decay over one of these columns counts from its origin."""

    def moved(node: Node) -> Node:
        if node.function not in DECAYS or (x := node.args[0]) not in origins:
            return node
        return node._replace(args=(since(x, origins[x]), *node.args[1:]))

    return tree.rewritten(moved)


def since(x: Node, origin: float) -> Node:
    return Node("sum", "+" if origin < 0 else "-", (x, Node("number", abs(origin))))


def within_limit(tree: Node) -> Node:
    """Curves inside curves multiply in size, so each is counted before the next is built on it."""
    if next(islice(tree.walk(), MAX_NODES, None), None) is not None:
        raise Fault(f"The equation has over {MAX_NODES:,} parts, which is the limit. Shorten it.", 0)
    return shallow(tree)


def is_dose(tree: Node, name: str) -> bool:
    """Whether the input enters only through its logarithm, or through fitted powers that saturate."""

    def uses(node: Node, divides: bool) -> Iterator[str]:
        if name not in node.columns():
            return
        if node.function in ("log", "log2", "log10") and _is_multiple(node.args[0]):
            yield "dose"
        elif node.kind == "power" and _is_multiple(node.args[0]) and not node.args[1].columns():
            yield ("dose" if divides else "power") if node.args[1].parameters() else "plain"
        elif node.kind == "column":
            yield "plain"
        else:
            signs = "*" + node.value if node.kind == "product" else "*" * len(node.args)
            for sign, arg in zip(signs, node.args, strict=True):
                yield from uses(arg, divides or sign == "/")

    found = set(uses(tree.rewritten(without_levels), False))
    return "dose" in found and "plain" not in found


def without_levels(node: Node) -> Node:
    return node._replace(args=()) if node.kind == "parameter" else node


def _is_multiple(node: Node) -> bool:
    return node.kind == "column" or (node.kind == "product" and any(x.kind == "column" for x in node.args))


def operands(tree: Node, *kinds: str) -> Iterator[Node]:
    """What nodes of these kinds join, through brackets; or the tree itself, if it is of another kind."""
    if tree.kind in kinds:
        for arg in tree.args:
            yield from operands(arg, *kinds)
    else:
        yield tree


def _flattened(node: Node) -> Node:
    """A sum that takes in the sums that are added to it, so that a curve's terms are terms of the whole."""
    if node.kind != "sum":
        return node
    signs, args = "", list[Node]()
    for sign, arg in zip("+" + node.value, node.args, strict=True):
        inner = sign == "+" and arg.kind == "sum"
        signs, args = signs + sign + (arg.value if inner else ""), [*args, *(arg.args if inner else [arg])]
    return node._replace(value=signs[1:], args=tuple(args))


def _filled(body: Node, x: Node, given: Mapping[str, Node]) -> Node:
    return body.rewritten(lambda n: x if n == _X else given[n.value] if n.kind == "parameter" else n)


def _stem(name: str) -> str:
    return name if name == "ec50" else name.rstrip("0123456789")


def _free(call: Node) -> list[str]:
    given = _given(call)
    return [name for name in _body(call).parameters() if name not in given]


def _given(call: Node) -> dict[str, Node]:
    """What the call's keywords put in the place of the curve's own parameters."""
    known, given = _body(call).parameters(), dict[str, Node]()
    for keyword in (arg for arg in call.args if arg.kind == "keyword"):
        if keyword.value not in known:
            hint = suggestion(keyword.value, known, "parameters")
            raise Fault(f'{call.function}() has no parameter "{keyword.value}". {hint}', keyword.at)
        if keyword.value in given:
            raise Fault(f'"{keyword.value}" is given twice. Give it once.', keyword.at)
        given[keyword.value] = keyword.args[0]
    return given


def _body(call: Node) -> Node:
    name, plain = call.function or "", [arg for arg in call.args if arg.kind != "keyword"]
    if name != "segments":
        if plain != [call.args[0]]:
            example = f"{name}(x, {_read(CURVES[name]).parameters()[-1]}=1)"
            raise Fault(f"{name}() takes the input, and then only keywords, as in {example}.", call.at)
        return _read(CURVES[name])
    count = plain[1].value if plain == [*call.args[:2]] and plain[1:] and plain[1].kind == "number" else 0
    if count not in range(2, MAX_SEGMENTS + 1):
        wanted = f"the input and a number of segments from 2 to {MAX_SEGMENTS}"
        raise Fault(f"segments() takes {wanted}, as in segments(x, 2).", call.at)
    return _read(_segments(int(count)))


def _segments(count: int) -> str:
    """Straight lines that join at the breaks. `intercept` is the first one's value at 0."""
    middle = (f"(minimum(x, break{k}) - minimum(x, break{k - 1}))*slope{k}" for k in range(2, count))
    last = f"maximum(x - break{count - 1}, 0)*slope{count}"
    return " + ".join(["minimum(x, break1)*slope1", *middle, last, "intercept"])


@cache
def _read(text: str) -> Node:
    tree = read_side(text).rewritten(with_pi)
    return tree.rewritten(lambda n: n._replace(kind="parameter") if n.kind == "column" and n != _X else n)
