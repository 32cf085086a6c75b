"""Text to tree. One grammar serves for terms and for arithmetic, which differ only in what the signs mean."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from phifit.errors import FormulaError
from phifit.expressions.syntax import NAME, Fault, Kind, Node, Place, is_equation

MAX_LENGTH = 200_000
MAX_NESTING = 40
#: Characters shown on each side of a mistake.
_CONTEXT = 50
#: What text that is pasted from a paper has for the signs of arithmetic.
_TYPESET = dict(zip("−–·⋅×÷²³", [*"--***/", "^2", "^3"], strict=True))

_GRAMMAR = rf"""
?sum: product (ADD product)*
?product: cross (MULTIPLY cross)*
?cross: signed (COLON signed)*
?signed: power | ADD signed -> sign
?power: atom | atom POWER signed
?atom: NAME -> name | QUOTED -> quoted | NUMBER -> number | TEXT -> text | DOT -> dot | "(" sum ")"
    | NAME "(" _arguments ")" -> call | OPEN _arguments "]" -> items
    | NAME OPEN sum "]" -> indexed | QUOTED OPEN sum "]" -> indexed
_arguments: argument | _arguments "," argument
?argument: sum | NAME "=" sum -> keyword
formula: sum "~" sum ("|" sum)?
equation: sum "=" sum
ADD: /[-+]/
POWER.2: /\*\*|\^/
MULTIPLY: /[*\/]/
COLON: ":"
OPEN: "["
DOT: "."
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /{NAME}/
QUOTED: /`[^`]*(``[^`]*)*`/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""


def read_formula(text: str) -> tuple[Node, ...]:
    """The two sides of a formula or an equation; and, if a formula has one, the part after "|"."""
    return tuple(map(shallow, _read(text, "equation" if is_equation(text) else "formula")))


def read_side(text: str) -> Node:
    """One side of a formula, or a piece of arithmetic."""
    return shallow(_read(text, "sum"))


@contextmanager
def pointing_into(text: str) -> Iterator[None]:
    """Turn a `Fault` into an error that shows where in `text` it is."""
    try:
        yield
    except Fault as fault:
        start, stop = max(0, fault.at - _CONTEXT), fault.at + _CONTEXT
        before = ("..." if start else "") + text[start : fault.at]
        line = before + text[fault.at : stop] + ("..." if stop < len(text) else "")
        shown = "".join(letter if letter.isprintable() else " " for letter in line)
        raise FormulaError(
            "bad_formula", f"{fault.message}\n    {shown}\n    {' ' * len(before)}^", at=fault.at
        ) from None


def _read(text: str, start: str) -> Any:
    from lark import UnexpectedInput, UnexpectedToken

    if len(text) > MAX_LENGTH:
        raise FormulaError(
            "formula_too_long",
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            'Write "." for all the other columns.',
        )
    try:
        return _parser().parse(text, start)
    except UnexpectedInput as error:
        token = error.token if isinstance(error, UnexpectedToken) else None
        at = len(text) if token is not None and token.type == "$END" else error.pos_in_stream or 0
        raise Fault(_complaint(text, at, str(token or text[at : at + 1]), start), at) from None


def _complaint(text: str, at: int, found: str, start: str) -> str:
    if start == "formula" and "~" not in text:
        return (
            'The formula has no "~". Write the response, "~" and the terms, as in "y ~ x"; or an equation, '
            'as in "y = a*exp(-b*x)".'
        )
    if at == len(text):
        remedy = "Close the bracket" if text.count("(") > text.count(")") else "Finish the last term"
        return f"The formula ends too soon. {remedy}."
    if found in "`'\"":
        return f"This {found} is never closed. Add another after the name."
    if found in _TYPESET:
        return f'The formula cannot have the character "{found}". Type "{_TYPESET[found]}" in its place.'
    if start == "equation":
        return (
            f'The equation cannot have "{found[:_CONTEXT]}" here. It has one "=", and every product needs '
            'its "*". Put a name that has spaces or signs in backticks, as in `flow rate`.'
        )
    return (
        f'The formula cannot have "{found[:_CONTEXT]}" here. Join terms with + - * or :, and put a name '
        "that has spaces or signs in backticks, as in `flow rate`."
    )


def shallow(tree: Node) -> Node:
    """Refuse a deep tree, without recursion, before anything recurses into it."""
    level = [tree]
    for _ in range(MAX_NESTING):
        if not (level := [arg for node in level for arg in node.args]):
            return tree
    raise Fault(f"The formula is nested more than {MAX_NESTING} deep. Compute this as a column.", level[0].at)


def _chain(kind: Kind, parts: list[Any]) -> Node:
    return Node(kind, "".join(parts[1::2]), tuple(parts[::2]), Place(parts[1].start_pos))


def _node(kind: Kind, token: Any, value: Any = None, args: Any = ()) -> Node:
    return Node(kind, value, tuple(args), Place(token.start_pos))


class _Builder:
    """One method for each rule of the grammar, which Lark calls as it reads."""

    formula = equation = staticmethod(tuple)
    sum = staticmethod(partial(_chain, "sum"))
    product = staticmethod(partial(_chain, "product"))
    cross = staticmethod(partial(_chain, "cross"))

    def sign(self, parts: list[Any]) -> Node:
        return parts[1] if parts[0] == "+" else _node("minus", parts[0], args=parts[1:])

    def power(self, parts: list[Any]) -> Node:
        return _node("power", parts[1], args=parts[::2])

    def name(self, parts: list[Any]) -> Node:
        if parts[0] in ("np.pi", "numpy.pi"):
            return _node("number", parts[0], math.pi)
        return _node("column", parts[0], str(parts[0]))

    def quoted(self, parts: list[Any]) -> Node:
        return _node("column", parts[0], parts[0][1:-1].replace("``", "`"))

    def number(self, parts: list[Any]) -> Node:
        if math.isinf(value := float(parts[0])):
            raise Fault("This number is too large. The largest is about 1.8e308.", parts[0].start_pos)
        return _node("number", parts[0], value)

    def text(self, parts: list[Any]) -> Node:
        return _node("text", parts[0], parts[0][1:-1])

    def dot(self, parts: list[Any]) -> Node:
        return _node("dot", parts[0])

    def call(self, parts: list[Any]) -> Node:
        return _node("call", parts[0], str(parts[0]), parts[1:])

    def items(self, parts: list[Any]) -> Node:
        return _node("list", parts[0], args=parts[1:])

    def indexed(self, parts: list[Any]) -> Node:
        name = self.quoted(parts).value if parts[0].type == "QUOTED" else str(parts[0])
        return _node("parameter", parts[0], name, parts[2:])

    def keyword(self, parts: list[Any]) -> Node:
        return _node("keyword", parts[0], str(parts[0]), parts[1:])


@cache
def _parser() -> Any:
    from lark import Lark

    starts = ["formula", "equation", "sum"]
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", start=starts, transformer=_Builder())
