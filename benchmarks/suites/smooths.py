"""Additive models beside mgcv and qgam. Each side must come within a given error of the true curve."""

from functools import partial

import numpy as np
from harness import Case, r_peer
from scipy.stats import gamma

import phifit

FORMULA = "y ~ s(x0) + s(x1) + s(x2) + s(x3)"
FRAME = "data = data.frame(y, X)"
TERMS = "y ~ s(X1) + s(X2) + s(X3) + s(X4)"
SIZED = "y ~ " + " + ".join(f's(X{j}, bs = "cr", k = 40)' for j in range(1, 5))


def gu_wahba(n, skewed):
    """Gu and Wahba's three curves and an idle input; with skewed noise, the truth is its 0.9 quantile."""
    rng = np.random.default_rng(0)
    X = rng.random((n, 4))
    a, b, c, _ = X.T
    mean = 2 * np.sin(np.pi * a) + np.exp(2 * b) + 2e5 * c**11 * (1 - c) ** 6 + 1e4 * c**3 * (1 - c) ** 10
    if skewed:
        return X, mean + (0.5 + b) * rng.gamma(3, 1, n), mean + (0.5 + b) * gamma.ppf(0.9, 3)
    return X, mean + 2 * rng.standard_normal(n), mean


def contenders(n, loss, library, call):
    X, y, _ = gu_wahba(n, loss != "l2")
    data = {"y": y, **{f"x{j}": column for j, column in enumerate(X.T.copy())}}
    return lambda: phifit.fit(FORMULA, data, loss=loss), {library: r_peer(library, f"fitted({call})", X, y)}


def error(n, loss, enough, answer):
    X, _, truth = gu_wahba(n, loss != "l2")
    if isinstance(answer, phifit.Fit):
        answer = answer.predict({f"x{j}": column for j, column in enumerate(X.T)})
    return np.maximum(np.sqrt([np.mean(np.square(answer - truth))]), enough)


def cases():
    for name, n, loss, library, call, target, enough in [
        ("Gu-Wahba 400", 400, "l2", "mgcv", f'gam({TERMS}, {FRAME}, method = "REML")', 5, 0.6),
        ("Gu-Wahba 1M", 1_000_000, "l2", "mgcv", f"bam({SIZED}, {FRAME}, discrete = TRUE)", 15, 0.02),
        ("q0.9, skewed 10k", 10_000, "q0.9", "qgam", f"qgam({TERMS}, {FRAME}, qu = 0.9)", 30, 0.25),
    ]:
        make, score = partial(contenders, n, loss, library, call), partial(error, n, loss, enough)
        yield Case(f"s(): {name}", make, target, score=score)
