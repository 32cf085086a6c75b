"""Losses other than least squares with absorbed categories, against HiGHS and against indicator columns."""

import numpy as np
import pytest
from quantile_oracle import check_loss, least_loss

import phifit
from phifit.absorbed import panel as panels
from phifit.data.files import table as files
from phifit.data.files.text import blocks


def panel(sizes, seed=0, years=4):
    """Shuffled rows, whose inputs go with the effects. The slopes are 1 and −0.5."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    effects, year = rng.standard_normal(len(sizes))[g], rng.integers(years, size=g.size)
    a, b = rng.standard_normal((2, g.size)) + effects
    return {
        "y": a - b / 2 + 3 * effects + year + rng.standard_normal(g.size),
        "a": a,
        "b": b,
        "g": g,
        "year": year,
    }


def unbalanced(levels, seed=0):
    return 1 + np.random.default_rng(seed).geometric(0.25, levels)


def indicators(data):
    return np.column_stack(
        [data["a"], data["b"], *(np.eye(data[x].max() + 1)[data[x]] for x in ("g", "year"))]
    )


@pytest.mark.parametrize("tau", [0.5, 0.15])
@pytest.mark.parametrize("kind", ["plain", "ties", "weights", "wild level"])
def test_quantiles_reach_the_optimum_of_highs(tau, kind, monkeypatch):
    monkeypatch.setattr(panels, "PIECE_ROWS", 256)
    data, rng = panel(unbalanced(120)), np.random.default_rng(1)
    weights = np.exp(rng.standard_normal(data["y"].size)) if kind == "weights" else np.ones(data["y"].size)
    if kind == "ties":
        data |= {name: data[name].round() for name in "yab"}
    if kind == "wild level":
        data["y"] = np.where(data["g"] == 7, 1e4 * rng.standard_normal(weights.size), data["y"])
    fit = phifit.fit("y ~ a + b | g + year", data, loss=f"q{tau}", weights=weights, se=None)
    best = least_loss(indicators(data), data["y"], tau, weights)
    assert check_loss(data["y"] - fit.predict(data), tau, weights) == pytest.approx(best, rel=1e-10)
    assert fit.objective == pytest.approx(best, rel=1e-10)


@pytest.mark.parametrize("loss", ["huber", phifit.Huber(scale=0.5), "mm", "l1.4", "l3", "e0.8"], ids=str)
def test_the_fit_is_that_with_a_column_for_each_level(loss):
    data, rng = panel(8 + unbalanced(12)), np.random.default_rng(2)
    data["y"][::11] += 12
    weights, counts = rng.uniform(0.5, 2, data["y"].size), rng.integers(1, 3, data["y"].size)
    absorbed, spelt = (
        phifit.fit(formula, data, loss=loss, weights=weights, counts=counts, se=None)
        for formula in ("y ~ a + b | g + year", "y ~ a + b + C(g) + C(year)")
    )
    np.testing.assert_allclose(absorbed.predict(data), spelt.predict(data), atol=1e-7)
    assert absorbed.objective == pytest.approx(spelt.objective, rel=1e-8)
    assert (absorbed.scale or 0) == pytest.approx(spelt.scale or 0, rel=1e-8)


def test_an_effect_that_is_not_unique_is_the_middle_of_its_range_and_is_named():
    data = {"y": [1.0, 2, 4, 9, 5, 6, 20], "g": list("aaaabbb")}
    fit = phifit.fit("y ~ 1 | g", data, loss="l1", se=None)
    assert list(fit.effects()["effect"]) == [3, 6] and fit.solution.unique is False
    assert "coefficients are unique" in fit.notes[0]
    assert phifit.fit("y ~ 1 | g", data, loss="q0.4", se=None).solution.unique


def test_slopes_that_are_not_unique_are_named():
    data = {"y": [0.0, 1, 0, 3], "x": [0, 1, 0, 1], "g": list("aabb")}
    fit = phifit.fit("y ~ x | g", data, loss="l1", se=None)
    assert 1 <= fit.coef[0] <= 3 and "other coefficients" in fit.notes[0]


@pytest.mark.parametrize("loss", ["l1", "huber", "mm"])
def test_units_and_origins_change_nothing_beside_a_fill_value(loss):
    data = panel(np.full(80, 7))
    data["y"][3] = 1e20
    moved = data | {"y": 1e-9 * data["y"] + 1e-4, "a": 1e6 * (data["a"] + 1e5)}
    first, second = (phifit.fit("y ~ a + b | g + year", one, loss=loss) for one in (data, moved))
    np.testing.assert_allclose(second.coef * [1e15, 1e9], first.coef, rtol=1e-7)
    np.testing.assert_allclose(second.se * [1e15, 1e9], first.se, rtol=1e-3)


@pytest.mark.parametrize("loss", ["l1", "q0.25", "l1.5"])
@pytest.mark.parametrize(("effects", "tolerance"), [("g", 1e-10), ("g + year", 1e-3)])
def test_the_order_of_the_rows_does_not_move_the_errors(loss, effects, tolerance):
    """Years whose effects are not unique end within rounding's reach of the middle of their range."""
    data = panel(np.full(100, 6), years=30)
    turned = {name: values[::-1] for name, values in data.items()}
    first, second = (phifit.fit(f"y ~ a + b | {effects}", one, loss=loss) for one in (data, turned))
    np.testing.assert_allclose(first.se, second.se, rtol=tolerance)


@pytest.mark.parametrize("loss", ["huber", "mm"])
def test_a_fit_through_most_rows_has_a_scale_of_zero(loss):
    data = panel(np.full(50, 9))
    data["y"] = 0.3 * data["a"] + 0.1 * data["g"] + 5.0 * (np.arange(450) % 50 == 0)
    fit = phifit.fit("y ~ a + b | g", data, loss=loss)
    assert fit.scale == 0 and fit.coef == pytest.approx([0.3, 0], abs=1e-13)


def test_mm_resists_bad_leverage_and_finds_a_rare_term():
    data = panel(np.full(500, 12), years=1)
    bad, data["rare"] = np.random.default_rng(3).random(6000) < 0.25, 1.0 * (np.arange(6000) % 700 == 0)
    bad &= data["rare"] == 0
    data |= {"a": data["a"] + 10 * bad, "y": data["y"] - 10 * bad + 40 * data["rare"]}
    fit = phifit.fit("y ~ a + b + rare | g", data, loss="mm")
    assert (np.abs(fit.coef - [1, -0.5, 40]) < [0.06, 0.06, 2]).all()


def test_mm_counts_a_level_that_is_made_of_outliers():
    data = panel(np.full(60, 10), years=1)
    data["y"][data["g"] == 4] = 1e3 * np.arange(10)
    fit = phifit.fit("y ~ a + b | g", data, loss="mm")
    assert [note.fields["count"] for note in fit.notes if note.code == "split_levels"] == [1]
    assert np.abs(fit.coef - [1, -0.5]).max() < 0.15


@pytest.mark.parametrize(("loss", "rows"), [("l1", 2), ("q0.7", 5), ("huber", 2), ("mm", 3), ("l1.5", 2)])
def test_errors_match_the_spread_of_the_slopes_on_small_levels(loss, rows):
    """Twenty independent inputs stand for as many replicates, and four fits make eighty."""
    rng, g, ratios = np.random.default_rng(4), np.repeat(np.arange(3000 // rows), rows), []
    for _ in range(4):
        data = {f"x{j}": rng.standard_normal(g.size) for j in range(20)}
        data |= {"y": rng.standard_normal(g.size) + g % 7, "g": g}
        fit = phifit.fit(f"y ~ {' + '.join(list(data)[:20])} | g", data, loss=loss)
        ratios += list(fit.coef / fit.se)
    assert 0.8 < np.sqrt(np.mean(np.square(ratios))) < 1.2


@pytest.mark.parametrize(("loss", "least"), [("huber", 0.87), ("l1.5", 0.87), ("e0.8", 0.87), ("mm", 0.8)])
def test_slopes_cover_where_a_few_levels_are_wide_in_x_and_y(loss, least):
    rng, g, covered = np.random.default_rng(0), np.arange(120) // 2, []
    for _ in range(60):
        values = rng.standard_normal((4, 120)) * np.exp(rng.standard_normal(60))[g]
        fit = phifit.fit("y ~ a + b + c | g", dict(zip("abcy", values, strict=True), g=g), loss=loss)
        covered += list(fit.columns()["p_value"] > 0.05)
    assert np.mean(covered) > least


@pytest.mark.parametrize(("levels", "years", "seed"), [(30, 5, 2), (200, 4, 1)])
def test_mm_finds_the_same_minimum_in_any_order_and_under_any_labels(levels, years, seed):
    rng, (g, t) = np.random.default_rng(seed), np.divmod(np.arange(levels * years), years)
    x = rng.normal(size=g.size) + rng.normal(size=levels)[g]
    y = x + rng.normal(size=levels)[g] + rng.normal(size=years)[t] + rng.normal(size=g.size)
    data, order = {"x": x, "y": y, "g": g, "t": t}, rng.permutation(g.size)
    first = phifit.fit("y ~ x | g + t", data, loss="mm")
    for other in {name: values[order] for name, values in data.items()}, data | {"g": -g, "t": -t}:
        second = phifit.fit("y ~ x | t + g", other, loss="mm")
        assert np.r_[second.coef, second.se, second.scale] == pytest.approx(
            np.r_[first.coef, first.se, first.scale]
        )


def test_on_large_levels_the_errors_are_those_of_theory():
    data = panel(np.full(310, 40), years=1)
    usual = phifit.fit("y ~ a + b + C(g)", data)
    for loss, efficiency in ("l1", 2 / np.pi), ("huber", 0.95), ("mm", 0.95):
        fit = phifit.fit("y ~ a + b + C(g)", data, loss=loss)
        np.testing.assert_allclose(fit.se, usual.se / np.sqrt(efficiency), rtol=0.12)
        widths = [
            np.diff(np.asarray(one.interval({"a": [0], "b": [0], "g": [5]}))[0, 1:]) for one in (fit, usual)
        ]
        assert widths[0] / widths[1] == pytest.approx(efficiency**-0.5, rel=0.12)


def test_clustered_errors_of_a_huber_fit_with_no_far_row_are_those_of_least_squares():
    data, options = panel(unbalanced(40)), {"cluster": "g"}
    wide = phifit.fit("y ~ a + b | g + year", data, loss=phifit.Huber(k=1000.0), **options)
    np.testing.assert_allclose(wide.se, phifit.fit("y ~ a + b | g + year", data, **options).se, rtol=1e-7)


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_errors_that_are_correlated_within_levels_call_for_clusters(loss):
    data = panel(np.full(150, 12), years=1)
    drifting = data | {"y": data["y"] + np.random.default_rng(6).standard_normal(150)[data["g"]] * data["a"]}
    for one, expected in (data, False), (drifting, True):
        codes = [note.code for note in phifit.fit("y ~ a + b | g", one, loss=loss).notes]
        assert ("clustered_errors" in codes) == expected


@pytest.mark.parametrize("loss", ["l2", "l1", "mm"])
def test_outliers_that_mask_each_other_in_a_level_are_flagged(loss):
    data = panel(np.full(100, 8), seed=1)
    planted = np.r_[np.flatnonzero(data["g"] == 3)[:3], np.flatnonzero(data["g"] == 9)[:1]]
    data["y"][planted[:3]] += 9
    data["a"][planted[3]] = 1e7
    assert list(phifit.fit("y ~ a + b | g + year", data, loss=loss).outliers()["row"]) == sorted(planted)


def test_a_second_large_category_is_refused_but_its_outliers_are_found():
    data = panel(np.full(1200, 8), years=1100)
    data["y"][[5, 50]] += [1e7, 12]
    with pytest.raises(phifit.PhifitError, match=r'1,000 levels in the others.*"year"'):
        phifit.fit("y ~ a + b | g + year", data, loss="huber")
    with pytest.raises(phifit.PhifitError, match="nid"):
        phifit.fit("y ~ a + b | g", data, loss="l1", se="nid")
    assert list(phifit.fit("y ~ a + b | g + year", data).outliers()["row"]) == [5, 50]


def test_each_quantile_has_effects_of_its_own(tmp_path):
    data = panel(np.full(40, 30), years=1)
    data["y"] += np.random.default_rng(5).standard_normal(1200) * np.exp(data["a"] / 2)
    fan = phifit.fit_quantiles("y ~ a + b | g", data, [0.25, 0.75])
    each = [phifit.fit("y ~ a + b | g", data, loss=loss).predict(data) for loss in ("q0.25", "q0.75")]
    fan.save(tmp_path / "fan.json")
    for one in fan, phifit.load(tmp_path / "fan.json"):
        np.testing.assert_allclose(one.predict(data), np.sort(each, axis=0).T, atol=1e-10)
    assert fan.test_slopes("a").p_value < 1e-3 < fan.test_slopes("b").p_value


@pytest.mark.parametrize("loss", ["l1", "mm"])
def test_a_streamed_file_gives_the_fit_of_its_rows_in_memory(loss, tmp_path, monkeypatch):
    data, path = panel(unbalanced(100)), tmp_path / "panel.csv"
    np.savetxt(path, np.column_stack(list(data.values())), "%.17g", ",", header=",".join(data), comments="")
    monkeypatch.setattr(files, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(blocks, "FIRST_BYTES", 8000)
    held, streamed = (phifit.fit("y ~ a + b | g + year", one, loss=loss, cluster="g") for one in (data, path))
    np.testing.assert_allclose([streamed.coef, streamed.se], [held.coef, held.se], rtol=1e-7)


@pytest.mark.parametrize("loss", ["huber", phifit.Huber(scale="mad")], ids=str)
def test_prediction_intervals_cover_at_two_rows_a_level(loss):
    data = panel(np.full(2000, 2), years=1)
    band = phifit.fit("y ~ a + b | g", data, loss=loss).interval(data, kind="prediction")
    # A new reading has a variance of 1, and its level's mean one of a half.
    assert np.mean(np.asarray(band["upper"] - band["fit"])) == pytest.approx(1.96 * 1.5**0.5, rel=0.05)


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_an_input_that_further_levels_all_but_determine(loss):
    data = panel(4 + unbalanced(60), years=9)
    timed = data | {"a": data["a"] + 3.2e7 * data["year"]}
    fit, expected = (phifit.fit("y ~ a + b | g + year", one, loss=loss) for one in (timed, data))
    assert fit.objective == pytest.approx(expected.objective, rel=1e-8)
    assert np.r_[fit.coef, fit.se] == pytest.approx(np.r_[expected.coef, expected.se], rel=1e-5)
    assert fit.predict(timed) == pytest.approx(expected.predict(data), abs=1e-4)


@pytest.mark.parametrize("cluster", [None, "g"])
@pytest.mark.parametrize("value", [1e6, 1e20])
def test_an_input_that_mm_rejects_leaves_errors_and_predictions_alone(value, cluster):
    data = panel(4 + unbalanced(60))
    wild = data | {"a": np.r_[value, data["a"][1:]]}
    fit, clean = (phifit.fit("y ~ a + b | g + year", x, loss="mm", cluster=cluster) for x in (wild, data))
    assert fit.se == pytest.approx(clean.se, rel=0.05)
    for side in "lower", "upper":
        assert np.abs(np.asarray(fit.interval(data)[side] - clean.interval(data)[side])).max() < 0.5


@pytest.mark.parametrize("seed", [7, 20, 30])
def test_mm_keeps_a_dummy_finite_that_varies_within_levels_only_by_rejected_rows(seed):
    rng = np.random.default_rng(seed)
    data = {"x": rng.uniform(1, 6, 30), "b": rng.random(30) < 0.5, "f": rng.integers(0, 10, 30)}
    data["y"] = data["x"] ** 1.5 + 0.5 * rng.normal(size=30)
    fit = phifit.fit("y ~ x*b | f", data, loss="mm")
    assert 0.2 < fit.scale < 2 and np.abs(fit.coef).max() < 5


def test_a_high_power_gives_no_error_for_a_slope_that_one_pair_of_rows_decides():
    y = np.r_[0.3, 0.9, np.random.default_rng(0).uniform(size=40)]
    data = {"g": np.arange(2, 44) // 4, "b": np.eye(42)[1], "y": y}
    fit = phifit.fit("y ~ b | g", data, loss="l4")
    assert fit.coef == pytest.approx([0.6]) and fit.se is None
