"""A robust objective with the levels' effects concentrated out, for the Newton loops of `m_estimation`.

Given the other coefficients, each effect is found exactly and by itself. What is left is a function of few
coefficients, with the usual score and the Schur complement as its Hessian. One step length then need not
suit every level at once, so the steps are as few for a million levels as for ten.
"""

from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.level_effects import bisquare_effects, huber_effects
from phifit.compiled.m_sums import TOTALS, row_terms
from phifit.compiled.rho import HUBER, Rho
from phifit.interrupts import checkpoint
from phifit.objective.estimate import Estimate
from phifit.rows.typical import typical_size
from phifit.solvers.levels.panel import Panel
from phifit.solvers.m_estimation.exact_fit import Plane
from phifit.solvers.m_estimation.sums import ROUNDINGS, Rounding, Sums


class LevelFit(NamedTuple):
    """An estimate whose `coef` are for the panel's columns, and the effects that go with them."""

    estimate: Estimate
    effects: Floats


@dataclass(eq=False)
class Concentrated:
    """`effects` are the last that were found, from which the next search starts.

    `blur` is the rounding that each dense column, and y, had before they were centred. With a `tilt`,
    the loss is ρ(u) + tilt·u.
    """

    panel: Panel
    blur: Floats
    tilt: float = 0.0
    effects: Floats = field(init=False)
    roots: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.effects, self.roots = np.zeros(self.panel.sizes.size), np.sqrt(self.panel.sample.weights)

    def residuals(self, rho: Rho, coef: Floats, scale: float) -> Floats:
        """With the effects that are best for these coefficients."""
        checkpoint()
        panel, sample = self.panel, self.panel.sample
        residuals, effects = (sample.y - sample.matrix.times(coef)) / scale, self.effects / scale
        arrays = panel.starts, residuals, self.roots, sample.counts, effects
        if rho.shape == HUBER:
            huber_effects(float(rho.c), self.tilt, *arrays)
        else:
            bisquare_effects(float(rho.c), *arrays)
        self.effects = effects * scale
        return (residuals - panel.spread(effects)) * scale

    def score(self, rho: Rho, coef: Floats, scale: float) -> Floats:
        """That of `measure` alone, with no tilt."""
        sample, u = self.panel.sample, self.residuals(rho, coef, scale) * self.roots / scale
        return sample.matrix.transposed(sample.counts * self.roots * rho.terms(u)[1])

    def measure(self, rho: Rho, coef: Floats, scale: float, damping: float) -> tuple[Sums, Rounding]:
        """As `sums.measure`. What a level's own effect takes up is left out of the sums over ψ′."""
        panel, sample = self.panel, self.panel.sample
        u = self.residuals(rho, coef, scale) * self.roots / scale
        parts, totals = np.array([u, self.roots, sample.counts]), np.zeros(TOTALS)
        row_terms(rho.shape, float(rho.c), float(damping), parts, totals)
        (scores, cross, curvatures), within = parts, panel.within(parts[2])
        if self.tilt:
            scores += self.tilt * sample.counts * self.roots
            totals[0] += self.tilt * (sample.counts @ u + self.tilt * panel.n / 2)
        if rho.shape == HUBER:
            taken = panel.sums(cross)
            totals[3] -= taken @ within.means(cross)
            totals[4] -= np.count_nonzero(panel.sums((np.abs(u) < rho.c) * 1.0))
        vectors, hessian = map(within.transposed, (scores, cross)), within.gram()
        sums = Sums._make([*totals.tolist(), *vectors, hessian, hessian.diagonal()])
        return sums, self.rounding(coef, np.abs(curvatures) / (sums.sum_curvature or 1.0))

    def rounding(self, coef: Floats, shares: Floats) -> Rounding:
        """Of √w·r, where `shares` of the rows' weights count."""
        matrix, panel = self.panel.sample.matrix, self.panel
        squares = np.square(matrix.dense * coef[matrix.at, None]) @ shares
        others = 0.0 if matrix.sparse is None else np.square(matrix.sparse @ coef) @ shares
        working = (
            ROUNDINGS * EPS * sqrt(squares.sum() + others + np.square(self.effects) @ panel.sums(shares))
        )
        return Rounding(working, working + self.input_rounding(coef) * sqrt(shares.sum()))

    def input_rounding(self, coef: Floats) -> float:
        """What the inputs' own rounding puts into a typical residual."""
        return float(np.hypot.reduce(self.blur * np.append(coef[self.panel.sample.matrix.at], 1.0)))

    @property
    def y_resolution(self) -> float:
        """One rounding of a typical √w·y."""
        return EPS * typical_size(self.panel.sample.y * self.roots)

    def least_squares(self, coef: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The fit under `weights`, and its residuals. What they leave open stays as it is."""
        panel, sample, within = self.panel, self.panel.sample, self.panel.within(weights)
        root = within.inverse_root()
        # The later rounds take out the rounding of the first, and the pull of a steadying ridge.
        for last in False, False, False, True:
            residuals = sample.y - sample.matrix.times(coef) - panel.spread(self.effects)
            shifts = within.means(weights * residuals)
            self.effects, residuals = self.effects + shifts, residuals - panel.spread(shifts)
            coef = coef if last else coef + root @ (within.transposed(weights * residuals) @ root)
        return coef, residuals

    def plane(self, rho: Rho, coef: Floats, scale: float, reach: float) -> Plane | None:
        """As `plane_through`. It leaves the plane's `effects`."""
        sample = self.panel.sample
        near = np.abs(self.residuals(rho, coef, scale)) * self.roots <= reach
        weights, n = near * sample.total_weight, float(sample.counts @ near)
        exact, residuals = self.least_squares(coef, weights)
        if (
            n == 0
            or np.hypot.reduce(np.sqrt(weights / n) * residuals) > self.rounding(exact, weights / n).inputs
        ):
            return None
        return Plane(exact, None, float(sample.counts @ ~near), reach)
