"""Several levels at once."""

import json
import pickle

import numpy as np
import pytest
from quantile_oracle import least_loss

import phifit
from phifit.errors import OptionError

B = {"x": np.arange(1.0, 10), "y": np.array([2.0, 5, 5, 9, 12, 12, 16, 40, 18])}


def fanning(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 2, (n, 3))
    return X, X.sum(axis=1) + (0.2 + X[:, 0]) * rng.standard_normal(n)


def test_each_level_is_optimal():
    X, y = fanning(300)
    weights, levels = np.random.default_rng(1).random(300), np.arange(1, 20) / 20
    fan = phifit.fit_quantiles(X, y, levels[::-1], weights=weights, se=None)
    np.testing.assert_array_equal(fan.levels, levels)
    np.testing.assert_allclose(fan.objective, [least_loss(X, y, tau, weights) for tau in levels], rtol=1e-10)
    assert fan.se is None


def test_levels_share_sweeps_and_equal_single_fits():
    X, y = fanning(40_001)
    fan = phifit.fit_quantiles(X, y, np.arange(1, 40) / 40)
    assert fan.fits[0].solution.sweeps < len(fan) / 2
    for level in 0.025, 0.3, 0.5, 0.975:
        alone = phifit.fit(X, y, loss=phifit.Quantile(level))
        np.testing.assert_allclose(fan[level].coef, alone.coef, rtol=1e-12)
        np.testing.assert_allclose(fan[level].se, alone.se, rtol=1e-9)


def test_predictions_are_rearranged_unless_told_otherwise():
    new, levels = {"x": [-5.0, np.nan, 5.0]}, [0.25, 0.5]
    raw = phifit.fit_quantiles("y ~ x", B, levels, rearrange=False).predict(new)
    np.testing.assert_allclose(raw, [[-10, -12], [np.nan, np.nan], [10, 34 / 3]])
    np.testing.assert_array_equal(phifit.fit_quantiles("y ~ x", B, levels).predict(new), np.sort(raw))


def test_notes_count_crossings_and_name_levels():
    X, y = fanning(60)
    fan = phifit.fit_quantiles(X, y, [0.005, 0.01, *np.arange(1, 20) / 20], rearrange=False)
    crossed = (np.diff(fan.predict(X)) < -1e-9).any(axis=1).sum()
    assert any(f"cross at {crossed} of the 60 rows" in note for note in fan.notes)
    assert any(note.startswith("At 0.005, 0.01") and "too few rows" in note for note in fan.notes)
    assert not phifit.fit_quantiles(*fanning(2001), [0.2, 0.8]).notes


def test_table_and_json_mark_a_level_without_errors():
    fan = phifit.fit_quantiles(*fanning(200), [0.001, 0.5])
    table = fan.table()
    assert table.columns[:4] == ["level", "term", "estimate", "se"]
    np.testing.assert_array_equal(table["se"], fan.se.ravel())
    assert np.isnan(fan.se[0]).all()
    data = json.loads(json.dumps(fan.to_dict(), allow_nan=False))
    assert data["se"]["Intercept"] == [None, fan.se[1, 0]]


def test_a_redundant_column_is_warned_of_once():
    with pytest.warns(phifit.PhifitWarning) as caught:
        fan = phifit.fit_quantiles("y ~ x + z", B | {"z": 2 * B["x"]})
    assert len(caught) == 1
    assert fan.aliased == ("z",)
    assert np.isnan(fan.coef[:, 2]).all()


def test_auto_sizes_are_shared_by_all_levels():
    x, noise = np.random.default_rng(2).uniform(-1, 1, (2, 400))
    fan = phifit.fit_quantiles("y ~ poly(x, auto)", {"x": x, "y": 5 * x**2 + noise}, [0.2, 0.5])
    assert fan.coef.shape == (2, 3)
    assert sum("degree 2" in note for note in fan.notes) == 1


def test_saving_and_pickling_keep_predictions_and_notes(tmp_path):
    fan, new = phifit.fit_quantiles("y ~ x", B, [0.25, 0.5, 0.75]), {"x": [-5.0, 3.0]}
    fan.save(tmp_path / "fan.json")
    for copy in phifit.load(tmp_path / "fan.json"), pickle.loads(pickle.dumps(fan)):
        np.testing.assert_array_equal(copy.predict(new), fan.predict(new))
        assert copy.notes == fan.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": []}, "0 levels"),
        ({"levels": [0.5, 90]}, "90 is not strictly between"),
        ({"levels": [0.5, float("nan")]}, "nan is not strictly between"),
        ({"levels": [0.5, 0.5]}, "given twice"),
        ({"levels": "0.5"}, "is the text"),
        ({"rearrange": "no"}, "rearrange"),
        ({"se": "HC3"}, "HC3"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        phifit.fit_quantiles("y ~ x", B, **options)


def test_a_level_that_was_not_fitted_is_an_error():
    with pytest.raises(OptionError, match=r"0\.1, 0\.5, 0\.9"):
        phifit.fit_quantiles("y ~ x", B)[0.7]
