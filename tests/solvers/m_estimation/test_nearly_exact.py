"""At a scale of 0, Huber's loss is k times the absolute one, however small the residuals that stay."""

import numpy as np
import pytest
from scipy.optimize import linprog

import phifit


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
