"""Constraints on several parameters as bounds on one, which is all that the compiled descent knows.

Each is solved for one of its parameters. An equality then removes that parameter, and an inequality puts its
own slack in its place. Callers check what cannot be solved so, and the bounds of what is removed.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.program import Program
from phifit.objective.region import Region


class Substitution(NamedTuple):
    """The equation in φ, which is θ[`kept`] but for the slacks. θ[`pivots`] = `solved`·(θ, 1).

    In that product a pivot stands for the slack of its constraint, which is one of the region's `rows`.
    """

    program: Program
    kept: Ints
    pivots: Ints
    rows: Ints
    solved: Floats

    def bounds(self, region: Region) -> tuple[Floats, Floats]:
        lower, upper = region.lower.copy(), region.upper.copy()
        lower[self.pivots], upper[self.pivots] = 0.0, np.inf
        return lower[self.kept], upper[self.kept]

    def forth(self, region: Region, theta: Floats) -> Floats:
        phi = theta.copy()
        phi[self.pivots] = (region.limits - region.rows @ theta)[self.rows].clip(0.0)
        return phi[self.kept]

    def back(self, phi: Floats) -> Floats:
        theta = np.zeros(self.solved.shape[1])
        theta[self.kept], theta[-1] = phi, 1.0
        theta[self.pivots] = self.solved @ theta
        return theta[:-1]


def substitution(program: Program, region: Region) -> Substitution | None:
    """None if no constraint can be solved for, or no parameter would be left."""
    limited = np.isfinite(region.lower) | np.isfinite(region.upper)
    ranks = limited.astype(int) + (region.lower == region.upper)
    table = np.column_stack([region.rows, region.limits, region.equal])
    return _substitution(program, tuple(map(tuple, table.tolist())), tuple(ranks.tolist()))


@lru_cache(maxsize=256)
def _substitution(
    program: Program, constraints: tuple[tuple[float, ...], ...], ranks: tuple[int, ...]
) -> Substitution | None:
    """`ranks` are 0 for a free parameter, 1 for a bounded and 2 for a fixed one."""
    table, linear = np.array(constraints), program.is_linear
    matrix, limits, equal = table[:, :-2], table[:, -2], table[:, -1] > 0
    names = {slot.first: slot.name for slot in program.slots if not slot.by}
    rows, pivots = list[int](), list[int]()
    for row in np.argsort(~equal, kind="stable").tolist():
        used = np.flatnonzero(matrix[row]).tolist()
        choices = [j for j in used if ranks[j] <= equal[row] and j not in pivots]
        for j in sorted(choices, key=lambda j: (ranks[j], not linear[j])) if names.keys() >= {*used} else ():
            if np.linalg.matrix_rank(matrix[np.ix_([*rows, row], [*pivots, j])]) > len(rows):
                rows, pivots = [*rows, row], [*pivots, j]
                break
    if not rows or equal[rows].sum() == program.size:
        return None
    # rows·θ + slack = limits, solved for the pivots.
    others = np.column_stack([-matrix[rows], limits[rows]])
    others[:, pivots] = -np.diag(~equal[rows]).astype(float)
    solved = np.linalg.solve(matrix[np.ix_(rows, pivots)], others)
    nodes = {names[j]: _arithmetic(row, names) for j, row in zip(pivots, solved, strict=True)}
    tree = program.tree.rewritten(
        lambda node: nodes.get(node.value, node) if node.kind == "parameter" else node
    )
    smaller = program.with_tree(tree)
    firsts = {slot.name: slot.first for slot in program.slots}
    kept = [firsts[slot.name] + k for slot in smaller.slots for k in range(slot.size)]
    return Substitution(smaller, np.array(kept), np.array(pivots), np.array(rows), solved)


def _arithmetic(row: Floats, names: dict[int, str]) -> Node:
    """row·(θ, 1)."""
    terms = [
        Node("product", "*", (Node("number", float(row[j])), Node("parameter", name)))
        for j, name in names.items()
        if row[j]
    ]
    terms += [Node("number", float(row[-1]))] if row[-1] or not terms else []
    return Node("sum", "+" * (len(terms) - 1), tuple(terms)) if terms[1:] else terms[0]
