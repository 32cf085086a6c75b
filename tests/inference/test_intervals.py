"""Intervals, calibration and tests of hypotheses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import phifit
from phifit import PhifitError


def curve(f, low=0.0, high=10.0, noise=0.1, n=40):
    x = np.linspace(low, high, n)
    return {"x": x, "y": f(x) + noise * np.random.default_rng(0).standard_normal(n)}


def test_weights_of_new_rows_set_their_spread():
    data = curve(lambda x: 2 * x) | {"w": np.linspace(1, 4, 40)}
    fit, new = phifit.fit("y ~ x", data, weights="w"), {"x": [1.0, 5.0, None], "w": [4.0, 0.25, 1.0]}
    phi = np.array([[1, 1], [1, 5]])
    half = stats.t.ppf(0.95, 38) * np.sqrt(
        np.diag(phi @ fit.cov @ phi.T) + fit.scale**2 / np.array([4, 0.25])
    )
    for weights in "w", new["w"]:
        table = fit.interval(new, "prediction", 0.9, weights)
        assert_allclose(table["upper"] - table["fit"], [*half, np.nan])


@pytest.mark.parametrize("loss", ["huber", "mm"])
def test_robust_prediction_intervals_ignore_outliers(loss):
    data = curve(lambda x: 2 * x, noise=1, n=2000)
    data["y"][::50] += 1000
    ends = phifit.fit("y ~ x", data, loss=loss).interval({"x": [5]}, "prediction").row(0)
    assert_allclose(ends, [10, 8.04, 11.96], atol=0.25)


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"loss": "l1"}, {"kind": "prediction"}, "fit_quantiles"),
        ({"se": None}, {}, "se=None"),
        ({}, {"kind": "predict"}, 'Did you mean "prediction"'),
        ({}, {"level": 95}, "0.95"),
        ({}, {"weights": 2}, 'kind="prediction"'),
        ({}, {"kind": "prediction", "weights": [1, 2]}, "2 weights for 1 rows"),
        ({}, {"kind": "prediction", "weights": 0}, "positive"),
    ],
)
def test_interval_refusals(options, arguments, words):
    with pytest.raises(PhifitError, match=words):
        phifit.fit("y ~ x", curve(np.sin), **options).interval({"x": [1]}, **arguments)


@pytest.mark.parametrize(("slope", "shift"), [(2, 0), (-0.3, 0), (2, 1.7e9)])
@pytest.mark.parametrize(
    ("kind", "readings", "noise"), [(None, None, 1), (None, 4, 0.25), ("confidence", None, 0)]
)
def test_inverse_of_a_line_is_fiellers(slope, shift, kind, readings, noise):
    data = curve(lambda x: 1 + slope * x, noise=0.5)
    line = phifit.fit("y ~ x", data)
    (a, b), cov, t2 = line.coef, line.cov, stats.t.ppf(0.975, 38) ** 2
    y = line.predict(np.array([0.001, 3, 9.99]))
    found = phifit.fit(data["x"] + shift, data["y"]).inverse(y, kind, weights=readings)
    for value, row in zip(y, found.select("x", "lower", "upper").to_numpy() - shift, strict=True):
        free = (a - value) ** 2 - t2 * (cov[0, 0] + noise * line.scale**2)
        ends = np.sort(np.roots([b * b - t2 * cov[1, 1], 2 * ((a - value) * b - t2 * cov[0, 1]), free]))
        assert_allclose(row, [(value - a) / b, *ends], atol=1e-10 + 1e-15 * shift)


@pytest.mark.parametrize("formula", ["y ~ log(x)", "y ~ poly(x, 3)", "y ~ bs(x, 5)", "y ~ sqrt(x)"])
def test_inverse_undoes_predict_and_ends_on_the_band(formula):
    fit, x = phifit.fit(formula, curve(np.log, 1, 10, 0.02)), np.linspace(1, 9, 500)
    found = fit.inverse(y := fit.predict(x))
    assert_allclose(found["x"], x, 1e-12)
    assert_allclose(fit.interval(found["lower"], "prediction")["upper"], y, atol=1e-10)
    assert set(found["note"]) == {""}


def test_inverse_says_when_there_is_no_root_or_several():
    fit = phifit.fit("y ~ poly(x, 2)", curve(lambda x: (x - 3.0001) ** 2, noise=0))
    found = fit.inverse([-1, 4, 25, 50, None, 1e-9])
    assert_allclose(found["x"], [np.nan, np.nan, 8.0001, np.nan, np.nan, np.nan])
    notes = found["note"].to_list()
    assert "no x in the data's range, 0 to 10" in notes[0]
    assert notes[1].endswith("1.0001, 5.0001")
    assert notes[2:5] == ["", notes[0], "y is missing"]
    assert notes[5].startswith("2 values")


def test_inverse_gives_dates_for_dates_and_speaks_of_the_columns():
    days = pd.date_range("2024-01-01", periods=21)
    data = pd.DataFrame({"day": days, "mass": 2.0 * np.arange(21), "dip": (np.arange(21) - 10.0) ** 2})
    data["mass"] += 1e-9 * (-1) ** np.arange(21)
    for fit in phifit.fit(days.to_numpy(), data["mass"]), phifit.fit("mass ~ day", data):
        found = pd.DataFrame(dict(fit.inverse([3, 99, None]).to_dict()))
        assert found["x"].dt.round("s").tolist() == [pd.Timestamp("2024-01-02 12:00"), pd.NaT, pd.NaT]
        assert found["lower"][0] < found["x"][0] < found["upper"][0]
    assert found["note"][1].startswith("no day in the data's range, 2024-01-01 to 2024-01-21,")
    assert found["note"][2] == "mass is missing"
    (note,) = phifit.fit("dip ~ poly(day, 2)", data).inverse(4)["note"]
    assert note == "2 values of day in the data's range give this value: 2024-01-09, 2024-01-13"
    flat = phifit.fit("mass ~ day", data.assign(mass=np.arange(21) % 2 + 0.001 * np.arange(21)))
    row = flat.inverse(flat.predict(data[5:6])).iloc[0]
    assert row["lower"] is row["upper"] is pd.NaT
    assert "unbounded" in row["note"]


def test_inverse_of_a_doubtful_slope_is_unbounded():
    fit = phifit.fit("y ~ x", curve(lambda x: 0 * x, noise=1, n=8))
    assert fit.table()["p_value"][1] > 0.05
    row = fit.inverse(fit.predict(5.0)).row(0, named=True)
    assert (row["lower"], row["upper"]) == (-np.inf, np.inf)
    assert "unbounded" in row["note"]


def test_inverse_needs_one_input_and_omits_an_interval_that_the_fit_lacks():
    data = curve(lambda x: x) | {"z": np.arange(40) % 3}
    assert phifit.fit("y ~ x", data, se=None).inverse(5).columns == ["y", "x", "note"]
    for formula in "y ~ x + z", "y ~ C(z)", "y ~ 1":
        with pytest.raises(PhifitError, match="one numeric input"):
            phifit.fit(formula, data).inverse(5)


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": rng.normal(size=60), "b": rng.normal(size=60), "g": list("pqr") * 20})
    return table.assign(y=table.a + table.b + rng.normal(size=60), c=table.a * 2)


@pytest.mark.parametrize("se", ["classical", "HC3"])
def test_hypotheses_match_statsmodels(data, se):
    from statsmodels.formula.api import ols

    ours = phifit.fit("y ~ a + b + g", data, se=se)
    theirs = ols("y ~ a + b + g", data).fit(cov_type="nonrobust" if se == "classical" else se)
    for text, same in (["a = b", "a + 2*b = 3"],) * 2, (["g"], ["g[T.q] = 0", "g[T.r] = 0"]):
        test, expected = ours.test(*text), theirs.f_test(same)
        assert_allclose([test.statistic, test.p_value], [expected.fvalue, expected.pvalue], 1e-9)
    assert ours.stats()["f"] == pytest.approx(theirs.fvalue)
    assert ours.test("a = b = 1", "2*a = 2").statistic == pytest.approx(ours.test("a = 1", "b = 1").statistic)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize(
    ("hypotheses", "words"),
    [
        (["a >= 0"], "one-sided"),
        (["a = 0", "a = 1"], "contradict"),
        (["c"], "redundant"),
        (["z = 0"], "hypothesis"),
        ([], "one or more"),
    ],
)
def test_hypothesis_refusals(data, hypotheses, words):
    with pytest.raises(PhifitError, match=words):
        phifit.fit("y ~ a + b + c", data).test(*hypotheses)


def test_anova_of_a_chain_and_of_arrays(data):
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    formulas = "y ~ 1", "y ~ c", "y ~ a + b", "y ~ a * g + b"
    ours = phifit.anova(*(phifit.fit(formula, data) for formula in formulas))
    assert_allclose(ours["f"], anova_lm(*(ols(formula, data).fit() for formula in formulas))["F"], 1e-9)
    X, y = data[["a", "b"]].to_numpy(), data.y.to_numpy()
    large = phifit.fit(X, y)
    assert phifit.anova(phifit.fit(X[:, 1], y), large)["p_value"][1] == pytest.approx(
        large.table()["p_value"][1]
    )
    with pytest.raises(PhifitError, match="not nested"):
        phifit.anova(phifit.fit(X[:, 1] ** 3, y), large)


def test_anova_refuses_what_it_cannot_compare(data):
    large = phifit.fit("y ~ a + g", data)
    for small, words in [
        (phifit.fit("y ~ b", data), "not nested"),
        (phifit.fit("y ~ a", data[1:]), "same rows"),
        (phifit.fit("b ~ a", data), "same rows"),
        (phifit.fit("y ~ a", data, weights=np.arange(1, 61)), "same rows"),
        (phifit.fit("y ~ a + b + g", data), "smaller model first"),
        (phifit.fit("y ~ a", data, se="HC3"), "large.test"),
        ("y ~ a", "not str"),
    ]:
        with pytest.raises(PhifitError, match=words):
            phifit.anova(small, large)
