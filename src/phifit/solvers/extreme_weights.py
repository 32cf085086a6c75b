"""Refusing weights of which a few are so large that their rounding drowns the other rows."""

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.compensated import add_pairs
from phifit.data.order_statistics import weighted_quantiles
from phifit.errors import SolverError
from phifit.linalg.factorisation import GramFactorisation, ranked_factor
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: The ratio of weights that leaves about seven digits: on a Gram matrix in float64, and on its root.
ON_GRAM, ON_ROOT = 1e8, 1e18
#: The condition number up to which a Gram matrix in double-double leaves as many.
_EXACT_CONDITION = 1e24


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


def check_resolved(rows: Rows, factor: GramFactorisation | None) -> None:
    """Refuse a fit in which weights or counts, and not the columns, make a column redundant or nearly so.

    Positive weights cannot change the rank. But rounding is weighted too, so that of the heavy rows can
    exceed all that the light ones show.
    """
    if factor is None or not factor.gram.size or rows.weighting[:2] == (None, None):
        return
    if (inflation := factor.inflation()) <= _EXACT_CONDITION and not factor.null.size:
        return
    if (ratio := weight_ratio(rows)) <= ON_GRAM:
        return
    even = ranked_factor(rows.sweep(_even_gram, add_pairs), rows.basis)
    lost = bool(factor.null.size) and even.rank > factor.rank
    if lost or inflation > max(_EXACT_CONDITION, ON_GRAM * even.inflation()):
        raise SolverError(
            "extreme_weights",
            f"The largest {'count' if rows.weighting.weights is None else 'weight'} is {ratio:.0e} times the "
            "least, and the rounding of the heavy rows drowns the light ones, which the fit needs. Keep the "
            f"ratio below {ON_GRAM:.0e}; to pass through a point, use a constraint.",
        )


def weight_ratio(rows: Rows) -> float:
    """The largest product of a weight and a count over the least. It costs a sweep, if there are any."""
    if rows.weighting[:2] == (None, None):
        return 1.0
    largest, least = rows.sweep(_extremes, _further).tolist()
    return float(largest / max(-least, np.finfo(float).tiny.item()))


def _extremes(block: Block) -> Floats:
    weights = np.ones(block.size) if block.total_weight is None else block.total_weight
    return np.array([weights.max(initial=0.0), -weights.min(initial=np.inf)])


def _further(left: Floats, right: Floats) -> Floats:
    return np.maximum(left, right)


def _even_gram(block: Block) -> Floats:
    return block.reweighted(None, None).exact_gram()


def _weights(block: Block) -> tuple[Floats, None]:
    return np.ones(block.size) if block.weights is None else block.weights, None
