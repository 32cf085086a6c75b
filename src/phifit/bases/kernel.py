"""Kernel functions, evaluated a tile at a time so that a product with their matrix never stores it.

Points are held as inputs × points, so that the loops run along the points.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.bases.rbf import exp_negative
from phifit.compiled.jit import add_product, address_of, floats_at, fma, helper, kernel
from phifit.errors import OptionError, suggestion

MAX_DEGREE = 10
_GAUSSIAN, _MATERN, _LAPLACIAN, _POWER = range(4)
#: For each kernel, its form and that form's three constants: the rate, and the two terms of Matérn's
#: polynomial. A power has its constant term and its degree in their place.
_FORMS = {
    "rbf": (_GAUSSIAN, 0.5, 0.0, 0.0),
    "matern0.5": (_MATERN, 1.0, 0.0, 0.0),
    "matern1.5": (_MATERN, 3.0, 1.0, 0.0),
    "matern2.5": (_MATERN, 5.0, 1.0, 1 / 3),
    "laplacian": (_LAPLACIAN, 1.0, 0.0, 0.0),
    "linear": (_POWER, 1.0, 0.0, 1.0),
    **{f"polynomial{degree}": (_POWER, 1.0, 1.0, float(degree)) for degree in range(1, MAX_DEGREE + 1)},
}
_DEFAULTS = {"matern": "matern1.5", "polynomial": "polynomial3"}
_WORDS = "rbf", "matern", "matern0.5", "matern2.5", "laplacian", "polynomial", "polynomial2", "linear"
#: Points whose values are computed together: with a dozen inputs they stay in the first-level cache.
_TILE = 256
#: Any decaying kernel is zero at this distance; stopping there keeps ∞·0 out of Matérn's product.
_FAR = 1e3
#: From this many inputs on, inner products from BLAS beat the direct loop twofold or more.
WIDE_INPUTS = 48
#: A squared distance this far below the squared norms has lost too many digits to come from inner products.
_CANCELLED = 1e-3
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
        raise OptionError(f'There is no kernel "{word}". {hint}')
    return name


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
        return _FORMS[self.name][0] != _POWER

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
            _from_products(*self._form, _packed(centres), _packed(points), left, right, out)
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
        step = max(_PIECE_CELLS // max(len(coef), 1), _TILE)
        for piece in (slice(start, start + step) for start in range(0, len(out), step)):
            values = self.matrix(centres, points[:, piece])
            out[piece] = coef @ values
            if point_coef.size:
                back += values @ point_coef[piece]
        return out, back

    def _is_wide(self, points: Floats) -> bool:
        return len(points) >= WIDE_INPUTS and self._form[0] != _LAPLACIAN

    def _run(self, centres: Floats, points: Floats, *arrays: Floats) -> None:
        tile = np.empty((len(points) + 1, _TILE))
        _evaluate(*self._form, _packed(centres.T), _packed(points), tile, *arrays)

    @cached_property
    def _form(self) -> tuple[int, float, float, float]:
        form, rate, first, second = _FORMS[self.name]
        return form, rate / self.bandwidth ** (1 if form == _LAPLACIAN else 2), first, second


def _packed(values: Floats) -> Floats:
    return values if values.flags.carray else np.array(values, order="C")


@kernel
def _evaluate(
    form: int,
    rate: float,
    first: float,
    second: float,
    centres: Floats,
    points: Floats,
    tile: Floats,
    matrix: Floats,
    coef: Floats,
    out: Floats,
    point_coef: Floats,
    back: Floats,
) -> None:
    """Fill whichever of `matrix`, `out` and `back` are not empty. `centres` is centres × inputs here."""
    inputs, size = points.shape
    at = address_of(tile) + 8 * inputs * _TILE
    values = floats_at(at)
    for start in range(0, size, _TILE):
        count = min(_TILE, size - start)
        for d in range(inputs):
            source = floats_at(address_of(points) + 8 * (d * size + start))
            for i in range(count):
                tile[d, i] = source[i]
        for j in range(len(centres)):
            _pair_sums(form, address_of(centres) + 8 * j * inputs, address_of(tile), inputs, count)
            _shape(form, rate, first, second, at, count)
            if matrix.size:
                target = floats_at(address_of(matrix) + 8 * (j * size + start))
                for i in range(count):
                    target[i] = values[i]
            if out.size:
                target, factor = floats_at(address_of(out) + 8 * start), coef[j]
                for i in range(count):
                    target[i] = fma(factor, values[i], target[i])
            if back.size:
                source, total = floats_at(address_of(point_coef) + 8 * start), 0.0
                for i in range(count):
                    total = add_product(total, values[i], source[i])
                back[j] += total


@kernel
def _from_products(
    form: int,
    rate: float,
    first: float,
    second: float,
    centres: Floats,
    points: Floats,
    centre_norms: Floats,
    point_norms: Floats,
    matrix: Floats,
) -> None:
    """Turn inner products into the kernel's values, given the squared norms."""
    size = matrix.shape[1]
    for j in range(len(matrix)):
        for i in range(0 if form == _POWER else size):
            norms = centre_norms[j] + point_norms[i]
            square = norms - 2 * matrix[j, i]
            if not square >= _CANCELLED * norms:
                square = 0.0
                for d in range(len(points)):
                    square += (points[d, i] - centres[d, j]) ** 2
            matrix[j, i] = square
        _shape(form, rate, first, second, address_of(matrix) + 8 * j * size, size)


@helper
def _pair_sums(form: int, centre_at: int, tile_at: int, inputs: int, count: int) -> None:
    """Squared distances, absolute distances or inner products, into the tile's last row.

    Differences are taken directly: expanding the square would lose the digits of close points.
    """
    centre, x, sums = floats_at(centre_at), floats_at(tile_at), floats_at(tile_at + 8 * inputs * _TILE)
    for i in range(count):
        sums[i] = 0.0
    grouped = inputs & -4 if form < _LAPLACIAN else 0
    for d in range(0, grouped, 4):
        x, c0, c1, c2, c3 = (
            floats_at(tile_at + 8 * d * _TILE),
            centre[d],
            centre[d + 1],
            centre[d + 2],
            centre[d + 3],
        )
        for i in range(count):
            z0, z1, z2, z3 = x[i] - c0, x[i + _TILE] - c1, x[i + 2 * _TILE] - c2, x[i + 3 * _TILE] - c3
            sums[i] = fma(z3, z3, fma(z2, z2, fma(z1, z1, fma(z0, z0, sums[i]))))
    for d in range(grouped, inputs):
        x, c = floats_at(tile_at + 8 * d * _TILE), centre[d]
        if form == _POWER:
            for i in range(count):
                sums[i] = fma(x[i], c, sums[i])
        elif form == _LAPLACIAN:
            for i in range(count):
                sums[i] += abs(x[i] - c)
        else:
            for i in range(count):
                sums[i] = fma(x[i] - c, x[i] - c, sums[i])


@helper
def _shape(form: int, rate: float, first: float, second: float, at: int, count: int) -> None:
    """Turn the sums over inputs into the kernel's values."""
    values = floats_at(at)
    if form == _POWER:
        degree = int(second)
        for i in range(count):
            base = fma(rate, values[i], first)
            square = base * base
            fourth = square * square
            low = (base if degree & 1 else 1.0) * (square if degree & 2 else 1.0)
            values[i] = low * (fourth if degree & 4 else 1.0) * (fourth * fourth if degree & 8 else 1.0)
    elif form == _MATERN:
        for i in range(count):
            s = min(sqrt(rate * values[i]), _FAR)
            values[i] = fma(fma(second, s, first), s, 1.0) * exp_negative(s)
    else:
        for i in range(count):
            values[i] = exp_negative(rate * values[i])
