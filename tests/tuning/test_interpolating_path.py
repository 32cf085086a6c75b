"""A path that reaches a fit through every row stays there."""

import numpy as np
from scipy.optimize import linprog

import phifit


def test_weak_huber_lassos_are_the_least_l1_norm_through_every_row():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(15, 40)), rng.normal(size=15)
    fit = phifit.fit(X, y, loss="huber", penalty=phifit.Lasso(0.5, standardize=False), intercept=False)
    path = fit.path([0.5, 1e-2, 1e-3, 1e-4]).coef
    parts = linprog(np.ones(80), A_eq=np.hstack([X, -X]), b_eq=y).x
    np.testing.assert_allclose(path[1:], np.tile(parts[:40] - parts[40:], (3, 1)), atol=1e-8)
    np.testing.assert_allclose(path[0], fit.coef, atol=1e-9)
