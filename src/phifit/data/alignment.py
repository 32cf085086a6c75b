"""Rows are paired by position. A pandas index must not say otherwise, and labels the per-row results."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from phifit.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def shared_index(columns: Mapping[str, object]) -> "pd.Index | None":
    """The index of the first pandas object among `columns`, or None if there is none.

    The same labels in another order are refused. Other labels, as after `reset_index`, say nothing.
    """
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    seen: dict[str, pd.Index] = {}
    for name, values in columns.items():
        if not isinstance(values, (pandas.Series, pandas.DataFrame)):
            continue
        index = values.index
        if any(map(index.equals, seen.values())):
            continue
        for earlier, other in seen.items():
            if len(index) == len(other) and _have_same_labels(index, other):
                raise DataError(
                    f"{earlier} and {name} have the same index labels in another order, so pairing their "
                    "rows by position would mix them up. Put them in one order with .reindex(); or pass "
                    ".to_numpy() if the positions are right."
                )
        seen[name] = index
    return next(iter(seen.values()), None)


def _have_same_labels(one: "pd.Index", other: "pd.Index") -> bool:
    one, other = one.to_flat_index(), other.to_flat_index()
    return bool(one.isin(other).all() and other.isin(one).all())
