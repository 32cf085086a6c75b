"""Gaussian radial basis functions, and where to put them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import factorial

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.jit import fma, helper, kernel

#: Past this exponent a value is zero: its square would be subnormal, and slow every product it enters.
_LAST_EXPONENT = 300.0
#: Adding this leaves the nearest whole number, plus the exponent's bias, in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_LOG2_E, _LN2_HIGH, _LN2_LOW = 1.4426950408889634, 0.6931471805599453, 2.3190468138462996e-17
#: Taylor's series, highest power first: on |r| ≤ ln(2)/2 the next term is below 5e-18.
_SERIES = tuple(1 / factorial(power) for power in range(13, -1, -1))

Points = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Rbf:
    """Column j is exp(−½ Σ ((x_d − centres[j][d]) / widths[j][d])²), summed over the variables d.

    >>> Rbf(((0.0,), (2.0,)), ((1.0,), (1.0,))).columns([np.array([0.0])]).round(4).tolist()
    [[1.0, 0.1353]]
    """

    centres: Points
    widths: Points

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.centres)

    def suffixes(self) -> list[str]:
        """What each column adds to the term's name."""
        return [f"[{number}]" for number in range(1, self.width + 1)]

    def columns(self, variables: Sequence[Floats]) -> Floats:
        """Rows × centres, a column at a time in memory. NaN gives NaN."""
        x = np.array(variables, dtype=np.float64, order="C")
        out = np.empty((self.width, x.shape[1]))
        _fill(x, *self._arrays, out)
        return out.T

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.centres, dtype=np.float64), 1 / np.array(self.widths, dtype=np.float64)


def centre_levels(count: int, dimensions: int) -> Floats:
    """Centres × variables: the quantile of each variable at which each centre sits.

    One variable gets even steps from its least value to its greatest. Several get the same steps, paired
    in the order of an additive sequence of low discrepancy, so that the centres fill the space evenly.
    """
    steps = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    ratio = 2.0
    for _ in range(60):  # The root of r**d = r + 1, which for d = 2 is the golden ratio.
        ratio = (1 + ratio) ** (1 / max(dimensions, 2))
    sequence = (0.5 + np.arange(count)[:, None] / ratio ** np.arange(1, dimensions)) % 1
    return np.column_stack([steps, steps[sequence.argsort(axis=0).argsort(axis=0)]])


def default_widths(centres: Floats, ranges: Floats) -> Floats:
    """Widths at which neighbouring functions overlap well, for distinct centres.

    In one variable it is the longer of the two gaps beside a centre. In several it is the side of the cell
    that each centre would have in a regular grid over the variables' `ranges`.
    """
    count, dimensions = centres.shape
    if dimensions > 1 or count == 1:
        return np.broadcast_to(ranges / count ** (1 / dimensions), centres.shape)
    order = centres[:, 0].argsort()
    gaps = np.pad(np.diff(centres[order, 0]), 1)
    return np.maximum(gaps[:-1], gaps[1:])[order.argsort(), None]


@helper
def exp_negative(q: float) -> float:
    """exp(−q) for q ≥ 0, to rounding. Unlike the C library's, it vectorises inside a loop."""
    shifted = fma(-q, _LOG2_E, _ROUNDER)
    whole = shifted - _ROUNDER
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, -q))
    series = 0.0
    for coefficient in _SERIES:
        series = fma(series, rest, coefficient)
    power_of_two = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return 0.0 if q > _LAST_EXPONENT else series * power_of_two


@kernel
def _fill(x: Floats, centres: Floats, inverse_widths: Floats, out: Floats) -> None:
    for j in range(out.shape[0]):
        for i in range(out.shape[1]):
            out[j, i] = 0.0
        for d in range(x.shape[0]):
            centre, inverse = centres[j, d], inverse_widths[j, d]
            for i in range(out.shape[1]):
                z = (x[d, i] - centre) * inverse
                out[j, i] = fma(z, z, out[j, i])
        for i in range(out.shape[1]):
            out[j, i] = exp_negative(0.5 * out[j, i])
