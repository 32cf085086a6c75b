"""An approximate inverse of one category's block of the Schur complement, which is a graph's Laplacian.

Conjugate gradients are slow on long, thin graphs, whose factors are sparse; and quick on well-knit ones, whose
factors fill in. So the thin parts are factorised, and of the rest only the diagonal and a spanning tree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats

#: The work, for each cell, that forming the block may take, and that factorising all of it may.
FORMING_WORK, FACTORISING_WORK = 200, 5000
#: Less data than this many cells is allowed as much.
FEW_CELLS = 1 << 20
#: An edge lies in a thin part if its ends are this near in the order that makes the matrix narrow.
THIN = 30
#: This share of each level's weight keeps the block definite through its rounding.
LIFT = 1e-13

Preconditioner = Callable[[Floats], Floats]


def preconditioner(links: Any, inverses: Floats, totals: Floats, cells: int) -> Preconditioner:
    """For diag(totals) − linksᵀ·diag(inverses)·links."""
    from scipy.sparse import diags_array
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    shares, lifted = links.multiply(inverses[:, None]).tocsr(), np.where(totals > 0, totals * (1 + LIFT), 1.0)
    if np.square(np.diff(links.indptr), dtype=float).sum() > FORMING_WORK * cells:
        diagonal = totals - links.multiply(shares).sum(axis=0)
        return partial(np.multiply, 1 / np.where(diagonal > LIFT**0.5 * totals, diagonal, lifted)[:, None])
    shared = (links.T @ shares).tocsr()
    # Each connected part is tied down at one level, so that its constant does not magnify rounding.
    lifted[np.unique(connected_components(shared, directed=False)[1], return_index=True)[1]] *= 2
    block = _affordable((diags_array(lifted) - shared).tocsr(), FACTORISING_WORK * max(cells, FEW_CELLS))
    factor = splu(block.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    return partial(factor.solve)


def _affordable(block: Any, work: float) -> Any:
    """The block, or its thin parts if a factor in reverse Cuthill-McKee order would take more than `work`."""
    from scipy.sparse import coo_array, triu
    from scipy.sparse.csgraph import minimum_spanning_tree, reverse_cuthill_mckee

    place = np.argsort(reverse_cuthill_mckee(block, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[block.indices], block.indptr[:-1])
    if np.square(widths, dtype=float).sum() <= work:
        return block
    entries, tree = block.tocoo(), minimum_spanning_tree(triu(block, 1))  # The heaviest edges are the least.
    near = np.abs(place[entries.row] - place[entries.col]) <= THIN
    kept = (
        coo_array((np.ones(near.sum()), (entries.row[near], entries.col[near])), block.shape) - tree - tree.T
    )
    return block.multiply(kept > 0)
