"""From a formula and its data to a design."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.bases.base import Basis
from phifit.bases.categorical import Category
from phifit.bases.powers import Shifted
from phifit.bases.registry import read_factor
from phifit.data.expected import types_for_fit
from phifit.data.source import ColumnType, Source
from phifit.data.weighting import Weighting
from phifit.design.base import input_rounding
from phifit.design.products import Family, Product, width_of
from phifit.errors import DataError, FormulaError, quoted
from phifit.expressions.arithmetic import learnt_from
from phifit.expressions.building import plus
from phifit.expressions.conditions import absent_labels, computed_with
from phifit.expressions.syntax import LOGIC, Node
from phifit.formula.centres import NODES_DEGREE, learnt_centre, newton_centres, previewed_centres
from phifit.formula.centring import centred
from phifit.formula.coding import codings
from phifit.formula.column_stats import ColumnStats
from phifit.formula.design import FormulaDesign
from phifit.formula.layout import TermLayout
from phifit.formula.parse import Formula
from phifit.formula.terms import Term
from phifit.formula.written_polynomials import check_polynomials, degree_of, inputs_at_risk
from phifit.notes import Note
from phifit.warning import warn


def learn(
    formula: Formula, source: Source, weighting: Weighting, *, centre_products: bool = True
) -> FormulaDesign:
    """The design of `formula`, learnt from the complete rows of `source` that carry weight.

    Without `centre_products` only `poly` is centred, about its mean: the basis that a penalty is stated in.
    """
    plan = _plan(formula, types_for_fit(source, formula.columns), centre_products)
    if plan.fixed is not None:
        return plan.fixed
    design = survey(formula, source, weighting, centre_products).design({})
    if not (plan.categories or plan.tested or plan.surveyed or plan.centred):
        plan.fixed = design
    return design


class Survey(NamedTuple):
    """All that a formula needs of the rows, but for the bases of its smooths."""

    plan: "_Plan"
    stats: ColumnStats
    frames: Mapping[Node, list[Shifted]]

    def design(self, smooths: Mapping[Node, Basis]) -> FormulaDesign:
        self.stats.chosen, self.stats.notes = smooths, []
        design = self.plan.design(self.stats, self.frames)
        for column in self.plan.at_risk:
            check_polynomials(design, column, self.stats)
        return design


def survey(formula: Formula, source: Source, weighting: Weighting, centre_products: bool) -> Survey:
    plan = _plan(formula, types_for_fit(source, formula.columns), centre_products)
    stats = ColumnStats(source, weighting, formula.columns)
    high = {node: degree for node, degree in plan.centred.items() if degree >= NODES_DEGREE}
    low = [variable for variable in plan.centred if variable not in high]
    frames = previewed_centres(low, stats) if centre_products else {}
    unseen = [variable for variable in plan.centred if variable not in frames]
    stats.learn([*plan.surveyed, *unseen], plan.categories, plan.tested)
    frames |= {variable: learnt_centre(stats.moments[variable], not centre_products) for variable in unseen}
    factors = {variable: [frame] for variable, frame in frames.items()}
    for variable, degree in high.items() if centre_products else ():
        if newton := newton_centres(stats.moments[variable], degree, plan.input_precision(variable)):
            factors[variable] = newton
    return Survey(plan, stats, factors)


class _Plan:
    """What a formula needs from the rows, given its columns' types. `fixed` is its design if nothing."""

    def __init__(self, formula: Formula, types: tuple[ColumnType, ...], centre_products: bool) -> None:
        if formula.autos:
            text = f"{formula.autos[0].node} cannot choose its size here. Give a number for auto."
            raise FormulaError("auto_unsupported", text)
        self.types, self.centre_products = dict(zip(formula.columns, types, strict=True)), centre_products
        lone = {Node("column", name) for name, column in self.types.items() if column.kind == "label"}
        typed = {f: read_factor(f.node, labels=True) for f in formula.factors if f.node in lone}
        terms = tuple(tuple(typed.get(factor, factor) for factor in term) for term in formula.terms)
        for node in (
            x for x in formula.nesting if not (x in lone or read_factor(x).categorical or _is_logic(x))
        ):
            remedy = f"To divide write I(a/b), and to nest C({node})/b."
            raise FormulaError(
                "bad_formula", f'"/" nests terms in a category, and {node} is a number. {remedy}'
            )
        offsets = [term[0] for term in terms if term[0].node.function == "offset"]
        self.offset = plus([factor.variables[0].unwrapped for factor in offsets]) if offsets else None
        self.inputs = formula.inputs
        terms = _with_conditions(tuple(term for term in terms if term[0] not in offsets), formula.intercept)
        self.formula = formula = replace(formula, terms=terms)
        self.fixed: FormulaDesign | None = None
        self.categories = self._categories()
        numeric = [factor for factor in formula.factors if not factor.categorical]
        trees = [*filter(None, [formula.response, self.offset]), *(x for f in numeric for x in f.variables)]
        trees += [variable for variable in self.categories if variable.kind != "column"]
        for tree in trees:
            self._refuse_text(tree)
        self.arithmetic = Node("list", args=tuple(trees))
        texts = [Node("column", x) for x in self.arithmetic.columns() if self.types[x].kind == "label"]
        self.numbers = {*self.arithmetic.columns()} - {node.value for node in texts}
        #: The columns of text that are compared with labels, and are no category besides.
        self.tested = [node for node in texts if node not in self.categories]
        self.monomials = {factor: factor.monomials() for factor in numeric if factor.basis is None}
        self.surveyed = [inner for tree in trees for inner in learnt_from(tree)]
        self.surveyed += [variable for factor in numeric for variable in factor.surveyed]
        self.centred = self._centred()
        variables = [node for each in self.monomials.values() for _, nodes, _ in each for node in nodes]
        curved = {name for node in variables if degree_of(node) != 1 for name in node.columns()}
        curved |= {name for node in self.centred for name in node.columns()}
        self.at_risk = [x for x in inputs_at_risk(variables) if centre_products and x.value in curved]
        self.surveyed += self.at_risk

    def input_precision(self, variable: Node) -> float:
        return input_rounding(max(self.types[name].precision for name in variable.columns()))

    def design(self, stats: ColumnStats, frames: Mapping[Node, list[Shifted]]) -> FormulaDesign:
        formula = self.formula
        layout = TermLayout(formula, stats, self.monomials)
        if not layout.names:
            raise FormulaError(
                "no_columns", f'"{formula}" makes no columns from this data. Keep the intercept.'
            )
        shifts = {n: [x._replace(variable=n) for x in frames.get(v, ())] for v, n in layout.variables.items()}
        shifts = {number: each for number, each in shifts.items() if not all(x.is_raw for x in each)}
        offered = [
            shifts if self.centre_products else {number: shifts[number] for number in numbers & shifts.keys()}
            for numbers in layout.polynomial
        ]
        products = centred(layout.products, layout.families, formula.intercept, offered)
        precision = self._precision(products, layout, stats)
        # Such a family makes no column. It tells pictures which values the input takes.
        for node in (node for node in self.tested if node.value in self.inputs):
            number = layout.variables.setdefault(node, len(layout.variables))
            layout.families.append(Family((number,), Category(tuple(stats.levels(node.value)))))
        variables, types = list(layout.variables), {name: self.types[name] for name in self.inputs}
        outcome = formula.response and stats.resolved(formula.response)
        for (number, *_), basis in layout.families:
            if basis.levels and (name := variables[number].label) in types.keys() - self.numbers:
                types[name] = types[name]._replace(kind="label", precision=EPS, order=basis.levels)
        return FormulaDesign(
            formula=str(formula),
            response_name=formula.response.label if formula.response else "",
            outcome=outcome,
            types=types,
            response_types={name: self.types[name] for name in (outcome.columns() if outcome else ())},
            variables=tuple(map(stats.resolved, variables)),
            families=tuple(layout.families),
            products=products,
            intercept=formula.intercept,
            names=tuple(layout.names),
            terms=tuple(layout.terms),
            precision=precision,
            notes=(*self._notes(stats), *stats.notes),
            written=tuple(variables),
            offset=self.offset and stats.resolved(self.offset),
        )

    def _categories(self) -> list[Node]:
        variables = [factor.variables[0] for factor in self.formula.factors if factor.categorical]
        for name in (x.label for x in set(variables) if variables.count(x) > 1):
            raise FormulaError(
                "bad_formula",
                f'Column "{name}" is made a category in two ways. Write it alike in every term.',
            )
        return variables

    def _refuse_text(self, tree: Node) -> None:
        for name in computed_with(tree):
            if self.types[name].kind == "label":
                user = "The response" if tree is self.formula.response else "Arithmetic on it"
                raise DataError(
                    "text_in_arithmetic",
                    f'Column "{name}" holds text or categories. {user} needs numbers: convert the column, '
                    'use it as a term of its own, or compare it with a label, as in I(g == "a").',
                    column=name,
                )

    def _centred(self) -> dict[Node, int]:
        """The highest power of each variable that gains accuracy from a centre, as it is in a product.

        Solvers shift a plain column against the intercept, but cannot where categories stand in for it.
        """
        degrees: Counter[Node] = Counter()
        terms = self.formula.terms
        stand_in = not self.formula.intercept and any(all(f.categorical for f in term) for term in terms)
        for term in terms:
            for factor in term:
                if self.centre_products or factor.nested:
                    for _, nodes, _ in self.monomials.get(factor, ()):
                        if stand_in or len(term) > 1 or len(nodes) > 1 or factor.nested:
                            degrees |= Counter(nodes)
        return degrees

    def _precision(self, products: tuple[Product, ...], layout: TermLayout, stats: ColumnStats) -> Floats:
        """Centring shrinks a column but not the rounding that its input came with.

        That rounding moves all the powers of a row together, so it cannot make them depend on each other.
        Charging it to each high power as well would leave float32 inputs only the first few.
        """
        errors = []
        for node in layout.variables:
            if _is_logic(node):
                errors.append(EPS)
                continue
            inner = [learnt_centre(stats.moments[x], penalised=True) for x in learnt_from(node)]
            errors.append(self.input_precision(node) * max([x.magnification for x in inner], default=1))
        own = [
            factor.magnification(stats) * max(errors[k] for k in family.variables)
            for (factor, _), family in zip(layout.family_numbers, layout.families, strict=True)
        ]
        each = [
            max([EPS, *(own[k] for k in families), *(errors[x.variable] * x.magnification for x in monomial)])
            if len(monomial) < NODES_DEGREE
            else EPS
            for monomial, families in products
        ]
        widths = [width_of(product, layout.families) for product in products]
        return np.repeat([EPS, *each], [int(self.formula.intercept), *widths])

    def _notes(self, stats: ColumnStats) -> Iterator[Note]:
        yield from date_notes({name: x for name, x in self.types.items() if name in self.numbers})
        texts = {name: stats.levels(name) for name in {*self.arithmetic.columns()} - self.numbers}
        for note in dict.fromkeys(absent_labels(self.arithmetic, texts)):
            warn(note)
            yield note
        for name, labels in stats.labels.items():
            if len(labels) == 1 and Node("column", name) not in self.tested:
                text = f'"{name}" has the one level {quoted(labels)}, so its effect cannot be estimated.'
                yield Note("one_level", text, column=name)


def _is_logic(node: Node) -> bool:
    return node.unwrapped.kind in LOGIC


def _with_conditions(terms: tuple[Term, ...], intercept: bool) -> tuple[Term, ...]:
    """A condition is a category, as in R and patsy. Where it needs only a column for true, it is a number."""
    coded = {f: read_factor(f.node, labels=True) for term in terms for f in term if _is_logic(f.node)}
    if not coded:
        return terms
    trial = [tuple(coded.get(factor, factor) for factor in term) for term in terms]
    full = {f for pieces in codings(trial, intercept) for piece in pieces for f in piece if piece[f]}
    return tuple(tuple(coded.get(f, f) if f in full else f for f in term) for term in terms)


def date_notes(types: Mapping[str, ColumnType]) -> tuple[Note, ...]:
    """That dates count in days, if any of these columns, which arithmetic uses, holds them."""
    dates = [name for name, column in types.items() if column.kind == "date"]
    text = f"Dates ({quoted(dates)}) count in days since 1970-01-01 (UTC)."
    return (Note("dates_in_days", text, columns=dates),) * bool(dates)


_plan = lru_cache(maxsize=128)(_Plan)
