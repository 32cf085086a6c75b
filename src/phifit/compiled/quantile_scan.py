"""One pass over a block for quantile regression: the score, the loss, and a Poisson sample of the rows."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import uniform, uniform_at
from phifit.compiled.jit import (
    add_product,
    add_unordered,
    address_of,
    floats_at,
    helper,
    ints_at,
    kernel,
    prefetch,
)
from phifit.compiled.tiles import PITCH, TILE, add_dot, load_tile, tile_in

#: The most random directions whose squares estimate a row's leverage. They go three at a time.
SKETCH = 6
#: Columns of `work`: the products with the directions, then what is made of them.
WORK_COLUMNS, _GAP = 9 + SKETCH, PITCH // 8
_TRUE, _PERTURBED, _MOVE, _LEVERAGE, _Y, _WEIGHT, _DRAW, _NOISE, _PROBABILITY, _SCORE = (
    _GAP * k for k in (0, 1, 2, 3, *range(3 + SKETCH, WORK_COLUMNS))
)


class Perturbation(NamedTuple):
    """Breaks ties: a row's y is moved by up to ± `size`·(`scale` + |y|) / 2, as its position decides."""

    size: float
    scale: float
    key: int

    def widths(self, y: Floats) -> Floats:
        return self.size * (self.scale + np.abs(y))

    def of(self, y: Floats, positions: Ints) -> Floats:
        return (uniform(positions, self.key) - 0.5) * self.widths(y)


class Rates(NamedTuple):
    """The inclusion probability of a row with weight w, leverage h and residual r is, up to one,

        (`above` or `below`, by the sign of r) · w·(h + `mean_leverage`)
        + (`near`·s + `along`·|the last change of its fit|) · max(1, w·s / `mean_influence`) / |r|,

    where s = √(h + `floor`) goes with the standard error of its fit. The first term samples all rows; the
    second takes those whose residuals may yet change sign, and more widely where a row has much influence.
    If `steep`, the part that `near` gives is squared where it is below one.
    """

    above: float
    below: float
    near: float
    along: float
    mean_leverage: float
    mean_influence: float
    floor: float
    steep: bool = False


@kernel
def scan_block(
    dense: tuple[Ints, Floats, Ints],
    sparse: tuple[Ints, Ints, Floats],
    rows: tuple[Floats, Ints, int],
    requests: tuple[Floats, Ints, Floats, Ints, Perturbation],
    scratch: tuple[Floats, Floats],
    out: tuple[Floats, Ints, Floats, Ints],
) -> int:
    """For each request, add the score, the loss and the gap to `sums`, and list and count the sampled rows.

    It goes from the row `start` until a list may overflow, and gives the row that it stopped at. All requests
    share the loading of a tile and its random numbers, which is half the work of one.

    Request k has the `directions` from `firsts[k]`. Times [φ | y] they give the residual, the offset's effect
    on it, the last move and the sketch. Its `settings` are τ and its `Rates`. Each sampled row is listed with
    its true and perturbed residuals, its probability and its draw.
    """
    (panels, centre, at), (starts, indices, values), (weights, positions, start) = dense, sparse, rows
    (directions, firsts, settings, keys, perturbation), (sums, index, found, sampled) = requests, out
    tile, products, fullest, filled = tile_in(scratch[0]), tile_in(scratch[1]), 0, 3 + SKETCH
    w, y = floats_at(products), floats_at(tile + (at.size - 1) * PITCH)
    noise_key, width = perturbation.key, directions.shape[1]
    for i in range(3 * _GAP):
        y[_GAP + i] = 0.0
    while start < positions.size and fullest + TILE <= index.shape[1]:
        count = min(TILE, positions.size - start)
        load_tile(panels, centre, start, count, tile)
        given, places = floats_at(address_of(weights) + 8 * start), ints_at(address_of(positions) + 8 * start)
        for i in range(count):
            w[_Y + i], w[_WEIGHT + i] = y[i], given[i] if weights.size else 1.0
        for i in range(count):
            w[_NOISE + i] = uniform_at(places[i], noise_key) - 0.5
        for r in range(keys.size):
            key, first, used = keys[r], firsts[r], firsts[r + 1] - firsts[r]
            _project(tile, at, directions, first, used, count, products, panels, 0 if r else start + TILE)
            stale = floats_at(products + used * PITCH)
            for i in range((filled - used) * _GAP):
                stale[i] = 0.0
            filled = used
            for i in range(count if values.size else 0):
                for k in range(starts[start + i], starts[start + i + 1]):
                    for d in range(used):
                        w[d * _GAP + i] += values[k] * directions[first + d, indices[k]]
            for i in range(count if r == 0 or key != keys[r - 1] else 0):
                w[_DRAW + i] = uniform_at(places[i], key)
            loss, gap = _score(
                products, count, perturbation, address_of(settings) + 8 * r * settings.shape[1]
            )
            sums[r, width] += loss
            sums[r, width + 1] += gap
            _add_scores(tile, at, count, products, address_of(sums) + 8 * r * sums.shape[1])
            for i in range(count if values.size else 0):
                for k in range(starts[start + i], starts[start + i + 1]):
                    sums[r, indices[k]] += values[k] * w[_SCORE + i]
            n = sampled[r]
            for i in range(count):
                if w[_DRAW + i] <= w[_PROBABILITY + i]:
                    index[r, n] = start + i
                    found[r, n, 0], found[r, n, 1] = w[_TRUE + i], w[_PERTURBED + i]
                    found[r, n, 2], found[r, n, 3] = w[_PROBABILITY + i], w[_DRAW + i]
                    n += 1
            sampled[r], fullest = n, n if n > fullest else fullest
        start += count
    return start


@helper
def _project(
    tile: int,
    at: Ints,
    directions: Floats,
    first: int,
    used: int,
    count: int,
    products: int,
    panels: Ints,
    ahead: int,
) -> None:
    """The tile times `used` directions, three by four at a time. Three columns of zeros follow the tile.

    Meanwhile any tile at row `ahead` is fetched, a part at a time, so that memory and arithmetic overlap.
    """
    across = (at.size + 3) >> 2
    for d in range(0, used, 3):
        out = floats_at(products + d * PITCH)
        for i in range(3 * _GAP):
            out[i] = 0.0
        for j in range(0, at.size, 4):
            if ahead:
                _fetch(panels, ahead, d // 3 * across + (j >> 2), used // 3 * across)
            x = floats_at(tile + j * PITCH)
            a, b = _four(directions, first + d, at, j), _four(directions, first + d + 1, at, j)
            c = _four(directions, first + d + 2, at, j)
            for i in range(count):
                x0, x1, x2, x3 = x[i], x[i + _GAP], x[i + 2 * _GAP], x[i + 3 * _GAP]
                out[i] = add_dot(out[i], a, x0, x1, x2, x3)
                out[i + _GAP] = add_dot(out[i + _GAP], b, x0, x1, x2, x3)
                out[i + 2 * _GAP] = add_dot(out[i + 2 * _GAP], c, x0, x1, x2, x3)


@helper
def _add_scores(tile: int, at: Ints, count: int, work: int, address: int) -> None:
    """Add Σ score·φ to the vector at `address`, four columns at a time. The one of y gets a sum too."""
    w, sums, last = floats_at(work), floats_at(address), at.size - 1
    for j in range(0, last, 4):
        x, a, b, c, d = floats_at(tile + j * PITCH), 0.0, 0.0, 0.0, 0.0
        for i in range(count):
            score = w[_SCORE + i]
            a, b = add_product(a, x[i], score), add_product(b, x[i + _GAP], score)
            c, d = add_product(c, x[i + 2 * _GAP], score), add_product(d, x[i + 3 * _GAP], score)
        sums[at[j]] += a
        sums[at[min(j + 1, last)]] += b
        sums[at[min(j + 2, last)]] += c
        sums[at[min(j + 3, last)]] += d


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
def _score(work: int, count: int, perturbation: Perturbation, settings: int) -> tuple[float, float]:
    """Work out each row's perturbed residual, score and probability. Gives the loss and the gap."""
    (size, scale, _), s = perturbation, floats_at(settings)
    tau, above, below, near, along = s[0], s[1], s[2], s[3], s[4]
    mean_leverage, mean_influence, floor, flat = s[5], s[6], s[7], 1 - s[8]
    w, per_influence, loss, gap = floats_at(work), 1 / mean_influence, 0.0, 0.0
    for i in range(count):
        true, weight, leverage = w[_TRUE + i], w[_WEIGHT + i], 0.0
        for d in range(SKETCH):
            leverage += w[_LEVERAGE + d * _GAP + i] * w[_LEVERAGE + d * _GAP + i]
        perturbed = true + (w[_NOISE + i] * size * (scale + abs(w[_Y + i])) + w[_PERTURBED + i])
        dual = tau - 1 if perturbed < 0 else tau
        loss = add_product(loss, weight * true, tau - 1 if true < 0 else tau)
        gap = add_unordered(gap, weight * abs(true) if (true < 0) != (perturbed < 0) else 0.0)
        error = sqrt(leverage + floor)
        influence = weight * error * per_influence
        widening, closeness = influence if influence > 1 else 1.0, 1 / (abs(perturbed) + 1e-300)
        band = near * error * widening * closeness
        band *= band if band + flat < 1 else 1.0
        anywhere = (below if perturbed < 0 else above) * weight * (leverage + mean_leverage)
        w[_PROBABILITY + i] = anywhere + band + along * abs(w[_MOVE + i]) * widening * closeness
        w[_PERTURBED + i], w[_SCORE + i] = perturbed, weight * dual
    return loss, gap
