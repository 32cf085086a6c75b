"""The arithmetic that a formula may hold: what is allowed, and its value on a chunk of rows."""

from collections.abc import Collection, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk, Labels, has_value
from phifit.errors import DataError, quoted
from phifit.expressions.conditions import EQUALITIES, among, is_literal, literal, sides
from phifit.expressions.spellings import DEFINED, SAME, UNSUPPORTED
from phifit.expressions.syntax import LOGIC, Fault, Node


def of_scipy(name: str, x: Floats) -> Floats:
    from scipy import special

    return getattr(special, name)(x)


_OF_NUMPY = (
    "log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan", "arcsin", "arccos",
    "arctan", "sinh", "cosh", "tanh", "arcsinh", "floor", "maximum", "minimum",
)  # fmt: skip
FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _OF_NUMPY},
    **{name: partial(of_scipy, name) for name in ("erf", "erfc")},
    "I": np.asarray,
}
#: Every function of a row's own values.
ROW_FUNCTIONS = (*FUNCTIONS, "where", *DEFINED)
#: Functions that make one number of a whole column.
SUMMARIES = ("mean", "median", "sd", "std", "min", "max")
#: Functions of the whole column, which learning replaces by arithmetic.
LEARNT = ("center", "scale", "standardize", *SUMMARIES)
#: Tests for missing values, which only a choice of rows has a use for.
SCREENS: dict[str, Any] = {"isna": np.isnan, "notna": lambda x: ~np.isnan(x), "isfinite": np.isfinite}

_ARGUMENTS = {"maximum": 2, "minimum": 2, "where": 3}
_SIGNS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
RELATIONS: dict[str, Any] = {
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal,
    "!=": np.not_equal,
}  # fmt: skip
_MISPLACED = {
    "text": 'Text can only be compared with a column, as in I(g == "a"). Put a column\'s name in backticks, '
    "as in `flow rate`.",
    "dot": '"." stands for all the other columns, and only as a term. Name the column.',
    "list": "A list cannot stand here. Give a column or a number.",
    "keyword": 'A keyword cannot stand here. Give the value alone, or write "==" to compare.',
    "parameter": 'A value for each level belongs in an equation, as in "y = a[g]*x". Here write a:g.',
    "cross": '":" joins terms, and has no meaning in arithmetic. Multiply with "*".',
}
#: How alike two names must be for one to be offered for the other. "lag" and "log" are not.
_ALIKE = 0.8


def checked(tree: Node, terms: Collection[str] = (), learnt: Collection[str] = LEARNT) -> Node:
    """`tree`, if it is arithmetic on at least one column. The functions `terms` cannot stand in it."""
    check_arithmetic(tree, terms, learnt)
    if not tree.columns():
        raise Fault(
            f"{tree} uses no column. Put arithmetic inside I(), as in I(2*x), and a name that starts with "
            "a digit in backticks.",
            tree.at,
        )
    if not _varies(tree):
        raise Fault(f"{tree} is the same in every row. Use it in arithmetic: I(x - mean(x)).", tree.at)
    return tree


def _varies(node: Node) -> bool:
    return node.kind == "column" or (node.function not in SUMMARIES and any(map(_varies, node.args)))


def check_arithmetic(
    tree: Node, terms: Collection[str] = (), learnt: Collection[str] = (), curves: Collection[str] = ()
) -> None:
    """Refuse what is not arithmetic. An equation, which has `curves`, may hold parameters."""
    for node in _operands(tree):
        if node.kind in _MISPLACED and not (curves and node.kind == "parameter"):
            raise Fault(_MISPLACED[node.kind], node.at)
        if (name := node.function) is None:
            continue
        if name in terms:
            fact = f"{node.value}() makes a term."
            raise Fault(f"{fact} Write it on the right of ~, outside any function.", node.at)
        if name in ("min", "max") and len(node.args) > 1:
            raise Fault(f"For the {name}imum in each row, write {name}imum(a, b).", node.at)
        if name not in ROW_FUNCTIONS and name not in learnt:
            raise Fault(_unknown(node, [*terms, *learnt, *curves, *ROW_FUNCTIONS], bool(curves)), node.at)
        count = len(definition(name).columns()) if name in DEFINED else _ARGUMENTS.get(name, 1)
        if len(node.args) != count:
            wanted = ("one argument", "two arguments", "three arguments")[count - 1]
            raise Fault(f"{name}() takes {wanted}, not {len(node.args)}.", node.at)
        if name in learnt and not _varies(node.args[0]):
            raise Fault(f"{name}() needs a column.", node.at)


def _operands(node: Node) -> Iterator[Node]:
    """The nodes, but for the values that a test compares with."""
    yield node
    args = () if sides(node) else node.args
    if args and node.kind == "test" and node.value.endswith("in"):
        if args[1].kind != "list" or not all(map(is_literal, args[1].args)):
            raise Fault('"in" takes a list of values, as in g in ["a", "b"].', args[1].at)
        args = (args[0], *args[1].args)
    for arg in args:
        yield from _operands(arg)


def _unknown(node: Node, known: list[str], equation: bool) -> str:
    """What to say of a function that is not among the `known`."""
    from difflib import get_close_matches

    name = node.function or ""
    brackets = "A column's name that has brackets goes in backticks, as in `Mass (kg)`."
    if equation and len(node.args) == 1 and len(name) <= 2 and name.lower() not in (*known, *SAME):
        hint = f'A product needs its "*", as in {name}*({node.args[0]}).'
    elif name in UNSUPPORTED:
        return f"{node.value}() {UNSUPPORTED[name]}."
    elif name in LEARNT:
        return f"{node.value}() is learnt from the data, which only a formula does. Write its value here."
    else:
        spelt = {each.lower(): each for each in known}
        close = get_close_matches(SAME.get(name.lower(), name).lower(), spelt, 1, _ALIKE)
        close += [each for each in spelt if sorted(each) == sorted(name.lower())]
        hint = f'Did you mean "{spelt[close[0]]}"?' if close else f"The functions are {quoted(known, 100)}."
    return f'No function "{node.value}": a formula never runs code. {hint} {brackets}'


@cache
def definition(name: str) -> Node:
    """One of the functions that are `DEFINED`, as arithmetic on x, y and z."""
    from phifit.expressions.grammar import read_side

    return read_side(DEFINED[name]).rewritten(defined)


def defined(node: Node) -> Node:
    """A rule for `Node.rewritten`: its arithmetic in the place of a function that is `DEFINED`."""
    if (name := node.function) not in DEFINED:
        return node
    given = dict(zip("xyz", node.args, strict=False))
    return definition(name).rewritten(lambda part: given[part.value] if part.kind == "column" else part)


def learnt_from(tree: Node) -> list[Node]:
    """The arguments of each function in `tree` that is `LEARNT`."""
    return [node.args[0] for node in tree.walk() if node.function in LEARNT]


def evaluate(tree: Node, chunk: Chunk, *, finite: bool = True) -> Floats:
    """The value in each row: NaN where an input is missing. Any other that is not `finite` is an error."""
    with np.errstate(all="ignore"):
        values = _value(tree, chunk, finite)
    if tree.args and any(node.kind in ("and", "or") or node.function == "where" for node in tree.walk()):
        for name in tree.columns():
            values = np.where(has_value(chunk.columns[name]), values, np.nan)
    return values


def truth(tree: Node, chunk: Chunk) -> Floats:
    """As `evaluate`, but by SQL's logic: a missing value counts only where it could change the answer."""
    with np.errstate(all="ignore"):
        return np.broadcast_to(_value(tree, chunk, False), chunk.size)


def _value(node: Node, chunk: Chunk, finite: bool) -> Any:
    if node.kind == "number":
        return np.float64(node.value)
    if node.kind == "column":
        return _finite(node.value, chunk) if finite else chunk.columns[node.value]
    if node.kind == "text":
        raise DataError(
            "type_mismatch", f"{node} cannot be compared here. Compute the comparison as a column."
        )
    if node.kind in LOGIC:
        return _logic(node, chunk, finite)
    if (name := node.function) == "where":
        return _chosen(_value(node.args[0], chunk, finite), node.args[1], node.args[2], chunk, finite)
    args = [_value(arg, chunk, finite) for arg in node.args]
    if node.kind == "minus":
        return -args[0]
    if name in DEFINED:
        given = {x: np.broadcast_to(arg, chunk.size) for x, arg in zip("xyz", args, strict=False)}
        result = _value(definition(name), Chunk(chunk.size, given), False)
        result = result if any(map(np.ndim, args)) or not chunk.size else result[0]
    elif name in SCREENS:
        return 1.0 * SCREENS[name](
            np.where(has_value(args[0]), 0, np.nan) if isinstance(args[0], Labels) else args[0]
        )
    elif name:
        result = FUNCTIONS[name](*args)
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


def _logic(node: Node, chunk: Chunk, finite: bool) -> Any:
    """1, 0, or NaN where it cannot be told."""
    if node.kind == "test":
        return _test(node, chunk, finite)
    result = np.sign(np.abs(_value(node.args[0], chunk, finite)))
    if node.kind == "not":
        return 1 - result
    decisive, result = float(node.kind == "or"), np.full(chunk.size, result)
    for arg in node.args[1:]:
        index = np.flatnonzero(result != decisive)
        other = np.sign(np.abs(_at(arg, chunk, index, finite)))
        result[index] = np.where(other == decisive, decisive, other + 0 * result[index])
    return result


def _test(node: Node, chunk: Chunk, finite: bool) -> Any:
    relation = node.value
    if (found := sides(node)) and relation in EQUALITIES and isinstance(chunk.columns[found[0]], Labels):
        equal = among(chunk.columns[found[0]], found[2])
        return equal if relation in ("==", "in") else 1 - equal
    left = _value(node.args[0], chunk, finite)
    if relation.endswith("in"):
        listed = np.isin(left, list(map(literal, node.args[1].args)), invert=relation != "in")
        return np.where(np.isnan(left), np.nan, listed)
    right = _value(node.args[1], chunk, finite)
    return np.where(np.isnan(left) | np.isnan(right), np.nan, RELATIONS[relation](left, right))


def _chosen(condition: Any, yes: Node, no: Node, chunk: Chunk, finite: bool) -> Floats:
    values, size = np.full(chunk.size, np.nan), np.broadcast_to(np.abs(condition), chunk.size)
    for branch, index in (yes, np.flatnonzero(size > 0)), (no, np.flatnonzero(size == 0)):
        values[index] = _at(branch, chunk, index, finite)
    return values


def _at(node: Node, chunk: Chunk, index: Any, finite: bool) -> Any:
    """The value in some rows. It need have none in the others, as in where(x > 0, log(x), 0)."""
    own = chunk._replace(columns={name: chunk.columns[name] for name in node.columns()})
    return _value(node, own.take(index), finite)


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
        undefined &= has_value(chunk.columns[name])
    if undefined.any():
        row = int(undefined.argmax())
        inputs = inputs_at(node, chunk, row)
        raise DataError(
            "undefined_value",
            f"{node} has no finite value at {chunk.place(row)}{', where ' if inputs else ''}{inputs}. "
            "Leave such rows out, or change the term so that it is defined for them.",
        )


def inputs_at(node: Node, chunk: Chunk, row: int) -> str:
    """The values that it reads in a row, for a message."""
    columns = {name: chunk.columns[name] for name in node.columns()}
    return " and ".join(
        f'"{name}" is "{x.levels[x.codes[row]]}"' if isinstance(x, Labels) else f'"{name}" is {x[row]:g}'
        for name, x in columns.items()
    )
