"""Errors, diagnostics and groups are the same wherever the rows live."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phifit


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 5, 3000), np.sort(rng.integers(0, 40, 3000))
    table = pd.DataFrame({"x": x, "g": [f"site {k}" for k in g], "y": x + g / 20 + rng.standard_normal(3000)})
    table.loc[1000:1999, "x"] = np.nan
    return table


@pytest.fixture(scope="module")
def partitioned(data):
    """Each partition has other labels, and one has no complete row."""
    return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)


@pytest.mark.parametrize(
    "options", [{"se": "HC3"}, {"cluster": "g"}, {"se": "bootstrap"}, {"se": "bootstrap", "cluster": "g"}]
)
def test_errors_and_diagnostics(data, partitioned, options):
    whole, parts = (phifit.fit("y ~ x", rows, **options) for rows in (data, partitioned))
    assert_allclose(parts.se, whole.se, 1e-9)
    assert parts.stats() == pytest.approx(whole.stats(), rel=1e-9)
    assert parts.ranges == whole.ranges


def test_printing_makes_no_pass_over_remote_rows(data, partitioned):
    fit = phifit.fit("y ~ x", partitioned)
    source = fit.data().problem.rows.source
    before = source.sweeps
    assert "were not checked" in str(fit)
    assert source.sweeps == before
    fit.stats()
    assert "were not checked" in str(fit)
    assert fit.check() == phifit.fit("y ~ x", data).check()


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_groups(data, partitioned, loss):
    whole, parts = (phifit.fit_groups("y ~ x", rows, by="g", loss=loss) for rows in (data, partitioned))
    assert (parts.groups, parts.failures) == (whole.groups, whole.failures)
    assert_allclose(parts.se, whole.se, 1e-8)
    assert_allclose(parts.predict(data), whole.predict(data), 1e-8)


def test_clusters_draw_alike_as_numbers_and_as_text(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60), "z": rng.normal(size=60), "firm": np.arange(60) % 12})
    frame["y"] = frame["x"] + rng.normal(size=60)
    frame.to_csv(path := tmp_path / "firms.csv", index=False)
    options = {"cluster": "firm", "se": "bootstrap", "penalty": phifit.Ridge("auto")}
    numbers, text = (phifit.fit("y ~ x + z", source, **options) for source in (frame, path))
    assert_allclose([text.penalty.strength, *text.se], [numbers.penalty.strength, *numbers.se], rtol=1e-9)
