"""Laying a formula's terms out as named columns, once its levels, knots and centres are known."""

from collections.abc import Callable, Mapping
from itertools import product as combinations
from math import prod

from phifit.bases.categorical import Category
from phifit.bases.polynomial import Shifted
from phifit.design.base import Term
from phifit.errors import FormulaError
from phifit.expressions.syntax import Node
from phifit.formula.coding import Coding, codings
from phifit.formula.factors import MAX_COLUMNS, Factor
from phifit.formula.monomials import Named, divisor_of
from phifit.formula.parse import Formula
from phifit.formula.products import Family, Product
from phifit.formula.state import State


class Layout:
    """The columns in the user's basis. `monomials` has the columns of each number and polynomial."""

    def __init__(
        self,
        formula: Formula,
        state: State,
        monomials: Mapping[Factor, list[Named]],
        is_category: Callable[[Factor], bool],
    ) -> None:
        self._state, self._monomials, self._is_category = state, monomials, is_category
        self._family_numbers: dict[tuple[Factor, bool], int] = {}
        self.variables: dict[Node, int] = {}
        self.families: list[Family] = []
        self.products: list[Product] = []
        #: For each product, the variables that a `poly` brought to it.
        self.polynomial: list[set[int]] = []
        self.terms: list[Term] = []
        #: Each name, and the product that has it.
        self.names: dict[str, Product] = {"Intercept": Product(())} if formula.intercept else {}
        for term, pieces in zip(
            formula.terms, codings(formula.terms, formula.intercept, is_category), strict=True
        ):
            start, name = len(self.names), ":".join(factor.node.label for factor in term)
            for coding in pieces:
                self._add_piece([f for f in term if f in coding or not is_category(f)], coding, name)
            if len(self.names) > start:
                self.terms.append(Term(name, start, len(self.names)))

    def _add_piece(self, factors: list[Factor], coding: Coding, term: str) -> None:
        families = {f: self._family(f, coding.get(f, False)) for f in factors if f not in self._monomials}
        numeric = [factor for factor in factors if factor in self._monomials]
        width = prod(max(self.families[number].feature.width, 1) for number in families.values())
        total = len(self.names) + width * prod(len(self._monomials[factor]) for factor in numeric)
        if total > MAX_COLUMNS + 1:
            raise FormulaError(
                f"With the term {term} the model has {total:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Use fewer levels, interactions or basis functions."
            )
        words = {
            factor: [factor.node.label + suffix for suffix in self.families[number].feature.suffixes()]
            for factor, number in families.items()
        }
        divisor = prod(map(divisor_of, numeric))
        for choice in combinations(*(self._monomials[factor] for factor in reversed(numeric))):
            chosen = dict(zip(reversed(numeric), choice, strict=True))
            numbers = {f: [self._variable(node) for node in chosen[f].variables] for f in numeric}
            monomial = tuple(map(Shifted, sorted(number for f in numeric for number in numbers[f])))
            if divisor != 1:
                monomial = (monomial[0]._replace(divisor=divisor).as_written, *monomial[1:])
            parts = [words[f] if f in words else [chosen[f].name] for f in reversed(factors)]
            names = [":".join(reversed(pieces)) for pieces in combinations(*parts)]
            if self._claim(names, Product(monomial, tuple(families.values()))):
                self.polynomial.append({number for f in numeric if f.kind == "poly" for number in numbers[f]})

    def _claim(self, names: list[str], product: Product) -> bool:
        """Add the product, unless it is there already: `x + poly(x, 2)` has x once."""
        if names and self.names.get(names[0]) == product:
            return False
        for name in names:
            if name in self.names:
                raise FormulaError(
                    f'Two columns of the model would both be named "{name}". '
                    "Remove one of the terms, or rename the column in the data."
                )
            self.names[name] = product
        self.products.append(product)
        return True

    def _variable(self, node: Node) -> int:
        return self.variables.setdefault(node, len(self.variables))

    def _family(self, factor: Factor, full: bool) -> int:
        if (factor, full) not in self._family_numbers:
            self._family_numbers[factor, full] = len(self.families)
            variables = tuple(map(self._variable, factor.variables))
            if self._is_category(factor):
                self.families.append(Family(variables, Category(self._state.levels(factor), full)))
            else:
                learn = self._state.spline if factor.kind == "bs" else self._state.rbf
                self.families.append(Family(variables, learn(factor)))
        return self._family_numbers[factor, full]
