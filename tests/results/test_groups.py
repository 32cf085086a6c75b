"""`fit_groups` gives what `fit` gives for each group alone."""

import json
import pickle
from datetime import datetime
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit import PhifitError, PhifitWarning

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")


def table(n=600, groups=6, seed=0):
    rng = np.random.default_rng(seed)
    g, x, z = rng.integers(0, groups, n), rng.uniform(1, 5, n), rng.standard_normal(n)
    columns = {
        "g": g,
        "x": x,
        "z": z,
        "k": rng.choice(list("abc"), n),
        "y": g + g * x + z + rng.standard_normal(n),
    }
    return pl.DataFrame(columns | {"w": rng.uniform(0, 2, n), "c": rng.integers(0, 3, n)})


def assert_as_alone(formula, data, tolerance=1e-9, **options):
    result = phifit.fit_groups(formula, data, by="g", **options)
    predicted, found, stats = result.predict(data), result.table(), result.stats()
    assert not result.failures
    for key in result.groups:
        own = data.filter(g=key)
        alone = phifit.fit(formula, own, **options)
        rows = alone.table().select("term").join(found.filter(g=key), on="term", maintain_order="left")
        for name in alone.table().columns[1:]:
            if name != "p_value":
                assert_allclose(rows[name], alone.table()[name], tolerance, err_msg=f"{name} of {key}")
        assert_allclose(predicted[data["g"] == key], alone.predict(own), tolerance, tolerance)
        assert_allclose(
            stats.filter(g=key).select("n", "objective").row(0), (alone.n, alone.objective), tolerance
        )
    return result


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z",
        "y ~ x - 1",
        "y ~ 1",
        "y ~ poly(x, 3) + log(x)",
        "y ~ x*z + k",
        "y ~ bs(x, 5)",
        "y ~ scale(x)",
        "y ~ x + g",
    ],
)
def test_least_squares(formula):
    assert_as_alone(formula, table(), 1e-8, weights="w", counts="c")


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "q0.8"},
        {"loss": "huber"},
        {"se": "HC3"},
        {"se": None},
        {"cluster": "k"},
        {"penalty": phifit.Lasso(0.1)},
        {"constraints": "x <= 100"},
    ],
)
def test_other_options(options):
    assert_as_alone("y ~ x + z", table(), 1e-7, **options)


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ poly(t, 2)"])
def test_groups_far_apart_in_time_and_size(formula):
    data = table().with_columns(
        t=1.7e9 + 3e7 * pl.col("g") + 10 * pl.col("x"), y=pl.col("y") * 1000.0 ** (pl.col("g") - 3)
    )
    assert_as_alone(formula, data)


def test_timestamps_exactly():
    data = {
        "g": [0] * 6 + [1] * 6,
        "x": [1.7e9 + k for k in range(6)] + [k * 1e-9 for k in range(6)],
        "y": [1, 3, 2, 5, 4, 6] * 2,
    }
    result = phifit.fit_groups("y ~ x", data, by="g")
    assert_allclose(result.coef[:, 1], np.array([1, 1e9]) * float(Fraction(31, 35)), 1e-12)
    assert_allclose(result.se[:, 1], np.array([1, 1e9]) * np.sqrt(66 / 1225), 1e-12)
    assert_allclose(result.stats()["r2"], 961 / 1225, 1e-12)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x*z", "y ~ x + k"])
def test_redundancy_and_levels_are_each_groups_own(formula):
    g = pl.col("g")
    data = table().with_columns(
        z=pl.when(g == 1).then(0.1).when(g == 2).then(pl.col("x") / 3).otherwise("z"),
        k=pl.when((g == 3) & (pl.col("k") == "a")).then(pl.lit("b")).otherwise("k"),
    )
    notes = " ".join(assert_as_alone(formula, data).notes)
    assert ("lack the first level" if "k" in formula else 'redundant in groups "1", "2"') in notes


def test_many_blocks_with_text_keys_from_a_file(tmp_path):
    data = table(200_000, 3000).with_columns(pl.col("g").cast(str)).drop("k", "w", "c")
    data.write_csv(tmp_path / "data.csv")
    result = phifit.fit_groups("y ~ x + z", tmp_path / "data.csv", by="g")
    assert result.groups == tuple(map(str, range(3000)))
    for key in 0, 1234, 2999:
        own = data.filter(g=str(key))
        phi = np.column_stack([np.ones(len(own)), own["x"], own["z"]])
        assert_allclose(result.coef[key], np.linalg.lstsq(phi, own["y"].to_numpy())[0], 1e-8)
    assert_array_equal(result.coef, phifit.fit_groups("y ~ x + z", data, by="g", threads=1).coef)


def test_a_group_too_large_to_copy():
    assert_as_alone("y ~ x", table(800_000, 2).select("g", "x", "y"), se="HC1")


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_failures_are_reported_and_stop_nothing(loss):
    g, x = pl.col("g"), pl.col("x")
    data = table().with_columns(x=pl.when(g == 1).then(-x).when(g != 4).then(x))
    with pytest.warns(PhifitWarning, match='2 of 6 could not be fitted: groups "1", "4"'):
        result = phifit.fit_groups("y ~ log(x)", data, by="g", loss=loss)
    assert f"log(x) has no finite value at row {(data['g'] == 1).arg_max()}" in result.failures[1]
    assert "missing" in result.failures[4]
    assert_array_equal(np.isnan(result.coef[:, 1]), [0, 1, 0, 0, 1, 0])
    assert_array_equal(np.isnan(result.predict({"g": [0, 1, None], "x": [1, 1, 1]})), [0, 1, 1])
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["coef"]["1"]["log(x)"] is None
    with pytest.raises(PhifitError, match="No group could be fitted"):
        phifit.fit_groups("y ~ log(x)", data.filter(g=1), by="g", loss=loss)


@pytest.mark.parametrize("se", ["auto", "HC1"])
def test_rows_left_out_and_tiny_groups_are_named(se):
    data = {"g": ["a", "a", "a", "a", None, "b"], "x": [0, 1, 2, None, 1, 1], "y": [0, 1, 3, 4, 5, 6]}
    notes = " ".join(phifit.fit_groups("y ~ x", data, by="g", se=se).notes)
    assert "2 rows were left out for a missing value" in notes
    assert 'redundant in group "b"' in notes
    assert 'In group "b": There are no standard errors' in notes


def test_arrays_one_groups_fit_and_pickling():
    data = table()
    X, y, g = data.select("x", "z").to_numpy(), data["y"].to_numpy().copy(), data["g"].to_numpy()
    result = phifit.fit_groups(X, y, by=g)
    assert_array_equal(result[2].rows()["row"], np.flatnonzero(g == 2))
    assert_allclose(result.predict(X, by=g)[g == 2], result[2].predict(X[g == 2]))
    back = pickle.loads(pickle.dumps(result))
    assert_array_equal(back.predict(X, by=g), result.predict(X, by=g))
    y += 1
    for refused, words in [
        (lambda: result.predict(X), "by=values"),
        (lambda: result.predict(X, by=g + 1), '"6", a group that the fit never saw'),
        (lambda: result[9], "no group"),
        (lambda: result[2], "has changed"),
        (lambda: back[2], "no longer have their rows"),
        (lambda: phifit.fit_groups(X, y), "needs by="),
    ]:
        with pytest.raises(PhifitError, match=words):
            refused()


def test_dates_as_keys():
    days = [datetime(2020, 1, 1), datetime(2020, 1, 2, 6)]
    data = pl.DataFrame({"g": days * 3, "x": [0, 0, 1, 1, 2, 2], "y": [0, 0, 1, 2, 2, 4]})
    result = phifit.fit_groups("y ~ x", data, by="g")
    assert [result[day].coef[1] for day in days] == [1, 2]
    assert_allclose(result.predict(data), data["y"], atol=1e-15)


@pytest.mark.parametrize("arrays", [False, True])
def test_keys_must_mean_what_the_fits_did(arrays, tmp_path):
    x, y = np.arange(8.0), np.arange(8.0) * np.tile([1, 2], 4)
    times = pd.Series(pd.to_datetime(["2024-01-01 00:00", "2024-01-01 01:00"] * 4))
    days = pd.Series([1, 2] * 4)

    def predicted(result, keys):
        return result.predict(x, by=keys) if arrays else result.predict(pd.DataFrame({"x": x, "g": keys}))

    for keys, unlike in (times.dt.tz_localize("UTC"), times), (pd.to_timedelta(days, "D"), days):
        given = (x, y) if arrays else ("y ~ x", pd.DataFrame({"x": x, "y": y, "g": keys}))
        phifit.fit_groups(*given, by=keys if arrays else "g").save(tmp_path / "groups.json")
        result = phifit.load(tmp_path / "groups.json")
        assert_allclose(predicted(result, keys), y, atol=1e-14)
        with pytest.raises(PhifitError, match="but the model was fitted to"):
            predicted(result, unlike)


def test_a_penalised_group_counts_its_effective_coefficients():
    result = phifit.fit_groups("y ~ x + z", table(), by="g", penalty=phifit.Ridge(1e6))
    assert_allclose(result.stats()["df_resid"], result.stats()["n"] - 1, atol=1e-4)
