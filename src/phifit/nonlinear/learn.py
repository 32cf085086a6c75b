"""From an equation and its data to a design."""

from functools import lru_cache, partial

from phifit.arrays import EPS
from phifit.bases.arguments import MAX_COLUMNS
from phifit.bases.categorical import Category
from phifit.data.days import date_text
from phifit.data.expected import types_for_fit
from phifit.data.source import ColumnType, Source
from phifit.data.weighting import Weighting
from phifit.errors import DataError, FormulaError, quoted
from phifit.expressions.arithmetic import defined
from phifit.expressions.conditions import absent_labels, computed_with, typed
from phifit.expressions.syntax import Node
from phifit.formula.column_stats import ColumnStats
from phifit.formula.learn import date_notes
from phifit.nonlinear.design import FIRST_DATE, EquationDesign
from phifit.nonlinear.reading.curves import DECAYS, counted_from, expand_curves, without_levels
from phifit.nonlinear.reading.equation import Equation
from phifit.notes import Note, Option
from phifit.warning import warn


def learn_equation(equation: Equation, source: Source, weighting: Weighting) -> EquationDesign:
    """The design, with the levels and first dates of the complete rows of `source` that carry weight."""
    types = types_for_fit(source, equation.columns)
    decays = dict.fromkeys(curve.x for curve in equation.curves if curve.name in DECAYS)
    dates = [x for x in decays if x.kind == "column" and source.types[x.value].kind == "date"]
    computed = {*computed_with(equation.right.rewritten(without_levels)), *equation.categories}
    tested = [x for x in equation.inputs if source.types[x].kind == "label" and x not in computed]
    if not (equation.categories or dates or tested):
        return _design(equation, types, (), ())
    stats = ColumnStats(source, weighting, equation.columns)
    stats.learn(dates, *([Node("column", name) for name in each] for each in (equation.categories, tested)))
    levels = tuple((name, tuple(stats.levels(name))) for name in (*equation.categories, *tested))
    design = _design(equation, types, levels, tuple((x, stats.extent(x)[0]) for x in dates))
    for note in design.notes:
        if note.code == "absent_label":
            warn(note)
    return design


@lru_cache(maxsize=128)
def _design(
    equation: Equation,
    read: tuple[ColumnType, ...],
    each: tuple[tuple[str, tuple[str, ...]], ...],
    origins: tuple[tuple[Node, float], ...],
) -> EquationDesign:
    assert equation.response is not None
    types, levels = dict(zip(equation.columns, read, strict=True)), dict(each)
    tree = expand_curves(counted_from(equation.written, dict(origins)))[0] if origins else equation.right
    tree = tree.rewritten(defined).rewritten(partial(typed, types))
    sides = Node("list", args=(equation.response.rewritten(partial(typed, types)), tree))
    computed = {*computed_with(sides.rewritten(without_levels))}
    texts = {x: levels[x] for x in levels if x in equation.labels or types[x].kind == "label"}
    numbers = {name: column for name, column in types.items() if name not in texts}
    for name in (name for name, column in types.items() if column.kind == "label" and name in computed):
        remedy = f"write a[{Node('column', name)}] for a parameter per level"
        raise DataError(
            "text_in_arithmetic",
            f'Column "{name}" holds text or categories, not numbers. Convert it, or {remedy}.',
            column=name,
        )
    types |= {x: types[x]._replace(kind="label", precision=EPS, order=levels[x]) for x in texts}
    design = EquationDesign(
        formula=equation.text,
        outcome=sides.args[0],
        tree=tree,
        types={name: types[name] for name in equation.inputs},
        response_types={name: types[name] for name in equation.response.columns()},
        categories={name: Category(found, full=True) for name, found in levels.items()},
        notes=(
            *date_notes(numbers),
            *absent_labels(tree, texts),
            *(_origin_note(x.value, day) for x, day in origins),
        ),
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


def _origin_note(name: str, day: float) -> Note:
    text = f'Amplitudes refer to the first "{name}", {date_text(day)}, and rates are per day.'
    return Note(FIRST_DATE, text, column=name, origin=day)
