"""Profile intervals, against R's, against SciPy's root of the same rise, and after saving."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from support import shared

import phifit

X = np.linspace(0.2, 6, 10)
Y = 5 * X / (3 + X) + np.random.default_rng(1).normal(0, 0.15, X.size)
TEXT = "y = michaelis_menten(x)"


def limits(fit, level=0.95):
    table = fit.table(level)
    return np.array([table["lower"], table["upper"]])


def km_limits(fit, rise):
    def excess(km):
        shape = X / (km + X)
        return Y @ Y - (shape @ Y) ** 2 / (shape @ shape) - least - rise

    least = np.square(Y - fit.predict({"x": X})).sum()
    return optimize.brentq(excess, 0.1, fit.coef[1]), optimize.brentq(excess, fit.coef[1], 100)


def test_the_limits_of_real_curves_are_rs():
    cases = json.loads(shared("reference/curves/expected.json").read_text())["cases"]
    for case in (one for one in cases.values() if "profile_95" in one):
        bounds = [f"{name} >= {low}" for name, (low, _) in case.get("bounds", {}).items()]
        # R's bi-exponential has its quicker phase first.
        start = {"lrc1": 0.5} if "lrc1" in case["start"] else None
        path = shared(f"reference/curves/{case['file']}")
        fit = phifit.fit(case["equation"], path, weights=case.get("weights"), constraints=bounds, start=start)
        expected = np.array([case["profile_95"][name] for name in fit.names], float).T
        errors = (limits(fit) - expected) / [case["std_errors"][name] for name in fit.names]
        assert np.abs(errors[~np.isnan(expected)]).max() < 0.005, case["file"]


@pytest.mark.parametrize(
    ("level", "tolerance"), [(0.95, 1e-6), (0.99, 1e-6), (0.85, 2e-4), (0.975, 2e-4), (0.3, 2e-4)]
)
def test_any_level(level, tolerance):
    fit = phifit.fit(TEXT, {"x": X, "y": Y})
    assert_allclose(
        limits(fit, level)[:, 1], km_limits(fit, stats.f.ppf(level, 1, 8) * fit.scale**2), tolerance
    )


def test_a_known_sigma_takes_the_rise_from_chi_squared():
    fit = phifit.fit(TEXT, {"x": X, "y": Y}, sigma=0.2)
    assert_allclose(limits(fit)[:, 1], km_limits(fit, stats.chi2.ppf(0.95, 1) * 0.04), 1e-6)


def test_a_line_has_its_plain_intervals_also_under_a_tie():
    data = {"x": X, "y": Y, "z": np.sin(X)}
    fit = phifit.fit("y = a + b*x + c*z", data, constraints="b + c == 0.7")
    assert_allclose(limits(fit), limits(phifit.fit("y ~ x + z", data, constraints="x + z == 0.7")), 1e-6)


def test_robust_errors_keep_plain_intervals():
    fit = phifit.fit(TEXT, {"x": X, "y": Y}, se="HC3")
    assert_allclose(limits(fit).mean(axis=0), fit.coef)


def test_a_limit_that_is_never_reached_is_infinite_or_a_bound():
    fit = phifit.fit(TEXT, {"x": X, "y": 50 * X / (60 + X) + Y - 5 * X / (3 + X)}, constraints="km >= 0")
    assert np.isfinite([fit.coef, limits(fit)[0]]).all()
    assert_array_equal(limits(fit)[1], np.inf)
    assert limits(phifit.fit(TEXT, {"x": X, "y": Y}, constraints="km <= 3.5"))[1, 1] == 3.5


def test_the_table_outlives_the_data(tmp_path):
    data = {"x": X, "y": Y.copy()}
    fit, expected = phifit.fit(TEXT, data), phifit.fit(TEXT, data)
    expected.save(tmp_path / "m.json")
    copies = phifit.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(expected))
    data["y"][:] = 0
    for level in 0.95, 0.77:
        assert all(one.table(level).equals(fit.table(level)) for one in copies)


def test_a_weak_drugs_slope_keeps_its_sign_and_may_be_a_step():
    dose = np.repeat(1e4 / 3.0 ** np.arange(9), 2)
    y = (
        np.array(
            [795, 731, 910, 901, 988, 975, 1090, 1048, 1056, 915, 985, 974, 1021, 908, 1047, 1043, 948, 961]
        )
        / 10
    )
    fit = phifit.fit("y = logistic4(dose)", {"dose": dose, "y": y})
    lower, upper = limits(fit)[:, 3]
    assert lower == -np.inf
    assert fit.coef[3] < upper < 0
    # At the limit, the best of all midpoints is worse than the fit by just the allowed rise.
    shapes = 1 / (1 + (np.geomspace(10, 1e14, 20_000)[:, None] / dose) ** -upper)
    shapes -= shapes.mean(axis=1, keepdims=True)
    least = np.square(y - y.mean()).sum() - np.max((shapes @ y) ** 2 / np.square(shapes).sum(axis=1))
    assert_allclose(least / np.square(fit.residuals).sum(), 1 + stats.t.ppf(0.975, 14) ** 2 / 14, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*no finite optimum")
def test_limits_beside_a_parameter_that_runs_off_allow_for_its_finite_values(tmp_path):
    dose = np.repeat(1e4 / 3.0 ** np.arange(9), 2)
    y = 100 - 0.3 * dose**0.45 + 2 * np.tile([1, -1], 9)
    y[:2] -= 2
    fit = phifit.fit("y = logistic4(dose)", {"dose": dose, "y": y})
    assert np.isnan(fit.coef[[0, 2]]).all() and np.isnan(limits(fit)[:, [0, 2]]).all()
    # The steepest slope that the data allows belongs to a curve with its midpoint among the doses.
    slope = np.abs(limits(fit)[:, 3]).max()
    shapes = 1 / (1 + (np.geomspace(10, 1e8, 20_000)[:, None] / dose) ** slope)
    shapes -= shapes.mean(axis=1, keepdims=True)
    least = np.square(y - y.mean()).sum() - np.max((shapes @ y) ** 2 / np.square(shapes).sum(axis=1))
    assert_allclose(least / np.square(fit.residuals).sum(), 1 + stats.t.ppf(0.975, 14) ** 2 / 14, rtol=1e-3)
    fit.save(tmp_path / "fit.json")
    assert_array_equal(limits(phifit.load(tmp_path / "fit.json"), 0.93), limits(fit, 0.93))
