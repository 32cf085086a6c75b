"""Powers of a variable far from zero, however they are written, against exact arithmetic."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.solvers.least_squares import plain as least_squares

COLUMNS = {
    "x + x**3": lambda x, b: [1, x, x**3],
    "x**3 + x": lambda x, b: [1, x**3, x],
    "x + x**4": lambda x, b: [1, x, x**4],
    "x**2 + x**3": lambda x, b: [1, x**2, x**3],
    "x + x**3 + x**5": lambda x, b: [1, x, x**3, x**5],
    "0 + x + x**3": lambda x, b: [x, x**3],
    "x + I(x**2/2)": lambda x, b: [1, x, x**2 / 2],
    "I(-x/60) + I(3*x*x) + I((x/7)**3)": lambda x, b: [1, -x / 60, 3 * x * x, (x / 7) ** 3],
    "(x + x**3)*g": lambda x, b: [1, x, x**3, b, x * b, x**3 * b],
}


def timestamps():
    rng = np.random.default_rng(0)
    t = rng.uniform(size=30)
    return {"x": 1.7e9 + 100 * t, "g": ["a", "b"] * 15, "y": np.sin(5 * t) + 0.1 * rng.normal(size=30)}


def exactly(columns, data):
    with mpmath.workdps(200):
        phi = mpmath.matrix([columns(mpmath.mpf(x), k % 2) for k, x in enumerate(data["x"])])
        coef = mpmath.lu_solve(phi.T * phi, phi.T * mpmath.matrix(data["y"].tolist()))
        return [np.array(values.tolist(), float).squeeze() for values in (phi, coef, phi * coef)]


@pytest.mark.parametrize("right", COLUMNS)
def test_gaps_and_multiples(right, tmp_path):
    data = timestamps()
    fit, (phi, coef, fitted) = phifit.fit(f"y ~ {right}", data), exactly(COLUMNS[right], data)
    fit.save(tmp_path / "model.json")
    for model in fit, phifit.load(tmp_path / "model.json"):
        assert_allclose(model.coef, coef, 1e-11)
        assert_allclose(model.predict(data), fitted, atol=1e-11)
        assert_allclose(model.design(data), phi, 1e-14)
        assert_allclose(model.se, fit.se)


def test_a_penalty_of_no_strength():
    data = timestamps()
    fit = phifit.fit("y ~ x + x**2", data, penalty=phifit.Ridge(0))
    assert_allclose(fit.coef, exactly(lambda x, b: [1, x, x * x], data)[1], 1e-9)
    assert_allclose(
        fit.path([0.1]).coef[0], phifit.fit("y ~ x + x**2", data, penalty=phifit.Ridge(0.1)).coef, 1e-6
    )


@pytest.mark.parametrize("degree", [2, 3, 5])
@pytest.mark.parametrize("noise", [1, 10**6, 10**9])
def test_raw_powers_keep_eight_digits_on_many_noisy_rows(degree, noise, monkeypatch):
    monkeypatch.setattr(least_squares, "CHEAP_EXACT_WORK", 0)
    x = np.tile(np.arange(100, 121), 1000)
    errors = np.random.default_rng(0).integers(-noise, noise + 1, x.size // 2)
    # Each x has its errors twice, with opposite signs, so every coefficient is exactly 1.
    y = np.polyval([1] * (degree + 1), x) + np.r_[errors, -errors]
    assert_allclose(phifit.fit(f"y ~ poly(x, {degree})", {"x": x, "y": y}).coef, 1, 1e-8)


def test_powers_that_a_penalty_leaves_free():
    data = timestamps()
    fit = phifit.fit("y ~ x + x**2 + g", data, penalty=phifit.Lasso(10, factors={"x": 0, "x**2": 0}))
    assert_allclose(fit.coef, [*exactly(lambda x, b: [1, x, x * x], data)[1], 0], 1e-9)
