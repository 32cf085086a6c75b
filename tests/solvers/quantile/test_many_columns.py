"""Penalised quantile fits with more columns than rows."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog

import phifit
from phifit.solvers.quantile.penalised import solve

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning", "error::RuntimeWarning")

PENALTIES = [
    phifit.Lasso(0.03),
    phifit.Ridge(3.0),
    phifit.ElasticNet(0.02),
    phifit.ElasticNet(0.05, l1_ratio=0.02),
]


def data(size, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, width))
    return X, X[:, :3] @ [1, 2, 3] + rng.normal(size=size)


@pytest.mark.parametrize("width", [100, 200])
@pytest.mark.parametrize("strength", [1e-12, 1e-14])
def test_a_very_light_penalty_gives_the_least_coefficients_that_meet_every_row(width, strength):
    X, y = data(40, width)
    Z, centred = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    parts = linprog(np.ones(2 * width), A_eq=np.c_[Z, -Z][1:], b_eq=centred[1:]).x
    least = {phifit.Lasso: parts[:width] - parts[width:], phifit.Ridge: np.linalg.pinv(Z, 1e-10) @ centred}
    for penalty, slopes in least.items():
        fit = phifit.fit(X, y, loss="l1", penalty=penalty(strength))
        assert_allclose(fit.coef[1:] * X.std(axis=0), slopes, atol=1e-8)


def test_a_very_light_ridge_shares_a_repeated_column_evenly():
    X, y = data(101, 3)
    fit = phifit.fit(np.c_[X, 3 * X[:, 2]], y, loss="l1", penalty=phifit.Ridge(1e-14))
    assert fit.coef[3] == pytest.approx(3 * fit.coef[4], rel=1e-9)


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("constraints", [None, "slopes >= 0", ["x0 + x1 == 1", "x5 >= 0.1"]], ids=str)
def test_a_few_columns_at_a_time_give_the_optimum_of_all(penalty, constraints, monkeypatch):
    X, y = data(15, 201)
    options = {"loss": "q0.7", "penalty": penalty, "constraints": constraints, "weights": np.arange(1, 16)}
    fit = phifit.fit(X, y, **options)
    monkeypatch.setattr(solve, "is_wide", lambda rows: False)
    whole = phifit.fit(X, y, **options)
    assert_allclose([*fit.coef, fit.objective], [*whole.coef, whole.objective], atol=1e-8)


@pytest.mark.parametrize("penalty", PENALTIES[:3], ids=repr)
def test_sparse_columns_give_the_same_fit(penalty):
    X, y = data(15, 300)
    X[np.abs(X) < 0.5] = 0.0
    dense, thin = (phifit.fit(form, y, loss="l1", penalty=penalty) for form in (X, sparse.csr_array(X)))
    assert_allclose(thin.coef, dense.coef, atol=1e-8)


@pytest.mark.parametrize("penalty", PENALTIES[:3], ids=repr)
def test_fifty_thousand_columns_need_no_square_matrix(penalty):
    X, y = data(20, 50_000)
    tracemalloc.start()
    try:
        fit = phifit.fit(X, y, loss="l1", penalty=penalty)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    slopes = fit.coef[1:] * X.std(axis=0)
    size = penalty.l1_ratio * np.abs(slopes).sum() + (1 - penalty.l1_ratio) * slopes @ slopes / 2
    assert fit.objective == pytest.approx(np.abs(y - fit.predict(X)).mean() + penalty.strength * size)
    assert peak < 40 * X.nbytes


def test_a_bounded_column_of_zeros_stays_at_zero_and_makes_the_optimum_one_of_many():
    X, y = data(15, 300)
    options = {"loss": "l1", "penalty": phifit.Lasso(0.03), "constraints": "slopes >= 0"}
    assert phifit.fit(X, y, **options).solution.unique
    fit = phifit.fit(np.c_[X, np.zeros(15)], y, **options)
    assert fit.coef[-1] == 0 and fit.solution.unique is False


def test_an_equality_on_every_column_does_not_bring_them_all_in():
    X, y = data(15, 5000)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    fit = phifit.fit(Z, y, loss="l1", penalty=phifit.Lasso(0.1), constraints="sum(slopes) == 0")
    rows = np.block([[Z, -Z, np.eye(15), -np.eye(15)], [np.ones(5000), -np.ones(5000), np.zeros(30)]])
    ones = np.r_[np.ones(15), 0]
    costs = np.r_[np.full(10_000, 0.1), np.full(30, 1 / 15), 0, 0]
    best = linprog(costs, A_eq=np.c_[rows, ones, -ones], b_eq=np.r_[y, 0])
    assert fit.objective == pytest.approx(best.fun, rel=1e-9)
