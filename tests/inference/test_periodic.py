"""Tests and calibration with a periodic term."""

import numpy as np
import pytest

import phifit

X = np.random.default_rng(0).uniform(0, 1024, 3000)
DATA = {"x": X, "y": 0.1 * X + np.sin(2 * np.pi * X)}


def test_the_inverse_finds_a_root_in_every_wave():
    fit, grid = phifit.fit("y ~ x + fourier(x, 1, period=1)", DATA), np.linspace(480, 520, 40_001)
    crossings = np.count_nonzero(np.diff(np.sign(fit.predict(grid) - 50.01)))
    assert fit.inverse(50.01)["note"][0].startswith(f"{crossings} values of x")


def test_the_inverse_refuses_too_many_waves():
    with pytest.raises(phifit.PhifitError, match="waves"):
        phifit.fit("y ~ x + fourier(x, 1, period=0.01)", DATA).inverse(50)


def test_a_term_with_a_setting_can_be_tested():
    term = "fourier(x, 2, period=7)"
    fit = phifit.fit(f"y ~ x + {term}", DATA)
    assert fit.test(term) == fit.test(f"{term} = 0")
