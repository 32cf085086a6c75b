"""Least-squares inference against R's values and NIST's."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import classic_cases, in_order, nist_cases

import phifit

RTOL = 1e-8


def having(key):
    return classic_cases(lambda case: case["loss"] == "squared" and not case["penalty"] and key in case)


def fitted(case, **options):
    return phifit.fit(case["formula"], case["path"], weights=case["weights"], **options)


@pytest.mark.parametrize("case", having("p_value"))
def test_table_and_statistics(case):
    fit = fitted(case)
    table, stats = fit.table(), fit.stats()
    assert_allclose(table["se"], in_order(fit, case["se"]), RTOL)
    assert_allclose(table["p_value"], in_order(fit, case["p_value"]), RTOL)
    assert_allclose(table.select("lower", "upper").to_numpy(), in_order(fit, case["conf_int_95"]), RTOL)
    for name in "n", "df_resid", "r2", "adj_r2", "loglik", "aic", "bic", "durbin_watson":
        if name in case:
            assert_allclose(stats[name], case[name], RTOL, err_msg=name)
    ours = [stats[name] for name in ("f", "f_df1", "f_df2", "f_p_value")]
    assert_allclose(ours, list(case["f"].values()), RTOL)


@pytest.mark.parametrize("case", having("breusch_pagan"))
def test_breusch_pagan(case):
    stats = fitted(case).stats()
    ours = [stats[f"breusch_pagan{suffix}"] for suffix in ("", "_df", "_p_value")]
    assert_allclose(ours, list(case["breusch_pagan"]["koenker"].values()), RTOL)


@pytest.mark.parametrize("case", having("se_by_method"))
def test_errors_under_unequal_spread(case):
    for method, expected in case["se_by_method"].items():
        fit = fitted(case, se=method)
        assert_allclose(fit.se, in_order(fit, expected), RTOL, err_msg=method)


@pytest.mark.parametrize("case", having("cluster"))
def test_clustered_errors(case):
    fit = fitted(case, cluster=case["cluster"]["column"])
    # R's sandwich counts the effects of the clusters themselves, which fixest does not.
    nested = sum(name.startswith(case["cluster"]["column"] + "[") for name in fit.names)
    shrinking = (fit.df_resid / (fit.df_resid + nested)) ** 0.5
    assert_allclose(fit.se / shrinking, in_order(fit, case["cluster"]["se_CR1"]), RTOL)
    assert fit.errors.df == case["cluster"]["groups"] - 1
    assert any(f"only {case['cluster']['groups']} clusters" in note for note in fit.notes)


@pytest.mark.parametrize("case", having("predict"))
def test_intervals(case):
    fit, new = fitted(case), pl.DataFrame([point["at"] for point in case["predict"]], strict=False)
    for kind, key in ("confidence", "conf_95"), ("prediction", "pred_95"):
        expected = [[point["fit"], *point[key]] for point in case["predict"]]
        assert_allclose(
            fit.interval(new, kind, weights=1 if kind == "prediction" else None).to_numpy(), expected, RTOL
        )


@pytest.mark.parametrize("case", having("leverage"))
def test_rows(case):
    rows = fitted(case).rows()
    ours = "leverage", "cooks_distance", "standardized", "studentized"
    theirs = "leverage", "cooks_distance", "studentized_internal", "studentized_external"
    for name, key in zip(ours, theirs, strict=True):
        assert_allclose(rows[name], case[key], RTOL, err_msg=name)
    total = case["n"] + len(case["dropped_rows"])
    assert rows["row"].to_list() == [row for row in range(total) if row not in case["dropped_rows"]]
    assert (rows["line"] == rows["row"] + 2).all()


@pytest.mark.parametrize("case", having("vif"))
def test_variance_inflation(case):
    fit = fitted(case)
    for by, key in ("column", "vif"), ("term", "gvif"):
        if key in case:
            assert dict(fit.vif(by).select("term", "vif").rows()) == pytest.approx(case[key], rel=RTOL)


@pytest.mark.parametrize("case", having("anova"))
def test_anova(case):
    used = pl.read_csv(case["path"], infer_schema_length=None).drop_nulls()
    expected = case["anova"]
    small, large = (
        phifit.fit(formula, used, weights=case["weights"])
        for formula in (expected["reduced_formula"], case["formula"])
    )
    last = phifit.anova(small, large).row(1, named=True)
    wanted = [expected["df"], expected["statistic"], expected["p_value"]]
    assert_allclose([last["df"], last["f"], last["p_value"]], wanted, RTOL)
    test = large.test([f"`{name}` = 0" for name in large.names if name not in small.names])
    assert_allclose([test.df1, test.statistic, test.p_value], wanted, RTOL)


@pytest.mark.parametrize("case", nist_cases())
def test_certified_standard_deviations(case):
    fit, certified = phifit.fit(case["formula"], case["path"]), np.array(case["coef_sd"], float)
    # Where the certified value is 0, NIST counts the digits of the absolute error.
    assert_allclose(fit.se, certified, rtol=1e-12, atol=0 if certified.all() else 1e-12)
    assert_allclose(fit.stats()["r2"], float(case["r_squared"]), 1e-12)
