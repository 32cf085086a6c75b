"""How Python, SQL and a spreadsheet spell a tree of arithmetic, so that it runs."""

import keyword
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from phifit.data.labels import label_key, number_label
from phifit.data.source import ColumnType
from phifit.data.values import BOOLEAN_LEVELS
from phifit.display.equation_styles import Text
from phifit.errors import OptionError
from phifit.formula.syntax import Node, number_text

#: Terms in one bracket: SQLite and Python's compiler limit the depth that a long sum parses to.
_GROUP = 100
_EXCEL_LENGTH, _EXCEL_DIGITS, _EXCEL_TEXT = 8192, 15, 255
#: 1970-01-01 as a spreadsheet's date.
_EXCEL_EPOCH = 25569


class _Code(Text, ABC):
    """What the styles that are run have in common."""

    lookups = True

    @abstractmethod
    def lookup(self, column: Node, levels: Sequence[Node], values: Sequence[Node]) -> str:
        """The value that goes with the column's level, and no number for any other level."""

    def spell(self, node: Node) -> str:
        if node.function == "lookup":
            return self.lookup(node.args[0], node.args[1::2], node.args[2::2])
        return super().spell(node)

    def terms(self, node: Node) -> list[str]:
        terms = super().terms(node)
        if len(terms) <= _GROUP:
            return terms
        groups = (" ".join(terms[start : start + _GROUP]) for start in range(_GROUP, len(terms), _GROUP))
        return [*terms[:_GROUP], *(f"+ (0 {group})" for group in groups)]

    def choices(self, levels: Sequence[Node]) -> list[str]:
        """The levels as numbers if that is what they all are, and else as text."""
        labels = [level.value for level in levels]
        return labels if _are_numbers(labels) else list(map(self.level, labels))


def _are_numbers(labels: Sequence[str]) -> bool:
    return all(not isinstance(key := label_key(x), str) and number_label(key) == x for x in labels)


def _are_truths(levels: Sequence[Node]) -> bool:
    return {level.value for level in levels} <= set(BOOLEAN_LEVELS)


class Python(_Code):
    functions: ClassVar[dict[str, str]] = {
        "from": "np.where({} >= {}, 1.0, 0.0)",
        "below": "np.where({} < {}, 1.0, 0.0)",
        **{name: f"np.{name}({{}})" for name in "log log2 log10 log1p exp sqrt abs sin cos".split()},  # noqa: SIM905
    }
    raised = "{}**{}"

    def __init__(self, types: Mapping[str, ColumnType], matrix: bool) -> None:
        super().__init__(types, matrix)
        self.identifiers: dict[str, str] = {}
        taken = {"np", "data", "float", "str", *keyword.kwlist}
        for name in types:
            identifier = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
            identifier = identifier if identifier.isidentifier() else f"x{identifier}"
            while identifier in taken:
                identifier += "_"
            taken.add(identifier)
            self.identifiers[name] = identifier

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        lines = ["import numpy as np", "", "", f"def predict({'X' if self.matrix else 'data'}):"]
        if self.matrix:
            lines.append(f"    X = np.asarray(X, float).reshape(-1, {len(self.types)})")
        for position, (name, identifier) in enumerate(self.identifiers.items()):
            lines.append(f"    {identifier} = {f'X[:, {position}]' if self.matrix else self._reading(name)}")
        sums = ["(\n" + "".join(f"        {term}\n" for term in self.terms(tree)) + "    )" for tree in trees]
        stacked = f"np.column_stack(np.broadcast_arrays({', '.join(sums)}))"
        return "\n".join([*lines, f"    return {sums[0] if len(sums) == 1 else stacked}", ""])

    def _reading(self, name: str) -> str:
        column, values = self.types[name], f"data[{name!r}]"
        if column.kind == "date":
            return f'(np.asarray({values}, "M8[us]") - np.datetime64("1970")) / np.timedelta64(1, "D")'
        text = column.kind == "label" and not _are_numbers(column.order or ())
        return f"np.asarray({values}, {'str' if text else 'float'})"

    def column(self, name: str) -> str:
        return self.identifiers[name]

    def level(self, label: str) -> str:
        return repr(label)

    def lookup(self, column: Node, levels: Sequence[Node], values: Sequence[Node]) -> str:
        tests = ", ".join(f"{self.spell(column)} == {choice}" for choice in self.choices(levels))
        return f"np.select([{tests}], [{', '.join(map(self.spell, values))}], np.nan)"


class Sql(_Code):
    functions: ClassVar[dict[str, str]] = {
        "from": "CASE WHEN {} >= {} THEN 1 ELSE 0 END",
        "below": "CASE WHEN {} < {} THEN 1 ELSE 0 END",
        "log": "LN({})",
        "log2": "(LN({})/LN(2.0))",
        "log1p": "LN(1.0 + {})",
        **{name: f"{name.upper()}({{}})" for name in ("log10", "exp", "sqrt", "abs", "sin", "cos")},
    }
    raised = "POWER({}, {})"

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        return ",\n".join(map(self.spell, trees))

    def product(self, node: Node) -> str:
        """Whole numbers would divide without remainder, or overflow, so a product starts with a float."""
        return ("" if node.args[0].kind == "number" else "1.0*") + super().product(node)

    def power(self, base: Node, exponent: Node) -> str:
        return self.raised.format(self.spell(base), self.spell(exponent))

    def column(self, name: str) -> str:
        quoted = '"' + name.replace('"', '""') + '"'
        if self.types[name].kind != "date":
            return quoted
        whole, seconds, whole_seconds = (f"strftime('%{part}', {quoted})" for part in "sfS")
        return f"(({whole} + ({seconds} - {whole_seconds}))/86400.0)"

    def number(self, value: float) -> str:
        return repr(value)

    def level(self, label: str) -> str:
        return "'" + label.replace("'", "''") + "'"

    def lookup(self, column: Node, levels: Sequence[Node], values: Sequence[Node]) -> str:
        pairs = zip(self.choices(levels), map(self.spell, values), strict=True)
        cases, tested = " ".join(f"WHEN {a} THEN {b}" for a, b in pairs), self.spell(column)
        if _are_truths(levels):  # a database may hold them as booleans, as 0 and 1, or as text
            words = " ".join(
                f"WHEN '{number}' THEN '{word}' WHEN '{word.lower()}' THEN '{word}'"
                for number, word in enumerate(BOOLEAN_LEVELS)
            )
            tested = f"(CASE LOWER(CAST({tested} AS VARCHAR(5))) {words} END)"
        return f"CASE {tested} {cases} END"


class Excel(_Code):
    functions: ClassVar[dict[str, str]] = {
        **Sql.functions,
        "from": "({}>={})",
        "below": "({}<{})",
    }

    def __init__(self, types: Mapping[str, ColumnType], matrix: bool) -> None:
        super().__init__(types, matrix)
        self.cells = {name: f"{_letters(position)}2" for position, name in enumerate(types)}

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        """N() of text is zero, which is how a formula carries a remark."""
        legend = ", ".join(f"{cell} is {' '.join(name.split())}" for name, cell in self.cells.items())
        remark = f" + N({self.level(legend)})" if self.cells and not self.matrix else ""
        formulas = [f"={self.spell(tree)}{remark}" for tree in trees]
        if (length := max(map(len, formulas))) > _EXCEL_LENGTH:
            raise OptionError(
                f"This equation has {length:,} characters, and a cell holds {_EXCEL_LENGTH:,}. "
                'Use the style "python" or "sql", or a smaller model.'
            )
        return "\n".join(formulas)

    def spell(self, node: Node) -> str:
        """A spreadsheet reads -x^2 as (-x)^2."""
        return f"-1*{self.operand(node.args[0], 'minus')}" if _negates_power(node) else super().spell(node)

    def column(self, name: str) -> str:
        return (
            f"({self.cells[name]} - {_EXCEL_EPOCH})" if self.types[name].kind == "date" else self.cells[name]
        )

    def number(self, value: float) -> str:
        return number_text(value).upper()

    def offset(self, value: float) -> str:
        """A spreadsheet cuts a number to 15 digits, which a subtraction would expose. A sum keeps all."""
        head = float(f"{value:.{_EXCEL_DIGITS}g}")
        return self.number(value) if head == value else f"({self.number(head)}{value - head:+.3E})"

    def level(self, label: str) -> str:
        pieces = [label[start : start + _EXCEL_TEXT] for start in range(0, len(label) or 1, _EXCEL_TEXT)]
        return "&".join(super(Excel, self).level(piece) for piece in pieces)

    def lookup(self, column: Node, levels: Sequence[Node], values: Sequence[Node]) -> str:
        """EXACT, because = ignores letter case. An unknown level chooses number 0, which is an error."""
        test = "({}={})" if _are_numbers([level.value for level in levels]) else "EXACT({},{})"
        if _are_truths(levels):  # a cell's TRUE is no text, but joins to one in capitals
            test = '({}&""={})'
        tests = (test.format(self.spell(column), choice) for choice in self.choices(levels))
        position = "+".join(f"{number}*{each}" for number, each in enumerate(tests, 1))
        return f"CHOOSE({position},{','.join(map(self.spell, values))})"


def _negates_power(node: Node) -> bool:
    if node.kind != "minus":
        return False
    first = node.args[0].args[0] if node.args[0].kind == "product" else node.args[0]
    return first.kind == "power"


def _letters(position: int) -> str:
    """A spreadsheet's name for a column: A, ..., Z, AA, ..."""
    return (_letters(position // 26 - 1) if position >= 26 else "") + chr(ord("A") + position % 26)
