"""An equation as a Python function that needs NumPy alone."""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from phifit.data.source import ColumnType
from phifit.display.equations.code import Code, as_moments
from phifit.expressions.arithmetic import FUNCTIONS, RELATIONS
from phifit.expressions.syntax import Node

#: The functions that read columns. An equation holds those that it calls.
_READERS = {
    "_times": """
def _times(values, dtype):
    def plain(value):
        value = getattr(value, "start_time", value)
        if str(value) in ("None", "nan", "NaT", "<NA>"):
            return None
        if np.asarray(value).dtype.kind in "Uiuf":  # Of text and numbers, only ISO dates are unambiguous.
            text = str(value).removesuffix(".0")
            text = f"{text[:4]}-{text[4:6]}-{text[6:]}" if len(text) == 8 and text.isdigit() else text
            return text if dtype[0] == "M" and text[:4].isdigit() and text[4:5] == "-" else None
        if hasattr(value, "hour") and not hasattr(value, "day"):
            return (value.hour * 3600 + value.minute * 60 + value.second) * 10**6 + value.microsecond
        return value.replace(tzinfo=None) - value.utcoffset() if getattr(value, "tzinfo", None) else value

    values = np.asarray(values)
    return values if values.dtype.kind in "mM" else np.array(list(map(plain, values.ravel().tolist())), dtype)
""",
    "_days": """
def _days(values):
    values = np.asarray(values)
    if values.dtype.kind not in "mM":
        return np.asarray(values, float)
    day = np.timedelta64(1, "D")
    values = values - np.datetime64(0, "D") if values.dtype.kind == "M" else values
    with np.errstate(invalid="ignore"):
        return values // day + values % day / day
""",
    "_written": """
def _written(values, comma, fractions_below=None):
    def number(value):
        text = value.replace(",", ".") if comma and isinstance(value, str) else str(value)
        grouped = comma and isinstance(value, str) and len(value.strip("% ").partition(".")[2]) == 3
        if grouped or text in ("None", "<NA>"):
            return np.nan
        if "%" in text and fractions_below is not None:
            return float(text.replace("%", "")) / 100
        return float(text) if fractions_below is None or abs(float(text)) < fractions_below else np.nan

    return np.array(list(map(number, np.ravel(values).tolist())), float)
""",
    "_test": """
def _test(relation, a, b):
    return np.where(np.isnan(a) | np.isnan(b), np.nan, relation(a, b))
""",
    "_where": """
def _where(condition, a, b):
    return np.where(condition == 1, a, np.where(condition == 0, b, np.nan))
""",
    "_others": """
def _others(values):
    gaps = ("None", "nan", "NaT", "<NA>")
    labels = np.ravel(np.asarray(values, object)).tolist()
    return np.array([0.0 if (x if isinstance(x, str) else str(x) not in gaps) else np.nan for x in labels])
""",
    "_codes": """
def _codes(values, levels):
    def key(text):
        try:
            number = float({"false": "0", "true": "1"}.get(text.lower(), text))
        except ValueError:
            return text
        return number if abs(number) < 2**53 else text

    values, keys = np.ravel(values), {}
    for code, level in enumerate(levels):
        keys[key(level)] = -1 if key(level) in keys else code
    keys.update({level: code for code, level in enumerate(levels)})
    texts, rows = np.unique((_days(values) if values.dtype.kind == "m" else values).astype(str), False, True)
    codes = np.array([keys.get(x, keys.get(key(x), -1)) for x in texts.tolist()], int)[rows]
    if values.dtype.kind == "O":
        codes[[str(x) in ("None", "nan") and not isinstance(x, str) for x in values]] = -1
    return codes
""",
}


class Python(Code):
    functions: ClassVar[dict[str, str]] = {
        "from": "np.where({} >= {}, 1.0, 0.0)",
        "below": "np.where({} < {}, 1.0, 0.0)",
        "within": "np.where(np.abs({}) <= {}, 0.0, np.nan)",
        "mod": "np.mod({}, {})",
        "bump": "np.exp({})",
        "at_zero": "np.where({} == 0, {}, {})",
        "where": "_where({}, {}, {})",
        **{sign: f"_test(np.{relation.__name__}, {{}}, {{}})" for sign, relation in RELATIONS.items()},
        **{name: f"np.{name}({{}})" for name in FUNCTIONS},
        **{name: f"np.{name}({{}}, {{}})" for name in ("maximum", "minimum")},
        **{name: f"np.vectorize(math.{name}, [float])({{}})" for name in ("erf", "erfc")},
    }
    raised = "{}**{}"

    def __init__(self, types: Mapping[str, ColumnType], matrix: bool) -> None:
        super().__init__(types, matrix)
        #: The variable that holds each way of reading a column.
        self.variables: dict[str, str] = {}
        self.taken = {"np", "math", "data", "float", "X", *keyword.kwlist}
        self.positions = {name: position for position, name in enumerate(types)}
        self.readers: set[str] = set()

    def document(self, names: Sequence[str], trees: Sequence[Node]) -> str:
        sums = ["(\n" + "".join(f"        {term}\n" for term in self.terms(tree)) + "    )" for tree in trees]
        called = {node.function for tree in trees for node in tree.walk()}
        imports = "import math\n\n" * bool(called & {"erf", "erfc"}) + "import numpy as np\n"
        lines = ['@np.errstate(all="ignore")'] * bool(called & {"at_zero", "where"})
        self.readers |= {
            "_test" if name in RELATIONS else f"_{name}" for name in called & {*RELATIONS, "where"}
        }
        lines.append(f"def predict({'X' if self.matrix else 'data'}):")
        if self.matrix:
            matrix = self._numbers("X", next(iter(self.types.values())))
            lines.append(f"    X = {matrix}.reshape(-1, {len(self.types)})")
        lines += [f"    {variable} = {reading}" for reading, variable in self.variables.items()]
        stacked = f"np.column_stack(np.broadcast_arrays({', '.join(sums)}))"
        lines.append(f"    return {sums[0] if len(sums) == 1 else stacked}\n")
        readers = (source for name, source in _READERS.items() if name in self.readers)
        return "\n\n".join([imports, "\n".join(lines)]) + "".join(f"\n{x}" for x in readers)

    def column(self, name: str) -> str:
        if self.matrix:
            return self._variable(name, f"X[:, {self.positions[name]}]")
        return self._variable(name, self._numbers(self._values(name), self.types[name]))

    def lookup(self, name: str, levels: list[str], values: list[str], others: bool = False) -> str:
        labels = self._values(name)
        if self.types[name].kind != "label":
            labels = self.column(name)
        elif as_moments(levels):
            labels = f'np.datetime_as_string(_times({labels}, "M8[us]").astype("M8[us]"), "auto")'
            self.readers.add("_times")
        self.readers |= {"_codes", "_days"}
        codes = self._variable(name, f"_codes({labels}, {levels!r})")
        tests = ", ".join(f"{codes} == {code}" for code in range(len(levels)))
        self.readers |= {"_others"} if others else set()
        rest = self._variable(name, f"_others({self._values(name)})") if others else "np.nan"
        return f"np.select([{tests}], [{', '.join(values)}], {rest})"

    def _values(self, name: str) -> str:
        heading = self.heading(name)
        return (
            f"data[{name!r}]"
            if heading == name
            else f"data[{heading!r} if {heading!r} in data else {name!r}]"
        )

    def _numbers(self, values: str, column: ColumnType) -> str:
        if column.kind in ("date", "duration"):
            self.readers |= {"_times", "_days"}
            return f'_days(_times({values}, "{"M" if column.kind == "date" else "m"}8[us]"))'
        if column.percent or column.decimal == ",":
            self.readers.add("_written")
            percent = f", {column.fractions_below!r}" * column.percent
            return f"_written({values}, {column.decimal == ','}{percent})"
        if column.loose:
            self.readers.add("_days")
            return f"_days({values})"
        return f"np.asarray({values}, float)"

    def _variable(self, name: str, reading: str) -> str:
        if reading not in self.variables:
            variable = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
            variable = variable if variable.isidentifier() else f"x{variable}"
            while variable in self.taken:
                variable += "_"
            self.taken.add(variable)
            self.variables[reading] = variable
        return self.variables[reading]
