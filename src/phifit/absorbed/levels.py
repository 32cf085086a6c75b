"""The levels of absorbed categories: finding them, numbering them, and leaving out singletons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from math import prod

import numpy as np

from phifit.absorbed.index import Index, indexed
from phifit.absorbed.sums import Tally, tallied
from phifit.arrays import Floats, Ints, Mask
from phifit.bases.categorical import MISSING, UNSEEN, as_labels
from phifit.data.labels import EXACT_INTEGERS
from phifit.data.source import Chunk, Labels, Source
from phifit.errors import DataError, quoted
from phifit.formula.column_stats import NO_ROWS, Usable


@dataclass(frozen=True, eq=False)
class Absorbed:
    """One category. Of several columns, its levels are the `combinations` that occur, in mixed radix."""

    name: str
    columns: tuple[str, ...]
    indexes: tuple[Index, ...]
    combinations: Index | None = None

    def __len__(self) -> int:
        return len(self.combinations or self.indexes[0])

    def codes(self, chunk: Chunk) -> Ints:
        """Each row's level, or `MISSING` or `UNSEEN`."""
        if self.combinations is None:
            return self.indexes[0].codes(chunk.columns[self.columns[0]])
        return self.combinations.codes(self.keys(chunk))

    def keys(self, chunk: Chunk) -> Floats:
        """The number of each row's combination: NaN if a part is missing, and negative if one is unseen."""
        keys = np.zeros(chunk.size)
        for name, index in zip(self.columns, self.indexes, strict=True):
            codes = index.codes(chunk.columns[name])
            keys = keys * len(index) + codes
            if codes.min(initial=0) < 0:
                keys += np.select([codes == MISSING, codes == UNSEEN], [np.nan, -np.inf])
        return keys

    @cached_property
    def parts(self) -> tuple[Ints, ...]:
        """For each column, the position of each level's value in its index."""
        keys = np.arange(len(self)) if self.combinations is None else np.array(self.combinations.values, int)
        return np.unravel_index(keys, list(map(len, self.indexes)))

    @cached_property
    def labels(self) -> Sequence[str]:
        """The name of each level."""
        if self.combinations is None:
            return self.indexes[0].category.levels
        spelt = (
            np.array(x.category.levels, object)[at] for x, at in zip(self.indexes, self.parts, strict=True)
        )
        return list(map(":".join, zip(*spelt, strict=True)))


@dataclass(frozen=True, eq=False)
class Levels:
    """The categories as they were written. All their levels share one numbering, the largest category first.

    `rows` counts the fitted rows of each level. One that has none was a singleton, or is left with none
    once those are gone; `singletons` counts the rows that went with them.
    """

    categories: tuple[Absorbed, ...]
    rows: Ints
    singletons: int = 0

    @cached_property
    def by_size(self) -> tuple[Absorbed, ...]:
        return tuple(sorted(self.categories, key=len, reverse=True))

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.by_size))

    @cached_property
    def starts(self) -> tuple[int, ...]:
        return tuple(accumulate(self.sizes[:-1], initial=0))

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def span(self, category: Absorbed) -> slice:
        """The numbers of its levels."""
        start = self.starts[self.by_size.index(category)]
        return slice(start, start + len(category))

    def only(self, categories: tuple[Absorbed, ...]) -> "Levels":
        """Without the other categories."""
        by_size = sorted(categories, key=len, reverse=True)
        return Levels(categories, np.concatenate([self.rows[self.span(category)] for category in by_size]))

    def count(self, category: Absorbed) -> int:
        """How many of its levels were fitted."""
        return int(np.count_nonzero(self.rows[self.span(category)]))

    def codes(self, chunk: Chunk, fitting: bool = True) -> tuple[Ints, Mask | None]:
        """The levels as categories × rows, and the rows that lack one, which get the first."""
        out, lacking = np.empty((len(self.sizes), chunk.size), np.int32), None
        for category, start, row in zip(self.by_size, self.starts, out, strict=True):
            codes = category.codes(chunk)
            if (least := codes.min(initial=0)) < 0:
                if least == UNSEEN and not (fitting or chunk.lenient):
                    raise _unseen(category, chunk, int(codes.argmin()))
                lacking = codes < 0 if lacking is None else lacking | (codes < 0)
                codes = np.maximum(codes, 0)
            np.add(codes, start, out=row, casting="unsafe")
        return out, lacking

    def are_empty(self, codes: Ints) -> Mask:
        """Which rows have a level that was not fitted."""
        return np.asarray(self._empty.take(codes).any(axis=0))

    @cached_property
    def _empty(self) -> Mask:
        return np.asarray(self.rows == 0)


def find_levels(source: Source, usable: Usable, written: Sequence[tuple[str, tuple[str, ...]]]) -> Levels:
    """The levels, among the usable rows, of categories that are given by their names and columns."""
    names = list(dict.fromkeys(name for _, columns in written for name in columns))
    orders = [source.types[name].order for name in names]
    found = dict(zip(names, indexed(source, partial(_columns, names, usable), orders), strict=True))
    for name, (index, _) in found.items():
        if not len(index):
            raise DataError("no_rows", NO_ROWS)
        if not isinstance(index.values, tuple) and np.isinf(index.values).any():
            raise DataError("infinite_value", f'"{name}" has an infinite value, which names no level.')
    each = [Absorbed(name, columns, tuple(found[x][0] for x in columns)) for name, columns in written]
    rows, crossed = [found[one.columns[0]][1] for one in each], [one for one in each if one.columns[1:]]
    for one in (one for one in crossed if prod(map(len, one.indexes)) > EXACT_INTEGERS):
        remedy = "Join two of them into one column."
        raise DataError("too_many_levels", f"{quoted(one.columns)} have too many combinations. {remedy}")
    if crossed:
        counted = indexed(source, partial(_combinations, crossed, usable), [None] * len(crossed))
        for at, (index, count) in zip(list(map(each.index, crossed)), counted, strict=True):
            each[at], rows[at] = replace(each[at], combinations=index), count
    return Levels(tuple(each), np.concatenate(sorted(rows, key=len, reverse=True)))


def without_singletons(source: Source, usable: Usable, levels: Levels) -> Levels:
    """Leave out each row that is alone in a level, until none is. A row that counts twice is not alone.

    Each level holds the sums of its rows' codes. With one row left these are that row's, so the rows need
    not be held or read again, however long the chain of removals.
    """
    if not (levels.rows == 1).any():
        return levels
    table = tallied(source, partial(_code_sums, usable, levels)).astype(np.int64)
    alone, gone = np.flatnonzero((table[:, 0] == 1) & (table[:, 1] == 0)), 0
    while alone.size:
        found = table[alone]
        # A row that is alone in several levels is taken at the first of them.
        is_alone = (table[found[:, 2:], 0] == 1).argmax(axis=1)
        found = found[found[np.arange(alone.size), 2 + is_alone] == alone]
        for codes in found.T[2:]:
            np.subtract.at(table, codes, found)
        touched, gone = np.unique(found[:, 2:]), gone + len(found)
        alone = touched[(table[touched, 0] == 1) & (table[touched, 1] == 0)]
    return Levels(levels.categories, table[:, 0].copy(), gone)


def _code_sums(usable: Usable, levels: Levels, chunk: Chunk) -> Tally:
    chunk, counts = usable.rows(chunk)
    codes, values = levels.codes(chunk)[0], np.ones((2 + len(levels.sizes), chunk.size))
    values[1], values[2:] = 0.0 if counts is None else counts > 1, codes
    return Tally.of(levels.size, codes, None, values)


def _columns(names: Sequence[str], usable: Usable, chunk: Chunk) -> list[Floats | Labels]:
    columns = usable.rows(chunk)[0].columns
    return [columns[name] for name in names]


def _combinations(categories: Sequence[Absorbed], usable: Usable, chunk: Chunk) -> list[Floats | Labels]:
    chunk = usable.rows(chunk)[0]
    return [category.keys(chunk) for category in categories]


def _unseen(category: Absorbed, chunk: Chunk, row: int) -> DataError:
    one = chunk.take(np.array([row]))
    labels = (as_labels(one.columns[name]) for name in category.columns)
    label = ":".join(each.levels[each.codes[0]] for each in labels)
    return DataError(
        "unseen_level",
        f'"{category.name}" has "{label}" at {chunk.place(row)}, a category that the fit never saw. The '
        f"known levels are {quoted(category.labels)}.",
        column=category.columns[0],
    )
