"""Among few rows MM finds the least scale on every seed and in every order, and says when fits tie."""

from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import brentq

import phifit


def tied(fit):
    return fit.solution.unique is False and any("not unique" in note for note in fit.notes)


def s_scale(residuals, counts, width):
    def excess(scale):
        rho = 1 - np.clip(1 - (residuals / scale / 1.54764) ** 2, 0, None) ** 3
        return counts @ rho - (counts.sum() - width) / 2

    return 0.0 if excess(1e-9) <= 0 else brentq(excess, 1e-9, 1e9)


@pytest.mark.parametrize("case", range(12))
def test_no_plane_through_a_subset_has_a_smaller_scale(case):
    rng = np.random.default_rng(case)
    X, counts = rng.standard_normal((15, 2)), rng.integers(1, 40, 15)
    y = rng.choice([-9, 9], 15) * X[:, 0] + 0.3 * rng.standard_normal(15)
    phi = np.c_[np.ones(15), X]
    subsets = map(list, combinations(range(15), 3))
    least = min(s_scale(y - phi @ np.linalg.solve(phi[at], y[at]), counts, 3) for at in subsets)
    assert phifit.fit(X, y, loss="mm", counts=counts, seed=case).scale <= least * (1 + 1e-9)


@pytest.mark.parametrize("case", range(4))
def test_a_spline_on_repeated_rows_has_one_fit(case):
    rng = np.random.default_rng(case)
    x, counts = rng.uniform(0, 10, 65), rng.integers(1, 20, 65)
    x, y = x.repeat(counts), (np.sin(x) + 0.2 * rng.standard_t(3, 65)).repeat(counts)
    orders = [rng.permutation(x.size) for _ in range(3)]
    fits = [
        phifit.fit("y ~ bs(x, 11)", {"x": x[order], "y": y[order]}, loss="mm", se=None, seed=seed)
        for seed, order in enumerate(orders)
    ]
    np.testing.assert_allclose([fit.coef for fit in fits[1:]], [fits[0].coef] * 2, atol=1e-7)


@pytest.mark.parametrize("noise", [0.0, 0.2])
@pytest.mark.parametrize("size", [7, 300])
def test_mirror_images_are_said_to_tie(size, noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, size)
    y = 9 * x + noise * rng.standard_normal(size)
    data, counts = {"x": np.r_[x, x, 0], "y": np.r_[y, -y, 0]}, np.r_[np.full(2 * size, 2), size]
    fits = [phifit.fit("y ~ x", data, loss="mm", counts=counts, seed=seed) for seed in range(4)]
    assert all(tied(fit) and abs(fit.coef[1]) == pytest.approx(9, abs=0.2) for fit in fits)


def test_of_two_exact_planes_the_one_through_more_rows_is_given():
    data = {"x": [0, 1, 2, 3, 1, 2], "y": [0, 9, 18, 27, -9, -18]}
    for seed in range(5):
        fit = phifit.fit("y ~ x", data, loss="mm", counts=[6, 1, 1, 1, 1, 1], seed=seed)
        np.testing.assert_allclose(fit.coef, [0, 9], atol=1e-12)
        assert tied(fit)


@pytest.mark.parametrize("size", [12, 400, 5000])
@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_one_line_with_outliers_is_no_tie(size, noise):
    rng = np.random.default_rng(1)
    x = rng.standard_normal(size)
    y = 2 * x + noise * rng.standard_normal(size) + 30 * (np.arange(size) % 6 == 0)
    assert not tied(phifit.fit(x, y, loss="mm"))


@pytest.mark.parametrize("size", [150, 2000, 6000])
@pytest.mark.parametrize(("width", "slope"), [(11, 0.0), (3, 1.0)])
@pytest.mark.parametrize("wild", [1.0, 9.96921e36])
def test_a_plane_with_the_barest_majority_of_many_rows_is_found(size, width, slope, wild):
    rng = np.random.default_rng(size)
    X = rng.standard_normal((size, width))
    y = slope * X[:, 0] + (np.arange(size) >= (size + width + 2) // 2)
    y[-1] += wild - 1
    fit = phifit.fit(X, y, loss="mm", se=None)
    assert fit.scale == 0
    np.testing.assert_allclose(fit.coef, slope * np.eye(width + 1)[1], atol=1e-12)


@pytest.mark.parametrize(("case", "least"), [(13, 0.10528776), (28, 0.06847471), (38, 0.07918569)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_spline_with_many_minima_reaches_the_least(case, least, sign):
    """Each scale is the least of some hundreds of searches. The sign of y changes the subsets drawn."""
    rng = np.random.default_rng(case)
    x = np.sort(rng.uniform(0, 10, 65))
    y, counts = np.sin(x) + 0.2 * rng.standard_t(3, 65), rng.integers(1, rng.choice([2, 8, 30]), 65)
    data = {"x": x.repeat(counts), "y": sign * y.repeat(counts)}
    fit = phifit.fit(f"y ~ bs(x, {rng.integers(8, 14)})", data, loss="mm", se=None)
    assert fit.scale == pytest.approx(least, rel=1e-6)
