"""MM regression (Yohai, 1987), with Tukey's bisquare.

The S-estimate has the least scale s that solves Σ ρ(√w·r/s) = (n − p)/2, which no minority of rows
can inflate. From there, and at that scale, a wider bisquare's Σρ is lowered to its nearest minimum,
which regains the efficiency (see also `replicated`). The search runs on a sample; both estimates are
finished on all rows.
"""

from functools import partial
from math import exp, sqrt

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.fast_s import scale_step
from phifit.compiled.hashing import stream
from phifit.compiled.rho import BISQUARE, BREAKDOWN_CONSTANT, S_RHO, Rho, bisquare_constant
from phifit.linalg.factorisation import GramFactorisation
from phifit.notes import Note
from phifit.objective.estimate import Estimate, SEstimate, Solution
from phifit.rows.block import Block
from phifit.rows.residuals import rows_within, scaled_residuals
from phifit.rows.rows import Rows
from phifit.solvers.extreme_weights import ON_ROOT, check_weights
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.m_estimation.bisquare import MAX_ITERATIONS, DampedNewton, Minimum
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE, SUSPICIOUS, Plane, interpolation
from phifit.solvers.m_estimation.fast_s import Subsample, distinct_rows, draw_sample
from phifit.solvers.m_estimation.levels import (
    Indicators,
    categories,
    rare_level_notes,
    refit_levels,
    split_level_notes,
)
from phifit.solvers.m_estimation.replicated import readmitted
from phifit.solvers.m_estimation.sums import (
    inverse_root,
    measure,
    on_kept_columns,
    whitening_of,
    y_resolution,
)

#: Past this many coefficients a clean random subset is not assured, so least-squares starts are added.
FEW_TERMS = 8
#: Past this many it is out of reach, and a dense sample is large, so those starts are the only ones.
MANY_TERMS = 120
WIDE_STEPS = 30
#: Rounds of moving the levels of categories.
MAX_REFITS = 5
#: Rows from which the columns' centres and spreads are taken.
_PROBE_ROWS = 400
_METHOD = "fast-S, then Newton"
#: Scales and losses within this share are equal. Fits this many scales apart are two.
_EQUAL, _APART = 1e-9, 1e-4
_TIED = Note(
    "not_unique",
    "The optimum is not unique: another fit has the same scale, as it follows other rows that agree as well "
    "as these do. Look for two groups in the data.",
)
_SEVERAL_PLANES = Note(
    "not_unique",
    "The optimum is not unique: another fit also passes exactly through enough rows for a scale of 0. "
    "Of those found, this one passes through the most.",
)


def solve_mm(
    rows: Rows,
    efficiency: float,
    seed: int,
    start: Estimate | None = None,
    *,
    factor: GramFactorisation | None = None,
    thorough: bool = True,
) -> Estimate:
    """The MM-estimate.

    `start`, an MM fit to similar rows in the same basis, replaces the search. `factor` is the rows' own,
    if known.
    """
    factor = factor or factorise(rows)
    if (estimate := interpolation(rows, factor)) is not None:
        return estimate
    check_weights(rows, ON_ROOT, factor)
    target, found = (rows.totals.n - factor.rank) / 2, categories(rows, factor)
    starts, subsample = searched_starts(rows, seed, factor, target, start, thorough)
    near = _near_factor(rows, factor, *starts[0])
    newton = DampedNewton(rows, whitening_of(near), y_resolution(rows, factor))
    outcomes = [s_estimate(newton, found, target, *one) for one in starts]
    notes = rare_level_notes(rows, factor) if found else ()
    if planes := sorted((one for one in outcomes if isinstance(one, Plane)), key=lambda plane: plane.off):
        plane = planes[0]
        alone = not plane.open and not any(
            _differ(rows, plane.coef, one.coef, plane.reach + one.reach) for one in planes
        )
        solution = Solution(_METHOD, newton.iterations, 0.0, unique=None if alone else False)
        notes = notes if alone else (_SEVERAL_PLANES, *notes)
        return plane.estimate(rows.totals.n, plane.off, solution, factor, *notes)
    minima = [one for one in outcomes if isinstance(one, Minimum)]
    rho = Rho(BISQUARE, bisquare_constant(efficiency))
    least = min(one.scale for one in minima)
    # A similar fit's last stage may have left the basin of its first.
    warm = on_kept_columns(factor, start.coef) if start is not None and start.s_estimate is not None else None
    tied = [
        (one, _m_estimate(newton, found, rho, subsample, one, warm))
        for one in minima
        if one.scale <= least * (1 + _EQUAL)
    ]
    lowest = min(final.loss for _, final in tied)
    best, final = next(pair for pair in tied if pair[1].loss <= lowest * (1 + _EQUAL))
    alone = not any(_differ(rows, final.coef, other.coef, _APART * least) for _, other in tied)
    notes += (() if alone else (_TIED,)) + split_level_notes(rows, found, final.coef, best.scale)
    solution = Solution(_METHOD, newton.iterations, max(best.gap, final.gap), unique=None if alone else False)
    first = SEstimate(best.coef, near)
    return Estimate(final.coef, final.loss, best.scale, solution, factor, notes=notes, s_estimate=first)


def _m_estimate(
    newton: DampedNewton,
    found: list[Indicators],
    rho: Rho,
    subsample: Subsample | None,
    start: Minimum,
    warm: Floats | None,
) -> Minimum:
    coef = start.coef if warm is None else warm
    if subsample is not None:
        coef = subsample.descend(coef, start.scale, rho.c) if subsample.whole else coef
        coef = readmitted(subsample, rho, coef, start.scale)
    return _minimum(newton, found, rho, (coef, start.scale), None, suspicious=False)


def _differ(rows: Rows, coef: Floats, other: Floats, distance: float) -> bool:
    """Whether two fits are further apart than `distance` on some row, beyond what a wild row magnifies."""
    return coef is not other and rows.sweep(partial(_parted, coef, other, distance)) > 0


def _parted(coef: Floats, other: Floats, distance: float, block: Block) -> int:
    first, second = (scaled_residuals(one, 1.0, block) for one in (coef, other))
    allowed = distance + _APART * np.minimum(np.abs(first), np.abs(second))
    return int(np.count_nonzero(np.abs(first - second) > allowed))


def searched_starts(
    rows: Rows,
    seed: int,
    factor: GramFactorisation,
    target: float,
    start: Estimate | None,
    thorough: bool = True,
) -> tuple[list[tuple[Floats, float]], Subsample | None]:
    """Coefficients and scales to finish on all rows, best first; and the sample that was searched."""
    if start is not None and start.s_estimate is not None and start.scale:
        return [(on_kept_columns(factor, start.s_estimate.coef), start.scale)], None
    if not 0 < factor.rank <= MANY_TERMS:
        scale = max(sqrt(max(factor.rss[0], 0.0) / rows.totals.n), LEAST_SCALE)
        fits = [
            _reweighted(rows, factor, target, coef, scale)
            for coef in _least_squares_starts(rows, factor, seed)
        ]
        return [min(fits, key=lambda fit: fit[1])], None
    sample = draw_sample(rows, factor, seed)
    whole = sample.y.size == rows.totals.size
    # Few rows are searched so thoroughly that neither the seed nor their order need have a say.
    if distinct := distinct_rows(sample) if whole else None:
        sample, seed = distinct, 0
    subsample = Subsample.of(sample, rows.basis, factor.kept, target / rows.totals.n, seed, whole=whole)
    given = []
    if factor.rank > FEW_TERMS:
        given = _least_squares_starts(rows if whole else Rows.of(sample), factor, seed)
    return subsample.search(given, few=distinct is not None, thorough=thorough), subsample


def _reweighted(
    rows: Rows, factor: GramFactorisation, target: float, coef: Floats, scale: float
) -> tuple[Floats, float]:
    """Some steps of reweighting, which show the better start at far less cost than Newton's."""
    whitening, change, reach, steps = whitening_of(factor), 0.0, 1.0, 0
    for _ in range(MAX_ITERATIONS):
        sums = measure(rows, S_RHO, whitening, coef, scale, 1.0)
        change, reach = scale_step(sums.sum_rho - target, sums.sum_psi_u, change, reach)
        if abs(change) < 0.1 and (root := inverse_root(sums.hessian, steadied=True)) is not None:
            coef, steps = coef + scale * whitening.working(root @ (sums.score @ root)), steps + 1
        scale, reach = scale * exp(change), 1.0 if abs(change) < 0.1 else reach
        if steps == WIDE_STEPS or scale < SUSPICIOUS * y_resolution(rows, factor) + LEAST_SCALE:
            break
    return coef, max(scale, LEAST_SCALE)


def _least_squares_starts(rows: Rows, factor: GramFactorisation, seed: int) -> list[Floats]:
    """Least squares on all rows, and on the half that is most central in the numeric columns and y."""
    if (central := central_rows(rows, seed, rows.width + 1)) is None:
        return [factor.coef[0]]
    return [factor.coef[0], on_kept_columns(factor, factorise(central).coef[0])]


def central_rows(rows: Rows, seed: int, width: int) -> Rows | None:
    """The half that is most central in the numeric ones of the first `width` columns of [Φ | y], if any."""
    chance = _PROBE_ROWS / rows.totals.size
    probe = np.vstack(rows.sweep(partial(_probe, width, chance, stream(seed, "robust probe"))))
    centre = np.median(probe, axis=0)
    spread = np.median(np.abs(probe - centre), axis=0)
    if not (numeric := np.flatnonzero(spread > 0)).size:
        return None
    distances = np.abs((probe - centre)[:, numeric] / spread[numeric]).max(axis=1)
    limits = spread[numeric] * np.median(distances)
    return rows.mapped(partial(_central, numeric, centre[numeric], limits))


def _probe(width: int, chance: float, key: int, block: Block) -> list[Floats]:
    return [block.unpacked()[block.dense_at < width].T[block.drawn(chance, key)]]


def _central(columns: Ints, centre: Floats, limits: Floats, block: Block) -> Block:
    return block.subset(np.flatnonzero((np.abs(block.unpacked()[columns].T - centre) <= limits).all(axis=1)))


def _near_factor(rows: Rows, factor: GramFactorisation, coef: Floats, scale: float) -> GramFactorisation:
    """Where far-out rows are all that makes Φ ill conditioned, the whitening must come from the others."""
    if not whitening_of(factor).rows_first:
        return factor
    near = factorise(rows.mapped(partial(rows_within, coef, 2 * BREAKDOWN_CONSTANT * scale)))
    return near if np.array_equal(near.kept, factor.kept) else factor


def s_estimate(
    newton: DampedNewton, found: list[Indicators], target: float, coef: Floats, scale: float
) -> Minimum | Plane:
    """A plane is sought far above rounding; and again at it, since tiny errors may hide it at first."""
    start = coef, scale
    for suspicious in True, False:
        minimum = _minimum(newton, found, S_RHO, start, target, suspicious)
        if not minimum.floored:
            break
        check_weights(newton.rows, ON_ROOT)
        plane = newton.plane(minimum)
        if plane is not None and plane.off <= target:
            return plane
        if newton.y_resolution >= minimum.scale / 2:
            # One wild y inflates `y_resolution`, and the test was made too early.
            newton.y_resolution = 0.0
            return s_estimate(newton, found, target, coef, scale)
        start = minimum.coef, minimum.scale
    return minimum


def _minimum(
    newton: DampedNewton,
    found: list[Indicators],
    rho: Rho,
    start: tuple[Floats, float],
    target: float | None,
    suspicious: bool,
) -> Minimum:
    """The nearest minimum, and then that from each better place for the levels of categories."""
    minimum = newton.minimum(rho, *start, target, suspicious=suspicious)
    for _ in range(MAX_REFITS):
        if (coef := refit_levels(newton.rows, found, rho, minimum.coef, minimum.scale)) is None:
            break
        minimum = newton.minimum(rho, coef, minimum.scale, target, suspicious=suspicious)
    return minimum
