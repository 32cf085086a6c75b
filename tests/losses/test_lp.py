"""Σ w·|r|^p against CVXPY, exact arithmetic and the losses at its ends."""

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit import Lasso, Lp, Ridge

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 4))
Y = 1 + X @ [1, 2, 3, 0] + RNG.standard_t(4, 80)
W = RNG.uniform(0.5, 2, 80)


@pytest.mark.parametrize("p", [1.01, 1.25, 1.5, 3, 6])
@pytest.mark.parametrize("extra", ["plain", "lasso", "ridge", "constraints"])
def test_against_cvxpy(p, extra):
    b = cp.Variable(5)
    mean = W @ cp.power(cp.abs(Y - b[0] - X @ b[1:]), p, approx=False) / (p * W.sum())
    options, penalty, rules = {
        "plain": ({}, 0, []),
        "lasso": ({"penalty": Lasso(0.3, standardize=False)}, 0.3 * cp.norm1(b[1:]), []),
        "ridge": ({"penalty": Ridge(0.3, standardize=False)}, 0.15 * cp.sum_squares(b[1:]), []),
        "constraints": ({"constraints": ["x0 <= 0.5", "x1 + x2 == 4"]}, 0, [b[1] <= 0.5, b[2] + b[3] == 4]),
    }[extra]
    goal = mean + penalty
    least = cp.Problem(cp.Minimize(goal), rules).solve("CLARABEL")
    fit = phifit.fit(X, Y, loss=Lp(p), weights=W, **options)
    assert_allclose(fit.coef, b.value, atol=2e-3)
    b.value = fit.coef
    assert goal.value == pytest.approx(least, rel=1e-6)
    assert fit.objective == pytest.approx(goal.value * (1 if "penalty" in options else p * W.sum()))


@pytest.mark.parametrize("p", [1.3, 1.5, 4, 100])
def test_a_location_has_twelve_digits(p):
    def slope(m):
        return sum(mpmath.sign(y - m) * abs(y - m) ** (p - 1) for y in map(mpmath.mpf, Y))

    with mpmath.workdps(40):
        low, high = mpmath.mpf(Y.min()), mpmath.mpf(Y.max())
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if slope(middle) > 0 else (low, middle)
    assert phifit.fit("y ~ 1", {"y": Y}, loss=Lp(p)).coef[0] == pytest.approx(float(low), rel=1e-12)


@pytest.mark.parametrize(("p", "word"), [(1, "l1"), (2, "l2")])
@pytest.mark.parametrize("penalty", [None, Lasso(0.1), Ridge(0.1)], ids=str)
def test_the_ends_are_l1_and_least_squares(p, word, penalty):
    power, same = (phifit.fit(X, Y, loss=loss, weights=W, penalty=penalty) for loss in (Lp(p), word))
    assert_allclose(power.coef, same.coef, atol=1e-10)
    assert power.objective == pytest.approx(same.objective)


@pytest.mark.parametrize("options", [{"se": "HC0"}, {"se": "HC3"}, {"cluster": np.arange(80) // 2}], ids=len)
def test_errors_at_two_are_those_of_least_squares(options):
    power, same = (phifit.fit(X, Y, loss=loss, weights=W, **options) for loss in (Lp(2), "l2"))
    assert_allclose(power.se, same.se, rtol=1e-9)


@pytest.mark.parametrize("p", [1.2, 1.5, 3])
def test_errors_match_the_spread_of_the_estimates(p):
    rng, x = np.random.default_rng(1), np.linspace(0, 1, 400)
    fits = [phifit.fit(x, (0.3 + x) * rng.normal(size=400), loss=Lp(p)) for _ in range(120)]
    assert np.mean([fit.se[1] for fit in fits]) == pytest.approx(np.std([f.coef[1] for f in fits]), rel=0.2)


@pytest.mark.parametrize("p", [0.5, 101, np.nan, "2", True])
def test_a_bad_power_is_refused(p):
    with pytest.raises(phifit.PhifitError, match="The power p"):
        Lp(p)


def test_words():
    assert [phifit.fit(X, Y, loss=word).loss for word in ("l1.5", "L3")] == [Lp(1.5), Lp(3)]


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ 0 + g"])
@pytest.mark.parametrize(("p", "ratio"), [(30, 0.1), (10, 1e-4), (100, 0.3), (12, 0.2), (3, 1e-7)])
def test_quiet_groups_are_fitted_as_they_are_alone(formula, p, ratio):
    parts = [Y[:30], ratio * W[:30] ** 3, ratio**2 * W[30:60] ** 3, np.array([0.3])]
    data = {"g": np.repeat(list("abcd"), [30, 30, 30, 1]), "y": np.concatenate(parts)}
    alone = [phifit.fit("y ~ 1", {"y": part}, loss=Lp(p), se=None).coef[0] for part in parts]
    assert_allclose(
        phifit.fit(formula, data, loss=Lp(p), se=None).predict({"g": list("abcd")}), alone, atol=1e-8
    )


def test_errors_are_withheld_where_they_would_not_hold():
    assert phifit.fit(X, Y, loss="l30").se is None
    assert phifit.fit(X, (W > 1.6) * 1.0, loss="l1.01").se is None


@pytest.mark.parametrize("loss", ["l1.2", "l3", "e0.9"])
def test_the_only_row_of_a_category_has_the_error_of_a_reading(loss):
    data = {"x": X[:, 0], "g": ["a"] * 79 + ["b"], "y": X[:, 0] + 10 * X[:, 1]}
    assert phifit.fit("y ~ g + x", data, loss=loss).se[1] == pytest.approx(10, rel=0.6)
