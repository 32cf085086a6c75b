"""Which rows of a kernel fit are outliers: those whose residual passes a Bonferroni limit.

As in any other fit, the spread of a row's neighbours can excuse it.
"""

from dataclasses import dataclass
from functools import partial
from math import inf

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.inference.diagnostics.outliers import PATTERN_ROWS
from phifit.inference.diagnostics.predictive import Predictive, limit, searched
from phifit.inference.diagnostics.survey import INPUTS, Survey
from phifit.inference.kernel.kriging import DENSE_SITES, Deleted, isolated_readings, typical_size
from phifit.inference.kernel.sites import Sites
from phifit.rows.block import Block
from phifit.rows.sample import Sample
from phifit.solvers.kernel.inputs import SLAB_CELLS
from phifit.solvers.kernel.problem import KernelEstimate, KernelProblem

#: In spreads: a score beyond it plays no part in the spread.
SUSPECT = 4.0
FEWEST_ROWS = 10
#: Residuals below this share of y's spread may be the solver's.
ROUNDING = 1e-5
#: Below this ridge the data has no noise, and residuals up to this share are the errors of interpolation.
NOISELESS, NOISELESS_ROUNDING = 1e-8, 1e-2


@dataclass(frozen=True, eq=False)
class Flags:
    """The rows at `positions`, and those whose residual times the root of their weight is beyond `reach`."""

    positions: Ints
    reach: float = inf
    #: False where weights are no inverse variances, and play no part.
    weighted: bool = True

    def __call__(self, positions: Ints, weighted_residuals: Floats) -> Mask:
        return np.isin(positions, self.positions) | (np.abs(weighted_residuals) > self.reach)


def outlier_flags(problem: KernelProblem, sites: Sites, found: KernelEstimate, ridge: float) -> Flags:
    """Few rows are each judged by the others, without the suspects. `ridge` is that of a least-squares fit.

    Among many, none draws the curve far, and the fit's own residuals serve.
    """
    rows, n = sites.rows, problem.rows.totals.n
    if sites.size < FEWEST_ROWS // 2 or n < FEWEST_ROWS:
        return Flags(np.empty(0, np.int64))
    floor = ROUNDING * (typical_size(rows.y - np.median(rows.y)) or problem.spread)
    if sites.size > DENSE_SITES or rows.size < problem.rows.totals.size:
        weighted = problem.loss.weights_are_precisions
        residuals, scores = _errors(problem, found, rows)
        floor *= float(np.sqrt(rows.weights.mean())) if weighted else 1.0
        reach = max(abs(np.median(scores)) + _reach(scores - np.median(scores), n, n), floor)
        if (neighbours := _neighbours(_survey(rows, residuals, scores / reach))) is None:
            return Flags(np.empty(0, np.int64), reach, weighted)
        beyond = problem.inputs.points(problem.rows.gather(partial(_beyond, problem, found, reach)))
        residuals, scores = _errors(problem, found, beyond)
        return Flags(_unexcused(neighbours, _survey(beyond, residuals, scores / reach), n))
    trusted = ~isolated_readings(sites, robust=True)
    deleted = Deleted.cleaned(sites, problem.kernel, ridge, problem.intercept, True, trusted)
    residuals = deleted.of_rows
    scores = residuals / np.sqrt(deleted.variances[sites.of_row] + ridge / rows.weights)
    # Near-copies share their noise, so there are only as many independent scores as sites.
    shared = np.var(residuals - deleted.residuals[sites.of_row]) < np.var(residuals) / 4
    if ridge < NOISELESS * np.median(sites.weights):
        floor *= NOISELESS_ROUNDING / ROUNDING
    reach = _reach(scores, n, sites.size if shared else n)
    if not (far := (np.abs(scores) > reach) & (np.abs(residuals) > floor)).any() or not reach:
        return Flags(rows.positions[far])
    # A value that was fitted without its row would give that row's residual away, so the fit's own serves.
    survey = _survey(rows, found.residuals(problem.kernel, rows), scores / reach)
    return Flags(_unexcused(_neighbours(survey), survey.take(far), n))


def _errors(problem: KernelProblem, found: KernelEstimate, rows: Sample) -> tuple[Floats, Floats]:
    """The fit's residuals, as they are and on one scale."""
    residuals = found.residuals(problem.kernel, rows)
    return residuals, residuals * np.sqrt(rows.weights) if problem.loss.weights_are_precisions else residuals


def _beyond(problem: KernelProblem, found: KernelEstimate, reach: float, block: Block) -> Ints:
    """In slabs, as a block of sparse columns may not fit in memory once it is dense."""
    slabs = np.array_split(np.arange(block.size), 1 + block.size * block.full_width // SLAB_CELLS)
    scores = [_errors(problem, found, problem.inputs.points(block.take(one)))[1] for one in slabs]
    return np.flatnonzero(np.abs(np.concatenate(scores)) > reach)


def _survey(rows: Sample, residuals: Floats, scores: Floats) -> Survey:
    axes = np.column_stack([rows.matrix.dense[:INPUTS].T, rows.y - residuals])
    return Survey.of(axes, scores, np.ones(rows.size), rows.positions)


def _neighbours(survey: Survey) -> Predictive | None:
    """From scores in units of the limit. The sites are in a random order, so the first are a sample."""
    survey = survey.take(np.arange(min(survey.size, PATTERN_ROWS)))
    return searched(survey, np.abs(survey.residuals) <= 1)


def _unexcused(neighbours: Predictive | None, far: Survey, n: float) -> Ints:
    if neighbours is None:
        return far.positions
    return far.positions[neighbours.flags(far, n) | ~neighbours.remoteness.reaches(far.axes)]


def _reach(scores: Floats, n: float, independent: float) -> float:
    """The limit on a score, from the spread of those that are not suspect."""
    near = scores[np.abs(scores) <= SUSPECT * (typical_size(scores) or inf)]
    return float(limit(n, max(independent / 2, 1)) * np.sqrt(np.square(near).mean()))
