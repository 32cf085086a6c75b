"""Exact weighted order statistics by sweeps, in bounded memory.

A first sweep samples each block, to guess a bracket for every wanted rank. The next counts the weight
below each bracket and collects what lies inside, thinned to a sketch if that is too much. A sketch
brackets a rank for certain and a thousandfold tighter; a wrong guess costs a round and nothing else.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import Sweepable

Part = TypeVar("Part")
#: A part's values, none of them NaN, and how often each counts; None for once.
Values = Callable[[Part], tuple[Floats, Floats | None]]

#: Values that a block sends whole, and that it thins more to.
WHOLE, SKETCH = 1 << 14, 1 << 10
#: One value in this many of a long block is sampled, and a guess reaches this many standard errors each way.
STRIDE, REACH = 31, 4.0
#: Brackets up to which comparing with each is quicker than sorting.
FEW_BRACKETS = 12
#: Values that a merge holds before it thins them.
HELD = 1 << 19
#: Sums of fractional counts are rounded, so a rank is reached a little early.
_SLACK = 1e-13


class _Sketch(NamedTuple):
    """Stretches of values: each stands for `total_weight` between its `low` and its `high`."""

    low: Floats
    high: Floats
    total_weight: Floats
    below: float
    #: How many values were drawn from blocks that were only sampled.
    drawn: int = 0

    @classmethod
    def of(cls, data: Floats, counts: Floats | None, below: float = 0.0, drawn: int = 0) -> "_Sketch":
        return cls(data, data, np.ones(data.size) if counts is None else counts, below, drawn)


def weighted_quantiles(
    rows: Sweepable[Part], values: Values[Part], levels: Sequence[float] | Floats
) -> Floats:
    """The quantiles that NumPy and R give by default for the values repeated as their counts say."""
    whole = rows.sweep(partial(_sampled, values), _merged)[0]
    total = float(whole.total_weight.sum())
    if total == 0:
        return np.full(len(levels), np.nan)
    # Counts that sum to less than their rows say nothing of a sample size; each row then has its share.
    unit = 1.0 if total >= 2 else total / max(2, whole.total_weight.size)
    steps = np.asarray(levels, float) * (total / unit - 1)
    lower = np.floor(steps)
    ranks = np.minimum(np.concatenate([lower + 1, lower + 2]) * unit, total)
    below, above = np.split(_narrow(rows, values, ranks, whole), 2)
    return below + (steps - lower) * (above - below)


def order_statistics(rows: Sweepable[Part], values: Values[Part], ranks: Sequence[float] | Floats) -> Floats:
    """For each rank, the least value with that much weight at or below it. Ranks count from 1."""
    whole = rows.sweep(partial(_sampled, values), _merged)[0]
    return _narrow(rows, values, np.asarray(ranks, float), whole)


def _narrow(rows: Sweepable[Part], values: Values[Part], ranks: Floats, whole: _Sketch) -> Floats:
    brackets = _guesses(whole, ranks) if whole.drawn else _brackets(whole, ranks)
    unsure = np.full(len(ranks), bool(whole.drawn))
    while open_ := sorted(set(map(tuple, brackets[unsure | (brackets[:, 0] < brackets[:, 1])].tolist()))):
        sketches = rows.sweep(partial(_sketches, values, open_), _merged)
        masks = [(brackets == bracket).all(axis=1) for bracket in open_]
        for (low, high), wanted, sketch in zip(open_, masks, sketches, strict=True):
            reached = ranks * (1 - _SLACK)
            under = wanted & unsure & (reached <= sketch.below) & (low > -np.inf)
            over = wanted & unsure & (reached > sketch.below + sketch.total_weight.sum()) & (high < np.inf)
            brackets[under], brackets[over] = (-np.inf, low), (high, np.inf)
            if (inside := wanted & ~under & ~over).any():
                brackets[inside] = _brackets(sketch, ranks[inside])
        unsure[:] = False
    return brackets[:, 0]


def _guesses(sample: _Sketch, ranks: Floats) -> Floats:
    """Brackets that the ranks very likely lie in. Ranks that are as good as equal share one."""
    total = sample.total_weight.sum()
    shares = np.round(ranks / total * sample.drawn) / sample.drawn
    margin = REACH * np.sqrt((shares * (1 - shares)).clip(0) / sample.drawn) + REACH**2 / sample.drawn
    low, high = _brackets(sample, (shares - margin) * total), _brackets(sample, (shares + margin) * total)
    return np.column_stack(
        [np.where(shares > margin, low[:, 0], -np.inf), np.where(shares + margin < 1, high[:, 1], np.inf)]
    )


def _brackets(sketch: _Sketch, ranks: Floats) -> Floats:
    """The least and the greatest value that each rank can have."""
    bounds, order = [], np.argsort(sketch.low)
    for ends in sketch.low, sketch.high:
        order = order if np.array_equal(ends, sketch.low) else np.argsort(ends)
        reached = np.searchsorted(sketch.below + np.cumsum(sketch.total_weight[order]), ranks * (1 - _SLACK))
        bounds.append(ends[order[np.minimum(reached, order.size - 1)]])
    return np.column_stack(bounds)


def _sampled(values: Values[Part], part: Part) -> list[_Sketch]:
    """Evenly spaced values, each with the weight of those up to the next, so that the total is exact."""
    data, counts = values(part)
    if data.size <= WHOLE:
        return [_Sketch.of(data, counts)]
    starts = np.arange(0, data.size, STRIDE)
    sums = np.diff(starts, append=float(data.size)) if counts is None else np.add.reduceat(counts, starts)
    return [_Sketch.of(data[starts], sums, drawn=starts.size)]


def _sorted(data: Floats, counts: Floats | None) -> tuple[Floats, Floats | None]:
    return (np.sort(data), None) if counts is None else (data[order := np.argsort(data)], counts[order])


def _sketches(values: Values[Part], brackets: list[tuple[float, float]], part: Part) -> list[_Sketch]:
    ordered = len(brackets) > FEW_BRACKETS
    data, counts = _sorted(*values(part)) if ordered else values(part)
    return [_sketch(data, counts, low, high, ordered) for low, high in brackets]


def _sketch(data: Floats, counts: Floats | None, low: float, high: float, ordered: bool) -> _Sketch:
    inside: slice | Ints
    if ordered:
        inside = slice(np.searchsorted(data, low), np.searchsorted(data, high, side="right"))
        below = float(inside.start if counts is None else counts[: inside.start].sum())
    else:
        under = data < low
        below = float(np.count_nonzero(under) if counts is None else counts @ under)
        inside = np.flatnonzero(~under & (data <= high))
    data, counts = data[inside], None if counts is None else counts[inside]
    if data.size <= WHOLE:
        return _Sketch.of(data, counts, below)
    return _thinned(_Sketch.of(*_sorted(data, counts), below), SKETCH)


def _thinned(sketch: _Sketch, size: int) -> _Sketch:
    """Join neighbours of a sketch sorted by `low`. Ties at the ends stay apart, so a bracket shrinks."""
    low, high, total_weight, below, drawn = sketch
    ends = np.searchsorted(low, low[0], side="right"), np.searchsorted(low, high.max())
    cuts = np.unique(np.r_[np.arange(size) * low.size // size, ends])
    cuts = cuts[cuts < low.size]
    return _Sketch(
        low[cuts], np.maximum.reduceat(high, cuts), np.add.reduceat(total_weight, cuts), below, drawn
    )


def _merged(lefts: list[_Sketch], rights: list[_Sketch]) -> list[_Sketch]:
    merged = []
    for left, right in zip(lefts, rights, strict=True):
        low, high, total_weight = (np.concatenate(pair) for pair in zip(left[:3], right[:3], strict=True))
        sketch = _Sketch(low, high, total_weight, left.below + right.below, left.drawn + right.drawn)
        if low.size > max(HELD // len(lefts), 2 * WHOLE):
            order = np.argsort(low)
            sketch = _thinned(_Sketch(low[order], high[order], total_weight[order], *sketch[3:]), WHOLE)
        merged.append(sketch)
    return merged
