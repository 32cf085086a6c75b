"""The simplex method for: minimise Σ w·ρ(r − φᵀd) − linearᵀd, with ρ the check loss.

A vertex is a *basis* of as many rows as there are columns, all with a zero residual. Each pivot frees
the one whose edge descends most steeply, and follows that edge past as many sign changes as still
lower the loss (Barrodale and Roberts, 1973): a weighted median. The start need not be a vertex: slots
of the basis that no row holds yet are free coordinates, and are filled first.
"""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import add_product, address_of, floats_at, helper, kernel
from phifit.solvers.quantile.working_set import Matrix

FREE = -1
#: Pivots per column after which the updated edges and residuals are no longer trusted. Five are usual.
PIVOTS_PER_COLUMN = 60
#: Multiplications in one call of the kernel, during which Ctrl-C goes unheard: about a tenth of a second.
CALL_WORK = 200_000_000
#: A slot that only very light rows bear on has slopes below the heavy rows' noise. It is filled by
#: allowing for less and less of that noise; but not in a part of the rows, where none may bear on it.
NOISE_SHARES = (1.0, 1e-2, 1e-4, 1e-6, 1e-8)

# The kernel keeps a vector per line of two tables. Per column: Σ w·dual·φ + linear over the rows outside
# the basis; the step so far; the entering row; each edge's gain and length; and whether it was given up.
_PULL, _STEP, _ENTERING, _GAIN, _LENGTH, _GIVEN_UP = range(6)
# Per row: its residual, side (0 in the basis) and weight; the fit's change along an edge; and the
# distance and slope of the rows that cross.
_RESIDUAL, _SIDE, _WEIGHT, _CHANGE, _DISTANCE, _SLOPE = range(6)


class Vertex(NamedTuple):
    """Where the simplex stopped. `duals` is None unless they prove it optimal.

    Row j of `edges` is the step that raises the fit by one at row `basis[j]` and keeps it at the others.
    `slack` is how far rounding may have put that row's dual off.
    """

    step: Floats
    basis: Ints
    edges: Floats
    duals: Floats | None
    slack: Floats
    pivots: int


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
    width, size = linear.size, residuals.size
    columns, rows = np.zeros((6, width)), np.empty((6, size))
    rows[_RESIDUAL], rows[_WEIGHT] = residuals, weights
    sides, duals = np.copysign(1.0, residuals + 0.0, out=rows[_SIDE]), tau - (residuals < 0)
    if basis is None:
        basis, edges = np.full(width, FREE), np.eye(width)
    else:
        basis, edges = basis.copy(), np.ascontiguousarray(np.linalg.inv(phi.take(basis).array().T))
        sides[basis] = duals[basis] = 0.0
    columns[_PULL] = phi.transposed(weights * duals) + linear
    flatness = 3 * float(residuals.dot(sides)) / max(size, 1)
    pivots, most = 0, PIVOTS_PER_COLUMN * (width + 4)
    turns = min(CALL_WORK // (2 * width * width + phi.dense.size + 8 * size + 1) + 1, most)
    for share in (1.0,) if linear.any() else NOISE_SHARES:
        for _ in range(0, most, turns):
            more, ended = _descend(
                np.ascontiguousarray(phi.dense), phi.at, *phi.compressed(), tau, share * noise, flatness,
                turns, basis, edges, columns, rows, np.empty(size, np.int64), np.empty(size, np.int64),
            )  # fmt: skip
            pivots += more
            if ended:
                break
        if FREE not in basis:
            break
        columns[_GIVEN_UP] = 0.0
    else:
        return Vertex(columns[_STEP], basis, edges, None, columns[_LENGTH], pivots)
    # The proof does not trust the kernel's running sums: the basis's duals balance a fresh one.
    duals, held = tau - (sides < 0), weights[basis]
    duals[basis] = 0.0
    duals[basis] = balancing = edges.dot(phi.transposed(weights * duals) + linear) / -held
    slack = 4 * noise * columns[_LENGTH] / held
    feasible = (np.abs(balancing - (tau - 0.5)) <= 0.5 + slack).all()
    return Vertex(columns[_STEP], basis, edges, duals if feasible else None, slack, pivots)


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
    turns: int,
    basis: Ints,
    edges: Floats,
    columns: Floats,
    rows: Floats,
    near: Ints,
    crossing: Ints,
) -> tuple[int, bool]:
    """The pivots made in `turns`, and whether no edge descends. `flatness` guesses 1 / the density."""
    pivots = 0
    for _ in range(turns):
        slot, excess = _steepest(edges, columns, rows, basis, tau, noise)
        if slot == FREE:
            return pivots, True
        sign, length = 1.0 if columns[_GAIN, slot] > 0 else -1.0, columns[_LENGTH, slot]
        _along(dense, at, starts, indices, values, address_of(edges) + 8 * slot * basis.size, rows)
        # Stopping short by the noise keeps a row whose change is mere rounding out of the basis.
        need = excess - noise * length if excess > 2 * noise * length else noise * length
        count, total = _candidates(rows, near, sign, need, 3 * flatness * need / (length * length))
        if total < need:
            # A sample can be unbounded. Going half way has the next one drawn nearer the optimum.
            columns[_GIVEN_UP, slot], need = 1.0, 0.5 * total
            if need < 2 * noise * length:
                continue
        crossed, distance = _weighted_median(rows, near, crossing, count, need)
        flatness = 0.5 * (flatness + distance * length * length / need)
        entering = crossing[crossed - 1]
        _move(edges, slot, sign * distance, columns, rows)
        for k in range(crossed + 1):
            row = crossing[k] if k < crossed else basis[slot]
            if row != FREE:
                side = rows[_SIDE, row]
                rows[_SIDE, row] = after = 0.0 if row == entering else -side if side else -sign
                turn = rows[_WEIGHT, row] * (
                    0.5 * (after - side) + (tau - 0.5) * (after * after - side * side)
                )
                _add_row(dense, at, starts, indices, values, row, turn, address_of(columns))
        _add_row(
            dense,
            at,
            starts,
            indices,
            values,
            entering,
            1.0,
            address_of(columns) + 8 * _ENTERING * basis.size,
        )
        basis[slot], rows[_RESIDUAL, entering], pivots = entering, 0.0, pivots + 1
        _exchange(edges, slot, address_of(columns) + 8 * _ENTERING * basis.size)
    return pivots, False


@helper
def _steepest(
    edges: Floats, columns: Floats, rows: Floats, basis: Ints, tau: float, noise: float
) -> tuple[int, float]:
    """The slot whose edge descends most steeply, free slots first, and the slope; FREE if none does."""
    slot, steepest, excess = FREE, 2 * noise, 0.0
    for j in range(basis.size):
        edge, pull = floats_at(address_of(edges) + 8 * j * basis.size), floats_at(address_of(columns))
        gain, square = 0.0, 0.0
        for k in range(basis.size):
            gain, square = add_product(gain, edge[k], pull[k]), add_product(square, edge[k], edge[k])
        columns[_GAIN, j], columns[_LENGTH, j], free = gain, sqrt(square), basis[j] == FREE
        beyond = abs(gain) - (0.0 if free else rows[_WEIGHT, basis[j]] * (1 - tau if gain > 0 else tau))
        score = 1e100 * (beyond / sqrt(square) + noise) if free else beyond / sqrt(square)
        if score > steepest and columns[_GIVEN_UP, j] == 0:
            slot, steepest, excess = j, score, beyond
    return slot, excess


@helper
def _along(
    dense: Floats, at: Ints, starts: Ints, indices: Ints, values: Floats, address: int, rows: Floats
) -> None:
    """The change of each row's fit along the edge at `address`, four columns at a time to spare stores."""
    count, size = dense.shape
    edge, change = floats_at(address), floats_at(address_of(rows) + 8 * _CHANGE * size)
    for i in range(size):
        change[i] = 0.0
    for j in range(0, count, 4):
        k1, k2, k3 = (j + 1 < count) * 1, (j + 2 < count) * 2, (j + 3 < count) * 3
        a, b, c, d = (
            edge[at[j]],
            edge[at[j + k1]] * k1,
            edge[at[j + k2]] * (k2 >> 1),
            edge[at[j + k3]] * (k3 >> 1),
        )
        x = floats_at(address_of(dense) + 8 * j * size)
        for i in range(size):
            change[i] += a * x[i] + b * x[i + k1 * size] + (c * x[i + k2 * size] + d * x[i + k3 * size])
    for i in range(size if values.size else 0):
        for k in range(starts[i], starts[i + 1]):
            change[i] += values[k] * edge[indices[k]]


@helper
def _candidates(rows: Floats, near: Ints, sign: float, need: float, reach: float) -> tuple[int, float]:
    """List the rows that cross within `reach`, widened until their slopes add up to `need`, if they can."""
    size, w = near.size, floats_at(address_of(rows))
    for attempt in range(4):
        far, listed, count, total = sign * (reach if attempt < 3 else inf), 0, 0, 0.0
        for i in range(size):
            near[listed] = i
            listed += w[_SIDE * size + i] * (far * w[_CHANGE * size + i] - w[i]) > 0
        for k in range(listed):
            i = near[k]
            speed, room = sign * w[_SIDE * size + i] * w[_CHANGE * size + i], w[_SIDE * size + i] * w[i]
            if speed > 0:
                near[count], w[_DISTANCE * size + count] = i, room / speed if room > 0 else 0.0
                w[_SLOPE * size + count] = slope = w[_WEIGHT * size + i] * speed
                count, total = count + 1, total + slope
        if total >= need:
            break
        reach *= 6
    return count, total


@helper
def _weighted_median(rows: Floats, near: Ints, crossing: Ints, count: int, need: float) -> tuple[int, float]:
    """List the nearest candidates whose slopes add up to `need`, the furthest last; and give its distance."""
    distances = floats_at(address_of(rows) + 8 * _DISTANCE * near.size)
    slopes, crossed, last = floats_at(address_of(rows) + 8 * _SLOPE * near.size), 0, 0.0
    while count > 0 and need > 0:
        # The row to split at goes to the end, so that each round is one row shorter even among ties.
        middle, count, nearer, left = count >> 1, count - 1, 0.0, 0
        split, slope, row = distances[middle], slopes[middle], near[middle]
        distances[middle], slopes[middle], near[middle] = distances[count], slopes[count], near[count]
        for k in range(count):
            nearer += slopes[k] * _is_nearer(distances[k], k, split, middle)
        onward = nearer < need
        for k in range(count):
            before = _is_nearer(distances[k], k, split, middle)
            crossing[crossed] = near[left] = near[k]
            distances[left], slopes[left] = distances[k], slopes[k]
            crossed, left = crossed + (before & onward), left + (before ^ onward)
        if onward:
            crossing[crossed], crossed, last, need = row, crossed + 1, split, need - nearer - slope
        count = left
    return crossed, last


@helper
def _is_nearer(distance: float, place: int, split: float, middle: int) -> bool:
    """Ties go by their place, which halves them."""
    return (distance < split) | ((distance == split) & (place < middle))


@helper
def _move(edges: Floats, slot: int, distance: float, columns: Floats, rows: Floats) -> None:
    """Go `distance` along the slot's edge, and clear the room for the entering row."""
    size, w = rows.shape[1], floats_at(address_of(rows))
    for i in range(size):
        w[i] -= distance * w[_CHANGE * size + i]
    for j in range(edges.shape[0]):
        columns[_STEP, j], columns[_ENTERING, j] = columns[_STEP, j] + distance * edges[slot, j], 0.0


@helper
def _add_row(
    dense: Floats,
    at: Ints,
    starts: Ints,
    indices: Ints,
    values: Floats,
    row: int,
    factor: float,
    address: int,
) -> None:
    """Add `factor` times a row of Φ to the vector at `address`."""
    target = floats_at(address)
    for j in range(at.size):
        target[at[j]] += factor * dense[j, row]
    if values.size:
        for k in range(starts[row], starts[row + 1]):
            target[indices[k]] += factor * values[k]


@helper
def _exchange(edges: Floats, slot: int, address: int) -> None:
    """Update the edges for the row at `address` taking the slot: its own first, as the others use it."""
    width = edges.shape[0]
    row, pivot = floats_at(address), floats_at(address_of(edges) + 8 * slot * width)
    for turn in range(slot, slot + width):
        edge, rise = floats_at(address_of(edges) + 8 * (turn % width) * width), 0.0
        for k in range(width):
            rise = add_product(rise, edge[k], row[k])
        keep, take = (1 / rise, 0.0) if turn == slot else (1.0, rise)
        for k in range(width if rise else 0):
            edge[k] = keep * edge[k] - take * pivot[k]
