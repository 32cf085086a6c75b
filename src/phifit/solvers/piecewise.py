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
#: An exact fit ends a search at once, though a penalty may prefer another; the search then resumes.
RESUMPTIONS = 5


def solve_piecewise(problem: Problem) -> Estimate:
    """The optimum. With a penalty, the objective is the mean loss plus the penalty."""
    loss: Any = problem.loss
    steps = Steps.of(problem)
    search, start = Search(problem.rows, steps.factor, problem.seed), None
    solver = _Solver(steps, search.mass, 1 / loss.multiplier, search.whole)
    for _ in range(RESUMPTIONS):
        (optimum,) = search.run([Goal(loss.tau, solver, start, tolerance=CERTIFIED)])
        start = optimum.proof.coef
        if optimum.proof.duals is not None and steps.is_feasible(optimum.coef):
            break
    else:
        raise SolverError("The fit could not be proved optimal under its penalty and constraints.")
    objective, unique = loss.multiplier * optimum.loss, optimum.proof.detail
    if problem.penalty is not None:
        objective = objective / search.mass + steps.regulariser.value(optimum.coef)
    solution = Solution("interior point", optimum.iterations, optimum.gap, unique=unique)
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
        size, weights = reduced.y.size, reduced.weights / self.mass
        typical = float(weights @ np.abs(reduced.residuals))
        ties = TIE * reduced.jitter.widths(reduced.y)
        program = self._program(reduced, weights, REACH * typical if reduced.linear.any() else None)
        optimum = solve_hinges(program)

        # The true y has the same tight rows as the jittered one, so it takes just one small correction.
        here = reduced.coef + reduced.offset
        true = np.r_[reduced.y - reduced.phi.times(here), program.targets[size:]] - program.rows @ optimum.z
        on = np.vstack([program.rows[optimum.tight], program.equal])
        correction = np.linalg.lstsq(on, np.r_[true[optimum.tight], np.zeros(program.to.size)], 1e-9)[0]
        coef = self.steps.moved(here, optimum.z + correction, ties.min())
        if (
            np.abs(coef - reduced.coef) <= self.steps.rounding(coef, ties.min() / TIE)
        ).all() and reduced.previous:
            coef = reduced.coef  # a change in the last digit would reshuffle the ties
        offset = (reduced.coef - coef) + reduced.offset + self.steps.whiten @ optimum.z

        gain = -program.objective_change(np.zeros_like(optimum.z), optimum.z)
        settled = self.whole or gain <= SETTLED * typical + float(weights @ ties)
        boxed = reduced.linear.any() and optimum.tight[-2 * optimum.z.size :].any()
        pulls = np.abs(optimum.multipliers) @ np.abs(program.rows) + np.abs(program.linear) + EPS
        balanced = (np.abs(program.imbalance(optimum)) <= CERTIFIED * pulls.max(initial=0.0)).all()
        duals = optimum.multipliers[:size] / weights if settled and balanced and not boxed else None
        return Step(coef, duals, offset, optimum.iterations, optimum.unique)

    def _program(self, reduced: Reduced, weights: Floats, reach: float | None) -> Hinges:
        """Over a whitened step from the jittered fit. Rows: the data, the lasso, the constraints, a box."""
        regulariser, whiten = self.steps.regulariser.times(self.share), self.steps.whiten
        coef = reduced.coef + reduced.offset
        limits, room, equal, to = self.steps.constraints(coef, 1.0)
        if reach is not None:
            box = np.eye(whiten.shape[1])
            limits, room = np.vstack([limits, box, -box]), np.r_[room, np.full(2 * len(box), -reach)]
        lasso = np.flatnonzero((regulariser.l1 > 0) & regulariser.kept)
        norms = np.linalg.norm(whiten[lasso], axis=1)
        slopes = regulariser.l1[lasso] * norms
        return Hinges(
            rows=np.vstack([reduced.phi.times(whiten), whiten[lasso] / norms[:, None], limits]),
            targets=np.r_[reduced.residuals, -coef[lasso] / norms, room],
            low=np.r_[(reduced.tau - 1) * weights, -slopes, np.zeros(room.size)],
            high=np.r_[reduced.tau * weights, slopes, np.full(room.size, np.inf)],
            linear=(regulariser.l2 * coef - reduced.linear / self.mass) @ whiten,
            quadratic=whiten.T * regulariser.l2 @ whiten,
            equal=equal,
            to=to,
        )
