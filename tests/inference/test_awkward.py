"""Designs and data on which a formula, applied blindly, gives a number that means nothing."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import phifit
from phifit import PhifitError
from phifit.errors import PhifitWarning
from phifit.rows.keys import Numbering

PANEL = "y ~ treated + C(firm) + C(t)"


def panel():
    firm, t = np.divmod(np.arange(240), 6)
    treated = 1.0 * ((firm >= 20) & (t >= 3))
    y = treated + firm / 10 + np.random.default_rng(0).standard_normal(240)
    return pd.DataFrame({"firm": firm, "t": t, "treated": treated, "y": y})


def curve(shift=0.0):
    rng = np.random.default_rng(0)
    x = np.arange(0.0, 960, 16)
    z = x / 500 + rng.standard_normal(60)
    return {"x": x + shift, "z": z, "y": 1 + x / 100 + (x / 300) ** 2 + z + rng.standard_normal(60)}


def test_fixed_effects_by_cluster_leave_the_other_errors(tmp_path):
    data = panel()
    expected = smf.ols(PANEL, data).fit(cov_type="cluster", cov_kwds={"groups": data.firm}).cov_params()
    # statsmodels counts the firms' effects, which are nested in the clusters.
    expected *= (len(data) - len(expected)) / (len(data) - len(expected) + data.firm.nunique() - 1)
    phifit.fit(PANEL, data, cluster="firm").save(tmp_path / "model.json")
    for fit in phifit.fit(PANEL, data, cluster="firm"), phifit.load(tmp_path / "model.json"):
        assert_allclose(fit.se[1] ** 2, expected.loc["treated", "treated"], 1e-9)
        assert_allclose(fit.test("treated").statistic, (fit.coef[1] / fit.se[1]) ** 2, 1e-9)
        # The untreated firms differ from the first by their own means alone.
        assert np.flatnonzero(np.isnan(fit.se)).tolist() == list(range(2, 21))
        assert "no standard error for" in str(fit)
        with pytest.raises(PhifitError, match="no standard error"):
            fit.test(fit.names[2])


@pytest.mark.parametrize("loss", ["huber", "mm", "l1"])
def test_robust_errors_that_vanish_are_withheld(loss):
    assert (
        phifit.fit("y ~ C(firm)", panel().assign(firm=np.arange(240) // 40), cluster="firm", loss=loss).se
        is None
    )


@pytest.mark.parametrize("options", [{}, {"se": "HC3"}, {"se": "bootstrap"}, {"cluster": np.arange(40) // 2}])
def test_an_exact_fit_has_no_tests(options):
    X = np.random.default_rng(0).standard_normal((40, 2))
    fit = phifit.fit(X, 0.1 + 0.3 * X[:, 0], **options)
    assert not fit.se.any()
    assert np.isnan(fit.columns()["p_value"]).all()
    assert "exactly through every row" in " ".join(fit.notes)


def test_a_large_exact_fit_finds_no_pattern_in_its_rounding():
    X = np.random.default_rng(0).standard_normal((300_000, 12))
    fit = phifit.fit(X, 0.1 + 0.3 * X[:, 0])
    assert np.isnan(fit.columns()["p_value"]).all()
    assert not {"f", "breusch_pagan"} & fit.stats().keys()


def test_an_exact_response_leaves_the_errors_of_the_others():
    data = curve()
    both = phifit.fit(data["x"], np.column_stack([2 * data["x"], data["y"]]), se="bootstrap")
    assert_allclose(both.se, [[0, 0], phifit.fit(data["x"], data["y"], se="bootstrap").se])


@pytest.mark.parametrize("loss", ["l1", "huber", "linf"])
def test_the_bootstrap_does_not_report_rounding(loss):
    x = np.arange(20.0)
    assert phifit.fit(x, 0.1 + 0.3 * x, loss=loss, se="bootstrap").se is None


def test_a_resample_may_be_empty():
    assert phifit.fit([0, 1, 2], [1, 2, 4], loss="linf", se="bootstrap").se is None


def test_the_bootstrap_of_many_columns_is_that_of_few(monkeypatch):
    options = {"se": "bootstrap", "weights": np.linspace(1, 3, 60), "counts": np.linspace(0.5, 2, 60)}
    few = phifit.fit("y ~ x + z", curve(), **options)
    monkeypatch.setattr("phifit.inference.errors.bootstrap.PRODUCT_COLUMNS", 0)
    assert_allclose(phifit.fit("y ~ x + z", curve(), **options).cov, few.cov, 1e-9)


@pytest.mark.parametrize("degree", [3, 6])
def test_a_polynomial_in_timestamps_is_tested_as_any_other(degree):
    term = f"poly(x, {degree})"
    plain, late = (phifit.fit(f"y ~ {term} + z", curve(shift)) for shift in (0, 1.7e9))
    expected = phifit.anova(phifit.fit("y ~ z", curve()), plain)["f"][1]
    assert_allclose([plain.test(term).statistic, late.test(term).statistic], expected, 1e-8)
    unexplained = 1 - phifit.fit(f"z ~ {term}", curve()).stats()["r2"]
    assert_allclose(late.vif("term")["vif"], 1 / unexplained, 1e-8)


def test_a_term_is_tested_without_its_redundant_columns():
    data = panel().assign(g=lambda d: d.t % 3, second=lambda d: 1.0 * (d.t % 3 == 1))
    with pytest.warns(PhifitWarning):
        large = phifit.fit("y ~ second + C(g)", data)
    expected = phifit.anova(phifit.fit("y ~ second", data), large)["f"][1]
    assert_allclose(large.test("C(g)").statistic, expected, 1e-9)


@pytest.mark.parametrize("other", [np.negative, lambda y: 1e9 + np.roll(y - 1e9, 1)])
def test_anova_sees_another_response(other):
    data = curve()
    data["y"] += 1e9
    with pytest.raises(PhifitError, match="same rows"):
        phifit.anova(phifit.fit("y ~ x", data | {"y": other(data["y"])}), phifit.fit("y ~ x + z", data))


def test_a_weighted_fit_warns_of_the_weight_that_it_assumes(tmp_path):
    phifit.fit("y ~ x", curve(), weights=np.full(60, 1e3)).save(tmp_path / "model.json")
    fit, new = phifit.load(tmp_path / "model.json"), {"x": [5.0]}
    with pytest.warns(PhifitWarning, match="taken to be 1") as caught:
        fit.interval(new, "prediction")
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        fit.interval(new), fit.interval(new, "prediction", weights=1e3), fit.inverse(10, weights=1e3)


@pytest.mark.parametrize("step", [1, -1, 0.25, 2**20, 1e300 / 5000])
def test_keys_are_numbered_in_order_of_appearance(step):
    keys = np.random.default_rng(0).integers(0, 5000, 20_000) * float(step)
    numbering, seen = Numbering(), {}
    found = np.concatenate([numbering(part) for part in np.split(keys, [0, 1, 10, 300, 9000])])
    assert found.tolist() == [seen.setdefault(key, len(seen)) for key in keys.tolist()]


def test_inverse_sees_a_turn_among_the_weakest_dilutions():
    decades = np.arange(-7.0, 3)
    fit = phifit.fit("y ~ log(x) + I(log(x)**2)", {"x": 10**decades, "y": (decades + 6) ** 2})
    found = fit.inverse([0.25, 4.0])
    assert found["note"][0].startswith("2 values")
    assert_allclose(found["x"][1], 1e-4, 1e-9)


def test_inverse_takes_no_pole_for_a_root():
    x = np.array([-5, -3, -1, 1, 2, 4, 7.3])
    assert_allclose(phifit.fit("y ~ I(1/x)", {"x": x, "y": 1 / x}).inverse([0.05, 0.5])["x"], [np.nan, 2])
    x[-1] = 5
    with pytest.raises(PhifitError, match="not defined everywhere"):
        phifit.fit("y ~ I(1/x)", {"x": x, "y": 1 / x}).inverse(0.5)


def test_replicates_that_lose_their_rows_are_counted():
    fit = phifit.fit("y ~ x + z", curve(), counts=np.r_[5, np.full(59, 1e-6)], se="bootstrap")
    assert fit.se is None
    assert "bootstrap fits failed" in " ".join(fit.notes)


def test_a_design_of_zeros_has_no_errors():
    with pytest.warns(PhifitWarning):
        assert np.isnan(phifit.fit(np.zeros(9), np.arange(9), intercept=False, se="HC3").se).all()


def weighted_line():
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    return x, x + rng.normal(size=60), rng.uniform(0.5, 2, 60)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"loss": "mm"}, {"penalty": phifit.Lasso()}])
@pytest.mark.parametrize(("weight", "unit"), [(1e-100, 1e-120), (1e-100, 1e-108), (1e-300, 1.0)])
def test_weights_that_make_the_squares_underflow_are_refused(options, weight, unit):
    x, y, weights = weighted_line()
    with pytest.raises(PhifitError, match=r"underflow.*Scale the weights up"):
        phifit.fit(x, y * unit, weights=weights * weight, **options)


def test_constant_y_with_weights_is_no_underflow():
    x, _, weights = weighted_line()
    assert_allclose(phifit.fit(x, np.full(60, 3.0), weights=weights * 1e-100).coef, [3, 0])


@pytest.mark.parametrize("weight", [1e-200, 1e-170])
def test_quantile_errors_do_not_depend_on_the_units_of_the_weights(weight):
    x, y, weights = weighted_line()
    plain, scaled = (phifit.fit(x, y, loss="l1", weights=weights * each) for each in (1, weight))
    assert_allclose(scaled.se, plain.se)


def with_a_lone_row(level="c"):
    rng = np.random.default_rng(0)
    g = [level, *(other for other in "abc" if other != level for _ in range(100))]
    return {"g": g, "y": rng.normal(size=201), "w": rng.uniform(0.5, 2, 201), "site": np.arange(201) % 40}


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g - 1"])
@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_mm_gives_the_only_row_of_a_category_its_whole_spread(formula, level, weights):
    fit, usual = (
        phifit.fit(formula, with_a_lone_row(level), loss=loss, weights=weights) for loss in ("mm", "l2")
    )
    assert_allclose(fit.se, usual.se, rtol=0.25)
    assert "leverage 1" in " ".join(fit.notes)


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "mm"])
def test_clusters_cannot_measure_the_only_row_of_a_category(loss):
    contrasts, means = (
        phifit.fit(f, with_a_lone_row(), loss=loss, cluster="site") for f in ("y ~ g", "y ~ g - 1")
    )
    assert "it decides are too small" in " ".join(contrasts.notes)
    assert np.isnan(means.se).tolist() == [False, False, True]


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "mm"])
def test_a_level_within_one_cluster_of_many_has_no_error(loss):
    rng, cluster = np.random.default_rng(0), np.arange(600) // 20
    level = np.where(cluster == 0, "z", np.where(cluster % 2, "a", "b"))
    data = {"y": rng.normal(size=600) + rng.normal(size=30)[cluster], "c": cluster, "g": level}
    fit = phifit.fit("y ~ g - 1", data, loss=loss, cluster="c")
    assert (fit.se[:2] > 0.1).all() and np.isnan(fit.se[2])
    assert any('no standard error for "g[z]"' in note for note in fit.notes)
    if loss == "l1":
        errors = phifit.fit_quantiles("y ~ g - 1", data, [0.3, 0.5], cluster="c").se
        assert (errors[:, :2] > 0.1).all() and np.isnan(errors[:, 2]).all()
