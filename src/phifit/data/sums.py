"""Noticing a row of column sums that no caption gives away. Real data can add up too, so the row stays."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from phifit.data.remarks import Remarks
from phifit.data.source import Chunk, ColumnType, Labels

#: A spreadsheet adds up the values, but exports them rounded.
_TOLERANCE = 1e-3
#: Fewer terms often add up by chance, as 1 + 2 = 3.
_FEWEST_TERMS = 3


def remark_sums(chunks: Sequence[Chunk], types: Mapping[str, ColumnType], remarks: Remarks) -> None:
    """Name the first or last row of a file if each of its numbers is the sum of the rest of the column."""
    chunks = [chunk for chunk in chunks if chunk.size]
    numbers = [name for name, column in types.items() if column.kind == "number"]
    for at in (0, -1) if chunks and numbers else ():
        chunk = chunks[at]
        if (
            (lines := chunk.lines()) is not None
            and _is_complete(chunk, at)
            and all(_is_sum(chunk.columns[name][at], name, chunks) for name in numbers)
        ):
            remarks.add(
                "A row that equals the sum of all others is taken as data; if it is a total, delete it",
                [lines[at]],
            )


def _is_complete(chunk: Chunk, at: int) -> bool:
    return all(
        values.codes[at] >= 0 if isinstance(values, Labels) else np.isfinite(values[at])
        for values in chunk.columns.values()
    )


def _is_sum(value: float, name: str, chunks: Sequence[Chunk]) -> bool:
    pieces = [chunk.columns[name] for chunk in chunks]
    with np.errstate(all="ignore"):
        others = sum(map(np.nansum, pieces)) - value
    return bool(
        math.isclose(value, others, rel_tol=_TOLERANCE)
        and sum(np.count_nonzero(np.abs(piece) > 0) for piece in pieces) > _FEWEST_TERMS
    )
