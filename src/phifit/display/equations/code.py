"""What the styles of equation that are run have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from phifit.data.labels import label_key, label_of
from phifit.data.values import ISO
from phifit.display.equations.styles import Text
from phifit.expressions.syntax import Node

#: Terms in one bracket: SQLite and Python's compiler limit the depth that a long sum parses to.
_GROUP = 100


class Code(Text, ABC):
    """A style in which a row that `predict` has no number for gets none."""

    lookups = True

    @abstractmethod
    def lookup(self, name: str, levels: list[str], values: list[str], others: bool = False) -> str:
        """The value that goes with the column's level. Another gives no number, or 0 with `others`."""

    def spell(self, node: Node) -> str:
        if node.function == "lookup":
            levels, values = [level.value for level in node.args[1::2]], node.args[2::2]
            return self.lookup(node.args[0].value, levels, list(map(self.spell, values)))
        if node.function == "among":
            levels = [level.value for level in node.args[1:]]
            return self.lookup(node.args[0].value, levels, ["1"] * len(levels), others=True)
        return super().spell(node)

    def terms(self, node: Node) -> list[str]:
        terms = super().terms(node)
        if len(terms) <= _GROUP:
            return terms
        groups = (" ".join(terms[start : start + _GROUP]) for start in range(_GROUP, len(terms), _GROUP))
        return [*terms[:_GROUP], *(f"+ (0 {group})" for group in groups)]

    def heading(self, name: str) -> str:
        """The column's name as the fit's data spelt it."""
        return self.types[name].heading or name


def as_numbers(levels: Sequence[str]) -> list[float] | None:
    """The levels, if each is a different number or truth value, however it is spelt."""
    keys = [key for key in map(label_key, levels) if not isinstance(key, str)]
    return keys if len(set(keys)) == len(levels) else None


def as_moments(levels: Sequence[str]) -> list[int] | None:
    """The levels in microseconds since 1970, if they are spelt as dates are when they become categories."""
    if not all(re.fullmatch(ISO, level) and not level.endswith("Z") for level in levels):
        return None
    try:
        moments = np.array(levels, "M8[us]")
    except ValueError:
        return None
    return moments.astype(np.int64).tolist() if list(map(label_of, moments)) == list(levels) else None
