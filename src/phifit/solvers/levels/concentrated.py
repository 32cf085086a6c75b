"""A robust objective with the levels' effects concentrated out, for the Newton loops of `m_estimation`.

Given the other coefficients, each effect is found exactly and by itself. What is left is a function of few
coefficients, with the usual score and the Schur complement as its Hessian. One step length then need not
suit every level at once, so the steps are as few for a million levels as for ten.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.absorbed.panel import Panel
from phifit.arrays import EPS, Floats
from phifit.compiled.level_effects import bisquare_effects, huber_effects
from phifit.compiled.m_sums import TOTALS, row_terms
from phifit.compiled.rho import HUBER, Rho
from phifit.errors import SolverError
from phifit.interrupts import checkpoint
from phifit.objective.estimate import Estimate
from phifit.rows.typical import typical_size
from phifit.solvers.m_estimation.exact_fit import Plane
from phifit.solvers.m_estimation.sums import ROUNDINGS, Rounding, Sums, added, inverse_root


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
        return np.concatenate([residuals for *_, residuals in self._placed(rho, coef, scale)]) * scale

    def score(self, rho: Rho, coef: Floats, scale: float) -> Floats:
        """That of `measure` alone, with no tilt."""
        total = np.zeros(coef.size)
        for part, roots, _, residuals in self._placed(rho, coef, scale):
            total += part.sample.matrix.transposed(
                part.sample.counts * roots * rho.terms(residuals * roots)[1]
            )
        return total

    def measure(self, rho: Rho, coef: Floats, scale: float, damping: float) -> tuple[Sums, Rounding]:
        """As `sums.measure`. What a level's own effect takes up is left out of the sums over ψ′."""
        each = (self._sums(rho, coef, damping, *placed) for placed in self._placed(rho, coef, scale))
        sums = reduce(added, each)
        return sums, self._rounding(coef, sums.sizes / (sums.sum_curvature or 1.0))

    def _placed(self, rho: Rho, coef: Floats, scale: float) -> Iterator[tuple[Panel, Floats, Floats, Floats]]:
        """Each piece of the panel, with its √w, its best effects, and its residuals in scales."""
        self.effects = self.effects.copy()
        for levels, rows, part in self.panel.pieces:
            checkpoint()
            sample, roots, effects = part.sample, self.roots[rows], self.effects[levels] / scale
            residuals = (sample.y - sample.matrix.times(coef)) / scale
            arrays = part.starts, residuals, roots, sample.counts, effects
            if rho.shape == HUBER:
                huber_effects(float(rho.c), self.tilt, *arrays)
            else:
                bisquare_effects(float(rho.c), *arrays)
            self.effects[levels] = effects * scale
            yield part, roots, self.effects[levels], residuals - part.spread(effects)

    def _sums(
        self,
        rho: Rho,
        coef: Floats,
        damping: float,
        part: Panel,
        roots: Floats,
        effects: Floats,
        residuals: Floats,
    ) -> Sums:
        u, counts = residuals * roots, part.sample.counts
        terms, totals = np.array([u, roots, counts]), np.zeros(TOTALS)
        row_terms(rho.shape, float(rho.c), float(damping), terms, totals)
        (scores, cross, curvatures), within = terms, part.within(terms[2])
        if self.tilt:
            scores += self.tilt * counts * roots
            totals[0] += self.tilt * (counts @ u + self.tilt * part.n / 2)
        if rho.shape == HUBER:
            totals[3] -= part.sums(cross) @ within.means(cross)
            totals[4] -= np.count_nonzero(part.sums((np.abs(u) < rho.c).astype(float)))
        vectors, sizes = (
            map(within.transposed, (scores, cross)),
            _sizes(part, coef, effects, np.abs(curvatures)),
        )
        return Sums._make([*totals.tolist(), *vectors, within.gram(), sizes])

    def rounding(self, coef: Floats, shares: Floats) -> Rounding:
        """Of √w·r, where `shares` of the rows' weights count."""
        return self._rounding(coef, _sizes(self.panel, coef, self.effects, shares))

    def _rounding(self, coef: Floats, sizes: Floats) -> Rounding:
        working = ROUNDINGS * EPS * sqrt(sizes[0])
        return Rounding(working, working + self.input_rounding(coef) * sqrt(sizes[1]))

    def input_rounding(self, coef: Floats) -> float:
        """What the inputs' own rounding puts into a typical residual."""
        return float(np.hypot.reduce(self.blur * np.append(coef[self.panel.sample.matrix.at], 1.0)))

    @property
    def y_resolution(self) -> float:
        """One rounding of a typical √w·y."""
        return EPS * typical_size(self.panel.sample.y * self.roots)

    def whiten(self, weights: Floats) -> Floats:
        """R with R·Rᵀ the inverse of the Schur complement, which a slight ridge keeps from being singular."""
        if (root := inverse_root(self.panel.gram(weights), steadied=True)) is None:
            text = "The Hessian overflows a float64. Express the columns in other units."
            raise SolverError("overflow", text)
        return root

    def least_squares(self, coef: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The fit under `weights`, and its residuals. What they leave open stays as it is."""
        panel, sample, within = self.panel, self.panel.sample, self.panel.within(weights)
        root = self.whiten(weights)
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


def _sizes(panel: Panel, coef: Floats, effects: Floats, weights: Floats) -> Floats:
    """The weighted sum of the squares of the fit's terms, and that of the weights."""
    matrix, totals = panel.sample.matrix, panel.sums(weights)
    squares = (np.square(matrix.dense * coef[matrix.at, None]) @ weights).sum() + np.square(effects) @ totals
    others = 0.0 if matrix.sparse is None else np.square(matrix.sparse @ coef) @ weights
    return np.array([squares + others, totals.sum()])
