"""An equation's errors and verdicts owe nothing to rounding, units or the seed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import phifit

RNG = np.random.default_rng(1)
X = RNG.uniform(0, 8, 90)
DATA = {"x": X, "y": 4 * np.exp(-0.6 * X) + 1 + RNG.standard_t(4, 90) / 10, "unit": RNG.integers(0, 15, 90)}


@pytest.mark.parametrize("options", [{}, {"cluster": "unit"}, {"se": "HAC", "lags": 2}])
@pytest.mark.parametrize("loss", ["l1", "q0.8"])
def test_quantile_errors_know_the_rows_on_the_curve(loss, options):
    formula = phifit.fit("y ~ x + I(exp(-x))", DATA, loss=loss, **options)
    assert_allclose(phifit.fit("y = a + b*x + c*exp(-x)", DATA, loss=loss, **options).se, formula.se, 1e-6)
    fits = [
        phifit.fit("y = exponential(x)", DATA | {"y": DATA["y"] * unit}, loss=loss, **options)
        for unit in (1, 1e-6)
    ]
    assert_allclose(fits[1].se / [1e-6, 1, 1e-6], fits[0].se, 1e-6)


@pytest.mark.parametrize("loss", ["l1", "linf"])
def test_a_level_optimum_is_named(loss):
    """Any curve between each pair has the same L1 loss, and the widest pair alone sets the L∞ loss."""
    x = np.arange(6.0).repeat(2)
    y = 4 * np.exp(-x / 2) + np.tile([-1, 1], 6) * np.array([1, 2, 3, 1.5, 1.2, 1.7]).repeat(2) / 10
    fit = phifit.fit("y = a*exp(-k*x)", {"x": x, "y": y}, loss=loss)
    assert "not_unique" in {note.code for note in fit.notes}
    assert phifit.fit("y = exponential(x)", DATA, loss=loss).solution.unique is not False


def test_a_profile_that_levels_off_has_no_end():
    """An ever wider peak is a parabola, so its width has no upper limit if the test accepts that."""
    x = np.linspace(-5, 5, 15)
    y = np.exp(-(x**2) / 12) + np.random.default_rng(0).normal(0, 0.15, 15)
    fit, parabola = (
        phifit.fit(text, {"x": x, "y": y}) for text in ("y = gaussian(x) + c", "y ~ x + I(x**2)")
    )
    statistic = (parabola.objective / fit.objective - 1) * 11
    for level in 0.9, 0.95, 0.99, 0.999, 0.9999:
        assert (fit.columns(level)["upper"][2] == np.inf) == (statistic < stats.f.ppf(level, 1, 11))


@pytest.mark.parametrize("seed", range(3))
def test_a_rival_with_the_same_loss_is_named(seed):
    x = np.linspace(-5, 5, 41)
    fit = phifit.fit("y = gaussian(x)", {"x": x, "y": 3 * np.exp(-4 * (np.abs(x) - 3) ** 2)}, seed=seed)
    (note,) = (note for note in fit.notes if note.code == "rival_optimum")
    assert_allclose(note.fields["values"]["centre"], -fit.coef[1], 1e-6)


def test_groups_name_their_rivals():
    x = np.linspace(-5, 5, 41)
    ys = [3 * np.exp(-4 * (x - 3) ** 2) + other * np.exp(-4 * (x + 3) ** 2) for other in (0.3, 2.95, 0.5)]
    data = {"g": np.arange(3).repeat(41), "x": np.tile(x, 3), "y": np.concatenate(ys)}
    notes = phifit.fit_groups("y = gaussian(x)", data, by="g").notes
    assert sum("Another optimum" in note for note in notes) == 1


def test_a_power_that_overflows_is_refused_with_the_unit_to_use():
    x = np.arange(2000.0, 2021)
    data = {"x": x, "y": np.exp(0.03 * (x - 2000))}
    with pytest.raises(phifit.PhifitError, match=r"\(x / 20"):
        phifit.fit("y = a*x**b", data)
    assert_allclose(phifit.fit("y = a*(x / 2020)**b", data).coef[1], 0.03 * 2011, 1e-2)
