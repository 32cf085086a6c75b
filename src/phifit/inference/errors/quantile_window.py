"""H of a quantile fit to very many rows, from those nearest it (Powell, 1991), with no further fit.

One bandwidth serves all rows only if their spreads are not far apart. So the estimate stands only where many
rows in the window decide every direction, and half the window gives the same.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.inference.errors.quantile_density import Zero
from phifit.inference.errors.sandwich import Sandwich, bread_of
from phifit.linalg.whitening import square_root
from phifit.rows.block import Block

#: Rows in the window from which it is tried: in all, and per coefficient.
FEWEST, FEWEST_PER_TERM = 5000, 800
#: The most of H that one row may hold in any direction, and the most by which half the window may differ.
LEVERAGE, AGREEMENT = 0.01, 1.15
#: Sampled rows in the window, which give its reach to about 5%; and how much further rows are gathered.
SAMPLED, MARGIN = 400, 1.25
#: Values that are gathered at once.
HELD_CELLS = 1 << 23


def window_breads(sandwich: Sandwich, levels: Sequence[tuple[Zero, float]]) -> list[Floats | None]:
    """For each fit and the share of the rows in its window, the bread; None where a window will not do."""
    rows, size = sandwich.rows, sandwich.rows.totals.size
    fewest, most = max(FEWEST, FEWEST_PER_TERM * rows.width), HELD_CELLS / (rows.width + 3) / MARGIN
    breads: list[Floats | None] = [None] * len(levels)
    tried = {k: one for k, one in enumerate(levels) if fewest <= one[1] * size <= most}
    if not (tried and sandwich.rank):
        return breads
    shares = [share for _, share in tried.values()]
    sample = np.hstack(rows.sweep(partial(_sampled, int(min(shares) * size / SAMPLED))))
    guesses = {
        k: (zero, _reach(np.abs(sample[-2] - zero.coef @ sample[:-2]), sample[-1], MARGIN * share))
        for k, (zero, share) in tried.items()
    }
    at, batch = list(tried), int(most / (max(shares) * size))
    for some in (at[first : first + batch] for first in range(0, len(at), batch)):
        gathered = rows.sweep(partial(_gathered, sandwich.whitening.whiten, [guesses[k] for k in some]))
        for k, parts in zip(some, gathered, strict=True):
            breads[k] = _bread(np.hstack(parts), levels[k][0], levels[k][1] * rows.totals.n)
    return breads


def _bread(near: Floats, zero: Zero, count: float) -> Floats | None:
    """From the `count` nearest of the gathered rows, under Epanechnikov's kernel."""
    phi, (sizes, weights, counts) = near[:-3], near[-3:]
    if counts.sum() < count or (reach := _reach(sizes, counts, count / counts.sum())) <= zero.width:
        return None
    whole, half = (weights * (1 - np.square(sizes / at)).clip(0) * (0.75 / at) for at in (reach, reach / 2))
    if (bread := bread_of((phi * (whole * counts)) @ phi.T)) is None:
        return None
    phi = square_root(bread).T @ phi
    ratios = np.linalg.eigvalsh((phi * (half * counts)) @ phi.T)
    agree = ratios[0] * AGREEMENT > 1 and ratios[-1] < AGREEMENT
    return bread if agree and (whole * np.einsum("ij,ij->j", phi, phi)).max() < LEVERAGE else None


def _reach(sizes: Floats, counts: Floats, share: float) -> float:
    return float(np.quantile(sizes, share, weights=counts, method="inverted_cdf"))


def _sampled(stride: int, block: Block) -> list[Floats]:
    """Evenly spaced rows as columns: φ, y and the count."""
    rows = block.take(np.arange(0, block.size, stride))
    return [np.vstack([rows.phi.T, rows.y, rows.counts])]


def _gathered(whiten: Floats, windows: list[tuple[Zero, float]], block: Block) -> tuple[list[Floats], ...]:
    """The rows within each reach as columns: whitened φ, the residual's size, the weight and the count."""
    found = []
    for zero, reach in windows:
        sizes = np.abs(block.residuals(zero.coef))
        rows = block.take(index := np.flatnonzero(sizes <= reach))
        found.append([np.vstack([whiten.T @ rows.phi.T, sizes[index], rows.weights, rows.counts])])
    return tuple(found)
