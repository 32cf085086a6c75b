"""Frequencies worth trying, from the periodogram of what a fit leaves."""

import numpy as np

from phifit.arrays import Floats

#: Frequencies for each that the range of the data resolves, and the strongest of them that are kept.
_OVERSAMPLING, _KEPT = 4, 48
_MAX_GRID = 1 << 20
#: The share of frequencies that are drawn without regard to the periodogram.
_BLIND = 0.2
#: The square of a wave, or a harmonic, shows at a multiple of the frequency that the equation holds.
_DIVISORS = np.array([1, 1, 1, 1, 1, 1, 1, 2, 2, 3])
_MIXTURES = np.array([[1, 0], [0.5, 0.5], [0.5, -0.5], [1, -1]])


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

    def draw(
        self, residuals: Floats, shape: tuple[int, int], mixed: bool, rng: np.random.Generator
    ) -> Floats:
        """Angular frequencies for each of some waves, mostly where the weighted `residuals` have power.

        Waves that are `mixed`, as in a product, show at the sums and differences of their frequencies.
        """
        unit = 2 * np.pi / (self._size * self._step)
        series = np.bincount(self._places, residuals[self._finite], 1)
        sizes = np.abs(np.fft.rfft(series, self._size)[1 : max(int(self._highest / unit), 2)])
        strongest = np.argpartition(-sizes, min(_KEPT, len(sizes)) - 1)[:_KEPT]
        shares = ((sizes[strongest] / sizes.max()) ** (2 if mixed else 3)).cumsum()
        pick, within = rng.random((2, 2 if mixed else shape[0], shape[1]))
        peaks = unit * (strongest[shares[:-1].searchsorted(pick * shares[-1])] + 0.5 + within)
        if mixed:
            drawn = np.abs((_MIXTURES[rng.integers(len(_MIXTURES), size=shape)] * peaks.T).sum(axis=-1))
        else:
            drawn = peaks / _DIVISORS[rng.integers(len(_DIVISORS), size=shape)]
        pick, kind = rng.random((2, *shape))
        blind = self._lowest * (self._highest / self._lowest) ** pick
        return np.where(kind < _BLIND * (1 + mixed), blind, drawn)
