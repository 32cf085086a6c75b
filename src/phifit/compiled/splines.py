"""B-splines by the recurrence of Cox and de Boor."""

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import address_of, floats_at, ints_at, kernel

BATCH = 256


@kernel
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
        for order in range(1, side):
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
