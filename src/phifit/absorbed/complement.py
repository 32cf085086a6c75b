"""The Schur complement S by blocks, and an approximate inverse of each category's own, a graph's Laplacian.

Conjugate gradients are slow on long, thin graphs, whose factors are sparse; and quick on well-knit ones,
whose factors fill in. So the thin parts are factorised, and of the rest its diagonal and a spanning tree.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import Any, NamedTuple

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

#: A category with no more levels than this has dense blocks, if they are not much larger than the cells.
FEW_LEVELS, DENSE_CELLS = 64, 4


class Complement(NamedTuple):
    """`blocks` holds those of S on and above its diagonal, unless they are too dear to form.

    `inverses` are of its diagonal at first, which is enough for a well-knit graph. `final` says that
    no better ones can be had.
    """

    spans: list[slice]
    blocks: dict[tuple[int, int], Any] | None
    inverses: list[Callable[[Floats], Floats]]
    final: bool = False

    @classmethod
    def of(
        cls, crossed: Callable[..., Any], sizes: Sequence[int], totals: Floats, cells: int
    ) -> "Complement":
        """`crossed(j, k, dense)` gives a block of Dᵀ·W·D, in which the largest category is number 0."""
        from scipy.sparse import diags_array

        spans = [slice(*ends) for ends in pairwise(accumulate(sizes[1:], initial=0))]
        first, others = totals[: sizes[0]], [totals[sizes[0] :][span] for span in spans]
        dense = [
            size <= FEW_LEVELS and size * sizes[0] <= min(DENSE_CELLS * cells, 2**31) for size in sizes[1:]
        ]
        roots = np.divide(1.0, np.sqrt(first), out=np.zeros_like(first), where=first > 0)
        links = [scale_rows(crossed(0, k + 1, whole), roots) for k, whole in enumerate(dense)]
        degrees = sum(np.diff(one.indptr) for one, whole in zip(links, dense, strict=True) if not whole)
        if np.square(degrees, dtype=float).sum() > FORMING_WORK * cells:
            diagonals = (own - (one * one).sum(axis=0) for own, one in zip(others, links, strict=True))
            return cls(spans, None, list(map(_by_diagonal, diagonals, others)), final=True)
        blocks = {}
        for j, k in combinations_with_replacement(range(len(spans)), 2):
            whole = diags_array(others[j]) if j == k else crossed(j + 1, k + 1, dense[j] or dense[k])
            blocks[j, k] = whole - links[j].T @ links[k]
        return cls(
            spans, blocks, [_by_diagonal(blocks[k, k].diagonal(), own) for k, own in enumerate(others)]
        )

    def factorised(self, totals: Floats, cells: int) -> "Complement":
        """With the blocks' factors as `inverses`. `totals` are those of the further categories."""
        if self.blocks is None:
            return self
        work, spans = FACTORISING_WORK * max(cells, FEW_CELLS), enumerate(self.spans)
        inverses = [_by_factor(self.blocks[k, k], totals[at], work) for k, at in spans]
        return self._replace(inverses=inverses, final=True)

    def times(self, effects: Floats) -> Floats:
        """S·effects."""
        out = np.zeros_like(effects)
        for (j, k), block in (self.blocks or {}).items():
            out[self.spans[j]] += block @ effects[self.spans[k]]
            if j != k:
                out[self.spans[k]] += block.T @ effects[self.spans[j]]
        return out

    def inverse(self, sums: Floats) -> Floats:
        return np.vstack([solve(sums[span]) for span, solve in zip(self.spans, self.inverses, strict=True)])


def scale_rows(matrix: Any, factors: Floats) -> Any:
    """Multiply each row of a dense or compressed matrix by its factor, in place."""
    if isinstance(matrix, np.ndarray):
        matrix *= factors[:, None]
    else:
        matrix.data *= factors.repeat(np.diff(matrix.indptr))
    return matrix


def _by_diagonal(diagonal: Floats, totals: Floats) -> Callable[[Floats], Floats]:
    usable = np.where(diagonal > LIFT**0.5 * totals, diagonal, np.where(totals > 0, totals, 1.0))
    return partial(np.einsum, "i,ij->ij", 1 / usable)


def _by_factor(block: Any, totals: Floats, work: float) -> Callable[[Floats], Floats]:
    from scipy.sparse import csr_array, diags_array
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    block, lifts = csr_array(block), np.where(totals > 0, LIFT * totals, 1.0)
    # Each connected part is tied down at one level, so that its constant does not magnify rounding.
    tied = np.unique(connected_components(block, directed=False)[1], return_index=True)[1]
    lifts[tied] += totals[tied]
    block = _affordable((block + diags_array(lifts)).tocsr(), work)
    factor = splu(block.tocsc(), "MMD_AT_PLUS_A", 0.0, 1, 1, {"SymmetricMode": True})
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
