"""A weighted sum of squares with too many columns for a Gram matrix, held as the rows themselves.

Few coefficients of a lasso are not 0, so it is solved on a working set of columns that grows until no
other wants to enter (Tibshirani and others, 2012). A ridge is solved in its dual, of rows × rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.errors import DataError
from phifit.linalg.block import Block
from phifit.linalg.rows import Rows
from phifit.objective.regulariser import Regulariser
from phifit.solvers.quadratic import best_multipliers, quadratic_path
from phifit.solvers.regularise import Moments
from phifit.solvers.squares import is_plain_ridge, shifted_solves

#: Columns up to which a Gram matrix is cheap whatever the rows, and from which a sparse design's is too dear.
NARROW, VERY_WIDE = 200, 3000
#: The side of the largest matrix that is factorised: 0.8 GB.
MAX_SIDE = 10_000
#: Strengths that share a working set, and how far below the weakest its candidates are sought.
_BATCH, _MARGIN = 5, 0.95
_LEAST_CANDIDATES = 50


def is_wide(rows: Rows) -> bool:
    """Whether to hold the rows instead of their Gram matrix."""
    if rows.width <= NARROW:
        return False
    if rows.width > max(VERY_WIDE, 4 * rows.basis.design.dense_width):
        return True
    return (rows.census.size if rows.source.size is None else rows.source.size) < rows.width


@dataclass(frozen=True, eq=False)
class Wide:
    """`Squares` from the rows: `columns` is Φᵀ, dense or sparse. It and y are multiplied by `roots`, √mass."""

    columns: Any
    y: Floats
    roots: Floats

    @classmethod
    def of(cls, rows: Rows) -> "Wide":
        """By one sweep."""
        return cls.joined(rows.sweep(held_rows))

    @classmethod
    def joined(cls, parts: list["Wide"]) -> "Wide":
        """The parts' rows, one after another."""
        if len(parts) == 1:
            wide = parts[0]
        else:
            pieces = [part.columns for part in parts]
            columns = (
                np.hstack(pieces) if isinstance(pieces[0], np.ndarray) else _sparse().hstack(pieces, "csr")
            )
            y, roots = np.concatenate([p.y for p in parts]), np.concatenate([p.roots for p in parts])
            wide = cls(columns, y, roots)
        if not np.isfinite(wide.norms).all():
            raise DataError(
                'The squares of a column overflow. Look for a huge value that stands for "missing".'
            )
        return wide

    def take(self, index: Ints) -> "Wide":
        """The rows at `index`."""
        dense = isinstance(self.columns, np.ndarray)
        return Wide(
            self.columns.take(index, 1) if dense else self.columns[:, index], self.y[index], self.roots[index]
        )

    @cached_property
    def mass(self) -> float:
        return float(self.roots @ self.roots)

    @cached_property
    def norms(self) -> Floats:
        X = self.columns
        with np.errstate(over="ignore"):
            squares = np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else X.power(2).sum(axis=1)
        return np.sqrt(np.append(squares, self.y @ self.y) / self.mass)

    def moments(self) -> Moments:
        return Moments(self.columns @ self.roots / self.mass, self.norms[:-1] ** 2)

    def rss(self, path: Floats) -> Floats:
        return np.square(self._errors(path)).sum(axis=1)

    def gradients(self, path: Floats) -> Floats:
        return (self.columns @ (self._errors(path).T / self.mass)).T

    def hessian(self, columns: Ints) -> Floats:
        _check_side(len(columns))
        chosen = self.columns[columns]
        return _dense(chosen @ chosen.T) / self.mass

    def root(self, columns: Ints) -> Floats:
        """These columns of Φ, such that their Gram matrix is their Hessian."""
        _check_side(int(np.sqrt(len(columns) * self.y.size)))
        return _dense(self.columns[columns]).T / np.sqrt(self.mass)

    def path(self, regulariser: Regulariser, strengths: Floats) -> tuple[Floats, int]:
        if self.has_dual(regulariser) and strengths.all():
            return self.ridge_path(regulariser, strengths)[0], 0
        start, parts, steps = regulariser.feasible, [], 0
        gradient = self.gradients(start[None])[0]
        for first in range(0, len(strengths), _BATCH):
            part, gradient, more = self._batch(
                regulariser, strengths[first : first + _BATCH], start, gradient
            )
            start, steps = part[-1], steps + more
            parts.append(part)
        return np.concatenate(parts), steps

    def has_dual(self, regulariser: Regulariser) -> bool:
        """Whether this is a ridge whose dual is the smaller problem."""
        shrunk = np.count_nonzero(regulariser.l2)
        return is_plain_ridge(regulariser) and regulariser.kept.sum() - shrunk < self.y.size < shrunk

    def ridge_path(self, regulariser: Regulariser, strengths: Floats) -> tuple[Floats, Floats]:
        """The optimum at each strength, and its effective degrees of freedom."""
        _check_side(self.y.size)
        shrunk = regulariser.kept & (regulariser.l2 > 0)
        free = np.flatnonzero(regulariser.kept & ~shrunk)
        units = np.where(shrunk, regulariser.l2 * self.mass, np.inf) ** -0.5
        scaled = self.columns * units[:, None]
        left, values, right = np.linalg.svd(_dense(self.columns[free]).T, full_matrices=False)
        rank = np.count_nonzero(values > self.y.size * EPS * values.max(initial=0.0))
        basis = left[:, :rank]

        def rest(vectors: Floats) -> Floats:
            return vectors - (vectors @ basis) @ basis.T

        duals, spectrum = shifted_solves(rest(rest(_dense(scaled.T @ scaled)).T), rest(self.y), strengths)
        path = (scaled @ rest(duals).T).T * units
        path[:, free] = -(self._errors(path) @ basis / values[:rank]) @ right[:rank]
        return path, rank + (spectrum / (spectrum + strengths[:, None])).sum(axis=1)

    def _errors(self, path: Floats) -> Floats:
        used = np.flatnonzero(path.any(axis=0))
        fitted = path @ self.columns if 2 * used.size > path.shape[1] else path[:, used] @ self.columns[used]
        return fitted - self.y

    def _batch(
        self, regulariser: Regulariser, strengths: Floats, start: Floats, gradient: Floats
    ) -> tuple[Floats, Floats, int]:
        """The optima, the last one's gradient with its multipliers, and the steps taken."""
        chosen, steps = (start != 0) | ~regulariser.held(start), 0
        path = np.tile(start, (len(strengths), 1))
        wanted = self._pressure(regulariser.times(_MARGIN * strengths[-1]), start, gradient)
        while True:
            at = np.flatnonzero(chosen := chosen | _strongest(wanted, chosen))
            part, linear = regulariser.on(at), self.columns[at] @ self.y / self.mass
            path[:, at], more = quadratic_path(self.hessian(at), linear, part, strengths, path[0, at])
            gradients, steps, wanted = self.gradients(path), steps + more, np.zeros(start.size)
            for coef, gradient, strength in zip(path, gradients, strengths, strict=True):
                if part.limits.size:
                    pull = best_multipliers(part.times(strength), coef[at], gradient[at], self.norms[at])
                    gradient += pull @ regulariser.rows
                wanted = np.maximum(wanted, self._pressure(regulariser.times(strength), coef, gradient))
            if not wanted[~chosen].any():
                return path, gradients[-1], steps

    def _pressure(self, regulariser: Regulariser, coef: Floats, gradient: Floats) -> Floats:
        """How much each coefficient wants to move, beyond rounding."""
        least, greatest = regulariser.slopes(coef)
        norms = np.where(self.norms[:-1] > 0, self.norms[:-1], 1.0)
        rounding = 64 * EPS * (self.norms[-1] + norms @ np.abs(coef))
        return np.maximum(np.maximum(gradient + least, -gradient - greatest) / norms - rounding, 0.0)


def held_rows(block: Block) -> list[Wide]:
    """The block's rows, as a part for `Wide.joined`."""
    roots = np.ones(block.size) if block.mass is None else np.sqrt(block.mass)
    dense = block.unpacked()
    if block.mass is not None:
        dense *= roots
    if block.sparse is None:
        return [Wide(dense[:-1], dense[-1], roots)]
    sparse, count = _sparse(), block.dense_at.size - 1
    placing = sparse.csr_array(
        (np.ones(count), (block.dense_at[:-1], np.arange(count))), (block.width, count)
    )
    columns = (block.sparse_matrix[:, :-1] * roots[:, None]).T + placing @ sparse.csr_array(dense[:-1])
    return [Wide(columns.tocsr(), dense[-1], roots)]


def _strongest(wanted: Floats, chosen: Mask) -> Mask:
    """The columns to add to a working set: at most as many as it has."""
    wanted = np.where(chosen, 0.0, wanted)
    count = min(max(_LEAST_CANDIDATES, np.count_nonzero(chosen)), wanted.size)
    return (wanted > 0) & (wanted >= np.partition(wanted, -count)[-count])


def _check_side(side: int) -> None:
    if side > MAX_SIDE:
        raise DataError(
            f"This fit needs a dense matrix of side {side:,}, and the limit is {MAX_SIDE:,}. "
            "Use a lasso that is strong enough to keep fewer columns, or fewer columns."
        )


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _sparse() -> Any:
    import scipy.sparse

    return scipy.sparse
