"""Arithmetic as a graph in which equal pieces are one: its exact derivatives, and its instructions."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from math import log, nan, pi, sqrt
from operator import mul
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled import interpreter
from phifit.expressions.arithmetic import definition
from phifit.expressions.spellings import DEFINED
from phifit.expressions.syntax import LOGIC, Node

_FOLDED = ("add", "subtract", "multiply", "divide", "negative", "abs", "sqrt", "log")
_SIGNS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
#: Whole powers up to this are products, which round less than exp(k·log x) and are faster.
_LONGEST_PRODUCT = 64


class Value:
    """An operation on earlier values. A leaf has a `key`: its number, or the number of its slot or column."""

    def __init__(self, graph: "Graph", operation: str, args: tuple["Value", ...], key: float) -> None:
        self.graph, self.operation, self.args, self.key = graph, operation, args, key
        self.order = len(graph.values)
        self.varies: bool = operation == "column" or any(arg.varies for arg in args)
        self.slots: frozenset[int] = frozenset([int(key)] if operation == "slot" else ()).union(
            *(a.slots for a in args)
        )

    @property
    def number(self) -> float | None:
        return self.key if self.operation == "number" else None

    def call(self, operation: str, *others: "Value | float") -> "Value":
        return self.graph.apply(operation, self, *others)

    def __add__(self, other: "Value | float") -> "Value":
        return self.call("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.call("subtract", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.call("multiply", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.call("divide", other)

    def __rsub__(self, other: float) -> "Value":
        return self.graph.apply("subtract", other, self)

    def __rtruediv__(self, other: float) -> "Value":
        return self.graph.apply("divide", other, self)

    def __neg__(self) -> "Value":
        return self.call("negative")

    def __abs__(self) -> "Value":
        return self.call("abs")

    def __pow__(self, exponent: "Value | float") -> "Value":
        exponent = self.graph.lift(exponent)
        if (k := exponent.number) is None or k == 0 or abs(k) > _LONGEST_PRODUCT or (2 * k) % 1:
            return self.call("power", exponent, abs(self).call("log"))
        if k < 0:
            return 1 / self**-k
        if k % 1:
            return self.call("sqrt") ** (2 * k)
        return self if k == 1 else (self * self) ** (k // 2) * (self if k % 2 else 1)


class Graph:
    """Makes each value once."""

    def __init__(self) -> None:
        self.values: dict[tuple[object, ...], Value] = {}

    def leaf(self, operation: str, key: float) -> Value:
        return self._value(operation, (), key)

    def alias(self, operation: str, key: float, value: Value) -> None:
        """Let `value` stand for a leaf."""
        value.slots = self.leaf(operation, key).slots
        self.values[operation, key] = value

    def lift(self, operand: Value | float) -> Value:
        return operand if isinstance(operand, Value) else self.leaf("number", float(operand))

    def apply(self, operation: str, *operands: Value | float) -> Value:
        args = tuple(map(self.lift, operands))
        numbers = [arg.number for arg in args]
        if operation in _FOLDED and None not in numbers:
            with np.errstate(all="ignore"):
                return self.lift(getattr(np, operation)(*numbers))
        if operation in ("multiply", "chain"):
            for number, other in zip(numbers, args[::-1], strict=True):
                if number in (1, -1):
                    return other if number == 1 else -other
        if operation == "negative" and args[0].operation == "negative":
            return args[0].args[0]
        return self._value(operation, args, 0)

    def read(self, node: Node, leaf: Callable[[Node], Value]) -> Value:
        """The value of a tree, given those of its columns and parameters."""
        if node.kind in ("column", "parameter"):
            return leaf(node)
        if node.kind == "number":
            return self.lift(node.value)
        args = node.args[:1] + node.args[1].args if node.kind == "test" and "in" in node.value else node.args
        value, *others = (self.read(arg, leaf) for arg in args)
        if node.kind in LOGIC:
            return _logic(node.value or node.kind, value, others)
        if node.function == "where":
            return _where(value, *others)
        if node.function in DEFINED:
            given = dict(zip("xyz", [value, *others], strict=False))
            return self.read(definition(node.function), lambda x: given[x.value])
        if node.kind in ("minus", "power"):
            return value ** others[0] if others else -value
        if (name := node.function) in ("log2", "log10"):
            return value.call("log") / log(int(name[3:]))
        if name:
            return value if name == "I" else value.call(name, *others)
        for sign, other in zip(node.value, others, strict=True):
            value = value.call(_SIGNS[sign], other)
        return value

    def _value(self, operation: str, args: tuple[Value, ...], key: float) -> Value:
        if (name := (operation, key, *args)) not in self.values:
            self.values[name] = Value(self, operation, args, key)
        return self.values[name]


def _where(condition: Value, yes: Value | float, no: Value | float) -> Value:
    """A condition that is NaN is neither, and gives NaN."""
    size = abs(condition)
    return size.call("if_positive", yes, (size + 1).call("if_positive", no, nan))


def _logic(relation: str, first: Value, others: list[Value]) -> Value:
    """1 or 0."""
    match relation:
        case "not":
            return _where(first, 0, 1)
        case "and":
            return reduce(lambda a, b: _where(a, _where(b, 1, 0), 0), others, first)
        case "or":
            return reduce(lambda a, b: _where(a, 1, _where(b, 1, 0)), others, first)
        case "!=" | "not in":
            return reduce(mul, (_where(first - other, 1, 0) for other in others))
        case "==" | "in":
            return 1 - _logic("!=", first, others)
    lead = first - others[0] if relation in (">", "<=") else others[0] - first
    return _where(lead.call("maximum", 0), *((1, 0) if relation in ("<", ">") else (0, 1)))


#: The derivative of v = f(u), from u and v.
_SLOPES: dict[str, Callable[[Value, Value], Value]] = {
    "abs": lambda u, v: u.call("if_positive", 1, -1),
    "sqrt": lambda u, v: 0.5 / v,
    "exp": lambda u, v: v,
    "expm1": lambda u, v: u.call("exp"),
    "log": lambda u, v: 1 / u,
    "log1p": lambda u, v: 1 / (u + 1),
    "sin": lambda u, v: u.call("cos"),
    "cos": lambda u, v: -u.call("sin"),
    "tan": lambda u, v: v * v + 1,
    "arcsin": lambda u, v: 1 / ((1 - u) * (u + 1)).call("sqrt"),
    "arccos": lambda u, v: -1 / ((1 - u) * (u + 1)).call("sqrt"),
    "arctan": lambda u, v: 1 / (u * u + 1),
    "sinh": lambda u, v: u.call("cosh"),
    "cosh": lambda u, v: u.call("sinh"),
    "tanh": lambda u, v: 4 / (u.call("exp") + (-u).call("exp")) ** 2,
    "arcsinh": lambda u, v: 1 / (u * u + 1).call("sqrt"),
    "erf": lambda u, v: (-(u * u)).call("exp") * (2 / sqrt(pi)),
    "erfc": lambda u, v: (-(u * u)).call("exp") * (-2 / sqrt(pi)),
}


def derivatives(result: Value, factor: Value, count: int) -> list[Value]:
    """`factor` times the derivative by each of `count` slots, by the chain rule from the result down."""
    graph, totals = result.graph, {result: factor}
    for value in reversed(_needed([result])):
        if value in totals and value.args:
            if value.operation in ("if_positive", "floor"):
                shares = _of_steps(value, totals[value], count)
            else:
                shares = zip(value.args, _shares(value, totals[value]), strict=False)
            for arg, share in shares:
                totals[arg] = totals[arg] + share if arg in totals else share
    return [totals.get(graph.leaf("slot", j), graph.lift(0)) for j in range(count)]


def _of_steps(value: Value, total: Value, count: int) -> Iterator[tuple[Value, Value]]:
    """Each slot's share of a choice. The branch that is not taken may have no slope, so none is summed.

    The slope by a slot in the condition is 0, but is kept as a choice, which shows that it is not linear.
    """
    graph, (condition, *branches) = value.graph, value.args
    slopes = (derivatives(branch, total, count) for branch in branches or [graph.lift(0)] * 2)
    for j, (yes, no) in enumerate(zip(*slopes, strict=True)):
        if j in condition.slots or (yes.number, no.number) != (0, 0):
            yield graph.leaf("slot", j), condition.call("if_positive", yes, no)


def _shares(value: Value, total: Value) -> tuple[Value, ...]:
    """The result's derivative by each operand of `value`, given the one by `value` itself."""
    u, v = value.args[0], value.args[:2][-1]
    match value.operation:
        case "add":
            return total, total
        case "subtract":
            return total, -total
        case "negative":
            return (-total,)
        case "multiply":
            return total.call("chain", v), total.call("chain", u)
        case "divide":
            share = total.call("chain", 1 / v)
            return share, -share.call("chain", value)
        case "power":
            share = total.call("chain", value)
            return share.call("chain", v / u), share.call("chain", value.args[2])
        case "maximum" | "minimum":
            lead = u - v if value.operation == "maximum" else v - u
            return lead.call("if_positive", total, 0), lead.call("if_positive", 0, total)
    return (total.call("chain", _SLOPES[value.operation](u, value)),)


def rounding(result: Value) -> Value:
    """A bound, to first order, on the rounding in `result`, in units of the last place of 1.

    Each operation adds its own to what its operands bring. What no parameter enters counts as data.
    """
    graph, errors = result.graph, dict[Value, Value]()
    for value in _needed([result]):
        if value.operation == "if_positive":
            branches = (errors.get(branch, 0) for branch in value.args[1:])
            errors[value] = value.args[0].call("if_positive", *branches)
        elif value.args and value.slots and value.operation != "floor":
            slopes = zip(value.args, _shares(value, graph.lift(1)), strict=False)
            brought = (errors[arg].call("chain", abs(slope)) for arg, slope in slopes if arg in errors)
            errors[value] = sum(brought, abs(value) / 2)
    return errors.get(result, graph.lift(0))


def _needed(results: Sequence[Value]) -> list[Value]:
    """The values that the results come from, in an order in which they can be computed."""
    found, waiting = set[Value](), list(results)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += value.args
    return sorted(found, key=lambda value: value.order)


class Listing(NamedTuple):
    """The interpreter's instructions, their address, and the floats of room that they need."""

    code: Ints
    address: int
    room: int

    @staticmethod
    def of(results: Sequence[Value], slots: Sequence[int] | None = None) -> "Listing":
        """Each register is used again as soon as it can be, which keeps them all in the fastest cache."""
        values = _needed(results)
        last_use = {arg: value for value in values for arg in value.args if arg not in results}
        places: dict[Value, int] = {}
        spare, used, code = list[int](), 0, list[int]()
        for value in values:
            places[value] = spare.pop() if spare else (used := used + 1) * interpreter.PITCH
            spare += [places[arg] for arg in dict.fromkeys(value.args) if last_use.get(arg) is value]
            operands = [part for arg in value.args for part in (places[arg], -arg.varies)]
            key = np.float64(value.key).view(np.int64) if value.operation == "number" else value.key
            code += _instruction(value.operation, places[value], operands or [int(key)])
        for value in dict.fromkeys(results):
            if not value.varies:
                source, places[value] = places[value], (used := used + 1) * interpreter.PITCH
                code += _instruction("copy", places[value], [source, 0, source, -1])
        outputs = zip(results, slots or range(len(results)), strict=True)
        listed = [len(code) // interpreter.STRIDE, len(results), *code]
        listed += [part for value, slot in outputs for part in (places[value], slot)]
        array = np.array(listed, np.int64)
        return Listing(array, address(array), (used + 2) * interpreter.PITCH // 8)

    def tabulate(self, columns: Sequence[Floats], rows: int, theta: Floats) -> Floats:
        """The results, a row each."""
        columns = [np.ascontiguousarray(column, float) for column in columns]
        return self.tabulate_at(np.array([*map(address, columns)], np.int64), rows, theta)

    def tabulate_at(self, columns: Ints, rows: int, theta: Floats) -> Floats:
        """The same, given the columns' addresses."""
        out, places = np.empty((self.code[1], rows)), np.arange(len(theta))
        interpreter.tabulate(self.code, columns, address(theta), places, np.empty(self.room), out)
        return out


def _instruction(operation: str, target: int, operands: list[int]) -> list[int]:
    return [interpreter.OPERATIONS.index(operation), target, *operands, 0, 0, 0, 0, 0][: interpreter.STRIDE]


def address(array: np.ndarray) -> int:
    return array.ctypes.data
