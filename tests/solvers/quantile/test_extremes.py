"""Data at the edge of float64, where the objective alone cannot tell a wrong fit from the right one."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from quantile_oracle import least_loss

import phifit
from phifit.losses.quantile import Quantile
from phifit.solvers.quantile import search

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning", "error::RuntimeWarning")


@pytest.mark.parametrize("wild", [1e20, 9.97e36])
@pytest.mark.parametrize("n", [200, 40_000])
def test_the_size_of_a_wild_value_changes_neither_fit_nor_errors(n, wild):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 2))
    y, missing = X @ [1, 2] + rng.standard_normal(n), np.arange(n) % 40 == 0
    mild, fit = (phifit.fit(X, np.where(missing, value, y), loss="l1") for value in (100.0, wild))
    assert fit.coef == pytest.approx(mild.coef, rel=1e-12)
    assert fit.se == pytest.approx(mild.se, rel=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_many_columns_on_few_distinct_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((33, 30))[rng.integers(0, 33, 700)]
    y = 1.0 * (X @ rng.standard_normal(30) + rng.standard_normal(700) > 0)
    fit = phifit.fit(X, y, loss="q0.9", se=None)
    assert fit.objective == pytest.approx(least_loss(X, y, 0.9), rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_as_many_rows_as_terms_are_met_whatever_their_weights(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((12, 11)), rng.standard_normal(12)
    fit = phifit.fit(X, y, loss="q0.9", weights=np.logspace(-8, 8, 12), se=None)
    assert fit.predict(X) == pytest.approx(y, abs=1e-6)
    assert fit.solution.unique is True


@pytest.mark.parametrize("seed", range(5))
def test_a_heavy_row_does_not_hide_the_others(seed):
    """Any weight that holds the fit to the first row gives the same fit."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 1)) + 1e-5 * rng.standard_normal((200, 5))
    y, first = X[:, 0] + rng.standard_cauchy(200), np.arange(200) == 0
    held, fit = (
        phifit.fit(X, y, loss="q0.9", weights=np.where(first, weight, 1.0), intercept=False, se=None)
        for weight in (1e3, 1e10)
    )
    assert fit.coef == pytest.approx(held.coef, rel=1e-6)


def test_light_rows_are_kept_in_the_end(monkeypatch):
    monkeypatch.setattr(search, "WHOLE_CELLS", 0)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        group, weights = np.minimum(rng.geometric(0.4, 2000) - 1, 3), 10 ** rng.uniform(-8, 8, 2000)
        y = np.maximum(rng.standard_normal(2000) + 1 - 1.8 * group, 0)
        fit = phifit.fit(np.eye(4)[group, 1:], y, loss=Quantile(0.999999), weights=weights, se=None)
        for k, row in enumerate(np.eye(4)[:, 1:]):
            best = np.quantile(y[group == k], 0.999999, weights=weights[group == k], method="inverted_cdf")
            assert fit.predict(row[None])[0] == pytest.approx(best, abs=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_a_very_close_fit_is_within_rounding_of_the_best_line(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(12)
    y = 1 + 3 * x + 2e-14 * rng.standard_normal(12)
    points = [(Fraction(a), Fraction(b)) for a, b in zip(x, y, strict=True)]
    best = min(
        sum(abs(v - b - (d - b) / (c - a) * (u - a)) for u, v in points)
        for (a, b), (c, d) in combinations(points, 2)
    )
    fit = phifit.fit(x, y, loss="l1", se=None)
    assert fit.objective <= best + 2 * np.finfo(float).eps * np.abs(y).sum()
