"""Recognising float32 values that were stored as float64, or written out as text.

Their rounding is a hundred million times that of their type, and would pass for variation. The rows are
looked at only where that could decide whether a column is redundant.
"""

from decimal import Decimal
from itertools import islice

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.design.base import input_rounding
from phifit.formula.centres import NODES_DEGREE
from phifit.formula.design import FormulaDesign
from phifit.formula.products import width_of
from phifit.rows.rows import Rows

_SINGLE = np.finfo(np.float32)
#: How many times coarser than float64's the rounding is that a float32 input is charged with.
COARSENESS = input_rounding(float(_SINGLE.eps)) / EPS
#: Distinct values that are looked at, and the chance below which their agreement is no accident.
_VALUES, _ACCIDENT = 64, 1e-6
#: A float32 that is exact in so few digits, or ends in so many zero bits, may well be meant as it stands.
_SHORT_DIGITS, _SPARE_BITS = 9, 4


def coarsen(rows: Rows, closeness: float) -> bool:
    """Charge the basis with float32's rounding where its inputs show it. Whether that changed anything.

    `closeness` is the factor's: how near the rounding that was charged comes to explaining a column.
    """
    basis = rows.basis
    if closeness * COARSENESS < 1 or basis.coarseness is not None:
        return False
    design, types, columns = basis.design, rows.source.types, rows.source.preview().columns
    if isinstance(design, FormulaDesign):
        wide = [
            name for name in design.inputs if types[name].kind == "number" and types[name].precision == EPS
        ]
        narrow = {name for name in wide if was_float32(columns[name])}
        rounded = [
            len(monomial) < NODES_DEGREE
            and any(narrow.intersection(design.variables[x.variable].columns()) for x in monomial)
            for monomial, _ in design.products
        ]
        coarse = np.repeat(rounded, [width_of(product, design.families) for product in design.products])
    else:
        matrix = columns["X"] if isinstance(columns["X"], np.ndarray) else columns["X"].toarray()
        coarse = np.array([was_float32(column) for column in matrix.reshape(len(matrix), -1).T])
    # What came as float32 has been charged already.
    coarse = np.r_[[False] * design.intercept, coarse].astype(bool) & (design.precision < EPS * COARSENESS)
    basis.coarseness = np.where(coarse, COARSENESS, 1.0)
    return bool(coarse.any())


def was_float32(values: Floats) -> bool:
    """Whether each value is a float32 to all the digits that it has, and that is no accident.

    Whole numbers, binary fractions and decimals of up to seven digits always are, and so say nothing.

    >>> was_float32(np.float32([8.1, -1.2, 1.3]).astype(float)), was_float32(np.array([8.1, 0.25, 86400]))
    (True, False)
    """
    chance = 1.0
    for value in islice(dict.fromkeys(values.tolist()), _VALUES):
        if not abs(value) < float(_SINGLE.max) or value.is_integer():
            continue
        single, (_, digits, exponent) = np.float32(value), Decimal(repr(value)).as_tuple()
        step, error = 10.0 ** int(exponent), abs(value - float(single))
        # Not every reader of text rounds to the nearest float64.
        if error > step / 2 + 4 * EPS * abs(value):
            return False
        if error or (len(digits) > _SHORT_DIGITS and single.view(np.uint32) % 2**_SPARE_BITS):
            chance *= min(1.0, step / float(np.spacing(abs(single))))
    return chance < _ACCIDENT
