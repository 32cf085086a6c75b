"""A fitted equation gives the same numbers in every style that runs."""

import re

import numpy as np
import pytest
from equation_runners import in_excel, in_python, in_sqlite, postgresql
from matplotlib.mathtext import MathTextParser
from numpy.testing import assert_allclose

import phifit

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning", "error::RuntimeWarning")

X = np.tile(np.arange(12.0), 2)
G = ["u"] * 12 + ["v"] * 12
Z = np.cos(X + np.arange(24))
NOISE = np.random.default_rng(0).normal(0, 0.01, 24)
RISE = X**2 / (X**2 + np.repeat([9, 30], 12))
CASES = {
    "y = logistic4(x)": RISE,
    "y = logistic4(x, ec50=ec50[g], bottom=b[g])": 1 - RISE,
    "y = logistic5(x, asymmetry=0.5) + b*z": RISE + Z,
    "y = logistic5(x, asymmetry=1e6)": RISE,
    "y = a/(1 + exp((m - log(x))/s))": RISE,
    "y = c - a*exp(-(x - m)**2/w**2)": -2 * np.exp(-((X - 5) ** 2) / 6),
    "y = exponential(x)": -3 * np.exp(X / 9),
    "y = segments(x, 2)": np.abs(X - 4.4),
    "y = a*tanh(b*x) - c*arctan(z) + tan(z)/cosh(z) + sinh(z)*arcsin(z) - arccos(z)": RISE,
    "y = a*expm1(-b*arcsinh(x))": RISE,
    "log(y) = a - b*x/2": np.exp(1 - X / 9),
    "y = gaussian(x + 1700000000)": 2 * np.exp(-((X - 5.3) ** 2) / 6),
}


def fitted(text):
    fit = phifit.fit(text, {"x": X, "g": G, "z": Z, "y": CASES[text] + NOISE})
    new = {"x": X.astype(int).tolist(), "g": G, "z": Z.tolist()}
    new = {name: new[name] for name in fit.input_types}
    return fit, new, fit.predict(new)


@pytest.mark.parametrize("text", CASES, ids=lambda text: text[:40])
def test_every_style_agrees_with_predict(text):
    fit, new, expected = fitted(text)
    assert np.isfinite(expected).all()
    few = [values[::6] for values in new.values()]
    assert_allclose(in_python(fit.equation("python"), new), expected, atol=1e-12)
    assert_allclose(in_sqlite(fit.equation("sql"), new), expected, atol=1e-12)
    assert_allclose(in_excel(fit.equation("excel"), few), expected[::6], atol=1e-11)
    MathTextParser("path").parse(f"${fit.equation('latex')}$")
    assert not re.search(r"--|\+ -|- -|\*\(-[\d.]+\)", fit.equation())


def test_postgresql_agrees_too():
    kinds = {"x": "integer", "g": "text", "z": "float8"}
    with postgresql() as run:
        for fit, new, expected in map(fitted, CASES):
            columns = {name: (kinds[name], values) for name, values in new.items()}
            assert_allclose(run(fit.equation("sql"), columns), expected, atol=1e-11, err_msg=fit.formula)


def test_the_error_function_and_a_missing_input():
    fit = phifit.fit("y = a*erf(x/w) + b*erfc(maximum(x, 3))", {"x": X, "y": RISE})
    assert_allclose(in_python(fit.equation("python"), {"x": X}), fit.predict(X), atol=1e-13)
    assert_allclose(in_excel(fit.equation("excel"), [X[:5].tolist()]), fit.predict(X[:5]), atol=1e-12)
    kinked = fitted("y = segments(x, 2)")[0]
    assert np.isnan(in_sqlite(kinked.equation("sql"), {"x": [None, 1.0]})).tolist() == [True, False]


def test_quantile_levels_give_a_curve_each():
    fan = phifit.fit_quantiles("y = logistic4(x)", {"x": X, "y": RISE}, [0.3, 0.7], se=None, rearrange=False)
    assert_allclose(in_python(fan.equation("python"), {"x": X}), fan.predict(X), atol=1e-12)


def test_code_is_refused_where_the_data_leaves_predictions_open():
    fit = phifit.fit("y = a + b*x + c*x**2", {"x": [1, 1, 2, 2], "y": [1, 2, 3, 4]})
    assert np.isnan(fit.predict([1, 1.5])).tolist() == [False, True] and fit.equation().startswith("y = ")
    with pytest.raises(phifit.PhifitError, match="does not determine"):
        fit.equation("python")
