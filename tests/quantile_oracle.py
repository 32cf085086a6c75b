"""Quantile regression as a linear program for HiGHS, which shares no code with phifit."""

import numpy as np
from scipy.optimize import linprog


def orthonormal(X, intercept=True):
    """A well-scaled basis of the design's columns."""
    X = np.asarray(X, float).reshape(len(X), -1)
    design = np.c_[np.ones(len(X)), X - np.median(X, axis=0)] if intercept else X
    left, values, _ = np.linalg.svd(design / np.abs(design).max(axis=0).clip(1e-300), full_matrices=False)
    return left[:, values > 1e-13 * values[0]] * np.sqrt(len(X))


def check_loss(residuals, tau, weights=1.0):
    return float(np.sum(weights * residuals * (tau - (residuals < 0))))


def least_loss(X, y, tau, weights=None, intercept=True):
    """The loss of HiGHS's optimum, whose coefficients are the multipliers of the dual program."""
    basis, weights = orthonormal(X, intercept), np.ones(len(y)) if weights is None else weights
    unit = np.median(np.abs(y)) or 1.0
    bounds = np.c_[(tau - 1) * weights, tau * weights]
    result = linprog(-y / unit, A_eq=basis.T, b_eq=np.zeros(basis.shape[1]), bounds=bounds)
    assert result.success
    return check_loss(y + unit * basis @ result.eqlin.marginals, tau, weights)


def has_one_optimum(X, y, tau):
    """Whether a random direction takes one value over the whole optimal set. For small integer data."""
    basis, n = orthonormal(X), len(y)
    cost = np.r_[np.zeros(basis.shape[1]), np.full(n, tau), np.full(n, 1 - tau)]
    direction = np.r_[np.random.default_rng(0).standard_normal(basis.shape[1]), np.zeros(2 * n)]
    program = {
        "A_ub": [cost],
        "b_ub": [least_loss(X, y, tau) + 1e-10],
        "A_eq": np.c_[basis, np.eye(n), -np.eye(n)],
        "b_eq": y,
        "bounds": [(None, None)] * basis.shape[1] + [(0, None)] * (2 * n),
    }
    return -linprog(-direction, **program).fun - linprog(direction, **program).fun < 1e-5
