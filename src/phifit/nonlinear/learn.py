"""From an equation and its data to a design."""

from functools import lru_cache

from phifit.arrays import EPS
from phifit.bases.arguments import MAX_COLUMNS
from phifit.bases.categorical import Category
from phifit.data.expected import types_for_fit
from phifit.data.source import ColumnType, Source
from phifit.data.weighting import Weighting
from phifit.errors import DataError, FormulaError, quoted
from phifit.expressions.syntax import Node
from phifit.formula.column_stats import ColumnStats
from phifit.formula.learn import date_notes
from phifit.nonlinear.design import EquationDesign
from phifit.nonlinear.equation import Equation
from phifit.notes import Note, Option
from phifit.warning import warn


def learn_equation(equation: Equation, source: Source, weighting: Weighting) -> EquationDesign:
    """The design, with the levels of the complete rows of `source` that carry weight."""
    types = types_for_fit(source, equation.columns)
    levels: tuple[tuple[str, ...], ...] = ()
    if equation.categories:
        stats = ColumnStats(source, weighting, equation.columns)
        stats.learn([], equation.categories)
        levels = tuple(tuple(stats.levels(name)) for name in equation.categories)
    design = _design(equation, types, levels)
    if design.notes and design.notes[-1].code == "e_is_a_parameter":
        warn(design.notes[-1])
    return design


@lru_cache(maxsize=128)
def _design(
    equation: Equation, read: tuple[ColumnType, ...], each: tuple[tuple[str, ...], ...]
) -> EquationDesign:
    assert equation.response is not None
    types, levels = (
        dict(zip(equation.columns, read, strict=True)),
        dict(zip(equation.categories, each, strict=True)),
    )
    numbers = {name: column for name, column in types.items() if name not in equation.labels}
    for name in (name for name, column in numbers.items() if column.kind == "label"):
        remedy = f"write a[{Node('column', name)}] for a parameter per level"
        raise DataError(
            "text_in_arithmetic",
            f'Column "{name}" holds text or categories, not numbers. Convert it, or {remedy}.',
            column=name,
        )
    types |= {x: types[x]._replace(kind="label", precision=EPS, order=levels[x]) for x in equation.labels}
    design = EquationDesign(
        formula=equation.text,
        outcome=equation.response,
        tree=equation.right,
        types={name: types[name] for name in equation.inputs},
        response_types={name: types[name] for name in equation.response.columns()},
        categories={name: Category(found, full=True) for name, found in levels.items()},
        notes=(*date_notes(numbers), *_constant_notes(equation)),
        start=equation.start,
        curves=equation.curves,
    )
    if len(design.names) > MAX_COLUMNS:
        raise FormulaError(
            "too_many_parameters",
            f"The levels of {quoted(levels)} make {len(design.names):,} parameters, and the limit is "
            f"{MAX_COLUMNS:,}. If the groups share none, fit each by itself, with ",
            Option("by", next(iter(levels)), "fit_groups"),
            ".",
        )
    design.hints()
    return design


def _constant_notes(equation: Equation) -> tuple[Note, ...]:
    """Textbooks write e^x, where e is the one name that looks like a constant and is not."""
    powers = (node.args for node in equation.right.walk() if node.kind == "power")
    exponents = [exponent for base, exponent in powers if base == Node("parameter", "e")]
    if not exponents or "e" in dict(equation.start):
        return ()
    text = f'"e" is fitted as a parameter. If 2.718... is meant, write exp({exponents[0]}).'
    return (Note("e_is_a_parameter", text),)
