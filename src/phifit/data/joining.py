"""Chunks, and stretches of labels, put end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phifit.data.labels import respelt
from phifit.data.source import Chunk, Labels


def joined_chunks(chunks: Sequence[Chunk]) -> Chunk:
    """A copy of all the rows, each with its own position and line."""
    columns = {name: _stacked([chunk.columns[name] for chunk in chunks]) for name in chunks[0].columns}
    positions = np.concatenate([chunk.positions() for chunk in chunks])
    lines = [numbers for chunk in chunks if (numbers := chunk.lines()) is not None]
    return Chunk(positions.size, columns, positions, np.concatenate(lines) if lines else None)


def joined_labels(pieces: Sequence[Labels]) -> Labels:
    """The pieces as one column, with their levels in order of appearance."""
    codes, levels = [], list[str]()
    for piece in pieces:
        codes.append(np.where(piece.codes < 0, -1, piece.codes.astype(np.int32) + len(levels)))
        levels += piece.levels
    return respelt(np.concatenate(codes), levels)


def _stacked(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if isinstance(pieces[0], Labels):
        return joined_labels(pieces)
    from scipy.sparse import vstack

    return vstack(pieces, format="csr")
