"""The strengths that auto tries follow the degree of the loss."""

import numpy as np
import pytest

import phifit
from phifit import Lasso, Ridge


def sparse_truth(noise):
    rng = np.random.default_rng(0)
    X, errors = rng.normal(size=(100, 3)), noise * rng.uniform(-1, 1, 100)
    return X, X @ [2, 1, 0] + errors, errors


@pytest.mark.parametrize("penalty", [Lasso, Ridge])
@pytest.mark.parametrize(
    ("loss", "noise", "unit"), [("l6", 1e-3, 1), ("l10", 0.1, 1e-6), ("l20", 1e-2, 1), ("l30", 0.1, 1e8)]
)
def test_a_clear_signal_is_not_shrunk(loss, noise, unit, penalty):
    X, y, errors = sparse_truth(noise)
    fit = phifit.fit(X, unit * y, loss=loss, penalty=penalty("auto"))
    assert np.std(fit.predict(X) / unit - y) < 1.2 * np.std(errors)


def test_a_path_runs_from_the_empty_model_to_nearly_the_free_one():
    X, y, _ = sparse_truth(0.1)
    path = phifit.fit(X, y, loss="l10", penalty=Lasso(1.0)).path()
    assert not path.coef[0, 1:].any()
    np.testing.assert_allclose(path.coef[-1, 1:], [2, 1, 0], atol=0.03)
