"""Conditions, offsets and the further functions, all the way from the fit to files, exports and pictures."""

import numpy as np
import pandas as pd
import pytest
from equation_runners import in_excel, in_python, in_sqlite
from scipy import optimize, special

import phifit
from phifit.errors import DataError, FormulaError, PhifitWarning

rng = np.random.default_rng(5)
N = 90
DATA = pd.DataFrame(
    {
        "x": rng.uniform(-2, 6, N).round(2),
        "z": rng.uniform(0.1, 0.9, N).round(3),
        "g": rng.choice(["a", "b", "it's"], N),
        "k": rng.integers(1, 9, N),
        "flag": rng.random(N) < 0.5,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 60, N), "D"),
    }
)
DATA["y"] = 3 + np.minimum(DATA.x, 2) + 4 * DATA.z + (DATA.g == "a") + 0.1 * rng.normal(size=N)
x, z, g, k, flag, day, y = (DATA[name].to_numpy() for name in DATA)

VALUES = {
    "I(x > 3)": x > 3,
    "I(1 < x <= 3)": (x > 1) & (x <= 3),
    "I(x > 1 & z < 0.5 | !flag)": (x > 1) & (z < 0.5) | ~flag,
    "I(~(x > 1) and not flag == TRUE)": (x <= 1) & ~flag,
    """I(g != "it's")""": g != "it's",
    "I(g %in% c('a', 'b'))": g != "it's",
    "I(g.isin(['a']) or k not in (2, 3, 4))": (g == "a") | ~np.isin(k, [2, 3, 4]),
    "I(k %in% 2:4)": np.isin(k, [2, 3, 4]),
    "I(day >= as.Date('2024-02-01'))": day >= np.datetime64("2024-02-01"),
    "I(day.between('10 Jan 2024', '2024-01-31'))": DATA.day.between("2024-01-10", "2024-01-31"),
    "ifelse(x > 0, log(x), z)": np.where(x > 0, np.log(np.abs(x)), z),
    "I(x > 0 and log(x) > 1)": x > np.e,
    "np.clip(x, 0, 3)": x.clip(0, 3),
    "I(asinh(x) + acosh(k) + atanh(z))": np.arcsinh(x) + np.arccosh(k) + np.arctanh(z),
    "I(qlogis(z) + plogis(x) + pnorm(x))": special.logit(z) + special.expit(x) + special.ndtr(x),
    "I(round(k/2) + ceiling(x) + trunc(x) + sign(x))": np.round(k / 2)
    + np.ceil(x)
    + np.trunc(x)
    + np.sign(x),
    "I(2*k %% 3 + 2*k % 3 + x // 2)": 2 * (k % 3) + 2 * k % 3 + x // 2,
    "I(log(k, 3) + round(z/3, 1) + np.cbrt(x))": np.log(k) / np.log(3) + (z / 3).round(1) + np.cbrt(x),
    "I(x > median(x))": x > np.median(x),
    "I((x - mean(x))/sd(x) + z/max(z))": (x - x.mean()) / x.std(ddof=1) + z / z.max(),
    "standardize(x)": (x - x.mean()) / x.std(),
}


def exports_agree(fit, new):
    """Each style that is run gives `predict`'s numbers, and none where that has none."""
    expected, inputs = fit.predict(new), fit.model.design.inputs
    np.testing.assert_allclose(in_python(fit.equation("python"), new), expected, 1e-9)
    plain = {name: new[name].astype(str) if name == "day" else new[name] for name in inputs}
    columns = {name: [None if pd.isna(v) else v for v in plain[name].tolist()] for name in inputs}
    np.testing.assert_allclose(np.array(in_sqlite(fit.equation("sql"), columns), float), expected, 1e-9)
    assert fit.equation() and fit.equation("latex").count("{") == fit.equation("latex").count("}")


@pytest.mark.parametrize("term", VALUES)
def test_a_term_has_numpys_values_in_the_fit_the_file_and_exports(term, tmp_path):
    fit = phifit.fit(f"y ~ {term}", DATA)
    np.testing.assert_allclose(fit.coef, np.polyfit(np.asarray(VALUES[term], float), y, 1)[::-1], 1e-9)
    fit.save(tmp_path / "model.json")
    np.testing.assert_array_equal(
        phifit.load(tmp_path / "model.json").predict(DATA[:9]), fit.predict(DATA[:9])
    )
    if "pnorm" not in term:  # SQLite has no ERFC.
        exports_agree(fit, DATA)


@pytest.mark.parametrize(
    "model",
    [
        "y ~ where(x > 0 or g == 'a', z, floor(x)) + offset(2*z)",
        "y ~ cut(x, 3) + C(round(2*z)) + C(g == 'a')",
        "y ~ cut(x, c(-Inf, 0, 3, Inf)) + z:I(g == 'a')",
        "y = where(x < c, a + b*x, a + b*c) + d*(g == 'a') + e*z",
    ],
)
def test_a_missing_value_is_never_false(model, tmp_path):
    holed = DATA.copy()
    holed.loc[0, "x"], holed.loc[1, "g"], holed.loc[2, "z"] = np.nan, None, np.nan
    holed.loc[1:2, "x"] = 4.0, -1.0
    fit = phifit.fit(model, holed)
    assert fit.n == N - 3 and np.isnan(fit.predict(holed)).tolist() == [True] * 3 + [False] * (N - 3)
    exports_agree(fit, holed)
    cells = [holed[name][3:9].tolist() for name in fit.model.design.inputs]
    np.testing.assert_allclose(
        np.array(in_excel(fit.equation("excel"), cells), float), fit.predict(holed[3:9])
    )
    fit.save(tmp_path / "model.json")
    np.testing.assert_array_equal(phifit.load(tmp_path / "model.json").predict(holed), fit.predict(holed))
    fit.plot()


def test_an_interval_reads_as_one():
    assert "*([x > 0]*[x <= 2]) + " in phifit.fit("y ~ cut(x, [-3, 0, 2, 6])", DATA).equation()


def test_names():
    names = phifit.fit(
        "y ~ I(x>3) + C(z > 0.5) + cut(k, [0, 4, 8]) + relevel(factor(g), ref='b')", DATA
    ).names
    assert names[1:4] == ("I(x > 3)", "C(z > 0.5)[T.True]", "cut(k, [0, 4, 8])[T.(4, 8]]")
    assert names[4] == 'relevel(factor(g), ref="b")[T.a]'


def test_a_condition_on_dates_in_a_product():
    late = DATA.assign(late=1.0 * (day > np.datetime64("2024-02-01")))
    fits = phifit.fit("y ~ I(day > '2024-02-01')*x", late), phifit.fit("y ~ late*x", late)
    np.testing.assert_allclose(*(fit.coef for fit in fits))


def test_words_of_the_grammar_still_name_columns():
    data = {"in": x, "or": z, "not": k, "True": y}
    assert phifit.fit("True ~ in + not + or", data).names == ("Intercept", "in", "not", "or")
    assert phifit.fit("True ~ I(in > or or `not` in [1, 2])", data).n == N


def test_single_precision_compares_as_it_was_written():
    single = DATA.assign(z=(k / 10).astype(np.float32))
    fit = phifit.fit("y ~ I(z == 0.3) + I(z <= 0.1)", single)
    np.testing.assert_allclose(fit.coef, phifit.fit("y ~ I(k == 3) + I(k <= 1)", DATA).coef)
    np.testing.assert_allclose(fit.predict({"z": k / 10}), fit.predict(single))


def test_one_row_can_be_singled_out_by_its_name():
    named = DATA.assign(name=[f"n{row}" for row in range(N)])
    fit = phifit.fit("y ~ x + I(name == 'n7')", named)
    np.testing.assert_allclose(fit.coef[:2], phifit.fit("y ~ x", DATA.drop(7)).coef)
    assert np.isclose(fit.predict({"x": [0], "name": ["new"]})[0], fit.coef[0])
    with pytest.warns(PhifitWarning, match='No row of "g" has "A". Did you mean "a"'):
        phifit.fit("y ~ where(g == 'A', z, x)", DATA)


def test_the_left_side_and_weights():
    rule = "where(g == 'a', 4, 1)*(day > '2024-01-05')"
    fit = phifit.fit("I(y > 6 and g != 'b') ~ x", DATA, weights=rule)
    weights = np.where(g == "a", 4, 1) * (day > np.datetime64("2024-01-05"))
    np.testing.assert_allclose(fit.coef, np.polyfit(x, 1.0 * (y > 6) * (g != "b"), 1, w=weights**0.5)[::-1])
    ruled, new = phifit.fit("y ~ x", DATA, weights="where(g == 'a', 4, 1)"), {"x": [1, 1], "g": ["a", "b"]}
    plain = phifit.fit("y ~ x", DATA, weights=np.where(g == "a", 4, 1)).interval(
        new, "prediction", weights=[4, 1]
    )
    np.testing.assert_allclose(np.asarray(ruled.interval(new, "prediction")), np.asarray(plain))


FITTERS = {
    "l2": lambda f, d: phifit.fit(f + " + x + g", d),
    "mm": lambda f, d: phifit.fit(f + " + x", d, loss="mm"),
    "q0.7": lambda f, d: phifit.fit(f + " + x", d, loss="q0.7"),
    "smooth": lambda f, d: phifit.fit(f + " + s(x)", d),
    "auto": lambda f, d: phifit.fit(f + " + poly(x, auto)", d),
    "ridge": lambda f, d: phifit.fit(f + " + x + g", d, penalty=phifit.Ridge("auto")),
    "groups": lambda f, d: phifit.fit_groups(f + " + x", d, by="g"),
    "quantiles": lambda f, d: phifit.fit_quantiles(f + " + x", d, [0.3, 0.7]),
    "kernel": lambda f, d: phifit.fit_kernel(f + " + x", d, bandwidth=1.0, strength=1e-3),
}


@pytest.mark.parametrize("kind", FITTERS)
def test_an_offset_is_a_known_part_of_y(kind, tmp_path):
    with_offset, less = FITTERS[kind]("y ~ offset(4*z)", DATA), FITTERS[kind]("I(y - 4*z) ~ 1", DATA)
    expected = (np.asarray(less.predict(DATA)).T + 4 * z).T
    with_offset.save(tmp_path / "model.json")
    for fit in with_offset, phifit.load(tmp_path / "model.json"):
        np.testing.assert_allclose(np.asarray(fit.predict(DATA)), expected, 1e-7)
    if kind in ("groups", "quantiles", "ridge"):
        return
    bands = [np.asarray(fit.interval(DATA)) for fit in (with_offset, less)]
    np.testing.assert_allclose(bands[0], bands[1] + 4 * z[:, None], 1e-6)
    for name in {"r2", "pseudo_r2", "adj_r2", "f", "aic", "rmse"} & less.stats().keys():
        assert np.isclose(with_offset.stats()[name], less.stats()[name]), name


def test_the_inverse_has_the_offset():
    fit = phifit.fit("y ~ z + offset(z**2)", DATA)
    assert np.isclose(fit.inverse(fit.predict([0.5]))["x"][0], 0.5)


@pytest.mark.parametrize(
    ("text", "curve", "truth"),
    [
        ("where(x < c, a + b*x, a + b*c)", lambda x, c, a, b: a + b * np.minimum(x, c), [2.3, 1, 2]),
        (
            "a + where(x > c, b*sqrt(x - c + 0*a)**3, 0)",
            lambda x, a, c, b: a + b * (x - c).clip(0) ** 1.5,
            [1, 2, 3],
        ),
        (
            "where(x < 2, a, b*exp(-r*x))",
            lambda x, a, b, r: np.where(x < 2, a, b * np.exp(-r * x)),
            [1, 9, 0.5],
        ),
        ("a*asinh(b*x) + ln(c + x)", lambda x, a, b, c: a * np.arcsinh(b * x) + np.log(c + x), [2, 3, 2.5]),
        ("a*plogis((x - c)/w)", lambda x, a, c, w: a * special.expit((x - c) / w), [5, 2, 0.4]),
        ("a*atanh(x/b)", lambda x, a, b: a * np.arctanh(x / b), [2, 6.5]),
        ("a*pow(x + 3, b)", lambda x, a, b: a * (x + 3) ** b, [2, 0.7]),
    ],
)
def test_equations_reach_scipys_optimum_and_errors(text, curve, truth):
    values = curve(x, *truth) + 0.05 * np.random.default_rng(1).normal(size=N)
    theta, covariance = optimize.curve_fit(curve, x, values, truth, xtol=1e-13, ftol=1e-13)
    fit = phifit.fit(f"y = {text}", {"x": x, "y": values})
    np.testing.assert_allclose(fit.coef, theta, 1e-5)
    np.testing.assert_allclose(fit.se, np.sqrt(np.diag(covariance)), 1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ lag(x)", "reads other rows"),
        ("y ~ x > 3", r"I\(x > 3\)"),
        ("y ~ x + (1 | g)", "no mixed models"),
        ("y ~ C(g, Sum)", "other contrasts"),
        ("y ~ max(x, 0)", r"maximum\(a, b\)"),
        ("y ~ x/z", r"I\(a/b\)"),
        ("y ~ x*offset(z)", "cannot be crossed"),
        ("y ~ mean(x)", "same in every row"),
        ("y ~ I(g = 'a')", '"=="'),
        ("y ~ I(x if flag else z)", r"where\(condition"),
        ("y ~ I(is.na(x))", "missing value is left out"),
        ("y ~ relevel(factor(k), ref=2)", "position"),
        ("y ~ I(g > 'a')", "compare it with a label"),
        ("y ~ I(x == 'a')", "holds numbers"),
        ("y ~ I(day > 2024)", "holds dates"),
        ("y ~ I(day > '01/02/2024')", "holds dates"),
        ("y ~ C(g, levels=['b', 'a'])", "does not list"),
        ("y ~ I(__import__('os'))", "never runs code"),
        ("y = a + b*floor(x/c)", "jumps"),
        ("y = where(x < c, a + d*x, b + e*x)", "jumps"),
        ("y = a + b*(x > c and x < d)", "jumps"),
    ],
)
def test_what_is_refused_says_why(model, message):
    with pytest.raises((FormulaError, DataError), match=message):
        phifit.fit(model, DATA)
