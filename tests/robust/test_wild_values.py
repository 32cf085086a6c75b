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
