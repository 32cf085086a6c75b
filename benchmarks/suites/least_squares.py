"""Least squares with standard errors, on arrays."""

from functools import partial

import numpy as np
import polars as pl
import statsmodels.api as sm
from harness import Case, linear_data, shape
from sklearn.linear_model import LinearRegression, Ridge

import phifit


def coefficients(estimator):
    return np.r_[estimator.intercept_, estimator.coef_]


def normal_equations(X, y, weights=None):
    return coefficients(Ridge(1e-12, solver="cholesky").fit(X, y, weights))


def with_errors(fit):
    return fit.coef if fit.se is not None else None


def statsmodels_with_errors(result):
    return np.asarray(result.params) if result.bse is not None else None


def polars_ols(frame):
    import polars_ols  # noqa: F401  (registers the namespace)

    fitted = pl.col("y").least_squares.ols(*frame.columns[:-1], add_intercept=True, mode="coefficients")
    return np.roll(frame.select(fitted).unnest("coefficients").row(0), 1)


def beside_peers(n, p):
    X, y = linear_data(n, p)
    X1, frame = sm.add_constant(X), pl.DataFrame(X).with_columns(y=y)
    peers = {"statsmodels": lambda: statsmodels_with_errors(sm.OLS(y, X1).fit())}
    if n > 1000:  # the small job is set against the one peer that gives errors too
        peers["lstsq"] = lambda: np.linalg.lstsq(X1, y)[0]
        peers["LinearRegression"] = lambda: coefficients(LinearRegression().fit(X, y))
        peers["Ridge(cholesky)"] = partial(normal_equations, X, y)
        peers["polars-ols"] = partial(polars_ols, frame)
    return lambda: with_errors(phifit.fit(X, y)), peers


def cases():
    for n, p in (10**7, 2), (10**6, 20), (200_000, 200), (1000, 5):
        yield Case(f"L2 {shape(n, p)}", partial(beside_peers, n, p), 10 if n > 1000 else 1)
