"""The distinct values of a column, however many: finding them in a sweep, and each row's among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.categorical import MISSING, UNSEEN, Category, as_labels
from phifit.compiled.jit import kernel
from phifit.data.groups import in_order
from phifit.data.labels import EXACT_INTEGERS, number_label
from phifit.data.source import Chunk, Labels, Source
from phifit.rows.block import vector
from phifit.rows.keys import Keyed, Keys, Numbering, numbered, sums_by_keys

#: Whole numbers that fill this share of their range are coded by a table, thrice as quickly as by hashing.
DENSE = 1 / 16


@dataclass(frozen=True, eq=False)
class Index:
    """The distinct values of a column, in order. Numbers stay numbers: spelling a million takes seconds."""

    values: Floats | tuple[str, ...]
    #: The labels that were last looked up, with their positions. Chunks in memory all have the same.
    _last: list[tuple[tuple[str, ...], Ints]] = field(default_factory=list, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> Any:
        return Index, (self.values,)

    @cached_property
    def category(self) -> Category:
        values = self.values
        return Category(values if isinstance(values, tuple) else tuple(map(number_label, values.tolist())))

    def codes(self, column: Floats | Labels) -> Ints:
        """Each row's position, or `MISSING` or `UNSEEN`."""
        if not isinstance(column, Labels):
            if not isinstance(self.values, tuple):
                return self._positions(column)
            column = as_labels(column)
        spellings, table = self._last[0] if self._last else (None, np.empty(0, np.int32))
        if spellings is not column.levels:
            table = self.category.codes(Labels(np.r_[: len(column.levels), MISSING], column.levels))
            self._last[:] = [(column.levels, table)]
        return table.take(column.codes)

    @cached_property
    def _positions(self) -> Callable[[Floats], Ints]:
        values = np.asarray(self.values)
        if (span := _span(values)) and (values % 1 == 0).all():
            table = np.full(span, UNSEEN, np.int32)
            table[(values - values[0]).astype(np.intp)] = np.arange(values.size)
            return partial(_from_table, values[0], table)
        numbering = Numbering()
        numbering(values)
        return numbering.find


def indexed(
    source: Source,
    columns: Callable[[Chunk], list[Floats | Labels]],
    orders: Sequence[tuple[str, ...] | None],
) -> list[tuple[Index, Ints]]:
    """For each of the complete `columns`, its index and each value's rows. `orders` are declared ones."""
    found = []
    for (keys, rows), order in zip(sums_by_keys(source, partial(_counts, columns)), orders, strict=True):
        if keys.levels is None:
            index = Index(keys.values[ranked := np.argsort(keys.values, kind="stable")])
        else:
            spelt = keys.spelt()
            ranked = np.array(in_order(spelt, order), np.intp)
            index = Index(tuple([str(spelt[k]) for k in ranked.tolist()]))
        found.append((index, rows[ranked, 0].astype(np.int64)))
    return found


def _counts(columns: Callable[[Chunk], list[Floats | Labels]], chunk: Chunk) -> list[Keyed]:
    return list(map(_counted, columns(chunk)))


def _counted(column: Floats | Labels) -> Keyed:
    values, levels = (
        (column.codes.astype(float), column.levels) if isinstance(column, Labels) else (column, None)
    )
    if (span := _span(values)) and _count(vector(values), low := values.min(), counts := np.zeros(span)):
        at = np.flatnonzero(counts)
        return Keyed(Keys(at + low, levels), counts[at, None])
    index, keys = numbered(column)
    return Keyed(keys, np.bincount(index).astype(float)[:, None])


def _span(values: Floats) -> int:
    """How many whole steps cover the values, if a table of them is worth making; else 0."""
    low, high = (values.min(), values.max()) if values.size else (-np.inf, np.inf)
    exact = max(-low, high) < EXACT_INTEGERS and low % 1 == 0
    return int(high - low) + 1 if exact and DENSE * (high - low) < values.size else 0


def _from_table(low: float, table: Ints, column: Floats) -> Ints:
    out = np.empty(column.size, np.int32)
    _look_up(vector(column), low, table, out)
    return out


@kernel
def _count(values: Floats, low: float, counts: Floats) -> bool:
    """Count each value at its distance from `low`, and say whether all were whole."""
    whole = True
    for value in values:
        at = np.uint32(value - low)
        counts[at] += 1.0
        whole &= at + low == value
    return whole


@kernel
def _look_up(values: Floats, low: float, table: Ints, out: Ints) -> None:
    for i in range(values.size):
        value, code = values[i], MISSING if values[i] != values[i] else UNSEEN
        if 0 <= value - low < table.size and np.uint32(value - low) + low == value:
            code = table[np.uint32(value - low)]
        out[i] = code
