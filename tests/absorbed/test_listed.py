"""`C(g)` with many levels is eliminated, and gives what a column for each level gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.absorbed import listed
from phifit.api import many_levels

rng = np.random.default_rng(5)
DATA = {"g": np.r_[40, rng.integers(40, size=299)], "h": rng.choice(list("abcdefghijkl"), 300)}
DATA |= {"x": rng.normal(size=300), "k": rng.choice(["u", "v"], 300), "w": rng.uniform(1, 3, 300)}
DATA["y"] = DATA["x"] * (1 + rng.normal(size=300)) + DATA["g"] % 5


def both(formula, monkeypatch, **options):
    columns = phifit.fit(formula, DATA, **options)
    monkeypatch.setattr(many_levels, "MANY_LEVELS", 20)
    monkeypatch.setattr(listed, "SEVERAL_LEVELS", 5)
    eliminated = phifit.fit(formula, DATA, **options)
    assert eliminated.model.design.absorbed and not columns.model.design.absorbed
    return eliminated, columns


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ k + C(g, reference=7) + poly(w, 2)", {"weights": "w"}),
        ("y ~ h + x + C(g)", {}),
        ("y ~ C(g)", {"sigma": "w"}),
        ("y ~ x + C(g) - 1", {"se": "HC1"}),
        ("y ~ x + C(g) + k", {"se": "HC3", "weights": "w"}),
    ],
)
def test_every_coefficient_and_error_is_listed(formula, options, monkeypatch, tmp_path):
    fit, expected = both(formula, monkeypatch, **options)
    fit.save(tmp_path / "model.json")
    for one in fit, phifit.load(tmp_path / "model.json"):
        assert (one.names, one.n, one.df_resid) == (expected.names, expected.n, expected.df_resid)
        assert_allclose([one.coef, one.se], [expected.coef, expected.se], 1e-8)
        assert_allclose(one.interval(DATA)["fit"], expected.fitted, atol=1e-10)
    if not options.keys() & {"se", "sigma"}:
        assert_allclose(*([one.stats()[key] for key in ("r2", "f", "aic")] for one in (fit, expected)))


def test_what_needs_the_columns_makes_them(monkeypatch):
    fit, expected = both("y ~ x + C(g)", monkeypatch)
    assert fit.test("x = 1").statistic == pytest.approx(expected.test("x = 1").statistic)
    assert "spelt_out" not in vars(fit)
    assert fit.test("C(g)").statistic == pytest.approx(expected.test("C(g)").statistic)
    assert_allclose(fit.cov, expected.cov)


def test_more_levels_than_there_can_be_columns():
    g, x = np.arange(18_000) // 3, np.random.default_rng(0).normal(size=18_000)
    fit = phifit.fit("y ~ x + C(g)", {"g": g, "x": x, "y": 1 + 2 * x + g / 100})
    assert fit.names[-1] == "C(g)[T.5999]"
    assert_allclose(fit.coef, np.r_[1, 2, np.arange(1, 6000) / 100], 1e-10)
    assert "5,999" in str(fit)
    with pytest.raises(phifit.PhifitError, match="identifier"):
        phifit.fit("y ~ x + C(g)", {"g": np.arange(18_000), "x": x, "y": x})


@pytest.mark.parametrize(("loss", "keys"), [("l2", ["r2", "adj_r2", "f", "f_df1"]), ("l1", ["pseudo_r2"])])
def test_r2_is_uncentred_without_an_intercept(loss, keys, monkeypatch):
    fits = both("y ~ x + C(g) - 1", monkeypatch, loss=loss)
    assert_allclose(*([one.stats()[key] for key in keys] for one in fits))
