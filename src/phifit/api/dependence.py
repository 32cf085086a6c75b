"""The options that say which rows' errors may be correlated: `cluster`, `time` and `lags`."""

from collections.abc import Sized
from numbers import Integral
from typing import Any

from phifit.api.inputs import Inputs
from phifit.errors import DataError, OptionError, bad_option
from phifit.notes import Option


def dependence_roles(
    se: str | None, cluster: Any, time: Any, lags: int | None, windows: bool
) -> dict[str, Any]:
    """The columns to open, by role. `windows` have a use for the time whatever the errors are."""
    roles = {} if cluster is None else _cluster_roles(cluster)
    if time is None and lags is None:
        return roles
    if str(se).upper() != "HAC" and not (windows and lags is None):
        unused = Option("lags" if time is None or windows else "time"), " would change nothing without "
        raise OptionError("unused_option", *unused, Option("se", "HAC"), ". Add that, or leave it out.")
    if lags is not None and (isinstance(lags, bool) or not isinstance(lags, Integral) or lags < 0):
        raise bad_option("lags", lags, "a whole number from 0 up, or leave it out")
    return roles if time is None else roles | {"time": time}


def with_dependence(inputs: Inputs, lags: int | None) -> Inputs:
    """The opened inputs, with rows that know their second cluster and their time."""
    second, time = inputs.keys.get("second_cluster"), inputs.keys.get("time")
    if time is not None and inputs.source.types[time].kind == "label":
        fact = f'The time "{time}" is text, which has no sure order. Give dates or numbers.'
        raise DataError("not_numbers", fact, column=time)
    lags = None if lags is None else int(lags)
    return inputs._replace(weighting=inputs.weighting._replace(second_cluster=second, time=time, lags=lags))


def _cluster_roles(cluster: Any) -> dict[str, Any]:
    """A list is of columns if it holds arrays, or one or two names. Otherwise it has a key for each row."""
    if isinstance(cluster, list | tuple) and cluster and isinstance(cluster[0], Sized):
        named = isinstance(cluster[0], str)
        if len(cluster) <= 2 and all(isinstance(one, Sized) for one in cluster):
            return dict(zip(("cluster", "second_cluster"), cluster, strict=False))
        if not named and len(cluster[0]) > len(cluster):
            fact = f" has {len(cluster)} columns. Give one, or two for two-way clusters."
            raise OptionError("bad_option", Option("cluster", text="cluster"), fact)
    return {"cluster": cluster}
