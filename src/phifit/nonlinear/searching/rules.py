"""How to draw the parameters, from the place of each in the equation and from the data, in any units.

Each rule says what value some piece of the equation should have at a random row, and is solved for a
parameter:

- What is added to data is a location. It makes the sum 0 within the data, or, where 0 is singular, outside
  it.
- Other terms of a sum are about as large as the terms that are known.
- The argument of a function changes by about 1 between two rows; that of a wave, as the periodogram suggests.
- An exponent is about 1.
- What is left makes the equation pass through y.

The rules are applied once, to symbols. That gives arithmetic on random numbers and rows, for the interpreter.
"""

from collections import Counter
from math import pi
from typing import Literal, NamedTuple

from phifit.expressions.building import ZERO
from phifit.expressions.syntax import LOGIC, Node
from phifit.nonlinear.evaluating.graph import Value
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.searching.chance import FREQUENCY, GREATEST, KEPT, LEAST, Anchor, Chance, Point
from phifit.nonlinear.searching.pieces import (
    WAVES,
    factors_of,
    feature_of,
    product_of,
    sum_of,
    terms_of,
)

KINKS = ("maximum", "minimum")
#: People write equations so that most parameters are positive.
_POSITIVE_SHARE = 0.7
#: The usual exponent, and the factor by which one may differ from it.
_EXPONENT = 1.3, 6


class _Aim(NamedTuple):
    """A value for a piece to have at a point. Unless the sign is exact, it says which the parameter takes."""

    value: Value
    at: Point
    sign: Literal["exact", "either", "positive"] = "either"


class Rules:
    """Gives each parameter, in `drawn`, a value in terms of the listing's columns."""

    def __init__(self, program: Program, tree: Node, bounded: bool) -> None:
        self.chance = Chance(program.inputs)
        self.graph, self.tree, self.bounded = self.chance.graph, tree, bounded
        self.slots = {slot.name: j for j, slot in enumerate(program.slots)}
        self.linear = {program.slots[j].name for j in program.linear}
        self.uses = Counter(node.value for node in tree.walk() if node.kind == "parameter")
        self.drawn: dict[str, Value] = {}
        self.located: dict[str, Anchor] = {}
        self.waves: list[Node] = []
        self.peaks: set[str] = set()

    def settle(self) -> None:
        for node in self.tree.walk():
            if node.kind == "power" and self._unknown(node.args[1]):
                self._aim(node.args[1], _Aim(self.chance.about(*_EXPONENT), self.chance.row(LEAST)))
        for term in terms_of(self.tree):
            self._shape(term, "outer")
        origin = self.chance.anchor()
        self._aim(self.tree, _Aim(origin.y, origin.at, "exact"))

    # The rules, from the leaves up.

    def _shape(self, node: Node, place: Literal["outer", "inner", "singular", "even"]) -> None:
        """Draw what has a natural size where it stands. A `singular` piece must not be 0 within the data."""
        if not self._unknown(node):
            return
        name, within = node.function, "outer" if place == "outer" else "inner"
        if node.kind in ("product", "minus"):
            for sign, factor in factors_of(node):
                self._shape(factor, place if sign == "*" or place == "even" else "singular")
        elif node.kind == "power":
            exponent = node.args[1]
            whole = exponent.kind == "number" and exponent.value % 1 == 0
            self._shape(node.args[0], "singular" if not whole else place if exponent.value % 2 else "even")
        elif node.kind == "test":
            self._shape(Node("sum", "-", node.args), "inner")
        elif node.kind in LOGIC or name == "where":
            for part in node.args:
                self._shape(part, place)
        elif node.kind == "sum" or name in KINKS:
            terms = list(terms_of(Node("sum", "-", node.args) if name else node))
            for part in node.args if name else terms:
                self._shape(part, "outer" if within == "outer" else "inner")
            if name:
                terms = [term for term in terms if ZERO not in dict(factors_of(term)).values()]
            self._balance(terms, place)
        elif name in ("abs", "log"):
            self._shape(inner := node.args[0], "even" if name == "abs" else "singular")
            if (
                name == "log"
                and place == "even"
                and inner.columns()
                and len(unknown := self._unknown(inner)) == 1
            ):
                anchor = self.chance.anchor(2)
                self._aim(inner, _Aim(self.graph.lift(1), anchor.at, "exact"))
                self._locate(unknown, anchor, place)
        elif name:
            for term in terms_of(node.args[0]):
                self._shape(term, "even" if name == "cosh" else "inner")
            self._vary(node.args[0], name)

    def _balance(self, terms: list[Node], place: str) -> None:
        """Size the unknown terms of a sum by the known ones."""
        known = [term for term in terms if not self._unknown(term)]
        if not known:
            return
        for term in sorted(terms, key=lambda term: not term.columns()):
            if not (unknown := self._unknown(term)):
                continue
            anchor = self._anchor_of(sum_of(terms))
            rest = sum_of([each for each in terms if not self._unknown(each)])
            if term.columns() or anchor or not rest.columns():
                at = anchor.near if anchor else self.chance.anchor().at
                size = self._value(sum_of(known), at) * self.chance.about(1, 5 if anchor else 50)
                self._aim(term, _Aim(size, at))
            else:
                anchor = self.chance.anchor(2)
                self._aim(term, _Aim(-self._crossing(rest, anchor, place), anchor.at, "exact"))
                if place != "singular":
                    self._locate(unknown, anchor, place)

    def _crossing(self, data: Node, anchor: Anchor, place: str) -> Value:
        """A value of `data` within its range, or beyond it."""
        here, near = self._value(data, anchor.at), self._value(data, anchor.near)
        ends = [self._value(data, self.chance.row(end)) for end in (LEAST, GREATEST)]
        least, greatest = ends[0].call("minimum", ends[1]), ends[0].call("maximum", ends[1])
        far = self.chance.about(0.7, 100)
        below = self.chance.either(0.3, -abs(here) * far, least - abs(here - least) * far)
        outside = self.chance.either(0.75, below, greatest + abs(greatest - here) * far)
        inside = here + (near - here) * (self.chance.uniform() - 0.5) * 0.6
        return self.chance.either(0.2 if place == "singular" else 0.9, inside, outside)

    def _locate(self, names: set[str], anchor: Anchor, place: str) -> None:
        self.located |= dict.fromkeys(names, anchor)
        self.peaks |= {name for name in names if place == "even" or self.uses[name] > 1}

    def _vary(self, argument: Node, function: str) -> None:
        """Make a function's argument change visibly over the data, and pass near 0."""
        terms = list(terms_of(argument))
        if not (argument.columns() and self._unknown(argument)):
            return
        constants = [term for term in terms if not term.columns() and self._unknown(term)]
        located = self._anchor_of(argument)
        anchor, waved = located or self.chance.anchor(2 if constants else 4), set[str]()
        for term in terms:
            if not (term.columns() and self._unknown(term)):
                continue
            change = self.chance.about(1, 4) if located and len(terms) == 1 else self.chance.about(0.8, 25)
            if function in WAVES:
                self.waves.append(feature := feature_of(term))
                turn = self.chance.column(FREQUENCY, len(self.waves) - 1) * self._change(feature, anchor)
                change = turn if waved.isdisjoint(term.columns()) else self.chance.either(0.3, turn, change)
                waved.update(term.columns())
            self._spread(term, change, anchor, "positive" if len(waved) == 1 else "either")
        for term in constants:
            if function in WAVES:
                self._aim(term, _Aim((self.chance.uniform() - 0.5) * (2 * pi), anchor.at, "exact"))
            elif function != "exp":
                # An exponential's constant is a factor, which the piece around it decides.
                self._aim(argument, _Aim(self.chance.uniform() - 0.5, anchor.at, "exact"))

    def _spread(self, term: Node, change: Value, anchor: Anchor, sign: Literal["either", "positive"]) -> None:
        """Make a term change by about `change` between the anchor's two points."""
        factors = list(factors_of(term))
        unknown = product_of([each for each in factors if self._unknown(each[1])])
        if unknown.columns():
            self._aim(term, _Aim(change, anchor.near, sign))
        else:
            known = product_of([each for each in factors if not self._unknown(each[1])])
            self._aim(unknown, _Aim(change / self._change(known, anchor), anchor.at, sign))

    # Solving a rule for its parameters, from the top down.

    def _aim(self, node: Node, aim: _Aim) -> None:
        """Draw every unknown of `node`, so that it has the value aimed at if it can."""
        if not self._unknown(node):
            return
        value, at, sign = aim
        if node.kind == "parameter":
            self._draw(node.value, self._signed(aim))
        elif node.kind in ("product", "minus"):
            self._aim_product(list(factors_of(node)), aim)
        elif node.kind == "sum":
            self._aim_sum(list(terms_of(node)), aim)
        elif node.kind == "power":
            base, exponent = node.args
            self._aim(exponent, _Aim(self.chance.about(*_EXPONENT), at))
            power = self._value(exponent, at)
            root = abs(value) ** (1 / power)
            if power.number is not None and power.number % 2 == 1:
                self._aim(base, _Aim(value.call("if_positive", root, -root), at, sign))
            else:
                even = power.number is not None and power.number % 2 == 0
                self._aim(base, _Aim(root, at, "positive" if even else "exact"))
        elif node.function == "exp":
            self._aim(node.args[0], _Aim(abs(value).call("log"), at, "exact"))
        elif node.function == "log":
            self._aim(node.args[0], _Aim(self._signed(aim).call("exp"), at, "exact"))
        elif node.function in (*KINKS, "abs", "where") or node.kind in LOGIC:
            for arg in node.args:
                self._aim(arg, aim)
        else:
            self._aim(node.args[0], _Aim(self.chance.about(0.5, 4), at))

    def _aim_product(self, factors: list[tuple[str, Node]], aim: _Aim) -> None:
        """One factor makes up the value: at best a linear one, or one whose parameter does nothing else."""

        def fitness(k: int) -> tuple[bool, float, bool]:
            unknown = self._unknown(node := factors[k][1])
            uses = min((self.uses[name] for name in unknown), default=float("inf"))
            return bool(unknown & self.linear), -uses, node.kind == "parameter"

        sign, carrier = factors.pop(max(range(len(factors)), key=fitness))
        for _, factor in factors:
            self._aim(factor, _Aim(self.chance.about(1, 10), aim.at))
        value = aim.value / self._value(product_of(factors), aim.at)
        self._aim(carrier, aim._replace(value=value if sign == "*" else 1 / value))

    def _aim_sum(self, terms: list[Node], aim: _Aim) -> None:
        """One term makes up the value, at best a constant. The others are of its size."""
        unknown = [term for term in terms if self._unknown(term)]
        last = max(unknown, key=lambda term: (not term.columns(), -len(self._unknown(term))))
        terms.remove(last)
        for term in terms:
            self._aim(term, _Aim(self.chance.about(0.5, 10) * aim.value, aim.at))
        self._aim(last, _Aim(self._signed(aim) - self._value(sum_of(terms), aim.at), aim.at, "exact"))

    def _draw(self, name: str, value: Value) -> None:
        """A value that is to be kept comes first, since later draws build on it. An infinite one is NaN."""
        slot = self.slots[name]
        if self.bounded:
            lower, upper = (self.graph.leaf("slot", 2 * slot + end) for end in range(2))

            def allowed(value: Value, otherwise: Value) -> Value:
                return (value - lower).call("minimum", upper - value).call("if_positive", value, otherwise)

            inward = self.chance.about(0.2, 50)
            near = allowed(lower + abs(lower) * inward, upper - abs(upper) * inward)
            anywhere = allowed(lower + (upper - lower) * self.chance.uniform(), near)
            value = allowed(value, allowed(-value, anywhere))
        kept = self.chance.column(KEPT, slot)
        self.drawn[name] = (abs(kept) + 1).call("if_positive", kept, value + (value - value))

    # Pieces of the equation.

    def _unknown(self, node: Node) -> set[str]:
        return {*node.parameters()} - self.drawn.keys()

    def _value(self, node: Node, at: Point) -> Value:
        return self.graph.read(
            node, lambda leaf: at(leaf.value) if leaf.kind == "column" else self.drawn[leaf.value]
        )

    def _change(self, node: Node, anchor: Anchor) -> Value:
        return self._value(node, anchor.near) - self._value(node, anchor.at)

    def _anchor_of(self, node: Node) -> Anchor | None:
        return next((self.located[name] for name in node.parameters() if name in self.located), None)

    def _signed(self, aim: _Aim) -> Value:
        if aim.sign == "either":
            return self.chance.either(_POSITIVE_SHARE, abs(aim.value), -abs(aim.value))
        return aim.value if aim.sign == "exact" else abs(aim.value)
