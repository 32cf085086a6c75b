"""The checks of shape, spread and serial correlation, and flags that go by a row's neighbours."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from support import shared

import phifit

CHECKS = {"wrong_shape", "unequal_spread", "serial_correlation"}
LOSSES = ["l2", "l1", "q0.8", "huber", "mm", "e0.8", "l1.5", "linf"]
X = np.linspace(0.5, 10, 150)


def said(fit):
    return {note.code for note in fit.notes} & CHECKS


def note_of(fit, code):
    (note,) = (note for note in fit.notes if note.code == code)
    return note


def flagged(fit):
    return fit.row_columns(flagged=True)["row"].tolist()


def noise(seed=0, size=X.size):
    return np.random.default_rng(seed).standard_normal(size)


FAULTS = {
    None: 2 * X + 0.2 * noise(),
    "wrong_shape": 2 * X - 0.08 * X**2 + 0.2 * noise(),
    "unequal_spread": 2 * X * (1 + 0.12 * noise()),
    "serial_correlation": 2 * X + 0.2 * lfilter([1], [1, -0.7], noise()),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_as_itself_and_flags_no_row(fault, loss):
    fit = phifit.fit("y ~ x", {"x": X, "y": FAULTS[fault]}, loss=loss)
    assert said(fit) == {fault} - {None}
    assert flagged(fit) == []


@pytest.mark.parametrize(
    ("fault", "formula", "options"),
    [
        ("wrong_shape", "y ~ poly(x, 2)", {}),
        ("unequal_spread", "y ~ x", {"weights": "auto"}),
        ("unequal_spread", "y ~ x", {"se": "HC3"}),
        ("serial_correlation", "y ~ x", {"se": "HAC"}),
    ],
)
def test_following_the_advice_ends_it(fault, formula, options):
    data = {"x": X, "y": FAULTS[fault]}
    advice = [f'{name}="{value}"' for name, value in options.items()] or ["poly(x, 2)"]
    assert advice[0] in note_of(phifit.fit("y ~ x", data), fault)
    assert said(phifit.fit(formula, data, **options)) == set()


@pytest.mark.parametrize(("fault", "method"), [("unequal_spread", "HC3"), ("serial_correlation", "HAC")])
def test_the_errors_that_hold_stand_beside_the_classical_ones(fault, method, tmp_path):
    fit, other = (phifit.fit(X, FAULTS[fault], se=se) for se in ("auto", method))
    np.testing.assert_allclose(note_of(fit, fault).fields["se"], other.se)
    assert f"{method} error" in str(fit) and f"{other.se[1]:.2g}" in str(fit)
    fit.save(tmp_path / "fit.json")
    assert str(phifit.load(tmp_path / "fit.json")) == str(pickle.loads(pickle.dumps(fit))) == str(fit)


@pytest.mark.parametrize("fault", FAULTS)
def test_units_change_no_finding(fault):
    assert said(phifit.fit(1e9 - 1e3 * X, 5 - 1e-6 * FAULTS[fault])) == {fault} - {None}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("row", [20, 75, 149])
def test_an_outlier_is_found_beside_any_fault(fault, row):
    y = FAULTS[fault].copy()
    y[row] += 10 * (0.24 * X[row] if fault == "unequal_spread" else 0.28)
    fit = phifit.fit(X, y)
    assert (flagged(fit), said(fit)) == ([row], {fault} - {None})


def test_a_quantile_is_judged_by_its_own_shape():
    assert said(phifit.fit(X[::5], FAULTS["wrong_shape"][::5], loss="q0.9")) == {"wrong_shape"}
    x = np.linspace(0, 1, 1500)
    y = x + (0.2 + 4 * x**2) * (noise(0, x.size) - stats.norm.ppf(0.9))
    assert said(phifit.fit(x, y, loss="q0.9")) == {"unequal_spread"}
    assert said(phifit.fit(x, y)) == {"wrong_shape", "unequal_spread"}


def test_a_cycle_does_not_hide_a_drift():
    hour = np.tile(np.arange(48.0), 30)
    y = np.sin(hour / 7.6) + 0.3 * lfilter([1], [1, -0.9], noise(0, hour.size))
    assert said(phifit.fit(hour, y)) == {"wrong_shape", "serial_correlation"}


def test_a_plateau_is_a_shape():
    fit = phifit.fit(X, 2 * np.minimum(X, 8) + 0.2 * noise())
    assert (flagged(fit), said(fit)) == ([], {"wrong_shape"})


def test_lack_of_fit_compares_the_line_with_a_mean_for_each_level():
    fit = phifit.fit("y ~ x", shared("reference/bench/replicates.csv"))
    found = [fit.stats()[f"lack_of_fit_{name}"] for name in ("f", "df1", "df2", "p_value")]
    assert found == pytest.approx([14.2017, 4, 24, stats.f.sf(14.20166, 4, 24)], rel=1e-5)
    assert "F(4, 24) = 14.2" in note_of(fit, "wrong_shape")


def test_lack_of_fit_honours_weights_and_counts():
    rng = np.random.default_rng(0)
    data = {"x": np.tile(np.arange(5.0), 4), "y": noise(1, 20), "w": rng.lognormal(size=20)}
    data["c"] = rng.integers(1, 4, 20)
    line, means = (phifit.fit(f"y ~ {x}", data, weights="w", counts="c") for x in ("x", "C(x)"))
    f = (line.objective - means.objective) / 3 / (means.objective / means.df_resid)
    assert line.stats()["lack_of_fit_f"] == pytest.approx(f)
    assert "lack_of_fit_f" not in means.stats() | phifit.fit(X, FAULTS[None]).stats()


def test_real_measurements():
    logger = phifit.fit("temp ~ stamp", shared("reference/bench/logger.csv"))
    assert said(logger) == {"serial_correlation"} and "HC3" not in str(logger)
    toluene = phifit.fit("peak_area ~ amount", shared("reference/bench/toluene.csv"))
    assert [note.code for note in toluene.notes] == ["unequal_spread"] and flagged(toluene) == []


def test_dates_give_the_order_and_y_does_not():
    order = np.random.default_rng(0).permutation(X.size)
    days = np.datetime64("2024-01-01") + np.arange(X.size)
    series = {"day": days[order], "y": FAULTS["serial_correlation"][order]}
    assert said(phifit.fit("y ~ day", series)) == {"serial_correlation"}
    y = X + 3 * noise()
    assert said(phifit.fit(X[np.argsort(y)], np.sort(y))) == set()
    order = np.lexsort([y, group := np.arange(X.size) % 5])
    assert said(phifit.fit("y ~ x + C(g)", {"x": X[order], "g": group[order], "y": y[order]})) == set()


def test_clusters_are_no_shape():
    cluster = np.arange(40).repeat(25)
    for seed in range(5):
        x, y = noise(seed, 40)[cluster], noise(seed + 9, 40)[cluster] + 0.3 * noise(seed, 1000)
        assert said(phifit.fit(x, y, cluster=cluster)) == set()


def test_a_sample_serves_among_many_rows():
    x, errors = np.linspace(1, 10, 60_000), noise(3, 60_000)
    assert said(phifit.fit(x, x + lfilter([1], [1, -0.5], errors))) == {"serial_correlation"}
    fit = phifit.fit(x, x * (1 + 0.1 * errors + (np.arange(x.size) == 5)))
    assert (flagged(fit), said(fit)) == ([5], {"unequal_spread"})


@pytest.mark.parametrize("loss", ["l2", "e0.7", "l1.5"])
def test_the_note_the_list_and_the_picture_name_the_same_rows(loss):
    fit = phifit.fit("Y ~ .", shared("reference/classic/hbk.csv"), loss=loss)
    points = fit.plot_data().points
    rows = note_of(fit, "influential_rows").fields["rows"]
    assert rows == points.figures["row"][points.flagged].tolist() == list(range(10))
    assert "Flagged as outliers" in str(fit) and said(fit) == set()


@pytest.mark.parametrize("y", [[1, 2, 90], np.arange(200) % 7 == 0])
def test_notes_do_not_depend_on_earlier_calls(y):
    first, second = (phifit.fit(np.arange(len(y)), y) for _ in range(2))
    second.outliers(), second.stats()
    assert first.notes == second.notes


def test_rows_of_a_wide_fit_cost_one_sweep_unless_flags_are_asked_for():
    rng = np.random.default_rng(0)
    fit = phifit.fit(rng.standard_normal((4000, 125)), rng.standard_normal(4000))
    source = fit.data().problem.rows.source
    before = source.sweeps
    assert "outlier" not in fit.rows().columns and source.sweeps == before + 1
    assert "outlier" in fit.rows(outliers=True).columns


def test_few_clean_data_sets_are_spoken_of_or_flagged():
    amounts = np.repeat(4.6 * 5.0 ** np.arange(6), 4)
    alarms = sum(bool(said(phifit.fit(X[::5], noise(seed, 30)))) for seed in range(150))
    flags = sum(
        bool(flagged(phifit.fit(amounts, amounts * (1 + 0.12 * noise(seed, 24))))) for seed in range(30)
    )
    assert alarms <= stats.binom.ppf(0.99, 150, 0.04) and flags <= stats.binom.ppf(0.99, 30, 0.1)


def test_an_equation_is_checked_like_a_formula():
    data = {"x": X, "y": 20 * X / (4 + X) + 0.05 * noise()}
    right, wrong = (phifit.fit(f"y = {side}", data) for side in ("a*x/(b + x)", "a*x**b"))
    assert (said(right), said(wrong), flagged(wrong)) == (set(), {"wrong_shape"}, [])
    assert right.stats()["r2"] == pytest.approx(1 - right.objective / (X.size * data["y"].var()))
    np.testing.assert_allclose(right.rows()["fitted"], right.predict(data))


def test_groups_of_unequal_spread():
    group = np.arange(X.size) % 5
    y = group + np.array([1, 1, 5, 1, 1])[group] * noise()
    fit = phifit.fit("y ~ C(g)", {"g": group, "y": y})
    assert (said(fit), flagged(fit)) == ({"unequal_spread"}, [])


def test_rows_that_differ_in_their_offset_are_no_replicates():
    rng = np.random.default_rng(0)
    x, z = rng.integers(1, 7, 60) * 1.0, rng.normal(size=60)
    data = {"x": x, "z": z, "y": 5 + x**1.5 + z + 0.3 * rng.normal(size=60)}
    for order in rng.permuted(np.tile(np.arange(60), (4, 1)), axis=1):
        fit = phifit.fit("y ~ x + offset(z)", {name: values[order] for name, values in data.items()})
        assert len(fit.outliers()) == 0


def copied(seed, size, *, shift=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, size)
    y = 2 + x + 0.3 * rng.standard_normal(size) + shift * (np.arange(size) == 0)
    return {"x": x, "y": y}, rng.integers(1, 4, size)


@pytest.mark.parametrize("size", [12, 30, 80])
def test_copies_of_clean_rows_show_no_shape_or_spread_that_the_rows_do_not(size):
    for seed in range(6):
        data, counts = copied(seed, size)
        order = np.random.default_rng(seed).permutation(np.arange(size).repeat(counts))
        once = said(phifit.fit("y ~ x", data))
        assert said(phifit.fit("y ~ x", data | {"n": counts}, counts="n")) <= once
        assert said(phifit.fit("y ~ x", {name: one[order] for name, one in data.items()})) <= once


@pytest.mark.parametrize("size", [12, 30])
def test_copies_do_not_vouch_for_an_outlier(size):
    for seed in range(6):
        data, counts = copied(seed, size, shift=30.0)
        counts[0] = 3
        assert 0 in flagged(phifit.fit("y ~ x", data | {"n": counts}, counts="n"))


def test_a_value_that_is_held_for_several_rows_is_serial_correlation():
    data, _ = copied(1, 40)
    assert said(phifit.fit("y ~ x", {name: one.repeat(4) for name, one in data.items()})) == {
        "serial_correlation"
    }


def test_a_line_through_two_copied_points_does_not_make_outliers_of_the_rest():
    counts = [4, 1, 4, 1, 1]
    data = {"x": np.repeat([1.0, 2, 3, 4, 5], counts), "y": np.repeat([1.13, 1.9, 3.07, 4.21, 4.88], counts)}
    assert flagged(phifit.fit("y ~ x", data)) == []
