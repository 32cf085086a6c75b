"""Rows are paired by position. A pandas index must not say otherwise, and labels the per-row results."""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from phifit.data.names import folded
from phifit.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def shared_index(columns: Mapping[str, object]) -> "pd.Index | None":
    """The index of the first pandas object among `columns`, or None if there is none.

    The same labels in another order are refused. Other labels, as after `reset_index`, say nothing.
    """
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    labelled = pandas.Series, pandas.DataFrame
    seen: dict[str, pd.Index] = {}
    for name, values in columns.items():
        if not isinstance(values, labelled):
            continue
        index = values.index
        if any(map(index.equals, seen.values())):
            continue
        for earlier, other in seen.items():
            if len(index) == len(other) and _have_same_labels(index, other):
                raise misaligned(earlier, name)
        seen[name] = index
    return next(iter(seen.values()), None)


def misaligned(one: str, other: str) -> DataError:
    return DataError(
        "misaligned_index",
        f"{one} and {other} have the same index labels in another order, so pairing their rows by position "
        "would mix them up. Put them in one order or one frame; or pass .values if the positions are right.",
    )


def index_of_new(new: object, inputs: Iterable[str], **beside: object) -> "pd.Index | None":
    """As `shared_index`, for new rows and the values that go with them.

    Of a dict, only the columns count that `inputs` names, or a text in `beside`.
    """
    if not isinstance(new, Mapping):
        return shared_index({"The new data": new, **beside})
    read = {folded(name) for name in (*inputs, *beside.values()) if isinstance(name, str)}
    return shared_index({name: values for name, values in new.items() if folded(str(name)) in read} | beside)


def _have_same_labels(one: "pd.Index", other: "pd.Index") -> bool:
    one, other = one.to_flat_index(), other.to_flat_index()
    return bool(one.isin(other).all() and other.isin(one).all())
