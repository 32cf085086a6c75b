"""Quantile and L1 fits with a penalty or constraints.

The sweeps, and the proof on all rows, are those of the plain quantile fit. Only the reduced problem
differs: a lasso term or a constraint is one more hinge in it, and a ridge term its quadratic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.errors import SolverError
from phifit.solvers.estimate import Estimate, Problem, Solution
from phifit.solvers.hinges import Hinges, solve_hinges
from phifit.solvers.quantile.search import TIE, Goal, Reduced, Search, Step
from phifit.solvers.quantile.solve import NOT_UNIQUE
from phifit.solvers.steps import Steps

#: The relative duality gap and imbalance of multipliers that certify a fit.
CERTIFIED = 1e-9
#: A fit is settled when its own reduced problem improves on it by less than this share of the loss.
SETTLED = 1e-14
#: A sampled problem can be unbounded, so a step goes at most this many mean residuals.
REACH = 10.0


def solve_piecewise(problem: Problem) -> Estimate:
    """The optimum. With a penalty, the objective is the mean loss plus the penalty."""
    loss: Any = problem.loss
    steps = Steps.of(problem)
    search = Search(problem.rows, steps.factor, problem.seed)
    solver = _Solver(steps, search.mass, 1 / loss.multiplier, search.whole)
    (optimum,) = search.run([Goal(loss.tau, solver, tolerance=CERTIFIED)])
    if optimum.proof.duals is None or not steps.is_feasible(optimum.coef):
        raise SolverError("The fit could not be proved optimal under its penalty and constraints.")
    objective, unique = loss.multiplier * optimum.loss, optimum.proof.detail
    if problem.penalty is not None:
        objective = objective / search.mass + steps.regulariser.value(optimum.coef)
    solution = Solution("simplex or interior point", optimum.iterations, optimum.gap, unique=unique)
    return Estimate(
        optimum.coef, objective, None, solution, steps.factor, notes=() if unique else (NOT_UNIQUE,)
    )


@dataclass(frozen=True)
class _Solver:
    """Solves reduced problems. The penalty counts `share` against the mean check loss.

    `whole` says that they hold every row, so that a step needs no further round to be proved.
    """

    steps: Steps
    mass: float
    share: float
    whole: bool

    def __call__(self, reduced: Reduced) -> Step:
        if reduced.previous is None:
            reduced = self._restarted(reduced)
        size, weights = reduced.y.size, reduced.weights / self.mass
        typical = float(weights @ np.abs(reduced.residuals))
        ties = TIE * reduced.jitter.widths(reduced.y)
        program = self._program(reduced, weights, REACH * typical if reduced.linear.any() else None)
        optimum = solve_hinges(program)

        # The true y has the same tight rows as the jittered one, so it takes just one small correction.
        here = reduced.coef + reduced.offset
        jitter = np.r_[
            reduced.y - reduced.phi.times(here) - reduced.residuals, np.zeros(len(program.rows) - size)
        ]
        correction = np.linalg.lstsq(program.rows[optimum.tight], jitter[optimum.tight], 1e-9)[0]
        coef = self.steps.moved(here, optimum.z + correction, ties.min() / TIE)
        unmoved = np.abs(coef - reduced.coef) <= self.steps.rounding(coef, ties.min() / TIE)
        if reduced.previous and unmoved.all() and not self.whole:
            coef = reduced.coef  # a change in the last digit would reshuffle the ties
        offset = (reduced.coef - coef) + reduced.offset + self.steps.whiten @ optimum.z

        gain = -program.objective_change(np.zeros_like(optimum.z), optimum.z)
        settled = self.whole or gain <= SETTLED * typical + float(weights @ ties)
        boxed = reduced.linear.any() and optimum.tight[-2 * optimum.z.size :].any()
        pulls = np.abs(optimum.multipliers) @ np.abs(program.rows) + np.abs(program.linear) + EPS
        balanced = (np.abs(program.imbalance(optimum)) <= CERTIFIED * pulls.max(initial=0.0)).all()
        # The sweeps measure the data's share of the gap; that of the lasso and the constraints is seen here.
        value = typical + self.share * self.steps.regulariser.value(coef)
        closed = program.gaps(optimum)[size:].sum() <= CERTIFIED * value + float(weights @ ties)
        proved = settled and balanced and closed and not boxed
        duals = optimum.multipliers[:size] / weights if proved else None
        return Step(coef, duals, offset, optimum.iterations, optimum.unique)

    def _restarted(self, reduced: Reduced) -> Reduced:
        """The problem about a start that meets the equalities, and that the penalty does not find absurd.

        Least squares can be so far from a heavily penalised optimum that the loss drowns in rounding.
        """
        regulariser = self.steps.regulariser
        starts = [self.steps.onto_equalities(reduced.coef), regulariser.feasible]
        residuals = [reduced.residuals - reduced.phi.times(start - reduced.coef) for start in starts]
        losses = [reduced.weights @ (r * (reduced.tau - (r < 0))) / self.mass for r in residuals]
        best = int(
            np.argmin([x + self.share * regulariser.value(b) for x, b in zip(losses, starts, strict=True)])
        )
        return reduced._replace(coef=starts[best], residuals=residuals[best])

    def _program(self, reduced: Reduced, weights: Floats, reach: float | None) -> Hinges:
        """Over a whitened step from the jittered fit. Rows: the data, the lasso, the constraints, a box."""
        regulariser, whiten = self.steps.regulariser.times(self.share), self.steps.whiten
        coef = reduced.coef + reduced.offset
        limits, room = self.steps.constraints(coef, 1.0)
        if reach is not None:
            box = np.eye(whiten.shape[1])
            limits, room = np.vstack([limits, box, -box]), np.r_[room, np.full(2 * len(box), -reach)]
        lasso = np.flatnonzero((regulariser.l1 > 0) & whiten.any(axis=1))
        norms = np.linalg.norm(whiten[lasso], axis=1)
        slopes = regulariser.l1[lasso] * norms
        return Hinges(
            rows=np.vstack([reduced.phi.times(whiten), whiten[lasso] / norms[:, None], limits]),
            targets=np.r_[reduced.residuals, -coef[lasso] / norms, room],
            low=np.r_[(reduced.tau - 1) * weights, -slopes, np.zeros(room.size)],
            high=np.r_[reduced.tau * weights, slopes, np.full(room.size, np.inf)],
            linear=(regulariser.l2 * coef - reduced.linear / self.mass) @ whiten,
            root=(whiten * np.sqrt(regulariser.l2)[:, None])[regulariser.l2 > 0],
        )
