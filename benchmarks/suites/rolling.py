"""Rolling least squares beside polars-ols and statsmodels."""

from functools import partial

import numpy as np
import polars as pl
import polars_ols  # noqa: F401  (registers the least_squares expressions)
from harness import Case, linear_data
from statsmodels.regression.rolling import RollingOLS

import phifit

WINDOW, COLUMNS = 250, 5


def coefficients(rows):
    X, y = linear_data(rows, COLUMNS)
    names = [f"x{j}" for j in range(COLUMNS)]
    data = pl.DataFrame({"y": y, **dict(zip(names, X.T, strict=True))})
    fit = pl.col("y").least_squares.rolling_ols(
        *names, window_size=WINDOW, min_periods=WINDOW, add_intercept=True, mode="coefficients"
    )
    return lambda: phifit.fit_rolling("y ~ .", data, window=WINDOW, se=None).coef, {
        "polars-ols": lambda: data.select(fit).unnest("coefficients").select("const", *names)
    }


def errors(rows):
    X, y = linear_data(rows, COLUMNS)
    X1 = np.column_stack([np.ones(rows), X])
    return lambda: phifit.fit_rolling(X, y, window=WINDOW).se, {
        "statsmodels": lambda: RollingOLS(y, X1, WINDOW).fit().bse
    }


def full_windows(answer):
    return np.asarray(answer)[WINDOW - 1 :]


def cases():
    yield Case("Window of 250, 1M×5", partial(coefficients, 1_000_000), target=8, score=full_windows)
    yield Case("Window of 250 with errors, 20k×5", partial(errors, 20_000), target=10, score=full_windows)
