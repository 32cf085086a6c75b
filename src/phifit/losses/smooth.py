"""What convex losses with a derivative share: Newton's method, and a sandwich over score and curvature."""

from collections.abc import Callable
from functools import partial
from math import sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.linalg.whitening import scaled
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block

#: Residuals below this share of y are rounding.
_EXACT = 1e-13
#: In median residuals, times (coefficients / rows)^⅓. Set by simulating the coverage of intervals.
_REACH = 2.5


class SmoothLoss(Loss):
    """Σ w·f(r), where f is homogeneous. A subclass gives `degree` and `derivatives`."""

    se_methods = "HC3", "HC0", "HC1", "HC2", "CR1"
    has_scale = False

    def derivatives(self, residuals: Floats, width: float) -> tuple[Floats, Floats]:
        """f′ and f″, with f rounded off within `width` of 0 if its degree is below 2."""
        raise NotImplementedError

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        """By Euler's theorem on homogeneous functions."""
        return self.score(residuals, weights, scale) * residuals / self.degree

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return weights * self.derivatives(residuals, 0.0)[0]

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        from phifit.solvers.newton import solve_newton

        return solve_newton(problem, self, start)

    def covariance(self, problem: Problem, estimate: Estimate, method: str, response: int = 0) -> Covariance:
        from phifit.data.order_statistics import weighted_quantiles
        from phifit.inference.sandwich import Sandwich

        rows, factor, totals = problem.rows, estimate.factor, problem.rows.totals
        assert factor is not None
        clustered = rows.weighting.cluster is not None
        method = "CR1" if clustered else self.se_methods[0] if method == "auto" else method
        median, largest = weighted_quantiles(rows, partial(_sizes, estimate.coef), [0.5, 1.0])
        if not largest > _EXACT * np.sqrt(factor.gram.diagonal()[-1] / totals.total_weight):
            return withheld(method, "the fit is exact and leaves no spread to measure")
        unit, sandwich = largest if self.degree > 2 else median or largest, Sandwich.of(rows, factor)
        reach = _REACH * max(2 - self.degree, 0.0) * (factor.rank / totals.n) ** (1 / 3)
        (bread,) = sandwich.breads([curvatures := partial(self._curvatures, estimate.coef, unit, reach)])
        if bread is None:
            return withheld(method, "too few rows decide the fit")
        scores = partial(self._scores, estimate.coef, unit)
        if clustered:
            return sandwich.clustered(method, bread, scores)
        spread = sqrt(rows.sweep(partial(_squares, scores)) / totals.n)
        return sandwich.whitened_by(bread).independent(method, scores, spread, curvatures)

    def _scores(self, coef: Floats, unit: float, block: Block) -> Floats:
        return scaled(unit * self.score(block.residuals(coef) / unit, 1.0, 1.0), block.weights)

    def _curvatures(self, coef: Floats, unit: float, reach: float, block: Block) -> Floats:
        """Averaged over ± `reach` where f″ is infinite at 0, as in Powell's (1991) errors for a quantile."""
        u = block.residuals(coef) / unit
        if not reach:
            return scaled(self.derivatives(u, 0.0)[1], block.weights)
        rise = self.score(u + reach, 1.0, 1.0) - self.score(u - reach, 1.0, 1.0)
        return scaled(rise / (2 * reach), block.weights)


def _sizes(coef: Floats, block: Block) -> tuple[Floats, Floats | None]:
    return np.abs(block.residuals(coef)), block.counts


def _squares(scores: Callable[[Block], Floats], block: Block) -> float:
    values = scores(block)
    return float(scaled(values, block.counts) @ (values if block.weights is None else values / block.weights))
