"""A start for Huber regression on many rows, which one sweep then usually finds to be the optimum.

The fit to a sample leaves in doubt only the rows near a corner of ρ. While the others stay on their sides,
they enter the objective through a few sums, and a few made-up rows with the same sums can stand for them.
Portnoy and Koenker (1997) do that for quantiles. For the MAD scale, the median of |u| is one more corner.
Nothing here is trusted: Newton's sweeps on all rows go on from the result.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from math import ceil, sqrt
from operator import sub

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.rho import HUBER, Rho
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening
from phifit.rows.block import Block
from phifit.rows.residuals import NORMAL_MAD
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.rows.typical import scattered
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.m_estimation.huber_model import Point
from phifit.solvers.m_estimation.huber_newton import Iterate, Newton
from phifit.solvers.m_estimation.sums import Sums, block_sums, measure

#: The values of [Φ | y] from which this saves time; and the most that the sample, or the rows in doubt, hold.
LEAST_CELLS, HELD_CELLS = 1 << 22, 1 << 22
#: The sample is at most this share of the rows, and of no use with fewer rows than this for each column.
MOST_SHARE, ROWS_PER_COLUMN = 0.05, 500
#: A sample whose Gram matrix is off by this share in some direction misses a rare level, or far-out rows.
UNLIKE = 0.3
#: Standard errors of the first fit within which a row is in doubt.
REACH = 5.0
#: Solves a small problem, from a start if there is one. None says that it has no scale.
Optimum = Callable[[Newton, Point | None], Iterate | None]


def factor_and_sample(rows: Rows) -> tuple[GramFactorisation, Sample | None]:
    """Where the number of rows is known beforehand, one sweep gives both."""
    factor = None if rows.source.size else factorise(rows)
    size, side = rows.source.size or rows.totals.size, rows.width + 1
    # This many make the rows in doubt about as many as the sample's own.
    wanted = min(sqrt(side) * size ** (2 / 3), MOST_SHARE * size, HELD_CELLS / side)
    if size * side < LEAST_CELLS or wanted < ROWS_PER_COLUMN * side:
        return factor or factorise(rows), None
    rows.known_gram, parts = rows.sweep(partial(_gram_and_some, wanted / size))
    factor, rows.known_gram = factor or factorise(rows), None
    return factor, Sample.joined(parts)


def _gram_and_some(share: float, block: Block) -> tuple[Floats, list[Sample]]:
    return block.weighted_gram(), [block.take(scattered(block.size, ceil(share * block.size)))]


def condensed_start(
    newton: Newton, factor: GramFactorisation, sample: Sample, optimum: Optimum
) -> Point | None:
    """The optimum of the rows in doubt and of those that stand for the others, if it can be had."""
    rows, k, whitening = newton.rows, newton.k, newton.subproblem.whitening
    if whitening.rows_first or not (pilot := _pilot(newton, factor, sample, optimum)):
        return None
    (point, error), corners = pilot, [NORMAL_MAD, k] if newton.rule == "mad" and k > NORMAL_MAD else [k]
    held = min(HELD_CELLS / ((rows.width + 1) * rows.totals.size), 0.5)
    reach = min(
        REACH * error, np.quantile(_gaps(corners, _residuals(sample, point.coef) / point.scale), held)
    )
    totals, parts = rows.sweep(partial(_sums_and_doubtful, corners, whitening, point, reach))
    doubtful = Sample.joined(parts)
    own = Rows.of(doubtful)
    sure = [
        _less(total, measure(own, Rho(HUBER, corner), whitening, *point, 0.0))
        for corner, total in zip(corners, totals, strict=True)
    ]
    inside = [sure[0], *(_less(outer, inner) for inner, outer in pairwise(sure))]
    tables = [*map(_inside_rows, inside), _outside_row(k, sure[-1])]
    made_up = [_as_sample(whitening, point, *table) for table in tables if table]
    last = optimum(replace(newton, rows=Rows.of(Sample.joined([doubtful, *made_up]))), point)
    return last and last.point


def _pilot(
    newton: Newton, factor: GramFactorisation, sample: Sample, optimum: Optimum
) -> tuple[Point, float] | None:
    """A first fit, and the standard error of its fitted values in scales.

    It is the sample's optimum; or least squares on all rows, which is nearer if the errors look normal.
    """
    n, size = newton.rows.totals.n, sample.size
    if size < ROWS_PER_COLUMN:
        return None
    small = replace(newton, rows=Rows.of(sample._replace(counts=sample.counts * (n / sample.counts.sum()))))
    shares = np.linalg.eigvalsh(
        factor.whiten.T @ small.rows.sweep(Block.weighted_gram)[:-1, :-1] @ factor.whiten
    )
    if np.abs(shares - 1).max(initial=0.0) > UNLIKE:
        return None
    spread, mad = sqrt(max(factor.rss[0], 0.0) / n), np.median(np.abs(_residuals(sample, factor.coef[0])))
    state: Iterate | None
    if abs(mad / NORMAL_MAD - spread) < REACH * spread / sqrt(size):
        state, size = small.evaluate(Point(factor.coef[0], spread)), newton.rows.totals.size
    elif (state := optimum(small, None)) is None:
        return None
    return state.point, sqrt(factor.rank / size * state.sums.sum_psi2 * n) / max(state.sums.sum_dpsi, 1.0)


def _residuals(sample: Sample, coef: Floats) -> Floats:
    return np.sqrt(sample.weights) * (sample.y - sample.matrix.times(coef))


def _gaps(corners: list[float], u: Floats) -> Floats:
    """How far each u is from the nearest corner."""
    return reduce(np.minimum, (np.abs(np.abs(u) - corner) for corner in corners))


def _sums_and_doubtful(
    corners: list[float], whitening: Whitening, point: Point, reach: float, block: Block
) -> tuple[tuple[Sums, ...], list[Sample]]:
    u = np.empty(block.size)
    sums = tuple(block_sums(Rho(HUBER, corner), whitening, *point, 0.0, block, u) for corner in corners)
    return sums, [block.take(np.flatnonzero(_gaps(corners, u) < reach))]


def _less(whole: Sums, part: Sums) -> Sums:
    return Sums._make(map(sub, whole, part))


def _inside_rows(sums: Sums) -> tuple[Floats, float] | None:
    """Rows of [√w·φ | u] with the Gram matrix of those inside the corner, and the count of each.

    A reflection gives all the same u. That is the root mean square, so it lies between the same corners.
    """
    from phifit.solvers.qp.quadratic import root_of

    if not (sums.sum_dpsi > 0 and sums.sum_dpsi_u2 > 0):
        return None
    root = root_of(np.block([[sums.hessian, sums.cross[:, None]], [sums.cross, sums.sum_dpsi_u2]]))
    count, mirror = sums.sum_dpsi / len(root), root[:, -1].copy()
    mirror += np.copysign(sqrt(sums.sum_dpsi_u2 / len(root)), mirror.sum())
    return (root - np.outer(2 * mirror / (mirror @ mirror), mirror @ root)) / sqrt(count), count


def _outside_row(k: float, sums: Sums) -> tuple[Floats, float] | None:
    """The mean of ±[√w·φ | u] over the rows outside, where the loss is linear; and their count."""
    if not (count := (sums.sum_psi2 - sums.sum_dpsi_u2) / k**2) > 0:
        return None
    return np.append(sums.score - sums.cross, sums.sum_psi_u - sums.sum_dpsi_u2)[None] / (k * count), count


def _as_sample(whitening: Whitening, point: Point, table: Floats, count: float) -> Sample:
    phi, ones = whitening.working(table[:, :-1].T).T, np.ones(len(table))
    return Sample.of(phi, phi @ point.coef + point.scale * table[:, -1], ones, count * ones)
