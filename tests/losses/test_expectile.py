"""Expectiles against CVXPY and their defining equation."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit import Expectile, Lasso

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 4))
Y = 1 + X @ [1, 2, 3, 0] + RNG.standard_t(4, 80)
W = RNG.uniform(0.5, 2, 80)


@pytest.mark.parametrize("tau", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("strength", [0, 0.2])
def test_against_cvxpy(tau, strength):
    b = cp.Variable(5)
    r = Y - b[0] - X @ b[1:]
    mean = W @ (tau * cp.square(cp.pos(r)) + (1 - tau) * cp.square(cp.neg(r))) / W.sum()
    program = cp.Problem(cp.Minimize(mean + strength * cp.norm1(b[1:])), [b[1] <= 0.5])
    least = program.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    penalty = Lasso(strength, standardize=False) if strength else None
    fit = phifit.fit(X, Y, loss=Expectile(tau), weights=W, penalty=penalty, constraints="x0 <= 0.5")
    assert_allclose(fit.coef, b.value, atol=1e-6)
    assert fit.objective == pytest.approx(least * (1 if strength else W.sum()), rel=1e-8)


def test_it_is_least_squares_at_its_own_weights():
    fit = phifit.fit(X, Y, loss="e0.9", weights=W, se="HC0")
    same = phifit.fit(X, Y, weights=W * np.where(fit.predict(X) > Y, 0.1, 0.9), se="HC0")
    assert_allclose([fit.coef, fit.se], [same.coef, same.se], rtol=1e-10)
    assert fit.objective == pytest.approx(same.objective)


def test_a_known_expectile():
    """0.8·(1 − m) = 0.2·m."""
    assert phifit.fit("y ~ 1", {"y": [0, 1]}, loss="e0.8", se=None).coef == pytest.approx([0.8])


@pytest.mark.parametrize("tau", [0, 1, 90, "0.9"])
def test_a_bad_level_is_refused(tau):
    with pytest.raises(phifit.PhifitError, match="between 0 and 1"):
        Expectile(tau)
