"""Text to tree. One grammar serves for terms and for arithmetic, which differ only in what the signs mean."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from phifit.errors import FormulaError
from phifit.expressions.idioms import respelt
from phifit.expressions.spellings import PIS
from phifit.expressions.syntax import NAME, Fault, Kind, Node, Place, is_equation

MAX_LENGTH = 200_000
MAX_NESTING = 40
#: Characters shown on each side of a mistake.
_CONTEXT = 50
#: What text that is pasted from a paper has for the signs of arithmetic.
_TYPESET = dict(zip("−–·⋅×÷²³≤≥≠", [*"--***/", "^2", "^3", "<=", ">=", "!="], strict=True))

_BACKTICKS = "Put a name that has spaces or signs in backticks, as in `flow rate`."
#: What to say of a word or sign that the grammar has no place for.
_ADVICE = {
    "if": "Write where(condition, a, b) for a if condition else b.",
    ".": "A method cannot follow a bracket. A comparison is 0 or 1 as it is, and needs no astype().",
    "$": 'Name the column alone, without the frame and "$".',
    "@": "A formula never sees your variables. Write the value into its text.",
    "is": "To find missing values write isna(x) or notna(x).",
}

_GRAMMAR = rf"""
?either: both ((OR | BAR) both)*
?both: denial ((AND | AMPERSAND) denial)*
?denial: test | NOT denial -> deny | TILDE denial -> deny
?test: sum ((COMPARE | IN) sum)*
?sum: product (ADD product)*
?product: special (MULTIPLY special)*
?special: cross | special SPECIAL cross
?cross: signed (COLON signed)*
?signed: power | ADD signed -> sign
?power: atom | atom POWER signed
?atom: _name -> name | QUOTED -> quoted | NUMBER -> number | TEXT -> text | DOT -> dot | "(" either ")"
    | NAME "(" _arguments? ")" -> call | OPEN _arguments "]" -> items | BRACE either "}}" -> braced
    | "(" either "," _arguments? ")" -> bracketed
    | NAME OPEN sum "]" -> indexed | QUOTED OPEN sum "]" -> indexed
_name: NAME | AND | OR | IN
_arguments: argument | _arguments "," argument
?argument: either | NAME "=" either -> keyword
formula: sum TILDE sum (BAR sum)?
equation: sum "=" sum
AND: "and"i
OR: "or"i
IN: "in"i
NOT.2: /(not|NOT)\b(?=\s*[\w(`])|!(?!=)/
COMPARE.3: /[<>=!]=|<>|[<>]|(?i:not\s+in)\b/
AMPERSAND: /&&?/
BAR: /\|\|?/
TILDE: "~"
BRACE: "{{"
ADD: /[-+]/
POWER.2: /\*\*|\^/
SPECIAL.2: /%(in|\/)?%/
MULTIPLY: /\/\/|[*\/%]/
COLON: ":"
OPEN: "["
DOT: "."
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /{NAME}/
QUOTED: /`[^`]*(``[^`]*)*`/
TEXT: /"[^"]*"|'[^']*'/
PACKAGE.2: /(splines|stats|base|mgcv|dplyr)::/
%ignore PACKAGE
%ignore /\s+/
"""


def read_formula(text: str) -> tuple[Node, ...]:
    """The two sides of a formula or an equation; and, if a formula has one, the part after "|"."""
    return tuple(_plain(text, side) for side in _read(text, "equation" if is_equation(text) else "formula"))


def read_side(text: str) -> Node:
    """One side of a formula, or a piece of arithmetic."""
    return _plain(text, _read(text, "either"))


def _plain(text: str, tree: Node) -> Node:
    return shallow(shallow(tree).rewritten(partial(respelt, text)))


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
        return _parser(start).parse(text)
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
    if found in _ADVICE:
        return f'"{found}" cannot stand here. {_ADVICE[found]} {_BACKTICKS}'
    if found == "=" and (start == "either" or text.count("(", 0, at) > text.count(")", 0, at)):
        return 'A comparison is written "==", as in g == "a".'
    if start == "equation" and found == "==" and text.count("=") == 2:
        return 'An equation has one "=" between its sides.'
    if start != "either" and found in ("<", "<=", ">", ">=", "==", "!=", "&", "and", "or", "in", "!", "not"):
        return f"A condition goes in brackets, as in I(x > 3) or where(x > 3, a, b). {_BACKTICKS}"
    if start == "either":
        return f'"{found[:_CONTEXT]}" cannot stand here. Put text in quotes. {_BACKTICKS}'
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


def _divided(left: Node, sign: Any, right: Node) -> Node:
    """The remainder or the whole quotient."""
    if "/" not in sign:
        return _node("call", sign, "mod", (left, right))
    return _node("call", sign, "floor", [_node("product", sign, "/", (left, right))])


def _joined(kind: Kind, parts: list[Any]) -> Node:
    return _node(kind, parts[1], args=parts[::2])


def _node(kind: Kind, token: Any, value: Any = None, args: Any = ()) -> Node:
    return Node(kind, value, tuple(args), Place(token.start_pos))


class _Builder:
    """One method for each rule of the grammar, which Lark calls as it reads."""

    equation = staticmethod(tuple)
    either = staticmethod(partial(_joined, "or"))
    both = staticmethod(partial(_joined, "and"))
    sum = staticmethod(partial(_chain, "sum"))
    cross = staticmethod(partial(_chain, "cross"))

    def formula(self, parts: list[Any]) -> tuple[Node, ...]:
        return tuple(parts[::2])

    def deny(self, parts: list[Any]) -> Node:
        return _node("not", parts[0], args=parts[1:])

    def test(self, parts: list[Any]) -> Node:
        """As in Python, a < x < b is both of its comparisons."""
        tests = tuple(
            _node("test", sign, " ".join(sign.lower().split()).replace("<>", "!="), (left, right))
            for left, sign, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False)
        )
        return _node("and", parts[1], args=tests) if tests[1:] else tests[0]

    def product(self, parts: list[Any]) -> Node:
        done = parts[:1]
        for sign, right in zip(parts[1::2], parts[2::2], strict=True):
            if sign in ("*", "/"):
                done += sign, right
            else:
                done = [_divided(_chain("product", done) if done[1:] else done[0], sign, right)]
        return _chain("product", done) if done[1:] else done[0]

    def special(self, parts: list[Any]) -> Node:
        """R's operators between percent signs, which bind more tightly than a product."""
        return _node("test", parts[1], "%in", parts[::2]) if parts[1] == "%in%" else _divided(*parts)

    def braced(self, parts: list[Any]) -> Node:
        return _node("call", parts[0], "I", parts[1:])

    def bracketed(self, parts: list[Any]) -> Node:
        return Node("list", None, tuple(parts), parts[0].at)

    def sign(self, parts: list[Any]) -> Node:
        return parts[1] if parts[0] == "+" else _node("minus", parts[0], args=parts[1:])

    def power(self, parts: list[Any]) -> Node:
        return _node("power", parts[1], args=parts[::2])

    def name(self, parts: list[Any]) -> Node:
        if parts[0] in PIS:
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
def _parser(start: str) -> Any:
    """Each start has tables of its own, which take a first fit's time to build."""
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", lexer="basic", start=start, transformer=_Builder())
