"""Standard errors against their formulas, their limits and their promised coverage."""

import dask.array as da
import numpy as np
import pytest
from scipy.special import ndtri

import phifit
from phifit.linalg.whitening import leverage_ceiling
from phifit.solvers.quantile.sampling import Sampler

METHODS = "auto", "nid", "ker", "iid"


def line(n, seed=0, growth=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 4, n)
    return x, 1 + 2 * x + (0.5 + growth * x) * rng.standard_normal(n)


@pytest.mark.parametrize("method", METHODS)
def test_large_samples_approach_the_normal_theory(method):
    x, y = line(200_000)
    design, density = np.c_[np.ones(x.size), x], np.exp(-(ndtri(0.8) ** 2) / 2) / np.sqrt(2 * np.pi) / 0.5
    expected = np.sqrt(0.8 * 0.2 * np.linalg.inv(design.T @ design).diagonal()) / density
    np.testing.assert_allclose(phifit.fit(x, y, loss="q0.8", se=method).se, expected, rtol=0.08)


@pytest.mark.parametrize("method", METHODS)
def test_counts_are_repeated_rows(method):
    (x, y), counts = line(150), np.random.default_rng(1).integers(1, 4, 150)
    counted = phifit.fit(x, y, loss="q0.6", counts=counts, se=method)
    repeated = phifit.fit(x.repeat(counts), y.repeat(counts), loss="q0.6", se=method)
    np.testing.assert_allclose(counted.se, repeated.se, rtol=1e-9)


@pytest.mark.parametrize("method", ["nid", "ker", "iid"])
def test_weights_are_rescaled_rows(method):
    (x, y), weights = line(300), np.random.default_rng(1).uniform(0.5, 3, 300)
    weighted = phifit.fit(x, y, loss="l1", weights=weights, se=method)
    rescaled = phifit.fit(np.c_[weights, weights * x], weights * y, loss="l1", intercept=False, se=method)
    np.testing.assert_allclose(weighted.se, rescaled.se, rtol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_errors_follow_the_units(method):
    x, y = line(300, growth=1)
    base = phifit.fit(x, y, loss="q0.1", se=method).se[1]
    assert phifit.fit(1e3 * x + 1e6, 1e-12 * y, loss="q0.1", se=method).se[1] == pytest.approx(1e-15 * base)


def test_clusters_of_copies_add_no_information():
    x, y = line(801)
    copied = phifit.fit(x.repeat(5), y.repeat(5), loss="l1", cluster=np.arange(801).repeat(5))
    np.testing.assert_allclose(copied.se, phifit.fit(x, y, loss="l1").se, rtol=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_ties_give_a_note_and_no_number(method):
    x, y = line(2000)
    for tied, words in (np.round(y - 2 * x), "exactly on the fit"), (1 + 2 * x, "through every row"):
        fit = phifit.fit(x, tied, loss="l1", se=method)
        assert fit.se is None
        assert words in fit.errors.notes[0]


def test_a_level_beyond_the_data_gets_errors_only_when_asked_by_name():
    x, y = line(500)
    assert "too few rows lie beyond" in phifit.fit(x, y, loss="q0.999").errors.notes[0]
    assert (phifit.fit(x, y, loss="q0.999", se="ker").se > 0).all()


def test_the_guard_leaves_well_measured_fits_alone_whatever_their_groups_spreads():
    x, noise = np.random.default_rng(3).standard_normal((2, 4002))
    data = {"g": np.arange(4002) % 2, "y": noise * 1e4 ** (np.arange(4002) % 2), "x": x}
    auto, plain = (phifit.fit("y ~ x * C(g)", data, loss="l1", se=se) for se in ("auto", "nid"))
    np.testing.assert_allclose(auto.se, plain.se, rtol=1e-3)


@pytest.mark.parametrize(("growth", "name"), [(0.5, "nid"), (1e-9, "guarded nid")])
def test_the_bound_that_spares_the_guards_sweep_changes_no_error(monkeypatch, growth, name):
    x, noise = np.random.default_rng(4).uniform(0, 1, (2, 30_000))
    y = x + (growth + x) * noise
    quick = phifit.fit(x, y, loss="l1")
    monkeypatch.setattr("phifit.inference.errors.quantile.CLEAR_ROWS", np.inf)
    swept = phifit.fit(x, y, loss="l1")
    np.testing.assert_array_equal(quick.se, swept.se)
    assert f", {name} standard errors" in str(quick)


def test_a_category_of_one_row_does_not_cost_the_other_terms_their_errors():
    x, y = line(1001)
    fit = phifit.fit(np.c_[x, np.arange(1001) == 7], y, loss="l1")
    np.testing.assert_allclose(fit.se[:2], phifit.fit(x, y, loss="l1").se, rtol=0.1)
    assert 0.3 < fit.se[2] < 1.5


def test_default_intervals_cover_under_unequal_spread():
    truth, held, runs = np.array([1 + 0.5 * ndtri(0.1), 2 + ndtri(0.1)]), 0, 1000
    for seed in range(runs):
        table = phifit.fit(*line(500, seed, growth=1), loss="q0.1").columns()
        held += (table["lower"] <= truth) & (truth <= table["upper"])
    assert ((held >= 930) & (held <= 970)).all()


def test_the_neighbouring_fits_use_the_fits_own_pilot_sample(monkeypatch):
    drawn, pilot = [], Sampler.pilot
    monkeypatch.setattr(Sampler, "pilot", lambda self, budget: drawn.append(budget) or pilot(self, budget))
    fit = phifit.fit(*line(50_000), loss="l1")
    assert len(drawn) == 1
    assert fit.data().problem.rows.pilot is None
    np.testing.assert_allclose(fit.se, phifit.fit(*line(50_000), loss="l1", seed=1).se, rtol=1e-9)


def test_a_ceiling_on_the_leverages_changes_no_error_and_hides_no_row(monkeypatch):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((120_000, 2)) @ [[1, 0.5], [0, 1]]
    y = X.sum(axis=1) + rng.uniform(-1, 1, len(X))
    X[7], y[7] = (900, -900), 1000
    whiten = np.linalg.inv(np.linalg.qr(X, mode="r"))
    assert (np.square(X) @ leverage_ceiling(whiten, len(X)) >= np.square(X @ whiten).sum(axis=1)).all()
    quick = phifit.fit(X, y, loss="l1").se, str(phifit.fit(X, y))
    monkeypatch.setattr("phifit.linalg.whitening.CEILING", 0.0)
    np.testing.assert_array_equal(quick[0], phifit.fit(X, y, loss="l1").se)
    assert quick[1] == str(phifit.fit(X, y))
    assert "row 7" in quick[1]


def spread_out(shape, n, tau, seed=0):
    """Two inputs, a y whose quantile is 0, and the errors that theory gives."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 2))
    X = (X > 0) * 1.0 if shape == "cells" else np.c_[X[:, 0] > 1.3, X[:, 1]] if shape == "group" else X
    a, b = X.T
    spread = {"V": np.hypot(0.5, a), "cells": 1 + 4 * (a == b), "group": 1 + 999 * a}[shape]
    design, density = np.c_[np.ones(n), X], np.exp(-(ndtri(tau) ** 2) / 2) / np.sqrt(2 * np.pi) / spread
    influence = np.linalg.solve(design.T * density @ design, design.T)
    y = spread * (rng.standard_normal(n) - ndtri(tau))
    return X, y, np.sqrt(tau * (1 - tau)) * np.linalg.norm(influence, axis=1)


@pytest.mark.parametrize("tau", [0.5, 0.9])
@pytest.mark.parametrize("shape", ["V", "cells"])
def test_default_intervals_cover_where_the_spread_is_not_linear(shape, tau):
    tables = [phifit.fit(*spread_out(shape, 400, tau, k)[:2], loss=f"q{tau}").columns() for k in range(300)]
    held = np.mean([(one["lower"] < 0) & (one["upper"] > 0) for one in tables], axis=0)
    assert (held > 0.91).all() and held[1] < 0.985


@pytest.mark.parametrize(
    ("shape", "n", "name"), [("V", 30_000, "nid"), ("V", 200_000, "window"), ("group", 200_000, "nid")]
)
def test_large_fits_reach_the_theory_whatever_the_spread(shape, n, name):
    X, y, expected = spread_out(shape, n, 0.5)
    fit = phifit.fit(X, y, loss="l1")
    assert fit.errors.method.endswith(name)
    np.testing.assert_allclose(fit.se, expected, rtol=0.1)


@pytest.mark.parametrize("n", [600, 200_000])
def test_order_blocks_counts_and_other_levels_leave_the_default_alone(n):
    (X, y, _), twice = spread_out("V", n, 0.5), np.r_[0:n, 0 : n // 2]
    se = phifit.fit(X[twice], y[twice], loss="l1").se
    for other in (
        phifit.fit(X[::-1], y[::-1], loss="l1", counts=np.bincount(twice)[::-1]),
        phifit.fit(da.from_array(X[twice], (n // 3, 2)), da.from_array(y[twice], n // 3), loss="l1"),
        phifit.fit_quantiles(X[twice], y[twice], [0.1, 0.4, 0.5])[0.5],
    ):
        np.testing.assert_allclose(other.se, se, rtol=1e-6)


def test_a_rare_category_with_no_row_near_the_fit_keeps_its_error():
    for seed in range(100):
        x, y = np.random.default_rng(seed).standard_normal((2, 1000))
        assert phifit.fit(np.c_[np.arange(1000) < 10, x], y, loss="l1").se[1] < 1.3
