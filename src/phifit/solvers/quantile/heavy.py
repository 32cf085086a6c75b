"""Rows so heavy that the others are lost in their rounding.

A fit that passes through a row stays optimal as that row's weight grows. So such rows are made just heavy
enough to hold the fit, and the result stands if they do hold it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.quantile.reduced import TIE
from phifit.solvers.quantile.search import Search
from phifit.solvers.quantile.working_set import WorkingSet

#: A row holds the fit if it has this many times the mass that all rows would have at a typical weight.
HOLDING = 100.0


class Lightened(NamedTuple):
    """The rows with their mass capped, and those among them that were heavier."""

    rows: Rows
    heavy: WorkingSet
    search: Search

    @classmethod
    def of(cls, search: Search) -> "Lightened | None":
        """None if no row is that heavy."""
        if search.total_weight == search.size:
            return None
        cap = HOLDING * search.size * typical_size(search.pilot.total_weight)
        # More rows than columns are not all on the fit, unless by design.
        if not 0 < np.count_nonzero(search.pilot.total_weight > HOLDING * cap) <= search.rows.width:
            return None
        heavy = WorkingSet.joined(search.rows.sweep(partial(_heavier, cap)))
        return cls(search.rows.mapped(partial(_capped, cap)), heavy, search)

    def holds(self, coef: Floats) -> bool:
        """Whether the fit passes through every heavy row."""
        phi, y = self.heavy.phi, self.heavy.y
        widths = self.search.jitter.widths(y) + phi.rounding(coef)
        return bool((np.abs(y - phi.times(coef)) <= TIE * widths).all())


def _heavier(cap: float, block: Block) -> list[WorkingSet]:
    assert block.total_weight is not None
    return [WorkingSet.of(block, np.flatnonzero(block.total_weight > cap))]


def _capped(cap: float, block: Block) -> Block:
    assert block.total_weight is not None
    return block.reweighted(np.minimum(block.total_weight, cap), None)
