"""The spread that prediction and inverse intervals give a new reading."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import phifit
from tests.support import shared

X = np.linspace(1, 50, 40)
DATA = {"x": X, "y": (3 + 2 * X) * (1 + 0.05 * np.random.default_rng(0).standard_normal(40)), "s": 0.1 * X}
NEW = {"x": np.array([2.0, 45.0]), "s": np.array([0.3, 4.0])}


def ends(fit, new=NEW, **given):
    return fit.interval(new, "prediction", **given).to_numpy()


def test_york():
    fit = phifit.fit("y ~ x", shared("reference/bench/york.csv"), sigma="sy")
    found = fit.coef[1], fit.se[1], fit.stats()["chi2"], fit.df_resid
    assert_allclose(found, [-0.610813, 0.030087, 34.3452, 8], rtol=2e-5)


def test_toluene():
    fit = phifit.fit("peak_area ~ amount", shared("reference/bench/toluene.csv"), weights="1/amount**2")
    assert_allclose(fit.inverse(200).select("lower", "upper").row(0), [70.9, 529.9], atol=0.05)


@pytest.mark.parametrize(
    ("rule", "weights"),
    [
        ("1/x**2", lambda fitted: NEW["x"] ** -2),
        ("1/fitted**2", lambda fitted: fitted**-2),
        ("1/y**2", lambda fitted: fitted**-2),
        ("1/(s*x)", lambda fitted: 1 / (NEW["s"] * NEW["x"])),
        ("s", lambda fitted: NEW["s"]),
    ],
)
def test_a_model_remembers_its_rule(rule, weights, tmp_path):
    fit = phifit.fit("y ~ x", DATA, weights=rule)
    expected = ends(fit, weights=weights(fit.predict(NEW)))
    fit.save(tmp_path / "m.json")
    for each in fit, phifit.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(ends(each), expected)


@pytest.mark.parametrize("options", [{"weights": "auto"}, {"weights": "1/x"}, {"sigma": "0.05*fitted"}])
def test_an_inverse_interval_ends_where_the_band_does(options, tmp_path):
    phifit.fit("y ~ x", DATA, **options).save(tmp_path / "m.json")
    fit, y = phifit.load(tmp_path / "m.json"), np.array([6.0, 95.0])
    found = fit.inverse(y)
    assert_allclose([ends(fit, found["lower"])[:, 2], ends(fit, found["upper"])[:, 1]], [y, y], rtol=1e-8)


def test_one_number_counts_readings_under_a_rule():
    fit = phifit.fit("y ~ x", DATA, weights="1/x**2")
    assert_allclose(ends(fit, weights=3), ends(fit, weights=3 / NEW["x"] ** 2))
    assert_allclose(ends(fit, weights="3/x**2"), ends(fit, weights=3))
    with pytest.raises(phifit.PhifitError, match="how many readings"):
        ends(fit, weights=0.25)


def test_a_known_sigma_is_the_spread_of_a_new_reading():
    fit = phifit.fit("y ~ x", DATA, sigma="s")
    phi = np.c_[np.ones(2), NEW["x"]]
    reach = norm.ppf(0.975) * np.sqrt(((phi @ fit.cov) * phi).sum(axis=1) + NEW["s"] ** 2)
    for found in ends(fit), ends(fit, NEW["x"], sigma=NEW["s"]), ends(fit, sigma=2 * NEW["s"], weights=4):
        assert_allclose(found[:, 2] - found[:, 0], reach)


@pytest.mark.parametrize(("option", "cause"), [("weights", "own weight"), ("sigma", 'no "s"')])
def test_a_spread_that_cannot_be_known_is_warned_of(option, cause):
    fit = phifit.fit("y ~ x", DATA, **{option: "s"})
    with pytest.warns(phifit.PhifitWarning, match=cause):
        fit.inverse(50)


def test_a_rule_without_a_value_gives_no_band():
    with pytest.warns(phifit.PhifitWarning, match="no valid weight"):
        found = ends(phifit.fit("y ~ x", DATA, weights="1/x"), [-1.0, 0.0])
    assert np.isnan(found[0, 1]) and np.isfinite(found[1]).all()


def test_a_picture_has_error_bars_and_weighted_residuals():
    fit = phifit.fit("y ~ x", DATA, sigma="s")
    bars = next(each for each in fit.plot().collections if hasattr(each, "get_segments"))
    assert_allclose(np.ptp(np.array(bars.get_segments())[:, :, 1], axis=1), 2 * DATA["s"])
    drawn = fit.plot(kind="residuals").collections[0].get_offsets()[:, 1]
    assert_allclose(drawn, (DATA["y"] - fit.predict(X)) / DATA["s"])
