"""`back=`, `unseen=`, `extrapolate=` and the weight of a new reading, against closed forms."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import phifit
from phifit import PhifitError, PhifitWarning

RNG = np.random.default_rng(3)
X, Z = np.linspace(1, 10, 40), RNG.uniform(1, 3, 40)
DATA = {"x": X, "z": Z, "y": (2 + 3 * X) * RNG.lognormal(0, 0.05, 40), "w": RNG.uniform(1e3, 4e3, 40)}
NEW = {"x": [2.0, 7.0], "z": np.array([1.5, 2.5])}


def fieller(x, y, weights, reading, weight):
    """The root and limits of a weighted line, from the quadratic that they solve."""
    phi = np.column_stack([np.ones(x.size), x])
    inverse = np.linalg.inv(phi.T * weights @ phi)
    a, b = inverse @ (phi.T * weights @ y)
    k = stats.t.ppf(0.975, x.size - 2) ** 2 * (weights * (y - a - b * x) ** 2).sum() / (x.size - 2)
    gap, (v00, v01, _, v11) = a - reading, k * inverse.ravel()
    return [-gap / b, *sorted(np.roots([b**2 - v11, 2 * (gap * b - v01), gap**2 - v00 - k / weight]))]


def limits(table):
    return table.select("x", "lower", "upper").to_numpy()


@pytest.mark.parametrize(
    ("left", "undo"),
    [
        ("log10(y + 1)", lambda v: 10**v - 1),
        ("sqrt(y)", np.square),
        ("I(1/y)", lambda v: 1 / v[:, [0, 2, 1]]),
        ("log(y/z)", lambda v: np.exp(v) * NEW["z"][:, None]),
        ("I(x/y)", lambda v: np.array(NEW["x"])[:, None] / v[:, [0, 2, 1]]),
        ("scale(y)", lambda v: v * DATA["y"].std(ddof=1) + DATA["y"].mean()),
    ],
)
def test_back_undoes_the_left_side(left, undo, tmp_path):
    phifit.fit(f"{left} ~ log(x)", DATA).save(tmp_path / "model.json")
    fit = phifit.load(tmp_path / "model.json")
    expected = undo(fit.interval(NEW).to_numpy())
    assert_allclose(fit.interval(NEW, back=True).to_numpy(), expected, 1e-12)
    assert_allclose(fit.predict(NEW, back=True), expected[:, 0], 1e-12)
    at = {"z": NEW["z"]} if "z" in left else None
    assert_allclose(fit.inverse(expected[:, 0], back=True, at=at)["x"], NEW["x"], 1e-9)
    # A reading on the band's edge at some x has that x as one of its limits.
    ends = limits(fit.inverse(expected[:, 1], "confidence", back=True, at=at))[:, 1:]
    assert_allclose(np.abs(ends.T - NEW["x"]).min(axis=0), 0, atol=1e-8)


def test_back_serves_a_fit_that_absorbs_a_category():
    data, new = DATA | {"g": ["a", "b"] * 20}, NEW | {"g": ["b", "new"]}
    absorbed, listed = phifit.fit("log(y) ~ x | g", data), phifit.fit("log(y) ~ x + g", data)
    assert_allclose(absorbed.predict(new, back=True, unseen="nan"), np.exp(listed.predict(new, unseen="nan")))
    assert_allclose(absorbed.residuals, listed.residuals, atol=1e-12)


def test_back_says_what_it_cannot_do():
    ratio = phifit.fit("log(z/y) ~ x", DATA)
    assert_allclose(ratio.predict(NEW, back="y"), NEW["z"] / np.exp(ratio.predict(NEW)))
    for call, words in [
        (lambda: ratio.predict(NEW, back=True), 'need "y".*back="y"'),
        (lambda: ratio.predict(NEW, back="w"), "names no column"),
        (lambda: ratio.inverse(3, back="y"), 'needs "z"'),
        (lambda: ratio.predict(NEW, back=2), "True, False"),
        (lambda: ratio.predict(NEW, unseen="zero"), '"error" or "nan"'),
        (lambda: phifit.fit("abs(y) ~ x", DATA).predict(NEW, back=True), "no inverse"),
    ]:
        with pytest.raises(PhifitError, match=words):
            call()
    root = phifit.fit("sqrt(y) ~ x", DATA)
    with pytest.warns(PhifitWarning, match="never takes"):
        assert np.isnan(root.predict([-50], back=True)).all()
    assert "has no value" in root.inverse(-1, back=True)["note"][0]
    with pytest.warns(PhifitWarning, match="taken to be positive"):
        phifit.fit("I(y**2) ~ x", DATA).predict(NEW, back=True)
    with pytest.warns(PhifitWarning, match="1 − τ"):
        phifit.fit_quantiles("I(1/y) ~ log(x)", DATA, [0.2, 0.8], se=None).predict(NEW, back=True)


def test_an_extrapolated_line_has_fiellers_interval():
    fit, readings = phifit.fit("y ~ x", DATA), [-20.0, 15.0, 500.0]
    found = fit.inverse(readings, extrapolate=True)
    assert_allclose(limits(found), [fieller(X, DATA["y"], np.ones(40), y, 1) for y in readings], 1e-9)
    assert [note.startswith("extrapolated") for note in found["note"]] == [True, False, True]
    assert fit.inverse(readings)["x"].is_nan().to_list() == [True, False, True]


@pytest.mark.parametrize(
    ("formula", "truth", "reached", "never"),
    [
        ("y ~ poly(x, 2)", lambda x: 30 * x - x**2, [-3, 0.5, 14], 226),
        ("y ~ log(x)", np.log, [1e-7, 0.5, 1e5], 1e3),
        ("y ~ I(1/x)", lambda x: 1 + 1 / x, [1e-4, 300], 0.5),
        ("y = a*x/(k + x)", lambda x: 5 * x / (2 + x), [0.01, 400], 5.5),
        ("y = a*exp(k*x)", lambda x: np.exp(x / 2), [-20, 60], -1),
    ],
)
def test_extrapolation_follows_the_curve_until_it_turns_or_ends(formula, truth, reached, never):
    fit = phifit.fit(formula, {"x": X, "y": truth(X)})
    found = fit.inverse([*truth(np.array(reached, float)), never], extrapolate=True)
    assert_allclose(found["x"], [*reached, np.nan], 1e-6)
    assert "turns, levels off or ends" in found["note"][-1]


def test_extrapolation_does_not_choose_between_two_arms():
    found = phifit.fit("y ~ poly(x, 2)", {"x": X, "y": (X - 5) ** 2}).inverse(100, extrapolate=True)
    assert np.isnan(found["x"][0]) and found["note"][0].endswith("-5, 15")


@pytest.mark.parametrize("weights", ["w", DATA["w"], "w/1"])
def test_an_inverse_has_limits_only_where_the_readings_weight_is_known(weights):
    fit = phifit.fit("y ~ x", DATA, weights=weights)
    expected = [fieller(X, DATA["y"], DATA["w"], y, w) for y, w in [(10, 2e3), (20, 3e3)]]
    with pytest.warns(PhifitWarning, match="limits are NaN"):
        unknown = fit.inverse([10, 20])
    assert_allclose(limits(unknown), np.array(expected) * [1, np.nan, np.nan])
    assert "weight" in unknown["note"][0]
    with warnings.catch_warnings(action="error"):
        assert_allclose(limits(fit.inverse([10, 20], weights=[2e3, 3e3])), expected)
        assert_allclose(limits(fit.inverse([10, 20], weights="v", at={"v": [2e3, 3e3]})), expected)
        assert np.isfinite(limits(fit.inverse(10, "confidence"))).all()
        if isinstance(weights, str):
            assert_allclose(limits(fit.inverse([10, 20], at={"w": [2e3, 3e3]})), expected)
            assert_allclose(limits(fit.inverse(10, at={"w": 2e3})), expected[:1])
            assert "no valid weight" in fit.inverse(10, at={"w": -1})["note"][0]


def test_a_rule_on_the_response_is_read_through_the_left_side():
    fit, y = phifit.fit("log(y) ~ x", DATA, weights="y**2"), np.array([10.0, 20.0])
    expected = fit.interval(NEW, "prediction", weights=np.exp(2 * fit.predict(NEW)))
    assert_allclose(fit.interval(NEW, "prediction").to_numpy(), expected.to_numpy(), 1e-12)
    lower = fit.inverse(y, back=True)["lower"].to_numpy()
    assert_allclose(fit.interval(lower, "prediction", back=True)["upper"], y, 1e-9)


def test_an_unseen_level_leaves_the_rows_own_weights_to_be_read():
    fit = phifit.fit("y ~ x + g", DATA | {"g": ["a", "b"] * 20}, weights="w")
    new = pl.DataFrame({"x": [2.0, 3.0], "g": ["new", "b"], "w": [1e3, 2e3]})
    found = fit.interval(new, "prediction", unseen="nan").to_numpy()
    assert np.isnan(found[0]).all()
    assert_array_equal(found[1:], fit.interval(new[1:], "prediction").to_numpy())


def test_residuals_of_arrays_files_and_several_responses(tmp_path, monkeypatch):
    monkeypatch.setattr("phifit.data.files.table.RESIDENT_BYTES", 0)
    y = np.where(np.arange(40) % 13 == 0, np.nan, DATA["y"])
    line = np.polyfit(X[~np.isnan(y)], y[~np.isnan(y)], 1)
    expected = y - np.polyval(line, X)
    pl.DataFrame({"x": X, "y": y}).write_parquet(path := tmp_path / "rows.parquet")
    for fit in phifit.fit(X, y), phifit.fit("y ~ x", path):
        assert_allclose(fit.residuals, expected, atol=1e-12)
    both = phifit.fit(X, np.column_stack([y, 2 * y]))
    assert_allclose(both.residuals, np.outer(expected, [1, 2]), atol=1e-12)
    assert_allclose(both.params["x"], line[0] * np.array([1, 2]))
