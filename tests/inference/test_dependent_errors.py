"""HAC, CR2 and two-way errors. R's values are from sandwich 3.0 and clubSandwich 0.5.8, on `panel()`."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import phifit
from phifit.cli.app import app
from phifit.inference.errors import few_clusters
from tests.support import shared

MODEL = "y ~ a + b"
LOSSES = "l2", "huber", "mm", "l1", "e0.8"


def panel():
    """Twelve firms of unequal size over ten years, with a shock for each firm and each year."""
    rng = np.random.default_rng(15)
    firm, year = np.sort(rng.choice(12, 240, p=np.arange(1, 13) / 78)), rng.integers(0, 10, 240)
    a, b = rng.normal(size=12)[firm] + rng.normal(size=240), rng.normal(size=10)[year] + rng.normal(size=240)
    y = 1 + a - b + rng.normal(size=12)[firm] + rng.normal(size=10)[year] + rng.normal(size=240)
    columns = {"firm": firm, "year": year, "a": a, "b": b, "y": y}
    return columns | {"w": rng.uniform(0.5, 3, 240), "t": rng.permutation(240)}


DATA = panel()
#: NeweyWest(prewhite=FALSE, adjust=TRUE), vcovPL, vcovCL(type="HC1") and vcovCR(type="CR2").
IN_R = [
    ({"se": "HAC", "lags": 4}, [0.16759550786, 0.10640568581, 0.079926352591]),
    ({"se": "hac", "lags": 4, "time": "t", "weights": "w"}, [0.12824678701, 0.082281072402, 0.086091866275]),
    ({"se": "HAC", "lags": 2, "time": "year"}, [0.31011866662, 0.055153583011, 0.14374028283]),
    ({"cluster": ["firm", "year"]}, [0.42807386416, 0.1259384933, 0.16202116893]),
    ({"cluster": ["firm", "year"], "weights": "w"}, [0.44026492477, 0.13073598546, 0.16960276489]),
    ({"se": "CR2", "cluster": "firm"}, [0.30004691292, 0.15308256146, 0.076064819088]),
    # Of the model whose columns are multiplied by √w.
    ({"se": "CR2", "cluster": "firm", "weights": "w"}, [0.30172917826, 0.16270399464, 0.082765230255]),
]


@pytest.mark.parametrize(("options", "expected"), IN_R)
def test_every_source_and_front_gives_rs_errors(options, expected, tmp_path):
    frame = pd.DataFrame(DATA).assign(firm=lambda table: "f" + table.firm.astype(str))
    frame.to_csv(path := tmp_path / "panel.csv", index=False)
    for data in DATA, frame, dd.from_pandas(frame, npartitions=7):
        assert_allclose(phifit.fit(MODEL, data, **options).se, expected, rtol=1e-9)
    pairs = [(name, one) for name, value in options.items() for one in np.atleast_1d(value)]
    words = ["fit", str(path), MODEL, "--json", *(f"--{name}={one}" for name, one in pairs)]
    assert_allclose(
        list(json.loads(CliRunner().invoke(app, words).stdout)["se"].values()), expected, rtol=1e-9
    )
    groups = phifit.fit_groups(MODEL, pd.concat([frame.assign(g=g) for g in "pq"]), by="g", **options)
    assert_allclose(groups.se, [expected, expected], rtol=1e-9)
    assert_allclose(phifit.compare(MODEL, DATA, ["l2", "huber"], **options).se[0], expected, rtol=1e-9)
    fan = phifit.fit_quantiles(MODEL, DATA, [0.25, 0.5], **options)
    assert_allclose(fan.se[1], phifit.fit(MODEL, DATA, loss="l1", **options).se, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "df", "p_values"),
    [
        (
            MODEL,
            [7.338690837, 6.5677066909, 6.9537975808],
            [0.0045258744657, 0.0019276505274, 7.0178025355e-05],
        ),
        (
            f"{MODEL} + C(firm)",
            [6.6078080459, 6.5383510064, 6.8260760714],
            [1.3495094851e-06, 5.9908472743e-05, 0.00019301754424],
        ),
    ],
)
def test_cr2_tests_use_satterthwaites_df_of_each_term(formula, df, p_values, tmp_path):
    fit = phifit.fit(formula, DATA, se="CR2", cluster="firm")
    assert_allclose(fit.df_terms[:3], df, rtol=1e-8)
    assert fit.test("a").p_value == pytest.approx(p_values[1], rel=1e-7)
    for result in fit, phifit.fit_groups(formula, DATA, by=np.zeros(240), se="CR2", cluster="firm"):
        result.save(tmp_path / "model.json")
        assert_allclose(phifit.load(tmp_path / "model.json").table()["p_value"][:3], p_values, rtol=1e-7)


def test_the_logger_is_ordered_by_its_dates():
    frame = pd.read_csv(shared("reference/bench/logger.csv"), parse_dates=["stamp"]).sample(
        frac=1, random_state=0
    )
    assert phifit.fit("temp ~ stamp", frame, se="HAC", lags=12).se[1] == pytest.approx(
        0.17622212291, rel=1e-8
    )
    arrays = phifit.fit(frame.stamp.to_numpy(), frame.temp.to_numpy(), se="HAC", lags=12)
    assert arrays.se[1] == pytest.approx(0.17622212291, rel=1e-8)


@pytest.mark.parametrize("lags", [0, 1, 50, 239])
def test_windows_that_span_blocks_give_bartletts_sum(lags):
    x = np.c_[np.ones(240), DATA["a"], DATA["b"]]
    influence = np.linalg.pinv(x) * (DATA["y"] - x @ np.linalg.lstsq(x, DATA["y"])[0])
    weights = np.maximum(1 - np.abs(np.subtract.outer(np.arange(240), np.arange(240))) / (lags + 1), 0)
    fit = phifit.fit(MODEL, dd.from_pandas(pd.DataFrame(DATA), npartitions=9), se="HAC", lags=lags)
    assert_allclose(fit.cov, influence @ weights @ influence.T * 240 / 237, rtol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_reduces_to_its_clustered_errors(loss):
    def se(**options):
        return phifit.fit(MODEL, DATA, loss=loss, **options).se

    by_year, rtol = se(cluster="year"), 0.05 if loss == "mm" else 1e-9  # One-way MM allows for its scale.
    assert_allclose(se(se="HAC", time="year", lags=0) * np.sqrt(10 / 9 * 239 / 240), by_year, rtol=rtol)
    assert_allclose(se(cluster=["year", np.arange(240)]), by_year, rtol=rtol)
    assert_allclose(se(cluster="year", se="CR2"), by_year, rtol=0.2)


def test_default_lags_ignore_units_and_order_and_grow_with_the_correlation():
    def lags(fit):
        return next(note.fields["lags"] for note in fit.notes if note.code == "hac_lags")

    t, noise = np.arange(400.0), np.random.default_rng(0).normal(size=400)
    walk, order = phifit.fit(t, noise.cumsum(), se="HAC"), DATA["a"].repeat(2)[:400].argsort()
    other = phifit.fit(t[order] * 1e-6 + 5, noise.cumsum()[order] * 1e3, se="HAC", time=t[order])
    assert lags(walk) == lags(other) > 2 * lags(phifit.fit(t, noise, se="HAC"))
    assert other.se[1] == pytest.approx(walk.se[1] * 1e9)


def test_slopes_keep_their_two_way_variance_beside_effects_that_make_the_covariance_indefinite():
    phi = np.column_stack([DATA["a"], DATA["b"], np.eye(10)[DATA["year"]]])
    influence = np.linalg.pinv(phi)[:2] * (DATA["y"] - phi @ np.linalg.lstsq(phi, DATA["y"])[0])

    def variance(cluster):
        return np.array([np.square(np.bincount(cluster, row)).sum() for row in influence])

    expected = variance(DATA["firm"]) + variance(DATA["year"]) - variance(DATA["firm"] * 10 + DATA["year"])
    fit = phifit.fit(f"{MODEL} + C(year)", DATA, cluster=["firm", "year"])
    # The years are nested in clusters, so three coefficients count; and the ten years are the fewer clusters.
    assert_allclose(fit.se[1:3] ** 2, expected * 10 / 9 * 239 / 237, rtol=1e-9)


def test_an_indefinite_two_way_covariance_does_not_depend_on_the_order_of_the_rows():
    order = np.random.default_rng(0).permutation(len(DATA["year"]))
    fit, shuffled = (
        phifit.fit(f"{MODEL} + C(year)", data, cluster=["firm", "year"])
        for data in (DATA, {name: values[order] for name, values in DATA.items()})
    )
    assert "negative_variance" in [note.code for note in fit.notes]
    assert_allclose(shuffled.se, fit.se, rtol=1e-8)


@pytest.mark.parametrize("options", [{"cluster": ["firm", "year"]}, {"cluster": "firm", "se": "CR2"}])
@pytest.mark.parametrize("formula", ["y ~ a*b + C(year)", "y ~ a*b + C(firm)", "y ~ a*b + C(year) | firm"])
def test_bands_depend_on_no_origin_or_reference_level(formula, options):
    moved = DATA | {"a": DATA["a"] + 7, "firm": 11 - DATA["firm"], "year": 9 - DATA["year"]}
    first, second = (
        phifit.fit(formula, data, **options).interval({name: x[1:] for name, x in data.items()})
        for data in (DATA, moved)
    )
    assert_allclose(first["upper"] - first["fit"], second["upper"] - second["fit"], rtol=1e-8)


def test_slopes_have_the_same_two_way_errors_beside_nested_columns_as_beside_effects():
    columns, absorbed = (
        phifit.fit(f"y ~ a*b {effects}", DATA, cluster=["firm", "year"])
        for effects in ("+ C(year)", "| year")
    )
    assert_allclose([columns.se[columns.names.index(name)] for name in absorbed.names], absorbed.se)


def test_the_bands_of_a_balanced_trial_have_the_degrees_of_freedom_of_one_arm():
    key, y = np.arange(120) // 10, np.random.default_rng(0).normal(size=120)
    fit = phifit.fit("y ~ arm", {"y": y, "arm": key % 2 + 5.0}, se="CR2", cluster=key)
    assert fit.df_test == pytest.approx(5)


@pytest.mark.parametrize("loss", ["l2", "huber", "l1"])
def test_a_one_row_event_in_a_series_has_the_error_of_one_row(loss):
    t, y = np.arange(300.0), np.random.default_rng(0).standard_normal(300)
    fit = phifit.fit("y ~ t + event", {"t": t, "y": y, "event": 1.0 * (t == 50)}, se="HAC", loss=loss)
    assert 0.8 < fit.se[2] < 1.5 and "unit_leverage" in [note.code for note in fit.notes]


def test_terms_that_one_cluster_or_one_time_decides_are_named():
    key, (x, y) = np.arange(200) // 20, np.random.default_rng(0).standard_normal((2, 200))
    data = {"key": key, "x": x, "y": y, "one": 1.0 * (key == 0), "half": 1.0 * (key < 5)}

    def notes(formula, **options):
        return {note.code: note for note in phifit.fit(formula, data, **options).notes}

    assert notes("y ~ x + one", se="CR2", cluster="key")["lone_cluster"].fields["terms"] == ["one"]
    assert "lone_cluster" not in notes("y ~ x + half", se="CR2", cluster="key")
    assert "few_times" in notes("y ~ x + C(key)", se="HAC", time="key")
    assert "few_times" not in notes("y ~ x + half", se="HAC", time="key")


def test_a_negative_two_way_variance_is_no_error_bar():
    firm, year = np.indices((4, 4)).reshape(2, -1)
    fit = phifit.fit("y ~ 1", {"y": (-1.0) ** (firm + year) + 0.1 * firm}, cluster=[firm, year])
    assert np.isnan(fit.se).all() and "negative_variance" in [note.code for note in fit.notes]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lags": 3}, "without se="),
        ({"time": "t"}, "without se="),
        ({"se": "HAC", "lags": -1}, "whole number"),
        ({"se": "HAC", "lags": 1.5}, "whole number"),
        ({"se": "HAC", "lags": 10, "time": "year"}, "has 10 times"),
        ({"se": "HAC", "time": ["x"] * 240}, "is text"),
        ({"se": "HAC", "counts": "w"}, "not when"),
        ({"se": "HAC", "cluster": "firm", "loss": "huber"}, "cannot use cluster"),
        ({"se": "HAC", "cluster": ["firm", "year"]}, "not two"),
        ({"se": "CR2"}, "is for clusters"),
        ({"se": "CR2", "cluster": ["firm", "year"]}, "not two"),
        ({"se": "bootstrap", "cluster": ["firm", "year"]}, "not two"),
        ({"cluster": ["firm", "year", "t"]}, "list of columns"),
        ({"cluster": [DATA["t"]] * 3}, "has 3 columns"),
    ],
)
def test_what_has_no_meaning_is_refused(options, words):
    with pytest.raises(phifit.PhifitError, match=words):
        phifit.fit(MODEL, DATA, **options)


def test_cr2_refuses_more_matrices_than_it_can_hold(monkeypatch):
    monkeypatch.setattr(few_clusters, "MOST_CELLS", 200)
    assert phifit.fit(MODEL, DATA, se="CR2", cluster="firm").se is not None
    with pytest.raises(phifit.PhifitError, match="too many"):
        phifit.fit(MODEL, DATA, se="CR2", cluster="t")


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_cr2_of_a_smooth_allows_for_the_penalty_that_holds_it_in_a_gap(loss):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 2, 120), rng.uniform(5, 6, 80)]
    data = {"x": x, "y": np.sin(x) + rng.normal(0, 0.3, 200), "firm": np.arange(200) % 40}
    plain, corrected = (
        phifit.fit("y ~ s(x)", data, loss=loss, cluster="firm", se=se).slope("x", at=[1.0, 5.5])["se"]
        for se in ("auto", "CR2")
    )
    assert_allclose(corrected, plain, rtol=0.1)
