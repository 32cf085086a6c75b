"""Categories as indicator columns, held as one code per row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.arguments import Arguments, read_number
from phifit.bases.base import Basis, Factor, Statistics
from phifit.data.labels import label_key, number_label
from phifit.data.source import Labels
from phifit.errors import DataError, quoted
from phifit.expressions.building import ZERO, call, number
from phifit.expressions.syntax import Fault, Node, number_text

MISSING, UNSEEN = -1, -2
#: Whole numbers within this range are coded by a table, which is far quicker than sorting.
_DIRECT_RANGE = 1 << 16


@dataclass(frozen=True)
class Category(Basis):
    """One column per level if `full`, and otherwise per level after the first."""

    kind = "category"
    entries_per_row = 1

    levels: tuple[str, ...]
    full: bool = False

    @property
    def width(self) -> int:
        return len(self.levels) - (not self.full)

    def suffixes(self) -> list[str]:
        return [f"[{level}]" for level in self.levels] if self.full else [f"[T.{x}]" for x in self.levels[1:]]

    def codes(self, labels: Labels) -> Ints:
        """Each row's position in `levels`, or `MISSING` or `UNSEEN`."""
        known, spellings = self._positions, labels.levels
        used: Iterable[int] = range(len(spellings))
        if len(spellings) > len(known):
            # A frame that was filtered may still list a great many labels that no row has.
            used = np.flatnonzero(np.bincount(labels.codes + np.intp(1))[1:]).tolist()
        table = np.full(len(spellings) + 1, MISSING, dtype=np.int32)
        for code in used:
            label = spellings[code]
            table[code] = known[label] if label in known else self._keys.get(label_key(label), UNSEEN)
        return table.take(labels.codes)

    def entries(self, *x: Ints) -> tuple[Ints, Floats]:
        """The column and value of each row's one entry, as rows × 1. A row without one stores a zero."""
        columns = x[0][:, None] - np.int32(not self.full)
        return np.maximum(columns, 0), (columns >= 0).astype(np.float64)

    def expression(self, coef: Floats, *x: Node) -> Node:
        return self.weighted(list(map(number, coef)), *x)

    def weighted(self, weights: Sequence[Node], *x: Node) -> Node:
        pairs = zip(self.levels, [*[ZERO] * (not self.full), *weights], strict=True)
        return call("lookup", *x, *(node for level, value in pairs for node in (Node("text", level), value)))

    def flaw(self, variables: int) -> str | None:
        return None if 0 < len(self.levels) == len(self._positions) else "has no level, or one twice"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @cached_property
    def _keys(self) -> dict[float | str, int]:
        """Files and frames spell numbers differently, so "4.0" is the level "4" unless "04" is one too."""
        positions: dict[float | str, int] = {}
        for position, key in enumerate(map(label_key, self.levels)):
            positions[key] = UNSEEN if key in positions else position
        return positions


class CategoryFactor(Factor):
    """`C(g)`, or a column of text."""

    function, example, basis, categorical = "C", "C(x)", Category, True

    def __init__(self, node: Node) -> None:
        given = Arguments(node, None, "reference")
        self.node, self.variables = node, given.variables if node.function else (node,)
        if len(self.variables) != 1 or self.variables[0].kind != "column":
            raise Fault('C() takes the name of one column, as in C(g) or C(g, reference="b").', node.at)
        level = given.options.get("reference")
        if level and level.kind == "column":
            raise Fault(f'Put the level in quotes: reference="{level.value}".', level.at)
        self.reference = level and (level.value if level.kind == "text" else number_text(read_number(level)))

    def learn(self, stats: Statistics, full: bool = False) -> Category:
        levels = stats.levels(name := self.variables[0].value)
        if self.reference is not None:
            first = Category(tuple(levels)).codes(Labels(np.zeros(1, int), (self.reference,)))[0]
            if first == UNSEEN:
                text = f'"{name}" has no level "{self.reference}". It has {quoted(levels)}.'
                raise DataError("unknown_reference", text, column=name)
            levels.insert(0, levels.pop(first))
        return Category(tuple(levels), full)


def as_labels(values: Labels | Floats) -> Labels:
    """A column as labels. Numbers must not be infinite."""
    if isinstance(values, Labels):
        return values
    distinct, codes = _distinct(values)
    return Labels(codes, tuple(map(number_label, distinct.tolist())))


def _distinct(values: Floats) -> tuple[Floats, Ints]:
    if len(values) and values.max() < (low := np.floor(values.min())) + _DIRECT_RANGE:
        steps = (values - low).astype(np.intp)
        if (steps + low == values).all():
            present = np.bincount(steps) > 0
            return low + np.flatnonzero(present), (present.cumsum() - 1).take(steps)
    known = ~np.isnan(values)
    codes = np.full(len(values), MISSING, dtype=np.int32)
    distinct, codes[known] = np.unique(values[known], return_inverse=True)
    return distinct, codes
