"""On landmarks, a kernel fit is an ordinary penalised problem, which each loss's own solver takes."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import phifit

STRENGTH = 1e-3
LOSSES = {
    "l2": ("l2", lambda r: cp.square(r) / 2),
    "huber": (phifit.Huber(k=0.3, scale=1.0), lambda r: cp.huber(r, 0.3) / 2),
    "l1": ("l1", cp.abs),
    "q0.8": ("q0.8", lambda r: cp.abs(r) / 2 + 0.3 * r),
    "e0.8": ("e0.8", lambda r: 0.8 * cp.square(cp.pos(r)) + 0.2 * cp.square(cp.neg(r))),
}


@pytest.mark.parametrize(("loss", "terms"), LOSSES.values(), ids=LOSSES)
def test_any_convex_loss_fits_the_landmarks(loss, terms):
    rng = np.random.default_rng(0)
    X = rng.uniform(8, 12, (120, 2))
    y = 50 + np.sin(X[:, 0]) + 0.1 * rng.standard_t(1.5, len(X))
    options = {"bandwidth": 2.0, "strength": STRENGTH, "standardize": False}
    fit = phifit.fit_kernel(np.vstack([X, [np.nan, 0]]), np.append(y, 0), loss=loss, **options)

    values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=1 / 8))
    theta, offset = cp.Variable(len(X)), cp.Variable()
    expected = y - offset - vectors * np.sqrt(values.clip(0)) @ theta
    objective = cp.mean(terms(expected)) + STRENGTH * cp.sum_squares(theta) / 2
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), rel=1e-6)
    assert fit.solution.converged
    assert_allclose(y - fit.predict(X), expected.value, atol=1e-4)


def test_the_jacobian_makes_the_predictions():
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = phifit.fit_kernel(X, X[:, 0] ** 2).model
    again = model.evaluate(lambda block: model.jacobian(block).fitted(np.r_[model.offset, model.coef]), X)
    assert_allclose(again, model.predict(X), atol=1e-8)
