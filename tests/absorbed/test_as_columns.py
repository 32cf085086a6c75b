"""An eliminated category loses nothing that its columns give: errors, covariance, intervals and checks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.results.fit import listed
from tests.absorbed.test_listed import DATA, both

DATA |= {"c": np.arange(300) % 25, "times": 1 + np.arange(300) % 3}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ k + C(g, reference=7) + poly(w, 2) + h", {}),
        ("y ~ 0 + C(g) + x", {"cluster": "c", "counts": "times"}),
        ("y ~ h + x + C(g)", {"cluster": "g", "weights": "w"}),
        ("y ~ x + C(g) + h", {"se": "HC3", "weights": "w"}),
    ],
)
def test_errors_and_intervals_outlive_the_rows(formula, options, monkeypatch, tmp_path):
    fit, expected = both(formula, monkeypatch, **options)
    assert_allclose(fit.se, expected.se, 1e-7)
    assert fit.stats() == pytest.approx(expected.stats(), 1e-6)
    fit.save(tmp_path / "model.json")
    copies = fit, phifit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))
    monkeypatch.setattr(listed, "solve", None)
    for one in copies:
        assert_allclose(one.cov, expected.cov, 1e-6, 1e-10)
        assert_allclose(one.design(DATA), expected.design(DATA))
        assert_allclose(one.interval(DATA)["upper"], expected.interval(DATA)["upper"], 1e-7)
        asked = f"{fit.names[20]} = 1"
        assert one.test(asked).p_value == pytest.approx(expected.test(asked).p_value)


def test_the_covariance_of_a_median_fit_agrees_with_its_errors(monkeypatch):
    fit, _ = both("y ~ x + C(g)", monkeypatch, loss="l1")
    assert_allclose(np.sqrt(fit.cov.diagonal()), fit.se)
    fit = phifit.fit("y ~ x + C(g)", DATA, loss="huber", cluster="k")
    assert np.isfinite(fit.se).all() and (pickle.loads(pickle.dumps(fit)).se == fit.se).all()


@pytest.mark.parametrize("formula", ["y ~ x + C(g) + h", "y ~ k + C(g)", "y ~ 0 + C(g) + x"])
def test_every_statistic_is_that_of_the_columns(formula, monkeypatch):
    fit, expected = both(formula, monkeypatch)
    assert fit.stats() == pytest.approx(expected.stats())


def test_a_panel_is_checked_for_shape_spread_and_order():
    rng = np.random.default_rng(0)
    g, (x, noise) = np.arange(1200) // 40, rng.normal(size=(2, 1200))
    drift = np.convolve(noise, np.ones(3), "same")
    flaws = {"wrong_shape": x**2 + noise, "unequal_spread": np.exp(x) * noise, "serial_correlation": drift}
    for code, errors in {None: noise, **flaws}.items():
        notes = phifit.fit("y ~ x | g", {"g": g, "x": x, "y": x + g % 7 + errors}).check()
        assert code in [note.code for note in notes] if code else not notes


def test_levels_that_are_dates_in_a_file_are_dates_to_where_and_predict(tmp_path):
    lines = [f"2024-01-0{1 + i % 4} 06:00:00,{i % 5},{i * i % 7}" for i in range(40)]
    (path := tmp_path / "panel.csv").write_text("\n".join(["at,x,y", *lines]))
    assert phifit.fit("y ~ x | at", path, where="at >= '2024-01-02'").n == 30
    fit, new = phifit.fit("y ~ x | at", path), {"at": np.array(["2024-01-02T06"], "M8[s]"), "x": [1]}
    assert fit.predict(new)[0] == pytest.approx(fit.fitted[1])


def test_one_wild_row_is_flagged_where_leverage_is_not_known(monkeypatch):
    monkeypatch.setattr("phifit.absorbed.leverage.MOST_OTHERS", 3)
    monkeypatch.setattr("phifit.inference.diagnostics.review.SURVEY_ROWS", 100)
    rng = np.random.default_rng(1)
    data = {"g": np.arange(2000) // 20, "t": np.arange(2000) % 20, "y": rng.normal(size=2000)}
    data["y"][777] += 12
    assert "Flagged as outliers" in str(phifit.fit("y ~ 1 | g + t", data))


def test_absorbed_levels_have_no_reference_for_groups_to_lack():
    data = DATA | {"half": DATA["g"] % 2}
    assert "other_reference" not in [x.code for x in phifit.fit_groups("y ~ x | g", data, by="half").notes]
