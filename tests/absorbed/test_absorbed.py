"""Absorbed categories against fixest's values, and against least squares with a column for each level."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import phifit
from phifit import PhifitError, PhifitWarning
from phifit.absorbed import complement, design, leverage, within
from phifit.results.saving import absorbed as saving
from tests.support import shared

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")

MODEL, DUMMIES = "y ~ x + z | firm + year", "y ~ x + z + C(firm) + C(year)"


def panel(firms=30, rows=300, seed=3):
    rng = np.random.default_rng(seed)
    firm, year = rng.permutation(np.arange(rows) % firms), rng.integers(2001, 2007, rows)
    x, z = rng.normal(size=firms)[firm] + rng.normal(size=rows), rng.uniform(1, 3, rows)
    y = 5 + x - z + rng.normal(size=firms)[firm] + (year - 2000) / 3 + z * rng.normal(size=rows) / 2
    columns = {"firm": firm, "year": year, "x": x, "z": z, "y": y, "w": rng.uniform(0.5, 3, rows)}
    return pd.DataFrame(columns | {"k": rng.integers(1, 4, rows), "region": rng.choice(list("abc"), rows)})


DATA = panel()


def note(fit, code):
    return next(one for one in fit.notes if one.code == code)


@pytest.mark.parametrize("name", ["grunfeld", "wagepan", "fatalities", "flights"])
def test_fixest(name):
    case = json.loads(shared("reference/panels/expected.json").read_text())["cases"][name]
    data, clusters = pd.read_csv(shared("reference/panels") / case["file"]), case["clusters"]
    methods = {"classical": {}, "hc1": {"se": "HC1"}, "cluster": {"cluster": clusters[0]}}
    methods["twoway"] = {"cluster": clusters}
    if "panel" in case:
        methods["driscoll_kraay"] = serial = {"se": "HAC", "time": case["panel"][1], "lags": 2}
        methods["newey_west"] = serial | {"cluster": case["panel"][0]}
    for method, options in methods.items():
        fit = phifit.fit(case["formula"], data, weights=case.get("weights"), **options)
        at = [fit.names.index(term) for term in case["coef"]]
        assert_allclose(fit.coef[at], list(case["coef"].values()), 1e-11)
        assert_allclose(fit.se[at], list(case[method]["se"].values()), 1e-9, err_msg=method)
        assert fit.df_test == case[method]["df_t"]
    assert (fit.n, fit.df_resid, list(fit.aliased)) == (case["n"], case["df_resid"], case["dropped"])
    assert_allclose([fit.stats()[key] for key in ("r2", "r2_within")], [case["r2"], case["r2_within"]], 1e-11)
    assert fit.effects()["term"].value_counts().to_dict() == case["levels"]


@pytest.mark.parametrize(
    ("absorbed", "dummies"),
    [
        ("firm", "C(firm)"),
        ("year + firm + region", "C(firm) + C(year) + region"),
        ("region^year", "region*C(year)"),
    ],
)
def test_a_weighted_fit_is_that_with_a_column_for_each_level(absorbed, dummies):
    fit = phifit.fit(f"y ~ x + z | {absorbed}", DATA, weights="w")
    model = smf.wls(f"y ~ {dummies} + x + z", DATA, weights=DATA.w)
    dense, new = model.fit(), DATA[:20].assign(x=DATA.z, year=DATA.year[::-1].to_numpy()[:20])
    assert_allclose([fit.coef, fit.se], [dense.params[-2:], dense.bse[-2:]], 1e-10)
    assert_allclose(fit.residuals, dense.resid, atol=1e-10)
    stats = fit.stats()
    assert_allclose(
        [stats["r2"], stats["adj_r2"], stats["aic"]], [dense.rsquared, dense.rsquared_adj, dense.aic + 2]
    )
    expected = dense.get_prediction(new).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    assert_allclose(fit.interval(new), expected, 1e-10)
    assert_allclose(fit.rows(False)["leverage"], np.einsum("ij,ji->i", model.wexog, dense.model.pinv_wexog))
    for method in "HC0", "HC2", "HC3":
        robust = phifit.fit(f"y ~ x + z | {absorbed}", DATA, weights="w", se=method)
        assert_allclose(robust.se, getattr(dense, f"{method}_se")[-2:], 1e-9)


def test_counts_repeat_rows_and_a_repeated_row_is_no_singleton():
    data = pd.concat([DATA, DATA[:2].assign(firm=[100, 101], k=[1, 2])], ignore_index=True)
    for options in {}, {"cluster": "firm"}, {"se": "HC3"}:
        fit = phifit.fit(MODEL, data, counts="k", **options)
        repeated = phifit.fit(MODEL, data.loc[data.index.repeat(data.k)], **options)
        assert fit.n == repeated.n == data.k.sum() - 1
        assert_allclose([fit.coef, fit.se], [repeated.coef, repeated.se], 1e-9)


def test_singletons_go_until_none_is_left_and_are_not_called_missing():
    chain = DATA[:5].assign(firm=[0, 100, 100, 101, 101], year=[1, 1, 2, 2, 3])
    data = pd.concat([DATA, chain, DATA[:1].assign(x=np.nan)], ignore_index=True)
    fit = phifit.fit(MODEL, data)
    assert fit.n == 300
    assert note(fit, "singletons").fields["count"] == 5
    assert note(fit, "missing_rows") == "1 row was left out for a missing value: row 305."
    assert_allclose(fit.se, phifit.fit(MODEL, DATA).se, 1e-10)
    with pytest.warns(PhifitWarning, match="singletons"):
        assert np.flatnonzero(np.isnan(fit.predict(data))).tolist() == list(range(300, 306))
    assert note(phifit.fit(MODEL, data, weights="1/(1 + fitted**2)"), "singletons").fields["count"] == 5


def test_effects_add_up_to_the_prediction_and_later_ones_average_zero():
    data = DATA.assign(size=DATA.firm % 4 + 10.0)
    fit = phifit.fit("y ~ x*size + poly(z, 2) | year + firm", data, weights="w")
    assert "absorb it" in note(fit, "redundant")
    assert fit.aliased == ("size",)
    year, firm = (
        fit.effects(name).set_index("level").effect[data[name].astype(str)] for name in ("year", "firm")
    )
    slopes = fit.design(data) @ np.nan_to_num(fit.coef)
    assert_allclose(slopes + year.to_numpy() + firm.to_numpy(), fit.fitted, atol=1e-10)
    assert abs(np.average(firm, weights=data.w)) < 1e-12
    assert np.isnan(fit.predict(data.assign(size=data["size"] + 0.01))).all()


def test_a_combination_that_the_levels_determine_is_left_out():
    fit = phifit.fit(
        "y ~ x + z + age | firm + year", DATA.assign(age=DATA.year - np.sqrt(DATA.firm) - DATA.x)
    )
    assert fit.aliased == ("age",)
    assert_allclose(fit.coef[:2], phifit.fit(MODEL, DATA).coef, 1e-10)


def test_levels_that_no_rows_connect_have_no_prediction():
    data = DATA.assign(year=DATA.year + 10 * (DATA.firm >= 20))
    fit, new = (
        phifit.fit(MODEL, data),
        {"x": [0] * 3, "z": [1] * 3, "firm": [0, 25, 0], "year": [2001, 2011, 2011]},
    )
    assert fit.effects("firm")["group"].tolist() == [0] * 20 + [1] * 10
    with pytest.warns(PhifitWarning, match="no fitted rows connect"):
        assert np.isnan(fit.predict(new)).tolist() == [False, False, True]
    with pytest.raises(PhifitError, match='"firm" has "77"'):
        fit.predict(new | {"firm": [0, 77, 0]})
    assert np.isnan(fit.predict(new | {"firm": ["0", "77", "0"]}, unseen="nan")).tolist() == [
        False,
        True,
        True,
    ]


def test_age_period_and_cohort_are_connected_but_not_determined():
    fit = phifit.fit(
        "y ~ x | age + year + born", DATA.assign(age=DATA.firm % 6, born=DATA.year - DATA.firm % 6)
    )
    new = {"x": [0, 0], "age": [2, 2], "year": [2003, 2003], "born": [2001, 2002]}
    assert np.isnan(fit.predict(new)).tolist() == [False, True]
    with pytest.warns(PhifitWarning, match="one choice of many"):
        fit.effects()


def test_units_and_the_spelling_of_levels_do_not_matter():
    other = DATA.assign(x=DATA.x * 1e-9 + 1e-3, y=DATA.y + 1e6, firm=DATA.firm * 1e11 + 0.5)
    other = other.assign(year=pd.to_datetime(DATA.year.astype(str)))[::-1]
    fit, plain = phifit.fit(MODEL, other, cluster="firm"), phifit.fit(MODEL, DATA, cluster="firm")
    assert_allclose([fit.coef, fit.se], np.array([plain.coef, plain.se]) * [1e9, 1], 1e-8)
    assert_allclose(fit.predict(other)[::-1] - 1e6, plain.fitted, atol=1e-7)


@pytest.mark.parametrize("limit", [None, "FACTORISING_WORK", "FORMING_WORK"])
def test_a_long_chain_of_levels_converges_with_each_preconditioner(limit, monkeypatch):
    if limit:
        monkeypatch.setattr(complement, limit, 0)
    monkeypatch.setattr(within, "MANY_ROWS", 0)
    rng, worker = np.random.default_rng(0), np.arange(1200) // 4
    data = {"worker": worker, "firm": worker // 2 + rng.integers(2, size=1200), "year": np.arange(1200) % 3}
    data |= {"x": rng.normal(size=1200) + worker / 50, "y": rng.normal(size=1200) + data["firm"] / 9}
    fit = phifit.fit("y ~ x | worker + firm + year", data)
    columns = [data[name][:, None] == np.unique(data[name]) for name in ("worker", "firm", "year")]
    assert_allclose(fit.coef, np.linalg.lstsq(np.column_stack([data["x"], *columns]), data["y"])[0][:1], 1e-9)


def test_effects_that_do_not_converge_are_an_error(monkeypatch):
    monkeypatch.setattr("phifit.absorbed.elimination.MOST_STEPS", 0)
    with pytest.raises(PhifitError, match="did not converge"):
        phifit.fit(MODEL, DATA)


@pytest.mark.parametrize("source", ["stream", "dask"])
def test_sources(source, tmp_path, monkeypatch):
    monkeypatch.setattr(within, "FEW_CELLS", 50)
    data = pd.concat([DATA, DATA[:1].assign(firm=100)], ignore_index=True).assign(
        name=lambda d: "f" + d.firm.astype(str)
    )
    if source == "dask":
        given = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=4)
    else:
        data.to_csv(tmp_path / "panel.csv", index=False)
        given = tmp_path / "panel.csv"
        monkeypatch.setattr("phifit.data.files.table.RESIDENT_BYTES", 0)
        for name in "BLOCK_BYTES", "FIRST_BYTES":
            monkeypatch.setattr(f"phifit.data.files.text.blocks.{name}", 8000)
    formula = "y ~ x | name + region:year"
    for options in (
        {"cluster": "firm"},
        {"se": "HC3", "weights": "w"},
        {"se": "HAC", "cluster": "name", "time": "year"},
    ):
        fit, expected = phifit.fit(formula, given, **options), phifit.fit(formula, data, **options)
        assert fit.n == 300 and not fit.data().problem.rows.source.resident
        assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], 1e-10)
    assert_allclose(fit.predict(DATA.assign(name=data.name)), expected.fitted[:300], 1e-10)


def test_nested_levels_cost_clusters_nothing_however_they_are_written():
    data = DATA.assign(industry=DATA.firm // 3)
    for cluster in "firm", "industry", ["industry", "year"]:
        absorbed, columns = (phifit.fit(formula, data, cluster=cluster) for formula in (MODEL, DUMMIES))
        assert_allclose(columns.se[1:3], absorbed.se, 1e-9)
    # fixest counts the two slopes, the constant and five years.
    dense = smf.ols(DUMMIES, data).fit(cov_type="cluster", cov_kwds={"groups": data.industry})
    expected = dense.bse[-2:] * np.sqrt(dense.df_resid / (300 - 8))
    assert_allclose(phifit.fit(MODEL, data, cluster="industry").se, expected, 1e-9)
    absorbed, columns = (
        phifit.fit(formula, data, cluster="industry", se="CR2")
        for formula in ("y ~ x | firm", "y ~ x + C(firm)")
    )
    assert_allclose([absorbed.se[0], absorbed.df_terms[0]], [columns.se[1], columns.df_terms[1]], 1e-7)


def test_two_periods_have_the_errors_of_their_differences():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 60, 2))
    fit = phifit.fit("y ~ x | g", {"g": np.arange(120) // 2, "x": x.ravel(), "y": y.ravel()}, cluster="g")
    differences = phifit.fit(np.diff(x), np.diff(y).ravel(), intercept=False, se="HC1")
    assert_allclose(fit.se, differences.se * np.sqrt(119 / 118))


def test_correlation_within_levels_is_noted():
    rng, g = np.random.default_rng(1), np.arange(2000) // 20
    x, drift, noise = rng.normal(size=(3, 2000))
    for y, noted in (noise, False), (drift.cumsum(), True):
        fit = phifit.fit("y ~ x | g", {"g": g, "x": x.cumsum(), "y": y})
        assert any(one.code == "clustered_errors" for one in fit.notes) == noted


def test_constraints_and_penalties_count_the_effects():
    fit, dense = (phifit.fit(formula, DATA, constraints="x + z == 0") for formula in (MODEL, DUMMIES))
    assert_allclose([fit.coef, fit.se], [dense.coef[1:3], dense.se[1:3]], 1e-8)
    fit, plain = phifit.fit(MODEL, DATA, penalty=phifit.Ridge(1e-10)), phifit.fit(MODEL, DATA)
    assert_allclose([fit.scale, fit.df_resid], [plain.scale, plain.df_resid], 1e-7)


def test_groups_have_effects_of_their_own():
    groups, own = phifit.fit_groups(MODEL, DATA, by="region"), DATA[DATA.region == "b"]
    alone = phifit.fit(MODEL, own)
    assert_allclose(groups.coef[1], alone.coef, 1e-10)
    assert_allclose(groups.predict(own), alone.fitted, 1e-10)


@pytest.mark.parametrize(
    "formula", ["y ~ x + ns(z, 3) + offset(w) | firm + region:year", "y ~ 1 | firm + year"]
)
def test_a_saved_model_and_its_equation_predict_alike(formula, tmp_path):
    fit = phifit.fit(formula, DATA)
    fit.save(tmp_path / "model.json")
    for copy in phifit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(copy.interval(DATA, "prediction"), fit.interval(DATA, "prediction"), 1e-10)
        pd.testing.assert_frame_equal(copy.effects(), fit.effects(), atol=1e-12)
        assert str(copy).split("Flagged")[0][:200] == str(fit)[:200]
    exec(fit.equation("python"), names := {})
    assert_allclose(names["predict"](DATA), fit.fitted, 1e-10)
    assert "effect(firm) + effect(" in fit.equation()


@pytest.mark.parametrize("field", ["cells", "tables", "rows", "probe"])
def test_a_damaged_model_is_refused(field, tmp_path):
    phifit.fit(MODEL, DATA).save(path := tmp_path / "model.json")
    record = json.loads(path.read_text())
    saved = record["result"]["model"]["basis"]["design"]
    saved[field] = [[99, *row[1:]] for row in saved[field]] if field == "cells" else saved[field][1:]
    path.write_text(json.dumps(record))
    with pytest.raises(PhifitError, match="damaged"):
        phifit.load(path)


def test_past_the_levels_that_can_be_inverted(monkeypatch, tmp_path):
    expected = phifit.fit(MODEL, DATA).interval(DATA[:6])
    for module, name in (leverage, "MOST_OTHERS"), (saving, "SAVED_CELLS"):
        monkeypatch.setattr(module, name, 3)
    (fit := phifit.fit(MODEL, DATA)).save(tmp_path / "model.json")
    assert_allclose(fit.interval(DATA[:6]), expected, 1e-10)
    assert_allclose((loaded := phifit.load(tmp_path / "model.json")).predict(DATA), fit.fitted, 1e-10)
    for work in (
        lambda: fit.interval(DATA[: design.SOLVED_ROWS + 1]),
        lambda: loaded.interval(DATA[:6]),
        lambda: phifit.fit(MODEL, DATA, se="HC3"),
    ):
        with pytest.raises(PhifitError) as caught:
            work()
        assert caught.value.code == "too_large"


def test_a_picture_has_the_rows_about_the_curve_at_mean_effects():
    plotted = (fit := phifit.fit("y ~ x | firm", DATA)).plot_data(outliers=False)
    assert_allclose(plotted.curves(np.array([[DATA.x.mean()]])), DATA.y.mean())
    assert_allclose(plotted.points.figures["y"] - plotted.curves(plotted.points.inputs)[:, 0], fit.residuals)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x | log(z)", {}, "columns of categories"),
        ("y ~ s(x) | firm", {}, "cannot be used"),
        ("y ~ x | y", {}, "alone in its level"),
        (MODEL, {"se": "bootstrap"}, "cannot be used"),
        (MODEL, {"se": "CR2", "cluster": "firm"}, "within one cluster"),
        (MODEL, {"weights": np.zeros(300)}, "no rows"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(PhifitError, match=f"(?i){words}"):
        phifit.fit(formula, DATA, **options)


@pytest.mark.parametrize("absorbed", ["firm", "firm + year"])
def test_a_response_that_the_levels_determine_is_fitted_exactly(absorbed):
    data = DATA.assign(y=np.sqrt(DATA.firm) + ("year" in absorbed) * np.log(DATA.year))
    fit = phifit.fit(f"y ~ x + z | {absorbed}", data)
    assert note(fit, "exact_fit") and not fit.coef.any() and "r2_within" not in fit.stats()
    assert_allclose(fit.predict(data), data.y, atol=1e-12)


def test_listed_categories_within_each_other_are_spared_once():
    data = panel(firms=400, rows=1200).assign(group=lambda rows: rows.firm // 4)
    both, one = (phifit.fit(f"y ~ x + z + C(firm){x}", data, cluster="group") for x in (" + C(group)", ""))
    assert_allclose(both.se[1:3], one.se[1:3], 1e-9)


@pytest.mark.parametrize("model", ["y ~ x | firm", "y ~ x | firm + year"])
@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("origin", [1e8, 1e15, 1e20])
def test_a_far_level_changes_nothing_or_is_said_to_cost_digits(model, column, origin):
    data = panel()
    shift = origin * (data.firm == 3)
    far = data.assign(**{column: data[column] + shift})
    fit, near = phifit.fit(model, far), phifit.fit(model, far.assign(**{column: far[column] - shift}))
    said = [note.fields["columns"] for note in fit.notes if note.code == "low_precision"]
    assert said == [("y",)] * (origin > 1e8 and column == "y")
    if not said:
        assert_allclose([fit.coef, fit.se], [near.coef, near.se], rtol=1e-7)


@pytest.mark.parametrize("loss", ["l2", "huber"])
@pytest.mark.parametrize("category", ["firm", "year"])
def test_a_far_level_of_an_input_keeps_its_predictions(category, loss, tmp_path):
    data = panel()
    shift = -1e15 * (data[category] == data[category][0])
    far = data.assign(x=data.x + shift)
    fit, near = (
        phifit.fit("y ~ x | firm + year", one, loss=loss) for one in (far, far.assign(x=far.x - shift))
    )
    fit.save(tmp_path / "model.json")
    assert_allclose(phifit.load(tmp_path / "model.json").predict(far), near.fitted, atol=1e-8)


def test_a_level_of_one_huge_value_is_taken_off_exactly():
    data = panel(firms=8)
    far, near = (data.assign(x=data.x.mask(data.firm == 3, value)) for value in (1e14 + 0.3, 0.0))
    fit = phifit.fit("y ~ x | firm", far)
    assert_allclose(fit.coef, phifit.fit("y ~ x | firm", near).coef, rtol=1e-8)
    assert "low_precision" not in {note.code for note in fit.notes}


def test_a_large_category_alone_gives_the_means_of_many_rows():
    rng = np.random.default_rng(0)
    g, y = rng.integers(400, size=250_000), rng.normal(size=250_000)
    means = np.bincount(g, y) / np.bincount(g)
    assert_allclose(phifit.fit("y ~ 0 + C(g)", {"g": g, "y": y}).coef, means, atol=1e-12)
    assert_allclose(phifit.fit("y ~ 1 | g", {"g": g, "y": y}).fitted, means[g], atol=1e-12)
