"""The two losses that take no penalty from the user, under those of `s()`."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import nnls

import phifit
from phifit.data.threads import single_threaded_blas
from phifit.objective.constraints import as_matrix
from phifit.solvers.choose import solve

FORMULAS = ["y ~ s(x) + z", 'y ~ s(x, shape="increasing") + z', 'y ~ s(x, shape="concave") + s(z)']


def curve(seed, n=300):
    rng = np.random.default_rng(seed)
    x, z, w = rng.random(n), rng.standard_normal(n), rng.uniform(20, 80, n)
    mu = np.tanh(12 * (x - 0.5)) + 2 * z
    return {"x": x, "z": z, "w": w, "mu": mu, "y": mu + rng.standard_normal(n) / np.sqrt(w)}


def posed(formula, data, loss, stiffer):
    """The optimum; and in the working basis the rows, the penalty's root and A·b ≤ 0."""
    problem, start = phifit.fit(formula, data, loss=loss, weights="w").training
    problem = replace(
        problem, blocks=tuple(b._replace(strength=b.strength * stiffer) for b in problem.blocks)
    )
    basis, axes = problem.rows.basis, np.eye(problem.rows.width)
    user = basis.user_directions(axes)
    root = np.vstack([np.sqrt(strength) * root @ user[columns] for columns, root, strength in problem.blocks])
    shape = as_matrix(problem.constraints, basis.width)[0] @ user
    with single_threaded_blas():
        return solve(problem, start), problem.rows.gather(), root, shape


@pytest.mark.parametrize("stiffer", [1e-4, 1.0, 1e5])
@pytest.mark.parametrize("formula", FORMULAS)
def test_minimax_meets_cvxpy(formula, stiffer):
    estimate, rows, root, shape = posed(formula, curve(0, 1000), "linf", stiffer)
    b, factors = cp.Variable(rows.phi.shape[1]), np.sqrt(rows.weights / rows.weights.mean())
    goal = cp.norm_inf(cp.multiply(factors, rows.y - rows.phi @ b)) + cp.sum_squares(root @ b) / 2
    best = cp.Problem(cp.Minimize(goal), [shape @ b <= 0] if shape.size else []).solve(cp.CLARABEL)
    b.value = estimate.coef
    assert goal.value == pytest.approx(estimate.objective, rel=1e-9)
    assert estimate.objective == pytest.approx(best, rel=1e-6)
    assert (shape @ estimate.coef <= 1e-10).all()


@pytest.mark.parametrize("stiffer", [1e-4, 1.0, 1e3])
@pytest.mark.parametrize("formula", FORMULAS)
def test_mm_is_stationary(formula, stiffer):
    data = curve(1)
    data["y"][:30] += 5
    estimate, rows, root, shape = posed(formula, data, "mm", stiffer)
    factors = np.sqrt(rows.weights) / (4.685061 * estimate.scale)
    u = (factors * (rows.y - rows.phi @ estimate.coef)).clip(-1, 1)
    penalty = np.square(root @ estimate.coef).sum() / 2
    assert estimate.objective == pytest.approx(np.mean(1 - (1 - u**2) ** 3) + penalty, rel=1e-9)
    left = np.mean(6 * u * (1 - u**2) ** 2 * factors * rows.phi.T, axis=1) - root @ estimate.coef @ root
    assert (shape @ estimate.coef <= 1e-10).all()
    if (binding := shape[shape @ estimate.coef > -1e-10]).size:
        left = left - nnls(binding.T, left)[0] @ binding
    assert np.abs(left).max() < 1e-7


@pytest.mark.parametrize("far", [8.0, 1e7])
def test_mm_resists_bad_leverage(far):
    data = curve(2)
    data["z"][:60] += far
    fit = phifit.fit(FORMULAS[0], data, loss="mm", weights="w")
    assert np.sqrt(np.mean((fit.predict(data) - data["mu"])[60:] ** 2)) < 0.05
    assert 1.0 < fit.scale < 1.7


@pytest.mark.parametrize("loss", ["mm", "linf"])
def test_the_units_of_y_and_of_the_weights_change_nothing(loss):
    data = curve(3)
    other = data | {"y": data["y"] * 1e6, "w": data["w"] * 1e-5}
    first, second = (phifit.fit(FORMULAS[0], one, loss=loss, weights="w") for one in (data, other))
    assert second.predict(data) / 1e6 == pytest.approx(first.predict(data), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_mm_has_no_scale_where_most_of_y_is_zero(seed):
    data = curve(seed)
    data["y"][75:] = 0.0
    fit = phifit.fit("y ~ s(x)", data, loss="mm")
    assert fit.scale == 0
    assert np.abs(fit.predict(data)).max() < 1e-12


@pytest.mark.parametrize("loss", ["mm", "linf"])
def test_the_users_penalty_is_refused(loss):
    with pytest.raises(phifit.PhifitError, match="penalty"):
        phifit.fit(FORMULAS[0], curve(0), loss=loss, penalty=phifit.Ridge(1.0))


def test_mm_takes_no_peak_for_outliers():
    rng = np.random.default_rng(4)
    x = rng.random(400)
    mu = np.sin(3 * x) + np.exp(-(((x - 0.5) / 0.03) ** 2))
    fit = phifit.fit("y ~ s(x)", {"x": x, "y": mu + 0.01 * rng.standard_normal(400)}, loss="mm")
    assert np.sqrt(np.mean((fit.predict({"x": x}) - mu) ** 2)) < 0.01
