"""The penalised check loss with more columns than rows.

At most as many lasso coefficients as there are rows are not 0, so column generation finds them. Under a
ridge term any number can be, but each is a function of the duals. Newton's method on the dual (as in Li, Sun
and Toh, 2018) then guesses which are free, and those act through no more directions than there are rows.
"""

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.errors import SolverError
from phifit.objective.regulariser import Regulariser
from phifit.rows.sample import Sample
from phifit.rows.typical import WILD, tamed, typical_size
from phifit.solvers.column_generation import RestrictedProblem, Rotation, WorkingColumns
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.penalised.rows import CERTIFIED, by_rows
from phifit.solvers.quantile.reduced import CertifiedFit

NEWTON_STEPS, BISECTIONS = 200, 20
#: Free coefficients per row from which Newton's method is quicker than column generation.
CROWDED = 2


class ByColumns:
    """Finds the least mean check loss plus penalty. `norms` are the columns' root mean squares.

    A row's dual is here multiplied by its share of the weight, so that the score is Φᵀ·duals.
    """

    def __init__(
        self, sample: Sample, norms: Floats, regulariser: Regulariser, tau: float, seed: int
    ) -> None:
        self.sample, self.norms, self.regulariser, self.tau, self.seed = sample, norms, regulariser, tau, seed
        #: The coefficients that the score determines.
        self.separable = regulariser.kept & (regulariser.l2 > 0) & ~regulariser.coupled()
        # A column of zeros never enters, though any value within its bounds would do.
        movable = (regulariser.lower < regulariser.upper) & ~regulariser.penalised() & ~regulariser.coupled()
        self.undetermined, self.iterations = (movable & (norms == 0)).any(), 0

    def solve(self, start: Floats | None) -> CertifiedFit:
        regulariser, working = (
            self.regulariser,
            WorkingColumns(self.sample, self.regulariser, self.norms, start),
        )
        coef, duals = regulariser.feasible if start is None else start, None
        unrotated = self.separable & ~working.rotation.ridged
        # A column that only ties enters too, since it may make the optimum one of many.
        tolerance = -CERTIFIED * regulariser.l1 / working.norms
        while not self._suits_newton(coef, unrotated & ~regulariser.held(coef)):
            fit, duals = self._solved(working.restricted(), coef)
            if not working.grow(coef := fit.coef, -self.sample.matrix.transposed(duals), tolerance):
                return fit
        return self._dual_newton(self._on_face(coef)[1] if duals is None else duals)

    def _suits_newton(self, coef: Floats, free: Mask) -> bool:
        """Whether many coefficients are free, and the centres of their ridges would not swamp them."""
        if np.count_nonzero(free) <= CROWDED * self.sample.size:
            return False
        centres, norms = self.regulariser.l1[free] / self.regulariser.l2[free], self.norms[free]
        return bool(centres @ norms <= WILD * np.abs(coef[free]) @ norms)

    def _dual_newton(self, duals: Floats) -> CertifiedFit:
        (phi, y, *_), regulariser = self.sample, self.regulariser
        score, norms = phi.transposed(duals), self.norms * self.separable
        for _ in range(NEWTON_STEPS):
            fit, target = self._on_face(guess := self._primal(score))
            change = phi.transposed(target) - score
            answer = self._primal(score + change)
            close = (np.abs(answer - fit.coef) * norms).max() <= CERTIFIED * (np.abs(fit.coef) * norms).max()
            if close or (self._face(answer) == self._face(guess)).all():
                return fit._replace(coef=fit.coef.clip(regulariser.lower, regulariser.upper))
            # The dual rises along the step while this slope is positive; a wild residual only adds to it.
            rise = tamed(y - phi.times(fit.coef), typical_size(y)) @ (target - duals)
            length = self._length(score, change, float(rise + change @ (fit.coef * self.separable)))
            duals, score = duals + length * (target - duals), score + length * change
        raise SolverError(
            "not_optimal",
            f"The fit of {norms.size:,} columns to {y.size:,} rows could not be proved optimal. "
            "Use a stronger Lasso, which leaves fewer columns in the fit.",
        )

    def _primal(self, score: Floats) -> Floats:
        """The separable coefficients at which the penalty balances this score; 0 for the others."""
        regulariser = self.regulariser
        beyond = score - score.clip(-regulariser.l1, regulariser.l1)
        coef = np.divide(beyond, regulariser.l2, out=np.zeros(score.size), where=self.separable)
        return coef.clip(regulariser.lower, regulariser.upper) * self.separable

    def _face(self, coef: Floats) -> Floats:
        """Labels that stay the same for as long as the coefficients are linear in the duals."""
        limits = self.regulariser
        return np.array([coef <= limits.lower, coef >= limits.upper, np.sign(coef) * limits.l1])

    def _on_face(self, coef: Floats) -> tuple[CertifiedFit, Floats]:
        """The optimum if each separable coefficient stays fixed where it is, or free with its sign."""
        regulariser, (phi, y, *_) = self.regulariser, self.sample
        free = self.separable & ~regulariser.held(coef)
        centre = coef.clip(regulariser.lower, regulariser.upper) * self.separable
        # With its sign known, a lasso term only moves the centre of the ridge.
        centre[free] = -np.sign(coef[free]) * regulariser.l1[free] / regulariser.l2[free]
        sample, others = self.sample._replace(y=y - phi.times(centre)), regulariser.kept & ~self.separable
        rotation = Rotation.of(phi, regulariser.l2, free)
        fit, duals = self._solved(
            RestrictedProblem(sample, regulariser, np.flatnonzero(others), rotation), None
        )
        return fit._replace(coef=centre + fit.coef), duals

    def _length(self, score: Floats, change: Floats, level: float) -> float:
        """The share of a step at which change·coef, which rises with it, reaches `level`; at most one."""
        short = 1.0
        while change @ self._primal(score + short * change) > level and short > CERTIFIED**3:
            short /= 2
        width = short * (short < 1)
        for _ in range(BISECTIONS if width else 0):
            width /= 2
            if change @ self._primal(score + (short + width) * change) <= level:
                short += width
        return short

    def _solved(self, part: RestrictedProblem, start: Floats | None) -> tuple[CertifiedFit, Floats]:
        """The optimum, on all columns, and its duals."""
        rows, near = part.rows, None if start is None else part.narrowed(start)
        fit = by_rows(rows, factorise(rows), part.regulariser, self.tau, self.seed, near, whole=True)
        assert fit.proof.duals is not None
        self.iterations += fit.iterations
        duals = fit.proof.duals * fit.reduced.weights / rows.totals.total_weight
        proof = fit.proof._replace(unique=False) if self.undetermined else fit.proof
        return fit._replace(coef=part.widened(fit.coef), iterations=self.iterations, proof=proof), duals
