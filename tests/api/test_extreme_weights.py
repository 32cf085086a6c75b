"""The unit of the weights changes nothing, until float64 cannot hold their sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.errors import DataError

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=40), RNG.uniform(1, 3, 40)
Y = 1 + 2 * X + RNG.normal(size=40)


@pytest.mark.parametrize("fit", [phifit.fit, phifit.fit_kernel])
@pytest.mark.parametrize("unit", [1e-200, 1e160])
def test_a_far_unit_gives_the_same_fit(fit, unit):
    usual, scaled = fit(X, Y, weights=W), fit(X, Y, weights=W * unit)
    assert_allclose(scaled.predict(X), usual.predict(X), rtol=1e-6)
    assert_allclose(scaled.stats()["r2"], usual.stats()["r2"], rtol=1e-6)


@pytest.mark.parametrize("fit", [phifit.fit, phifit.fit_kernel, phifit.fit_quantiles])
@pytest.mark.parametrize(
    ("role", "unit"), [("weights", 1e-315), ("weights", 1e307), ("counts", 1e300), ("counts", 1e-315)]
)
def test_beyond_that_they_are_refused(fit, role, unit):
    with pytest.raises(DataError, match=role[:-1]):
        fit(X, Y, **{role: W * unit})


def test_some_weights_may_underflow():
    weights = np.where(X > 0, W, 1e-315)
    assert_allclose(phifit.fit(X, Y, weights=weights).coef, phifit.fit(X, Y, weights=W * (X > 0)).coef)
