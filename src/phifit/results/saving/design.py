"""Designs and coefficients to their saved form and back.

Kernels index memory by what a design says, so every size and index is checked here before it is believed.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from itertools import groupby, starmap
from math import prod
from typing import TYPE_CHECKING, Any, Literal, cast

import msgspec
import numpy as np

from phifit.absorbed.design import AbsorbedDesign
from phifit.arrays import EPS
from phifit.bases.arguments import MAX_COLUMNS
from phifit.bases.categorical import Category
from phifit.bases.powers import MAX_DEGREE, Shifted
from phifit.bases.registry import BASES
from phifit.data.source import ColumnType
from phifit.data.values import number_type
from phifit.design.base import Design, Term
from phifit.design.matrix import MatrixDesign
from phifit.design.products import Family, Product, width_of
from phifit.expressions.arithmetic import checked
from phifit.expressions.conditions import computed_with, sides
from phifit.expressions.grammar import pointing_into, read_side
from phifit.expressions.syntax import Node
from phifit.formula.design import FormulaDesign
from phifit.formula.terms import MAX_ORDER
from phifit.linalg.estimability import Estimability
from phifit.models.linear import LinearModel
from phifit.models.solved import model_class
from phifit.results.saving.absorbed import loaded_absorbed, saved_absorbed
from phifit.results.saving.design_records import (
    SavedAbsorbed,
    SavedBasis,
    SavedCategory,
    SavedDesign,
    SavedEquationDesign,
    SavedEstimability,
    SavedFormulaDesign,
    SavedInput,
    SavedLinear,
    SavedMatrixDesign,
    SavedPower,
    SavedProduct,
    SavedTerm,
)
from phifit.results.saving.schema import Index, array_of, listed, require
from phifit.rows.working_basis import WorkingBasis

if TYPE_CHECKING:
    from phifit.nonlinear.design import EquationDesign

#: The fields that a column's type and its saved form share.
_READING = frozenset(ColumnType._fields) - {"kind", "precision", "order"}
_FLOAT_BYTES: dict[float, Literal[2, 4, 8]] = {number_type(2).precision: 2, number_type(4).precision: 4}


def saved_model(model: LinearModel) -> SavedLinear:
    coef, working = listed(np.atleast_2d(model.coef)), listed(np.atleast_2d(model.working))
    redundant = tuple(np.flatnonzero(~model.kept).tolist())
    null, test = listed(model.null.T), model.estimability
    saved = test and SavedEstimability(*map(listed, test))
    return SavedLinear(saved_basis(model.basis), model.coef.ndim > 1, coef, working, redundant, null, saved)


def loaded_model(record: SavedLinear) -> LinearModel:
    basis = loaded_basis(record.basis)
    width, outputs = basis.width, len(record.coef) if record.several else 1
    coef, working = (
        array_of(record.coef, "coef", outputs, width),
        array_of(record.working, "working", outputs, width),
    )
    require(basis.design.linear or not record.several, "an equation has several responses")
    require(basis.response_shift.size in (1, outputs), "response_shift does not match the responses")
    require(all(column < width for column in record.redundant), "a redundant column does not exist")
    kept = np.ones(width, dtype=bool)
    kept[list(record.redundant)] = False
    null = array_of(record.null, "null", width - int(kept.sum()), width).T
    require(np.isfinite(null).all(), "null is not finite")
    outputs_kept = slice(None) if record.several else 0
    test = None
    if (saved := record.estimability) is not None:
        probe, slack = array_of(saved.probe, "probe", 1, width), array_of(saved.slack, "slack", 1, width)
        test = Estimability(probe, slack, array_of(saved.floor, "floor", 1))
    return model_class(basis.design)(basis, working[outputs_kept], coef[outputs_kept], kept, null, test)


def same_functions(*models: LinearModel) -> bool:
    """Whether two models differ in their coefficients alone. Each fit of an equation has its own basis."""
    first, second = (
        _without_effects(saved_basis(one.basis))
        if one.design.linear
        else saved_design(cast("EquationDesign", one.design).general)
        for one in models
    )
    return first == second


def _without_effects(basis: SavedBasis) -> SavedBasis:
    if not isinstance(design := basis.design, SavedAbsorbed):
        return basis
    return msgspec.structs.replace(basis, design=msgspec.structs.replace(design, tables=design.tables[:-1]))


def saved_basis(basis: WorkingBasis) -> SavedBasis:
    shifts = listed(basis.shift), listed(basis.scale), listed(basis.response_shift)
    return SavedBasis(saved_design(basis.design), *shifts)


def loaded_basis(record: SavedBasis) -> WorkingBasis:
    design = loaded_design(record.design)
    width, responses = len(design.names), len(record.response_shift)
    if not design.linear:
        shifted = any(record.shift + record.response_shift)
        require(design.origin is not None and responses == 1 and not shifted, "the equation has no origin")
    require(len(record.shift) == len(record.scale) == width, "shift and scale need one value per name")
    return WorkingBasis(
        design, np.array([record.shift + record.response_shift, record.scale + [1.0] * responses])
    )


def saved_design(design: Design) -> SavedDesign:
    if isinstance(design, MatrixDesign):
        columns = _saved_input("X", design.x_type), _saved_input("y", design.y_type)
        return SavedMatrixDesign(bool(design.intercept), design.names, design.dense_width, *columns)
    if not design.linear:
        design = cast("EquationDesign", design)
        return SavedEquationDesign(
            formula=design.formula,
            response=str(design.outcome),
            right_side=str(design.tree),
            inputs=tuple(starmap(_saved_input, design.types.items())),
            response_inputs=tuple(starmap(_saved_input, design.response_types.items())),
            levels=dict(design.levels),
            names=design.names,
            origin=None if design.origin is None else design.origin.tolist(),
            notes=design.notes,
        )
    if isinstance(design, AbsorbedDesign):
        return saved_absorbed(design, cast(SavedFormulaDesign, saved_design(design.inner)))
    assert isinstance(design, FormulaDesign)
    return SavedFormulaDesign(
        formula=design.formula,
        response_name=design.response_name,
        response=design.outcome and str(design.outcome),
        inputs=tuple(starmap(_saved_input, design.types.items())),
        response_inputs=tuple(starmap(_saved_input, design.response_types.items())),
        variables=tuple(map(str, design.variables)),
        families=tuple(map(_saved_family, design.families)),
        intercept=bool(design.intercept),
        products=tuple(map(_saved_product, design.products)),
        names=design.names,
        terms=tuple(SavedTerm(*term) for term in design.terms),
        offset=design.offset and str(design.offset),
        notes=design.notes,
    )


def _saved_input(name: str, column: ColumnType) -> SavedInput:
    reading = {field: value for field, value in column._asdict().items() if field in _READING and value}
    return SavedInput(name, column.kind, _FLOAT_BYTES.get(column.precision, 8), **reading)


def _loaded_type(record: SavedInput, levels: tuple[str, ...] | None = None) -> ColumnType:
    reading = {field: value for field, value in msgspec.structs.asdict(record).items() if field in _READING}
    order = levels if record.kind == "label" else None
    return ColumnType(record.kind, number_type(record.float_bytes).precision, order, **reading)


def _saved_family(family: Family) -> dict[str, Any]:
    numbers, basis = family
    variables = {"variables": numbers} if basis.multivariate else {"variable": numbers[0]}
    state = {name: value for name, value in asdict(basis).items() if name != "outside" or value}
    return {"kind": basis.kind, **variables, **state}


def _saved_product(product: Product) -> SavedProduct:
    runs = ((factor, len(list(run))) for factor, run in groupby(product.monomial))
    powers = (SavedPower(x.variable, exponent, *x[1:]) for x, exponent in runs)
    return SavedProduct(tuple(powers), product.families)


def loaded_design(record: SavedDesign) -> Design:
    if isinstance(record, SavedMatrixDesign):
        require("label" not in (record.x.kind, record.y.kind), "an array holds labels")
        types = _loaded_type(record.x), _loaded_type(record.y)
        return MatrixDesign(record.names, record.intercept, record.entries_per_row, EPS, *types)
    if isinstance(record, SavedAbsorbed):
        return loaded_absorbed(record, _loaded_formula(record.inner, record.categories))
    if isinstance(record, SavedEquationDesign):
        return _loaded_equation(record)
    return _loaded_formula(record)


def _loaded_formula(record: SavedFormulaDesign, absorbed: tuple[SavedCategory, ...] = ()) -> FormulaDesign:
    kinds = {each.name: each.kind for each in record.inputs}
    variables = tuple(map(_arithmetic, record.variables))
    offset = None if record.offset is None else _arithmetic(record.offset)
    trees = [*variables, *filter(None, [offset])]
    require(all(name in kinds for node in trees for name in node.columns()), "a variable reads no input")
    numeric = {k for k, node in enumerate(variables) if _is_numeric(node, kinds)}
    require(offset is None or _is_numeric(offset, kinds), "the offset is not numeric")
    families = tuple(_loaded_family(family, variables, numeric) for family in record.families)
    products = tuple(_loaded_product(product, families, numeric) for product in record.products)
    width = record.intercept + sum(width_of(product, families) for product in products)
    require(width == len(record.names) <= MAX_COLUMNS + 1, "the products do not make one column per name")
    require(all(term.start < term.stop <= width for term in record.terms), "a term lies outside the columns")
    levels = {variables[at[0]].label: each.levels for at, each in families if each.levels}
    labelled = {*levels, *(name for category in absorbed for name in category.values)}
    require(all(name in labelled for name in kinds if kinds[name] == "label"), "a label has no levels")
    outcome = None if record.response is None else _arithmetic(record.response)
    responses = {each.name: _loaded_type(each) for each in record.response_inputs}
    left = {each.name: each.kind for each in record.response_inputs}
    require(outcome is None or _is_numeric(outcome, left), "the response is not numeric")
    if outcome and not responses:  # version 1 did not list them
        responses = dict.fromkeys(outcome.columns(), ColumnType("number", loose=True))
    require(set(responses) == set(outcome.columns() if outcome else ()), "the response reads other columns")
    return FormulaDesign(
        formula=record.formula,
        response_name=record.response_name,
        outcome=outcome,
        types={each.name: _loaded_type(each, levels.get(each.name)) for each in record.inputs},
        response_types=responses,
        variables=variables,
        families=families,
        products=products,
        intercept=record.intercept,
        names=record.names,
        terms=tuple(Term(term.name, term.start, term.stop) for term in record.terms),
        precision=EPS,
        notes=record.notes,
        offset=offset,
    )


def _loaded_equation(record: SavedEquationDesign) -> Design:
    from phifit.nonlinear.design import EquationDesign
    from phifit.nonlinear.reading.curves import without_levels
    from phifit.nonlinear.reading.equation import check_right_side, with_parameters

    types = {each.name: _loaded_type(each, record.levels.get(each.name)) for each in record.inputs}
    with pointing_into(record.right_side):
        check_right_side(tree := with_parameters(read_side(record.right_side), frozenset(types)))
    indexed = {node.args[0].value for node in tree.walk() if node.kind == "parameter" and node.args}
    kinds = {each.name: each.kind for each in (*record.inputs, *record.response_inputs)}
    require(
        tree.parameters() and {*tree.columns()} == types.keys() != set(), "the equation reads other inputs"
    )
    require(_is_numeric(tree.rewritten(without_levels), kinds), "the equation computes with text")
    indexed |= {name for name in types if kinds[name] == "label"}
    require(indexed == record.levels.keys(), "the levels are not those of the equation's categories")
    categories = {name: Category(levels, full=True) for name, levels in record.levels.items()}
    require(not any(each.flaw(1) for each in categories.values()), "a category has no level, or one twice")
    outcome = _arithmetic(record.response)
    responses = {each.name: _loaded_type(each) for each in record.response_inputs}
    require(
        responses.keys() == {*outcome.columns()} and _is_numeric(outcome, kinds),
        "the response reads other columns",
    )
    require(sum(map(len, record.levels.values())) <= MAX_COLUMNS, "the equation has too many parameters")
    design = EquationDesign(record.formula, outcome, tree, types, responses, categories, record.notes)
    require(design.names == record.names, "the names are not the equation's parameters")
    return (
        design if record.origin is None else design.at(array_of(record.origin, "origin", len(design.names)))
    )


def _is_numeric(tree: Node, kinds: Mapping[str, str]) -> bool:
    """Whether it computes with numbers alone, and compares text with nothing but text."""
    worded = (
        name for name, _, values in filter(None, map(sides, tree.walk())) for x in values if x.kind == "text"
    )
    return "label" not in map(kinds.get, computed_with(tree)) and all(kinds.get(x) == "label" for x in worded)


def _arithmetic(text: str) -> Node:
    with pointing_into(text):
        return checked(read_side(text), learnt=())


def _loaded_family(record: dict[str, Any], variables: tuple[Node, ...], numeric: set[int]) -> Family:
    require((kind := str(record.get("kind"))) in BASES, f'there is no family of the kind "{kind}"')
    given = record.get("variables") if BASES[kind].multivariate else [record.get("variable")]
    numbers = msgspec.convert(given, tuple[Index, ...])
    family = Family(numbers, basis := msgspec.convert(record, BASES[kind]))
    require(numbers and record.keys() == _saved_family(family).keys(), f"a {kind} has the wrong fields")
    require(not (flaw := basis.flaw(len(numbers))), f"a {kind} {flaw}")
    usable = {k for k, node in enumerate(variables) if node.kind == "column" and basis.levels}
    require((usable | numeric).issuperset(numbers), f"a {kind} cannot be made of its variable")
    return family


def _loaded_product(record: SavedProduct, families: tuple[Family, ...], numeric: set[int]) -> Product:
    require(record.powers or record.families, "a product is empty")
    require(
        numeric.issuperset(power.variable for power in record.powers), "a power's variable is not numeric"
    )
    require(all(number < len(families) for number in record.families), "a product's family does not exist")
    sizes = [abs(size) for power in record.powers for size in (power.scale, power.divisor)]
    require(min(sizes, default=1.0) >= np.finfo(float).tiny, "a power's scale or divisor is 0")
    degree = sum(power.exponent for power in record.powers)
    require(degree <= MAX_DEGREE * MAX_ORDER and len(record.families) <= MAX_ORDER, "a product is too long")
    monomial = tuple(
        Shifted(x.variable, x.centre, x.scale, x.spread, x.divisor, x.imaginary)
        for x in record.powers
        for _ in range(x.exponent)
    )
    # A power is centred only where the model has each of its lower powers, so these count columns too.
    lower = prod(exponent + 1 for exponent in Counter(x.variable for x in monomial if x.centre).values())
    columns = prod(max(families[number].basis.width, 1) for number in record.families)
    require(max(lower, columns) <= MAX_COLUMNS + 1, "a product has too many columns")
    return Product(monomial, record.families)
