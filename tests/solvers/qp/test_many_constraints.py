"""Hundreds of constraints, and the start that the dual gives for them."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression, lsq_linear

import phifit
from phifit.solvers.qp.echelon import Echelon


def ordered(width, gap=0.0):
    return [f"x{j} + {gap} <= x{j + 1}" for j in range(width - 1)]


@pytest.mark.parametrize("gap", [0.0, 0.01])
def test_ordered_means_are_the_isotonic_regression_in_a_few_steps(gap):
    rng = np.random.default_rng(0)
    y, weights, ramp = np.linspace(0, 3, 150) + rng.normal(size=150), rng.uniform(0.1, 9, 150), np.arange(150)
    fit = phifit.fit(np.eye(150), y, constraints=ordered(150, gap), weights=weights, intercept=False)
    expected = isotonic_regression(y - gap * ramp, weights=weights).x + gap * ramp
    np.testing.assert_allclose(fit.coef, expected, atol=1e-12)
    assert fit.training.estimate.solution.iterations < 15


def test_order_beside_bounds_and_a_lasso_clips_and_shrinks_the_isotonic_regression():
    y = np.linspace(-3, 3, 60) + np.random.default_rng(1).normal(size=60)
    constraints, penalty = [*ordered(60), "slopes <= 1.5"], phifit.Lasso(0.01, standardize=False)
    coef = phifit.fit(np.eye(60), y, constraints=constraints, penalty=penalty, intercept=False).coef
    pooled = isotonic_regression(y).x
    expected = np.minimum(pooled - pooled.clip(-0.6, 0.6), 1.5)
    np.testing.assert_allclose(coef, expected, atol=1e-12)
    np.testing.assert_array_equal(coef == 0, expected == 0)


def test_hundreds_of_convex_coefficients():
    rng, width = np.random.default_rng(0), 300
    X = rng.normal(size=(2000, width))
    y = X @ np.linspace(0, 1, width) + rng.normal(size=2000)
    convex = [f"x{j} - 2*x{j + 1} + x{j + 2} >= 0" for j in range(width - 2)]
    fit = phifit.fit(X, y, constraints=convex, intercept=False)
    at = np.arange(width)
    hinges = np.column_stack([np.ones(width), np.maximum(at[:, None] - at[:-1], 0)])
    root = np.linalg.qr(np.column_stack([X @ hinges, y]), mode="r")
    floor = np.where(at < 2, -np.inf, 0.0)
    expected = hinges @ lsq_linear(root[:-1, :-1], root[:-1, -1], (floor, np.inf), "bvls", 1e-14).x
    np.testing.assert_allclose(fit.coef, expected, atol=1e-8)


def test_a_long_chain_of_third_differences_is_solved():
    rows = np.diff(np.eye(150), 3, axis=0)
    null = Echelon.of(rows).null_space()
    assert null.shape == (150, 3)
    np.testing.assert_allclose(rows @ null, 0, atol=1e-11)
