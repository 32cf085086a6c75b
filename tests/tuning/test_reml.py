"""REML against the marginal likelihood of the mixed model, written out in full."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.optimize import minimize

from phifit.linalg.penalised import Squares
from phifit.smooths.reml import Prior, Reml


def problem(seed):
    rng = np.random.default_rng(seed)
    phi = np.column_stack([np.ones(60), rng.normal(size=(60, 14))])
    y = phi @ np.r_[1, np.sin(np.arange(8) / 2), rng.normal(0, 0.5, 6)] + rng.normal(size=60)
    slopes = np.zeros((2, 6, 2))
    slopes[0, :, 0] = slopes[1, :, 1] = 1
    offsets = np.log([np.ones(6), np.arange(1.0, 7) ** 2])
    bends = np.diff(np.eye(8), 2, axis=0)
    return phi, y, [
        Prior(np.arange(1, 9), bends, np.zeros((1, 6)), np.ones((1, 6, 1)), np.eye(1) / 50),
        Prior(np.arange(9, 15), np.eye(6), offsets, slopes, np.eye(2) / 10),
    ]  # fmt: skip


def deviance(theta, phi, y, priors):
    """Of the error contrasts, whose covariance is I + Φ·S⁺·Φᵀ, with the parameters' own priors."""
    penalty, extra = np.zeros((15, 15)), 0.0
    for prior, own in zip(priors, np.split(theta, [1]), strict=True):
        penalty[np.ix_(prior.columns, prior.columns)] = prior.root(own).T @ prior.root(own)
        extra += own @ prior.precision @ own
    contrasts = null_space((phi @ null_space(penalty)).T)
    variance = contrasts.T @ (np.eye(60) + phi @ np.linalg.pinv(penalty) @ phi.T) @ contrasts
    z = contrasts.T @ y
    return z.size * np.log(z @ np.linalg.solve(variance, z)) + np.linalg.slogdet(variance)[1] + extra


@pytest.mark.parametrize("seed", range(3))
def test_the_minimum_is_that_of_the_marginal_likelihood(seed):
    phi, y, priors = problem(seed)
    both = np.column_stack([phi, y])
    choice = Reml(priors, 15, 60).minimum(Squares.of(both.T @ both), [np.zeros(1), np.zeros(2)])
    best = minimize(deviance, np.zeros(3), (phi, y, priors))
    assert deviance(np.concatenate(choice.thetas), phi, y, priors) < best.fun + 0.01


@pytest.mark.parametrize("strength", [1e-6, 1.0, 1e9])
def test_penalised_squares_at_any_stiffness(strength):
    phi, y, _ = problem(0)
    both, root = np.column_stack([phi, y]), strength * np.diff(np.eye(15), 2, axis=0)
    free = null_space(root) if strength > 1 else np.eye(15)
    stacked = np.vstack([phi, root * (strength <= 1)]) @ free
    expected = free @ np.linalg.lstsq(stacked, np.r_[y, np.zeros(13)])[0]
    assert_allclose(Squares.of(both.T @ both).penalised(root).coef, expected, atol=1e-6)
