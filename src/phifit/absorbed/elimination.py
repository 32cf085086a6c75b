"""Solving Dᵀ·W·D·a = b for the effects of categories, by eliminating the largest.

That category's block is diagonal, so its effects are means. What is left for the others is the Schur
complement S, a graph's Laplacian if there is one other. Conjugate gradients solve it without forming it,
in a few steps where the levels are well linked. Where they are not, `complement` forms S, on which steps are
cheap; and if many are still needed, it factorises what it can of S as the preconditioner.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, permutations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from phifit.absorbed.complement import Complement, scale_rows
from phifit.absorbed.sums import NO_WEIGHTS, add_by_level, level_sums
from phifit.arrays import Floats, Ints, Mask
from phifit.compiled.jit import add_scaled4, address_of, kernel
from phifit.data.labels import EXACT_INTEGERS
from phifit.interrupts import checkpoint
from phifit.rows.block import vector
from phifit.rows.keys import numbered

#: The size of the gradient, relative to the column, at which to stop: a little above its own rounding.
TOLERANCE = 1e-13
#: The steps that cost about as much as forming S; those on S that do as factorising it; and the most in all.
PLAIN_STEPS, DIAGONAL_STEPS, MOST_STEPS = 16, 80, 20_000
#: Weights within this factor of each other are even.
EVEN = 1e4
#: The columns that are solved together, so that a level's values share a cache line.
LANES = 4
#: The rows that are turned into a sparse matrix at one time.
_STRETCH = 1 << 17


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
        codes = np.require(codes, np.int32, ["C", "W"])
        totals = level_sums(codes, weights, np.ones((1, codes.shape[1])), sum(sizes))[:, 0]
        weights = None if weights is None else vector(weights)
        return cls(sizes, totals, Cells(codes, weights) if len(sizes) > 1 else None)

    @cached_property
    def inverses(self) -> Floats:
        """1 / `totals`, or 0."""
        return _reciprocal(self.totals)

    def means(self, sums: Floats) -> Floats:
        """The largest category's effects, for its levels' `sums` along the last axis and no other effects."""
        totals = self.totals[: self.first]
        # Dividing leaves a constant exactly its own mean, and a faint level's reciprocal could overflow.
        return np.divide(sums, totals, out=np.zeros_like(sums), where=totals > 0)

    def complement(self, gram: Floats, links: Any) -> Floats:
        """What the largest category leaves of a `gram`, whose columns have the sparse sums `links`."""
        return np.asarray(gram - (links.T @ scale_rows(links.copy(), self.inverses[: self.first])).toarray())

    def solve(self, sums: Floats, squares: Floats | None = None, tolerance: float = TOLERANCE) -> Floats:
        """Effects, as levels × columns, whose weighted sums by level are `sums`.

        `squares` are the weighted sums of squares of the columns that were summed. The `tolerance` is a share
        of the norm that the largest category leaves of each.
        """
        first, effects = self.first, sums * self.inverses[:, None]
        if self.cells is None:
            return effects
        between = self.inverses[:first] @ np.square(sums[:first])
        squares = self.inverses @ np.square(sums) if squares is None else squares
        enough = np.maximum(tolerance**2 * (squares - between), TOLERANCE**2 * squares)
        lanes, product = _lanes(first), _lanes(len(sums) - first)
        for start in range(0, sums.shape[1], LANES):
            some, limits = slice(start, start + LANES), np.zeros(LANES)
            count = len(enough[some])
            lanes[:, :count], lanes[:, count:], limits[:count] = effects[:first, some], 0.0, enough[some]
            right = -self._spread(lanes, product)
            right[:, :count] += sums[first:, some]
            others = self._descend(right, limits, lanes, product)
            effects[first:, some] = others[:, :count]
            effects[:first, some] -= self._means(others, lanes)[:, :count]
        return effects

    def crossed(self, rows: int, columns: int, dense: bool = False) -> Any:
        """The block of Dᵀ·W·D for two categories, as a sparse matrix unless `dense`."""
        from scipy.sparse import csr_array

        assert self.cells is not None
        (codes, weights), shape = self.cells, (self.sizes[rows], self.sizes[columns])
        starts = np.int32(self.spans[rows].start), np.int32(self.spans[columns].start)
        table, parts = np.zeros((prod(shape) * dense, 1)), []
        for start in range(0, codes.shape[1], _STRETCH):
            a, b = (
                codes[k, start : start + _STRETCH] - at for k, at in zip((rows, columns), starts, strict=True)
            )
            own = np.ones(a.size) if weights is None else weights[start : start + _STRETCH]
            if dense:
                add_by_level((a * np.int32(shape[1]) + b)[None], NO_WEIGHTS, own[None], table)
                continue
            # Neighbouring rows of a panel often share their levels.
            runs = np.flatnonzero(np.r_[True, (a[1:] != a[:-1]) | (b[1:] != b[:-1])])
            parts.append((np.add.reduceat(own, runs), a[runs], b[runs]))
        if dense:
            return table.reshape(shape)
        own, a, b = map(np.concatenate, zip(*parts, strict=True))
        return csr_array((own, (a, b)), shape)

    def links(self) -> Any:
        """The weight that each level of the largest category has in each of the other levels."""
        from scipy.sparse import hstack

        return hstack([self.crossed(0, k) for k in range(1, len(self.sizes))], "csr")

    @cached_property
    def shares(self) -> Any:
        """`links`, as shares of each level's weight."""
        return scale_rows(self.links(), self.inverses[: self.first])

    def schur(self) -> Floats:
        """S, as a dense matrix."""
        others = range(1, len(self.sizes))
        whole = np.block([[self.crossed(j, k).toarray() for k in others] for j in others])
        return self.complement(whole, self.links())

    def _add(self, source: Floats, out: Floats, pairs: Iterable[tuple[int, int]]) -> Floats:
        """For each pair of categories, add to the first's levels in `out` the sums of the second's effects.

        Arrays for the further categories begin at the first of their levels.
        """
        assert self.cells is not None
        codes, weights = self.cells
        for to, of in pairs:
            starts = self.first * bool(to), self.first * bool(of)
            _add_links(codes[to], codes[of], *starts, NO_WEIGHTS if weights is None else weights, source, out)
        return out

    def _means(self, others: Floats, out: Floats) -> Floats:
        """The mean of the others' effects in each level of the largest category."""
        out[:] = 0.0
        self._add(others, out, ((0, k) for k in range(1, len(self.sizes))))
        return np.multiply(out, self.inverses[: self.first, None], out=out)

    def _spread(self, effects: Floats, out: Floats) -> Floats:
        """The sums of the largest category's effects in the other levels."""
        out[:] = 0.0
        return self._add(effects, out, ((k, 0) for k in range(1, len(self.sizes))))

    def _descend(self, residual: Floats, enough: Floats, lanes: Floats, product: Floats) -> Floats:
        """Conjugate gradients on S, each column with steps of its own. The caller checks the result."""
        inverses, totals = (x[self.first :, None].repeat(LANES, 1) for x in (self.inverses, self.totals))
        solution, direction, before = _lanes(len(residual)), _lanes(len(residual)), np.zeros(LANES)
        going, sizes = np.ones(LANES, bool), []
        formed = vars(self).get("_factorised", vars(self).get("_formed"))
        for _ in range(MOST_STEPS):
            scaled = residual * inverses
            sizes.append(_dots(residual, scaled))
            if not (going := going & (sizes[-1] > enough)).any():
                break
            patience = PLAIN_STEPS if formed is None else DIAGONAL_STEPS
            if not (formed and formed.final) and _is_slow(sizes, enough, going, patience):
                formed = self._formed if formed is None and self._is_even() else self._factorised
                before, sizes = np.zeros(LANES), sizes[-1:]
            scaled = scaled if formed is None else formed.inverse(residual)
            now = _dots(residual, scaled) * going
            direction = _scaled(direction, now * _reciprocal(before))
            direction += scaled
            if formed is None or formed.blocks is None:
                turned = np.subtract(totals * direction, self._spread(self._means(direction, lanes), product))
                self._add(direction, turned, permutations(range(1, len(self.sizes)), 2))
            else:
                turned = formed.times(direction)
            going &= (curvature := _dots(direction, turned)) > 0
            length, before = now * _reciprocal(curvature), now
            solution += _scaled(direction, length)
            residual -= _scaled(turned, length)
            self.steps += 1
            checkpoint()
        return solution

    def _is_even(self) -> bool:
        """Whether no link is faint. An error across one hardly shows in the gradient, so needs a factor."""
        assert self.cells is not None
        weights = self.cells.weights
        return weights is None or bool(weights.max() <= EVEN * weights.min(initial=np.inf, where=weights > 0))

    @cached_property
    def _formed(self) -> Complement:
        assert self.cells is not None
        return Complement.of(self.crossed, self.sizes, self.totals, self.cells.codes.shape[1])

    @cached_property
    def _factorised(self) -> Complement:
        assert self.cells is not None
        return self._formed.factorised(self.totals[self.first :], self.cells.codes.shape[1])


def _is_slow(sizes: list[Floats], enough: Floats, going: Mask, patience: int) -> bool:
    """Whether, at the pace of the last few steps, some column needs more than `patience` in all."""
    if (back := min(len(sizes) - 2, 4)) < 1:
        return False
    ahead = max(patience - len(sizes), 0) / back
    pace = np.minimum(sizes[-1][going] / sizes[-1 - back][going], 1.0)
    return bool((sizes[-1][going] * pace**ahead > enough[going]).any())


def _lanes(size: int) -> Floats:
    """Zeros for `size` levels, none of which straddles two cache lines."""
    room = np.zeros((size + 1) * LANES)
    start = -room.ctypes.data % (8 * LANES) // 8
    return room[start : start + size * LANES].reshape(size, LANES)


def _scaled(values: Floats, factors: Floats) -> Floats:
    """Each column times its factor. Broadcasting along such short rows is far slower."""
    return values @ np.diag(factors)


def _dots(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.ones(len(left)) @ (left * right))


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


@kernel
def _add_links(
    to: Ints, of: Ints, to_start: int, of_start: int, weights: Floats, source: Floats, out: Floats
) -> None:
    """For each cell, add weight · the effects of its level `of` to those of its level `to`.

    Sorted cells are taken from four places in turn, so that a sum seldom waits for the one before it.
    """
    targets, sources = address_of(out) - 8 * LANES * to_start, address_of(source) - 8 * LANES * of_start
    quarter = (to.size + 3) // 4
    for first in range(quarter):
        for part in range(4):
            i = np.uint64(first + part * quarter)
            if i < np.uint64(to.size):
                weight = weights[i] if weights.size else 1.0
                target, effects = targets + 8 * LANES * to[i], sources + 8 * LANES * of[i]
                add_scaled4(target, weight, effects)
