"""The interpreter's values and derivatives, against mpmath."""

import mpmath
import numpy as np
import pytest

from phifit.expressions.arithmetic import FUNCTIONS
from phifit.expressions.grammar import read_formula
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.descent import normal_equations
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.evaluating.sample import Sample

EXACT = {name: getattr(mpmath, name.replace("arc", "a"), None) for name in FUNCTIONS}
EXACT |= {"abs": abs, "maximum": max, "minimum": min, "I": lambda x: x, "log2": lambda x: mpmath.log(x, 2)}


def program(text, levels=None):
    def named(node):
        return Node("parameter", node.value) if node.kind == "column" and node.value not in "xg" else node

    return Program.of(read_formula(f"y = {text}")[1].rewritten(named), levels)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(a*x + b)" for name in FUNCTIONS if name not in ("maximum", "minimum")),
        "maximum(a*x, b) - minimum(x, b)*a",
        "abs(a*x - b)",
        "(x/a)**b + a**x + (x + b)**-3 + (a*x)**2.5 + (x + a)**0.3",
        "tanh(a) + x/(b - a) - -a/b/x",
    ],
)
def test_derivatives_are_exact(text):
    x, theta = np.linspace(0.01, 1, 11), np.array([0.6, 0.25])
    values, slopes = program(text).evaluate(theta, {"x": x})
    order = [slot.name for slot in program(text).slots]
    with mpmath.workdps(40):
        for row, at in enumerate(x.tolist()):

            def exact(*theta, at=at):
                return eval(text, EXACT | dict(zip(order, theta, strict=True)) | {"x": at})

            expected = [float(mpmath.diff(exact, theta.tolist(), k)) for k in ((0, 0), (1, 0), (0, 1))]
            assert [values[row], *slopes[:, row]] == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("exp", np.linspace(-706, 709.7, 5001)),
        ("log", np.r_[np.geomspace(5e-324, 1e308, 5001), 1 + np.linspace(-1e-3, 1e-3, 100)]),
        ("sin", np.r_[np.linspace(-10, 10, 5001), np.geomspace(1e-300, 1e12, 1000)]),
        ("cos", np.r_[np.linspace(-10, 10, 5001), np.geomspace(1e-300, 1e12, 1000)]),
    ],
)
def test_elementary_functions_are_right_to_rounding_over_their_range(name, x):
    values = program(f"{name}(x)").evaluate(np.empty(0), {"x": x})[0]
    np.testing.assert_allclose(values, getattr(np, name)(x), rtol=1e-15)


@pytest.mark.parametrize(
    "text", ["exp(x)", "log(x)", "maximum(x, 1)", "minimum(1, x)", "x**a", "x**(a + 1)", "x**(a/2)"]
)
def test_limits_and_domains_are_those_of_numpy(text):
    x = np.array([np.nan, np.inf, 0, -2, 800, -800])
    values = program(text).evaluate(np.array([3.0]), {"x": x})[0]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(values, eval(text, FUNCTIONS | {"x": x, "a": 3.0}), rtol=1e-14)


@pytest.mark.parametrize("text", ["1/(1 + (x/a)**b)", "1/(1 + (a/x)**b)", "1/(1 + exp(b*(log(a) - log(x))))"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_dose_of_zero_has_its_limit(text, sign):
    theta = np.array([{"a": 2.0, "b": 0.7 * sign}[slot.name] for slot in program(text).slots])
    values, slopes = program(text).evaluate(theta, {"x": np.array([0.0, 1e-200])})
    assert values[0] == pytest.approx(values[1], abs=1e-100)
    assert (slopes[:, 0] == 0).all()


@pytest.mark.parametrize("rows", [1, 9, 128, 300_001])
def test_a_sweep_sums_every_row_once(rows):
    rng, theta = np.random.default_rng(0), np.array([1.0, 2.0, 3.0, 0.5])
    (x, y, weights), g = rng.random((3, rows)), rng.integers(3, size=rows)
    decay = np.exp(-0.5 * x)
    columns = np.c_[np.eye(3)[g] * decay[:, None], -x * theta[g] * decay, y - theta[g] * decay]
    gram = normal_equations(
        program("a[g]*exp(-k*x)", {"g": 3}), Sample({"x": x}, y, weights, {"g": g}), theta, 2
    )
    np.testing.assert_allclose(gram, columns.T * weights @ columns, rtol=1e-11)
