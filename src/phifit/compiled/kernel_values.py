"""Kernel functions, evaluated a tile at a time so that a product with their matrix never stores it."""

from math import sqrt

from phifit.arrays import Floats
from phifit.compiled.exponential import exp_negative
from phifit.compiled.jit import add_product, address_of, floats_at, fma, helper, kernel

GAUSSIAN, MATERN, LAPLACIAN, POWER = range(4)
#: Points whose values are computed together: with a dozen inputs they stay in the first-level cache.
TILE = 256
#: Any decaying kernel is zero at this distance; stopping there keeps ∞·0 out of Matérn's product.
_FAR = 1e3
#: A squared distance this far below the squared norms has lost too many digits to come from inner products.
_CANCELLED = 1e-3


@kernel
def evaluate(
    form: int,
    rate: float,
    first: float,
    second: float,
    centres: Floats,
    points: Floats,
    tile: Floats,
    matrix: Floats,
    coef: Floats,
    out: Floats,
    point_coef: Floats,
    back: Floats,
) -> None:
    """Fill whichever of `matrix`, `out` and `back` are not empty. `centres` is centres × inputs here."""
    inputs, size = points.shape
    at = address_of(tile) + 8 * inputs * TILE
    values = floats_at(at)
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        for d in range(inputs):
            source = floats_at(address_of(points) + 8 * (d * size + start))
            for i in range(count):
                tile[d, i] = source[i]
        for j in range(len(centres)):
            _pair_sums(form, address_of(centres) + 8 * j * inputs, address_of(tile), inputs, count)
            _shape(form, rate, first, second, at, count)
            if matrix.size:
                target = floats_at(address_of(matrix) + 8 * (j * size + start))
                for i in range(count):
                    target[i] = values[i]
            if out.size:
                target, factor = floats_at(address_of(out) + 8 * start), coef[j]
                for i in range(count):
                    target[i] = fma(factor, values[i], target[i])
            if back.size:
                source, total = floats_at(address_of(point_coef) + 8 * start), 0.0
                for i in range(count):
                    total = add_product(total, values[i], source[i])
                back[j] += total


@kernel
def from_products(
    form: int,
    rate: float,
    first: float,
    second: float,
    centres: Floats,
    points: Floats,
    centre_norms: Floats,
    point_norms: Floats,
    matrix: Floats,
) -> None:
    """Turn inner products into the kernel's values, given the squared norms."""
    size = matrix.shape[1]
    for j in range(len(matrix)):
        for i in range(0 if form == POWER else size):
            norms = centre_norms[j] + point_norms[i]
            square = norms - 2 * matrix[j, i]
            if not square >= _CANCELLED * norms:
                square = 0.0
                for d in range(len(points)):
                    square += (points[d, i] - centres[d, j]) ** 2
            matrix[j, i] = square
        _shape(form, rate, first, second, address_of(matrix) + 8 * j * size, size)


@kernel
def absolute_sums(points: Floats, matrix: Floats, values: Floats, coef: Floats, out: Floats) -> None:
    """For each input x, out[d, j] = Σ values[j, i]·coef[i]·|x[i] − x[j]|.

    Its last column gains Σ matrix[j, i]·|x[i] − x[j]| over i < j.
    """
    inputs, size = points.shape
    for j in range(size):
        row, near = floats_at(address_of(matrix) + 8 * j * size), floats_at(address_of(values) + 8 * j * size)
        for i in range(size):
            near[i] *= coef[i]
        for d in range(inputs):
            x, centre, total, image = floats_at(address_of(points) + 8 * d * size), points[d, j], 0.0, 0.0
            for i in range(j):
                total = add_product(total, row[i], abs(x[i] - centre))
            for i in range(size):
                image = add_product(image, near[i], abs(x[i] - centre))
            out[d, j] = image
            out[d, size] += total


@helper
def _pair_sums(form: int, centre_at: int, tile_at: int, inputs: int, count: int) -> None:
    """Squared distances, absolute distances or inner products, into the tile's last row.

    Differences are taken directly: expanding the square would lose the digits of close points.
    """
    centre, x, sums = floats_at(centre_at), floats_at(tile_at), floats_at(tile_at + 8 * inputs * TILE)
    for i in range(count):
        sums[i] = 0.0
    grouped = inputs & -4 if form < LAPLACIAN else 0
    for d in range(0, grouped, 4):
        x, c0, c1, c2, c3 = (
            floats_at(tile_at + 8 * d * TILE),
            centre[d],
            centre[d + 1],
            centre[d + 2],
            centre[d + 3],
        )
        for i in range(count):
            z0, z1, z2, z3 = x[i] - c0, x[i + TILE] - c1, x[i + 2 * TILE] - c2, x[i + 3 * TILE] - c3
            sums[i] = fma(z3, z3, fma(z2, z2, fma(z1, z1, fma(z0, z0, sums[i]))))
    for d in range(grouped, inputs):
        x, c = floats_at(tile_at + 8 * d * TILE), centre[d]
        if form == POWER:
            for i in range(count):
                sums[i] = fma(x[i], c, sums[i])
        elif form == LAPLACIAN:
            for i in range(count):
                sums[i] += abs(x[i] - c)
        else:
            for i in range(count):
                sums[i] = fma(x[i] - c, x[i] - c, sums[i])


@helper
def _shape(form: int, rate: float, first: float, second: float, at: int, count: int) -> None:
    """Turn the sums over inputs into the kernel's values."""
    values = floats_at(at)
    if form == POWER:
        degree = int(second)
        for i in range(count):
            base = fma(rate, values[i], first)
            square = base * base
            fourth = square * square
            low = (base if degree & 1 else 1.0) * (square if degree & 2 else 1.0)
            values[i] = low * (fourth if degree & 4 else 1.0) * (fourth * fourth if degree & 8 else 1.0)
    elif form == MATERN:
        for i in range(count):
            s = min(sqrt(rate * values[i]), _FAR)
            values[i] = fma(fma(second, s, first), s, 1.0) * exp_negative(s)
    else:
        for i in range(count):
            values[i] = exp_negative(rate * values[i])
