"""Corners in which users wait: wide robust fits, many responses, many constraints, and the extremes of size.

A target below one allows that multiple of the peer's time: 0.5 is twice as long.
"""

from functools import partial

import numpy as np
import statsmodels.api as sm
from harness import Case, Timed, best_time, linear_data
from scipy.optimize import lsq_linear
from sklearn.linear_model import QuantileRegressor, Ridge

import phifit

STRENGTH = 0.05
#: The seconds allowed for 300 ordered coefficients.
ORDERED_SECONDS = 0.37


def coefficients(model):
    return np.r_[model.intercept_, model.coef_]


def as_yardstick(ours, work, times=1):
    """A peer that does another job, so that only its time is compared."""
    return lambda: Timed(ours(), times * best_time(work)[1])


def wide(loss, penalty):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((100, 2000))
    y = X[:, :5] @ [3, -2, 1.5, 1, -1] + rng.standard_t(3, 100)

    def ours():
        return phifit.fit(X, y, loss=loss, penalty=penalty).coef

    def lasso():
        return coefficients(QuantileRegressor(alpha=STRENGTH / 2).fit(X, y))

    if loss == "l1" and penalty.l1_ratio == 1:
        return ours, {"QuantileRegressor": lasso}
    return ours, {"QuantileRegressor's L1 lasso": as_yardstick(ours, lasso)}


def responses():
    rng = np.random.default_rng(1)
    return rng.standard_normal((1000, 5)), rng.standard_normal((1000, 1000))


def robust_errors():
    X, Y = responses()
    X1 = sm.add_constant(X)
    return lambda: phifit.fit(X, Y, se="HC3").se, {
        "statsmodels, one by one": lambda: [sm.OLS(y, X1).fit().HC3_se for y in Y.T]
    }


def in_proportion(work):
    X, Y = responses()
    ours = partial(work, X, Y)
    return ours, {"5 × ours with 200": as_yardstick(ours, partial(work, X, Y[:, :200].copy()), 5)}


def ordered(loss):
    X, noise = linear_data(2000, 300)[0], np.random.default_rng(2).standard_normal(2000)
    y, constraints = X @ np.linspace(0, 1, 300) + noise, [f"x{j} <= x{j + 1}" for j in range(299)]

    def ours():
        return phifit.fit(X, y, loss=loss, constraints=constraints, intercept=False).coef

    def by_increments():
        floor = np.r_[-np.inf, np.zeros(299)]
        return lsq_linear(X[:, ::-1].cumsum(axis=1)[:, ::-1], y, (floor, np.inf), "bvls", 1e-14).x.cumsum()

    peers = {"the time allowed": lambda: Timed(ours(), ORDERED_SECONDS)}
    return ours, peers | ({"SciPy lsq_linear": by_increments} if loss == "l2" else {})


def many_columns():
    X, y = linear_data(20_000, 2000)
    return lambda: phifit.fit(X, y, se=None).coef, {
        "Ridge(cholesky)": lambda: coefficients(Ridge(1e-12, solver="cholesky").fit(X, y))
    }


def small(constant_given):
    X, y = linear_data(300, 4)
    X1 = sm.add_constant(X)
    return lambda: phifit.fit(X, y).se, {
        "statsmodels": lambda: sm.OLS(y, X1 if constant_given else sm.add_constant(X)).fit().bse
    }


def cases():
    for name, kind in ("lasso", phifit.Lasso), ("ridge", phifit.Ridge):
        yield Case(f"L1 {name}, 100×2,000", partial(wide, "l1", kind(STRENGTH, standardize=False)), 0.5)
    yield Case("Huber lasso, tuned, 100×2,000", partial(wide, "huber", phifit.Lasso()), 0.1)
    yield Case("HC3, 1,000 responses", robust_errors, 1)
    for name, work in (
        ("HC3", lambda X, Y: phifit.fit(X, Y, se="HC3").se[0]),
        ("Printing", lambda X, Y: len(str(phifit.fit(X, Y)))),
    ):
        yield Case(f"{name}, growth to 1,000 responses", partial(in_proportion, work), 1)
    for loss in "l2", "l1", "q0.9", "e0.8", "huber", "l1.5", "linf":
        yield Case(f"300 ordered coefficients, {loss}", partial(ordered, loss), 1)
    yield Case("L2 20k×2,000, without errors", many_columns, 1)
    yield Case("L2 300×4 with errors, peer adds its constant", partial(small, False), 1)
    yield Case("L2 300×4 with errors, peer is given its constant", partial(small, True), 1)
