"""The estimators read masks, pandas' labels and sparse matrices as `phifit.fit` does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel

from phifit import Lasso
from phifit.errors import DataError
from phifit.sklearn import KernelRegressor, PolynomialFeatures, RBFFeatures, Regressor, SplineFeatures

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3)) * (rng.random((60, 3)) < 0.7) + [0, 0, 50]
Y = 1 + X @ [2, 0, 3] + 0.01 * rng.normal(size=60)
REGRESSORS = [Regressor(), Regressor("l1"), Regressor("huber", penalty=Lasso(0.01)), KernelRegressor()]
ESTIMATORS = [*REGRESSORS, PolynomialFeatures(), RBFFeatures(4), SplineFeatures(4)]


def apply(estimator, new):
    return estimator.predict(new) if hasattr(estimator, "predict") else estimator.transform(new)


def masked(values):
    values = np.ma.array(values, copy=True)
    values[7] = np.ma.masked
    return values


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_dense_and_sparse_are_interchangeable(estimator):
    expected = apply(clone(estimator).fit(X, Y), X)
    for fitted_to in X, sparse.csr_array(X):
        fitted = clone(estimator).fit(fitted_to, Y)
        for new in X, sparse.csr_array(X), sparse.csc_matrix(X), sparse.coo_array(X):
            assert_allclose(apply(fitted, new), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_masked_value_is_a_missing_one(estimator):
    weights = np.ones(60)
    cases = [(masked(X), Y, weights), (X, Y, masked(weights))]
    if estimator in REGRESSORS:
        cases += [(X, masked(Y), weights), (X, masked(Y.astype(object)), weights)]
    for case in cases:
        with pytest.raises(ValueError, match="NaN"):
            clone(estimator).fit(*case)
    with pytest.raises(ValueError, match="NaN"):
        apply(clone(estimator).fit(X, Y), masked(X))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_the_same_labels_in_another_order_are_refused(estimator):
    frame, y, weights = pd.DataFrame(X), pd.Series(Y), pd.Series(np.arange(1.0, 61))
    cases = [(frame, y, weights[::-1]), *[(frame, y[::-1], None)] * (estimator in REGRESSORS)]
    for case in cases:
        with pytest.raises(DataError, match="another order"):
            clone(estimator).fit(*case)


def test_the_intercept_is_a_numpy_scalar():
    for estimator in REGRESSORS:
        assert type(clone(estimator).fit(X, Y).intercept_) is np.float64


def test_selection_by_a_lasso_takes_a_threshold():
    selector = SelectFromModel(Regressor(penalty=Lasso(0.01)), threshold=1e-10)
    assert selector.fit(X, X @ [0.3, 0, 30]).get_support().tolist() == [True, False, True]
