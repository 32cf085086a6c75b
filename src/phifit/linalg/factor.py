"""Factorising a Gram matrix of [Φ | y]: in float64 where that is accurate, else in double-double."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.compensated import over, plus_product
from phifit.jit import address_of, floats_at, helper, kernel
from phifit.linalg.basis import Basis

#: A column is redundant when its residual on the earlier ones is within this many roundings of the inputs.
REDUNDANT_ROUNDINGS = 10.0
#: What a double-double Gram matrix can resolve, relative to the columns that make up a residual.
RESOLUTION = 8 * EPS
#: The share of its squares that a column's residual must keep for float64 to know it is not redundant.
SURE_SHARE = 1e-8
#: Added to the diagonal, this keeps a singular Gram matrix positive through its rounding errors.
_LIFT = 1e-12
#: Columns up to which the product of two squares costs less than avoiding it.
FEW_COLUMNS = 64


@dataclass(eq=False, slots=True)
class Factor:
    """The least-squares fit, and the geometry of Φ that other solvers start from. All in the working basis.

    With W the rows' mass, `whiten` (columns × rank) makes (Φ·whiten)ᵀ·W·(Φ·whiten) the identity. It is
    triangular in the order of elimination, with zero rows for the columns that are not `kept`. `null`
    (columns × redundant columns) holds the combinations that vanish. `coef` and `coef_low` are
    responses × columns.
    """

    gram: Floats
    kept: Mask
    whiten: Floats
    null: Floats
    coef: Floats
    coef_low: Floats | None
    rss: Floats

    @property
    def rank(self) -> int:
        return self.whiten.shape[1]

    def condition(self) -> float:
        """The 1-norm condition number of the kept columns' unit-diagonal Gram matrix, or a little more."""
        if self.rank == 0:
            return 1.0
        gram, whiten = self.gram[: self.kept.size, : self.kept.size], self.whiten
        if not self.kept.all():
            gram, whiten = gram[self.kept][:, self.kept], whiten[self.kept]
        norms = np.sqrt(gram.diagonal())
        return float((np.abs(gram) @ (1 / norms) / norms).max()) * _inverse_norm(whiten, norms)


def _inverse_norm(whiten: Floats, norms: Floats) -> float:
    """The 1-norm of the scaled whiten·whitenᵀ; or a quick bound, if one column shows it to be close."""
    if norms.size > FEW_COLUMNS:
        sizes = np.abs(whiten)
        bounds = sizes @ (norms @ sizes) * norms
        worst = bounds.argmax()
        if bounds[worst] <= 2 * norms[worst] * (np.abs(whiten @ whiten[worst]) @ norms):
            return float(bounds[worst])
    return float((np.abs(whiten @ whiten.T) @ norms * norms).max())


def cholesky(gram: Floats, basis: Basis, kept: Mask | None = None) -> Factor | None:
    """The float64 factor, or None if a column may be redundant, which float64 cannot decide.

    Columns that are not `kept` are taken to be redundant, which `vanish` must confirm.
    """
    from scipy.linalg.lapack import dpotrf, dtrtri

    width = basis.width
    square = gram[:width, :width] if kept is None else gram[:width, :width][kept][:, kept]
    # LAPACK's lower triangle is NumPy's upper one, so nothing is transposed in memory.
    lower, failed = dpotrf(square.T, lower=True)
    if failed:
        return None
    whiten = inverse = dtrtri(lower, lower=True, overwrite_c=True)[0].T
    if kept is None:
        kept, null = np.ones(width, bool), np.empty((width, 0))
    else:
        whiten = np.zeros((width, len(inverse)))
        whiten[kept] = inverse
        null = np.eye(width)[:, ~kept] - whiten @ (whiten.T @ gram[:width, :width][:, ~kept] * earlier(kept))
    # Column j of whiten is the combination that leaves column j's residual, scaled to a norm of one.
    if not (_rounding(gram, basis)[:width] @ np.abs(whiten)).max() < 1:
        return None
    turned = gram[width:, :width] @ whiten
    rss = gram.diagonal()[width:] - np.einsum("ij,ij->i", turned, turned)
    return Factor(gram, kept, whiten, null, turned @ whiten.T, None, rss)


def surely_kept(gram: Floats, width: int) -> Mask:
    """The columns that are far from any combination of those before them."""
    from scipy.linalg.lapack import dpotrf

    squares = gram.diagonal()[:width]
    upper, failed = dpotrf(gram[:width, :width] + np.diag(np.where(squares > 0, _LIFT * squares, 1.0)))
    return (np.square(upper.diagonal()) > SURE_SHARE * squares) & (squares > 0) & (not failed)


def earlier(kept: Mask) -> Mask:
    """Kept columns × other columns: whether the kept one comes first."""
    return np.flatnonzero(kept)[:, None] < np.flatnonzero(~kept)


def vanish(factor: Factor, squares: Floats, basis: Basis) -> bool:
    """Whether the `null` combinations, with these sums of squares over the rows, are mere rounding."""
    noise = _rounding(factor.gram, basis)[: basis.width] @ np.abs(factor.null)
    return bool((squares <= noise * noise).all())


def exact_factor(gram: Floats, basis: Basis) -> Factor:
    """The factor of a double-double Gram matrix. Of columns that repeat each other, the first is kept.

    `gram` is left holding Lᵀ of its L·D·Lᵀ above the diagonal.
    """
    width, order = basis.width, basis.lenders_first()
    given, rounding = None if order is None else gram.copy(), _rounding(gram[0], basis)
    factor = _eliminated(gram, rounding, width)
    if given is None or order is None or factor.rank == width:
        return factor
    # Only in this order is a column that is redundant in the working basis so in the user's as well.
    both, back = np.r_[order, width : gram.shape[1]], order.argsort()
    turned = _eliminated(np.ascontiguousarray(given[:, both][:, :, both]), rounding[both], width)
    assert turned.coef_low is not None
    null = turned.null[back][:, order[~turned.kept].argsort()]
    coef, low = turned.coef.take(back, axis=1), turned.coef_low.take(back, axis=1)
    return Factor(factor.gram, turned.kept[back], turned.whiten[back], null, coef, low, turned.rss)


def _eliminated(gram: Floats, rounding: Floats, width: int) -> Factor:
    side, high = gram.shape[1], gram[0].copy()
    combinations, pivots = np.zeros((2, side, side)), np.zeros((2, side))
    eliminate(gram, rounding, width, combinations, pivots)
    kept, residuals = pivots[0, :width] > 0, combinations[0, :width, :width]
    if np.count_nonzero(kept) == width:
        whiten, null = residuals.T / np.sqrt(pivots[0, :width]), residuals[:0].T
    else:
        whiten, null = residuals[kept].T / np.sqrt(pivots[0, :width][kept]), residuals[~kept].T
    coef = 0.0 - combinations[:, width:, :width]
    return Factor(high, kept, np.ascontiguousarray(whiten), null, coef[0], coef[1], pivots[0, width:])


def _rounding(gram: Floats, basis: Basis) -> Floats:
    """How large a residual each column can leave through rounding alone.

    The inputs were rounded before they were shifted, so their share goes with the unshifted norm.
    """
    width, norms = basis.width, np.sqrt(gram.diagonal())
    rounding = RESOLUTION * norms
    unshifted = norms[:width] + np.abs(basis.shift * basis.scale) * norms[0]
    unshifted[: basis.design.intercept] = 0.0
    rounding[:width] += unshifted * (REDUNDANT_ROUNDINGS * basis.design.precision)
    return rounding


@kernel
def eliminate(gram: Floats, rounding: Floats, width: int, combinations: Floats, pivots: Floats) -> None:
    """L·D·Lᵀ a column at a time, leaving out redundant columns and never eliminating by a response.

    Row j of `combinations` becomes the coefficients that make column j's residual on the kept columns
    before it, and `pivots` its squared norm, or 0 if that is rounding. `gram` is overwritten by L
    below the diagonal and by Lᵀ above, so that both substitutions run along rows.
    """
    side = gram.shape[1]
    plane = side * side
    for j in range(side):
        earlier = min(j, width)
        row, combination = address_of(gram) + 8 * j * side, address_of(combinations) + 8 * j * side
        pivot, pivot_low = gram[0, j, j], gram[1, j, j]
        for k in range(earlier):
            part, part_low, ratio, ratio_low = gram[0, j, k], gram[1, j, k], 0.0, 0.0
            if pivots[0, k] > 0:
                ratio, ratio_low = over(part, part_low, pivots[0, k], pivots[1, k])
                pivot, pivot_low = plus_product(pivot, pivot_low, -part, -part_low, ratio, ratio_low)
                _subtract(row, address_of(gram) + 8 * k * side, part, part_low, k + 1, earlier, plane)
            gram[0, j, k] = gram[0, k, j] = ratio
            gram[1, j, k] = gram[1, k, j] = ratio_low
            combinations[0, j, k], combinations[1, j, k] = -ratio, -ratio_low
        combinations[0, j, j], noise = 1.0, rounding[j]
        for k in range(earlier - 1, -1, -1):
            part, part_low = combinations[0, j, k], combinations[1, j, k]
            if part != 0:
                noise += abs(part) * (rounding[k] if j < width else RESOLUTION * sqrt(gram[0, k, k]))
                _subtract(combination, address_of(gram) + 8 * k * side, part, part_low, 0, k, plane)
        if pivot > noise * noise:
            pivots[0, j], pivots[1, j] = pivot, pivot_low


@helper
def _subtract(
    target: int, source: int, factor: float, factor_low: float, start: int, stop: int, plane: int
) -> None:
    """target[start:stop] −= factor · source[start:stop], with low parts `plane` values on."""
    y, x = floats_at(target), floats_at(source)
    for i in range(start, stop):
        y[i], y[i + plane] = plus_product(y[i], y[i + plane], -factor, -factor_low, x[i], x[i + plane])
