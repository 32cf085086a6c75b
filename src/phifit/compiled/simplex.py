"""The pivots of the simplex method for the check loss, which `solvers.qp.simplex` describes."""

from math import inf, sqrt

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import add_product, address_of, each, floats_at, helper, interpretable

#: Φ: its dense part as columns × rows, those columns' positions, and its sparse part as CSR.
Compressed = tuple[Floats, Ints, Ints, Ints, Floats]
#: A slot of the basis that no row fills yet.
FREE = -1

# The state is a vector per line of two tables. `columns`: Σ w·dual·φ + linear over the nonbasic rows; the
# step so far; the entering row; and for each edge its slope, its length and whether it has no end.
SCORE, STEP, _ENTERING, _GAIN, LENGTH, UNBOUNDED = range(6)
# `rows`: the residual, its sign (0 in the basis) and the weight; the fit's change along an edge; and the
# distance and change of slope at each breakpoint on it.
RESIDUAL, SIDE, WEIGHT, _CHANGE, _DISTANCE, _SLOPE = range(6)


@interpretable
def pivot(
    phi: Compressed,
    tau: float,
    noise: float,
    sparsity: float,
    turns: int,
    basis: Ints,
    edges: Floats,
    columns: Floats,
    rows: Floats,
    near: Ints,
    crossing: Ints,
) -> tuple[int, bool]:
    """The pivots made in `turns`, and whether no edge descends. `sparsity` guesses 1 / the density."""
    pivots, entering_row = 0, address_of(columns) + 8 * _ENTERING * basis.size
    for _ in range(turns):
        slot, excess = _steepest(edges, columns, rows, basis, tau, noise)
        if slot == FREE:
            return pivots, True
        sign, length = 1.0 if columns[_GAIN, slot] > 0 else -1.0, columns[LENGTH, slot]
        _along(phi, address_of(edges) + 8 * slot * basis.size, rows)
        # Stopping short by the noise keeps a row whose change is mere rounding out of the basis.
        need = excess - noise * length if excess > 2 * noise * length else noise * length
        count, total = _candidates(rows, near, sign, need, 3 * sparsity * need / (length * length))
        if total < need:
            # A sample can be unbounded. Going half way has the next one drawn nearer the optimum.
            columns[UNBOUNDED, slot], need = 1.0, 0.5 * total
            if need < 2 * noise * length:
                continue
        crossed, distance = _weighted_median(rows, near, crossing, count, need)
        sparsity = 0.5 * (sparsity + distance * length * length / need)
        entering = crossing[crossed - 1]
        _move(edges, slot, sign * distance, columns, rows)
        for k in range(crossed + 1):
            row = crossing[k] if k < crossed else basis[slot]
            if row != FREE:
                side = rows[SIDE, row]
                rows[SIDE, row] = after = 0.0 if row == entering else -side if side else -sign
                dual_change = 0.5 * (after - side) + (tau - 0.5) * (after * after - side * side)
                _add_row(phi, row, rows[WEIGHT, row] * dual_change, address_of(columns))
        _add_row(phi, entering, 1.0, entering_row)
        basis[slot], rows[RESIDUAL, entering], pivots = entering, 0.0, pivots + 1
        _exchange(edges, slot, entering_row)
    return pivots, False


@helper
def _steepest(
    edges: Floats, columns: Floats, rows: Floats, basis: Ints, tau: float, noise: float
) -> tuple[int, float]:
    """The slot whose edge descends most steeply, free slots first, and the slope; FREE if none does."""
    slot, steepest, excess = FREE, 2 * noise, 0.0
    for j in range(basis.size):
        edge, score = floats_at(address_of(edges) + 8 * j * basis.size), floats_at(address_of(columns))
        gain, square = 0.0, 0.0
        for k in range(basis.size):
            gain, square = add_product(gain, edge[k], score[k]), add_product(square, edge[k], edge[k])
        columns[_GAIN, j], columns[LENGTH, j], free = gain, sqrt(square), basis[j] == FREE
        beyond = abs(gain) - (0.0 if free else rows[WEIGHT, basis[j]] * (1 - tau if gain > 0 else tau))
        merit = 1e100 * (beyond / sqrt(square) + noise) if free else beyond / sqrt(square)
        if merit > steepest and columns[UNBOUNDED, j] == 0:
            slot, steepest, excess = j, merit, beyond
    return slot, excess


@helper
def _along(phi: Compressed, address: int, rows: Floats) -> None:
    """The change of each row's fit along the edge at `address`, four columns at a time to spare stores."""
    dense, at, starts, indices, values = phi
    count, size = dense.shape
    edge, change = floats_at(address), floats_at(address_of(rows) + 8 * _CHANGE * size)
    for i in each(size):
        change[i] = 0.0
    for j in range(0, count, 4):
        k1, k2, k3 = (j + 1 < count) * 1, (j + 2 < count) * 2, (j + 3 < count) * 3
        a, b = edge[at[j]], edge[at[j + k1]] * k1
        c, d = edge[at[j + k2]] * (k2 >> 1), edge[at[j + k3]] * (k3 >> 1)
        x = floats_at(address_of(dense) + 8 * j * size)
        for i in each(size):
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
            listed += w[SIDE * size + i] * (far * w[_CHANGE * size + i] - w[i]) > 0
        for k in range(listed):
            i = near[k]
            speed, room = sign * w[SIDE * size + i] * w[_CHANGE * size + i], w[SIDE * size + i] * w[i]
            if speed > 0:
                near[count], w[_DISTANCE * size + count] = i, room / speed if room > 0 else 0.0
                w[_SLOPE * size + count] = slope = w[WEIGHT * size + i] * speed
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
    for i in each(size):
        w[i] -= distance * w[_CHANGE * size + i]
    for j in range(edges.shape[0]):
        columns[STEP, j], columns[_ENTERING, j] = columns[STEP, j] + distance * edges[slot, j], 0.0


@helper
def _add_row(phi: Compressed, row: int, factor: float, address: int) -> None:
    """Add `factor` times a row of Φ to the vector at `address`."""
    (dense, at, starts, indices, values), target = phi, floats_at(address)
    for j in range(at.size):
        target[at[j]] += factor * dense[j, row]
    if values.size:
        for k in range(starts[row], starts[row + 1]):
            target[indices[k]] += factor * values[k]


@helper
def _exchange(edges: Floats, slot: int, address: int) -> None:
    """Update the edges for the row at `address` taking the slot: its own first, as the others use it."""
    width = edges.shape[0]
    row, own = floats_at(address), floats_at(address_of(edges) + 8 * slot * width)
    for turn in range(slot, slot + width):
        edge, rise = floats_at(address_of(edges) + 8 * (turn % width) * width), 0.0
        for k in range(width):
            rise = add_product(rise, edge[k], row[k])
        keep, take = (1 / rise, 0.0) if turn == slot else (1.0, rise)
        for k in range(width if rise else 0):
            edge[k] = keep * edge[k] - take * own[k]
