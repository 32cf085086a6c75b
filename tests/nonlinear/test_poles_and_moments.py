"""A tangent across its poles, and parameters that are dates."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import phifit


@pytest.mark.parametrize("seed", range(3))
def test_a_tangent_is_found_across_its_poles(seed):
    rng = np.random.default_rng(seed)
    x, truth = rng.uniform(0, 10, 100), rng.uniform([0.5, 0.5, -1.5], [2, 2.5, 1.5])

    def curve(theta):
        return theta[0] * np.tan(theta[1] * x + theta[2])

    y = curve(truth) + rng.normal(0, 0.1, 100)
    fit = phifit.fit("y = a*tan(b*x + c)", {"x": x, "y": y}, se=None)
    best = 2 * least_squares(lambda theta: curve(theta) - y, truth, x_scale="jac").cost
    assert np.square(fit.predict({"x": x}) - y).sum() <= best * (1 + 1e-6)


@pytest.mark.parametrize(
    ("curve", "unit", "dates"),
    [
        ("gaussian(t)", "D", {"centre": "2024-03-01"}),
        ("gaussian(t)", "m", {"centre": "2024-01-01T01:00"}),
        ("segments(t, 2)", "D", {"break1": "2024-03-01"}),
    ],
)
def test_a_position_is_given_as_a_date(curve, unit, dates):
    steps = np.arange(200) - 60
    y = np.abs(steps) if "segments" in curve else np.exp(-np.square(steps / 9))
    t = np.datetime64("2024-01-01", "s") + np.arange(200).astype(f"m8[{unit}]")
    notes = phifit.fit(f"y = {curve}", {"t": t, "y": y + np.random.default_rng(0).normal(0, 1e-3, 200)}).notes
    assert [note.fields["dates"] for note in notes if note.code == "as_dates"] == [dates]
