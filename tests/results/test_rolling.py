"""Rolling fits, against statsmodels, the windows of pandas and Polars, and a fit of each window alone."""

import json
import pickle
import warnings
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.regression.rolling import RollingOLS, RollingWLS

import phifit
from phifit import PhifitError, PhifitWarning, fit_rolling


def table(size=60, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, size))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "y": 1 + 2 * x - z + rng.standard_t(3, size),
            "w": rng.uniform(0.5, 2, size),
            "c": rng.integers(1, 4, size),
            "g": rng.choice(list("abc"), size),
            "day": pd.date_range("2024-03-01", periods=size),
        }
    )


def assert_as_fitted_alone(result, formula, windows, rtol=1e-9, **options):
    """`windows` gives the rows of each row's window, with its own last."""
    fitted = np.asarray(result.fitted)
    for row, rows in windows.items():
        with warnings.catch_warnings(action="ignore", category=PhifitWarning):
            alone = phifit.fit(formula, rows, **options)
        assert_allclose(result.coef[row], [alone.params.get(x, np.nan) for x in result.names], rtol, 1e-12)
        if alone.se is not None:
            at = [result.names.index(name) for name in alone.names]
            assert_allclose(result.se[row, at], alone.se, 100 * rtol, 1e-12)
        assert_allclose(fitted[row], alone.fitted.iloc[-1], 100 * rtol)
        assert result.statistics["n"][row] == pytest.approx(alone.n)


def last(data, count, step=1):
    return {k: data[k - count + 1 : k + 1] for k in range(count - 1, len(data), step)}


@pytest.mark.parametrize(
    ("weighted", "intercept", "width"), [(False, True, 3), (True, True, 9), (True, False, 1)]
)
def test_agrees_with_statsmodels_around_holes(weighted, intercept, width):
    rng = np.random.default_rng(1)
    X, w = rng.normal(size=(300, width)), rng.uniform(0.2, 3, 300) if weighted else None
    y = X.sum(axis=1) + rng.normal(size=300)
    y[[5, 100, 101]], X[200, 0] = np.nan, np.nan
    full = np.c_[np.ones(300), X] if intercept else X
    peer = (RollingWLS(y, full, 40, weights=w) if weighted else RollingOLS(y, full, 40)).fit(use_t=True)
    result = fit_rolling(X, y, window=40, weights=w, intercept=intercept)
    assert_allclose(result.coef, peer.params, 1e-8)
    assert_allclose(result.se, peer.bse, 1e-8)
    assert_allclose(result.statistics["r2"], peer.rsquared, 1e-8)
    assert_allclose(result.table()["p_value"].to_numpy().reshape(300, -1), peer.pvalues, 1e-6)
    assert_allclose(result.residuals, y - (full * peer.params).sum(axis=1), 1e-7)


@pytest.mark.parametrize("column", ["y", "x"])
def test_a_spike_leaves_no_trace_and_batches_no_seam(column):
    data = table(70_000).assign(day=0)
    data.loc[[300, 499], column], data.loc[69_900, "z"] = 1e9, np.nan
    result = fit_rolling("y ~ x + z", data, window=250)
    rows = [300, 499, 500, 748, 749, 750, 1000, *range(65_783, 65_787), 69_900, len(data) - 1]
    assert_as_fitted_alone(result, "y ~ x + z", {k: data[k - 249 : k + 1] for k in rows}, 1e-9)
    assert_array_equal(result.coef, fit_rolling("y ~ x + z", data, window=250, threads=1).coef)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ stamp + x",
        "y ~ stamp + level - 1",
        "y ~ day + poly(x, 3)",
        "y ~ poly(stamp, 2)",
        "y ~ level*stamp",
        "y ~ x + near",
        "exact ~ x + z",
        "y ~ x + I(2*x) + z",
        "y ~ x*on",
        "y ~ x + season",
        "y ~ x + offset(z)",
        "scale(y) ~ bs(x, 4)",
        "y ~ x | g",
        "y = a + b*exp(k*w)*x",
    ],
)
def test_awkward_columns_are_fitted_as_alone(formula):
    data, steps = table(), np.arange(60)
    data["stamp"], data["level"] = 1.7e9 + steps, 1e6 + 1e3 * data.z.cumsum()
    data["near"], data["exact"] = data.x + 1e-6 * data.z, 3 + data.x - data.z + 1e-7 * data.w
    data["on"], data["season"] = steps >= 30, np.repeat(list("abcde"), 12)
    result = fit_rolling(formula, data, window=20, weights="w", counts="c")
    assert np.isnan(result.coef[:19]).all()
    assert_as_fitted_alone(result, formula, last(data, 20, 4), weights="w", counts="c")


def test_a_constant_dummy_is_nan_and_named():
    data = table().assign(on=np.arange(60) >= 30)
    with pytest.warns(PhifitWarning, match='NaN in 22 of the windows, first for row 19.*"on'):
        result = fit_rolling("y ~ on + x", data, window=20)
    assert_array_equal(np.flatnonzero(~np.isnan(result.coef[:, 1])), np.arange(30, 49))
    assert_allclose(result.coef[-1, [0, 2]], phifit.fit("y ~ x", data[-20:]).coef)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "l1"},
        {"loss": "q0.8"},
        {"loss": "huber"},
        {"loss": "mm"},
        {"loss": phifit.Huber(scale="mad")},
        {"penalty": phifit.Ridge("auto")},
        {"loss": "l1.5"},
        {"se": "HC3"},
        {"se": "HAC", "lags": 2},
        {"cluster": "g"},
        {"weights": "1/w**2"},
        {"sigma": "w"},
        {"penalty": phifit.Lasso(0.1)},
        {"constraints": "x <= 2"},
    ],
    ids=str,
)
def test_each_option_gives_a_fresh_fit(options):
    data = table(44)
    data.loc[28:36, "y"] += 30
    result = fit_rolling("y ~ x + z", data, window=24, **options)
    assert_as_fitted_alone(result, "y ~ x + z", last(data, 24, 2), 1e-7, **options)
    assert_allclose(result[40].coef, result.coef[40], 1e-7)
    assert result[40].residuals.index.equals(data.index[17:41])


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_spans_hold_what_polars_holds_in_any_order_of_rows(loss):
    data, rng = table(70), np.random.default_rng(3)
    data["t"] = pd.Timestamp("2024-01-01 00:10") + pd.to_timedelta(20 * rng.integers(0, 40, 70), "min")
    result = fit_rolling("y ~ 1", data, window="2h20min", time="t", by="g", min_rows=1, loss=loss, se=None)
    frame = pl.DataFrame({name: data[name].to_numpy() for name in ("t", "y")} | {"g": list(data.g)})
    spans = [
        x.rolling_sum_by("t", "2h20m").over("g") for x in (pl.col("y"), (pl.col("y") * 0 + 1).alias("n"))
    ]
    sums, sizes = frame.select(spans).to_numpy().T
    assert_array_equal(result.stats()["n"], sizes)
    if loss == "l2":
        assert_allclose(result.coef[:, 0], sums / sizes)


def test_a_span_is_fixed_across_a_change_of_clocks_as_in_pandas():
    data = table().set_index(pd.date_range("2024-03-01", periods=60, tz="Europe/Berlin"))
    result = fit_rolling("y ~ 1", data, window="10d", min_rows=1)
    assert_allclose(result.coef[:, 0], data.y.rolling("10D").mean())
    assert result.stats().index.equals(data.index) and result.fitted.index.equals(data.index)
    assert "fixed_days" in [note.code for note in result.notes]


@pytest.mark.parametrize(
    ("window", "time"), [("10d", "day"), (timedelta(10), "day"), ("1i", "tenths"), (10, "day")]
)
def test_on_a_regular_grid_a_span_is_so_many_rows(window, time):
    data = table().assign(tenths=np.arange(60) / 10)
    expected, shuffled = fit_rolling("y ~ x", data, window=10).coef, data.sample(frac=1, random_state=0)
    assert_allclose(fit_rolling("y ~ x", shuffled, window=window, time=time).coef, expected[shuffled.index])


def test_expanding_windows_in_groups_of_chosen_rows():
    data = table()
    data.loc[7, "day"], data.loc[9, "g"] = pd.NaT, None
    result = fit_rolling("y ~ x", data, window="expanding", time="day", by="g", where="z < 1", min_rows=4)
    chosen = data[data.z < 1].dropna()
    windows = {k: chosen[(chosen.g == chosen.g[k]) & (chosen.index <= k)] for k in chosen.index}
    windows = {k: rows for k, rows in windows.items() if len(rows) >= 4}
    assert np.flatnonzero(~np.isnan(result.coef[:, 0])).tolist() == list(windows)
    assert_as_fitted_alone(result, "y ~ x", windows)
    assert_allclose(result.predict(data[:5]), phifit.fit_groups("y ~ x", chosen, by="g").predict(data[:5]))


def test_derived_quantities_are_each_windows_own():
    data = table(24)
    result, alone = fit_rolling("y ~ x*z", data, window=20), phifit.fit("y ~ x*z", data[-20:])
    for ask in (lambda fit: fit.estimate("x/z")), (lambda fit: fit.slope("x")):
        found = ask(result)[["estimate", "se", "lower"]].to_numpy()
        assert len(found) == 24 and np.isnan(found[:19]).all()
        assert_allclose(found[-1], ask(alone)[["estimate", "se", "lower"]].to_numpy()[0])


@pytest.mark.parametrize("by", [None, ["g", "c"]])
def test_files_saving_and_display(by, tmp_path):
    data, options = table(150), {"window": "60d", "time": "day", "by": by, "min_rows": 3}
    data.to_csv(tmp_path / "rows.csv", index=False)
    result = fit_rolling("y ~ x", tmp_path / "rows.csv", **options)
    assert_allclose(result.coef, fit_rolling("y ~ x", data, **options).coef)
    result.save(tmp_path / "fit.json")
    for copy in phifit.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(result)):
        assert copy.table().equals(result.table()) and copy.summary() == result.summary()
        assert json.dumps(copy.to_dict(), allow_nan=False) == json.dumps(result.to_dict())
        assert_allclose(copy.predict(data), result.predict(data))
    if by is None:
        line = phifit.plot(copy, terms=["x"], file=tmp_path / "fit.svg").lines[0]
        assert_allclose(line.get_ydata()[10:], result.params["x"][10:])


def test_changed_data_is_noticed():
    X, y = table()[["x", "z"]].to_numpy(), table().y.to_numpy().copy()
    result = fit_rolling(X, y, window=20)
    y[50] += 1
    with pytest.raises(PhifitError, match="has changed"):
        result[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"window": bad}, "Give a number of rows") for bad in (None, 0, 2.5, True, "3mo", "1M", "0d")),
        ({"window": np.timedelta64(3, "M")}, "months and years"),
        ({"window": "3d"}, "needs time"),
        ({"window": "3d", "time": "x"}, "holds numbers"),
        ({"window": 10, "time": "g"}, "is text"),
        ({"window": 10, "min_rows": 11}, "no more than"),
        ({"window": 10, "lags": 2}, "lags"),
        ({"window": 61}, "the longest has 60"),
        ({"window": 1, "loss": "l1"}, "2 complete rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(PhifitError, match=message):
        fit_rolling("y ~ x", table(), **options)


def test_endless_work_is_refused():
    x = np.random.default_rng(0).normal(size=300_000)
    with pytest.raises(PhifitError, match="would take hours"):
        fit_rolling(x, x, window="expanding", loss="l1")


@pytest.mark.parametrize("noise", [1e-5, 1e-7])
def test_residuals_that_are_tiny_beside_the_levels_keep_their_scale(noise):
    data = table(40).assign(x=1e8 + 1e5 * np.arange(40), part=np.arange(40) // 20)
    data["y"] = 2 * data.x + noise * data.z
    # The subtraction is exact, and changes no residual.
    expected = RollingWLS(data.y - 2 * data.x, np.vander(np.arange(40.0), 2), 20, weights=data.w).fit()
    scale = np.sqrt(np.asarray(expected.mse_resid))
    assert_allclose(fit_rolling("y ~ x", data, window=20, weights="w").stats()["scale"], scale, rtol=1e-7)
    groups = phifit.fit_groups("y ~ x", data, by="part", weights="w")
    assert_allclose(groups.stats()["scale"], scale[[19, 39]], rtol=1e-7)
    assert (phifit.fit_groups("y ~ z", data.assign(y=0.1 * data.z + 0.3), by="part").se == 0).all()


def test_a_function_of_one_coefficient_needs_no_rows():
    result = pickle.loads(pickle.dumps(fit_rolling("y ~ x", table(), window=20)))
    own = result.table().query("term == 'x'")[["estimate", "lower", "upper"]]
    assert_allclose(result.estimate("exp(x)")[["estimate", "lower", "upper"]], np.exp(own))


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + poly(z, 2) | c"])
@pytest.mark.parametrize("at", [None, {"x": [0, 1], "z": [0, 0], "c": [1, 1]}])
def test_loaded_windows_have_the_slope_of_a_plain_term(formula, at):
    at = at and {name: values for name, values in at.items() if name in formula}
    result = fit_rolling(formula, table(30), window=26)
    loaded = pickle.loads(pickle.dumps(result))
    found, alone = loaded.slope("x", at, level=0.9), result[27].slope("x", at, level=0.9)
    assert found.equals(result.slope("x", at, level=0.9))
    assert_allclose(found[found.row == 27].iloc[:, -4:], alone.iloc[:, -4:], rtol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x*z", "y ~ poly(x, 2)", "y ~ x + abs(x)", "y ~ x + offset(x)"])
def test_loaded_windows_refuse_a_slope_that_is_no_coefficient(formula):
    with pytest.raises(PhifitError, match="covariances"):
        pickle.loads(pickle.dumps(fit_rolling(formula, table(30), window=26))).slope("x")
