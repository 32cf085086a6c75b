"""Symmetric Gaussian elimination in double-double, which decides the rank as it goes."""

from math import sqrt

from phifit.arrays import EPS, Floats
from phifit.compiled.compensated import over, plus_product
from phifit.compiled.jit import address_of, each, floats_at, helper, interpretable

#: What a double-double Gram matrix can resolve, relative to the columns that make up a residual.
RESOLUTION = 8 * EPS


@interpretable
def norms_to_rounding(norms: Floats, centre: Floats, shares: Floats, first: int) -> None:
    """Make each norm what can be resolved of it, plus, from `first` on, its share of the unshifted norm."""
    root_of_total = norms[0]
    for j in range(norms.size):
        norm = norms[j]
        norms[j] = RESOLUTION * norm
        if first <= j < shares.size:
            norms[j] += shares[j] * (norm + abs(centre[0, j] * centre[1, j]) * root_of_total)


@interpretable
def eliminate(gram: Floats, rounding: Floats, width: int, combinations: Floats, pivots: Floats) -> float:
    """L·D·Lᵀ a column at a time, leaving out redundant columns and never eliminating by a response.

    Row j of `combinations` becomes the coefficients that make column j's residual on the kept columns
    before it, and `pivots` its squared norm, or, if that is rounding, 0 with the norm as its low part.
    `gram` is overwritten by L below the diagonal and by Lᵀ above, so that both substitutions run along
    rows. The result is the factor's `closeness`.
    """
    side = gram.shape[1]
    plane, closeness = side * side, 0.0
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
            if j < width and noise > closeness * sqrt(pivot):
                closeness = noise / sqrt(pivot)
        else:
            pivots[1, j] = sqrt(abs(pivot))
    return closeness


@helper
def _subtract(
    target: int, source: int, factor: float, factor_low: float, start: int, stop: int, plane: int
) -> None:
    """target[start:stop] −= factor · source[start:stop], with low parts `plane` values on."""
    y, x = floats_at(target), floats_at(source)
    for i in each(start, stop):
        y[i], y[i + plane] = plus_product(y[i], y[i + plane], -factor, -factor_low, x[i], x[i + plane])
