"""The sizes that are tried for a term that says `auto`."""

from functools import partial
from math import comb

import numpy as np

from phifit.arrays import Ints
from phifit.data.distinct import Distinct
from phifit.expressions.syntax import Node
from phifit.formula.design import FormulaDesign
from phifit.formula.factors import Factor, read_factor
from phifit.formula.parse import Formula

KINDS = {"poly": "degree", "rbf": "centres", "bs": "knots"}
_DEGREES = tuple(range(1, 11))
#: Steps of about a quarter: closer ones differ by less than cross-validation can tell.
_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 27, 34, 42, 52, 64, 80, 100, 125, 160, 200)
#: The most columns that a term is given in one variable, and in several.
_MAX_CURVE, _MAX_SURFACE = 64, 300
#: The share of the rows that a term's columns may reach: a fold must still decide them.
_MAX_SHARE = 0.5


def open_factors(formula: Formula) -> list[Factor]:
    """The factors of `formula.autos`."""
    return [factor for factor in formula.factors if factor.size is None]


def sizes_for(factor: Factor, rows: float = np.inf, values: float = np.inf) -> list[int]:
    """The sizes to try on this many rows, where a fit sees this many distinct values, from the least."""
    variables = len(factor.variables)
    most = min(_MAX_CURVE if variables == 1 else _MAX_SURFACE, _MAX_SHARE * rows, values - 1)
    if factor.kind == "poly":
        sizes, fitting = list(_DEGREES), sum(comb(variables + d, d) - 1 <= most for d in _DEGREES)
    else:
        sizes = list(
            _COUNTS if factor.kind == "rbf" else [factor.degree, *(k for k in _COUNTS if k > factor.degree)]
        )
        fitting = sum(size <= most for size in sizes)
    return sizes[: max(fitting, 1)]


def steadier(factor: Factor, distinct: Distinct) -> Factor | None:
    """A form of the basis that cannot swing across a gap, if the formula leaves its form open.

    A spline becomes straight lines from knot to knot. Bumps get one width, which usually spans a sixth of
    the values, and not that of the gaps beside them.
    """
    args, (values, complete) = factor.node.args, distinct
    if values.size < 2:
        return None
    span = values.size // 6 + 1
    width = float(np.median(values[span:] - values[:-span])) if complete else distinct.spread / 12
    option, value = ("degree", 1.0) if factor.kind == "bs" else ("width", width)
    given = any(arg.kind == "keyword" and arg.value == option for arg in args)
    if given or factor.kind == "poly" or len(factor.variables) > 1:
        return None
    return read_factor(factor.node._replace(args=(*args, Node("keyword", option, (Node("number", value),)))))


def variable_numbers(design: FormulaDesign, factor: Factor) -> list[int]:
    """Where the factor's variables are among the design's, in which `center` and `scale` are arithmetic."""

    def likeness(tree: Node, number: int) -> tuple[bool, bool, int]:
        other = design.variables[number]
        shared = len(set(tree.walk()) & set(other.walk()))
        return other == tree, other.columns() == tree.columns(), shared

    return [max(range(len(design.variables)), key=partial(likeness, tree)) for tree in factor.variables]


def partners_of(formula: Formula, factor: Factor) -> list[str]:
    """The inputs on which the shape of the factor's curve in any one variable depends."""
    factors = {other for term in formula.terms if factor in term for other in term}
    trees = [tree for other in factors for tree in other.variables]
    return sorted({name for tree in trees for name in tree.columns()}) if len(trees) > 1 else []


def is_nested(formula: Formula, factor: Factor) -> bool:
    """Whether a lower degree's columns are those of a higher one that have fewer factors of its variables."""
    mine = set(factor.node.columns())
    others = (tree for other in formula.factors if other != factor for tree in other.variables)
    return factor.kind == "poly" and not any(mine & set(tree.columns()) for tree in others)


def column_degrees(design: FormulaDesign, factor: Factor) -> Ints:
    """The degree of each column in the factor's variables."""
    mine = [bool(set(factor.node.columns()) & set(tree.columns())) for tree in design.variables]
    degrees = [sum(mine[part.variable] for part in product.monomial) for product in design.products]
    return np.repeat([0, *degrees], np.diff([0, *design.starts, len(design.names)]))
