"""Where replicates decide the means, auto passes near them, and still behaves between them."""

import numpy as np
import pytest

import phifit
from phifit import Lasso


def replicated(means, copies, noise):
    x = np.arange(len(means), dtype=float).repeat(copies)
    return {"x": x, "y": np.repeat(means, copies) + np.random.default_rng(0).normal(0, noise, x.size)}


def excursion(fit, data):
    curve, y = fit.predict({"x": np.linspace(data["x"].min(), data["x"].max(), 1000)}), data["y"]
    return max(curve.max() - y.max(), y.min() - curve.min()) / np.ptp(y)


@pytest.mark.parametrize(("basis", "loss"), [("bs", "l2"), ("bs", "l1"), ("bs", "huber"), ("rbf", "l2")])
def test_a_sharp_peak_among_the_hours_is_followed(basis, loss):
    means = 5 * np.exp(-((np.arange(24) - 7.0) ** 2))
    fit = phifit.fit(f"y ~ {basis}(x, auto)", data := replicated(means, 200, 0.1), loss=loss, se=None)
    np.testing.assert_allclose(fit.predict({"x": np.arange(24.0)}), means, atol=0.04)
    assert excursion(fit, data) < 0.1


@pytest.mark.parametrize("basis", ["poly", "bs", "rbf"])
@pytest.mark.parametrize("means", [[2.25, 0.25, 0.25, 2.25], [1, 5, 4, 0], [0, 1, 5, 1, 0]])
def test_a_few_well_measured_levels_are_all_met(means, basis):
    fit = phifit.fit(f"y ~ {basis}(x, auto)", data := replicated(means, 30, 0.02))
    np.testing.assert_allclose(fit.predict({"x": np.arange(len(means))}), means, atol=0.02)
    assert excursion(fit, data) < 0.35


@pytest.mark.parametrize("basis", ["poly", "bs", "rbf"])
def test_no_curve_dives_in_a_wide_gap(basis):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = np.r_[rng.uniform(0, 1, 60), rng.uniform(5, 6, 60)]
        data = {"x": x, "y": np.sin(3 * x) + 0.1 * rng.normal(size=120)}
        assert excursion(phifit.fit(f"y ~ {basis}(x, auto)", data, se=None), data) < 0.3


def test_a_response_of_two_values_shows_its_curve_in_any_order_and_as_counts():
    rng, x = np.random.default_rng(0), np.arange(24.0).repeat(300)
    chance = 0.2 + 0.5 * np.exp(-((x - 8) ** 2) / 8)
    y, order = 1.0 * (rng.random(x.size) < chance), rng.permutation(x.size)
    cells, counts = np.unique([x, y], axis=1, return_counts=True)
    fit, shuffled, counted = (
        phifit.fit("y ~ bs(x, auto)", {"x": one[0], "y": one[1]}, counts=n)
        for one, n in [((x, y), None), ((x[order], y[order]), None), (cells, counts)]
    )
    assert np.std(fit.predict({"x": x}) - chance) < 0.03
    assert fit.selection.score == pytest.approx(np.mean(chance * (1 - chance)), rel=0.05)
    for other in shuffled, counted:
        np.testing.assert_allclose(other.selection.curves[0].scores, fit.selection.curves[0].scores)


def test_copies_of_the_rows_buy_no_higher_degree():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 15)
    y = 10 * (x - 0.4) ** 2 + rng.normal(0, 0.2, 15)
    assert phifit.fit("y ~ poly(x, auto)", {"x": x.repeat(4), "y": y.repeat(4)}).formula == "y ~ poly(x, 2)"


@pytest.mark.parametrize(
    "loss", ["l1", "q0.05", "q0.9", "huber", phifit.Huber(scale=1e-3), phifit.Huber(scale=1e3)]
)
@pytest.mark.parametrize("noise", [0.01, 1])
def test_a_path_runs_from_the_empty_model_to_nearly_the_free_one(loss, noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    y = 3 * X[:, 0] + noise * rng.standard_normal(200)
    path = phifit.fit(X, y, loss=loss, penalty=Lasso(1e-4)).path()
    assert not path.coef[0, 1:].any() and path.coef[8, 1] > 0 and abs(path.coef[-1, 1] - 3) < 0.4
