"""Float32's rounding is recognised in other units from a few values, and exact grids are not taken for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.errors import PhifitWarning

UNITS = {"inches": (1 / 2.54, 0), "Fahrenheit": (1.8, 32), "kelvin": (1, 273.15)}


@pytest.mark.parametrize(("scale", "shift"), UNITS.values(), ids=UNITS)
@pytest.mark.parametrize("levels", [3, 5, 12])
@pytest.mark.parametrize("decimals", [1, 9])
def test_a_sum_of_a_few_values_is_redundant(scale, shift, levels, decimals):
    rng = np.random.default_rng(levels)
    a, b = (np.float32(rng.choice(rng.uniform(1, 20, levels).round(decimals), 60)) for _ in range(2))
    X, y = np.column_stack([a, b, a + b]).astype(float) * scale + shift, a + rng.normal(size=60)
    for arguments in (X, y), ("y ~ a + b + c", dict(zip("abcy", [*X.T, y], strict=True))):
        with pytest.warns(PhifitWarning, match="redundant"):
            fit = phifit.fit(*arguments)
        assert_allclose(fit.coef, [*phifit.fit(X[:, :2], y).coef, np.nan], 1e-7)


@pytest.mark.parametrize("size", [12, 14, 20, 27])
@pytest.mark.parametrize(("start", "degree"), [(1, 9), (3, 6), (10, 6), (100, 4)])
def test_powers_of_evenly_spaced_values_are_kept(size, start, degree):
    X = np.vander(np.linspace(start, start + 1, size), degree + 1, increasing=True)[:, 1:]
    for columns in X, (X - X.mean(axis=0)) / X.std(axis=0):
        assert np.isfinite(phifit.fit(columns, np.cos(np.arange(size))).coef).all()


@pytest.mark.parametrize("unit", [1, 86400])
def test_a_second_between_timestamps_is_kept(unit):
    rng = np.random.default_rng(0)
    start, delay = 1.7e9 + rng.integers(0, 10**7, 20), rng.integers(0, 2, 20)
    fit = phifit.fit(np.column_stack([start, start + delay]) / unit, 3.0 * delay)
    assert_allclose(fit.coef[1:], [-3 * unit, 3 * unit], 1e-5)


@pytest.mark.parametrize("levels", [[1.1, 3.8, 5.2, 9, 11.8], [1.8, 2.1, 5.7, 7.5, 15, 15.5]])
def test_a_multiple_of_short_decimals_is_redundant_after_a_shift(levels):
    a = np.float32(np.resize(levels, 60))
    X, y = np.column_stack([a, a * np.float32(0.3)]).astype(float) + 273.15, np.cos(np.arange(60))
    with pytest.warns(PhifitWarning, match="redundant"):
        fit = phifit.fit(X, y)
    assert_allclose(fit.coef, [*phifit.fit(X[:, 0], y).coef, np.nan], 1e-7)
