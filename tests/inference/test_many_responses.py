"""Many responses at once have the errors of their own fits, for work in proportion to their number."""

import numpy as np
import pytest
import scipy.sparse

import phifit

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(1500, 3)), np.arange(1500) == 7])
Y = RNG.normal(size=(1500, 120)) * np.exp(X[:, :1]) * np.geomspace(1e-6, 1e6, 120) + np.arange(120)
WEIGHTS, FIRMS = RNG.uniform(0.5, 2, 1500), RNG.integers(0, 60, 1500)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize(
    ("matrix", "order", "options"),
    [
        (X, "C", {"se": "HC3", "weights": WEIGHTS}),
        (X, "F", {"se": "HC1", "counts": WEIGHTS}),
        (scipy.sparse.csr_array(X), "C", {"se": "HC2"}),
        (scipy.sparse.csr_array(X), "F", {"cluster": FIRMS}),
        (X, "C", {"se": "HAC", "lags": 3}),
    ],
)
def test_each_response_has_the_errors_of_its_own_fit(matrix, order, options):
    together = phifit.fit(matrix, np.asarray(Y, order=order), **options)
    for k in 0, 60, 119:
        np.testing.assert_allclose(together.se[k], phifit.fit(matrix, Y[:, k], **options).se, rtol=1e-7)


def test_robust_errors_take_the_same_sweeps_however_many_responses():
    few, many = (
        phifit.fit(X[:, :3], Y[:, :k], se="HC3").training.problem.rows.source.sweeps for k in (2, 120)
    )
    assert many <= few + 1


def test_a_summary_leaves_the_checks_of_very_many_responses_until_asked():
    assert "unchecked" in [note.code for note in phifit.fit(X[:, :3], Y).notes]
    assert "unchecked" not in [note.code for note in phifit.fit(X[:, :3], Y[:, :3]).notes]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
def test_more_responses_than_columns_are_fitted_without_their_own_products(form, weighted):
    rng = np.random.default_rng(3)
    x, weights = rng.normal(size=(3000, 3)), rng.uniform(0.5, 2, 3000) if weighted else None
    y = 50 + x @ rng.normal(size=(3, 12)) + rng.normal(size=(3000, 12))
    fit = phifit.fit(form(x), y, weights=weights)
    for k in 0, 11:
        alone = phifit.fit(x, y[:, k], weights=weights)
        np.testing.assert_allclose([fit.coef[k], fit.se[k]], [alone.coef, alone.se], 1e-10)
        assert fit.stats(quick=True)["r2"][k] == pytest.approx(alone.stats()["r2"], 1e-10)
    assert not np.triu(fit.data().estimate.factor.gram[4:, 4:], 1).any()
