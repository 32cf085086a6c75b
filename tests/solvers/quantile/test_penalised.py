"""Penalised and constrained quantile fits on awkward data, against the dual program solved by HiGHS."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from support import awkward_cases

import phifit
from phifit.api.inputs import open_inputs
from phifit.design.restrictions import BlockPenalty
from phifit.losses.quantile import L1
from phifit.objective.problem import Problem
from phifit.solvers.quantile import search

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")


@pytest.fixture(params=["all rows at once", "by rounds"])
def any_route(request, monkeypatch):
    if request.param == "by rounds":
        monkeypatch.setattr(search, "WHOLE_CELLS", 0)


def objective(X, y, tau, fit, l1, l2=0.0):
    residuals, slopes = y - fit.predict(X), np.nan_to_num(fit.coef[1:]) * X.std(axis=0)
    return np.mean(residuals * (tau - (residuals < 0))) + l1 * np.abs(slopes).sum() + l2 / 2 * slopes @ slopes


@pytest.mark.parametrize("generator", awkward_cases())
def test_lasso_on_awkward_inputs(generator, any_route):
    X, y, tau = generator(2500, 2)
    X, strength = X[:, :30], 0.03 * min(tau, 1 - tau)
    fit = phifit.fit(X, y, loss=phifit.Quantile(tau), penalty=phifit.Lasso(strength))
    n, Z = len(y), (X - X.mean(axis=0)) / X.std(axis=0)
    centred = y - np.median(y)
    unit = np.median(np.abs(centred)) or 1.0
    limits = np.full(2 * Z.shape[1], n * strength)
    dual = linprog(-centred / unit, np.r_[Z.T, -Z.T], limits, np.ones((1, n)), [0], (tau - 1, tau))
    assert_allclose(fit.objective, -dual.fun * unit / n, rtol=1e-8, atol=1e-12 * unit)
    assert_allclose(objective(X, y, tau, fit, strength), fit.objective, rtol=1e-8, atol=1e-12 * unit)
    slopes = np.abs(fit.coef[1:] * X.std(axis=0)) / unit
    assert not ((slopes > 0) & (slopes < 1e-11)).any()


@pytest.mark.parametrize("generator", awkward_cases())
def test_both_routes_agree_on_an_elastic_net_with_a_bound(generator, monkeypatch):
    X, y, tau = generator(3000, 3)
    options = {"loss": phifit.Quantile(tau), "penalty": phifit.ElasticNet(0.01), "constraints": "x1 >= 0"}
    whole = phifit.fit(X[:, :30], y, **options)
    monkeypatch.setattr(search, "WHOLE_CELLS", 0)
    rounds = phifit.fit(X[:, :30], y, **options)
    assert_allclose(rounds.objective, whole.objective, rtol=1e-9, atol=1e-13 * np.abs(y).max())
    assert rounds.coef[2] >= 0


def test_a_bound_that_binds_is_a_fit_with_that_coefficient_fixed(any_route):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(20_001, 3)), rng.uniform(0.5, 2, 20_001)
    y = X @ [1, 2, 3] + rng.standard_t(2, 20_001)
    held = phifit.fit(X, y, loss="l1", weights=weights, constraints="x1 <= 1.5")
    rest = phifit.fit(X[:, [0, 2]], y - 1.5 * X[:, 1], loss="l1", weights=weights, se=None)
    assert held.coef[2] == 1.5
    assert_allclose([*held.coef[[0, 1, 3]], held.objective], [*rest.coef, rest.objective], rtol=1e-10)


@pytest.mark.parametrize("loss", ["l1", "q0.9", "linf"])
@pytest.mark.parametrize("seed", range(4))
def test_bounds_on_redundant_columns_leave_modest_coefficients(loss, seed, any_route):
    """The optimal set is unbounded: the intercept can fall as far as the dummies or the constant rise."""
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 4, 900)
    X = np.c_[np.eye(4)[g], np.full(900, 2.0), rng.normal(size=900)]
    y = X[:, 5] - g + rng.normal(size=900)
    fit = phifit.fit(X, y, loss=loss, constraints="slopes >= 0", se=None)
    assert_allclose(
        fit.objective, phifit.fit(X[:, [0, 1, 2, 5]], y, loss=loss, se=None).objective, rtol=1e-10
    )
    assert fit.coef[1:].min() >= 0 and np.abs(fit.coef).max() < 1e3


@pytest.mark.parametrize("loss", ["l1", "linf"])
@pytest.mark.parametrize("seed", range(4))
def test_no_intercept_as_a_constraint_beside_timestamps(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 3)) * [1, 1e-6, 1e5] + [1.7e9, 2000, 0]
    y = X[:, 2] / 1e5 + rng.normal(size=500)
    fit = phifit.fit(X, y, loss=loss, constraints="Intercept == 0", se=None)
    assert fit.coef[0] == 0
    assert_allclose(fit.objective, phifit.fit(X, y, loss=loss, intercept=False, se=None).objective, rtol=1e-6)


def test_a_ridge_that_far_outweighs_the_loss_leaves_the_median():
    rng = np.random.default_rng(0)
    data = {"x": rng.uniform(0, 20, 201), "y": 1e9 * rng.normal(size=201)}
    fit = phifit.fit("y ~ rbf(x, 15, width=8)", data, loss="l1", penalty=phifit.Ridge(10, standardize=False))
    assert_allclose(fit.objective, np.abs(data["y"] - np.median(data["y"])).mean(), rtol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_redundancy_that_no_constraint_feels_does_not_run_away(seed):
    """The repeated column cancels in the sum too, so the optimum is that of the column alone."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(41, 3))
    y = 1e9 * (X @ [1, 2, 3] + rng.standard_cauchy(41))
    fit, alone = (phifit.fit(Z, y, loss="l1", constraints="sum(slopes) == 0") for Z in (np.c_[X, X[:, 0]], X))
    assert_allclose(
        [*fit.predict(np.c_[X, X[:, 0]]), fit.objective], [*alone.predict(X), alone.objective], 1e-9
    )


@pytest.mark.parametrize("loss", [L1(), phifit.Quantile(0.8)])
def test_block_penalties_on_both_routes_are_a_ridge_on_other_columns(loss, any_route):
    """‖R·b‖² for a square R is a plain ridge on c = R·b."""
    rng = np.random.default_rng(4)
    X, root = rng.normal(size=(2001, 4)), np.eye(4) - np.eye(4, k=1)
    y = X @ [1, 2, 3, 4] + rng.normal(size=2001)
    ridge = phifit.Ridge(0.05, standardize=False)
    turned = phifit.fit(X @ np.linalg.inv(root), y, loss=loss, penalty=ridge)
    rows = open_inputs(X, y).rows()
    problem = Problem(rows, loss, blocks=(BlockPenalty(range(1, 5), root, 0.05),))
    found = loss.solve(problem)
    assert_allclose(root @ rows.basis.user_coef(found.coef)[1:], turned.coef[1:], rtol=1e-8)
    assert found.objective == pytest.approx(turned.objective, rel=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_a_lasso_that_far_outweighs_the_loss_leaves_the_median(seed, any_route):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(1501, 4)), rng.normal(size=1501)
    weights = 10 ** (9 * rng.random(1501))
    fit = phifit.fit(X, 1e-9 * y, loss="l1", penalty=phifit.Lasso(1e12), weights=weights)
    median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    assert_allclose(1e9 * fit.coef, [median, 0, 0, 0, 0], atol=1e-13)
