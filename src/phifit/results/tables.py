"""Results for the caller: tables (pandas where pandas went in, else Polars) and plain JSON values."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import Source
from phifit.inference.distributions import check_level, t_multiplier, t_tail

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


def coefficient_columns(
    names: Sequence[str], coef: Floats, se: Floats | None, df: float | Floats, level: float
) -> dict[str, Any]:
    """A row per term, for each row of `coef`. A `df` of NaN gives no test, nor does an error of zero."""
    check_level(level)
    columns: dict[str, Any] = {"term": list(names) * len(np.atleast_2d(coef)), "estimate": coef.flatten()}
    if se is None:
        return columns
    estimate, errors = columns["estimate"], se.flatten()
    if np.isnan(df).all():
        return columns | {"se": errors}
    statistic, reach = estimate / np.where(errors > 0, errors, np.nan), t_multiplier(level, df) * errors
    tests = {"se": errors, "statistic": statistic, "p_value": t_tail(statistic, df)}
    return columns | tests | {"lower": estimate - reach, "upper": estimate + reach}


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it: lists for arrays and tuples, and None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
