"""Warm starts and degrees of freedom of the penalised quantile and minimax solvers."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.api.inputs import open_inputs
from phifit.losses.minimax import Linf
from phifit.losses.quantile import L1
from phifit.objective.problem import Problem
from phifit.solvers.quantile import search

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEVEL = phifit.Quantile(0.7)
LIMITS = "x0 + x1 == 2", "x2 <= 2.5", "x3 - x2 <= 0"
CASES = {
    "lasso": (LEVEL, phifit.Lasso(0.03), ()),
    "ridge": (LEVEL, phifit.Ridge(0.1), ()),
    "constrained net": (LEVEL, phifit.ElasticNet(0.05, l1_ratio=0.1), LIMITS),
    "constrained": (LEVEL, None, LIMITS),
    "minimax": (Linf(), None, ()),
    "constrained minimax": (Linf(), None, LIMITS),
}
SHAPES = {"whole": (41, 6), "by rounds": (3001, 6), "wide": (15, 210)}
PAIRS = [(case, shape) for case in CASES for shape in SHAPES if shape != "wide" or CASES[case][1]]


def data(size, width):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(size, width))
    return X, X[:, :3] @ [1, 2, 3] + rng.standard_t(3, size)


def posed(X, y, loss, penalty=None, constraints=()):
    return Problem.posed(open_inputs(X, y).rows(), loss, penalty, constraints)


@pytest.mark.parametrize(("case", "shape"), PAIRS)
def test_any_start_gives_the_cold_fit(case, shape, monkeypatch):
    if shape == "by rounds":
        monkeypatch.setattr(search, "WHOLE_CELLS", 0)
    problem = posed(*data(*SHAPES[shape]), *CASES[case])
    cold = problem.loss.solve(problem)
    noise = np.random.default_rng(2).normal(size=cold.coef.size)
    # A change of the intercept alone keeps a start feasible.
    for change in 0.0, 0.01 * noise, 30 * noise, 1e15 * noise, *np.outer([0.3, 500], noise == noise[0]):
        warm = problem.loss.solve(problem, replace(cold, coef=cold.coef + change))
        assert_allclose([*warm.coef, warm.objective], [*cold.coef, cold.objective], atol=1e-9)
        assert warm.df == cold.df


@pytest.mark.parametrize(("size", "width", "share"), [(30, 600, 0.3), (40_000, 6, 0.9)])
def test_a_warm_path_takes_fewer_pivots(size, width, share):
    problem, cold, warm = posed(*data(size, width), LEVEL), [], [None]
    for strength in np.geomspace(0.1, 0.02, 8):
        problem = replace(problem, penalty=phifit.Lasso(strength))
        cold.append(LEVEL.solve(problem))
        warm.append(LEVEL.solve(problem, warm[-1]))
    pivots = [sum(fit.solution.iterations for fit in path[-7:]) for path in (cold, warm)]
    assert pivots[1] < share * pivots[0]


def test_a_warm_minimax_fit_takes_fewer_sweeps():
    X, _ = data(50_000, 6)
    problem = posed(X, np.sin(X[:, 0] * X[:, 1]) + X[:, 2] ** 2, Linf())
    source, cold = problem.rows.source, Linf().solve(problem)
    before = source.sweeps
    Linf().solve(problem, cold)
    assert source.sweeps - before <= 3 < before


@pytest.mark.parametrize(("case", "shape"), [pair for pair in PAIRS if pair[1] != "by rounds"])
def test_the_degrees_of_freedom_are_the_divergence_of_the_fit(case, shape):
    """Σ ∂fitᵢ/∂yᵢ, by differences."""
    X, y = data(*SHAPES[shape])
    loss, penalty, constraints = CASES[case]

    def fitted(y):
        return phifit.fit(X, y, loss=loss, penalty=penalty, constraints=constraints, se=None).predict(X)

    divergence = (
        sum(fitted(y + 1e-5 * unit) @ unit for unit in np.eye(y.size)) / 1e-5 - fitted(y).sum() / 1e-5
    )
    assert loss.solve(posed(X, y, *CASES[case])).df == pytest.approx(divergence, abs=1e-3)


@pytest.mark.parametrize("loss", [L1(), Linf()])
def test_ties_and_redundant_columns_add_no_degrees_of_freedom(loss):
    rng = np.random.default_rng(3)
    groups = np.eye(3)[rng.integers(0, 3, 60)]
    problem = posed(groups, groups @ [1, 2, 4] + rng.integers(0, 2, 60), loss, None, ["slopes >= -50"])
    assert loss.solve(problem).df == 3


def test_a_ridge_from_a_start_that_interpolates_takes_few_iterations():
    fit = phifit.fit(*data(30, 600), loss="l1", penalty=phifit.Ridge(0.3))
    assert fit.solution.iterations < 30


def test_a_start_with_many_columns_loses_no_digits_where_the_lasso_outweighs_the_ridge():
    X, y = data(8, 300)
    problem = posed(X, 1e-10 * y, LEVEL, phifit.ElasticNet(1e-4))
    cold = LEVEL.solve(problem)
    warm = LEVEL.solve(problem, replace(cold, coef=cold.coef + 1e-12))
    assert_allclose(1e10 * warm.coef, 1e10 * cold.coef, atol=1e-9)
