"""A check of "nid" against the rows that do lie near the fit.

Its distances are linear in the columns. Where the spread is not, as when it widens towards both ends of x,
the wide rows get too high a density, and errors can be half their size at any number of rows. Powell's (1991)
kernel, with each row's distance as its bandwidth, needs no model of the spread but is noisier. So H is
lowered to the kernel's only along the directions in which that falls short by more than chance.
"""

from collections.abc import Sequence
from functools import partial
from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.inference.errors.quantile_density import Distances, Zero
from phifit.inference.errors.sandwich import Sandwich
from phifit.linalg.whitening import Whitening, scaled, square_root
from phifit.rows.block import Block

#: The kernel's bandwidth, in distances between the two fits.
BANDWIDTH = 0.45
#: The kernel's mean if the density is right, for each level between the two fits.
EXPECTED = sqrt(2 * pi) * BANDWIDTH
#: Rows are compared with the kernel's own mean, which cancels its bias; but with no more than this multiple
#: of the expected one, since rows whose distances were raised inflate it.
HIGHEST_MEAN = 1.1
#: The shortfall, in standard errors, that chance gives the worst direction: this much, and this much for each
#: root of a coefficient. The power says how fast a larger one comes to count in full. Set by simulation.
CHANCE, CHANCE_PER_ROOT, POWER = 0.1, 1.05, 6
#: No direction counts as having fewer rows near the fit than this, since a rare category has none by chance.
FEWEST_NEAR = 4
#: A kernel's share of H above which the difference is not worth a sweep.
FAINT = 0.97
#: The least relative variance that the rows' parts of H are taken to have: that of a uniform input.
LEAST_UNEVEN = 0.8
#: Directions along which a block's rows are held at once. A sparse design may have hundreds.
AXES_AT_ONCE = 8


class Nid(NamedTuple):
    """One level's fit, its density, and the bread that this gives."""

    zero: Zero
    density: Distances
    bread: Floats


class _Short(NamedTuple):
    """Directions, of length 1 under H; the kernel's share of H along each; and its relative variance."""

    axes: Floats
    shares: Floats
    variance: float


def checked_breads(sandwich: Sandwich, levels: Sequence[Nid]) -> list[Floats]:
    """Each level's bread; the same object where the rows near the fit agree with it."""
    rows, whitening, n = sandwich.rows, sandwich.whitening, sandwich.rows.totals.n
    breads, short = [one.bread for one in levels], {}
    chance = CHANCE + CHANCE_PER_ROOT * sqrt(sandwich.rank)
    totals, moments = rows.sweep(partial(_kernel_sums, whitening, levels))
    for k, (total, (first, second)) in enumerate(zip(totals, moments, strict=True)):
        root = square_root(breads[k])
        mean = min(first / n, HIGHEST_MEAN * EXPECTED * levels[k].density.levels)
        shares, vectors = np.linalg.eigh(root.T @ whitening.finish(total) @ root / mean)
        variance = max(second * n / first**2 - 1, EPS)
        telling = max(1 - chance * sqrt(variance * LEAST_UNEVEN / n) / 2, 0.0) ** 2
        if (low := shares < min(telling, FAINT)).any():
            short[k] = _Short(root @ vectors[:, low], shares[low], variance)
    wanted = [(levels[k].density, sandwich.root(None, one.axes)) for k, one in short.items()]
    fourths = rows.sweep(partial(_fourth_powers, wanted)) if wanted else ()
    for (k, one), fourth in zip(short.items(), fourths, strict=True):
        variances = one.variance * (fourth - 1 / n).clip(LEAST_UNEVEN / n)
        shares = np.maximum(one.shares, np.minimum(FEWEST_NEAR * variances, FAINT))
        # A share is much like a count, whose root has a steady variance.
        shortfalls = 2 * (1 - np.sqrt(shares)) / np.sqrt(variances)
        if (trust := (1 - (chance / shortfalls) ** POWER).clip(0)).any():
            breads[k] = breads[k] + (one.axes * (shares**-trust - 1)) @ one.axes.T
    return breads


def _kernel_sums(whitening: Whitening, levels: Sequence[Nid], block: Block) -> tuple[Floats, Floats]:
    """For each level, H with each row's part times its kernel, and the kernel's sum and sum of squares."""
    totals, moments = [], []
    for zero, density, _ in levels:
        distances, sizes = density.distances(block), np.abs(zero.residuals(block))
        kernel = np.exp(-0.5 * np.square(np.minimum(sizes, 10 * distances) / distances / BANDWIDTH))
        # The fit chose to pass through these rows, so they count as an average row does.
        kernel[sizes == 0] = EXPECTED * density.levels
        counted = scaled(kernel, block.counts)
        moments.append((counted.sum(), counted @ kernel))
        totals.append(whitening.gram(block, scaled(counted * density.levels / distances, block.weights)))
    return np.array(totals), np.array(moments)


def _fourth_powers(wanted: list[tuple[Distances, Floats]], block: Block) -> tuple[Floats, ...]:
    """The sum of the rows' squared parts of H along each direction: large where few rows decide it."""
    found = []
    for density, axes in wanted:
        roots, sums = scaled(density(block), None if block.counts is None else np.sqrt(block.counts)), []
        for first in range(0, axes.shape[1], AXES_AT_ONCE):
            parts = block.product(axes[:, first : first + AXES_AT_ONCE])
            np.square(parts, out=parts)
            parts *= roots[:, None]
            sums.append(np.einsum("ij,ij->j", parts, parts))
        found.append(np.concatenate(sums))
    return tuple(found)
