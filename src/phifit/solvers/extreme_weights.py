"""Refusing weights of which a few are so large that their rounding drowns the other rows."""

import numpy as np

from phifit.arrays import Floats
from phifit.data.order_statistics import weighted_quantiles
from phifit.errors import SolverError
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: The ratio of weights that leaves about seven digits: on a Gram matrix in float64, and on its root.
ON_GRAM, ON_ROOT = 1e8, 1e18


def check_weights(rows: Rows, limit: float, factor: GramFactorisation | None = None) -> None:
    """Refuse a weight over `limit` times the median, unless the `factor` shows that it does no harm."""
    if rows.weighting.weights is None or (
        factor is not None and factor.kept.all() and factor.condition() <= limit
    ):
        return
    median, largest = weighted_quantiles(rows, _weights, [0.5, 1.0])
    if largest > limit * median:
        raise SolverError(
            "extreme_weights",
            f"The largest weight is {largest / median:.0e} times the median, so its rounding would drown the "
            f"other rows. Keep the ratio below {limit:.0e}; to pass through a point, use a constraint.",
        )


def _weights(block: Block) -> tuple[Floats, None]:
    return np.ones(block.size) if block.weights is None else block.weights, None
