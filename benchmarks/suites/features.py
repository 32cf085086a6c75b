"""Curves and categories through a formula, beside the scikit-learn pipeline for the same model."""

from functools import partial

import numpy as np
from harness import Case
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, SplineTransformer

import phifit

ROWS = 1_000_000
GRID = np.linspace(-0.9, 0.9, 19)
CENTRES = np.linspace(-1, 1, 50)
WIDTH = float(CENTRES[1] - CENTRES[0])


def curve(term, features):
    """Both sides fit, and then predict on a short grid, so that different bases of one model compare."""
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, ROWS)
    y = np.sin(4 * x) + 0.3 * rng.standard_normal(ROWS)

    def ours():
        return phifit.fit(f"y ~ {term}", {"x": x, "y": y}).predict({"x": GRID})

    def pipeline():
        return make_pipeline(features, LinearRegression()).fit(x[:, None], y).predict(GRID[:, None])

    return ours, {"scikit-learn": pipeline}


class Radial(TransformerMixin, BaseEstimator):
    """What `rbf(x, 50)` means, in NumPy."""

    def fit(self, X, y=None):
        self.centres_ = np.quantile(X, np.linspace(0, 1, 50))
        gaps = np.pad(np.diff(self.centres_), 1)
        self.widths_ = np.maximum(gaps[:-1], gaps[1:])
        return self

    def transform(self, X):
        return np.exp(-0.5 * ((X - self.centres_) / self.widths_) ** 2)


def cases():
    given = partial(rbf_kernel, Y=CENTRES[:, None], gamma=0.5 / WIDTH**2)
    for name, term, features, target in [
        ("poly(x, 10)", "poly(x, 10)", PolynomialFeatures(10, include_bias=False), 5),
        ("rbf(x, 50)", "rbf(x, 50)", Radial(), 5),
        ("rbf, 50 given centres", f"rbf(x, centres={CENTRES.tolist()})", FunctionTransformer(given), 5),
        ("bs(x, 20)", "bs(x, 20)", SplineTransformer(19, knots="quantile", include_bias=False), 2),
    ]:
        yield Case(f"L2 {name} 1M", partial(curve, term, features), target, tolerance=1e-6)
