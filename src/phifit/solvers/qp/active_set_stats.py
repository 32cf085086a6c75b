"""The optimum of a penalised sum of squares: its conditioning, degrees of freedom and uniqueness.

On the face where it lies, the fitted values are linear in y. The trace of that map is the effective
degrees of freedom (Zou, Hastie and Tibshirani, 2007).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from phifit.arrays import Floats, Ints, Mask
from phifit.objective.regulariser import Regulariser
from phifit.solvers.qp.active_set import feasible_point, with_ridge
from phifit.solvers.qp.echelon import Echelon
from phifit.solvers.qp.quadratic import best_multipliers, binding_rows, root_of

#: A multiplier below this share of the fit's size counts as zero.
_TIED = 1e-11
#: A doubt above this share of a penalty would make ties by chance.
_BLURRED = 1e-5
#: Singular values of unit columns below this are rounding.
_FLAT = 1e-13
#: Ties among which a way to another optimum is sought, as that is a linear program.
_MAX_TIES = 300


@dataclass(frozen=True, eq=False)
class Face:
    """The `columns` that are `free`, or fixed with a zero multiplier, and so could move at no cost.

    `rows` are the binding rows on those columns; `strict` marks those whose multiplier is not zero.
    """

    columns: Ints
    free: Mask
    rising: Mask
    rows: Floats
    strict: Mask
    l2: Floats
    root: Floats

    @classmethod
    def of(
        cls, regulariser: Regulariser, coef: Floats, gradient: Floats, norms: Floats, size: Floats | float
    ) -> "Face":
        """`norms` are those of the columns, and `size` that of the parts of their gradients, over `norms`."""
        rows, strict = regulariser.rows, regulariser.equal
        if strict.size:
            multipliers = best_multipliers(regulariser, coef, gradient, norms)
            gradient, binding = gradient + multipliers @ rows, binding_rows(regulariser, coef)
            strict = strict | (np.abs(multipliers[:, None] * rows) > _TIED * size * norms).any(axis=1)
            rows, strict = rows[binding], strict[binding]
        least, greatest = regulariser.slopes(coef)
        rising, free = gradient + greatest <= _TIED * size * norms, ~regulariser.held(coef)
        at = np.flatnonzero(free | rising | (gradient + least >= -_TIED * size * norms))
        return cls(at, free[at], rising[at], rows[:, at], strict, regulariser.l2[at], regulariser.root[:, at])

    @classmethod
    def within(
        cls, regulariser: Regulariser, coef: Floats, gradient: Floats, norms: Floats, doubt: Floats
    ) -> "Face":
        """For a gradient known to `doubt`. Where that is not far below the penalty, it shows no tie at 0."""
        blurred = (doubt > _BLURRED * regulariser.l1) & (regulariser.l1 > 0) & (coef == 0)
        size = np.where(blurred, 0.0, doubt) / np.where(norms > 0, norms, 1.0) / _TIED
        return cls.of(regulariser, coef, np.where(blurred, 0.0, gradient), norms, size)

    def on(self, chosen: Mask) -> "Face":
        """With the columns that are not `chosen` fixed."""
        parts = self.columns[chosen], self.free[chosen], self.rising[chosen], self.rows[:, chosen]
        return Face(*parts, self.strict, self.l2[chosen], self.root[:, chosen])

    def condition(self, hessian: Floats) -> tuple[float, float]:
        """From the Hessian of `columns`: a bound on the condition number, and the degrees of freedom."""
        penalty = np.diag(self.l2) + self.root.T @ self.root
        units = _units(hessian.diagonal() + penalty.diagonal())
        scales, rows, free = units * units[:, None], self.rows * units, self.free
        matrix, penalty = (hessian + penalty) * scales, penalty * scales
        condition, inverse = _inverted(matrix, rows[self.strict])
        if self.root.size:
            # The trace below would carry the rounding of a stiff block.
            return condition, self.effective_df(root_of(hessian) if hessian.size else hessian)
        if condition < np.inf and not (free.all() and self.strict.all()):
            rows, penalty = rows[:, free], penalty[free][:, free]
            inverse = _inverted(matrix[free][:, free], rows)[1]
        dimension = Echelon.of(rows).others.size if rows.size else rows.shape[1]
        return condition, dimension - float(np.vdot(penalty, inverse))

    def effective_df(self, root: Floats) -> float:
        """The degrees of freedom, from a root of the Hessian of `columns`, of any rank."""
        stacked, rows = self._stacked(root)
        stacked, rows = stacked[:, self.free], rows[:, self.free]
        left, values, _ = np.linalg.svd(
            stacked @ Echelon.of(rows).null_space() if rows.size else stacked, full_matrices=False
        )
        return float(np.square(left[: len(root), values > _FLAT]).sum())

    def is_unique(self, root: Floats) -> bool | None:
        """Whether no feasible direction leaves the objective as it is."""
        if self.l2.any():
            return self.on(self.l2 == 0).is_unique(root[:, self.l2 == 0])
        if not self.columns.size:
            return True
        if np.count_nonzero(~self.free) > _MAX_TIES:
            some = self.free | (np.cumsum(~self.free) <= _MAX_TIES)
            return False if self.on(some).is_unique(root[:, some]) is False else None
        stacked, rows = self._stacked(root)
        _, values, right = np.linalg.svd(np.linalg.qr(np.vstack([stacked, rows[self.strict]]), mode="r"))
        flat = right[np.count_nonzero(values > _FLAT) :].T
        if not flat.size:
            return True
        # A flat direction is feasible if none of these comes out positive.
        outward = np.vstack(
            [(np.where(self.rising, -1.0, 1.0)[:, None] * flat)[~self.free], rows[~self.strict] @ flat]
        )
        outward[np.abs(outward) < 1e4 * _FLAT] = 0.0
        if not outward.size or np.linalg.matrix_rank(outward, 1e4 * _FLAT) < flat.shape[1]:
            return False
        unbounded, last = np.full(flat.shape[1], np.inf), np.arange(len(outward) + 1) == len(outward)
        cone = np.vstack([outward, outward.sum(axis=0)])
        box = Regulariser.box(-unbounded, unbounded)
        return feasible_point(replace(box, rows=cone, limits=np.where(last, -1.0, 0.0), equal=last)) is None

    def _stacked(self, root: Floats) -> tuple[Floats, Floats]:
        """The root with the penalty's below it, in unit columns; and the rows so scaled, of unit length."""
        root = np.vstack([root, self.root])
        units = _units(np.square(root).sum(axis=0) + self.l2)
        rows = self.rows * units
        rows *= _units(np.square(rows).sum(axis=1))[:, None]
        return with_ridge(root, self.l2) * units, rows


def _units(squares: Floats) -> Floats:
    return np.where(squares > 0, squares, 1.0) ** -0.5


def _inverted(matrix: Floats, rows: Floats) -> tuple[float, Floats]:
    """In the null space of `rows`: a unit-diagonal matrix's condition number, and its inverse."""
    basis = Echelon.of(rows).null_space() if rows.size else None
    reduced = matrix if basis is None else basis.T @ matrix @ basis
    if not reduced.size:
        return 1.0, np.zeros_like(matrix)
    upper, failed = dpotrf(reduced)
    if failed:
        return np.inf, np.zeros_like(matrix)
    whiten = dtrtri(upper)[0] if basis is None else basis @ dtrtri(upper)[0]
    inverse = whiten @ whiten.T
    return float(np.abs(matrix).sum(axis=0).max() * np.abs(inverse).sum(axis=0).max()), inverse
