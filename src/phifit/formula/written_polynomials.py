"""Refusing polynomials in one input, such as I(x**2 + x), whose rounding hides what they add to the model.

Powers are centred, but a sum of them is evaluated as written. Far from 0 it loses to rounding the very part
that tells it from the other terms in that input, and would be called redundant or be fitted as noise.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from operator import add, mul, sub, truediv
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.bases.powers import MAX_DEGREE, Monomial, Powers
from phifit.data.source import Chunk
from phifit.errors import DataError, quoted
from phifit.expressions.arithmetic import SUMMARIES, evaluate
from phifit.expressions.syntax import LOGIC, Node
from phifit.formula.column_stats import ColumnStats
from phifit.formula.design import FormulaDesign
from phifit.formula.leja import leja_points

#: The share of a column's own part that rounding may always take, and the most that it may.
_TOLERATED, _MOST = 1e-6, 1e-2
#: Between those, it may take this many times the share that the input has lost to its own rounding.
_ROUNDINGS = 100.0
_SIGNS = {"+": add, "-": sub, "*": mul, "/": truediv}


def degree_of(node: Node) -> int | None:
    """The degree as written, if this is a polynomial in the columns."""
    if node.kind == "column" or not node.columns() or node.function in SUMMARIES:
        return int(node.kind == "column")
    degrees = [degree for degree in map(degree_of, node.args) if degree is not None]
    if len(degrees) < len(node.args) or node.kind in LOGIC:
        return None
    if node.kind == "power":
        whole = node.args[1].kind == "number" and node.args[1].value in range(MAX_DEGREE + 1)
        degree = degrees[0] * int(node.args[1].value) if whole else None
    elif node.kind == "product":
        divides = any(degree for sign, degree in zip(node.value, degrees[1:], strict=True) if sign == "/")
        degree = None if divides else sum(degrees)
    else:
        degree = max(degrees) if node.function in (None, "I", "center", "scale", "standardize") else None
    return degree if degree is not None and degree <= MAX_DEGREE else None


def inputs_at_risk(variables: Iterable[Node]) -> list[Node]:
    """The inputs in which these variables make polynomials that no one centre serves."""
    degrees: dict[str, dict[Node, int]] = defaultdict(dict)
    for variable in variables:
        if len(names := variable.columns()) == 1 and (degree := degree_of(variable)):
            degrees[names[0]][variable] = degree
    return [Node("column", name) for name, each in degrees.items() if sum(each.values()) > 1]


def check_polynomials(design: FormulaDesign, column: Node, stats: ColumnStats) -> None:
    """Refuse the design if rounding spoils one of its polynomials in `column` that the others do not span."""
    name, candidates = column.value, stats.moments[column].candidates
    own = {k: d for k, v in enumerate(design.variables) if v.columns() == (name,) and (d := degree_of(v))}
    parts: dict[Monomial, str] = {(): ""} if design.intercept or design.families else {}
    for span, product in zip(design.spans, design.products, strict=True):
        if span and (part := tuple(x for x in product.monomial if x.variable in own)):
            parts.setdefault(part, design.names[span.start])
    degree = max((sum(own[x.variable] for x in part) for part in parts), default=0)
    if degree < 2 or np.ptp(candidates) == 0:
        return
    x = np.array(leja_points(candidates, 0, degree + 2))
    exact = {k: _exact(design.variables[k], x) for k in own}
    ones = _exact(column, x) ** 0
    raw = [prod((exact[factor.variable] for factor in part), start=ones) for part in parts]
    independent = [list(parts)[k] for k in _independent(raw)]
    computed = Powers(lambda k: evaluate(design.variables[k], Chunk(x.size, {name: x})))
    # Arithmetic that happens to be exact at these few values need not be at the rest.
    wobble = {k: EPS * (design.variables[k] != column) * (-1) ** np.arange(x.size) for k in own}
    true = Powers(lambda k: exact[k].astype(float) * (1 + wobble[k]))
    with np.errstate(all="ignore"):
        phi, other = (
            np.array([each.rounded(part) if part else np.ones(x.size) for part in independent])
            for each in (computed, true)
        )
        allowed = np.clip(_ROUNDINGS * EPS * np.abs(x).max() / np.ptp(x), _TOLERATED, _MOST)
        spoilt = phi.size > 0 and np.isfinite([phi, other]).all() and not _loss(phi, other) <= allowed
    if spoilt:
        raise DataError(
            "polynomial_rounding",
            f'With "{name}" from {x.min():.12g} to {x.max():.12g}, rounding hides what each of '
            f"{quoted([parts[part] for part in parts if part])} adds to the model. Write the powers as terms "
            f"of their own, as in poly({column}, {degree}), or put center({column}) for every {column}.",
            column=name,
        )


def _loss(phi: Floats, other: Floats) -> float:
    """The largest difference between a function's two roundings, as a share of its residual on the rest."""
    sizes = np.abs(other).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    left, singular, _ = np.linalg.svd(other / sizes, full_matrices=False)
    errors = EPS + (np.abs(phi - other) / sizes).max(axis=1)
    return float((errors * np.linalg.norm(left / singular, axis=1)).max())


def _exact(node: Node, x: Floats) -> Any:
    """A polynomial's values as fractions. Its numbers are the decimals that were written."""
    from fractions import Fraction

    if not node.columns():
        if node.kind not in ("sum", "product", "minus"):
            return Fraction(str(float(evaluate(node, Chunk(1, {})))))
    elif node.kind == "column":
        return np.array(list(map(Fraction, x.tolist())))
    total, *rest = (_exact(arg, x) for arg in node.args)
    if node.kind in ("minus", "call"):
        return -total if node.kind == "minus" else total
    if node.kind == "power":
        return total ** int(rest[0])
    for sign, arg in zip(node.value, rest, strict=True):
        total = _SIGNS[sign](total, arg)
    return total


def _independent(vectors: Sequence[Any]) -> Iterator[int]:
    """The positions of the vectors of fractions that those before them do not span."""
    pivots: list[tuple[int, Any]] = []
    for position, vector in enumerate(vectors):
        for at, pivot in pivots:
            vector = vector - vector[at] * pivot
        if (nonzero := np.flatnonzero(vector)).size:
            pivots.append((nonzero[0], vector / vector[nonzero[0]]))
            yield position
