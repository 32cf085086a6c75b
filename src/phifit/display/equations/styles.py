"""How plain text and LaTeX spell a tree of arithmetic."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from phifit.data.source import ColumnType
from phifit.display.text.latex import escaped
from phifit.expressions.arithmetic import RELATIONS
from phifit.expressions.syntax import Node, number_text

_BINDING = {"sum": 1, "minus": 2, "product": 3, "power": 4}
_ATOM = 5
TRIGONOMETRIC = "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh"


class Text:
    """Plain text, and the grammar that the other styles share. `types` describes each input, in order."""

    functions: ClassVar[dict[str, str]] = {
        "from": "[{} >= {}]",
        "below": "[{} < {}]",
        "is": "[{} = {}]",
        **{sign: f"[{{}} {sign.replace('==', '=')} {{}}]" for sign in RELATIONS},
        "where": "where({}, {}, {})",
        "bump": "exp({})",
        "mod": "mod({}, {})",
        "maximum": "max({}, {})",
        "minimum": "min({}, {})",
    }
    raised, brackets, multiply = "{}^{}", "({})", "*"
    #: Whether a category is one choice among its levels, which can fail, and not a sum of indicators.
    lookups = False

    def __init__(self, types: Mapping[str, ColumnType], matrix: bool) -> None:
        self.types, self.matrix = types, matrix

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        """The whole equation of each output."""
        return "\n".join(f"{name} = {self.spell(tree)}" for name, tree in zip(names, trees, strict=True))

    def spell(self, node: Node) -> str:
        match node.kind:
            case "column":
                return self.column(node.value)
            case "number":
                return self.number(node.value)
            case "text":
                return self.level(node.value)
            case "minus":
                return "-" + self.operand(node.args[0], "minus")
            case "power":
                return self.power(*node.args)
            case "sum":
                return " ".join(self.terms(node))
            case "product":
                return self.product(node)
        if node.function == "faint":
            return self.spell(node.args[0])
        if node.function == "offset":
            return self.offset(node.args[0].value)
        template = self.functions.get(node.function or "", f"{node.function}({{}})")
        return template.format(*map(self.spell, node.args))

    def operand(self, node: Node, inside: str) -> str:
        text = self.spell(node)
        return text if _BINDING.get(node.kind, _ATOM) > _BINDING[inside] else self.brackets.format(text)

    def terms(self, node: Node) -> list[str]:
        """The terms of a sum, each with its sign."""
        if node.kind != "sum":
            return [self.spell(node)]
        signed = zip(node.value, node.args[1:], strict=True)
        return [self.spell(node.args[0]), *(f"{sign} {self.operand(arg, 'minus')}" for sign, arg in signed)]

    def product(self, node: Node) -> str:
        signs = ["", *(self.multiply if sign == "*" else sign for sign in node.value)]
        return "".join(
            sign + self.operand(arg, "product") for sign, arg in zip(signs, node.args, strict=True)
        )

    def power(self, base: Node, exponent: Node) -> str:
        return self.raised.format(self.operand(base, "power"), self.operand(exponent, "power"))

    def column(self, name: str) -> str:
        return str(Node("column", name))

    def number(self, value: float) -> str:
        return number_text(value)

    def offset(self, value: float) -> str:
        return self.number(value)

    def level(self, label: str) -> str:
        return '"' + label.replace('"', '""') + '"'


class Latex(Text):
    functions: ClassVar[dict[str, str]] = {
        "from": r"[{} \ge {}]",
        "below": "[{} < {}]",
        "is": "[{} = {}]",
        **{
            sign: f"[{{}} {typeset} {{}}]"
            for sign, typeset in zip(RELATIONS, ("<", r"\le", ">", r"\ge", "=", r"\ne"), strict=True)
        },
        "where": r"\begin{{cases}} {1} & \text{{if }} {0} \\ {2} & \text{{otherwise}} \end{{cases}}",
        "floor": r"\left\lfloor {} \right\rfloor",
        "bump": r"\exp\left({}\right)",
        "mod": r"\mathrm{{mod}}\left({}, {}\right)",
        "effect": r"\alpha_{{{}}}",
        "sqrt": r"\sqrt{{{}}}",
        "abs": r"\left|{}\right|",
        "log": r"\ln\left({}\right)",
        "log2": r"\log_2\left({}\right)",
        "log10": r"\log_{{10}}\left({}\right)",
        "log1p": r"\ln\left(1 + {}\right)",
        "expm1": r"\left(\exp\left({}\right) - 1\right)",
        "maximum": r"\max\left({}, {}\right)",
        "minimum": r"\min\left({}, {}\right)",
        **{name: rf"\mathrm{{{{{name}}}}}\left({{}}\right)" for name in ("arcsinh", "erf", "erfc")},
        **{name: rf"\{name}\left({{}}\right)" for name in ("exp", *TRIGONOMETRIC)},
    }
    raised, brackets, multiply = "{}^{{{}}}", r"\left({}\right)", r" \cdot "

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        return " \\\\\n".join(
            super(Latex, self).document([self.column(n)], [t]) for n, t in zip(names, trees, strict=True)
        )

    def product(self, node: Node) -> str:
        if "/" not in node.value:
            return super().product(node)
        signed = list(zip("*" + node.value, node.args, strict=True))
        sides = (tuple(arg for own, arg in signed if own == sign) for sign in "*/")
        whole = (Node("product", "*" * (len(args) - 1), args) if args[1:] else args[0] for args in sides)
        return r"\frac{{{}}}{{{}}}".format(*map(self.spell, whole))

    def column(self, name: str) -> str:
        return name if re.fullmatch("[A-Za-z]", name) else self.level(name)

    def number(self, value: float) -> str:
        digits, _, exponent = number_text(value).partition("e")
        return rf"{{{digits} \times 10^{{{int(exponent)}}}}}" if exponent else digits

    def level(self, label: str) -> str:
        return rf"\text{{{escaped(label)}}}"
