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


def row_frame(columns: Mapping[str, Any], source: Source, flagged: bool = False) -> Any:
    """A table of the source's rows at the positions `columns["row"]`, under their own labels.

    pandas pairs rows by position if two indexes are equal, and otherwise by label, which gives a row's
    values to every row of its label. So where labels repeat, the rows that were left out are put back,
    empty; and a selection (`flagged` rows, or a group's) has the position added to each label.
    """
    if source.check_order is not None:
        source.check_order()
    rows, index = columns["row"], source.index
    if index is None or not source.pandas:
        return frame(columns, source.pandas, rows)
    labels = index[rows]
    if len(rows) == len(index) or (labels.is_unique and len(index.get_indexer_for(labels)) == len(rows)):
        return frame(columns, True, labels)
    if flagged or source.size != len(index):
        import pandas as pd

        pairs = pd.MultiIndex.from_arrays([labels.to_flat_index(), rows], names=["label", "position"])
        return frame(columns, True, pairs)
    every = np.arange(len(index))
    spread = {name: _spread(values, rows, len(index)) for name, values in columns.items()}
    return frame(spread | {"row": every}, True, index[every])


def _spread(values: np.ndarray, rows: Ints, size: int) -> np.ndarray:
    """`values` at `rows`, and NaN or False elsewhere."""
    whole = np.full(size, False if values.dtype == bool else np.nan)
    whole[rows] = values
    return whole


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


def band_columns(ends: Floats) -> dict[str, Any]:
    """From rows × (fit, lower, upper)."""
    return dict(zip(("fit", "lower", "upper"), ends.T.copy(), strict=True))


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it: lists for arrays and tuples, and None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
