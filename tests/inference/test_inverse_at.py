"""`inverse` along one input, with the others held."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

S, INHIBITOR = np.tile([0.5, 1, 2, 4, 8, 16, 32, 64], 6), np.repeat([0.0, 5, 20], 16)
ENZYME = np.tile(np.repeat(["wt", "mut"], 8), 3)
RATE = np.where(ENZYME == "wt", 10, 7) * S / (3 * (1 + INHIBITOR / 6) + S)
DATA = {"s": S, "i": INHIBITOR, "e": ENZYME, "v": RATE + np.random.default_rng(0).normal(0, 0.1, 48)}
EQUATION = "v = top[e]*s/(k*(1 + i/j) + s)"


@pytest.mark.parametrize("text", [EQUATION, "v ~ e + i + log(s)"])
@pytest.mark.parametrize("enzyme", ["wt", "mut"])
def test_the_root_and_its_limits_are_on_that_levels_band(text, enzyme, tmp_path):
    fit = phifit.fit(text, DATA)
    fit.save(tmp_path / "fit.json")
    for one in fit, phifit.load(tmp_path / "fit.json"):
        found = one.inverse(3.0, at={"e": enzyme, "i": 5})
        s = [found[name][0] for name in ("x", "lower", "upper")]
        band = fit.interval({"s": s, "e": [enzyme] * 3, "i": [5] * 3}, "prediction")
        assert_allclose([band["fit"][0], band["upper"][1], band["lower"][2]], 3.0, 1e-7)


def test_levels_may_be_numbers():
    fit = phifit.fit("v = top*s/(k[i] + s)", DATA)
    top, _, k, _ = fit.coef
    assert_allclose(fit.inverse(3.0, at={"i": 5})["x"][0], 3 * k / (top - 3))


@pytest.mark.parametrize(
    ("at", "words"),
    [
        (None, "in at="),
        ({"s": 1, "i": 0}, "one numeric input"),
        ({"e": "other", "i": 0}, "never saw"),
        ({"e": "wt", "i": np.nan}, "missing value"),
        ({"e": ["wt", "mut"], "i": 0}, "one value for each"),
        ({"enzyme": "wt"}, "at names"),
    ],
)
def test_what_leaves_no_single_curve_is_refused(at, words):
    with pytest.raises(phifit.PhifitError, match=words):
        phifit.fit(EQUATION, DATA).inverse(3.0, at=at)
