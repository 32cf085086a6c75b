"""Huber and MM regression, with a tenth of the rows as gross outliers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Case, linear_data, r_peer, shape

import phifit

#: The peers stop at their default tolerances, and scikit-learn's scale is not quite proposal 2's.
HUBER_TOLERANCE, MM_TOLERANCE = 2e-2, 1e-5


def contaminated(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = linear_data(n, p)
    rng = np.random.default_rng(2)
    return X, y + np.where(rng.random(n) < 0.1, 20 * rng.standard_normal(n), 0.0)


def huber(n: int, p: int):
    import statsmodels.api as sm
    from sklearn.linear_model import HuberRegressor

    X, y = contaminated(n, p)

    def scikit_learn() -> np.ndarray:
        model = HuberRegressor(epsilon=1.345, alpha=0).fit(X, y)
        return np.r_[model.intercept_, model.coef_]

    peers = {
        "R rlm": r_peer("MASS", 'coef(rlm(X1, y, scale.est = "Huber"))', X, y),
        "scikit-learn": scikit_learn,
    }
    if n <= 100_000:
        peers["statsmodels"] = lambda: sm.RLM(y, sm.add_constant(X)).fit().params
    return lambda: phifit.fit(X, y, loss="huber", se=None).coef, peers


def mm(n: int, p: int):
    X, y = contaminated(n, p)
    lmrob = r_peer("robustbase", 'coef(lmrob.fit(X1, y, lmrob.control(cov = "none")))', X, y)
    return lambda: phifit.fit(X, y, loss="mm", se=None).coef, {"R lmrob": lmrob}


def cases() -> Iterator[Case]:
    for n, p, target in (100, 2, 1), (1000, 5, 2), (100_000, 50, 2), (1_000_000, 10, 8):
        yield Case(f"Huber, {shape(n, p)}", partial(huber, n, p), target, HUBER_TOLERANCE)
    for n, p, target in (100, 2, 1), (1000, 5, 2), (100_000, 10, 5), (1_000_000, 10, 5):
        yield Case(f"MM, {shape(n, p)}", partial(mm, n, p), target, MM_TOLERANCE)
