"""Whether bad leverage points steer a convex fit with a bounded score, which resists outliers in y alone."""

from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.errors import SolverError
from phifit.inference.diagnostics.influence import deviations
from phifit.inference.diagnostics.outliers import OutlierRule, outlier_rule
from phifit.notes import Note, Option
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.m_estimation.fast_s import draw_sample
from phifit.solvers.m_estimation.mm import MANY_TERMS

#: Rows for each coefficient below which a robust refit says little.
ROWS_PER_TERM = 3
#: A row is far out in x where n times its leverage exceeds the rank by this many times the rank's root,
FAR = 6.0
#: or at the first of these many median deviations. It is central within the second. They are 3.4σ and 2σ.
REMOTE_MADS, CENTRAL_MADS = 5.0, 3.0
#: It is off the pattern at this many times the mean |residual| that the others' trend gives for its place.
OFF = 3.0
#: Such rows steer the fit if their residuals are smaller by this share than under a fit without them,
GIVEN_WAY = 0.5
#: and the two fits differ on the clean rows by this many standard errors, in root mean square.
MOVED = 2.0
#: Or else if it has moved there by this many standard errors, and by this many of the errors' deviations.
DRAGGED, DRAGGED_SCALES = 4.0, 0.5


def bad_leverage_notes(problem: Problem, estimate: Estimate) -> tuple[Note, ...]:
    """A note if leaving out the outliers of high leverage gives quite another fit. Large data is sampled."""
    rows, factor = problem.rows, estimate.factor
    if problem.regularised or not estimate.solution.converged or factor is None or estimate.doubts:
        return ()
    if not 0 < factor.rank <= min(MANY_TERMS, rows.totals.n / ROWS_PER_TERM):
        return ()
    sample = draw_sample(rows, factor, problem.seed)
    distances = deviations(sample.phi)
    leverages = sample.counts.sum() * sample.weights * np.square(sample.phi @ factor.whiten).sum(axis=1)
    remote = (distances > REMOTE_MADS) | (leverages > factor.rank + FAR * sqrt(factor.rank))
    central = ~remote & (distances <= max(CENTRAL_MADS, np.median(distances)))
    try:
        suspect = remote.any() and _may_be_steered(problem, estimate, sample, remote, central)
        count = _steering_rows(problem, estimate, sample, remote) if suspect else 0
    except SolverError:
        return ()
    if not count:
        return ()
    some = "some rows" if sample.y.size < rows.totals.size else "1 row" if count == 1 else f"{count:,} rows"
    text = (
        f"This fit is steered by {some} of high leverage, far out in x and off the pattern of the others. "
        "It resists outliers in y alone. Use "
    )
    return (Note("bad_leverage", text, Option("loss", "mm"), ", which lists such rows."),)


def _may_be_steered(
    problem: Problem, estimate: Estimate, sample: Sample, remote: Mask, central: Mask
) -> bool:
    """A lenient screen that spares most fits the MM search: has the fit given way to any remote row?

    The refit leaves out far more than the remote rows, so that none of their neighbours holds it in place.
    """
    rank = int(estimate.df)
    if central.sum() < ROWS_PER_TERM * rank:
        return True
    own, other = _with_and_without(problem, estimate, sample, ~central)
    typical = np.median(np.abs(other[central]))
    yielded = np.abs(own) < (1 - GIVEN_WAY / 2) * np.abs(other)
    dragged = _is_dragged((own - other)[central], typical, rank)
    return bool((remote & (np.abs(other) > OFF * typical) & (yielded | dragged)).any())


def _with_and_without(problem: Problem, estimate: Estimate, sample: Sample, left_out: Mask) -> Floats:
    """The weighted residuals of the fit, and of a refit without some rows."""
    refit = problem.loss.solve(replace(problem, rows=Rows.of(sample.take(~left_out)))).coef
    roots = np.sqrt(sample.weights) if problem.loss.weights_are_precisions else 1.0
    return roots * (sample.y - np.array([estimate.coef, refit]) @ sample.phi.T)


def _is_dragged(moves: Floats, scale: float, rank: int) -> bool:
    """Whether these changes of the fitted values are both beyond chance and large enough to matter."""
    return bool(moves @ moves > scale**2 * max(DRAGGED**2 * rank, DRAGGED_SCALES**2 * moves.size))


def _steering_rows(problem: Problem, estimate: Estimate, sample: Sample, remote: Mask) -> int:
    """How many rows of the sample steer the fit."""
    shift = float(problem.rows.basis.response_shift[0])
    problem = replace(problem, rows=Rows.of(sample), solver="auto")
    rule = outlier_rule(problem, estimate)
    flagged = np.concatenate(problem.rows.sweep(partial(_flags, rule)))
    if not (far := flagged & remote).any():
        return 0
    roots = np.sqrt(sample.weights) if rule.weighted else np.ones(flagged.size)
    scaled = Sample.of(sample.phi * roots[:, None], sample.y * roots, np.ones(roots.size), sample.counts)
    if not _off_pattern(scaled, rule.coef, far, problem.loss.level):
        return 0
    if _in_proportion(sample.y + shift, sample.phi @ rule.coef + shift, far):
        return 0
    own, other = _with_and_without(problem, estimate, sample, far)
    given_way = 1 - np.median(np.abs(own[far]) / np.abs(other[far]).clip(np.finfo(float).tiny))
    moves, scale, rank = (own - other)[~flagged], sqrt(rule.rss / rule.df), sample.phi.shape[1]
    captured = given_way > GIVEN_WAY and moves @ moves > rank * (MOVED * scale) ** 2
    return int(far.sum()) if captured or _is_dragged(moves, scale, rank) else 0


def _off_pattern(sample: Sample, coef: Floats, far: Mask, tau: float) -> bool:
    """Whether the far rows' residuals are more than skewed data explains.

    Its spread may grow with x; and a tail quantile is meant to follow a long tail, wherever that shows.
    """
    sizes = np.abs(sample.y - sample.phi @ coef)
    if abs(tau - 0.5) > 0.25 and np.median(sizes[far]) < 2 * sizes[~far].max():
        return False
    capped = np.minimum(sizes, OFF * np.quantile(sizes[~far], 0.75))
    trend = factorise(Rows.of(sample._replace(y=capped).take(~far))).coef[0]
    return bool(np.median(sizes[far] - OFF * (sample.phi[far] @ trend)) > 0)


def _in_proportion(observed: Floats, fitted: Floats, far: Mask) -> bool:
    """Whether y is positive, and the far rows are off by no larger a factor than the others may be."""
    if not (observed.min() > 0 and fitted[far].min() > 0):
        return False
    factors = np.abs(np.log(observed) - np.log(fitted.clip(observed.min() / 2)))
    return bool(np.median(factors[far]) < OFF * factors[~far].mean())


def _flags(rule: OutlierRule, block: Block) -> list[Mask]:
    return [rule.flags(block)]
