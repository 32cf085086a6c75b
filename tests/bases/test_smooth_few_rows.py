"""On few rows a smooth finds the likelihood's higher peak, and redundant columns beside it change nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

pytestmark = pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")


@pytest.mark.parametrize(("loss", "outlier"), [("l2", 0), ("l1.5", 0), ("huber", 50), ("mm", 50), ("l1", 50)])
@pytest.mark.parametrize("seed", range(4))
def test_three_cycles_are_not_taken_for_noise(loss, outlier, seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 30)
    y = (truth := np.sin(6 * np.pi * x)) + rng.normal(0, 0.1, 30)
    y[rng.integers(2, 28)] += outlier
    assert np.std(phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss=loss).fitted - truth) < 0.15


@pytest.mark.parametrize("loss", ["l2", "l1", "mm", "l1.5"])
def test_a_copy_of_a_line_that_the_smooth_spans_is_redundant(loss):
    x = np.r_[np.linspace(0, 20, 5), np.linspace(23, 27, 20), np.linspace(30, 50, 5)]
    y = np.arcsinh((x - 25.1) * 30) + np.random.default_rng(0).normal(0, 0.2, 30)
    data = {"x": x, "z": 2 * x, "y": y}
    both, one = (phifit.fit(f"y ~ s(x) + {terms}", data, loss=loss) for terms in ("x + z", "x"))
    assert np.isnan(both.coef[-1])
    assert_allclose(both.fitted, one.fitted, atol=1e-3)
    assert_allclose([both.coef[-2], both.se[-2]], [one.coef[-1], one.se[-1]], rtol=1e-3)


def test_nested_categories_cost_no_degrees_of_freedom():
    rng, site = np.random.default_rng(0), np.arange(40) % 12
    data = {"x": (x := rng.uniform(0, 10, 40)), "site": site, "region": site // 2}
    data["y"] = np.sin(x) + site / 5 + rng.normal(0, 0.2, 40)
    both, one = (phifit.fit(f"y ~ s(x) + C(site){more}", data) for more in (" + C(region)", ""))
    assert_allclose(np.asarray(both.interval(data)), np.asarray(one.interval(data)), atol=1e-6)


@pytest.mark.parametrize("n", [12, 16, 20])
def test_mm_takes_no_wild_interpolation_for_an_exact_fit(n):
    x, between = np.linspace(0, 1, n), np.linspace(0, 1, 200)
    for seed in range(6):
        y = 2 * np.exp(-(((x - 0.5) / 0.1) ** 2)) + np.random.default_rng(seed).normal(0, 0.01, n)
        curve = phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss="mm").predict({"x": between})
        assert np.abs(curve).max() < 2.5


def test_a_quantile_does_not_close_in_on_every_row():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        y = np.sin(7 * (x := rng.random(14))) + rng.normal(0, 0.3, 14)
        quantile, centre = (phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss=loss) for loss in ("q0.9", "huber"))
        assert quantile.stats()["edf"] < max(12, centre.stats()["edf"] + 1)


def test_mm_widens_its_scale_under_a_shape_that_the_data_lacks():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        y = np.sin(11 * (x := rng.random(45)) + 1) + x + rng.normal(0, 0.01, 45)
        fit = phifit.fit('y ~ s(x, shape="convex")', {"x": x, "y": y}, loss="mm")
        assert np.median(np.abs(fit.residuals)) < 2 * fit.scale
