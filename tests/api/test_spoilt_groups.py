"""A bad value costs its own group, and the others are still fitted together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.api import groups as module


@pytest.mark.parametrize("keys", [np.arange(30), np.char.add("g", np.arange(10, 40).astype(str))])
@pytest.mark.parametrize(
    ("formula", "column", "value"),
    [
        ("y = a*exp(-k*x)", "y", np.inf),
        ("y = a*exp(-k*x)", "x", -np.inf),
        ("log(y) = a - k*x", "y", -1.0),
        ("y ~ x", "y", np.inf),
    ],
)
def test_only_the_spoilt_group_is_fitted_alone(formula, column, value, keys, monkeypatch):
    x = np.tile(np.arange(8.0), 30)
    y = 3 * np.exp(-0.4 * x + np.random.default_rng(0).normal(0, 0.02, x.size))
    data = {"x": x, "y": y, "g": keys.repeat(8)}
    y[100] = np.nan
    clean = phifit.fit_groups(formula, data, by="g")
    data[column][20] = value
    alone, fit_one = [], module._fit_one
    monkeypatch.setattr(module, "_fit_one", lambda *given: alone.append(1) or fit_one(*given))
    with pytest.warns(phifit.PhifitWarning, match="row 20"):
        found = phifit.fit_groups(formula, data, by="g")
    assert len(alone) == 1
    assert list(found.failures) == [keys[2]]
    assert_allclose(np.delete(found.coef, 2, 0), np.delete(clean.coef, 2, 0), rtol=1e-7)
    assert any("row 100" in str(note) for note in found.notes)
