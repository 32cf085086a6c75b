"""A model as a tree of arithmetic, in the plainest form that still evaluates accurately.

Beside a formula's arithmetic, a tree may call `offset(c)`, a number that is subtracted from a nearly equal
one; `from(x, a)` and `below(x, b)`, which are 1 if x ≥ a or x < b, and else 0; `bump(q)`, which is exp(q) and
may be 0 far out; and either `is(column, level)`, which is 1 or 0, or `lookup(column, level, value, ...)`
and `within(a, b)`, which is 0 if |a| ≤ b and else no number.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.bases.categorical import Category
from phifit.bases.polynomial import Monomial, Shifted
from phifit.bases.rbf import Rbf
from phifit.bases.spline import Spline
from phifit.expressions.syntax import Node
from phifit.formula.design import FormulaDesign
from phifit.formula.products import Family, Product, width_of
from phifit.linalg.estimability import Estimability
from phifit.rows.working_basis import WorkingBasis

#: Raw powers are used while their terms are at most this many times the centred ones. The 15 digits that
#: a spreadsheet keeps of each number then still leave 12 in the sum.
_TOLERABLE_GROWTH = 50
#: A column this many spreads from zero keeps its shift in the centred form.
_FAR = 8
#: The share of its terms by which a vanishing sum may miss 0 in an equation, with a spreadsheet's digits.
_ROUNDING = 1e-10

ZERO, ONE = Node("number", 0.0), Node("number", 1.0)


class _Parts(NamedTuple):
    """A design's structure, which a fit to arrays has too: each column is a product of one variable."""

    variables: Sequence[Node]
    families: Sequence[Family]
    products: Sequence[Product]
    lookups: bool

    @staticmethod
    def of(design: Any, lookups: bool) -> "_Parts":
        if isinstance(design, FormulaDesign):
            variables = [variable.rewritten(_with_offsets) for variable in design.variables]
            return _Parts(variables, design.families, design.products, lookups)
        columns = [Node("column", name) for name in design.inputs]
        return _Parts(columns, (), [Product((Shifted(number),)) for number in range(len(columns))], lookups)


def trees(model: Any, lookups: bool) -> list[Node]:
    """The prediction as arithmetic on the inputs: one tree for each response or level."""
    basis, design = model.basis, model.basis.design
    parts, result = _Parts.of(design, lookups), []
    pairs = zip(np.atleast_2d(model.working), np.atleast_2d(model.coef), strict=True)
    for number, (working, coef) in enumerate(pairs):
        response = number % basis.response_shift.size
        centred = working * basis.scale
        if design.intercept:
            centred[0] += basis.response_shift[response]
        if _raw_is_accurate(parts, centred, basis):
            # Passing a redundant column's share on to others would change predictions off the training rows.
            coef = basis.user_coef(working, None, response) if np.isnan(coef).any() else coef
            raw = _Parts.of(design.uncentred(), lookups)
            result.append(_sum_of_products(raw, design.intercept, coef, np.zeros_like(coef)))
        else:
            shift = _round_shifts(basis)
            centred[0] += _shift_correction(centred, basis.shift, shift)
            result.append(_sum_of_products(parts, design.intercept, centred, shift))
    if lookups and model.estimability is not None:
        return [plus([*_addends(tree), _determined(parts, basis, model.estimability)]) for tree in result]
    return result


def _determined(parts: _Parts, basis: WorkingBasis, test: Estimability) -> Node:
    """The test by which `predict` gives no number for a row that a redundant column decides."""
    probe, intercept = test.probe[0], basis.design.intercept
    allowed = (test.slack[0] + _ROUNDING * np.abs(probe)) * basis.scale
    sizes = _addends(_sum_of_products(parts, intercept, allowed, basis.shift))
    limit = plus([number(test.floor[0]), *(call("abs", size) for size in sizes)])
    return call("within", _sum_of_products(parts, intercept, probe * basis.scale, basis.shift), limit)


def _raw_is_accurate(parts: _Parts, centred: Floats, basis: WorkingBasis) -> bool:
    # A variable has several centres only where the powers about any one would cancel.
    for product in parts.products:
        centres = {(x.variable, x.centre) for x in product.monomial if x.centre}
        if len(centres) > len(dict(centres)):
            return False
    growth = [math.prod(factor.magnification for factor in product.monomial) for product in parts.products]
    widths = [width_of(product, parts.families) for product in parts.products]
    growths = np.repeat([1.0, *growth], [int(basis.design.intercept), *widths])
    with np.errstate(over="ignore", invalid="ignore"):
        raw_size = np.abs(centred) @ ((np.abs(basis.shift) + 1 / basis.scale) * growths)
    return bool(raw_size <= _TOLERABLE_GROWTH * (np.abs(centred) @ (1 / basis.scale)))


def _round_shifts(basis: WorkingBasis) -> Floats:
    """Shifts with few digits, for the columns that are far from zero."""
    return np.array(
        [
            round(shift, math.ceil(math.log10(scale))) if abs(shift) * scale > _FAR else 0.0
            for shift, scale in zip(basis.shift.tolist(), basis.scale.tolist(), strict=True)
        ]
    )


def _shift_correction(coef: Floats, old: Floats, new: Floats) -> float:
    """What the intercept gains when the columns are shifted by `new` and not by `old`."""
    return math.fsum(coef * (new - old))


def _sum_of_products(parts: _Parts, intercept: bool, coef: Floats, shift: Floats) -> Node:
    terms, start = [number(coef[0])] if intercept else [], int(intercept)
    for product in parts.products:
        stop = start + width_of(product, parts.families)
        unit = math.prod(1 / factor.scale for factor in product.monomial)
        powers = _powers(product.monomial, parts.variables)
        if product.families:
            families = [parts.families[each] for each in product.families]
            table = coef[start:stop].reshape([family.feature.width for family in families], order="F")
            total = _contracted(table * unit, families, parts)
            terms += [times(total, *powers)] if powers else _addends(total)
            terms.append(number(-math.fsum(coef[start:stop] * shift[start:stop])))
        else:
            terms.append(times(number(coef[start] * unit), _less(times(*powers), shift[start] / unit)))
        start = stop
    return plus(terms)


def _addends(total: Node) -> list[Node]:
    if total.kind != "sum":
        return [total]
    signed = zip("+" + total.value, total.args, strict=True)
    return [term if sign == "+" else times(number(-1), term) for sign, term in signed]


def _powers(monomial: Monomial, variables: Sequence[Node]) -> list[Node]:
    bases = Counter((_less(variables[x.variable], x.centre), x.imaginary) for x in monomial)
    return [
        power(plus([power(base, 2), number(imaginary**2)]), count // 2) if imaginary else power(base, count)
        for (base, imaginary), count in bases.items()
    ]


def _contracted(table: Floats, families: list[Family], parts: _Parts) -> Node:
    """Σ table[i, j, ...] · (column i of the first family) · (column j of the second) ..."""
    if not families:
        return number(table)
    # A spline's pieces are made from plain numbers, so splines go innermost, and categories outermost.
    axis = min(range(len(families)), key=lambda k: (Category, Rbf, Spline).index(type(families[k].feature)))
    (numbers, feature), rest = families[axis], families[:axis] + families[axis + 1 :]
    x = [parts.variables[each] for each in numbers]
    if isinstance(feature, Spline) and not rest:
        return _piecewise(feature, table, x[0])
    weights = [_contracted(part, rest, parts) for part in np.moveaxis(table, axis, 0)]
    if isinstance(feature, Category):
        levels = [Node("text", level) for level in feature.levels]
        pairs = zip(levels, [ZERO] * (not feature.full) + weights, strict=True)
        if parts.lookups:
            return call("lookup", x[0], *(node for pair in pairs for node in pair))
        return plus(times(value, call("is", x[0], level)) for level, value in pairs)
    if isinstance(feature, Spline):
        columns = [_piecewise(feature, unit, x[0]) for unit in np.eye(feature.width)]
    else:
        columns = [_bump(x, *pair) for pair in zip(feature.centres, feature.widths, strict=True)]
    return plus(map(times, weights, columns))


def _bump(x: list[Node], centre: tuple[float, ...], width: tuple[float, ...]) -> Node:
    distances = (
        Node("product", "/", (_less(*each[:2]), number(each[2])))
        for each in zip(x, centre, width, strict=True)
    )
    return call("bump", times(number(-0.5), plus(power(distance, 2) for distance in distances)))


def _piecewise(spline: Spline, coef: Floats, x: Node) -> Node:
    """One polynomial for each stretch between knots, about its left end, and a line beyond each end."""
    from scipy.interpolate import BSpline

    knots = spline.knots
    curve = BSpline(spline.padded_knots(), np.r_[0.0, coef], spline.degree)

    def taylor(knot: float, degree: int) -> Node:
        slopes = (number(curve(knot, nu=k) / math.factorial(k)) for k in range(degree + 1))
        return plus(times(slope, power(_less(x, knot), k)) for k, slope in enumerate(slopes))

    starts = [call("from", x, number(knot)) for knot in knots]
    stops = [call("below", x, number(knot)) for knot in knots]
    inner = (times(starts[k], stops[k + 1], taylor(knots[k], spline.degree)) for k in range(len(knots) - 1))
    return plus([times(stops[0], taylor(knots[0], 1)), *inner, times(starts[-1], taylor(knots[-1], 1))])


def _less(x: Node, centre: float) -> Node:
    if centre == 0:
        return x
    return Node("sum", "-" if centre > 0 else "+", (x, call("offset", number(abs(centre)))))


def _with_offsets(node: Node) -> Node:
    if node.function == "I":
        return node.args[0]
    if node.kind != "sum":
        return node
    return node._replace(
        args=tuple(call("offset", arg) if arg.kind == "number" else arg for arg in node.args)
    )


def number(value: Any) -> Node:
    """A number; a negative one is the minus of its size, so that a sum can subtract it."""
    value = float(value)
    return Node("minus", args=(Node("number", -value),)) if value < 0 else Node("number", value + 0.0)


def call(function: str, *args: Node) -> Node:
    return Node("call", function, args)


def power(base: Node, exponent: int) -> Node:
    return (ONE, base)[exponent] if exponent < 2 else Node("power", args=(base, number(exponent)))


def times(*factors: Node) -> Node:
    """A product, without its ones, and with its sign in front."""
    negative, kept = False, list[Node]()
    for factor in factors:
        if factor.kind == "minus":
            negative, factor = not negative, factor.args[0]
        if factor == ZERO:
            return ZERO
        kept += (
            factor.args
            if factor.kind == "product" and "/" not in factor.value
            else [factor] * (factor != ONE)
        )
    product = Node("product", "*" * (len(kept) - 1), tuple(kept)) if len(kept) > 1 else (*kept, ONE)[0]
    return Node("minus", args=(product,)) if negative else product


def plus(terms: Iterable[Node]) -> Node:
    """A sum, without its zeros."""
    kept = [term for term in terms if term != ZERO]
    if len(kept) < 2:
        return (*kept, ZERO)[0]
    signs = "".join("-" if term.kind == "minus" else "+" for term in kept[1:])
    return Node(
        "sum", signs, (kept[0], *(term.args[0] if term.kind == "minus" else term for term in kept[1:]))
    )
