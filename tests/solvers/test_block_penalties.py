"""A block penalty is honoured exactly by every convex loss, beside any other penalty or constraint."""

from dataclasses import replace

import numpy as np
import pytest

import phifit
from phifit.design.restrictions import BlockPenalty
from phifit.losses.registry import as_loss
from phifit.solvers.choose import solve

cp = pytest.importorskip("cvxpy")

SCALE, K = 0.7, 1.345
LOSSES = {
    "l2": ("l2", lambda r: cp.sum_squares(r) / 2),
    "huber": (phifit.Huber(K, SCALE), lambda r: cp.sum(cp.huber(r, K * SCALE)) / (2 * SCALE)),
    "l1": ("l1", cp.norm1),
}
EXTRAS = {
    "alone": ({}, lambda b: (0, [])),
    "lasso": ({"penalty": phifit.Lasso(0.05, standardize=False)}, lambda b: (0.05 * cp.norm1(b[1:]), [])),
    "bound": ({"constraints": ["x2 <= 0.1", "x3 + x4 == 1"]}, lambda b: (0, [b[3] <= 0.1, b[4] + b[5] == 1])),
}


def data(n, p):
    rng = np.random.default_rng(n + p)
    X = rng.normal(size=(n, p)) * rng.uniform(0.2, 8, p) + rng.normal(size=p)
    return X, 3 + X @ np.sin(np.arange(p) / 3) + rng.standard_t(3, n)


def posed(X, y, loss, block, **options):
    rows = phifit.fit(X, y, penalty=phifit.Ridge(1.0)).training.problem
    constraints = options.pop("constraints", ())
    problem = type(rows).posed(rows.rows, as_loss(loss), constraints=constraints, **options)
    return replace(problem, blocks=(block,))


@pytest.mark.parametrize("shape", [(80, 12), (25, 240)])
@pytest.mark.parametrize("order", [0, 2])
@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_difference_penalty_has_the_optimum_that_cvxpy_finds(loss, extra, order, shape):
    (n, p), (X, y), strength = shape, data(*shape), 2.5
    root = np.diff(np.eye(p - 1), order, axis=0)
    block = BlockPenalty(range(2, p + 1), root if order else None, strength)
    problem = posed(X, y, LOSSES[loss][0], block, **EXTRAS[extra][0])
    estimate, b = solve(problem), cp.Variable(p + 1)
    added, rules = EXTRAS[extra][1](b)
    goal = LOSSES[loss][1](y - b[0] - X @ b[1:]) / n + strength * cp.sum_squares(root @ b[2:]) / 2 + added
    best = cp.Problem(cp.Minimize(goal), rules).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    assert estimate.objective == pytest.approx(best, rel=1e-7)
    b.value = problem.rows.basis.user_coef(estimate.coef)
    assert goal.value == pytest.approx(best, rel=1e-7)
    assert all(rule.violation() < 1e-9 for rule in rules)


@pytest.mark.parametrize("loss", ["l2", phifit.Huber(1e3, 1.0)])
@pytest.mark.parametrize("shape", [(80, 12), (25, 240)])
def test_the_degrees_of_freedom_are_the_trace_of_the_smoother(shape, loss):
    (n, p), (X, y) = shape, data(*shape)
    root, phi = np.diff(np.eye(p + 1)[1:], 2, axis=0), np.column_stack([np.ones(n), X])
    trace = np.linalg.solve(phi.T @ phi + n * 40 * root.T @ root, phi.T @ phi).trace()
    estimate = solve(posed(X, y, loss, BlockPenalty(range(1, p + 1), root[:, 1:], 40.0)))
    assert estimate.df == pytest.approx(trace, rel=1e-6)


def test_a_block_decides_the_coefficient_of_an_empty_column():
    X, y = data(60, 7)
    X[:, 3] = 0.0
    block = BlockPenalty(range(1, 8), np.diff(np.eye(7), axis=0), 1.0)
    problem = posed(X, y, "l2", block, penalty=phifit.Ridge(1e-3))
    coef = problem.rows.basis.user_coef(solve(problem).coef)
    assert coef[4] == pytest.approx((coef[3] + coef[5]) / 2)
