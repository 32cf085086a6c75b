"""Parameters that only divide a term, as a volume does. The equation is linear in their reciprocals."""

from functools import lru_cache

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.descent import Descent
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.searching.pieces import factors_of, product_of, sum_of, terms_of

#: Stands for a reciprocal of 0, whose parameter has no finite optimum.
_TINY = 1e-100


def in_reciprocals(descent: Descent) -> tuple[Descent, Mask]:
    """The same problem with such parameters multiplying, and which values of θ are then reciprocals."""
    twin, flipped = _twin(descent.program)
    lower, upper = descent.bounds
    signed = (lower >= 0) | (upper <= 0)
    if not flipped.any() or (flipped & ~signed & np.isfinite(descent.bounds).any(axis=0)).any():
        return descent, np.zeros_like(flipped)
    bounds = np.where(flipped & signed, np.copysign(1 / descent.bounds[::-1], lower + upper), descent.bounds)
    return Descent(twin, descent.sample, bounds[0], bounds[1], descent.edges), flipped


def flip(theta: Floats, flipped: Mask) -> Floats:
    return np.where(flipped, 1 / np.where(theta == 0, _TINY, theta), theta) if flipped.any() else theta


@lru_cache(maxsize=256)
def _twin(program: Program) -> tuple[Program, Mask]:
    terms = [list(factors_of(term)) for term in terms_of(program.tree)]
    divisors = {node for term in terms for sign, node in term if sign == "/" and node.kind == "parameter"}
    others = (node for term in terms for sign, node in term if sign == "*" or node not in divisors)
    divisors.difference_update(*map(Node.walk, others))
    tree = sum_of(
        [product_of([("*" if node in divisors else sign, node) for sign, node in term]) for term in terms]
    )
    twin = program.with_tree(tree)
    slots = [j for j, slot in enumerate(program.slots) if any(slot.name == node.value for node in divisors)]
    return twin, np.isin(program.slot_of, slots) & (not set(slots).isdisjoint(twin.linear))
