"""The outlier rule, the note on steered fits, and `compare`."""

import json
import pickle

import numpy as np
import pytest
from scipy import stats
from support import shared

import phifit

FAR_OUT = {"x": np.r_[1:11, 30:33], "y": [1.1, 1.9, 3.2, 3.8, 5.1, 6.0, 6.9, 8.2, 8.9, 10.1, 0, 1, 0]}


def flagged(fit):
    return fit.row_columns(flagged=True)["row"].tolist()


def is_steered(fit):
    return any("steered" in note and 'loss="mm"' in note for note in fit.notes)


@pytest.mark.parametrize("loss", ["l2", "l1", "q0.8", "linf", "huber", "mm"])
def test_hbk_has_ten_bad_rows_under_any_loss(loss):
    assert flagged(phifit.fit("Y ~ .", shared("reference/classic/hbk.csv"), loss=loss)) == list(range(10))


def test_the_four_giant_stars_are_flagged():
    path = shared("reference/classic/starsCYG.csv")
    assert flagged(phifit.fit("log_light ~ log_Te", path)) == [10, 19, 29, 33]


@pytest.mark.parametrize(("n", "p", "runs"), [(20, 1, 500), (12, 4, 300), (100_000, 1, 25)])
def test_about_one_clean_data_set_in_twenty_gets_a_flag(n, p, runs):
    rng = np.random.default_rng(n)
    fits = (phifit.fit(rng.standard_normal((n, p)), rng.standard_normal(n)) for _ in range(runs))
    alarms = sum(bool(flagged(fit)) for fit in fits)
    assert stats.binom.ppf(0.001, runs, 0.045) <= alarms <= stats.binom.ppf(0.99, runs, 0.05)


def test_scores_are_studentised_residuals():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal(30), rng.lognormal(size=30)
    fit = phifit.fit(
        x, x + (rng.standard_normal(30) + 9 * (np.arange(30) == 4)) / weights**0.5, weights=weights
    )
    scores = fit.data().problem.rows.sweep(fit.outlier_rule.scores)
    assert flagged(fit) == [4]
    assert scores[4] == pytest.approx(fit.rows()["studentized"][4], rel=1e-10)


def test_the_only_row_of_a_level_is_never_flagged():
    data = {"g": ["a"] * 20 + ["b"], "y": np.r_[np.linspace(-1, 1, 20), 1e6]}
    assert flagged(phifit.fit("y ~ g", data)) == []


def test_too_few_rows_flag_nothing_and_say_why():
    fit = phifit.fit([1, 2, 3], [1, 2, 90])
    assert flagged(fit) == []
    assert "too few rows" in fit.outlier_rule.notes[0]


def test_a_wide_penalised_fit_is_judged_by_its_residuals():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((60, 100))
    y = 3 * X[:, 0] + rng.standard_normal(60) + 40 * (np.arange(60) == 7)
    assert flagged(phifit.fit(X, y, loss="huber", penalty=phifit.Lasso(0.3))) == [7]


@pytest.mark.parametrize("loss", ["l1", "q0.4", "huber"])
def test_a_steered_fit_points_to_mm(loss):
    assert is_steered(phifit.fit("y ~ x", FAR_OUT, loss=loss))
    assert is_steered(phifit.fit("Y ~ .", shared("reference/classic/hbk.csv"), loss=loss))
    assert is_steered(phifit.fit("log_light ~ log_Te", shared("reference/classic/starsCYG.csv"), loss=loss))


@pytest.mark.parametrize("loss", ["l1", "q0.9", "huber"])
@pytest.mark.parametrize("n", [200, 6000])
def test_clean_skewed_and_vertical_outliers_steer_nothing(loss, n):
    rng = np.random.default_rng(2)
    x, noise = rng.standard_normal((2, n))
    inputs = [
        (x, x + noise),
        (x, np.exp(x / 2 + noise)),
        (np.exp(x), np.exp(x + noise / 2)),
        (x, x + noise + 50 * (rng.random(n) < 0.05)),
    ]
    assert not any(is_steered(phifit.fit(*pair, loss=loss)) for pair in inputs)


def test_a_cluster_that_is_far_out_in_no_single_column_steers():
    rng = np.random.default_rng(4)
    along, across, noise = rng.standard_normal((3, 60))
    across[:12] += 15
    X = np.c_[along + across / 10, along - across / 10]
    assert is_steered(phifit.fit(X, along + noise + 40 * (np.arange(60) < 12), loss="l1"))


def test_far_rows_that_a_fit_resists_start_no_search(monkeypatch):
    monkeypatch.delattr("phifit.inference.diagnostics.bad_leverage.outlier_rule")
    assert not is_steered(phifit.fit("foodexp ~ income", shared("reference/classic/engel.csv"), loss="l1"))


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_a_slope_that_is_dragged_but_not_captured_is_steered(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(10, 20, 60)
    fit = phifit.fit(np.r_[x, 38:42], np.r_[2 * x + rng.standard_normal(60), 5, 6, 4, 5], loss=loss)
    assert 0.5 < fit.coef[1] < 1.8
    assert is_steered(fit)


@pytest.mark.parametrize("n", [200, 20_000])
def test_the_less_common_values_of_a_tied_response_are_no_outliers(n):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 6, n)
    ratings = rng.choice(5, n, p=[0.05, 0.1, 0.15, 0.55, 0.15])
    for y in rng.random(n) < 0.4, ratings, np.round(x + 0.5 * rng.standard_normal(n)):
        assert flagged(phifit.fit(x, np.r_[99.0, y[1:]])) == [0]
    assert flagged(phifit.fit(x, 2 * x + 50 * (np.arange(n) < n // 4))) == list(range(n // 4))


def test_compare_holds_the_separate_fits_and_the_rows_that_part_them():
    result = phifit.compare("y ~ x", FAR_OUT)
    table, rows = result.table(), result.outliers()
    assert table.columns == ["term", "l2", "l1", "huber", "mm"]
    assert rows["row"].to_list() == [10, 11, 12]
    for loss in result.fits:
        alone = phifit.fit("y ~ x", FAR_OUT, loss=loss)
        np.testing.assert_array_equal(table[loss], alone.coef)
        np.testing.assert_allclose(rows[f"residual_{loss}"], alone.rows()["residual"][10:], atol=1e-12)
        assert result[loss].solution.sweeps == alone.solution.sweeps
    assert result.notes[0].startswith("3 rows are outliers")
    assert any(note.startswith("l1, huber: This fit is steered") for note in result.notes)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["outlier_count"] == 3
    assert "huber" in repr(pickle.loads(pickle.dumps(result)))


def test_compare_tells_apart_losses_that_share_a_word():
    result = phifit.compare("y ~ x", FAR_OUT, [phifit.MM(0.85), phifit.MM(), "l2"])
    assert list(result.fits) == ["MM(efficiency=0.85)", "MM(efficiency=0.95)", "l2"]


@pytest.mark.parametrize("losses", ["l1", ["l1"], [], ["l1", "L1"], ["l1", "hubre"], 3])
def test_compare_refuses_a_bad_list(losses):
    with pytest.raises(phifit.PhifitError, match="loss"):
        phifit.compare("y ~ x", FAR_OUT, losses=losses)


def test_the_wide_end_of_few_rows_is_seldom_flagged():
    rng = np.random.default_rng(3)
    sets = zip(rng.uniform(0.5, 10, (200, 15)), rng.standard_normal((200, 15)), strict=True)
    assert np.mean([bool(flagged(phifit.fit(x, (1 + 2 * x) * (1 + 0.12 * e)))) for x, e in sets]) <= 0.1


@pytest.mark.parametrize("value", [100, 1e9])
@pytest.mark.parametrize(("formula", "n"), [("y ~ a + b", 40), ("y ~ a + b + C(g)", 400)])
def test_no_unseen_bend_excuses_a_remote_input(formula, n, value):
    for seed in range(4):
        rng, g = np.random.default_rng(seed), np.arange(n) // 10
        a, b = rng.standard_normal((2, n)) + rng.standard_normal(n // 10)[g]
        data = {"y": 2 * a - b + rng.standard_normal(n), "a": a, "b": b, "g": g}
        a[5] = value
        assert 5 in flagged(phifit.fit(formula, data))


def test_the_top_of_a_series_of_decades_has_neighbours():
    x = np.repeat(10.0 ** np.arange(6), 3)
    y = x * (1 + 0.02 * np.tile([-1, 0.2, 1], 6) * np.repeat([1, 0.8, 1.2, 0.9, 1.1, 1], 3))
    assert flagged(phifit.fit(x, y)) == []


@pytest.mark.parametrize("standards", [[1, 10, 100], [1, 10, 100, 1e3, 1e4], [0, 1, 2, 5, 10, 100]])
def test_rows_that_agree_with_their_replicates_show_a_bend_and_are_no_outliers(standards):
    rng, x = np.random.default_rng(7), np.repeat(np.array(standards, float), 6)
    clean = found = 0
    for _ in range(6):
        y = x / (1 + x / x.max()) + 0.002 * x.max() * rng.standard_normal(x.size)
        fit = phifit.fit(x, y)
        clean += not fit.row_columns(flagged=True)["row"].size
        assert "wrong_shape" in {note.code for note in fit.notes}
        y[-1] += 0.03 * x.max()
        found += phifit.fit(x, y).row_columns(flagged=True)["row"].tolist() == [x.size - 1]
    assert min(clean, found) >= 5


@pytest.mark.parametrize(
    ("n", "curve"),
    [(30, lambda x: 20 * x / (4 + x)), (30, lambda x: 2 * x - 0.08 * x**2), (400, lambda x: 4 * np.log(x))],
)
def test_the_tail_of_a_skewed_input_is_seldom_flagged_where_a_line_misses_a_curve(n, curve):
    rng, runs = np.random.default_rng(n), 20
    inputs = 2 * rng.lognormal(size=(runs, n))
    alarms = sum(bool(flagged(phifit.fit(x, curve(x) + rng.normal(0, 0.2, n)))) for x in inputs)
    assert alarms <= stats.binom.ppf(0.99, runs, 0.05)


def test_a_smooth_flags_a_wild_end_but_not_the_first_row_beside_a_pole():
    x = np.linspace(0, 1, 40)
    for seed in range(4):
        errors, end = np.random.default_rng(seed).normal(0, 0.05, 40), 39 * (seed % 2)
        assert 0 not in flagged(phifit.fit("y ~ s(x)", {"x": x, "y": 0.1 / (x + 0.01) + errors}))
        errors[end] = 1.5
        assert end in flagged(phifit.fit("y ~ s(x)", {"x": x, "y": np.sin(9 * x) + errors}))


def test_a_crowd_beyond_a_gap_does_not_pass_for_a_bend():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (200, 5))
    X[:50, 0] = rng.normal(15, 0.5, 50)
    fit = phifit.fit(X, 2 * X.sum(axis=1) + rng.standard_normal(200) - 20 * (np.arange(200) < 50))
    assert flagged(fit) == list(range(50))


@pytest.mark.parametrize("dense_sites", [100, 1000])
def test_the_wide_end_of_a_kernel_fit_is_not_flagged(dense_sites, monkeypatch):
    monkeypatch.setattr("phifit.inference.kernel.outliers.DENSE_SITES", dense_sites)
    rng = np.random.default_rng(0)
    x, errors = np.linspace(0, 10, 400), rng.standard_normal(400)
    errors[200] = 10
    assert flagged(phifit.fit_kernel(x, x + np.sin(x) + 0.002 * (1 + x) ** 2 * errors)) == [200]


def test_a_wild_reading_of_the_top_standard_is_found_in_triplicate():
    rng, x = np.random.default_rng(0), np.repeat([0.0, 1, 2, 5, 10, 100], 3)
    readings = x / (1 + x / 100) + rng.normal(0, 0.2, (20, x.size)) + 6 * (np.arange(x.size) == 17)
    assert sum(flagged(phifit.fit(x, y)) == [17] for y in readings) >= 15


def test_three_bad_rows_just_past_the_range_do_not_pass_for_a_bend():
    rng, found = np.random.default_rng(0), 0
    for _ in range(20):
        x = np.r_[rng.normal(18, 0.5, 3), rng.uniform(0, 10, 27)]
        found += flagged(phifit.fit(x, 2 * x + rng.standard_normal(30) - 20 * (x > 10)))[:3] == [0, 1, 2]
    assert found >= 18


def test_a_bend_in_the_tail_of_a_skewed_input_is_not_taken_for_a_spread():
    rng = np.random.default_rng(0)
    inputs = 2 * rng.lognormal(size=(15, 200))
    fits = [phifit.fit(x, np.tanh(x / 5) + rng.normal(0, 0.02, 200)) for x in inputs]
    assert sum(note.code == "unequal_spread" for fit in fits for note in fit.notes) <= 1


@pytest.mark.parametrize("levels", ["| g", "+ C(g)"])
def test_weights_that_are_amiss_make_no_outliers(levels):
    rng, n = np.random.default_rng(3), 2000
    g, (x, z) = rng.integers(0, 133, n), rng.standard_normal((2, n))
    y = np.exp(1 + x / 2 + z + rng.normal(0, 0.5, n)[g] + rng.normal(0, 0.1, n))
    data = {"y": y, "x": x, "z": z, "g": g}
    assert len(flagged(phifit.fit(f"log(y) ~ x + offset(z) {levels}", data, weights="1/fitted**2"))) <= 1
