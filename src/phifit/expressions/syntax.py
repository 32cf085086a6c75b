"""The tree that a formula's text becomes, and the text that a tree prints as."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from phifit.expressions.spellings import INFINITIES, PIS, TRUTHS, known_as

NAME = r"[^\W\d][\w.]*"
#: The kinds of node whose value is 1 for true and 0 for false.
LOGIC = ("test", "and", "or", "not")
_RESERVED = (*PIS, *TRUTHS, *INFINITIES, "not", "NOT")
_BINDING = {
    "or": -3,
    "and": -2,
    "not": -1,
    "test": 0,
    "sum": 1,
    "product": 2,
    "cross": 3,
    "minus": 4,
    "power": 5,
}
_ATOM = 6

Kind = Literal[
    "column", "parameter", "number", "text", "dot", "list", "call", "keyword",
    "sum", "product", "cross", "minus", "power", "test", "and", "or", "not",
]  # fmt: skip


class Place(int):
    """An offset in the formula's text. All places are equal, so that trees compare by meaning alone."""

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


class Node(NamedTuple):
    """A piece of a formula.

    `value` is the name of a column, parameter, function or keyword, or a literal. A sum, product or cross
    (`:`) holds all its operands side by side, and in `value` the signs between them, so that a long formula
    is not a deep one. A parameter with a value for each level of a column holds that column. A test has
    its relation in `value`: a comparison's sign, "in" or "not in".
    """

    kind: Kind
    value: Any = None
    args: tuple["Node", ...] = ()
    at: Place = Place(0)

    def __str__(self) -> str:
        match self.kind:
            case "column":
                plain = re.fullmatch(NAME, self.value) and self.value not in _RESERVED
                return self.value if plain else "`" + self.value.replace("`", "``") + "`"
            case "parameter":
                return str(Node("column", self.value)) + "".join(f"[{by}]" for by in self.args)
            case "number" if isinstance(self.value, bool):
                return str(self.value)
            case "number":
                return "np.pi" if self.value == math.pi else number_text(self.value)
            case "text":
                return f"'{self.value}'" if '"' in self.value else f'"{self.value}"'
            case "dot":
                return "."
            case "list":
                return f"[{', '.join(map(str, self.args))}]"
            case "call":
                return f"{self.value}({', '.join(map(str, self.args))})"
            case "keyword":
                return f"{self.value}={self.args[0]}"
            case "minus":
                return f"-{self.args[0].inside('cross')}"
            case "test":
                return f" {self.value} ".join(arg.inside("test") for arg in self.args)
            case "and" | "or":
                return f" {self.kind} ".join(arg.inside(self.kind) for arg in self.args)
            case "not":
                bare = self.args[0].kind == "column"
                return f"not {self.args[0]}" if bare else f"not ({self.args[0]})"
            case "power":
                return f"{self.args[0].inside('power')}**{self.args[1].inside('cross')}"
        signs = ["", *(f" {sign} " if self.kind == "sum" else sign for sign in self.value)]
        return "".join(sign + arg.inside(self.kind) for sign, arg in zip(signs, self.args, strict=True))

    def inside(self, kind: Kind) -> str:
        """The text as an operand of `kind`: in brackets unless it binds more tightly."""
        return str(self) if _BINDING.get(self.kind, _ATOM) > _BINDING[kind] else f"({self})"

    @property
    def function(self) -> str | None:
        """The function that this node calls, by the name that phifit knows it by."""
        return known_as(self.value) if self.kind == "call" else None

    @property
    def unwrapped(self) -> "Node":
        """The tree without `I()` around it."""
        return self.args[0].unwrapped if self.function == "I" and len(self.args) == 1 else self

    @property
    def label(self) -> str:
        """The text as a coefficient's name shows it: a lone column needs no backticks there."""
        return self.value if self.kind == "column" else self.inside("minus")

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the order of the text."""
        yield self
        for arg in self.args:
            yield from arg.walk()

    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, each once."""
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "column"))

    def parameters(self) -> tuple[str, ...]:
        """The names of its parameters, each once."""
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "parameter"))

    def rewritten(self, rule: Callable[["Node"], "Node"]) -> "Node":
        """The tree with `rule` applied to each node, from the leaves up."""
        return rule(self._replace(args=tuple(arg.rewritten(rule) for arg in self.args)))


PI = Node("column", "pi")


def with_pi(node: Node) -> Node:
    """The number in the place of the name `pi`."""
    return Node("number", math.pi, at=node.at) if node == PI else node


class Fault(Exception):
    """A mistake at an offset in the text, which whoever holds the text turns into a `FormulaError`."""

    def __init__(self, message: str, at: int) -> None:
        self.message, self.at = message, int(at)


def is_equation(text: str) -> bool:
    """Whether its sides are joined by "=", and not by "~"."""
    if "=" not in text:
        return False
    # A "~" that follows a bracket or a logical sign means "not".
    bare = re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'", "a", text)
    bare = re.sub(r"[(&|,]\s*~|[<>!]=", "", bare)
    return "~" not in bare and "=" in bare


def number_text(value: float) -> str:
    """The shortest text that reads back as `value`, with no point after a whole number."""
    return repr(float(value) + 0.0).removesuffix(".0")
