"""Penalised least squares against reference values, exact arithmetic and scikit-learn."""

import warnings
from dataclasses import replace

import mpmath
import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model
from support import classic_cases, in_order

import phifit
from phifit import ElasticNet, Lasso, Ridge
from phifit.errors import OptionError, SolverError
from phifit.solvers.least_squares import squares, wide
from phifit.tuning.path import penalty_path


def linear(n, p, seed=0, used=4):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 3, p) + rng.uniform(-2, 2, p)
    return X, 2 + X[:, :used] @ rng.uniform(1, 2, used) + rng.standard_normal(n)


def reference(X, y, strength, ratio, weights=None):
    """scikit-learn on standardised columns, in the units of X."""
    weights = np.ones(len(y)) if weights is None else weights
    sd = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    if ratio == 0:
        model = linear_model.Ridge(strength * weights.sum(), solver="svd")
    else:
        model = linear_model.ElasticNet(strength, l1_ratio=ratio, tol=1e-14, max_iter=10**6)
    model.fit(X / sd, y, sample_weight=weights)
    return np.r_[model.intercept_, model.coef_ / sd]


@pytest.mark.parametrize("case", classic_cases(lambda case: case["penalty"]))
def test_classic_values(case):
    given = case["penalty"]
    penalty = ElasticNet(given["alpha"], given["l1_ratio"], standardize=given["standardize"])
    fit = phifit.fit(case["formula"], case["path"], penalty=penalty)
    np.testing.assert_allclose(fit.coef, in_order(fit, case["coef"]), rtol=1e-8)
    assert fit.objective == pytest.approx(case["objective"], rel=1e-11)


@pytest.mark.parametrize("ratio", [0, 0.3, 1])
@pytest.mark.parametrize(("n", "p"), [(50, 8), (20, 40), (40, 400), (40_000, 12)])
def test_matches_scikit_learn_with_weights(n, p, ratio):
    X, y = linear(n, p)
    weights = np.random.default_rng(1).uniform(0.2, 3, n)
    fit = phifit.fit(X, y, penalty=ElasticNet(0.2, ratio), weights=weights)
    expected = reference(X, y, 0.2, ratio, weights)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-9)
    np.testing.assert_array_equal(fit.coef == 0, expected == 0)
    assert fit.solution.unique and not fit.aliased


@pytest.mark.parametrize("penalty", [Lasso(0.05), Ridge(0.05), ElasticNet(0.05)])
@pytest.mark.parametrize("p", [30, 600])
def test_sparse_input_gives_the_dense_fit(penalty, p):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((80, p)) * (rng.random((80, p)) < 0.2)
    y, counts = X[:, 0] + rng.standard_normal(80), rng.integers(1, 4, 80)
    for intercept in True, False:
        fit = phifit.fit(scipy.sparse.csr_array(X), y, penalty=penalty, counts=counts, intercept=intercept)
        repeated = phifit.fit(X.repeat(counts, 0), y.repeat(counts), penalty=penalty, intercept=intercept)
        np.testing.assert_allclose(fit.coef, repeated.coef, atol=1e-9)


def test_large_sparse_ridge_by_conjugate_gradients_matches_the_dual(monkeypatch):
    rng = np.random.default_rng(2)
    X = scipy.sparse.csr_array(rng.standard_normal((300, 900)) * (rng.random((300, 900)) < 0.05))
    y, penalty = rng.standard_normal(300), Ridge(0.5, factors={"x3": 0})
    dual = phifit.fit(X, y, penalty=penalty)
    monkeypatch.setattr(wide, "SPARSE_SIDE", 100)
    fit = phifit.fit(X, y, penalty=penalty)
    assert (dual.solution.method, fit.solution.method) == ("dual ridge", "conjugate gradients")
    np.testing.assert_allclose(fit.coef, dual.coef, atol=1e-10)
    assert fit.training.estimate.df == pytest.approx(dual.training.estimate.df, rel=0.1)


def test_without_an_intercept_columns_are_still_divided_by_their_deviation():
    X, y = linear(60, 5)
    expected = linear_model.Lasso(0.3, fit_intercept=False, tol=1e-14).fit(X / X.std(0), y).coef_ / X.std(0)
    np.testing.assert_allclose(
        phifit.fit(X, y, penalty=Lasso(0.3), intercept=False).coef, expected, atol=1e-9
    )


@pytest.mark.parametrize("penalty", [Lasso(0.1), Ridge(0.1)])
def test_units_of_columns_do_not_matter(penalty):
    X, y = linear(50, 4)
    X = np.round(X * 1024) / 1024
    units = np.array([2.0**-70, 1.0, 2.0**60, 1.0])
    moved = phifit.fit(X * units + [0, 1.7e9, 0, 0], y, penalty=penalty)
    np.testing.assert_allclose(moved.coef[1:] * units, phifit.fit(X, y, penalty=penalty).coef[1:], rtol=1e-12)


def test_large_well_conditioned_fit_takes_one_sweep():
    X, y = linear(50_000, 6)
    for options in {"penalty": Lasso(0.01)}, {"constraints": "slopes >= 0"}:
        assert phifit.fit(X, y, se=None, **options).solution.sweeps == 1
    # The first lists y's values, by which folds are dealt.
    assert phifit.fit(X, y, se=None, penalty=Lasso()).solution.sweeps == 2


@pytest.mark.parametrize(("strength", "error"), [(1e-3, 1e-12), (1e-7, 1e-10), (1e-12, 1e-7)])
def test_ridge_on_a_nearly_dependent_basis_matches_exact_arithmetic(strength, error):
    x = np.linspace(0, 1, 60)
    X, y = np.exp(-0.5 * ((x[:, None] - np.linspace(0, 1, 14)) / 0.4) ** 2), np.sin(9 * x) + x**0.5
    with mpmath.workdps(80):
        A, penalty = mpmath.matrix(np.c_[np.ones(60), X]), mpmath.diag([0] + [mpmath.mpf(strength) * 60] * 14)
        exact = mpmath.lu_solve(A.T * A + penalty, A.T * mpmath.matrix(y))
        coef, fitted = np.array(list(exact), float), np.array(list(A * exact), float)
    fit = phifit.fit(X, y, penalty=Ridge(strength, standardize=False))
    np.testing.assert_allclose(fit.predict(X), fitted, atol=1e-8)
    np.testing.assert_allclose(fit.coef, coef, atol=error * np.abs(coef).max())


def test_objective_of_a_very_close_fit_keeps_its_digits():
    X, _ = linear(5000, 3, used=1)
    y = X @ [1.0, 2.0, 3.0] + 1e-7 * np.random.default_rng(0).standard_normal(5000)
    fit = phifit.fit(X, y, constraints="slopes >= 0")
    assert fit.objective == pytest.approx(np.square(y - fit.predict(X)).sum(), rel=1e-7, abs=0)


def test_collinear_columns_are_kept_and_share_a_ridge():
    X, y = linear(40, 2, used=2)
    fit = phifit.fit(X[:, [0, 1, 1]], y, penalty=Ridge(0.1))
    assert not fit.aliased and fit.coef[2] == pytest.approx(fit.coef[3], rel=1e-12)


def test_lasso_on_repeated_columns_is_unique_only_where_they_are_zero():
    X, y = linear(40, 3, used=1)
    shared, unused = (phifit.fit(X[:, [0, 1, 2, j]], y, penalty=Lasso(0.5)) for j in (0, 2))
    assert shared.solution.unique is False and any("not unique" in note for note in shared.notes)
    assert unused.solution.unique and shared.objective == pytest.approx(unused.objective, rel=1e-12)


@pytest.mark.parametrize("p", [3, 300])
@pytest.mark.parametrize("standardize", [True, False])
def test_constant_column_is_redundant(p, standardize):
    X, y = linear(40, p, used=2)
    penalty = Ridge(0.1, standardize=standardize)
    with pytest.warns(phifit.PhifitWarning, match='"x0"'):
        fit = phifit.fit(np.c_[np.full(40, 0.1), X], y, penalty=penalty)
    np.testing.assert_allclose(np.delete(fit.coef, 1), phifit.fit(X, y, penalty=penalty).coef, atol=1e-10)
    assert np.isnan(fit.coef[1])


def test_unpenalised_repeat_is_redundant():
    X, y = linear(40, 3, used=2)
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit(X[:, [0, 1, 2, 0]], y, penalty=Lasso(0.1, factors={"x0": 0, "x3": 0}))
    assert fit.aliased == ("x3",)


def test_factors_by_term_and_by_coefficient():
    X, y = linear(60, 2, used=2)
    data = {"a": X[:, 0], "b": X[:, 1], "g": ["p", "q", "r"] * 20, "y": y}
    crushed = phifit.fit("y ~ a + b + g", data, penalty=Lasso(1e3, factors={"g[T.r]": 1, "g": 0, "a": 0}))
    plain = phifit.fit(np.c_[X[:, 0], np.arange(60) % 3 == 1], y)
    coef = dict(zip(crushed.names, crushed.coef, strict=True))
    np.testing.assert_allclose([coef[name] for name in ("Intercept", "a", "g[T.q]")], plain.coef)
    assert coef["b"] == coef["g[T.r]"] == 0
    doubled = phifit.fit("y ~ a + b", data, penalty=Ridge(0.1, factors={"slopes": 2}))
    np.testing.assert_allclose(doubled.coef, phifit.fit("y ~ a + b", data, penalty=Ridge(0.2)).coef)
    with pytest.raises(OptionError, match="no coefficient"):
        phifit.fit("y ~ a", data, penalty=Ridge(1, factors={"b": 0}))


@pytest.mark.parametrize("standardize", [True, False])
def test_poly_is_penalised_about_its_mean(standardize):
    x = np.random.default_rng(3).uniform(2000, 2020, 50)
    y, penalty = np.sin(x / 4), ElasticNet(0.01, standardize=standardize)
    powers = (x - x.mean())[:, None] ** [1, 2, 3]
    fit = phifit.fit("y ~ poly(x, 3)", {"x": x, "y": y}, penalty=penalty)
    np.testing.assert_allclose(
        fit.predict({"x": x}), phifit.fit(powers, y, penalty=penalty).predict(powers), atol=1e-9
    )


@pytest.mark.parametrize("p", [6, 300])
def test_effective_degrees_of_freedom_are_the_trace_of_the_hat_matrix(p):
    X, y = linear(30, p)
    values = np.linalg.svd((X - X.mean(0)) / X.std(0), compute_uv=False) ** 2
    ridge, lasso = (phifit.fit(X, y, penalty=penalty) for penalty in (Ridge(0.7), Lasso(0.3)))
    assert ridge.training.estimate.df == pytest.approx(1 + (values / (values + 30 * 0.7)).sum())
    assert lasso.training.estimate.df == np.count_nonzero(lasso.coef)


@pytest.mark.parametrize("penalty", [Lasso(0.1), Ridge(0.1), ElasticNet(0.1)])
@pytest.mark.parametrize("p", [8, 300])
def test_path_passes_through_single_fits(penalty, p):
    X, y = linear(40, p)
    path = penalty_path(phifit.fit(X, y, penalty=penalty).training.problem)
    assert path.strengths[0] > 0.1 > path.strengths[-1]
    for k in 0, 17, 60, 99:
        single = phifit.fit(X, y, penalty=replace(penalty, strength=path.strengths[k]))
        np.testing.assert_allclose(path.coef[k], single.coef, atol=1e-7)
    if penalty.l1_ratio == 1:
        assert not path.coef[0, 1:].any() and path.coef[1, 1:].any()


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
def test_path_at_given_strengths_keeps_their_order(loss):
    X, y = linear(41, 4)
    path = phifit.fit(X, y, loss=loss, penalty=Lasso(0.1)).path([0.05, 0.4, 0.0])
    for strength, coef in zip([0.05, 0.4, 0.0], path.coef, strict=True):
        np.testing.assert_allclose(coef, phifit.fit(X, y, loss=loss, penalty=Lasso(strength)).coef, atol=1e-7)


def test_a_wrong_answer_fails_the_check(monkeypatch):
    solve = squares.quadratic_path
    monkeypatch.setattr(squares, "quadratic_path", lambda *problem: (solve(*problem)[0] * (1 + 1e-6), 1))
    with pytest.raises(SolverError, match="missed its optimum"):
        phifit.fit(*linear(50, 4), penalty=Lasso(0.1))


@pytest.mark.parametrize("penalty", [Lasso(0.1), Ridge(0.1), Lasso(), Ridge(), ElasticNet()])
def test_constant_response_and_intercept_alone(penalty):
    X, y = linear(20, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(phifit.fit(X, np.full(20, 3.0), penalty=penalty).coef, [3, 0, 0, 0, 0])
        assert phifit.fit("y ~ 1", {"y": y}, penalty=penalty).coef == pytest.approx([y.mean()])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Ridge(-1),
        lambda: Ridge(float("nan")),
        lambda: Lasso("best"),
        lambda: Lasso([0.1, 0.2]),
        lambda: ElasticNet(1, 1.5),
        lambda: Ridge(1, standardize="no"),
        lambda: Ridge(1, factors=[1, 2]),
        lambda: Ridge(1, factors={"x": -1}),
    ],
)
def test_bad_penalties_are_refused(make):
    with pytest.raises(OptionError):
        make()
