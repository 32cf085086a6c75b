"""Comparisons with text, dates and categories, which mean what the column's type makes of them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.data.labels import label_key
from phifit.data.source import ColumnType, Labels
from phifit.errors import DataError, suggestion
from phifit.expressions.building import number
from phifit.expressions.syntax import Node
from phifit.notes import Note

EQUALITIES = ("==", "!=", "in", "not in")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def is_literal(node: Node) -> bool:
    return node.kind in ("text", "number") or (node.kind == "minus" and node.args[0].kind == "number")


def literal(node: Node) -> str | float:
    return -node.args[0].value if node.kind == "minus" else node.value


def sides(node: Node) -> tuple[str, str, tuple[Node, ...]] | None:
    """The column, the relation and the values, if `node` compares a column with written values."""
    if node.kind != "test":
        return None
    (left, right), relation = node.args, node.value
    if right.kind == "column":
        left, right, relation = right, left, _MIRRORED.get(relation, relation)
    values = right.args if right.kind == "list" else (right,)
    return (left.value, relation, values) if left.kind == "column" and all(map(is_literal, values)) else None


def computed_with(node: Node) -> Iterator[str]:
    """The columns that must be numbers: all but those that are only tested for equality with values."""
    if node.kind == "column":
        yield node.value
    elif (found := sides(node)) is None or found[1] not in EQUALITIES:
        for arg in node.args:
            yield from computed_with(arg)


def compared_with_words(tree: Node) -> set[str]:
    """The columns that it takes for text, so that numbers among their labels are no error."""
    tests = filter(None, map(sides, tree.walk()))
    named = {name for name, _, values in tests if any(map(_is_word, values))}
    return named.difference(computed_with(tree)) if named else named


def _is_word(node: Node) -> bool:
    from phifit.data.cells.dates import read_date, read_time

    if node.kind != "text" or not isinstance(label_key(node.value), str):
        return False
    return (
        read_date(node.value, "dmy") is None and read_date(node.value, "mdy") is read_time(node.value) is None
    )


def matches(levels: Sequence[str], value: str | float) -> list[bool]:
    """Text is a label as it is spelt. A number or a truth value is any label that reads as it."""
    if isinstance(value, str) and value.lower() not in ("true", "false"):
        return [level == value for level in levels]
    key = label_key(value) if isinstance(value, str) else value
    return [label_key(level) == key for level in levels]


def among(labels: Labels, values: Sequence[Node]) -> Floats:
    """1 where the label is one of `values`, 0 where it is not, and NaN where it is missing."""
    found = np.any([matches(labels.levels, literal(value)) for value in values], axis=0)
    return np.append(found, np.nan)[labels.codes]


def absent_labels(tree: Node, levels: Mapping[str, Sequence[str]]) -> Iterator[Note]:
    """A note for each value that a column of text is tested for and never has, which may be misspelt."""
    for name, _, values in filter(None, map(sides, tree.walk())):
        for value in values if name in levels else ():
            if not any(matches(levels[name], literal(value))):
                hint = suggestion(str(literal(value)), levels[name], "values")
                yield Note("absent_label", f'No row of "{name}" has {value}. {hint}', column=name)


def typed(types: Mapping[str, ColumnType], node: Node) -> Node:
    """A rule for `Node.rewritten`: a value that is compared with numbers or dates becomes a number."""
    if (found := sides(node)) is None or (column := types.get(found[0])) is None:
        return node
    name, relation, values = found
    if column.kind == "label":
        if relation in EQUALITIES:
            return node
        fact = f'Column "{name}" holds text or categories, which {node} cannot put in order.'
        remedy = f'List those that are meant: {Node("column", name)} in ["a", "b"].'
        raise DataError("text_in_arithmetic", f"{fact} {remedy}", column=name)
    numbers = [_as_number(literal(value), name, column) for value in values]
    if column.precision > EPS and column.kind == "number":
        # 0.1 in single precision is not 0.1, and the value must compare alike in either.
        with np.errstate(over="ignore"):
            stored = np.array(numbers, np.float32 if column.precision < 1e-6 else np.float16).tolist()
        if stored != numbers and relation in EQUALITIES:
            numbers, relation = numbers + stored, "in" if relation in ("==", "in") else "not in"
        elif stored != numbers:
            numbers = [(max if relation in ("<=", ">") else min)(*numbers, *stored)]
    items = tuple(map(number, dict.fromkeys(numbers)))
    right = Node("list", args=items) if relation.endswith("in") else items[0]
    return node._replace(value=relation, args=(Node("column", name), right))


def _as_number(value: str | float, name: str, column: ColumnType) -> float:
    from phifit.data.cells.dates import is_zoned, read_date, read_time

    found: str | float | None
    if column.kind == "date":
        example = '"2024-01-31T09:00+01:00" or "2024-01-31T00:00Z"' if column.zoned else '"2024-01-31"'
        holds = f"dates {'with' if column.zoned else 'without'} a time zone. Write one as {example}"
        days = {read_date(str(value), order) for order in ("dmy", "mdy")} - {None}
        found = days.pop() if len(days) == 1 and is_zoned(str(value)) == column.zoned else None
    elif column.kind == "duration":
        holds = 'durations. Write one as "36:00:00", or as a number of days'
        found = read_time(value) if isinstance(value, str) else value
    else:
        holds = "numbers. Compare it with a number"
        found = label_key(value) if isinstance(value, str) else value
    if found is None or isinstance(found, str):
        shown = Node("text" if isinstance(value, str) else "number", value)
        fact = f'Column "{name}" is compared with {shown}, but holds {holds}.'
        raise DataError("type_mismatch", fact, column=name)
    return float(found)
