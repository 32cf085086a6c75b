"""Gradient descent, both the textbook's and the one that looks after itself."""

import numpy as np
import pytest

import phifit
from phifit import GradientDescent, Huber, Ridge
from phifit.errors import OptionError, SolverError

X = np.array([0.1, 0.4, 0.7, 1.2, 1.3, 1.7, 2.2, 2.8, 3.0, 4.0, 4.3, 4.4, 4.9])
Y = np.array([0.5, 0.9, 1.1, 1.5, 1.5, 2.0, 2.2, 2.8, 2.7, 3.0, 3.5, 3.7, 3.9])
LINE = np.array([68549 / 104965, 28185 / 41986])


@pytest.mark.parametrize("solver", ["gd", "cvxpy"])
def test_three_solvers_agree_on_the_lecture_in_any_units(solver):
    np.testing.assert_allclose(phifit.fit(X, Y, solver=solver).coef, LINE, rtol=1e-10)
    direct, other = (phifit.fit(X + 1.7e9, Y * 1e9, solver=one) for one in ("auto", solver))
    np.testing.assert_allclose(other.coef, direct.coef, rtol=1e-10)
    np.testing.assert_allclose(other.se, direct.se, rtol=1e-10)
    assert other.objective == pytest.approx(direct.objective, rel=1e-10)


def test_textbook_descent_gives_the_lectures_value_and_says_it_stopped_short():
    fit = phifit.fit(X, Y, solver=GradientDescent(step=0.001, iterations=1000))
    np.testing.assert_allclose(fit.coef, [0.6527841868, 0.6713801429], atol=1e-10)
    assert not fit.solution.converged and any("stopped short" in note for note in fit.notes)
    assert fit.objective == pytest.approx(np.square(Y - fit.predict(X)).sum(), rel=1e-12)


def test_textbook_history_is_the_iteration_on_the_users_own_columns():
    weights, theta = np.linspace(0.5, 2, 13), np.array([1.0, -1.0, 0.5])
    solver = GradientDescent(1e-4, 50, theta)
    fit = phifit.fit("y ~ poly(x, 2)", {"x": X, "y": Y}, weights=weights, solver=solver)
    phi, history = np.vander(X, 3, increasing=True), [theta]
    for _ in range(50):
        history.append(history[-1] - 1e-4 * 2 * phi.T @ (weights * (phi @ history[-1] - Y)))
    np.testing.assert_allclose(fit.solution.history, history, atol=1e-12)
    np.testing.assert_allclose(fit.coef, history[-1], atol=1e-12)


def test_diverging_step_names_the_largest_stable_one():
    with pytest.raises(SolverError, match=r"0\.00865"):
        phifit.fit(X, Y, solver=GradientDescent(step=0.0087))
    assert phifit.fit(X, Y, solver=GradientDescent(step=0.0086, iterations=5000)).solution.converged


@pytest.mark.parametrize("penalty", [None, Ridge(0.3)])
@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_textbook_descent_converges_to_the_direct_answer(loss, penalty):
    fit = phifit.fit(X, Y, loss=loss, penalty=penalty, solver=GradientDescent(iterations=1500))
    np.testing.assert_allclose(fit.coef, phifit.fit(X, Y, loss=loss, penalty=penalty).coef, rtol=1e-8)


@pytest.mark.parametrize("penalty", [None, Ridge(1e-10)])
@pytest.mark.parametrize("loss", ["l2", "huber", Huber(scale="mad"), Huber(scale=5e5)])
def test_gd_reaches_the_direct_answer_on_awkward_columns(loss, penalty):
    rng = np.random.default_rng(4)
    data = {
        "year": rng.uniform(2000, 2020, 300),
        "z": 1e-9 * rng.standard_normal(300),
        "w": rng.uniform(1, 9, 300),
    }
    data["y"] = 1e9 + 1e6 * (np.sin(data["year"] / 3) + 1e9 * data["z"] + rng.standard_t(2, 300))
    options = {"loss": loss, "penalty": penalty, "weights": "w"}
    direct, fit = (phifit.fit("y ~ poly(year, 6) + z", data, solver=one, **options) for one in ("auto", "gd"))
    np.testing.assert_allclose(fit.predict(data), direct.predict(data), atol=1e-2)
    assert fit.objective == pytest.approx(direct.objective, rel=1e-8)
    np.testing.assert_array_equal(fit.solution.history[-1], fit.coef)


@pytest.mark.parametrize("solver", ["gd", "cvxpy"])
@pytest.mark.parametrize("loss", ["l2", "huber"])
@pytest.mark.parametrize(
    "y",
    [0 * X + 3, 2 * X + 1, np.r_[2 * X[:-1] + 1, 100], np.r_[1e12, Y[1:]]],
    ids=["flat", "exact", "most", "sentinel"],
)
def test_degenerate_responses(y, loss, solver):
    direct, fit = (phifit.fit(X, y, loss=loss, solver=one, se=None) for one in ("auto", solver))
    np.testing.assert_allclose(fit.coef, direct.coef, rtol=1e-8, atol=1e-12)
    assert fit.scale == pytest.approx(direct.scale, rel=1e-7, abs=1e-14)


@pytest.mark.parametrize("solver", ["gd", "cvxpy", GradientDescent(iterations=2000)])
def test_redundant_column_is_named(solver):
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit(np.c_[X, 2 * X], Y, solver=solver)
    np.testing.assert_allclose(fit.coef, [*LINE, np.nan], rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"step": 0}, {"iterations": 2.5}, {"iterations": 10**12}, {"start": "zero"}, {"start": [1, 2, 3]}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError):
        phifit.fit(X, Y, solver=GradientDescent(**options))
