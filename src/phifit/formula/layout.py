"""Laying a formula's terms out as named columns, once its levels, knots and centres are known."""

from collections.abc import Mapping, Sequence
from itertools import product as combinations
from math import prod

from phifit.bases.arguments import MAX_COLUMNS
from phifit.bases.base import Factor, Named, Statistics
from phifit.bases.powers import Shifted
from phifit.design.base import Term
from phifit.design.products import Family, Product
from phifit.errors import FormulaError
from phifit.expressions.syntax import Node
from phifit.formula.coding import Coding, codings
from phifit.formula.parse import Formula


class TermLayout:
    """The columns in the user's basis. `monomials` has the columns of each number and polynomial."""

    def __init__(self, formula: Formula, stats: Statistics, monomials: Mapping[Factor, list[Named]]) -> None:
        self._stats, self._monomials = stats, monomials
        #: The number of each factor's family, by whether it has a column for every level.
        self.family_numbers: dict[tuple[Factor, bool], int] = {}
        self.variables: dict[Node, int] = {}
        self.families: list[Family] = []
        self.products: list[Product] = []
        #: For each product, the variables that a polynomial brought to it.
        self.polynomial: list[set[int]] = []
        self.terms: list[Term] = []
        #: Each name, and the product that has it.
        self.names: dict[str, Product] = {"Intercept": Product(())} if formula.intercept else {}
        for term, pieces in zip(formula.terms, codings(formula.terms, formula.intercept), strict=True):
            start, name = len(self.names), ":".join(factor.node.label for factor in term)
            for coding in self._with_every_level(term, pieces) if formula.every_level else pieces:
                self._add_piece([f for f in term if f in coding or not f.categorical], coding, name)
            if len(self.names) > start:
                self.terms.append(Term(name, start, len(self.names)))

    def _with_every_level(self, term: Sequence[Factor], pieces: list[Coding]) -> list[Coding]:
        """Two levels alone need no second column: it would mirror the first, and count them twice."""
        full = {factor: True for factor in term if factor.categorical}
        if len(term) == len(full) == 1 and len(self._stats.levels(term[0].variables[0].label)) <= 2:
            return pieces
        return [full]

    def _add_piece(self, factors: list[Factor], coding: Coding, term: str) -> None:
        families = {f: self._family(f, coding.get(f, False)) for f in factors if f.basis}
        numeric = [factor for factor in factors if not factor.basis]
        width = prod(max(self.families[number].basis.width, 1) for number in families.values())
        total = len(self.names) + width * prod(len(self._monomials[factor]) for factor in numeric)
        if total > MAX_COLUMNS + 1:
            raise FormulaError(
                "too_many_columns",
                f"With the term {term} the model has {total:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Use fewer levels, interactions or basis functions.",
            )
        words = {
            factor: [factor.node.label + x for x in factor.suffixes(self.families[number].basis, self._stats)]
            for factor, number in families.items()
        }
        for choice in combinations(*(self._monomials[factor] for factor in reversed(numeric))):
            chosen = dict(zip(reversed(numeric), choice, strict=True))
            numbers = {f: [self._variable(node) for node in chosen[f].variables] for f in numeric}
            monomial = tuple(map(Shifted, sorted(number for f in numeric for number in numbers[f])))
            if (divisor := prod(column.divisor for column in choice)) != 1:
                monomial = (monomial[0]._replace(divisor=divisor).as_written, *monomial[1:])
            parts = [words[f] if f.basis else [chosen[f].name] for f in reversed(factors)]
            names = [":".join(reversed(pieces)) for pieces in combinations(*parts)]
            if self._claim(names, Product(monomial, tuple(families.values()))):
                self.polynomial.append({number for f in numeric if f.nested for number in numbers[f]})

    def _claim(self, names: list[str], product: Product) -> bool:
        """Add the product, unless it is there already: `x + poly(x, 2)` has x once."""
        if names and self.names.get(names[0]) == product:
            return False
        for name in names:
            if name in self.names:
                raise FormulaError(
                    "duplicate_name",
                    f'Two columns of the model would both be named "{name}". '
                    "Remove one of the terms, or rename the column in the data.",
                )
            self.names[name] = product
        self.products.append(product)
        return True

    def _variable(self, node: Node) -> int:
        return self.variables.setdefault(node.unwrapped, len(self.variables))

    def _family(self, factor: Factor, full: bool) -> int:
        if (factor, full) not in self.family_numbers:
            self.family_numbers[factor, full] = len(self.families)
            self.families.append(
                Family(tuple(map(self._variable, factor.variables)), factor.learn(self._stats, full))
            )
        return self.family_numbers[factor, full]
