"""An eliminated category loses nothing that its columns give: errors, covariance, intervals and checks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.results.fit import listed
from phifit.results.fit.outline import joint_test
from phifit.warning import unwarned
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


ASKED = {
    "se": lambda fit: fit.se,
    "cov": lambda fit: fit.cov,
    "interval": lambda fit: np.diff(np.asarray(fit.interval(DATA))[:, 1:]),
    "estimate": lambda fit: fit.estimate(f"`{fit.names[-2]}` - `{fit.names[-3]}`")["se"],
    "slope": lambda fit: fit.slope("g", at={name: DATA[name][:1] for name in fit.model.design.types})["se"],
    "df": lambda fit: fit.df_test,
}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + C(g)", {"loss": "l1", "weights": "w"}),
        ("y ~ x + C(g)", {"loss": "q0.7", "weights": "w", "cluster": "c"}),
        ("y ~ 0 + C(g)", {"loss": "huber", "counts": "times"}),
        ("y ~ x*k + C(g) + h", {"loss": "huber", "cluster": "c"}),
        ("y ~ x + I(2*x) + C(g)", {"loss": "l1.5", "weights": "w"}),
        ("y ~ poly(x, 2) + C(g)", {"loss": "e0.7", "sigma": "w"}),
        ("y ~ x + C(g)", {"loss": "mm"}),
    ],
)
def test_other_losses_have_the_same_errors_either_way_and_keep_them(formula, options, monkeypatch, tmp_path):
    with unwarned():
        fit, expected = both(formula, monkeypatch, **options)
    assert_allclose(np.sqrt(fit.cov.diagonal()), fit.se, 1e-8)
    fit.save(tmp_path / "model.json")
    for one in fit, phifit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert one.errors.method == expected.errors.method
        for name, asked in ASKED.items():
            assert_allclose(asked(one), asked(expected), 1e-6, 1e-7, err_msg=name)
    assert joint_test(fit, "C(g)") == pytest.approx(joint_test(expected, "C(g)"), 1e-6, nan_ok=True)
    assert_allclose(fit.slope("g")["se"], expected.slope("g")["se"], 1e-6)


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "l1.5"])
@pytest.mark.parametrize(("level", "far"), [(0, 1e9), (2, 1e13), (0, 1e15)])
def test_a_level_whose_input_lies_far_from_the_rest_costs_no_digits(loss, level, far):
    g, (x, y) = np.arange(105) % 5, np.random.default_rng(0).normal(size=(2, 105))
    data = {"g": g, "x": x + far * (g == level), "y": y + 2 * x}
    expected = phifit.fit("y ~ x | g", data | {"x": data["x"] - far * (g == level)}, loss=loss)
    fit = phifit.fit("y ~ x + C(g)", data, loss=loss)
    assert_allclose([fit.coef[1], fit.se[1]], [expected.coef[0], expected.se[0]], rtol=1e-7)
    if loss == "l1":
        assert phifit.fit_quantiles("y ~ x + C(g)", data, [0.3, 0.5]).se[1, 1] == pytest.approx(fit.se[1])


def test_columns_stay_where_the_levels_are_not_what_swamps_an_input():
    data = DATA | {"size": np.sqrt(DATA["g"]), "near": DATA["x"] + 1e-7 * DATA["w"]}
    with unwarned():
        for formula in "y ~ x + size + C(g)", "y ~ x + near + C(g)":
            assert not phifit.fit(formula, data).model.design.absorbed


def covered(loss, spreads, rows, fits=1, weights=None):
    """Which levels' intervals hold the truth, as fits × levels; and likewise for five slopes."""
    rng, g, found = np.random.default_rng(7), np.repeat(np.arange(len(spreads)), rows), []
    for _ in range(fits):
        data = {name: rng.normal(size=g.size) for name in "abcdey"}
        data |= {"g": g, "y": data["y"] * spreads[g]}
        w = weights and rng.uniform(*weights, g.size)
        table = phifit.fit("y ~ 0 + C(g) + a + b + c + d + e", data, loss=loss, weights=w).columns()
        found.append((table["lower"] < 0) & (table["upper"] > 0))
    return np.split(np.array(found), [-5], axis=1)


@pytest.mark.parametrize(
    ("loss", "rows", "weights"), [("l1", 8, (1, 5)), ("huber", 2, None), ("mm", 5, None), ("l1.5", 3, None)]
)
def test_the_intervals_of_small_levels_cover(loss, rows, weights):
    assert 0.925 < covered(loss, np.ones(2000), rows, weights=weights)[0].mean() < 0.975


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_large_levels_have_errors_of_their_own_spread(loss):
    levels, _ = covered(loss, np.tile([1.0, 3.0], 400), 60)
    assert levels[:, ::2].mean() < 0.98 and levels[:, 1::2].mean() > 0.91


def test_the_median_covers_with_columns_for_levels_of_an_odd_size():
    """The effects stay on the same rows at neighbouring quantiles, which passes for a high density."""
    levels, slopes = covered("l1", np.ones(40), 25, fits=12)
    assert levels.mean() > 0.92 and slopes.mean() > 0.9


@pytest.mark.parametrize("cluster", [None, "g"])
@pytest.mark.parametrize(("levels", "rows"), [(30, 5), (100, 8), (15, 41)])
def test_slopes_are_compared_beside_columns_as_beside_effects(levels, rows, cluster):
    g, (x, noise) = np.arange(levels * rows) // rows, np.random.default_rng(0).normal(size=(2, levels * rows))
    data = {"g": g, "x": x, "y": x + g % 3 + noise * np.exp(x / 2)}
    columns, absorbed = (
        phifit.fit_quantiles(formula, data, [0.25, 0.5, 0.75], cluster=cluster).test_slopes("x")
        for formula in ("y ~ x + C(g)", "y ~ x | g")
    )
    assert columns.statistic == pytest.approx(absorbed.statistic, rel=0.3, abs=0.1)


@pytest.mark.parametrize("loss", ["l1", "q0.7", "l1.5", "huber", "l3"])
def test_counts_give_the_errors_of_repeated_rows(loss):
    repeated = {name: np.repeat(values, DATA["times"]) for name, values in DATA.items()}
    new = {"x": np.linspace(-2, 2, 40), "g": DATA["g"][1:41]}
    with unwarned():
        fits = (
            phifit.fit("y ~ x | g", DATA, loss=loss, counts="times"),
            phifit.fit("y ~ x | g", repeated, loss=loss),
        )
    assert_allclose(*(fit.se for fit in fits), rtol=1e-6)
    assert_allclose(*(np.asarray(fit.interval(new)) for fit in fits), rtol=1e-6)


@pytest.mark.parametrize(("count", "rows", "fits"), [(50, 2, 8), (10, 4, 20)])
def test_mm_covers_with_a_column_for_each_small_level(count, rows, fits):
    levels, slopes = covered("mm", np.ones(count), rows, fits)
    assert levels.mean() > 0.9 and slopes.mean() >= 0.85


def test_the_error_of_a_level_that_is_a_cluster_is_not_taken_for_zero(monkeypatch):
    data = {"g": np.arange(120) // 4, "t": np.arange(120) % 4, "y": DATA["y"][:120]}
    expected = phifit.fit("y ~ t + C(g)", data, cluster="g").se
    monkeypatch.setattr("phifit.api.many_levels.MANY_LEVELS", 20)
    monkeypatch.setattr("phifit.absorbed.listed.SEVERAL_LEVELS", 5)
    assert_allclose(phifit.fit("y ~ t + C(g)", data, cluster="g").se, expected)
    assert np.isnan(expected[2:]).all()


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
