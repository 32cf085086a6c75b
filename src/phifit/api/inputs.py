"""Opening what the user passed: a formula and a table, or X and y."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from inspect import isfunction
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from phifit.data.arrays import is_key_role, open_columns
from phifit.data.names import find_column, folded
from phifit.data.open import is_table, open_table
from phifit.data.source import Source, Table
from phifit.data.weighting import COMPUTED, Weighting, WeightRule, check_size
from phifit.design.base import Design
from phifit.design.matrix import MatrixDesign
from phifit.errors import DataError, FormulaError, OptionError
from phifit.expressions.syntax import is_equation
from phifit.notes import Option
from phifit.progress import showing
from phifit.rows.rows import Rows

if TYPE_CHECKING:
    from phifit.api.where import Where
    from phifit.formula.parse import Formula
    from phifit.nonlinear.reading.equation import Equation


class Inputs(NamedTuple):
    """The selected columns, and either a formula or the design of a plain matrix.

    `keys` gives the source's name for each column that was passed by role ("by", say).
    """

    source: Source
    weighting: Weighting
    formula: "Formula | None"
    matrix: MatrixDesign | None = None
    responses: int = 1
    keys: Mapping[str, str] = {}

    def design(self, *, centre_products: bool = True) -> Design:
        """Learn the design. A penalty applies to products as they were written, so leaves them uncentred."""
        if self.formula is None:
            assert self.matrix is not None
            return self.matrix
        if not self.formula.linear:
            from phifit.nonlinear.learn import learn_equation

            return learn_equation(cast("Equation", self.formula), self.source, self.weighting)
        from phifit.formula.learn import learn

        return learn(self.formula, self.source, self.weighting, centre_products=centre_products)

    def rows(self, *, centre_products: bool = True) -> Rows:
        """The rows to fit."""
        if self.formula is not None and self.formula.absorbed:
            from phifit.absorbed.learn import absorbed_rows

            return absorbed_rows(self.formula, self.source, self.weighting, centre_products)
        design = self.design(centre_products=centre_products)
        # An equation has no columns to centre until its parameters have values.
        opened = Rows.open if self.formula is None or self.formula.linear else Rows.uncentred
        return opened(self.source, design, self.weighting, self.responses)


def open_inputs(
    model: Any,
    data: Any,
    *,
    intercept: bool | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    start: Mapping[str, float] | None = None,
    **roles: Any,
) -> Inputs:
    """Open `model, data` or `X, y`. Each role (weights, cluster, by, ...) is a name, an array or None.

    `weights` and `sigma` may also be a rule, whose values `api.weights` adds to the source. `where` chooses
    the rows that the source has.
    """
    roles = {role: given for role, given in roles.items() if given is not None}
    if "by" in roles:
        from phifit.data.groups import key_columns, key_roles

        roles |= zip(key_roles(len(by := key_columns(roles["by"]))), by, strict=False)
    if "sigma" in roles:
        if "weights" in roles:
            both = (
                Option("weights"),
                " and ",
                Option("sigma"),
                " both set each row's spread. Give one of them.",
            )
            raise OptionError("bad_option", *both)
        if isinstance(roles["sigma"], Real):
            roles["sigma"] = repr(float(roles["sigma"]))
    if _has_sides(data) and not _has_sides(model):
        raise OptionError("bad_arguments", "The formula comes first and the data second: fit(formula, data).")
    if data is None:
        raise OptionError("bad_arguments", "The data is missing. Give a formula and its data, or X and y.")
    if isinstance(model, str):
        if intercept is not None:
            raise OptionError(
                "bad_option",
                Option("intercept"),
                ' is for arrays. A formula has an intercept unless it says "- 1".',
            )
        with showing(progress):  # Dask's partitions are counted here, which takes a sweep.
            return _from_formula(model, data, roles, threads, start)
    if isinstance(model, PathLike):
        raise OptionError("bad_arguments", 'A file is fitted through a formula: fit("y ~ x", path).')
    if isfunction(model):
        advice = 'Write it as an equation in the data\'s columns, as in fit("y = a*exp(-k*x)", data).'
        raise OptionError("bad_arguments", f"The model is a Python function. {advice}")
    opener = _from_frame if is_table(model) else _from_arrays
    return opener(model, data, intercept is None or bool(intercept), roles, threads)


def _named(roles: Mapping[str, Any]) -> list[str]:
    return [given for role, given in roles.items() if isinstance(given, str) and role != "where"]


def _chosen(where: Any, names: Sequence[str]) -> "Where | None":
    if where is None:
        return None
    from phifit.api.where import Where

    return Where.read(where, names)


def _has_sides(given: object) -> bool:
    return isinstance(given, str) and ("~" in given or "=" in given)


def _from_formula(
    text: str, data: Any, roles: dict[str, Any], threads: int | None, start: Mapping[str, float] | None
) -> Inputs:
    from phifit.formula.parse import parse

    named = _named(roles)
    try:
        if is_equation(text):
            from phifit.nonlinear.reading.equation import parse_equation

            formula: Formula = parse_equation(text, start)
        else:
            formula = parse(text)
        written = [*formula.columns, *(formula.right.columns() if formula.right else ())]
        table = open_table(data).having([*written, *named])
        aside = [*named, *(name for name in table.row_labels if name not in written)]
        return _select(formula.expand(table.names, aside), table, roles, {}, threads)
    except (DataError, FormulaError) as error:
        from phifit.api.equations import with_equation_hint

        raise with_equation_hint(error, text, data) from error.__cause__


def _from_frame(frame: Any, y: Any, intercept: bool, roles: dict[str, Any], threads: int | None) -> Inputs:
    from phifit.formula.parse import Formula

    table = open_table(frame)
    named = _named(roles)
    if getattr(y, "shape", ())[1:] not in ((), (1,)):
        raise OptionError(
            "several_responses",
            "Several responses at once need X as an array. Pass X.to_numpy(), or fit them one by one.",
        )
    response = name if isinstance(name := getattr(y, "name", None), str) and name else "y"
    while response.lower() in map(str.lower, table.names):
        response += "_"
    formula = Formula.of_columns(response, [name for name in table.names if name not in named], intercept)
    return _select(formula, table, roles, {response: y}, threads)


def _select(
    formula: "Formula", table: Table, roles: dict[str, Any], extra: dict[str, Any], threads: int | None
) -> Inputs:
    where = _chosen(roles.pop("where", None), table.names)
    if _lists_columns(roles.get("cluster"), table):
        fact = " is a list of columns, and may have one or two."
        raise OptionError(
            "bad_option", Option("cluster", text="cluster"), fact, " Join the others into those."
        )
    rule, reads = _take_rule(roles, table.names)
    keys = {role: given if isinstance(given, str) else f"({role})" for role, given in roles.items()}
    extra |= {keys[role]: given for role, given in roles.items() if not isinstance(given, str)}
    inputs = (*formula.columns, *reads)
    names = [name for name in dict.fromkeys([*inputs, *keys.values()]) if name not in extra]
    grouping = [key for role, key in keys.items() if is_key_role(role) and key not in inputs]
    # The column that orders the rows keeps its numbers or dates, though it may be a category too.
    labels = [name for name in [*formula.labels, *grouping] if name != keys.get("time")]
    select = table.select if where is None else partial(where.select, table)
    source = select(names, labels=labels, extra=extra, threads=threads)
    for name in set(names).difference(table.names):
        heading = table.names[find_column(name, table.names)]
        source.types = {**source.types, name: source.types[name]._replace(heading=heading)}
    if rule is not None:
        columns = reads if rule.text else [keys[rule.option]]
        rule = rule._replace(columns={name: source.types[name] for name in columns})
    return Inputs(source, _weighting(source, keys, rule), formula, keys=keys)


def _take_rule(roles: dict[str, Any], names: Sequence[str]) -> tuple[WeightRule | None, Sequence[str]]:
    """The rule for the weights, and the named columns that it reads. Arithmetic is taken out of `roles`."""
    option: Any = "sigma" if "sigma" in roles else "weights"
    if not isinstance(text := roles.get(option), str):
        return None if text is None else WeightRule(option), ()
    if text in names or folded(text) in map(folded, names):
        return WeightRule(option, text), (text,)
    from phifit.expressions.weight_rule import columns_of_rule

    return WeightRule(option, roles.pop(option).strip()), columns_of_rule(option, text, names)


def _lists_columns(given: object, table: Table) -> bool:
    """Whether it holds different columns' names, which as keys would give each row a group of its own."""
    if not isinstance(given, list | tuple) or not 0 < len(given) <= len(table.names):
        return False
    return len({name for name in given if isinstance(name, str) and name in table.names}) == len(given)


def _from_arrays(X: Any, y: Any, intercept: bool, roles: dict[str, Any], threads: int | None) -> Inputs:
    where = roles.pop("where", None)
    ruled = {role: roles.pop(role) for role in ("weights", "sigma") if _is_rule(roles.get(role))}
    for role, given in roles.items():
        if isinstance(given, str):
            raise OptionError(
                "bad_option",
                Option(role, given),
                " names a column, but arrays have no names. Pass the values.",
            )
    mask = {} if where is None or isinstance(where, str) else _chosen(where, ()).extra  # type: ignore[union-attr]
    source, columns = open_columns({"X": X, "y": y, **roles, **mask}, threads)
    matrix = columns["X"]
    if columns["y"].width == 0 or matrix.width + intercept == 0:
        raise DataError("no_columns", "There is nothing to fit: X or y has no columns.")
    stored = getattr(matrix.values, "nnz", None)
    per_row = None if stored is None else 1 + 2 * stored // max(matrix.size, 1)
    types = matrix.type, columns["y"].type
    design = MatrixDesign.of(matrix.width, intercept, matrix.type.precision, per_row, *types)
    if chosen := _chosen(where, (*design.inputs, *["y"] * (columns["y"].width == 1))):
        source = chosen.applied(source, ["X", "y", *roles], design.inputs)
    keys = {role: role for role in roles}
    rule, reads = _take_rule(dict(ruled or roles), (*design.inputs, "y") if ruled else ())
    if rule is not None:
        own = {name: types[name == "y"] for name in reads}
        rule = rule._replace(columns=own if ruled else {rule.option: source.types[rule.option]})
    return Inputs(source, _weighting(source, keys, rule), None, design, columns["y"].width, keys)


def _is_rule(given: object) -> bool:
    """Whether it is text that can be read without named columns: arithmetic, or a word of phifit's own."""
    return isinstance(given, str) and bool(re.fullmatch(r"auto|fitted|y|x\d*|\d.*|.*\W.*", given))


def _weighting(source: Source, keys: dict[str, str], rule: WeightRule | None) -> Weighting:
    for role in "weights", "counts", "sigma":
        if (name := keys.get(role)) is None:
            continue
        if source.types[name].kind not in ("number", "duration"):
            subject = f'The {role} "{name}" {"is" if role == "sigma" else "are"}'
            raise DataError("not_numbers", f"{subject} not numbers. Give a numeric column.", column=name)
        if role != "sigma":
            check_size(source, name, role)
    weights = None if rule is None else keys.get("weights", COMPUTED)
    return Weighting(weights, keys.get("counts"), keys.get("cluster"), rule=rule)
