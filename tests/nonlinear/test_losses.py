"""Equations under other losses and constraints, against SciPy; their bootstrap, flags and streams."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import phifit
from phifit.nonlinear.finishing import all_rows

X = np.linspace(0.1, 10, 40)
NOISE = 0.1 * np.random.default_rng(0).standard_t(3, X.size)
DECAY, BOX = "y = a*exp(-b*x) + c", [(0, 10), (0, 5), (-5, 5)]
DATA = {"x": X, "y": 3 * np.exp(-0.6 * X) + 1 + NOISE}
TOTALS = {
    "l2": lambda r, s: r @ r,
    "l1": lambda r, s: np.abs(r).sum(),
    "q0.8": lambda r, s: r @ (0.8 - (r < 0)),
    "linf": lambda r, s: np.abs(r).max(),
    "l1.5": lambda r, s: (np.abs(r) ** 1.5).sum(),
    "e0.9": lambda r, s: (r * r) @ np.abs(0.9 - (r < 0)),
    "huber": lambda r, s: np.where(
        np.abs(r / s) < 1.345, (r / s) ** 2 / 2, 1.345 * (np.abs(r / s) - 0.6725)
    ).sum(),
    "mm": lambda r, s: (1 - (1 - np.minimum((r / s / 4.685061) ** 2, 1)) ** 3).sum(),
}


def residuals(theta, data=DATA):
    return data["y"] - theta[0] * np.exp(-theta[1] * data["x"]) - theta[2]


def least(total, box):
    found = optimize.differential_evolution(total, box, seed=0, popsize=8, tol=1e-3, polish=False)
    options = {"xatol": 1e-9, "fatol": 1e-13}
    return optimize.minimize(total, found.x, method="Nelder-Mead", bounds=box, options=options).fun


@pytest.mark.parametrize("loss", TOTALS)
def test_no_global_search_does_better(loss):
    fit = phifit.fit(DECAY, DATA, loss=loss)
    own = TOTALS[loss](residuals(fit.coef), fit.scale)
    assert own <= least(lambda theta: TOTALS[loss](residuals(theta), fit.scale), BOX) * (1 + 1e-9)
    assert_allclose(fit.objective, own, 1e-9)


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "huber", "mm"])
def test_a_tie_and_a_bound_that_bind(loss):
    fit = phifit.fit(DECAY, DATA, loss=loss, constraints=["a + c == 3.8", "b <= 0.45"])
    assert fit.coef[1] == 0.45
    assert_allclose(fit.coef[0] + fit.coef[2], 3.8, 1e-14)
    best = least(lambda t: TOTALS[loss](residuals([*t, 3.8 - t[0]]), fit.scale), [(0, 10), (0, 0.45)])
    assert TOTALS[loss](residuals(fit.coef), fit.scale) <= best * (1 + 1e-9)


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_a_tie_between_levels_is_a_shared_parameter(loss):
    data = DATA | {"g": ["u", "v"] * 20}
    tied = phifit.fit("y = a[g]*exp(-b[g]*x) + c", data, loss=loss, constraints="b[u] == b[v]")
    one = phifit.fit("y = a[g]*exp(-b*x) + c", data, loss=loss)
    assert_allclose(tied.coef, one.coef[[0, 1, 2, 2, 3]], 1e-6)


def test_the_scales_solve_their_own_equations():
    huber = phifit.fit(DECAY, DATA, loss="huber")
    clipped = np.clip(residuals(huber.coef) / huber.scale, -1.345, 1.345)
    assert_allclose(clipped @ clipped / 37, 0.7101645, 1e-6)

    def scale(theta):
        def excess(s):
            return TOTALS["mm"](residuals(theta), s * 1.54764 / 4.685061) - 37 / 2

        return optimize.brentq(excess, 1e-3, 1e2)

    assert_allclose(
        phifit.fit(DECAY, DATA, loss="mm").scale, least(scale, [(2, 4), (0.3, 1), (0.5, 1.5)]), 1e-6
    )


@pytest.mark.parametrize("loss", ["l1", "huber", "mm"])
def test_counts_are_repeated_rows(loss):
    counts = np.arange(40) % 3 + 1
    repeated = phifit.fit(DECAY, {name: values.repeat(counts) for name, values in DATA.items()}, loss=loss)
    assert_allclose(phifit.fit(DECAY, DATA, loss=loss, counts=counts).coef, repeated.coef, 1e-6)


def test_mm_recovers_a_dose_response_with_a_quarter_of_its_rows_spoilt():
    dose = np.geomspace(0.01, 100, 12).repeat(4)
    truth = 5 + 95 / (1 + dose**-1.2)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        y = truth + rng.normal(0, 3, 48)
        y[rng.choice(48, 12, replace=False)] += rng.uniform(25, 80, 12)
        fit = phifit.fit("y = logistic4(x)", {"x": dose, "y": y}, loss="mm", constraints="bottom >= 0")
        assert np.abs(fit.predict({"x": dose}) - truth).max() < 9


def test_rows_that_capture_the_fit_are_flagged_all_the_same():
    y = 2 * np.exp(-0.5 * ((X - 4) / 2) ** 2) + np.random.default_rng(0).normal(0, 0.05, 40)
    y[[35, 36]] += 12
    fit = phifit.fit("y = gaussian(x)", {"x": X, "y": y})
    assert fit.coef[1] > 8
    assert fit.outliers()["row"].to_list() == [35, 36]


def test_the_bootstrap_refits_the_equation():
    # exp(a) is the mean, so a replicate's a is the logarithm of a weighted mean.
    y = np.r_[np.full(11, 1.0), 12.0]
    fit = phifit.fit("y = exp(a + 0*x)", {"x": X[:12], "y": y}, se="bootstrap")
    means = np.random.default_rng(0).dirichlet(np.ones(12), 100_000) @ y
    tangent = phifit.fit("y ~ 1", {"y": y}, se="bootstrap").se / y.mean()
    assert_allclose(fit.se / tangent, np.log(means).std() / (means.std() / y.mean()), 0.06)


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "huber", "mm"])
def test_rows_too_many_to_hold_are_finished_on_all(loss, monkeypatch):
    monkeypatch.setattr(all_rows, "HELD_ROWS", 300)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 10, 3000)})
    table["y"] = 3 * np.exp(-0.6 * table["x"]) + 1 + rng.normal(0, 0.1, 3000)
    held, streamed = (phifit.fit(DECAY, data, loss=loss) for data in (table, dd.from_pandas(table, 2)))
    assert_allclose(
        [*streamed.coef, streamed.objective], [*held.coef, held.objective], 1e-4 if loss == "mm" else 1e-8
    )
    assert held.se is None or np.allclose(streamed.se, held.se, 0.02)
