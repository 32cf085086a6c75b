"""R's fits and standard errors, the lecture, and the small inputs that other tools get wrong."""

import numpy as np
import pytest
from support import classic_cases, in_order, shared

import phifit

CASES = classic_cases(lambda case: case["loss"] == "quantile")
B = {"x": np.arange(1.0, 10), "y": np.array([2.0, 5, 5, 9, 12, 12, 16, 40, 18])}
LECTURE_X = [0.1, 0.4, 0.7, 1.2, 1.3, 1.7, 2.2, 2.8, 3.0, 4.0, 4.3, 4.4, 4.9]
LECTURE_Y = [0.5, 0.9, 1.1, 1.5, 1.5, 2.0, 2.2, 2.8, 2.7, 3.0, 3.5, 3.7, 3.9]


def refit(case, se):
    return phifit.fit(case["formula"], case["path"], loss=f"q{case['tau']}", weights=case["weights"], se=se)


@pytest.mark.parametrize("case", CASES)
def test_optimum_and_uniqueness_match_r(case):
    fit = refit(case, None)
    assert fit.objective == pytest.approx(case["objective"], rel=1e-11)
    assert fit.solution.unique is case["unique"]
    assert any("not unique" in note for note in fit.fit_notes) is not case["unique"]
    if case["unique"]:
        np.testing.assert_allclose(fit.coef, in_order(fit, case["coef"]), rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_standard_errors_match_r(case):
    for method, expected in case["se_by_method"].items():
        fit = refit(case, method)
        if case["se_checkable"][method]:
            assert fit.se is not None, fit.fit_notes
            np.testing.assert_allclose(fit.se, in_order(fit, expected), rtol=1e-7, err_msg=method)
        else:
            assert fit.errors.notes if fit.se is None else (fit.se > 0).all()


def test_lecture_without_outliers_lies_on_the_optimal_segment():
    fit = phifit.fit(LECTURE_X, LECTURE_Y, loss="l1")
    intercept, slope = fit.coef
    assert fit.objective == pytest.approx(7 / 5, rel=1e-13)
    assert intercept == pytest.approx(0.9 - 0.4 * slope, rel=1e-13)
    assert 2 / 3 - 1e-13 <= slope <= 9 / 13 + 1e-13
    assert fit.solution.unique is False


@pytest.mark.parametrize(
    ("copies", "coef", "objective"), [(1, (19 / 30, 2 / 3), 36 / 5), (10, (489 / 110, -12 / 11), 1754 / 55)]
)
def test_lecture_with_outliers(copies, coef, objective):
    repeated = phifit.fit(LECTURE_X + [0.5, 3.8] * copies, LECTURE_Y + [3.9, 0.3] * copies, loss="l1")
    counts = [1] * 13 + [copies] * 2
    counted = phifit.fit([*LECTURE_X, 0.5, 3.8], [*LECTURE_Y, 3.9, 0.3], loss="l1", counts=counts)
    for fit in repeated, counted:
        np.testing.assert_allclose([*fit.coef, fit.objective], [*coef, objective], rtol=1e-13)


def test_weights_multiply_the_loss():
    income, food = np.loadtxt(shared("reference/classic/engel.csv"), delimiter=",", skiprows=1).T
    fit = phifit.fit(income, food, loss="l1", weights=1 / income)
    np.testing.assert_allclose(fit.coef, [58.2453383, 0.589911983], rtol=1e-8)


@pytest.mark.parametrize(
    ("shift", "x_unit", "y_unit"), [(0, 1, 1), (2000, 1, 1e-6), (0, 0.1, 1), (1.7e9, 1, 1e40)]
)
def test_the_median_follows_the_units(shift, x_unit, y_unit):
    fit = phifit.fit(B["x"] * x_unit + shift, B["y"] * y_unit, loss="q0.5")
    expected = np.array([-1 / 3 - 7 / 3 * shift, 7 / 3 / x_unit, 29 / 2]) * y_unit
    np.testing.assert_allclose([*fit.coef, fit.objective], expected, rtol=1e-12)


def test_ties_and_crossing():
    fan = phifit.fit_quantiles("y ~ x", B, [0.25, 0.5, 0.75], se=None)
    assert fan[0.75].objective == pytest.approx(73 / 4)
    assert fan[0.75].solution.unique is False
    assert list(fan[0.25].coef) == pytest.approx([0, 2])
    assert fan[0.25].predict({"x": [0.0]}) > fan[0.5].predict({"x": [0.0]})
    assert (np.diff(fan.predict({"x": [0.0]})) >= 0).all()


def test_most_points_on_a_line():
    fit = phifit.fit(B["x"], [*(2 * B["x"][:-1] + 1), 100], loss="l1")
    assert list(fit.coef) == [1, 2]
    assert fit.solution.unique
    assert fit.se is None
    assert any("exactly on the fit" in note for note in fit.notes)
