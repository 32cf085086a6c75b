"""What the search takes from an equation's structure, before it sees any rows."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from phifit.arrays import Ints, Mask
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.graph import Listing
from phifit.nonlinear.evaluating.program import Program, is_corner
from phifit.nonlinear.searching.chance import ROW
from phifit.nonlinear.searching.pieces import mixes_waves, moves_of, simplified, terms_of
from phifit.nonlinear.searching.rules import Rules


@dataclass(frozen=True, eq=False)
class Plan:
    """How to draw an equation's nonlinear slots, and what makes its loss rugged.

    The listing gives the `slots`. It reads each slot's bounds, and columns, of which each has one of the
    `kinds` and one of the `places` among those. `waves` has the input of the wave behind each frequency. A
    row of `moves` marks the values in θ that are worth drawing again while the others stay, and that row of
    `heights` the linear ones that take their term out of a sum.
    """

    listing: Listing
    kinds: Ints
    places: Ints
    uniforms: int
    rows: int
    slots: list[int]
    waves: tuple[Node, ...]
    moves: Mask
    heights: Mask
    peaks: int
    kinks: int
    mixed: bool


@lru_cache(maxsize=256)
def plan_of(program: Program, bounded: bool) -> Plan:
    tree = program.pooled.rewritten(simplified)
    rules = Rules(program, tree, bounded)
    rules.settle()
    names = {slot.name: j for j, slot in enumerate(program.slots) if j not in program.linear}
    moves = dict.fromkeys(frozenset(map(names.__getitem__, move)) for move in moves_of(tree, {*names}))
    shaped = {j for j in program.linear if program.couplings[j]}
    heights = [{j for j in shaped if program.couplings[j] & move} for move in moves]
    kinks = {name for node in tree.walk() if is_corner(node) for name in node.parameters()}
    chance, width = rules.chance, len(program.inputs) + 1

    def masks(sets: Iterable[Set[int]]) -> Mask:
        return np.array([np.isin(program.slot_of, [*each]) for each in sets], bool).reshape(-1, program.size)

    return Plan(
        Listing.of([rules.drawn[name] for name in names]),
        np.array([kind for kind, _ in chance.columns]),
        np.array([k % width * chance.rows + k // width if kind == ROW else k for kind, k in chance.columns]),
        chance.uniforms,
        chance.rows,
        list(names.values()),
        tuple(rules.waves),
        masks(moves),
        masks(own if own != shaped else set() for own in heights),
        len(rules.peaks & {*names}),
        len(kinks & {*names}),
        any(map(mixes_waves, terms_of(tree))),
    )
