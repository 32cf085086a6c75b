"""Minimise ½bᵀHb − gᵀb + strength·(l1·|b| + l2·b²/2) between bounds, for a sequence of strengths.

An active-set method in the manner of Lawson and Hanson (1974) and Osborne, Presnell and Turlach (2000).
It keeps the Cholesky factor of the free coefficients' block as they come and go, so that the next
strength costs a few triangular solves however correlated the columns are, and the answer is exact.
"""

from math import inf, sqrt

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.jit import add_product, address_of, floats_at, helper, kernel

#: Added to the factor's diagonal, relatively. A dependent column then gives a long step along the flat
#: direction, which ends at a bound. Gradients are those of the true problem, so the optimum is unchanged.
_DAMPING = 1e-12
#: A gradient below this share of its parts is rounding.
_NOISE = 32 * EPS
#: Rounds for one strength, and rounds in a row that free nothing: past them H is too ill-conditioned.
_ROUNDS, _IDLE_ROUNDS = 500, 5
_LEAST_ENTERING = 8
#: A new factor costs about as much as one round for every so many free coefficients.
_FREE_PER_ROUND = 64
#: The lines of the kernel's state. `_FORWARD` is the Newton step after the first triangular solve.
_LINEAR, _L1, _L2, _LOWER, _UPPER, _COEF, _SIDE, _GRADIENT, _FORWARD, _STEP, _GAIN = range(11)


def bounded_path(
    hessian: Floats, vectors: tuple[Floats, ...], strengths: Floats, start: Floats, free: Ints
) -> tuple[Floats, int]:
    """The optimum at each strength, one a row, and the rounds taken. `vectors` are g, l1, l2 and the bounds.

    `start` lies within the bounds, and `free` lists its coefficients that are off them and off any kink.
    """
    width = start.size
    state, order = np.zeros((_GAIN + 1, width)), np.empty(width, np.int64)
    state[: _SIDE + 1] = *vectors, start, np.sign(start)
    order[: free.size] = free
    out, factor = np.empty((len(strengths), width)), np.empty((width, width))
    hessian, strengths = np.require(hessian, float, ["C", "W"]), np.array(strengths, float)
    rounds = _path(hessian, state, strengths, bool(state[_L2].any()), factor, order, free.size, out)
    return out, rounds


@kernel
def _path(
    hessian: Floats,
    state: Floats,
    strengths: Floats,
    ridge: bool,
    factor: Floats,
    order: Ints,
    size: int,
    out: Floats,
) -> int:
    """`order[:size]` are the free coefficients; `factor` has a row for each of the first `factored`."""
    width, factored, rounds, shift = hessian.shape[0], 0, 0, 0.0
    scale = _gradient(hessian, state)
    for s in range(strengths.size):
        strength, idle = strengths[s], 0
        for turn in range(_ROUNDS):
            unsettled = _gains(hessian, state, strength, scale, order, size)
            # Settle a new strength on the old face first: fewer coefficients then enter in vain.
            grown = size if turn == 0 and unsettled else _enter(state, order, size)
            idle = idle + 1 if grown == size else 0
            if grown == size and not unsettled:
                break
            # A factor with a stronger ridge only damps the steps: keep it until they cost as much anew.
            if ridge and shift != strength and (shift < strength or idle > size // _FREE_PER_ROUND):
                factored, shift, idle = 0, strength, 0
            if idle > _IDLE_ROUNDS and (shift == strength or not ridge):
                break
            for k in range(factored, grown):
                _append(hessian, factor, order, k, shift * state[_L2, order[k]])
            size = factored = _descend(state, strength, factor, order, grown)
            scale = _gradient(hessian, state)
            rounds += 1
        for j in range(width):
            out[s, j] = state[_COEF, j]
    return rounds


@helper
def _dot(left: int, right: int, count: int) -> float:
    x, y, total = floats_at(left), floats_at(right), 0.0
    for i in range(count):
        total = add_product(total, x[i], y[i])
    return total


@helper
def _add_multiple(target: int, source: int, multiple: float, count: int) -> None:
    y, x = floats_at(target), floats_at(source)
    for i in range(count):
        y[i] += multiple * x[i]


@helper
def _row(matrix: Floats, k: int) -> int:
    return address_of(matrix) + 8 * k * matrix.shape[1]


@helper
def _gradient(hessian: Floats, state: Floats) -> float:
    """H·b − g. Returns a bound on the norm of the fitted values, which the rounding goes with."""
    width, scale = hessian.shape[0], 0.0
    for j in range(width):
        state[_GRADIENT, j] = -state[_LINEAR, j]
    for j in range(width):
        if state[_COEF, j] != 0:
            _add_multiple(_row(state, _GRADIENT), _row(hessian, j), state[_COEF, j], width)
            scale += abs(state[_COEF, j]) * sqrt(hessian[j, j])
    return scale


@helper
def _gains(hessian: Floats, state: Floats, strength: float, scale: float, order: Ints, size: int) -> bool:
    """How far each fixed coefficient violates optimality, signed. Returns whether a free one does."""
    for j in range(hessian.shape[0]):
        b, l1, norm = state[_COEF, j], strength * state[_L1, j], sqrt(hessian[j, j])
        smooth = state[_GRADIENT, j] + strength * state[_L2, j] * b
        noise = _NOISE * (abs(state[_LINEAR, j]) + norm * scale)
        up = -smooth - (-l1 if b < 0 else l1) if b < state[_UPPER, j] else 0.0
        down = smooth + (l1 if b > 0 else -l1) if b > state[_LOWER, j] else 0.0
        state[_GAIN, j] = (up if up > noise else -down if down > noise else 0.0) / (norm if norm else 1.0)
    unsettled = False
    for k in range(size):
        unsettled = unsettled or state[_GAIN, order[k]] != 0
        state[_GAIN, order[k]] = 0.0
    return unsettled


@helper
def _enter(state: Floats, order: Ints, size: int) -> int:
    """Free the coefficients that gain most. Too many at once would mostly have to leave again."""
    for _ in range(_LEAST_ENTERING + size // 8):
        best, most = -1, 0.0
        for j in range(order.size):
            if abs(state[_GAIN, j]) > most:
                best, most = j, abs(state[_GAIN, j])
        if best < 0:
            break
        lead = state[_COEF, best] if state[_COEF, best] else state[_GAIN, best]
        state[_SIDE, best], state[_GAIN, best] = 1.0 if lead > 0 else -1.0, 0.0
        order[size] = best
        size += 1
    return size


@helper
def _append(hessian: Floats, factor: Floats, order: Ints, k: int, ridge: float) -> None:
    j, row = order[k], _row(factor, k)
    for i in range(k):
        factor[k, i] = (hessian[j, order[i]] - _dot(_row(factor, i), row, i)) / factor[i, i]
    diagonal = hessian[j, j] + ridge
    rest = diagonal - _dot(row, row, k)
    factor[k, k] = sqrt((rest if rest > 0 else 0.0) + _DAMPING * diagonal + 1e-200)


@helper
def _descend(state: Floats, strength: float, factor: Floats, order: Ints, size: int) -> int:
    """Newton steps on the free coefficients, fixing each that reaches its end. Returns how many remain."""
    forward, step = _row(state, _FORWARD), _row(state, _STEP)
    for k in range(size):
        j = order[k]
        penalty = state[_L2, j] * state[_COEF, j] + state[_L1, j] * state[_SIDE, j]
        downhill = -state[_GRADIENT, j] - strength * penalty
        state[_FORWARD, k] = (downhill - _dot(_row(factor, k), forward, k)) / factor[k, k]
    while True:
        for k in range(size):
            state[_STEP, k] = state[_FORWARD, k]
        length, blocker, stop = 1.0, -1, 0.0
        for k in range(size - 1, -1, -1):
            rate = state[_STEP, k] = state[_STEP, k] / factor[k, k]
            _add_multiple(step, _row(factor, k), -rate, k)
            j = order[k]
            end = state[_UPPER, j] if rate > 0 else state[_LOWER, j]
            if strength * state[_L1, j] > 0 and rate * state[_SIDE, j] < 0 and end * rate > 0:
                end = 0.0
            reach = (end - state[_COEF, j]) / rate if rate else inf
            if reach < length:
                length, blocker, stop = reach if reach > 0 else 0.0, k, end
        for k in range(size):
            state[_COEF, order[k]] += length * state[_STEP, k]
            state[_FORWARD, k] *= 1 - length
        if blocker < 0:
            return size
        state[_COEF, order[blocker]] = stop
        size -= 1
        _remove(state, factor, order, blocker, size)


@helper
def _remove(state: Floats, factor: Floats, order: Ints, gone: int, size: int) -> None:
    """Delete a row of the factor, and make it triangular by Givens rotations; `_FORWARD` too."""
    cosines, sines = floats_at(_row(state, _STEP)), floats_at(_row(state, _GAIN))
    forward = floats_at(_row(state, _FORWARD))
    for k in range(gone, size):
        order[k] = order[k + 1]
        old, new = floats_at(_row(factor, k + 1)), floats_at(_row(factor, k))
        for i in range(gone):
            new[i] = old[i]
        carried = old[gone]
        for i in range(gone, k):
            new[i] = cosines[i] * carried + sines[i] * old[i + 1]
            carried = cosines[i] * old[i + 1] - sines[i] * carried
        new[k] = sqrt(carried * carried + old[k + 1] * old[k + 1])
        c, s = carried / new[k], old[k + 1] / new[k]
        cosines[k], sines[k] = c, s
        forward[k], forward[k + 1] = c * forward[k] + s * forward[k + 1], c * forward[k + 1] - s * forward[k]
