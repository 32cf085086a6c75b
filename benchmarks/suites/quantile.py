"""L1 and quantile fits. Answers are compared by their check loss, as optima need not be unique."""

import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from harness import Case, linear_data, r_peer, shape
from sklearn.linear_model import QuantileRegressor

import phifit

AWKWARD = Path(__file__).resolve().parents[3] / "shared" / "cases" / "awkward.py"
PERCENTILES = np.arange(1, 100) / 100


def check_loss(X, y, levels, coef):
    """The loss at each level. A column that a contender left out has no effect."""
    coef = np.nan_to_num(np.reshape(coef, (np.size(levels), -1)))
    residuals = (y - b[0] - X @ b[1:] for b in coef)
    return [r @ (tau - (r < 0)) for tau, r in zip(np.atleast_1d(levels), residuals, strict=True)]


def case(name, data, contenders, target, tolerance=1e-7):
    """`data()` gives X, y and the levels, and `contenders` takes them."""
    held = []

    def make():
        held[:] = data()
        return contenders(*held)

    return Case(name, make, target, tolerance, minimised=True, score=lambda coef: check_loss(*held, coef))


def gaussian(n, p, levels):
    return (*linear_data(n, p), levels)


def in_r(method, X, y, tau):
    return r_peer("quantreg", f"rq.fit.{method}(X1, y, {tau})$coefficients", X, y)


def pyqreg(X1, y, tau):
    """The fit alone: the public `fit` would compute errors too."""
    from pyqreg import QuantReg

    model = QuantReg(y, X1)
    if len(y) < 100_000:
        return model.fit_ipm(tau)
    return model.fit_preproc_ipm(tau, np.random.default_rng(1))


def scikit_learn(X, y, tau):
    model = QuantileRegressor(quantile=tau, alpha=0).fit(X, y)
    return np.r_[model.intercept_, model.coef_]


def one_level(X, y, tau):
    X1 = np.asfortranarray(sm.add_constant(X))
    methods = ("br", "fnb") if len(y) <= 10_000 else ("pfn", "pfnb")
    peers = {f"R {method}": in_r(method, X, y, tau) for method in methods}
    peers["pyqreg2"] = partial(pyqreg, X1, y, tau)
    if X.size <= 10**6:
        peers["statsmodels"] = lambda: sm.QuantReg(y, X1).fit(tau).params
    if len(y) <= 1000:
        peers["scikit-learn"] = partial(scikit_learn, X, y, tau)
    return lambda: phifit.fit(X, y, loss=f"q{tau}", se=None).coef, peers


def many_levels(X, y, levels):
    peers = {"R pfnb": in_r("pfnb", X, y, f"c({', '.join(map(str, levels))})")}
    return lambda: phifit.fit_quantiles(X, y, levels, se=None).coef, peers


def with_errors(X, y, tau):
    def ours():
        fit = phifit.fit(X, y, loss=f"q{tau}", se="nid")
        return fit.coef if fit.se is not None else None

    X1 = sm.add_constant(X)
    return ours, {"statsmodels": lambda: sm.QuantReg(y, X1).fit(tau).params}


def beside_pfn(X, y, tau):
    return lambda: phifit.fit(X, y, loss=f"q{tau}", se=None).coef, {"R pfn": in_r("pfn", X, y, tau)}


def beside_cvxpy(X, y, tau):
    import cvxpy as cp

    def program():
        theta = cp.Variable(X.shape[1] + 1)
        cp.Problem(cp.Minimize(cp.norm(sm.add_constant(X) @ theta - y, 1))).solve()
        return theta.value

    return lambda: phifit.fit(X, y, loss="l1", se=None).coef, {"CVXPY": program}


def awkward():
    if AWKWARD.exists():
        spec = importlib.util.spec_from_file_location("awkward", AWKWARD)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        for name, generate in module.CASES.items():
            yield case(f"Awkward: {name}", partial(generate, 200_000, 1), beside_pfn, 1, 1e-4)


def cases():
    for n, p, tau, target in (
        (10**6, 10, 0.5, 8), (10**6, 10, 0.9, 10), (10**5, 10, 0.5, 5), (10**5, 100, 0.5, 5),
        (10**4, 10, 0.5, 2), (1000, 5, 0.5, 1),
    ):  # fmt: skip
        name = "L1" if tau == 0.5 else f"q{tau}"
        yield case(f"{name}, {shape(n, p)}", partial(gaussian, n, p, tau), one_level, target)
    yield case("99 quantiles, 100k×10", partial(gaussian, 10**5, 10, PERCENTILES), many_levels, 10)
    yield case("Median with errors, 1M×10", partial(gaussian, 10**6, 10, 0.5), with_errors, 20)
    yield case("L1, 100k×10, beside a convex program", partial(gaussian, 10**5, 10, 0.5), beside_cvxpy, 100)
    yield from awkward()
