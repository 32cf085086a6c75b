"""The groups that a column makes of a source's rows, each as a source of its own."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Ints
from phifit.data.joining import joined_chunks
from phifit.data.labels import EXACT_INTEGERS, label_key, number_label
from phifit.data.memory import chunk_source, width_of
from phifit.data.source import Chunk, ColumnType, Labels, MappedSource, Source, has_value
from phifit.errors import DataError, quoted
from phifit.notes import Note

#: Values that the groups held in memory at one time may have, and that one of them may have.
BATCH_CELLS, GROUP_CELLS = 1 << 23, 1 << 20
#: A longer list is one of keys, even if all differ.
MOST_COLUMNS = 32
CELL = "(cell)"


class Grouping(NamedTuple):
    """The distinct values of the column `by` in order, the rows of each, and the rows that have none."""

    by: str
    keys: tuple[Any, ...]
    sizes: Ints
    missing: int


def in_order(keys: Sequence[Any], declared: tuple[str, ...] | None) -> list[int]:
    """The positions of the keys: in their declared order, or by value, or alphabetically."""
    if declared is not None:
        rank = {level: position for position, level in enumerate(declared)}
        keys = [(rank.get(key, len(rank)), key) for key in keys]
    elif all(isinstance(key, str) and not isinstance(label_key(key), str) for key in keys):
        keys = [(label_key(key), key) for key in keys]
    return sorted(range(len(keys)), key=keys.__getitem__)


def with_keys(by: str, chunk: Chunk) -> Chunk:
    """The rows that belong to a group."""
    column = chunk.columns[by]
    if not isinstance(column, Labels) and (infinite := np.isinf(column)).any():
        raise DataError(
            "infinite_value",
            f'"{by}" is infinite at {chunk.place(int(infinite.argmax()))}, which names no group.',
        )
    known = has_value(column)
    return chunk if known.all() else chunk.take(np.flatnonzero(known))


def key_roles(count: int) -> list[str]:
    return ["by", *(f"by{number + 1}" for number in range(1, count))]


def key_columns(by: Any) -> list[Any]:
    """The columns, each a name or values, that `by` lists or holds. Else it is one column itself."""
    if isinstance(by, Mapping):
        return list(by.values())
    shape: Any = getattr(by, "shape", ())
    if len(shape) == 2:
        return (
            [by[name] for name in by.columns]
            if hasattr(by, "columns")
            else [by[:, j] for j in range(shape[1])]
        )
    if isinstance(by, list | tuple) and 0 < len(by) <= MOST_COLUMNS:
        names = [each for each in by if isinstance(each, str)]
        arrays = [each for each in by if isinstance(each, list) or len(getattr(each, "shape", ""))]
        if len({*names}) + len(arrays) == len(by):
            return list(by)
    return [by]


class Crossed(MappedSource):
    """A source with the column `CELL`: each row's place in the table of several groupings."""

    def __init__(self, whole: Source, groupings: Sequence[Grouping]) -> None:
        super().__init__(whole, partial(_with_cell, groupings))
        self.size, self.resident, self.threads = whole.size, whole.resident, whole.threads
        self.types, self._groupings = {**whole.types, CELL: ColumnType("number")}, groupings
        if prod(len(each.keys) for each in groupings) > EXACT_INTEGERS:
            names = quoted(each.by for each in groupings)
            advice = "Leave out the columns that the others determine."
            raise DataError("too_many_groups", f"{names} have too many combinations to number. {advice}")

    def keys(self, cells: Sequence[int]) -> tuple[tuple[Any, ...], ...]:
        codes = np.unravel_index(cells, [len(each.keys) for each in self._groupings])
        pairs = zip(self._groupings, codes, strict=True)
        return tuple(zip(*([each.keys[k] for k in at.tolist()] for each, at in pairs), strict=True))

    def notes(self) -> tuple[Note, ...]:
        return self._whole.notes()


def _with_cell(groupings: Sequence[Grouping], chunk: Chunk) -> Chunk:
    cell = np.zeros(chunk.size)
    for by, keys, _, _ in groupings:
        at = key_positions(chunk.columns[by], keys)
        cell = cell * len(keys) + np.where(at < 0, np.nan, at)
    return chunk._replace(columns={**chunk.columns, CELL: cell})


def spelling(key: Any) -> str:
    """A group's key as a label. Of several parts, one that holds a comma or a quote is quoted, as in CSV."""
    if isinstance(key, tuple):
        parts = map(spelling, key)
        return ", ".join('"' + x.replace('"', '""') + '"' if "," in x or '"' in x else x for x in parts)
    return key if isinstance(key, str) else number_label(key)


def group_sources(source: Source, grouping: Grouping, wanted: Sequence[int]) -> Iterator[tuple[int, Source]]:
    """Each wanted group's rows. Small groups are gathered many to a sweep; a large one stays where it is."""
    width = sum(map(width_of, source.preview().columns.values()))
    batch: list[int] = []
    held = 0
    for group in wanted:
        if (cells := grouping.sizes[group] * width) > GROUP_CELLS:
            yield group, MappedSource(source, partial(_members, grouping.by, grouping.keys[group]))
            continue
        batch.append(group)
        if (held := held + cells) > BATCH_CELLS:
            yield from _gathered(source, grouping, batch)
            batch, held = [], 0
    if batch:
        yield from _gathered(source, grouping, batch)


def without_groups(source: Source, grouping: Grouping, groups: Collection[int]) -> Source:
    return MappedSource(source, partial(_others, grouping.by, [grouping.keys[k] for k in sorted(groups)]))


def _others(by: str, keys: Sequence[Any], chunk: Chunk) -> Chunk:
    return chunk.take(np.flatnonzero(key_positions(chunk.columns[by], keys) < 0))


def _gathered(source: Source, grouping: Grouping, batch: list[int]) -> Iterator[tuple[int, Source]]:
    parts = source.sweep(partial(_numbered_rows, grouping.by, [grouping.keys[group] for group in batch]))
    chunks, numbered = zip(*parts, strict=True)
    whole, numbers = joined_chunks(chunks), np.concatenate(numbered)
    members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(grouping.sizes[batch])[:-1])
    if not np.array_equal(np.bincount(numbers, minlength=len(batch)), grouping.sizes[batch]):
        raise DataError("data_changed", "The data has changed since its groups were found. Fit again.")
    for group, index in zip(batch, members, strict=True):
        yield group, held_rows(source, whole.take(index))


def held_rows(source: Source, chunk: Chunk) -> Source:
    """Some of a source's rows, as a source in memory."""
    columns = {name: _trimmed(column) for name, column in chunk.columns.items()}
    held = chunk_source(chunk._replace(columns=columns), source.types)
    held.belongs_to(source)
    return held


def key_positions(column: Any, keys: Sequence[Any]) -> Ints:
    """The position in `keys` of each row's key, or −1."""
    if isinstance(column, Labels):
        positions = {key: position for position, key in enumerate(keys)}
        return np.array([*(positions.get(level, -1) for level in column.levels), -1])[column.codes]
    known = np.array(keys, float)
    if known[-1] - known[0] < column.size and (known % 1 == 0).all():
        # Whole numbers that lie close are looked up in a table, which is far quicker than a search.
        table = np.full(int(known[-1] - known[0]) + 1, 0)
        table[(known - known[0]).astype(np.intp)] = np.arange(known.size)
        at = table.take(np.fmin(np.fmax(column - known[0], 0), table.size - 1).astype(np.intp))
    else:
        at = np.searchsorted(known, column).clip(max=known.size - 1)
    return np.where(known[at] == column, at, -1)


def _numbered_rows(by: str, keys: Sequence[Any], chunk: Chunk) -> list[tuple[Chunk, Ints]]:
    numbers = key_positions(chunk.columns[by], keys)
    index = np.flatnonzero(numbers >= 0)
    return [(chunk.take(index), numbers[index])]


def _members(by: str, key: Any, chunk: Chunk) -> Chunk:
    return _numbered_rows(by, [key], chunk)[0][0]


def _trimmed(column: Any) -> Any:
    """Without the labels of other groups, so that a group's cost does not grow with their number."""
    if not isinstance(column, Labels):
        return column
    used, codes = np.unique(np.append(column.codes, -1), return_inverse=True)
    return Labels(codes[:-1].astype(np.int32) - 1, tuple(column.levels[code] for code in used[1:].tolist()))
