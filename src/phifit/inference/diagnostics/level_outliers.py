"""The rule of `outliers` for a fit with absorbed categories, worked out on its rows in memory.

An MM fit names the candidates, least squares is fitted without them, and every row's t residual allows for
its level's share of the leverage. The other rows' bend or spread can then excuse a row, but not accuse one.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.absorbed.within import partialled
from phifit.arrays import Floats, Mask
from phifit.data.threads import single_threaded_blas
from phifit.errors import SolverError
from phifit.inference.diagnostics import outliers
from phifit.inference.diagnostics.outliers import OutlierRule, t_residuals
from phifit.inference.diagnostics.predictive import limit
from phifit.inference.diagnostics.survey import Survey, Surveyor
from phifit.linalg.whitening import scaled
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.residuals import median_scale, residual_sizes
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.levels.concentrated import Concentrated, LevelFit
from phifit.solvers.levels.gather import ByRow, Gathered
from phifit.solvers.levels.mm import solve_mm
from phifit.solvers.levels.solve import FURTHER_LEVELS, further_levels

#: Further categories that are too large for the MM fit are held at a fit that reweights the rows beyond so
#: many scales, until the scale and the largest residual change by less than this share.
REACH, SETTLED, MOST_ROUNDS = 4.0, 0.05, 30


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelRule(OutlierRule):
    """Each row's t residual, and 1 if it is trusted."""

    row_scores: ByRow
    row_trusted: ByRow

    def _judged(self, block: Block) -> tuple[Floats, Mask]:
        return self.row_scores(block), self.row_trusted(block) > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class _LevelSurveyor(Surveyor):
    """Reads the `residuals` of a refit, which are `studentised` as each level has its own leverage."""

    residuals: ByRow
    studentised: ByRow

    def __call__(self, block: Block) -> Survey:
        survey = super().__call__(block)
        survey.axes[:, -1] = survey.phi[:, -1] = survey.y * self.unit - self.residuals(block)
        return survey._replace(residuals=self.studentised(block) / self.unit)

    def sample(self, rows: Rows, size: int, seed: int) -> Survey:
        """Without the rows that cannot be judged."""
        survey = super().sample(rows, size, seed)
        return survey.take(survey.residuals != 0)


class _Refit(NamedTuple):
    """Least squares on the `trusted` rows. `errors` are √w·r over the root of their share of variance."""

    coef: Floats
    trusted: Mask
    rss: float
    df: float
    residuals: Floats
    errors: Floats
    scores: Floats


@single_threaded_blas()
def level_rule(problem: Problem, estimate: Estimate) -> OutlierRule:
    weighted, rows, factor = problem.loss.weights_are_precisions, problem.rows, estimate.factor
    design = absorbed_in(rows.basis.design)
    if rows.weighting.weights and not weighted:
        rows = rows.mapped(outliers.unweighted)
    if factor is None or problem.regularised:
        factor = factorise(rows)
    if rows.df - factor.rank < outliers.LEAST_DF:
        return outliers.silent(rows, outliers.TOO_FEW)
    held = _resistant_effects(rows, factor.coef[0]) if further_levels(design) > FURTHER_LEVELS else None
    gathered = Gathered.of(rows, factor, resistant=True, held=held)
    objective, panel = gathered.objective(), gathered.panel
    unseen = 0 if held is None else design.absorbed - panel.sizes.size
    refit, notes = _trusted_refit(problem, estimate, rows, gathered, objective, unseen)
    coef = gathered.turn @ refit.coef[: panel.slopes]
    rule = LevelRule(
        coef,
        factor.whiten,
        refit.rss,
        refit.df,
        panel.n,
        (coef, inf),
        weighted=weighted,
        notes=notes,
        row_scores=gathered.by_row(refit.scores),
        row_trusted=gathered.by_row(refit.trusted.astype(float)),
    )
    if notes or np.abs(refit.scores).max() <= limit(panel.n, refit.df):
        return rule
    errors: Floats = refit.errors / objective.roots
    residuals, studentised = gathered.by_row(refit.residuals), gathered.by_row(errors)
    plain = replace(Surveyor.of(rows, coef, None, weighted=weighted), turn=None)
    surveyor = _LevelSurveyor(**vars(plain), residuals=residuals, studentised=studentised)
    return rule.among_neighbours(rows, surveyor, problem.seed)


def _trusted_refit(
    problem: Problem, estimate: Estimate, rows: Rows, gathered: Gathered, objective: Concentrated, unseen: int
) -> tuple[_Refit, tuple[Note, ...]]:
    """`unseen` counts the parameters that were fitted beside the panel's."""
    panel, sample = gathered.panel, gathered.panel.sample
    everyone = partial(_refit, objective, np.zeros(panel.width), np.ones(sample.size, bool), unseen)
    try:
        robust: LevelFit = (
            solve_mm(rows, outliers.EFFICIENCY, problem.seed, objective)
            if problem.loss.convex
            else gathered.recovered(estimate)
        )
    except SolverError as error:
        return everyone(), (Note("masking", "Outliers may hide each other. ", error.note),)
    (coef, plane), objective.effects = (robust.estimate.coef, robust.estimate.exact), robust.effects
    sizes = np.abs(sample.y - sample.matrix.times(coef) - panel.spread(robust.effects)) * objective.roots
    if plane is not None:
        if estimate.exact is None and plane.off > max(outliers.STRAYS, outliers.STRAY_SHARE * panel.n):
            return everyone(), (outliers.TIED,)
        return _refit(objective, coef, sizes <= plane.tolerance, unseen), ()
    refit = _refit(objective, coef, sizes <= limit(panel.n, inf) * (robust.estimate.scale or 0.0), unseen)
    lone = sample.counts @ ~refit.trusted <= 1
    sure = lone or np.abs(refit.scores).max() > limit(panel.n, refit.df, outliers.BEYOND_DOUBT)
    return refit if refit.df >= outliers.LEAST_DF and sure else everyone(), ()


def _refit(objective: Concentrated, coef: Floats, trusted: Mask, unseen: int) -> _Refit:
    panel, sample = objective.panel, objective.panel.sample
    weights, n = sample.total_weight * trusted, float(sample.counts @ trusted)
    coef, residuals = objective.least_squares(coef, weights)
    own = panel.spread(panel.elimination(weights).inverses)
    leverage = sample.weights * (own + panel.squared_norms(weights, objective.whiten(weights)))
    errors, df = residuals * objective.roots, n - panel.rank - unseen
    errors[np.abs(errors) <= 4 * objective.rounding(coef, weights / n).inputs] = 0.0
    rss = float(sample.counts @ np.square(errors * trusted))
    scores = t_residuals(errors, leverage, trusted, rss, df, 0.0)
    shares = np.where(trusted, 1 - leverage, 1 + leverage).clip(0)
    errors = np.divide(errors, np.sqrt(shares), out=np.zeros_like(errors), where=scores != 0)
    return _Refit(coef, trusted, rss, df, residuals, errors, scores)


def _resistant_effects(rows: Rows, coef: Floats) -> Floats:
    """Those of least squares, once far rows have lost their pull."""
    before = np.full(2, inf)
    for turn in range(MOST_ROUNDS):
        sizes = np.array([REACH * median_scale(rows, coef), rows.sweep(partial(_largest, coef), max)])
        if sizes[1] <= (1 if turn else 2) * sizes[0] or (np.abs(sizes - before) <= SETTLED * sizes).all():
            break
        if not sizes[0]:
            break
        rows, before = partialled(rows, partial(_damped, coef, sizes[0])), sizes
        coef = factorise(rows.mapped(partial(_reweighted, coef, sizes[0]))).coef[0]
    return absorbed_in(rows.basis.design).tables @ np.append(-coef * rows.basis.scale, 1.0)


def _largest(coef: Floats, block: Block) -> float:
    return float(residual_sizes(coef, block)[0].max(initial=0.0))


def _damped(coef: Floats, reach: float, block: Block) -> Floats:
    return scaled(np.square(reach / residual_sizes(coef, block)[0].clip(reach)), block.weights)


def _reweighted(coef: Floats, reach: float, block: Block) -> Block:
    return block.reweighted(_damped(coef, reach, block), block.counts)
