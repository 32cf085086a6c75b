"""phifit's models and features as scikit-learn estimators."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "phifit.sklearn needs scikit-learn. Install it with: pip install scikit-learn",
        name="sklearn",
    )

from phifit.sklearn.equation import EquationRegressor
from phifit.sklearn.regressors import KernelRegressor, Regressor
from phifit.sklearn.transformers import PolynomialFeatures, RBFFeatures, SplineFeatures

__all__ = [
    "EquationRegressor",
    "KernelRegressor",
    "PolynomialFeatures",
    "RBFFeatures",
    "Regressor",
    "SplineFeatures",
]
