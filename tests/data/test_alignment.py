"""A pandas index: never contradicted in silence, and kept on per-row results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.errors import DataError
from phifit.sklearn import Regressor

N = 30
INDEXES = {
    "range": pd.RangeIndex(N),
    "shuffled": pd.Index(np.random.default_rng(0).permutation(N)),
    "text": pd.Index([f"r{k}" for k in range(N)]),
    "dates": pd.date_range("2024-01-01", periods=N, tz="UTC"),
    "pairs": pd.MultiIndex.from_product([list("abc"), range(N // 3)]),
}


def frame(index=INDEXES["text"]):
    rng = np.random.default_rng(1)
    x = np.linspace(1, 9, N)
    d = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(0, 0.1, N), "w": 1 + x, "g": np.arange(N) % 2}, index)
    d.iloc[[2, 5], 0] = np.nan
    d.iloc[20, 1] += 50
    return d


def line(d):
    return phifit.fit("y ~ x", d)


#: Each pairs the frame `d` with a column of `other`.
PAIRINGS = {
    "frame and y": lambda d, other: phifit.fit(d[["x"]], other["y"]),
    "series and y": lambda d, other: phifit.fit(d["x"], other["y"]),
    "y and weights": lambda d, other: phifit.fit(d["x"].to_numpy(), d["y"], weights=other["w"]),
    "weights": lambda d, other: phifit.fit("y ~ x", d, weights=other["w"]),
    "counts": lambda d, other: phifit.fit_kernel("y ~ x", d, counts=other["w"]),
    "cluster": lambda d, other: phifit.fit("y ~ x", d, cluster=other["w"]),
    "by": lambda d, other: phifit.fit_groups("y ~ x", d, by=other["g"]),
    "dict": lambda d, other: line({"x": d["x"], "y": other["y"]}),
    "dict at predict": lambda d, other: phifit.fit("y ~ x + g", d).predict({"x": d["x"], "g": other["g"]}),
    "interval": lambda d, other: line(d).interval(d, "prediction", weights=other["w"]),
    "named weights": lambda d, other: line(d).interval(
        {"x": d["x"], "w": other["w"]}, "prediction", weights="w"
    ),
    "inverse": lambda d, other: line(d).inverse(d["y"], weights=other["w"]),
    "groups at predict": lambda d, other: phifit.fit_groups("y ~ x", d, by="g").predict(d, by=other["g"]),
    "estimator": lambda d, other: Regressor().fit(d[["w"]], other["y"]),
}


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize("pair", PAIRINGS.values(), ids=PAIRINGS)
def test_the_same_labels_in_another_order_are_refused(pair):
    for index in INDEXES.values():
        d = frame(index)
        pair(d, d.copy())
        with pytest.raises(DataError, match="another order"):
            pair(d, d[::-1])


@pytest.mark.parametrize("index", ["text", "dates", "pairs"])
def test_other_labels_leave_the_pairing_to_position(index):
    d = frame(INDEXES[index])
    assert_allclose(phifit.fit(d[["x"]], d["y"].reset_index(drop=True)).coef, line(d).coef)


def test_a_column_that_is_not_read_may_be_in_any_order():
    d = frame()
    columns = {"x": d["x"], "y": d["y"], "w": d["w"][::-1]}
    assert line(columns).interval(columns).index.equals(d.index)


PER_ROW = {
    "formula": lambda d: line(d).rows(),
    "frame and y": lambda d: phifit.fit(d[["x"]], d["y"]).rows(),
    "series": lambda d: phifit.fit(d["x"], d["y"]).rows(),
    "dict": lambda d: line(dict(d.items())).rows(),
    "kernel": lambda d: phifit.fit_kernel("y ~ x", d).rows().eval("observed = fitted + residual"),
    "quantile": lambda d: phifit.fit_quantiles("y ~ x", d, [0.3, 0.6])[0.6].rows(),
    "group": lambda d: phifit.fit_groups("y ~ x", d, by="g")[1].rows(),
    "outliers": lambda d: phifit.fit("y ~ x", d, loss="mm").outliers(),
    "comparison": lambda d: phifit.compare("y ~ x", d).outliers(),
}


@pytest.mark.parametrize("table_of", PER_ROW.values(), ids=PER_ROW)
def test_a_column_of_results_lands_on_its_own_rows(table_of):
    for index in INDEXES.values():
        d = frame(index)
        d["seen"] = (table := table_of(d))["observed"]
        assert 0 < d["seen"].count() == len(table) < N
        assert_allclose(d.dropna()["seen"], d.dropna()["y"])


def test_tables_for_new_rows_have_their_index():
    d = frame(INDEXES["shuffled"])
    fit, new = line(d), d[10:15]
    for table in fit.interval(new), fit.interval(new["x"]), fit.inverse(new["y"]):
        assert table.index.equals(new.index)
