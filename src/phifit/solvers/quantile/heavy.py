"""Rows whose weights are so large that the others are lost in their rounding.

A fit that interpolates a row stays optimal as that row's weight grows. So such weights are capped, and the
result stands if it interpolates those rows. If it does not, all rows are solved at once: a sweep's score sums
heavy and light rows together, and its rounding would hide the light ones.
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
from phifit.rows.typical import ENOUGH, typical_size
from phifit.solvers.extreme_weights import check_weights
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.reduced import TIE, CertifiedFit
from phifit.solvers.quantile.search import MOST_CELLS, QuantileSearch

F = TypeVar("F", Estimate, CertifiedFit)

#: The cap, as a multiple of the total that all rows would have at a typical weight.
CAP = 100.0
#: The ratio of weights at which a sweep's score still resolves a light row to about a thousandth.
SWEPT_RATIO = 1e12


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
    # The pilot favours heavy rows, and may hold so few others that it does not represent them.
    fair = (1 / search.probabilities).sum() > size / 4
    usual = search.pilot if fair else rows.sample(ENOUGH / size, seed, "typical weight")
    cap = CAP * size * typical_size(usual.total_weight)
    if not (count := np.count_nonzero(search.pilot.total_weight > CAP * cap)):
        return solve(search)
    # More rows than columns are not all on the fit, unless by design.
    if count <= rows.width:
        heavy, capped = rows.gather(partial(_heavier, cap), sparse=True), rows.mapped(partial(_capped, cap))
        fits = solve(QuantileSearch(capped, factorise(capped), seed, whole))
        coefs = np.transpose([fit.coef for fit in fits])
        widths = search.perturbation.widths(heavy.y)[:, None] + heavy.matrix.rounding(coefs)
        if (np.abs(heavy.y[:, None] - heavy.matrix.times(coefs)) <= TIE * widths).all():
            return fits
    if not search.whole and (rows.source.resident or size * rows.width <= MOST_CELLS):
        search = QuantileSearch(rows, factor, seed, whole=True)
    elif not search.whole:
        check_weights(rows, SWEPT_RATIO)
    return solve(search)


def _heavier(cap: float, block: Block) -> Ints:
    assert block.total_weight is not None
    return np.flatnonzero(block.total_weight > cap)


def _capped(cap: float, block: Block) -> Block:
    assert block.total_weight is not None
    return block.reweighted(np.minimum(block.total_weight, cap), None)
