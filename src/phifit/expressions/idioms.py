"""Idioms of R, patsy and pandas, as the trees that phifit's own way of writing them gives."""

import math

from phifit.expressions.spellings import INFINITIES, TRUTHS, known_as
from phifit.expressions.syntax import Fault, Kind, Node

_METHODS = ("isin", "between", "isna", "notna", "abs", "clip", "round", "mean", "median", "min", "max")
_LOGIC: dict[str, Kind] = {"logical_and": "and", "logical_or": "or"}
#: The keywords by which a second argument may be given.
_SECOND = {"log": ("base",), "round": ("digits", "decimals")}
_MOST_DIGITS, _LONGEST_RANGE = 22, 1000


def respelt(text: str, node: Node) -> Node:
    """A rule for `Node.rewritten`. `text` is what the tree was read from."""
    if node.kind == "call":
        node = _call(_without_method(node))
    if node.kind in ("test", "list") or node.function == "where":
        node = node._replace(args=tuple(_literal(text, arg) for arg in node.args))
    return _membership(node) if node.kind == "test" and node.value.endswith("in") else node


def _literal(text: str, node: Node) -> Node:
    """TRUE and Inf are names of columns elsewhere, and here too if they are in backticks."""
    if node.kind == "minus":
        return node._replace(args=(_literal(text, node.args[0]),))
    if node.kind != "column" or not text.startswith(node.value, node.at):
        return node
    value = math.inf if node.value in INFINITIES else TRUTHS.get(node.value)
    return node if value is None else Node("number", value, at=node.at)


def _without_method(node: Node) -> Node:
    """`x.isin(a)` as `isin(x, a)`."""
    column, _, method = (node.function or "").rpartition(".")
    if not column or known_as(method) not in _METHODS:
        return node
    return node._replace(value=method, args=(Node("column", column, at=node.at), *node.args))


def _call(node: Node) -> Node:
    name, args = node.function or "", node.args

    def made(kind: Kind, value: object, *args: Node) -> Node:
        return Node(kind, value, args, node.at)

    if not args and name != "Treatment":
        raise Fault(f"{node.value}() has nothing in its brackets, and a formula never runs code.", node.at)
    if name == "Q" and [arg.kind for arg in args] == ["text"]:
        return made("column", args[0].value)
    if name == "date" and [arg.kind for arg in args] == ["text"]:
        return args[0]
    if name == "c" and all({*arg.columns()} <= {*INFINITIES, *TRUTHS, "pi"} for arg in args):
        return made("list", None, *args)
    if name == "power" and len(args) == 2 and args[1].kind != "keyword":  # Otherwise it is the named curve.
        return node._replace(value="pow")
    if name == "isin" and len(args) == 2:
        return made("test", "in", *args)
    if name == "between" and len(args) == 3:
        return made("and", None, made("test", ">=", *args[:2]), made("test", "<=", *args[::2]))
    if name in _LOGIC and len(args) == 2:
        return made(_LOGIC[name], None, *args)
    if name == "logical_not" and len(args) == 1:
        return made("not", None, *args)
    if name in _SECOND and len(args) == 2 and (args[1].kind != "keyword" or args[1].value in _SECOND[name]):
        second = args[1].args[0] if args[1].kind == "keyword" else args[1]
        return (_log if name == "log" else _round)(node._replace(args=args[:1]), second)
    flags = {arg.value: TRUTHS.get(arg.args[0].label) for arg in args[1:] if arg.kind == "keyword"}
    if len(args) == 2 and flags == {"na.rm": True}:
        return node._replace(args=args[:1])
    if name == "scale" and len(flags) == len(args) - 1 and flags.pop("center", True):
        if flags == {"scale": False}:
            return made("call", "center", args[0])
        return node._replace(args=args[:1]) if flags in ({}, {"scale": True}) else node
    return node


def _log(natural: Node, base: Node) -> Node:
    if base.kind == "number" and base.value in (2, 10):
        return natural._replace(value=f"log{base}")
    ratio = Node("product", "/", (natural, natural._replace(args=(base,))), natural.at)
    return Node("call", "I", (ratio,), natural.at)


def _round(whole: Node, digits: Node) -> Node:
    count, signs = (digits.args[0], "/*") if digits.kind == "minus" else (digits, "*/")
    if count.kind != "number" or count.value not in range(_MOST_DIGITS + 1):
        raise Fault(f"The digits must be a whole number up to {_MOST_DIGITS}, not {digits}.", digits.at)
    unit = Node("number", 10.0**count.value)
    rounded = whole._replace(args=(Node("product", signs[0], (*whole.args, unit), whole.at),))
    return Node("call", "I", (Node("product", signs[1], (rounded, unit), whole.at),), whole.at)


def _membership(node: Node) -> Node:
    """R's `x %in% 1:3` and `g %in% "a"` get their lists. Between terms, `b %in% a` is `b:a`."""
    left, right = node.args
    if right.kind == "cross" and [arg.kind for arg in right.args] == ["number"] * 2:
        first, last = sorted(arg.value for arg in right.args)
        if first % 1 == 0 and last - first < _LONGEST_RANGE:
            items = (Node("number", float(k)) for k in range(int(first), int(last) + 1))
            right = Node("list", None, tuple(items), right.at)
    elif right.kind != "list" and not right.columns():
        right = Node("list", None, (right,), right.at)
    if node.value == "%in" and right.kind != "list":
        return Node("cross", ":", node.args, node.at)
    return node._replace(value=node.value.lstrip("%"), args=(left, right))
