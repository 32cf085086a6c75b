"""B-splines by the recurrence of Cox and de Boor."""

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import address_of, floats_at, interpretable, ints_at

BATCH = 256


@interpretable
def fill(x: Floats, knots: Floats, reciprocals: Floats, room: Floats, columns: Ints, values: Floats) -> None:
    """Each step runs over a batch of rows, whose arithmetic overlaps where one row's would wait on itself."""
    degree = values.shape[1] - 1
    side, knot, reciprocal = degree + 1, floats_at(address_of(knots)), floats_at(address_of(reciprocals))
    inside, span = floats_at(address_of(room)), ints_at(address_of(room) + 8 * BATCH)
    least, greatest = knots[0], knots[-1]
    for start in range(0, len(x), BATCH):
        count, given = min(BATCH, len(x) - start), floats_at(address_of(x) + 8 * start)
        out = floats_at(address_of(values) + 8 * start * side)
        for i in range(count):
            inside[i] = least if given[i] < least else greatest if given[i] > greatest else given[i]
            span[i], out[i * side] = degree, 1.0
        remaining = len(knots) - 2 * degree - 1
        while remaining > 1:
            half = remaining >> 1
            for i in range(count):
                span[i] += half * (knot[span[i] + half] <= inside[i])
            remaining -= half
        for i in range(count if degree == 3 else 0):
            # The same steps, with a row's values kept in registers.
            j, t, row = span[i] + 1, inside[i], 4 * i
            left0, left1, left2 = t - knot[j - 1], t - knot[j - 2], t - knot[j - 3]
            right0, right1, right2 = knot[j] - t, knot[j + 1] - t, knot[j + 2] - t
            a = reciprocal[4 * j + 1]
            a, b = right0 * a * reciprocal[4 * j + 2], left0 * a * reciprocal[4 * j + 6]
            a, b, c = right0 * a, left1 * a + right1 * b, left0 * b
            a, b, c = a * reciprocal[4 * j + 3], b * reciprocal[4 * j + 7], c * reciprocal[4 * j + 11]
            out[row], out[row + 1] = right0 * a, left2 * a + right1 * b
            out[row + 2], out[row + 3] = left1 * b + right2 * c, left0 * c
        for order in range(1, 1 if degree == 3 else side):
            for k in range(order):
                for i in range(count):
                    right, row = span[i] + k + 1, i * side
                    share = out[row + k] * reciprocal[right * side + order]
                    out[row + k] = (out[row + order] if k else 0.0) + (knot[right] - inside[i]) * share
                    out[row + order] = (inside[i] - knot[right - order]) * share
        for k in range(side):
            for i in range(count):
                columns[np.uint64(start + i), k] = max(span[i] - side + k, 0)
        for i in range(count):
            if given[i] != inside[i]:
                # Only the two outermost splines have a slope at an end, and their slopes cancel.
                rise = (given[i] - inside[i]) * degree * reciprocal[(span[i] + 1) * side + 1]
                k = 0 if given[i] < inside[i] else degree - 1
                out[i * side + k] -= rise
                out[i * side + k + 1] += rise
            out[i * side] = 0.0 if span[i] == degree else out[i * side]
