"""An amplitude that no float64 can hold is refused with what to write, however wide the input's range."""

import numpy as np
import pytest

import phifit

YEARS = np.linspace(1000, 2020, 271)


def noisy(y):
    return y + np.ptp(y) * np.random.default_rng(0).normal(0, 0.001, len(y))


@pytest.mark.parametrize(("power", "unit"), [(60, 2020), (90, 2020), (-60, 1000), (-150, 1000)])
def test_a_steep_power(power, unit):
    data = {"x": YEARS, "y": noisy((YEARS / unit) ** power)}
    with pytest.raises(phifit.PhifitError, match=rf"Write \(x / {unit}\)"):
        phifit.fit("y = a*x**b", data)
    assert phifit.fit(f"y = a*(x / {unit})**b", data).coef[1] == pytest.approx(power, 0.02)


def test_a_steep_exponential():
    with pytest.raises(phifit.PhifitError, match=r"Write \(x - 2020\)"):
        phifit.fit("y = a*exp(b*x)", {"x": YEARS, "y": noisy(np.exp(0.3 * (YEARS - 2020)))})


@pytest.mark.filterwarnings("ignore")
def test_only_the_steep_group_fails():
    y = np.concatenate([noisy((YEARS / 2020) ** power) for power in (3, 90, 5)])
    data = {"g": np.arange(3).repeat(len(YEARS)), "x": np.tile(YEARS, 3), "y": y}
    assert list(phifit.fit_groups("y = a*x**b", data, by="g").failures) == [1]


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
def test_a_narrow_peak_is_scaled_by_its_top_and_not_by_its_tail():
    x = np.linspace(0, 100, 1900)
    for centre in np.linspace(40, 43, 16):
        y = noisy(np.exp(-0.5 * ((x - centre) / 0.02) ** 2))
        fit = phifit.fit("y = a*b*exp(-0.5*((x - m)/0.02)**2)", {"x": x, "y": y}, se=None)
        assert fit.coef[2] == pytest.approx(centre, abs=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("seed", "noise", "code"), [(1, 0.03, "domain_edge"), (6, 0.005, "no_finite_optimum")]
)
def test_a_minimax_fit_may_reach_a_limit_where_least_squares_does_not(seed, noise, code):
    x = np.linspace(220, 350, 20)
    y = 1e-4 * np.exp(900 / (x - 150))
    y += np.ptp(y) * noise * np.random.default_rng([seed, 3421680884]).normal(size=20)
    fit, squares = (
        phifit.fit("y = a*exp(b/(x - t0))", {"x": x, "y": y}, loss=loss) for loss in ("linf", "l2")
    )
    assert code in [note.code for note in fit.notes]
    assert np.abs(fit.residuals).max() < np.abs(squares.residuals).max()
