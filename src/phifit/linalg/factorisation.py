"""Factorising a Gram matrix of [Φ | y]: in float64 where that is accurate, else in double-double."""

from dataclasses import dataclass, replace

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.compiled.elimination import RESOLUTION as RESOLUTION
from phifit.compiled.elimination import eliminate, norms_to_rounding
from phifit.rows.working_basis import WorkingBasis

#: A column is redundant when its residual on the earlier ones is within this many roundings of the inputs.
REDUNDANT_ROUNDINGS = 10.0
#: The share of its squares that a column's residual must keep for float64 to know it is not redundant.
SURE_SHARE = 1e-8
#: A column with less than this share in a vanishing combination is there by rounding, even float32's.
NO_PART = 1e-5
#: Added to the diagonal, this keeps a singular Gram matrix positive through its rounding errors.
_LIFT = 1e-12
#: Columns up to which the product of two squares costs less than avoiding it.
FEW_COLUMNS = 64
#: The most steps of a norm's estimate, and an allowance for the little that it may fall short.
_CLIMBS, _UNDERESTIMATE = 3, 1.5


@dataclass(eq=False, slots=True)
class GramFactorisation:
    """The least-squares fit, and the geometry of Φ that other solvers start from. All in the working basis.

    With W = weights·counts, `whiten` (columns × rank) makes (Φ·whiten)ᵀ·W·(Φ·whiten) the identity. It is
    triangular in the order of elimination, with zero rows for the columns that are not `kept`. `null`
    (columns × redundant columns) holds the combinations that vanish. `coef` and `coef_low` are
    responses × columns. `leftover` is the norm on the rows of each redundant column's combination, and 0
    for the others. `closeness` is the largest share of a kept column's residual that rounding could explain.
    """

    gram: Floats
    kept: Mask
    whiten: Floats
    null: Floats
    coef: Floats
    coef_low: Floats | None
    rss: Floats
    leftover: Floats | float = 0.0
    closeness: float = 0.0

    @property
    def rank(self) -> int:
        return self.whiten.shape[1]

    @property
    def norms(self) -> Floats:
        """Of the columns of Φ."""
        return np.sqrt(self.gram.diagonal()[: self.kept.size])

    def inflation(self) -> float:
        """The sum of the kept columns' variance inflations, which is about the condition number."""
        scaled = self.norms[:, None] * self.whiten
        return float(np.vdot(scaled, scaled))

    def condition(self) -> float:
        """The 1-norm condition number of the kept columns' unit-diagonal Gram matrix, or about that."""
        if self.rank == 0:
            return 1.0
        gram, whiten = self.gram[: self.kept.size, : self.kept.size], self.whiten
        if not self.kept.all():
            gram, whiten = gram[self.kept][:, self.kept], whiten[self.kept]
        norms = np.sqrt(gram.diagonal())
        return float((np.abs(gram) @ (1 / norms) / norms).max()) * _inverse_norm(whiten, norms)


def _inverse_norm(whiten: Floats, norms: Floats) -> float:
    """The 1-norm of the scaled whiten·whitenᵀ; with many columns, an estimate by a climb, as in LAPACK.

    It starts from the greatest diagonal entry, and so cannot miss a few columns that nearly repeat.
    """
    if norms.size <= FEW_COLUMNS:
        return float((np.abs(whiten @ whiten.T) @ norms * norms).max())
    at, size = int((np.einsum("ij,ij->i", whiten, whiten) * norms**2).argmax()), 0.0
    for _ in range(_CLIMBS):
        column = whiten @ whiten[at] * norms * norms[at]
        if (total := float(np.abs(column).sum())) <= size:
            break
        at, size = int(np.abs(whiten @ ((np.sign(column) * norms) @ whiten) * norms).argmax()), total
    return _UNDERESTIMATE * size


def cholesky(gram: Floats, basis: WorkingBasis, order: Ints | None = None) -> GramFactorisation | None:
    """The float64 factor, or None if a column may be redundant, which float64 cannot decide.

    With `order`, only those columns are kept, and `null` is left empty.
    """
    from scipy.linalg.lapack import dpotrf, dtrtri

    width = basis.width
    square = gram[:width, :width] if order is None else gram[np.ix_(order, order)]
    # LAPACK's lower triangle is NumPy's upper one, so nothing is transposed in memory.
    lower, failed = dpotrf(square.T, lower=True)
    if failed:
        return None
    whiten = inverse = dtrtri(lower, lower=True, overwrite_c=True)[0].T
    kept = np.full(width, order is None)
    if order is not None:
        whiten = np.zeros((width, len(inverse)))
        whiten[order], kept[order] = inverse, True
    # Column j of whiten is the combination that leaves column j's residual, scaled to a norm of one.
    closeness = float((rounding_of(gram.diagonal(), basis)[:width] @ np.abs(whiten)).max())
    if not closeness < 1:
        return None
    turned = gram[width:, :width] @ whiten
    rss = gram.diagonal()[width:] - np.einsum("ij,ij->i", turned, turned)
    return GramFactorisation(
        gram, kept, whiten, np.empty((width, 0)), turned @ whiten.T, None, rss, 0.0, closeness
    )


def surely_kept(gram: Floats, order: Ints) -> Ints:
    """Those of the columns in `order` that are far from any combination of the ones before them."""
    from scipy.linalg.lapack import dpotrf

    squares, lifted = gram.diagonal()[order], gram[np.ix_(order, order)]
    np.fill_diagonal(lifted, squares + np.where(squares > 0, _LIFT * squares, 1.0))
    upper, failed = dpotrf(lifted)
    return order[(np.square(upper.diagonal()) > SURE_SHARE * squares) & (squares > 0) & (not failed)]


def exact_factor(gram: Floats, basis: WorkingBasis) -> GramFactorisation:
    """The factor of a double-double Gram matrix, with the columns in their own order.

    `gram` is left holding Lᵀ of its L·D·Lᵀ above the diagonal.
    """
    return _eliminated(gram, gram[0].copy(), rounding_of(gram[0].diagonal(), basis), basis.width)


def ranked_factor(gram: Floats, basis: WorkingBasis) -> GramFactorisation:
    """The factor of a double-double Gram matrix, which keeps columns by the basis's precedence."""
    width, rounding = basis.width, rounding_of(gram[0].diagonal(), basis)
    factor = _eliminated(gram.copy(), gram[0], rounding, width)
    if factor.rank == width or (np.diff(order := basis.precedence()) > 0).all():
        return factor
    both, back = np.r_[order, width : gram.shape[1]], order.argsort()
    turned = _eliminated(np.ascontiguousarray(gram[:, both[:, None], both]), gram[0], rounding[both], width)
    assert turned.coef_low is not None
    return replace(
        turned,
        kept=turned.kept[back],
        whiten=turned.whiten[back],
        null=turned.null[back][:, order[~turned.kept].argsort()],
        coef=turned.coef.take(back, axis=1),
        coef_low=turned.coef_low.take(back, axis=1),
        leftover=np.broadcast_to(turned.leftover, width)[back],
    )


def _eliminated(gram: Floats, high: Floats, rounding: Floats, width: int) -> GramFactorisation:
    side = gram.shape[1]
    combinations, pivots = np.zeros((2, side, side)), np.zeros((2, side))
    closeness = eliminate(gram, rounding, width, combinations, pivots)
    # With thousands of columns, a working copy that outlived its use would set the peak of memory.
    del gram
    norms, residuals = np.sqrt(pivots[0, :width]), combinations[0, :width, :width]
    kept, null = norms > 0, np.empty((width, 0))
    leftover: Floats | float = 0.0
    if np.count_nonzero(kept) < width:
        norms, residuals, null = norms[kept], residuals[kept], residuals[~kept].T
        leftover = np.where(kept, 0.0, pivots[1, :width])
    coef, whiten = 0.0 - combinations[:, width:, :width], np.divide(residuals.T, norms, order="C")
    return GramFactorisation(
        high, kept, whiten, null, coef[0], coef[1], pivots[0, width:], leftover, closeness
    )


def rounding_of(squares: Floats, basis: WorkingBasis) -> Floats:
    """How large a residual each column, with these sums of squares, can leave through rounding alone.

    The inputs were rounded before they were shifted, so their share goes with the unshifted norm.
    """
    norms, shares = np.sqrt(squares), np.empty(basis.width)
    shares[:] = REDUNDANT_ROUNDINGS * basis.precision
    norms_to_rounding(norms, basis.centre, shares, int(basis.design.intercept))
    return norms
