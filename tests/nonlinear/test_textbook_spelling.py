"""Equations as textbooks and other programs write them are read as meant, or refused with the spelling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

X = np.linspace(0.5, 6, 24)
DATA = {"x": X, "y": 3 * np.exp(-0.7 * X)}


@pytest.mark.parametrize("text", ["y = a*e^(-k*x)", "y = a/e**(k*x)", "y = a*e^(-k*x/2)*e^(-k*x/2)"])
def test_a_power_of_e_is_the_exponential(text, tmp_path):
    fit = phifit.fit(text, DATA)
    assert fit.names == ("a", "k")
    assert_allclose(fit.coef, [3, 0.7])
    fit.save(tmp_path / "fit.json")
    assert_allclose(phifit.load(tmp_path / "fit.json").predict({"x": [0.0]}), [3])


def test_e_is_a_parameter_where_it_stands_elsewhere_or_has_a_start():
    assert_allclose(phifit.fit("y = e^x + e", {"x": X, "y": 2**X + 2}).coef, [2])
    assert_allclose(phifit.fit("y = a*e^-x", DATA, start={"e": 2}).coef, [3, np.exp(0.7)])


def test_a_column_outranks_a_constant():
    assert_allclose(phifit.fit("y = π*e^k", {"e": X, "π": X, "y": X**3}).coef, [2])


def test_the_letter_pi_is_the_number():
    assert_allclose(phifit.fit("y = a*π*x^2", {"x": X, "y": X**2}).coef, [1 / np.pi])


def test_a_raised_digit_may_be_part_of_a_name():
    assert phifit.fit("y = a*exp(-x/σ²)", DATA).names == ("a", "σ²")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y = x² + b*x", "x^2"),
        ("y = a*x + a²", "a^2"),
        ("y = x.^2 + b*x", "x^2"),
        ("y = a*(x - b)²", '"^2"'),
        ("y = a − b*x", '"-"'),
        ("y = a·x", '"*"'),
        ("y = a*exp(-kx)", "k*x"),
        ("y = a(1 - exp(-k*x))", "a*(1 - exp(-k*x))"),
    ],
)
def test_another_spelling_is_refused_with_the_right_one(text, advice):
    with pytest.raises(phifit.PhifitError) as caught:
        phifit.fit(text, DATA)
    assert advice in str(caught.value).splitlines()[0]


def test_a_logarithm_is_not_taken_for_a_dose():
    x = np.arange(-9, -3.9, 0.5)
    data = {"x": x, "dose": 10**x, "y": 100 / (1 + 10 ** (-6.5 - x))}
    for wrong, advice in ("x", "logistic4(10**x)"), ("log10(dose)", "logistic4(dose)"):
        with pytest.raises(phifit.PhifitError) as caught:
            phifit.fit(f"y = logistic4({wrong})", data)
        assert advice in str(caught.value)
        assert_allclose(phifit.fit(f"y = {advice}", data).coef[2:], [10**-6.5, 1])
    assert_allclose(phifit.fit("y = logistic(x) + bottom", data).coef[2], -6.5)
    data["dose"][0], data["y"][0] = -1, np.nan
    assert phifit.fit("y = logistic4(dose)", data).n == x.size - 1


def test_the_habits_of_curve_fit_are_answered():
    with pytest.raises(phifit.PhifitError, match="as an equation"):
        phifit.fit(lambda x, a: a * x, DATA)
    with pytest.raises(phifit.PhifitError, match="separately"):
        phifit.fit("y = a*exp(-k*x)", DATA, constraints="a >= 0, k >= 0")
