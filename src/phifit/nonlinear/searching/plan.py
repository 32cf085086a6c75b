"""What the search takes from an equation's structure, before it sees any rows."""

from dataclasses import dataclass
from functools import lru_cache

from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.graph import Listing
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.searching.pieces import (
    mixes_waves,
    moves_of,
    simplified,
    terms_of,
)
from phifit.nonlinear.searching.rules import KINKS, Rules


@dataclass(frozen=True, eq=False)
class Plan:
    """How to draw an equation's nonlinear slots, and what makes its loss rugged.

    The listing reads the `columns`, each a kind and a number, and for slots the log of the number of rows,
    then each slot's lower and upper bound. `waves` has the input of the wave behind each frequency. `moves`
    are the sets of slots that are worth drawing again while the others stay, and `heights` the linear slots
    of peaks.
    """

    listing: Listing
    columns: tuple[tuple[int, int], ...]
    uniforms: int
    rows: int
    slots: tuple[int, ...]
    waves: tuple[Node, ...]
    moves: tuple[tuple[int, ...], ...]
    heights: tuple[int, ...]
    peaks: int
    kinks: int
    mixed: bool


@lru_cache(maxsize=256)
def plan_of(program: Program, bounded: bool) -> Plan:
    tree = program.pooled.rewritten(simplified)
    rules = Rules(program, tree, bounded)
    slots = tuple(j for j in range(len(program.slots)) if j not in program.linear)
    rules.settle()
    names = {program.slots[j].name: j for j in slots}
    moves = dict.fromkeys(tuple(sorted(map(names.__getitem__, move))) for move in moves_of(tree, {*names}))
    corners = (node for node in tree.walk() if node.function in (*KINKS, "abs") or node.kind == "test")
    kinks = {name for node in corners for name in node.parameters()}
    peaks = {j for name, j in names.items() if name in rules.peaks}
    return Plan(
        Listing.of([rules.drawn[name] for name in names]),
        tuple(rules.chance.columns),
        rules.chance.uniforms,
        rules.chance.rows,
        slots,
        tuple(rules.waves),
        tuple(moves),
        tuple(j for j in program.linear if program.couplings[j] & peaks),
        len(peaks),
        len(kinks & {*names}),
        any(map(mixes_waves, terms_of(tree))),
    )
