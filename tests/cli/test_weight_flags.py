"""--weights as a rule and --sigma, from the fit to the readings that a saved model inverts."""

import io

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import phifit

X = np.linspace(1, 20, 20)
TABLE = pl.DataFrame({"Load (N)": X, "y": 2 * X + 0.1 * X * np.cos(7 * X), "sy": 0.1 * X})


@pytest.mark.parametrize(
    ("option", "typed", "rule"),
    [("weights", "1/Load (N)**2", "1/`Load (N)`**2"), ("weights", "auto", "auto"), ("sigma", "sy", "sy")],
)
def test_a_saved_rule_sets_the_intervals(run, option, typed, rule):
    TABLE.write_csv("d.csv")
    said = run("fit", "d.csv", "y ~ Load (N)", f"--{option}", typed, "--save", "m.json").out
    assert f"{option} {rule}" in said
    fit = phifit.fit("y ~ `Load (N)`", TABLE, **{option: rule})
    own = {"sigma": TABLE["sy"]} if option == "sigma" else {}
    for flags, expected in (
        (["--interval", "prediction"], fit.interval(TABLE, "prediction")),
        (["--inverse"], fit.inverse(TABLE["y"], **own)),
    ):
        found = pl.read_csv(io.StringIO(run("predict", "m.json", "d.csv", *flags).out))
        assert_allclose(found["lower"].to_numpy(), expected["lower"].to_numpy(), rtol=1e-7)
