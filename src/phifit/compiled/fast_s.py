"""The inner loops of the search for an S-estimate. Their rows are dense and already multiplied by √w."""

from math import exp, sqrt

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import uniform_at
from phifit.compiled.jit import (
    add_product,
    add_unordered,
    address_of,
    each,
    floats_at,
    helper,
    interpretable,
)
from phifit.compiled.rho import bisquare_at

#: A row whose part outside the span of those already drawn is below this share of it adds nothing.
_DEPENDENT = 1e-7
#: The share of its diagonal that is added to a normal matrix, so that a direction without rows stays still.
_RIDGE = 1e-11
_SCALE_STEPS = 100


@interpretable
def fit_subsets(rows: Floats, pool: Ints, key: int, free: Floats, out: Floats) -> None:
    """Fill each row of `out`, which comes zeroed, with the exact fit to a random nonsingular subset.

    Rows are drawn one at a time, and one that depends on the earlier ones is passed over (Koller and
    Stahel, 2017). `free` holds the directions that leave the earlier rows fitted, and each row's part in
    them. Draws come from `pool` at first, and then go through all rows, to find those of a rare level.
    """
    size, width = rows.shape[0], out.shape[1]
    draws = 3 * width
    for candidate in range(out.shape[0]):
        for a in range(width):
            for j in range(width):
                free[a, j] = 1.0 if a == j else 0.0
        left, i = width, 0
        for draw in range(draws + size):
            if draw <= draws:
                i = pool[int(uniform_at(candidate * (draws + 1) + draw, key) * pool.size)]
            else:
                i = i + 1 if i + 1 < size else 0
            pivot, residual, length = 0, rows[i, width], 0.0
            for j in range(width):
                residual -= rows[i, j] * out[candidate, j]
                length += abs(rows[i, j])
            for a in range(left):
                part = 0.0
                for j in range(width):
                    part = add_product(part, free[a, j], rows[i, j])
                free[a, width] = part
                pivot = a if abs(part) > abs(free[pivot, width]) else pivot
            if not abs(free[pivot, width]) > _DEPENDENT * length:
                continue
            left -= 1
            for j in range(width + 1):
                free[pivot, j], free[left, j] = free[left, j], free[pivot, j]
            for j in range(width):
                out[candidate, j] += residual / free[left, width] * free[left, j]
            for a in range(left):
                ratio = free[a, width] / free[left, width]
                for j in range(width):
                    free[a, j] -= ratio * free[left, j]
            if left == 0:
                break


@interpretable
def reweight(
    columns: Floats,
    counts: Floats,
    c: float,
    target: float,
    floor: float,
    steps: int,
    tolerance: float,
    fits: Floats,
    work: Floats,
    normal: Floats,
) -> None:
    """Improve each row of `fits`, its coefficients and then its scale, by reweighted least squares.

    `columns` is [Φ | y] transposed. The scale follows the fit, so that Σρ = `target`; with a target of
    0 it stays as it is. A fit is left once it moves by less than `tolerance` scales.
    """
    width, size = columns.shape[0] - 1, columns.shape[1]
    residuals, weights = floats_at(address_of(work)), floats_at(address_of(work) + 8 * size)
    weighted, table = floats_at(address_of(work) + 16 * size), address_of(columns)
    for candidate in range(fits.shape[0]):
        scale, last = fits[candidate, width], steps
        for step in range(steps + 1):
            for i in each(size):
                residuals[i] = columns[width, i]
            for j in range(width):
                column, coef = floats_at(table + 8 * j * size), fits[candidate, j]
                for i in each(size):
                    residuals[i] -= coef * column[i]
            if target > 0:
                precision = tolerance if step == last else 0.1
                scale = m_scale(work, counts, c, target, floor, scale, precision)
            if step == last or scale <= floor:
                break
            sum_weights, inverse = 0.0, 1 / scale
            for i in each(size):
                weights[i] = counts[i] * bisquare_at(residuals[i] * inverse, 1 / c)[3]
                sum_weights = add_unordered(sum_weights, weights[i])
            for a in range(width):
                column = floats_at(table + 8 * a * size)
                for i in each(size):
                    weighted[i] = weights[i] * column[i]
                for b in range(a + 2):
                    other, total = floats_at(table + 8 * b * size if b <= a else address_of(work)), 0.0
                    for i in each(size):
                        total = add_product(total, weighted[i], other[i])
                    normal[a, b if b <= a else width] = total
            if _solve(normal) <= sum_weights * (tolerance * scale) ** 2:
                last = step + 1
            for j in range(width):
                fits[candidate, j] += normal[j, width]
        fits[candidate, width] = scale


@interpretable
def m_scale(
    residuals: Floats, counts: Floats, c: float, target: float, floor: float, scale: float, precision: float
) -> float:
    """The scale at which Σρ = target, by Newton's method on its logarithm."""
    reach, change = 1.0, 0.0
    for _ in range(_SCALE_STEPS):
        loss, sum_psi_u, inverse = 0.0, 0.0, 1 / scale
        for i in each(counts.size):
            rho, psi, _, _ = bisquare_at(residuals[i] * inverse, 1 / c)
            loss = add_product(loss, counts[i], rho)
            sum_psi_u = add_product(sum_psi_u, counts[i] * psi, residuals[i] * inverse)
        change, reach = scale_step(loss - target, sum_psi_u, change, reach)
        scale = max(scale * exp(change), floor)
        if abs(change) <= precision or (scale == floor and change <= 0):
            break
    return scale


@interpretable
def scale_step(excess: float, sum_psi_u: float, previous: float, reach: float) -> tuple[float, float]:
    """The change of the log scale, and the limit on it, which grows while it binds and shrinks on a turn.

    Σρ is flat far from its root, on both sides, so that Newton's own step would be much too long there.
    The limit grows by less than it shrinks, or the steps could cycle around the root.
    """
    if abs(previous) >= reach or excess * previous < 0:
        reach = min(1.5 * reach, 64.0) if excess * previous > 0 else abs(previous) / 2
    if abs(excess) < reach * sum_psi_u:
        return excess / sum_psi_u, reach
    return reach if excess > 0 else -reach, reach


@helper
def _solve(normal: Floats) -> float:
    """Cholesky on the lower triangle; the last column becomes the solution. Gives its squared length."""
    width, length = normal.shape[0], 0.0
    for a in range(width):
        pivot, right = normal[a, a] * (1 + _RIDGE), normal[a, width]
        for b in range(a):
            total = normal[a, b]
            for j in range(b):
                total -= normal[a, j] * normal[b, j]
            normal[a, b] = total = total * normal[b, b]
            pivot -= total * total
            right -= total * normal[b, width]
        normal[a, a] = 1 / sqrt(pivot) if pivot > 0 else 0.0
        normal[a, width] = right * normal[a, a]
        length += normal[a, width] ** 2
    for a in range(width - 1, -1, -1):
        normal[a, width] *= normal[a, a]
        for b in range(a):
            normal[b, width] -= normal[a, b] * normal[a, width]
    return length
