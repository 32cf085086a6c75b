"""Natural cubic splines: no curvature at the end knots, and straight lines past them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.arrays import Floats
from phifit.bases.base import Basis
from phifit.bases.spline import Spline, SplineFactor
from phifit.expressions.syntax import Node


@dataclass(frozen=True)
class NaturalSpline(Basis):
    """The columns of R's `splines::ns`, on increasing `knots` that include both ends.

    >>> NaturalSpline((0.0, 1.0)).entries(np.array([0.0, 0.5, 2.0]))[1].round(4).tolist()
    [[0.0], [0.4009], [1.6036]]
    """

    kind = "natural"

    knots: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.knots) - 1

    def entries(self, *x: Floats) -> tuple[None, Floats]:
        from scipy.sparse import csr_array

        columns, values = self._cubic.entries(*x)
        starts = np.arange(0, values.size + 1, values.shape[1])
        splines = csr_array((values.ravel(), columns.ravel(), starts), (len(values), self._cubic.width))
        return None, splines @ self._combinations

    def expression(self, coef: Floats, *x: Node) -> Node:
        return self._cubic.expression(self._combinations @ coef, *x)

    def flaw(self, variables: int) -> str | None:
        return self._cubic.flaw(variables)

    @cached_property
    def _cubic(self) -> Spline:
        return Spline(self.knots, 3)

    @cached_property
    def _combinations(self) -> Floats:
        """B-splines × columns: the complement, by Householder's reflections, of the curvatures at the ends.

        A curvature there is a positive multiple of the second divided difference of three coefficients.
        Its sign matters, since it decides a reflection whose pivot is zero.
        """
        knots, curvatures = self._cubic.padded_knots(), np.zeros((self._cubic.width + 1, 2))
        near, far = knots[4:6] - knots[0]
        curvatures[:3, 0] = 1, -1 - near / far, near / far
        far, near = knots[-1] - knots[-6:-4]
        curvatures[-3:, 1] = near / far, -1 - near / far, 1
        return np.ascontiguousarray(np.linalg.qr(curvatures[1:], "complete")[0][:, 2:])


class NaturalSplineFactor(SplineFactor):
    """Its knots are given or placed as those of `bs` are."""

    function, example, basis, keywords = "ns", "ns(x, 4)", NaturalSpline, ("knots", "quantiles")

    def on(self, knots: tuple[float, ...]) -> NaturalSpline:
        return NaturalSpline(knots)
