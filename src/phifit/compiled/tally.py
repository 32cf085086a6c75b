"""A histogram that also keeps each bin's least and greatest value."""

from phifit.arrays import Floats
from phifit.compiled.jit import interpretable


@interpretable
def tally(x: Floats, counts: Floats, lows: Floats, highs: Floats, out: Floats) -> None:
    """Add the values within each sorted stretch to `out`, which is stretches × bins × (count, low, high).

    The bins have an irrational width and lie evenly about the middle, so that no round value is on an edge.
    """
    middle, at = out.shape[1] / 2, 0
    rate = (out.shape[1] - 1.0) * 0.9996734321 / (highs[0] - lows[0])
    for i in range(x.size):
        value = x[i]
        if lows.size > 1:
            at, remaining = 0, lows.size
            while remaining > 1:
                half = remaining >> 1
                at += half * (lows[at + half] <= value)
                remaining -= half
            rate = (out.shape[1] - 1.0) * 0.9996734321 / (highs[at] - lows[at])
        if lows[at] <= value <= highs[at]:
            k = int(middle + ((value - lows[at]) - (highs[at] - lows[at]) / 2) * rate)
            out[at, k, 0] += counts[i] if counts.size else 1.0
            out[at, k, 1], out[at, k, 2] = min(out[at, k, 1], value), max(out[at, k, 2], value)
