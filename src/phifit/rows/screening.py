"""Finding a block's missing and infinite values, and taking its fingerprint."""

import numpy as np

from phifit.arrays import Mask
from phifit.compiled import tiles
from phifit.errors import DataError
from phifit.rows.block import Block

_PRIME = (1 << 61) - 1


def fingerprint(block: Block) -> int | None:
    """A number that changes when the block does; None if it has a missing or infinite value."""
    design, panels, sparse = block.design, block.panels, block.sparse
    if not design.linear:
        # An equation's columns change with its parameters, so its rows are known by what they are made of.
        read = [name for name, column in design.types.items() if column.kind != "label"]
        columns = [block.chunk.columns[name] for name in (*read, *design.response_types)]
        held = [column if column.flags.aligned else column.copy() for column in columns]
        panels = np.array([tiles.panel(column, at) for at, column in enumerate(held)], np.int64)
    digest = tiles.screen(panels, block.size)
    if digest < 0 or (block.missing is not None and block.missing.any()):
        return None
    for values in block.weights, block.counts, sparse.values if sparse and design.linear else None:
        if values is not None:
            more = tiles.screen(np.array([tiles.panel(values)]), values.size)
            if more < 0:
                return None
            digest = (digest * 1_000_003 + more) % _PRIME
    if sparse is None:
        return digest
    # Column numbers are too small for any eight bytes of them to spell an infinity.
    raw = sparse.columns.view(np.uint8)
    words = raw[: raw.size & -8].view(np.float64)
    return digest + tiles.screen(np.array([tiles.panel(words)]), words.size) + int(sparse.columns[-1:].sum())


def incomplete_rows(block: Block) -> Mask:
    """The rows with a missing value. An infinite one is an error."""
    missing = np.zeros(block.size, bool) if block.missing is None else block.missing.copy()
    for at, values in block.pieces:
        matrix = values[:, None] if values.ndim == 1 else values
        flat = np.flatnonzero(~np.isfinite(matrix))
        rows, columns = np.divmod(flat, matrix.shape[1])
        _refuse_infinite(block, matrix[rows, columns], rows, at + columns)
        missing[rows] = True
    if block.sparse is not None:
        starts, columns, values = block.sparse
        bad = np.flatnonzero(~np.isfinite(values))
        rows = np.searchsorted(starts, bad, side="right") - 1
        _refuse_infinite(block, values[bad], rows, columns[bad])
        missing[rows] = True
    return missing


def _refuse_infinite(block: Block, values: np.ndarray, rows: np.ndarray, positions: np.ndarray) -> None:
    infinite = np.flatnonzero(np.isinf(values))
    if infinite.size:
        first, design = infinite[0], block.design
        name = design.names[positions[first]] if positions[first] < block.width else design.response_name
        raise DataError(
            "infinite_value",
            f'"{name}" is infinite ({values[first]}) at {block.chunk.place(int(rows[first]))}. '
            "Correct the value, or make it missing to leave the row out.",
            column=name,
        )
