"""scikit-learn's own checks of what an estimator must do."""

import pytest
from sklearn.utils import estimator_checks

from phifit import Lasso, Ridge
from phifit.sklearn import KernelRegressor, PolynomialFeatures, RBFFeatures, Regressor, SplineFeatures

TRANSFORMERS = [PolynomialFeatures(), RBFFeatures(), SplineFeatures()]
REGRESSORS = [
    *(Regressor(loss) for loss in ("l2", "l1", "q0.7", "linf", "huber", "mm")),
    Regressor(penalty=Ridge(0.01)),
    Regressor(penalty=Lasso(0.01)),
    KernelRegressor(),
]

pytestmark = pytest.mark.filterwarnings(
    "ignore::phifit.PhifitWarning", "ignore:X .* feature names", "ignore::sklearn.exceptions.SkipTestWarning"
)


@pytest.mark.parametrize("estimator", REGRESSORS + TRANSFORMERS, ids=repr)
def test_check_estimator(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("estimator", [Regressor(), KernelRegressor(), *TRANSFORMERS], ids=repr)
def test_column_names_are_kept_and_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_output_names(transformer, check):
    check(type(transformer).__name__, transformer)


def test_one_row_is_too_few_to_choose_a_strength():
    estimator_checks.check_fit2d_1sample("Regressor", Regressor(penalty=Ridge()))
