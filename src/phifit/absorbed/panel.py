"""Rows in memory, sorted by the level of the largest category, for losses whose row weights keep changing.

With row weights c, a Hessian is a weighted Gram matrix, so the `Elimination` under c leaves that of the other
columns about each level's c-weighted mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from phifit.absorbed.elimination import Elimination
from phifit.arrays import Floats, Ints, Mask
from phifit.compiled.level_effects import huber_effects
from phifit.rows.sample import Matrix, Sample

#: Rows and directions that are worked on together, in cache.
PIECE_ROWS, _DIRECTIONS = 1 << 15, 32
#: Times this, any residual that is not 0 is beyond a corner; and its square is still finite.
_SHARP = 2.0**400


class Within(NamedTuple):
    """The columns about their level's mean under some `weights`.

    Dense columns are centred, which keeps their digits. Sparse ones would fill in, so their `sums` by level
    are taken off afterwards.
    """

    panel: "Panel"
    matrix: Matrix
    weights: Floats
    elimination: Elimination
    sums: Any

    def means(self, weighted: Floats) -> Floats:
        """For each level, Σ `weighted` over Σ weights; 0 where that is none."""
        return self.elimination.means(self.panel.sums(weighted))

    def gram(self) -> Floats:
        """The Schur complement."""
        gram = self.matrix.gram(self.weights)
        return gram if self.sums is None else self.elimination.complement(gram, self.sums)

    def transposed(self, values: Floats) -> Floats:
        """Σ value·(φ − the level's mean)."""
        total = self.matrix.transposed(values)
        return total if self.sums is None else total - self.sums.T @ self.means(values)


@dataclass(frozen=True, eq=False)
class Panel:
    """The rows of each level are `sample[starts[level]:starts[level + 1]]`, and there is at least one."""

    sample: Sample
    starts: Ints
    further: int = 0

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def n(self) -> float:
        return float(self.sample.counts.sum())

    @property
    def width(self) -> int:
        matrix = self.sample.matrix
        return matrix.at.size if matrix.sparse is None else int(matrix.sparse.shape[1])

    @property
    def slopes(self) -> int:
        """How many columns are the design's. The indicators of further categories follow them."""
        return self.width - self.further

    @property
    def rank(self) -> int:
        """Of the levels and the columns together."""
        return self.sizes.size + self.width

    @cached_property
    def pieces(self) -> list[tuple[slice, slice, "Panel"]]:
        """Runs of whole levels that fit the cache: their levels, their rows, and a panel of those."""
        if self.sample.size <= PIECE_ROWS:
            return [(slice(None), slice(None), replace(self))]
        cuts = self.starts.searchsorted(np.r_[: self.sample.size : PIECE_ROWS, self.sample.size])
        found = []
        for first, end in pairwise(np.unique(cuts).tolist()):
            rows, starts = slice(self.starts[first], self.starts[end]), self.starts[first : end + 1]
            found.append(
                (slice(first, end), rows, Panel(self.sample.take(rows), starts - starts[0], self.further))
            )
        return found

    def sums(self, values: Floats) -> Floats:
        """By level, along the last axis."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    def spread(self, values: Any) -> Any:
        """Each level's value for each of its rows, along the last axis."""
        return np.repeat(values, self.sizes, axis=-1)

    def with_rows(self, **fields: Any) -> "Panel":
        """With other `fields` of the sample."""
        return replace(self, sample=self.sample._replace(**fields))

    def take(self, chosen: Mask) -> "Panel":
        """These rows, in those levels that have any."""
        sizes = self.sums(chosen.astype(np.int64))
        starts = np.r_[0, np.cumsum(sizes[sizes > 0])]
        return Panel(self.sample.take(np.flatnonzero(chosen)), starts, self.further)

    def indicators(self, values: Floats) -> Any:
        """A sparse matrix of levels × rows, with each row's value."""
        from scipy.sparse import csr_array

        return csr_array((values, np.arange(values.size), self.starts), (self.sizes.size, values.size))

    def elimination(self, weights: Floats) -> Elimination:
        return Elimination([self.sizes.size], self.sums(weights), None)

    def within(self, weights: Floats) -> Within:
        """The weights may be of either sign, if no level's sum is negative."""
        matrix = self.sample.matrix
        sums = None if matrix.sparse is None else self.indicators(weights) @ matrix.sparse
        plain = Within(self, matrix, weights, self.elimination(weights), sums)
        centred = matrix.dense - self.spread(plain.means(matrix.dense * weights))
        return plain._replace(matrix=Matrix(centred, matrix.at, matrix.sparse))

    def gram(self, weights: Floats) -> Floats:
        """That of `within`, a piece at a time."""
        each = (part.within(weights[rows]).gram() for _, rows, part in self.pieces)
        return sum(each, np.zeros((self.width, self.width)))

    def centred(self, weights: Floats, directions: Floats) -> Iterator[Floats]:
        """For each piece, its columns about their levels' means times `directions`, as directions × rows."""
        for _, rows, part in self.pieces:
            within = part.within(weights[rows])
            fitted = within.matrix.times(directions).T
            yield fitted - part.spread(within.means(within.weights * fitted))

    def squared_norms(self, weights: Floats, directions: Floats) -> Floats:
        """Of each row of `centred`, a few directions at a time."""
        norms = np.zeros(self.sample.size)
        for first in range(0, directions.shape[1], _DIRECTIONS):
            each = self.centred(weights, directions[:, first : first + _DIRECTIONS])
            norms += np.concatenate([np.einsum("ji,ji->i", one, one) for one in each])
        return norms

    def quantiles(self, values: Floats, weights: Floats, tau: float, start: Floats | None = None) -> Floats:
        """The weighted quantile of each level; the middle of an interval of them."""
        found = self.sums(values) / self.sizes if start is None else start.copy()
        unit = 2.0 ** -np.frexp(np.abs(values).max())[1]
        found *= unit
        huber_effects(
            0.5, tau - 0.5, self.starts, values * unit, np.full(values.size, _SHARP), weights, found
        )
        # Within the corner of a 0 is that 0. Columns are centred on it, and a solver would fit the remainder.
        return np.where(np.abs(found) * _SHARP > 1, found / unit, 0.0)
