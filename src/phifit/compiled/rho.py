"""Huber's ρ and Tukey's bisquare, with their derivatives and constants. u is a residual over the scale."""

from functools import cache
from math import erfc, exp, pi, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.jit import each, helper, interpretable

#: The bisquare's constant at which E ρ = ½ for normal errors, to the digits that R's robustbase uses.
BREAKDOWN_CONSTANT = 1.54764
#: Constants that are in common use to these digits, so that other programs' fits are reproduced.
_CUSTOMARY = {0.95: 4.685061}
#: A residual this close to Huber's corner has no curvature, so that the edge of a flat optimum shows as flat.
INSIDE = 1 - 1e-9
#: The shapes of ρ, as kernels know them. Each is a branch of `terms_at`.
HUBER, BISQUARE = range(2)


class Rho(NamedTuple):
    """`HUBER`'s ρ with its corner at `c`, or the `BISQUARE` that reaches its maximum of 1 there."""

    shape: int
    c: float

    def terms(self, u: Floats) -> Floats:
        """ρ, ψ = ρ′, ψ′ and ψ/u: four rows, with a column for each value of u."""
        out = np.empty((4, u.size))
        _fill_terms(self.shape, float(self.c), np.array(u, np.float64).ravel(), out)
        return out


#: The ρ of the S-estimate, whose scale resists half of the rows.
S_RHO = Rho(BISQUARE, BREAKDOWN_CONSTANT)


def huber_gamma(k: float) -> float:
    """E ψ² for normal errors, which makes Huber's joint scale their standard deviation."""
    tails = erfc(k / sqrt(2))
    return 1 - tails + k * k * tails - 2 * k * exp(-k * k / 2) / sqrt(2 * pi)


@cache
def bisquare_constant(efficiency: float) -> float:
    """The c at which the bisquare has this efficiency, (E ψ·u)² / E ψ², for normal errors."""
    if efficiency in _CUSTOMARY:
        return _CUSTOMARY[efficiency]
    nodes, widths = np.polynomial.legendre.leggauss(64)
    low, high = 1.0, 1e5
    for _ in range(60):
        c = sqrt(low * high)
        reach = min(c, 9.0)  # The normal density is below rounding from here on.
        u = nodes * reach
        density = widths * reach * np.exp(-u * u / 2) / sqrt(2 * pi)
        psi = Rho(BISQUARE, c).terms(u)[1]
        low, high = (c, high) if (density @ (psi * u)) ** 2 < efficiency * (density @ psi**2) else (low, c)
    return low


@helper
def bisquare_at(u: float, inverse_c: float) -> tuple[float, float, float, float]:
    """ρ, ψ, ψ′ and ψ/u."""
    t = min(u * inverse_c * u * inverse_c, 1.0)
    rest = 6 * inverse_c * inverse_c * (1 - t)
    return t * (3 - t * (3 - t)), u * rest * (1 - t), rest * (1 - 5 * t), rest * (1 - t)


@helper
def terms_at(shape: int, c: float, u: float) -> tuple[float, float, float, float]:
    """ρ, ψ, ψ′ and ψ/u, for any shape."""
    if shape == BISQUARE:
        return bisquare_at(u, 1 / c)
    psi = max(min(u, c), -c)
    return psi * (u - psi / 2), psi, 1.0 * (abs(u) < c * INSIDE), c / max(abs(u), c)


@interpretable
def _fill_terms(shape: int, c: float, u: Floats, out: Floats) -> None:
    for i in each(u.size):
        out[0, i], out[1, i], out[2, i], out[3, i] = terms_at(shape, c, u[i])
