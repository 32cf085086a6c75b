"""Equivalent optima come in one form, whatever the seed, the order of the rows or the units."""

import numpy as np
import pytest
from numpy import exp, pi, sin
from numpy.testing import assert_allclose

import phifit

X = np.linspace(0.25, 10, 40)


def peak(height, centre, width):
    return height * exp(-0.5 * ((X - centre) / width) ** 2)


#: The curve is given in some other form than the canonical parameters that follow it.
CASES = {
    "gaussian(x) + gaussian(x)": (peak(1, 7, -0.5) + peak(3, 2, 0.8), [3, 2, 0.8, 1, 7, 0.5]),
    "a*exp(-0.5*((x - m)/s)**2) + b*exp(-0.5*((x - n)/s)**2)": (
        peak(1, 7, 0.6) + peak(3, 4, 0.6),
        [3, 4, 0.6, 1, 7],
    ),
    "biexponential(x)": (5 * exp(-2 * X) + exp(-0.2 * X), [1, 0.2, 5, 2]),
    "a*exp(-x/s) + b*exp(-x/t)": (5 * exp(-2 * X) + exp(-0.2 * X), [1, 5, 5, 0.5]),
    "a*(f*exp(-k*x) + (1 - f)*exp(-m*x))": (4 * exp(-2 * X) + exp(-0.2 * X), [5, 0.2, 0.2, 2]),
    "ka/(v*(ka - ke))*(exp(-ke*x) - exp(-ka*x))": (exp(-0.3 * X) - exp(-1.5 * X), [1.5, 1.25, 0.3]),
    "logistic4(x)": (1 + 4 / (1 + (X / 3) ** 2), [1, 5, 3, -2]),
    "d + (a - d)/(1 + (x/c)**b)": (5 - 4 / (1 + (X / 3) ** -2), [1, 5, 3, 2]),
    "c + a/(1 + exp(-k*(x - m)))": (1 + 4 / (1 + exp(X - 5)), [5, -4, 1, 5]),
    "sine(x)": (-2 * sin(-2 * pi * X / 3 + 8) + 1, [2, 3, 2 * pi - 8, 1]),
    "a*cos(w*(x - t))": (-2 * np.cos(2 * (X - 9)), [2, 2, 9 - 2.5 * pi]),
    "segments(x, 3)": (abs(X - 7.1) - abs(X - 3.1), [3.1, 0, 7.1, -2, 0, 4]),
}


@pytest.mark.parametrize("right", CASES)
def test_every_seed_and_order_of_rows_gives_the_one_form(right):
    y, expected = CASES[right]
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(X.size)
        fit = phifit.fit(f"y = {right}", {"x": X[order], "y": y[order]}, seed=seed)
        assert_allclose(fit.coef, expected, 1e-7, 1e-9)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-6, 1e6), (1e6, 1e-6)])
def test_units_change_only_the_units(x_unit, y_unit):
    y, expected = CASES["gaussian(x) + gaussian(x)"]
    fit = phifit.fit("y = gaussian(x) + gaussian(x)", {"x": X * x_unit, "y": y * y_unit})
    assert_allclose(fit.coef / ([y_unit, x_unit, x_unit] * 2), expected, 1e-7)


def test_a_frequency_is_the_lowest_that_the_grid_allows():
    from phifit.nonlinear.evaluating.sample import Sample
    from phifit.nonlinear.judging.canonical import canonical
    from phifit.objective.region import everywhere

    data = {"x": X + 0.1, "y": 2 * sin(1.3 * (X + 0.1) + 0.4)}
    program, turn = phifit.fit("y = a*sin(w*x + p)", data).model.design.program, 2 * pi / 0.25
    aliases = np.array([[2, 1.3 + turn, 0.4 - 0.1 * turn], [-2, turn - 1.3, -0.4 - 0.1 * turn]])
    forms = canonical(program, aliases, everywhere(3), None, lambda _: Sample(data, data["y"]))
    assert_allclose(forms, [[2, 1.3, 0.4]] * 2, 1e-9)


def test_a_hint_or_a_constraint_outranks_the_order():
    data = {"x": X, "y": CASES["biexponential(x)"][0]}
    for options in {"start": {"rate1": 3}}, {"constraints": "rate1 >= rate2"}, {"constraints": "rate1 >= 1"}:
        assert_allclose(phifit.fit("y = biexponential(x)", data, **options).coef, [5, 2, 1, 0.2], 1e-7)


def test_each_level_has_its_own_order():
    y = np.r_[peak(1, 7, 0.5) + peak(3, 2, 0.8), peak(2, 3, 0.6) + peak(4, 8, 0.7)]
    data = {"x": np.r_[X, X], "y": y, "g": ["u"] * 40 + ["v"] * 40}
    text = "y = a[g]*exp(-0.5*((x - m[g])/s[g])**2) + b[g]*exp(-0.5*((x - n[g])/t[g])**2)"
    for seed in range(3):
        assert_allclose(
            phifit.fit(text, data, seed=seed).coef, [3, 2, 2, 3, 0.8, 0.6, 1, 4, 7, 8, 0.5, 0.7], 1e-7
        )


def test_the_mirrored_logistic_does_not_evade_a_bound_on_its_bottom():
    data = {"x": X, "y": -0.2 + 4 / (1 + (3 / X) ** 2)}
    fit = phifit.fit("y = logistic4(x)", data, constraints="bottom >= 0")
    assert fit.coef[0] == 0
    assert_allclose(fit.coef[1:], phifit.fit("y = top/(1 + (ec50/x)**hill)", data).coef, 1e-8)
