"""Frequencies worth trying, from the periodogram of what a fit leaves."""

import numpy as np

from phifit.arrays import Floats

#: Frequencies for each that the range of the data resolves, and the strongest of them that are kept.
_OVERSAMPLING, _KEPT = 4, 48
_MAX_GRID = 1 << 20
#: The share of frequencies that are drawn without regard to the periodogram.
_BLIND = 0.25
#: The square of a wave, or a harmonic, shows at a multiple of the frequency that the equation holds.
_DIVISORS = np.array([1, 1, 1, 1, 1, 1, 1, 2, 2, 3])


class Spectrum:
    """The periodogram along `x`, up to the Nyquist frequency of its usual spacing.

    Rows move to the nearest point of a grid, which is exact for evenly spaced ones. Uneven ones show higher
    frequencies than even ones can, so their grid is finer.
    """

    def __init__(self, x: Floats) -> None:
        self._finite = np.isfinite(x)
        x = x[self._finite]
        distinct = np.unique(x)
        gaps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
        span, usual = gaps.sum(), np.median(gaps)
        even = np.abs(gaps / usual - np.rint(gaps / usual)).max() < 1e-3
        self._step = max(usual if even else usual / 4, span * _OVERSAMPLING / _MAX_GRID)
        self._places = np.rint((x - distinct[:1]) / self._step).astype(np.int64)
        self._size = 1 << int(_OVERSAMPLING * (span / self._step + 1)).bit_length()
        self._highest = np.pi / (self._step if even else 2 * self._step)
        self._lowest = 0.5 / span

    def draw(self, residuals: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Angular frequencies, mostly where the weighted `residuals` have power."""
        unit = 2 * np.pi / (self._size * self._step)
        series = np.bincount(self._places, residuals[self._finite], 1)
        power = np.abs(np.fft.rfft(series, self._size)[1 : max(int(self._highest / unit), 2)])
        strongest = np.argpartition(-power, min(_KEPT, len(power)) - 1)[:_KEPT]
        shares = ((power[strongest] / power.max()) ** 3).cumsum()
        pick, within, kind = rng.random((3, count))
        peaks = strongest[shares.searchsorted(pick * shares[-1]).clip(max=len(shares) - 1)] + 0.5 + within
        blind = self._lowest * (self._highest / self._lowest) ** pick
        return np.where(kind < _BLIND, blind, unit * peaks / rng.choice(_DIVISORS, count))
