"""Choosing the shift and scale of the working basis from a few rows."""

from bisect import bisect
from math import frexp

import numpy as np

from phifit.arrays import Floats
from phifit.errors import DataError
from phifit.rows.block import Block
from phifit.rows.typical import WILD, scattered
from phifit.rows.working_basis import WorkingBasis

#: Rows whose median is the shift: enough that outliers in half of the data rarely decide it.
CENTRING_ROWS = 31
#: y is not scaled, so its squares and their low parts must stay within float64.
RESPONSE_RANGE = 1e-130, 1e130
#: A column whose size is this many times its spread keeps fewer than five digits of that spread.
CRAMPED = 1e11
#: The share of all weight from which one row decides the shift.
DOMINANT = 0.999


def spread_rows(block: Block) -> Floats:
    """A few rows from all through the block's dense columns.

    A row that far outweighs all the others is made their majority. Every fit passes close to it, so only a
    shift by that row keeps its weight from magnifying the rounding of the rest.
    """
    index = scattered(block.size, 2 * CENTRING_ROWS)
    if block.weights is not None and block.size > 1:
        heaviest = block.weights.argmax()
        if block.weights[heaviest] > DOMINANT * block.weights.sum():
            index = np.r_[index, np.full(index.size + 1, heaviest)]
    return block.dense_rows(index)


def thinned(left: Floats, right: Floats) -> Floats:
    """Merge spread rows, keeping their number bounded."""
    both = np.concatenate([left, right])
    return both[::2] if len(both) > 64 * CENTRING_ROWS else both


def set_centre(basis: WorkingBasis, spread: Floats) -> None:
    """Shift by medians, which outliers cannot drag away and which, being data values, subtract cleanly."""
    width, centre = basis.width, basis.centre
    spread.sort(axis=0)
    first, shifts = int(basis.design.intercept), [0.0] * spread.shape[1]
    if first:
        shifts[1:width] = spread[len(spread) // 2, 1:width].tolist()
        shifts[width:] = map(_response_shift, spread.T[width:].tolist())
    ends = zip(spread[0].tolist(), shifts, spread[-1].tolist(), strict=True)
    reach = [max(high - middle, middle - low) for low, middle, high in ends]
    centre[0], centre[1, first:width] = shifts, [2.0 ** -max(frexp(x)[1], -1000) for x in reach[first:width]]
    # An equation's y column holds its residuals, which may well vanish.
    for size in reach[width:] if basis.design.linear else ():
        if size and not RESPONSE_RANGE[0] < size < RESPONSE_RANGE[1]:
            raise DataError(
                "out_of_range",
                f'"{basis.design.response_name}" varies by about {size:.0e}, and its squares would not fit '
                "in a float64. Express it in other units.",
                column=basis.design.response_name,
            )


def _response_shift(ordered: list[float]) -> float:
    """The median; or that of the values which it would round away, since a quantile may lie among them."""
    middle = ordered[len(ordered) // 2]
    faint = ordered[bisect(ordered, -abs(middle) / WILD) : bisect(ordered, abs(middle) / WILD)]
    return faint[len(faint) // 2] if any(faint) else middle


def cramped_columns(basis: WorkingBasis) -> list[str]:
    """The columns that vary only in the last few digits of a float64, as microseconds since 1970 do."""
    pairs = zip(basis.design.names, *basis.centre.tolist(), strict=False)
    # A scale of one is also what a column that seemed constant gets.
    return [name for name, shift, scale in pairs if abs(shift * scale) > CRAMPED and scale != 1]
