"""The check loss with a penalty or constraints, on all columns at once.

The sweeps, and the proof on all rows, are those of the plain quantile fit. Only the reduced problem
differs: a lasso term or a constraint is one more row of it, and ridge and block terms are its quadratic.
"""

from dataclasses import dataclass

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.echelon import CANCELLED
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.regulariser import Regulariser
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.qp.program import RANK, PiecewiseLinearQP, PrimalDual
from phifit.solvers.qp.solve import solve_piecewise_linear
from phifit.solvers.quantile.heavy import with_weights_capped
from phifit.solvers.quantile.reduced import TIE, CertifiedFit, QuantileProblem, ReducedProblem, Step
from phifit.solvers.quantile.search import QuantileSearch
from phifit.solvers.steps import Steps

#: The relative duality gap and imbalance of multipliers that certify a fit.
CERTIFIED = 1e-9
#: A fit is settled when its own reduced problem improves on it by less than this share of the loss.
SETTLED = 1e-14
#: A sampled problem can be unbounded, so a step goes at most this many mean residuals.
REACH = 10.0
#: No residual counts towards that mean, or any tolerance, as more than this many typical values of y.
FAR = 100.0
#: A given start is dropped for a cold one whose objective is lower by this factor: more than chance.
WORSE = 1.1


def by_rows(
    rows: Rows,
    factor: GramFactorisation,
    regulariser: Regulariser,
    tau: float,
    seed: int,
    start: Floats | None = None,
    whole: bool = False,
) -> CertifiedFit:
    """The least mean check loss plus penalty. With `whole`, every reduced problem holds all the rows."""

    def solve(search: QuantileSearch) -> list[CertifiedFit]:
        share = rows.totals.total_weight / search.total_weight
        solver = _Solver(search, Steps.of(search.factor, regulariser.times(share), search.total_weight))
        problem = QuantileProblem(tau, solver, *solver.best_start(tau, start), tolerance=CERTIFIED)
        return search.run([problem], lambda fit: fit)

    return with_weights_capped(solve, rows, factor, seed, whole)[0]


@dataclass(frozen=True)
class _Solver:
    """Solves the search's reduced problems."""

    search: QuantileSearch
    steps: Steps

    def best_start(self, tau: float, given: Floats | None) -> tuple[Floats, bool]:
        """A start that meets the equalities, judged on the pilot sample; and whether it is the one given.

        A heavy penalty or a wild y can leave least squares so far off that the loss drowns in rounding.
        """
        search, regulariser = self.search, self.steps.regulariser
        starts = [self.steps.onto_equalities(search.factor.coef[0]), regulariser.feasible]
        if given is not None and self.steps.can_start(given, search.factor):
            starts.append(given)
        far = FAR * search.perturbation.scale
        residuals = search.pilot.y.clip(-far, far) - search.pilot.matrix.times(np.array(starts).T).T
        objectives = (residuals * (tau - (residuals < 0))) @ search.weights / search.total_weight
        objectives += [regulariser.value(start) for start in starts]
        objectives[2:] /= WORSE
        return starts[best := int(objectives.argmin())], best == 2

    def __call__(self, reduced: ReducedProblem, previous: Step | None) -> Step:
        (phi, y, *_), steps, whole = reduced.rows, self.steps, self.search.whole
        weights, here = reduced.weights / self.search.total_weight, reduced.coef + reduced.offset
        far = FAR * (reduced.perturbation.scale + typical_size(fitted := phi.times(here)))
        typical = float(weights @ np.minimum(np.abs(reduced.residuals), far))
        ties = TIE * reduced.perturbation.widths(np.minimum(np.abs(y), far))
        tie, boxed = float(ties.min()), reduced.linear.any()
        program = self._program(reduced, weights, REACH * typical if boxed else np.inf)
        # Where the start interpolates most rows, the fit's size must stand in for that of the residuals.
        blind = previous is None and program.root.size and typical_size(reduced.residuals) <= ties.max()
        least = min(float(np.abs(fitted).mean()), reduced.perturbation.scale) if blind else 0.0
        optimum = solve_piecewise_linear(program, far, least)

        # The true y has the same tight rows as the perturbed one, so it takes just one small correction.
        undone = np.zeros(len(program.rows))
        undone[: y.size] = y - fitted - reduced.residuals
        correction = np.linalg.lstsq(program.rows[optimum.tight], undone[optimum.tight], RANK)[0]
        coef = steps.moved(here, optimum.z + correction, tie / TIE)
        if previous and not whole and (np.abs(coef - reduced.coef) <= steps.rounding(coef, tie / TIE)).all():
            coef = reduced.coef  # A change in the last digit would reshuffle the ties.
        offset = (reduced.coef - coef) + reduced.offset + steps.whiten @ optimum.z

        # A step on a sample is proved only by the next, which must gain nothing and stay inside its box.
        slight = SETTLED * typical + float(weights @ ties)
        settled = whole or -program.objective_change(0 * optimum.z, optimum.z) <= slight
        inside = not (boxed and optimum.tight[-2 * optimum.z.size :].any())
        if not (settled and inside and _is_optimal(program, optimum, y.size, far, tie)):
            return Step(coef, None, offset, optimum.iterations)
        duals, df = optimum.multipliers[: y.size] / weights, steps.df(program, optimum, y.size)
        return Step(coef, duals, offset, optimum.iterations, unique=optimum.unique, df=df)

    def _program(self, reduced: ReducedProblem, weights: Floats, reach: float) -> PiecewiseLinearQP:
        """Over a whitened step from the perturbed fit. Rows: the data, the lasso, the constraints, a box."""
        regulariser, whiten = self.steps.regulariser, self.steps.whiten
        coef = reduced.coef + reduced.offset
        limits, room = self.steps.constraints(coef, 1.0, reach)
        lasso = np.flatnonzero((regulariser.l1 > 0) & whiten.any(axis=1))
        norms = np.linalg.norm(whiten[lasso], axis=1)
        slopes = regulariser.l1[lasso] * norms
        rows = np.concatenate([reduced.rows.matrix.times(whiten), whiten[lasso] / norms[:, None], limits])
        if idle := self.steps.idle:
            # Rounding along a redundancy would outweigh a very light penalty, or lead the step far astray.
            rows[: weights.size, :idle] = 0.0
            rows[:, :idle] *= np.abs(rows[:, :idle]) > CANCELLED
        return PiecewiseLinearQP(
            rows=rows,
            targets=np.concatenate([reduced.residuals, -coef[lasso] / norms, room]),
            low=np.concatenate([(reduced.tau - 1) * weights, -slopes, np.zeros(room.size)]),
            high=np.concatenate([reduced.tau * weights, slopes, np.full(room.size, np.inf)]),
            linear=(regulariser.smooth_gradient(coef) - reduced.linear / self.search.total_weight) @ whiten,
            root=regulariser.quadratic_root() @ whiten,
        )


def _is_optimal(program: PiecewiseLinearQP, optimum: PrimalDual, size: int, far: float, tie: float) -> bool:
    """Whether the multipliers balance, and close the gap of the rows after the `size` that sweeps check.

    A row sets the scale by its multiplier, not its weight: under a light penalty all of them are tiny.
    """
    sizes = np.abs(optimum.multipliers)
    parts = sizes @ np.abs(program.rows) + np.abs(program.linear) + EPS * program.typical_slope(far)
    left, allowed = program.imbalance(optimum), CERTIFIED * parts.max(initial=0.0)
    if program.root.size and np.abs(left).max() > allowed:
        # A stiff row magnifies the rounding of z, but only along itself.
        doubt = CANCELLED * np.abs(program.root) @ np.abs(optimum.z)
        rows = program.root * doubt[:, None]
        rows = rows[np.abs(rows).max(axis=1) > allowed / len(rows)]
        left = left - np.linalg.lstsq(rows.T, left)[0].clip(-1, 1) @ rows
    balanced = (np.abs(left) <= allowed).all()
    distances = np.minimum(np.abs(program.targets) + np.abs(program.rows @ optimum.z), far)
    return bool(balanced and program.gaps(optimum)[size:].sum() <= sizes @ (CERTIFIED * distances + tie))
