"""Sines and cosines of a known period."""

from dataclasses import dataclass
from math import tau

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.bases.arguments import MAX_COLUMNS, Arguments, read_number
from phifit.bases.base import Basis, Factor, Statistics
from phifit.expressions.building import call, number, plus, times
from phifit.expressions.syntax import Fault, Node

#: A shorter period would overflow its frequencies.
_LEAST_PERIOD = 1e-300


@dataclass(frozen=True)
class Fourier(Basis):
    """sin(2πk·x / period) and then cos(2πk·x / period), for each k from 1 to `harmonics`.

    >>> Fourier(2, 12.0).entries(np.array([3.0]))[1].round(12).tolist()
    [[1.0, 0.0, 0.0, -1.0]]
    """

    kind = "fourier"

    harmonics: int
    period: float

    @property
    def width(self) -> int:
        return 2 * self.harmonics

    @property
    def wavelength(self) -> float:
        return self.period / self.harmonics

    def suffixes(self) -> list[str]:
        return [f"[{wave}{k}]" for k in range(1, self.harmonics + 1) for wave in ("sin", "cos")]

    def entries(self, *x: Floats) -> tuple[None, Floats]:
        """A remainder is exact, so the angle of a timestamp keeps all its digits."""
        frequency, out = tau / self.period, np.empty((self.harmonics, 2, len(x[0])))
        turn = wave = np.exp(1j * (frequency * np.fmod(x[0], self.period)))
        rounding = 2 * EPS * (frequency * np.abs(x[0]) + tau)
        for k, pair in enumerate(out, 1):
            pair[0], pair[1], wave = wave.imag, wave.real, wave * turn
            # A wave that is seen only at its zeros, as the sixth sine of months is, must not leave a column
            # of rounding errors to be fitted.
            pair[np.abs(pair) <= k * rounding] = 0.0
        return None, out.reshape(self.width, len(x[0])).T

    def expression(self, coef: Floats, *x: Node) -> Node:
        phase = call("mod", *x, call("offset", number(self.period)))
        waves, frequency = [], tau / self.period
        for k in range(1, self.harmonics + 1):
            angle = times(number(k * frequency), phase)
            # Twice the rounding of `entries`, and that of a frequency with a spreadsheet's 15 digits.
            rounding = plus(
                [times(number(4 * EPS * k * frequency), call("abs", *x)), number(1e-14 * k * tau)]
            )
            waves += [call("faint", call(wave, angle), rounding) for wave in ("sin", "cos")]
        return plus(map(times, map(number, coef), waves))

    def flaw(self, variables: int) -> str | None:
        return None if self.harmonics > 0 and self.period >= _LEAST_PERIOD else "needs positive settings"


class FourierFactor(Factor):
    """The formula gives all that its columns depend on."""

    function, example, basis = "fourier", "fourier(x, 2, period=0.875)", Fourier
    size_name, size_text, local, learns = "harmonics", "harmonics up to {}", False, False

    def __init__(self, node: Node) -> None:
        given = Arguments(node, "harmonics", "period")
        self.node, self.variables = node, given.one_variable()
        if (period := given.options.get("period")) is None:
            example = "fourier(x, 2, period=365.25)"
            raise Fault(f"fourier() needs its period, as in {example}. Dates count in days.", node.at)
        self.size = given.count("number of harmonics", most=MAX_COLUMNS // 2)
        self.period = read_number(period)
        if self.period < _LEAST_PERIOD:
            raise Fault(f"A period must be positive, not {self.period:g}.", period.at)

    @property
    def surveyed(self) -> tuple[Node, ...]:
        return self.variables

    def learn(self, stats: Statistics, full: bool = False) -> Fourier:
        return Fourier(self.size or 0, self.period)

    def magnification(self, stats: Statistics) -> float:
        """The largest angle. Harmonics that evenly spaced rows cannot tell apart differ by its rounding."""
        return tau * (self.size or 0) * (1 + max(map(abs, stats.extent(*self.variables))) / self.period)

    def width_at(self, size: int) -> int:
        return 2 * size
