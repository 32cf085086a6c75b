"""Robust smooths where half of the rows are quiet or tied, and curves with few rows for their columns."""

import numpy as np
import pytest

import phifit

pytestmark = pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")

RNG = np.random.default_rng(0)
X, NOISE = RNG.random(400), RNG.normal(size=400)
WAVE, HINGE, PEAK = np.sin(6 * X), 5 * np.maximum(X - 0.6, 0), X + np.exp(-(((X - 0.5) / 0.03) ** 2))
RATE = np.exp(WAVE - 0.7)
CASES = {
    "zero over half of the range": (HINGE * (1 + 0.1 * NOISE), HINGE, 0.05),
    "rounded": (np.round(WAVE + 0.2 * NOISE), WAVE, 0.13),
    "uneven spread": (WAVE + X**3 * NOISE, WAVE, 0.06),
    "counts": (RNG.poisson(RATE).astype(float), RATE, 0.33),
    "no noise": (PEAK, PEAK, 1e-3),
}


def error(fit, data, truth):
    return np.sqrt(np.mean(np.square(fit.predict(data) - truth)))


@pytest.mark.parametrize("loss", ["huber", "mm"])
@pytest.mark.parametrize("case", CASES)
def test_no_stretch_is_taken_for_outliers(case, loss):
    y, truth, most = CASES[case]
    assert error(phifit.fit("y ~ s(x)", {"x": X, "y": y}, loss=loss), {"x": X}, truth) < most


@pytest.mark.parametrize("seed", range(10))
def test_mm_resists_a_third_of_the_rows_on_one_side(seed):
    rng = np.random.default_rng(seed)
    truth = np.sin(6 * (x := rng.random(400)))
    y = truth + rng.normal(0, 0.1, 400) + 5 * (rng.random(400) < 0.3)
    assert error(phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss="mm"), {"x": x}, truth) < 0.05


def test_a_burst_of_wild_readings_hides_no_other_outlier():
    y = WAVE + NOISE * np.where(np.abs(X - 0.5) < 0.04, 30, 0.1) + 3 * (np.arange(400) % 10 == 0)
    assert error(phifit.fit("y ~ s(x)", {"x": X, "y": y}, loss="mm"), {"x": X}, WAVE) < 0.1


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_each_level_follows_a_fast_wave(loss):
    rng = np.random.default_rng(1)
    data = {"x": rng.uniform(0, 25, 380), "g": rng.choice(["a", "b", "c"], 380)}
    truth = 8 * np.sin(data["x"] / 9) + 4 * np.sin(2 * np.pi * data["x"])
    fit = phifit.fit("y ~ s(x, by=g)", data | {"y": truth + rng.normal(0, 1, 380)}, loss=loss)
    assert error(fit, data, truth) < 1.2
    assert fit.training.estimate.factor.kept.all()
    assert not {"not_unique", "rare_levels"} & {note.code for note in fit.notes}


@pytest.mark.parametrize("seed", [0, 7, 10, 30, 36])
def test_mm_resists_outliers_that_are_most_of_some_stretch(seed):
    rng = np.random.default_rng(seed)
    truth = np.sin(6 * (x := rng.random(400)))
    y = truth + rng.normal(0, 0.1, 400) + 5 * (rng.random(400) < 0.4)
    assert error(phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss="mm"), {"x": x}, truth) < 0.05


@pytest.mark.parametrize("x", [np.linspace(0, 1, 120), X[:120]], ids=["even", "random"])
def test_a_wave_with_seven_rows_a_cycle_is_no_noise(x):
    truth = np.sin(2 * np.pi * 17 * x)
    assert error(phifit.fit("y ~ s(x)", {"x": x, "y": truth + 0.1 * NOISE[:120]}), {"x": x}, truth) < 0.1


@pytest.mark.parametrize("terms", ["s(a, b)", "s(b, a)"])
@pytest.mark.parametrize("half", [0.1, 0.3])
def test_a_surface_follows_the_data_and_stays_near_them_in_a_gap(terms, half):
    a, b = np.where(X < 0.5, 2 * half * X, 1 - 2 * half * (1 - X)), np.random.default_rng(1).random(400)
    truth = np.sin(25 * a) + b
    fit = phifit.fit(f"y ~ {terms}", {"a": a, "b": b, "y": truth + 0.01 * NOISE})
    across = fit.predict({"a": np.tile(np.linspace(0, 1, 50), 3), "b": np.repeat([0.1, 0.5, 0.9], 50)})
    assert error(fit, {"a": a, "b": b}, truth) < 0.01
    assert np.abs(across - (truth.max() + truth.min()) / 2).max() < 0.7 * np.ptp(truth)


def test_drift_along_the_rows_is_noted_and_a_wiggly_curve_is_not():
    x = np.sort(X)
    for y, noted in (np.cumsum(NOISE), True), (np.sin(40 * x) + 0.3 * NOISE, False):
        notes = phifit.fit("y ~ s(x)", {"x": x, "y": y}).notes
        assert ("smooth_follows_drift" in {note.code for note in notes}) == noted


@pytest.mark.parametrize("loss", ["l2", "huber", "mm"])
@pytest.mark.parametrize("row", [0, 39])
def test_a_wild_row_at_an_end_is_flagged_and_robust_curves_pass_it_by(loss, row):
    x = np.linspace(0, 1, 40)
    y = np.sin(6 * x) + 0.1 * NOISE[:40]
    y[row] = 9999
    fit = phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss=loss)
    assert row in fit.outliers()["row"]
    assert loss == "l2" or np.abs(fit.predict(x) - np.sin(6 * x)).max() < 0.7


def test_an_end_that_steepens_is_followed():
    x = np.linspace(0, 1, 40)
    fit = phifit.fit("y ~ s(x)", {"x": x, "y": 0.1 / (x + 0.02) + 0.02 * NOISE[:40]}, loss="mm")
    assert abs(fit.predict(x)[0] - 5) < 0.2


@pytest.mark.parametrize("terms", ["s(a)", "s(a, b)", "s(b, a)"])
def test_the_band_in_a_gap_allows_for_what_the_curve_does_elsewhere(terms):
    a, b = np.where(X < 0.5, 0.6 * X, 0.4 + 0.6 * X), np.random.default_rng(1).random(400)
    new = {"a": np.tile(np.linspace(0.32, 0.68, 19), 3), "b": np.repeat([0.1, 0.5, 0.9], 19)}

    def band(truth):
        table = phifit.fit(f"y ~ {terms}", {"a": a, "b": b, "y": truth + 0.1 * NOISE}).interval(new)
        return {name: table[name].to_numpy() for name in ("lower", "upper")}

    for frequency in 14, 25:
        ends, truth = band(np.sin(frequency * a)), np.sin(frequency * new["a"])
        assert np.mean((ends["lower"] < truth) & (truth < ends["upper"])) > 0.9
    straight = band(a)
    assert (straight["upper"] - straight["lower"]).max() < 0.2


def test_the_steps_of_a_thinning_tail_do_not_widen_the_band():
    widths, errors = [], []
    for rng in map(np.random.default_rng, range(36)):
        x = rng.lognormal(size=200)
        fit = phifit.fit("y ~ s(x)", {"x": x, "y": np.arcsinh(x) + rng.normal(0, 0.3, 200)})
        _, lower, upper = np.asarray(fit.interval(new := np.linspace(0, x.max(), 50))).T
        widths.append(np.mean(upper - lower) / 4)
        errors.append(error(fit, new, np.arcsinh(new)))
    assert np.mean(widths) < np.mean(errors)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("loss", ["l2", "mm"])
def test_values_that_differ_only_next_to_0_are_one(loss):
    fits = [phifit.fit("y ~ s(x)", {"x": np.r_[x, 0, X[:7]], "y": NOISE[:9]}, loss=loss) for x in (0, 1e-30)]
    assert fits[1].fitted == pytest.approx(fits[0].fitted)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_an_mm_band_is_the_same_in_any_unit(unit):
    fits = [phifit.fit("y ~ s(x)", {"x": X, "y": (WAVE + 0.2 * NOISE) * u}, loss="mm") for u in (1, unit)]
    plain, scaled = (np.asarray(fit.interval([0.1, 0.5])) for fit in fits)
    assert scaled / unit == pytest.approx(plain, rel=1e-3)


def test_an_mm_curve_that_could_pass_through_every_row_has_a_scale():
    rng = np.random.default_rng(0)
    for _ in range(10):
        x = rng.lognormal(0, 3, 13)
        assert np.isfinite(phifit.fit("y ~ s(x)", {"x": x, "y": np.sqrt(x)}, loss="mm").scale)


def test_a_curve_passes_through_a_few_exact_rows():
    for rng in map(np.random.default_rng, range(5)):
        x, new = np.r_[0, 0, rng.random(23)], np.linspace(0, 0.8, 50)
        assert error(phifit.fit("y ~ s(x)", {"x": x, "y": np.exp(x)}), new, np.exp(new)) < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_a_high_quantile_follows_a_steep_start(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 750)
    truth = np.log(x + 0.05) + 0.2 * 1.881
    fit = phifit.fit("y ~ s(x)", {"x": x, "y": np.log(x + 0.05) + rng.normal(0, 0.2, 750)}, loss="q0.97")
    assert error(fit, {"x": x[x < 0.5]}, truth[x < 0.5]) < 0.2


def test_a_flat_quantile_does_not_follow_a_bending_centre():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 750)
    data = {"x": x, "y": (1 + 0.8 * np.sin(x)) * rng.normal(1.881, 1, 750)}
    assert phifit.fit("y ~ s(x)", data, loss="q0.03").smooths()["edf"][0] < 3


def test_a_cycle_does_not_grow_for_what_its_trend_misses():
    rng = np.random.default_rng(0)
    day = 7.0 * np.arange(1500)
    y = (
        np.sin(day * 2 * np.pi / 365.25)
        + np.sin(day / 130 + 3 * np.sin(day / 900))
        + rng.normal(0, 0.1, 1500)
    )
    assert phifit.fit("y ~ s(day) + s(day, period=365.25)", {"day": day, "y": y}).smooths()["size"][1] < 50


@pytest.mark.parametrize("seed", range(12))
def test_values_too_close_for_knots_leave_a_line_unpenalised(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(12) % 3 + 1e-12 * rng.normal(size=12) if seed % 2 else -(10 ** rng.uniform(-8, 8, 12))
    data = {"x": x, "y": x / np.ptp(x) + 0.3 * rng.normal(size=12)}
    curve, line = (np.square(phifit.fit(text, data).residuals).sum() for text in ("y ~ s(x)", "y ~ x"))
    assert curve <= line * (1 + 1e-6)
    assert np.isfinite(phifit.fit("y ~ s(x)", data, loss="l1").fitted).all()


def test_close_knots_stay_where_the_curve_bends_between_them():
    fit = phifit.fit("y ~ s(x)", {"x": np.r_[-1e9, X[1:]], "y": WAVE + 0.2 * NOISE})
    assert np.std(fit.fitted - WAVE) < 0.05


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0, 1, 1, 1, 1, 1, 1, 1, 2, 2], [0, 1, 0, 0, 0, 0, 1, 0, 0, 0]),
        ([12, 24, 30, 36, 52, 53, 67, 84, 93, 94, 95, 98, 100], [0, 0, 0, 0, 1, 0, 1, 0, 0, 1, 1, 0, 0]),
        ([1, 5, 52, 150, 290, 730, 11300], range(7)),
    ],
)
def test_mm_fits_a_handful_of_rows_that_leave_it_no_scale(x, y):
    assert np.isfinite(phifit.fit("y ~ s(x)", {"x": x, "y": list(y)}, loss="mm").fitted).all()


@pytest.mark.parametrize("seed", range(6))
def test_mm_keeps_a_curve_that_nearly_passes_through_its_few_rows(seed):
    x = np.array([1, 2, 5, 10, 20, 50, 100, 200, 500, 1000])
    y = x / (x + 20) + np.random.default_rng(seed).normal(0, 0.01, x.size)
    assert np.abs(phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss="mm").residuals).max() < 0.05


@pytest.mark.parametrize("loss", ["e0.8", "l1.5", "l3"])
@pytest.mark.parametrize("size", [40, 90, 128])
def test_a_surface_with_about_as_many_columns_as_rows_reaches_its_optimum(loss, size):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x, z = rng.uniform(0, 10, size), rng.standard_normal(size)
        y = (9 - 6 * np.exp(-x / 3) + 0.2 * z) * (1 + 0.04 * rng.standard_t(5, size))
        r = phifit.fit("y ~ s(x, z)", {"x": x, "z": z, "y": y}, loss=loss).residuals
        scores = (
            r * np.abs(0.8 - (r < 0)) if loss == "e0.8" else np.sign(r) * np.abs(r) ** (float(loss[1:]) - 1)
        )
        # A plane costs no penalty, so the scores are orthogonal to it.
        plane = np.column_stack([np.ones(size), x, z])
        assert (np.abs(scores @ plane) < 1e-6 * np.abs(scores) @ np.abs(plane)).all()


@pytest.mark.parametrize("power", [1.5, 3])
@pytest.mark.parametrize("terms", ["s(x)", "s(x) + x + I(2*x)"])
def test_a_smooth_loss_is_solved_where_rows_hardly_part_the_columns(terms, power):
    x = np.r_[np.linspace(0, 20, 6), np.linspace(23, 27, 17), np.linspace(30, 50, 5)]
    titration = np.arcsinh(30 * (x - 25.1))
    fit = phifit.fit(f"y ~ {terms}", {"x": x, "y": titration + 0.15 * NOISE[: x.size]}, loss=f"l{power}")
    # The penalty leaves a line free, so the scores are orthogonal to one.
    scores, line = np.sign(fit.residuals) * np.abs(fit.residuals) ** (power - 1), np.vander(x, 2)
    assert (np.abs(scores @ line) <= 1e-5 * (np.abs(scores) @ line)).all()
