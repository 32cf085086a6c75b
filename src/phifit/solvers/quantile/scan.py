"""The sweep that quantile regression is made of: the loss and score of a fit, and a sample around it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.quantile_scan import WORK_COLUMNS, Perturbation, Rates, scan_block
from phifit.compiled.tiles import TILE, scratch
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.sample import NO_SPARSE, Sample
from phifit.solvers.quantile.reduced import ReducedProblem

_UNWEIGHTED = np.empty(0)
#: Requests as the kernel takes them.
_Packed = tuple[Floats, Ints, Floats, Ints, Perturbation]


class ScanRequest(NamedTuple):
    """A fit, its last `move`, a `sketch` of the leverages, and how to sample. `key` seeds the draws."""

    tau: float
    coef: Floats
    offset: Floats
    move: Floats
    sketch: Floats
    perturbation: Perturbation
    rates: Rates
    key: int
    #: The most rows in the sample. Beyond that, all probabilities are lowered alike.
    limit: int


class ScanResult(NamedTuple):
    """The next reduced problem, and its rows' true `residuals`.

    `loss` and `gap`, which is loss − Σ w·dual·residual, are over every row. A row's dual is τ or τ − 1, by
    the sign of its perturbed residual.
    """

    reduced: ReducedProblem
    residuals: Floats
    loss: float
    gap: float


class _Part(NamedTuple):
    """The kernel's sums, and pieces of the sample. Thinning has left `share` of each probability.

    `about` has lines for the true residuals, the perturbed ones, the probabilities and the draws.
    """

    sums: Floats
    rows: list[Sample]
    about: list[Floats]
    share: float
    size: int


def scan(rows: Rows, requests: Sequence[ScanRequest]) -> list[ScanResult]:
    """Answer every request in one sweep. All have the same perturbation."""
    limits = [one.limit for one in requests]
    parts = rows.sweep(partial(_visit, _packed(requests), limits), partial(_merge, limits))
    return [_result(request, parts.pop(0)) for request in requests]


def _result(request: ScanRequest, part: _Part) -> ScanResult:
    part = _thinned(part, part.share)
    (rows,), ((residuals, perturbed, probabilities, _),) = part.rows, part.about
    probabilities = np.minimum(probabilities * part.share, 1.0)
    weights, tau = rows.total_weight / probabilities, request.tau
    linear = part.sums[:-3] - rows.matrix.transposed(weights * (tau - (perturbed < 0)))
    fit = request.perturbation, request.coef, request.offset, perturbed
    reduced = ReducedProblem(rows, probabilities, weights, linear, tau, *fit)
    return ScanResult(reduced, residuals, *part.sums[-2:].tolist())


def _packed(requests: Sequence[ScanRequest]) -> _Packed:
    firsts = np.cumsum([0, *(3 + len(one.sketch) for one in requests)])
    directions = np.zeros((firsts[-1], requests[0].coef.size + 1))
    directions[:, :-1] = [row for one in requests for row in (-one.coef, -one.offset, one.move, *one.sketch)]
    directions[firsts[:-1], -1] = 1.0
    settings = np.array([(one.tau, *one.rates) for one in requests], float)
    return directions, firsts, settings, np.array([one.key for one in requests]), requests[0].perturbation


def _visit(packed: _Packed, limits: list[int], block: Block) -> list[_Part]:
    dense, sparse = (block.panels, block.centre, block.dense_at), block.sparse or NO_SPARSE
    rows = _UNWEIGHTED if block.total_weight is None else block.total_weight, block.positions()
    room, count = (scratch(block.dense_at.size + 3), scratch(WORK_COLUMNS)), len(limits)
    shape = count, min(block.size, 2 * block.size // count) + 2 * TILE
    index, found, parts, start = np.empty(shape, np.int64), np.empty((*shape, 4)), list[_Part](), 0
    while start < block.size or not parts:
        sums, sizes = np.zeros((count, block.full_width + 2)), np.zeros(count, np.int64)
        start = scan_block(dense, sparse, (*rows, start), packed, room, (sums, index, found, sizes))
        more = [
            _Part(sums[k], [block.take(index[k, :size], sparse=True)], [found[k, :size].T.copy()], 1.0, size)
            for k, size in enumerate(sizes.tolist())
        ]
        parts = _merge(limits, parts, more) if parts else list(map(_limited, more, limits))
    return parts


def _merge(limits: list[int], lefts: list[_Part], rights: list[_Part]) -> list[_Part]:
    return [
        _limited(
            _Part(
                a.sums + b.sums, a.rows + b.rows, a.about + b.about, min(a.share, b.share), a.size + b.size
            ),
            limit,
        )
        for limit, a, b in zip(limits, lefts, rights, strict=True)
    ]


def _limited(part: _Part, limit: int) -> _Part:
    """Past the limit, thinned to half of it."""
    if part.size <= limit:
        return part
    *_, probabilities, draws = np.hstack(part.about)
    share = max(float(np.partition(draws / probabilities, limit // 2)[limit // 2]), np.finfo(float).tiny)
    return _thinned(part, min(part.share, share))


def _thinned(part: _Part, share: float) -> _Part:
    """In one piece, the rows that `share` of each probability would have drawn."""
    rows, about = Sample.joined(part.rows), np.hstack(part.about)
    if share < 1:
        index = np.flatnonzero(about[3] <= share * about[2])
        rows, about = rows.take(index), about[:, index]
    return _Part(part.sums, [rows], [about], share, rows.size)
