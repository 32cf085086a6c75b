"""An equation as one SQL expression, which means the same to SQLite and to PostgreSQL.

They share no function for dates or durations, but write both alike, so these are read from their text.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from phifit.data.source import ColumnType
from phifit.display.equations.code import Code, as_moments, as_numbers
from phifit.display.equations.styles import TRIGONOMETRIC
from phifit.expressions.arithmetic import RELATIONS
from phifit.expressions.syntax import Node

_DIGITS = "0123456789"
SIGNS = {"==": "=", "!=": "<>"}


class Sql(Code):
    functions: ClassVar[dict[str, str]] = {
        "from": "CASE WHEN {} >= {} THEN 1 ELSE 0 END",
        "below": "CASE WHEN {} < {} THEN 1 ELSE 0 END",
        **{
            sign: f"CASE ({{}} {SIGNS.get(sign, sign)} {{}}) WHEN (1 = 1) THEN 1 WHEN (1 = 0) THEN 0 END"
            for sign in RELATIONS
        },
        "where": "CASE {} WHEN 1 THEN {} WHEN 0 THEN {} END",
        "within": "CASE WHEN ABS({}) <= {} THEN 0 END",
        # An underflow is an error in PostgreSQL, also in a product. `predict` ends its bumps here too.
        "bump": "CASE WHEN {0} < -300 THEN 0 ELSE EXP({0}) END",
        "exp": "CASE WHEN {0} < -650 THEN 0 ELSE EXP({0}) END",
        "mod": "({0} - {1}*FLOOR(({0})/{1}))",
        "log": "LN({})",
        "log2": "(LN({})/LN(2.0))",
        "log1p": "CASE WHEN ABS({0}) < 0.01 THEN 2*ATANH(({0})/(2.0 + {0})) ELSE LN(1.0 + {0}) END",
        "expm1": "CASE WHEN {0} < -40 THEN -1 ELSE TANH(({0})/2.0)*(EXP({0}) + 1) END",
        "at_zero": "CASE WHEN {} = 0 THEN {} ELSE {} END",
        # GREATEST and MAX pass over a NULL, or are not everywhere.
        "maximum": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
        "minimum": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
        **{
            name: f"{name.replace('arc', 'a').upper()}({{}})"
            for name in ("log10", "sqrt", "abs", "floor", "arcsinh", "erf", "erfc", *TRIGONOMETRIC)
        },
    }
    raised = "POWER({}, {})"

    def __init__(self, types: Mapping[str, ColumnType], matrix: bool) -> None:
        super().__init__(types, matrix)
        #: The name of each reading that is too long to repeat.
        self.aliases: dict[str, str] = {}
        #: The tests that the numeric columns hold numbers.
        self.guards: dict[str, None] = {}

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        sums = list(map(self.spell, trees))
        if self.guards:
            cases = " ".join(f"WHEN NOT {guard} THEN NULL" for guard in self.guards)
            sums = [f"CASE {cases} ELSE {each} END" for each in sums]
        inputs = ", ".join(f"{reading} AS {alias}" for reading, alias in self.aliases.items())
        return ",\n".join(
            f"(SELECT {each} FROM (SELECT {inputs}) AS phifit)" if inputs else each for each in sums
        )

    def product(self, node: Node) -> str:
        """Whole numbers would divide without remainder, or overflow, so a product starts with a float."""
        return ("" if node.args[0].kind == "number" else "1.0*") + super().product(node)

    def power(self, base: Node, exponent: Node) -> str:
        return self.raised.format(self.spell(base), self.spell(exponent))

    def column(self, name: str) -> str:
        column, text = self.types[name], self._text(name)
        if column.kind == "date":
            return self._alias(f"{_microseconds(text, None if column.loose else column.zoned)}/86400e6")
        if column.kind == "duration":
            return self._alias(_days(text))
        if column.percent:
            bare = f"REPLACE({text}, '%', '')"
            digits = f"REPLACE({bare}, ',', '.')" if column.decimal == "," else bare
            grouped = f" OR {text} <> {bare} AND TRIM({bare}) LIKE '%.___'" * (column.decimal == ",")
            fraction = f"WHEN ABS({_real(digits)}) < {column.fractions_below!r} THEN {_real(digits)}"
            percent = f"WHEN {text} <> {bare} THEN {_real(digits)}/100"
            return self._alias(
                f"CASE WHEN NOT ({_is_number(digits)}){grouped} THEN NULL {percent} {fraction} END"
            )
        if column.boolean:
            return self._alias(_truth(text))
        # SQLite's arithmetic takes '1,5' for 1 and '' for 0, but it ranks such text above every number.
        # Beside a cast it first converts text such as 1.500, which a decimal comma makes thousands.
        test = "+{} < 1e308" if column.decimal == "," else "{} < CAST(1e308 AS FLOAT)"
        self.guards[test.format(self._quoted(name))] = None
        return self._quoted(name)

    def number(self, value: float) -> str:
        return repr(value)

    def level(self, label: str) -> str:
        return "'" + label.replace("'", "''") + "'"

    def lookup(self, name: str, levels: list[str], values: list[str], others: bool = False) -> str:
        tested, choices = self._text(name), list(map(self.level, levels))
        if moments := as_moments(levels):
            tested, choices = self._alias(_microseconds(tested, None)), list(map(str, moments))
        elif numbers := as_numbers(levels):
            if self.types[name].kind != "label":
                tested = self.column(name)
            elif set(numbers) <= {0, 1}:
                tested = self._alias(_truth(tested))
            else:
                tested = self._alias(f"CASE WHEN {_is_number(tested)} THEN {_real(self._quoted(name))} END")
            choices = [_with_single(number, set(numbers)) for number in numbers]
        cases = (f"WHEN {tested} IN ({a}) THEN {b}" for a, b in zip(choices, values, strict=True))
        rest = f" WHEN {self._text(name)} <> '' THEN 0" * others
        return f"CASE {' '.join(cases)}{rest} END"

    def _quoted(self, name: str) -> str:
        return '"' + self.heading(name).replace('"', '""') + '"'

    def _text(self, name: str) -> str:
        return f"CAST({self._quoted(name)} AS TEXT)"

    def _alias(self, reading: str) -> str:
        return self.aliases.setdefault(reading, f"phifit_{len(self.aliases) + 1}")


def _with_single(number: float, levels: set[float]) -> str:
    """The level, and what it becomes if it is stored in single precision, unless that is another level."""
    single = np.float32(number)
    stored = float(str(single)) == number and float(single) not in levels
    return f"{number!r}, {float(single)!r}" if stored else repr(number)


def _real(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def _part(text: str) -> str:
    """The number in a part of a text, which is 0 if the text ends before it."""
    return _real(f"'0' || {text}")


def _is_number(text: str) -> str:
    """SQLite casts any other text to 0."""
    return (
        f"LTRIM(TRIM({text}), '+-.eE{_DIGITS}') = '' AND RTRIM({text}, ' .') <> RTRIM({text}, ' .{_DIGITS}')"
    )


def _truth(text: str) -> str:
    """A database may hold truth values as such, as numbers or as words."""
    words = f"WHEN LOWER({text}) = 'true' THEN 1 WHEN LOWER({text}) = 'false' THEN 0"
    return f"CASE {words} WHEN {_is_number(text)} THEN {_real(text)} END"


def _stepwise(text: str, steps: Sequence[str], result: str) -> str:
    """`result`, of the text as `t` and of what each step names."""
    table = f"(SELECT {text} AS t) AS s"
    for step in steps:
        table = f"(SELECT *, {step} FROM {table}) AS s"
    return f"(SELECT {result} FROM {table})"


def _microseconds(text: str, zoned: bool | None) -> str:
    """Since 1970 in UTC, from 2024-01-31 12:30:05.25+01:00 or its start; if it has a zone as `zoned` says.

    Years are counted from March, so that a leap day comes last and the months' lengths follow a line.
    """
    year, month, day = (f"CAST(SUBSTR(t || '-01', {at}) AS INTEGER)" for at in ("1, 4", "6, 2", "9, 2"))
    steps = [
        f"{year} - (14 - {month})/12 AS y, ({month} + 9) - ({month} + 9)/12*12 AS m, "
        f"REPLACE(LTRIM(SUBSTR(t, 17), ' :.{_DIGITS}'), ':', '') AS z",
        "REPLACE(SUBSTR(t, 17), ':', '') AS r",
    ]
    days = f"365*y + y/4 - y/100 + y/400 + (153*m + 2)/5 + {day} - 719469"
    hours, minutes, zone_hours, zone_minutes = (
        _part(f"SUBSTR({at}, 2)") for at in ("t, 12", "t, 15", "z, 2", "z, 4")
    )
    zone = f"(CASE WHEN z LIKE '-%' THEN -1 ELSE 1 END)*(60*{zone_hours} + {zone_minutes})"
    minutes = f"1440.0*({days}) + 60*{hours} + {minutes} - {zone}"
    seconds = _part("SUBSTR(r, 1, LENGTH(r) - LENGTH(z))")
    fields = " || ".join(f"SUBSTR(t, {at}, 2)" for at in (1, 3, 6, 9, 12, 15))
    valid = (
        f"t || '-01' LIKE '____-__-__%' AND LTRIM({fields}, '{_DIGITS}') = '' "
        f"AND (z = 'UTC' OR LTRIM(z, 'Zz+-{_DIGITS}') = '')"
    ) + ("" if zoned is None else f" AND z {'<>' if zoned else '='} ''")
    return _stepwise(text, steps, f"CASE WHEN {valid} THEN 6e7*({minutes}) + ROUND(1e6*{seconds}) END")


def _days(text: str) -> str:
    """From 36:00:00, or 1 day 12:00:00. A bare number has no unit, and gives no value."""
    steps = [
        f"CASE WHEN t LIKE '%day%' THEN LTRIM(t, '-{_DIGITS}') ELSE t END AS r",
        "LTRIM(r, ' days,+-') AS c",
        f"LTRIM(c, '{_DIGITS}') AS m",
    ]
    days = f"CASE WHEN r = t THEN 0 ELSE {_real('SUBSTR(t, 1, LENGTH(t) - LENGTH(r))')} END"
    hours, minutes, seconds = map(
        _part, ["SUBSTR(c, 1, LENGTH(c) - LENGTH(m))", "SUBSTR(m, 2, 2)", "SUBSTR(m, 5)"]
    )
    clock = f"(CASE WHEN r LIKE '%-%' THEN -1 ELSE 1 END)*(3600*{hours} + 60*{minutes} + {seconds})/86400"
    valid = f"m || ':' LIKE ':__:%' AND LTRIM(m, ':.{_DIGITS}') = '' OR (r <> t AND c = '')"
    return _stepwise(text, steps, f"CASE WHEN {valid} THEN {days} + {clock} END")
