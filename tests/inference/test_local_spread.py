"""The default errors of Huber and MM fits, where the spread varies and where it does not."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import shared

import phifit

AMOUNTS = np.repeat([4.6, 23, 116, 580, 3000, 15000], 4)
both = pytest.mark.parametrize(("loss", "named"), [("huber", "rlm"), ("mm", "lmrob")])


def readings(seed):
    return (10 + 1.5 * AMOUNTS) * (1 + 0.12 * np.random.default_rng(seed).standard_normal(24))


@both
def test_intervals_hold_the_slope_under_proportional_scatter(loss, named):
    def coverage(se, runs):
        tables = (phifit.fit(AMOUNTS, readings(seed), loss=loss, se=se).columns() for seed in range(runs))
        return np.mean([table["lower"][1] < 1.5 < table["upper"][1] for table in tables])

    assert 0.88 <= coverage("auto", 150) <= 0.98
    assert coverage(named, 30) < 0.4


@both
def test_equal_spread_seldom_leaves_the_named_formula(loss, named):
    draws = np.random.default_rng(0).standard_normal((60, 2, 50))
    assert sum(phifit.fit(x, y, loss=loss).errors.method != named for x, y in draws) <= 7


def test_a_cluster_of_bad_leverage_points_is_not_taken_for_spread():
    x, y = np.random.default_rng(1).standard_normal((2, 120))
    x[:20], y[:20] = x[:20] / 3 + 8, y[:20] + 60
    assert_allclose(*(phifit.fit(x, y, loss="mm", se=se).se for se in ("auto", "lmrob")), rtol=0.25)


def test_hbks_bad_leverage_points_leave_the_errors_of_equal_spread():
    assert phifit.fit("Y ~ .", shared("reference/classic/hbk.csv"), loss="mm").errors.method == "lmrob"


@both
def test_units_order_counts_and_sources_do_not_matter(loss, named):
    y, twice = readings(3), np.r_[0:24, 0:24]
    fit = phifit.fit(AMOUNTS, y, loss=loss)
    assert fit.errors.method == "local-spread"
    moved = phifit.fit(1e6 - AMOUNTS[::-1] * 1e-3, y[::-1] * 1e-9, loss=loss, weights=np.full(24, 7.0))
    assert moved.se[1] == pytest.approx(fit.se[1] * 1e-6, rel=1e-4)
    assert_allclose(
        phifit.fit(da.from_array(AMOUNTS, 9), da.from_array(y, 9), loss=loss).se, fit.se, rtol=1e-5
    )
    counted = phifit.fit(AMOUNTS, y, loss=loss, counts=np.full(24, 2))
    assert_allclose(counted.se, phifit.fit(AMOUNTS[twice], y[twice], loss=loss).se, rtol=1e-5)


@both
def test_an_equations_spread_follows_its_fitted_value(loss, named):
    data = {"x": AMOUNTS, "y": readings(3)}
    auto, plain = (phifit.fit("y = a + b*x**c", data, loss=loss, se=se) for se in ("auto", named))
    assert auto.errors.method == "local-spread" and auto.se[2] > 2 * plain.se[2]
    assert auto.test(f"c = {auto.coef[2]:.15f}").p_value > 0.999


def coverage(draw, truth, runs, **options):
    tables = (phifit.fit(*draw(np.random.default_rng(seed)), **options).columns() for seed in range(runs))
    return np.mean([(table["lower"] < truth) & (truth < table["upper"]) for table in tables], axis=0)


def proportional(x, rng):
    return x, (1 + 2 * x) * (1 + 0.12 * rng.standard_normal(x.size))


@pytest.mark.parametrize("x", [AMOUNTS, np.linspace(1, 100, 30)], ids=["six amounts", "even"])
def test_neither_coefficients_interval_is_too_wide_or_too_narrow(x):
    shares = coverage(lambda rng: proportional(x, rng), [1, 2], 200, loss="mm")
    assert shares.min() >= 0.9 and shares.max() <= 0.985


@pytest.mark.parametrize(
    "options",
    [{"cluster": np.arange(120) // 6}, {"cluster": np.arange(120) // 6, "se": "CR2"}, {"se": "HAC"}],
    ids=["CR1", "CR2", "HAC"],
)
def test_errors_for_dependent_rows_hold_under_proportional_scatter(options):
    x = np.tile(AMOUNTS[::4], 20)
    assert coverage(lambda rng: proportional(x, rng), [1, 2], 30, loss="mm", **options).min() >= 0.9


def test_a_row_that_pins_the_fit_does_not_hide_the_spread():
    shares = coverage(lambda rng: proportional(rng.lognormal(0, 2.5, 40), rng), [1, 2], 100, loss="huber")
    assert shares.min() >= 0.9


@pytest.mark.parametrize(
    ("x", "spread", "runs", "least"),
    [
        pytest.param(np.repeat([0.0, 1.0], [56, 4]), lambda x: 1 + 29 * x, 300, 0.87, id="four wide rows"),
        pytest.param(np.linspace(0, 4, 200), lambda x: np.exp(1.2 * x), 200, 0.91, id="exponential"),
        pytest.param(np.linspace(0, 4, 15), lambda x: 0.12 + 0.24 * x, 400, 0.9, id="few rows"),
    ],
)
def test_mm_holds_the_slope_where_the_spread_is_hard_to_see(x, spread, runs, least):
    draws = 2 * x + spread(x) * np.random.default_rng(0).standard_normal((runs, x.size))
    tables = (phifit.fit(x, y, loss="mm").columns() for y in draws)
    assert least <= np.mean([table["lower"][1] < 2 < table["upper"][1] for table in tables]) <= 0.98


@pytest.mark.parametrize("place", [30, 150])
def test_three_bad_leverage_rows_in_twelve_leave_errors_of_the_true_size(place):
    draws = np.random.default_rng(0).standard_normal((50, 12))
    x = np.r_[np.linspace(0, 10, 9), place * np.array([0.8, 1.0, 1.3])]
    fits = [phifit.fit(x, 2 * x * (x <= 10) + noise, loss="mm") for noise in draws]
    assert 0.7 < np.median([fit.se[1] for fit in fits]) / np.std([fit.coef[1] for fit in fits]) < 1.4


def test_wide_rows_that_share_part_of_their_error_are_not_taken_to_share_all():
    x, cluster, rng = np.repeat(AMOUNTS[::4], 40), np.arange(240) // 6, np.random.default_rng(0)
    draws = (rng.standard_normal((80, 240)) + rng.standard_normal((80, 40))[:, cluster]) / 2**0.5
    fits = [phifit.fit(x, (1 + 2 * x) * (1 + 0.12 * noise), loss="mm", cluster=cluster) for noise in draws]
    ratios = np.median([fit.se for fit in fits], axis=0) / np.std([fit.coef for fit in fits], axis=0)
    assert ratios.min() > 0.8 and ratios.max() < 1.35


@pytest.mark.parametrize("loss", ["huber", "mm"])
def test_independent_rows_show_no_dependence_where_the_model_misses_a_bend(loss):
    rng = np.random.default_rng(1)
    x = rng.uniform(1, 6, 6000)
    data = {"x": x, "y": x + 0.3 * x * (x + rng.normal(size=6000)), "firm": np.arange(6000) % 60}
    alone = phifit.fit("y ~ x", data, loss=loss).se
    for options in {"cluster": "firm"}, {"se": "HAC"}:
        assert phifit.fit("y ~ x", data, loss=loss, **options).se == pytest.approx(alone, rel=0.25)
