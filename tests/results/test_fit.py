"""A fit's statistics, notes and rows, and what is left of them without its data."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import shared

import phifit
from phifit import PhifitError


def line(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 10, n)
    return rng, {"x": x, "y": 1 + 2 * x + rng.standard_normal(n)}


@pytest.mark.parametrize("loss", ["l2", "q0.3"])
def test_counts_are_repeated_rows(loss):
    rng, data = line(50)
    data |= {"w": rng.uniform(1, 2, 50), "c": rng.integers(0, 4, 50)}
    at = np.repeat(np.arange(50), data["c"])
    counted = phifit.fit("y ~ x", data, loss=loss, weights="w", counts="c")
    repeated = phifit.fit(
        "y ~ x", {name: values[at] for name, values in data.items()}, loss=loss, weights="w"
    )
    assert counted.stats() == pytest.approx(repeated.stats(), rel=1e-9)
    first = np.unique(at, return_index=True)[1]
    assert_allclose(
        counted.rows().drop("row").to_numpy(), repeated.rows().drop("row").to_numpy()[first], 1e-8, 1e-12
    )


def test_residual_statistics_over_many_blocks_with_weights_and_no_intercept():
    rng, data = line(300_000)
    w = rng.uniform(1, 2, 300_000)
    fit = phifit.fit("y ~ x - 1", data, weights=w)
    e = np.sqrt(w) * (data["y"] - fit.coef[0] * data["x"])
    found = fit.stats()
    assert found["durbin_watson"] == pytest.approx(np.square(np.diff(e)).sum() / (e @ e), rel=1e-11)
    assert found["breusch_pagan"] == pytest.approx(e.size * np.corrcoef(e**2, data["x"])[0, 1] ** 2, rel=1e-8)
    assert found["loglik"] == pytest.approx(
        stats.norm.logpdf(e / np.sqrt(w), 0, np.sqrt(np.mean(e**2) / w)).sum()
    )


def test_each_loss_has_its_own_statistics():
    _, data = line()
    fit = phifit.fit("y ~ x", data, loss="q0.8")
    null = phifit.fit("y ~ 1", data, loss="q0.8", se=None)
    assert fit.stats() == pytest.approx(
        {
            "n": 200,
            "df_resid": 198,
            "objective": fit.objective,
            "pseudo_r2": 1 - fit.objective / null.objective,
        }
    )
    assert set(phifit.fit("y ~ x", data, loss="mm").stats()) == {"n", "df_resid", "objective", "scale"}
    ridge = phifit.fit("y ~ x", data, penalty=phifit.Ridge(1.0))
    assert ridge.stats()["r2"] == pytest.approx(
        1 - np.mean((data["y"] - ridge.predict(data)) ** 2) / np.var(data["y"])
    )


def test_constant_and_exact_responses_print_no_nonsense():
    x = np.arange(6.0)
    assert "r2" not in phifit.fit(x, np.full(6, 0.1)).stats()
    exact = phifit.fit(x, 2 * x + 1)
    assert exact.stats()["r2"] == 1
    assert np.isnan(exact.table()["p_value"].to_numpy()).all()
    json.dumps(exact.to_dict(), allow_nan=False)


@pytest.mark.parametrize("n", [8, 30, 1000])
def test_clean_data_rarely_gets_a_note(n):
    noted = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n, 2))
        noted += bool(phifit.fit(X, X.sum(axis=1) + rng.standard_normal(n)).notes)
    assert noted <= 4


def test_notes_name_what_is_wrong():
    rng, data = line(500)
    uneven = data | {"y": data["x"] * rng.standard_normal(500)}
    assert 'se="HC3"' in phifit.fit("y ~ x", uneven).notes[0]
    assert phifit.fit("y ~ x", uneven, se="HC3").notes == ()
    twin = data | {"z": data["x"] + 0.01 * rng.standard_normal(500)}
    assert 'Nearly collinear: "x", "z"' in phifit.fit("y ~ x + z", twin).notes[0]
    assert phifit.fit("y ~ poly(x, 7)", data | {"x": data["x"] + 2000}).notes == ()
    data["x"][17] = 999
    assert "row 17 (Cook's distance" in phifit.fit("y ~ x", data).notes[-1]


def test_selection_is_mentioned_beside_the_p_values():
    assert "chosen model as given" in " ".join(phifit.fit("y ~ poly(x, auto)", line()[1]).notes)


def test_outliers_are_the_flagged_rows():
    fit = phifit.fit("Y ~ X1 + X2 + X3", shared("reference/classic/hbk.csv"), loss="mm")
    assert fit.outliers()["line"].to_list() == list(range(2, 12))
    assert fit.outliers().drop("fitted").equals(fit.rows().filter("outlier").drop("fitted"))
    assert (fit.outliers()["robustness_weight"] == 0).all()


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "huber", "mm"])
def test_an_unpickled_fit_answers_alike_without_its_rows(loss):
    _, data = line(5000)
    fit = phifit.fit("y ~ poly(x, 2)", pd.DataFrame(data), loss=loss)
    text = pickle.dumps(fit)
    back = pickle.loads(text)
    assert len(text) < 8000
    assert back.to_dict() == fit.to_dict()
    assert back.stats() == fit.stats()
    assert back.table().equals(fit.table())
    assert back.inverse([5, 9]).equals(fit.inverse([5, 9]))
    if fit.has_interval():
        assert back.interval([3, 4]).equals(fit.interval([3, 4]))
    for per_row in back.rows, back.outliers, back.vif:
        with pytest.raises(PhifitError, match="no longer has its rows"):
            per_row()


def test_changed_data_stops_rows_but_not_printing():
    _, data = line()
    fit = phifit.fit("y ~ x", data)
    before = phifit.fit("y ~ x", line()[1])
    data["x"] *= 2
    for reads in fit.rows, fit.outliers, fit.stats:
        with pytest.raises(PhifitError, match="has changed"):
            reads()
    assert "The data has changed" in str(fit)
    assert fit.stats(quick=True)["r2"] == before.stats()["r2"]
    assert pickle.loads(pickle.dumps(fit)).inverse(9).equals(before.inverse(9))


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
def test_json_is_strict_and_keyed_by_name():
    data = {"m": [1, 1, 1, 0, 0, 0], "f": [0, 0, 0, 1, 1, 1], "y": [10, 11, 12, 12, 11, 10]}
    found = json.loads(json.dumps(phifit.fit("y ~ m + f", data).to_dict(), allow_nan=False))
    assert found["coef"] == {"Intercept": 11, "m": 0, "f": None}
    assert found["se"]["m"] == pytest.approx(np.sqrt(2 / 3))
    assert (found["p_value"]["m"], found["n"], found["objective"], found["aliased"]) == (1, 6, 4, ["f"])


def test_a_penalised_fit_with_a_constant_column_prints():
    data = {"x": np.arange(9.0), "z": np.ones(9), "y": np.cos(np.arange(9))}
    with pytest.warns(phifit.PhifitWarning, match='"z"'):
        assert "z" in str(phifit.fit("y ~ x + z", data, penalty=phifit.Ridge(0.05)))
