"""Kernel ridge regression, and the scikit-learn estimators, beside scikit-learn's own."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Case, linear_data, shape
from sklearn import linear_model, preprocessing
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import phifit
from phifit.sklearn import PolynomialFeatures, Regressor

NEW_ROWS = 200


def curved_data(n, p):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((n + NEW_ROWS, p))
    signal = np.sin(X.sum(axis=1) / np.sqrt(p)) + X[:, 0] ** 2 / 2
    return X[:n], signal[:n] + 0.3 * rng.standard_normal(n), X[n:], signal[n:]


def fixed(n, p, kernel="rbf"):
    """KernelRidge's defaults (gamma = 1 / p, alpha = 1, no intercept), fitted and then asked for new rows."""
    X, y, new, _ = curved_data(n, p)
    bandwidth = np.sqrt(p / 2) if kernel == "rbf" else p
    options = {"bandwidth": bandwidth, "strength": 1 / n, "standardize": False, "intercept": False}
    return (
        lambda: phifit.fit_kernel(X, y, kernel=kernel, **options).predict(new),
        {"KernelRidge": lambda: KernelRidge(kernel=kernel).fit(X, y).predict(new)},
    )


def tuned(n, p):
    """The answer is the error on new rows, noise included, which two searches agree on only roughly."""
    X, y, new, signal = curved_data(n, p)
    grid = {"gamma": np.logspace(-2, 0, 5), "alpha": np.logspace(-3, 1, 5)}

    def error(model):
        return np.sqrt(np.mean((model.predict(new) - signal) ** 2) + 0.3**2)

    return (
        lambda: error(phifit.fit_kernel(X, y)),
        {"GridSearchCV(KernelRidge)": lambda: error(GridSearchCV(KernelRidge(kernel="rbf"), grid).fit(X, y))},
    )


def many_inputs(n, p, loss="l2"):
    """Boosting is far quicker, and less accurate here. The answer is the error, which ours may undercut."""
    X, y, new, signal = curved_data(n, p)
    peer = HistGradientBoostingRegressor(
        loss="squared_error" if loss == "l2" else "absolute_error", random_state=0
    )

    def error(model):
        return np.sqrt(np.mean((model.predict(new) - signal) ** 2))

    return lambda: error(phifit.fit_kernel(X, y, loss=loss)), {"boosting": lambda: error(peer.fit(X, y))}


def million():
    X, y, new, _ = curved_data(10**6, 3)
    return lambda: phifit.fit_kernel(X, y).predict(new), {}


def estimator(n, p):
    X, y = linear_data(n, p)
    return (
        lambda: Regressor().fit(X, y).coef_,
        {"LinearRegression": lambda: linear_model.LinearRegression().fit(X, y).coef_},
    )


def pipeline(n, p):
    X, y, new, _ = curved_data(n, p)
    ours = make_pipeline(PolynomialFeatures(3), Regressor())
    theirs = make_pipeline(preprocessing.PolynomialFeatures(3), linear_model.LinearRegression())
    return lambda: ours.fit(X, y).predict(new), {"scikit-learn": lambda: theirs.fit(X, y).predict(new)}


def cases() -> Iterator[Case]:
    for n, p, target in (100, 2, 1), (1_000, 2, 2), (3_000, 8, 2), (10_000, 2, 20), (10_000, 8, 4):
        yield Case(f"kernel rbf {shape(n, p)}", partial(fixed, n, p), target, 1e-6)
    yield Case(f"kernel laplacian {shape(5_000, 4)}", partial(fixed, 5_000, 4, "laplacian"), 2, 1e-6)
    yield Case(f"kernel tuned {shape(1_000, 3)}", partial(tuned, 1_000, 3), 2, 0.05)
    for n, p, loss in (36_000, 9, "l2"), (2_000, 4, "huber"):
        yield Case(f"kernel tuned {loss} {shape(n, p)}", partial(many_inputs, n, p, loss), 0, minimised=True)
    yield Case(f"kernel tuned {shape(10**6, 3)}", million)
    for n, p, target in (100, 3, 1), (10_000, 10, 2), (10**6, 20, 10):
        yield Case(f"Regressor {shape(n, p)}", partial(estimator, n, p), target)
    yield Case(f"Pipeline of cubic features {shape(200_000, 3)}", partial(pipeline, 200_000, 3))
