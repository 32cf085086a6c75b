"""Whether outliers far out in x steer a quantile or Huber fit, which resists outliers in y alone."""

from dataclasses import replace

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.errors import SolverError
from phifit.inference.outliers import outlier_rule
from phifit.linalg.block import Sample
from phifit.linalg.rows import Rows
from phifit.solvers.choose import solve
from phifit.solvers.estimate import Estimate, Problem
from phifit.solvers.fast_s import draw_sample
from phifit.solvers.mm import MANY_TERMS

#: A row is far out in x at this multiple of the mean leverage that the clean rows have among themselves.
FAR_LEVERAGE = 4.0
#: The fit is steered if it has given way by this share of the far outliers' distance from where it would be.
GIVEN_WAY = 0.5
#: And if the clean rows' fit has moved by this many of its standard errors, in root mean square.
MOVED = 2.0
#: Rows for each coefficient below which a robust refit says little.
ROWS_PER_TERM = 3


def steering_notes(problem: Problem, estimate: Estimate) -> tuple[str, ...]:
    """A note if leaving out the outliers of high leverage gives quite another fit. Large data is sampled."""
    rows, factor = problem.rows, estimate.factor
    plain = problem.penalty is None and not problem.constraints and estimate.solution.converged
    if problem.loss.family not in ("quantile", "huber") or not plain or factor is None:
        return ()
    if not 0 < factor.rank <= min(MANY_TERMS, rows.census.n / ROWS_PER_TERM):
        return ()
    sample = draw_sample(rows, factor, problem.seed)
    try:
        steering = _steering_rows(replace(problem, rows=Rows.of(sample), solver="auto"), estimate, sample)
    except SolverError:
        return ()
    if not steering.any():
        return ()
    count = "Some rows" if sample.y.size < rows.census.size else f"{steering.sum():,} rows"
    subject = (
        "1 row that is far out in x and does"
        if count == "1 rows"
        else f"{count} that are far out in x and do"
    )
    return (
        f"{subject} not follow the others steer{'s' * (count == '1 rows')} this fit, which resists outliers in y "
        'but not those of high leverage. Use loss="mm"; outliers() lists the rows.',
    )


def _steering_rows(problem: Problem, estimate: Estimate, sample: Sample) -> Mask:
    rule = outlier_rule(problem, estimate)
    flagged = np.concatenate(problem.rows.sweep(lambda block: [rule.flags(block)]))
    none = np.zeros(flagged.size, bool)
    if not flagged.any():
        return none
    weights = sample.weights if rule.weighted else np.ones(flagged.size)
    distances = _distances(sample, weights, ~flagged)
    far = flagged & (distances > FAR_LEVERAGE)
    if not far.any():
        return none
    refit = solve(replace(problem, rows=Rows.of(Sample(*(part[~far] for part in sample))))).coef
    roots, counts = np.sqrt(weights), sample.counts
    own, other = (roots * (sample.y - sample.phi @ coef) for coef in (estimate.coef, refit))
    given_way = 1 - np.median(np.abs(own[far]) / np.abs(other[far]).clip(np.finfo(float).tiny))
    moved = np.square(own - other)[~flagged].sum() / sample.phi.shape[1]
    steered = given_way > GIVEN_WAY and moved > MOVED**2 * rule.rss / rule.df
    return far if steered else none


def _distances(sample: Sample, weights: Floats, clean: Mask) -> Floats:
    """Each row's leverage among the clean rows, over their mean leverage."""
    from phifit.solvers.least_squares import factorise

    part = Sample(*(values[clean] for values in sample._replace(weights=weights)))
    whiten = factorise(Rows.of(part)).whiten
    return weights * np.square(sample.phi @ whiten).sum(axis=1) * part.counts.sum() / max(whiten.shape[1], 1)
