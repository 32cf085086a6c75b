"""A weighted sum of squares with too many columns for a Gram matrix, held as the rows themselves.

Few coefficients of a lasso are not 0, so it is solved on a working set of columns that grows until no
other wants to enter (Tibshirani and others, 2012).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats, Ints, dense
from phifit.errors import DataError
from phifit.interrupts import checkpoint
from phifit.linalg.moments import Moments
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.solvers.column_generation import entering
from phifit.solvers.least_squares.wide_ridge import MAX_SIDE, Conjugate, Dual, check_side, dual_net
from phifit.solvers.qp.quadratic import best_multipliers, quadratic_path

#: Columns up to which a Gram matrix is cheap whatever the rows, and from which a sparse design's is too dear.
NARROW, VERY_WIDE = 200, 3000
#: The side past which products with a sparse Φ are cheaper than a factorisation.
SPARSE_SIDE = 2000
#: Strengths that share a working set, and how far below the weakest its candidates are sought.
_BATCH, _MARGIN = 5, 0.95


def is_wide(rows: Rows) -> bool:
    """Whether to hold the rows instead of their Gram matrix."""
    if rows.width <= NARROW:
        return False
    if rows.width > max(VERY_WIDE, 4 * rows.basis.design.dense_width):
        return True
    return (rows.totals.size if rows.source.size is None else rows.source.size) < rows.width


@dataclass(frozen=True, eq=False)
class Wide:
    """`columns` is Φᵀ, dense or sparse. It and y are times `roots`, √w."""

    columns: Any
    y: Floats
    roots: Floats

    @classmethod
    def of(cls, rows: Rows) -> "Wide":
        """By one sweep."""
        return cls.joined(rows.sweep(held_rows))

    @classmethod
    def joined(cls, parts: list[Sample]) -> "Wide":
        """From `held_rows`, whose memory it takes over."""
        sample = Sample.joined(parts)
        matrix, roots = sample.matrix, np.sqrt(sample.total_weight)
        columns: Any = matrix.dense
        if matrix.sparse is not None:
            from scipy.sparse import csr_array, eye_array

            placing = eye_array(matrix.sparse.shape[1], format="csc")[:, matrix.at]
            columns = csr_array((matrix.sparse.T + placing @ csr_array(columns)) * roots)
        elif (roots != 1).any():
            columns *= roots
        wide = cls(columns, sample.y * roots, roots)
        if not np.isfinite(wide.norms).all():
            raise DataError(
                "overflow",
                'The squares of a column overflow. Look for a huge value that stands for "missing".',
            )
        return wide

    def take(self, index: Ints) -> "Wide":
        """The rows at `index`."""
        return Wide(self.columns[:, index], self.y[index], self.roots[index])

    @cached_property
    def total_weight(self) -> float:
        return float(self.roots @ self.roots)

    @cached_property
    def norms(self) -> Floats:
        X = self.columns
        with np.errstate(over="ignore"):
            squares = np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else X.power(2).sum(axis=1)
        return np.sqrt(np.append(squares, self.y @ self.y) / self.total_weight)

    def moments(self) -> Moments:
        return Moments.raw(self.columns @ self.roots / self.total_weight, self.norms[:-1] ** 2)

    def rss(self, path: Floats) -> Floats:
        return np.square(self._errors(path)).sum(axis=1)

    def gradients(self, path: Floats) -> Floats:
        return (self.columns @ (self._errors(path).T / self.total_weight)).T

    def hessian(self, columns: Ints) -> Floats:
        check_side(len(columns))
        chosen = self.columns[columns]
        return dense(chosen @ chosen.T) / self.total_weight

    def root(self, columns: Ints) -> Floats:
        """These columns of Φ, such that their Gram matrix is their Hessian."""
        check_side(int(np.sqrt(len(columns) * self.y.size)))
        return dense(self.columns[columns]).T / np.sqrt(self.total_weight)

    def path(
        self, regulariser: Regulariser, strengths: Floats, start: Floats | None = None
    ) -> tuple[Floats, int]:
        if strengths.all() and (ridge := self.ridge_solver(regulariser)):
            return ridge.path(self.y, strengths), 0
        start, parts, steps = regulariser.feasible if start is None else start, [], 0
        gradient = self.gradients(start[None])[0]
        for first in range(0, len(strengths), _BATCH):
            part, gradient, more = self._batch(
                regulariser, strengths[first : first + _BATCH], start, gradient
            )
            start, steps = part[-1], steps + more
            parts.append(part)
        return np.concatenate(parts), steps

    def ridge_solver(self, regulariser: Regulariser) -> Dual | Conjugate | None:
        """For a plain ridge, in which every column takes part, where the active set is too slow."""
        if not regulariser.is_plain_ridge():
            return None
        shrunk, size = int(np.count_nonzero(regulariser.l2)), self.y.size
        if min(shrunk, size) > (MAX_SIDE if isinstance(self.columns, np.ndarray) else SPARSE_SIDE):
            return Conjugate(self.columns, self.total_weight, self.norms[:-1], regulariser)
        few_rows = regulariser.kept.sum() - shrunk < size < shrunk
        return Dual(self.columns, self.total_weight, regulariser) if few_rows else None

    def is_crowded(self, regulariser: Regulariser, coef: Floats) -> bool:
        """Whether a ridge keeps so many coefficients free that the dual is the smaller problem."""
        free = np.count_nonzero(~regulariser.held(coef))
        if free <= max(NARROW, 3 * self.y.size) or regulariser.coupled().any():
            return False
        unshrunk = regulariser.kept & (regulariser.l2 == 0)
        cornered = regulariser.constrained() | (regulariser.l1 > 0)
        return bool(np.count_nonzero(unshrunk) < self.y.size and not cornered[unshrunk].any())

    def crowded_optimum(self, regulariser: Regulariser, start: Floats) -> tuple[Floats, float]:
        """With its degrees of freedom."""
        return dual_net(self.columns, self.y, self.total_weight, self.norms[:-1], regulariser, start)

    def _errors(self, path: Floats) -> Floats:
        used = np.flatnonzero(path.any(axis=0))
        fitted = path @ self.columns if 2 * used.size > path.shape[1] else path[:, used] @ self.columns[used]
        return fitted - self.y

    def _batch(
        self, regulariser: Regulariser, strengths: Floats, start: Floats, gradient: Floats
    ) -> tuple[Floats, Floats, int]:
        """The optima, the last one's gradient with its multipliers, and the steps taken."""
        chosen, steps = (start != 0) | (regulariser.feasible != 0) | ~regulariser.held(start), 0
        path = np.tile(start, (len(strengths), 1))
        wanted = self._pressure(regulariser.at_strength(_MARGIN * strengths[-1]), start, gradient)
        while True:
            checkpoint()
            at = np.flatnonzero(chosen := chosen | entering(wanted, chosen))
            if strengths.all() and self.is_crowded(regulariser, path[-1]):
                for coef, strength in zip(path, strengths, strict=True):
                    coef[:] = self.crowded_optimum(regulariser.at_strength(strength), coef)[0]
                return path, self.gradients(path[-1:])[0], steps
            part, linear = regulariser.on(at), self.columns[at] @ self.y / self.total_weight
            path[:, at], more = quadratic_path(self.hessian(at), linear, part, strengths, path[0, at])
            gradients, steps, wanted = self.gradients(path), steps + more, np.zeros(start.size)
            for coef, gradient, strength in zip(path, gradients, strengths, strict=True):
                if part.limits.size:
                    multipliers = best_multipliers(
                        part.at_strength(strength), coef[at], gradient[at], self.norms[at]
                    )
                    gradient += multipliers @ regulariser.rows
                wanted = np.maximum(wanted, self._pressure(regulariser.at_strength(strength), coef, gradient))
            if not wanted[~chosen].any():
                return path, gradients[-1], steps

    def _pressure(self, regulariser: Regulariser, coef: Floats, gradient: Floats) -> Floats:
        """How much each coefficient wants to move, beyond rounding."""
        least, greatest = regulariser.slopes(coef)
        norms = np.where(self.norms[:-1] > 0, self.norms[:-1], 1.0)
        rounding = 64 * EPS * (self.norms[-1] + norms @ np.abs(coef))
        return np.maximum(np.maximum(gradient + least, -gradient - greatest) / norms - rounding, 0.0)


def held_rows(block: Block) -> list[Sample]:
    """The block's rows, as a part for `Wide.joined`."""
    return [block.take(np.arange(block.size), sparse=True)]
