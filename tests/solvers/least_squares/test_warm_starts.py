"""A fit to a similar problem saves most of the steps, and does not change the answer."""

from dataclasses import replace

import numpy as np
import pytest

import phifit
from phifit.solvers.choose import solve


@pytest.mark.parametrize("loss", ["l2", "huber"])
@pytest.mark.parametrize("shape", [(300, 60), (60, 500)])
def test_a_nearby_strength_takes_fewer_steps_to_the_same_optimum(shape, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=shape[0])
    training = phifit.fit(X, y, loss=loss, penalty=phifit.Lasso(0.1)).training
    problem = replace(training.problem, penalty=phifit.Lasso(0.099))
    cold, warm = solve(problem), solve(problem, training.estimate)
    assert warm.solution.iterations <= cold.solution.iterations / 2
    np.testing.assert_allclose(warm.coef, cold.coef, atol=1e-8)


def test_a_start_that_breaks_a_constraint_is_passed_over():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 3))
    y = X @ [1, 2, 3] + rng.normal(size=40)
    bound = phifit.fit(X, y, constraints="sum(slopes) <= 1").training
    warm = solve(bound.problem, phifit.fit(X, y).training.estimate)
    np.testing.assert_allclose(warm.coef, bound.estimate.coef, atol=1e-12)
