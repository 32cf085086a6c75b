"""A curve has no pole or spike between the data's rows, unless the data asks for one; then it is named."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import phifit

RATIO = "y = (a + b*x)/(1 + c*x)"
X, GRID = np.linspace(0.3, 10, 16), {"x": np.linspace(0.3, 10, 20001)}


def ratio(x, a, b, c):
    return (a + b * x) / (1 + c * x)


def noisy(seed):
    return ratio(X, 0.5, 1.2, 0.8) + np.random.default_rng(seed).normal(0, 0.25, X.size)


def codes(fit):
    return {note.code for note in fit.notes}


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize(("loss", "count"), [("l2", 20), ("huber", 4), ("l1", 4), ("mm", 4)])
def test_a_pole_that_fits_noise_is_passed_over(loss, count):
    fits = [phifit.fit(RATIO, {"x": X, "y": noisy(seed)}, loss=loss) for seed in range(count)]
    assert any("swing_avoided" in codes(fit) for fit in fits)
    for seed, fit in enumerate(fits):
        assert np.abs(fit.predict(GRID)).max() < 3
        if loss == "l2":
            best = ratio(X, *curve_fit(ratio, X, noisy(seed), [0.5, 1.2, 0.8], maxfev=10_000)[0])
            assert fit.objective <= np.square(noisy(seed) - best).sum() * (1 + 1e-6)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
def test_groups_pass_over_the_same_poles():
    ys = [noisy(seed) for seed in range(10)]
    data = {"g": np.arange(10).repeat(X.size), "x": np.tile(X, 10), "y": np.concatenate(ys)}
    alone = [phifit.fit(RATIO, {"x": X, "y": y}).coef for y in ys]
    assert_allclose(phifit.fit_groups(RATIO, data, by="g").coef, alone, 1e-5)


@pytest.mark.parametrize("text", ["a/(x - b)", "a/(x - b)**2", "a*tan((x - b)/8 + pi/2)"])
def test_a_pole_that_the_data_shows_is_kept_and_located(text):
    truth = eval(text, {"a": 2, "b": 4.5, "x": X, "tan": np.tan, "pi": np.pi})
    fit = phifit.fit(f"y = {text}", {"x": X, "y": truth + noisy(0) / 100}, constraints="0 <= b <= 10")
    (note,) = (note for note in fit.notes if note.code == "swing")
    assert_allclose([fit.coef[1], note.fields["inputs"]["x"]], 4.5, 1e-2)


def test_a_singularity_that_cancels_is_no_pole():
    y = 2 * (X - 4.5) / -np.expm1(-(X - 4.5) / 1.5) + noisy(0) / 100
    fit = phifit.fit("y = a*(x - b)/(1 - exp(-(x - b)/k))", {"x": X, "y": y})
    assert_allclose(fit.coef, [2, 4.5, 1.5], 2e-2)
    assert not codes(fit) & {"swing", "swing_avoided"}
