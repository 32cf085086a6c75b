"""Categories as indicator columns, held as one code per row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.arguments import Arguments, read_items, read_number
from phifit.bases.base import Basis, Factor, Statistics
from phifit.data.labels import label_key, number_label
from phifit.data.source import Chunk, Labels
from phifit.errors import DataError, quoted
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.building import ZERO, call, number
from phifit.expressions.spellings import TRUTHS, UNSUPPORTED, known_as
from phifit.expressions.syntax import LOGIC, Fault, Node, number_text
from phifit.notes import Option

MISSING, UNSEEN = -1, -2
#: Whole numbers within this range are coded by a table, which is far quicker than sorting.
_DIRECT_RANGE = 1 << 16


def _key(label: str) -> float | str:
    """One for all the spellings of a number, or of a date that starts with its year."""
    if not (label[:4].isdigit() and label[4:5] == "-"):
        return label_key(label)
    from phifit.data.cells.dates import is_zoned, read_date

    return label if (day := read_date(label, "ymd")) is None else f"day {day!r} {is_zoned(label)}"


@dataclass(frozen=True)
class Category(Basis):
    """One column per level if `full`, and otherwise per level after the first."""

    kind = "category"
    entries_per_row = 1

    levels: tuple[str, ...]
    full: bool = False
    #: Labels that count as missing, as those of values beyond the breaks of `cut`.
    outside: tuple[str, ...] = ()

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
            table[code] = known[label] if label in known else self._keys.get(_key(label), UNSEEN)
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
        for position, key in enumerate(map(_key, self.levels)):
            positions[key] = UNSEEN if key in positions else position
        return positions | dict.fromkeys(map(_key, self.outside), MISSING)


class CategoryFactor(Factor):
    """`C(g)`, `C(x > 3)`, or a column of text. `order` holds the levels that the call puts first."""

    function, example, basis, categorical = "C", "C(x)", Category, True

    def __init__(self, node: Node) -> None:
        self.node, self.order, self.listed = node, list[str](), False
        while node.function == "C":
            node = self._read(node)
        self.variables = (node.unwrapped,)

    def _read(self, call: Node) -> Node:
        """Take the options of a call, and give its variable. R nests two: relevel(factor(g), ref="b")."""
        given = Arguments(call, None, "reference", "ref", "levels", "contrast")
        if not given.variables or len(given.variables) > 2 or given.variables[0].kind == "text":
            raise Fault('C() takes one variable, as in C(g) or C(g, reference="b").', call.at)
        levels = given.options.pop("levels", None)
        for first in [*given.variables[1:], *given.options.values()]:
            self.order += map(_level, named := _references(first))
            counts = "relevel" in call.value or "contr." in (first.value if first.function else "")
            if counts and named and named[0].kind == "number":
                raise Fault('R takes a number here for a position. Give the level in quotes: "2".', first.at)
        if levels:
            self.order, self.listed = [*self.order, *map(_level, read_items(levels))], True
        return given.variables[0]

    def learn(self, stats: Statistics, full: bool = False) -> Category:
        levels = stats.levels(name := self.variables[0].label)
        codes = Category(tuple(levels)).codes(Labels(np.arange(len(self.order)), tuple(self.order))).tolist()
        if self.listed and (others := [x for code, x in enumerate(levels) if code not in codes]):
            text = f'"{name}" has {quoted(others)}, which {self.node} does not list. Add them, or leave out '
            raise DataError("unseen_level", text, "their rows with ", Option("where"), ".", column=name)
        if codes[:1] == [UNSEEN] and not self.listed:
            text = f'"{name}" has no level "{self.order[0]}". It has {quoted(levels)}.'
            raise DataError("unknown_reference", text, column=name)
        first = [levels[code] for code in codes if code >= 0]
        return Category(tuple(dict.fromkeys([*first, *levels])), full)

    def suffixes(self, basis: Basis, stats: Statistics) -> list[str]:
        if self.variables[0].kind not in LOGIC:
            return basis.suffixes()
        return [x.replace("0", "False").replace("1", "True") for x in basis.suffixes()]


def _references(node: Node) -> list[Node]:
    """The level in `"b"`, `Treatment("b")` or `contr.treatment(base="b")`; none in a bare `Treatment`."""
    name = node.function or (known_as(node.value) if node.kind == "column" else "")
    if name in UNSUPPORTED:
        raise Fault(f"{node.value} {UNSUPPORTED[name]}.", node.at)
    if name != "Treatment":
        return [node]
    given = Arguments(node, None, "reference", "base")
    return [*given.variables, *given.options.values()][:1]


def _level(node: Node) -> str:
    if node.kind == "text" or node.label in TRUTHS:
        return str(node.value)
    if node.kind == "column":
        raise Fault(f'Put the level in quotes: reference="{node.value}".', node.at)
    return number_text(read_number(node))


def labels_of(variable: Node, chunk: Chunk) -> Labels:
    """The labels that a column, or arithmetic, has in these rows."""
    column = chunk.columns[variable.value] if variable.kind == "column" else None
    return column if isinstance(column, Labels) else as_labels(evaluate(variable, chunk))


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
