"""On landmarks, a kernel fit is an ordinary penalised problem, which each loss's own solver takes."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import phifit
from phifit.bases.kernel import Kernel
from phifit.data.arrays import open_arrays
from phifit.data.weighting import Weighting
from phifit.design.matrix import MatrixDesign
from phifit.linalg.moments import Moments
from phifit.losses.quantile import L1
from phifit.losses.squared import L2
from phifit.rows.rows import Rows
from phifit.solvers.kernel.inputs import Scaling
from phifit.solvers.kernel.landmarks import landmarks_among
from phifit.solvers.kernel.problem import KernelProblem
from phifit.solvers.kernel.solve import held_points

STRENGTH = 1e-3
LOSSES = {
    "l2": (L2(), lambda r: cp.square(r) / 2),
    "huber": (phifit.Huber(k=0.3, scale=1.0), lambda r: cp.huber(r, 0.3) / 2),
    "l1": (L1(), cp.abs),
}


@pytest.mark.parametrize(("loss", "terms"), LOSSES.values(), ids=LOSSES)
def test_any_convex_loss_fits_the_landmarks(loss, terms):
    rng = np.random.default_rng(0)
    X = rng.uniform(8, 12, (120, 2))
    y = 50 + np.sin(X[:, 0]) + 0.1 * rng.standard_t(1.5, len(X))
    given = {"X": np.vstack([X, [np.nan, 0]]), "y": np.append(y, 0)}
    rows, kernel = Rows.open(open_arrays(given), MatrixDesign.of(2, True), Weighting()), Kernel("rbf", 2.0)
    inputs = Scaling.of(rows.basis, Moments.of(rows), kernel, standardize=False)
    whole = KernelProblem(rows, loss, kernel=kernel, inputs=inputs, strength=STRENGTH, spread=1.0)
    problem = whole.on(landmarks_among(whole, held_points(whole), 1e-12, 120))
    coef = loss.solve(problem).coef
    residuals = problem.rows.sweep(lambda block: block.residuals(coef))

    values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=1 / 8))
    theta, offset = cp.Variable(len(X)), cp.Variable()
    expected = y - offset - vectors * np.sqrt(values.clip(0)) @ theta
    objective = cp.mean(terms(expected)) + STRENGTH * cp.sum_squares(theta) / 2
    cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    assert problem.rows.width < 100
    assert_allclose(residuals, expected.value, atol=1e-4)


def test_the_jacobian_makes_the_predictions():
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = phifit.fit_kernel(X, X[:, 0] ** 2).model
    again = model.evaluate(lambda block: model.jacobian(block).fitted(np.r_[model.offset, model.coef]), X)
    assert_allclose(again, model.predict(X), atol=1e-8)
