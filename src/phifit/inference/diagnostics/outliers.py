"""Which rows are outliers, for a fit of any loss.

An MM fit names the candidates, since nothing that they do can hide them from it. Least squares is
fitted without them, and every row's t residual on the others is held to a Bonferroni limit. Under
normal errors, any row of a data set is then flagged with a chance of about 5%. Where the other rows bend
or vary in spread, the residual is taken from their level and measured by their spread at that place.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import Self

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk
from phifit.data.threads import single_threaded_blas
from phifit.errors import SolverError
from phifit.inference.diagnostics.ends import MOST_ROWS, wild_ends
from phifit.inference.diagnostics.predictive import FALSE_ALARMS, Predictive, limit, near_rows, searched
from phifit.inference.diagnostics.survey import COLUMNS, Surveyor, free_part
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import FULL_LEVERAGE
from phifit.notes import Note
from phifit.objective.estimate import Estimate, ExactFit
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.residuals import median_scale, rows_within, scaled_residuals, squares_within
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.plain import factorise, least_squares
from phifit.solvers.m_estimation.fast_s import draw_sample
from phifit.solvers.m_estimation.mm import solve_mm
from phifit.solvers.m_estimation.sums import Rounding

#: The level that the worst candidate must pass before several are left out together.
BEYOND_DOUBT = 3e-4
#: The residual degrees of freedom that a t residual needs.
LEAST_DF = 2
#: That of the MM fit from which rows are judged.
EFFICIENCY = 0.95
#: A y of few values may put more than this many rows, and this share, off a plane without any being wrong.
STRAYS, STRAY_SHARE = 3, 0.05
#: The most values that such a y takes on the plane.
TIED_VALUES = 100
#: The rows from which the neighbours' level and spread are learnt.
PATTERN_ROWS = 2500
#: Among more rows than this, the MM fit of a sample names the candidates as well as that of all.
SAMPLED_FROM = 20_000

TOO_FEW = Note(
    "too_few_to_flag",
    "No row is flagged as an outlier, since too few rows are left over to judge one by the others.",
)
TIED = Note(
    "masking",
    "Most of y is tied, which leaves a robust refit no spread to measure. So outliers are judged by least "
    "squares on all rows, and several may hide each other.",
)
_BY_RESIDUALS = Note(
    "masking",
    "There are too many terms for a robust refit, so outliers are judged by this fit's own residuals, "
    "and one that pulls the fit to itself may be missed.",
)


@dataclass(frozen=True, eq=False)
class OutlierRule:
    """Least squares on the `trusted` rows: its coefficients, `whiten`, residual sum of squares and `df`.

    A residual within `rounding` is none. If `weighted` is False, the rows' weights are no inverse variances.
    `neighbours` holds the bends and the spreads that the trusted rows allow, and how to read a block.
    They can excuse a row; and if they are `accusing`, flag one.
    `wild_ends` has the score of each row that a smooth runs through though it is an outlier, by position.
    """

    coef: Floats
    whiten: Floats
    rss: float
    df: float
    n: float
    trusted: tuple[Floats, float]
    rounding: float = 0.0
    weighted: bool = True
    notes: tuple[Note, ...] = ()
    neighbours: tuple[Predictive, Surveyor] | None = None
    accusing: bool = False
    basis: WorkingBasis | None = None
    wild_ends: Mapping[int, float] = field(default_factory=dict)

    def read(self, block: Block) -> Block:
        """The block in the rule's own `basis`, which for an equation is the tangent to a robust curve."""
        if (own := self.basis) is None or block.design is own.design:
            return block
        return Block(
            block.chunk, own.design, own.centre, fitting=True, weights=block.weights, counts=block.counts
        )

    def scores(self, block: Block) -> Floats:
        """Each row's residual from the other trusted rows, over its standard error: a t statistic."""
        return self._verdict(block)[0]

    def flags(self, block: Block) -> Mask:
        """Which rows are outliers."""
        return self._verdict(block)[1]

    def among_neighbours(self, rows: Rows, surveyor: Surveyor, seed: int) -> Self:
        """The rule that also allows for the bend and the spread of the `rows`."""
        if self.df == inf or TIED in self.notes or (scale := np.sqrt(self.rss / self.df)) <= self.rounding:
            return self
        survey = surveyor.sample(rows, PATTERN_ROWS, seed).without_copies()
        # A smooth has had no robust refit.
        if smooth := bool(rows.basis.design.smooth.any()):
            trusted = near_rows(survey) & ~np.isin(survey.positions, list(self.wild_ends))
        else:
            roots = survey.roots * (surveyor.root_unit or 1.0)
            leverage = 0.0 if surveyor.turn is None else np.square(survey.phi * roots[:, None]).sum(axis=1)
            reach = limit(self.n, self.df) * scale / surveyor.unit * np.sqrt(1 + leverage)
            trusted = np.abs(survey.residuals * roots) <= reach
        # Even a bend too faint to be found may account for a candidate far out on an axis.
        candidates = self.n - self.df - self.whiten.shape[1] > 0.5
        if (found := searched(survey, trusted, even_if_plain=smooth or candidates)) is None:
            return self
        adds_nothing = found.pattern.is_settled and found.pattern.is_faint and not smooth
        # The pattern of a wide fit knows nothing of its columns, such as that a row has one to itself.
        return replace(
            self, neighbours=(found, surveyor), accusing=not (surveyor.turn is None or adds_nothing)
        )

    def _verdict(self, block: Block) -> tuple[Floats, Mask]:
        scores, trusted = self._judged(block := self.read(block))
        flags = np.abs(scores) > np.where(trusted, limit(self.n, self.df - 1), limit(self.n, self.df))
        if self.neighbours:
            found, surveyor = self.neighbours
            asked = np.flatnonzero(flags | self.accusing)
            survey = surveyor(block if self.accusing else block.subset(asked))
            near = found.remoteness.reaches(survey.axes)
            scores[asked[near]], p_values = found.judge(survey.take(near), self.n)
            flags[asked[near]] = p_values < FALSE_ALARMS / self.n
        for position, score in self.wild_ends.items():
            at = block.positions() == position
            scores[at], flags[at] = score, True
        return scores, flags

    def _judged(self, block: Block) -> tuple[Floats, Mask]:
        block = block if self.weighted else unweighted(block)
        residuals, leverage = scaled_residuals(self.coef, 1.0, block), block.squared_norms(self.whiten)
        if block.weights is not None:
            leverage *= block.weights
        trusted = np.abs(scaled_residuals(self.trusted[0], 1.0, block)) <= self.trusted[1]
        return t_residuals(residuals, leverage, trusted, self.rss, self.df, self.rounding), trusted


def t_residuals(
    residuals: Floats, leverage: Floats, trusted: Mask, rss: float, df: float, rounding: float
) -> Floats:
    """Each row's, from least squares on the other `trusted` rows; 0 where it cannot be judged."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        deleted = np.maximum(rss * (1 - leverage) - np.square(residuals), 0.0) / (df - 1)
        scores = residuals / np.sqrt(np.where(trusted, deleted, rss * (1 + leverage) / df))
    return np.where((np.abs(residuals) <= rounding) | (trusted & (leverage > FULL_LEVERAGE)), 0.0, scores)


@single_threaded_blas()
def outlier_rule(problem: Problem, estimate: Estimate) -> OutlierRule:
    """The rule for these rows and features. Every convex loss gets the same one, where MM can be fitted."""
    weighted, rows = problem.loss.weights_are_precisions, problem.rows.holding()
    # Only a loss that is not convex can resist every kind of outlier, and so name the candidates itself.
    robust = None if problem.loss.convex else estimate
    if curved := problem.loss.convex and not rows.basis.design.linear:
        from phifit.nonlinear.solve import resistant_fit

        rows, robust = resistant_fit(problem, EFFICIENCY)
    if rows.weighting.weights and not weighted:
        rows = rows.mapped(unweighted)
    # To a refit without their penalty, a smooth's columns give the freedom to follow any row.
    if rows.basis.design.smooth.any():
        coef, whiten = free_part(rows, estimate.coef, estimate.factor)
        if (rule := _by_residuals(rows, coef)).df < inf and whiten is not None:
            rule = replace(rule, whiten=whiten, notes=())
        if rows.totals.size <= MOST_ROWS:
            whole = rows.block(joined_chunks(rows.sweep(_chunk)))
            rule = replace(rule, wild_ends=wild_ends(whole, estimate.coef))
    elif problem.penalised and 2 * rows.width > min(rows.totals.size, rows.totals.n):
        rule = _by_residuals(rows, estimate.coef)
    else:
        rule = _by_refit(rows, robust, problem.seed, exact=estimate.exact is not None)
    rule = replace(rule, weighted=weighted, basis=rows.basis if curved else None)
    return rule.among_neighbours(
        rows, Surveyor.of(rows, rule.coef, rule.whiten, weighted=weighted), problem.seed
    )


def _chunk(block: Block) -> list[Chunk]:
    return [block.chunk]


def _by_refit(rows: Rows, robust: Estimate | None, seed: int, *, exact: bool) -> OutlierRule:
    """If the user's own fit is `exact` on most rows, the others are its outliers whatever y is like."""
    whole = (robust and robust.factor) or factorise(rows)
    if min(rows.totals.n, rows.totals.size + 1) - whole.rank < LEAST_DF:
        return silent(rows, TOO_FEW)
    try:
        robust = robust or _robust_fit(rows, whole, seed)
    except SolverError as error:
        note = Note("masking", "Outliers may hide each other. ", error.note)
        return replace(_without(rows, whole.coef[0], inf), notes=(note,))
    if (plane := robust.exact) is not None:
        if not exact and _comes_of_ties(rows, whole, robust.coef, plane, seed):
            return replace(_without(rows, whole.coef[0], inf), notes=(TIED,))
        nothing = np.empty((rows.width, 0))
        return OutlierRule(
            robust.coef, nothing, 0.0, inf, rows.totals.n, (robust.coef, plane.tolerance), plane.tolerance
        )
    rule = _without(rows, robust.coef, limit(rows.totals.n, inf) * (robust.scale or 0.0))
    left_out = rule.n - whole.rank - rule.df
    return rule if _stand_apart(rows, rule, left_out) else _without(rows, robust.coef, inf)


def _robust_fit(rows: Rows, factor: GramFactorisation, seed: int) -> Estimate:
    if rows.totals.size > SAMPLED_FROM and factor.rank == rows.width <= COLUMNS:
        found = solve_mm(Rows.of(draw_sample(rows, factor, seed)), EFFICIENCY, seed, thorough=False)
        # How many rows lie on a plane is for all of them to say.
        if found.exact is None:
            return found
    return solve_mm(rows, EFFICIENCY, seed, factor=factor, thorough=False)


def _comes_of_ties(rows: Rows, factor: GramFactorisation, coef: Floats, plane: ExactFit, seed: int) -> bool:
    """Whether the plane rests on mere copies; or y takes few values on it, and others are one step away."""
    if not plane.off:
        return False
    sample = draw_sample(rows, factor, seed)
    sizes = np.abs(sample.y - sample.phi @ coef)
    on = sizes * np.sqrt(sample.weights) <= plane.tolerance
    # A plane can be laid through as many places as it has terms, which says nothing of the others.
    if len(np.unique(sample.phi[on], axis=0)) <= factor.rank < len(np.unique(sample.phi, axis=0)):
        return True
    if plane.off <= max(STRAYS, STRAY_SHARE * rows.totals.n):
        return False
    steps = np.diff(np.unique(sample.y[on]))
    tied = 2 * (steps.size + 1) <= sample.counts[on].sum() and steps.size < TIED_VALUES
    return bool(tied and sizes[~on].min(initial=inf) <= 1.5 * steps.min(initial=inf))


def _without(rows: Rows, coef: Floats, reach: float) -> OutlierRule:
    """The rule that trusts the rows within `reach` of a fit."""
    near = rows if reach == inf else rows.mapped(partial(rows_within, coef, reach))
    factor, n = least_squares(near), near.totals.n
    refit = factor.coef[0] + factor.null @ coef[~factor.kept]
    rounding = 4 * Rounding.of(rows.basis, refit, factor.gram.diagonal(), n).inputs
    rss = float(factor.rss[0])
    return OutlierRule(refit, factor.whiten, rss, n - factor.rank, rows.totals.n, (coef, reach), rounding)


def _stand_apart(rows: Rows, rule: OutlierRule, left_out: float) -> bool:
    """Whether there is one candidate at most, or else one that is beyond all doubt.

    Among few rows some clean subset always fits well by chance, and would make the rest look far out.
    """
    if rule.df < LEAST_DF:
        return False
    return left_out <= 1 or bool(
        rows.sweep(partial(_worst, rule), max) > limit(rule.n, rule.df, BEYOND_DOUBT)
    )


def _worst(rule: OutlierRule, block: Block) -> float:
    return float(np.abs(rule.scores(block)).max(initial=0.0))


def _by_residuals(rows: Rows, coef: Floats) -> OutlierRule:
    """For a penalised fit with few rows for its terms: its residuals as a sample of one spread."""
    n = rows.totals.n
    reach = limit(n, n) * median_scale(rows, coef)
    rss, far = rows.sweep(partial(squares_within, coef, reach))
    near = n - far
    # A fit that all but interpolates leaves no residuals to learn a spread from.
    if near <= LEAST_DF or near < 0.75 * n or rss == 0:
        return silent(rows, TOO_FEW)
    return OutlierRule(coef, np.empty((rows.width, 0)), rss, near, n, (coef, reach), notes=(_BY_RESIDUALS,))


def silent(rows: Rows, note: Note) -> OutlierRule:
    zeros, nothing = np.zeros(rows.width), np.empty((rows.width, 0))
    return OutlierRule(zeros, nothing, 1.0, inf, rows.totals.n, (zeros, inf), inf, notes=(note,))


def unweighted(block: Block) -> Block:
    return block.reweighted(None, block.counts)
