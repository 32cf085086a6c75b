"""Every loss × penalty × constraint, against the plainest CVXPY program that states it."""

from zlib import crc32

import numpy as np
import pytest
from scipy.stats import norm

import phifit

cp = pytest.importorskip("cvxpy")

PENALTIES = {
    "none": None,
    "ridge": phifit.Ridge(0.2),
    "lasso": phifit.Lasso(0.1),
    "net": phifit.ElasticNet(0.1),
}
CONSTRAINTS = {
    "none": ([], lambda b: []),
    "bounds": (["slopes >= 0", "x0 <= 0.5"], lambda b: [b[1:] >= 0, b[1] <= 0.5]),
    "simplex": (["slopes >= 0", "sum(slopes) == 1"], lambda b: [b[1:] >= 0, cp.sum(b[1:]) == 1]),
    "mixed": (
        ["x0 <= x1 <= x2", "Intercept + 2*x3 == 1", "x4 - x0 >= 0.25"],
        lambda b: [b[1] <= b[2], b[2] <= b[3], b[0] + 2 * b[4] == 1, b[5] - b[1] >= 0.25],
    ),
}
K, N, P = 1.345, 61, 5


def mean_loss(loss, r, weights):
    if loss == "l2":
        return weights @ cp.square(r) / (2 * weights.sum())
    if loss == "linf":
        return cp.max(cp.multiply(np.sqrt(weights), cp.abs(r)))
    if loss == "huber":
        gamma = 2 * norm.cdf(K) - 1 - 2 * K * norm.pdf(K) + 2 * K**2 * norm.sf(K)
        s, v = cp.Variable(), cp.Variable(N)
        total = cp.quad_over_lin(cp.multiply(np.sqrt(weights), r) - v, s) / 2 + K * cp.norm1(v)
        return (total + s * (N - P - 1) * gamma / 2) / np.sqrt(N * weights.sum())
    return weights @ (cp.abs(r) if loss == "l1" else cp.maximum(0.8 * r, -0.2 * r)) / weights.sum()


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize(
    ("loss", "name"),
    [(loss, name) for loss in ("l2", "l1", "q0.8", "huber") for name in PENALTIES] + [("linf", "none")],
)
def test_optimum(loss, name, constraint):
    rng = np.random.default_rng(crc32(f"{loss} {name} {constraint}".encode()))
    X = rng.standard_normal((N, P)) @ (np.eye(P) + 0.4 * rng.standard_normal((P, P))) + rng.uniform(-2, 2, P)
    y, weights = 1 + X @ [1, -0.5, 0.3, 0, 0] + rng.standard_t(3, N), rng.uniform(0.3, 3, N)
    penalty, (texts, stated) = PENALTIES[name], CONSTRAINTS[constraint]

    b = cp.Variable(P + 1)
    goal = mean_loss(loss, y - b[0] - X @ b[1:], weights)
    if penalty is not None:
        slopes = cp.multiply(np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal()), b[1:])
        ratio = penalty.l1_ratio
        goal += penalty.strength * (ratio * cp.norm1(slopes) + (1 - ratio) / 2 * cp.sum_squares(slopes))
    best = cp.Problem(cp.Minimize(goal), stated(b)).solve(
        solver=cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9
    )

    for solver in "auto", "cvxpy":
        fit = phifit.fit(
            X, y, loss=loss, penalty=penalty, constraints=texts, weights=weights, solver=solver, se=None
        )
        assert fit.solution.converged and fit.solution.gap < 1e-8
        if penalty is not None:
            assert fit.objective == pytest.approx(best, rel=1e-7)
        assert fit.solution.unique is not False or loss != "l2"
        if fit.solution.unique is not False:
            np.testing.assert_allclose(fit.coef, b.value, atol=5e-4)
        assert not np.any((np.abs(fit.coef) < 1e-9) & (fit.coef != 0)) or constraint == "mixed"
