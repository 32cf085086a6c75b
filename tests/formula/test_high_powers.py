"""High powers of skewed inputs, against polynomials made orthogonal on the rows by Arnoldi's process."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phifit

INPUTS = {
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "sorted": lambda rng, n: np.sort(rng.exponential(size=n)),
    "sentinel": lambda rng, n: np.r_[rng.uniform(0, 10, n - 1), -999],
    "mostly zero": lambda rng, n: np.r_[np.zeros(n - 40), rng.lognormal(0, 1, 40)],
    "float32": lambda rng, n: rng.lognormal(0, 1, n).astype(np.float32),
    "float32 years": lambda rng, n: rng.integers(1990, 2024, n).astype(np.float32),
}


def orthogonal(x, degree):
    x, columns = x.astype(float) - np.median(x), np.full((1, len(x)), len(x) ** -0.5)
    for _ in range(degree):
        new = x * columns[-1]
        for _ in range(2):
            new -= (columns @ new) @ columns
        columns = np.vstack([columns, new / np.linalg.norm(new)])
    return columns.T


def sample(kind, n):
    rng = np.random.default_rng(n)
    x = INPUTS[kind](rng, n)
    return {"x": x, "y": np.sin(x.astype(float)) + 0.1 * rng.normal(size=n)}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("n", "degree"), [(200, 8), (200, 25), (150_000, 15)])
def test_no_power_is_lost(kind, n, degree):
    data = sample(kind, n)
    fit, basis = phifit.fit(f"y ~ poly(x, {degree})", data), orthogonal(data["x"], degree)
    assert fit.aliased == ()
    assert_allclose(fit.predict(data), basis @ (data["y"] @ basis), atol=1e-9)


@pytest.mark.parametrize("loss", ["l1", "linf", "huber"])
def test_other_losses_reach_the_same_optimum(loss):
    data = sample("lognormal", 300)
    expected = phifit.fit(orthogonal(data["x"], 15)[:, 1:], data["y"], loss=loss, se=None).objective
    assert_allclose(phifit.fit("y ~ poly(x, 15)", data, loss=loss, se=None).objective, expected, rtol=1e-9)


def test_coefficients_equation_and_file_are_of_raw_powers(tmp_path):
    data = sample("sentinel", 40)
    fit = phifit.fit("y ~ poly(x, 14)", data)
    with mpmath.workdps(300):
        powers = mpmath.matrix([[mpmath.mpf(x) ** k for k in range(15)] for x in data["x"].tolist()])
        exact = mpmath.lu_solve(powers.T * powers, powers.T * mpmath.matrix(data["y"].tolist()))
    assert_allclose(fit.coef, [float(value) for value in exact], rtol=1e-13)
    fit.save(tmp_path / "model.json")
    assert_array_equal(phifit.load(tmp_path / "model.json").predict(data), fit.predict(data))
    expression = fit.equation("python").split("=", 1)[-1].split("return")[-1]
    assert_allclose(eval(expression.strip(), {"x": data["x"]}), fit.predict(data), atol=1e-9)


def test_powers_past_the_number_of_values_are_redundant():
    x = np.tile([0.3, 0.1 + 0.2, 1, 2, 5, 9], 5)
    with pytest.warns(phifit.PhifitWarning):
        assert phifit.fit("y ~ poly(x, 5)", {"x": x, "y": np.sin(np.arange(30))}).aliased == ("x**5",)


@pytest.mark.parametrize("terms", ["poly(x, 2) + g - 1", "poly(x, z, 2) + g - 1", "x**3 + x**2 + x + g"])
@pytest.mark.parametrize("values", [(0, 1), (2000, 2001)])
@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_coefficients_hold_when_a_redundant_power_precedes_what_it_is_centred_on(terms, values, loss):
    rng = np.random.default_rng(0)
    data = {"x": np.tile(values, 30), "g": rng.choice(list("pqr"), 60), "z": rng.normal(size=60)}
    data["y"] = rng.normal(size=60)
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit(f"y ~ {terms}", data, loss=loss, se=None)
    assert "x**2" in fit.aliased and "x" not in fit.aliased
    assert_allclose(fit.design(data) @ np.nan_to_num(fit.coef), fit.predict(data), atol=1e-10)
