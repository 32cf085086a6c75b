"""A polynomial that is written out in one input is fitted rightly, or refused with what to write."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.errors import PhifitWarning

NOW = 1.7e9
SUMS = [
    "x + I(x**2 + x)",
    "x + I(x*(x + 1))",
    "x + I((x + 1)**2)",
    "I(x + 1) + I(x**2)",
    "x + x**2 + I(x**3/3 - sqrt(2)*x)",
    "g*(x + I(x**2 - x))",
]


def parabola(start, span):
    x = start + np.random.default_rng(0).uniform(0, span, 100)
    return {"x": x, "g": ["a", "b"] * 50, "y": ((x - start) / span - 0.5) ** 2}


@pytest.mark.parametrize("terms", [*SUMS, "I(x**2 - 3.4e9*x + 2.89e18)"])
@pytest.mark.parametrize("span", [1, 60, 3600])
def test_rounding_that_hides_a_term_is_refused(terms, span):
    with pytest.raises(phifit.PhifitError, match=r"poly\(x, \d\), or put center\(x\)"):
        phifit.fit(f"y ~ {terms}", parabola(NOW, span))


@pytest.mark.parametrize("terms", SUMS)
def test_years_and_centred_timestamps_are_fitted(terms):
    for written, data in (terms, parabola(2000, 25)), (terms.replace("x", "center(x)"), parabola(NOW, 60)):
        assert_allclose(phifit.fit(f"y ~ {written}", data).predict(data), data["y"], atol=1e-8)


@pytest.mark.parametrize("square", ["(x - 1.7e9)**2", "center(x)**2", "scale(x)**2"])
@pytest.mark.parametrize("span", [0.1, 60])
def test_a_square_about_a_near_value_is_fitted(square, span):
    data = parabola(NOW, span)
    assert_allclose(phifit.fit(f"y ~ x + I({square})", data).predict(data), data["y"], atol=1e-8)


@pytest.mark.parametrize("start", [0, NOW])
def test_a_sum_of_other_terms_is_redundant(start):
    data = parabola(start, 60)
    with pytest.warns(PhifitWarning, match="redundant"):
        fit = phifit.fit("y ~ x + x**2 + I(0.1*x**2 + 0.3*x)", data)
    assert_allclose(fit.predict(data), data["y"], atol=1e-8)
