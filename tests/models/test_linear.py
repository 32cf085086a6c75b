"""What a penalty decides of a prediction, and what it cannot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

pytestmark = pytest.mark.filterwarnings("ignore:Left out as redundant")

DATA = {"a": list("ppq") * 4, "b": list("uvu") * 4, "y": [5, 6, 7] * 4}


@pytest.mark.parametrize("formula", ["y ~ a*b", "y ~ 0 + a:b"])
@pytest.mark.parametrize("penalty", [phifit.Ridge(0), phifit.Ridge(1e-9), phifit.Lasso(1e-9)], ids=str)
@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_a_penalty_does_not_fill_an_empty_cell(formula, penalty, loss):
    fit = phifit.fit(formula, DATA, penalty=penalty, loss=loss)
    with pytest.warns(phifit.PhifitWarning, match="does not determine"):
        found = fit.predict({"a": list("ppqq"), "b": list("uvuv")})
    assert_allclose(found, [5, 6, 7, np.nan], atol=1e-6)


def test_a_penalty_shares_an_effect_and_ignores_a_constant_input():
    x = np.arange(8.0)
    fit = phifit.fit(np.c_[x, x, 0 * x], 1 + 4 * x, penalty=phifit.Ridge(1e-10))
    assert_allclose(fit.predict([[1, 0, 5]]), [3], atol=1e-6)
