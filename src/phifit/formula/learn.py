"""From a formula and its data to a design."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.bases.polynomial import Shifted
from phifit.data.source import ColumnType, Source
from phifit.data.weighting import Weighting
from phifit.design.base import input_rounding
from phifit.errors import DataError, FormulaError, quoted
from phifit.expressions.syntax import Node
from phifit.formula.centres import NODES_DEGREE, Centre, learnt_centre, newton_centres, previewed_centres
from phifit.formula.centring import centred
from phifit.formula.column_stats import ColumnStats
from phifit.formula.design import FormulaDesign
from phifit.formula.factors import Factor
from phifit.formula.layout import Layout
from phifit.formula.monomials import monomials_of
from phifit.formula.parse import Formula
from phifit.formula.products import Product, width_of
from phifit.formula.state import State, learnt_from


def learn(
    formula: Formula, source: Source, weighting: Weighting, *, centre_products: bool = True
) -> FormulaDesign:
    """The design of `formula`, learnt from the complete rows of `source` that carry weight.

    Without `centre_products` only `poly` is centred, about its mean: the basis that a penalty is stated in.
    """
    plan = _plan(formula, tuple([source.types[name] for name in formula.columns]), centre_products)
    if plan.fixed is not None:
        return plan.fixed
    state = State(ColumnStats(source, weighting, formula.columns))
    high = {node: degree for node, degree in plan.centred.items() if degree >= NODES_DEGREE}
    low = [variable for variable in plan.centred if variable not in high]
    frames = previewed_centres(low, state) if centre_products else {}
    unseen = [variable for variable in plan.centred if variable not in frames]
    state.learn([*plan.surveyed, *unseen], plan.categories)
    frames |= {variable: learnt_centre(state.moments[variable], not centre_products) for variable in unseen}
    factors = {variable: [frame] for variable, frame in frames.items()}
    for variable, degree in high.items() if centre_products else ():
        if newton := newton_centres(state.moments[variable], degree, plan.input_precision(variable)):
            factors[variable] = newton
    design = plan.design(state, factors)
    if not plan.categories and not plan.surveyed and not plan.centred:
        plan.fixed = design
    return design


class _Plan:
    """What a formula needs from the rows, given its columns' types. `fixed` is its design if nothing."""

    def __init__(self, formula: Formula, types: tuple[ColumnType, ...], centre_products: bool) -> None:
        if formula.autos:
            raise FormulaError(
                f"{formula.autos[0].term} cannot choose its size here. Give a number for auto."
            )
        self.formula, self.centre_products = formula, centre_products
        self.types = dict(zip(formula.columns, types, strict=True))
        self.response_columns = formula.response.columns() if formula.response else ()
        self.fixed: FormulaDesign | None = None
        self.categories = self._categories()
        numeric = [factor for factor in formula.factors if not self.is_category(factor)]
        trees = [
            *filter(None, [formula.response]),
            *(tree for factor in numeric for tree in factor.variables),
        ]
        self.numbers = {name for tree in trees for name in tree.columns()}
        for tree in trees:
            self._refuse_text(tree)
        self.monomials = {f: monomials_of(f) for f in numeric if f.kind in ("number", "poly")}
        placed = [factor for factor in numeric if factor not in self.monomials and not _is_given(factor)]
        self.surveyed = [inner for tree in trees for inner in learnt_from(tree)]
        self.surveyed += [variable for factor in placed for variable in factor.variables]
        self.centred = self._centred()

    def is_category(self, factor: Factor) -> bool:
        node = factor.node
        return factor.kind == "C" or (node.kind == "column" and self.types[node.value].kind == "label")

    def input_precision(self, variable: Node) -> float:
        return input_rounding(max(self.types[name].precision for name in variable.columns()))

    def design(self, state: State, frames: Mapping[Node, list[Centre]]) -> FormulaDesign:
        formula = self.formula
        layout = Layout(formula, state, self.monomials, self.is_category)
        if not layout.names:
            raise FormulaError(f'"{formula}" makes no columns from this data. Keep the intercept.')
        shifts = {n: [Shifted(n, *x) for x in frames.get(node, ())] for node, n in layout.variables.items()}
        shifts = {number: each for number, each in shifts.items() if not all(x.is_raw for x in each)}
        offered = [
            shifts if self.centre_products else {number: shifts[number] for number in numbers & shifts.keys()}
            for numbers in layout.polynomial
        ]
        products = centred(layout.products, layout.families, formula.intercept, offered)
        design = FormulaDesign(
            formula=str(formula),
            response_name=formula.response.label if formula.response else "",
            outcome=formula.response and state.resolved(formula.response),
            types={name: self.types[name] for name in formula.inputs},
            response_types={name: self.types[name] for name in self.response_columns},
            variables=tuple(map(state.resolved, layout.variables)),
            families=tuple(layout.families),
            products=products,
            intercept=formula.intercept,
            names=tuple(layout.names),
            terms=tuple(layout.terms),
            precision=self._precision(products, layout, state),
            notes=(*self._notes(state), *state.notes),
        )
        labels = {
            name: self.types[name]._replace(kind="label", precision=EPS, order=design.levels[name])
            for name in self.categories
            if name not in self.numbers
        }
        return replace(design, types={**design.types, **labels}) if labels else design

    def _categories(self) -> list[str]:
        names = [factor.variables[0].value for factor in self.formula.factors if self.is_category(factor)]
        for name in (name for name in set(names) if names.count(name) > 1):
            raise FormulaError(
                f'Column "{name}" is made a category in two ways. Write it alike in every term.'
            )
        return names

    def _refuse_text(self, tree: Node) -> None:
        for name in tree.columns():
            if self.types[name].kind == "label":
                user = "The response" if tree is self.formula.response else "Arithmetic on it"
                raise DataError(
                    f'Column "{name}" holds text or categories. {user} needs numbers: convert the column, '
                    "or use it as a term of its own."
                )

    def _centred(self) -> dict[Node, int]:
        """The highest power of each variable that gains accuracy from a centre, as it is in a product.

        Solvers shift a plain column against the intercept, but cannot where categories stand in for it.
        """
        degrees: Counter[Node] = Counter()
        terms = self.formula.terms
        stand_in = not self.formula.intercept and any(all(map(self.is_category, term)) for term in terms)
        for term in terms:
            for factor in term:
                if self.centre_products or factor.kind == "poly":
                    for _, nodes in self.monomials.get(factor, ()):
                        if stand_in or len(term) > 1 or len(nodes) > 1 or factor.kind == "poly":
                            degrees |= Counter(nodes)
        return degrees

    def _precision(self, products: tuple[Product, ...], layout: Layout, state: State) -> Floats:
        """Centring shrinks a column but not the rounding that its input came with.

        That rounding moves all the powers of a row together, so it cannot make them depend on each other.
        Charging it to each high power as well would leave float32 inputs only the first few.
        """
        errors = []
        for node in layout.variables:
            inner = [Shifted(0, *learnt_centre(state.moments[x], penalised=True)) for x in learnt_from(node)]
            errors.append(self.input_precision(node) * max([x.magnification for x in inner], default=1))
        each = [
            max([errors[factor.variable] * factor.magnification for factor in monomial], default=EPS)
            if len(monomial) < NODES_DEGREE
            else EPS
            for monomial, _ in products
        ]
        widths = [width_of(product, layout.families) for product in products]
        return np.repeat([EPS, *each], [int(self.formula.intercept), *widths])

    def _notes(self, state: State) -> list[str]:
        dates = [
            name for name, column in self.types.items() if column.kind == "date" and name in self.numbers
        ]
        notes = [f"Dates ({quoted(dates)}) count in days since 1970-01-01 (UTC)."] if dates else []
        for name, labels in state.labels.items():
            if len(labels) == 1:
                notes.append(
                    f'"{name}" has the one level {quoted(labels)}, so its effect cannot be estimated.'
                )
        return notes


_plan = lru_cache(maxsize=128)(_Plan)


def _is_given(factor: Factor) -> bool:
    """Whether the formula gives all that a basis needs."""
    return factor.points is not None and factor.width is not None
