"""However unequal the replication, auto passes near the means that it decides, or says that it does not."""

import numpy as np
import polars as pl
import pytest

import phifit
from phifit.errors import DataError, FormulaError

ZIGZAG, HOURS = [0, 3, 1, 4, 0, 2], np.arange(24)
DESIGNS = {
    "many controls": ([60, 10, 10, 10, 10, 10], ZIGZAG),
    "nearly all controls": ([30_000, 10, 10, 10, 10, 10], ZIGZAG),
    "halving": ([400, 200, 100, 50, 25, 12, 12, 12], 3 * np.sin(np.arange(8))),
    "quiet nights": ([10] * 7 + [200] * 11 + [10] * 6, 5 * np.exp(-((HOURS - 3) ** 2) / 2) + HOURS / 8),
}


def replicated(counts, means, noise=0.05):
    x = np.arange(len(counts), dtype=float).repeat(counts)
    return {"x": x, "y": np.repeat(means, counts) + np.random.default_rng(0).normal(0, noise, x.size)}


def lack_of_fit(fit):
    return [note.fields for note in fit.notes if note.code == "lack_of_fit"]


def assert_follows(fit, means):
    np.testing.assert_allclose(fit.predict({"x": np.arange(len(means))}), means, atol=0.08)
    curve = fit.predict({"x": np.linspace(0, len(means) - 1, 500)})
    assert np.abs(curve - curve.clip(min(means), max(means))).max() < 0.25 * np.ptp(means)
    assert not lack_of_fit(fit)


@pytest.mark.parametrize("basis", ["bs", "ns", "rbf"])
@pytest.mark.parametrize("design", DESIGNS)
def test_a_local_basis_meets_every_level(design, basis):
    fit = phifit.fit(f"y ~ {basis}(x, auto)", data := replicated(*DESIGNS[design]))
    assert_follows(fit, DESIGNS[design][1])
    np.testing.assert_allclose(phifit.fit(fit.formula, data).coef, fit.coef, atol=1e-8)


@pytest.mark.parametrize("loss", ["l1", "huber", "l1.5"])
def test_other_losses_meet_them_too(loss):
    assert_follows(
        phifit.fit("y ~ bs(x, auto)", replicated(*DESIGNS["many controls"]), loss=loss, se=None), ZIGZAG
    )


def test_exact_levels_are_met():
    assert_follows(
        phifit.fit("y ~ bs(x, auto)", replicated(*DESIGNS["many controls"], noise=0), se=None), ZIGZAG
    )


@pytest.mark.parametrize("basis", ["bs", "ns", "rbf"])
def test_order_units_counts_and_files_change_no_choice(basis, tmp_path):
    x, y = replicated(*DESIGNS["halving"]).values()
    rng, formula = np.random.default_rng(1), f"y ~ {basis}(x, auto)"
    counts = rng.integers(1, 4, x.size)
    order = rng.permutation(np.arange(x.size).repeat(counts))
    pl.DataFrame({"x": 1e4 - 7 * x[order], "y": 40 - 1e-3 * y[order]}).write_csv(tmp_path / "moved.csv")
    fit = phifit.fit(formula, {"x": x, "y": y}, counts=counts)
    moved = phifit.fit(formula, pl.scan_csv(tmp_path / "moved.csv"))
    assert moved.formula == fit.formula
    np.testing.assert_allclose(
        1e3 * (40 - moved.predict({"x": 1e4 - 7 * x})), fit.predict({"x": x}), atol=1e-6
    )


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_a_curve_that_cannot_both_follow_and_behave_says_so(loss):
    doses = np.array([0, 0.1, 0.3, 1, 3, 10, 30, 100])
    data = replicated([6] * 8, doses / (1 + doses), 0.01) | {"x": doses.repeat(6)}
    with pytest.raises(DataError, match="has degree 1") as caught:
        phifit.fit("y ~ poly(x, auto)", data, loss=loss, se=None)
    found, fit = caught.value.fields, phifit.fit("y ~ x", data, loss=loss, se=None)
    miss = abs(fit.predict({"x": [found["at"]]})[0] - found["at"] / (1 + found["at"]))
    assert 0.8 * miss < found["miss"] < miss


@pytest.mark.parametrize("loss", ["l2", "l1", "q0.99", "l10"])
def test_skewed_and_unequal_scatter_is_no_lack_of_fit(loss):
    rng, x = np.random.default_rng(0), np.arange(1.0, 7).repeat([900, 300, 300, 100, 20, 2])
    fit = phifit.fit("y ~ poly(x, auto)", {"x": x, "y": x * rng.lognormal(size=x.size)}, loss=loss, se=None)
    assert not lack_of_fit(fit)


def test_distinct_quantiles_count_each_value_once():
    data = replicated(*DESIGNS["many controls"])
    placed, given = (
        phifit.fit(f"y ~ {term}", data) for term in ("ns(x, 2, quantiles='distinct')", "ns(x, knots=[2.5])")
    )
    np.testing.assert_allclose(placed.coef, given.coef)


@pytest.mark.parametrize(
    "term", ["bs(x, 4, quantiles='even')", "rbf(x, centres=[1, 2], quantiles='distinct')"]
)
def test_quantiles_that_mean_nothing_are_refused(term):
    with pytest.raises(FormulaError, match="quantiles"):
        phifit.fit(f"y ~ {term}", replicated(*DESIGNS["many controls"]))


def test_a_constraint_keeps_the_form_that_it_names():
    data = replicated(*DESIGNS["halving"])
    assert phifit.fit("y ~ bs(x, auto)", data, constraints="bs(x, 3) >= -9").formula == "y ~ bs(x, 3)"


def test_a_large_miss_is_a_warning_though_few_replicates_prove_only_part_of_it():
    x = np.geomspace(0.3, 100, 6).repeat(3)
    y = [
        0.05,
        -0.07,
        -0.0,
        0.21,
        0.24,
        0.17,
        0.36,
        0.44,
        0.29,
        0.64,
        0.64,
        0.62,
        0.81,
        0.87,
        0.95,
        0.95,
        0.91,
        0.95,
    ]
    with pytest.warns(phifit.PhifitWarning, match="does not fit the replicates"):
        phifit.fit("y ~ poly(x, auto)", {"x": x, "y": y})
