"""Charging columns with the rounding that their values show, where that is coarser than their type's.

Float32's is a hundred million times float64's, and would pass for variation. The rows are
looked at only where that could decide whether a column is redundant.
"""

import numpy as np

from phifit.arrays import EPS
from phifit.design.base import input_rounding
from phifit.rows.rows import Rows
from phifit.rows.shared_rounding import shares_rounding

#: How many times coarser than float64's the rounding is that a float32 input is charged with.
COARSENESS = input_rounding(2.0**-23) / EPS


def coarsen(rows: Rows, closeness: float) -> bool:
    """Charge the basis with float32's rounding where its inputs show it. Whether that changed anything.

    `closeness` is the factor's: how near the rounding that was charged comes to explaining a column.
    """
    basis = rows.basis
    if closeness * COARSENESS < 1 or basis.coarseness is not None:
        return False
    # What came as float32 has been charged already.
    uncharged = np.broadcast_to(basis.design.precision, basis.width) < EPS * COARSENESS
    if not uncharged[int(basis.design.intercept) :].any():
        return False
    from phifit.rows.float32 import epsilon_of

    design, types, columns = basis.design, rows.source.types, rows.source.preview().columns
    if design.stacked:
        matrix = columns["X"] if isinstance(columns["X"], np.ndarray) else columns["X"].toarray()
        found = [0.0] * design.intercept + [
            epsilon_of(column) for column in matrix.reshape(len(matrix), -1).T
        ]
    else:
        wide = (
            x for x in set().union(*design.sources) if types[x].kind == "number" and types[x].precision == EPS
        )
        epsilons = {name: epsilon_of(columns[name]) for name in wide}
        found = [max((epsilons.get(name, 0.0) for name in inputs), default=0.0) for inputs in design.sources]
    coarseness = np.where(uncharged, [input_rounding(x) / EPS for x in found], 1.0)
    if not design.stacked and coarseness.max() > 1:
        coarseness[shares_rounding(rows.preview(), design.precision * coarseness)] = 1.0
    basis.coarseness = coarseness
    return bool(coarseness.max() > 1)
