"""`phifit fit --window`."""

import json

import numpy as np
import polars as pl
from numpy.testing import assert_allclose

import phifit


def test_windows_are_those_of_the_library(run):
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    days = np.datetime64("2024-01-01") + np.arange(40)
    data = pl.DataFrame({"day": days, "g": list("ab") * 20, "x": x, "y": x + noise})
    data.write_csv("rows.csv")
    for window in 8, "15d", "expanding":
        flags = "--window", window, "--time", "day", "--by", "g", "--min-rows", 4
        found = json.loads(run("fit", "rows.csv", "y ~ x", *flags, "--json", "--table", "table.csv").out)
        expected = phifit.fit_rolling("y ~ x", data, window=window, time="day", by="g", min_rows=4)
        assert_allclose(np.array(found["coef"]["x"], float), expected.params["x"])
    assert pl.read_csv("table.csv").row(-1)[:4] == (39, "b", "2024-02-09", "x")
    assert "without --window" in run("fit", "rows.csv", "y ~ x", "--min-rows", 4, code=1).err
