"""An equation as data: its two sides, and which of its names are inputs and which parameters."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from phifit.bases.registry import FUNCTIONS as TERMS
from phifit.errors import quoted, suggestion
from phifit.expressions.arithmetic import ROW_FUNCTIONS, check_arithmetic, checked, defined
from phifit.expressions.building import ZERO
from phifit.expressions.conditions import compared_with_words
from phifit.expressions.grammar import pointing_into, read_formula
from phifit.expressions.syntax import Fault, Node
from phifit.formula.parse import Formula
from phifit.nonlinear.reading.curves import CURVES, Curve, expand_curves, within_limit, without_levels
from phifit.nonlinear.reading.jumps import check_jumps
from phifit.nonlinear.reading.names import misspelt_column, run_together

#: Parameters as written: one with a value per level counts once.
MAX_PARAMETERS = 100
_E = Node("column", "e")
_PI = Node("column", "pi"), Node("column", "π")


@dataclass(frozen=True)
class Equation(Formula):
    """It has no terms. In `right`, every plain name is a column until `expand` has seen the data's.

    `start` holds the user's hints, and `curves` the named curves of `written`, which `right` spells out.
    """

    linear = False

    right: Node = ZERO
    start: tuple[tuple[str, float], ...] = ()
    curves: tuple[Curve, ...] = field(default=(), compare=False)
    written: Node = field(default=ZERO, compare=False)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return self.right.columns()

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The columns that have a parameter for each level."""
        indexed = (node for node in self.right.walk() if node.kind == "parameter" and node.args)
        return tuple(dict.fromkeys(node.args[0].value for node in indexed))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        plain = Node("list", args=(self.right.rewritten(without_levels), *filter(None, [self.response])))
        numeric = {*plain.columns()} - compared_with_words(plain)
        return tuple(name for name in self.inputs if name not in numeric)

    def expand(self, names: Sequence[str], exclude: Iterable[str | None] = ()) -> "Equation":
        """The equation for data with the columns `names`, of which options use those in `exclude`."""
        return _expanded(self, tuple(names), tuple(exclude))


def parse_equation(text: str, start: Mapping[str, float] | None = None) -> Equation:
    """Read an equation. Nothing in it is run.

    >>> equation = parse_equation("log(y) = a[g]*exp(-k*t)").expand(["y", "t", "g"])
    >>> equation.inputs, equation.right.parameters()
    (('g', 't'), ('a', 'k'))
    """
    equation = _parse(text)
    return replace(equation, start=tuple((k, float(v)) for k, v in start.items())) if start else equation


@lru_cache(maxsize=128)
def _parse(text: str) -> Equation:
    with pointing_into(text):
        left, right = read_formula(text)
        if left.function not in (None, *ROW_FUNCTIONS, *TERMS) and len(left.value) == 1:
            raise Fault('The left side is the column to fit, without its inputs, as in "y = a*x".', left.at)
        for node in right.walk():
            if (name := node.function) in TERMS and name not in CURVES:
                remedy = "write a[g] for a value per level" if name == "C" else "write out its arithmetic"
                raise Fault(f'{name}() makes terms, which follow "~". In an equation, {remedy}.', node.at)
        return Equation(text, checked(left, TERMS, learnt=()), (), False, right)


@lru_cache(maxsize=128)
def _expanded(equation: Equation, names: tuple[str, ...], exclude: tuple[str | None, ...]) -> Equation:
    assert equation.response is not None
    taken = {*names, *dict(equation.start)}
    response, right = (_with_constants(side, taken) for side in (equation.response, equation.right))
    with pointing_into(equation.text):
        written = with_parameters(right, frozenset(names))
        right, curves = expand_curves(written)
        check_right_side(right)
        check_jumps(right := within_limit(right.rewritten(defined)))
        used = {*response.columns(), *right.columns(), *exclude}
        unused = [name for name in names if name not in used]
        _check_spelling(written, names, unused, dict(equation.start))
        _check_roles(checked(response), right, written, unused)
    return replace(equation, response=response, right=right, curves=curves, written=written)


def _with_constants(side: Node, taken: set[str]) -> Node:
    """With π, and `exp` for the powers of an `e` that stands nowhere else, unless their names are `taken`."""
    powers = sum(node.kind == "power" and node.args[0] == _E for node in side.walk())
    euler = "e" not in taken and powers == sum(
        node[:2] in (_E[:2], ("parameter", "e")) for node in side.walk()
    )

    def read(node: Node) -> Node:
        if euler and node.kind == "power" and node.args[0] == _E:
            return Node("call", "exp", node.args[1:], node.at)
        return Node("number", math.pi, at=node.at) if node in _PI and node.value not in taken else node

    return side.rewritten(read)


def with_parameters(node: Node, columns: frozenset[str]) -> Node:
    """The tree in which each name that is not among the `columns` is a parameter."""
    if node.kind == "parameter":
        return node
    if node.kind == "column" and node.value not in columns:
        return node._replace(kind="parameter")
    return node._replace(args=tuple(with_parameters(arg, columns) for arg in node.args))


def check_right_side(right: Node) -> None:
    """Refuse what is not arithmetic, or is too large, or gives a parameter two meanings."""
    found: dict[str, Node] = {}
    for node in within_limit(right).walk():
        if node.kind == "parameter" and node.args and node.args[0].kind != "column":
            example = f"{node.value}[group]"
            raise Fault(f"The brackets take the name of one column, as in {example}.", node.args[0].at)
        if node.kind == "parameter" and (first := found.setdefault(node.value, node)) != node:
            raise Fault(f"This parameter is both {first} and {node}. Write it alike, or rename one.", node.at)
        if len(found) > MAX_PARAMETERS:
            remedy = "Write a[g] for a value per level."
            raise Fault(f"The limit is {MAX_PARAMETERS} parameters in an equation. {remedy}", node.at)
    check_arithmetic(right, curves=CURVES)


def _check_spelling(
    written: Node, columns: Sequence[str], unused: Sequence[str], start: Mapping[str, float]
) -> None:
    known = {*columns, *written.parameters(), "e", "pi", "π"}
    for node in written.walk():
        plain = node.kind == "parameter" and not node.args and node.value not in start
        # A name may hold a raised digit, or the point of MATLAB's `x.^2`.
        if plain and (stem := node.value.rstrip(".⁰¹²³⁴⁵⁶⁷⁸⁹")) != node.value and stem in known:
            remedy = f"Write a power as {stem}^2 and a product as {stem}*b."
            raise Fault(f'"{node.value}" would be a parameter of its own. {remedy}', node.at)
        if plain and (meant := misspelt_column(node.value, unused)):
            raise Fault(
                f'No column "{node.value}". Did you mean {Node("column", meant)}? If it is a parameter, '
                "give it a start or another name.",
                node.at,
            )


def _check_roles(response: Node, right: Node, written: Node, unused: Sequence[str]) -> None:
    """Refuse an equation that has nothing to fit, or nothing to fit it to."""
    own = [name for name in response.columns() if name in right.columns()]
    if own and len(own) == len(response.columns()):
        at = next(node.at for node in written.walk() if node.kind == "column" and node.value in own)
        remedy = "If a parameter is meant, give it a name that no column has."
        raise Fault(f'"{own[0]}" is the response, so it cannot be on the right too. {remedy}', at)
    if not right.parameters():
        columns = right.columns()
        cause = f", since {quoted(columns)} {'are columns' if columns[1:] else 'is a column'}" * bool(columns)
        x = Node("column", columns[0] if columns else "x")
        terms = " + ".join(str(Node("column", name)) for name in columns) or "1"
        raise Fault(
            f'The equation has no parameter to fit{cause}. Name some, as in "{response} = a + b*{x}", '
            f'or list terms: "{response} ~ {terms}".',
            written.at,
        )
    if not right.columns():
        names = written.parameters()
        close = next((name for name in names if name.lower() in map(str.lower, unused)), "")
        hint = suggestion(close, unused, "other columns") if unused else "The data has no other column."
        if not close and (product := run_together(names, unused)):
            hint = f'A product needs its "*", as in {product}.'
        raise Fault(
            f"The right side uses no column, so {quoted(names)} would only be "
            f"{'parameters' if names[1:] else 'a parameter'}. An input's name must match exactly. {hint}",
            written.at,
        )
