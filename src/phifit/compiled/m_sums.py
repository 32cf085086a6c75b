"""Kernels for the sums of a robust Newton step. `sums.Sums` says what they mean."""

from math import sqrt

from phifit.arrays import Floats, Ints
from phifit.compiled.gram import add_upper_gram
from phifit.compiled.jit import (
    add_product,
    add_unordered,
    address_of,
    each,
    floats_at,
    helper,
    interpretable,
)
from phifit.compiled.rho import terms_at
from phifit.compiled.tiles import PITCH, TILE, load_tile, tile_in

#: The scalar sums, and the columns of a tile that `dense_sums` needs beside two for each of the block's.
TOTALS, WORK_COLUMNS = 6, 3


@interpretable
def row_terms(shape: int, c: float, damping: float, rows: Floats, totals: Floats) -> None:
    """Turn the three `rows` (u, √w and counts) into each row's multipliers, and add to the scalar sums."""
    _terms(shape, c, damping, address_of(rows), 8 * rows.shape[1], rows.shape[1], totals)


@interpretable
def dense_sums(
    shape: int,
    c: float,
    damping: float,
    panels: Ints,
    centre: Floats,
    size: int,
    weights: Floats,
    counts: Floats,
    coef: Floats,
    scale: float,
    room: Floats,
    totals: Floats,
    out: Floats,
    u: Floats,
) -> None:
    """All the sums for a block with no sparse column, from one load of each tile instead of four.

    `out` comes zeroed. It receives the Hessian of [Φ | y], in a side that is a multiple of four,
    and then a row each for the score and the cross term. Empty `weights` or `counts` stand for ones.
    `u` receives each row's √w·r / scale, unless it is empty.
    """
    width, side, tile = coef.size, out.shape[1], tile_in(room)
    weighted, work = tile + side * PITCH, tile + 2 * side * PITCH
    first, second, third = floats_at(work), floats_at(work + PITCH), floats_at(work + 2 * PITCH)
    y = padding = floats_at(tile + width * PITCH)
    for i in each((side - width) * (PITCH // 8)):
        padding[i] = 0.0
    for start in range(0, size, TILE):
        count = min(TILE, size - start)
        load_tile(panels, centre, start, count, tile)
        for i in each(count):
            first[i], second[i], third[i] = y[i], 1.0, 1.0
        for i in each(count if weights.size else 0):
            second[i] = sqrt(weights[start + i])
        for i in each(count if counts.size else 0):
            third[i] = counts[start + i]
        for j in range(width):
            column, factor = floats_at(tile + j * PITCH), coef[j]
            for i in each(count):
                first[i] -= factor * column[i]
        inverse = 1 / scale
        for i in each(count):
            first[i] *= second[i] * inverse
        kept = floats_at(address_of(u) + 8 * start)
        for i in each(count if u.size else 0):
            kept[i] = first[i]
        _terms(shape, c, damping, work, PITCH, count, totals)
        for j in range(side):
            column, target = floats_at(tile + j * PITCH), floats_at(weighted + j * PITCH)
            score = cross = 0.0
            for i in each(count):
                score, cross = (
                    add_product(score, column[i], first[i]),
                    add_product(cross, column[i], second[i]),
                )
            for i in each(count):
                target[i] = third[i] * column[i]
            out[side, j] += score
            out[side + 1, j] += cross
        add_upper_gram(weighted, tile, count, width + 1, address_of(out), side)
    for a in range(side):
        for b in range(a):
            out[a, b] = out[b, a]


@helper
def _terms(shape: int, c: float, damping: float, at: int, pitch: int, size: int, totals: Floats) -> None:
    """Overwrite u, √w and counts by the multipliers of φ in the score and the cross term, and of φφᵀ."""
    first, second, third = floats_at(at), floats_at(at + pitch), floats_at(at + 2 * pitch)
    sum_rho = sum_psi2 = sum_psi_u = sum_dpsi_u2 = sum_dpsi = sum_curvature = 0.0
    for i in each(size):
        u, root, count = first[i], second[i], third[i]
        rho, psi, dpsi, weight = terms_at(shape, c, u)
        curvature = dpsi + damping * (weight - dpsi)
        first[i], second[i] = count * root * psi, count * root * dpsi * u
        third[i] = count * root * root * curvature
        sum_rho = add_unordered(sum_rho, count * rho)
        sum_psi2 = add_unordered(sum_psi2, count * psi * psi)
        sum_psi_u = add_unordered(sum_psi_u, count * psi * u)
        sum_dpsi_u2 = add_unordered(sum_dpsi_u2, count * dpsi * u * u)
        sum_dpsi = add_unordered(sum_dpsi, count * dpsi)
        sum_curvature = add_unordered(sum_curvature, count * abs(curvature))
    sums = (sum_rho, sum_psi2, sum_psi_u, sum_dpsi_u2, sum_dpsi, sum_curvature)
    for k in range(TOTALS):
        totals[k] += sums[k]
