"""`weights` as a rule and `sigma`: the fits that they give, from every source and fitting function."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import chi2, norm

import phifit
from phifit.sklearn import Regressor

RNG = np.random.default_rng(5)
X = np.linspace(1, 50, 80)
SY = 0.08 * (3 + 2 * X)
DATA = {"x": X, "y": 3 + 2 * X + SY * RNG.standard_normal(80), "sy": SY, "g": np.tile(["a", "b"], 40)}
LOSSES = "l2", "l1", "q0.8", "l1.5", "e0.7", "linf", "huber", "mm"


def codes(fit):
    return [note.code for note in fit.notes]


@pytest.mark.parametrize("loss", LOSSES)
def test_arithmetic_gives_the_fit_of_its_values(loss):
    ruled, valued = (phifit.fit("y ~ x", DATA, weights=w, loss=loss) for w in ("1/x**2", 1 / X**2))
    assert_allclose(ruled.coef, valued.coef, rtol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_sigma_divides_each_residual(loss):
    divided = phifit.fit(np.c_[1 / SY, X / SY], DATA["y"] / SY, intercept=False, loss=loss)
    assert_allclose(phifit.fit("y ~ x", DATA, sigma="sy", loss=loss).coef, divided.coef, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(("rule", "family"), [("1/fitted**2", "Gamma"), ("1/fitted", "Poisson")])
def test_a_rule_on_the_fitted_value_solves_the_quasi_likelihood(rule, family):
    family = getattr(sm.families, family)(sm.families.links.Identity())
    oracle = sm.GLM(DATA["y"], sm.add_constant(X), family).fit(tol=1e-13, scale="X2")
    fit = phifit.fit("y ~ x", DATA, weights=rule)
    assert_allclose(fit.coef, oracle.params, rtol=1e-7)
    assert_allclose(fit.se, oracle.bse, rtol=1e-6)


def test_the_rounds_survive_a_first_fit_that_is_negative():
    x = np.repeat([1.0, 10, 100, 1000], 3)
    y = x * np.array([1.1, 0.9, 1, 1, 1.05, 0.9, 0.8, 0.85, 0.8, 1.2, 1.1, 1.2])
    assert phifit.fit(x, y).predict([1.0]) < 0
    fit = phifit.fit(x, y, weights="1/fitted")
    assert_allclose(fit.coef, phifit.fit(x, y, weights=1 / fit.predict(x)).coef, rtol=1e-6)


def test_a_column_wins_over_a_rule():
    for name in "auto", "1/x":
        fit = phifit.fit("y ~ x", DATA | {name: SY}, weights=name)
        assert_allclose(fit.coef, phifit.fit("y ~ x", DATA, weights=SY).coef)
    fit = phifit.fit("y ~ x", DATA | {"fitted": SY}, weights="1/fitted")
    assert_allclose(fit.coef, phifit.fit("y ~ x", DATA, weights=1 / SY).coef)
    assert "fitted_column" in codes(fit)


def test_a_dot_keeps_the_columns_that_arithmetic_reads():
    data = {name: DATA[name] for name in ("x", "y", "sy")}
    assert phifit.fit("y ~ .", data, sigma="sy").names == ("Intercept", "x")
    assert phifit.fit("y ~ . - sy", data, weights="1/x**2").names == ("Intercept", "x")


@pytest.mark.parametrize("rule", ["1/x**2", "1/fitted**2", "auto"])
def test_rows_that_are_left_out_may_hold_anything(rule):
    extra = {"x": [0.0, 0.0, np.nan], "y": [np.nan, -1.0, 1.0], "g": ["new", "newer", "a"], "n": [1, 0, 1]}
    clean = DATA | {"n": np.ones(80)}
    data = {name: np.append(clean[name], values) for name, values in extra.items()}
    fit, expected = (phifit.fit("log(y) ~ x + g", d, weights=rule, counts="n") for d in (data, clean))
    assert_allclose(fit.coef, expected.coef, rtol=1e-8)
    assert (fit.totals.missing, fit.totals.zero_weight) == (2, 1)


@pytest.mark.parametrize("options", [{"weights": "auto"}, {"weights": "1/fitted**2"}, {"sigma": "0.1*x"}])
def test_every_source_and_function_agrees(options, tmp_path):
    import dask.dataframe as dd
    import pandas as pd

    alone = phifit.fit("y ~ x", DATA, **options)
    pl.DataFrame(DATA).write_parquet(tmp_path / "d.parquet")
    for data in pl.scan_parquet(tmp_path / "d.parquet"), dd.from_pandas(pd.DataFrame(DATA), npartitions=3):
        assert_allclose(phifit.fit("y ~ x", data, **options).se, alone.se, rtol=1e-5)
    assert_allclose(phifit.fit(X, DATA["y"], **options).coef, alone.coef, rtol=1e-5)
    median = phifit.fit("y ~ x", DATA, loss="l1", **options).coef
    compared = phifit.compare("y ~ x", DATA, ["l2", "l1"], **options)
    assert_allclose(compared.coef, [alone.coef, median], rtol=1e-8)
    levels = phifit.fit_quantiles("y ~ x", DATA, **options)
    assert_allclose(levels[0.5].coef, median, rtol=1e-8)
    groups = phifit.fit_groups("y ~ x", DATA, by="g", **options)
    first = phifit.fit("y ~ x", {name: values[::2] for name, values in DATA.items()}, **options)
    assert_allclose([groups.coef[0], groups.se[0]], [first.coef, first.se], rtol=1e-8)
    ((option, text),) = options.items()
    for result in alone, compared, levels, groups, phifit.fit_kernel("y ~ x", DATA, **options):
        result.save(tmp_path / "m.json")
        assert f"{option} {text}" in " ".join(str(phifit.load(tmp_path / "m.json")).split())
    assert alone.to_dict()[option] == groups.to_dict()[option] == levels.to_dict()[option] == text


def test_groups_that_share_a_sweep_take_arithmetic():
    ruled, valued = (phifit.fit_groups("y ~ x", DATA, by="g", weights=w) for w in ("1/x", 1 / X))
    assert_allclose([ruled.coef, ruled.se], [valued.coef, valued.se])


def test_the_estimator_takes_a_rule():
    fit, model = (
        phifit.fit("y ~ x", DATA, weights="auto"),
        Regressor(weights="auto").fit(X[:, None], DATA["y"]),
    )
    assert_allclose([model.intercept_, *model.coef_], fit.coef, rtol=1e-5)


def test_known_errors_are_not_rescaled():
    fit, rows = phifit.fit("y ~ x", DATA, sigma=2 * SY), np.c_[1 / SY, X / SY] / 2
    assert_allclose(fit.cov, np.linalg.inv(rows.T @ rows))
    assert_allclose(fit.columns()["upper"], fit.coef + norm.ppf(0.975) * fit.se)
    squares = np.square((DATA["y"] - fit.predict(X)) / (2 * SY)).sum()
    assert_allclose([fit.stats()["chi2"], fit.stats()["chi2_p_value"]], [squares, chi2.sf(squares, 78)])
    assert "sigma_mismatch" in codes(fit)
    assert "sigma_mismatch" not in codes(phifit.fit("y ~ x", DATA, sigma="sy"))


def test_known_errors_need_no_spare_rows():
    assert_allclose(phifit.fit([0, 1], [1, 3], sigma=0.5).se, [0.5, 0.5 * np.sqrt(2)])
    robust = phifit.fit("y ~ poly(x, 2)", {"x": [-1, 0, 1], "y": [1, 3, 2]}, sigma=0.5, loss="huber")
    assert_allclose(robust.se, 0.5 * np.sqrt([1, 0.5, 1.5]), rtol=0.01)


@pytest.mark.parametrize("loss", ["huber", "mm"])
def test_known_errors_of_a_robust_fit_follow_its_efficiency(loss):
    x = np.linspace(0, 1, 4000)
    y = x + np.random.default_rng(1).standard_normal(x.size)
    robust, plain = (phifit.fit(x, y, sigma=3, loss=each) for each in (loss, "l2"))
    assert_allclose(robust.se, plain.se / np.sqrt(0.95), rtol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "1/(x - 1)"}, "is inf at row 0, where x is 1"),
        ({"weights": "10 - x"}, "where x is 10.3"),
        ({"weights": "1/(fitted - 50)"}, "where fitted is"),
        ({"weights": "1/xx**2"}, 'No column "xx"'),
        ({"weights": "1/x**"}, "ends too soon"),
        ({"weights": "1/g"}, "holds text"),
        ({"sigma": "x - 1"}, "is 0 at row 0"),
        ({"sigma": -SY}, "sigma is -0.4 at row 0"),
        ({"sigma": 1e-200}, "other units"),
        ({"sigma": "g"}, "not numbers"),
        ({"sigma": "auto"}, 'use weights="auto"'),
        ({"sigma": "sy", "weights": "x"}, "one of them"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(options, message):
    with pytest.raises(phifit.PhifitError, match=message):
        phifit.fit("y ~ x", DATA, **options)


def test_a_spread_that_follows_the_fit_follows_the_last_one():
    """Through the origin, every round's weights are in proportion, but sigma must be the final fit's."""
    fit = phifit.fit("y ~ x - 1", DATA, sigma="0.1*fitted")
    assert_allclose(fit.se, 0.1 * fit.coef / np.sqrt(X.size))
    fit = phifit.fit("y ~ x", DATA, weights="auto")
    assert_allclose(fit.weight_rule.curve[:2], fit.predict(X[[0, -1]]), rtol=1e-3)


def test_a_weight_of_zero_leaves_its_row_out_of_every_round():
    keep = np.arange(80) % 5 != 0
    data = DATA | {"w": keep, "y": np.where(keep, DATA["y"], -1e9)}
    kept = phifit.fit(X[keep], DATA["y"][keep], weights="1/fitted")
    assert_allclose(phifit.fit("y ~ x", data, weights="w/fitted").coef, kept.coef, rtol=1e-8)


def test_an_equation_takes_a_rule():
    line, equation = (phifit.fit(model, DATA, weights="1/fitted**2") for model in ("y ~ x", "y = a + b*x"))
    assert_allclose([equation.coef, equation.se], [line.coef, line.se], rtol=1e-6)


def test_anova_refuses_weights_that_differ_with_the_fit():
    small, large = (phifit.fit(model, DATA, weights="1/fitted") for model in ("y ~ x", "y ~ x + g"))
    with pytest.raises(phifit.PhifitError, match="depend on the fitted value"):
        phifit.anova(small, large)


def test_a_size_is_not_chosen_anew_in_every_round(monkeypatch):
    from phifit.tuning import auto

    rng, calls, select = np.random.default_rng(3), [], auto.select
    x = rng.uniform(0, 10, 150)
    data = {"x": x, "y": (3 + np.sin(x) + x) * rng.normal(1, 0.15, 150)}
    monkeypatch.setattr(auto, "select", lambda *given: calls.append(1) or select(*given))
    fit = phifit.fit("y ~ ns(x, auto)", data, weights="1/fitted**2")
    assert len(calls) <= 5
    np.testing.assert_allclose(fit.fitted, phifit.fit(fit.formula, data, weights=fit.fitted**-2).fitted, 1e-7)
