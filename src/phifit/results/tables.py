"""Results for the caller: tables (pandas where pandas went in, else Polars) and plain JSON values."""

from collections.abc import Mapping
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import Source
from phifit.inference.distributions import t_multiplier, t_tail

if TYPE_CHECKING:
    import pandas as pd


def frame(columns: Mapping[str, Any], pandas: bool, index: "pd.Index | Ints | None" = None) -> Any:
    """A table of equal-length arrays or lists. If it is pandas, `index` labels its rows."""
    if pandas:
        import pandas as pd

        return pd.DataFrame(columns, index, copy=False)
    import polars as pl

    return pl.DataFrame(dict(columns))


def row_frame(columns: Mapping[str, Any], source: Source) -> Any:
    """A table of the source's rows at the positions `columns["row"]`, under their own labels."""
    rows = columns["row"]
    return frame(columns, source.pandas, rows if source.index is None else source.index[rows])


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
