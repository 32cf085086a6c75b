"""Columns that are computed from the same inputs, such as 1/T, log(T) and T.

Rounding an input moves them all along the curve that they trace, so what tells them apart is no rounding,
however small it is.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.design.base import Design, input_rounding
from phifit.rows.block import Block
from phifit.rows.typical import ENOUGH, scattered

#: A combination of such columns is in danger up to this many roundings. Below the first, it vanishes exactly.
_EXACT, _IN_DANGER = 1e-6, 100.0


def spared_rounding(design: Design, preview: Callable[[], Block]) -> Floats | None:
    """The factor that takes a narrow type's rounding off the columns that share it, if there are any."""
    computed = [inputs for inputs in design.sources if inputs]
    if len(set(computed)) == len(computed):
        return None
    epsilons = [max((design.types[x].precision for x in inputs), default=0.0) for inputs in design.sources]
    precision = np.broadcast_to(design.precision, len(epsilons))
    factors = EPS / np.minimum(precision, list(map(input_rounding, epsilons))).clip(EPS)
    shared = shares_rounding(preview(), precision) & (factors < 1)
    return np.where(shared, factors, 1.0) if shared.any() else None


def shares_rounding(block: Block, precision: Floats) -> Mask:
    """The columns that charging this precision to each could make redundant, though they share its cause."""
    groups, shared = defaultdict(list), np.zeros(block.width, bool)
    for column, inputs in enumerate(block.design.sources):
        groups[inputs].append(column)
    phi = block.full_rows(scattered(block.size, ENOUGH))
    for inputs, at in groups.items():
        if not inputs or not 1 < len(at) < len(phi):
            continue
        values = phi[:, at] / block.centre[1, at] + block.centre[0, at]
        roundings = values / np.maximum(np.abs(values).max(axis=0) * precision[at], np.finfo(float).tiny)
        if block.design.intercept:
            roundings -= roundings[0]
        sizes = np.linalg.svd(roundings, compute_uv=False) / np.sqrt(len(phi) * len(at))
        # A few values, each rounded in several ways, would pass for many.
        many = len(np.unique(np.round(roundings / _IN_DANGER), axis=0)) > 2 * len(at)
        shared[at] = many and ((sizes > _EXACT) & (sizes < _IN_DANGER)).any()
    return shared
