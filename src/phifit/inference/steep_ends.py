"""The error in a flexible curve's slopes, should the true curve steepen towards an end of the data.

A smoother takes its slope at an end from the rows further in, so it misses much of a rise like that of
log(1 + x), and its posterior, which expects the same smoothness everywhere, does not allow for that. Nor does
an average slope escape, since it is about the rise from one end to the other. So the true curve may have a
further term at each end, the logarithm of the distance from a pole just outside. What the smoother would miss
of those terms, times what the residuals leave possible of their coefficients, is added to the errors. Well
inside the data that is next to nothing.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats

#: Before the residuals are seen, a coefficient's standard deviation is this many times that of the curve.
PRIOR = 2.5
#: Likewise, the odds that an end has such a term at all. Higher ones widen an ordinary curve's intervals.
ODDS = 2.0


class Ends(NamedTuple):
    """The ends of one variable, and the distance of the pole from each."""

    low: float
    high: float
    poles: Floats

    @classmethod
    def of(cls, places: Floats, share: float) -> "Ends":
        """From distinct values that are spread as the data is.

        A pole lies as far outside as this `share` of them reaches inside. A nearer one widens the intervals
        at the ends further, for rises that ever fewer rows would show.
        """
        low, inner, outer, high = np.quantile(places, [0, share, 1 - share, 1])
        return cls(low, high, np.array([inner - low, high - outer]))

    def terms(self, x: Floats) -> Floats:
        """Points × ends. Beyond the data they go on as straight lines."""
        inside = np.column_stack([x - self.low, self.high - x]) / self.poles
        return np.log1p(inside.clip(0)) + inside.clip(max=0)


def end_root(missed: Floats, scores: Floats, scale: float, spreads: Floats) -> Floats:
    """A root of the mean square of the terms' coefficients, each weighed by the chance that it is not 0.

    missedᵀ·missed has the terms' products with the residuals that the smoother leaves of them, and `scores`
    those with the residuals of y. `scale` is that of the noise, and `spreads` that of each term's curve.
    """
    _, values, right = np.linalg.svd(missed * (PRIOR * spreads), full_matrices=False)
    totals, axes = np.hypot(values, scale), (right * (PRIOR * spreads)).T
    axes = np.divide(axes, totals, out=np.zeros(axes.shape), where=totals > 0)
    doubts, estimates = scale * np.hypot.reduce(axes, axis=1), axes @ (scores @ axes)
    with np.errstate(all="ignore"):
        # Savage and Dickey's ratio: the density at 0 after the residuals are seen, over that before.
        against = PRIOR * spreads / doubts * np.exp(-np.square(estimates / doubts) / 2)
    chances = np.nan_to_num(1 / (1 + against / ODDS), nan=1.0)
    return np.column_stack([scale * axes, estimates]) * np.sqrt(chances)[:, None]
