"""A chosen polynomial follows replicates that agree, or is refused with what to use in its place."""

import numpy as np
import pytest
from support import shared

import phifit
from phifit.errors import DataError, PhifitWarning


def replicated(x, means, copies, noise, seed=0):
    y = np.repeat(means, copies) + np.random.default_rng(seed).normal(0, noise, len(x) * copies)
    return {"x": np.repeat(x, copies) * 1.0, "y": y}


def test_mm_follows_every_dose_of_an_assay():
    x, y = np.loadtxt(shared("reference/bench/elisa.csv"), delimiter=",", skiprows=1).T
    fit = phifit.fit("y ~ poly(x, auto)", {"x": x, "y": y}, loss="mm")
    np.testing.assert_allclose(fit.predict({"x": x}), y, atol=0.04)
    np.testing.assert_allclose(phifit.fit(fit.formula, {"x": x, "y": y}, loss="mm").coef, fit.coef)


@pytest.mark.parametrize("half", [60, 100, 200])
@pytest.mark.parametrize("copies", [2, 4])
def test_mm_follows_the_top_of_a_dilution_series(half, copies):
    doses = 2.0 ** np.arange(8)
    means = doses / (half + doses)
    fit = phifit.fit("y ~ poly(x, auto)", replicated(doses, means, copies, 0.006), loss="mm", se=None)
    np.testing.assert_allclose(fit.predict({"x": doses}), means, atol=0.05)


@pytest.mark.parametrize("copies", [2, 4])
def test_mm_on_a_series_that_no_polynomial_suits_is_refused(copies):
    doses = 2.0 ** np.arange(8)
    data = replicated(doses, means := doses / (10 + doses), copies, 0.006)
    with pytest.raises(DataError, match=r"bs\(x, auto\)"):
        phifit.fit("y ~ poly(x, auto)", data, loss="mm", se=None)
    for term in "bs(x, auto)", "poly(log(x), auto)":
        fit = phifit.fit(f"y ~ {term}", data, loss="mm", se=None)
        np.testing.assert_allclose(fit.predict({"x": doses}), means, atol=0.05)


@pytest.mark.parametrize("copies", [3, 500])
def test_mm_still_rejects_a_spoilt_dose(copies):
    x = np.arange(8)
    fit = phifit.fit("y ~ x", replicated(x, x + 3.0 * (x == 7), copies, 0.05), loss="mm")
    np.testing.assert_allclose(fit.coef, [0, 1], atol=0.05)


@pytest.mark.parametrize("loss", ["l2", "huber"])
@pytest.mark.parametrize("means", [[0, 3, 1, 4, 0, 2], [0, 1] * 4, [0, 2, 0, 3] * 4])
def test_a_zigzag_is_refused_and_the_remedy_follows_it(means, loss):
    data = replicated(x := np.arange(len(means)), means, 10, 0.03)
    with pytest.raises(DataError, match=r"bs\(x, auto\)") as caught:
        phifit.fit("y ~ poly(x, auto)", data, loss=loss, se=None)
    assert caught.value.code == "lack_of_fit"
    fit = phifit.fit("y ~ bs(x, auto)", data, loss=loss, se=None)
    np.testing.assert_allclose(fit.predict({"x": x}), means, atol=0.06)


@pytest.mark.parametrize("means", [[0, 1, 0, 1], [0, 2, 1, 2, 1], [0, 2, 1.5, 3, 3.5, 5]])
def test_a_zigzag_that_a_steady_polynomial_meets_is_followed(means):
    fit = phifit.fit("y ~ poly(x, auto)", replicated(x := np.arange(len(means)), means, 10, 0.03))
    np.testing.assert_allclose(fit.predict({"x": x}), means, atol=0.04)


def test_one_odd_value_on_a_trend_is_a_warning():
    x = np.arange(30)
    with pytest.warns(PhifitWarning, match="at x = 12 "):
        fit = phifit.fit("y ~ poly(x, auto)", replicated(x, x + 10.0 * (x == 12), 4, 0.1), loss="huber")
    np.testing.assert_allclose(fit.predict({"x": [5, 20]}), [5, 20], atol=0.2)
