"""Covariances of Huber and MM estimates, in terms of u = √w·r / scale and ψ = ρ′.

"rlm" is Huber's formula for errors of one spread, with his small-sample factor (Huber and Ronchetti,
2009, §7.6). "lmrob" is the sandwich of Croux, Dhaene and Hoorelbeke (2003), which allows for unequal
spread and for the estimated scale. With clusters, both sum each cluster's influence instead.
Unless one is named, they give way to `local_spread` where the rows' spread varies.
"""

from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.rho import BISQUARE, HUBER, S_RHO, Rho, bisquare_constant
from phifit.inference.errors.clusters import cluster_totals
from phifit.inference.errors.local_spread import local_covariance
from phifit.inference.errors.sandwich import Sandwich, are_dependent, bread_of, with_unit_leverage
from phifit.linalg.whitening import Whitening, scaled, square_root, weighted_residuals
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block

_EXACT = "the fit is exact and leaves no spread to measure"
_FLAT = "the rows near the fit do not determine every coefficient"
#: An eigenvalue below minus this share of the largest is no rounding error.
_NEGATIVE = 1e-10


class _Equation(NamedTuple):
    """The estimating equation Σ √w·ψ(u)·φ = 0, at a fit."""

    rho: Rho
    coef: Floats
    scale: float

    def terms(self, block: Block) -> tuple[Floats, Floats, Floats, Floats]:
        """u, ρ, ψ and ψ′."""
        u = weighted_residuals(block, block.residuals(self.coef)) / self.scale
        rho, psi, slope, _ = self.rho.terms(u)
        return u, rho, psi, slope

    def loss(self, block: Block) -> Floats:
        return self.terms(block)[1]

    def score(self, block: Block) -> Floats:
        return self.scale * weighted_residuals(block, self.terms(block)[2])

    def curvature(self, block: Block) -> Floats:
        return scaled(self.terms(block)[3], block.weights)

    def weight(self, block: Block) -> Floats:
        """w·ψ(u) / u, which is never negative."""
        u = weighted_residuals(block, block.residuals(self.coef)) / self.scale
        return scaled(self.rho.terms(u)[3], block.weights)


def huber_covariance(problem: Problem, estimate: Estimate, k: float, method: str) -> Covariance:
    rows, name = problem.rows, "rlm" if method == "auto" else method
    if not (estimate.scale and estimate.scale > 0 and estimate.factor):
        return withheld(name, _EXACT)
    factor, equation = estimate.factor, _Equation(Rho(HUBER, k), estimate.coef, estimate.scale)
    sandwich = Sandwich.of(rows, factor)
    if method != "rlm" and (
        local := local_covariance(sandwich, estimate, equation.rho, method, problem.seed)
    ):
        return local
    if are_dependent(rows, method):
        (bread,) = sandwich.breads([equation.curvature])
        if bread is None:
            return withheld(name, _FLAT)
        return sandwich.dependent(name, bread, equation.score, equation.curvature)
    squares, inside = rows.sweep(partial(_huber_sums, equation))
    if inside == 0:
        return withheld("rlm", "no row is within k scales of the fit")
    # ψ′ is 0 or 1, so its mean gives its variance.
    n, df = rows.totals.n, rows.totals.n - factor.rank
    correction = 1 + factor.rank * (n - inside) / (max(n - 1, df) * inside)
    return Covariance(
        "rlm", factor.whiten * (equation.scale * sqrt(squares / df) * correction * n / inside), df
    )


def _huber_sums(equation: _Equation, block: Block) -> Floats:
    _, _, psi, slope = equation.terms(block)
    return np.array([scaled(psi, block.counts) @ psi, scaled(slope, block.counts).sum()])


class _MMSums(NamedTuple):
    """Sums of the MM-estimate's ψ with the S-estimate's ρ₀ and ψ₀, which define the scale."""

    hessian: Floats  # Σ w·ψ′·φ·φᵀ
    outer: Floats  # Σ w·ψ²·φ·φᵀ
    cross: Floats  # Σ √w·ψ′·u·φ
    mixed: Floats  # Σ √w·ψ·ρ₀·φ
    squares: float  # Σ ρ₀²
    moment: float  # Σ ψ₀·u₀


def mm_covariance(problem: Problem, estimate: Estimate, efficiency: float, method: str) -> Covariance:
    rows, name = problem.rows, "lmrob" if method == "auto" else method
    if not (estimate.scale and estimate.s_estimate and estimate.factor):
        return withheld(name, _EXACT)
    scale, sandwich = estimate.scale, Sandwich.of(rows, estimate.s_estimate.factor)
    equation = _Equation(Rho(BISQUARE, bisquare_constant(efficiency)), estimate.coef, scale)
    of_scale, whitening = _Equation(S_RHO, estimate.s_estimate.coef, scale), sandwich.whitening
    if method != "lmrob" and (
        local := local_covariance(sandwich, estimate, equation.rho, method, problem.seed)
    ):
        return local
    sums = rows.sweep(partial(_mm_sums, equation, of_scale, whitening))
    if (bread := bread_of(whitening.finish(sums.hessian))) is None:
        return withheld(name, _FLAT)
    # What an error in the scale's equation passes on to that of the coefficients.
    passed, n = sums.cross @ whitening.whiten / sums.moment, rows.totals.n
    if method in ("HAC", "CR2") or rows.weighting.second_cluster is not None:
        # Under symmetric errors, which the estimate needs anyway, the scale passes nothing on.
        return sandwich.dependent(name, bread, equation.score, equation.weight)
    if rows.weighting.cluster is not None:
        counts, losses = cluster_totals(rows, of_scale.loss).T
        nuisance = scale * np.outer(losses - counts * losses.sum() / n, passed)
        return sandwich.dependent(name, bread, equation.score, nuisance=nuisance)
    outer, mixed = whitening.finish(sums.outer), np.outer(passed, sums.mixed @ whitening.whiten)
    common, through_scale, df = outer - mixed - mixed.T, np.outer(passed, passed), n - estimate.factor.rank
    meat = common + (sums.squares - n / 4) * through_scale
    # R takes the mean of ρ₀ to be ½, which on few rows can leave a negative variance. The true mean cannot.
    if meat.size and np.linalg.eigvalsh(meat)[0] < -_NEGATIVE * outer.trace():
        meat = common + (sums.squares - df * df / (4 * n)) * through_scale
    errors = Covariance("lmrob", sandwich.root(bread, square_root(meat)) * scale, df)
    return with_unit_leverage(errors, rows, estimate.factor, scale)


def _mm_sums(equation: _Equation, of_scale: _Equation, whitening: Whitening, block: Block) -> _MMSums:
    (u, _, psi, slope), (u0, rho0, psi0, _) = equation.terms(block), of_scale.terms(block)
    factors = scaled(weighted_residuals(block, np.ones(block.size)), block.counts)
    return _MMSums(
        whitening.gram(block, scaled(slope, block.total_weight)),
        whitening.gram(block, scaled(psi * psi, block.total_weight)),
        block.transposed(factors * slope * u),
        block.transposed(factors * psi * rho0),
        float(scaled(rho0, block.counts) @ rho0),
        float(scaled(psi0, block.counts) @ u0),
    )
