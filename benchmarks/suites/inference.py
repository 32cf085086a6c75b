"""Fits with their standard errors beside statsmodels, and many small fits beside polars-ols."""

from functools import partial

import numpy as np
import polars as pl
import polars_ols  # noqa: F401  (registers the least_squares expressions)
import statsmodels.api as sm
from harness import Case, linear_data, r_peer

import phifit

ROWS, COLUMNS = 1_000_000, 10
GROUPS, GROUP_ROWS = 10_000, 100


def unequal_spread():
    X, y = linear_data(ROWS, COLUMNS)
    X1 = sm.add_constant(X)
    return lambda: phifit.fit(X, y, se="HC3").se, {
        "statsmodels": lambda: sm.OLS(y, X1).fit(cov_type="HC3").bse
    }


def clustered(clusters):
    X, y = linear_data(ROWS, COLUMNS)
    X1, keys = sm.add_constant(X), np.random.default_rng(2).integers(0, clusters, ROWS)

    def statsmodels():
        return sm.OLS(y, X1).fit(cov_type="cluster", cov_kwds={"groups": keys}).bse

    return lambda: phifit.fit(X, y, cluster=keys).se, {"statsmodels": statsmodels}


def serial(rows):
    X, y = linear_data(rows, COLUMNS)
    X1, options = sm.add_constant(X), {"maxlags": 12, "use_correction": True}
    return lambda: phifit.fit(X, y, se="HAC", lags=12).se, {
        "statsmodels": lambda: sm.OLS(y, X1).fit(cov_type="HAC", cov_kwds=options).bse
    }


def two_way(rows):
    X, y = linear_data(rows, COLUMNS)
    X1, keys = sm.add_constant(X), np.random.default_rng(2).integers(0, (rows // 20, 50), (rows, 2))
    return lambda: phifit.fit(X, y, cluster=list(keys.T)).se, {
        "statsmodels": lambda: sm.OLS(y, X1).fit(cov_type="cluster", cov_kwds={"groups": keys}).bse
    }


def few_clusters():
    """statsmodels has no CR2."""
    X, y = linear_data(5000, COLUMNS)
    keys = np.arange(5000) % 25
    call = "sqrt(diag(as.matrix(vcovCR(lm(y ~ X), (seq_along(y) - 1) %% 25, type = 'CR2'))))"
    return lambda: phifit.fit(X, y, se="CR2", cluster=keys).se, {
        "R clubSandwich": r_peer("clubSandwich", call, X, y)
    }


def median():
    """statsmodels has only a kernel estimate of the density, so the errors agree only as estimates."""
    X, y = linear_data(ROWS, COLUMNS)
    X1 = sm.add_constant(X)
    return lambda: phifit.fit(X, y, loss="l1", se="nid").se, {
        "statsmodels": lambda: sm.QuantReg(y, X1).fit().bse
    }


def default_errors(loss):
    X, y = linear_data(ROWS, COLUMNS)
    return lambda: phifit.fit(X, y, loss=loss).coef, {
        "phifit, without errors": lambda: phifit.fit(X, y, loss=loss, se=None).coef
    }


def printed():
    X, y = linear_data(ROWS, COLUMNS)

    def ours():
        return fit.coef if str(fit := phifit.fit(X, y)) else None

    return ours, {"phifit, without printing": lambda: phifit.fit(X, y).coef}


def groups(inputs, shuffled):
    X, y = linear_data(GROUPS * GROUP_ROWS, inputs)
    keys, names = np.arange(GROUPS).repeat(GROUP_ROWS), [f"x{j}" for j in range(inputs)]
    keys = np.random.default_rng(2).permutation(keys) if shuffled else keys
    data = pl.DataFrame({"g": keys, "y": y, **dict(zip(names, X.T, strict=True))})

    def peer():
        fit = pl.col("y").least_squares.ols(*names, add_intercept=True, mode="coefficients")
        return data.group_by("g").agg(fit).sort("g").unnest("coefficients").select("const", *names).to_numpy()

    return lambda: phifit.fit_groups("y ~ .", data, by="g").coef, {"polars-ols": peer}


def cases():
    yield Case("L2 with HC3, 1M×10", unequal_spread, target=10)
    for clusters in 1000, 100_000:
        yield Case(f"L2 with {clusters:,} clusters, 1M×10", partial(clustered, clusters), target=10)
    for size, rows, target in ("10k", 10_000, 2), ("1M", ROWS, 10):
        yield Case(f"L2 with HAC, {size}×10", partial(serial, rows), target=target)
        yield Case(f"L2 with two-way clusters, {size}×10", partial(two_way, rows), target=target)
    yield Case("L2 with CR2, 5,000×10", few_clusters, target=10)
    yield Case("L1 with nid, 1M×10", median, target=20, tolerance=0.05)
    yield Case("L1 with its default errors, 1M×10", partial(default_errors, "l1"), target=1 / 1.6)
    yield Case("L2, fitted and printed, 1M×10", printed, target=1 / 3)
    yield Case("10,000 groups of 100×1, in order", partial(groups, 1, False))
    yield Case("10,000 groups of 100×5, shuffled", partial(groups, 5, True))
