"""The CVXPY solver. Its optima are compared with the others' in tests/penalties."""

import sys

import numpy as np
import pytest

import phifit
from phifit.errors import OptionError, SolverError
from phifit.solvers import cvxpy as convex

X = np.array([0.1, 0.4, 0.7, 1.2, 1.3, 1.7, 2.2, 2.8, 3.0, 4.0, 4.3, 4.4, 4.9])
Y = np.array([0.5, 0.9, 1.1, 1.5, 1.5, 2.0, 2.2, 2.8, 2.7, 3.0, 3.5, 3.7, 3.9])


def test_lecture_l1_lands_on_the_segment_of_optima():
    fit = phifit.fit(X, Y, loss="l1", solver="cvxpy")
    intercept, slope = fit.coef
    assert fit.objective == pytest.approx(7 / 5, rel=1e-9) and fit.solution.unique is False
    assert 2 / 3 < slope < 9 / 13 and intercept == pytest.approx(9 / 10 - 2 * slope / 5)


@pytest.mark.parametrize("loss", ["l2", "q0.3", "linf", "huber", phifit.Huber(scale=0.05e-12)])
def test_cvxpy_itself_reaches_the_optimum_in_extreme_units(loss, monkeypatch):
    monkeypatch.setattr(convex, "_passes", lambda *_: True)
    direct, fit = (
        phifit.fit(X + 1.7e9, Y * 1e-12, loss=loss, solver=one, se=None) for one in ("auto", "cvxpy")
    )
    np.testing.assert_allclose(fit.coef, direct.coef, rtol=1e-6)


@pytest.mark.parametrize("loss", ["l2", "q0.3", "linf", "huber"])
def test_an_inexact_answer_is_finished_or_refused(loss, monkeypatch):
    optimum, direct = convex._optimum, phifit.fit(X, Y, loss=loss)
    monkeypatch.setattr(convex, "_optimum", lambda *program: (optimum(*program)[0] + 1e-8, 1))
    fit = phifit.fit(X, Y, loss=loss, solver="cvxpy")
    assert np.array_equal(fit.coef, direct.coef) and any("stopped just short" in note for note in fit.notes)
    monkeypatch.setattr(convex, "_optimum", lambda *program: (optimum(*program)[0] + 1e-2, 1))
    with pytest.raises(SolverError, match="missed the optimum"):
        phifit.fit(X, Y, loss=loss, solver="cvxpy")


def test_without_cvxpy_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(OptionError, match="pip install cvxpy"):
        phifit.fit(X, Y, solver="cvxpy")


def test_limits_are_refused():
    with pytest.raises(OptionError, match="limit"):
        phifit.fit(np.zeros((1_000_000, 5)), np.zeros(1_000_000), solver="cvxpy")
    with pytest.raises(OptionError, match="limit"):
        phifit.fit(np.eye(20, 50_000), np.zeros(20), penalty=phifit.Lasso(0.1), solver="cvxpy")
    with pytest.raises(OptionError, match="no convex"):
        phifit.fit(X, Y, loss=phifit.Huber(scale="mad"), solver="cvxpy")
