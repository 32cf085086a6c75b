"""An equation as a spreadsheet's formula."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from phifit.data.source import ColumnType
from phifit.display.equations.code import Code, as_moments, as_numbers
from phifit.display.equations.sql import SIGNS, Sql
from phifit.errors import OptionError
from phifit.expressions.arithmetic import RELATIONS
from phifit.expressions.syntax import Node, number_text

#: Excel's limits: characters in a formula, digits in a number, characters in a text, values of CHOOSE, and
#: functions inside one another.
_LENGTH, _DIGITS, _TEXT, _CHOICES, _NESTING = 8192, 15, 255, 254, 64
#: A spreadsheet's number for 1970-01-01, and the first past its last date: 20240110 is no serial number.
_EPOCH, _NO_DATE = 25569, 2958466


class Excel(Code):
    functions: ClassVar[dict[str, str]] = {
        **Sql.functions,
        "from": "({}>={})",
        "below": "({}<{})",
        # An empty cell would count as 0, where the condition has no answer.
        **{
            sign: f'IF(OR({{0}}="",{{1}}=""),NA(),1*(1*({{0}}){SIGNS.get(sign, sign)}1*({{1}})))'
            for sign in RELATIONS
        },
        "where": "IF({}=1,{},{})",
        "floor": "INT({})",
        "within": "IF(ABS({})<={},0,NA())",
        "mod": "MOD({},{})",
        "at_zero": "IF(1*{}=0,{},{})",
        # Of a bare cell, these would pass over text.
        "maximum": "MAX(1*({}),1*({}))",
        "minimum": "MIN(1*({}),1*({}))",
        "bump": "EXP({})",
        "exp": "EXP({})",
        "expm1": "(TANH(({0})/2)*(EXP({0})+1))",
        "log1p": "IF(ABS({0})<0.01,2*ATANH(({0})/(2+{0})),LN(1+{0}))",
    }

    def __init__(self, types: Mapping[str, ColumnType], matrix: bool) -> None:
        super().__init__(types, matrix)
        self.cells = {name: f"{_letters(position)}2" for position, name in enumerate(types)}

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        """N() of text is zero, which is how a formula carries a remark."""
        legend = ", ".join(
            f"{cell} is {' '.join(self.heading(name).split())}{' in UTC' * self.types[name].zoned}"
            for name, cell in self.cells.items()
        )
        remark = f" + N({self.level(legend)})" if self.cells and not self.matrix else ""
        dates = [cell for name, cell in self.cells.items() if self.types[name].kind == "date"]
        guards = "".join(f" + IF(1*{cell}<{_NO_DATE},0,NA())" for cell in dates)
        formulas = [f"={self.spell(tree)}{guards}{remark}" for tree in trees]
        _check(max(map(len, formulas)), _LENGTH, "characters")
        _check(max(map(_nesting, trees)), _NESTING, "functions inside one another")
        return "\n".join(formulas)

    def spell(self, node: Node) -> str:
        """A spreadsheet reads -x^2 as (-x)^2."""
        return f"-1*{self.operand(node.args[0], 'minus')}" if _negates_power(node) else super().spell(node)

    def column(self, name: str) -> str:
        return f"({self.cells[name]} - {_EPOCH})" if self.types[name].kind == "date" else self.cells[name]

    def number(self, value: float) -> str:
        return number_text(value).upper()

    def offset(self, value: float) -> str:
        """A spreadsheet cuts a number to 15 digits, which a subtraction would expose. A sum keeps all."""
        head = float(f"{value:.{_DIGITS}g}")
        return self.number(value) if head == value else f"({self.number(head)}{value - head:+.3E})"

    def level(self, label: str) -> str:
        pieces = [label[start : start + _TEXT] for start in range(0, len(label) or 1, _TEXT)]
        return "&".join(super(Excel, self).level(piece) for piece in pieces)

    def lookup(self, name: str, levels: list[str], values: list[str], others: bool = False) -> str:
        """An unknown level chooses number 0, which is an error."""
        if others:
            tests = (f"IFERROR({test},0)" for test in self._tests(name, levels))
            return f'IF({self.cells[name]}="",NA(),0+{"+".join(tests)})'
        _check(len(levels), _CHOICES, f'levels of "{name}"')
        position = "+".join(f"{number}*{test}" for number, test in enumerate(self._tests(name, levels), 1))
        return f"CHOOSE({position},{','.join(values)})"

    def _tests(self, name: str, levels: list[str]) -> list[str]:
        cell, moments, numbers = self.column(name), as_moments(levels), as_numbers(levels)
        if moments and not any(moment % 1000 for moment in moments):
            return [f"(ROUND(({cell} - {_EPOCH})*86400000,0)={moment // 1000})" for moment in moments]
        if numbers and set(numbers) <= {0, 1}:  # A cell's TRUE is no text, but joins to one.
            return [f'(({cell}&""="{number:.0f}")+({cell}&""="{bool(number)}"))' for number in numbers]
        if numbers:  # A product reads a number that was entered as text.
            return [f"(1*{cell}={'-' * (number < 0)}{self.offset(abs(number))})" for number in numbers]
        return [f"EXACT({cell},{self.level(level)})" for level in levels]  # = would ignore letter case.


def _check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise OptionError(
            "equation_too_large",
            f"This equation has {count:,} {what}, and a spreadsheet's formula holds {limit:,}. "
            'Use the style "python" or "sql", or a smaller model.',
        )


def _nesting(node: Node) -> int:
    """A lookup and a test of estimability each take two functions."""
    own = (
        2
        if node.function in ("lookup", "within", "among", *RELATIONS)
        else node.function not in (None, "offset")
    )
    return own + max(map(_nesting, node.args), default=0)


def _negates_power(node: Node) -> bool:
    if node.kind != "minus":
        return False
    first = node.args[0].args[0] if node.args[0].kind == "product" else node.args[0]
    return first.kind == "power"


def _letters(position: int) -> str:
    """A spreadsheet's name for a column: A, ..., Z, AA, ..."""
    return (_letters(position // 26 - 1) if position >= 26 else "") + chr(ord("A") + position % 26)
