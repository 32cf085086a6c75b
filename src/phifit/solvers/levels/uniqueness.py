"""What the rows that hold a convex fit in place leave open: single effects, or the coefficients too."""

import numpy as np

from phifit.absorbed.panel import Panel
from phifit.arrays import Mask
from phifit.notes import Note

#: A direction is flat if the holding rows have less than this share of its sum of squares.
_FLAT = 1e-11

_OPEN_COEFFICIENTS = Note(
    "not_unique", "The optimum is not unique: other coefficients reach exactly the same objective."
)
_OPEN_EFFECTS = Note(
    "not_unique",
    "The coefficients are unique, but some effects are not, like the median of an even number of rows. "
    "Each is taken in the middle of its range.",
)


def uniqueness_notes(panel: Panel, holding: Mask) -> tuple[Note, ...]:
    """None, if the `holding` rows determine the fit: those on a kink, or where the loss is curved."""
    weights, matrix = holding.astype(float), panel.sample.matrix
    # Each column is measured on these rows alone, lest a wild value elsewhere make it seem flat.
    squares = np.zeros(panel.width) if matrix.sparse is None else weights @ matrix.sparse
    squares[matrix.at] = np.einsum("ji,ji,i->j", matrix.dense, matrix.dense, weights)
    norms = np.sqrt(np.where(squares > 0, squares, 1.0))
    values, vectors = np.linalg.eigh(panel.gram(weights) / norms / norms[:, None])
    flat = vectors[:, values < _FLAT]
    if np.square(flat[: panel.slopes]).sum() > _FLAT**0.5:
        return (_OPEN_COEFFICIENTS,)
    return (_OPEN_EFFECTS,) if flat.size or not panel.sums(weights).all() else ()
