"""Products of powers, evaluated about a centre.

Raw powers of calendar years or timestamps agree in all their leading digits, so rounding them to
float64 loses the model. Powers of (x − centre) / scale span the same functions and lose nothing.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.compensated import times, two_sum
from phifit.compiled.jit import interpretable

MAX_DEGREE = 30


class Shifted(NamedTuple):
    """(x − centre) / scale, for the variable with this number.

    `spread` is the usual size of x − centre in the training rows. The user's column has x / `divisor` in
    this factor's place; `scale` is that or else a power of two, so exact. With an `imaginary` part to the
    centre, the factor is the distance of x from it in the complex plane, and comes twice.
    """

    variable: int
    centre: float = 0.0
    scale: float = 1.0
    spread: float = 1.0
    divisor: float = 1.0
    imaginary: float = 0.0

    @property
    def as_written(self) -> "Shifted":
        """The factor that the user's column has in this one's place."""
        return Shifted(self.variable, scale=self.divisor, divisor=self.divisor)

    @property
    def is_raw(self) -> bool:
        return self.centre == 0 and self.scale == 1 and self.imaginary == 0

    @property
    def magnification(self) -> float:
        """How much larger x, and so its rounding error, is than x − centre."""
        return 1 + abs(self.centre) / self.spread if self.spread else 1.0


#: A product, in which a power repeats its factor. The empty product is 1.
Monomial: TypeAlias = tuple[Shifted, ...]


class Powers:
    """Monomials of some rows, each made from a shorter one by one multiplication."""

    def __init__(self, values: Callable[[int], Floats]) -> None:
        self._values = values
        self._rounded: dict[Monomial, Floats] = {}
        self._exact: dict[Monomial, Floats] = {}

    def rounded(self, monomial: Monomial) -> Floats:
        """The value in float64."""
        if (result := self._rounded.get(monomial)) is None:
            if len(monomial) > 1:
                result = self.rounded(monomial[:-1]) * self.rounded(monomial[-1:])
            elif monomial[0].is_raw:
                result = self._values(monomial[0].variable)
            else:
                result = self._values(monomial[0].variable) - monomial[0].centre
                if monomial[0].imaginary:
                    result = np.hypot(result, monomial[0].imaginary)
                result *= 1 / monomial[0].scale
            self._rounded[monomial] = result
        return result

    def exact(self, monomial: Monomial) -> Floats:
        """The value to about 32 digits, as a row of high parts and a row of low parts."""
        if (result := self._exact.get(monomial)) is None:
            variable, centre, scale, *_, imaginary = monomial[-1]
            x = np.array(self._values(variable))
            if imaginary:
                x, centre = np.hypot(x - centre, imaginary), 0.0
            if len(monomial) > 1:
                result = self.exact(monomial[:-1]).copy()
            else:
                result = np.zeros((2, len(x)))
                result[0] = 1
            _multiply(result, x, centre, 1 / scale)
            self._exact[monomial] = result
        return result


@interpretable
def _multiply(pair: Floats, x: Floats, centre: float, factor: float) -> None:
    """pair ← pair · (x − centre) · factor in double-double."""
    for i in range(len(x)):
        high, low = two_sum(x[i], -centre)
        rounded = pair[0, i] * (high * factor)
        high, low = times(pair[0, i], pair[1, i], high * factor, low * factor)
        # An overflow must stay infinite, to be reported: its NaN remainder would read as a missing value.
        pair[0, i], pair[1, i] = (rounded, 0.0) if abs(rounded) == np.inf else (high, low)
