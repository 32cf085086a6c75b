"""Linear constraints on coefficients, read from text. Nothing in the text is run.

    constraint = sum ("<=" | ">=" | "==" | "=") sum ...
    sum        = product (("+" | "-") product)...
    product    = atom (("*" | "/") atom)...
    atom       = number | name | `name` | "(" sum ")" | "sum(" sum ")" | ("+" | "-") atom

Coefficients' names hold operators (`x**2`, `g[T.a-b]`), so no fixed grammar can find them: the longest
known name is taken at each place. A term's name, or `slopes`, stands for each of its coefficients.
"""

import re
from collections.abc import Sequence
from math import isfinite
from typing import NoReturn, TypeAlias

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.design.base import Design
from phifit.design.restrictions import Constraint
from phifit.errors import OptionError, quoted, suggestion
from phifit.rows.working_basis import WorkingBasis

#: Multipliers by position of the coefficient; the constant is at `_ONE`.
_Linear: TypeAlias = dict[int, float]
_ONE = -1
_MAX_DEPTH = 50
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NAME_GOES_ON = re.compile(r"[\w.\[(:]")
#: A number, the start of a call, or a sign; and anything else, which can only be meant for a name.
_NO_NAME = re.compile(rf"{_NUMBER.pattern}|np\.pi\b|[^\W\d][\w.]*\(|[^\w`]")
_UNKNOWN = re.compile(r"`[^`]*`|.([\w.:]|\*\*|\[[^]]*\])*")
_WORD = re.compile(r"(\*\*|\[[^]]*\]|\([^)]*\)|[^-+*/<>=()])+")
_SPELLINGS = {"^": "**", "≤": "<=", "≥": ">=", "−": "-"}
#: A coefficient this many roundings of its parts from a bound is at it.
_BOUND_ROUNDINGS = 1024


class Names:
    """The coefficients that a name stands for. Spaces around signs do not matter."""

    def __init__(self, design: Design, further: Sequence[str] = ()) -> None:
        groups = {"slopes": range(design.intercept, len(design.names))}
        groups |= {term.name: range(term.start, term.stop) for term in design.terms}
        self.exact = groups | {name: range(j, j + 1) for j, name in enumerate((*design.names, *further))}
        self.tight: dict[str, range | None] = {}
        for name, positions in self.exact.items():
            key = _tight(name)
            self.tight[key] = positions if self.tight.get(key, positions) == positions else None
        self._longest = max(map(len, self.tight))
        # Among a formula's coefficients x**2 reads as a name, whether or not the model has it.
        self._power = "**" if design.linear else ()

    def leading(self, text: str) -> str:
        """The longest name that the text starts with, if any."""
        for length in range(min(self._longest, len(text)), 0, -1):
            goes_on = _NAME_GOES_ON.match(text, length) or text.startswith(self._power, length)
            if text[:length] in self.tight and not goes_on:
                return text[:length]
        return ""

    def find(self, name: str, where: str) -> range:
        """The positions of `name`. `where` says, for a message, where it was written."""
        for found in self.exact.get(name), self.exact.get(f"`{name}`"), self.tight.get(_tight(name)):
            if found is not None:
                return found
        raise OptionError(
            "unknown_coefficient",
            f'There is no coefficient "{name}", in {where}. {suggestion(name, self.exact, "names")}',
            name=name,
        )


def read_constraints(texts: Sequence[str], design: Design, noun: str = "constraint") -> list[Constraint]:
    """Every single comparison that the texts make. Messages call a text by the `noun`.

    >>> from phifit.design.matrix import MatrixDesign
    >>> read_constraints(["x0 + 1 >= 2*x1"], MatrixDesign.of(2, True))[0][1:]
    ({2: 2.0, 1: -1.0}, 1.0, False)
    """
    if not texts:
        return []
    for text in texts:
        if not isinstance(text, str):
            raise OptionError("bad_constraint", f'The {noun} {text!r} is not text. Write it like "x >= 0".')
    names = Names(design)
    return [constraint for text in texts for constraint in _Reader(text, names, noun).comparisons()]


def spelt_as_arithmetic(text: str, design: Design, further: Sequence[str] = ()) -> str:
    """The text with each coefficient's full name in backticks, so that the formula's grammar can read it.

    The `further` names count as coefficients after the design's.

    >>> from phifit.design.matrix import MatrixDesign
    >>> spelt_as_arithmetic("-log(2) / x1", MatrixDesign.of(2, True))
    '-log(2)/`x1`'
    """
    names, every, rest, spelt = Names(design, further), (*design.names, *further), _tight(text), ""
    while rest:
        name, other = names.leading(rest), _NO_NAME.match(rest)
        if other and other.end() >= len(name):
            spelt, rest = spelt + other[0], rest[other.end() :]
            continue
        name = name or next(_UNKNOWN.finditer(rest))[0]
        base, power, exponent = name.partition("**")
        if power and name not in names.tight and base in names.tight:
            advice = f'There is no coefficient "{name}", in "{text}". A power is ({base})**{exponent or "n"}.'
            raise OptionError("unknown_coefficient", advice, name=name)
        found = [every[j] for j in names.find(name if name in names.tight else name.strip("`"), f'"{text}"')]
        if len(found) != 1:
            advice = f'"{name}" has {len(found)} coefficients, in "{text}". Name one: {quoted(found)}.'
            raise OptionError("bad_estimate", advice, name=name)
        spelt, rest = spelt + "`" + found[0].replace("`", "``") + "`", rest[len(name) :]
    return spelt


def as_matrix(constraints: Sequence[Constraint], width: int) -> tuple[Floats, Floats]:
    """A row of multipliers for each constraint, and the limits."""
    matrix = np.zeros((len(constraints), width))
    for row, constraint in zip(matrix, constraints, strict=True):
        row[list(constraint.multipliers)] = list(constraint.multipliers.values())
    return matrix, np.array([constraint.limit for constraint in constraints])


def onto_bounds(
    constraints: Sequence[Constraint], basis: WorkingBasis, working: Floats, user: Floats
) -> Floats:
    """`user`, with coefficients that only the rounding of their conversion keeps off a bound put on it."""
    sizes = np.abs(working * basis.scale)
    if basis.design.intercept:
        sizes[0] += np.abs(basis.shift) @ sizes + abs(basis.response_shift[0])
    if (to_user := basis.design.to_user) is not None:
        sizes = np.abs(to_user[0]) @ sizes
    if basis.design.origin is not None:
        sizes += np.abs(basis.design.origin)
    user = user.copy()
    for constraint in constraints:
        if len(constraint.multipliers) == 1:
            ((j, multiplier),) = constraint.multipliers.items()
            bound = constraint.limit / multiplier + 0.0
            if abs(user[j] - bound) <= _BOUND_ROUNDINGS * EPS * sizes[j]:
                user[j] = bound
    return user


def _tight(text: str) -> str:
    if text.isalnum():
        return text
    for sign, plain in _SPELLINGS.items():
        text = text.replace(sign, plain)
    return re.sub(r" (?!\w)|(?<!\w) ", "", " ".join(text.split()))


class _Reader:
    """Recursive descent. Each value is a list, with one entry for each coefficient of a group."""

    def __init__(self, text: str, names: Names, noun: str) -> None:
        self.text, self.rest, self.names, self.depth = text, _tight(text), names, 0
        self.quoted_text = f'{noun} "{text}"'

    def comparisons(self) -> list[Constraint]:
        left, found = self._sum(), []
        while sign := self._take("<=", ">=", "==", "="):
            right = self._sum()
            small, large = (right, left) if sign == ">=" else (left, right)
            found += [self._constraint(one, sign[0] == "=") for one in self._added(small, large, -1.0)]
            left = right
        if strict := self._take("<", ">"):
            self._fail(f'has a strict "{strict}", under which there may be no optimum. Write "{strict}="')
        if self.rest:
            several = self.rest.startswith((",", ";", "&", "and"))
            remedy = "Give each constraint separately" if several else 'Write it like "0 <= a + 2*b <= 1"'
            self._fail(f'cannot be read from "{self.rest}". {remedy}')
        if not found:
            self._fail("compares no coefficient. Use <=, >= or ==")
        return found

    def _constraint(self, difference: _Linear, equal: bool) -> Constraint:
        if not all(map(isfinite, difference.values())):
            self._fail("holds a number that is not finite. Leave out a side that has no limit")
        multipliers = {j: value for j, value in difference.items() if value and j != _ONE}
        if not multipliers:
            self._fail('limits no coefficient. Write it like "x >= 0"')
        return Constraint(self.text, multipliers, 0.0 - difference.get(_ONE, 0.0), equal)

    def _sum(self) -> list[_Linear]:
        total = self._product()
        while sign := self._take("+", "-"):
            total = self._added(total, self._product(), 1.0 if sign == "+" else -1.0)
        return total

    def _product(self) -> list[_Linear]:
        value = self._atom()
        while sign := self._take("*", "/"):
            other = self._atom()
            if sign == "*" and _number(other) is None:
                value, other = other, value
            if (number := _number(other)) is None:
                self._fail("is not linear. Multiply and divide coefficients by numbers only")
            if sign == "/" and number == 0:
                self._fail("divides by zero")
            value = [{j: v * number if sign == "*" else v / number for j, v in one.items()} for one in value]
        return value

    def _atom(self) -> list[_Linear]:
        number, name = _NUMBER.match(self.rest), self.names.leading(self.rest)
        if number and number.end() >= len(name):
            self.rest = self.rest[number.end() :]
            return [{_ONE: float(number[0])}]
        if name:
            return self._named(name, len(name))
        if ticked := re.match("`([^`]+)`", self.rest):
            return self._named(ticked[1], ticked.end())
        if opening := self._take("(", "sum(", "+", "-"):
            return self._nested(opening)
        if not (word := _WORD.match(self.rest)):
            self._fail("lacks a name or a number " + (f'before "{self.rest}"' if self.rest else "at its end"))
        return self._named(word[0], word.end())

    def _nested(self, opening: str) -> list[_Linear]:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            self._fail(f"nests more than {_MAX_DEPTH} deep. Multiply it out")
        if opening in "+-":
            value = self._added([{}], self._atom(), 1.0 if opening == "+" else -1.0)
        else:
            value = self._sum()
            if not self._take(")"):
                self._fail('lacks a ")"')
        self.depth -= 1
        return [_total([(one, 1.0) for one in value])] if opening == "sum(" else value

    def _named(self, name: str, length: int) -> list[_Linear]:
        self.rest = self.rest[length:]
        return [{j: 1.0} for j in self.names.find(name, f"the {self.quoted_text}")]

    def _added(self, left: list[_Linear], right: list[_Linear], sign: float) -> list[_Linear]:
        if len(left) == 1 or len(right) == 1:
            return [_total([(a, 1.0), (b, sign)]) for a in left for b in right]
        if len(left) != len(right):
            self._fail(f"pairs a group of {len(left)} coefficients with one of {len(right)}. Use sum()")
        return [_total([(a, 1.0), (b, sign)]) for a, b in zip(left, right, strict=True)]

    def _take(self, *tokens: str) -> str:
        token = next((token for token in tokens if self.rest.startswith(token)), "")
        self.rest = self.rest[len(token) :]
        return token

    def _fail(self, fault: str) -> NoReturn:
        raise OptionError("bad_constraint", f"The {self.quoted_text} {fault}.", text=self.text)


def _number(value: list[_Linear]) -> float | None:
    return value[0][_ONE] if len(value) == 1 and value[0].keys() == {_ONE} else None


def _total(parts: list[tuple[_Linear, float]]) -> _Linear:
    total: _Linear = {}
    for part, factor in parts:
        for j, value in part.items():
            total[j] = total.get(j, 0.0) + factor * value
    return total
