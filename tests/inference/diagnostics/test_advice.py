"""Advice works as it is written; and sets of fits, smooths and few rows are checked too."""

import pickle
import shlex

import numpy as np
import pytest
from scipy.signal import lfilter

import phifit
from phifit.cli.messages import reworded
from phifit.notes import Option

CHECKS = {"wrong_shape", "unequal_spread", "serial_correlation"}
X = np.linspace(0.5, 10, 150)


def noise(seed=0, size=X.size):
    return np.random.default_rng(seed).standard_normal(size)


def said(result):
    return [note.code for note in result.notes if note.code in CHECKS]


def note_of(result, code):
    (note,) = (note for note in result.notes if note.code == code)
    return note


def options_of(note):
    return {part.name: part.value for part in note.parts if isinstance(part, Option)}


def flagged(fit):
    """Those of `outliers`, which the picture and the summary must name as well."""
    rows, points = fit.row_columns(flagged=True)["row"].tolist(), fit.plot_data().points
    assert sorted(points.figures["row"][points.flagged]) == rows
    assert ("Flagged as outliers" in str(fit)) == bool(rows)
    return rows


BENT, WIDENING = 2 * X - 0.08 * X**2 + 0.2 * noise(), 2 * X * (1 + 0.12 * noise())
DRIFTING = 2 * X + 0.2 * lfilter([1], [1, -0.7], noise())


@pytest.mark.parametrize(
    ("curve", "term"), [(X**2, "poly(x, 2)"), (X**3 / 20, "poly(x, 3)"), (np.sin(2 * X), "s(x)")]
)
def test_the_first_curve_that_is_offered_fits(curve, term):
    data = {"x": X, "y": curve + 0.2 * noise()}
    assert f"such as {term}" in note_of(phifit.fit("y ~ x", data), "wrong_shape")
    assert said(phifit.fit(f"y ~ {term}", data)) == []


def test_a_spread_along_another_input_gets_a_rule_that_a_shell_can_take():
    z = np.random.default_rng(1).uniform(1, 10, X.size)
    data = {"x": X, "load N": z, "y": 2 * X + 0.1 * z * noise()}
    note = note_of(phifit.fit("y ~ .", data), "unequal_spread")
    assert (rule := options_of(note)["weights"]) == "1/`load N`**2"
    assert f"--weights {shlex.quote(rule)}" in reworded(note)
    assert said(phifit.fit("y ~ .", data, weights=rule)) == []


def test_no_weights_are_offered_where_no_rule_follows_the_spread():
    y = X + (0.1 + np.exp(-np.square(X - 5))) * noise()
    assert options_of(note_of(phifit.fit(X, y), "unequal_spread")) == {"se": "HC3"}


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {"penalty": phifit.Ridge(1e-3)}), ("y ~ x", {"constraints": "x >= 0"}), ("y ~ s(x)", {})],
)
def test_the_loss_to_compare_with_takes_the_same_options(formula, options):
    data = {"x": X, "y": 2 * X + 0.2 * noise() + 15 * (X[-1] == X)}
    advice = options_of(note_of(phifit.fit(formula, data, **options), "influential_rows"))
    assert flagged(phifit.fit(formula, data, **options, **advice)) == [X.size - 1]


def test_an_outlier_does_not_hide_the_spread_from_auto():
    y = WIDENING + 25 * (np.arange(X.size) == 60)
    fit = phifit.fit(X, y, weights="auto")
    assert fit.weight_rule.curve is not None and said(fit) == []


def test_the_weights_offered_for_a_wrong_sigma_give_the_same_fit():
    data = {"x": X, "y": WIDENING}
    fit = phifit.fit("y ~ x", data, sigma="0.02*x + 0.01")
    other = phifit.fit("y ~ x", data, **options_of(note_of(fit, "sigma_mismatch")))
    np.testing.assert_allclose(other.coef, fit.coef)


def test_a_series_that_grows_is_not_taken_for_one_sorted_by_y():
    x = np.cumsum(1 + 0.7 * noise(1))
    y = x + 0.3 * lfilter([1], [1, -0.9], noise())
    assert np.mean(np.diff(y) > 0) > 0.9 and (np.diff(x) < 0).any()
    assert said(phifit.fit(x, y)) == ["serial_correlation"]


@pytest.mark.parametrize(
    ("x", "curve", "sd", "rows", "least"),
    [
        (np.linspace(0.5, 10, 12), lambda x: 2 * x - 0.08 * x**2, lambda x: 0.2 + 0 * x, range(3, 9), 18),
        (np.repeat(4.6 * 5.0 ** np.arange(6), 4), lambda x: 2 * x, lambda x: 0.24 * x, range(4), 8),
    ],
)
def test_among_few_rows_an_outlier_cannot_hide_in_a_bend_or_a_narrow_end(x, curve, sd, rows, least):
    found = 0
    for seed in range(20):
        errors, row = noise(seed, x.size), rows[seed % len(rows)]
        errors[row] = 10 * (-1) ** (seed // len(rows))
        found += row in flagged(phifit.fit(x, curve(x) + sd(x) * errors))
    assert found >= least


@pytest.mark.parametrize("size", [25, 150])
def test_a_smooth_flags_its_outlier_and_nothing_else(size):
    x = np.linspace(0, 6, size)
    y = np.sin(x) + 0.1 * noise(0, size)
    assert phifit.fit("y ~ s(x)", {"x": x, "y": y}).notes == ()
    y[size // 3] += 1
    assert flagged(phifit.fit("y ~ s(x)", {"x": x, "y": y})) == [size // 3]


def test_what_a_penalty_shrinks_is_no_bend():
    x, z = np.random.default_rng(0).uniform(0, 10, (2, 300))
    y = np.sin(x / 2) * np.cos(z / 3) + 0.2 * noise(1, 300)
    assert said(phifit.fit("y ~ s(x, z)", {"x": x, "z": z, "y": y})) == []


def test_a_smooth_of_correlated_rows_is_printed_with_advice_that_holds():
    x = np.random.default_rng(1).permutation(X)
    data = {"x": x, "y": np.sin(x) + DRIFTING - 2 * X}
    assert 'se="HAC"' in str(phifit.fit("y ~ s(x)", data))
    assert said(phifit.fit("y ~ s(x)", data, se="HAC")) == []


@pytest.mark.parametrize(
    ("y", "codes"), [(BENT, ["wrong_shape"]), (DRIFTING, ["serial_correlation"]), (WIDENING, [])]
)
def test_several_quantiles_are_checked_once(y, codes):
    fan = phifit.fit_quantiles(X, y, [0.1, 0.5, 0.9])
    assert said(fan) == said(pickle.loads(pickle.dumps(fan))) == [note.code for note in fan.check()] == codes


def test_a_comparison_says_each_finding_once():
    result = phifit.compare(X, WIDENING + 40 * (X[-1] == X))
    assert [note.code for note in result.notes] == ["outliers", "unequal_spread"]
    assert [note.code for note in result.check()] == ["unequal_spread"]


def test_groups_name_those_that_fail_and_the_rows_that_are_ringed(tmp_path):
    y = np.r_[2 * X + 0.2 * noise(), BENT, 2 * X + 0.2 * noise(2)]
    y[310] += 5
    groups = phifit.fit_groups(
        "y ~ x", {"x": np.tile(X, 3), "y": y, "g": np.repeat(list("abc"), 150)}, by="g"
    )
    assert said(groups) == ["wrong_shape"] and note_of(groups, "wrong_shape").fields["groups"] == ["b"]
    assert "310  c" in str(groups)
    groups.save(tmp_path / "groups.json")
    assert phifit.load(tmp_path / "groups.json").notes == groups.notes == groups.check()


def test_one_alarm_among_many_groups_is_chance():
    x, g = np.tile(X[::5], 60), np.arange(60).repeat(30)
    groups = phifit.fit_groups("y ~ x", {"x": x, "y": x + noise(0, x.size), "g": g}, by="g")
    assert any(said(groups[key]) for key in groups)
    assert not CHECKS & {note.code for note in groups.check()}
