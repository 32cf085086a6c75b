"""Robust and quantile fits of `y ~ a + b | g`, with 20 rows a level and a tenth of the rows as outliers.

Ten times the levels should take at most 15 times as long.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Case, r_peer

import phifit

ROWS_PER_LEVEL, FORMULA = 20, "y ~ a + b | g"
#: With more levels than this, a dense column for each takes the peers minutes.
DENSE_LEVELS = 500
#: The peers stop at their default tolerances.
TOLERANCE = 1e-3
_SPARSE_L1 = """rq.fit.sfn(
    new("matrix.csr", ra = c(rbind(X[, 1], X[, 2], 1)), ja = as.integer(rbind(1, 2, X[, 3] + 3)),
        ia = as.integer(3 * (0:n) + 1), dimension = as.integer(c(n, max(X[, 3]) + 3))),
    y, control = list(tmpmax = 10 * n))$coef[1:2]"""
_DENSE_HUBER = 'coef(rlm(y ~ X[, 1:2] + factor(X[, 3]), scale.est = "Huber"))[2:3]'


def panel(levels: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(levels)
    g = rng.permutation(np.repeat(np.arange(levels), ROWS_PER_LEVEL))
    effects = rng.standard_normal(levels)[g]
    a, b = rng.standard_normal((2, g.size)) + effects
    noise = rng.standard_normal(g.size) * np.where(rng.random(g.size) < 0.1, 20, 1)
    return {"y": a - b / 2 + 3 * effects + noise, "a": a, "b": b, "g": g}


def fitted(loss: str, levels: int):
    data, peers = panel(levels), {}
    X = np.column_stack([data[name] for name in "abg"])
    if loss == "l1":
        peers["R rq.fit.sfn"] = r_peer("quantreg", _SPARSE_L1, X, data["y"])
    elif loss == "huber" and levels <= DENSE_LEVELS:
        peers["R rlm"] = r_peer("MASS", _DENSE_HUBER, X, data["y"])
    return lambda: phifit.fit(FORMULA, data, loss=loss, se=None).coef, peers


def outliers(levels: int):
    data = panel(levels)
    return lambda: len(phifit.fit(FORMULA, data).outliers()), {}


def cases() -> Iterator[Case]:
    jobs = {"L1": partial(fitted, "l1"), "Huber": partial(fitted, "huber"), "MM": partial(fitted, "mm")}
    for name, job in (jobs | {"outliers()": outliers}).items():
        for levels in 500, 5000, 50_000:
            yield Case(f"{name}, {levels:,} levels", partial(job, levels), 2, TOLERANCE)
