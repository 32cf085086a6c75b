"""What a fit keeps of each smooth."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import nan
from typing import Any

import numpy as np


@dataclass(frozen=True)
class SmoothTerm:
    """One curve, of `size` columns. The F `statistic` has `df` degrees of freedom."""

    term: str
    edf: float
    size: int
    df: int
    statistic: float = nan
    p_value: float = nan


def smooth_columns(terms: Sequence[SmoothTerm]) -> dict[str, Any]:
    return {x.name: np.array([getattr(term, x.name) for term in terms], x.type) for x in fields(SmoothTerm)}
