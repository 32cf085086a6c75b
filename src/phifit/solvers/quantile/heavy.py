"""Rows whose weights are so large that the others are lost in their rounding.

A fit that interpolates a row stays optimal as that row's weight grows. So such weights are capped, and the
result stands if it interpolates those rows.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from phifit.arrays import Ints
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.estimate import Estimate
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.reduced import TIE, CertifiedFit
from phifit.solvers.quantile.search import QuantileSearch

F = TypeVar("F", Estimate, CertifiedFit)

#: The cap, as a multiple of the total that all rows would have at a typical weight.
CAP = 100.0


def with_weights_capped(
    solve: Callable[[QuantileSearch], list[F]],
    rows: Rows,
    factor: GramFactorisation,
    seed: int,
    whole: bool = False,
) -> list[F]:
    """The fits that `solve` finds on the rows."""
    search, size = QuantileSearch(rows, factor, seed, whole), rows.totals.size
    if search.total_weight == size:
        return solve(search)
    cap = CAP * size * typical_size(search.pilot.total_weight)
    # More rows than columns are not all on the fit, unless by design.
    if 0 < np.count_nonzero(search.pilot.total_weight > CAP * cap) <= rows.width:
        heavy, capped = rows.gather(partial(_heavier, cap), sparse=True), rows.mapped(partial(_capped, cap))
        fits = solve(QuantileSearch(capped, factorise(capped), seed, whole))
        coefs = np.transpose([fit.coef for fit in fits])
        widths = search.perturbation.widths(heavy.y)[:, None] + heavy.matrix.rounding(coefs)
        if (np.abs(heavy.y[:, None] - heavy.matrix.times(coefs)) <= TIE * widths).all():
            return fits
    return solve(search)


def _heavier(cap: float, block: Block) -> Ints:
    assert block.total_weight is not None
    return np.flatnonzero(block.total_weight > cap)


def _capped(cap: float, block: Block) -> Block:
    assert block.total_weight is not None
    return block.reweighted(np.minimum(block.total_weight, cap), None)
