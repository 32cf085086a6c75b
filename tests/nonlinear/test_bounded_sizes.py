"""A named curve cannot evade a bound on a size by changing its sign."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

X = np.linspace(0, 20, 100)
NOISE = np.random.default_rng(0).normal(0, 0.05, X.size)
PEAK, WAVE = 3 * np.exp(-0.5 * ((X - 9) / 3) ** 2) + NOISE, 3 * np.sin(2 * np.pi * X / 7 + 1) + NOISE


@pytest.mark.parametrize(
    ("curve", "y", "name", "limit"),
    [
        ("gaussian", PEAK, "width", 2),
        ("lorentzian", PEAK, "width", 2),
        ("sine", WAVE, "period", 6.5),
        ("sine", WAVE, "amplitude", 2),
    ],
)
def test_an_upper_bound_holds_the_size(curve, y, name, limit):
    bounded, fixed = (
        phifit.fit(f"y = {curve}(x)", {"x": X, "y": y}, constraints=f"{name} {sign} {limit}")
        for sign in ("<=", "==")
    )
    assert_allclose(bounded.coef[bounded.names.index(name)], limit)
    assert bounded.coef[1] > 0
    assert_allclose(bounded.objective, fixed.objective)
