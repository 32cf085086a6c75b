"""How categories are spelt, so that a value is the same category whatever held it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from phifit.arrays import Ints
from phifit.data.source import Labels

#: Whole numbers up to this size are exact in float64.
EXACT_INTEGERS = 2**53
NUMBER = re.compile(r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")


def number_label(value: float) -> str:
    """A number as a category.

    >>> number_label(1.0), number_label(2.5)
    ('1', '2.5')
    """
    value = float(value)
    return str(int(value)) if value.is_integer() and abs(value) <= EXACT_INTEGERS else repr(value)


def label_key(label: str) -> float | str:
    """What two spellings of one category share: the number, if the label reads as one that float64 holds."""
    if NUMBER.fullmatch(label) and abs(number := float(label)) < EXACT_INTEGERS:
        return number
    if label.lower() in ("true", "false"):
        return float(label.lower() == "true")
    return label


def label_of(value: Any) -> str:
    """Any value as a category."""
    if isinstance(value, float | np.floating):
        return number_label(float(str(value)))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.datetime64):
        return np.datetime_as_string(value.astype("M8[us]"), unit="auto").item()
    return str(value)


def coded(values: Sequence[Any]) -> tuple[Ints, list[Any]]:
    """The distinct values in order of appearance, and the position among them of each value."""
    positions = {value: position for position, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(positions.__getitem__, values), np.int32, len(values)), list(positions)


def respelt(codes: Ints, spellings: Iterable[str | None]) -> Labels:
    """Labels whose code k is spelt `spellings[k]`. Equal spellings merge, and None is a missing value."""
    positions: dict[str, int] = {}
    moves = [-1 if text is None else positions.setdefault(text, len(positions)) for text in spellings]
    if len(positions) < len(moves):
        codes = np.array([*moves, -1], np.int32)[codes]
    return Labels(codes, tuple(positions))
