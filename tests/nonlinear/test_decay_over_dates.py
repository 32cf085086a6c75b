"""A named decay over dates counts from the first of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

STEPS = np.arange(40)
NOISE = np.random.default_rng(0).normal(0, 0.02, STEPS.size)
Y = 5 * np.exp(-0.2 * STEPS) + 1 + NOISE


@pytest.mark.parametrize(
    ("first", "per_day"), [("2026-03-01", 1), ("1931-07-04", 1), ("2026-03-01T13:05:00", 86400)]
)
def test_it_is_the_decay_over_the_time_since_the_first_date(first, per_day, tmp_path):
    dates = np.datetime64(first) + STEPS
    fit = phifit.fit("y = exponential(date)", {"date": dates[::-1], "y": Y[::-1]})
    plain = phifit.fit("y = exponential(t)", {"t": STEPS / per_day, "y": Y})
    assert_allclose(fit.coef, plain.coef, rtol=1e-6)
    assert_allclose(fit.se, plain.se, rtol=1e-5)
    fit.save(tmp_path / "fit.json")
    for result in fit, phifit.load(tmp_path / "fit.json"):
        assert first[:10] in str(result)
        assert_allclose(result.predict({"date": dates[5:]}), plain.predict({"t": STEPS[5:] / per_day}), 1e-6)


def test_a_row_that_is_left_out_does_not_set_the_origin():
    dates = np.r_[np.datetime64("1990-01-01"), np.datetime64("2026-03-01") + STEPS]
    fit = phifit.fit("y = exponential(date)", {"date": dates, "y": np.r_[np.nan, Y]})
    assert_allclose(fit.coef, [5, 0.2, 1], rtol=0.02)


def test_each_group_counts_from_its_own_first_date():
    dates = np.r_[np.datetime64("2001-01-01") + STEPS, np.datetime64("2026-03-01") + STEPS]
    data = {"date": dates, "y": np.r_[Y, 2 * Y], "run": np.repeat(["a", "b"], STEPS.size)}
    groups = phifit.fit_groups("y = exponential(date)", data, by="run")
    assert_allclose(groups.coef, [[5, 0.2, 1], [10, 0.2, 2]], rtol=0.02)
    assert_allclose(groups.predict(data), data["y"], atol=0.15)
    assert all(part in str(groups) for part in ("date - min(date)", "2001-01-01", "2026-03-01"))
