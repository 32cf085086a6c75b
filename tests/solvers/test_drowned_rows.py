"""Weights never make a column redundant: the fit passes through the heavy rows, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

import phifit
from phifit.errors import PhifitWarning


def weighted(size, heavy, weight):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(size, 2))
    return X, 1 + X @ [2, 3] + rng.normal(size=size), np.r_[np.full(heavy, weight), np.ones(size - heavy)]


@pytest.mark.parametrize("size", [40, 20_000])
@pytest.mark.parametrize("heavy", [1, 2])
@pytest.mark.parametrize("weight", [1e14, 1e20, 1e26, 1e29, 1e32, 1e40, 1e150])
def test_the_fit_passes_through_heavy_rows_or_is_refused(size, heavy, weight):
    X, y, weights = weighted(size, heavy, weight)
    phi = np.column_stack([np.ones(size), X])
    through, free = np.linalg.lstsq(phi[:heavy], y[:heavy])[0], null_space(phi[:heavy])
    expected = through + free @ np.linalg.lstsq(phi @ free, y - phi @ through)[0]
    try:
        outcome = phifit.fit(X, y, weights=weights).coef
    except phifit.PhifitError as error:
        outcome = error.code
    if isinstance(outcome, str):
        assert (outcome, weight > 1e20) == ("extreme_weights", True)
    else:
        assert_allclose(outcome, expected, atol=1e-7)


@pytest.mark.parametrize("option", ["weights", "counts"])
def test_coarse_inputs_are_drowned_sooner(option):
    X, y, weights = weighted(40, 1, 1e18)
    with pytest.raises(phifit.PhifitError, match=r"1e\+18 times the least"):
        phifit.fit(np.float32(X + 10), y, **{option: weights})


def test_most_rows_may_be_the_heavy_ones():
    x = np.r_[np.ones(30), 2, 3, 4]
    with pytest.raises(phifit.PhifitError, match="times the least"):
        phifit.fit(x, 2 * x, weights=np.where(x == 1, 1, 1e-40))


def test_a_repeated_column_is_still_redundant():
    X, y, weights = weighted(40, 1, 1e12)
    with pytest.warns(PhifitWarning, match="redundant"):
        fit = phifit.fit(X[:, [0, 1, 1]], y, weights=weights)
    assert_allclose(fit.coef, [*phifit.fit(X, y, weights=weights).coef, np.nan])


@pytest.mark.parametrize("loss", ["e0.9", "l3"])
@pytest.mark.parametrize("weight", [1e26, 1e150])
def test_newtons_method_refuses_a_weight_that_hides_its_steps(loss, weight):
    X, y, weights = weighted(40, 1, weight)
    with pytest.raises(phifit.PhifitError, match="times the median"):
        phifit.fit(X, y, weights=weights, loss=loss)


def test_a_group_with_a_drowning_weight_keeps_no_wrong_fit():
    X, y, weights = weighted(40, 1, 1e40)
    data = {"x": X[:, 0], "y": y, "w": weights, "g": ["a", "b"] * 20}
    with pytest.warns(PhifitWarning):
        fits = phifit.fit_groups("y ~ x", data, by="g", weights="w")
    assert "times the least" in " ".join(str(fits).split())
