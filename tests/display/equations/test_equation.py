"""Exported equations, run by Python, SQLite and a spreadsheet evaluator, against `predict`."""

import numpy as np
import pandas as pd
import pytest
from equation_runners import in_excel, in_python, in_sqlite

import phifit
from phifit.errors import OptionError

AWKWARD = "flow \"rate\" 'x' {}"
LEVELS = ["O'Neil", 'say "a"', "a", "A"]


def frame(n, seed, reach=1.0):
    rng = np.random.default_rng(seed)
    u = reach * rng.uniform(-1, 1, n)
    columns = {
        "x": 3 + u,
        "z": rng.normal(size=n),
        "year": 2010 + np.rint(10 * u).astype(int),
        "t": 1.7e9 + 1000 * u,
        "day": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.rint(100 * u), "D"),
        "k": rng.choice([2, 4, 10], n),
        "g": rng.choice(LEVELS, n),
        AWKWARD: rng.normal(size=n),
        "lambda": rng.normal(size=n),
        "on": np.arange(n) % 3 == 0,
    }
    return pd.DataFrame(columns).assign(y=u**3 - u + columns["k"] / 10 + 0.1 * rng.normal(size=n))


def by_python(fit, new):
    return in_python(fit.equation("python"), new)


def by_sql(fit, new):
    return in_sqlite(fit.equation("sql"), new.astype({x: str for x in new if x == "day"}).to_dict("list"))


def by_excel(fit, new):
    new = new.assign(day=(new.day - pd.Timestamp("1899-12-30")).dt.days)
    return in_excel(fit.equation("excel"), [new[name].tolist() for name in fit.model.basis.design.inputs])


RUNNERS = [by_python, by_sql, by_excel]
RIGHTS = [
    "x + z", "t", "t*g", "poly(year, 3)", "poly(t, 3) - 1", "poly(x, z, 3)", "poly(x, 8)", "poly(day, 2)",
    "0 + C(k) + g:C(k)", "bs(t, 6)", "bs(x, 4)*C(k)", "bs(x, 2, degree=1):bs(z, 2, degree=2)", "rbf(t, 5)",
    "rbf(x, z, 5):z", "scale(t) + center(t)**2", "log(x) + sqrt(x) + abs(z) + log2(k) + log10(year)",
    "I(year/k) + I(-z**2) + I(2**-z) + I(x - (z - k)) + cos(x)", f"`{AWKWARD}` + lambda", "x + I(2*x) + x:z",
    "C(on)*x", "on*x", "t + t**4", "t + t**3", "t + I(t**2/2)", "I(-t/60) + t**2", "x + k:C(k)",
    "x + year + I(year - 2*x)",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")
@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("right", RIGHTS)
def test_equations_reproduce_predict(right, run):
    fit, new = phifit.fit("y ~ " + right, frame(200, 0)), frame(12, 1, reach=1.2)
    expected = fit.predict(new)
    np.testing.assert_allclose(run(fit, new), expected, rtol=0, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize("run", RUNNERS)
def test_an_unseen_level_gives_no_number(run):
    fit = phifit.fit("y ~ x + g", frame(50, 0))
    assert np.isnan(run(fit, frame(2, 1).assign(g=["b", "a"]))).tolist() == [True, False]


@pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")
@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize(
    "right", ["g*C(k)", "0 + g:C(k) + x", "x + z + g", "t + z + bs(x, 4)", "rbf(x, 3):g:C(k)"]
)
def test_a_row_that_a_redundant_column_decides_gives_no_number(right, run):
    data = frame(300, 0).query("g != 'a' or k != 4")
    data["z"] = 2 * data.x - 1
    new = pd.concat([data[:5], frame(2, 1).assign(g="a", k=4)])
    fit = phifit.fit("y ~ " + right, data)
    expected = fit.predict(new)
    assert np.isnan(expected).tolist() == [False] * 5 + [True] * 2
    np.testing.assert_allclose(run(fit, new), expected, atol=1e-10)


def test_arrays_with_many_columns_and_several_responses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 250)) + np.r_[1.7e9, np.zeros(249)]
    fit = phifit.fit(X, rng.normal(size=(400, 2)))
    np.testing.assert_allclose(by_python(fit, X), fit.predict(X), atol=1e-12)
    np.testing.assert_allclose(by_sql(fit, pd.DataFrame(X).add_prefix("x")), fit.predict(X), atol=1e-12)


def test_powers_are_centred_only_where_need_be():
    x = np.arange(5.0)
    assert (
        phifit.fit("y ~ poly(x, 2)", {"x": x, "y": 1 - 2 * x + 3 * x**2}).equation() == "y = 1 - 2*x + 3*x^2"
    )
    fit = phifit.fit("y ~ poly(x, 2)", {"x": x + 2008, "y": 1 - 2 * x + 3 * x**2})
    assert fit.equation() == "y = 9 + 10*(x - 2010) + 3*(x - 2010)^2"


def test_text_shows_categories_as_indicators():
    fit = phifit.fit("y ~ g", {"g": list("abc"), "y": [4, 2, 7]}, se=None)
    assert fit.equation() == 'y = 4 - 2*[g = "b"] + 3*[g = "c"]'


def test_excel_says_which_cell_holds_a_single_input():
    fit = phifit.fit("y ~ load", {"load": [0, 1, 2], "y": [1, 3, 5]})
    assert fit.equation("excel") == '=1 + 2*A2 + N("A2 is load")'


def test_latex_escapes_names():
    fit = phifit.fit("`cost_$` ~ `a%`", {"a%": [0, 1, 2], "cost_$": [1, 1 + 2**-20, 1 + 2**-19]})
    assert fit.equation("latex") == r"\text{cost\_\$} = 1 + {9.5367431640625 \times 10^{-7}} \cdot \text{a\%}"


def test_refusals():
    fit = phifit.fit("y ~ bs(x, 60)", frame(500, 0))
    with pytest.raises(OptionError, match="8,192"):
        fit.equation("excel")
    with pytest.raises(OptionError, match=r'255 levels of "g".* 254'):
        phifit.fit("y ~ C(g)", {"g": np.arange(510) // 2, "y": np.zeros(510)}, se=None).equation("excel")
    with pytest.raises(OptionError, match='Did you mean "latex"'):
        fit.equation("latx")
