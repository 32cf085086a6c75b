"""Arrays of dates and durations say what they hold, whatever holds them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from phifit.data.arrays import array_column

DAYS = pd.Series(pd.to_datetime(["1970-01-02", None, "1970-01-04"]))
TIMES = {
    ("date", False): DAYS,
    ("date", True): DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    ("duration", False): DAYS - pd.Timestamp(0),
}
HOLDERS = [pd.Series, pd.Index, pd.Series.tolist, pd.Series.to_numpy, pl.from_pandas, pa.array]


@pytest.mark.parametrize("hold", [*HOLDERS, lambda times: times.to_numpy()[:, None]])
@pytest.mark.parametrize("kind", TIMES)
def test_kind_zone_and_days(hold, kind):
    column = array_column("X", hold(TIMES[kind]), matrix=True)
    assert (column.type.kind, column.type.zoned) == kind
    assert_array_equal(column.values, [[1], [np.nan], [3]])
