"""The sweep that quantile regression is made of: the loss and gradient of a fit, and a sample around it.

A row's chance of being kept rises as its residual falls, measured against how far the fit can still
move there, so that all rows nearest the fit are kept.
"""

from collections.abc import Sequence
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import uniform_at
from phifit.compiled.jit import (
    add_product,
    add_unordered,
    address_of,
    floats_at,
    fma,
    helper,
    kernel,
    prefetch,
)
from phifit.compiled.tiles import PITCH, TILE, load_tile, scratch, tile_in
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.quantile.reduced import Jitter
from phifit.solvers.quantile.working_set import WorkingSet, sparse_part

#: The most random directions whose squares estimate a row's leverage. They go three at a time.
SKETCH = 6
_GAP = PITCH // 8
#: Columns of scratch: the products with coef, offset, move and the sketch; then what is made of them.
_TRUE, _JITTERED, _MOVE, _LEVERAGE, _Y, _MASS, _DRAW, _NUDGE, _CHANCE, _PULL = (
    _GAP * k for k in (0, 1, 2, 3, *range(3 + SKETCH, 9 + SKETCH))
)
_NO_MASS = np.empty(0)


class Rates(NamedTuple):
    """A row's chance is (above or below)·share + (near·spread + along·|move|)·heft / |residual|.

    Its spread is √(leverage + `floor`), its share is mass·(leverage + `even`), and its heft is
    mass·spread / `usual`, but at least one.
    """

    above: float
    below: float
    near: float
    along: float
    even: float
    usual: float
    floor: float


class ScanRequest(NamedTuple):
    """What to ask of a sweep. The fit is `coef` for the true y, and `coef` + `offset` for the jittered."""

    tau: float
    coef: Floats
    offset: Floats
    move: Floats
    sketch: Floats
    jitter: Jitter
    rates: Rates
    key: int
    #: The most rows that may be kept. Beyond that, all chances are lowered alike.
    limit: int


class ScanResult(NamedTuple):
    """What the sweep found. Each row's dual is τ or τ − 1, by the sign of its jittered residual.

    `pull` is Σ mass·dual·φ, `loss` is the true check loss, and `gap` is loss − Σ mass·dual·residual, all
    over every row. `residuals` (true), `jittered` and `chances` are those of the `kept` rows.
    """

    pull: Floats
    loss: float
    gap: float
    kept: WorkingSet
    residuals: Floats
    jittered: Floats
    chances: Floats


class _Part(NamedTuple):
    """Kept rows with their two residuals, chance and draw. Thinning has left `share` of each chance."""

    sums: Floats
    pieces: list[tuple[WorkingSet, Floats]]
    size: int
    share: float


def survey(rows: Rows, probes: Sequence[ScanRequest]) -> list[ScanResult]:
    """Answer every probe in one sweep."""
    parts = rows.sweep(partial(_visit, probes), partial(_merge, [probe.limit for probe in probes]))
    return [_finished(parts.pop(0)) for _ in probes]


def _finished(part: _Part) -> ScanResult:
    kept, (residuals, jittered, chances, _) = _joined(part)
    loss, gap = part.sums[-2:].tolist()
    return ScanResult(
        part.sums[:-3], loss, gap, kept, residuals, jittered, np.minimum(chances * part.share, 1.0)
    )


def _joined(part: _Part) -> tuple[WorkingSet, Floats]:
    kept = WorkingSet.joined([kept for kept, _ in part.pieces])
    found = np.concatenate([found for _, found in part.pieces], axis=1)
    if part.share == 1:
        return kept, found
    index = np.flatnonzero(found[3] <= part.share * found[2])
    return kept.take(index), found[:, index]


def _merge(limits: list[int], lefts: list[_Part], rights: list[_Part]) -> list[_Part]:
    merged = []
    for limit, left, right in zip(limits, lefts, rights, strict=True):
        share = min(left.share, right.share)
        part = _Part(left.sums + right.sums, left.pieces + right.pieces, left.size + right.size, share)
        if part.size > limit:
            found = np.concatenate([found for _, found in part.pieces], axis=1)
            part = part._replace(share=min(share, _share_that_keeps(found, limit // 2)))
            kept, found = _joined(part)
            part = part._replace(pieces=[(kept, found)], size=kept.y.size)
        merged.append(part)
    return merged


def _share_that_keeps(found: Floats, count: int) -> float:
    return max(float(np.partition(found[3] / found[2], count)[count]), np.finfo(float).tiny)


def _visit(probes: Sequence[ScanRequest], block: Block) -> list[_Part]:
    positions, total_weight = (
        block.positions(),
        _NO_MASS if block.total_weight is None else block.total_weight,
    )
    index, found = np.empty(block.size, np.int64), np.empty((block.size, 4))
    room, work = scratch(block.dense_at.size + 3), scratch(_PULL // _GAP + 1)
    parts = []
    for probe in probes:
        directions, sums = np.zeros((3 + len(probe.sketch), block.full_width)), np.zeros(block.full_width + 2)
        directions[:3, :-1], directions[3:, :-1] = (-probe.coef, -probe.offset, probe.move), probe.sketch
        directions[0, -1] = 1.0
        numbers = np.array([probe.tau, *probe.jitter[:2], *probe.rates])
        count = _scan(
            block.panels, block.centre, block.dense_at, *sparse_part(block), total_weight, positions,
            directions,
            numbers, probe.key, probe.jitter.key, room, work, sums, index, found,
        )  # fmt: skip
        chosen, about, share = index[:count], found[:count].T.copy(), 1.0
        if count > probe.limit:
            share = _share_that_keeps(about, probe.limit // 2)
            stay = about[3] <= share * about[2]
            chosen, about = chosen[stay], about[:, stay]
        parts.append(_Part(sums, [(WorkingSet.of(block, chosen), about)], chosen.size, share))
    return parts


@kernel
def _scan(
    panels: Ints,
    centre: Floats,
    at: Ints,
    starts: Ints,
    indices: Ints,
    values: Floats,
    total_weight: Floats,
    positions: Ints,
    directions: Floats,
    numbers: Floats,
    key: int,
    jitter_key: int,
    room: Floats,
    work: Floats,
    sums: Floats,
    index: Ints,
    found: Floats,
) -> int:
    """Add the pull, the loss and the gap to `sums`; list the rows to keep, and give their number."""
    tile, products, kept = tile_in(room), tile_in(work), 0
    w, y = floats_at(products), floats_at(tile + (at.size - 1) * PITCH)
    for i in range(3 * _GAP):
        y[_GAP + i] = w[_LEVERAGE + i] = w[_LEVERAGE + 3 * _GAP + i] = 0.0
    for start in range(0, index.size, TILE):
        count = min(TILE, index.size - start)
        load_tile(panels, centre, start, count, tile)
        _project(tile, at, directions, count, products, panels, start + TILE)
        for i in range(count if values.size else 0):
            for k in range(starts[start + i], starts[start + i + 1]):
                for d in range(directions.shape[0]):
                    w[d * _GAP + i] += values[k] * directions[d, indices[k]]
        masses, places = floats_at(address_of(total_weight) + 8 * start), positions[start : start + count]
        for i in range(count):
            w[_Y + i], w[_MASS + i] = y[i], masses[i] if total_weight.size else 1.0
        for i in range(count):
            w[_DRAW + i], w[_NUDGE + i] = uniform_at(places[i], key), uniform_at(places[i], jitter_key) - 0.5
        loss, gap = _weigh(products, count, numbers)
        sums[sums.size - 2] += loss
        sums[sums.size - 1] += gap
        for j in range(at.size - 1):
            column, total = floats_at(tile + j * PITCH), 0.0
            for i in range(count):
                total = add_product(total, column[i], w[_PULL + i])
            sums[at[j]] += total
        for i in range(count if values.size else 0):
            for k in range(starts[start + i], starts[start + i + 1]):
                sums[indices[k]] += values[k] * w[_PULL + i]
        for i in range(count):
            if w[_DRAW + i] <= w[_CHANCE + i]:
                index[kept], found[kept, 0], found[kept, 1] = start + i, w[_TRUE + i], w[_JITTERED + i]
                found[kept, 2], found[kept, 3] = w[_CHANCE + i], w[_DRAW + i]
                kept += 1
    return kept


@helper
def _project(
    tile: int, at: Ints, directions: Floats, count: int, products: int, panels: Ints, ahead: int
) -> None:
    """The tile times each direction, three by four at a time. Three columns of zeros follow the tile.

    Meanwhile the tile at row `ahead` is fetched, a part at a time, so that memory and arithmetic overlap.
    """
    across = (at.size + 3) >> 2
    parts = directions.shape[0] // 3 * across
    for d in range(0, directions.shape[0], 3):
        out = floats_at(products + d * PITCH)
        for i in range(3 * _GAP):
            out[i] = 0.0
        for j in range(0, at.size, 4):
            _fetch(panels, ahead, d // 3 * across + (j >> 2), parts)
            x = floats_at(tile + j * PITCH)
            a, b, c = (
                _four(directions, d, at, j),
                _four(directions, d + 1, at, j),
                _four(directions, d + 2, at, j),
            )
            for i in range(count):
                x0, x1, x2, x3 = x[i], x[i + _GAP], x[i + 2 * _GAP], x[i + 3 * _GAP]
                out[i] = _add_dot(out[i], a, x0, x1, x2, x3)
                out[i + _GAP] = _add_dot(out[i + _GAP], b, x0, x1, x2, x3)
                out[i + 2 * _GAP] = _add_dot(out[i + 2 * _GAP], c, x0, x1, x2, x3)


@helper
def _fetch(panels: Ints, start: int, part: int, parts: int) -> None:
    """Ask for one of `parts` stretches of a tile's rows. An address past the data does no harm."""
    first, rows = start + part * TILE // parts, TILE // parts + 1
    for k in range(panels.shape[0]):
        step, across, columns = panels[k, 1], panels[k, 2], panels[k, 3]
        for j in range(columns if step == 1 else 1 if 0 < step <= 2 * columns else 0):
            for offset in range(0, 8 * rows * step, 64):
                prefetch(panels[k, 0] + 8 * (first * step + j * across) + offset)


@helper
def _four(directions: Floats, d: int, at: Ints, j: int) -> tuple[float, float, float, float]:
    last = at.size - 1
    second, third, fourth = at[min(j + 1, last)], at[min(j + 2, last)], at[min(j + 3, last)]
    return directions[d, at[j]], directions[d, second], directions[d, third], directions[d, fourth]


@helper
def _add_dot(total: float, c: tuple[float, ...], x0: float, x1: float, x2: float, x3: float) -> float:
    return fma(c[3], x3, fma(c[2], x2, fma(c[1], x1, fma(c[0], x0, total))))


@helper
def _weigh(products: int, count: int, numbers: Floats) -> tuple[float, float]:
    """Work out each row's jittered residual, pull and chance. Gives the sums of the loss and the gap."""
    tau, size, scale, above, below = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    near, along, even, per_usual = numbers[5], numbers[6], numbers[7], 1 / numbers[8]
    w, floor, loss, gap = floats_at(products), numbers[9], 0.0, 0.0
    for i in range(count):
        true, total_weight, leverage = w[_TRUE + i], w[_MASS + i], 0.0
        for d in range(SKETCH):
            leverage += w[_LEVERAGE + d * _GAP + i] * w[_LEVERAGE + d * _GAP + i]
        jittered = true + (w[_NUDGE + i] * size * (scale + abs(w[_Y + i])) + w[_JITTERED + i])
        dual = tau - 1 if jittered < 0 else tau
        loss = add_product(loss, total_weight * true, tau - 1 if true < 0 else tau)
        gap = add_unordered(gap, total_weight * abs(true) if (true < 0) != (jittered < 0) else 0.0)
        spread = sqrt(leverage + floor)
        heft = total_weight * spread * per_usual if total_weight * spread * per_usual > 1 else 1.0
        reach = (near * spread + along * abs(w[_MOVE + i])) * heft
        share = (below if jittered < 0 else above) * total_weight * (leverage + even)
        w[_CHANCE + i] = share + reach / (abs(jittered) + 1e-300)
        w[_JITTERED + i], w[_PULL + i] = jittered, total_weight * dual
    return loss, gap
