"""Constraints: their text, and least squares under them."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import nnls

import phifit
from phifit.errors import OptionError
from phifit.objective.constraints import read_constraints
from phifit.objective.regulariser import Regulariser
from phifit.solvers.qp.active_set import feasible_point
from phifit.solvers.qp.quadratic import kkt_residual, solve_quadratic

RNG = np.random.default_rng(0)
DATA = {name: RNG.standard_normal(40) for name in ("y", "x", "a", "b", "a b")} | {
    "g": ["p", "q-1", "r >= 2", "s"] * 10
}


@pytest.fixture(scope="module")
def design():
    return phifit.fit("y ~ poly(x, 2) + a*b + g + `a b` + log(abs(a))", DATA).model.basis.design


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x >= 0", [({"x": -1}, 0, False)]),
        ("x**2 - 2*x<=1e-3", [({"x**2": 1, "x": -2}, 1e-3, False)]),
        ("x ^ 2 = x/4", [({"x**2": 1, "x": -0.25}, 0, True)]),
        ("-1 <= a:b <= +1", [({"a:b": -1}, 1, False), ({"a:b": 1}, 1, False)]),
        ("2*(a - b) + 1 == -Intercept", [({"a": 2, "b": -2, "Intercept": 1}, -1, True)]),
        ("g[T.q-1] >= g[T.r >= 2]", [({"g[T.q-1]": -1, "g[T.r >= 2]": 1}, 0, False)]),
        ("`a b` ≤ log( abs(a) )", [({"a b": 1, "log(abs(a))": -1}, 0, False)]),
        ("poly(x,2) <= a", [({"x": 1, "a": -1}, 0, False), ({"x**2": 1, "a": -1}, 0, False)]),
        ("sum(g) == 1", [({"g[T.q-1]": 1, "g[T.r >= 2]": 1, "g[T.s]": 1}, 1, True)]),
    ],
)
def test_text(design, text, expected):
    read = read_constraints([text], design)
    assert [
        ({design.names[j]: v for j, v in c.multipliers.items()}, c.limit, c.equal) for c in read
    ] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x", "compares no"),
        ("", "lacks a name"),
        ("x > 0", 'Write ">="'),
        ("x**3 >= 0", r'no coefficient "x\*\*3"'),
        ("Intercep >= 0", 'Did you mean "Intercept"'),
        ("a * b >= 0", "not linear"),
        ("1 / a >= 0", "not linear"),
        ("a / 0 >= 0", "by zero"),
        ("a - a >= 1", "limits no"),
        ("a <= 1e999", "not finite"),
        ("(a >= 0", "lacks"),
        ("a >= 0, b >= 0", "cannot be read"),
        ("g >= poly(x, 2)", "pairs a group"),
        ("(" * 500 + "a", "nests"),
        ("print('ran') >= 0", "no coefficient"),
        (3, "not text"),
    ],
)
def test_bad_text(design, text, message):
    with pytest.raises(OptionError, match=message):
        read_constraints([text], design)


@pytest.mark.parametrize(
    "conflict",
    [["a >= 1", "a <= 0"], ["a >= 0", "b >= 0", "a + b <= -1e-12"], ["a + b == 1", "2*a + 2*b == 3"]],
)
def test_conflict_names_the_constraints_in_it_and_no_other(conflict):
    with pytest.raises(OptionError, match="cannot all hold") as error:
        phifit.fit("y ~ a + b + x", DATA, constraints=["x + Intercept <= 5", *conflict])
    assert all(text in str(error.value) for text in conflict) and "Intercept" not in str(error.value)


def test_constraints_that_agree_but_for_rounding_hold():
    fit = phifit.fit("y ~ a + b", DATA, constraints=["a == 0.1", "b == 0.2", "a + b == 0.3"])
    assert fit.coef[1:].tolist() == [0.1, 0.2]


@pytest.mark.parametrize(("n", "p"), [(60, 10), (30_000, 20), (300, 400)])
def test_non_negative_matches_scipy(n, p):
    rng = np.random.default_rng(n)
    X, y = rng.standard_normal((n, p)) + 1, rng.standard_normal(n) + 1
    fit, (expected, norm) = phifit.fit(X, y, constraints="slopes >= 0", intercept=False), nnls(X, y)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-10)
    np.testing.assert_array_equal(fit.coef == 0, expected == 0)
    assert fit.objective == pytest.approx(norm**2, rel=1e-11)


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "huber"])
def test_coefficients_at_a_bound_are_exactly_there(loss):
    x = np.linspace(1990, 2020, 31)
    data = {"x": x, "z": np.sin(x), "y": 0.3 * (x - 2000) + np.sin(x) + np.cos(3 * x)}
    assert phifit.fit("y ~ x + z", data, loss=loss, constraints=["Intercept >= 0", "z <= 0.3"]).coef[0] == 0
    assert phifit.fit("y ~ x + z", data, loss=loss, constraints="z == 0.3").coef[2] == 0.3
    assert phifit.fit("y ~ poly(x, 2)", data, loss=loss, constraints="x == 0").coef[1] == 0


def test_line_through_the_origin_on_timestamps():
    x, y = 1_700_000_000 + np.arange(6), [1, 3, 2, 5, 4, 6]
    slope = Fraction(sum(int(a) * b for a, b in zip(x, y, strict=True)), sum(int(a) ** 2 for a in x))
    assert phifit.fit(x, y, constraints="Intercept == 0").coef == pytest.approx([0, slope], rel=1e-12, abs=0)


def test_collinear_column_that_a_constraint_needs_is_kept():
    x = np.arange(10.0)
    fit = phifit.fit(np.c_[x, -x], 3 - 2 * x + np.cos(x), constraints="slopes >= 0")
    assert not fit.aliased and fit.solution.unique is False
    assert fit.coef[1] - fit.coef[2] == pytest.approx(np.polyfit(x, 3 - 2 * x + np.cos(x), 1)[0])


def test_sum_to_zero_identifies_a_full_set_of_dummies():
    groups = np.arange(12) % 3
    fit = phifit.fit(np.eye(3)[groups], np.array([1.0, 2, 6])[groups], constraints="sum(slopes) == 0")
    assert fit.coef == pytest.approx([3, -2, -1, 3]) and fit.solution.unique


def degenerate_problem(seed):
    """Whole numbers, repeated columns and many constraints through one point: ties wherever they can be."""
    rng = np.random.default_rng(seed)
    p, n = rng.integers(1, 12), rng.integers(2, 20)
    X, y = np.round(rng.standard_normal((n, p)), seed % 3), np.round(3 * rng.standard_normal(n))
    X[:, -1] = X[:, 0] if seed % 5 == 0 else X[:, -1]
    point = np.round(rng.standard_normal(p)) * (seed % 2)
    lower = np.where(rng.random(p) < 0.4, point - rng.integers(0, 2, p), -np.inf)
    upper = np.where(rng.random(p) < 0.2, point + rng.integers(0, 2, p), np.inf)
    rows = np.round(rng.standard_normal((rng.integers(0, 8), p)))
    equal = rng.random(len(rows)) < 0.3
    l1, l2 = (rng.random((2, p)) < 0.7) * rng.choice([0, 0.01, 0.3], (2, 1))
    limits = rows @ point + ~equal * rng.integers(0, 2, len(rows))
    box = Regulariser.box(lower, upper)
    return X.T @ X / n, X.T @ y / n, replace(box, l1=l1, l2=l2, rows=rows, limits=limits, equal=equal)


def test_degenerate_quadratic_programs_reach_their_optimum():
    for seed in range(400):
        hessian, linear, regulariser = degenerate_problem(seed)
        regulariser = replace(regulariser, feasible=feasible_point(regulariser))
        coef = solve_quadratic(hessian, linear, regulariser)
        residual = kkt_residual(regulariser, coef, hessian @ coef - linear, np.sqrt(hessian.diagonal()))
        assert max(np.abs(residual).max(), regulariser.excess(coef)) < 1e-10, seed


def test_check_rejects_a_feasible_point_with_a_multiplier_of_the_wrong_sign():
    free = Regulariser.box(np.full(2, -np.inf), np.full(2, np.inf))
    regulariser = replace(free, rows=np.ones((1, 2)), limits=np.ones(1), equal=np.array([False]))
    point, ones = np.full(2, 0.5), np.ones(2)
    assert kkt_residual(regulariser, point, -ones, ones) == pytest.approx([0, 0])
    assert kkt_residual(regulariser, point, ones, ones) == pytest.approx([1, 1])


@pytest.mark.parametrize("seed", range(6))
def test_multipliers_of_very_different_sizes_prove_the_only_feasible_slopes(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(30, 3)) * [1, 1, 1e-6] + [2000, 0, 1.7e9], 100 + rng.normal(size=30)
    rules = ["Intercept + x0 <= 1", "slopes >= 0", "sum(slopes) <= 0"]
    fit = phifit.fit(X, y, penalty=phifit.Ridge(1e-4, standardize=False), constraints=rules)
    np.testing.assert_allclose(fit.coef, [1, 0, 0, 0], atol=1e-12)


@pytest.mark.parametrize("loss", ["l2", "huber"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "rules",
    [
        ["x0 <= x1", "x0 + x1 == 0"],
        ["x0 + x1 <= 0", "x0 == x1", "x0 <= x2 <= x1"],
        ["x0 + x2 <= 0", "sum(slopes) == 1"],
    ],
)
def test_constraints_that_the_units_make_nearly_parallel(loss, standardize, rules):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        Z = rng.normal(size=(30, 3))
        X, y = Z * rng.permutation([1e-5, 1e5, 1e-3]), Z @ rng.normal(size=3) + rng.standard_t(3, 30)
        fit = phifit.fit(
            X, y, loss=loss, penalty=phifit.Lasso(0.1, standardize=standardize), constraints=rules
        )
        assert fit.solution.gap < 1e-9


@pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")
@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "l1.5"])
def test_slack_inequalities_on_collinear_columns_do_not_hold_the_fit(loss):
    a, b, z, noise = np.random.default_rng(0).normal(size=(4, 100))
    data, formula = {"a": a, "b": b, "c": a + b, "z": z, "y": 2 * a + b - z + noise}, "y ~ a + b + c + z"
    free = phifit.fit(formula, data, loss=loss)
    for slack in "a >= -100", "c <= 100", "a - b >= -100":
        fit = phifit.fit(formula, data, loss=loss, constraints=slack)
        assert fit.aliased == free.aliased
        np.testing.assert_allclose([fit.coef, fit.se], [free.coef, free.se], rtol=1e-6)
    resampled = phifit.fit(formula, data, loss=loss, constraints="a >= -100", se="bootstrap")
    np.testing.assert_allclose(resampled.se, free.se, rtol=0.5)
    said = " ".join(map(str, phifit.fit(formula, data, loss=loss, constraints=["a >= -1e6", "z >= 0"]).notes))
    assert 'held by "z >= 0"' in said and "a >= " not in said
