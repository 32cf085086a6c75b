"""Which rows of a kernel fit are outliers: those whose residual passes a Bonferroni limit."""

from dataclasses import dataclass
from math import inf

import numpy as np
from scipy.special import stdtrit

from phifit.arrays import Floats, Ints, Mask
from phifit.inference.kernel.kriging import DENSE_SITES, Deleted, isolated_readings, typical_size
from phifit.inference.kernel.sites import Sites
from phifit.solvers.kernel.problem import KernelEstimate, KernelProblem

#: The chance that any row of a clean data set is flagged.
FALSE_ALARMS = 0.05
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
    weights = rows.weights if problem.loss.weights_are_precisions else np.ones(rows.size)
    floor = ROUNDING * (typical_size(rows.y - np.median(rows.y)) or problem.spread)
    if sites.size > DENSE_SITES or rows.size < problem.rows.totals.size:
        scores = np.sqrt(weights) * found.residuals(problem.kernel, rows)
        reach = abs(np.median(scores)) + _reach(scores - np.median(scores), n, n)
        return Flags(
            np.empty(0, np.int64),
            max(reach, floor * float(np.sqrt(weights.mean()))),
            problem.loss.weights_are_precisions,
        )
    trusted = ~isolated_readings(sites, robust=True)
    deleted = Deleted.cleaned(sites, problem.kernel, ridge, problem.intercept, True, trusted)
    residuals = deleted.of_rows
    scores = residuals / np.sqrt(deleted.variances[sites.of_row] + ridge / rows.weights)
    # Near-copies share their noise, so there are only as many independent scores as sites.
    shared = np.var(residuals - deleted.residuals[sites.of_row]) < np.var(residuals) / 4
    if ridge < NOISELESS * np.median(sites.weights):
        floor *= NOISELESS_ROUNDING / ROUNDING
    return Flags(
        rows.positions[
            (np.abs(scores) > _reach(scores, n, sites.size if shared else n)) & (np.abs(residuals) > floor)
        ]
    )


def _reach(scores: Floats, n: float, independent: float) -> float:
    """The limit on a score, from the spread of those that are not suspect."""
    near = scores[np.abs(scores) <= SUSPECT * (typical_size(scores) or inf)]
    return float(-stdtrit(max(independent / 2, 1), FALSE_ALARMS / (2 * n)) * np.sqrt(np.square(near).mean()))
