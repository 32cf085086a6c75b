"""The size of a fit's terms, which its rounding and its tolerances go with."""

from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import ENOUGH, scattered, typical_size

#: Terms this many times a typical row's leave it seven digits, in sums over all rows.
DROWNING = 1e9


def typical_terms(coef: Floats, block: Block) -> float:
    """|y| + Σ|φ·coef| in a typical row of the block."""
    return typical_size(np.abs(block.full_rows(scattered(block.size, ENOUGH))) @ np.append(np.abs(coef), 1.0))


def check_fit_size(rows: Rows, coef: Floats, size: float) -> None:
    """Refuse a fit whose terms, of root mean square `size`, are all in a few rows."""
    if size > DROWNING * (typical := rows.sweep(partial(typical_terms, coef), max)) > 0:
        raise SolverError(
            "wild_value",
            f"The fit follows values {size / typical:.0e} times the typical ones, whose rounding drowns the "
            "other rows. If they are fill values, make them missing.",
        )
