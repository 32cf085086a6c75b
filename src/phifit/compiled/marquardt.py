"""Levenberg-Marquardt descents from many starts, with the linear parameters projected out.

The linear parameters are solved for at every trial point and never damped, which is variable projection with
Kaufman's Jacobian. All that a step needs is G = [J | r]ᵀW[J | r], whose rows are padded to whole vectors.

A *cell* is a run of rows that share their levels. Its row of the table holds its first row, its end, and the
place in G of each slot and of the residual. The *frame* holds sizes and addresses, at the places named below.
"""

from math import inf, sqrt
from typing import Any

from numba import types

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled import lanes
from phifit.compiled.interpreter import STRIDE, TILE, run
from phifit.compiled.intrinsics import intrinsic
from phifit.compiled.jit import address_of, floats_at, ints_at, kernel, routine
from phifit.compiled.lanes import DOUBLE, VECTOR, Lanes, offsets

#: The number of parameters; bytes in a row of G and in a row of the cells; the listings of all derivatives
#: and of the linear ones; the table of columns; the cells; each group's first cell; the order of elimination,
#: then whether each parameter is linear; the lower, then the upper bounds; and room to work in.
SIZE, ROW, CELL, FULL, LINEAR, COLUMNS, CELLS, GROUPS, ROLES, BOUNDS, ROOM = range(11)
#: The room holds these vectors, then three matrices like G, then the registers.
_STEP, _HELD, _DAMPING, _SCALE, _TRIAL, _MOVE, _GAIN, VECTORS = range(8)

#: A pivot that has lost this much is rounding, and its parameter stays where it is.
_DEPENDENT = 16 * EPS
_LEAST_DAMPING, _MOST_DAMPING = 1e-15, 1e20


@intrinsic
def _dot(context: Any, left: Any, right: Any, size: Any) -> Any:
    """The product of two runs of `size` bytes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, size = values
        before = builder.block
        with offsets(builder, size) as at:
            carried = builder.phi(VECTOR)
            carried.add_incoming(VECTOR([0.0] * lanes.WIDTH), before)
            a, b = (Lanes.load(builder, builder.add(each, at)) for each in (left, right))
            so_far = Lanes(builder, carried)
            total = Lanes.before(builder, at, size).choose(a.call("fma", b, so_far), so_far)
            carried.add_incoming(total.value, builder.block)
        result = lanes.call(builder, "llvm.vector.reduce.fadd.v8f64", DOUBLE(-0.0), total.value)
        result.fastmath.add("reassoc")
        return result

    return types.float64(types.int64, types.int64, types.int64), emit


@intrinsic
def _add_multiple(context: Any, target: Any, factor: Any, source: Any, size: Any) -> Any:
    """target += factor·source, on whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, factor, source, size = values
        with offsets(builder, size) as at:
            place, added = builder.add(target, at), Lanes.load(builder, builder.add(source, at))
            added.call("fma", Lanes.repeat(builder, factor), Lanes.load(builder, place)).store(place)
        return context.get_dummy_value()

    return types.void(types.int64, types.float64, types.int64, types.int64), emit


@intrinsic
def _copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy whole vectors; from the address 0, zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, source, size = values
        with offsets(builder, size) as at:
            given = builder.icmp_signed("!=", source, source.type(0))
            loaded = Lanes.load(builder, builder.add(builder.select(given, source, target), at))
            Lanes(builder, given).choose(loaded, 0.0).store(builder.add(target, at))
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), emit


@routine
def _sweep(frame: int, listing: int, group: int, theta: int, gram: int) -> None:
    """G at θ, over a group's rows, for the slots that the listing has."""
    f, code = ints_at(frame), ints_at(listing)
    row, g, groups = f[ROW], floats_at(gram), ints_at(f[GROUPS])
    registers = f[ROOM] + row * (VECTORS + 3 * (f[SIZE] + 1))
    outputs, side = ints_at(listing + 16 + 8 * STRIDE * code[0]), row >> 3
    _copy(gram, 0, row * (f[SIZE] + 1))
    cell = f[CELLS] + groups[group] * f[CELL]
    while cell < f[CELLS] + groups[group + 1] * f[CELL]:
        start, stop, places = ints_at(cell)[0], ints_at(cell)[1], ints_at(cell + 16)
        while start < stop:
            count = stop - start if stop - start < TILE else TILE
            run(listing, registers, count, f[COLUMNS], start, theta, cell + 16)
            for a in range(code[1]):
                left, i = registers + outputs[2 * a], places[outputs[2 * a + 1]]
                for b in range(a + 1):
                    j = places[outputs[2 * b + 1]]
                    total = g[i * side + j] + _dot(left, registers + outputs[2 * b], 8 * count)
                    g[i * side + j] = g[j * side + i] = total
            start += TILE
        cell += f[CELL]


@routine
def _solve(frame: int, gram: int, theta: int, linear_only: int) -> None:
    """The damped step within the bounds, and its gain in the linearised loss, by Gauss-Jordan elimination.

    A parameter that would cross a bound is held there, and the others are solved for again.
    """
    f = ints_at(frame)
    size, row, room, roles, bounds = f[SIZE], f[ROW], f[ROOM], ints_at(f[ROLES]), floats_at(f[BOUNDS])
    work, side = room + row * VECTORS, row >> 3
    g, w, x = floats_at(gram), floats_at(work), floats_at(theta)
    step, held, damping = floats_at(room), ints_at(room + row * _HELD), floats_at(room + row * _DAMPING)
    _copy(room, 0, row)
    for j in range(size):
        slope = g[j * side + size]
        pressed = ((x[j] <= bounds[j]) & (slope <= 0)) | ((x[j] >= bounds[size + j]) & (slope >= 0))
        held[j] = pressed | (linear_only > roles[size + j])
    again = True
    while again:
        again = False
        _copy(work, gram, row * size)
        for k in range(size):
            j = roles[k]
            if held[j]:
                if step[j] != 0:
                    for i in range(size):
                        w[i * side + size] -= step[j] * w[i * side + j]
                continue
            pivot = w[j * side + j] + damping[j]
            inverse = 1 / pivot if pivot > _DEPENDENT * g[j * side + j] else 0.0
            for i in range(size):
                if (i != j) & (w[i * side + j] * inverse != 0):
                    _add_multiple(work + i * row, -w[i * side + j] * inverse, work + j * row, row)
            step[j] = inverse
        for j in range(size):
            if not held[j]:
                step[j] *= w[j * side + size]
                below, above = bounds[j] - x[j], bounds[size + j] - x[j]
                if (step[j] < below) | (step[j] > above):
                    step[j], held[j], again = (below if step[j] < below else above), 1, True
    gain = 0.0
    for j in range(size):
        gain += step[j] * (2 * g[j * side + size] - _dot(gram + j * row, room, 8 * size))
    floats_at(room + row * _GAIN)[0] = gain


@routine
def _move(frame: int, theta: int) -> None:
    """Make the trial point θ plus the step, exactly within the bounds."""
    f = ints_at(frame)
    x, step, bounds = floats_at(theta), floats_at(f[ROOM]), floats_at(f[BOUNDS])
    trial = floats_at(f[ROOM] + f[ROW] * _TRIAL)
    for j in range(f[SIZE]):
        value, lower, upper = x[j] + step[j], bounds[j], bounds[f[SIZE] + j]
        trial[j] = lower if (value < lower) | (step[j] == lower - x[j]) else value
        if (value > upper) | (step[j] == upper - x[j]):
            trial[j] = upper


@kernel
def descend(
    frame: Ints, groups: Ints, points: Floats, grams: int, limit: int, tolerance: float, first: float
) -> None:
    """Descend from each point, on its group's rows, for at most `limit` trials.

    A row of `points` is as long as one of G, plus a vector. It holds θ; afterwards its last two numbers are
    the loss and whether the gain of a step fell to `tolerance` of it. With a `limit` of 0, only the linear
    parameters move. `first` is the first damping. Each last G goes to the address `grams`, unless that is 0.
    """
    at, size, row, room = address_of(frame), frame[SIZE], frame[ROW], frame[ROOM]
    side, matrix, last = row >> 3, row * (size + 1), size * (row >> 3) + size
    trial, linear = room + row * _TRIAL, ints_at(frame[ROLES] + 8 * size)
    damping, scale = floats_at(room + row * _DAMPING), floats_at(room + row * _SCALE)
    work, gains = floats_at(room + row * VECTORS), floats_at(room + row * _GAIN)
    for k in range(groups.size):
        theta, old = address_of(points) + k * (row + lanes.BYTES), room + row * VECTORS + matrix
        new, x = old + matrix, floats_at(theta)
        _copy(room, 0, row * VECTORS)
        _move(at, theta)
        loss = best = inf
        lam, growth, gain, linear_gain, noise, floor = first, 4.0, 0.0, 0.0, 0.0, 0.0
        trials, projected, resisted, rested = 0, False, False, False
        while True:
            _sweep(at, frame[FULL] if limit else frame[LINEAR], groups[k], trial, new)
            _copy(room + row * _DAMPING, 0, row)
            _solve(at, new, trial, 1)
            g, trace = floats_at(new), 0.0
            for j in range(size + 1):
                trace += g[j * side + j]
            value = g[last] - gains[0] if trace < inf else inf
            if limit == 0:
                _move(at, trial)
                _copy(theta, trial, row)
                loss = abs(value) if value < inf else inf
                break
            if (value < best + noise) & (gains[0] > 0.02 * value + floor):
                if not projected:
                    # The other derivatives depend on the linear parameters, so they are taken again.
                    _move(at, trial)
                    projected = True
                    continue
                # A gain that a projection has left behind may be rounding.
                value, gains[0] = g[last], 0.0
            ratio = (best - value) / (gain - linear_gain) if value < best else -1.0
            if (gain - linear_gain < noise) & (value < best + noise):
                # The loss cannot resolve such a step, but the mean of the slopes at its ends can.
                move, slopes = room + row * _MOVE, size * row
                ratio = (_dot(move, old + slopes, 8 * size) + _dot(move, new + slopes, 8 * size)) / gain
            if (ratio > 1e-4) | ((trials == 0) & (value < inf)):
                _copy(theta, trial, row)
                old, new, loss, best, linear_gain, floor = new, old, g[last], value, gains[0], 0.0
                for j in range(size):
                    floor += (2 * EPS * x[j]) ** 2 * g[j * side + j]
                    # A scale that fell at once would let a parameter that stops mattering leap away.
                    left = 0.0 if linear[j] else abs(work[j * side + j]) + _DEPENDENT * g[j * side + j]
                    scale[j] = left if left > 0.25 * scale[j] else 0.25 * scale[j]
                noise, growth = 1e-11 * loss + 8 * sqrt(loss * floor), 4.0
                if trials:
                    lam *= 0.125 if ratio > 0.75 else (1.0 if ratio > 0.25 else 3.0)
                    resisted = ratio < 0.75
            elif trials == 0:
                break
            else:
                lam, growth, resisted = (lam + 1e-10) * growth, 2 * growth, True
            while True:
                for j in range(size):
                    damping[j] = lam * scale[j]
                _solve(at, old, theta, 0)
                gain = gains[0]
                rested = (not gain > tolerance * loss + floor) | (lam > _MOST_DAMPING)
                if (not rested) | resisted | (lam < _LEAST_DAMPING):
                    break
                # A small gain may be the damping's doing.
                lam *= 1e-6
            if rested | (trials == limit):
                break
            _copy(room + row * _MOVE, room, row)
            _move(at, theta)
            trials, projected = trials + 1, False
        x[side + lanes.WIDTH - 2], x[side + lanes.WIDTH - 1] = loss, rested
        if grams:
            _copy(grams + k * matrix, old if limit else new, matrix)
