"""Penalties, constraints and tuning, beside scikit-learn, SciPy and glmnet."""

import numpy as np
from harness import Case, linear_data, r_peer
from scipy.optimize import nnls
from sklearn import linear_model

import phifit

#: Tuned fits use different folds and grids, so their coefficients agree only to well within the noise.
TUNED = 3e-3
#: The duality gap, relative to y's mean square, that scikit-learn is asked for. phifit's is at rounding.
PATH_GAP = 1e-8


def coefficients(model):
    return np.r_[model.intercept_, model.coef_]


def tuned_lasso():
    X, y = linear_data(100_000, 100)
    return lambda: phifit.fit(X, y, penalty=phifit.Lasso()).coef, {
        "scikit-learn LassoCV": lambda: coefficients(linear_model.LassoCV(cv=5).fit(X, y)),
        "R cv.glmnet": r_peer(
            "glmnet", 'as.numeric(coef(cv.glmnet(X, y, nfolds = 5), s = "lambda.min"))', X, y
        ),
    }


def tuned_ridge():
    X, y = linear_data(100_000, 100)
    return lambda: phifit.fit(X, y, penalty=phifit.Ridge()).coef, {
        "scikit-learn RidgeCV": lambda: coefficients(
            linear_model.RidgeCV(np.geomspace(1e-2, 1e6, 100)).fit(X, y)
        )
    }


def non_negative():
    X, y = linear_data(1_000_000, 20)
    return lambda: phifit.fit(X, y, constraints="slopes >= 0", intercept=False, se=None).coef, {
        "SciPy nnls": lambda: nnls(X, y)[0]
    }


def wide_path():
    X, noise = (
        np.random.default_rng(1).standard_normal((500, 5000)),
        np.random.default_rng(2).standard_normal(500),
    )
    y = X[:, :20] @ np.linspace(-2, 2, 20) + noise
    X, y = X - X.mean(axis=0), y - y.mean()
    strengths = np.abs(y @ X).max() / 500 * np.geomspace(1, 1e-2, 100)
    penalty = phifit.Lasso(strengths[0], standardize=False)

    def peer():
        return linear_model.lasso_path(X, y, alphas=strengths, tol=PATH_GAP, max_iter=10**6)[1].T

    return lambda: phifit.fit(X, y, penalty=penalty).path(strengths).coef[:, 1:], {
        "scikit-learn lasso_path": peer
    }


def fixed(n, p, ratio):
    X, y = linear_data(n, p)
    penalty = phifit.ElasticNet(0.1, ratio, standardize=False)
    peer = linear_model.Lasso(0.1, tol=1e-10) if ratio else linear_model.Ridge(0.1 * n)
    return lambda: phifit.fit(X, y, penalty=penalty).coef, {
        "scikit-learn": lambda: coefficients(peer.fit(X, y))
    }


def cases():
    yield Case("Lasso, 5 folds × 100 strengths, 100k×100", tuned_lasso, target=5, tolerance=TUNED)
    yield Case("Ridge, tuned over 100 strengths, 100k×100", tuned_ridge, target=10, tolerance=TUNED)
    yield Case("Non-negative least squares, 1M×20", non_negative, target=5)
    yield Case("Lasso path, 100 strengths, 500×5,000", wide_path, target=1, tolerance=1e-5)
    yield Case("Lasso, 1M×20", lambda: fixed(1_000_000, 20, 1.0))
    yield Case("Ridge, 1M×20", lambda: fixed(1_000_000, 20, 0.0))
    yield Case("Lasso, 100×5", lambda: fixed(100, 5, 1.0), target=1)
    yield Case("Ridge, 100×5", lambda: fixed(100, 5, 0.0), target=1)
