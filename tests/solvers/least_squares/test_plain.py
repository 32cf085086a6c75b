"""Least squares against certified values, R, and exact arithmetic."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import classic_cases, in_order, nist_cases, shared

import phifit
from phifit.rows.block import Block

A = {"x": np.arange(6.0), "y": np.array([1.0, 3, 2, 5, 4, 6])}


def digits(values, certified):
    certified = np.array(certified, float)
    error = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(error.max() + 1e-16)


def exact_coef(X, y, weights=None):
    """The solution of the normal equations, summed exactly and solved at 120 digits."""
    columns = [[Fraction(1)] * len(y), *([Fraction(v) for v in column] for column in (*X.T, y))]
    weights = [Fraction(w) for w in (np.ones(len(y)) if weights is None else weights)]
    with mpmath.workdps(120):
        sums = [[sum(map(lambda w, u, v: w * u * v, weights, a, b)) for b in columns] for a in columns[:-1]]
        gram = mpmath.matrix([[mpmath.mpf(s.numerator) / s.denominator for s in row] for row in sums])
        return np.array(mpmath.lu_solve(gram[:, : len(sums)], gram[:, len(sums)]).tolist(), float).ravel()


@pytest.mark.parametrize("case", nist_cases())
def test_nist_certified_digits(case):
    fit = phifit.fit(case["formula"], case["path"])
    assert digits(fit.coef, case["coef"]) >= 13
    assert digits(fit.se, case["coef_sd"]) >= 12


@pytest.mark.parametrize("case", classic_cases(lambda c: c["loss"] == "squared" and not c["penalty"]))
def test_r_values(case):
    fit = phifit.fit(case["formula"], case["path"], weights=case["weights"])
    assert_allclose(fit.coef, in_order(fit, case["coef"]), rtol=1e-10)
    assert_allclose(fit.se, in_order(fit, case["se"]), rtol=1e-10)
    assert_allclose([fit.objective, fit.scale], [case["objective"], case["scale"]], rtol=1e-10)
    assert (fit.n, fit.df_resid) == (case["n"], case["df_resid"])


@pytest.mark.parametrize(
    ("times", "coef", "rss"),
    [
        (0, (68549 / 104965, 28185 / 41986), 1251651 / 4198600),
        (1, (709693 / 567560, 23705 / 56756), 83844689 / 5675600),
        (10, (2246539 / 719240, -123535 / 287696), 1834478591 / 28769600),
    ],
)
def test_lecture(times, coef, rss):
    x, y = np.loadtxt(phifit.example("lecture"), delimiter=",", skiprows=1).T
    fit = phifit.fit(x[:, None], y[:, None], counts=[1] * 13 + [times] * 2)
    assert_allclose([*fit.coef, fit.objective], [*coef, rss], rtol=1e-14)


def test_units_do_not_decide_rank():
    X = np.c_[np.arange(1, 7) * 1e6, [0, 1, 0, 1, 1, 0]]
    assert_allclose(phifit.fit(X, [3, 10, 7, 14, 16, 13]).coef, [1, 2e-6, 5], rtol=1e-15)


def test_timestamps():
    fit = phifit.fit(A["x"] + 1.7e9, A["y"])
    assert_allclose([fit.coef[1], fit.se[1]], [31 / 35, np.sqrt(66 / 1225)], rtol=1e-15)


@pytest.mark.parametrize("formula", ["y ~ poly(x, 3)", "y ~ x + x**2 + I(x**3)"])
def test_powers_of_years(formula):
    x = np.arange(2000, 2021)
    fit = phifit.fit(formula, {"x": x, "y": (x - 2010) ** 3})
    assert_allclose(fit.coef, [-8120601000, 12120300, -6030, 1], rtol=1e-15)
    assert_allclose(fit.predict({"x": [2020]}), 1000, rtol=1e-14)


def test_redundant_dummy_is_named():
    m = np.array([1, 1, 1, 0, 0, 0])
    with pytest.warns(phifit.PhifitWarning, match='"f"'):
        fit = phifit.fit("y ~ m + f", {"m": m, "f": 1 - m, "y": [10, 11, 12, 12, 11, 10]})
    assert fit.aliased == ("f",)
    assert_allclose([*fit.coef, fit.se[1]], [11, 0, np.nan, np.sqrt(2 / 3)], atol=1e-15)


def test_zero_weights_leave_the_degrees_of_freedom():
    fit = phifit.fit("y ~ x", A, weights=[1, 1, 1, 1, 0, 0])
    assert_allclose([*fit.coef, fit.df_resid, fit.se[1]], [1.1, 1.1, 2, np.sqrt(0.27)], rtol=1e-14)


def test_counts_are_repeated_rows():
    fit = phifit.fit("y ~ x", A, counts=[1, 2, 3, 1, 2, 3])
    assert_allclose([*fit.coef, fit.df_resid], [225 / 202, 91 / 101, 10], rtol=1e-14)
    assert_allclose(fit.se[1], 0.147621, rtol=4e-6)


def test_weights_are_inverse_variances():
    income, food = np.loadtxt(shared("reference/classic/engel.csv"), delimiter=",", skiprows=1).T
    assert_allclose(phifit.fit(income, food, weights=1 / income).coef, [94.0948109, 0.539511291], rtol=1e-8)


def test_surplus_columns_are_redundant():
    X = np.random.default_rng(0).normal(size=(3, 5))
    with pytest.warns(phifit.PhifitWarning, match="only 3 rows"):
        fit = phifit.fit(X, [1.0, 2, 4])
    assert fit.aliased == ("x2", "x3", "x4")
    assert_allclose(fit.predict(X), [1, 2, 4])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n", [50, 200_000])
def test_a_sum_of_columns_is_redundant_at_its_own_precision(n, dtype):
    rng = np.random.default_rng(n)
    X = (rng.normal(size=(n, 3)) + 100).astype(dtype)
    X[:, 2] = X[:, 0] + X[:, 1]
    with pytest.warns(phifit.PhifitWarning):
        assert phifit.fit(X, rng.normal(size=n)).aliased == ("x2",)
    X[:, 2] += rng.normal(size=n) * 1e5 * np.finfo(dtype).eps
    assert phifit.fit(X, rng.normal(size=n)).aliased == ()


@pytest.mark.parametrize(
    ("closeness", "noise", "method"),
    [(1, 1, "Cholesky"), (1, 1e-7, "Cholesky with refinement"), (1e-3, 1, "Cholesky with refinement"),
     (1e-7, 1, "double-double Cholesky")],
)  # fmt: skip
def test_each_large_path_is_accurate(closeness, noise, method):
    """Rows repeated 4,000 times have the optimum of the rows themselves, which exact arithmetic can find."""
    rng = np.random.default_rng(3)
    X = rng.normal(size=(300, 4)) + 1e3
    X[:, 3] = X[:, 2] + closeness * rng.normal(size=300)
    y, weights = X @ [1, 2, 3, 4] + 5e3 + noise * rng.normal(size=300), rng.uniform(0.5, 2, 300)
    fit = phifit.fit(np.tile(X, (4000, 1)), np.tile(y, 4000), weights=np.tile(weights, 4000))
    assert fit.solution.method == method
    assert_allclose(fit.coef, exact := exact_coef(X, y, weights), rtol=2e-11)
    assert np.linalg.norm((fit.coef - exact)[1:]) <= 2 * fit.solution.gap * np.linalg.norm(exact[1:])
    assert_allclose(
        fit.objective, 4000 * phifit.fit(X, y, weights=weights).objective, rtol=1e-7 if noise < 1 else 1e-10
    )


def test_leading_rows_without_weight_cost_no_digits():
    rng = np.random.default_rng(4)
    x, weights = (
        np.r_[np.zeros(299_000), 1.7e9 + rng.normal(size=1000)],
        np.r_[np.zeros(299_000), np.ones(1000)],
    )
    y = x - 1.7e9 + rng.normal(size=x.size)
    assert_allclose(
        phifit.fit(x, y, weights=weights).coef, exact_coef(x[-1000:, None], y[-1000:]), rtol=1e-13
    )


@pytest.mark.parametrize("n", [7, 70_001])
def test_layouts_types_and_threads_agree(n):
    rng = np.random.default_rng(5)
    X, y = rng.integers(-50, 50, (n, 5)).astype(float), rng.normal(size=n)
    expected = phifit.fit(X, y, threads=1).coef
    assert_array_equal(phifit.fit(X, y, threads=3).coef, expected)
    frozen = X.copy()
    frozen.flags.writeable = False
    forms = [
        np.asfortranarray(X),
        X.astype(np.int8),
        X.astype(np.float32),
        X.astype(">f8"),
        frozen,
        X.tolist(),
    ]
    forms += [
        np.repeat(X, 2, axis=1)[:, ::2],
        np.c_[X, X][:, :5],
        X[::-1].copy()[::-1],
        scipy.sparse.csc_array(X),
    ]
    for form in forms:
        fit = phifit.fit(form, y)
        assert_allclose(fit.coef, expected, rtol=1e-10, atol=1e-15)
        assert_allclose(fit.predict(form), expected[0] + X @ expected[1:], atol=1e-12)


@pytest.mark.parametrize("n", [40, 40_000])
def test_several_responses(n):
    rng = np.random.default_rng(6)
    X, Y = rng.normal(size=(n, 3)), rng.normal(size=(n, 2)) * [1, 1e6] + [0, 1e9]
    both, alone = phifit.fit(X, Y), [phifit.fit(X, y) for y in Y.T]
    assert_allclose(both.coef, [fit.coef for fit in alone], rtol=1e-10)
    assert_allclose(both.se, [fit.se for fit in alone], rtol=1e-10)
    assert_allclose(both.predict(X), np.transpose([fit.predict(X) for fit in alone]), rtol=1e-10, atol=1e-13)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6), st.integers(-150, 150), st.integers(-100, 100), st.integers(0, 12))
def test_matches_exact_arithmetic_in_any_units(seed, x_power, y_power, offset_power):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(12, 3)) + 10.0**offset_power) * 10.0**x_power
    y, weights = rng.normal(size=12) * 10.0**y_power, rng.lognormal(0, 1, 12)
    with mpmath.workdps(120):
        unit = 2.0 ** round(x_power * np.log2(10))
        expected = exact_coef(X / unit, y, weights) / [1, unit, unit, unit]
    assert_allclose(phifit.fit(X, y, weights=weights).coef, expected, rtol=1e-14)


@pytest.mark.parametrize(("offset", "aliased"), [(0, ("x2", "x5", "x8")), (1e-9, ("x2", "x8"))])
def test_large_fits_decide_rank_as_small_ones_do(offset, aliased):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(200, 10))
    X[:, :3], X[:, 8] = np.eye(3)[rng.integers(0, 3, 200)], 4.2
    X[:, 5] = 0.3 * X[:, 3] - 7 * X[:, 4] + 100 + offset * rng.normal(size=200)
    y, weights = X[:, 3] + rng.normal(size=200), rng.uniform(0.5, 2, 200)
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit(np.tile(X, (2000, 1)), np.tile(y, 2000), weights=np.tile(weights, 2000))
    assert fit.aliased == aliased
    assert (fit.solution.method == "Cholesky") == (offset == 0)
    kept = ~np.isnan(fit.coef)
    assert_allclose(fit.coef[kept], exact_coef(X[:, kept[1:]], y, weights), rtol=1e-10)
    assert_allclose(fit.model.basis.evaluate(lambda block: block.product(fit.model.null), X), 0, atol=1e-13)


def test_refinement_keeps_the_intercept_of_an_exact_line_in_timestamps():
    x = 1.7e9 + np.arange(4e6)
    assert_allclose(phifit.fit(x, 3 + 2 * x).coef, [3, 2], rtol=1e-8)


def test_refinement_distrusts_a_factor_that_is_wrong(monkeypatch):
    rng = np.random.default_rng(8)
    X = rng.normal(size=(1_000_000, 4))
    y = X.sum(axis=1) + 1e-4 * rng.normal(size=len(X))
    expected, right = phifit.fit(X, y), Block.weighted_gram
    monkeypatch.setattr(Block, "weighted_gram", lambda block: right(block) + 1e-3 * np.eye(6))
    fit = phifit.fit(X, y)
    assert (expected.solution.iterations, fit.solution.method) == (1, "double-double Cholesky")
    assert_allclose(fit.coef, expected.coef, atol=1e-15)


@pytest.mark.parametrize(("dtype", "offset", "spread"), [(np.float32, 20240115, 8), (np.float16, 100, 1)])
def test_narrow_types_keep_columns_that_vary_by_a_few_steps(dtype, offset, spread):
    rng = np.random.default_rng(9)
    X, y = (offset + spread * rng.normal(size=(200, 2))).astype(dtype), rng.normal(size=200)
    assert_allclose(phifit.fit(X, y).coef, exact_coef(X.astype(float), y), rtol=1e-13)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize("size", [255, 2500])
def test_repeated_rows_whose_roundings_all_lean_one_way_hide_no_redundancy(size):
    rng = np.random.default_rng(size)
    for a, b, weight in rng.uniform(0.01, 1, (100, 3)):
        y, weights, first = rng.normal(size=size), np.full(size, weight), np.arange(size) < size // 3
        assert phifit.fit(np.tile([a, b], (size, 1)), y, weights=weights, intercept=False).aliased == ("x1",)
        assert phifit.fit(a * first, np.where(first, a, b), weights=weights).objective == 0


@pytest.mark.parametrize("dummies", [False, True])
def test_the_condition_of_many_columns_is_within_twice_the_true_one(dummies):
    rng = np.random.default_rng(0)
    X = np.eye(100)[np.arange(5000) % 100, 1:] if dummies else rng.normal(size=(5000, 99)).cumsum(axis=1)
    factor = phifit.fit(X, rng.normal(size=5000)).data().estimate.factor
    norms = np.sqrt(factor.gram.diagonal()[:-1])
    true = np.linalg.cond(factor.gram[:-1, :-1] / norms / norms[:, None], 1)
    assert 0.999 * true <= factor.condition() <= 2 * true
