"""How an equation is read: inputs and parameters, named curves, and what is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import phifit
from phifit.expressions.arithmetic import FUNCTIONS
from phifit.nonlinear.reading.curves import CURVES, is_dose
from phifit.nonlinear.reading.equation import parse_equation
from phifit.nonlinear.reading.names import misspelt_column

X = np.linspace(0.25, 10, 40)
NOISE = np.random.default_rng(0).normal(size=40)
DATA = {"x": X, "y": 3 * np.exp(-X / 2) + 0.01 * NOISE, "g": ["u", "v"] * 20, "temperature": X[::-1]}


def read(text, names=tuple(DATA)):
    return parse_equation(text).expand(names)


def refusal(text, data=DATA, function=phifit.fit, **options):
    with pytest.raises(phifit.PhifitError) as caught:
        function(text, data, **options)
    return caught.value


@pytest.mark.parametrize(
    ("text", "inputs", "parameters"),
    [
        ("y = b*x/(a + x) + b", "x", "b a"),
        ("y = X*x + Y", "x", "X Y"),
        ("log(y) = a[g] - k*x*pi", "g x", "a k"),
        ("y = `V max`*x + `a b`[g]", "x g", "V max a b"),
        ("y = gaussian(x) + gaussian(x) + a + b*x", "x", "height1 centre1 width1 height2 centre2 width2 a b"),
        ("y = gaussian(x) + michaelis_menten(x)", "x", "height centre width vmax km"),
        ("y = exponential(x) + exponential(x)", "x", "amplitude1 rate1 offset amplitude2 rate2"),
        ("y = exponential(x) + a", "x", "amplitude rate a"),
        (
            "y = exponential(x) + biexponential(x)",
            "x",
            "amplitude1 rate1 offset amplitude2 rate2 amplitude3 rate3",
        ),
        ("y = logistic4(x) + logistic4(x, bottom=0)", "x", "bottom top1 ec501 hill1 top2 ec502 hill2"),
        ("y = logistic4(x, ec50=ec50[g], hill=1)", "g x", "bottom top ec50"),
        ("y = segments(x, 2)", "x", "break1 slope1 slope2 intercept"),
    ],
)
def test_columns_are_inputs_and_the_rest_parameters_in_order(text, inputs, parameters):
    equation = read(text)
    assert " ".join(equation.inputs) == inputs and " ".join(equation.right.parameters()) == parameters


def test_a_curves_parameter_may_have_the_name_of_a_column():
    assert read("rate = exponential(t)", ["rate", "t"]).right.parameters() == ("amplitude", "rate", "offset")
    assert read("y = gaussian(width)", ["y", "width"]).right.parameters() == ("height", "centre", "width_")


def test_pi_is_a_column_only_if_there_is_one():
    assert read("y = a*sin(pi*x)", ["x", "y", "pi"]).inputs == ("pi", "x")


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


#: Each curve in other words, and parameters in its canonical form.
TRUTHS = {
    "exponential": (lambda a, k, c: c + a / np.exp(k * X), {"amplitude": 3, "rate": 0.4, "offset": 1}),
    "biexponential": (
        lambda a, k, b, m: a / np.exp(k * X) + b / np.exp(m * X),
        {"amplitude1": 1, "rate1": 0.1, "amplitude2": 4, "rate2": 1.5},
    ),
    "power": (lambda a, b: a * np.exp(b * np.log(X)), {"amplitude": 2, "exponent": 1.7}),
    "michaelis_menten": (lambda v, k: v / (1 + k / X), {"vmax": 5, "km": 2}),
    "logistic": (lambda t, r, c: t * sigmoid(r * (X - c)), {"top": 4, "rate": 1.2, "centre": 5}),
    "logistic4": (
        lambda b, t, e, h: b + (t - b) * sigmoid(h * np.log(X / e)),
        {"bottom": 1, "top": 4, "ec50": 3, "hill": -2},
    ),
    "logistic5": (
        lambda b, t, e, h, s: b + (t - b) * sigmoid(h * np.log(X / e) - np.log(2 ** (1 / s) - 1)) ** s,
        {"bottom": 1, "top": 4, "ec50": 3, "hill": 3, "asymmetry": 0.5},
    ),
    "gompertz": (lambda t, r, c: t / np.exp(np.exp(r * (c - X))), {"top": 4, "rate": 0.8, "centre": 3}),
    "gaussian": (
        lambda h, c, w: h * np.exp(-((X - c) ** 2) / (2 * w * w)),
        {"height": 2, "centre": 6, "width": 0.7},
    ),
    "lorentzian": (
        lambda h, c, w: h * w * w / (w * w + (X - c) ** 2),
        {"height": 2, "centre": 6, "width": 0.7},
    ),
    "sine": (
        lambda a, p, f, c: c + a * np.sin(f + X / p * 2 * np.pi),
        {"amplitude": 2, "period": 3.3, "phase": 0.5, "offset": 1},
    ),
    "segments": (
        lambda b, s, t, c: c + np.where(b > X, s * X, s * b + t * (X - b)),
        {"break1": 4.1, "slope1": 2, "slope2": -1, "intercept": 3},
    ),
}


@pytest.mark.parametrize("name", CURVES)
def test_each_named_curve_is_what_its_name_says(name):
    curve, truth = TRUTHS[name]
    data = {"x": X, "y": curve(*truth.values()) + 1e-6 * NOISE}
    fit = phifit.fit(f"y = {name}(x{', 2' * (name == 'segments')})", data)
    assert fit.names == tuple(truth)
    assert_allclose(fit.coef, list(truth.values()), rtol=1e-3)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"I"}))
def test_formulas_and_equations_share_their_functions(name):
    u, second = X / (1 if name == "floor" else 11), [0.5] * (name in ("maximum", "minimum"))
    y = 2 * (getattr(np, name, None) or getattr(special, name))(u, *second)
    call = f"{name}(u{', 0.5' * len(second)})"
    for text in f"y ~ {call} - 1", f"y = a*{call}":
        assert_allclose(phifit.fit(text, {"u": u, "y": y}).coef, [2], rtol=1e-12)


@pytest.mark.parametrize(
    ("formula", "line"),
    [
        ("y ~ a*exp(-b*x)", "y = a*exp(-b*x)"),
        ("y ~ Vm*x/(K+x)", "y = Vm*x/(K + x)"),
        ("log(y) ~ logistic4(x)", "log(y) = logistic4(x)"),
        ("y ~ a[g]*x**b", "y = a[g]*x**b"),
    ],
)
def test_an_equation_with_a_tilde_is_shown_with_an_equals_sign(formula, line):
    assert str(refusal(formula)).endswith(f"\n    {line}")


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x*temperatur", "z ~ a*x", "y ~ x/temperature"])
def test_a_mistaken_formula_is_not_taken_for_an_equation(formula):
    assert '"="' not in str(refusal(formula))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y = x", 'no parameter.*"y = a \\+ b\\*x".*"y ~ x"'),
        ("y = a + b", 'uses no column.*"x"'),
        ("y = a*X", 'Did you mean "x"'),
        ("y = a*exp(-k*temprature) + x", "Did you mean temperature"),
        ("y = a*y", "is the response"),
        ("f(x) = a*x", "without its inputs"),
        ("y = 2a*x", "every product needs"),
        ("y == a*x", 'one "="'),
        ("y = a*lgo(x)", 'Did you mean "log"'),
        ("y = gausian(x)", 'Did you mean "gaussian"'),
        ("y = __import__('os')", "never runs code"),
        ("y = a*maximum(x)", "two arguments"),
        ("y = poly(x, 2)", 'follow "~"'),
        ("y = a[1]*x", "name of one column"),
        ("y = a[h]*x", 'No column "h"'),
        ("y = a[g]*x + a", "both a\\[g\\] and a"),
        ("y = a*g", "holds text.*a\\[g\\]"),
        ("y = gaussian(x, 2)", "only keywords"),
        ("y = gaussian(x, center=2)", 'Did you mean "centre"'),
        ("y = segments(x, 1)", "from 2 to 12"),
        ("y = " + "segments(" * 8 + "x" + ", 12)" * 8, "limit"),
        ("y = " + " + ".join(f"a{k}*x" for k in range(101)), "limit is 100"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(phifit.PhifitError, match=f"(?s){words}"):
        phifit.fit(text, DATA)


@pytest.mark.parametrize(
    ("name", "column", "mistyped"),
    [
        ("Conc", "conc", True),
        ("cnoc", "conc", True),
        ("conc", "conc (mM)", True),
        ("flow_rate", "Flow rate", True),
        ("tempratur", "temperature", True),
        ("rate", "date", False),
        ("Vmax", "Vmin", False),
        ("top", "temp", False),
        ("Km", "km", False),
        ("b12", "b13", False),
    ],
)
def test_what_looks_like_a_misspelt_column(name, column, mistyped):
    assert (misspelt_column(name, [column]) == column) is mistyped


def test_a_name_like_a_column_is_a_parameter_if_that_column_is_used_or_a_start_names_it():
    assert phifit.fit("y = a*exp(-temperatur*x)", DATA, start={"temperatur": 1}).names[1] == "temperatur"
    assert phifit.fit("y = temperature0*exp(-k*temperature)", DATA).names[0] == "temperature0"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"penalty": phifit.Ridge(1)}, "no_penalty"),
        ({"solver": "gd"}, "not_convex"),
        ({"intercept": False}, "bad_option"),
        ({"start": [1, 2]}, "bad_option"),
        ({"start": {"a": np.nan}}, "bad_option"),
        ({"start": {"kk": 1}}, "unknown_coefficient"),
        ({"start": {"x": 1}}, "unknown_coefficient"),
        ({"constraints": "c >= 0"}, "unknown_coefficient"),
        ({"function": phifit.fit_kernel}, "bad_formula"),
    ],
)
def test_options_that_have_no_meaning_are_refused(options, code):
    assert refusal("y = a*exp(-k*x)", **options).code == code


def test_a_tilde_in_a_name_does_not_make_a_formula():
    data = {"~x": X, "y": 2 * X}
    assert_allclose(phifit.fit("y = a*`~x`", data).coef, [2])
    assert refusal("y = a*`~x`", data, penalty=phifit.Ridge(1)).code == "no_penalty"


def test_a_formula_takes_no_start():
    assert refusal("y ~ x", start={"x": 1}).code == "unused_option"


def test_the_summary_says_how_the_names_were_read():
    fit = phifit.fit("y = exponential(x, amplitude=a[g])", DATA)
    for summary in repr(fit), fit._repr_html_():
        assert "y = a[g]*exp(-rate*x) + offset" in summary
        assert "inputs: g, x; parameters: a for each g, rate, offset" in summary


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("logistic4(x)", True),
        ("logistic5(x, ec50=e[g])", True),
        ("a/(1 + exp((m - log(x))/s))", True),
        ("v*x**n/(k**n + x**n)", True),
        ("logistic4(x) + b*x", False),
        ("power(x)", False),
        ("michaelis_menten(x)", False),
        ("lorentzian(x)", False),
    ],
)
def test_which_equations_are_dose_responses(right, expected):
    assert is_dose(read(f"y = {right}").right, "x") is expected
