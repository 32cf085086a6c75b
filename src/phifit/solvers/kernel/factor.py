"""A low-rank factor of a kernel matrix, by blocked randomly pivoted Cholesky.

Pivots are drawn in proportion to the diagonal that is still unexplained (Chen, Epperly, Tropp and
Webber, "Randomly pivoted Cholesky"). Those of a block that nearly repeat each other are dropped.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from phifit.arrays import EPS, Floats, Ints
from phifit.bases.kernel import Kernel
from phifit.compiled.hashing import stream, uniform
from phifit.data.source import T, add
from phifit.data.threads import map_merge
from phifit.errors import DataError
from phifit.notes import Option

#: The most values in a factor: 512 MB.
FACTOR_CELLS = 1 << 26
#: What is left of a diagonal entry is rounding below this share of it.
ROUNDING = 64 * EPS
#: A pivot this far below its block's largest would magnify rounding; it may be drawn again later.
PIVOT_RANGE = 1e-4
FEWEST_DRAWS, MOST_DRAWS = 64, 192
STRIP_POINTS = 1024


def over_strips(function: Callable[[slice], T], size: int, threads: int | None) -> T:
    """The sum of `function` over strips of the points. The strips do not depend on the threads."""
    if size <= STRIP_POINTS:
        return function(slice(0, size))
    count = 2 * -(-size // (2 * STRIP_POINTS))
    strips = [slice(*ends) for ends in pairwise(size * k // count for k in range(count + 1))]
    return map_merge(function, strips, add, threads)


def checked_diagonal(kernel: Kernel, x: Floats) -> Floats:
    diagonal = kernel.diagonal(x)
    if not diagonal.max(initial=0.0) < 1e150:
        raise DataError(
            "out_of_range",
            f"The {kernel.name} kernel reaches {diagonal.max():.0e} on these inputs, which float64 cannot "
            "square. Use ",
            Option("standardize", True),
            ", or a wider bandwidth.",
        )
    return diagonal


class PivotedFactor:
    """K ≈ FᵀF, with F as rank × points, grown a block at a time. `left` is the diagonal of K − FᵀF."""

    def __init__(
        self, kernel: Kernel, x: Floats, total_weight: Floats, limit: int, seed: int, threads: int | None
    ) -> None:
        self.kernel, self.x, self.total_weight, self.threads = kernel, x, total_weight, threads
        self.limit = min(limit, len(total_weight), FACTOR_CELLS // len(total_weight))
        self.left = checked_diagonal(kernel, x)
        self.pivots: Ints = np.empty(0, np.int64)
        #: The weighted trace that each pivot of the last block removed: about the next eigenvalue.
        self.gain = np.inf
        self._floor = ROUNDING * self.left
        self._rows = np.empty((self.limit, len(total_weight)))
        self._key, self._drawn = stream(seed, "kernel pivots"), 0

    @property
    def rank(self) -> int:
        return len(self.pivots)

    @property
    def matrix(self) -> Floats:
        return self._rows[: self.rank]

    @property
    def trace(self) -> float:
        """The weighted trace of K − FᵀF."""
        return float(self.total_weight @ self.left)

    def complete(self, allowed: float) -> None:
        """Grow until no point has more than `allowed` left, with no pivot spent on less than that."""
        self._floor = np.maximum(self._floor, np.minimum(allowed, PIVOT_RANGE * self.left))
        while self.grow():
            pass

    def grow(self) -> bool:
        """Add a block of pivots. False if the limit is reached, or only rounding is left."""
        before = self.trace
        if self.rank == self.limit or before == 0:
            return False
        pivots, inverse_root = self._independent(self._draw())
        if len(pivots):
            extend = partial(self._extend, self.x[:, pivots], self.matrix[:, pivots].T.copy(), inverse_root)
            over_strips(extend, len(self.total_weight), self.threads)
            self.pivots = np.concatenate([self.pivots, pivots])
            self.left[pivots] = 0.0
            self.gain = (before - self.trace) / len(pivots)
        return True

    def _draw(self) -> Ints:
        """Systematic sampling: evenly spaced through the cumulated diagonal, from a random start."""
        count = min(max(self.rank // 2, FEWEST_DRAWS), MOST_DRAWS)
        self._drawn += 1
        cumulated = np.cumsum(self.total_weight * self.left)
        marks = (np.arange(count) + uniform(np.array([self._drawn]), self._key)) / count
        return np.unique(np.searchsorted(cumulated, marks * cumulated[-1]))

    def _independent(self, drawn: Ints) -> tuple[Ints, Floats]:
        """Those of the drawn points that are worth keeping, and the inverse of their Cholesky factor."""
        x, known = self.x[:, drawn], self.matrix[:, drawn]
        block = self.kernel.matrix(x, x) - known.T @ known
        spent = block.diagonal() <= self._floor[drawn]
        if spent.any():
            self.left[drawn[spent]] = 0.0
            drawn, block = drawn[~spent], block[~spent][:, ~spent]
            if not len(drawn):
                return drawn, block
        least = max(PIVOT_RANGE * block.diagonal().max(), self._floor[drawn].min())
        lower, order, rank, _ = dpstrf(block, tol=least, lower=1)
        rank = min(rank, self.limit - self.rank)
        return drawn[order[:rank] - 1], np.tril(dtrtri(lower[:rank, :rank], lower=1)[0])

    def _extend(self, centres: Floats, known: Floats, inverse_root: Floats, strip: slice) -> None:
        rest = self.kernel.matrix(centres, self.x[:, strip])
        rest -= known @ self.matrix[:, strip]
        new = np.matmul(inverse_root, rest, out=self._rows[self.rank : self.rank + len(inverse_root), strip])
        left = self.left[strip]
        left -= np.einsum("ij,ij->j", new, new)
        left[left <= self._floor[strip]] = 0.0
