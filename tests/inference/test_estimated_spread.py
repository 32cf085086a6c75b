"""`weights="auto"`: the spread that it finds, and what does not change it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

SCATTERS = {
    "proportional": (1, lambda mean: 0.1 * mean),
    "two-component": (0, lambda mean: np.hypot(3, 0.1 * mean)),
    "either sign": (-100, lambda mean: np.hypot(3, 0.1 * mean)),
    "counting": (5, np.sqrt),
    "falling": (0, lambda mean: 25 - 0.1 * mean),
}


def sample(name, size, seed=0):
    (low, spread), rng = SCATTERS[name], np.random.default_rng(seed)
    x = np.linspace(low, 100, size)
    return x, 2 * x + spread(2 * x) * rng.standard_normal(size)


def band_sd(fit, x):
    return np.diff(fit.band("prediction").of(x)[:, 1:]).ravel() / (2 * 1.96)


@pytest.mark.parametrize("name", SCATTERS)
def test_the_band_follows_the_true_spread(name):
    at = np.linspace(SCATTERS[name][0], 100, 9)[1:]
    fit = phifit.fit(*sample(name, 3000), weights="auto")
    assert_allclose(band_sd(fit, at), SCATTERS[name][1](2 * at), rtol=0.1)


@pytest.mark.parametrize("loss", ["l2", "mm", "q0.8"])
def test_a_constant_spread_leaves_the_fit_unweighted(loss):
    x = np.linspace(0, 10, 200)
    y = x + np.random.default_rng(2).standard_normal(200)
    fit = phifit.fit(x, y, weights="auto", loss=loss)
    assert np.array_equal(fit.coef, phifit.fit(x, y, loss=loss).coef)
    assert "constant_spread" in [note.code for note in fit.notes]


def test_outliers_at_the_quiet_end_do_not_widen_a_robust_band():
    x, y = sample("proportional", 600)
    y[:150:4] += 80
    at = np.array([10.0, 90.0])
    assert_allclose(band_sd(phifit.fit(x, y, weights="auto", loss="mm"), at), 0.2 * at, rtol=0.25)


def test_a_median_is_weighted_by_the_spread_and_not_its_square():
    x, y = sample("proportional", 2000)
    fit = phifit.fit(x, y, weights="auto", loss="l1")
    weights = fit.data().problem.rows.gather().weights
    assert_allclose(weights[200] / weights[-1], x[-1] / x[200], rtol=0.15)


@pytest.mark.parametrize(("shift", "factor"), [(1e6, 1.0), (0.0, -1e-30), (-50.0, 1e20)])
def test_the_units_of_y_do_not_matter(shift, factor):
    x, y = sample("two-component", 50)
    fit, moved = (phifit.fit(x, each, weights="auto") for each in (y, (y + shift) * factor))
    assert_allclose(moved.coef[1] / factor, fit.coef[1], rtol=1e-5)
    assert_allclose(moved.se / abs(factor), fit.se, rtol=1e-3)


def test_counts_are_repeated_rows():
    (x, y), counts = sample("proportional", 40), np.tile([1, 3], 20)
    repeated = phifit.fit(np.repeat(x, counts), np.repeat(y, counts), weights="auto")
    assert_allclose(phifit.fit(x, y, weights="auto", counts=counts).se, repeated.se, rtol=5e-3)


@pytest.mark.parametrize("y", [np.arange(20.0), np.ones(20), np.array([1.0, 3, 2])])
@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_too_little_scatter_is_taken_as_constant(y, loss):
    assert not phifit.fit(np.arange(y.size), y, weights="auto", loss=loss).weighted


def test_intervals_cover_with_four_readings_at_six_amounts():
    x, rng, held = np.repeat([5.0, 25, 125, 625, 3000, 15000], 4), np.random.default_rng(3), []
    for _ in range(150):
        y = (12 + 1.5 * x) * (1 + 0.12 * rng.standard_normal(24))
        table = phifit.fit(x, y, weights="auto").columns()
        held.append((table["lower"] < [12, 1.5]) & (table["upper"] > [12, 1.5]))
    assert_allclose(np.mean(held, axis=0), 0.945, atol=0.045)


def test_blanks_that_read_alike_have_the_spread_of_their_rounding():
    x = np.repeat([0.0, 1, 3, 10, 30], 5)
    y = np.round(x * np.random.default_rng(0).normal(1, 0.1, x.size), 2)
    fit = phifit.fit(x, y, weights="auto")
    assert 0.01 / np.sqrt(12) < band_sd(fit, [0.0])[0] < 0.02


def test_the_weights_of_a_quantile_settle():
    x = np.linspace(1, 100, 40)
    for noise in np.random.default_rng(1).standard_normal((25, 40)):
        fit = phifit.fit(x, (12 + 1.5 * x) * (1 + 0.12 * noise), loss="q0.85", weights="auto", se=None)
        assert "unsettled_weights" not in {note.code for note in fit.notes}
