"""Kernel functions, and the basis that they make on landmarks.

Points are held as inputs × points, so that the loops run along the points.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from phifit.arrays import Floats
from phifit.bases.base import Basis, Entries
from phifit.compiled.kernel_values import (
    GAUSSIAN,
    LAPLACIAN,
    MATERN,
    POWER,
    TILE,
    absolute_sums,
    evaluate,
    from_products,
)
from phifit.errors import OptionError, suggestion
from phifit.expressions.syntax import Node

MAX_DEGREE = 10
#: For each kernel, its form and that form's three constants: the rate, and the two terms of Matérn's
#: polynomial. A power has its constant term and its degree in their place.
_FORMS = {
    "rbf": (GAUSSIAN, 0.5, 0.0, 0.0),
    "matern0.5": (MATERN, 1.0, 0.0, 0.0),
    "matern1.5": (MATERN, 3.0, 1.0, 0.0),
    "matern2.5": (MATERN, 5.0, 1.0, 1 / 3),
    "laplacian": (LAPLACIAN, 1.0, 0.0, 0.0),
    "linear": (POWER, 1.0, 0.0, 1.0),
    **{f"polynomial{degree}": (POWER, 1.0, 1.0, float(degree)) for degree in range(1, MAX_DEGREE + 1)},
}
_ROUGHER = {"matern1.5": ("matern0.5", 1), "matern2.5": ("matern1.5", 3)}
_DEFAULTS = {"matern": "matern1.5", "polynomial": "polynomial3"}
_WORDS = "auto", "rbf", "matern", "matern0.5", "matern2.5", "laplacian", "polynomial", "polynomial2", "linear"
#: From this many inputs on, inner products from BLAS beat the direct loop: twofold at 800 inputs.
WIDE_INPUTS = 48
#: L⁻¹ is applied in this many bands, to skip most of the zeros above its diagonal.
_BANDS = 6
_PIECE_CELLS = 1 << 21
_NO_MATRIX, _NO_VECTOR = np.empty((0, 0)), np.empty(0)


def kernel_name(word: str) -> str:
    """The full name of the kernel that `word` stands for."""
    name = re.sub(r"^poly(?=\d*$)", "polynomial", str(word).strip().lower().replace("é", "e"))
    if (name := _DEFAULTS.get(name, name)) not in _FORMS:
        hint = (
            f"A polynomial's degree runs from 1 to {MAX_DEGREE}."
            if name.startswith("polynomial")
            else suggestion(str(word), _WORDS, "kernels")
        )
        raise OptionError("bad_option", f'There is no kernel "{word}". {hint}')
    return name


def common_bandwidth(bandwidths: Floats) -> tuple[float, Floats]:
    """The one bandwidth that gives the same mean squared distance, and each input's factor under it."""
    least = float(bandwidths.min())
    common = least / float(np.square(least / bandwidths).mean()) ** 0.5
    return common, common / bandwidths


@dataclass(frozen=True)
class Kernel:
    """A kernel by its full name. Its arguments are divided by `bandwidth`.

    >>> Kernel("rbf", 2.0).matrix(np.array([[0.0]]), np.array([[0.0, 2.0]])).round(4).tolist()
    [[1.0, 0.6065]]
    """

    name: str
    bandwidth: float = 1.0

    @property
    def is_radial(self) -> bool:
        """Whether it depends on differences alone."""
        return _FORMS[self.name][0] != POWER

    @property
    def is_linear(self) -> bool:
        return self.name == "linear"

    def diagonal(self, points: Floats) -> Floats:
        """k(x, x) for each point."""
        if self.is_radial:
            return np.ones(points.shape[1])
        _, rate, constant, degree = self._form
        with np.errstate(over="ignore"):
            return (constant + rate * np.einsum("ij,ij->j", points, points)) ** degree

    def matrix(self, centres: Floats, points: Floats) -> Floats:
        """The values, as centres × points."""
        if self._is_wide(points):
            out = centres.T @ points
            left, right = (np.einsum("ij,ij->j", x, x) for x in (centres, points))
            from_products(*self._form, _packed(centres), _packed(points), left, right, out)
            return out
        out = np.empty((centres.shape[1], points.shape[1]))
        self._run(centres, points, out, _NO_VECTOR, _NO_VECTOR, _NO_VECTOR, _NO_VECTOR)
        return out

    def expand(self, centres: Floats, coef: Floats, points: Floats) -> Floats:
        """Σ coef·k(centre, x) for each point x."""
        return self.expand_both(centres, coef, points, _NO_VECTOR)[0]

    def expand_both(
        self, centres: Floats, coef: Floats, points: Floats, point_coef: Floats
    ) -> tuple[Floats, Floats]:
        """`expand`, and the same with centres and points exchanged, for one evaluation of each pair."""
        out, back = np.zeros(points.shape[1]), np.zeros(centres.shape[1])
        if not self._is_wide(points):
            wanted = back if point_coef.size else _NO_VECTOR
            self._run(centres, points, _NO_MATRIX, _packed(coef), out, _packed(point_coef), wanted)
            return out, back
        step = max(_PIECE_CELLS // max(len(coef), 1), TILE)
        for piece in (slice(start, start + step) for start in range(0, len(out), step)):
            values = self.matrix(centres, points[:, piece])
            out[piece] = coef @ values
            if point_coef.size:
                back += values @ point_coef[piece]
        return out, back

    def slopes(
        self, points: Floats, values: Floats, multipliers: Floats, coef: Floats
    ) -> tuple[Floats, Floats]:
        """In each input's log bandwidth, the derivatives of Σ multipliers·values and of values @ coef.

        `values` is the points' own matrix, and `multipliers` is 0 above its diagonal. Both are overwritten.
        """
        form, rate, *_ = self._form
        if form == LAPLACIAN:
            multipliers *= values
            out = np.zeros((len(points), len(coef) + 1))
            absolute_sums(_packed(points), multipliers, values, coef, out)
            return rate * out[:, -1], rate * out[:, :-1]
        if form == GAUSSIAN:
            factor = 2 * rate
        else:
            # Matérn's derivative in the squared distance is the Matérn kernel of one order less.
            name, order = _ROUGHER[self.name]
            values = Kernel(name, (_FORMS[name][1] / rate) ** 0.5).matrix(points, points)
            factor = rate / order
        multipliers *= values
        x = points - points.mean(axis=1, keepdims=True)
        squares, margins = np.square(x), multipliers.sum(axis=0) + multipliers.sum(axis=1)
        images = squares * (coef @ values) - 2 * x * ((x * coef) @ values) + (squares * coef) @ values
        return factor * (squares @ margins - 2 * np.einsum("ij,ij->i", x @ multipliers, x)), factor * images

    def _is_wide(self, points: Floats) -> bool:
        return len(points) >= WIDE_INPUTS and self._form[0] != LAPLACIAN

    def _run(self, centres: Floats, points: Floats, *arrays: Floats) -> None:
        evaluate(*self._form, _packed(centres.T), _packed(points), np.empty((len(points) + 1, TILE)), *arrays)

    @cached_property
    def _form(self) -> tuple[int, float, float, float]:
        form, rate, first, second = _FORMS[self.name]
        return form, rate / self.bandwidth ** (1 if form == LAPLACIAN else 2), first, second


@dataclass(frozen=True, eq=False)
class Landmarks(Basis):
    """Nyström's columns L⁻¹·k(centres, x), where L·Lᵀ is the centres' kernel matrix.

    The function that they make has the norm of its coefficients, so the kernel's penalty is the identity.
    """

    kind: ClassVar[str] = "landmarks"
    multivariate: ClassVar[bool] = True

    kernel: Kernel
    centres: Floats
    inverse_root: Floats

    @property
    def width(self) -> int:
        return self.centres.shape[1]

    def at(self, points: Floats) -> Floats:
        """Columns × points."""
        values = self.kernel.matrix(self.centres, points)
        # From the last band up, so that each overwrites only rows that the others do not need.
        for stop, start in pairwise(self.width * k // _BANDS for k in range(_BANDS, -1, -1)):
            values[start:stop] = self.inverse_root[start:stop, :stop] @ values[:stop]
        return values

    def entries(self, *x: Floats) -> Entries:
        return None, self.at(np.array(x)).T

    def expression(self, coef: Floats, *x: Node) -> Node:
        raise OptionError("no_equation", "A kernel model is too long to write out. Use predict, or save it.")

    def flaw(self, variables: int) -> str | None:
        fits = len(self.centres) == variables and self.inverse_root.shape == (self.width, self.width)
        return None if fits else "the landmarks do not suit their variables"

    def penalty(self) -> Floats:
        return np.eye(self.width)


def _packed(values: Floats) -> Floats:
    return values if values.flags.carray else np.array(values, order="C")
