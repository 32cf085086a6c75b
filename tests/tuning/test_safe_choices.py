"""What auto chooses behaves between the data's values, and depends on nothing but what the data says."""

import numpy as np
import polars as pl
import pytest
from support import shared

import phifit
from phifit import Lasso, Ridge
from phifit.losses.registry import EXAMPLES
from phifit.tuning import sample

BASES = "poly", "rbf", "bs"

DESIGNS = {
    "doses": lambda rng: (2.0 ** np.arange(9)).repeat(3),
    "jittered doses": lambda rng: (2.0 ** np.arange(7)).repeat(6) * rng.normal(1, 0.003, 42),
    "whole numbers": lambda rng: rng.geometric(0.25, 400) * 1.0,
    "one far value": lambda rng: np.r_[rng.uniform(0, 1, 80), 12.0],
}


def saturating(x, rng):
    return {"x": x, "y": x / (np.median(x) + x) + rng.normal(0, 0.02, x.size)}


def excursion(fit, data):
    """How far the curve leaves the range of y, as a share of it."""
    grid, y = np.linspace(data["x"].min(), data["x"].max(), 2000), data["y"]
    curve = fit.predict({"x": grid})
    return max(curve.max() - y.max(), y.min() - curve.min()) / np.ptp(y)


def chosen(fit):
    return [curve.chosen for curve in fit.selection.curves]


@pytest.mark.parametrize("loss", EXAMPLES)
@pytest.mark.parametrize("basis", BASES)
def test_an_assay_in_duplicate_gets_one_steady_curve_in_any_order(basis, loss):
    x, y = np.loadtxt(shared("reference/bench/elisa.csv"), delimiter=",", skiprows=1).T
    orders = (np.random.default_rng(seed).permutation(x.size) for seed in range(3))
    fits = [phifit.fit(f"y ~ {basis}(x, auto)", {"x": x[o], "y": y[o]}, loss=loss, se=None) for o in orders]
    assert len({fit.formula for fit in fits}) == 1 and excursion(fits[0], {"x": x, "y": y}) < 0.25
    assert np.median(np.abs(fits[0].predict({"x": x}) - y)) < 0.1


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("basis", BASES)
def test_the_curve_stays_near_the_data(basis, design):
    for seed in range(4):
        data = saturating(DESIGNS[design](rng := np.random.default_rng(seed)), rng)
        # Across a wide gap the only steady polynomial may be a line, which misses the far value.
        limit = 0.5 if basis == "poly" else 0.3
        assert excursion(phifit.fit(f"y ~ {basis}(x, auto)", data, se=None), data) < limit


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("size", ["auto", 12, 27, 64])
def test_a_spline_on_whole_numbers_is_level_between_them(size, streamed, tmp_path):
    rng = np.random.default_rng(0)
    x = np.arange(19.0).repeat(
        np.r_[np.full(9, 150), 700, 900, 1000, 10_500, 2100, 2300, 900, 4000, 1500, 2700]
    )
    data = {"x": x, "y": 5.3 + 0.07 * x + 0.05 * np.sin(2 * x) + rng.normal(0, 0.6, x.size)}
    pl.DataFrame(data).write_csv(tmp_path / "years.csv")
    fit = phifit.fit(f"y ~ bs(x, {size})", pl.scan_csv(tmp_path / "years.csv") if streamed else data)
    grid = np.linspace(0, 18, 400)
    assert np.abs(fit.predict({"x": grid}) - 5.3 - 0.07 * grid).max() < 0.3


@pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")
def test_each_level_has_gaps_of_its_own():
    rng = np.random.default_rng(1)
    x, g = np.r_[rng.uniform(0, 10, 150), rng.uniform(0, 1, 149), 10], np.repeat(["a", "b"], 150)
    data = {"x": x, "g": g, "y": np.sin(x) + rng.normal(0, 0.1, 300)}
    # Knots inside the gap leave that level's curve undetermined there, and so NaN. It must not be wild.
    curve = phifit.fit("y ~ bs(x, auto) * g", data).predict(
        {"x": np.linspace(0.1, 10, 500), "g": ["b"] * 500}
    )
    assert np.nanmax(np.abs(curve)) < 1.6


def test_a_peak_that_the_data_decides_may_lie_in_a_gap():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 200) * rng.choice([-1, 1], 200)
    assert chosen(phifit.fit("y ~ poly(x, auto)", {"x": x, "y": x**2 + rng.normal(0, 0.1, 200)})) == [2]


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
@pytest.mark.parametrize(
    ("right", "penalty"), [("poly(x, auto) + z", None), ("bs(x, auto)", None), ("x + z", Lasso())]
)
@pytest.mark.parametrize("whole_y", [False, True])
def test_order_units_and_counts_change_no_choice(whole_y, right, penalty, loss):
    rng = np.random.default_rng(3)
    x, z, counts = *rng.uniform(0, 2, (2, 24)), rng.integers(1, 4, 24)
    y = 3 * (x - 0.8) ** 2 + z + rng.normal(0, 0.5, 24)
    y = y.round() if whole_y else y

    def scores(x, z, y, **options):
        data = {"x": x, "z": z, "y": y}
        fit = phifit.fit(f"y ~ {right}", data, loss=loss, penalty=penalty, se=None, **options)
        return np.divide(fit.selection.curves[0].scores, fit.selection.curves[0].scores[0])[:6]

    repeated = rng.permutation(np.arange(24).repeat(counts))
    expected = scores(x, z, y, counts=counts)
    np.testing.assert_allclose(scores(x[repeated], z[repeated], y[repeated]), expected, rtol=1e-5)
    np.testing.assert_allclose(scores(1e3 - 7 * x, z / 50, 40 - 1e-3 * y, counts=counts), expected, rtol=1e-5)


@pytest.mark.parametrize("loss", ["l2", "huber"])
@pytest.mark.parametrize("zeros", [0, 3000])
def test_order_and_units_change_no_choice_on_many_rows(zeros, loss, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 500)
    rng = np.random.default_rng(0)
    X, order = rng.standard_normal((9000, 3)), rng.permutation(9000)
    y = X[:, 0] + rng.standard_normal(9000)
    y[:zeros] = 0
    one, other = (
        phifit.fit(*data, loss=loss, penalty=Lasso()).selection.curves[0]
        for data in [(X, y), (5 - 3 * X[order, ::-1], 100 - y[order])]
    )
    np.testing.assert_allclose(other.scores, one.scores, rtol=1e-7)
    assert max(one.errors) < 0.15 * min(one.scores)


@pytest.mark.parametrize(("unit", "wild"), [(1, 1e12), (1, 9.96921e36), (1e-9, -9999)])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [(loss, None) for loss in ("l1", "q0.8", "huber", "mm")]
    + [("l1", Lasso()), ("huber", Lasso()), ("huber", Ridge()), ("q0.8", Ridge())],
)
def test_a_wild_y_leaves_the_choice_for_a_mild_one(loss, penalty, unit, wild):
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, 100))
    y = unit * (x**3 - x + 2 * z + rng.normal(0, 0.3, 100))
    formula = "y ~ poly(x, auto) + z" if penalty is None else "y ~ x + z"
    mild, extreme = (
        phifit.fit(formula, {"x": x, "z": z, "y": np.r_[first, y[1:]]}, loss=loss, penalty=penalty, se=None)
        for first in (np.sign(wild) * 200 * unit, wild)
    )
    assert chosen(extreme) == pytest.approx(chosen(mild)) and (penalty or chosen(mild) == [3])
    np.testing.assert_allclose(extreme.coef / unit, mild.coef / unit, atol=1e-5)


def test_outliers_in_x_leave_a_robust_parabola():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, 1, 100), 30, 31]
    y = np.r_[x[:100] ** 2, 0.5, 0.5] + rng.normal(0, 0.05, 102)
    assert chosen(phifit.fit("y ~ poly(x, auto)", {"x": x, "y": y}, loss="mm", se=None)) == [2]


@pytest.mark.parametrize("values", [2, 3, 4])
def test_a_spline_on_very_few_values_is_determined_between_them(values):
    x = np.arange(values).repeat(10)
    fit = phifit.fit("y ~ bs(x, auto)", {"x": x, "y": x + np.random.default_rng(0).normal(0, 0.05, x.size)})
    np.testing.assert_allclose(fit.predict([0.5]), 0.5, atol=0.1)


@pytest.mark.parametrize("seed", [1, 16, 22, 57])
def test_a_lasso_that_empties_the_model_leaves_exact_zeros(seed):
    rng = np.random.default_rng(seed)
    assert phifit.fit(rng.normal(size=(500, 1)), rng.normal(size=500), penalty=Lasso()).coef[1] == 0
