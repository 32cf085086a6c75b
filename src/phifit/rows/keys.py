"""Sums by key in a sweep: each block sums its own rows by key, and the blocks' tables are joined."""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import number_keys
from phifit.compiled.jit import interpretable
from phifit.data.labels import label_key, number_label
from phifit.data.source import Labels, Sweepable, T

#: Adds sums to the keys at the given positions of a total.
Add = Callable[[Floats, Ints, Floats], None]


class Keys(NamedTuple):
    """Distinct keys: numbers, or positions in `levels`."""

    values: Floats
    levels: tuple[str, ...] | None

    def spelt(self) -> list[float] | list[str]:
        """The numbers or the labels."""
        levels = self.levels
        return (
            self.values.tolist() if levels is None else [levels[k] for k in self.values.astype(int).tolist()]
        )


class Keyed(NamedTuple):
    """The last axis but one of `sums` runs over `keys`."""

    keys: Keys
    sums: Floats


class Numbering:
    """Numbers keys in order of appearance, over any number of calls."""

    def __init__(self) -> None:
        self.count, self._table, self._distinct = 0, np.empty(0, np.int32), np.empty(0)

    @property
    def values(self) -> Floats:
        """The distinct keys so far."""
        return self._distinct[: self.count]

    def __call__(self, raw: Floats | Ints) -> Ints:
        """The number of each key."""
        if 3 * (self.count + raw.size) >= 2 * self._table.size:
            known, slots = self.values, 1 << (3 * (2 * self.count + raw.size) // 2 + 1).bit_length()
            self._table, self._distinct = np.zeros(slots, np.int32), np.empty(slots)
            number_keys(known, self._table, np.empty(known.size, np.int64), self._distinct, 0)
        # Adding zero makes a copy in which −0 is 0, so that equal keys have equal bits.
        values, index = np.add(raw, 0.0, dtype=np.float64), np.empty(raw.size, np.int64)
        self.count = number_keys(values, self._table, index, self._distinct, self.count)
        return index

    def find(self, raw: Floats) -> Ints:
        """The number of each key; −1 for NaN, and −2 for any other that has none. Threads may share it."""
        values, index = np.add(raw, 0.0, dtype=np.float64), np.empty(raw.size, np.int64)
        number_keys(values, self._table, index, self._distinct, -1)
        if index.min(initial=0) < 0:
            index[(index < 0) & ~np.isnan(values)] = -2
        return index


def numbered(column: Floats | Labels) -> tuple[Ints, Keys]:
    """The position of each row's key among the distinct keys, and those in order of appearance."""
    raw, levels = (column.codes, column.levels) if isinstance(column, Labels) else (column, None)
    numbering = Numbering()
    return numbering(raw), Keys(numbering.values.copy(), levels)


def key_bits(column: Floats | Labels, resident: bool = False) -> Ints:
    """The same for a key in every block. Only in memory do all blocks share their labels' codes."""
    if resident or not isinstance(column, Labels):
        return np.add(column.codes if isinstance(column, Labels) else column, 0.0, dtype=float).view(np.int64)
    index, keys = numbered(column)
    return np.frombuffer(b"".join(_label_bytes(str(key)) for key in keys.spelt()), np.int64)[index]


def _label_bytes(label: str) -> bytes:
    """A text file's `7` draws what a frame's 7 does, but stays apart from its `007`."""
    if isinstance(number := label_key(label), float) and number_label(number) == label:
        return np.float64(number).tobytes()
    return blake2b(label.encode(errors="replace"), digest_size=8).digest()


@interpretable
def _add_at(total: Floats, index: Ints, sums: Floats) -> None:
    for i in range(index.size):
        for j in range(sums.shape[1]):
            total[index[i], j] += sums[i, j]


def sum_by_key(rows: Sweepable[T], sums: Callable[[T], Keyed], add: Add | None = None) -> Keyed:
    """The total of the blocks' `sums`, with the keys in order of first appearance."""
    return _joined(rows.sweep(partial(_listed, sums), partial(_merged, add)), add)


def sums_by_keys(rows: Sweepable[T], sums: Callable[[T], list[Keyed]]) -> list[Keyed]:
    """As `sum_by_key`, for several kinds of key in one sweep."""
    return [_joined(parts, None) for parts in rows.sweep(partial(_each_listed, sums), _each_merged)]


def _each_listed(sums: Callable[[T], list[Keyed]], part: T) -> list[list[Keyed]]:
    return [[one] for one in sums(part)]


def _each_merged(left: list[list[Keyed]], right: list[list[Keyed]]) -> list[list[Keyed]]:
    return [_merged(None, *pair) for pair in zip(left, right, strict=True)]


def _listed(sums: Callable[[T], Keyed], part: T) -> list[Keyed]:
    return [sums(part)]


def _merged(add: Add | None, left: list[Keyed], right: list[Keyed]) -> list[Keyed]:
    """Join only once the newcomers outweigh the first table, so that ever new keys cost linear time."""
    parts = left + right
    waiting = sum(part.keys.values.size for part in parts[1:])
    return [_joined(parts, add)] if waiting >= 3 * parts[0].keys.values.size else parts


def _joined(parts: list[Keyed], add: Add | None) -> Keyed:
    if len(parts) == 1:
        return parts[0]
    values, levels = _in_common([part.keys for part in parts])
    index, keys = numbered(np.concatenate(values))
    *outer, start, inner = parts[0].sums.shape
    total = np.zeros((*outer, keys.values.size, inner))
    total[..., :start, :] = parts[0].sums
    for part in parts[1:]:
        at = index[start : (start := start + part.keys.values.size)]
        (add or _add_at)(total, at, part.sums)
    return Keyed(Keys(keys.values, levels), total)


def _in_common(all_keys: Sequence[Keys]) -> tuple[list[Floats], tuple[str, ...] | None]:
    """The keys' values against one set of levels."""
    if all(keys.levels is all_keys[0].levels for keys in all_keys):
        return [keys.values for keys in all_keys], all_keys[0].levels
    codes: dict = {}
    values = [
        np.array([codes.setdefault(key, len(codes)) for key in keys.spelt()], float) for keys in all_keys
    ]
    return values, tuple(codes)
