"""One wild value gives the fit that a mild outlier gives, in any units."""

import numpy as np
import pytest

import phifit
from phifit import Huber, Lasso, Ridge

EXTRAS = [{}, {"penalty": Lasso(1e-2)}, {"penalty": Ridge(1e-2)}, {"constraints": "sum(slopes) == 5"}]
CASES = [("mm", {})] + [(Huber(scale=scale), extra) for scale in ("joint", "mad", 1.0) for extra in EXTRAS]


@pytest.mark.parametrize("size", [15, 4000])
@pytest.mark.parametrize(("loss", "options"), CASES, ids=str)
def test_the_size_of_one_outlier_changes_nothing(loss, options, size):
    rng = np.random.default_rng(size)
    X = rng.standard_normal((size, 3))
    y = X @ [1, 2, 3] + rng.standard_normal(size)
    for wild in 1e12, -1e20, 9.96921e36:
        mild, fit = (
            phifit.fit(X, np.r_[v, y[1:]], loss=loss, **options) for v in (np.sign(wild) * 1e3, wild)
        )
        np.testing.assert_allclose([*fit.coef, fit.scale], [*mild.coef, mild.scale], atol=1e-9)
        assert fit.solution.unique == mild.solution.unique


@pytest.mark.parametrize("loss", ["mm", "huber", Huber(scale="mad")], ids=str)
def test_a_code_for_missing_among_nanoamps(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    y = np.r_[-1e3, (X @ [1, 2, 3] + rng.standard_normal(200))[1:]]
    fit = phifit.fit(X, np.r_[-9999, 1e-9 * y[1:]], loss=loss)
    np.testing.assert_allclose(1e9 * fit.coef, phifit.fit(X, y, loss=loss).coef, atol=1e-9)


def weighted(heavy, weight):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((25, 2))
    return X, X @ [1, 2] + rng.standard_t(3, 25), np.where(np.arange(25) < heavy, weight, 1.0)


@pytest.mark.parametrize("weight", [1e16, 1e24])
@pytest.mark.parametrize("loss", ["l2", Huber(scale=0.7)], ids=str)
def test_one_wild_weight_is_a_fit_through_its_row(loss, weight):
    X, y, weights = weighted(1, weight)
    fit = phifit.fit(X, y, loss=loss, weights=weights, constraints="x1 <= 1.5")
    through = phifit.fit(X[1:] - X[0], y[1:] - y[0], loss=loss, intercept=False, constraints="x1 <= 1.5")
    np.testing.assert_allclose(fit.coef[1:], through.coef, atol=1e-9)


@pytest.mark.parametrize(
    ("weight", "options"), [(1e16, {"loss": "huber", "constraints": "x1 <= 9"}), (1e30, {"loss": "huber"})]
)
def test_wild_weights_that_drown_the_other_rows_are_refused(weight, options):
    X, y, weights = weighted(2, weight)
    with pytest.raises(phifit.PhifitError, match="times the median"):
        phifit.fit(X, y, weights=weights, **options)


def test_least_squares_passes_through_two_heavy_rows_or_refuses():
    X, y, weights = weighted(2, 1e16)
    np.testing.assert_allclose(phifit.fit(X, y, weights=weights).predict(X[:2]), y[:2], atol=1e-12)
    with pytest.raises(phifit.PhifitError, match="times the least"):
        phifit.fit(X, y, weights=weighted(2, 1e30)[2])


@pytest.mark.parametrize("slope", [0.0, 2.0])
@pytest.mark.parametrize(
    ("loss", "options"), [case for case in CASES if case[0] != Huber(scale=1.0)], ids=str
)
def test_a_wild_value_does_not_hide_an_exact_fit(loss, options, slope):
    X = np.random.default_rng(0).standard_normal((60, 3))
    slopes = [slope, 0, 5 - slope] if "constraints" in options else [slope, 0, 0]
    fit = phifit.fit(X, np.r_[9.96921e36, 1.0, X[2:] @ slopes], loss=loss, **options)
    assert fit.scale == 0
    np.testing.assert_allclose(fit.coef, [0, *slopes], atol=1e-9)
