"""The rows that a search sees."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from phifit.arrays import Floats, Ints


@dataclass(frozen=True)
class Sample:
    """Finite rows in memory. `codes` numbers from 0 the levels of each column that indexes a parameter."""

    columns: Mapping[str, Floats]
    y: Floats
    weights: Floats | None = None
    codes: Mapping[str, Ints] = field(default_factory=dict)
