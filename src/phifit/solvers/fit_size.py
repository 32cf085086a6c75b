"""The size of a fit's terms, which its rounding and its tolerances go with."""

from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import ENOUGH, scattered, typical_size

#: A fitted value this many times a typical one leaves that six digits, in sums over all rows.
DROWNING = 1e10


def typical_terms(coef: Floats, block: Block) -> float:
    """|y| + Σ|φ·coef| in a typical row of the block."""
    return typical_size(np.abs(block.full_rows(scattered(block.size, ENOUGH))) @ np.append(np.abs(coef), 1.0))


def check_fit_size(rows: Rows, coef: Floats) -> None:
    """Refuse a fit that follows a few wild values of y. Wild rows that it leaves aside do no harm."""
    sizes = rows.sweep(partial(_typical_and_followed, coef))
    typical, followed = np.max(sizes, axis=0)
    if followed > DROWNING * typical > 0:
        raise SolverError(
            "wild_value",
            f"The fit follows values {followed / typical:.0e} times the typical ones, whose rounding drowns "
            "the other rows. If they are fill values, make them missing.",
        )


def _typical_and_followed(coef: Floats, block: Block) -> list[tuple[float, float]]:
    y = np.abs(block.residuals(np.zeros(block.width)))
    followed = np.minimum(y, np.abs(block.fitted(coef))).max(initial=0.0)
    return [(max(typical_terms(coef, block), typical_size(y)), followed)]
