"""Charging columns with the rounding that their values show, where that is coarser than their type's.

Float32's is a hundred million times float64's, and would pass for variation. The rows are
looked at only where that could decide whether a column is redundant.
"""

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask, dense
from phifit.design.base import input_rounding
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.shared_rounding import shares_rounding
from phifit.rows.typical import scattered

#: How many times coarser than float64's the rounding is that a float32 input is charged with.
COARSENESS = input_rounding(2.0**-23) / EPS
#: Columns up to which grids are looked for, since that starts with a singular value decomposition.
_MOST_COLUMNS = 256
#: The roundings within which a combination vanishes, and the least share of a column that takes part in it.
_ROUNDINGS, _PART = 10.0, 1e-4
#: The rows that show a column to be a product, and the error allowed: far below float32's, after any shift.
_PRODUCT_ROWS, _PRODUCT_ERROR = 64, 1e-11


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
    # The values of each input that has no rounding of its own type, and the inputs of each column.
    values: dict[str, Floats]
    if design.stacked:
        matrix = dense(columns["X"])
        values = {str(k): column for k, column in enumerate(matrix.reshape(len(matrix), -1).T)}
        sources = [frozenset[str]()] * design.intercept + [frozenset([name]) for name in values]
    else:
        sources = list(design.sources)
        wide = (x for x in set().union(*sources) if types[x].kind == "number" and types[x].precision == EPS)
        values = {name: columns[name] for name in wide}
    epsilons = {name: epsilon_of(column) for name, column in values.items()}
    if unexplained := {name: values[name] for name in values if not epsilons[name]}:
        epsilons |= _on_grids(rows.preview(), sources, unexplained)
    found = [max((epsilons.get(name, 0.0) for name in inputs), default=0.0) for inputs in sources]
    coarseness = np.where(uncharged, [input_rounding(x) / EPS for x in found], 1.0)
    if not design.stacked and coarseness.max() > 1:
        coarseness[shares_rounding(rows.preview(), design.precision * coarseness)] = 1.0
    basis.coarseness = coarseness
    return bool(coarseness.max() > 1)


def _on_grids(block: Block, sources: list[frozenset[str]], values: dict[str, Floats]) -> dict[str, float]:
    """The relative spacing of inputs that lie on float32's grid, and are collinear among such inputs.

    The grid alone proves little: some power of evenly spaced values has one as fine, and is exact.
    """
    from phifit.rows.float32 import grid_epsilon

    if block.width > _MOST_COLUMNS:
        return {}
    phi = block.full_rows(np.arange(0, block.size, block.size // (8 * _MOST_COLUMNS) + 1))[:, : block.width]
    phi = phi / block.centre[1, : block.width] + block.centre[0, : block.width]

    def collinear(at: Ints) -> set[str]:
        return {name for k in at[_nearly_collinear(phi[:, at])] for name in sources[k]} & values.keys()

    epsilons = {name: grid_epsilon(values[name]) for name in collinear(np.arange(block.width))}
    some = {name: values[name][scattered(values[name].size, _PRODUCT_ROWS)] for name in sorted(epsilons)}
    for name in filter(epsilons.get, some):
        others = {other: some[other] for other in some if other != name}
        exact = np.array([epsilons[other] == 0 for other in others])
        if exact.any() and _is_product(some[name], np.array(list(others.values())), exact):
            epsilons[name] = 0.0
    if not any(epsilons.values()):
        return {}
    gridded = [all(epsilons.get(name, 0.0) is not None for name in inputs) for inputs in sources]
    return {name: epsilons.get(name) or 0.0 for name in collinear(np.flatnonzero(gridded))}


def _is_product(values: Floats, others: Floats, exact: Mask) -> bool:
    """Whether the values are an `exact` row of `others` times another, whatever the units and origins."""
    complete = np.isfinite(others).all(axis=0) & np.isfinite(values)
    values, others = values[complete], others[:, complete]
    # The product has four coefficients, which would fit hardly more values than that by accident.
    if np.unique(values).size < 6:
        return False
    others = others - others.mean(axis=1, keepdims=True)
    others /= np.abs(others).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    for first in others[exact]:
        terms = np.stack(np.broadcast_arrays(1.0, first, others, first * others), axis=-1)
        axes = np.linalg.qr(terms)[0]
        fitted = np.einsum("kij,kj->ki", axes, values @ axes)
        if np.abs(fitted - values).max(axis=1).min() < _PRODUCT_ERROR * np.abs(values).max():
            return True
    return False


def _nearly_collinear(phi: Floats) -> Mask:
    """The columns of the combinations that vanish to float32's rounding, but not to float64's."""
    scaled = phi / np.abs(phi).max(axis=0, initial=np.finfo(float).tiny)
    _, sizes, directions = np.linalg.svd(scaled, full_matrices=False)
    roundings = sizes / (EPS * np.sqrt(phi.size))
    near = (roundings > _ROUNDINGS) & (roundings < _ROUNDINGS * COARSENESS)
    return (np.abs(directions[near]) > _PART).any(axis=0)
