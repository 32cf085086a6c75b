"""MM regression under block penalties and constraints: a local minimum of mean ρ(√w·r/s) + penalty.

No random subset of the rows decides a flexible curve, so the scale s comes from reweighting towards a
penalised S-estimate (Tharmaratnam, Claeskens, Croux and Salibián-Barrera, 2010): from the start, and from a
fit to the rows whose linear terms are central, on which bad leverage has no hold. At that scale, Newton's
method finishes both the start and the S-estimate, and the lower minimum is taken.
"""

from dataclasses import dataclass
from math import exp, sqrt

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.fast_s import scale_step
from phifit.compiled.rho import BISQUARE, S_RHO, Rho, bisquare_constant
from phifit.linalg.penalised import LIFT, penalised_whiten
from phifit.linalg.whitening import Whitening
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.residuals import median_scale, scaled_residuals
from phifit.rows.rows import Rows
from phifit.rows.typical import typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.m_estimation.bisquare import MAX_ITERATIONS, Curvature, DampedNewton, State
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE, SUSPICIOUS, plane_through, scale_floor
from phifit.solvers.m_estimation.mm import central_rows
from phifit.solvers.m_estimation.sums import Rounding, Sums, measure
from phifit.solvers.qp.active_set import FEASIBLE, solve_active_set
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.qp.quadratic import root_of, solve_quadratic
from phifit.solvers.regularise import regulariser_of

_METHOD = "reweighting, then Newton"
#: Reweighting ends once a step changes the log scale by less than this. Past `_FAR` only the scale moves.
_SETTLED, _FAR = 2e-3, 0.1
#: A scale that falls below this share of the one that set the penalty's weight sets it anew.
_FALLEN = 0.5
#: As a share of the diagonal, this holds still what the rows with any weight leave open.
_RIDGE = 1e-10
#: The errors of a fit closer than this share of y may be the basis's own, which are far from even.
#: Rows where they are large are released by halving the scale, lest the curve lose a whole stretch at once.
_CLOSE = 1e-2


def solve_penalised_mm(problem: Problem, efficiency: float, start: Estimate | None) -> Estimate:
    """`start` need not meet the constraints. Its scale is the one for which the blocks were chosen."""
    rows, factor, rho = problem.rows, factorise(problem.rows), Rho(BISQUARE, bisquare_constant(efficiency))
    regulariser, n, spread = regulariser_of(problem, factor), rows.totals.n, rows.sweep(_typical_y, max)
    first = regulariser.feasible if start is None else start.coef
    posed = (start and start.scale) or median_scale(rows, first) or spread
    search, central = _Reweighting(regulariser, rho), central_rows(rows, problem.seed, rows.width)
    starts = [first] if central is None else [first, search.s_estimate(central, first, posed)[0]]
    coef, scale, floored = min((search.s_estimate(rows, one, posed) for one in starts), key=lambda s: s[1])
    if problem.least_scale:
        # Bad leverage may have misled the start, and the S-estimate may have given up a stretch.
        scale = max(scale, min(map(problem.least_scale, (first, coef))))
    wide, reported = _CLOSE * spread, regulariser.reported(factor)
    while wide > scale:
        first = search.step(search.measure(rows, rho, first, wide), first, wide, n * posed**2)
        wide /= 2
    minima = []
    for one in first, coef:
        sums = search.measure(rows, rho, one, scale)
        root = regulariser.quadratic_root() * (sqrt(n) * scale)
        whitening = Whitening(penalised_whiten(np.pad(sums.hessian, (0, 1)), root, regulariser.kept), True)
        newton = _PenalisedNewton(rows, whitening, 0.0, regulariser=regulariser)
        minima.append(newton.minimum(rho, search.step(sums, one, scale, n * scale**2), scale))
        search.steps += newton.iterations
    best = min(minima, key=lambda minimum: minimum.loss)
    plane = plane_through(rows, best.coef, 4 * scale) if floored or scale < _CLOSE * spread else None
    if plane and plane.off <= n / 2 and regulariser.excess(plane.coef) <= FEASIBLE:
        # It knows no penalty, so away from its rows it may go anywhere, and with many columns follow noise.
        move, smooth = plane.coef - best.coef, regulariser.value(plane.coef) <= 2 * best.loss / n
        if smooth and move @ factor.gram[:-1, :-1] @ move <= n * (4 * scale) ** 2:
            return plane.estimate(n, plane.off / n, Solution(_METHOD, search.steps, 0.0), reported)
    df = search.df(search.measure(rows, rho, best.coef, scale), best.coef, scale, n * scale**2)
    coef = regulariser.snapped(best.coef, 0.0)
    return Estimate(coef, best.loss / n, scale, Solution(_METHOD, search.steps, best.gap), reported, df=df)


def _typical_y(block: Block) -> float:
    return typical_size(scaled_residuals(np.zeros(block.width), 1.0, block))


@dataclass(eq=False)
class _Reweighting:
    """`rho` is that of the last stage. A `strength` multiplies the penalty beside scale²·Σρ."""

    regulariser: Regulariser
    rho: Rho
    steps: int = 0

    def measure(self, rows: Rows, rho: Rho, coef: Floats, scale: float) -> Sums:
        self.steps += 1
        return measure(rows, rho, Whitening.unfactorised(rows.width), coef, scale, 1.0)

    def step(self, sums: Sums, coef: Floats, scale: float, strength: float) -> Floats:
        diagonal = sums.hessian.diagonal()
        hessian = sums.hessian + np.diag(_RIDGE * np.where(diagonal > 0, diagonal, diagonal.max() or 1.0))
        linear = hessian @ coef + scale * sums.score
        return solve_quadratic(hessian, linear, self.regulariser.times(strength), coef)

    def df(self, sums: Sums, coef: Floats, scale: float, strength: float) -> float:
        """That of the reweighted least squares."""
        root = root_of(sums.hessian)
        norms = np.linalg.norm(root, axis=0)
        face = Face.of(self.regulariser.times(strength), coef, -scale * sums.score, norms, scale)
        return face.effective_df(root[:, face.columns])

    def s_estimate(self, rows: Rows, coef: Floats, scale: float) -> tuple[Floats, float, bool]:
        """Roughly the fit of least M-scale nearby; that scale; and whether it has fallen to rounding.

        The penalty keeps its weight beside the squares. Were it to fade with the scale, the curve would close
        in on half of the rows.
        """
        n, scale, resolution = rows.totals.n, max(scale, LEAST_SCALE), EPS * scale
        posed, df, change, reach, moved = np.inf, 0.0, 0.0, 1.0, False
        for _ in range(MAX_ITERATIONS):
            sums = self.measure(rows, S_RHO, coef, scale)
            rounding = Rounding.of(rows.basis, coef, sums.sizes, sums.sum_curvature)
            floor = scale_floor(rounding, SUSPICIOUS, resolution)
            change, reach = scale_step(sums.sum_rho - max(n - df, 1.0) / 2, sums.sum_psi_u, change, reach)
            if scale <= 2 * floor and change <= 0:
                return coef, max(scale, floor), True
            if abs(change) < _FAR:
                if renewed := scale < _FALLEN * posed:
                    posed = scale
                elif moved and abs(change) < _SETTLED:
                    break
                strength = n * (posed * self.rho.c / S_RHO.c) ** 2
                coef, reach, moved = self.step(sums, coef, scale, strength), 1.0, True
                df = self.df(sums, coef, scale, strength) if renewed else df
            # A new fit has a new root, so a change of sign after it is no turn to shorten the steps for.
            scale, change = max(scale * exp(change), floor), change * (abs(change) >= _FAR)
        return coef, scale, False


@dataclass(eq=False, kw_only=True)
class _PenalisedNewton(DampedNewton):
    """Its Σρ includes the penalty. So does its whitening, which keeps a stiff one from swamping the rows."""

    regulariser: Regulariser

    def _measure(self, rho: Rho, coef: Floats, scale: float, damping: float) -> Sums:
        sums = measure(self.rows, rho, Whitening.unfactorised(coef.size), coef, scale, damping)
        whiten, root = self.whitening.whiten, self.regulariser.quadratic_root() * sqrt(self.rows.totals.n)
        turned, parts = scale * root @ whiten, root @ coef
        # Where few rows keep any weight, the whitening rests on this lift and would magnify mere rounding.
        hessian = sums.hessian + np.diag(LIFT * np.abs(sums.hessian.diagonal()))
        return sums._replace(
            sum_rho=sums.sum_rho + float(parts @ parts) / 2,
            score=sums.score @ whiten - parts @ turned,
            hessian=whiten.T @ hessian @ whiten + turned.T @ turned,
            sizes=sums.sizes + np.append(np.square(scale * root).sum(axis=0), 0.0),
        )

    def _evaluate(self, rho: Rho, coef: Floats, scale: float) -> State:
        """A fit on its way to exactly 0 has ever less rounding, but the loss sees none below the scale's."""
        state = super()._evaluate(rho, coef, scale)
        return state._replace(rounding=Rounding(*(max(one, EPS * scale) for one in state.rounding)))

    def _curvature(self, rho: Rho, state: State, damping: float) -> Curvature:
        """Constraints may bar the way off a saddle, and make it a minimum."""
        curvature = super()._curvature(rho, state, damping)
        return Curvature(curvature.root) if self.regulariser.constrained().any() else curvature

    def _allowed(self, state: State, root: Floats, step: Floats) -> Floats:
        if not self.regulariser.constrained().any():
            return step
        A, c, E, _ = self.regulariser.as_rows()
        rows = np.vstack([A, E]) @ self.whitening.working(root) * state.scale
        room, wide = np.r_[(c - A @ state.coef).clip(0), np.zeros(len(E))], np.full(step.size, np.inf)
        region = Regulariser.box(-wide, wide).with_rows(rows, room, np.arange(room.size) >= c.size, 0 * step)
        return solve_active_set(np.eye(step.size), step, region, region.feasible)[0]
