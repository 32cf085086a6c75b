"""What convex losses with a derivative share: Newton's method, and a sandwich over score and curvature."""

from collections.abc import Callable
from functools import partial
from math import sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.linalg.whitening import leverages, scaled
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block

#: Residuals below this share of y are rounding, and below this share of the large ones are ties.
_EXACT, _TIED = 1e-13, 1e-8
#: With fewer effective rows than this for each coefficient, simulated 95% intervals cover under 91%.
_ROWS_PER_TERM = 10
#: In median residuals, times (coefficients / rows)^⅓. Set by simulating the coverage of intervals.
_REACH = 2.5


class SmoothLoss(Loss):
    """Σ w·f(r), where f is homogeneous. A subclass gives `degree` and `derivatives`."""

    se_methods = "HC3", "HC0", "HC1", "HC2", "CR1", "CR2", "HAC"
    has_scale, absorbs = False, True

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
        from phifit.inference.errors.sandwich import Sandwich, are_dependent, with_df_at_most

        rows, factor, totals = problem.rows, estimate.factor, problem.rows.totals
        assert factor is not None
        dependent, cautious = are_dependent(rows, method), method == "auto" and self.degree > 2
        method = method if method != "auto" else "CR1" if dependent else self.se_methods[0]
        median, high, largest = weighted_quantiles(rows, partial(_sizes, estimate.coef), [0.5, 0.99, 1.0])
        if not largest > _EXACT * np.sqrt(factor.gram.diagonal()[-1] / totals.total_weight):
            return withheld(method, "the fit is exact and leaves no spread to measure")
        if self.degree < 2 and median <= _TIED * high:
            return withheld(method, "most rows lie on the fit, where the loss has no curvature to measure")
        unit, sandwich = largest if self.degree > 2 else median or largest, Sandwich.of(rows, factor)
        reach = _REACH * max(2 - self.degree, 0.0) * (factor.rank / totals.n) ** (1 / 3)
        scores = partial(self._scores, estimate.coef, unit)
        curvatures = partial(self._curvatures, estimate.coef, unit, reach, factor.whiten)
        (bread,), sums = sandwich.breads([curvatures]), rows.sweep(partial(_sums, estimate.coef, curvatures))
        # Kish's effective number of rows, among which the curvature is shared.
        effective = sums[1] ** 2 / sums[2] if self.degree > 2 else totals.n
        if bread is None or (cautious and effective < min(totals.n / 4, _ROWS_PER_TERM * factor.rank)):
            return withheld(method, "the few largest residuals decide the fit. Use a lower power")
        if dependent:
            errors = sandwich.dependent(method, bread, scores, curvatures)
        else:
            errors = sandwich.whitened_by(bread).independent(
                method, scores, sqrt(sums[0] / totals.n), curvatures
            )
        return with_df_at_most(errors, effective)

    def solve_absorbed(self, problem: Problem) -> Estimate:
        from phifit.solvers.levels import smooth, solve

        return solve.solve_absorbed(problem, partial(smooth.solve_smooth, problem, self))

    def absorbed_covariance(self, problem: Problem, estimate: Estimate, method: str) -> Covariance:
        from phifit.inference.errors.absorbed import smooth_covariance

        return smooth_covariance(problem, estimate, self, method)

    def _scores(self, coef: Floats, unit: float, block: Block) -> Floats:
        return scaled(unit * self.score(block.residuals(coef) / unit, 1.0, 1.0), block.weights)

    def _curvatures(self, coef: Floats, unit: float, reach: float, whiten: Floats, block: Block) -> Floats:
        """Averaged over ± `reach` where f″ is infinite at 0, as in Powell's (1991) errors for a quantile.

        A row of leverage 1 passes on its whole error under any loss, so it counts as in least squares.
        """
        u = block.residuals(coef) / unit
        if reach:
            values = (self.score(u + reach, 1.0, 1.0) - self.score(u - reach, 1.0, 1.0)) / (2 * reach)
        else:
            values = self.derivatives(u, 0.0)[1]
        return scaled(np.where(leverages(block, whiten) == 1, 1.0, values), block.weights)


def _sizes(coef: Floats, block: Block) -> tuple[Floats, Floats | None]:
    return np.abs(block.residuals(coef)), block.counts


def _sums(coef: Floats, curvatures: Callable[[Block], Floats], block: Block) -> Floats:
    """Σ w·r², Σ f″ and Σ f″²."""
    unweighted = curvatures(block) / (1.0 if block.weights is None else block.weights)
    parts = scaled(np.square(block.residuals(coef)), block.weights), unweighted, np.square(unweighted)
    return np.array([scaled(part, block.counts).sum() for part in parts])
