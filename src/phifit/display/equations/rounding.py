"""The digits that an equation needs, if it is to be read and still reproduce the curve.

A coefficient's own standard error is no guide. Those of the powers of a year are huge, yet cancel, so the
curve is lost long before they are reached. What counts is its error with all the others held, which is
sⱼ = 1/√(Σ⁻¹)ⱼⱼ: changes δ move the curve at any input by at most Σ|δⱼ|/sⱼ of its standard error there.
"""

import math
from collections.abc import Callable, Collection

import numpy as np

from phifit.arrays import Floats
from phifit.expressions.syntax import Node

#: Rounding to within this share of sⱼ/√p moves the curve by about a twentieth of its standard error.
SHARE = 0.1
FEWEST_DIGITS = 3
#: Without errors, the curve is kept to this share of its own size. Below the least, errors are rounding.
UNMEASURED, LEAST = 1e-6, 1e-13
#: Constraints and few clusters leave directions without variance. They get a hundredth of the least other.
SINGULAR, FLOOR = 1e-10, 0.01
#: Finding sⱼ costs p³, and nobody reads so long an equation.
MOST_COLUMNS = 500


def tolerances(root: Floats | None, working: Floats, convert: Callable[[Floats], Floats]) -> Floats:
    """How far each coefficient may be moved. `convert` takes directions from the working basis to theirs."""
    size, width = float(np.hypot.reduce(working)), len(working)
    if width > MOST_COLUMNS:
        return np.zeros(width)
    if root is None or not root.any() or not np.isfinite(root).all():
        root, floor = np.empty((width, 0)), UNMEASURED * size
    else:
        values = np.linalg.svd(root, compute_uv=False)
        floor = max(FLOOR * values[values > SINGULAR * values[0]][-1], LEAST * size)
    own = convert(np.hstack([root, floor * np.eye(width)]))
    errors = np.hypot.reduce(own, axis=1)
    if not (np.isfinite(errors) & (errors > 0)).all():
        return np.zeros(width)
    _, values, turn = np.linalg.svd((own / errors[:, None]).T, full_matrices=False)
    held = errors / np.linalg.norm(turn / values.clip(np.finfo(float).eps)[:, None], axis=0)
    return SHARE * held / math.sqrt(width)


def within(value: float, tolerance: float) -> float:
    """The value with no more decimal places than it takes to stay within the tolerance."""
    if not (value and math.isfinite(value) and 0 < tolerance < math.inf):
        return value
    fewest = FEWEST_DIGITS - 1 - math.floor(math.log10(abs(value)))
    return round(float(value), max(-math.floor(math.log10(2 * tolerance)), fewest))


def coarsened(tree: Node, share: float, variables: Collection[Node]) -> Node:
    """A basis's expression, with multipliers to this share of their size and knots to that of their gaps."""
    ends = (node.args[1] for node in tree.walk() if node.kind == "call" and node.function == "from")
    knots = sorted({-x.args[0].value if x.kind == "minus" else x.value for x in ends})
    sizes, gap = set(map(abs, knots)), min(np.diff(knots), default=0.0)

    def visit(node: Node, multiplier: bool) -> Node:
        if node in variables:
            return node
        if node.kind == "number":
            reach = node.value if multiplier else gap if node.value in sizes else 0.0
            return node._replace(value=within(node.value, share * reach))
        if node.kind == "power":
            return node._replace(args=(visit(node.args[0], False), node.args[1]))
        multiplier &= node.kind != "call" or node.function == "lookup"
        return node._replace(args=tuple(visit(arg, multiplier) for arg in node.args))

    return visit(tree, True)
