"""The simplex method for: minimise Σ w·ρ(r − φᵀd) − linearᵀd, with ρ the check loss.

A vertex is a *basis* of as many rows as there are columns, all with a zero residual. Each pivot frees
the one whose edge descends most steeply, and follows that edge past as many sign changes as still
lower the loss (Barrodale and Roberts, 1973): a weighted median. The start need not be a vertex: slots
of the basis that no row holds yet are free coordinates, and are filled first.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.jit import add_product, address_of, floats_at, helper, kernel
from phifit.solvers.quantile.kept import Matrix

FREE = -1
#: Pivots per column after which the updated inverse and residuals are no longer trusted. Ten are usual.
PIVOTS_PER_COLUMN = 60


class Vertex(NamedTuple):
    """Where the simplex stopped. Unless `optimal`, the problem is unbounded or the pivots ran out.

    Row j of `edges` is the step that raises the fit by one at row `basis[j]` and keeps it at the others.
    """

    step: Floats
    basis: Ints
    edges: Floats
    duals: Floats
    pivots: int
    optimal: bool


def simplex(
    phi: Matrix,
    residuals: Floats,
    weights: Floats,
    linear: Floats,
    tau: float,
    noise: float,
    basis: Ints | None = None,
) -> Vertex:
    """The optimal vertex, starting from d = 0, where the rows of `basis` (if given) have zero residuals.

    The columns should be about orthonormal. `noise` is the norm of the rounding error in the gradient.
    """
    width = linear.size
    sides = np.where(residuals < 0, -1.0, 1.0)
    duals = 0.5 * sides + (tau - 0.5)
    if basis is None:
        basis, edges = np.full(width, FREE), np.eye(width)
    else:
        basis, edges = basis.copy(), np.ascontiguousarray(np.linalg.inv(phi.take(basis).array().T))
        sides[basis] = duals[basis] = 0.0
    columns, rows = np.zeros((6, width)), np.empty((6, residuals.size + 2))
    columns[0] = phi.transposed(weights * duals) + linear
    rows[0, :-2], rows[1, :-2], rows[2, :-2] = residuals, sides, weights
    order = np.empty((2, residuals.size + 2), np.int64)
    dense = np.ascontiguousarray(phi.dense)
    flatness = 3 * abs(float(residuals[::8] @ sides[::8])) / (residuals.size // 8 + 1)
    state = basis, edges, columns, rows, order, duals
    pivots = _descend(dense, phi.at, *phi.compressed(), tau, noise, flatness, *state)
    return Vertex(columns[1], basis, edges, duals, pivots if pivots >= 0 else ~pivots, pivots >= 0)


@kernel
def _descend(
    dense: Floats,
    at: Ints,
    starts: Ints,
    indices: Ints,
    values: Floats,
    tau: float,
    noise: float,
    flatness: float,
    basis: Ints,
    edges: Floats,
    columns: Floats,
    rows: Floats,
    order: Ints,
    duals: Floats,
) -> int:
    """Pivot until no edge descends. Gives the number of pivots, complemented if that never happened.

    `columns` holds the pull of the rows outside the basis, the step so far, the entering row, each
    edge's gain and length, and whether it is given up. `rows` holds the residuals, their sides (0 in the basis), the weights, and
    room for the change of the fit along an edge and for the crossings. `flatness` guesses one over the
    residuals' density at zero.
    """
    width, size = basis.size, duals.size
    pull, step = floats_at(address_of(columns)), floats_at(address_of(columns) + 8 * width)
    entering_row = floats_at(address_of(columns) + 16 * width)
    residuals, change = floats_at(address_of(rows)), floats_at(address_of(rows) + 24 * (size + 2))
    pivots, slot, bounded = 0, FREE, True
    while True:
        _update_edges(edges, columns, slot)
        slot, steepest, excess = FREE, 0.0, 0.0
        for j in range(width):
            gain, length, row = columns[3, j], columns[4, j], basis[j]
            beyond = abs(gain) - (0.0 if row == FREE else rows[2, row] * (1 - tau if gain > 0 else tau))
            score = beyond / length if row != FREE else 1e100 * (beyond / length + noise)
            if score > steepest and score > 2 * noise and columns[5, j] == 0:
                slot, steepest, excess = j, score, beyond
        if slot == FREE or pivots > PIVOTS_PER_COLUMN * (width + 4):
            break
        sign, length = 1.0 if columns[3, slot] > 0 else -1.0, columns[4, slot]
        edge = floats_at(address_of(edges) + 8 * slot * width)
        _along(dense, at, starts, indices, values, edge, change)
        # Stopping short by the noise keeps a row whose change is mere rounding out of the basis.
        need = excess - noise * length if excess > 2 * noise * length else noise * length
        reach = 3 * flatness * need / (length * length) if flatness > 0 else np.inf
        crossed, distance, enough = _line_search(rows, order, sign, need, reach, 4 * noise * length)
        if not enough:
            columns[5, slot], bounded = 1.0, False
        if crossed == 0:
            slot = FREE
            continue
        flatness = 0.5 * (distance * length * length / need + (flatness if pivots > 1 else 0.0))
        leaving, entering, distance = basis[slot], order[1, crossed - 1], sign * distance
        for i in range(size):
            residuals[i] -= distance * change[i]
        for j in range(width):
            step[j] += distance * edge[j]
            entering_row[j] = 0.0
        # The rows that crossed, the entering one, the leaving one, and the entering one again to copy it.
        for k in range(crossed + 2):
            row, target = order[1, k] if k < crossed else leaving if k == crossed else entering, pull
            if row == FREE:
                continue
            if k > crossed:
                factor, target = 1.0, entering_row
            else:
                side = rows[1, row]
                after = -side if k < crossed - 1 else 0.0 if k < crossed else -sign
                factor = rows[2, row] * (0.5 * (after - side) + (tau - 0.5) * (abs(after) - abs(side)))
                rows[1, row] = after
            for j in range(at.size):
                target[at[j]] += factor * dense[j, row]
            if values.size:
                for j in range(starts[row], starts[row + 1]):
                    target[indices[j]] += factor * values[j]
        basis[slot], residuals[entering] = entering, 0.0
        pivots += 1
    for i in range(size):
        duals[i] = 0.5 * rows[1, i] + (tau - 0.5)
    for j in range(width):
        if basis[j] != FREE:
            duals[basis[j]] = -columns[3, j] / rows[2, basis[j]]
    return pivots if bounded and slot == FREE else ~pivots


@helper
def _update_edges(edges: Floats, columns: Floats, slot: int) -> None:
    """Put the entering row in `slot`, unless that is FREE, and measure each edge's gain and length."""
    width = edges.shape[0]
    pull, row = floats_at(address_of(columns)), floats_at(address_of(columns) + 16 * width)
    first = 0 if slot == FREE else slot
    pivot = floats_at(address_of(edges) + 8 * first * width)
    for turn in range(first, first + width):
        j = turn if turn < width else turn - width
        edge, rise, gain, square = floats_at(address_of(edges) + 8 * j * width), 0.0, 0.0, 0.0
        for k in range(width):
            rise = add_product(rise, edge[k], row[k])
        if j == slot:
            for k in range(width):
                edge[k] /= rise
        elif rise != 0 and slot != FREE:
            for k in range(width):
                edge[k] -= rise * pivot[k]
        for k in range(width):
            gain, square = add_product(gain, edge[k], pull[k]), add_product(square, edge[k], edge[k])
        columns[3, j], columns[4, j] = gain, sqrt(square)


@helper
def _along(
    dense: Floats, at: Ints, starts: Ints, indices: Ints, values: Floats, edge: Floats, change: Floats
) -> None:
    """change = Φ·edge, four columns at a time to spare the stores."""
    count, size = dense.shape
    for i in range(size):
        change[i] = 0.0
    for j in range(0, count, 4):
        k1, k2, k3 = j + (j + 1 < count), j + 2 * (j + 2 < count), j + 3 * (j + 3 < count)
        a, b, c, d = edge[at[j]], edge[at[k1]] * (k1 > j), edge[at[k2]] * (k2 > j), edge[at[k3]] * (k3 > j)
        x0, x1 = floats_at(address_of(dense) + 8 * j * size), floats_at(address_of(dense) + 8 * k1 * size)
        x2, x3 = floats_at(address_of(dense) + 8 * k2 * size), floats_at(address_of(dense) + 8 * k3 * size)
        for i in range(size):
            change[i] += a * x0[i] + b * x1[i] + (c * x2[i] + d * x3[i])
    for i in range(size if values.size else 0):
        for k in range(starts[i], starts[i + 1]):
            change[i] += values[k] * edge[indices[k]]


@helper
def _line_search(
    rows: Floats, order: Ints, sign: float, need: float, reach: float, least: float
) -> tuple[int, float, bool]:
    """How many rows cross before their weight × change adds up to `need`, and the distance to the last.

    They are listed in `order[1]`. `reach` is a guess of the distance, which spares sorting the rows
    beyond it. Also whether all rows together are enough. If not, the problem is unbounded, as a sample
    can be; half of them then cross, so that the next sample is drawn nearer the optimum.
    """
    pitch, start = rows.shape[1], address_of(rows)
    residuals, sides = floats_at(start), floats_at(start + 8 * pitch)
    weights, change = floats_at(start + 16 * pitch), floats_at(start + 24 * pitch)
    distances, slopes = floats_at(start + 32 * pitch), floats_at(start + 40 * pitch)
    count, total, tries, enough = 0, 0.0, 0, True
    while total < need:
        if tries and reach == np.inf:
            count, need, enough = count if total > least else 0, 0.5 * total, False
            break
        reach = reach if tries == 0 else 6 * reach if tries < 3 else np.inf
        count, total, tries, far = 0, 0.0, tries + 1, sign * reach
        for i in range(pitch - 2):
            order[0, count] = i
            count += sides[i] * (far * change[i] - residuals[i]) > 0
        listed, count = count, 0
        for k in range(listed):
            i = order[0, k]
            speed, room = sign * sides[i] * change[i], sides[i] * residuals[i]
            if speed > 0:
                order[0, count], slopes[count] = i, weights[i] * speed
                distances[count] = room / speed if room > 0 else 0.0
                total += slopes[count]
                count += 1
    crossed, last = 0, 0.0
    while count:
        split, nearer, left = distances[count >> 1], 0.0, 0
        for k in range(count):
            nearer = add_product(nearer, slopes[k], 1.0 if distances[k] < split else 0.0)
        onward = nearer < need
        if onward:
            need, last = need - nearer, split
            for k in range(count):
                order[1, crossed] = order[0, k]
                crossed += distances[k] < split
            for k in range(count):
                if distances[k] == split:
                    order[1, crossed], need = order[0, k], need - slopes[k]
                    crossed += 1
                    if need <= 0:
                        return crossed, split, enough
        for k in range(count):
            distance = distances[k]
            distances[left], slopes[left], order[0, left] = distance, slopes[k], order[0, k]
            left += distance > split if onward else distance < split
        count = left
    # Sums in another order can fall a rounding short of the need.
    return crossed, last, enough and crossed > 0
