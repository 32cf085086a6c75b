"""The range of each numeric input among the rows that were fitted."""

from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.design.base import Design
from phifit.rows.block import Block
from phifit.rows.rows import Rows

Ranges = dict[str, tuple[float, float]]
#: The least and the greatest value of each column, or None for no rows.
_Extremes = tuple[Floats, Floats] | None


def input_ranges(rows: Rows, *, unchanged: bool = False) -> Ranges:
    """The least and the greatest value of each input that is a number or a date, in one sweep.

    If the data is known to be `unchanged` and every row was used, no block need be built.
    """
    design = rows.basis.design
    names = [name for name, column in design.types.items() if column.kind != "label"]
    columns = ["X"] if design.stacked else names
    if not names:
        return {}
    if unchanged and rows.totals.size == rows.source.size:
        found = rows.source.sweep(partial(_extremes, columns), _wider)
    else:
        found = rows.sweep(partial(_of_block, columns), _wider)
    assert found is not None
    least, greatest = found
    return dict(zip(names, zip(least.tolist(), greatest.tolist(), strict=True), strict=True))


def sole_input(design: Design) -> str | None:
    """The design's input, if it has just one and that is not used as a category."""
    return design.inputs[0] if len(design.inputs) == 1 and not design.levels else None


def _of_block(names: list[str], block: Block) -> _Extremes:
    return _extremes(names, block.chunk)


def _extremes(names: list[str], chunk: Chunk) -> _Extremes:
    if chunk.size == 0:
        return None
    columns = [chunk.columns[name] for name in names]
    least, greatest = [each.min(axis=0) for each in columns], [each.max(axis=0) for each in columns]
    return _flat(least), _flat(greatest)


def _flat(parts: list[Any]) -> Floats:
    return (parts[0].toarray() if hasattr(parts[0], "toarray") else np.array(parts)).ravel()


def _wider(left: _Extremes, right: _Extremes) -> _Extremes:
    if left is None or right is None:
        return left or right
    return np.minimum(left[0], right[0]), np.maximum(left[1], right[1])
