"""Dates are fitted as days since 1970, in UTC. These are the ways there and back."""

import numpy as np
from numpy.typing import NDArray

from phifit.arrays import Floats

_DAY, _EPOCH = np.timedelta64(1, "D"), np.datetime64(0, "D")
_SECONDS_A_DAY = 86_400
#: The years 1 to 9999, which are all that Python's own dates hold.
_FIRST_DAY, _END_DAY = -719_162, 2_932_897


def in_days(values: np.ndarray) -> Floats:
    """Durations in days, or moments in days since 1970, with NaN for a missing one."""
    if values.dtype.kind == "M":
        values = values - _EPOCH
    elif np.datetime_data(values.dtype)[0] in ("Y", "M"):
        values = values.astype("m8[s]")
    # Whole days first, so that the same moment gives the same float in every unit.
    with np.errstate(invalid="ignore"):
        return values // _DAY + (values % _DAY) / _DAY


def as_dates(days: Floats) -> NDArray[np.datetime64]:
    """The moments to the microsecond, with NaT for NaN and for what lies outside the calendar."""
    inside = np.where((days >= _FIRST_DAY) & (days < _END_DAY), days, np.nan)
    return np.round(inside * (_SECONDS_A_DAY * 1e6)).astype("M8[us]")


def date_text(day: float) -> str:
    """The moment to the second, without the parts that are zero. Outside the calendar it stays a number.

    >>> date_text(19723.0), date_text(19723.5)
    ('2024-01-01', '2024-01-01T12:00')
    """
    if not _FIRST_DAY <= day < _END_DAY:
        return f"{day:.10g}"
    return str(np.datetime_as_string(np.datetime64(round(day * _SECONDS_A_DAY), "s"), unit="auto"))
