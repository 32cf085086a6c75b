"""The options that an equation takes, and those that only an equation takes."""

from collections.abc import Mapping
from math import isfinite
from numbers import Real
from typing import Any

from phifit.data.names import find_columns
from phifit.data.open import open_table
from phifit.errors import OptionError, PhifitError, quoted
from phifit.expressions.grammar import read_formula
from phifit.expressions.syntax import Fault, is_equation
from phifit.notes import Option
from phifit.objective.problem import NATIVE

_START = Option("start", text="start")


def check_options(equation: bool, penalty: object, solver: object, start: object) -> None:
    """Refuse, before any work, what has no meaning for an equation, or has none without one."""
    if not equation:
        if start is not None:
            fact = ' is for an equation, such as "y = a*exp(-b*x)". A linear model needs no start.'
            raise OptionError("unused_option", _START, fact)
        return
    if penalty is not None:
        cause = " is for terms: an equation's parameters have no common scale to shrink on. Bound them with "
        raise OptionError("no_penalty", Option("penalty"), cause, Option("constraints"), ".")
    if solver != "auto":
        raise OptionError(
            "not_convex", "An equation is not convex, so it has a search of its own. Use ", NATIVE, "."
        )
    if start is None:
        return
    if not isinstance(start, Mapping):
        fact = f" is {start!r}. Give values by name, as in "
        example = Option("start", "k=0.5", 'start={"k": 0.5}')
        raise OptionError("bad_option", _START, fact, example, ".", option="start")
    for name, value in start.items():
        if not (isinstance(name, str) and isinstance(value, Real) and isfinite(value)):
            fact = f" has {name!r}: {value!r}. Give a parameter's name and a finite number."
            raise OptionError("bad_option", _START, fact, option="start")


def with_equation_hint(error: PhifitError, text: str, data: Any) -> PhifitError:
    """The error of a formula, with the line that was meant if that reads as an equation."""
    if error.code not in ("bad_formula", "missing_column") or is_equation(text):
        return error
    from phifit.nonlinear.reading.equation import parse_equation

    try:
        left, right = read_formula(text)[:2]
        line = f"{left} = {right}"
        table = open_table(data).having([*left.columns(), *right.columns()])
        equation = parse_equation(line).expand(table.names)
        find_columns(left.columns(), table.names)
    except (PhifitError, Fault, OSError):
        return error
    # A name that stands in a term by itself is more likely a column that is missing.
    terms = equation.right.args if equation.right.kind == "sum" else [equation.right]
    if not any(term.parameters() and term.columns() for term in terms):
        return error
    names = equation.right.parameters()
    noun = "parameters" if names[1:] else "a parameter"
    hint = f'"~" lists terms. To fit {quoted(names)} as {noun}, write "="'
    return type(error)(error.code, error.note, f"\n{hint}:\n    {line}", **error.fields)
