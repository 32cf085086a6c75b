"""Sums by level, of arrays and in a sweep. D is the matrix of the levels' indicators, held as codes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import address_of, floats_at, kernel

NO_WEIGHTS = np.empty(0)
#: Rows whose levels stay in the cache from one column to the next.
TILE = 512
#: Sorted rows are taken this far apart, so that a sum seldom waits for the one before it.
STRIDE = 32


def level_sums(codes: Ints, weights: Floats | None, values: Floats, size: int) -> Floats:
    """Dᵀ·W·values, as levels × columns. `codes` is categories × rows, and `values` columns × rows."""
    return Tally.of(size, codes, weights, values).total()


@kernel
def subtract_levels(codes: Ints, table: Floats, values: Floats) -> None:
    """Take D·table from `values`, which is columns × rows."""
    for start in range(0, codes.shape[1], TILE):
        for k in range(codes.shape[0]):
            levels = codes[k, start : start + TILE]
            for j in range(values.shape[0]):
                column = values[j, start : start + TILE]
                for i in range(levels.size):
                    column[i] -= table[np.uint32(levels[i]), j]


@kernel
def add_by_level(codes: Ints, weights: Floats, values: Floats, out: Floats) -> None:
    """Add Dᵀ·W·values to `out`, which is contiguous, as `values` is. Empty `weights` stand for ones."""
    width, size = values.shape
    for start in range(0, codes.shape[1], TILE):
        count = min(TILE, codes.shape[1] - start)
        for k in range(codes.shape[0]):
            levels, factors = codes[k, start : start + TILE], weights[start : start + TILE]
            # Finding a level takes longer than adding to it, so up to four columns share that.
            for j in range(0, width, 4):
                a, left = floats_at(address_of(values) + 8 * (j * size + start)), width - j
                for first in range(STRIDE):
                    for step in range((count - first + STRIDE - 1) // STRIDE):
                        i = first + STRIDE * step
                        sums = floats_at(address_of(out) + 8 * (levels[np.uint64(i)] * width + j))
                        factor = factors[np.uint64(i)] if weights.size else 1.0
                        sums[0] += a[i] * factor
                        if left > 1:
                            sums[1] += a[i + size] * factor
                        if left > 2:
                            sums[2] += a[i + 2 * size] * factor
                        if left > 3:
                            sums[3] += a[i + 3 * size] * factor


class Tally(NamedTuple):
    """Sums by level, and rows that wait to be added: a table for each block could outgrow the block."""

    size: int
    table: Floats | None
    waiting: list[tuple[Ints, Floats, Floats]]

    @classmethod
    def of(cls, size: int, codes: Ints, weights: Floats | None, values: Floats) -> "Tally":
        weights = NO_WEIGHTS if weights is None else np.require(weights, float, ["C", "W"])
        tally = cls(
            size,
            None,
            [(np.require(codes, np.int32, ["C", "W"]), weights, np.require(values, float, ["C", "W"]))],
        )
        return cls(size, tally.total(), []) if codes.shape[1] > size else tally

    def total(self, in_place: bool = False) -> Floats:
        if self.table is None:
            table = np.zeros((self.size, len(self.waiting[0][2])))
        else:
            table = self.table if in_place or not self.waiting else self.table.copy()
        for rows in self.waiting:
            add_by_level(*rows, table)
        return table

    def merged(self, other: "Tally", in_place: bool) -> "Tally":
        """Only blocks in this process's memory are sure to be merged once, and so may be `in_place`."""
        if self.table is None or other.table is None:
            table = other.table if self.table is None else self.table
        else:
            table = self.table + other.table
        both = Tally(self.size, table, self.waiting + other.waiting)
        due = in_place or sum(codes.shape[1] for codes, _, _ in both.waiting) > self.size
        return Tally(self.size, both.total(in_place), []) if due else both


def tallied(rows: Any, function: Callable[[Any], Tally]) -> Floats:
    """The total of the tallies that `function` makes of a source's chunks, or of the blocks of `Rows`."""
    resident = getattr(rows, "source", rows).resident
    return np.asarray(rows.sweep(function, partial(Tally.merged, in_place=resident)).total())
