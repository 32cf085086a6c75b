"""Which group each new row is in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from phifit.arrays import Ints
from phifit.bases.categorical import MISSING, UNSEEN, Category, as_labels
from phifit.data.arrays import open_columns
from phifit.data.expected import check_types, select_as
from phifit.data.groups import key_columns, key_roles, spelling
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, ColumnType, Labels, Source
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, quoted
from phifit.notes import Option

Key: TypeAlias = str | int | float
Group: TypeAlias = Key | tuple[Key, ...]


@dataclass(frozen=True, eq=False)
class GroupKeys:
    """The columns that made the groups, how each was read, and the groups."""

    types: Mapping[str, ColumnType]
    groups: tuple[Group, ...]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """Each group's key as text."""
        return tuple(map(spelling, self.groups))

    @cached_property
    def position_of(self) -> dict[str, int]:
        """Each group's position, by its label."""
        return {label: at for at, label in enumerate(self.labels)}

    @cached_property
    def columns(self) -> list[Sequence[Any]]:
        """Each group's value in each column."""
        return [self.groups] if len(self.types) == 1 else list(zip(*self.groups, strict=True))

    @property
    def headings(self) -> list[str]:
        """What tables call the columns. One that came as an array is known by its role."""
        pairs = zip(self.types, key_roles(len(self.types)), strict=True)
        return [role.replace("by", "group") if name in (role, f"({role})") else name for name, role in pairs]

    def beside(self, design: Design, names: Sequence[str] = ()) -> dict[str, ColumnType]:
        """The design's inputs, and these columns, under other `names` perhaps, as categories."""
        types = zip(names or self.types, self.types.values(), strict=True)
        return {**design.types, **{k: design.types.get(k, x._replace(kind="label")) for k, x in types}}

    def open(
        self, design: Design, new: Any, given: Any, lenient: bool
    ) -> tuple[Source, Callable[[Chunk], Ints]]:
        """The new rows, and the position of each one's group. `given` holds their keys, or names columns."""
        names = [given] if isinstance(given, str) else list(self.types) if given is None else given
        named = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        if not (given is None or isinstance(given, str) or (named and len(self.types) > 1)):
            source, codes = design.open(new), self.positions(given, lenient)
            if source.size not in (None, codes.size):
                advice = f"by has {codes.size:,} values for {source.size:,} rows. Give one for each."
                raise DataError("unequal_lengths", advice)
            return source, partial(_at_positions, codes)
        self._check_count(len(names))
        unnamed = any(f"({role})" in names for role in key_roles(len(names)))
        if design.stacked or not ((is_read := isinstance(new, Source)) or is_table(new)) or unnamed:
            raise OptionError("no_groups", "Say which group each new row is in: predict(new, by=values).")
        source = new if is_read else select_as(self.beside(design, names), open_table(new))
        self._check(source, names)
        return source, partial(self._codes, names, lenient)

    def positions(self, given: Any, lenient: bool = False) -> Ints:
        """The group of each of these keys, or −1. Of several columns, they may be tuples or a table."""
        columns = [given]
        if len(self.types) > 1:
            if is_table(given) and all(name in open_table(given).names for name in self.types):
                given = [given[name] for name in self.types]
            rows = isinstance(given, list) and given and isinstance(given[0], tuple)
            columns = [list(column) for column in zip(*given, strict=False)] if rows else key_columns(given)
        self._check_count(len(columns))
        keys = open_columns(dict(zip(names := key_roles(len(columns)), columns, strict=True)))[0]
        self._check(keys, names)
        return groups_in(keys, partial(self._codes, names, lenient))

    def _check_count(self, count: int) -> None:
        if count != len(self.types):
            fact = f" gives {count} of the columns, but the groups are by {quoted(self.headings)}."
            raise OptionError("bad_option", Option("by", text="by"), fact, " Give one for each.")

    def _check(self, source: Source, names: Sequence[str]) -> None:
        """Text names a group whatever that was made of. Anything else must mean what the fit's keys did."""
        for name, own in zip(names, self.types.values(), strict=True):
            if source.types[name].kind != "label" or own.kind == "label":
                check_types({name: own}, source)

    @cached_property
    def _levels(self) -> list[Category]:
        return [Category(tuple(dict.fromkeys(map(spelling, column)))) for column in self.columns]

    @cached_property
    def _cells(self) -> tuple[Ints, Ints]:
        """The groups' places in the table of all combinations of levels, in order; and which each is."""
        each = []
        for known, column in zip(self._levels, self.columns, strict=True):
            position = {level: at for at, level in enumerate(known.levels)}
            each.append(np.array([position[spelling(key)] for key in column]))
        cells = self._cell(each)
        return np.sort(cells), np.argsort(cells)

    def _cell(self, codes: Sequence[Ints]) -> Ints:
        return np.asarray(np.ravel_multi_index(codes, [len(x.levels) for x in self._levels], mode="clip"))

    def _codes(self, names: Sequence[str], lenient: bool, chunk: Chunk) -> Ints:
        columns = [_labels(name, chunk) for name in names]
        codes, *others = each = [known.codes(x) for known, x in zip(self._levels, columns, strict=True)]
        if others:
            (cells, groups), cell = self._cells, self._cell(each)
            at = np.searchsorted(cells, cell).clip(max=cells.size - 1)
            codes = np.where((cells[at] == cell) & (np.min(each, axis=0) >= 0), groups[at], UNSEEN)
            codes[np.any(np.equal(each, MISSING), axis=0)] = MISSING
        if codes.min(initial=0) == UNSEEN and not lenient:
            key = [column.levels[column.codes[codes.argmin()]] for column in columns]
            shown = self.headings if list(names) == list(key_roles(len(names))) else names
            holding = f"{quoted(shown)} {'have' if others else 'has'} {quoted(key)}"
            fact = f"{holding}, a group that the fit never saw."
            raise DataError("unseen_level", f"{fact} The groups are {quoted(self.labels)}.", column=names[0])
        return np.maximum(codes, MISSING)


def _labels(name: str, chunk: Chunk) -> Labels:
    column = chunk.columns[name]
    if not isinstance(column, Labels) and np.isinf(column).any():
        raise DataError(
            "infinite_value", f'"{name}" holds an infinite value, which names no group.', column=name
        )
    return as_labels(column)


def groups_in(source: Source, groups_of: Callable[[Chunk], Ints]) -> Ints:
    return np.concatenate(source.sweep(partial(_listed, groups_of)))


def _listed(codes: Callable[[Chunk], Ints], chunk: Chunk) -> list[Ints]:
    return [codes(chunk)]


def _at_positions(codes: Ints, chunk: Chunk) -> Ints:
    return codes[chunk.positions()]
