"""`where`: the rows to fit, as a condition on the columns or as one truth value for each row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, dense
from phifit.data.cells.dates import is_zoned, read_date
from phifit.data.labels import label_key
from phifit.data.names import find_column, folded
from phifit.data.source import Chunk, ColumnType, Labels, Source, Table, add
from phifit.data.subset import Tally, subset
from phifit.errors import DataError, FormulaError, OptionError, bad_option
from phifit.expressions.arithmetic import SCREENS, check_arithmetic, truth
from phifit.expressions.conditions import (
    absent_labels,
    compared_with_words,
    computed_with,
    literal,
    matches,
    sides,
    typed,
)
from phifit.expressions.grammar import pointing_into, read_side
from phifit.expressions.syntax import LOGIC, Fault, Node, with_pi
from phifit.notes import Note, Option
from phifit.warning import warn

#: The name, in a source, of truth values that were passed.
MASK = "(where)"
_PLACES = ("line", "row")
_NOTHINGS = ("none", "na", "nan", "null", "np.nan")
_MENTION = Option("where", text="where")


class Where(NamedTuple):
    """`places` are the names in `tree` that say where a row is, and `extra` the values that were passed."""

    mention: Option
    tree: Node
    places: tuple[str, ...]
    extra: Mapping[str, Any]

    @classmethod
    def read(cls, given: Any, names: Sequence[str]) -> "Where":
        """`names` are the data's columns."""
        if not isinstance(given, str):
            if not hasattr(given, "__len__") or isinstance(given, Mapping):
                raise bad_option(
                    "where", given, 'a condition, such as "run == 1", or True or False for each row'
                )
            return cls(_MENTION, Node("column", MASK), (), {MASK: given})
        tree, known = Node("column", given) if given in names else _condition(given), set(map(folded, names))
        tree = tree if "pi" in known else tree.rewritten(with_pi)
        places = tuple(name for name in tree.columns() if name in _PLACES and name not in known)
        for name in (name for name in tree.columns() if name not in places):
            try:
                find_column(name, names)
            except DataError as error:
                hint = ' Text goes in quotes, as in g == "a".' * (error.code == "missing_column")
                hint = " To find missing values write isna(x)." if name.lower() in _NOTHINGS else hint
                raise DataError(error.code, Option("where", given), ": ", error.note, hint) from None
        return cls(Option("where", given), tree, places, {})

    @property
    def columns(self) -> list[str]:
        """Those that it reads of the data."""
        return [name for name in self.tree.columns() if name not in (*self.places, *self.extra)]

    def select(
        self, table: Table, names: list[str], *, labels: list[str], extra: dict[str, Any], threads: int | None
    ) -> Source:
        """`Table.select`, of the chosen rows."""
        own = [name for name in self.columns if name not in names]
        labels = [*labels, *compared_with_words(self.tree).intersection(own)]
        whole = table.select([*names, *own], labels=labels, extra={**extra, **self.extra}, threads=threads)
        return self.applied(whole, [*names, *extra])

    def applied(self, whole: Source, names: Collection[str], matrix: Sequence[str] = ()) -> Source:
        """The columns `names` in the chosen rows. `matrix` names the columns of "X", if there is one."""
        types = {name: whole.types["X" if name in matrix else name] for name in (*self.columns, *self.extra)}
        # A column that the model takes as a category may hold numbers or dates for the condition.
        numeric = {*computed_with(self.tree.rewritten(_unscreened))}
        converted = {
            x for x, column in types.items() if column.kind == "label" and (x in numeric or column.dates)
        }
        for name in converted:
            # A file's labels stay as they were written, so only their text shows that they are dates.
            first = next(iter(whole.preview().columns[name].levels), "")
            dated = types[name].dates or (first[4:5] == "-" and read_date(first, "ymd") is not None)
            types[name] = (
                ColumnType("date", zoned=types[name].zoned or is_zoned(first))
                if dated
                else ColumnType("number")
            )
        tree = self.tree.rewritten(partial(typed, types))
        test = _Test(
            self.mention, tree, self.places, {name: types[name].kind for name in converted}, tuple(matrix)
        )
        return subset(whole, test, names, partial(self._report, whole, tree, types))

    def _report(
        self, whole: Source, tree: Node, types: Mapping[str, ColumnType], tally: Tally
    ) -> tuple[Note, ...]:
        texts = [name for name, column in types.items() if column.kind == "label"]
        absent = tuple(dict.fromkeys(_absent(whole, tree, texts)))
        if not tally.kept and tally.rows:
            fact = f" holds for none of the {tally.rows:,} rows."
            raise DataError(
                "no_rows", self.mention, fact, *(f" {x}" for x in absent or ["Check its values."])
            )
        for note in absent:
            warn(note)
        count = tally.rows - tally.kept
        cause = f", {tally.undecided:,} of them for a missing value in it" * bool(tally.undecided)
        text = f" left out {count:,} of {tally.rows:,} rows{cause}."
        return Note("excluded_rows", self.mention, text, count=count, undecided=tally.undecided), *absent


def _condition(text: str) -> Node:
    try:
        with pointing_into(text):
            check_arithmetic(tree := read_side(text).unwrapped, learnt=SCREENS)
            if not (tree.kind in (*LOGIC, "column") or tree.function in SCREENS) or not tree.columns():
                raise Fault('This is no condition on a column. Write one such as "x > 0".', tree.at)
    except FormulaError as error:
        raise OptionError("bad_option", _MENTION, ": ", error.note, option="where") from None
    return tree


def _unscreened(node: Node) -> Node:
    """Any column can be tested for missing values."""
    return Node("number", 0.0) if node.function in SCREENS and node.args[0].kind == "column" else node


def _absent(whole: Source, tree: Node, texts: list[str]) -> Iterator[Note]:
    """Only a label that the preview lacks costs a sweep."""
    tests = [found for found in filter(None, map(sides, tree.walk())) if found[0] in texts]
    if tests:
        wanted = [(name, literal(value)) for name, _, values in tests for value in values]
        seen = _labels_seen(wanted, whole.preview())
        if any(absent_labels(tree, _by_column(seen, texts))):
            seen += whole.sweep(partial(_labels_seen, wanted), add)
        yield from absent_labels(tree, _by_column(seen, texts))


def _labels_seen(wanted: list[tuple[str, str | float]], chunk: Chunk) -> list[tuple[str, str]]:
    """The labels that are wanted, and a few others to offer in their place."""
    found = []
    for name, value in wanted:
        levels = chunk.columns[name].levels
        pairs = enumerate(zip(levels, matches(levels, value), strict=True))
        found += [(name, level) for code, (level, same) in pairs if same or code < 50]
    return found


def _by_column(seen: list[tuple[str, str]], names: list[str]) -> dict[str, list[str]]:
    return {name: sorted({level for own, level in seen if own == name}) for name in names}


@dataclass(frozen=True)
class _Test:
    """1, 0 or NaN for each row. `converted` has the kind that a column of labels is to be read as."""

    mention: Option
    tree: Node
    places: tuple[str, ...]
    converted: Mapping[str, str]
    matrix: tuple[str, ...]

    def __call__(self, chunk: Chunk) -> Floats:
        columns = {name: self._column(name, chunk) for name in self.tree.columns()}
        answers = truth(self.tree, chunk._replace(columns=columns))
        if self.tree.kind == "column" and (other := np.flatnonzero(np.abs(answers * (answers - 1)) > 0)).size:
            fact = f" is {answers[other[0]]:g} at {chunk.place(int(other[0]))}, and neither True nor False."
            raise DataError("not_booleans", self.mention, fact, ' Give a condition, such as "row in [3, 5]".')
        return answers

    def _column(self, name: str, chunk: Chunk) -> Floats | Labels:
        if name in self.places:
            if (numbers := chunk.positions() if name == "row" else chunk.lines()) is None and chunk.size:
                fact = (
                    ': there is no column "line", and only text files and workbooks have lines of their own.'
                )
                raise DataError("missing_column", self.mention, fact, ' Use "row", the position from 0.')
            return np.empty(0) if numbers is None else numbers.astype(float)
        if name in self.matrix:
            column = chunk.columns["X"][:, [self.matrix.index(name)]]
            return dense(column).ravel()
        if name not in self.converted:
            return chunk.columns[name]
        labels, dated = chunk.columns[name], self.converted[name] == "date"
        values = [read_date(x, "ymd") if dated else label_key(x) for x in labels.levels]
        if words := [x for x in values if not isinstance(x, float)]:
            fact = f' needs numbers in "{name}", which holds text such as "{words[0]}".'
            remedy = f' Compare it with labels, as in {Node("column", name)} in ["a", "b"].'
            raise DataError("text_in_arithmetic", self.mention, fact, remedy, column=name)
        return np.array([*values, np.nan])[labels.codes]
