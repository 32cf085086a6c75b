"""The check loss with a penalty or constraints, on all columns at once.

The sweeps, and the proof on all rows, are those of the plain quantile fit. Only the reduced problem
differs: a lasso term or a constraint is one more hinge in it, and a ridge term its quadratic.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.regulariser import Regulariser
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.qp.program import Optimum, PiecewiseLinearQP
from phifit.solvers.qp.solve import solve_piecewise_linear
from phifit.solvers.quantile.heavy import Lightened
from phifit.solvers.quantile.search import TIE, QuantileProblem, Reduced, Search, Step
from phifit.solvers.steps import Steps

#: The relative duality gap and imbalance of multipliers that certify a fit.
CERTIFIED = 1e-9
#: A fit is settled when its own reduced problem improves on it by less than this share of the loss.
SETTLED = 1e-14
#: A sampled problem can be unbounded, so a step goes at most this many mean residuals.
REACH = 10.0
#: No residual counts towards that mean, or any tolerance, as more than this many typical values of y.
FAR = 100.0


class Found(NamedTuple):
    """The optimum, with its summed check loss. `duals` are those of all rows if the search was `whole`."""

    coef: Floats
    loss: float
    gap: float
    iterations: int
    unique: bool
    duals: Floats


def by_rows(
    rows: Rows,
    factor: GramFactorisation,
    regulariser: Regulariser,
    tau: float,
    seed: int,
    whole: bool = False,
) -> Found:
    """The least mean check loss plus penalty."""
    search = Search(rows, factor, seed, whole)
    if light := Lightened.of(search):
        lighter = Search(light.rows, factorise(light.rows), seed, whole)
        found = _found(lighter, regulariser.times(search.total_weight / lighter.total_weight), tau)
        if light.holds(found.coef):
            return (
                found._replace(duals=found.duals * lighter.pilot.total_weight / search.pilot.total_weight)
                if whole
                else found
            )
    return _found(search, regulariser, tau)


def _found(search: Search, regulariser: Regulariser, tau: float) -> Found:
    solver = _Solver(
        Steps.of(search.factor, regulariser, search.total_weight), search.total_weight, search.whole
    )
    (optimum,) = search.run([QuantileProblem(tau, solver, tolerance=CERTIFIED)])
    proof = optimum.proof
    return Found(optimum.coef, optimum.loss, optimum.gap, optimum.iterations, proof.detail, proof.duals)


@dataclass(frozen=True)
class _Solver:
    """Solves reduced problems.

    `whole` says that they hold every row, so that a step needs no further round to be proved.
    """

    steps: Steps
    total_weight: float
    whole: bool

    def __call__(self, reduced: Reduced) -> Step:
        if reduced.previous is None:
            reduced = self._restarted(reduced)
        size, weights = reduced.y.size, reduced.weights / self.total_weight
        far = FAR * (reduced.jitter.scale + typical_size(reduced.phi.times(reduced.coef)))
        typical = float(weights @ np.minimum(np.abs(reduced.residuals), far))
        ties = TIE * reduced.jitter.widths(reduced.y.clip(-far, far))
        program = self._program(reduced, weights, REACH * typical if reduced.linear.any() else None)
        optimum = solve_piecewise_linear(program, far)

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
        proved = settled and not boxed and _is_optimal(program, optimum, size, far, ties.min())
        duals = optimum.multipliers[:size] / weights if proved else None
        return Step(coef, duals, offset, optimum.iterations, optimum.unique)

    def _restarted(self, reduced: Reduced) -> Reduced:
        """The problem about a start that meets the equalities, and that the penalty does not find absurd.

        A heavy penalty or a wild y can leave least squares so far off that the loss drowns in rounding.
        """
        regulariser = self.steps.regulariser
        starts = [self.steps.onto_equalities(reduced.coef), regulariser.feasible]
        y = reduced.y.clip(-FAR * reduced.jitter.scale, FAR * reduced.jitter.scale)
        residuals = [y - reduced.phi.times(start) for start in starts]
        losses = [reduced.weights @ (r * (reduced.tau - (r < 0))) / self.total_weight for r in residuals]
        best = starts[int(np.argmin([x + regulariser.value(b) for x, b in zip(losses, starts, strict=True)]))]
        jitter = reduced.jitter.of(reduced.y, reduced.positions)
        return reduced._replace(coef=best, residuals=reduced.y - reduced.phi.times(best) + jitter)

    def _program(self, reduced: Reduced, weights: Floats, reach: float | None) -> PiecewiseLinearQP:
        """Over a whitened step from the jittered fit. Rows: the data, the lasso, the constraints, a box."""
        regulariser, whiten = self.steps.regulariser, self.steps.whiten
        coef = reduced.coef + reduced.offset
        limits, room = self.steps.constraints(coef, 1.0)
        if reach is not None:
            box = np.eye(whiten.shape[1])
            limits, room = np.vstack([limits, box, -box]), np.r_[room, np.full(2 * len(box), -reach)]
        lasso = np.flatnonzero((regulariser.l1 > 0) & whiten.any(axis=1))
        norms = np.linalg.norm(whiten[lasso], axis=1)
        slopes = regulariser.l1[lasso] * norms
        data = reduced.phi.times(whiten)
        data[:, : self.steps.idle] = 0.0  # Rounding there would outweigh a very light penalty.
        return PiecewiseLinearQP(
            rows=np.vstack([data, whiten[lasso] / norms[:, None], limits]),
            targets=np.r_[reduced.residuals, -coef[lasso] / norms, room],
            low=np.r_[(reduced.tau - 1) * weights, -slopes, np.zeros(room.size)],
            high=np.r_[reduced.tau * weights, slopes, np.full(room.size, np.inf)],
            linear=(regulariser.l2 * coef - reduced.linear / self.total_weight) @ whiten,
            root=(whiten * np.sqrt(regulariser.l2)[:, None])[regulariser.l2 > 0],
        )


def _is_optimal(program: PiecewiseLinearQP, optimum: Optimum, size: int, far: float, tie: float) -> bool:
    """Whether the multipliers balance, and close the gap of the rows after the `size` that sweeps measure.

    A row sets the scale by its multiplier, not its weight: under a light penalty all of them are tiny.
    """
    forces = np.abs(optimum.multipliers)
    pulls = forces @ np.abs(program.rows) + np.abs(program.linear) + EPS * program.typical_slope(far)
    balanced = (np.abs(program.imbalance(optimum)) <= CERTIFIED * pulls.max(initial=0.0)).all()
    distances = np.minimum(np.abs(program.targets) + np.abs(program.rows @ optimum.z), far)
    return bool(balanced and program.gaps(optimum)[size:].sum() <= forces @ (CERTIFIED * distances + tie))
