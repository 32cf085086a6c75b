"""The meat of a sandwich for errors that are correlated in time (Newey and West, 1987).

With Bartlett's weights over L lags it is Σ W·Wᵀ / (L + 1), where W runs over the sums of L + 1 consecutive
scores, windows that overhang either end included. That costs the same at any L, and one sweep serves rows
that come in order. Others are summed by time and sorted, so rows that share a time count as one (Driscoll
and Kraay, 1998). With clusters, each is a series of its own, and independent of the others.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.errors import OptionError, quoted
from phifit.inference.errors.clusters import sums_by_time
from phifit.linalg.whitening import Whitening, scaled
from phifit.notes import Note, Option
from phifit.rows.block import Block
from phifit.rows.keys import key_bits
from phifit.rows.rows import Rows

#: The window is this multiple of √(times · 2ρ / (1 − ρ²)), the form that suits tests (Sun, Phillips and Jin,
#: 2008). At ρ = 0.7 that is the 1.3·√times of Lazarus, Lewis, Stock and Watson (2018).
WINDOW = 0.8
#: The lag-one correlation ρ is taken to lie within these, since it is noisy and misses slow components.
LEAST_CORRELATION, MOST_CORRELATION = 0.5, 0.97
#: Degrees of freedom for each window that fits in the series. Set by simulating the coverage of a trend.
DF_PER_WINDOW = 0.5


class LongRun(NamedTuple):
    """A whitened meat, and the most degrees of freedom that it supports."""

    meat: Floats
    times: int
    df: float
    note: Note


def time_of(rows: Rows) -> str | None:
    """The column that orders the rows: the one given, else the model's date input, else None."""
    if rows.weighting.time is not None:
        return rows.weighting.time
    design, ask = rows.basis.design, (" Give their order with ", Option("time"), ".")
    dates = [name for name, column in design.types.items() if column.kind == "date"]
    if len(dates) > 1:
        raise OptionError("bad_se", f"The rows could be in order of any of {quoted(dates)}.", *ask)
    if not dates and rows.weighting.counts is not None:
        raise OptionError("bad_se", "Counts say how often rows occur, but not when.", *ask)
    return None if not dates else "X" if design.stacked else dates[0]


def long_run(rows: Rows, whitening: Whitening, score: Callable[[Block], Floats]) -> LongRun:
    """With the lags that were given, or with enough for intervals that cover."""
    time, given, table = time_of(rows), rows.weighting.lags, None
    if rows.weighting.cluster is not None:
        return _within_units(rows, rows.weighting.cluster, time, whitening.whiten, score)
    run = None if time is None and given is not None else rows.sweep(partial(_run, time, score), _joined)
    if time is not None and run is not None and not run.ordered:
        table, totals = sums_by_time(rows, time, score)
        run = _Run.of(np.arange(totals.size), totals)
    times = rows.totals.size if run is None else run.size
    _check_lags(given, times)
    lags = run.lags() if given is None and run is not None else given or 0
    if table is None:
        whole = rows.costing(rows.width).sweep(partial(_stretch, whitening, score, lags), _Stretch.joined)
        meat = whitening.finish(whole.closed())
    else:
        meat = _Stretch.of((table @ whitening.whiten).T, lags).closed()
    shared = "" if times == rows.totals.size else " Rows that share a time count as one."
    units = (" For Newey-West within units, name them with ", Option("cluster"), ".")
    ending = (f".{shared}", *(units if shared and rows.basis.design.absorbed else ()))
    df = np.inf if times == rows.totals.size else times - 1
    df = df if given is not None else max(DF_PER_WINDOW * times / (lags + 1), 1.0)
    return LongRun(meat, times, df, _note(time, lags, *ending))


def _check_lags(given: int | None, times: int) -> None:
    if given is not None and given >= times:
        fact = f" reaches past the data, which has {times:,} times. Give fewer, or leave it out."
        raise OptionError("bad_option", Option("lags", given), fact)


def _note(time: str | None, lags: int, *ending: str) -> Note:
    order = "the rows" if time is None else "time" if time in ("time", "(time)", "X") else f'"{time}"'
    text = f"The errors allow for correlation over {lags:,} lag{'s' * (lags != 1)}, in order of {order}"
    return Note("hac_lags", text, *ending, lags=lags)


def _within_units(
    rows: Rows, unit: str, time: str | None, whiten: Floats, score: Callable[[Block], Floats]
) -> LongRun:
    """A lag is a step among the times of all the units, so a unit's gaps count. It holds each row's score."""
    parts = rows.sweep(partial(_timed_scores, unit, time, whiten, score, rows.source.resident))
    units, times, totals, scores = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((times, units))
    _, starts, number = np.unique(units[order], return_index=True, return_inverse=True)
    steps = (
        np.unique(times, return_inverse=True)[1][order] if time else np.arange(order.size) - starts[number]
    )
    count = int(steps.max()) + 1
    _check_lags(given := rows.weighting.lags, count)
    # Units are set so far apart in time that no lag joins two, and rows that share a time count as one.
    places, firsts = np.unique(2 * count * number + steps, return_index=True)
    scores, meat = np.add.reduceat(scores[order], firsts), np.zeros((whiten.shape[1],) * 2)
    lags = _Run.of(order, totals[order])._replace(size=count).lags() if given is None else given
    for apart in range(1, lags + 1):
        weights = np.maximum(1 - (places[apart:] - places[:-apart]) / (lags + 1), 0.0)
        meat += (scores[apart:].T * weights) @ scores[:-apart]
    return LongRun(
        scores.T @ scores + meat + meat.T, count, count - 1, _note(time, lags, ", within each cluster.")
    )


def _timed_scores(
    unit: str,
    time: str | None,
    whiten: Floats,
    score: Callable[[Block], Floats],
    resident: bool,
    block: Block,
) -> list[tuple[Ints, Floats | Ints, Floats, Floats]]:
    columns, values = block.chunk.columns, scaled(score(block), block.counts)
    times = block.positions() if time is None else columns[time].ravel()
    return [
        (key_bits(columns[unit], resident).ravel(), times, values, block.product(whiten) * values[:, None])
    ]


class _Run(NamedTuple):
    """Consecutive scores: the first and last (time, score), Σ squares and Σ neighbours' products."""

    size: int
    ordered: bool
    first: tuple[float, float]
    last: tuple[float, float]
    squares: float
    products: float

    @classmethod
    def of(cls, times: Floats | Ints, scores: Floats) -> "_Run":
        ordered, ends = bool((times[1:] > times[:-1]).all()), [(times[at], scores[at]) for at in (0, -1)]
        return cls(
            times.size, ordered, ends[0], ends[1], float(scores @ scores), float(scores[1:] @ scores[:-1])
        )

    def lags(self) -> int:
        found = self.products / self.squares if 0 < self.squares < np.inf else 0.0
        rho = min(max(found, LEAST_CORRELATION), MOST_CORRELATION)
        return min(ceil(WINDOW * sqrt(self.size * 2 * rho / (1 - rho * rho))), self.size // 2 + 1) - 1


def _run(time: str | None, score: Callable[[Block], Floats], block: Block) -> _Run | None:
    times = block.positions() if time is None else block.chunk.columns[time].ravel()
    return _Run.of(times, scaled(score(block), block.counts)) if block.size else None


def _joined(left: _Run | None, right: _Run | None) -> _Run | None:
    if left is None or right is None:
        return left or right
    ordered = left.ordered and right.ordered and left.last[0] < right.first[0]
    products = left.products + right.products + left.last[1] * right.first[1]
    return _Run(
        left.size + right.size, ordered, left.first, right.last, left.squares + right.squares, products
    )


class _Stretch(NamedTuple):
    """Consecutive scores, as columns × times: Σ W·Wᵀ over the windows within, and `lags` at each end."""

    lags: int
    inner: Floats
    head: Floats
    tail: Floats

    @classmethod
    def of(cls, scores: Floats, lags: int) -> "_Stretch":
        tail = scores[:, max(scores.shape[1] - lags, 0) :]
        return cls(lags, _window_products(scores, lags), scores[:, :lags].copy(), tail.copy())

    def joined(self, right: "_Stretch") -> "_Stretch":
        lags, tail = self.lags, np.hstack([self.tail, right.tail])
        inner = self.inner + right.inner + _window_products(np.hstack([self.tail, right.head]), lags)
        head = np.hstack([self.head, right.head])[:, :lags]
        return _Stretch(lags, inner, head, tail[:, max(tail.shape[1] - lags, 0) :])

    def closed(self) -> Floats:
        """The meat, with the windows that overhang the ends."""
        first, last = self.head.cumsum(axis=1), self.tail[:, ::-1].cumsum(axis=1)
        return np.asarray((self.inner + first @ first.T + last @ last.T) / (self.lags + 1))


def _stretch(whitening: Whitening, score: Callable[[Block], Floats], lags: int, block: Block) -> _Stretch:
    columns = (block.product(whitening.whiten) if whitening.rows_first else block.alone().dense()[:, :-1]).T
    columns *= scaled(score(block), block.counts)
    return _Stretch.of(columns, lags)


def _window_products(scores: Floats, lags: int) -> Floats:
    """A window is made of stretches of 1, 2, 4, ... scores. Unlike a running sum, that vectorises."""
    count, summed = max(scores.shape[1] - lags, 0), 0
    windows = np.zeros((len(scores), count))
    for power in range((lags + 1).bit_length() if count else 0):
        if half := (span := 1 << power) // 2:
            scores = scores[:, half:] + scores[:, :-half]
        if (lags + 1) & span:
            windows += scores[:, summed : summed + count]
            summed += span
    return windows @ windows.T
