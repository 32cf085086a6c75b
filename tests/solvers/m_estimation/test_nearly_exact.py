"""At a scale of 0, Huber's loss is k times the absolute one, however small the residuals that stay."""

import numpy as np
import pytest
from scipy.optimize import linprog

import phifit
from phifit.errors import SolverError
from phifit.solvers.m_estimation.huber_newton import Newton


@pytest.mark.parametrize("residual", [1e-4, 1e-7])
def test_a_wide_lasso_with_one_tiny_residual_is_the_linear_program_s_optimum(residual):
    rng, (n, p), strength = np.random.default_rng(3), (60, 500), 0.12
    X = rng.normal(size=(n, p))
    y = X[:, :3] @ [3, -2, 1] + rng.standard_t(3, n)
    costs = np.r_[np.full(2 * p, strength), np.full(2 * n, 1.345 / n)]
    parts = linprog(costs, A_eq=np.hstack([X, -X, np.eye(n), -np.eye(n)]), b_eq=y).x
    expected = parts[:p] - parts[p : 2 * p]
    # Moving a row towards the fit, but not across it, leaves the optimum where it is.
    residuals = y - X @ expected
    row = np.abs(residuals).argmax()
    assert abs(residuals[row]) > 0.01
    y[row] -= residuals[row] - residual * np.sign(residuals[row])
    fit = phifit.fit(X, y, loss="huber", penalty=phifit.Lasso(strength, standardize=False), intercept=False)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-9)


def least_absolute(X, y, roots, strength):
    """The objective at a scale of 0, with an intercept, and the slopes that reach it."""
    n, p = X.shape
    costs = np.r_[0, np.full(2 * p, strength), np.tile(1.345 * roots / np.sqrt(n * roots @ roots), 2)]
    rows, bounds = np.c_[np.ones(n), X, -X, np.eye(n), -np.eye(n)], [(None, None)] + [(0, None)] * 2 * (p + n)
    best = linprog(costs, A_eq=rows, b_eq=y, bounds=bounds)
    return best.fun, best.x[1 : p + 1] - best.x[p + 1 : 2 * p + 1]


@pytest.mark.parametrize(("seed", "n", "p"), [(1, 40, 400), (9, 30, 300), (16, 40, 400)])
def test_a_path_through_coefficients_of_every_size_stays_optimal(seed, n, p):
    rng, ones = np.random.default_rng(seed), np.ones(n)
    X = rng.normal(size=(n, p))
    y = X[:, :3] @ [3, -2, 1] + rng.normal(size=n)
    strengths = 10 ** rng.uniform(-1.2, -0.8) * np.array([1, 0.97, 0.9, 0.8])
    slopes = least_absolute(X, y, ones, strengths[0])[1]
    residuals = y - X @ slopes - np.median(y - X @ slopes)
    # Tiny coefficients leave no scale at which the fit is plainly exact.
    slopes *= np.where(rng.random(p) < 0.3, 10 ** rng.uniform(-11, -4, p), 1)
    y = X @ slopes + np.where(np.abs(residuals) < 1e-9, 0, residuals)
    fit = phifit.fit(X, y, loss="huber", penalty=phifit.Lasso(strengths[0], standardize=False))
    for strength, coef in zip(strengths, fit.path(strengths).coef, strict=True):
        reached = 1.345 * np.abs(y - coef[0] - X @ coef[1:]).mean() + strength * np.abs(coef[1:]).sum()
        assert reached == pytest.approx(least_absolute(X, y, ones, strength)[0], rel=1e-7)


@pytest.mark.parametrize("p", [20, 60])
def test_steps_that_stall_at_a_tiny_scale_end_at_the_weighted_l1_optimum(p, monkeypatch):
    def settle(newton, state, settle=Newton.settle):
        if not newton.margin:
            raise SolverError("not_optimal", "Stalled.")
        return settle(newton, state)

    monkeypatch.setattr(Newton, "settle", settle)
    monkeypatch.setattr("phifit.solvers.m_estimation.huber._plane", lambda *_: None)
    rng = np.random.default_rng(0)
    X, roots = rng.normal(size=(30, p)), rng.uniform(0.5, 2, 30)
    y = X[:, :3] @ [3, -2, 1] + 9 * (np.arange(30) < 2)
    fit = phifit.fit(X, y, loss="huber", weights=roots**2, penalty=phifit.Lasso(0.1, standardize=False))
    objective, slopes = least_absolute(X, y, roots, 0.1)
    assert (fit.scale, fit.objective) == (0, pytest.approx(objective, rel=1e-9))
    np.testing.assert_allclose(fit.coef[1:], slopes, atol=1e-9)
