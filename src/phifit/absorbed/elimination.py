"""Solving Dᵀ·W·D·a = b for the effects of categories, by eliminating the largest.

That category's block is diagonal, so its effects are means. What is left for the others is the Schur
complement S, a graph's Laplacian if there is one other. Conjugate gradients solve it without forming it,
in a few steps where the levels are well linked. Where they are not, each category's own block of S is
formed, and is factorised as the preconditioner.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from phifit.absorbed.preconditioner import Preconditioner, preconditioner
from phifit.absorbed.sums import NO_WEIGHTS, level_sums
from phifit.arrays import Floats, Ints
from phifit.compiled.jit import kernel
from phifit.data.labels import EXACT_INTEGERS
from phifit.interrupts import checkpoint
from phifit.rows.keys import numbered

#: The size of the gradient, relative to the column, at which to stop: a little above its own rounding.
TOLERANCE = 1e-13
#: Steps before the blocks of S are formed, which costs about as much as these; and steps in all.
PLAIN_STEPS, MOST_STEPS = 16, 20_000
#: The columns that are solved together, so that a level's values share a cache line.
LANES = 4
#: The rows that are turned into a sparse matrix at one time.
_STRETCH = 1 << 20


class Cells(NamedTuple):
    """Combinations of levels as categories × cells, and their weights; None for ones. They may repeat."""

    codes: Ints
    weights: Floats | None

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        codes = np.concatenate([part.codes for part in parts], axis=1)
        if all(part.weights is None for part in parts):
            return cls(codes, None)
        return cls(codes, np.concatenate([np.ones(x.shape[1]) if w is None else w for x, w in parts]))

    def distinct(self, sizes: Sequence[int]) -> "Cells":
        """Each combination once, if they can be numbered."""
        if prod(sizes) > EXACT_INTEGERS:
            return self
        index, keys = numbered(np.ravel_multi_index(tuple(self.codes), sizes, "wrap").astype(float))
        examples = np.empty(keys.values.size, np.intp)
        examples[index] = np.arange(index.size)
        return Cells(self.codes.take(examples, axis=1), np.bincount(index, self.weights).astype(float))


class Elimination:
    """`sizes` counts each category's levels, the largest first, and `totals` is each level's weight.

    Weights may be 0, and a level without any gets the effect 0. One category needs no `cells`.
    """

    def __init__(self, sizes: Sequence[int], totals: Floats, cells: Cells | None) -> None:
        self.sizes, self.totals, self.cells, self.first = tuple(sizes), totals, cells, sizes[0]
        self.spans = tuple(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0)))
        #: The steps of conjugate gradients so far, and what a check on the data found them to leave.
        self.steps, self.gap = 0, 0.0

    def __reduce__(self) -> Any:
        return Elimination, (self.sizes, self.totals, self.cells)

    @classmethod
    def of(cls, codes: Ints, sizes: Sequence[int], weights: Floats | None = None) -> "Elimination":
        """For rows in memory, whose `codes` are categories × rows."""
        codes = np.require(codes, np.int32, "CW")
        totals = level_sums(codes, weights, np.ones((1, codes.shape[1])), sum(sizes))[:, 0]
        return cls(sizes, totals, Cells(codes, weights) if len(sizes) > 1 else None)

    @cached_property
    def inverses(self) -> Floats:
        """1 / `totals`, or 0."""
        return _reciprocal(self.totals)

    def solve(self, sums: Floats, squares: Floats | None = None) -> Floats:
        """Effects, as levels × columns, whose weighted sums by level are `sums`.

        `squares` are the weighted sums of squares of the columns that were summed, which set the rounding.
        """
        effects = sums * self.inverses[:, None]
        if self.cells is None:
            return effects
        squares = np.einsum("ij,ij->j", effects, sums) if squares is None else squares
        for start in range(0, sums.shape[1], LANES):
            some, lanes, sizes = slice(start, start + LANES), np.zeros((len(sums), LANES)), np.zeros(LANES)
            count = len(squares[some])
            lanes[: self.first, :count], sizes[:count] = -effects[: self.first, some], squares[some]
            right = self._spread(lanes, slice(1), slice(1, None))[self.first :]
            right[:, :count] += sums[self.first :, some]
            self._follow(self._descend(right, TOLERANCE**2 * sizes, lanes), lanes)
            effects[self.first :, some] = 0.0
            effects[:, some] += lanes[:, :count]
        return effects

    def times(self, effects: Floats) -> Floats:
        """Dᵀ·W·D·effects, for one column."""
        lanes = np.zeros((effects.size, LANES))
        lanes[:, 0] = effects
        return self._spread(lanes, slice(None), slice(None))[:, 0].copy()

    def crossed(self, rows: int, columns: int) -> Any:
        """The block of Dᵀ·W·D for two categories, as a sparse matrix."""
        from scipy.sparse import csr_array

        assert self.cells is not None
        (codes, weights), shape = self.cells, (self.sizes[rows], self.sizes[columns])
        total = csr_array(shape)
        for start in range(0, codes.shape[1], _STRETCH):
            some = slice(start, start + _STRETCH)
            places = tuple(codes[k, some] - np.int32(self.spans[k].start) for k in (rows, columns))
            total += csr_array((np.ones(places[0].size) if weights is None else weights[some], places), shape)
        return total

    @cached_property
    def shares(self) -> Any:
        """The share of each level of the largest category that lies in each of the other levels."""
        from scipy.sparse import hstack

        links = hstack([self.crossed(0, k) for k in range(1, len(self.sizes))], "csr")
        return links.multiply(self.inverses[: self.first, None]).tocsr()

    def schur(self) -> Floats:
        """S, as a dense matrix."""
        others, shares = range(1, len(self.sizes)), self.shares
        whole = np.block([[self.crossed(j, k).toarray() for k in others] for j in others])
        return np.asarray(whole - (shares.T @ shares.multiply(self.totals[: self.first, None])).toarray())

    def _spread(self, effects: Floats, sources: slice, targets: slice, out: Floats | None = None) -> Floats:
        """Add to `out` what the effects of some categories sum to in the levels of others."""
        assert self.cells is not None
        (codes, weights), out = self.cells, np.zeros_like(effects) if out is None else out
        _add_products(
            codes[sources], codes[targets], NO_WEIGHTS if weights is None else weights, effects, out
        )
        return out

    def _follow(self, others: Floats, lanes: Floats) -> None:
        """Fill `lanes` with the others' effects, and those of the largest category that best cancel them."""
        lanes[: self.first], lanes[self.first :] = 0.0, others
        self._spread(lanes, slice(1, None), slice(1), lanes)
        lanes[: self.first] *= -self.inverses[: self.first, None]

    def _descend(self, residual: Floats, enough: Floats, lanes: Floats) -> Floats:
        """Conjugate gradients on S, each column with steps of its own. The caller checks the result."""
        inverses, dot = self.inverses[self.first :, None], partial(np.einsum, "ij,ij->j")
        solution, direction, before = np.zeros_like(residual), np.zeros_like(residual), np.zeros(LANES)
        going, product, strong = np.ones(LANES, bool), np.zeros_like(lanes), "_blocks" in vars(self)
        for step in range(MOST_STEPS):
            scaled = residual * inverses
            going &= dot(residual, scaled) > enough
            if not going.any():
                break
            if step == PLAIN_STEPS and not strong:
                strong, before = True, np.zeros(LANES)
            if strong:
                scaled = np.vstack([solve(residual[span]) for span, solve in self._blocks])
            now = dot(residual, scaled) * going
            direction, before = scaled + direction * (now * _reciprocal(before)), now
            self._follow(direction, lanes)
            product[self.first :] = 0.0
            turned = self._spread(lanes, slice(None), slice(1, None), product)[self.first :]
            going &= (curvature := dot(direction, turned)) > 0
            length = now * _reciprocal(curvature)
            solution += direction * length
            residual -= turned * length
            self.steps += 1
            checkpoint()
        return solution

    @cached_property
    def _blocks(self) -> list[tuple[slice, Preconditioner]]:
        """For each further category, its place in S and an approximate inverse of its block."""
        spans = [slice(span.start - self.first, span.stop - self.first) for span in self.spans[1:]]
        return [(span, self._block(k)) for k, span in enumerate(spans, 1)]

    def _block(self, category: int) -> Preconditioner:
        assert self.cells is not None
        totals, cells = self.totals[self.spans[category]], self.cells.codes.shape[1]
        # With few levels a category is seldom what is weakly linked, and its block costs the most to form.
        if totals.size <= PLAIN_STEPS:
            return partial(np.multiply, _reciprocal(totals)[:, None])
        return preconditioner(self.crossed(0, category), self.inverses[: self.first], totals, cells)


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


@kernel
def _add_products(sources: Ints, targets: Ints, weights: Floats, effects: Floats, out: Floats) -> None:
    """For each cell, add weight · the sum of the effects of its `sources` to each of its `targets`."""
    for i in range(sources.shape[1]):
        a = b = c = d = 0.0
        for k in range(sources.shape[0]):
            at = np.uint32(sources[k, i])
            a, b, c, d = a + effects[at, 0], b + effects[at, 1], c + effects[at, 2], d + effects[at, 3]
        weight = weights[i] if weights.size else 1.0
        for k in range(targets.shape[0]):
            at = np.uint32(targets[k, i])
            out[at, 0] += weight * a
            out[at, 1] += weight * b
            out[at, 2] += weight * c
            out[at, 3] += weight * d
