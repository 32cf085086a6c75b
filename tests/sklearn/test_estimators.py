"""The estimators against scikit-learn's own, and inside its pipelines and searches."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model, preprocessing
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import phifit
from phifit import Lasso, PhifitError, Quantile, Ridge
from phifit.sklearn import KernelRegressor, PolynomialFeatures, RBFFeatures, Regressor, SplineFeatures


def data(n=80, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, 1 + X @ np.arange(p) + rng.standard_normal(n)


@pytest.mark.parametrize("shape", ["flat", "column", "two"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "wrap", [np.asarray, sparse.csc_array, lambda X: pd.DataFrame(X, columns=list("aby"))]
)
def test_shapes_and_values_are_linear_regressions(shape, intercept, wrap):
    X, y = data()
    y = {"flat": y, "column": y[:, None], "two": np.column_stack([y, y**2])}[shape]
    counts = np.random.default_rng(1).uniform(0, 3, len(y))
    ours = Regressor(intercept=intercept).fit(wrap(X), y, counts)
    theirs = linear_model.LinearRegression(fit_intercept=intercept).fit(X, y, counts)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, strict=True)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_)
    np.testing.assert_allclose(ours.predict(wrap(X)), theirs.predict(X), strict=True)
    assert np.shape(ours.intercept_) == y.shape[1:]


def test_other_losses_and_penalties_take_several_responses():
    X, y = data()
    Y = np.column_stack([y, y**2])
    lasso = Regressor(penalty=Lasso(0.1, standardize=False)).fit(X, Y)
    np.testing.assert_allclose(lasso.coef_, linear_model.Lasso(0.1, tol=1e-12).fit(X, Y).coef_, atol=1e-8)
    upper = linear_model.QuantileRegressor(quantile=0.83, alpha=0).fit(X, Y[:, 1])
    np.testing.assert_allclose(Regressor("q0.83").fit(X, Y).coef_[1], upper.coef_, atol=1e-8)


def test_a_redundant_column_gets_zero():
    X, y = data()
    X[:, 2] = X[:, 0] - X[:, 1]
    with pytest.warns(phifit.PhifitWarning, match="x2"):
        model = Regressor().fit(X, y)
    assert model.coef_[2] == 0
    np.testing.assert_allclose(X @ model.coef_ + model.intercept_, model.predict(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_constraints_use_a_frames_names(frame):
    X, y = data()
    table = frame({"dose": X[:, 0], "age": X[:, 1], "mass": X[:, 2]})
    model = Regressor(constraints=["mass <= 1"]).fit(table, y)
    assert (list(model.feature_names_in_), model.coef_[2]) == (["dose", "age", "mass"], 1)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_allclose(model.predict(X), model.predict(table))


def test_a_search_reaches_the_fields_of_a_penalty_and_a_loss():
    X, y = data()
    start = Regressor(penalty=Ridge(1.0, standardize=False))
    search = GridSearchCV(start, {"penalty__strength": [100.0, 0.01, 10.0]}).fit(X, y)
    assert search.best_estimator_.penalty == Ridge(0.01, standardize=False)
    assert start.penalty.strength == 1.0
    np.testing.assert_allclose(
        search.best_estimator_.coef_, linear_model.Ridge(0.01 * len(y)).fit(X, y).coef_
    )
    both = Regressor().set_params(loss__tau=0.2, loss=Quantile(0.5))
    assert clone(both).get_params()["loss__tau"] == 0.2
    with pytest.raises(PhifitError, match="penalty=Ridge"):
        Regressor().set_params(penalty__strength=1.0)


def test_a_chosen_strength_is_reported():
    X, y = data()
    assert (
        Regressor(penalty=Lasso()).fit(X, y).strength_ == phifit.fit(X, y, penalty=Lasso()).penalty.strength
    )
    assert Regressor().fit(X, y).strength_ is None


def test_a_pipeline_finds_the_degree_of_a_curve_in_timestamps():
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 10, (100, 1))
    y = x[:, 0] ** 3 + rng.standard_normal(100)
    pipeline = make_pipeline(PolynomialFeatures(), Regressor(penalty=Ridge(0.0)))
    grid = {"polynomialfeatures__degree": [1, 2, 3], "regressor__penalty__strength": [0.0, 1.0]}
    search = GridSearchCV(pipeline, grid).fit(x + 1.7e9, y)
    assert search.best_params_ == {"polynomialfeatures__degree": 3, "regressor__penalty__strength": 0.0}
    np.testing.assert_allclose(
        search.predict(x + 1.7e9), np.polyval(np.polyfit(x[:, 0], y, 3), x[:, 0]), atol=1e-3
    )


def test_kernel_regressor_is_kernel_ridge():
    X, y = data()
    Y = np.column_stack([y, y**2])
    ours = KernelRegressor(bandwidth=2.0, strength=0.01, standardize=False, intercept=False).fit(X, Y)
    theirs = KernelRidge(kernel="rbf", gamma=1 / 8, alpha=0.01 * len(y)).fit(X, Y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), strict=True)


@pytest.mark.parametrize(
    "estimator",
    [Regressor(), Regressor("huber"), PolynomialFeatures(), RBFFeatures(), SplineFeatures()],
    ids=repr,
)
def test_a_pickle_holds_no_rows(estimator):
    small, large = (pickle.dumps(clone(estimator).fit(*data(n))) for n in (100, 10_000))
    assert len(large) < len(small) + 200


@pytest.mark.parametrize("kind", ["float32", "fortran", "polars", "sparse"])
def test_x_is_neither_copied_nor_made_dense(kind):
    X, y = data(400_000, 20)
    X = {
        "float32": lambda: X.astype(np.float32),
        "fortran": lambda: np.asfortranarray(X),
        "polars": lambda: pl.DataFrame(X),
        "sparse": lambda: sparse.csr_array(np.where(X > 2, X, 0.0)),
    }[kind]()
    model = Regressor(threads=2).fit(X, y)

    def peak(work):
        tracemalloc.start()
        work()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(lambda: model.fit(X, y)) < peak(lambda: phifit.fit(X, y, se=None, threads=2)) + 8e6


def test_missing_values_are_refused_with_their_row():
    X, y = data()
    model = Regressor().fit(X, y)
    X[7, 1] = np.nan
    for work in lambda: Regressor().fit(X, y), lambda: KernelRegressor().fit(X, y), lambda: model.predict(X):
        with pytest.raises(PhifitError, match="NaN at row 7"):
            work()


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_sample_weights_that_sum_to_one_still_fit(loss):
    X, y = data(200)
    weighted = Regressor(loss).fit(X, y, np.full(200, 1 / 200))
    np.testing.assert_allclose(weighted.coef_, Regressor(loss).fit(X, y).coef_, atol=1e-9)


@pytest.mark.parametrize("center", [True, False])
def test_polynomial_features_are_scikit_learns(center):
    X = data()[0] + 3
    ours = PolynomialFeatures(3, center=center).fit(X)
    theirs = preprocessing.PolynomialFeatures(3, include_bias=False).fit(X)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X - center * X.mean(axis=0)))
    names = [name.replace("center(", "").replace(")", "") for name in ours.get_feature_names_out()]
    assert names == [name.replace(" ", ":").replace("^", "**") for name in theirs.get_feature_names_out()]


@pytest.mark.parametrize(
    ("transformer", "terms"),
    [
        (RBFFeatures(7), "rbf(a, b, 7)"),
        (
            RBFFeatures([[0, 1e-7], [-1, 2]], width=[1, 2]),
            "rbf(a, b, centres=[[0, 1e-7], [-1, 2]], width=[1, 2])",
        ),
        (SplineFeatures(), "bs(a, 8) + bs(b, 8)"),
        (
            SplineFeatures(degree=2, knots=[-0.5, 0.5]),
            "bs(a, degree=2, knots=[-.5, .5]) + bs(b, degree=2, knots=[-.5, .5])",
        ),
    ],
)
def test_features_are_the_formulas(transformer, terms):
    X, y = data(p=2)
    expected = phifit.fit(f"y ~ {terms}", {"a": X[:, 0], "b": X[:, 1], "y": y}).design(
        {"a": X[:, 0], "b": X[:, 1]}
    )
    for matrix in X, sparse.csr_array(X):
        np.testing.assert_allclose(transformer.fit_transform(matrix), expected[:, 1:])


@pytest.mark.parametrize(
    "transformer",
    [
        PolynomialFeatures(0),
        PolynomialFeatures("auto"),
        RBFFeatures(width="wide"),
        SplineFeatures(5, knots=[0]),
    ],
    ids=repr,
)
def test_bad_settings_are_refused(transformer):
    with pytest.raises(PhifitError):
        transformer.fit(data()[0])


def test_without_scikit_learn_the_error_says_how_to_install_it():
    script = "import sys; sys.modules['sklearn'] = None; import phifit.sklearn"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install scikit-learn" in done.stderr


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "mm"])
def test_weights_may_sum_to_one(loss):
    X, y = data()
    weights = np.random.default_rng(1).uniform(0.2, 3, len(y))
    shares = Regressor(loss).fit(X, y, weights / weights.sum())
    counted = phifit.fit(X, y, loss=loss, counts=weights / weights.mean())
    np.testing.assert_allclose(shares.coef_, counted.coef[1:], 1e-7)


def test_text_is_refused_with_a_remedy():
    with pytest.raises(PhifitError, match="Encode categories"):
        Regressor().fit(pd.DataFrame({"a": [1, 2, 3], "g": list("pqp")}), [1, 2, 4])
