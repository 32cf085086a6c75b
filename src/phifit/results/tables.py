"""Results for the caller: tables, as pandas where pandas went in and else as Polars, and plain JSON values."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.inference.distributions import t_multiplier, t_tail


def frame(columns: Mapping[str, Any], pandas: bool) -> Any:
    """A table of equal-length arrays or lists."""
    if pandas:
        import pandas as pd

        return pd.DataFrame(columns, copy=False)
    import polars as pl

    return pl.DataFrame(dict(columns))


def inference_columns(estimate: Floats, se: Floats, df: Any, level: float) -> dict[str, Floats]:
    """The t statistic, its p-value and the interval. An error of zero, as in an exact fit, gives no test."""
    statistic = estimate / np.where(se > 0, se, np.nan)
    reach = t_multiplier(level, df) * se
    return {
        "statistic": statistic,
        "p_value": t_tail(statistic, df),
        "lower": estimate - reach,
        "upper": estimate + reach,
    }


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it: lists for arrays and tuples, and None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
