"""The algebra of terms: what + - : * and ** make of the factors on the right of a formula."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from phifit.bases.arguments import MAX_COLUMNS
from phifit.bases.base import Factor
from phifit.bases.registry import read_factor
from phifit.expressions.syntax import LOGIC, Fault, Node

MAX_ORDER = 12
#: Products of two terms that one formula may ask for, which bounds the time to expand it.
MAX_PRODUCTS = 100_000

Term: TypeAlias = tuple[Factor, ...]
#: The categories after "|", each as the columns whose combinations are its levels.
Absorbed: TypeAlias = tuple[tuple[str, ...], ...]
#: Terms in order of appearance, by the numbers of their factors: a:b and b:a are one term.
_Terms: TypeAlias = dict[frozenset[int], tuple[int, ...]]


def expand_terms(right: Node, others: Sequence[str] | None = None) -> tuple[tuple[Term, ...], bool]:
    """The terms, lowest order first, and whether there is an intercept. "." stands for `others`."""
    expansion = _Expansion(others)
    terms = sorted(expansion.with_levels(expansion.sum(right, outermost=True)).values(), key=len)
    if not terms and not expansion.intercept:
        raise Fault("The formula leaves nothing to fit. Keep a term or the intercept.", right.at)
    factors = list(expansion.numbers)
    for factor in (factors[number] for term in terms if len(term) > 1 for number in term):
        if factor.node.function == "offset":
            raise Fault(
                "An offset cannot be crossed with a term. Multiply inside it: offset(a*z).", factor.node.at
            )
    return tuple(tuple(factors[number] for number in term) for term in terms), expansion.intercept


def nesting_factors(node: Node) -> Iterator[Node]:
    """The factors that stand before a "/" between terms, which has a meaning only if they are categories."""
    if node.kind == "product" and "/" in node.value:
        for arg in node.args[: node.value.rindex("/") + 1]:
            yield from (factor.node for term in expand_terms(arg)[0] for factor in term)
    for arg in node.args if node.kind in ("sum", "product", "cross", "power") else ():
        yield from nesting_factors(arg)


def read_absorbed(node: Node) -> Absorbed:
    """The categories of `firm + state:year`. fixest's `state^year` and `C(firm)` mean the same."""
    added = node.args if node.kind == "sum" and "-" not in node.value else (node,)
    found: dict[frozenset[str], tuple[str, ...]] = {}
    for names in map(_crossed_columns, added):
        found.setdefault(frozenset(names), tuple(dict.fromkeys(names)))
    return tuple(found.values())


def _crossed_columns(node: Node) -> list[str]:
    if node.kind == "column":
        return [node.value]
    if node.kind in ("cross", "power") or (node.function == "C" and len(node.args) == 1):
        return [name for arg in node.args for name in _crossed_columns(arg)]
    raise Fault(
        f'After "|" come columns of categories, joined by + or :, as in "y ~ x | firm + state:year". '
        f'Put {node} before the "|", or compute it as a column.',
        node.at,
    )


class _Expansion:
    def __init__(self, others: Sequence[str] | None) -> None:
        self.others = others
        self.numbers: dict[Factor, int] = {}
        self.intercept = True
        self.products = 0

    def terms(self, node: Node) -> _Terms:
        if node.kind in ("sum", "minus"):
            return self.sum(node)
        if node.kind in ("product", "cross"):
            return self.product(node)
        if node.kind == "dot":
            return self.factors([Node("column", name) for name in self.others or ()], node)
        if node.kind == "power" and node.args[0].kind in ("sum", "product", "cross", "dot"):
            return self.power(node)
        if node.kind == "or" and not all(arg.kind in LOGIC for arg in node.args):
            raise Fault(
                'phifit fits no mixed models. To give each group an intercept write "y ~ x | g", and for '
                "logic I(a | b).",
                node.at,
            )
        if node.function and (by := read_factor(node).by) is not None:
            return self.cross(self.factors([node], node), self.terms(by), node)
        return self.factors([node], node)

    def with_levels(self, terms: _Terms) -> _Terms:
        """A smooth averages 0, so whatever multiplies one is a term too, and carries the curve's level."""
        smooths = {number: factor for factor, number in self.numbers.items() if factor.smooth}
        found: _Terms = {}
        for key, term in terms.items():
            if len(own := [smooths[number] for number in term if number in smooths]) > 1:
                raise Fault("Smooths cannot be multiplied. For a surface write s(a, b).", own[1].node.at)
            if own and (rest := tuple(number for number in term if number not in smooths)):
                found.setdefault(frozenset(rest), terms.get(frozenset(rest), rest))
            found[key] = term
        return found

    def factors(self, nodes: list[Node], where: Node) -> _Terms:
        self.spend(len(nodes), where)
        numbers = [self.numbers.setdefault(read_factor(node), len(self.numbers)) for node in nodes]
        return _limited({frozenset([number]): (number,) for number in numbers}, where)

    def sum(self, node: Node, outermost: bool = False) -> _Terms:
        total: _Terms = {}
        signed = zip("+" + node.value, node.args, strict=True) if node.kind == "sum" else [("+", node)]
        for sign, arg in signed:
            adding = sign == "+"
            if arg.kind == "minus":
                adding, arg = not adding, arg.args[0]
            if outermost and arg.kind == "number" and arg.value in (0, 1):
                self.intercept = adding == bool(arg.value)
            elif adding:
                total.update({key: term for key, term in self.terms(arg).items() if key not in total})
                _limited(total, arg)
            elif not [total.pop(key) for key in self.terms(arg) if key in total] and self.others is None:
                raise Fault(
                    f'"-" removes a term, and {arg} is not among those before it. '
                    "To subtract, write I(a - b); a name with a hyphen goes in backticks.",
                    arg.at,
                )
        return total

    def product(self, node: Node) -> _Terms:
        if "/" in node.value and not all(arg.columns() for arg in node.args):
            raise Fault(f'"/" nests terms in a category. To divide write I({node}).', node.at)
        total = self.terms(node.args[0])
        for sign, arg in zip(node.value, node.args[1:], strict=True):
            right = self.terms(arg)
            if sign == "/":
                every = tuple(dict.fromkeys(number for term in total.values() for number in term))
                total = _union(total, self.cross({frozenset(every): every}, right, node))
                continue
            crossed = self.cross(total, right, node)
            total = crossed if node.kind == "cross" else _union(total, right, crossed)
        return _limited(total, node)

    def power(self, node: Node) -> _Terms:
        order = node.args[1]
        if order.kind != "number" or not order.value.is_integer() or order.value < 1:
            raise Fault(
                f"A group of terms takes a whole power, not {order}. For arithmetic write I({node}).",
                order.at,
            )
        total = newest = base = self.terms(node.args[0])
        for _ in range(int(min(order.value, len(base))) - 1):
            newest = {key: term for key, term in self.cross(newest, base, node).items() if key not in total}
            total = _limited(total | newest, node)
        return total

    def cross(self, left: _Terms, right: _Terms, where: Node) -> _Terms:
        self.spend(len(left) * len(right), where)
        crossed: _Terms = {}
        for left_key, first in left.items():
            for right_key, second in right.items():
                if len(key := left_key | right_key) > MAX_ORDER:
                    raise Fault(f"A term may have at most {MAX_ORDER} factors. Use fewer.", where.at)
                crossed.setdefault(key, first + tuple(number for number in second if number not in left_key))
            _limited(crossed, where)
        return crossed

    def spend(self, products: int, where: Node) -> None:
        self.products += products
        if self.products > MAX_PRODUCTS:
            raise _too_many(where)


def _union(*groups: _Terms) -> _Terms:
    total: _Terms = {}
    for group in groups:
        total |= {key: term for key, term in group.items() if key not in total}
    return total


def _limited(terms: _Terms, where: Node) -> _Terms:
    if len(terms) > MAX_COLUMNS:
        raise _too_many(where)
    return terms


def _too_many(where: Node) -> Fault:
    return Fault(
        f"The formula expands past the limit of {MAX_COLUMNS:,} terms. Ask for fewer interactions, or "
        "pass a wide matrix as arrays.",
        where.at,
    )
