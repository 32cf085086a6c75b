"""Huber's objective near a point, and the steps that this model of it proposes.

While no row crosses a corner of ρ, Σ s·ρ(√w·r/s) is a quadratic over s from the rows inside, plus
terms linear in the coefficients and in s from those outside. For each scale its minimiser is one
linear solve, or one quadratic program under a penalty or constraints, and it moves along a line as
the scale changes. So the model's joint minimum is the root of a quadratic equation.
"""

from dataclasses import dataclass
from math import inf, sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening
from phifit.solvers.m_estimation.sums import TOLERANCE, Sums, inverse_root, whitening_of

if TYPE_CHECKING:
    from phifit.objective.regulariser import Regulariser

#: The relative change of scale over which a quadratic program's line is measured.
_NUDGE = 2.0**-10


class Point(NamedTuple):
    coef: Floats
    scale: float


class Line(NamedTuple):
    """At t times the present scale, the model's best step is `base` + t·`slope` present scales."""

    base: Floats
    slope: Floats
    #: A quadratic program's optimum at the present scale, which is a close start for any other.
    here: Floats | None = None

    def decrement(self, sums: Sums) -> float:
        """The step's squared length at the present scale: about Σ (change of u)² over the rows inside."""
        step = self.base + self.slope
        return float(step @ sums.hessian @ step)

    def balance(self, sums: Sums, target: float) -> float:
        """The t at which the model has Σψ² = target; infinite if there is none."""
        turned, outside = sums.hessian @ self.base, sums.sum_psi2 - sums.sum_dpsi_u2
        constant = max(sums.sum_dpsi_u2 + float((turned - 2 * sums.cross) @ self.base), 0.0)
        linear = float((turned - sums.cross) @ self.slope)
        room = target - outside - float(self.slope @ sums.hessian @ self.slope)
        return (linear + sqrt(linear * linear + room * constant)) / room if room > 0 else inf


@dataclass(frozen=True, eq=False)
class Free:
    """No penalty and no constraint."""

    whitening: Whitening
    #: Takes a score to coordinates in which the columns are orthonormal, and divides it by √n.
    orthonormal: Floats

    @classmethod
    def of(cls, factor: GramFactorisation, n: float) -> "Free":
        whitening = whitening_of(factor)
        orthonormal = np.eye(factor.rank) if whitening.rows_first else factor.whiten[factor.kept]
        return cls(whitening, orthonormal / sqrt(n))

    def line(self, point: Point, sums: Sums) -> Line:
        root = inverse_root(sums.hessian, steadied=True)
        if root is None:
            raise SolverError(
                "overflow", "Huber's Hessian overflows a float64. Express the columns in other units."
            )
        return Line(root @ (sums.cross @ root), root @ ((sums.score - sums.cross) @ root))

    def best(self, point: Point, sums: Sums, line: Line, ratio: float) -> Floats:
        """The model's best coefficients at `ratio` times the scale."""
        return point.coef + self.whitening.working((line.base + ratio * line.slope) * point.scale)

    def imbalance(self, point: Point, sums: Sums) -> float:
        """What is left of the optimality conditions, as a mean of ψ times a standardised column."""
        score = sums.score @ self.orthonormal
        return sqrt(score @ score)

    def rise(self, old: Floats, new: Floats) -> float:
        """The change of the penalty, in the units of the summed loss."""
        return 0.0

    def effective_df(self, point: Point, sums: Sums) -> float:
        return self.whitening.rank


@dataclass(frozen=True, eq=False)
class Regularised:
    """A penalty or constraints on the summed loss over `total`. `norms` are the columns' RMS."""

    regulariser: "Regulariser"
    norms: Floats
    total: float

    @property
    def whitening(self) -> Whitening:
        return Whitening.unfactorised(self.norms.size)

    def limit(self, point: Point, sums: Sums) -> Floats:
        """Where the optimum goes as a tiny scale falls to 0, unless it meets a zero or a bound."""
        coef = 2 * self._minimiser(point, sums, 0.5, point.coef) - point.coef
        same = np.array_equal(self.regulariser.held(coef), self.regulariser.held(point.coef))
        return coef if same and self.regulariser.excess(coef) <= TOLERANCE else point.coef

    def line(self, point: Point, sums: Sums) -> Line:
        here = self._minimiser(point, sums, 1.0, point.coef)
        slope = (here - self._minimiser(point, sums, 1 - _NUDGE, here)) / (_NUDGE * point.scale)
        return Line((here - point.coef) / point.scale - slope, slope, here)

    def best(self, point: Point, sums: Sums, line: Line, ratio: float) -> Floats:
        assert line.here is not None
        return line.here if ratio == 1 else self._minimiser(point, sums, ratio, line.here)

    def imbalance(self, point: Point, sums: Sums) -> float:
        from phifit.solvers.qp.quadratic import kkt_residual

        left = kkt_residual(self.regulariser, point.coef, -sums.score / self.total, self.norms, point.scale)
        return float(np.abs(left).max())

    def rise(self, old: Floats, new: Floats) -> float:
        return self.total * self.regulariser.rise(old, new)

    def effective_df(self, point: Point, sums: Sums) -> float:
        """The divergence of the fitted values in y, which only the rows inside add to."""
        from phifit.solvers.qp.active_set_stats import Face

        face = Face.of(self.regulariser, point.coef, -sums.score / self.total, self.norms, 0.0)
        hessian = sums.hessian[face.columns][:, face.columns] / (point.scale * self.total)
        return min(face.condition(hessian)[1], sums.sum_dpsi)

    def _minimiser(self, point: Point, sums: Sums, ratio: float, start: Floats) -> Floats:
        from phifit.solvers.qp.quadratic import solve_quadratic

        hessian = sums.hessian / (ratio * point.scale * self.total)
        score = (sums.score + (1 / ratio - 1) * sums.cross) / self.total
        return solve_quadratic(hessian, hessian @ point.coef + score, self.regulariser, start)
