"""L∞ fits against HiGHS and Chebyshev's theorem."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from support import awkward_cases

import phifit

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")


def least_largest(phi, y, bounds=None, **constraints):
    ones = np.ones((len(y), 1))
    bounds = [*(bounds or [(None, None)] * phi.shape[1]), (0, None)]
    rows = np.block([[phi, -ones], [-phi, -ones]])
    return linprog(np.eye(phi.shape[1] + 1)[-1], rows, np.r_[y, -y], bounds=bounds, **constraints).fun


@pytest.mark.parametrize("generator", awkward_cases())
def test_awkward_inputs(generator):
    X, y, _ = generator(1500, 1)
    X = X[:, :60]
    fit = phifit.fit(X, y, loss="linf")
    spread = np.ptp(y) or 1.0
    left, values, _ = np.linalg.svd(np.c_[np.ones(len(y)), (X - X.mean(0)) / X.std(0)], full_matrices=False)
    best = spread * least_largest(left[:, values > 1e-12 * values[0]] * 40, (y - np.median(y)) / spread)
    assert_allclose(fit.objective, best, rtol=1e-7, atol=1e-12 * spread)
    assert_allclose(np.abs(y - fit.predict(X)).max(), fit.objective, rtol=1e-7, atol=1e-12 * spread)


def test_the_best_polynomial_leaves_chebyshevs():
    x = np.cos(np.linspace(0, np.pi, 300_001))
    fit = phifit.fit("y ~ poly(x, 5)", {"x": x, "y": x**6}, loss="linf")
    assert_allclose(fit.objective, 1 / 32, rtol=1e-10)
    assert_allclose(fit.coef, [1 / 32, 0, -18 / 32, 0, 48 / 32, 0], atol=1e-9)
    assert fit.solution.unique and fit.se is None and fit.scale is None


def test_weights_scale_residuals_and_counts_do_not():
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=40), rng.normal(size=40), rng.uniform(0.1, 9, 40)
    fit = phifit.fit(x, y, loss="linf", weights=w, counts=rng.uniform(0.1, 5, 40))
    assert_allclose(fit.objective, least_largest(np.c_[np.ones(40), x] * np.sqrt(w)[:, None], y * np.sqrt(w)))


def test_categories_leave_the_optimum_free():
    rng = np.random.default_rng(1)
    g, y = rng.integers(0, 60, 50_000), rng.normal(size=50_000)
    fit = phifit.fit("y ~ C(g)", {"g": g, "y": y}, loss="linf")
    assert_allclose(fit.objective, max(np.ptp(y[g == k]) for k in range(60)) / 2, rtol=1e-11)
    assert fit.solution.unique is False and "not unique" in " ".join(fit.notes)


@pytest.mark.parametrize("seed", range(8))
def test_constraints(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(900, 4)) * [1, 10, 1, 0.1] + 3
    y = X @ [-1, 0.2, 0.5, 4] + rng.uniform(-1, 1, 900)
    fit = phifit.fit(X, y, loss="linf", constraints=["x0 >= 0", "x1 + x2 == 1", "x3 <= 1"])
    bounds = [(None, None), (0, None), (None, None), (None, None), (None, 1)]
    best = least_largest(np.c_[np.ones(900), X], y, bounds, A_eq=[[0, 0, 1, 1, 0, 0]], b_eq=[1])
    assert_allclose([fit.objective, fit.coef[2] + fit.coef[3]], [best, 1], rtol=1e-9)
    assert fit.coef[1] >= 0 and fit.coef[4] <= 1


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_the_weights_only_scales_the_objective(unit):
    rng = np.random.default_rng(2)
    x, y, w = rng.normal(size=50), rng.exponential(size=50), rng.uniform(0.1, 9, 50)
    best = least_largest(np.c_[np.ones(50), x] * np.sqrt(w)[:, None], y * np.sqrt(w))
    assert_allclose(phifit.fit(x, y, loss="linf", weights=unit * w).objective, best * np.sqrt(unit))


@pytest.mark.parametrize("terms", ["bs(x, 12)", "rbf(x, 20)", "bs(x, 5) * g"])
@pytest.mark.parametrize("seed", range(8))
def test_local_bases_on_skewed_inputs(terms, seed):
    """A few rows decide the optimum, and most directions are held only by rows that barely count."""
    rng = np.random.default_rng(seed)
    x, w = rng.lognormal(0, 1.5, 300), 10 ** rng.uniform(-3, 3, 300)
    data = {"x": x, "g": rng.choice(list("abc"), 300), "y": np.sin(x) + rng.standard_t(2, 300)}
    fit = phifit.fit(f"y ~ {terms}", data, loss="linf", weights=w)
    phi = np.linalg.qr(fit.design(data)[:, ~np.isnan(fit.coef)] * np.sqrt(w)[:, None])[0]
    assert_allclose(fit.objective, least_largest(phi, data["y"] * np.sqrt(w)), rtol=1e-7)
