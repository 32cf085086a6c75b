"""Huber's objective near a point, and the steps that this model of it proposes.

While no row crosses a corner of ρ, Σ s·ρ(√w·r/s) is a quadratic over s from the rows inside, plus
terms linear in the coefficients and in s from those outside. For each scale its minimiser is one
linear solve, or one quadratic program under a penalty or constraints, and it moves along a line as
the scale changes. So the model's joint minimum is the root of a quadratic equation.
"""

from dataclasses import dataclass
from math import inf, sqrt
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.linalg.factorisation import GramFactorisation
from phifit.solvers.m_estimation.sums import TOLERANCE, Frame, Sums, inverse_root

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

    def decrement(self, sums: Sums) -> float:
        """The step's squared length at the present scale: about Σ (change of u)² over the rows inside."""
        step = self.base + self.slope
        return float(step @ sums.hessian @ step)

    def balance(self, sums: Sums, target: float) -> float:
        """The t at which the model has Σψ² = target; infinite if there is none."""
        turned, outside = sums.hessian @ self.base, sums.squares - sums.bend
        constant = max(sums.bend + float((turned - 2 * sums.cross) @ self.base), 0.0)
        linear = float((turned - sums.cross) @ self.slope)
        room = target - outside - float(self.slope @ sums.hessian @ self.slope)
        return (linear + sqrt(linear * linear + room * constant)) / room if room > 0 else inf


class StepSubproblem(Protocol):
    """What the coefficients are subject to."""

    @property
    def frame(self) -> Frame: ...

    def line(self, point: Point, sums: Sums) -> Line: ...

    def best(self, point: Point, sums: Sums, line: Line, ratio: float) -> Floats:
        """The model's best coefficients at `ratio` times the scale."""

    def imbalance(self, coef: Floats, sums: Sums) -> float:
        """What is left of the optimality conditions, as a mean of ψ times a standardised column."""

    def rise(self, old: Floats, new: Floats) -> float:
        """The change of the penalty, in the units of the summed loss."""


@dataclass(frozen=True, eq=False)
class Free:
    """No penalty and no constraint."""

    frame: Frame
    #: Takes a pull to coordinates in which the columns are orthonormal, and divides it by √n.
    gauge: Floats

    @classmethod
    def of(cls, factor: GramFactorisation, n: float) -> "Free":
        frame = Frame.of(factor)
        gauge = factor.whiten[factor.kept] if frame.whiten is None else np.eye(factor.rank)
        return cls(frame, gauge / sqrt(n))

    def line(self, point: Point, sums: Sums) -> Line:
        root = inverse_root(sums.hessian, steadied=True)
        if root is None:
            raise SolverError("Huber's Hessian overflows a float64. Express the columns in other units.")
        return Line(root @ (sums.cross @ root), root @ ((sums.pull - sums.cross) @ root))

    def best(self, point: Point, sums: Sums, line: Line, ratio: float) -> Floats:
        return point.coef + self.frame.working((line.base + ratio * line.slope) * point.scale)

    def imbalance(self, coef: Floats, sums: Sums) -> float:
        pull = sums.pull @ self.gauge
        return sqrt(pull @ pull)

    def rise(self, old: Floats, new: Floats) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Regularised:
    """A penalty or constraints on the summed loss over `total`. `norms` are the columns' RMS."""

    frame: Frame
    regulariser: "Regulariser"
    norms: Floats
    total: float

    def limit(self, point: Point, sums: Sums) -> Floats:
        """Where the optimum goes as a tiny scale falls to 0, unless it meets a zero or a bound."""
        coef = 2 * self._minimiser(point, sums, 0.5) - point.coef
        same = np.array_equal(self.regulariser.held(coef), self.regulariser.held(point.coef))
        return coef if same and self.regulariser.excess(coef) <= TOLERANCE else point.coef

    def line(self, point: Point, sums: Sums) -> Line:
        here, nudged = (self._minimiser(point, sums, ratio) for ratio in (1.0, 1 - _NUDGE))
        slope = (here - nudged) / (_NUDGE * point.scale)
        return Line((here - point.coef) / point.scale - slope, slope)

    def best(self, point: Point, sums: Sums, line: Line, ratio: float) -> Floats:
        return self._minimiser(point, sums, ratio)

    def imbalance(self, coef: Floats, sums: Sums) -> float:
        from phifit.solvers.qp.quadratic import kkt_residual

        left = kkt_residual(self.regulariser, coef, -sums.pull / self.total, self.norms)
        return float(np.abs(left).max())

    def rise(self, old: Floats, new: Floats) -> float:
        l1, l2 = self.regulariser.l1, self.regulariser.l2
        return self.total * float(l1 @ (np.abs(new) - np.abs(old)) + 0.5 * (l2 * (new - old)) @ (new + old))

    def _minimiser(self, point: Point, sums: Sums, ratio: float) -> Floats:
        from phifit.solvers.qp.quadratic import solve_quadratic

        hessian = sums.hessian / (ratio * point.scale * self.total)
        pull = (sums.pull + (1 / ratio - 1) * sums.cross) / self.total
        return solve_quadratic(hessian, hessian @ point.coef + pull, self.regulariser, point.coef)
