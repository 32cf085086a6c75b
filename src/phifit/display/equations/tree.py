"""A model as a tree of arithmetic, in the plainest form that still evaluates accurately."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.bases.base import Basis
from phifit.bases.powers import Monomial
from phifit.design.base import Design
from phifit.display.equations.rounding import coarsened, tolerances, within
from phifit.expressions.arithmetic import defined
from phifit.expressions.building import call, less, number, plus, power, times
from phifit.expressions.syntax import Node
from phifit.linalg.estimability import Estimability
from phifit.models.linear import LinearModel
from phifit.rows.working_basis import WorkingBasis

#: Raw powers are used while their terms are at most this many times the centred ones. The 15 digits that
#: a spreadsheet keeps of each number then still leave 12 in the sum.
_TOLERABLE_GROWTH = 50
#: A column this many spreads from zero keeps its shift in the centred form.
_FAR = 8
#: The share of its terms by which a vanishing sum may miss 0 in an equation, with a spreadsheet's digits.
_ROUNDING = 1e-10


def trees(model: LinearModel, lookups: bool, roots: Sequence[Floats | None] = ()) -> list[Node]:
    """The prediction as arithmetic on the inputs: one tree for each response or level.

    Without `lookups`, a category is a sum of indicators `is(column, level)`, and no row lacks a number.
    Given the root of each output's covariance, or None for one that has none, the numbers are rounded.
    """
    basis, design, result = model.basis, model.basis.design, []
    pairs = zip(np.atleast_2d(model.working), np.atleast_2d(model.coef), strict=True)
    for output, (working, coef) in enumerate(pairs):
        response = output % basis.response_shift.size
        centred = working * basis.scale
        if design.intercept:
            centred[0] += basis.response_shift[response]
        if _raw_is_accurate(centred, basis):
            # Passing a redundant column's share on to others would change predictions off the training rows.
            coef = basis.user_coef(working, None, response) if np.isnan(coef).any() else coef
            written, shift, convert = design.uncentred(), np.zeros_like(coef), basis.user_directions
        else:
            shift = _round_shifts(basis)
            centred[0] += math.fsum(centred * (shift - basis.shift))
            written, coef, convert = design, centred, partial(_centred_directions, basis, shift)
        slack = tolerances(roots[output], working, convert) if roots else None
        terms = _terms(written, coef, shift, lookups, slack)
        terms += _addends(_spelt_out(design.offset)) if design.offset else []
        if lookups and model.estimability is not None:
            terms.append(_determined(basis, model.estimability))
        result.append(plus(terms))
    return result


def _centred_directions(basis: WorkingBasis, shift: Floats, directions: Floats) -> Floats:
    centred = directions * basis.scale[:, None]
    centred[0] += (shift - basis.shift) @ centred
    return centred


def _determined(basis: WorkingBasis, test: Estimability) -> Node:
    """The test by which `predict` gives no number for a row that a redundant column decides."""
    probe, allowed = test.probe[0], test.slack[0] + _ROUNDING * np.abs(test.probe[0])
    value, sizes = (plus(_terms(basis.design, x * basis.scale, basis.shift, True)) for x in (probe, allowed))
    return call(
        "within",
        value.rewritten(_with_exact_zeros),
        plus([number(test.floor[0]), *(call("abs", x) for x in _addends(sizes))]),
    )


def _raw_is_accurate(centred: Floats, basis: WorkingBasis) -> bool:
    monomials = [product.monomial for product in basis.design.products]
    # A variable has several centres only where the powers about any one would cancel.
    for monomial in monomials:
        centres = {(x.variable, x.centre) for x in monomial if x.centre}
        if len(centres) > len(dict(centres)):
            return False
    growths = basis.design.per_column([math.prod(x.magnification for x in each) for each in monomials], 1.0)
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


def _terms(
    design: Design, coef: Floats, shift: Floats, lookups: bool, slack: Floats | None = None
) -> list[Node]:
    """The terms of Σ coef · (column − shift), with each coefficient rounded to within its `slack`."""
    variables = [_spelt_out(variable) for variable in design.variables]
    slack = np.zeros_like(coef) if slack is None else slack
    terms = [number(within(coef[0], slack[0]))] if design.intercept else []
    for span, (monomial, numbers) in zip(design.spans, design.products, strict=True):
        unit, powers = math.prod(1 / factor.scale for factor in monomial), _powers(monomial, variables)
        own = np.array([within(coef[j] * unit, slack[j] * unit) for j in span])
        if numbers:
            families = [design.families[each] for each in numbers]
            table = own.reshape([basis.width for _, basis in families], order="F")
            total = _contracted(table, [(basis, [variables[k] for k in at]) for at, basis in families])
            if own.any() and slack[span].all() and not all(basis.levels for _, basis in families):
                # A piece of a spline sums several numbers, which may each be larger than any coefficient.
                total = coarsened(total, slack[span].min() / np.abs(coef[span]).max() / 4, variables)
            total = total if lookups else total.rewritten(with_indicators)
            terms += [times(total, *powers)] if powers else _addends(total)
            terms.append(number(within(-math.fsum(own * shift[span]) / unit, slack[0])))
        else:
            centre = within(shift[span.start] / unit, slack[0] / abs(own[0])) if own[0] else 0.0
            terms.append(times(number(own[0]), less(times(*powers), centre)))
    return terms


def _addends(total: Node) -> list[Node]:
    if total.kind != "sum":
        return [total]
    signed = zip("+" + total.value, total.args, strict=True)
    return [term if sign == "+" else times(number(-1), term) for sign, term in signed]


def _powers(monomial: Monomial, variables: Sequence[Node]) -> list[Node]:
    bases = Counter((less(variables[x.variable], x.centre), x.imaginary) for x in monomial)
    return [
        power(plus([power(base, 2), number(imaginary**2)]), count // 2) if imaginary else power(base, count)
        for (base, imaginary), count in bases.items()
    ]


def _contracted(table: Floats, families: list[tuple[Basis, list[Node]]]) -> Node:
    """Σ table[i, j, ...] · (column i of the first basis) · (column j of the second) ..."""
    if len(families) == 1:
        return families[0][0].expression(table, *families[0][1])
    # Only the innermost basis is spelt as one sum, so that place goes to the one with the longest columns.
    lengths = [
        0 if b.levels else len(list(b.expression(np.eye(1, b.width)[0], *x).walk())) for b, x in families
    ]
    axis = lengths.index(min(lengths))
    (basis, x), rest = families[axis], families[:axis] + families[axis + 1 :]
    return basis.weighted([_contracted(part, rest) for part in np.moveaxis(table, axis, 0)], *x)


def _with_exact_zeros(node: Node) -> Node:
    """Any value at all fails the test, in a column that was zero on every fitted row."""
    if node.function != "faint":
        return node
    return times(node.args[0], call("from", call("abs", node.args[0]), node.args[1]))


def with_indicators(node: Node) -> Node:
    if node.function != "lookup":
        return node
    return plus(map(times, node.args[2::2], (call("is", node.args[0], level) for level in node.args[1::2])))


def _spelt_out(variable: Node) -> Node:
    return variable.rewritten(defined).rewritten(_with_offsets)


def _with_offsets(node: Node) -> Node:
    if node.function == "I":
        return node.args[0]
    if node.kind != "sum":
        return node
    return node._replace(
        args=tuple(call("offset", arg) if arg.kind == "number" else arg for arg in node.args)
    )
